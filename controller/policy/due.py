"""Decides whether a node is due for a test, and whether its own state prevents one."""

from datetime import datetime
from typing import NamedTuple

from nvcre.api.policy import RETEST, Cause, Wait
from nvcre.controller.admission import taints
from nvcre.controller.node_marks.rules import KEEPS_FAILING
from nvcre.controller.policy.records import Purpose
from nvcre.controller.policy.state import Member, Policy, PolicyState

MAX_FAILURES = 3
_RETEST_ON = {Cause.REBOOTED: "Reboot", Cause.DRIVER_CHANGED: "DriverChange"}
_ROUTINE = (Cause.NO_PASS, Cause.PASS_IS_OLD)


class DueStatus(NamedTuple):
    member: Member
    cause: Cause | None
    """Why the node is due, or None if it is not."""
    passed_at: datetime | None
    """When this machine last passed, unless it has failed since."""
    change: Cause | None
    """The change to the node that made that pass out of date."""

    @property
    def is_requested(self) -> bool:
        return self.cause == Cause.REQUESTED

    @property
    def purpose(self) -> Purpose:
        if self.member.gated:
            return Purpose.GATE
        return Purpose.ROUTINE if self.cause in _ROUTINE else Purpose.CHANGE


class Obstacle(NamedTuple):
    reason: Wait
    message: str
    until: datetime | None = None


def due_status(member: Member, policy: Policy, now: datetime) -> DueStatus:
    record, signals, retest_on = member.record, member.facts.signals, policy.spec.retest_on
    seen = record.seen if record else None
    changes = seen.changes(signals) if seen else []
    replaced = Cause.REPLACED in changes
    has_pass = record and record.passed and not replaced and policy.is_covered_by(record)
    passed_at = record.tested_at if record and has_pass else None
    ignored = [] if retest_on is None else [c for c in _RETEST_ON if _RETEST_ON[c] not in retest_on]
    change = next((each for each in changes if each not in ignored), None)

    cause: Cause | None
    if signals.request not in ("", seen and seen.request):
        cause = Cause.REQUESTED
    elif member.mark and member.mark.failed:
        touched = changes or (seen and seen.uid != signals.uid)
        if record and touched and (replaced or record.failures < MAX_FAILURES):
            cause = Cause.REPAIRED
        else:
            can_be_cleared = KEEPS_FAILING not in member.mark.failed
            cause = Cause.HELD_BACK if member.mark.held and can_be_cleared else None
    elif member.has_findings:
        cause = Cause.SUSPECT
    elif member.gated and not opens_gate(member):
        cause = Cause.GATED
    elif change or passed_at is None:
        cause = change or Cause.NO_PASS
    else:
        is_old = policy.interval is not None and now >= passed_at + policy.interval
        cause = Cause.PASS_IS_OLD if is_old else None
    return DueStatus(member, cause, passed_at, change)


def opens_gate(member: Member) -> bool:
    """Returns whether this Node has passed and not changed since, whatever `retestOn` says."""
    record, signals = member.record, member.facts.signals
    return bool(
        record
        and record.opens_gate
        and record.seen
        and record.seen.uid == signals.uid
        and not record.seen.changes(signals)
        and not member.has_findings
    )


def unusable(due: DueStatus, state: PolicyState) -> Obstacle | None:
    """Returns why the node must not be tested. A request for a test counts as naming the node."""
    node, policy = due.member.node, state.policy
    if node.deleting:
        return Obstacle(Wait.SCALING_DOWN, "The node is being deleted.")
    if node.not_ready:
        return Obstacle(Wait.NOT_READY, f"The node is {node.not_ready.rstrip('.')}.")
    step = node.labels.get(node.gpus.vendor.upgrade_label, "")
    if step not in ("", "upgrade-done", "upgrade-failed"):
        return Obstacle(Wait.DRIVER_UPGRADE, f"The node's driver upgrade is at the step {step}.")
    # A run says of a node with shared GPUs what is wrong with it.
    if not (node.has_gpus and (node.gpus.usable or node.gpus.sharing)):
        advice = "Check its driver, and its device plugin or DRA driver."
        return Obstacle(Wait.NO_GPUS, f"The node offers no usable GPU yet. {advice}")
    if node.slurm_use:
        return Obstacle(Wait.BUSY, f"The node {node.slurm_use}.")
    if taint := state.tolerance.obstacle(node, due.is_requested, policy.gate_tolerations):
        found = f"The node has the taint {taints.text(taint)}."
        if taints.is_going_away(taint):
            return Obstacle(Wait.SCALING_DOWN, found)
        advice = "To test it all the same, add the taint to spec.template.tolerations."
        return Obstacle(Wait.TAINTED, f"{found} {advice}")
    if due.cause in (Cause.REQUESTED, Cause.REPAIRED):
        return None
    if node.cordoned and not policy.spec.template.target.allows_cordoned:
        return Obstacle(Wait.CORDONED, f"The node is cordoned. Uncordon it, or set {RETEST}.")
    return None


def backing_off(member: Member, policy: Policy, now: datetime) -> Obstacle | None:
    """Returns the wait after a failed attempt. A request or a changed node or template ends it."""
    last = member.record.attempts if member.record else None
    if not last or last.at_once:
        return None
    if (last.seen, last.template) != (member.facts.signals, policy.template):
        return None
    if now >= (until := last.at + policy.backoff(last.count)):
        return None
    if member.mark and KEEPS_FAILING in member.mark.failed:
        return Obstacle(Wait.BACKING_OFF, "No retest clears it until its part is replaced.", until)
    message = f"The node will be retested at {until:%Y-%m-%d %H:%M} UTC."
    message += f" Its last run was {last.why.rstrip('.')}."
    return Obstacle(Wait.BACKING_OFF, message, until)
