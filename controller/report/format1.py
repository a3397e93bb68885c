"""Runs that ended in format 1, which stored no assessments, read as that release read them.

Nothing here follows later rules. The fixtures in testdata/stored/format-1 hold it to that.
"""

from collections import defaultdict
from statistics import median

from nvcre.api.reasons import NodeReason
from nvcre.api.report import Category, Report
from nvcre.api.result import Outcome
from nvcre.api.status import CategoryStatus, CertificationStatus, NodeResult, NodeState
from nvcre.controller.isolation import outliers
from nvcre.controller.model.records import Assessment, Ledger
from nvcre.controller.report.categories import Source, standing
from nvcre.controller.results import blame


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
        categories.append(category)
    return report.model_copy(update={"categories": categories})


def notice(report: Report) -> str:
    """What stopped the run came first in its message, and the categories' findings followed."""
    message = report.message
    for category in report.categories:
        message = message.partition(f"{category.name}: ")[0]
    return message.removeprefix("What ran passed.")


def is_figure(message: str) -> bool:
    return message[:1].isdigit()


def _doubt(results: dict[str, NodeResult], names: set[str], reason: NodeReason) -> None:
    state, message = blame.WITHHELD[reason]
    for name in names:
        if results[name].result == NodeState.PASSED:
            results[name] = NodeResult(name=name, result=state, reason=reason, message=message)
