"""Groups that are slow beside their peers, which takes no threshold to see."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from statistics import median

from nvcre.controller.model.records import Group, Rules
from nvcre.controller.model.records import Shortfall as Shortfall

FAR = 20
"""A group this many percent below the median is always reported."""
PEERS = 4
"""The fewest like groups that have a median worth comparing with."""


_CURRENT = Rules()


def speed(group: Group, rules: Rules = _CURRENT) -> float | None:
    metric = group.result and group.result.headline
    return rules.figures(group.result).get(metric.key) if metric else None


def shortfall(group: Group, usual: float | None) -> Shortfall | None:
    """How much worse than `usual` the group is, if it was measured and is."""
    metrics = group.result.metrics if group.result else {}
    metric = group.result and group.result.headline
    if not (metric and usual and metric.loss(usual, metrics[metric.key]) > 0):
        return None
    unit = f"{metric.unit} per {metric.per}" if metric.per else metric.unit
    return Shortfall(metrics[metric.key], usual, unit)


def medians(
    groups: Sequence[Group],
    kind: Callable[[Group], Hashable] = lambda group: len(group.nodes),
    rules: Rules = _CURRENT,
) -> list[float | None]:
    """For each group, the median of the groups of its kind, where enough were measured."""
    kinds = [kind(group) for group in groups]
    speeds = defaultdict(list)
    for like, group in zip(kinds, groups, strict=True):
        if (value := speed(group, rules)) is not None:
            speeds[like].append(value)
    usual = {like: median(values) for like, values in speeds.items() if len(values) >= rules.peers}
    pairs = zip(kinds, groups, strict=True)
    return [usual.get(like) or _of_the_fleet(group, rules) for like, group in pairs]


def _of_the_fleet(group: Group, rules: Rules) -> float | None:
    if not (rules.usual and group.result) or speed(group, rules) is None:
        return None
    return rules.usual.get(rules.like(len(group.nodes), group.result.transport))


def below_median(groups: Sequence[Group], rules: Rules = _CURRENT) -> dict[int, Shortfall]:
    """By index, every group that is worse than the median of the groups of its size."""
    found = map(shortfall, groups, medians(groups, rules=rules))
    return {index: below for index, below in enumerate(found) if below}
