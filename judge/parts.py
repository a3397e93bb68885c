"""Holds each GPU or NIC to its limit and to its siblings, and names those that miss."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import median

from nvcre.api.metrics import Metric
from nvcre.api.parts import Part
from nvcre.api.text import figure
from nvcre.judge import thresholds
from nvcre.judge.reasons import Finding, first

_NAMED = 3
Figures = Sequence[float | None]
"""One metric, by the index of the part."""


def finding_of(parts: Iterable[Part]) -> Finding | None:
    """The most telling reason, and the first few parts that did not pass."""
    failed = [part for part in parts if part.reason]
    worst = first(Finding(part.reason or "", "") for part in failed)
    if worst is None:
        return None
    failed.sort(key=lambda part: part.reason != worst.reason)
    more = f"; and {len(failed) - _NAMED} more" if len(failed) > _NAMED else ""
    return Finding(worst.reason, "; ".join(part.finding for part in failed[:_NAMED]) + f"{more}.")


def said(metric: Metric, value: float) -> str:
    return " ".join(filter(None, (figure(value), metric.unit, metric.of)))


def behind_siblings(metric: Metric, figures: Figures, percent: float) -> dict[int, str]:
    """Those close to the best set the standard, so that it holds though most are slow."""
    measured = {index: value for index, value in enumerate(figures) if value is not None}
    if len(measured) < 2:
        return {}
    best = max(measured.values(), key=metric.merit)
    standard = median(v for v in measured.values() if metric.loss(best, v) <= percent)
    side = "below" if metric.better == "higher" else "above"
    return {
        index: f"{said(metric, value)}, {loss:.0f}% {side} its siblings"
        for index, value in measured.items()
        if (loss := metric.loss(standard, value)) > percent
    }


def missing_threshold(
    metric: Metric, figures: Figures, expressions: Mapping[str, str]
) -> dict[int, Finding]:
    if metric.key not in expressions:
        return {}
    own = {metric.key: expressions[metric.key]}
    found = (
        (index, thresholds.check(own, {metric.key: value}))
        for index, value in enumerate(figures)
        if value is not None
    )
    return {i: miss._replace(message=miss.message.rstrip(".")) for i, miss in found if miss}


def worst_of(figures: Mapping[str, Figures], metrics: Mapping[str, Metric]) -> dict[str, float]:
    """A node is as good as its worst part."""
    known = {key: [v for v in values if v is not None] for key, values in figures.items()}
    return {key: metrics[key].worst(values) for key, values in known.items() if values}
