"""Updates the nodes' records after a run has ended, or after a change from outside."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import datetime, timedelta

from nvcre.api import names
from nvcre.api.policy import Cause
from nvcre.api.reasons import NodeReason
from nvcre.api.records import Ledger
from nvcre.api.status import NodeResult, NodeState
from nvcre.api.text import clip
from nvcre.controller.policy import trends
from nvcre.controller.policy.records import Attempts, Look, MetricHistory, NodeRecord, RunRequest
from nvcre.controller.policy.state import Member, PolicyState, RunSummary

_KEPT = timedelta(days=7)


def after_run(
    state: PolicyState, run: RunSummary, request: RunRequest, ledger: Ledger | None
) -> dict[str, NodeRecord]:
    """Returns the records that a run changes, once. A refused run has no ledger."""
    results = {each.name: each for each in ledger.results} if ledger else {}
    is_like = ledger and request.template == state.policy.template
    measured = trends.measured(ledger, state.policy.tests) if ledger and is_like else {}
    status = run.status.phase if run.status else None
    reason, message = (status.reason, status.message) if status else ("", "")
    changed, from_outside = {}, outside_changes(state) if request.is_look else {}
    for name in request.nodes.keys() & state.members.keys():
        member = state.members[name]
        if not (member.record and member.record.run == run.owner.uid):
            result = results.get(name) or NodeResult(
                name=name, result=NodeState.UNTESTED, reason=reason, message=message
            )
            if request.is_look:  # A fault that it finds counts as another Certification's would.
                old = from_outside.get(name) or member.record or NodeRecord(policy=state.policy.key)
                look = Look(at=run.ended, seen=request.nodes[name], outcome=_outcome(result))
                changed[name] = old.but(look=look)
            else:
                own = measured.get(name, [])
                changed[name] = _tested(state, member, run, request, result, own)
    return changed


def blamed(ledger: Ledger | None) -> list[str]:
    against = NodeState.FAILED, NodeState.SUSPECT
    return [each.name for each in (ledger.results if ledger else ()) if each.result in against]


def outside_changes(state: PolicyState) -> dict[str, NodeRecord]:
    """Returns the records that changed through something other than the policy's own runs."""
    changed = {}
    for name, member in state.members.items():
        old, signals = member.record, member.facts.signals
        if name in state.testing or not (old or member.failed):
            continue
        new = old or NodeRecord(policy=state.policy.key)
        if member.mark and member.failed and new.finding != (finding := _finding(member)):
            # Another Certification failed the node. Only later changes count as a repair.
            seen = replace(signals, request=new.seen.request if new.seen else "")
            new = new.but(seen=seen, tested_at=member.mark.tested_at, finding=finding)
            new = new.but(passed=False, opens_gate=False, failures=max(1, new.failures))
        if new.opens_gate and not member.gated:
            new = new.but(opens_gate=False)
        if new.seen and signals.driver and not new.seen.driver:
            new = new.but(seen=replace(new.seen, driver=signals.driver))
        if new is not old:
            changed[name] = new
    return changed


def expired(
    records: Mapping[str, NodeRecord], present: Collection[str], now: datetime
) -> list[str]:
    """Returns the nodes that have been gone for a while. Their findings stay in their marks."""
    return [
        name
        for name, record in records.items()
        if name not in present and now - (_last_news(record) or now) > _KEPT
    ]


def _last_news(record: NodeRecord) -> datetime | None:
    times = (each.at for each in (record.attempts, record.look) if each)
    return max(filter(None, [record.tested_at, *times]), default=None)


def _outcome(result: NodeResult) -> str:
    if result.reason == NodeReason.NO_FAULT_SEEN:
        return "The last look beside the jobs found no fault, which certifies nothing."
    found = "gave no result" if result.result == NodeState.UNTESTED else "found a fault"
    why = clip(result.message or result.reason, 300).rstrip(".")
    return f"The last look beside the jobs {found}: {why}."


def _tested(
    state: PolicyState,
    member: Member,
    run: RunSummary,
    request: RunRequest,
    result: NodeResult,
    measured: list[MetricHistory],
) -> NodeRecord:
    old, seen = member.record or NodeRecord(policy=state.policy.key), request.nodes[member.name]
    new = old.but(run=run.owner.uid, finding=_finding(member))
    passed = result.result == NodeState.PASSED
    if result.result != NodeState.UNTESTED:
        if old.seen and Cause.REPLACED in old.seen.changes(seen):
            new = new.but(failures=0, history=[])
        new = new.but(
            seen=seen,
            tested_at=run.ended,
            passed=passed,
            categories=request.categories,
            opens_gate=passed and member.name in request.gated,
            failures=new.failures + 1 if member.failed else 0,
            history=trends.extended(new.history, measured if passed else [], state.policy.tests),
        )
    if passed and not member.has_findings:
        return new.but(attempts=None)

    last = old.attempts
    before = last.count if last and (last.seen, last.template) == (seen, request.template) else 0
    message = "the pass did not clear the node" if passed else result.message or result.reason
    attempts = Attempts(
        count=before + 1,
        at=run.ended,
        seen=seen,
        template=request.template,
        why=clip(f"{run.owner.name}: {message}".rstrip(": "), 240),
        at_once=not before and result.reason == NodeReason.PARTNER_FAILED,
    )
    return new.but(attempts=attempts)


def _finding(member: Member) -> str:
    failed = member.mark.failed if member.mark else {}
    return names.digest(sorted(failed.items())) if failed else ""
