"""A Certification's status, derived from its ledger."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from nvcre.api import names
from nvcre.api.base import Object
from nvcre.api.conditions import PHASES, Condition, ConditionType, Reason, with_conditions
from nvcre.api.reasons import CategoryReason, ExclusionReason
from nvcre.api.records import Assessment, Ledger, Owner, Plan
from nvcre.api.status import (
    CategoryStatus,
    CertificationStatus,
    ConfigMapRef,
    NodeCounts,
    NodeResult,
    NodeState,
    SetStatus,
    Verdict,
    WorkflowRef,
)
from nvcre.api.text import clip, count, listing
from nvcre.engine import entries

_MESSAGE_BYTES, _SUMMARY_BYTES = 6144, 160
_MOST_CAUSES = 5
_CATEGORY_MESSAGES_BYTES = 8192
"""Shared by all categories, so that the status stays under 64 KiB."""
_STOPPED = (
    Reason.CANCELLED,
    Reason.DEADLINE_EXCEEDED,
    Reason.LEDGER_LOST,
    Reason.VERSION_SKEW,
)


class Stop(NamedTuple):
    """Why a whole run ends early."""

    reason: str
    message: str


@dataclass(frozen=True)
class Phase:
    """Which of InProgress, Succeeded and Failed is true, and why."""

    type: ConditionType
    reason: str
    message: str
    verdict: Verdict | None = None
    notice: str = ""
    """The part of the message that the categories' results do not repeat."""
    summary: str = ""
    """The first fault, in one line."""

    def noting(self, text: str) -> "Phase":
        """Adds housekeeping, which follows the findings."""
        notice = f"{self.notice} {text}".lstrip()
        return replace(self, message=f"{self.message} {text}", notice=notice)

    @classmethod
    def of_set(cls, status: SetStatus) -> "Phase":
        types = {None: ConditionType.IN_PROGRESS, Verdict.PASSED: ConditionType.SUCCEEDED}
        type_ = types.get(status.verdict, ConditionType.FAILED)
        return cls(type_, status.reason, status.message, status.verdict, status.notice or "")


def in_progress(reason: Reason, message: str) -> Phase:
    return Phase(ConditionType.IN_PROGRESS, reason, message)


CANCELLED = Stop(Reason.CANCELLED, f"The run was cancelled by the annotation {names.CANCEL}.")


def recorded_stop(ledger: Ledger) -> Stop | None:
    """Returns a cancellation that is on record, since removing the annotation resumes nothing."""
    return CANCELLED if _was_cut_by(CANCELLED, ledger) else None


def stop_after_failure(before: str) -> Stop:
    return Stop(Reason.WORKFLOW_FAILED, f"Stopped before {before}, as stopOnFailure asks.")


def last_stop(stop: Stop | None, ledger: Ledger, every: Sequence[Assessment]) -> Stop | None:
    """Once every category is over, a stop counts only if it may have cost a node its result."""
    passed = all(len(each.named(NodeState.PASSED)) == len(each.nodes) for each in every)
    return stop if stop and _was_cut_by(stop, ledger) and not passed else None


def _was_cut_by(stop: Stop, ledger: Ledger) -> bool:
    groups = (group for batch in ledger.batches.values() for group in batch.groups)
    return any(group.result and group.result.reason == stop.reason for group in groups)


def stopped(stop: Stop) -> Phase:
    # In a mixed fleet, stopOnFailure also stops the sets that have no failure.
    is_cut = stop.reason in (*_STOPPED, Reason.WORKFLOW_FAILED)
    verdict = Verdict.INCOMPLETE if is_cut else Verdict.REFUSED
    return Phase(ConditionType.FAILED, *stop, verdict, stop.message)


def conclusion(assessments: Sequence[Assessment], stop: Stop | None) -> Phase:
    """Returns the strongest verdict that applies over all categories, begun or not."""
    if any(each.failed for each in assessments):
        phase = _unpassed(assessments, Reason.WORKFLOW_FAILED, Verdict.FAILED)
        return replace(phase.noting(stop.message), reason=stop.reason) if stop else phase
    if stop:
        return stopped(stop)
    if not all(each.has_evidence for each in assessments):
        return _unpassed(assessments, Reason.RESULT_MISSING, Verdict.INCOMPLETE)
    # Other programs release nodes on Succeeded, so only a run without gaps may set it.
    if any(each.reason != CategoryReason.PASSED for each in assessments):
        phase = _unpassed(assessments, Reason.INCOMPLETE, Verdict.INCOMPLETE)
        return replace(phase, message=f"{phase.message} What ran passed.")

    message = f"{count(len(assessments[0].nodes), 'node')} passed every category."
    if unjudged := {each.name for each in assessments if each.speed_judged is False}:
        message += f" Speed was not judged in {listing(unjudged)}, which has no threshold or floor."
    return Phase(ConditionType.SUCCEEDED, Reason.ALL_WORKFLOWS_SUCCEEDED, message, Verdict.PASSED)


def _unpassed(assessments: Sequence[Assessment], reason: Reason, verdict: Verdict) -> Phase:
    """Returns a phase whose message has the run's first few causes, each with its remedy."""
    found = entries.causes((each.name, each.findings or ()) for each in assessments)
    # A failed run is often cut short, and the tests that it then missed are no news.
    found = entries.brief(
        e for e in found if e.first.reason != ExclusionReason.NOT_RUN or verdict != Verdict.FAILED
    )
    if not found:
        empty = next((each for each in assessments if not each.has_evidence), assessments[0])
        return Phase(ConditionType.FAILED, reason, f"{empty.name} gave no result.", verdict)
    others = entries.findings_in(found[1:])
    more = f" (and {count(others, 'more finding')})" if others else ""
    summary = clip(found[0].fault, _SUMMARY_BYTES - len(more)) + more
    message = entries.paragraph(found, _MOST_CAUSES, with_category=True)
    return Phase(ConditionType.FAILED, reason, message, verdict, summary=summary)


def strongest(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=list(Verdict).index)


def of_sets(plan: Plan, phases: Sequence[Phase]) -> Phase:
    """Returns the phase of a whole run from those of its sets. The worst one decides."""
    if not plan.sets:
        return phases[0]
    named = [(own.place, each) for own, each in zip(plan.sets, phases, strict=True) if own.place]

    def rank(phase: Phase) -> tuple[int, bool]:
        order = [None, *Verdict].index(phase.verdict)
        return order, phase.reason not in (Reason.START_BLOCKED, Reason.WORKFLOW_CREATED)

    named.sort(key=lambda each: rank(each[1]))
    (place, worst), room = named[0], _MESSAGE_BYTES // (len(named) + 1)
    lines = [f"{own.name}: {clip(phase.message, room)}" for own, phase in named]
    if worst.verdict:
        lines += (
            f"Not checked on {own.name}: {listing(own.skipped)}." for own, _ in named if own.skipped
        )
    summary = worst.summary and f"{place.name}: {worst.summary}"
    return replace(worst, message=" ".join(lines), notice="", summary=summary)


def set_status(plan: Plan, phase: Phase, nodes: NodeCounts) -> SetStatus:
    assert plan.place
    return SetStatus(
        name=plan.place.name,
        gpu=plan.architecture,
        verdict=phase.verdict,
        reason=phase.reason,
        message=clip(phase.message, 1024),
        notice=clip(phase.notice, 512) or None,
        nodes=nodes,
    )


def with_phase(
    status: CertificationStatus,
    phase: Phase,
    checks: Sequence[Condition],
    generation: int,
    now: datetime,
) -> CertificationStatus:
    def condition(type_: str, true: bool, reason: str, message: str) -> Condition:
        return Condition(
            type=type_,
            status="True" if true else "False",
            reason=reason,
            message=clip(message, _MESSAGE_BYTES),
            last_transition_time=now,
        )

    now = now.replace(microsecond=0)
    new = [
        condition(type_, True, phase.reason, phase.message)
        if type_ == phase.type
        else condition(type_, False, Reason.NOT_APPLICABLE, "")
        for type_ in PHASES
    ]
    if phase.verdict == Verdict.PASSED:
        new.append(condition(ConditionType.COMPLETE, True, Reason.ALL_TESTED, ""))
    elif phase.verdict == Verdict.INCOMPLETE:
        message = clip(phase.message, 2048)
        new.append(condition(ConditionType.COMPLETE, False, Reason.PARTLY_TESTED, message))

    stamp = {"observed_generation": generation, "last_transition_time": now}
    conditions = with_conditions(
        status.conditions, (c.model_copy(update=stamp) for c in [*new, *checks])
    )
    return status.model_copy(
        update={
            "conditions": conditions,
            "reason": phase.reason,
            "summary": clip(" ".join((phase.summary or phase.message).split()), _SUMMARY_BYTES),
            "notice": (status.category_statuses and clip(phase.notice, 2048)) or None,
            "verdict": phase.verdict,
            "completion_time": now if phase.verdict else None,
            "expected_completion_time": None if phase.verdict else status.expected_completion_time,
        }
    )


def list_name(owner: Owner, index: int, state: NodeState) -> str:
    prefix = "failed" if state == NodeState.FAILED else "succeeded"
    return f"{prefix}-nodes-{names.digest(owner.seed, index)}"


def results_name(owner: Owner) -> str:
    return f"{owner.stem}-nodes"


def node_lists(assessments: Sequence[Assessment]) -> dict[tuple[int, NodeState], list[NodeResult]]:
    """Returns each category's passed and failed nodes. A blamed node is in no passed list."""
    blamed = {name for each in assessments for name in each.named(NodeState.FAILED)}
    lists = {}
    for index, each in enumerate(assessments):
        passed = [name for name in each.named(NodeState.PASSED) if name not in blamed]
        lists[index, NodeState.PASSED] = [each.nodes[name] for name in passed]
        lists[index, NodeState.FAILED] = [each.nodes[n] for n in each.named(NodeState.FAILED)]
    return lists


def ended_categories(
    owner: Owner, ledger: Ledger, assessments: Sequence[Assessment]
) -> list[CategoryStatus]:
    """Returns the status of each assessed category, which has ended or been cut short."""
    lists = node_lists(assessments)
    share = _CATEGORY_MESSAGES_BYTES // (4 if ledger.plan.place else 1)
    budget = min(1024, share // len(ledger.plan.categories))

    def reference(index: int, state: NodeState) -> ConfigMapRef | None:
        return ConfigMapRef(name=list_name(owner, index, state)) if lists[index, state] else None

    statuses = []
    for index, each in enumerate(assessments):
        unfinished = each.next is not None and each.reason == CategoryReason.PASSED
        change = {
            "status": "Succeeded" if _has_succeeded(each) else "Failed",
            "reason": CategoryReason.UNFINISHED if unfinished else each.reason,
            "message": clip(each.message, budget) or None,
            "succeeded_nodes_ref": reference(index, NodeState.PASSED),
            "failed_nodes_ref": reference(index, NodeState.FAILED),
            "completion_time": _second(ledger.batches_of(index)[-1].closed_at),
            "metrics": each.metrics or None,
            "speed_judged": each.speed_judged,
        }
        statuses.append(open_category(owner, ledger, index).model_copy(update=change))
    return statuses


def _has_succeeded(assessment: Assessment) -> bool:
    was_cut_short = any(each.reason in _STOPPED for each in assessment.findings or ())
    return assessment.has_evidence and not (assessment.next or assessment.failed or was_cut_short)


def progress(plan: Plan, ended: int, categories: list[CategoryStatus]) -> Object:
    """Returns the fields of the status that every phase of an admitted run has."""
    return {
        "progress": f"{ended}/{len(categories)}",
        "start_time": plan.admitted_at.replace(microsecond=0),
        "platform": plan.platform,
        "gpu": plan.architecture,
        "category_statuses": categories,
    }


def open_category(owner: Owner, ledger: Ledger, index: int) -> CategoryStatus:
    domain, _, variant = ledger.plan.categories[index].recipe.category.partition("/")
    place = ledger.plan.place
    status = CategoryStatus(domain=domain, variant=variant, set=place and place.name)
    batches = [batch for batch in ledger.batches_of(index) if batch.groups]
    if not batches:
        return status
    latest = [batch for batch in batches if batch.round == batches[-1].round]
    groups = [group for batch in latest for group in batch.groups]
    change = {
        "status": "InProgress",
        "workflow_ref": WorkflowRef(name=latest[0].workflow, namespace=owner.namespace),
        "resolved_fabric": ledger.plan.fabric,
        "start_time": _second(batches[0].recorded_at),
        "rounds": len({batch.round for batch in batches}),
        "groups": len(groups),
        "groups_done": sum(group.result is not None for group in groups),
    }
    return status.model_copy(update=change)


def running(
    categories: Sequence[CategoryStatus], index: int, blocked: Sequence[str], fresh: bool
) -> Phase:
    current = categories[index]
    which = f"{current.domain}/{current.variant} ({index + 1} of {len(categories)})"
    if blocked:
        others = f" ({count(len(blocked) - 1, 'more group')} blocked)" if blocked[1:] else ""
        return in_progress(Reason.START_BLOCKED, f"{which} cannot start. {blocked[0]}{others}")
    if fresh:
        return in_progress(Reason.WORKFLOW_CREATED, f"Started {which}.")
    done = f"{current.groups_done} of {count(current.groups or 0, 'group')} done"
    return in_progress(Reason.WORKFLOW_RUNNING, f"Running {which}, round {current.rounds}: {done}.")


def _second(moment: datetime | None) -> datetime | None:
    return moment and moment.replace(microsecond=0)
