"""Chooses a category's next round from its results so far."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import groupby

from nvcre.api import names
from nvcre.api.findings import Finding
from nvcre.api.records import Batch, Exclusion, Group, Owner, PlannedCategory, PlannedNode, Round
from nvcre.api.result import Result
from nvcre.checks import check_of
from nvcre.engine import groups, measurements, pairings
from nvcre.engine.causes import KnownFaults
from nvcre.engine.measurements import Measurement
from nvcre.engine.search.collective import CollectiveSearch
from nvcre.engine.search.driver import Search
from nvcre.engine.search.rails import RailSearch
from nvcre.judge.combine import can_resume
from nvcre.judge.reasons import REASONS

TEST, OVERFLOW, RESTART = ORDINARY = ("test", "overflow", "restart")
"""The stages of the rounds that are not part of a search."""
_RETRIES = 2
"""How often a group runs again if its tool declined to start."""


@dataclass(frozen=True)
class Repeat:
    """One of a category's `repeatCount` runs over all its nodes."""

    measurements: Sequence[Measurement]
    """Of the ordinary rounds. Of a group that was restarted, only the last attempt counts."""
    search: Search | None
    explained: Sequence[Finding]
    """The failures that earlier categories' findings explain."""
    next: Round | None


def repeats(
    nodes: Sequence[PlannedNode],
    category: PlannedCategory,
    rounds: Sequence[Round],
    absent: Collection[str],
    causes: Sequence[Finding] = (),
) -> Iterator[Repeat]:
    """Yields the repeats that have begun, and then the next one if they are all over."""
    begun = {number: list(same) for number, same in groupby(rounds, lambda r: r.repeat)}
    for number in range(category.repeat_count):
        repeat = _repeat(nodes, category, begun.get(number, []), absent, KnownFaults(causes))
        if repeat.next and number + 1 not in begun:
            yield replace(repeat, next=replace(repeat.next, repeat=number))
            return
        yield replace(repeat, next=None)
        if number not in begun:
            return


def as_batches(
    owner: Owner,
    index: int,
    category: PlannedCategory,
    round_: Round,
    number: int,
    network: str | None,
    left: Mapping[str, Exclusion],
    now: datetime,
) -> list[Batch]:
    """Returns the ledger's records of a category's round, one for each Workflow that it needs."""
    workspace = {"workspace": names.digest(owner.uid, index, number)}
    pending = [g if g.workspace else g.model_copy(update=workspace) for g in round_.groups]
    workflows = pairings.by_workflow(pending)
    variant = category.recipe.category.partition("/")[2]
    return [
        Batch(
            category=index,
            round=number,
            index=position,
            batches=len(workflows),
            stage=round_.stage,
            probe=round_.probe,
            repeat=round_.repeat,
            workflow=names.workflow_name(owner.stem, variant, index, number, position),
            network=network,
            groups=own,
            left={} if position else dict(left),
            recorded_at=now,
            closed_at=None if own else now,
        )
        for position, own in enumerate(workflows)
    ]


def earlier_attempts(group: Group, rounds: Sequence[Round]) -> list[Result]:
    """Returns the results of the attempts that a restarted group follows."""
    return [
        earlier.result
        for round_ in rounds
        for earlier in round_.groups
        if earlier.result and earlier.workspace == group.workspace and earlier.nodes == group.nodes
    ]


def is_declined(result: Result) -> bool:
    """Returns whether the tool would not start, which says nothing of the nodes."""
    return result.reason in REASONS and REASONS[result.reason].retry


def _repeat(
    nodes: Sequence[PlannedNode],
    category: PlannedCategory,
    rounds: Sequence[Round],
    absent: Collection[str],
    known: KnownFaults,
) -> Repeat:
    if check_of(category.recipe).per_rail:
        history = [pairing for round_ in rounds for pairing in pairings.split(round_)]
        by_rail = RailSearch(nodes, category, absent, history, known)
        upcoming = by_rail.next and pairings.fitting(by_rail.next, category, rounds)
        return Repeat([], by_rail, known.findings, upcoming)
    ordinary = [round_ for round_ in rounds if round_.stage in ORDINARY]
    searched = [round_ for round_ in rounds if round_.stage not in ORDINARY]
    latest = {(g.workspace, tuple(g.nodes)): g for round_ in ordinary for g in round_.groups}
    measured = measurements.of_ordinary_groups(list(latest.values()), category)
    measured = list(map(known.excuse, measured))

    # Where a failure has its cause, the group's other nodes run again without that node. Only
    # the first round may name hosts so, or a fault of the image could peel off one after another.
    first = {tuple(group.nodes) for round_ in ordinary[:1] for group in round_.groups}
    named = [
        m for m in measured if tuple(m.nodes) in first and 0 < len(m.named_hosts) < len(m.nodes)
    ]
    gone = {*absent, *known.set_aside, *(name for each in named for name in each.named_hosts)}
    counted = [each for each in measured if not (each.excused or each in named)]

    if category.scale != "diagnose":
        present = [node for node in nodes if node.name not in gone]
        upcoming = None if searched else _next_ordinary(present, category, ordinary, counted)
        unexplained = any(each.failed and each.nodes[1:] for each in counted)
        if upcoming or not (category.diagnose_on_failure and unexplained):
            return Repeat(measured, None, known.findings, upcoming)
    search = CollectiveSearch(nodes, category, gone, searched, known, counted)
    return Repeat(measured, search, known.findings, search.next)


def _next_ordinary(
    present: Sequence[PlannedNode],
    category: PlannedCategory,
    rounds: Sequence[Round],
    counted: Sequence[Measurement],
) -> Round | None:
    if not rounds:
        return _round(TEST, groups.regular(present, category))

    usable = {node.name for node in present}
    restarts = [
        Group(nodes=group.nodes, workspace=group.workspace)
        for group in rounds[-1].groups
        if group.result
        and (allowed := _restarts_allowed(group.result, category))
        and usable.issuperset(group.nodes)
        and len(earlier_attempts(group, rounds)) <= allowed
    ]
    if restarts:
        return Round(RESTART, restarts)

    tested = {name for each in counted for name in each.nodes}
    if category.scale == "intra-rack":
        untested = [node for node in present if node.name not in tested]
        return _round(OVERFLOW, groups.regular(untested, category))
    doubtful = {name for each in counted if not each.passed for name in each.nodes}
    return _round(OVERFLOW, groups.overflow(present, category, tested, doubtful))


def _restarts_allowed(result: Result, category: PlannedCategory) -> int:
    if is_declined(result):
        return _RETRIES
    return category.recipe.max_restarts if category.recipe.checkpoint and can_resume(result) else 0


def _round(stage: str, members: Sequence[list[str]]) -> Round | None:
    return Round(stage, [Group(nodes=nodes) for nodes in members]) if members else None
