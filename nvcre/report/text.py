"""Writes a report for a terminal. The verdict comes first, and by default it fits one screen."""

from collections import defaultdict

import click

from nvcre.api.reasons import ExclusionReason, NodeReason
from nvcre.api.report import Baseline, Report, SignOff
from nvcre.api.status import FabricFault, NodeState, Verdict
from nvcre.api.text import count, hostlist
from nvcre.judge.wording import without_arithmetic
from nvcre.report import old_formats, parts, words
from nvcre.report.baseline import NOTICEABLE
from nvcre.report.terminal import (
    NAMES_WIDTH,
    node_section,
    one_line,
    paint,
    section,
    table,
    with_remedies,
)

_COLOURS = {Verdict.PASSED: "green", Verdict.FAILED: "red", Verdict.REFUSED: "red"}


def render(report: Report, arguments: str = "", everything: bool = False) -> str:
    """Returns the text. If `arguments` name the report, it ends with the commands to run next."""
    blocks = (
        _of_sets(report, everything) if report.sets else [_head(report), *_body(report, everything)]
    )
    blocks.append(_advice(report, one_line(arguments)) if arguments else [])
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _verdict(report: Report) -> str:
    slower = report.baseline and report.baseline.regressions
    shown = None if report.uncleared else report.verdict
    colour = "red" if slower else _COLOURS.get(shown or Verdict.INCOMPLETE)
    return paint(words.verdict(report), colour)


def _of_sets(report: Report, everything: bool) -> list[list[str]]:
    """Returns a mixed fleet's verdict, a line for each set, and then a section on each set."""
    rows = [["SET", "VERDICT", "NODES"]]
    for own in report.sections:
        counts = (text for text in words.counts(own).values() if not text.startswith("0 "))
        rows.append([own.set or "", words.verdict(own), ", ".join(counts)])
    remarks = section("NOTE", filter(None, [report.notice]))
    remarks += section("WARNING", words.of_all_sets(report), "yellow")
    blocks = [_head(report), table(rows), remarks]
    for own in report.sections:
        title = f"=== {one_line(words.hardware(own))}  {_verdict(own)}"
        blocks += [[title, *filter(None, [one_line(words.reduced_links(own))])]]
        blocks += _body(own, everything)
    if report.sign_off:
        blocks.append(_runs(report, report.sign_off))
    return blocks


def _head(report: Report) -> list[str]:
    facts = [one_line(report.name), _verdict(report), one_line(words.hardware(report))]
    if not report.merged_from:  # A merged report gives the time of each run further down.
        facts += [
            words.duration(report),
            "" if report.is_format1 else words.minute(report.start_time),
        ]
    head = ["  ".join(filter(None, [*facts, words.oldest_pass(report)]))]
    if report.nodes:
        head.append(" | ".join(words.counts(report).values()))
    if not report.sets and (links := words.reduced_links(report)):
        head.append(one_line(links))
    return head


def _body(report: Report, everything: bool) -> list[list[str]]:
    tests = table(words.category_table(report, not everything)) if report.categories else []
    faults, remarks = _faults(report, everything), _remarks(report, everything)
    return [
        # The results files of formats 1 and 2 keep the layout in which they were signed off.
        *([faults, tests, remarks] if report.has_findings else [tests, faults + remarks]),
        table(parts.links(report)) if everything else [],
        *(_sign_off(report, report.sign_off, everything) if report.sign_off else ()),
        _baseline(report.baseline, everything) if report.baseline else [],
    ]


def uncoloured(report: Report) -> str:
    """Returns the whole report without colour codes, for a file."""
    return click.unstyle(render(report, everything=True))


def _faults(report: Report, everything: bool) -> list[str]:
    # Where several tests measure a speed, a message about speed must name its test.
    names_tests = sum(bool(category.speed) for category in report.categories) > 1
    rows = words.findings(report, brief=not everything)

    def nodes(title: str, state: NodeState, colour: str, limit: int) -> list[str]:
        messages = [
            (names, f"{test}: {message}" if names_tests and is_about_speed and test else message)
            for names, test, message, is_about_speed, _ in rows[state]
        ]
        remedies = [row.remedy for row in rows[state]]
        return node_section(title, messages, colour, None if everything else limit, remedies)

    return [
        *section("WHY" if report.verdict else "NOW", words.explanations(report)),
        *nodes("FAILED", NodeState.FAILED, "red", 12 if report.parts else 5),
        *section("FABRIC", _switches(report, everything), "red"),
        *nodes("SUSPECT", NodeState.SUSPECT, "yellow", 2),
        *nodes("UNTESTED", NodeState.UNTESTED, "yellow", 2),
        *nodes("SLOW", NodeState.PASSED, "yellow", 1),
    ]


def _remarks(report: Report, everything: bool) -> list[str]:
    gaps = words.not_checked(report, brief=not everything)
    passed_in = defaultdict(list)
    for node in report.nodes:
        if node.run and node.result == NodeState.PASSED:
            passed_in[node.run].append(node.name)
    return [
        *node_section(
            "PASSED", [(names, f"in {run}") for run, names in passed_in.items()], "green"
        ),
        *section("NOT CHECKED", gaps if everything else _first(gaps, 3, "gaps"), "yellow"),
        *section("NOTE", words.notes(report)),
        *section("WARNING", words.warnings(report), "yellow"),
    ]


def _switches(report: Report, everything: bool) -> list[str]:
    known, faults = words.switch_remedies(report), report.fabric_faults
    remedies = [known.get(each.identity) for each in faults]
    if everything:
        return with_remedies([_fault(each, None) for each in faults], remedies)
    lines = _first([without_arithmetic(_fault(each, NAMES_WIDTH)) for each in faults], 2, "faults")
    return with_remedies(lines, remedies[:2] if len(lines) < len(faults) else remedies)


def _fault(fault: FabricFault, width: int | None) -> str:
    nodes = hostlist(fault.nodes, width)
    where = f"{fault.key.rpartition('/')[2]} {fault.value} ({nodes})" if fault.key else nodes
    rail = "" if fault.rail is None else f"rail {fault.rail} of "
    return f"{rail}{where}: {fault.message}"


def _sign_off(report: Report, sign_off: SignOff, everything: bool) -> list[list[str]]:
    passes = words.passes_table(report, brief=not everything)
    return [
        table(passes) if len(passes) > 1 else [],
        [
            *node_section("CLEARED", words.cleared(sign_off), "green", None if everything else 5),
            *([] if report.set else _runs(report, sign_off)),
        ],
    ]


def _runs(report: Report, sign_off: SignOff) -> list[str]:
    checks = words.sign_off_checks(sign_off, report.local)
    return [*section("RUNS", words.merged_runs(sign_off)), *section("CHECKED", checks)]


def _baseline(baseline: Baseline, everything: bool) -> list[str]:
    compared = f"{baseline.name}, in {count(baseline.compared, 'test')} with a speed"
    if baseline.compared and not baseline.slower:
        compared += f": nothing is {NOTICEABLE}% slower or more"
    medians = [words.slowdown(change) for change in baseline.slower if not change.nodes]
    nodes = [(change.nodes, words.slowdown(change)) for change in baseline.slower if change.nodes]
    changes = baseline.differences if everything else _first(baseline.differences, 3, "differences")
    return [
        *section("BASELINE", [compared]),
        *section("SLOWER", medians, "yellow"),
        *node_section("" if medians else "SLOWER", nodes, "yellow", None if everything else 4),
        *section("LIMIT", filter(None, [words.regression(baseline)]), "red"),
        *section("WARNING", changes, "yellow"),
    ]


def _first(lines: list[str], limit: int, noun: str) -> list[str]:
    if len(lines) <= limit + 1:
        return lines
    return [*lines[:limit], f"and {len(lines) - limit} more {noun}; --all lists them"]


def _advice(report: Report, arguments: str) -> list[str]:
    if report.verdict is None:
        return [f"Follow:   nvcre report {arguments} --watch"]
    advice = [f"Evidence: nvcre report {arguments} --bundle evidence.tgz"] if report.nodes else []
    if report.counts.failed or report.counts.suspect:
        advice.insert(0, f"Tickets:  nvcre report {arguments} -o tickets")
    # The message of such a finding says what to do, and a rerun alone would not do it.
    beyond = (NodeReason.NOT_CLEARED, ExclusionReason.OTHER_ARCHITECTURE) if report.sign_off else ()
    unpassed = (f for each in report.categories for f in old_formats.unpassed_findings(each))
    if any(each.reason not in beyond for each in unpassed):
        omitted = report.sign_off.left_out or [] if report.sign_off else []
        named = " ".join([*omitted, arguments.replace(" --merge", "")])
        again = "check" if report.local else f"rerun {named}"
        advice.append(f"Retest:   nvcre {again}")
    return advice
