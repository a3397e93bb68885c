"""What a merged report rests on: each pass's run, and what became of each finding."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from nvcre.api.base import Object
from nvcre.api.report import Basis, Category, Finding, Report
from nvcre.api.status import Verdict
from nvcre.api.text import hostlist, listing
from nvcre.controller.report import retest
from nvcre.controller.report.history import Cleared, History, Outcome, Test, key_of

_CLOSE_DAYS = 30


def basis(history: History, test: Test, outcomes: Iterable[Outcome]) -> list[Basis]:
    """`outcomes` are those that stand in the test."""
    alike: dict[tuple[int, int | None, str], tuple[Outcome, list[str]]] = {}
    for each in (each for each in outcomes if each.proof):
        widest = max(reversed(history.nodes[each.node.name].passes[test]), key=_largest_group)
        key = id(each.category), _largest_group(widest) or None, widest.report.name
        alike.setdefault(key, (each, []))[1].append(each.node.name)
    return [
        Basis(
            nodes=nodes,
            run=each.report.name,
            time=each.time,
            criteria=each.demand.criteria,
            largest_group=size,
            largest_group_run=run if size else None,
        )
        for (_, size, run), (each, nodes) in alike.items()
    ]


def findings(history: History, labels: Mapping[Test, str]) -> list[Finding]:
    alike: dict[Any, list[tuple[Outcome, Cleared | None]]] = defaultdict(list)
    for node in history.nodes.values():
        ended = [(each.finding, each) for each in node.cleared]
        for each, end in [*ended, *((each, None) for each in node.open)]:
            said = each.result.result, each.result.reason, each.result.message
            alike[id(each.demand), each.test, said, end and (end.by, end.at, end.replaced)].append(
                (each, end)
            )
    found = [_finding(same, labels) for same in alike.values()]
    return sorted(found, key=lambda finding: (finding.time, finding.nodes[0]))


def doubts(history: History) -> list[str]:
    """Of the passes that look like an answer to a finding, and are none."""
    why = defaultdict(set)
    for name, node in history.nodes.items():
        for each in (each for each in node.open if each in node.doubts):
            why[node.doubts[each]].add(name)
    return [
        f"{hostlist(names, 60)}: {words}, so the earlier result stands."
        for words, names in why.items()
    ]


def limits(categories: Sequence[Category], nodes: int) -> Iterator[str]:
    """What a sign-off that passed is easily taken to say, and does not."""
    passes = [each for category in categories for each in category.basis or ()]
    largest = max((each.largest_group or 0 for each in passes), default=0)
    if 1 < largest < nodes:
        yield f"No test passed on all {nodes} nodes together; the largest group had {largest}."
    times = [each.time for each in passes]
    if times and (days := (max(times) - min(times)).days) > _CLOSE_DAYS:
        yield f"The passes are up to {days} days apart. --max-age limits how old one may be."


def left_off(whole: History, others: Sequence[str], nodes: Collection[str]) -> list[str]:
    """What the other runs found on these nodes. `whole` has them and the runs of the sign-off."""
    standing: dict[str, list[Outcome]] = defaultdict(list)
    covered: dict[str, list[Outcome]] = defaultdict(list)
    for node in (whole.nodes[name] for name in nodes):
        for each in node.open:
            standing[each.report.name] += [each] * (each.verdict == Verdict.FAILED)
        for each in (end.finding for end in node.cleared):
            covered[each.report.name] += [each] * (each.verdict == Verdict.FAILED)
    ends = (standing, "which no later pass covers; name it too"), (covered, "since cleared")
    return [
        f"The run {run} was left out, and found a failure of "
        f"{listing({each.category.variant for each in found[run]}, 3)} on "
        f"{hostlist((each.node.name for each in found[run]), 60)}, {end}."
        for found, end in ends
        for run in others
        if found[run]
    ]


def manifest(reference: Report, runs: Sequence[Report], tests: Sequence[Test]) -> Object:
    """The reference run's, with an entry for each test, so that a rerun can be made from it."""
    entries: dict[Test, Object] = {}
    for run in [reference, *runs]:
        for index, category in enumerate(run.categories):
            entries.setdefault(key_of(category), retest.entry(run, index))
    return retest.with_entries(reference.manifest, [entries[test] for test in tests])


def _largest_group(outcome: Outcome) -> int:
    """0 where the report does not tell."""
    groups = outcome.proof.groups if outcome.proof else ()
    alone = outcome.category.nodes_per_job == 1
    return max((len(group.nodes) for group in groups if not group.probe), default=int(alone))


def _finding(same: Sequence[tuple[Outcome, Cleared | None]], labels: Mapping[Test, str]) -> Finding:
    first, end = same[0]
    machines = {
        each.node.name: each.node.system_uuid or each.node.provider_id or "" for each, _ in same
    }
    return Finding(
        nodes=sorted(machines),
        result=first.result.result,
        reason=first.result.reason,
        message=first.result.message,
        run=first.report.name,
        time=first.time,
        test=labels.get(first.test, first.category.variant),
        demand=first.demand,
        cleared_by=end and end.by,
        cleared_at=end and end.at,
        replaced=machines if end and end.replaced else None,
    )
