"""A group's result, from those of its pods and of its earlier attempts."""

from collections.abc import Sequence
from itertools import zip_longest

from nvcre.api.base import Object
from nvcre.api.metrics import metric_of
from nvcre.api.result import Expectation, Outcome, Progress, Result
from nvcre.api.text import listing
from nvcre.api.tools import traits
from nvcre.judge import goodput, path, thresholds
from nvcre.judge.reasons import REASONS, Finding, conclude, naming, severity

_ENDED_WELL = {"Passed", "PartOfGroup", "ThresholdViolated", "NotMeasured"}
"""The pod's workload exited with 0. What the pod made of its speed is decided again here."""

_LASTING = {"WrongValues", "GPUError", "LinkDown", "LossNotFinite"}
"""A later attempt that goes well does not undo these."""

_TRANSIENT = {
    "WorkloadFailed",
    "WorkloadKilled",
    "WorkloadStalled",
    "StartupStalled",
    "NetworkError",
}


def combine(
    results: Sequence[Result], expectation: Expectation, earlier: Sequence[Result] = ()
) -> Result:
    """`results` are in rank order, and `earlier` are the group's own results, oldest first."""
    if lasting := [result for result in earlier if result.corrupt or result.reason in _LASTING]:
        return min(lasting, key=severity)
    if not results:
        return conclude(Finding("NoOutput", "No pod left a result."), expectation.nodes)
    if traits(expectation.tool).in_pairs:  # Each pod has the figures of both.
        return min(results, key=severity)
    if traits(expectation.tool).trains:
        joint = _training(results, expectation, [each.progress or Progress() for each in earlier])
    else:
        metrics = _worst_metrics(results, expectation)
        joint = min(results, key=severity).model_copy(update={"metrics": metrics})
    parts = [
        part.model_copy(update={"rank": rank}) if rank else part
        for rank, result in enumerate(results)
        for part in result.parts or ()
    ]
    of_all = {"devices": _devices(results), "parts": parts or None, "path": None}
    return joint.model_copy(update=of_all)


def can_resume(result: Result) -> bool:
    """Whether a checkpoint is known, and the run was ended by something that may not recur."""
    if result.progress is None or result.progress.checkpoint is None:
        return False
    return result.reason in _TRANSIENT or result.verdict is Outcome.NO_RESULT


def _worst_metrics(results: Sequence[Result], plan: Expectation) -> dict[str, float]:
    return {
        key: plan.metrics.get(key, metric_of(key)).worst(
            each.metrics[key] for each in results if key in each.metrics
        )
        for key in dict.fromkeys(key for each in results for key in each.metrics)
    }


def _devices(results: Sequence[Result]) -> dict[str, list[float | None]]:
    """A pod that lacks figures keeps its places, so that each figure stays with its node."""
    joined = {}
    for key in dict.fromkeys(key for each in results for key in each.devices):
        columns = zip_longest(*(each.devices.get(key, ()) for each in results))
        joined[key] = [value for pod in zip(*columns, strict=True) for value in pod]
    return joined


def _training(results: Sequence[Result], plan: Expectation, earlier: list[Progress]) -> Result:
    attempts = [*earlier, _progress(results, earlier)]
    nodes = max(len(results), plan.nodes or 0)
    facts: Object = {"progress": attempts[-1], "metrics": goodput.metrics(attempts)}
    facts |= {"speed_judged": False, "unjudged": None}
    if failed := [result for result in results if result.reason not in _ENDED_WELL]:
        worst = min(failed, key=severity)
        where = f" (Node rank {results.index(worst)}.)" if nodes > 1 else ""
        worst = worst.model_copy(update=facts | {"message": worst.message + where})
        alike = [each.host for each in failed if each.reason == worst.reason and each.host]
        if len(alike) < 2 or worst.reason not in REASONS:
            return worst
        return conclude(naming(worst.reason, worst.message, alike), nodes, worst)
    paths = [result.path for result in results if result.path]
    if len(results) < nodes:
        finding: Finding | None = Finding("NoOutput", f"Of {nodes} pods, {len(results)} reported.")
    else:
        # An attempt is proof only with steps of its own, which the last pod logs.
        finding = goodput.shortfall(attempts[-1:], plan, ended_well=True)
    if paths:
        finding = finding or path.shortfall(paths, plan, in_pod=True)
        facts |= _measured(results) | {"unused": path.unused(paths, plan)}
    if finding is None and not plan.thresholds:
        facts["unjudged"] = thresholds.NONE_SET
    facts["speed_judged"] = finding is None and bool(plan.thresholds)
    finding = finding or goodput.speed(attempts, plan.thresholds)
    return conclude(finding, nodes, results[-1].model_copy(update=facts))


def _measured(results: Sequence[Result]) -> Object:
    """Only some pods of an NVLink domain have a network channel."""
    direct = [each.gpu_direct for each in results if each.gpu_direct is not None]
    ways = {way for each in results if each.transport for way in each.transport.split(", ")}
    return {"gpu_direct": all(direct) if direct else None, "transport": listing(ways) or None}


def _progress(results: Sequence[Result], earlier: list[Progress]) -> Progress:
    """Steps are logged by the last pod, and all other events by the first."""
    head, tail = results[0].progress or Progress(), results[-1].progress or Progress()
    ends = [r.progress.ended_at for r in results if r.progress and r.progress.ended_at]
    inherited = earlier[-1].checkpoint if earlier else None
    return tail.model_copy(
        update={
            "started_at": head.started_at or tail.started_at,
            "ended_at": max(ends, default=None),
            "resumed_from": head.resumed_from,
            "checkpoint": inherited if head.checkpoint is None else head.checkpoint,
            "checkpoint_at": head.checkpoint_at,
            "save_seconds": head.save_seconds,
            "out_of_time": head.out_of_time,
        }
    )
