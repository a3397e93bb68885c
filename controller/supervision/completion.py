"""Whether a group has ended, and whether by its test or by something done to it."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from nvcre.api.quantities import after, format_duration
from nvcre.api.reasons import GroupReason, NodeReason
from nvcre.api.result import Fault, Outcome, Result
from nvcre.controller.model.children import Pod
from nvcre.controller.model.records import Group
from nvcre.controller.rounds.next_round import earlier_attempts
from nvcre.controller.supervision.actions import (
    REMEDIES,
    BatchActions,
    BatchView,
    Ending,
    no_result,
    pod_name,
)
from nvcre.controller.supervision.startup import not_started
from nvcre.judge import message
from nvcre.judge.combine import combine


def ending_of(
    view: BatchView, group: Group, pods: Sequence[Pod], idle: datetime | None, orders: BatchActions
) -> Ending | None:
    # Argo makes a pod again if it was deleted soon after it started. The first is what counts.
    newest_first = sorted(pods, key=lambda pod: (pod.created, not pod.gone), reverse=True)
    judged = {pod.rank: pod for pod in newest_first if pod.is_judged}
    pods = [pod for pod in pods if not pod.is_judged or judged[pod.rank] is pod]
    expected = 1 if view.category.recipe.launch == "mpi" else len(group.nodes)
    results = {rank: _verdict_of(pod) for rank, pod in judged.items() if pod.finished}
    stopped_short = any(r.verdict in (Outcome.FAILED, Outcome.NO_RESULT) for r in results.values())
    if len(results) == expected and not stopped_short:
        return Ending(_combined(view, group, results, expected), by_itself=True)

    cause = _interruption(view, group, pods, results, len(judged) == expected)
    if not (cause or stopped_short):
        running = len(judged) == expected and all(pod.started for pod in judged.values())
        return (
            _overran(view, group, judged.values(), orders)
            if running
            else not_started(view, group, pods, idle, orders)
        )

    if view.category.recipe.checkpoint and _awaits_progress(view, pods, orders):
        return None
    joint = _combined(view, group, results, expected)
    if cause is None or joint.corrupt:
        return Ending(joint, by_itself=len(results) == expected)
    return cause._replace(result=cause.result.model_copy(update={"progress": joint.progress}))


def _verdict_of(pod: Pod) -> Result:
    """A pass needs both a valid result and exit 0."""
    result = message.decode(pod.termination)
    if result and (pod.exit_code == 0 or message.exit_code(result) != 0):
        return result
    words = pod.trouble or f"the judge exited with {pod.exit_code}"
    return no_result(GroupReason.NO_RESULT, f"The pod {pod.name} left no valid result: {words}")


def _combined(
    view: BatchView, group: Group, results: Mapping[int, Result], expected: int
) -> Result:
    expectation = view.category.recipe.expectation.model_copy(update={"nodes": len(group.nodes)})
    silent = Result(
        verdict=Outcome.NO_RESULT, reason=NodeReason.UNFINISHED, message="A pod was stopped."
    )
    in_order = [results.get(rank, silent) for rank in range(expected)]
    return combine(in_order, expectation, earlier_attempts(group, view.history))


def _interruption(
    view: BatchView,
    group: Group,
    pods: Sequence[Pod],
    results: Mapping[int, Result],
    launched: bool,
) -> Ending | None:
    """Something outside the test that ends it. A failure that it brought about proves nothing."""
    if evicted := next((pod for pod in pods if pod.disruption), None):
        return Ending(
            no_result(GroupReason.EVICTED, f"{pod_name(evicted, group)}: {evicted.disruption}")
        )

    failed_at = min(
        (
            pod.finished
            for pod in pods
            if pod.is_judged and pod.finished and results[pod.rank].verdict == Outcome.FAILED
        ),
        default=None,
    )
    if failed_at is None:
        if view.stop:
            return Ending(no_result(*view.stop))
        if name := next((name for name in group.nodes if name in view.lost_nodes), None):
            absence = view.lost_nodes[name]
            culprit = None if absence.reason == GroupReason.NODE_GONE else name
            return Ending(no_result(absence.reason, f"{name} {absence.message}"), culprit)
        if view.batch.created_at and view.workflow is None:
            return Ending(
                no_result(GroupReason.WORKFLOW_DELETED, f"{view.batch.workflow} was deleted")
            )

    lost = [pod for pod in pods if _is_lost(pod, failed_at)]
    if lost:
        first = min(
            lost, key=lambda pod: (pod.deleted or pod.finished or view.now, not pod.deleted)
        )
        how = "was deleted" if first.deleted else f"ended: {first.trouble or 'it exited'}"
        return Ending(no_result(GroupReason.POD_LOST, f"{pod_name(first, group)} {how}"))
    launch = next((pod.created for pod in pods if pod.is_judged), None)
    if late := next((p for p in pods if launch and not p.is_judged and p.created > launch), None):
        return Ending(
            no_result(GroupReason.POD_LOST, f"{pod_name(late, group)} replaced a lost worker")
        )
    if results:
        return None
    if launched and view.category.recipe.launch == "mpi" and len(pods) <= len(group.nodes):
        return Ending(no_result(GroupReason.POD_LOST, "A worker's pod no longer exists"))
    if not launched and view.workflow and view.workflow.is_over:
        how = f"{view.workflow.phase}: {view.workflow.message}".rstrip(": ")
        return Ending(no_result(GroupReason.WORKFLOW_ENDED, f"Argo ended the Workflow as {how}"))
    return None


def _is_lost(pod: Pod, failed_at: datetime | None) -> bool:
    """Argo ends the workers after a failure, so only one that went before it counts."""
    if failed_at:
        was_deleted = pod.deleted is not None and pod.deleted <= failed_at
        died = pod.finished is not None and pod.finished < failed_at
        return not pod.is_judged and (was_deleted or died)
    if pod.is_judged and pod.finished:
        return pod.deleted is not None and pod.exit_code != 0 and pod.deleted <= pod.finished
    return bool(pod.deleted or pod.finished or pod.is_over)


def _awaits_progress(view: BatchView, pods: Sequence[Pod], orders: BatchActions) -> bool:
    """Only the first pod knows of checkpoints, and its judge tells when it is stopped."""
    running = [p for p in pods if p.started and p.is_live and not p.finished]
    running = [pod for pod in running if pod.node not in view.lost_nodes]
    orders.remove += ((pod, "its group has ended") for pod in running if not pod.due)
    return any(not pod.due or orders.not_until(pod.due, view.now) for pod in running)


def _overran(
    view: BatchView, group: Group, judged: Iterable[Pod], orders: BatchActions
) -> Ending | None:
    limit = view.category.recipe.timeout_seconds
    began = max(pod.started for pod in judged if pod.started)
    if orders.not_until(after(began, limit), view.now):
        return None
    result = Result(
        verdict=Outcome.FAILED,
        reason=GroupReason.JOB_TIMED_OUT,
        message=f"The test was still running after {format_duration(limit)}",
        fault=Fault.FABRIC if len(group.nodes) > 1 else Fault.TOOL,
        remedy=REMEDIES[GroupReason.JOB_TIMED_OUT],
    )
    return Ending(result)
