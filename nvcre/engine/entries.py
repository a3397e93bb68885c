"""Words findings for people: one entry for each cause, with its part, its fault and its remedy.

Conditions, reports, tickets and `nvcre node` all list these entries.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from nvcre.api.findings import Finding
from nvcre.api.parts import Part
from nvcre.api.reasons import SLOW, ExclusionReason, NodeReason
from nvcre.api.status import NodeState
from nvcre.api.text import count, hostlist
from nvcre.judge.reasons import REASONS
from nvcre.judge.wording import for_one_node, for_vendor, sentences, without_arithmetic

_MOST_NAMED = 3
"""More devices than this with the very same fault are one entry, as are more slow nodes."""
_NOUNS = {"gpu": "GPU", "nic": "NIC", "memory": "memory module"}
_OF_A_SWITCH = {
    "leaf": "Check that leaf switch: its ports, error counters and firmware.",
    "uplinks": "Check the cables and ports between that switch and the spine.",
    "spine": "Check the spine switches and their links to the leaves.",
    "switch": "Check that switch and its uplinks.",
}
_OF_A_LINK = "Check that NIC, its cable and transceivers, and the switch port at the far end."
_OF_A_PART: dict[tuple[str, str | None], str] = {
    ("nic", "NICsMissing"): (
        "Check that port's cable, transceiver and switch port. If ibstat does not list the port,"
        " reseat or replace the NIC."
    ),
    ("nic", "WorkloadStalled"): _OF_A_LINK,
    ("gpu", "WrongValues"): "Keep work off the node, and replace that GPU.",
    ("gpu", "SpeedFell"): "Check that GPU's cooling and power, or replace it.",
    ("gpu", "WorkloadStalled"): "Read the node's Xid messages, and reset or replace that GPU.",
    ("node", "WrongValues"): "Keep work off the node, and run DCGM level 4 on it to find the part.",
}
"""By the kind of a named part and its symptom, what replaces the judge's advice on finding it."""
_OF_A_SLOW_NODE = "Check the node's clocks, cooling and links. The profile quick can name the part."
_OF_A_DOUBT = "Test these nodes again, by nvcre rerun or nvcre check, before you repair anything."
_OF_A_LOST_NODE = "Read the node's kernel and kubelet logs, and bring the node back."
REPAIRABLE_GAPS: dict[str, str] = {
    ExclusionReason.NODE_NOT_READY: _OF_A_LOST_NODE,
    ExclusionReason.GPUS_MISSING: "Check the node's GPUs with nvidia-smi, and its device plugin.",
    ExclusionReason.INSUFFICIENT_GPUS: "Look for the missing GPU with lspci and nvidia-smi.",
    ExclusionReason.INSUFFICIENT_NICS: "Look for the missing NIC with lspci and ibstat.",
}
"""The remedy for each reason that leaves a node untested because of the node itself."""

Categories = Iterable[tuple[str, Sequence[Finding]]]
"""Each category's name with its findings."""


@dataclass(frozen=True)
class Entry:
    """Findings that say the same of different nodes or devices."""

    category: str
    findings: Sequence[Finding]

    @property
    def first(self) -> Finding:
        return self.findings[0]

    @property
    def nodes(self) -> list[str]:
        return sorted({name for each in self.findings for name in each.nodes})

    @property
    def devices(self) -> list[Part]:
        return [each.part for each in self.findings if each.part and each.part.is_device]

    @property
    def text(self) -> str:
        """The part and what is wrong with it. The nodes are not named."""
        first, devices = self.first, self.devices
        message = first.message or first.reason
        if devices[1:]:
            numbers = list(dict.fromkeys(map(number, sorted(devices, key=lambda p: p.index or 0))))
            which = f"{noun(devices[0].kind)}{'s' if numbers[1:] else ''}"
            return f"{which} {', '.join(numbers)}: {message}"
        if any(each.message != first.message for each in self.findings):
            return f"each is too slow, such as {hostlist(first.nodes, 40)}: {message}"
        if first.part and first.part.kind != "node":
            return f"{first.part.name}: {message}"
        return message if first.reason == NodeReason.COMMON_CAUSE else first.text or message

    @property
    def fault(self) -> str:
        """The nodes, the part and what is wrong with it, in brief."""
        text, part = without_arithmetic(self.text), self.first.part
        if self.first.reason == NodeReason.COMMON_CAUSE or (part and part.is_switch):
            return text
        return f"{hostlist(self.nodes, 80)}: {text}"

    @property
    def remedy(self) -> str | None:
        return remedy(self.first)

    @property
    def sentences(self) -> str:
        return sentences(self.fault, self.remedy)


def noun(kind: str) -> str:
    """Returns what people call a kind of device."""
    return _NOUNS.get(kind, kind)


def number(part: Part) -> str:
    """Returns what tells a device from the others of its kind in a node."""
    return str(part.index) if part.kind in ("gpu", "nic") or not part.id else part.id


def remedy(finding: Finding) -> str | None:
    """Returns what to do about a finding. The effect of another finding has no remedy."""
    advice = _remedy(finding)
    return advice and for_vendor(advice, finding.vendor)


def _remedy(finding: Finding) -> str | None:
    part, known = finding.part, REASONS.get(finding.symptom or "")
    if finding.explained_by or finding.result == NodeState.PASSED:
        return None
    if finding.result == NodeState.UNTESTED:
        return finding.remedy or REPAIRABLE_GAPS.get(finding.reason)
    if part is None:
        return finding.remedy or REPAIRABLE_GAPS.get(finding.reason, _OF_A_DOUBT)
    if part.is_switch:
        return finding.remedy or _OF_A_SWITCH[part.kind]
    if part.kind == "nic" and finding.symptom in {*SLOW, NodeReason.WRONG_VALUES, "NetworkError"}:
        return _OF_A_LINK
    own = _OF_A_PART.get((part.kind, finding.symptom))
    if given := own or finding.remedy or (known and known.remedy):
        return for_one_node(given)
    if part.is_device:
        return f"Check that {noun(part.kind)}, or replace it."
    return _OF_A_SLOW_NODE if finding.symptom in SLOW else "Read the log of the test on that node."


def by_machine(entries: Iterable[Entry]) -> list[Entry]:
    """Returns the entries, with one entry for many devices of a node that have the same fault."""

    def key(entry: Entry) -> Hashable:
        part = entry.first.part
        return part and part.is_device and (part.node, part.kind, entry.first.message)

    return _joined(entries, key, _MOST_NAMED)


def alike(entries: Iterable[Entry]) -> list[Entry]:
    """Returns the entries, with one entry for the nodes of which the same is said."""
    return _joined(entries, lambda each: not each.devices and (each.first.result, each.text), 1)


def brief(entries: Iterable[Entry]) -> list[Entry]:
    """Returns few entries: many nodes share one if the same devices fail, or a test is slow."""

    def key(entry: Entry) -> Hashable:
        first, devices = entry.first, entry.devices
        if devices:
            return first.result, devices[0].kind, frozenset(map(number, devices)), first.message
        is_plain = not (first.part and first.part.is_switch) and first.reason in SLOW
        return is_plain and (first.result, entry.category, first.explained_by)

    return _joined(alike(by_machine(entries)), key, _MOST_NAMED)


def causes(categories: Categories) -> list[Entry]:
    """Returns an entry for each finding that no other accounts for, the most urgent first.

    A part that several tests name is listed once. A node that has a finding against it is not also
    listed for the tests that it missed.
    """
    every = [Entry(name, [each]) for name, findings in categories for each in findings]
    every = sorted((e for e in every if e.first.result != NodeState.PASSED), key=urgency)
    named = {_place(e.first.part) for e in every if e.first.part and not e.first.explained_by}
    found: list[Entry] = []
    seen: set[Hashable] = set()
    listed: set[str] = set()
    for entry in every:
        finding = entry.first
        if finding.explained_by and _place(finding.explained_by) in named:
            continue
        if part := finding.part:
            key = _place(part), finding.symptom if part.kind == "node" else None
            nodes = [] if key in seen else finding.nodes
            seen.add(key)
        elif finding.is_failure:
            nodes = [name for name in finding.nodes if (name, finding.symptom) not in seen]
            seen.update((name, finding.symptom) for name in nodes)
        else:
            nodes = [name for name in finding.nodes if name not in listed]
        listed.update(nodes)
        if nodes:
            found.append(Entry(entry.category, [finding.model_copy(update={"nodes": nodes})]))
    return found


def urgency(entry: Entry) -> tuple[object, ...]:
    """Sorts failures first: a common cause, then named parts, then groups in doubt, then gaps."""
    finding = entry.first
    is_common = finding.reason == NodeReason.COMMON_CAUSE
    unnamed = finding.part is None and finding.result != NodeState.FAILED
    return (
        finding.result == NodeState.PASSED,
        not finding.is_failure,
        not is_common,
        unnamed,
        list(NodeState).index(finding.result),
        bool(finding.left_out),
    )


def findings_in(entries: Iterable[Entry]) -> int:
    """Returns the number of the entries, without the looks that saw no fault."""
    return sum(each.first.reason != NodeReason.NO_FAULT_SEEN for each in entries)


def paragraph(entries: Sequence[Entry], most: int, *, with_category: bool = False) -> str:
    """Returns the sentences of the first few entries, and the number of the others."""
    # Each kind of fault gets its turn, so that many of one kind do not hide another.
    turns: dict[Hashable, Iterator[int]] = defaultdict(itertools.count)
    entries = sorted(entries, key=lambda each: next(turns[each.first.result, each.remedy]))
    shown = [
        sentences(each.sentences, f"Found by {each.category}" if with_category else None)
        for each in entries[:most]
    ]
    more = findings_in(entries[most:])
    return sentences(*shown, f"And {count(more, 'more finding')}" if more else None)


def _place(part: Part) -> Hashable:
    """Returns a key that is the same for the same part, since tests may number devices apart."""
    which = (part.id or part.index) if part.is_device else (part.id, part.index)
    return part.kind, part.node, part.label, which


def _joined(entries: Iterable[Entry], key: Callable[[Entry], Hashable], most: int) -> list[Entry]:
    """Joins the entries of each key that has over `most` findings. A false key joins nothing."""
    groups = defaultdict(list)
    for position, each in enumerate(entries):
        groups[key(each) or position].append(each)
    found = []
    for same in groups.values():
        whole = Entry(same[0].category, [finding for each in same for finding in each.findings])
        found += [whole] if len(whole.findings) > most else same
    return found
