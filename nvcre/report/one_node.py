"""Gathers what several runs know of one node, and writes that for a terminal."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from nvcre.api.node import Device, LastPass, NodeReport, OpenFinding, SerialHistory, Sighting
from nvcre.api.parts import REPLACE_IT, FailedPart
from nvcre.api.reasons import ExclusionReason, NodeReason
from nvcre.api.report import Node, Report
from nvcre.api.status import NodeState
from nvcre.api.text import count, rounded
from nvcre.engine import entries
from nvcre.engine.history import Entry, NodeHistory
from nvcre.engine.machines import Machine, is_same
from nvcre.judge.wording import without_arithmetic
from nvcre.report import devices, old_formats, tickets, words
from nvcre.report.history import History
from nvcre.report.terminal import one_line, paint, section, table, with_remedies

_AGAINST = (NodeState.FAILED, NodeState.SUSPECT)
_COLOURS = {NodeState.PASSED: "green", NodeState.FAILED: "red"}
_ID_FACTS = ("busId", "slot", "farEnd")


def build(name: str, reports: Iterable[Report], now: Machine | None = None) -> NodeReport:
    """Returns what finished runs know of a node. `now` is the machine that has its name today."""
    runs = sorted((own for each in reports if each.verdict for own in each.sections), key=_time)
    tested = [(run, node) for run in runs for node in run.nodes if node.name == name]
    if not tested:
        return NodeReport(
            name=name,
            result=NodeState.UNTESTED,
            notes=["No Certification that is still on record has tested it."],
        )
    history = History([old_formats.with_findings(run) for run, _ in tested])
    if now:
        history.compare_with_cluster({name: now}, datetime.now(UTC))
    own, latest = history.nodes[name], history.machines[name]
    own.open += _unfit_since_its_passes(history, own)
    same = [(run, node) for run, node in tested if is_same(node, latest)]
    fitted, findings = _fitted(same), list(_open_findings(own))
    passes = [each[-1] for each in own.passes.values()]
    states = [each.result for each in findings] or [NodeState.PASSED]
    return NodeReport(
        name=name,
        result=min(states, key=list(NodeState).index) if passes or findings else NodeState.UNTESTED,
        notes=[f"It {doubt}." for doubt in {own.doubts[e] for e in own.open if e in own.doubts}],
        product=latest.product,
        machine={
            key: value
            for node in [*(node for _, node in same), latest.model_copy(update={"machine": None})]
            for key, value in tickets.machine(node).items()
        },
        labels=latest.topology | (latest.labels or {}),
        findings=findings,
        passes=[
            LastPass(
                category=each.test[0],
                run=each.source.run,
                time=each.source.time,
                criteria=dict(sorted(each.test[1])),
            )
            for each in sorted(passes, key=lambda each: each.source.time, reverse=True)
        ],
        parts=fitted,
        serials=_serials(runs, tested, fitted),
        retest=list(dict.fromkeys(each.run for each in sorted(findings, key=lambda f: f.time))),
    )


def with_kept_out(report: NodeReport, parts: Iterable[FailedPart]) -> NodeReport:
    """Fails the node for each of its parts that is kept out, whatever the last test found."""
    if not (own := [each for each in parts if each.part.node == report.name]):
        return report
    fitted = [
        device.model_copy(update={"result": NodeState.FAILED})
        if any(each.part.is_same(device.part(report.name)) for each in own)
        else device
        for device in report.parts
    ]
    findings = [
        finding.model_copy(update={"remedy": REPLACE_IT})
        if any(each.part.is_same(part) for each in own for part in finding.parts)
        else finding
        for finding in report.findings
    ]
    change = {"result": NodeState.FAILED, "kept_out": own, "parts": fitted, "findings": findings}
    return report.model_copy(update=change)


def _time(run: Report) -> datetime:
    return run.completion_time or run.start_time


def _open_findings(history: NodeHistory) -> Iterator[OpenFinding]:
    """Yields each cause that stands, and the tests that the node missed in its last real run.

    A run in which it was busy, or was only looked at, takes nothing from its earlier passes.
    """
    newest = sorted(history.open, key=lambda each: each.source.started, reverse=True)
    ran = [each[-1] for each in history.passes.values()]
    ran += (each for each in newest if not each.is_gap or _is_the_nodes_own(each))
    last = max((each.source.started for each in ran or newest), default=None)
    standing = [
        (each, each.finding.model_copy(update={"nodes": [history.name]}))
        for each in newest
        if each.finding and (each.source.started == last or not each.is_gap)
    ]
    for entry in entries.by_machine(entries.causes((each.test[0], [f]) for each, f in standing)):
        source = next(each.source for each, finding in standing if finding == entry.first)
        is_replaced = entry.first.reason == NodeReason.NODE_REPLACED
        yield OpenFinding(
            result=entry.first.result,
            reason=entry.first.symptom or entry.first.reason,
            message=entry.text,
            remedy="Test the new machine." if is_replaced else entry.remedy,
            parts=[each.part for each in entry.findings if each.part],
            category=entry.category,
            run=source.run,
            time=source.time,
        )


def _unfit_since_its_passes(history: History, own: NodeHistory) -> list[Entry]:
    """Returns the tests that left the node out as broken, unless it has passed since.

    A history lets an earlier pass stand in for such a test, but that pass predates the fault.
    """
    passes = [each[-1] for each in own.passes.values()]
    return [
        gap
        for source in history.origin
        for gap in source.entries(own.name)
        if gap.is_gap
        and gap.finding
        and gap.finding.reason in entries.REPAIRABLE_GAPS
        and gap not in own.open
        and not any(
            each.source.started > source.started
            # A test without NICs says nothing of a missing one.
            and (
                gap.finding.reason != ExclusionReason.INSUFFICIENT_NICS
                or each.test[0] == gap.test[0]
            )
            for each in passes
        )
    ]


def _is_the_nodes_own(gap: Entry) -> bool:
    reasons = NodeReason.NODE_REPLACED, *entries.REPAIRABLE_GAPS
    return gap.finding is not None and gap.finding.reason in reasons


def _fitted(tested: Sequence[tuple[Report, Node]]) -> list[Device]:
    """Returns the devices as the latest run saw them, with what earlier runs read of the same."""
    found: dict[tuple[str, object], Device] = {}
    for run, node in tested:
        for new in devices.of_node(run, node):
            old = found.get(key := devices.place(new))
            is_other = old and any(
                a and b and a != b for a, b in zip(_ids(old), _ids(new), strict=True)
            )
            if old and not is_other:
                faultless = old.model_copy(update={"reason": None, "warnings": []})
                new = devices.joined(faultless, new)
            found[key] = new
    return sorted(found.values(), key=devices.order)


def _ids(device: Device) -> tuple[str, str, str]:
    """Returns what tells a device from its replacement. Only a GPU's ID moves with it."""
    return device.serial, device.facts.get("guid", ""), device.id if device.kind == "gpu" else ""


def _serial(device: Device) -> str:
    return next(filter(None, _ids(device)), "")


def _serials(
    runs: Sequence[Report], tested: Sequence[tuple[Report, Node]], fitted: Sequence[Device]
) -> list[SerialHistory]:
    """Returns the history of each part that was ever in the node, in whichever node it was seen."""
    ever = [each for run, node in tested for each in devices.of_node(run, node)]
    wanted = {(each.kind, _serial(each)) for each in ever if _serial(each)}
    serials = {serial for _, serial in wanted}
    seen: dict[tuple[str, str], dict[tuple[str, str], Sighting]] = defaultdict(dict)
    # A test of the network may read no serial, so a NIC keeps the last one that was read there.
    last: dict[str, dict[object, str]] = defaultdict(dict)
    for run in runs:
        for node in run.nodes:
            read = (each for readings in (node.parts or {}).values() for each in readings)
            ids = (key for r in read for key in (r.serial, r.id, r.facts.get("guid")))
            if node.name not in last and serials.isdisjoint(ids):
                continue
            for device in devices.of_node(run, node):
                place = devices.place(device)
                serial = _serial(device) or last[node.name].get(place, "")
                last[node.name][place] = serial
                if (device.kind, serial) in wanted:
                    # The two ports of a card share its serial, and the worse one counts.
                    own, new = seen[device.kind, serial], _sighting(run, node, device)
                    if (run.name, node.name) not in own or new.result in _AGAINST:
                        own[run.name, node.name] = new
    present = {(each.kind, _serial(each)) for each in fitted}
    return [
        SerialHistory(
            kind=kind,
            serial=serial,
            fitted=(kind, serial) in present,
            failures=sum(each.result == NodeState.FAILED for each in own.values()),
            sightings=list(own.values()),
        )
        for (kind, serial), own in seen.items()
    ]


def _sighting(run: Report, node: Node, device: Device) -> Sighting:
    result = device.result if device.result in (*_AGAINST, NodeState.PASSED) else None
    return Sighting(
        run=run.name,
        time=_time(run),
        node=node.name,
        index=device.index,
        result=result or "Seen",
        message=device.message,
    )


def render(report: NodeReport, advice: Sequence[str] = ()) -> str:
    """Returns the text: the open findings first, and the node's parts last."""
    result = paint(report.result.upper(), _COLOURS.get(report.result, "yellow"))
    lines = [
        f"{without_arithmetic(each.message).rstrip('.')} ({each.category.partition('/')[2]} in "
        f"{each.run}, {words.minute(each.time)})"
        for each in report.findings
    ]
    remedies = [each.remedy for each in report.findings]
    lines = [*(each.keeps_failing for each in report.kept_out), *lines]
    remedies = [*(REPLACE_IT for _ in report.kept_out), *remedies]
    # A category that passed under several criteria is shown once, with its latest pass.
    latest = (p for p in report.passes if p is _latest(report.passes, p.category))
    passes = [[p.category.partition("/")[2], p.run, words.minute(p.time)] for p in latest]
    labels = ", ".join(f"{key}={value}" for key, value in sorted(report.labels.items()))
    blocks = [
        ["  ".join(filter(None, [one_line(report.name), result, one_line(report.product or "")]))],
        [
            *section("OPEN", with_remedies(lines, remedies), "red"),
            *section("MARK", filter(None, [report.mark])),
            *section("HISTORY", _histories(report), "yellow"),
            *section("NOTE", report.notes),
        ],
        table([["LAST PASS OF", "RUN", "ON"], *passes]) if passes else [],
        [*section("MACHINE", [tickets.described(report.machine)]), *section("PLACE", [labels])],
        table(_parts(report)) if report.parts else [],
        list(advice),
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _latest(passes: Iterable[LastPass], category: str) -> LastPass:
    return max((each for each in passes if each.category == category), key=lambda each: each.time)


def _histories(report: NodeReport) -> Iterator[str]:
    """Yields the story of each part that has failed, has been in another node or has gone."""
    for part in report.serials:
        nodes = list(dict.fromkeys(each.node for each in part.sightings))
        if part.fitted and not part.failures and not nodes[1:]:
            continue
        where = "is in this node" if part.fitted else "is no longer in this node"
        where += ", is kept out" if part.kept_out else ""
        runs = f"failed {part.failures} of {count(len(part.sightings), 'run')}"
        yield f"{entries.noun(part.kind)} {part.serial} {where}, and has {runs}:"
        for before, each in zip([None, *part.sightings], part.sightings, strict=False):
            changed = before is None or (before.node, before.result) != (each.node, each.result)
            if changed or each.result in _AGAINST:
                why = f": {without_arithmetic(each.message)}" if each.message else ""
                when = words.minute(each.time)
                run = each.run or "a deleted run"
                yield f"  {when}  {each.result} in {each.node}, by {run}{why}"


def _parts(report: NodeReport) -> list[list[str]]:
    failures = {(each.kind, each.serial): each.failures for each in report.serials}
    rows = [
        ["PART", "SERIAL OR ID", "PCI ADDRESS", "SLOT", "FAR END", "LAST", "RESULT", "FAILURES"]
    ]
    for each in report.parts:
        port = f" {each.id}" if each.kind == "nic" and each.id else ""
        rows.append(
            [
                f"{entries.noun(each.kind)} {entries.number(each.part())}{port}",
                _serial(each),
                *(each.facts.get(key, "") for key in _ID_FACTS),
                next((f"{key} {rounded(value)}" for key, value in each.metrics.items()), ""),
                each.result or "",
                str(failures.get((each.kind, _serial(each)), "")),
            ]
        )
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    return [list(row) for row in zip(*columns, strict=True)]
