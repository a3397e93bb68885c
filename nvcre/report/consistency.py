"""Detects an edited or damaged results file, by comparing the facts that it states twice."""

from collections import Counter
from collections.abc import Iterator

from nvcre.api.report import CategoryReport, Report
from nvcre.api.status import NodeCounts, NodeState, Verdict
from nvcre.api.text import hostlist
from nvcre.engine.rounds import ORDINARY
from nvcre.report.build import about_sets
from nvcre.report.old_formats import unpassed_findings

_RESULTS = {
    None: ("RUNNING", "FAILED"),
    Verdict.PASSED: ("PASSED",),
    Verdict.FAILED: ("FAILED",),
    Verdict.REFUSED: ("FAILED",),
    Verdict.INCOMPLETE: ("INCOMPLETE", "FAILED"),
}


def contradictions(report: Report) -> Iterator[str]:
    if report.result not in _RESULTS[report.verdict]:
        yield f"the verdict is {report.verdict}, and the result is {report.result}"
    if report.completion_time and (report.start_time - report.completion_time).days > 0:
        yield "it ends before it begins"
    if report.verdict == Verdict.PASSED:
        yield from _against_a_pass(report)
    if report.sets:
        yield from _about_sets(report)
        return
    # A refused run has none of these, and neither has a run whose records are gone.
    if report.nodes or report.categories or report.failed_nodes or report.failed_node_details:
        yield from _about_nodes(report)


def _about_sets(report: Report) -> Iterator[str]:
    for own in report.sections:
        if own.sets or not own.set:
            yield "one of its sets has no name, or has sets of its own"
        yield from contradictions(own)
        if report.verdict == Verdict.PASSED != own.verdict:
            yield f"the verdict is Passed, and that of the set {own.set} is {own.verdict}"
    repeated = about_sets(report.sections)
    for field in ("nodes", "counts", "failed_nodes", "categories"):
        if getattr(report, field) != repeated[field]:
            yield f"its {field.replace('_', ' ')} do not match those of its sets"
    if len({node.name for node in report.nodes}) < len(report.nodes):
        yield "it lists a node twice"


def _against_a_pass(report: Report) -> Iterator[str]:
    # The categories' findings are not listed here, as format 1 could pass a run that had some.
    counts, findings = report.counts, report.sign_off.findings if report.sign_off else ()
    against = {
        "nodes that did not pass": counts.passed != counts.total or report.failed_nodes,
        "a fabric fault": report.fabric_faults,
        "a category that did not pass": any(c.status != "Succeeded" for c in report.categories),
        "an open finding": any(not each.cleared_by for each in findings),
    }
    yield from (f"the verdict is Passed, and it has {what}" for what in against if against[what])


def _about_nodes(report: Report) -> Iterator[str]:
    states = {node.name: node.result for node in report.nodes}
    if not states:
        yield "it has results, but lists no node"
    if len(states) < len(report.nodes):
        yield "it lists a node twice"
    tally = Counter(state.lower() for state in states.values())
    if report.counts != NodeCounts(total=len(states), **tally):
        yield "its counts do not match its nodes"
    failed = {name for name, state in states.items() if state == NodeState.FAILED}
    details = {each.name for each in report.failed_node_details}
    if odd := (failed ^ set(report.failed_nodes)) | (failed ^ details):
        yield f"its nodes and its list of failed nodes disagree on {hostlist(odd, 80)}"

    order, worst = list(NodeState), dict.fromkeys(states, NodeState.PASSED)
    for category in report.categories:
        problems = category.problem_by_node()
        with_finding = {name for each in unpassed_findings(category) for name in each.nodes}
        if unknown := (problems.keys() | with_finding) - states.keys():
            yield f"{category.label} has a finding on the unlisted node {hostlist(unknown, 80)}"
            return
        if missing := problems.keys() - with_finding:
            yield f"{hostlist(missing, 80)} did not pass {category.label}, but has no finding"
        for name, problem in problems.items():
            worst[name] = min(worst[name], problem.result, key=order.index)
        if not report.merged_from or len(report.merged_from) == 1:
            yield from _about_category(category, len(states), report.is_format1)
    # Format 1 could give a node another result than a category that left it in doubt.
    excused = (NodeState.SUSPECT, NodeState.UNTESTED) if report.is_format1 else ()
    if odd := {name for name in states if worst[name] not in (states[name], *excused)}:
        yield f"its nodes and its categories disagree on {hostlist(odd, 80)}"
    for each in report.sign_off.findings if report.sign_off else ():
        known = each.test in (category.label for category in report.categories)
        if not (each.cleared_by or (known and all(name in states for name in each.nodes))):
            yield f"its open finding in {each.test} names a node or a test that it does not list"


def _about_category(category: CategoryReport, nodes: int, is_format1: bool) -> Iterator[str]:
    if category.basis is None and category.passed + len(category.problem_by_node()) != nodes:
        yield f"{category.label} counts {category.passed} passes, which does not fit its findings"
    # A search or a later round may clear a failure, so only one ordinary round is checked.
    stages = {group.stage for group in category.failed_groups or ()}
    is_ordinary = stages <= {*ORDINARY} and category.rounds <= 1 and not is_format1
    if stages and is_ordinary and not unpassed_findings(category):
        yield f"{category.label} has a failed group, but no finding"
