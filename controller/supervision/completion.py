"""Decides whether a group has ended: by its test, by an interruption or by a timeout."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from nvcre.api.quantities import after, format_duration
from nvcre.api.reasons import GroupReason, NodeReason
from nvcre.api.records import Group, describe_exclusions
from nvcre.api.result import Fault, Outcome, Result
from nvcre.checks import check_of, group_result
from nvcre.controller.model.children import Pod
from nvcre.controller.supervision.actions import (
    REMEDIES,
    BatchActions,
    BatchView,
    Ending,
    no_result,
)
from nvcre.engine.rounds import earlier_attempts
from nvcre.judge import message
from nvcre.judge.reasons import REASONS
from nvcre.judge.schedule import WAIT_SECONDS

_STOPPED = Result(
    verdict=Outcome.NO_RESULT, reason=NodeReason.UNFINISHED, message="A pod was stopped."
)
QUIET = timedelta(seconds=3)
"""A start that takes longer than this is explained in the status."""
UNCREATED = timedelta(seconds=7)
"""The same for a Workflow that still awaits its claim templates."""
UNCLAIMED = timedelta(seconds=60)
"""The same for a Workflow that Argo has not looked at. A busy Argo needs several 10 s periods."""
_OF_A_LOOK = "DriverHung", "Interrupted"
"""Besides the proofs of a hardware fault, the reasons that stand though a look saw no GPU."""


def _result_of(pod: Pod) -> Result:
    """Returns a finished pod's result. A pass needs both a valid result and exit code 0."""
    if pod.result:  # The log has it, and the exit code is that of the pod's worst pair.
        return pod.result
    result = message.decode(pod.termination)
    if result and (pod.exit_code == 0 or message.exit_code(result) != 0):
        return result
    cause = pod.trouble or f"the judge exited with {pod.exit_code}"
    return no_result(GroupReason.NO_RESULT, f"The pod {pod.name} left no valid result: {cause}")


def _of_look(result: Result) -> Result:
    """Returns the result, unless the pod saw no GPU, which is the runtime's doing and no fault."""
    known = REASONS.get(result.reason)
    saw_gpus = any(part.kind == "gpu" for part in result.parts or ())
    if saw_gpus or known is None or known.proof or result.reason in _OF_A_LOOK:
        return result
    text = "The container runtime shows no GPU to a pod that holds none, so no look is possible"
    return no_result(GroupReason.LOOK_NOT_ALLOWED, f"{text}. {result.message}")


class GroupWatch:
    """Looks at one group that has no result yet, and adds what must be done to `actions`."""

    def __init__(
        self, view: BatchView, group: Group, pods: Sequence[Pod], actions: BatchActions
    ) -> None:
        self.view, self.group, self.actions = view, group, actions
        # Argo recreates a pod that was deleted soon after it started. Only the first one counts.
        newest_first = sorted(pods, key=lambda pod: (pod.created, not pod.gone), reverse=True)
        self.judged = {pod.rank: pod for pod in newest_first if pod.is_judged}
        self.pods = [pod for pod in pods if not pod.is_judged or self.judged[pod.rank] is pod]
        self.results = {rank: _result_of(pod) for rank, pod in self.judged.items() if pod.finished}
        self.expected = 1 if view.category.recipe.launch == "mpi" else len(group.nodes)
        self.is_pair = check_of(view.category.recipe).per_rail
        self.launched = len(self.judged) == self.expected

    def ending(self, idle_since: datetime | None) -> Ending | None:
        """Returns how the group has ended, or None while it is starting or running."""
        if pod := next((pod for pod in self.judged.values() if pod.is_replacement), None):
            return _ending(GroupReason.POD_LOST, f"{self._name(pod)} replaced one that was deleted")
        if any(pod.awaits_log for pod in self.judged.values()):
            return None
        all_finished = len(self.results) == self.expected
        bad = Outcome.FAILED, Outcome.NO_RESULT
        stopped_short = any(result.verdict in bad for result in self.results.values())
        if self.is_pair and not all_finished:
            stopped_short = any(map(self._ends_pair, self.results))
        if all_finished and not stopped_short:
            return Ending(self._combined(), by_itself=True)

        cause = self._interruption()
        if not (cause or stopped_short):
            running = self.launched and all(pod.started for pod in self.judged.values())
            return self._timed_out() if running else self._not_started(idle_since)

        if self.view.category.recipe.checkpoint and self._awaits_progress():
            return None
        joint = self._combined()
        if cause is None or joint.corrupt:
            return Ending(joint, by_itself=all_finished)
        return cause._replace(result=cause.result.model_copy(update={"progress": joint.progress}))

    def _ends_pair(self, rank: int) -> bool:
        """Returns whether one pod's result decides a pair of the rails without the other's.

        Otherwise the other pod ends by itself, and adds what it has read of its own host.
        """
        result, ended = self.results[rank], self.judged[rank].finished
        if result.verdict == Outcome.FAILED:
            return not result.devices
        if result.reason == "OutputTruncated":  # The program ended before it came to this pair.
            return True
        return any(ended and pod.started and pod.started > ended for pod in self.pods)

    def _combined(self) -> Result:
        recipe, earlier = self.view.category.recipe, earlier_attempts(self.group, self.view.history)
        expectation = recipe.expectation.model_copy(update={"nodes": len(self.group.nodes)})
        in_order = [self.results.get(rank, _STOPPED) for rank in range(self.expected)]
        result = group_result(in_order, expectation, earlier)
        return _of_look(result) if recipe.beside_jobs and check_of(recipe).can_look else result

    def _interruption(self) -> Ending | None:
        """Returns what ended the test from outside. A failure that it caused proves nothing."""
        failed = {rank for rank, r in self.results.items() if r.verdict == Outcome.FAILED}
        if self.is_pair and len(self.results) < self.expected:
            failed.clear()  # A partner falls silent when its pod or its node is lost.
        ends = [p.finished for p in self.pods if p.is_judged and p.finished and p.rank in failed]
        return (
            self._eviction()
            or (None if ends else self._stop() or self._lost_node() or self._deleted_workflow())
            or self._lost_pod(min(ends, default=None))
            or self._replaced_worker()
            or self._missing_member()
            or (None if self.results else self._ended_workflow())
        )

    def _eviction(self) -> Ending | None:
        if (pod := next((pod for pod in self.pods if pod.disruption), None)) is None:
            return None
        return _ending(GroupReason.EVICTED, f"{self._name(pod)}: {pod.disruption}")

    def _stop(self) -> Ending | None:
        return _ending(*self.view.stop) if self.view.stop else None

    def _lost_node(self) -> Ending | None:
        for name in self.group.nodes:
            if lost := self.view.lost_nodes.get(name):
                may_be_faulty = GroupReason.NODE_NOT_READY, GroupReason.NODE_CORDONED
                culprit = name if lost.reason in may_be_faulty else None
                return Ending(no_result(lost.reason, f"{name} {lost.message}"), culprit)
        return None

    def _deleted_workflow(self) -> Ending | None:
        if self.view.workflow or not self.view.batch.created_at:
            return None
        return _ending(GroupReason.WORKFLOW_DELETED, f"{self.view.batch.workflow} was deleted")

    def _lost_pod(self, failed_at: datetime | None) -> Ending | None:
        if not (lost := [pod for pod in self.pods if _is_lost(pod, failed_at)]):
            return None
        first = min(lost, key=lambda p: (p.deleted or p.finished or self.view.now, not p.deleted))
        how = "was deleted" if first.deleted else f"ended: {first.trouble or 'it exited'}"
        return _ending(GroupReason.POD_LOST, f"{self._name(first)} {how}")

    def _replaced_worker(self) -> Ending | None:
        launch = next((pod.created for pod in self.pods if pod.is_judged), None)
        for pod in self.pods:
            if launch and not pod.is_judged and pod.created > launch:
                name = self._name(pod)
                return _ending(GroupReason.POD_LOST, f"{name} replaced a lost worker")
        return None

    def _missing_member(self) -> Ending | None:
        """Detects a pod that was preempted while no controller ran, and left no other trace."""
        if self.view.category.recipe.launch == "mpi":
            missing = self.launched and len(self.pods) <= len(self.group.nodes)
        else:  # The pod may not exist yet, but then no peer would report a fabric fault.
            faults = {result.fault for result in self.results.values()}
            missing = not self.launched and Fault.FABRIC in faults and Fault.NODE not in faults
        return _ending(GroupReason.POD_LOST, "A worker's pod no longer exists") if missing else None

    def _ended_workflow(self) -> Ending | None:
        workflow = self.view.workflow
        if self.launched or not (workflow and workflow.is_over):
            return None
        how = f"{workflow.phase}: {workflow.message}".rstrip(": ")
        return _ending(GroupReason.WORKFLOW_ENDED, f"Argo ended the Workflow as {how}")

    def _awaits_progress(self) -> bool:
        """Stops the running pods and waits, as the first pod's judge reports the checkpoints."""
        running = [p for p in self.pods if p.started and p.is_live and not p.finished]
        running = [pod for pod in running if pod.node not in self.view.lost_nodes]
        self.actions.remove += ((pod, "its group has ended") for pod in running if not pod.due)
        going = [pod.due for pod in running if pod.due and self.view.now < pod.due]
        if going:
            self.actions.requeue_at(min(going))
        return bool(going) or not all(pod.due for pod in running)

    def _timed_out(self) -> Ending | None:
        limit = self.view.category.recipe.timeout_seconds
        began = max(pod.started for pod in self.judged.values() if pod.started)
        if not self._has_passed(after(began, limit)):
            return None
        if self.is_pair and not self._is_silent():
            # In each further pairing, a healthy pod may wait for a partner that is late.
            limit += (self.view.batch.groups[-1].pairing or 0) * (limit + WAIT_SECONDS)
            if not self._has_passed(after(began, limit)):
                return None
        result = Result(
            verdict=Outcome.FAILED,
            reason=GroupReason.JOB_TIMED_OUT,
            message=f"The test was still running after {format_duration(limit)}",
            fault=Fault.FABRIC if len(self.group.nodes) > 1 else Fault.TOOL,
            remedy=REMEDIES[GroupReason.JOB_TIMED_OUT],
        )
        return Ending(result)

    def _is_silent(self) -> bool:
        """Returns whether each pod that still runs has stopped answering another partner."""
        stalled = {
            name
            for each in self.view.batch.groups
            if each.result and each.result.reason == "WorkloadStalled" and not each.result.devices
            for name in each.nodes
        }
        return all(n in stalled for at, n in enumerate(self.group.nodes) if at not in self.results)

    def _not_started(self, idle_since: datetime | None) -> Ending | None:
        """Reports why the group has not started, and ends it once startTimeout has passed."""
        view, pods = self.view, self.pods
        if displaced := self._displaced():
            return displaced
        # Time in a queue does not count, unless some of the group's pods already hold GPUs.
        if any(pod.gated for pod in pods) and not any(pod.node for pod in pods):
            self.actions.blocked.append(f"{self._name(pods[0])} waits in a queue")
            return None
        since = max(pod.created for pod in pods) if pods else idle_since
        if since is None:
            return None

        waiting = [pod for pod in pods if not pod.started]
        causes = (
            f"{self._name(pod)}: {text}"
            for pod in waiting
            if (text := pod.trouble or view.warnings.get(pod.uid))
        )
        cause = next(causes, None) if waiting else _why_no_pod(view)
        limit = view.category.start_timeout_seconds
        patience = QUIET if view.workflow else UNCREATED
        if _is_unclaimed(view):
            patience = timedelta(seconds=min(UNCLAIMED.total_seconds(), limit / 2))
        if self._has_passed(since + patience):
            self.actions.wants_warnings |= any(pod.node and not pod.trouble for pod in waiting)
            if cause:
                until = f"{after(since, limit):%Y-%m-%d %H:%M:%S} UTC"
                self.actions.blocked.append(
                    f"{cause.rstrip('. ')}. The run waits until {until}, as startTimeout allows."
                )

        if not self._has_passed(after(since, limit)):
            return None
        if not cause:
            cause = f"{self._name(waiting[0])} is not ready" if waiting else "Argo made no pod"
        message = f"Not started in {format_duration(limit)}. {cause}"
        return _ending(GroupReason.START_TIMEOUT, message)

    def _displaced(self) -> Ending | None:
        """Ends the group if a pod cannot be scheduled because others have taken its node."""
        refused = {pod.rank for pod in self.pods if pod.trouble and not (pod.node or pod.gated)}
        placed = {pod.node for pod in self.pods}
        members = (name for rank, name in enumerate(self.group.nodes) if rank in refused)
        taken = {n: why for n in members if n not in placed and (why := self.view.taken(n))}
        if not taken:
            return None
        self.actions.left |= taken
        return _ending(next(iter(taken.values())).reason, describe_exclusions(taken))

    def _has_passed(self, moment: datetime) -> bool:
        """Returns whether the moment has come. If it has not, asks for a reconcile at that time."""
        if self.view.now < moment:
            self.actions.requeue_at(moment)
        return self.view.now >= moment

    def _name(self, pod: Pod) -> str:
        nodes = self.group.nodes
        return f"The pod {pod.name} on {pod.node or nodes[pod.rank % len(nodes)]}"


def _ending(reason: str, text: str) -> Ending:
    return Ending(no_result(reason, text))


def _is_lost(pod: Pod, failed_at: datetime | None) -> bool:
    """Returns whether the pod was lost. Argo ends workers after a failure, which does not count."""
    if failed_at:
        was_deleted = pod.deleted is not None and pod.deleted <= failed_at
        died = pod.finished is not None and pod.finished < failed_at
        return was_deleted and pod.exit_code != 0 if pod.is_judged else was_deleted or died
    if pod.is_judged and pod.finished:
        return pod.deleted is not None and pod.exit_code != 0 and pod.deleted <= pod.finished
    return bool(pod.deleted or pod.finished or pod.is_over)


def _is_unclaimed(view: BatchView) -> bool:
    return view.workflow is not None and not view.workflow.phase and not view.pods


def _why_no_pod(view: BatchView) -> str | None:
    if view.workflow is None:
        return view.obstacle
    if _is_unclaimed(view):
        return (
            f"No Argo controller has claimed the Workflow {view.workflow.name}; check that one "
            "runs, watches this namespace, and has the instance ID that nvcre was given"
        )
    return view.workflow.message and f"Argo says: {view.workflow.message}"
