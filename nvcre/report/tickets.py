"""Writes a ticket for each cause, in plain text that can be pasted into any tracker."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from statistics import median
from typing import NamedTuple

from nvcre.api.node import Device
from nvcre.api.parts import REPLACE_IT, FailedPart, Part
from nvcre.api.reasons import NodeReason
from nvcre.api.report import CategoryReport, Node, Report
from nvcre.api.status import NodeState
from nvcre.api.text import count, hostlist, rounded
from nvcre.engine import entries
from nvcre.engine.entries import Entry
from nvcre.report import devices, old_formats, words
from nvcre.report.terminal import one_line

_UNDER_LOAD = {"temperatureC": ("temperature", "C"), "clockMHz": ("clock", "MHz")}
_UNDER_LOAD["powerW"] = "power", "W"
_IDENTITY = {"guid": "GUID", "busId": "PCI address", "slot": "slot"}
_EXPECTED = {"gpu": ("serial", "PCI address", "slot"), "nic": ("serial", *_IDENTITY.values())}
_ID_NAMES = {"gpu": "UUID", "nic": "port"}
_FOR_A_COMMON_CAUSE = "Correct the cause that the nodes share. No machine needs repair."
_UNFINISHED = "has not ended, so this finding and its figures may still change."
_MOST_MACHINES = 32

_Field = tuple[str, str]


class Ticket(NamedTuple):
    subject: str
    """A few words that tell it from the run's other tickets, for the name of its file."""
    text: str


def render(report: Report, arguments: str = "") -> str:
    """Returns all of a report's tickets. `arguments` name the report to `nvcre rerun`."""
    if found := of_report(report, arguments):
        return f"\n{'-' * 72}\n\n".join(each.text for each in found).rstrip("\n")
    marked = [node.name for node in report.nodes if node.reason == NodeReason.NOT_CLEARED]
    if marked := marked or report.uncleared or []:
        return (
            f"No tickets: the open findings on {one_line(hostlist(marked, 200))} come from other "
            f"runs. `nvcre node {one_line(marked[0])}` names the runs of that node."
        )
    outcome = f"ended as {report.verdict}" if report.verdict else "has not ended"
    return f"No tickets: {one_line(report.name)} {outcome}, and its results name nothing to repair."


def of_report(report: Report, arguments: str = "") -> list[Ticket]:
    """Returns a ticket for each failure, each node lost under load and each node that is unfit."""
    if report.sets:
        return [ticket for own in report.sets for ticket in of_report(own, arguments)]
    report = old_formats.with_findings(report)
    repairable = (
        each
        for each in words.causes(report)
        if each.first.is_failure
        or each.first.result != NodeState.UNTESTED
        or each.first.reason in entries.REPAIRABLE_GAPS
    )
    # Nodes that are unfit in the same way are still repaired one by one.
    writer, found = _Writer(report, arguments), []
    for entry in entries.by_machine(repairable):
        if entry.first.is_failure:
            found.append(writer.ticket(entry))
        else:
            alone = (entry.first.model_copy(update={"nodes": [name]}) for name in entry.nodes)
            found += (writer.ticket(Entry(entry.category, [each])) for each in alone)
    return [*map(writer.replacement, list(writer.kept_out)), *found]


def machine(node: Node) -> dict[str, str]:
    """Returns what is known of a machine's identity."""
    known = node.machine or {}
    found = {key: known.get(key) for key in ("serial", "vendor", "model")}
    found |= {"systemUUID": node.system_uuid, "providerID": node.provider_id}
    return {key: value for key, value in found.items() if value}


def described(facts: Mapping[str, str]) -> str:
    return ", ".join(f"{key} {value}" for key, value in facts.items())


class _Writer:
    def __init__(self, report: Report, arguments: str) -> None:
        self._report, self._nodes = report, {node.name: node for node in report.nodes}
        namespace = ["-n", report.namespace] if report.namespace else []
        own = shlex.join([*(report.merged_from or [report.name]), *namespace])
        self._runs = arguments.replace(" --merge", "") or own
        self._medians: dict[tuple[str, str], float] = {}
        self.kept_out = list(report.kept_out or ())
        """The parts that are kept out, and that no ticket has named yet."""

    def ticket(self, entry: Entry) -> Ticket:
        part, nodes = entry.first.part, [self._node(name) for name in entry.nodes]
        category = self._category(entry)
        is_common = entry.first.result == NodeState.UNTESTED and entry.first.is_failure
        remedy = entry.remedy or (_FOR_A_COMMON_CAUSE if is_common else "See the log of the test.")
        kept_out = [each for each in self.kept_out if any(map(each.part.is_same, entry.devices))]
        self.kept_out = [each for each in self.kept_out if each not in kept_out]
        fields = [("Fault", entry.fault)]
        fields += _titled("History", (each.keeps_failing for each in kept_out))
        fields.append(("Remedy", REPLACE_IT if kept_out else remedy))
        if part and part.is_switch:
            fields += self._switch(entry, part, nodes)
        elif nodes[1:]:
            fields += self._group(nodes)
        else:
            fields += self._machine(nodes[0])
            fields += (("Part", device) for device in entry.first.tainted or ())
            fields += self._devices(entry, category, nodes[0])
        if not entry.devices and not (part and part.is_switch and part.index is not None):
            fields += self._speed(entry, category, nodes)
        fields += self._origin(entry, category, nodes[0])
        fields.append(
            ("Retest", self._new_part(nodes[0].name) if kept_out else self._retest(entry))
        )
        return self._written(nodes[0].name, part, fields)

    def replacement(self, failed: FailedPart) -> Ticket:
        """Returns the ticket of a part that is kept out, although this run found no fault in it."""
        part, node = failed.part, self._node(failed.part.node)
        device = devices.find(devices.of_node(self._report, node), part)
        fields = [("Fault", f"{node.name}: {failed.keeps_failing}"), ("Remedy", REPLACE_IT)]
        fields += self._machine(node)
        fields.append(("Part", _identity(part, device or Device.stored(part.wire()))))
        return self._written(node.name, part, [*fields, ("Retest", self._new_part(node.name))])

    def _new_part(self, node: str) -> str:
        only = f"--node-names {shlex.quote(node)}"
        return f"once the part is replaced: nvcre rerun {self._runs} {only} --wait"

    def _written(self, node: str, part: Part | None, fields: list[_Field]) -> Ticket:
        if self._report.verdict is None:
            fields = [*fields, ("Note", f"The run {self._report.name} {_UNFINISHED}")]
        lines = (f"{f'{title}:' if title else '':10}{one_line(text)}\n" for title, text in fields)
        which = "" if part is None or part.kind == "node" else part.kind
        which += "" if part is None or part.index is None else str(part.index)
        return Ticket("-".join(filter(None, [node, which])), "".join(lines))

    def _node(self, name: str) -> Node:
        """Returns a node of the report, which does not list every borrowed partner."""
        return self._nodes.get(name) or Node(name=name, result=NodeState.UNTESTED, reason="")

    def _category(self, entry: Entry) -> CategoryReport:
        """Returns the category that has the finding, since a run may list a category twice."""
        named = [each for each in self._report.categories if each.name == entry.category]
        own = (c for c in named for f in c.findings or () if f.message == entry.first.message)
        return next(own, named[0]) if named[1:] else named[0]

    def _machine(self, node: Node) -> Iterator[_Field]:
        identity = {"serial": "not known"} | machine(node)
        yield "Machine", f"{node.name}, {described(identity)}"
        yield "Place", _place(node.topology | (node.labels or {}))
        driver = node.driver or (node.versions or {}).get("driver")
        if gpus := ", ".join(filter(None, [node.product, driver and f"driver {driver}"])):
            yield "GPUs", gpus

    def _devices(self, entry: Entry, category: CategoryReport, node: Node) -> Iterator[_Field]:
        every = devices.of_node(self._report, node) if entry.devices else []
        for finding in entry.findings if entry.devices else ():
            assert finding.part
            part = finding.part
            device = devices.find(every, part) or Device.stored(part.wire())
            yield "Part", _identity(part, device)
            if part.kind == "nic":
                leaf = f"; the leaf switch of {finding.link}" if finding.link else ""
                yield "Far end", device.facts.get("farEnd", "port not known to the node") + leaf
            peers = [each for each in every if each.kind == part.kind and each is not device]
            yield from _titled("Measured", self._beside_peers(category, device, peers))
            if finding.expected_gbps:
                yield "Expected", f"{rounded(finding.expected_gbps)} Gb/s"
            if part.kind == "gpu":
                yield from _titled("At load", _under_load(device, peers))

    def _beside_peers(
        self, category: CategoryReport, device: Device, peers: Sequence[Device]
    ) -> Iterator[str]:
        others = f"the node's other {entries.noun(device.kind)}s"
        for metric in category.figures or ():
            if (value := device.metrics.get(metric.name)) is not None:
                theirs = _span(each.metrics.get(metric.name) for each in peers)
                usual = rounded(self._median(category, metric.name))
                yield (
                    f"{metric.name} {rounded(value)} {metric.unit}"
                    f"{f'; {others} {theirs}' if theirs else ''}; the run's median {usual}"
                )
        for fact, usual in device.expected.items():
            if device.facts.get(fact, usual) != usual:
                yield f"{fact} {device.facts[fact]}, where its peers have {usual}"

    def _median(self, category: CategoryReport, metric: str) -> float:
        if (key := (category.name, metric)) not in self._medians:
            own = ((n.devices or {}).get(category.name, {}) for n in self._report.nodes)
            values = [v for each in own for v in each.get(metric, ()) if v is not None]
            self._medians[key] = median(values or [0])
        return self._medians[key]

    def _switch(self, entry: Entry, part: Part, nodes: Sequence[Node]) -> Iterator[_Field]:
        finding = entry.first
        label = f"{part.label}={part.id}" if part.label else "that the nodes below share"
        rail = "" if part.index is None else f" of rail {part.index}"
        yield "Part", f"the {part.kind}{rail}, at the switch {label}"
        if finding.measured_gbps is not None and finding.expected_gbps:
            rates = rounded(finding.measured_gbps), rounded(finding.expected_gbps)
            yield "Measured", f"{rates[0]} Gb/s, on links of {rates[1]}"
        yield from self._group(nodes, part.index)

    def _group(self, nodes: Sequence[Node], rail: int | None = None) -> Iterator[_Field]:
        """Yields the labels that the nodes share, and a line for each machine and its link."""
        labels = [node.topology | (node.labels or {}) for node in nodes]
        shared = {k: v for k, v in labels[0].items() if all(each.get(k) == v for each in labels)}
        yield "Nodes", hostlist(node.name for node in nodes)
        yield "Place", _place(shared)
        lines = []
        for node, own in zip(nodes[:_MOST_MACHINES], labels, strict=False):
            facts = dict(list(machine(node).items())[:1])
            facts |= {} if rail is None else self._link(node, rail)
            rest = [f"{key}={value}" for key, value in own.items() if key not in shared]
            lines.append(", ".join(filter(None, [node.name, described(facts), *rest])))
        if more := len(nodes[_MOST_MACHINES:]):
            lines.append(f"and {count(more, 'more machine')}, which the bundle's nodes.csv lists")
        yield from _titled("Machines", lines)

    def _link(self, node: Node, rail: int) -> dict[str, str]:
        for nic in devices.of_node(self._report, node):
            if nic.kind == "nic" and nic.facts.get("rail") == str(rail):
                facts = {"port": nic.id, "far end": nic.facts.get("farEnd", "")}
                facts |= {key: rounded(value) for key, value in nic.metrics.items()}
                return {key: value for key, value in facts.items() if value}
        return {}

    def _speed(
        self, entry: Entry, category: CategoryReport, nodes: Sequence[Node]
    ) -> Iterator[_Field]:
        if not (entry.first.is_failure and (speed := category.speed)):
            return
        if own := _span(each.metrics.get(category.name, {}).get(speed.metric) for each in nodes):
            usual = rounded(speed.median)
            yield "Measured", f"{speed.metric} {own} {speed.unit}; the run's median {usual}"

    def _origin(self, entry: Entry, category: CategoryReport, node: Node) -> Iterator[_Field]:
        report, sign_off = self._report, self._report.sign_off
        run, time, later = report.name, category.completion_time or report.completion_time, None
        for each in sign_off.findings if sign_off else ():
            if not each.cleared_by and each.message == entry.first.text and node.name in each.nodes:
                run, time, later = each.run, each.time, each.retested
        when = words.minute(time or report.start_time)
        yield "Found", f"{when}, by {entry.category} in the run {run}"
        part = entry.first.part
        if also := sorted({name for name, cause in self._effects if part and cause.is_same(part)}):
            yield "", f"The same fault also failed {', '.join(also)}."
        if later:
            yield "Since", later

    @cached_property
    def _effects(self) -> list[tuple[str, Part]]:
        every = (
            (c.name, f.explained_by) for c in self._report.categories for f in c.findings or ()
        )
        return [(name, cause) for name, cause in every if cause]

    def _retest(self, entry: Entry) -> str:
        if self._report.local:
            return f"nvcre check, on {hostlist(entry.nodes)}"
        # Some findings are cleared only by a pass with certain partners.
        demands = (one for f in entry.findings for own in f.requirements().values() for one in own)
        nodes = {*entry.nodes, *(name for each in demands for name in each.together)}
        everyone = nodes >= self._nodes.keys()
        only = "" if everyone else f" --node-names {shlex.quote(hostlist(nodes))}"
        return f"nvcre rerun {self._runs}{only} --wait"


def _place(labels: Mapping[str, str]) -> str:
    pairs = (f"{key}={value}" for key, value in sorted(labels.items()))
    return ", ".join(pairs) or "no node label gives a place"


def _identity(part: Part, device: Device) -> str:
    """Returns a part's identifiers, and names the usual ones that the node did not give."""
    facts = {"serial": part.serial or device.serial}
    if part.kind in _ID_NAMES:
        facts[_ID_NAMES[part.kind]] = part.id or device.id
    facts |= {name: device.facts.get(key, "") for key, name in _IDENTITY.items()}
    if part.kind not in _EXPECTED:
        facts |= {key: value for key, value in device.facts.items() if key not in _IDENTITY}
    known = described({key: value for key, value in facts.items() if value})
    text = ", ".join(filter(None, [f"{entries.noun(part.kind)} {entries.number(part)}", known]))
    missing = [name for name in _EXPECTED.get(part.kind, ()) if not facts[name]]
    return f"{text}; not known: {', '.join(missing)}" if missing else text


def _under_load(gpu: Device, peers: Sequence[Device]) -> list[str]:
    lines = []
    for key, (name, unit) in _UNDER_LOAD.items():
        if key in gpu.facts:
            theirs = _span(_number(each.facts.get(key, "")) for each in peers)
            others = f"; the node's other GPUs {theirs}" if theirs else ""
            lines.append(f"{name} {gpu.facts[key]} {unit}{others}")
    return lines or ["temperature, clock and power were not read; the burn-in reads them"]


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _span(values: Iterable[float | None]) -> str:
    """Returns the range of the values that are known, such as `706 to 712`."""
    known = [each for each in values if each is not None]
    return " to ".join(dict.fromkeys(map(rounded, (min(known), max(known))))) if known else ""


def _titled(title: str, lines: Iterable[str]) -> Iterator[_Field]:
    return (("" if number else title, line) for number, line in enumerate(lines))
