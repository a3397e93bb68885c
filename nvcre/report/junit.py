"""Writes a report as JUnit XML, which is green exactly when the command exits with 0."""

import json
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, indent, tostring

from nvcre.api.reasons import ExclusionReason
from nvcre.api.report import CategoryReport, NotChecked, Report, exit_code
from nvcre.api.status import Verdict
from nvcre.api.text import hostlist
from nvcre.report import old_formats, words
from nvcre.report.markup import tag

_TOTALS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
_BULKY_FIELDS = {"group_bandwidth", "diagnose", "speed", "cliques", "passed_groups", "basis"}


def render(reports: Sequence[Report]) -> bytes:
    root = tag("testsuites", *(_suite(each) for report in reports for each in _suites(report)))
    for element in (root, *root):
        for total, name in _TOTALS.items():
            element.set(total, str(len(element.findall(f".//{name}"))))
    indent(root)
    data: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return data + b"\n"


def _suites(report: Report) -> Iterator[Report]:
    """Yields a report on each set, and one on the whole if that falls short for its own reason."""
    for own in report.sections:
        yield own.model_copy(update={"name": f"{report.name}/{own.set}"}) if own.set else own
    if (
        report.sets
        and report.exit_code
        and (words.of_all_sets(report) or not exit_code(report.sets))
    ):
        yield report.model_copy(update={"categories": [], "not_checked": None, "baseline": None})


def _suite(report: Report) -> Element:
    oldest = report.sign_off and report.sign_off.oldest_pass_time
    values = {
        "result": report.result,
        "verdict": report.verdict,
        "excludedNodes": ",".join(report.excluded_nodes or []),
        "exclusionReason": report.exclusion_reason,
        "reducedLinks": words.reduced_links(report).partition(": ")[2],
        "oldestPassTime": oldest and words.utc(oldest),
    }
    properties = (tag("property", name=key, value=value) for key, value in values.items() if value)
    remarks = [f"NOTE: {each}" for each in words.notes(report)]
    remarks += (f"WARNING: {each}" for each in words.warnings(report))
    return tag(
        "testsuite",
        tag("properties", *properties),
        *_cases(report),
        *(_skipped(each, report) for each in report.not_checked or ()),
        tag("system-out", "\n".join(remarks)) if remarks else None,
        name=report.name,
        time=f"{sum(category.runtime_seconds or 0 for category in report.categories):.3f}",
        timestamp=words.utc(report.start_time).removesuffix("Z"),
    )


def _cases(report: Report) -> Iterator[Element]:
    has_passed = report.verdict == Verdict.PASSED
    kind, is_shown = "failure" if report.result == "FAILED" else "error", False
    for category in report.categories:
        outcome = None if has_passed else _outcome(category, report)
        is_shown |= outcome is not None and outcome.tag == kind
        classname, time = f"{report.name}.{category.domain}", f"{category.runtime_seconds or 0:.3f}"
        yield tag("testcase", outcome, name=category.label, classname=classname, time=time)

    # If no category shows why the run did not pass, a test case for the whole run does.
    is_green = has_passed and not report.uncleared
    if not report.categories or not (is_green or is_shown):
        why = " ".join(words.warnings(report)) or report.message or words.verdict(report)
        details = "\n".join(words.explanations(report))
        outcome = None if is_green else tag(kind, details, message=why)
        yield tag("testcase", outcome, name="certification", classname=report.name, time="0.000")
    if (baseline := report.baseline) and baseline.max_slowdown is not None:
        outcome = None
        if regression := words.regression(baseline):
            details = "\n".join(
                f"{hostlist(each.nodes) or 'The median'}: {words.slowdown(each)}"
                for each in baseline.regressions
            )
            outcome = tag("error" if baseline.is_void else "failure", details, message=regression)
        yield tag("testcase", outcome, name="baseline", classname=report.name, time="0.000")


def _skipped(gap: NotChecked, report: Report) -> Element:
    domain, _, variant = gap.category.partition("/")
    outcome = tag("skipped", hostlist(gap.nodes), message=f"{hostlist(gap.nodes, 80)}: {gap.why}")
    name, classname = f"{variant}: NOT CHECKED: {gap.what}", f"{report.name}.{domain}"
    return tag("testcase", outcome, name=name, classname=classname, time="0.000")


def _outcome(category: CategoryReport, report: Report) -> Element | None:
    """Returns a failure for a test that failed, and an error for one that left nodes untested."""
    summary = "; ".join(
        f"{hostlist(problem.nodes, 80)}: {problem.message or problem.reason}"
        for problem in category.problems[:10]
    )
    reasons = {finding.reason for finding in old_formats.unpassed_findings(category)}
    if category.status == "Failed":
        kind, message = "failure", category.failure_reason or summary
    elif category.status != "Succeeded":
        kind = "failure" if report.verdict in (Verdict.FAILED, Verdict.REFUSED) else "error"
        message = f"The test did not run to its end. {report.message}".strip()
    elif reasons - {ExclusionReason.FAILED_EARLIER}:
        kind, message = "error", f"Not every node was tested. {summary}"
    else:
        return None
    details = category.model_dump(mode="json", exclude_none=True, exclude=_BULKY_FIELDS)
    return tag(kind, json.dumps(details, indent=2), message=message)
