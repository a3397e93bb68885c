"""Watches over a Workflow's groups: which have ended and how, and which pods must go."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from nvcre.api.quantities import after, format_duration
from nvcre.api.result import Fault, Outcome, Result
from nvcre.controller.plan.children import Pod, Workflow
from nvcre.controller.plan.records import Absence, Batch, Group, PlannedCategory, Round
from nvcre.controller.plan.rounds import earlier_attempts
from nvcre.judge import message
from nvcre.judge.combine import combine

QUIET = timedelta(seconds=3)
"""A start that takes longer than this is worth explaining."""
WRAP_UP = timedelta(seconds=30)
"""How long a pod whose judge has ended may take to finish by itself."""
GIVE_UP = timedelta(seconds=90)
"""How long past its grace period a deleted pod is waited for. Its node may be unreachable."""

REMEDIES = {
    "StartTimeout": "Remove what blocks the pods, or raise startTimeout.",
    "JobTimedOut": "Look for a hung GPU or a link that is down, or raise timeoutPerJob.",
    "Evicted": "Run the test again, with a priorityClassName if it was preempted.",
    "PodLost": "Find what ended the pod, and run the test again.",
    "NoResult": "Read the pod's log, and check that the judge's image is nvcre's.",
    "NodeNotReady": "Check the node's kubelet and kernel log, then test it again.",
    "NodeCordoned": "Find who cordoned the node and why, then test it again.",
    "NodeGone": "Run the test again on the nodes that exist now.",
    "WorkflowEnded": "Read the Workflow's status and the log of Argo's controller.",
    "WorkflowDeleted": "Run the test again; `nvcre cancel` stops a run and keeps its results.",
}
"""The reasons that the controller gives a group, where the judge could give none."""


class Stop(NamedTuple):
    """Why a whole run ends early."""

    reason: str
    message: str


@dataclass(frozen=True)
class View:
    """All that is known about a batch at one moment."""

    batch: Batch
    category: PlannedCategory
    pods: Iterable[Pod]
    workflow: Workflow | None
    """None if it is not created yet, or is confirmed to be deleted."""
    lost_nodes: Mapping[str, Absence]
    now: datetime
    since: datetime
    """When the Workflow was created, or else when that was first tried."""
    history: Sequence[Round] = ()
    warnings: Mapping[str, str] = field(default_factory=dict)
    """The latest Warning Event of each pod, by UID. Multus and volumes complain only there."""
    obstacle: str | None = None
    """Why the Workflow could not be created yet."""
    stop: Stop | None = None


@dataclass
class Orders:
    ended: dict[int, Group] = field(default_factory=dict)
    """Groups that have just got their result."""
    evidence: dict[int, Pod] = field(default_factory=dict)
    """For those that did not pass, the pod whose log is worth keeping."""
    remove: list[tuple[Pod, str]] = field(default_factory=list)
    """Pods to end, and why."""
    blocked: list[str] = field(default_factory=list)
    wants_warnings: bool = False
    holds_gpus: bool = False
    """A pod is live that is still worth waiting for."""
    wake_at: datetime | None = None

    def not_until(self, moment: datetime, now: datetime) -> bool:
        """Whether `moment` is still to come. If so, the batch is looked at again then."""
        if moment > now:
            self.wake_at = min(moment, self.wake_at or moment)
        return moment > now


class _Ending(NamedTuple):
    result: Result
    culprit: str | None = None
    by_itself: bool = False


def supervise(view: View) -> Orders:
    orders, groups = Orders(), view.batch.groups
    members: dict[int, list[Pod]] = defaultdict(list)
    for pod in view.pods:
        members[pod.group].append(pod)
    idle_since = _idle_since(view, members)

    for index, group in enumerate(groups):
        pods = members[index]
        if group.result is None and (ending := _ending(view, group, pods, idle_since, orders)):
            orders.ended[index] = group = _ended(group, index, pods, ending, view.now)
            witnesses = [pod for pod in pods if pod.is_judged and pod.started and not pod.gone]
            if ending.result.verdict != Outcome.PASSED and witnesses:
                orders.evidence[index] = min(witnesses, key=lambda p: (not p.exit_code, -p.rank))
        if group.result:
            _clear(group, pods, view.now, orders)
    return orders


def _ending(
    view: View, group: Group, pods: Sequence[Pod], idle_since: datetime | None, orders: Orders
) -> _Ending | None:
    # Argo makes a pod again if it was deleted soon after it started. The first is what counts.
    newest_first = sorted(pods, key=lambda pod: (pod.created, not pod.gone), reverse=True)
    judged = {pod.rank: pod for pod in newest_first if pod.is_judged}
    pods = [pod for pod in pods if not pod.is_judged or judged[pod.rank] is pod]
    expected = 1 if view.category.recipe.launch == "mpi" else len(group.nodes)
    results = {rank: _verdict_of(pod) for rank, pod in judged.items() if pod.finished}
    stopped_short = any(r.verdict in (Outcome.FAILED, Outcome.NO_RESULT) for r in results.values())
    if len(results) == expected and not stopped_short:
        return _Ending(_combined(view, group, results, expected), by_itself=True)

    cause = _interruption(view, group, pods, results, len(judged) == expected)
    if not (cause or stopped_short):
        running = len(judged) == expected and all(pod.started for pod in judged.values())
        return (
            _overran(view, group, judged.values(), orders)
            if running
            else _not_started(view, group, pods, idle_since, orders)
        )

    if view.category.recipe.checkpoint and _awaits_progress(view, pods, orders):
        return None
    joint = _combined(view, group, results, expected)
    if cause is None or joint.corrupt:
        return _Ending(joint, by_itself=len(results) == expected)
    return cause._replace(result=cause.result.model_copy(update={"progress": joint.progress}))


def _verdict_of(pod: Pod) -> Result:
    """A pass needs both a valid result and exit 0."""
    result = message.decode(pod.termination)
    if result and (pod.exit_code == 0 or message.exit_code(result) != 0):
        return result
    words = pod.trouble or f"the judge exited with {pod.exit_code}"
    return _no_result("NoResult", f"The pod {pod.name} left no valid result: {words}")


def _combined(view: View, group: Group, results: Mapping[int, Result], expected: int) -> Result:
    expectation = view.category.recipe.expectation.model_copy(update={"nodes": len(group.nodes)})
    silent = Result(verdict=Outcome.NO_RESULT, reason="Unfinished", message="A pod was stopped.")
    in_order = [results.get(rank, silent) for rank in range(expected)]
    return combine(in_order, expectation, earlier_attempts(group, view.history))


def _interruption(
    view: View, group: Group, pods: Sequence[Pod], results: Mapping[int, Result], launched: bool
) -> _Ending | None:
    """Something outside the test that ends it. A failure that it brought about proves nothing."""
    if evicted := next((pod for pod in pods if pod.disruption), None):
        return _Ending(_no_result("Evicted", f"{_name(evicted, group)}: {evicted.disruption}"))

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
            return _Ending(_no_result(*view.stop))
        if name := next((name for name in group.nodes if name in view.lost_nodes), None):
            absence = view.lost_nodes[name]
            culprit = None if absence.reason == "NodeGone" else name
            return _Ending(_no_result(absence.reason, f"{name} {absence.message}"), culprit)
        if view.batch.created_at and view.workflow is None:
            return _Ending(_no_result("WorkflowDeleted", f"{view.batch.workflow} was deleted"))

    lost = [pod for pod in pods if _is_lost(pod, failed_at)]
    if lost:
        first = min(
            lost, key=lambda pod: (pod.deleted or pod.finished or view.now, not pod.deleted)
        )
        how = "was deleted" if first.deleted else f"ended: {first.trouble or 'it exited'}"
        return _Ending(_no_result("PodLost", f"{_name(first, group)} {how}"))
    launch = next((pod.created for pod in pods if pod.is_judged), None)
    if late := next((p for p in pods if launch and not p.is_judged and p.created > launch), None):
        return _Ending(_no_result("PodLost", f"{_name(late, group)} replaced a lost worker"))
    if results:
        return None
    if launched and view.category.recipe.launch == "mpi" and len(pods) <= len(group.nodes):
        return _Ending(_no_result("PodLost", "A worker's pod no longer exists"))
    if not launched and view.workflow and view.workflow.is_over:
        how = f"{view.workflow.phase}: {view.workflow.message}".rstrip(": ")
        return _Ending(_no_result("WorkflowEnded", f"Argo ended the Workflow as {how}"))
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


def _awaits_progress(view: View, pods: Sequence[Pod], orders: Orders) -> bool:
    """Only the first pod knows of checkpoints, and its judge tells when it is stopped."""
    running = [p for p in pods if p.started and p.is_live and not p.finished]
    running = [pod for pod in running if pod.node not in view.lost_nodes]
    orders.remove += ((pod, "its group has ended") for pod in running if not pod.deleted)
    return any(not pod.due or orders.not_until(pod.due, view.now) for pod in running)


def _overran(view: View, group: Group, judged: Iterable[Pod], orders: Orders) -> _Ending | None:
    limit = view.category.recipe.timeout_seconds
    began = max(pod.started for pod in judged if pod.started)
    if orders.not_until(after(began, limit), view.now):
        return None
    result = Result(
        verdict=Outcome.FAILED,
        reason="JobTimedOut",
        message=f"The test was still running after {format_duration(limit)}",
        fault=Fault.FABRIC if len(group.nodes) > 1 else Fault.TOOL,
        remedy=REMEDIES["JobTimedOut"],
    )
    return _Ending(result)


def _not_started(
    view: View, group: Group, pods: Sequence[Pod], idle_since: datetime | None, orders: Orders
) -> _Ending | None:
    if any(pod.gated for pod in pods):
        orders.blocked.append(f"{_name(pods[0], group)} waits in a queue")
        return None
    since = max(pod.created for pod in pods) if pods else idle_since
    if since is None:
        return None

    waiting = [pod for pod in pods if not pod.started]
    told = (
        f"{_name(pod, group)}: {words}"
        for pod in waiting
        if (words := pod.trouble or view.warnings.get(pod.uid))
    )
    cause = next(told, None)
    if not orders.not_until(since + QUIET, view.now):
        orders.wants_warnings |= any(pod.node and not pod.trouble for pod in waiting)
        cause = cause or (None if waiting else _why_no_pod(view))
    if cause:
        orders.blocked.append(cause)

    limit = view.category.start_timeout_seconds
    if orders.not_until(after(since, limit), view.now):
        return None
    cause = cause or (f"{_name(waiting[0], group)} is not ready" if waiting else "Argo made no pod")
    return _Ending(_no_result("StartTimeout", f"Not started in {format_duration(limit)}. {cause}"))


def _why_no_pod(view: View) -> str | None:
    if view.workflow is None:
        return view.obstacle
    if not view.workflow.phase:
        return (
            f"No Argo controller has claimed the Workflow {view.workflow.name}; check that one "
            "runs, watches this namespace, and has the instance ID that nvcre was given"
        )
    return view.workflow.message and f"Argo says: {view.workflow.message}"


def _idle_since(view: View, members: Mapping[int, Sequence[Pod]]) -> datetime | None:
    """From when a group without pods has waited for Argo. None while maxConcurrent holds it."""
    groups = view.batch.groups
    active = sum(1 for i, group in enumerate(groups) if group.result is None and members.get(i))
    if 0 < view.category.max_concurrent <= active:
        return None
    moments = [pod.created for pods in members.values() for pod in pods]
    moments += [group.ended_at for group in groups if group.ended_at and group.started_at]
    return max([view.since, *moments])


def _clear(group: Group, pods: Sequence[Pod], now: datetime, orders: Orders) -> None:
    """Free an ended group's GPUs. Argo turns the step red if workers go before their launcher."""
    assert group.result is not None and group.ended_at is not None
    live = [pod for pod in pods if pod.is_live]
    patient = group.ended_by_itself and any(pod.is_judged for pod in live)
    for pod in live:
        spared = (patient or pod.is_over) and orders.not_until(group.ended_at + WRAP_UP, now)
        _await_end(pod, None if spared else group.result.message, now, orders)


def strays(pods: Iterable[Pod], now: datetime) -> Orders:
    """For pods that are live although their batch is closed."""
    orders = Orders()
    for pod in pods:
        _await_end(pod, "Its round is over", now, orders)
    return orders


def _await_end(pod: Pod, why: str | None, now: datetime, orders: Orders) -> None:
    orders.holds_gpus |= pod.due is None or orders.not_until(pod.due + GIVE_UP, now)
    if pod.due is None and why is not None:
        orders.remove.append((pod, why))


def _ended(group: Group, index: int, pods: Sequence[Pod], ending: _Ending, now: datetime) -> Group:
    def node_name(host: re.Match[str]) -> str:
        rank = int(host[1])
        return group.nodes[rank] if rank < len(group.nodes) else host[0]

    # The judge knows a node only by its pod's host name.
    text = re.sub(
        rf"(?<![-\w])g{index}-(\d+)(\.[-\w.]*\w)?(?![-\w])", node_name, ending.result.message
    )
    return group.model_copy(
        update={
            "result": ending.result.model_copy(update={"message": text}),
            "culprit": ending.culprit,
            "ended_by_itself": ending.by_itself,
            "started_at": min((p.started for p in pods if p.is_judged and p.started), default=None),
            "ended_at": now,
        }
    )


def _name(pod: Pod, group: Group) -> str:
    return f"The pod {pod.name} on {pod.node or group.nodes[pod.rank % len(group.nodes)]}"


def _no_result(reason: str, text: str) -> Result:
    return Result(
        verdict=Outcome.NO_RESULT, reason=reason, message=text, remedy=REMEDIES.get(reason)
    )
