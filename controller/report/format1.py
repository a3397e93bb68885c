"""Runs that ended in format 1, which stored no assessments, read as that release read them.

Nothing here follows later rules. The fixtures in testdata/stored/format-1 hold it to that.
"""

import re
from collections import defaultdict
from statistics import median, median_high

from nvcre.api.metrics import metric_of
from nvcre.api.reasons import NodeReason
from nvcre.api.report import Category, FailedGroup, PassedGroup, Report
from nvcre.api.result import Outcome
from nvcre.api.status import CategoryStatus, CertificationStatus, NodeResult, NodeState
from nvcre.controller.isolation import outliers
from nvcre.controller.model.records import Assessment, Ledger
from nvcre.controller.report.categories import Source, standing
from nvcre.controller.results import blame
from nvcre.controller.results.coverage import limit_below

_PROBES = ("pairs", "retest")


def wrote(status: CertificationStatus, ledger: Ledger) -> bool:
    return bool(status.node_results_ref) and not ledger.assessments


def assessment(ledger: Ledger, index: int, reported: CategoryStatus) -> Assessment:
    """An outlier was held against all groups of its size, in every repeat and however few."""
    found, planned = blame.judge(ledger, index, withhold=False), ledger.plan.categories[index]
    found.metrics, found.outliers = reported.metrics or {}, {}
    accused = {*found.named(NodeState.FAILED), *found.named(NodeState.SUSPECT)}
    alike = defaultdict(list)
    for batch in ledger.batches_of(index):
        for name, group in batch.named_groups().items():
            alike[batch.probe, len(group.nodes)].append((name, group))
    for groups in alike.values():
        speeds = (outliers.speed(group, planned.rules) for _, group in groups)
        usual = median(list(filter(None, speeds)) or [0])
        for name, group in groups:
            below = outliers.shortfall(group, usual)
            counts = not accused.isdisjoint(group.nodes) if accused else found.failures
            limit = planned.max_below_median_percent or planned.rules.far
            if below and below.percent >= limit and counts:
                found.outliers[name] = below
    return found


def with_doubts(category: Category, source: Source) -> Category:
    """Only the category's problems told of a pass that proved too little."""
    results = dict(source.assessment.nodes)
    company = {name for each in source.ran if each.group.nodes[1:] for name in each.group.nodes}
    if source.planned.multi_node:
        _doubt(results, results.keys() - company, NodeReason.SINGLE_NODE)
    for each in source.ran if source.unexplained else ():
        if each.result.verdict == Outcome.FAILED or each.shortfall:
            _doubt(results, set(each.group.nodes), NodeReason.INTERMITTENT)
    return category.model_copy(update=standing(results.values()))


def without_false_passes(report: Report) -> Report:
    """For a sign-off or a retest: a run that was stopped between repeats passed nobody."""
    categories = []
    for category in report.categories:
        asked = category.criteria.get("repeatCount", "")
        if report.is_format1 and asked.isdecimal() and int(asked) > len(category.iterations or [1]):
            results = {each.name: each for each in category.results(report.nodes)}
            _doubt(results, set(results), NodeReason.UNFINISHED)
            category = category.model_copy(update=standing(results.values()))
        categories.append(_with_only_group(with_groups(category), report))
    return report.model_copy(update={"categories": categories})


def with_groups(category: Category) -> Category:
    """Its groups as a later report gives them, as far as the display keys tell."""
    if category.passed_groups is not None:
        return category
    speed, trials = category.speed, category.diagnose.tests or [] if category.diagnose else []
    metric, searched = speed.metric if speed else "", {each.name for each in trials}

    def group(nodes: list[str], rate: str = "", stage: str = "") -> PassedGroup:
        figure = re.match(r"[0-9]{1,9}(\.[0-9]+)?", rate)
        metrics = {metric: float(figure[0])} if figure else {}
        return PassedGroup(nodes=nodes, probe=stage in _PROBES, metrics=metrics)

    def failure(each: FailedGroup) -> FailedGroup:
        probe, limits = each.stage in _PROBES, []
        gate = category.criteria.get("maxBelowMedianPercent", "")
        if speed and each.reason == NodeReason.BELOW_MEDIAN:
            usual = median_high(speed.by_stage.get("pairs") or [0]) if probe else speed.median
            limits = [
                limit_below(metric_of(metric), usual, int(gate) if gate.isdecimal() else 20, probe)
            ]
        return each.model_copy(update={"probe": probe, "limits": limits})

    passed = [group(each.nodes, each.bus_bw, each.stage) for each in trials if each.passed]
    passed += [
        group(each.nodes, each.bus_bw)
        for each in category.group_bandwidth or []
        if not each.failed and each.group_name not in searched
    ]
    failed = list(map(failure, category.failed_groups or []))
    return category.model_copy(update={"passed_groups": passed, "failed_groups": failed or None})


def notice(report: Report) -> str:
    """What stopped the run came first in its message, and the categories' findings followed."""
    message = report.message
    for category in report.categories:
        message = message.partition(f"{category.name}: ")[0]
    return message.removeprefix("What ran passed.")


def is_figure(message: str) -> bool:
    return message[:1].isdigit()


def _with_only_group(category: Category, report: Report) -> Category:
    """The display keys list no group where a category had only one."""
    if category.passed_groups or category.nodes_per_job != category.passed:
        return category
    nodes = sorted({node.name for node in report.nodes} - category.problem_by_node().keys())
    metrics = {category.speed.metric: category.speed.worst} if category.speed else {}
    only = [PassedGroup(nodes=nodes, metrics=metrics)] if report.is_format1 else []
    return category.model_copy(update={"passed_groups": only})


def _doubt(results: dict[str, NodeResult], names: set[str], reason: NodeReason) -> None:
    state, message = blame.WITHHELD[reason]
    for name in names:
        if results[name].result == NodeState.PASSED:
            results[name] = NodeResult(name=name, result=state, reason=reason, message=message)
