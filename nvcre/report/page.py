"""Writes a report as one self-contained HTML page."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from xml.etree.ElementTree import Element

from nvcre.api.report import Baseline, CategoryReport, Report, SignOff
from nvcre.api.status import NodeState
from nvcre.api.text import clip, count, hostlist
from nvcre.engine.entries import noun
from nvcre.judge.wording import without_arithmetic
from nvcre.report import charts, devices, markup, parts, words
from nvcre.report.markup import Child, folded, sign, table, tag
from nvcre.report.words import FindingRow

_OPEN_ROWS, _MAX_LOGS = 6, 20


def render(reports: Sequence[Report]) -> str:
    title = ", ".join(f"{report.name}: {words.verdict(report)}" for report in reports)
    every = (each for report in reports for each in [report, *(report.sets or ())])
    return markup.document(title, (_overview(e) if e.sets else _article(e) for e in every))


def _overview(report: Report) -> Iterator[Child]:
    """Yields what holds for a whole mixed fleet. An article on each set follows."""
    yield _header(report)
    yield from (tag("p", line, class_="why") for line in words.of_all_sets(report))
    rows = (
        [own.set, words.verdict(own), _names(node.name for node in own.nodes)]
        for own in report.sections
    )
    yield table(["Set", "Verdict", "Nodes"], rows)
    if report.notice:
        yield tag("p", report.notice, class_="note")
    if report.sign_off:
        yield tag("p", " ".join(words.sign_off_checks(report.sign_off)))


def _article(report: Report) -> Iterator[Child]:
    yield _header(report)
    yield from (tag("p", line, class_="why") for line in words.explanations(report))
    yield from _findings(report)
    yield from (tag("p", line, class_="why") for line in words.warnings(report))
    if pictures := list(charts.faults(report)):
        yield tag("div", *pictures, class_="pictures")
    if report.nodes:
        yield tag("h2", "Nodes", tag("small", report.rack_key and f"by {report.rack_key}"))
        yield _map(report)
    if links := parts.links(report):
        yield tag("h2", "Links to check")
        yield _table(links)
    if report.categories:
        yield tag("h2", "Tests")
        yield _table(words.category_table(report, brief=True))
    if gaps := report.not_checked:
        rows = ((each.what, each.category, _names(each.nodes), each.why) for each in gaps)
        yield tag("h2", "NOT CHECKED")
        yield table(["What", "Test", "Nodes", "Why"], rows)
    yield from (tag("p", line, class_="note") for line in words.notes(report))
    if report.sign_off:
        yield from _sign_off(report, report.sign_off)
    if report.baseline:
        yield from _baseline(report.baseline)
    for category in report.categories:
        yield from _category(report, category)
    yield from _records(report)


def _table(rows: Sequence[Sequence[str]]) -> Element:
    """Returns the HTML form of a terminal's table, whose first row is its header in capitals."""
    return table([title.capitalize() for title in rows[0]], rows[1:])


def _header(report: Report) -> Element:
    verdict = words.verdict(report)
    style = "incomplete" if report.uncleared else (report.verdict or "running").lower()
    if report.baseline and report.baseline.regressions:
        style = "failed"
    end = report.completion_time or report.report_time
    when = f"{words.utc(report.start_time)} to {words.utc(end)}"
    facts = [words.hardware(report), report.platform, words.duration(report), when]
    facts.insert(2, report.namespace and f"namespace {report.namespace}")
    facts += [words.oldest_pass(report), words.reduced_links(report)]
    counts = [tag("li", sign(state.lower()), text) for state, text in words.counts(report).items()]
    return markup.header(
        report.set or report.name, verdict, style, facts, *(counts if report.nodes else ())
    )


def _names(names: Iterable[str]) -> Element:
    """Returns a list of nodes that wraps only after a comma, and so never within a number."""
    pieces = re.split("(?<=,)", hostlist(names))
    return tag("span", *(tag("span", piece) for piece in pieces), class_="names")


def _findings(report: Report) -> Iterator[Element]:
    found, remedies = words.findings(report, brief=True), words.switch_remedies(report)
    switches = [
        FindingRow(
            each.nodes,
            "",
            f"{each.name}: {without_arithmetic(each.message)}",
            remedy=remedies.get(each.identity),
        )
        for each in report.fabric_faults
    ]
    # A switch comes first, as it has the most nodes behind it.
    kinds = [("Fabric", "suspect", switches)]
    kinds += (("Slow" if s == NodeState.PASSED else s, s.lower(), found[s]) for s in NodeState)
    rows: list[list[Child]] = []
    for title, style, own in kinds:
        for before, row in pairwise([FindingRow([], "", ""), *own]):
            remedy = "The same." if row.remedy and row.remedy == before.remedy else row.remedy
            what = tag("td", row.message, row.test and tag("small", row.test))
            rows.append([tag("b", sign(style), title), _names(row.nodes), what, remedy])
    head = ["Result", "Nodes", "What is wrong", "What to do"]
    if rows:
        yield tag("h2", "Findings")
        yield table(head, rows[:_OPEN_ROWS], class_="findings")
    if more := rows[_OPEN_ROWS:]:
        yield folded(count(len(more), "more finding"), table(head, more, class_="findings"))


def _map(report: Report) -> Element:
    is_named = len(report.nodes) <= markup.MAX_NAMED_NODES
    racks = defaultdict(list)
    for node in report.nodes:
        racks[node.topology.get(report.rack_key or "", "")].append(node)
    faulty = {fault.value for fault in report.fabric_faults if fault.key == report.rack_key}
    boxes = []
    for rack, nodes in sorted(racks.items(), key=lambda item: item[1][0].name):
        cells = []
        for node in nodes:
            style, tooltip = (
                node.result.lower(),
                f"{node.name}: {node.result}. {without_arithmetic(node.message)}",
            )
            text = f"{markup.SYMBOLS[style]} {node.name}" if is_named else markup.SYMBOLS[style]
            cells.append(markup.map_cell(text, style, tooltip.strip()))
        title = tag("h3", rack or ("no label" if len(racks) > 1 else "all nodes"), title=rack)
        style, caption = "rack", None
        if rack in faulty:
            style, caption = "rack faulty", tag("b", "fabric fault")
        if len(nodes) > 36:
            style += " wide"
        boxes.append(tag("div", title, tag("div", *cells), caption, class_=style))
    return tag("div", *boxes, class_="map named" if is_named else "map")


def _sign_off(report: Report, sign_off: SignOff) -> Iterator[Element]:
    yield tag("h2", "Runs and passes in this sign-off")
    yield tag("ul", *(tag("li", line) for line in words.merged_runs(sign_off)))
    yield tag("p", " ".join(words.sign_off_checks(sign_off, report.local)))
    passes = words.passes_table(report)
    yield _table([row[:-1] for row in passes])
    yield folded("The criteria of each pass", _table([[*row[:3], row[-1]] for row in passes]))
    if cleared := words.cleared(sign_off):
        head = ["Nodes", "Found earlier, and cleared"]
        yield table(head, ((_names(nodes), message) for nodes, message in cleared))


def _baseline(baseline: Baseline) -> Iterator[Element]:
    yield tag("h2", f"Compared with {baseline.name}")
    rows = [[hostlist(c.nodes) or "The median", words.slowdown(c)] for c in baseline.slower]
    nothing = f"Nothing got slower, in {count(baseline.compared, 'test')} with a speed."
    yield table(["Nodes", "Change"], rows) if rows else tag("p", nothing)
    if regression := words.regression(baseline):
        yield tag("p", regression, class_="why")
    for difference in baseline.differences:
        yield tag("p", f"The runs differ: {difference}", class_="note")


def _category(report: Report, category: CategoryReport) -> Iterator[Element]:
    logs = [(g, g.failure_log.tail) for g in category.failed_groups or [] if g.failure_log]
    maps = list(charts.heat_maps(report, category))
    if not (category.speed or logs or maps):
        return
    facts = [count(category.rounds, "round"), *words.transports(report, category.transport)]
    yield tag("h2", category.label, tag("small", ", ".join(facts)))
    yield from maps
    if (speed := category.speed) and not maps:
        yield tag("div", charts.curves(speed), charts.spread(speed), class_="charts")
    folds = []
    for group, tail in logs[:_MAX_LOGS]:
        what = clip(without_arithmetic(group.message) or group.reason, 120)
        folds.append(folded(f"{hostlist(group.nodes, 60)}: {what}", tag("pre", tail)))
    if more := len(logs[_MAX_LOGS:]):
        folds.append(tag("p", f"The JSON report has {count(more, 'more log')}.", class_="note"))
    if folds:
        yield folded(
            f"Logs of {count(len(logs), 'group')} that did not pass", *folds, class_="logs"
        )


def _records(report: Report) -> Iterator[Element]:
    yield tag("h2", "Records")
    if report.nodes:
        head, rows = ["Node", "Result", "Run", "Rack", "Provider ID", "System UUID", "Driver"], []
        for node in report.nodes:
            rack = node.topology.get(report.rack_key or "")
            machine = [node.provider_id, node.system_uuid, node.driver]
            rows.append([node.name, node.result, node.run or report.name, rack, *machine])
        yield folded(f"Every node ({len(rows)})", table(head, rows))
        for kind, inventory in devices.inventory(report).items():
            if known := [row[:4] for row in inventory[1:] if any(row[2:4])]:
                title = f"Every {noun(kind)} ({len(known)})"
                yield folded(title, table(["Node", "Index", "ID", "Serial"], known))
        yield folded("Versions and images", table(["What", "Version"], words.versions(report)))
    if any(each.speed and each.speed.ceiling for each in report.categories):
        yield folded("The ceilings behind the floors", _table(words.category_table(report)))
    if report.checks:
        checks = ([check.type, check.status, check.message] for check in report.checks)
        yield folded("Checks before the run", table(["Check", "Status", "Message"], checks))
    yield tag("footer", f"Made by nvcre from the results as of {words.utc(report.report_time)}.")
