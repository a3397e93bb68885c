"""The tests that nvcre can run and judge. Each is one folder, and is listed here once."""

from collections.abc import Iterable, Sequence
from typing import BinaryIO

from nvcre.api.base import Object
from nvcre.api.metrics import Metric, StoredMetric
from nvcre.api.recipe import Recipe
from nvcre.api.result import Expectation, Result
from nvcre.checks import burn_in, command, dcgm, disk, inventory, kernel, nccl, rails, rvs, training
from nvcre.checks.check import Check
from nvcre.checks.inventory.gpu_health import is_split as is_split
from nvcre.checks.inventory.snapshots import Snapshot as Snapshot
from nvcre.checks.inventory.snapshots import Snapshots as Snapshots
from nvcre.checks.kernel import read_host as read_host
from nvcre.judge import combine
from nvcre.judge.lines import Lines, as_said_by_host, chunks
from nvcre.judge.logs import Logs
from nvcre.judge.reasons import Judgement, conclude, worded_for

_LISTED = nccl, dcgm, rvs, training, command, inventory, burn_in, rails, kernel, disk
CHECKS: dict[str, Check] = {each.CHECK.name: kernel.watching(each.CHECK) for each in _LISTED}
METRICS = {metric.key: metric for check in CHECKS.values() for metric in check.metrics}
"""Every metric that a threshold can name. A result may carry others, which are only reported."""


def check_of(recipe: Recipe) -> Check:
    return _named(recipe.expectation.tool)


def reads_host(check: Check) -> bool:
    """Returns whether the check's pods read their node's kernel log and error counters."""
    return kernel.FILES[0] in check.files


def _named(name: str) -> Check:
    """Returns the check. A name that only a later release knows is treated as `command`."""
    return CHECKS.get(name, command.CHECK)


def metrics_of(name: str, declared: Iterable[StoredMetric] | None = None) -> dict[str, Metric]:
    """Returns the metrics of a check, and those that its category declares."""
    own = {each.name: each.metric for each in declared or ()}
    return {metric.key: metric for metric in _named(name).metrics} | own


def metric_of(key: str) -> Metric:
    """Returns the metric. If it is not listed, higher values are assumed to be better."""
    return METRICS.get(key) or Metric(key)


def is_per_rail(key: str) -> bool:
    """Returns whether a metric is measured for each rail of a pair of nodes."""
    return any(key == m.key for check in CHECKS.values() if check.per_rail for m in check.metrics)


def speed_metric(result: Result) -> Metric | None:
    """Returns the metric that is the result's speed, if the result has a value for it."""
    if result.figure and result.figure.name in result.metrics:
        return result.figure.metric
    return next((m for m in METRICS.values() if m.headline and m.key in result.metrics), None)


def judge_log(stream: BinaryIO, expectation: Expectation) -> tuple[Result, list[Object]]:
    """Returns the result of a saved log, and the detail of each run in it."""
    kind = CHECKS[expectation.tool].reader
    reader = Logs(kind, expectation) if kind.log_marks or kind.senders else kind(expectation)
    lines = Lines(kind.skip_flood)
    for chunk in chunks(stream):
        for line in lines.feed(chunk):
            reader.feed(as_said_by_host(line))
    if rest := lines.rest():
        reader.feed(rest, whole=False)
    return reader.result(), reader.runs.details


def group_result(
    pods: Sequence[Result], expectation: Expectation, earlier: Sequence[Result] = ()
) -> Result:
    """Returns a group's result, from its pods' results in rank order and its earlier attempts."""
    if lasting := combine.lasting_failure(earlier):
        return lasting
    if not pods:
        return conclude(Judgement("NoOutput", "No pod left a result."), expectation.nodes)
    check = _named(expectation.tool)
    if check.combine:
        group = check.combine(pods, expectation, earlier)
        group = combine.with_own_ports(group, pods) if check.per_rail else group
        return worded_for(combine.with_remarks(group, pods), expectation.vendor)
    metrics = METRICS | metrics_of(expectation.tool, expectation.figures)
    return combine.with_remarks(combine.worst_of_pods(pods, metrics), pods)
