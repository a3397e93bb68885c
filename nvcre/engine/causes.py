"""Makes one cause one finding, across the categories of a run.

A finding of an earlier category excuses a later failure that it explains. A more precise finding
of a later category takes over an earlier failure that it explains.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from nvcre.api.findings import Finding
from nvcre.api.reasons import SLOW, ExclusionReason, GroupReason, NodeReason
from nvcre.api.records import Assessment, Exclusion, Plan
from nvcre.api.result import Fault
from nvcre.api.status import NodeState
from nvcre.checks import check_of
from nvcre.engine.measurements import Measurement, blame_reason
from nvcre.judge.reasons import REASONS

_ONLY_SLOWS = SLOW | {"SlowGPU", "SpeedFell", "GPUThrottled", "LinkDegraded"}
_HANGS = {"WorkloadStalled", GroupReason.JOB_TIMED_OUT}


class KnownFaults:
    """The faults that earlier categories found, applied to one repeat of a later category."""

    def __init__(self, causes: Iterable[Finding] = ()) -> None:
        self._by_node: dict[str, list[Finding]] = defaultdict(list)
        self.set_aside: set[str] = set()
        """The nodes whose known fault has failed a group. They take no further part."""
        self.findings: list[Finding] = []
        for cause in causes:
            self.add(cause)

    def add(self, cause: Finding) -> None:
        for name in cause.nodes:
            self._by_node[name].append(cause)

    def excuse(self, measurement: Measurement) -> Measurement:
        """Turns a group's failure into no evidence, if a known fault of a member explains it."""
        if not (self._by_node and measurement.failed and measurement.nodes[1:]):
            return measurement
        failure = measurement.finding(measurement.nodes, NodeState.SUSPECT)
        explained = list(self.effects(failure, measurement.named_hosts or measurement.nodes))
        affected = {name for each in explained for name in each.nodes}
        if not (affected and affected.issuperset(measurement.named_hosts)):
            return measurement
        self.findings += (each for each in explained if not self.set_aside.issuperset(each.nodes))
        self.set_aside |= affected
        return replace(measurement, failed=False, excused=True)

    def effects(self, failure: Finding, suspects: Iterable[str]) -> Iterator[Finding]:
        """Yields the failure once for each known fault that explains it, on that fault's nodes."""
        by_cause: dict[int, tuple[Finding, list[str]]] = {}
        verdicts: dict[int, bool] = {}
        for name in suspects:
            for cause in self._by_node.get(name, ()):
                if id(cause) not in verdicts:
                    verdicts[id(cause)] = _explains(cause, failure)
                if verdicts[id(cause)]:
                    by_cause.setdefault(id(cause), (cause, []))[1].append(name)
                    break
        return (_as_effect(failure, cause, nodes) for cause, nodes in by_cause.values())


def known_before(plan: Plan, ended: Sequence[Assessment]) -> list[Finding]:
    """Returns the faults that may excuse a failure in the category that follows the `ended`."""
    causes = [
        cause for index, cause in _causes(ended) if not _may_refine(plan, ended, index, cause)
    ]
    return sorted(causes, key=_precision, reverse=True)


def left_out(plan: Plan, ended: Sequence[Assessment]) -> dict[str, Exclusion]:
    """Returns the nodes that `onNodeFailure: Exclude` keeps out of the next category."""
    category = plan.categories[len(ended)]
    check, expectation = check_of(category.recipe), category.recipe.expectation
    uses_switches = (category.multi_node or expectation.loopback) and not check.per_rail
    found: dict[str, Exclusion] = {}
    for index, cause in _causes(ended):
        assert cause.part
        if cause.part.is_switch and uses_switches:
            why = f"is behind a switch that failed {ended[index].name}"
        elif not cause.part.is_switch and not _may_refine(plan, ended, index, cause):
            why = f"failed {ended[index].name}"
        else:
            continue
        message = f"{why}, and onNodeFailure is Exclude"
        exclusion = Exclusion(reason=ExclusionReason.FAILED_EARLIER, message=message)
        found |= dict.fromkeys(cause.nodes, exclusion)
    return found


def linked(categories: Sequence[Sequence[Finding]]) -> list[list[Finding]]:
    """Returns each category's findings, with each failure put down to its most precise cause."""
    ranked = sorted(
        ((index, finding) for index, own in enumerate(categories) for finding in own),
        key=lambda each: (-_precision(each[1]), bool(each[1].over_network), each[0]),
    )
    known = [KnownFaults() for _ in categories]
    changed: dict[int, list[Finding]] = {}
    for index, finding in ranked:
        effects = list(known[index].effects(finding, finding.nodes)) if finding.symptom else []
        if effects:
            changed[id(finding)] = _split(finding, effects)
        if changed.get(id(finding), [finding])[0] is finding and _is_cause(finding):
            for other in known[:index] + known[index + 1 :]:
                other.add(finding)
    return [[new for old in own for new in changed.get(id(old), [old])] for own in categories]


def behind_switch(doubt: Finding, others: Iterable[Finding]) -> Finding:
    """Returns a NIC's doubt as an effect, if another finding of its node names its switch.

    A run with only a few of a switch's nodes cannot tell the switch from their NICs.
    """
    if doubt.reason != NodeReason.NOT_ISOLATED or not (doubt.part and doubt.part.kind == "nic"):
        return doubt
    for cause in filter(_is_cause, others):
        assert cause.part
        is_on_its_way = cause.part.is_switch and cause.part.index in (None, doubt.part.index)
        if is_on_its_way and _can_show_as(cause.symptom, doubt.symptom, in_network=True):
            return _as_effect(doubt, cause, doubt.nodes)
    return doubt


def _split(failure: Finding, effects: list[Finding]) -> list[Finding]:
    """Returns what a failure becomes, once the known faults of some of its nodes explain it."""
    affected = {name for each in effects for name in each.nodes}
    others = [name for name in failure.nodes if name not in affected]
    if failure.part and failure.part.is_switch:
        is_mostly_explained = len(affected) > len(others)
        return (
            [effects[0].model_copy(update={"nodes": failure.nodes})]
            if is_mostly_explained
            else [failure]
        )
    if not others:
        return effects
    # What failed everywhere, or has a cause already, is not put down to the faults of a few.
    if failure.reason == NodeReason.COMMON_CAUSE or failure.explained_by:
        return [failure]
    return [*effects, partner_failed(others, min(affected))]


def partner_failed(nodes: Sequence[str], partner: str) -> Finding:
    message = f"ran with {partner}, which failed"
    return Finding(
        nodes=list(nodes),
        result=NodeState.UNTESTED,
        reason=NodeReason.PARTNER_FAILED,
        message=message,
    )


def _causes(ended: Sequence[Assessment]) -> Iterator[tuple[int, Finding]]:
    for index, assessment in enumerate(ended):
        yield from ((index, each) for each in assessment.findings or () if _is_cause(each))


def _is_cause(finding: Finding) -> bool:
    if finding.part is None or finding.explained_by:
        return False
    return finding.result == NodeState.FAILED or finding.part.is_switch


def _precision(finding: Finding) -> int:
    """Returns 2 for a device or one rail's switch, 1 for a node or a whole switch, and else 0."""
    return 0 if finding.part is None else 1 if finding.part.index is None else 2


def _may_refine(plan: Plan, ended: Sequence[Assessment], index: int, cause: Finding) -> bool:
    """Returns whether the next category could name the device behind a whole node's failure."""
    finder, upcoming = (check_of(plan.categories[i].recipe) for i in (index, len(ended)))
    possible = {"gpu", "nic"} if cause.over_network else {"gpu"}
    return _precision(cause) == 1 and bool(possible & (upcoming.examines - finder.examines))


def _explains(cause: Finding, failure: Finding) -> bool:
    """Returns whether a fault would give this failure on the nodes that they have in common."""
    assert cause.part
    if failure.part and _precision(failure) == 2:
        return failure.part.is_same(cause.part)
    if cause.part.kind == "disk":  # No test of GPUs or NICs depends on a disk.
        return False
    if failure.part and failure.part.is_switch and not cause.part.is_switch:
        return False
    if cause.part.kind == "node" and {cause.symptom, failure.symptom} <= _HANGS:
        return True  # A node that hangs as a whole does so in any test, with or without its NICs.
    in_network = cause.part.is_switch or cause.part.kind == "nic"
    if (in_network or cause.over_network) and not failure.over_network:
        return False
    stays_inside = failure.nodes[1:] and not failure.part and set(failure.nodes) <= set(cause.nodes)
    if cause.part.kind == "uplinks" and stays_inside and not failure.explained_by:
        return False
    return _can_show_as(cause.symptom, failure.symptom, in_network)


def _can_show_as(fault: str | None, symptom: str | None, in_network: bool) -> bool:
    if fault == symptom:
        return True
    if symptom == NodeReason.WRONG_VALUES or (fault in _ONLY_SLOWS and symptom not in _ONLY_SLOWS):
        return False
    if (reason := REASONS.get(symptom or "")) is None:
        return True
    if reason.together == Fault.NODE:  # Only a GPU or its driver gives such a symptom.
        return not in_network
    # A mistake in the set-up or the tool is not the hardware's doing.
    return reason.alone == Fault.NODE or reason.together == Fault.FABRIC


def _as_effect(failure: Finding, cause: Finding, nodes: list[str]) -> Finding:
    """Returns the failure on these nodes, which now get the state that its cause gives them."""
    assert cause.part and failure.symptom
    reason = NodeReason.FABRIC_FAULT if cause.part.is_switch else blame_reason(failure.symptom)
    change = {"nodes": nodes, "result": cause.result, "reason": reason, "remedy": None}
    return failure.model_copy(update=change | {"explained_by": cause.part})
