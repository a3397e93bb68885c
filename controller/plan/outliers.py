"""Groups that are slow beside their peers, which takes no threshold to see."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from statistics import median

from nvcre.controller.plan.records import Group

FAR = 20
"""A group this many percent below the median is always reported."""
PEERS = 4
"""The fewest like groups that have a median worth comparing with."""

_UNITS = {"busBandwidthGBps": "GB/s", "avgTFLOPsPerGPU": "TFLOP/s per GPU"}


@dataclass(frozen=True, slots=True)
class Shortfall:
    value: float
    median: float
    unit: str = "GB/s"

    @property
    def percent(self) -> float:
        return 100 * (self.median - self.value) / self.median

    @property
    def message(self) -> str:
        return (
            f"{figure(self.value)} {self.unit}, "
            f"{self.percent:.0f}% below the median of {figure(self.median)}"
        )


def figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def speed(group: Group) -> float | None:
    key = _metric(group)
    return group.result.metrics[key] if group.result and key else None


def shortfall(group: Group, usual: float | None) -> Shortfall | None:
    """How far the group is below `usual`, if it was measured and is."""
    key, value = _metric(group), speed(group)
    if key is None or value is None or not usual or value >= usual:
        return None
    return Shortfall(value, usual, _UNITS[key])


def medians(
    groups: Sequence[Group], kind: Callable[[Group], Hashable] = lambda group: len(group.nodes)
) -> list[float | None]:
    """For each group, the median of the groups of its kind, where enough were measured."""
    kinds = [kind(group) for group in groups]
    speeds = defaultdict(list)
    for like, group in zip(kinds, groups, strict=True):
        if (value := speed(group)) is not None:
            speeds[like].append(value)
    usual = {like: median(values) for like, values in speeds.items() if len(values) >= PEERS}
    return [usual.get(like) for like in kinds]


def below_median(groups: Sequence[Group]) -> dict[int, Shortfall]:
    """By index, every group below the median of the groups of its size."""
    found = map(shortfall, groups, medians(groups))
    return {index: below for index, below in enumerate(found) if below}


def _metric(group: Group) -> str | None:
    for key in _UNITS:
        if group.result and key in group.result.metrics:
            return key
    return None
