"""Chooses a category's next round from its results so far."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from nvcre.api.certification import CertificationSpec
from nvcre.api.reasons import ExclusionReason
from nvcre.api.result import Outcome, Result
from nvcre.api.status import NodeState
from nvcre.api.target import Target
from nvcre.controller.isolation import outliers
from nvcre.controller.isolation.rails import search_rails
from nvcre.controller.isolation.search import Search, search
from nvcre.controller.model.children import Pod
from nvcre.controller.model.machines import is_same
from nvcre.controller.model.nodes import Node
from nvcre.controller.model.records import (
    Assessment,
    Exclusion,
    Group,
    Plan,
    PlannedCategory,
    PlannedNode,
    Round,
    Shortfall,
)
from nvcre.controller.rounds import fitness, groups
from nvcre.judge.combine import can_resume
from nvcre.judge.reasons import REASONS

TEST, OVERFLOW, RESTART = ORDINARY = ("test", "overflow", "restart")
"""The stages outside fault isolation."""
_RETRIES = 2
"""Of a group whose tool declined to start."""


@dataclass(frozen=True)
class Pass:
    """One of a category's `repeatCount` passes over the nodes."""

    groups: Sequence[Group]
    """Of the ordinary rounds; of a restarted group, only the last attempt."""
    shortfalls: Mapping[int, Shortfall]
    """By index in `groups`."""
    search: Search | None
    next: Round | None
    failed: Sequence[Group] = ()
    """Those of `groups` that the judge failed, or that are too slow beside the others."""
    outliers: Sequence[tuple[Group, Shortfall]] = ()
    """The groups of any round that failed by slowness alone."""
    trials: Sequence[Group] = ()
    """Of the search's rounds."""


def passes(
    nodes: Sequence[PlannedNode],
    category: PlannedCategory,
    rounds: Sequence[Round],
    absent: Collection[str],
) -> Iterator[Pass]:
    """The passes that have begun, then the next one if they are all over."""
    begun = {repeat: list(same) for repeat, same in groupby(rounds, lambda r: r.repeat)}
    for repeat in range(category.repeat_count):
        current = _pass(nodes, category, begun.get(repeat, []), absent)
        if current.next and repeat + 1 not in begun:
            yield replace(current, next=replace(current.next, repeat=repeat))
            return
        yield replace(current, next=None)
        if repeat not in begun:
            return


def next_round(
    plan: Plan, index: int, rounds: Sequence[Round], absent: Collection[str]
) -> Round | None:
    *_, last = passes(plan.nodes, plan.categories[index], rounds, absent)
    return last.next


def earlier_attempts(group: Group, rounds: Sequence[Round]) -> list[Result]:
    """The results of the attempts that a restarted group follows."""
    return [
        earlier.result
        for round_ in rounds
        for earlier in round_.groups
        if earlier.result and earlier.workspace == group.workspace and earlier.nodes == group.nodes
    ]


def too_slow(shortfall: Shortfall | None, category: PlannedCategory) -> bool:
    limit = category.max_below_median_percent
    return shortfall is not None and limit is not None and shortfall.percent >= limit


def departures(
    plan: Plan,
    index: int,
    target: Target,
    look_up: Callable[[str], Node | None],
    absent: Collection[str],
) -> dict[str, Exclusion]:
    """Nodes that can no longer run the category. None ever joins after admission."""
    recipe, found = plan.categories[index].recipe, {}
    for planned in plan.nodes:
        node = look_up(planned.name)
        absence = lost(planned, node, target) or (node and fitness.unfit(node, recipe))
        if absence and planned.name not in absent:
            found[planned.name] = absence
    return found


def stuck(pods: Iterable[Pod], absent: Collection[str]) -> dict[str, Exclusion]:
    """Between rounds, the nodes that still run one of the Certification's pods."""
    return {
        pod.node: Exclusion(
            reason=ExclusionReason.POD_STUCK,
            message=f"still has the pod {pod.name} of an earlier round, which does not end",
        )
        for pod in pods
        if pod.is_live and pod.node and pod.node not in absent
    }


def failed_earlier(
    spec: CertificationSpec, ended: Sequence[Assessment], absent: Collection[str]
) -> dict[str, Exclusion]:
    return {
        name: Exclusion(
            reason=ExclusionReason.FAILED_EARLIER,
            message=f"failed {each.name}, and onNodeFailure is Exclude",
        )
        for each in (ended if spec.on_node_failure == "Exclude" else ())
        for name in each.named(NodeState.FAILED)
        if name not in absent
    }


def lost(planned: PlannedNode, node: Node | None, target: Target) -> Exclusion | None:
    if node is None or node.uid != planned.uid or not is_same(planned, node):
        change = "deleted" if node is None else "replaced by another of its name"
        return Exclusion(reason=ExclusionReason.NODE_GONE, message=f"was {change} during the run")
    return fitness.unavailable(node, target)


def _pass(
    nodes: Sequence[PlannedNode],
    category: PlannedCategory,
    rounds: Sequence[Round],
    absent: Collection[str],
) -> Pass:
    if category.recipe.traits.in_pairs:
        found = search_rails(nodes, category, absent, rounds)
        pairs = [group for round_ in rounds for group in round_.groups]
        return Pass([], {}, found, found.next, [], found.outliers, pairs)
    ordinary = [round_ for round_ in rounds if round_.stage in ORDINARY]
    probes = [round_ for round_ in rounds if round_.stage not in ORDINARY]
    latest = {(g.workspace, tuple(g.nodes)): g for round_ in ordinary for g in round_.groups}
    ran = list(latest.values())
    shortfalls = outliers.below_median(ran, category.rules)
    failed = [
        group
        for position, group in enumerate(ran)
        if (group.result and group.result.verdict == Outcome.FAILED)
        or too_slow(shortfalls.get(position), category)
    ]

    if category.scale != "diagnose":
        upcoming = None if probes else _next_ordinary(nodes, category, ordinary, absent)
        unexplained = category.diagnose_on_failure and any(len(g.nodes) > 1 for g in failed)
        if upcoming or not unexplained:
            slow = [(ran[at], by) for at, by in shortfalls.items() if too_slow(by, category)]
            return Pass(ran, shortfalls, None, upcoming, failed, slow)
    found = search(nodes, category, absent, probes, ordinary)
    trials = [group for round_ in probes for group in round_.groups]
    return Pass(ran, shortfalls, found, found.next, failed, found.outliers, trials)


def _next_ordinary(
    nodes: Sequence[PlannedNode],
    category: PlannedCategory,
    rounds: Sequence[Round],
    absent: Collection[str],
) -> Round | None:
    present = [node for node in nodes if node.name not in absent]
    if not rounds:
        return _round(TEST, groups.regular(present, category))

    restarts = [
        Group(nodes=group.nodes, workspace=group.workspace)
        for group in rounds[-1].groups
        if group.result
        and (allowed := _restarts_allowed(group.result, category))
        and not any(name in absent for name in group.nodes)
        and len(earlier_attempts(group, rounds)) <= allowed
    ]
    if restarts:
        return Round(RESTART, restarts)

    ran = [group for round_ in rounds for group in round_.groups]
    tested = {name for group in ran for name in group.nodes}
    doubtful = {
        name
        for group in ran
        if not group.result or group.result.verdict != Outcome.PASSED
        for name in group.nodes
    }
    return _round(OVERFLOW, groups.overflow(present, category, tested, doubtful))


def is_declined(result: Result) -> bool:
    return result.reason in REASONS and REASONS[result.reason].retry


def _restarts_allowed(result: Result, category: PlannedCategory) -> int:
    if is_declined(result):
        return _RETRIES
    return category.recipe.max_restarts if category.recipe.checkpoint and can_resume(result) else 0


def _round(stage: str, members: Sequence[list[str]]) -> Round | None:
    return Round(stage, [Group(nodes=nodes) for nodes in members]) if members else None
