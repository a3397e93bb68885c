"""Lists what a run's tests could not check, and the links that ran below their card's speed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from nvcre.api.base import Object
from nvcre.api.reasons import NodeReason
from nvcre.api.records import Assessment
from nvcre.api.report import CategoryReport, NotChecked, ReducedLink, Report
from nvcre.engine.criteria import THRESHOLD
from nvcre.engine.ended_groups import EndedGroup
from nvcre.engine.history import Entry, Test
from nvcre.report.history import History

_NO_THRESHOLD = "no threshold is set, so a fleet that is evenly slow would pass"
_UNUSED = "the test sent no data that way"
_UNLOADED = "the uplinks under full load", "too few of a switch's nodes sent across at one time"

_Gap = tuple[str, str]
"""What was not checked, and why."""


def of_run(
    categories: Sequence[CategoryReport],
    groups: Sequence[Sequence[EndedGroup]],
    found: Sequence[Assessment],
) -> Object:
    """Returns the report's fields, from the groups that ended in each category."""
    gaps = (
        (category.name, gap, nodes)
        for category, ended, own in zip(categories, groups, found, strict=True)
        for gap, nodes in [*_of_category(category, ended), (_UNLOADED, own.unloaded or ())]
    )
    links = (
        (link, each.group.nodes)
        for ended in groups
        for each in ended
        for link in each.result.reduced_links or ()
    )
    return _fields(gaps, links)


def of_merge(history: History, by_node: Mapping[str, Mapping[Test, Sequence[Entry]]]) -> Object:
    """Returns a merged report's fields, from the test runs that give each node its results."""
    used: dict[tuple[int, str], set[str]] = defaultdict(set)
    for name, tests in by_node.items():
        for entry in (entry for entries in tests.values() for entry in entries):
            if not (entry.finding and entry.finding.reason == NodeReason.NODE_REPLACED):
                origin = history.origin[entry.source]
                for category in (origin.category.name, ""):
                    used[id(origin.report), category].add(name)
    runs = {id(each.report): each.report for each in history.origin.values()}.values()
    # A test that cannot apply to the machines stays unchecked, whichever run gave their passes.
    ever_ran = {name for name, _ in history.tests}
    for run in runs:
        for skipped in {each.category for each in run.not_checked or ()} - ever_ran:
            used[id(run), skipped].update(by_node)
    gaps = (
        (
            each.category,
            (each.what, each.why),
            used[id(run), each.category].intersection(each.nodes),
        )
        for run in runs
        for each in _listed(run)
    )
    links = (
        (each.link, used[id(run), ""].intersection(each.nodes))
        for run in runs
        for each in run.reduced_links or ()
    )
    return _fields(gaps, links)


def is_unjudged(category: CategoryReport) -> bool:
    """Returns whether a category measured a speed and held it to no limit."""
    has_threshold = any(key.startswith(THRESHOLD) for key in category.criteria)
    return bool(category.speed) and not (has_threshold or category.speed_judged)


def _of_category(
    category: CategoryReport, ended: Sequence[EndedGroup]
) -> Iterator[tuple[_Gap, Iterable[str]]]:
    # If the pairs of a search used the NICs that the full test did not, those were checked.
    used_all = {
        n for e in ended if e.result.transport and not e.result.unused for n in e.group.nodes
    }
    full_tests = [each for each in ended if not each.batch.probe] or ended
    for each in ended:
        result, nodes = each.result, each.group.nodes
        yield from (((unread.what, unread.why), nodes) for unread in result.not_checked or ())
        if result.unused:
            yield (result.unused, _UNUSED), set(nodes) - used_all
    for each in full_tests if is_unjudged(category) else ():
        if each.result.metrics and not (each.result.speed_judged or each.result.floor):
            yield _speed(each.result.unjudged or category.unjudged), each.group.nodes


def _listed(report: Report) -> Iterator[NotChecked]:
    """Yields a report's entries. An earlier release kept them by category, without the nodes."""
    yield from report.not_checked or ()
    for category in report.categories if report.not_checked is None else ():
        gaps = [(what, _UNUSED) for what in category.unused or ()]
        gaps += [_speed(category.unjudged)] if is_unjudged(category) else []
        nodes = [node.name for node in report.nodes]
        for what, why in gaps:
            yield NotChecked(category=category.name, what=what, why=why, nodes=nodes)


def _speed(why: str | None) -> _Gap:
    return "the speed", f"it was not judged: {(why or _NO_THRESHOLD).rstrip('.')}"


def _fields(
    gaps: Iterable[tuple[str, _Gap, Iterable[str]]], links: Iterable[tuple[str, Iterable[str]]]
) -> Object:
    by_gap: dict[tuple[str, _Gap], set[str]] = defaultdict(set)
    by_link: dict[str, set[str]] = defaultdict(set)
    for category, gap, nodes in gaps:
        by_gap[category, gap].update(nodes)
    for link, nodes in links:
        by_link[link].update(nodes)
    reduced = [ReducedLink(link=link, nodes=sorted(on)) for link, on in by_link.items() if on]
    return {
        "not_checked": [
            NotChecked(category=category, what=what, why=why, nodes=sorted(nodes))
            for (category, (what, why)), nodes in by_gap.items()
            if nodes
        ],
        "reduced_links": reduced or None,
    }
