"""Compares a report with an earlier one: what got slower, and which settings changed."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from math import inf
from statistics import median

from nvcre.api.report import Baseline, CategoryReport, Report, Slowdown, Speed
from nvcre.api.text import listing
from nvcre.report import sets

NOTICEABLE = 5
"""A slowdown of less than this percentage counts as noise."""
_ROUNDING = 0.05


def compare(report: Report, old: Report, max_slowdown: float | None = None) -> Report:
    """Returns the report with its comparison. A loss above `max_slowdown` percent fails it."""
    if report.sets:
        sections = [compare(own, old, max_slowdown) for own in report.sets]
        own = [(each.set, each.baseline) for each in sections if each.baseline]
        baseline = Baseline(
            name=old.name,
            compared=sum(each.compared for _, each in own),
            max_slowdown=max_slowdown,
            slower=[change for _, each in own for change in each.slower],
            differences=[f"{name}: {text}" for name, each in own for text in each.differences],
        )
        return report.model_copy(update={"sets": sections, "baseline": baseline})
    if old.sets or report.set:  # A set is compared only with machines of its own kind.
        like = sets.match(report, [[each] for each in old.sections])
        old = like[0] if like else old.model_copy(update={"categories": []})
    earlier = {category.label: category for category in old.categories}
    differences: dict[str, list[str]] = defaultdict(list)
    slower: list[Slowdown] = []
    compared, allowed = 0, inf if max_slowdown is None else max_slowdown
    for category in report.categories:
        before = earlier.get(category.label)
        if not category.speed:
            continue
        if not (before and before.speed):
            differences["the baseline has no speed"].append(category.label)
            continue
        compared += 1
        was, now = (_node_speeds(each, category.name, category.speed) for each in (old, report))
        nodes = {name: (was[name], now[name]) for name in sorted(was.keys() & now.keys())}
        slower += _slowdowns(category.label, before.speed, category.speed, nodes, allowed)
        for change in _changes(_setup(before), _setup(category)):
            differences[change].append(category.label)

    baseline = Baseline(
        name=old.name,
        compared=compared,
        max_slowdown=max_slowdown,
        slower=sorted(slower, key=lambda change: (bool(change.nodes), -change.percent)),
        differences=[
            *_changes(_cluster(old), _cluster(report)),
            *(f"{change} ({listing(where, 2)})" for change, where in differences.items()),
        ],
    )
    return report.model_copy(update={"baseline": baseline})


def _slowdowns(
    label: str, before: Speed, speed: Speed, nodes: dict[str, tuple[float, float]], allowed: float
) -> Iterator[Slowdown]:
    """Yields the median's slowdown, then the nodes that lost more. `nodes` has (old, new) pairs."""
    loss = speed.scale.loss

    def slowdown(names: list[str], was: float, now: float) -> Slowdown:
        values = {"before": was, "after": now, "percent": round(loss(was, now), 1)}
        return Slowdown(category=label, nodes=names, unit=speed.unit, **values)

    overall = loss(before.median, speed.median)
    if overall >= NOTICEABLE or overall > allowed:
        yield slowdown([], before.median, speed.median)
    limit = NOTICEABLE + (overall if overall >= NOTICEABLE else 0)
    if round(overall, 1) <= allowed:
        limit = min(limit, allowed + _ROUNDING)
    by_speed = defaultdict(list)
    for name, (was, now) in nodes.items():
        if loss(was, now) >= limit:
            by_speed[now].append(name)
    for now, names in by_speed.items():
        yield slowdown(names, median(nodes[name][0] for name in names), now)


def _node_speeds(report: Report, category: str, speed: Speed) -> dict[str, float]:
    found = ((node.name, node.metrics.get(category, {}).get(speed.metric)) for node in report.nodes)
    return {name: value for name, value in found if value is not None}


def _cluster(report: Report) -> dict[str, str]:
    drivers = listing({node.driver for node in report.nodes if node.driver})
    fabric = report.fabric or ""
    return {"platform": report.platform, "gpu": report.gpu, "fabric": fabric, "driver": drivers}


def _setup(category: CategoryReport) -> dict[str, str]:
    versions = {f"{name} version": listing(found) for name, found in category.versions.items()}
    return category.criteria | category.settings | versions


def _changes(before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[str]:
    for key in sorted(before.keys() | after.keys()):
        was, now = before.get(key) or "unset", after.get(key) or "unset"
        if was != now:
            yield f"{key} was {was} and is {now}"
