"""Keeps each node's recent measurements, to find the fleet's usual speed and declining nodes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from math import isfinite
from statistics import median

from nvcre.api.fleet import Trend
from nvcre.api.options import FleetMedian
from nvcre.api.records import Ledger, Rules
from nvcre.checks import METRICS, metric_of
from nvcre.controller.policy.records import MetricHistory
from nvcre.controller.policy.state import Member
from nvcre.judge import peers

_FIRST, _LATEST, _SERIES = 3, 5, 10
_RULES = Rules()
DECLINE = 5
"""A decline is shown after two values in a row that are this many percent below the first ones."""

Medians = dict[tuple[str, str, int, str], float]


def measured(ledger: Ledger, tests: Sequence[str]) -> dict[str, list[MetricHistory]]:
    """Returns by node one value for each speed of a run, as the engine gave it to that node."""
    found: dict[str, list[MetricHistory]] = defaultdict(list)
    every = ((own, *each) for own in ledger.each_set for each in sorted(own.assessments.items()))
    for own, index, assessment in every:
        # The pairs of a search are another test.
        ran = (group for each in own.rounds(index) if not each.probe for group in each.groups)
        last_group = {name: each for each in ran for name in each.nodes}
        for name, group in last_group.items():
            for key, value in assessment.nodes[name].metrics.get(assessment.name, {}).items():
                metric = METRICS.get(key)
                if group.result and metric and (metric.headline or metric.part) and isfinite(value):
                    series = MetricHistory(
                        test=tests[own.plan.place.indexes[index] if own.plan.place else index],
                        category=assessment.name,
                        metric=key,
                        nodes=len(group.nodes),
                        transport=(group.result.transport or "")[:40],
                        values=[float(f"{value:.4g}")],
                    )
                    found[name].append(series)
    return found


def extended(
    old: Sequence[MetricHistory], new: Sequence[MetricHistory], tests: Collection[str]
) -> list[MetricHistory]:
    """Appends new values. The first ones are kept, or a slow decline would never show."""
    kept = {series.key: series for series in old if series.test in tests}
    for key, series in {series.key: series for series in new}.items():
        values = [*(kept.pop(key).values if key in kept else ()), *series.values]
        values = values[:_FIRST] + values[_FIRST:][-_LATEST:]
        kept[key] = series.model_copy(update={"values": values})
    ordered = sorted(kept.values(), key=lambda series: metric_of(series.metric).headline)
    return ordered[-_SERIES:]


def medians(members: Iterable[Member]) -> Medians:
    """Returns the usual latest value among passing nodes, where enough groups were measured."""
    latest = defaultdict(list)
    for member in members:
        if member.record and member.record.passed and not member.has_findings:
            for series in member.record.history:
                latest[series.key].append(series.values[-1])
    return {
        key: peers.usual_speed(values, metric_of(key[1]))
        for key, values in latest.items()
        if len(values) >= _RULES.peers * key[2]
    }


def for_test(usual: Medians, test: str) -> list[FleetMedian]:
    return [
        FleetMedian(nodes=nodes, transport=transport or None, value=round(value, 3))
        for (of, metric, nodes, transport), value in sorted(usual.items())
        if of == test and metric_of(metric).headline and value >= 0.001
    ][:16]


def trends(member: Member, usual: Medians) -> list[Trend]:
    found = []
    for series in member.record.history if member.record else ():
        metric, values, fleet = metric_of(series.metric), series.values, usual.get(series.key)
        first, latest = median(values[:_FIRST]), values[_FIRST:][-2:]
        loss = min(metric.loss(first, value) for value in latest) if latest[1:] else 0
        behind = peers.shortfall(metric, values[-1], fleet, _RULES.slow_percent)
        trend = Trend(
            category=series.category,
            metric=series.metric,
            unit=metric.unit,
            group_size=series.nodes,
            values=values,
            fleet_median=fleet,
            decline_percent=round(metric.loss(first, values[-1]), 1) if loss >= DECLINE else None,
            below_fleet_percent=round(behind.percent, 1) if behind else None,
        )
        found.append(trend)
    return found
