"""Which marks a node should carry, given its tests and what an operator has taken off."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta

from pydantic import AwareDatetime

from nvcre.api import names
from nvcre.api.base import Object, Stored
from nvcre.api.status import NodeResult, NodeState
from nvcre.api.text import count, listing
from nvcre.controller.model.nodes import Node
from nvcre.controller.model.records import Plan, PlannedNode
from nvcre.controller.node_marks.findings import Evidence, Owed, Tested
from nvcre.controller.report.evidence import Proceedings
from nvcre.controller.results import blame

RESULT = f"{names.GROUP}/result"
TESTED = f"{names.GROUP}/last-tested"
WHY = f"{names.GROUP}/result-message"
RECEIPT = f"{names.GROUP}/marked"
"""Shows that the marks were placed, should the controller die before it has noted that."""

_WARNINGS = ("failed", "suspect")
_KEPT = timedelta(days=90)


class Mark(Stored):
    """The record of one node name. Users keep it, so a field may only be added."""

    tested_at: AwareDatetime
    tested_uid: str
    system_uuid: str = ""
    provider_id: str = ""
    certifications: list[str] = []
    """The UIDs of the last few that are counted in, the latest last."""
    failed: dict[str, str] = {}
    """By category, why. Each stays until a pass covers it."""
    suspect: dict[str, str] = {}
    owed: list[Owed] = []
    """What would clear each of those. One that has no entry goes with any pass."""
    member_of: list[str] = []
    """The failed groups that it was in, as `Owed.group` names them."""
    doubt: str = ""
    """Why its last pass left a warning standing."""
    complete: bool = False
    """It passed every category of its last test."""
    label: bool = True
    taint: bool = False
    held: bool = False
    """Its last test would have tainted it, but for the limit."""
    placed_on: str = ""
    """The UID of the Node that got the marks. What that Node lacks, an operator removed."""
    pending: bool = True
    """The last test is not on the Node yet."""

    @property
    def result(self) -> str:
        if self.failed or self.suspect:
            return "failed" if self.failed else "suspect"
        return "passed" if self.complete else "incomplete"

    @property
    def stamp(self) -> str:
        """A label's value cannot hold a colon."""
        return self.tested_at.strftime("%Y%m%dT%H%M%SZ")

    def but(self, **changes: object) -> "Mark":
        return self.model_copy(update=changes)


def after_run(
    marks: Mapping[str, Mark],
    uid: str,
    name: str,
    plan: Plan,
    results: Sequence[tuple[str, Sequence[NodeResult]]],
    now: datetime,
    proceedings: Proceedings | None = None,
) -> dict[str, Mark]:
    """The marks that a Certification changes. A new failure is `held` until `within_limit`.

    `proceedings` has its criteria and groups. Without it, only names are compared.
    """
    tests = defaultdict(list)
    for position, (category, nodes) in enumerate(results):
        for result in nodes:
            if result.result != NodeState.UNTESTED or result.reason in blame.WITHHELD:
                tests[result.name].append(Tested(position, category, result))
    members = defaultdict(list)
    for member, mark in marks.items():
        for group in mark.member_of:
            members[group].append(member)
    evidence = Evidence(name, plan, proceedings, members)
    in_use = {each.group for mark in marks.values() for each in mark.owed}
    changed = {}
    for node in plan.nodes:
        old = marks.get(node.name)
        if node.name in tests and not (old and uid in old.certifications):
            new = _tested(old, node, tests[node.name], evidence, now.replace(microsecond=0))
            passes = sum(each.result.result == NodeState.PASSED for each in tests[node.name])
            changed[node.name] = new.but(
                certifications=[*new.certifications[-2:], uid],
                complete=passes >= len(plan.categories),
            )
    for member, mark in changed.items():
        kept = [group for group in mark.member_of if group in in_use]
        changed[member] = mark.but(member_of=sorted({*kept, *evidence.joined[member]}))
    return changed


def allowance(nodes: Collection[Node], percent: int) -> int:
    """How many nodes may be tainted. A small fleet may still lose one."""
    return max(sum(node.has_gpus for node in nodes) * percent // 100, min(percent, 1))


def room(marks: Mapping[str, Mark], nodes: Collection[Node], percent: int) -> int:
    """How many more nodes may be tainted."""
    tainted = sum(marks[node.name].taint for node in nodes if node.name in marks)
    return max(0, allowance(nodes, percent) - tainted)


def within_limit(
    changed: Mapping[str, Mark],
    marks: Mapping[str, Mark],
    nodes: Collection[Node],
    percent: int,
    most: int | None = None,
) -> dict[str, Mark]:
    """`changed`, with new failures tainted in the order of their names while there is room."""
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
    """Names that are long gone and have no failure to remember."""
    return [
        name
        for name, mark in marks.items()
        if name not in present and not mark.failed and now - mark.tested_at > _KEPT
    ]


def observed(mark: Mark, node: Node) -> Mark:
    """As an operator has left it. `node` must not be older than the marks."""
    if mark.placed_on != node.uid:
        return mark
    taint = bool(mark.failed) and is_tainted(node)
    label = mark.label and node.labels.get(RESULT) == mark.result
    if (taint, label) == (mark.taint, mark.label):
        return mark
    if taint or label or mark.result not in _WARNINGS:
        return mark.but(taint=taint, label=label)
    # With nothing left on the Node, the operator has overruled the finding itself.
    return mark.but(taint=False, label=mark.pending, **{mark.result: {}})


def is_due(mark: Mark, node: Node) -> bool:
    """Whether the Node has to be written."""
    if not _fits(mark, node):
        return TESTED in node.labels
    return mark.pending or mark.placed_on != node.uid


def placed(mark: Mark, node: Node) -> Mark:
    """The record once `patch` has been applied."""
    return mark.but(placed_on=node.uid, pending=False) if _fits(mark, node) else mark


def anew(mark: Mark) -> Mark:
    """To be placed again. Under its old stamp, what the Node lacks would seem to be removed."""
    return mark.but(tested_at=mark.tested_at + timedelta(seconds=1), pending=True, placed_on="")


def receipt(mark: Mark, node: Node) -> str:
    return names.digest(node.uid, mark.stamp, length=12)


def patch(mark: Mark, node: Node) -> Object:
    """A merge patch. It replaces the list of taints, so it needs the Node's resource version."""
    fits = _fits(mark, node)
    labels: Object = {TESTED: mark.stamp if fits else None}
    if mark.label:
        labels[RESULT] = mark.result if fits else None
    why = "; ".join(f"{key}: {text}" for key, text in (mark.failed or mark.suspect).items())
    why = "; ".join(filter(None, [why, why and mark.doubt]))
    annotations = {RECEIPT: receipt(mark, node) if fits else None, WHY: why or None}
    change: Object = {"metadata": {"labels": labels, "annotations": annotations}}
    others = [taint for taint in node.taints if taint["key"] != names.FAILED_TAINT]
    if mark.taint and not is_tainted(node):
        change["spec"] = {"taints": [*others, {"key": names.FAILED_TAINT, "effect": "NoSchedule"}]}
    elif is_tainted(node) and not mark.failed:
        change["spec"] = {"taints": others}
    return change


def is_tainted(node: Node) -> bool:
    return any(taint["key"] == names.FAILED_TAINT for taint in node.taints)


def _fits(mark: Mark, node: Node) -> bool:
    """A warning follows the name. A pass belongs to the hardware that earned it."""
    if mark.result in _WARNINGS:
        return True
    # Some clouds derive the provider ID from the name, so the system UUID has the last word.
    for tested, now in ((mark.system_uuid, node.system_uuid), (mark.provider_id, node.provider_id)):
        if tested and now:
            return tested == now
    return mark.tested_uid == node.uid


def _tested(
    old: Mark | None, node: PlannedNode, tests: Sequence[Tested], evidence: Evidence, now: datetime
) -> Mark:
    old = old or Mark(tested_at=now - timedelta(seconds=1), tested_uid="")
    before = {NodeState.FAILED: old.failed, NodeState.SUSPECT: old.suspect}
    standing, doubt = evidence.standing(node, tests, before, old.owed)
    found = evidence.found(tests)
    failed, suspect = (_why(found, state) for state in before)
    owed = list({each.key: each for each in [*found, *standing]}.values())
    new = Mark(
        # The stamp tells one test's marks from the next, so it must differ.
        tested_at=max(now, old.tested_at + timedelta(seconds=1)),
        tested_uid=node.uid,
        system_uuid=node.system_uuid,
        provider_id=node.provider_id,
        certifications=old.certifications,
        failed=_why(standing, NodeState.FAILED) | failed,
        suspect=_why(standing, NodeState.SUSPECT) | suspect,
        owed=owed,
        member_of=old.member_of,
        doubt=doubt,
    )
    if failed:
        return new.but(taint=old.taint, held=not old.taint)
    if new.result == old.result and (new.failed or (new.suspect and not suspect)):
        # An old warning stands as it is. Placing it anew could undo an operator's removal.
        return new.but(label=old.label, taint=old.taint, placed_on=old.placed_on)
    return new


def _why(owed: Sequence[Owed], state: NodeState) -> dict[str, str]:
    return {each.demand.category: each.why for each in owed if each.state == state}
