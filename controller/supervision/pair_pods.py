"""Lets supervision watch each pair of the rails by itself, though pairs share their pods."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from nvcre.api.reasons import GroupReason
from nvcre.api.records import Group
from nvcre.api.result import Outcome, Result
from nvcre.controller.model.children import Pod
from nvcre.controller.supervision.actions import BatchActions, no_result
from nvcre.engine import pairings
from nvcre.judge import message

Logged = Mapping[int, Result] | str | None
"""A pod's results by pairing, or why its log has none, or None while that is still being tried."""


class PairPods:
    def __init__(self, groups: Sequence[Group]) -> None:
        self._groups = groups
        self._cells = pairings.cells(groups) if any(group.pairing for group in groups) else []
        self._pairs: dict[tuple[int, int], list[int]] = {}
        """The positions of each pod's pairs, by the pod's cell and rank."""
        for number, cell in enumerate(self._cells):
            ranks = {name: rank for rank, name in enumerate(cell.nodes)}
            for at in cell.groups:
                for name in groups[at].nodes:
                    self._pairs.setdefault((number, ranks[name]), []).append(at)

    def awaited(self, pods: Iterable[Pod]) -> list[Pod]:
        """Returns the pods that have ended, and whose log has the result of an open pair."""
        return [
            pod
            for pod in (pods if self._cells else ())
            if pod.finished and not all(self._groups[at].result for at in self._of(pod))
        ]

    def copies(self, pods: Sequence[Pod], logs: Mapping[str, Logged]) -> Sequence[Pod]:
        """Returns a copy of each pod for each of its pairs. `logs` is by the pod's UID."""
        if not self._cells:
            return pods
        return [self._copy(pod, at, logs.get(pod.uid)) for pod in pods for at in self._of(pod)]

    def spare(self, actions: BatchActions) -> None:
        """Takes back the removal of each pod that has a pair which is still open."""
        if self._cells:
            groups = (actions.ended.get(at, group) for at, group in enumerate(self._groups))
            busy = {name for group in groups if not group.result for name in group.nodes}
            actions.remove = list(
                {
                    pod.uid: (pod, why)
                    for pod, why in actions.remove
                    if self._groups[pod.group].nodes[pod.rank] not in busy
                }.values()
            )

    def _of(self, pod: Pod) -> Sequence[int]:
        return self._pairs.get((pod.group, pod.rank), ())

    def _copy(self, pod: Pod, at: int, logged: Logged) -> Pod:
        pair, node = self._groups[at], self._cells[pod.group].nodes[pod.rank]
        copy = replace(pod, group=at, rank=pair.nodes.index(node))
        if not pod.finished or pair.result:
            return copy
        if logged is None:
            return replace(copy, awaits_log=True)
        if isinstance(logged, str) or (result := logged.get(pair.pairing or 0)) is None:
            return replace(copy, result=_without_log(pod, logged))
        return replace(copy, result=_on_nodes(result, pod.group, self._cells[pod.group].nodes))


def _without_log(pod: Pod, logged: Logged) -> Result:
    """Returns no result, since the termination message does not say which pair it is about."""
    why = logged if isinstance(logged, str) else "the log lacks this pair"
    text = f"The results of the pod {pod.name} could not be read: {why}"
    if (worst := message.decode(pod.termination)) and worst.verdict != Outcome.PASSED:
        text += f". The pod ended with: {worst.message}"
    return no_result(GroupReason.NO_RESULT, text)


def _on_nodes(result: Result, cell: int, nodes: Sequence[str]) -> Result:
    """Returns the result with the names of a cell's nodes in place of its pods' host names."""

    def node_name(host: re.Match[str]) -> str:
        return nodes[int(host[1])] if int(host[1]) < len(nodes) else host[0]

    def named(text: str) -> str:
        return re.sub(rf"(?<![-\w])g{cell}-(\d+)(\.[-\w.]*\w)?(?![-\w])", node_name, text)

    if result.verdict == Outcome.PASSED:
        return result
    parts = [p.model_copy(update={"message": named(p.message)}) for p in result.parts or ()]
    change = {"message": named(result.message), "host": result.host and named(result.host)}
    return result.model_copy(update=change | {"parts": parts or None})
