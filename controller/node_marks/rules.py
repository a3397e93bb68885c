"""Decides which marks a node should carry, given its tests and what an operator has removed."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from pydantic import AwareDatetime, Field

from nvcre.api import names
from nvcre.api.base import Object, Stored
from nvcre.api.findings import Finding, Requirement
from nvcre.api.parts import FailedPart
from nvcre.api.reasons import NodeReason
from nvcre.api.records import Ledger, Owner, PlannedNode
from nvcre.api.status import NodeState, Verdict
from nvcre.api.text import clip, count, hostlist, listing
from nvcre.controller.model.nodes import Node
from nvcre.controller.node_marks import repeat_failures
from nvcre.controller.node_marks.repeat_failures import PartFailures, Seen
from nvcre.engine.assess import passes_of
from nvcre.engine.entries import remedy
from nvcre.engine.history import Entry, NodeHistory, TestRun, test_of
from nvcre.engine.machines import is_same
from nvcre.judge.wording import without_arithmetic

RESULT = f"{names.GROUP}/result"
TESTED = f"{names.GROUP}/last-tested"
WHY = f"{names.GROUP}/result-message"
RECEIPT = f"{names.GROUP}/marked"
"""Shows that the marks were placed, in case the controller dies before it records that."""
KEEPS_FAILING = "repeat-failures"
"""The key in `Mark.failed` for parts that have failed too often. It is no category's name."""

_MOST_SHOWN = 3
_WARNINGS = ("failed", "suspect")
_PASSED_IN_PART = (NodeReason.SINGLE_NODE, NodeReason.UNFINISHED)
_KEPT = timedelta(days=90)


class OpenFinding(Stored):
    """A finding that no pass has cleared yet, as a node's mark stores it."""

    state: NodeState
    why: str
    requirement: Requirement = Field(alias="demand")
    group: str = ""
    """A digest of `requirement.together`, which is too long to repeat for each member."""

    @property
    def key(self) -> str:
        """Identifies a repeated failure, whatever speeds were measured."""
        return self.model_dump_json(exclude={"why": True, "requirement": {"limits"}})

    def full_requirement(self, members: Mapping[str, list[str]]) -> Requirement:
        """Returns the requirement with the members of its group."""
        return self.requirement.model_copy(update={"together": members.get(self.group, [])})


class Mark(Stored):
    """What is stored about one node name. It outlives upgrades, so fields may only be added."""

    tested_at: AwareDatetime
    tested_uid: str
    system_uuid: str = ""
    provider_id: str = ""
    certifications: list[str] = []
    """The UIDs of the last few Certifications that were recorded here, the latest last."""
    failed: dict[str, str] = {}
    """Why the node failed, by category. An entry stays until a pass clears it."""
    suspect: dict[str, str] = {}
    open_findings: list[OpenFinding] = Field(default=[], alias="owed")
    """What a retest needs in order to clear each entry of `failed` and `suspect`."""
    member_of: list[str] = []
    """The failed groups that the node was in, as `OpenFinding.group` names them."""
    doubt: str = ""
    """Why the node's last pass did not clear its findings."""
    complete: bool = False
    """Whether the node passed every category of its last test."""
    label: bool = True
    taint: bool = False
    held: bool = False
    """Whether the limit on taints kept the last test from tainting the node."""
    withheld: str = ""
    """Why the Node does not get its taint yet: the taint could never be lifted."""
    placed_on: str = ""
    """The UID of the Node that got the marks. If that Node lacks one, an operator removed it."""
    pending: bool = True
    """Whether the last result has yet to be written to the Node."""
    parts: list[PartFailures] = []
    """The parts that failed lately or are kept out, and that were last seen in this node."""

    @property
    def message(self) -> str:
        """Says of each open finding which part it names, what is wrong and what to do."""
        found = [
            why if category == KEEPS_FAILING else f"{why.rstrip('.')}. The test was {category}."
            for category, why in (self.failed or self.suspect).items()
        ]
        if more := len(found[_MOST_SHOWN:]):
            found[_MOST_SHOWN:] = [f"The node did not pass {count(more, 'more test')}."]
        if found and self.doubt:
            found.append(f"The node {self.doubt}.")
        return " ".join(filter(None, [*found, self.withheld]))

    @property
    def result(self) -> str:
        if self.failed or self.suspect:
            return "failed" if self.failed else "suspect"
        return "passed" if self.complete else "incomplete"

    @property
    def stamp(self) -> str:
        """The time of the test without colons, which a label's value cannot hold."""
        return self.tested_at.strftime("%Y%m%dT%H%M%SZ")

    @property
    def uid(self) -> str:
        return self.tested_uid

    def warnings(self) -> list[OpenFinding]:
        """Returns the findings that no operator has overruled. Format 1 kept no requirements."""
        found = []
        for state, reasons in (NodeState.FAILED, self.failed), (NodeState.SUSPECT, self.suspect):
            for category, why in (each for each in reasons.items() if each[0] != KEEPS_FAILING):
                stored = [each for each in self.open_findings if each.state == state]
                stored = [each for each in stored if each.requirement.category == category]
                plain = Requirement(category=category)
                found += stored or [OpenFinding(state=state, why=why, requirement=plain)]
        return found

    def but(self, **changes: object) -> "Mark":
        return self.model_copy(update=changes)


def after_run(
    marks: Mapping[str, Mark],
    owner: Owner,
    ledger: Ledger,
    now: datetime,
    boots: Mapping[str, str] | None = None,
) -> dict[str, Mark]:
    """Returns the marks that a run changes. A new failure is `held` until `within_limit`.

    Parts' failures are counted only with `boots`, which has the digest of each node's boot ID.
    """
    if ledger.sets:
        by_set = (after_run(marks, owner, own, now, boots) for own in ledger.sets)
        return {name: mark for changed in by_set for name, mark in changed.items()}
    now, members, tests = now.replace(microsecond=0), group_members(marks), []
    for index, each in sorted(ledger.assessments.items()):
        passes = passes_of(ledger, index, each)
        plain = Requirement(category=each.name, criteria=dict(passes.criteria))
        tests.append(
            TestRun(owner.name, now, now, Verdict.FAILED, each.findings or (), passes, plain)
        )
    in_use = {each.group for mark in marks.values() for each in mark.open_findings}
    changed, groups = {}, _FailedGroups()
    known_parts = repeat_failures.by_identity(each for m in marks.values() for each in m.parts)
    counted = () if boots is None else ledger.assessments.values()
    seen_parts = repeat_failures.seen_in(counted, known_parts)
    for node in ledger.plan.nodes:
        old = marks.get(node.name)
        # A partner that nothing was found against has no results, and keeps its marks.
        results = [r for each in ledger.assessments.values() if (r := each.nodes.get(node.name))]
        was_tested = any(
            r.result != NodeState.UNTESTED or r.reason in _PASSED_IN_PART for r in results
        )
        seen = seen_parts.get(node.name, Seen())
        was_tested |= repeat_failures.has_kept_out(seen, known_parts)
        if was_tested and not (old and owner.uid in old.certifications):
            old = old or Mark(tested_at=now - timedelta(seconds=1), tested_uid="")
            boot = (boots or {}).get(node.name, "")
            parts = repeat_failures.updated(old.parts, known_parts, seen, old.failed, boot, now)
            changed[node.name] = _tested(old, node, tests, members, groups, parts, now).but(
                certifications=[*old.certifications[-2:], owner.uid],
                complete=all(each.result == NodeState.PASSED for each in results),
            )
    for name, mark in changed.items():
        kept = [group for group in mark.member_of if group in in_use]
        changed[name] = mark.but(member_of=sorted({*kept, *groups.of_member[name]}))
    return changed


def still_open(marks: Mapping[str, Mark], owner: Owner, ledger: Ledger, now: datetime) -> str:
    """Returns a message on the run's nodes whose findings only earlier runs saw, or ""."""
    if not any(n.name in marks and marks[n.name].result in _WARNINGS for n in ledger.plan.nodes):
        return ""
    marks = {**marks, **after_run(marks, owner, ledger, now)}
    every = [each for own in ledger.each_set for each in own.assessments.values()]
    against = (NodeState.FAILED, NodeState.SUSPECT)
    blamed = {name for each in every for state in against for name in each.named(state)}
    own = {name for each in every for name in each.nodes} - blamed
    if not (found := sorted(n for n in own if n in marks and marks[n].result in _WARNINGS)):
        return ""
    return (
        f"This run does not clear the earlier findings on {hostlist(found, 200)}. "
        f"{found[0]}: {clip(marks[found[0]].message, 600)}"
    )


def kept_out_parts(marks: Mapping[str, Mark], nodes: Collection[str]) -> list[FailedPart]:
    """Returns the parts that keep these nodes out of service."""
    parts = (each for name in nodes if name in marks for each in marks[name].parts)
    return [each.summary() for each in parts if each.kept_out and each.fitted]


def group_members(marks: Mapping[str, Mark]) -> dict[str, list[str]]:
    """Returns the nodes of each group that failed, by its digest."""
    members = defaultdict(list)
    for name in sorted(marks):
        for group in marks[name].member_of:
            members[group].append(name)
    return members


def allowance(nodes: Collection[Node], percent: int) -> int:
    """Returns how many nodes may be tainted. Any limit above 0 allows at least one."""
    return max(sum(node.has_gpus for node in nodes) * percent // 100, min(percent, 1))


def room(marks: Mapping[str, Mark], nodes: Collection[Node], percent: int) -> int:
    """Returns how many more nodes may be tainted."""
    tainted = sum(marks[node.name].taint for node in nodes if node.name in marks)
    return max(0, allowance(nodes, percent) - tainted)


def within_limit(
    changed: Mapping[str, Mark],
    marks: Mapping[str, Mark],
    nodes: Collection[Node],
    percent: int,
    most: int | None = None,
) -> dict[str, Mark]:
    """Returns `changed` with new failures tainted, in name order, while there is room."""
    absent = changed.keys() - {node.name for node in nodes}
    free = room({**marks, **changed}, nodes, percent) - sum(changed[n].taint for n in absent)
    free = max(0, free if most is None else min(free, most))
    chosen = sorted(name for name, mark in changed.items() if mark.held)[:free]
    return {**changed, **{name: changed[name].but(taint=True, held=False) for name in chosen}}


def held_back(
    marks: Mapping[str, Mark], uid: str, nodes: Collection[Node], percent: int
) -> str | None:
    held = [name for name, mark in marks.items() if mark.held and mark.certifications[-1:] == [uid]]
    if not held:
        return None
    return (
        f"{count(len(held), 'failed node')} got the label but not the taint, because at most "
        f"{percent}% of the GPU nodes ({allowance(nodes, percent)}) may be tainted: "
        f"{listing(held)}. Look for a common cause, then taint them by hand or raise the limit."
    )


def expired(marks: Mapping[str, Mark], present: Collection[str], now: datetime) -> list[str]:
    """Returns the nodes that are long gone and have no failure to remember."""
    return [
        name
        for name, mark in marks.items()
        if name not in present and not mark.failed and now - mark.tested_at > _KEPT
        if not any(each.kept_out for each in mark.parts)
    ]


def observed(mark: Mark, node: Node) -> Mark:
    """Returns the mark after an operator's edits. `node` must not be older than the marks."""
    if mark.placed_on != node.uid:
        return mark
    taint = bool(mark.failed) and is_tainted(node)
    label = mark.label and node.labels.get(RESULT) == mark.result
    if (taint, label) == (mark.taint and not mark.withheld, mark.label):
        return mark
    mark = mark.but(withheld="")
    if taint or label or mark.result not in _WARNINGS:
        return mark.but(taint=taint, label=label)
    # By removing both the label and the taint, the operator has overruled the finding.
    parts = [each.but(kept_out=False) if each.fitted else each for each in mark.parts]
    return mark.but(taint=False, label=mark.pending, parts=parts, **{mark.result: {}})


def awaits_taint(mark: Mark, node: Node) -> bool:
    """Returns whether the Node is to get a taint that it does not have."""
    is_open = mark.withheld or is_due(mark, node)
    return bool(mark.taint and is_open and not is_tainted(node) and observed(mark, node).taint)


def withheld(marks: Mapping[str, Mark], uid: str) -> str | None:
    """Returns a message if failed nodes of this Certification cannot be tainted."""
    found = {n: m.withheld for n, m in marks.items() if m.withheld and uid in m.certifications[-1:]}
    if not found:
        return None
    return f"Not tainted, so jobs can still land there: {listing(found)}. {found[min(found)]}"


def is_due(mark: Mark, node: Node) -> bool:
    """Returns whether the Node must be patched."""
    if not _fits(mark, node):
        return TESTED in node.labels
    return mark.pending or mark.placed_on != node.uid


def placed(mark: Mark, node: Node) -> Mark:
    """Returns the mark as it is once `patch` has been applied."""
    return mark.but(placed_on=node.uid, pending=False) if _fits(mark, node) else mark


def restamped(mark: Mark) -> Mark:
    """Returns the mark with a new stamp, so that a missing taint does not look like a removal."""
    return mark.but(tested_at=mark.tested_at + timedelta(seconds=1), pending=True, placed_on="")


def receipt(mark: Mark, node: Node) -> str:
    return names.digest(node.uid, mark.stamp, length=12)


def patch(mark: Mark, node: Node) -> Object:
    """Returns a merge patch. It replaces all taints, so send it with the resource version."""
    fits = _fits(mark, node)
    labels: Object = {TESTED: mark.stamp if fits else None}
    if mark.label:
        labels[RESULT] = mark.result if fits else None
    annotations = {RECEIPT: receipt(mark, node) if fits else None, WHY: mark.message or None}
    change: Object = {"metadata": {"labels": labels, "annotations": annotations}}
    others = [taint for taint in node.taints if taint["key"] != names.FAILED_TAINT]
    if mark.taint and not (mark.withheld or is_tainted(node)):
        change["spec"] = {"taints": [*others, {"key": names.FAILED_TAINT, "effect": "NoSchedule"}]}
    elif is_tainted(node) and not mark.failed:
        change["spec"] = {"taints": others}
    return change


def is_tainted(node: Node) -> bool:
    return any(taint["key"] == names.FAILED_TAINT for taint in node.taints)


def _fits(mark: Mark, node: Node) -> bool:
    """A failure applies to any machine with the name. A pass applies only to the tested one."""
    return mark.result in _WARNINGS or is_same(mark, node)


class _FailedGroups:
    """Gives each failed group of a run its digest, and remembers the members."""

    def __init__(self) -> None:
        self._digests: dict[int, str] = {}
        self.of_member: dict[str, set[str]] = defaultdict(set)

    def digest(self, requirement: Requirement) -> str:
        if requirement.together and id(requirement) not in self._digests:
            digest = self._digests[id(requirement)] = names.digest(*requirement.together, length=12)
            for member in requirement.together:
                self.of_member[member].add(digest)
        return self._digests.get(id(requirement), "")


def _tested(
    old: Mark,
    node: PlannedNode,
    tests: Sequence[TestRun],
    members: Mapping[str, list[str]],
    groups: _FailedGroups,
    parts: list[PartFailures],
    now: datetime,
) -> Mark:
    """Returns a node's mark after a run. Whichever machine has the name can clear its findings."""
    long_ago = replace(tests[0], run="", started=datetime.fromtimestamp(0, UTC))
    earlier = {}
    for each in old.warnings():
        stand_in = Finding(nodes=[node.name], result=each.state, reason="", symptom="")
        requirement = each.full_requirement(members)
        earlier[Entry(long_ago, test_of(requirement), requirement, stand_in)] = each
    history = NodeHistory(node.name, list(earlier))
    history.add(tests)

    kept = [earlier[entry] for entry in history.open if entry in earlier]
    own = [(entry, entry.finding) for entry in history.open if entry.finding]
    own = [(e, f) for e, f in own if e not in earlier and f.result != NodeState.UNTESTED]
    own.sort(key=lambda each: each[1].explained_by is not None)  # A cause goes before its effects.
    found = [
        OpenFinding(
            state=finding.result,
            why=_described(entry, [f for e, f in own if e.source is entry.source]),
            requirement=entry.requirement.model_copy(update={"together": []}),
            group=groups.digest(entry.requirement),
        )
        for entry, finding in own
    ]
    failed, suspect = _why(found, NodeState.FAILED), _why(found, NodeState.SUSPECT)
    kept_out = {KEEPS_FAILING: why} if (why := repeat_failures.why_kept_out(parts)) else {}
    new = Mark(
        # The stamp tells the marks of two tests apart, so it must change.
        tested_at=max(now, old.tested_at + timedelta(seconds=1)),
        tested_uid=node.uid,
        system_uuid=node.system_uuid,
        provider_id=node.provider_id,
        failed=kept_out | _why(kept, NodeState.FAILED) | failed,
        suspect=_why(kept, NodeState.SUSPECT) | suspect,
        open_findings=list({each.key: each for each in [*found, *kept]}.values()),
        member_of=old.member_of,
        parts=parts,
        doubt=next((history.doubts[each] for each in history.open if each in history.doubts), ""),
    )
    if failed or (kept_out and (old.held or KEEPS_FAILING not in old.failed)):
        return new.but(taint=old.taint, held=not old.taint)
    if new.result == old.result and (new.failed or (new.suspect and not suspect)):
        # The old marks stay as they are. Placing them again could undo an operator's removal.
        return new.but(
            label=old.label, taint=old.taint, withheld=old.withheld, placed_on=old.placed_on
        )
    return new


def _described(entry: Entry, of_the_test: Sequence[Finding]) -> str:
    """Returns the part, what is wrong and the remedy, and names the test's other faulty devices."""
    finding = entry.finding
    assert finding
    text = clip(without_arithmetic(finding.text or finding.reason), 200).rstrip(".")
    if (part := finding.part) and part.is_switch:
        text = f"On {text}"
    sentences = [f"{text} (in {entry.source.run})"]
    devices = (f.part for f in of_the_test if f.part and f.part.is_device and f.part != part)
    if others := {f"{each.kind.upper()} {each.index}" for each in devices}:
        sentences.append(f"The test also names {listing(others, 8)}")
    if advice := remedy(finding):
        sentences.append(clip(advice, 200))
    return ". ".join(sentences)


def _why(findings: Sequence[OpenFinding], state: NodeState) -> dict[str, str]:
    """Returns by category the first of the findings that give this state."""
    found: dict[str, str] = {}
    for each in findings:
        if each.state == state:
            found.setdefault(each.requirement.category, each.why)
    return found
