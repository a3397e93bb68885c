"""Decides which of a Workflow's groups have ended and how, and which pods must be removed."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta

from nvcre.api.reasons import ExclusionReason
from nvcre.api.records import Group
from nvcre.api.result import Outcome
from nvcre.controller.model.children import Pod
from nvcre.controller.supervision.actions import BatchActions, BatchView, Ending
from nvcre.controller.supervision.completion import GroupWatch
from nvcre.controller.supervision.stragglers import Stragglers
from nvcre.engine.rounds import ORDINARY

WRAP_UP = timedelta(seconds=30)
"""How long a pod whose judge has ended may take to finish by itself."""
OVERDUE = timedelta(seconds=15)
"""A pod that its deadline has not ended this long after its grace period is deleted."""
GIVE_UP = timedelta(seconds=90)
"""How long past its grace period an ended pod is waited for. Its node may be unreachable."""
_TERMINATED = timedelta(seconds=0.25)
_POD_HOST = re.compile(r"(?<![-\w])g(\d+)-(\d+)(\.[-\w.]*\w)?(?![-\w])")
_TAKEN = ExclusionReason.GPUS_IN_USE, ExclusionReason.UNTOLERATED_TAINT


def supervise(view: BatchView) -> BatchActions:
    actions, groups = BatchActions(), list(view.batch.groups)
    members: dict[int, list[Pod]] = defaultdict(list)
    for pod in view.pods:
        members[pod.group].append(pod)
    idle = _idle_since(view, members)

    def end(index: int, ending: Ending | None) -> None:
        if ending is None:
            return
        pods = members[index]
        group = _ended(groups[index], index, pods, ending, view.now)
        # A search repeats a group without a result by itself, so only others are withdrawn.
        if ending.result.reason in _TAKEN and view.batch.stage in ORDINARY:
            group = group.model_copy(update={"withdrawn": True})
        groups[index] = actions.ended[index] = group
        with_logs = [pod for pod in pods if pod.is_judged and pod.started and not pod.gone]
        if ending.result.verdict != Outcome.PASSED and with_logs:
            actions.log_pods[index] = min(with_logs, key=lambda p: (not p.exit_code, -p.rank))

    for index, group in enumerate(groups):
        if group.result is None:
            end(index, GroupWatch(view, group, members[index], actions).ending(idle))
    stragglers = Stragglers(view, groups, actions)
    for index, group in enumerate(groups):
        if group.result is None:
            end(index, stragglers.ending(group, members[index]))
        if groups[index].result:
            _free_gpus(groups[index], members[index], view.now, actions)
    _close_if_done(view, groups, actions)
    return actions


def _close_if_done(view: BatchView, groups: Sequence[Group], actions: BatchActions) -> None:
    """Once every group has ended, stops Argo if it might rerun one, and then closes the batch."""
    if not all(group.result for group in groups):
        return
    forced = not all(group.ended_by_itself for group in groups)
    running = view.workflow and not (view.workflow.is_over or view.workflow.is_shut_down)
    # Pods are deleted with their volume, and Argo would recreate one that it has not seen end.
    if not (running and (forced or view.category.recipe.checkpoint)):
        actions.close = not actions.holds_gpus
        return
    deadline = max(group.ended_at or view.now for group in groups) + WRAP_UP
    actions.terminate = forced or view.now >= deadline
    actions.requeue_at(view.now + _TERMINATED if actions.terminate else deadline)


def _free_gpus(group: Group, pods: Sequence[Pod], now: datetime, actions: BatchActions) -> None:
    """Frees an ended group's GPUs. Argo fails the step if workers end before their launcher."""
    assert group.result is not None and group.ended_at is not None
    live = [pod for pod in pods if pod.is_live]
    patient = group.ended_by_itself and any(pod.is_judged for pod in live)
    for pod in live:
        if spared := (patient or pod.is_over) and now < group.ended_at + WRAP_UP:
            actions.requeue_at(group.ended_at + WRAP_UP)
        _await_end(pod, None if spared else group.result.message, now, actions)


def strays(pods: Iterable[Pod], now: datetime) -> BatchActions:
    """Returns the actions for pods that are still live although their batch is closed."""
    actions = BatchActions()
    for pod in pods:
        _await_end(pod, "Its round is over", now, actions)
    return actions


def _await_end(pod: Pod, why: str | None, now: datetime, actions: BatchActions) -> None:
    if pod.due is None:
        actions.holds_gpus = True
        if why is not None:
            actions.remove.append((pod, why))
        return
    # A deadline cannot end a pod that has no node, or whose network cannot be torn down.
    if why and not (pod.deleted or pod.is_over):
        if not pod.node or now >= pod.due + OVERDUE:
            actions.remove.append((pod, why))
        else:
            actions.requeue_at(pod.due + OVERDUE)
    if now < pod.due + GIVE_UP:
        actions.holds_gpus = True
        actions.requeue_at(pod.due + GIVE_UP)


def _ended(group: Group, index: int, pods: Sequence[Pod], ending: Ending, now: datetime) -> Group:
    def node_name(host: re.Match[str]) -> str:
        rank = int(host[2])
        return group.nodes[rank] if host[1] == str(index) and rank < len(group.nodes) else host[0]

    def named(text: str) -> str:
        """Replaces pod host names, which are all that the judge knows, with node names."""
        return _POD_HOST.sub(node_name, text)

    def member(host: str) -> str:
        """Returns a host's node. With hostNetwork, the host is the node, maybe with a domain."""
        short = {name.partition(".")[0]: name for name in group.nodes}
        name = named(host)
        return name if name in group.nodes else short.get(name.partition(".")[0], name)

    found = ending.result
    change = {"message": named(found.message), "host": found.host and member(found.host)}
    result = found.model_copy(update=change | {"hosts": list(map(member, found.hosts))})
    return group.model_copy(
        update={
            "result": result,
            "culprit": ending.culprit,
            "ended_by_itself": ending.by_itself,
            "started_at": min((p.started for p in pods if p.is_judged and p.started), default=None),
            "ended_at": now,
        }
    )


def _idle_since(view: BatchView, members: Mapping[int, Sequence[Pod]]) -> datetime | None:
    """Returns since when a group without pods has waited, or None if maxConcurrent holds it."""
    groups = view.batch.groups
    active = sum(1 for i, group in enumerate(groups) if group.result is None and members.get(i))
    if 0 < view.category.max_concurrent <= active:
        return None
    moments = [pod.created for pods in members.values() for pod in pods]
    moments += [group.ended_at for group in groups if group.ended_at]
    return max([view.since, *moments])
