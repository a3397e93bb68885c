"""Ends a group that hangs once its peers are long done, so that it does not hold up the fleet."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property

from nvcre.api.quantities import after, format_duration
from nvcre.api.reasons import GroupReason
from nvcre.api.records import Group
from nvcre.api.result import Fault, Outcome, Result
from nvcre.api.text import count
from nvcre.checks import check_of
from nvcre.controller.model.children import Pod
from nvcre.controller.supervision.actions import BatchActions, BatchView, Ending

MARGIN = 60
"""The fewest seconds by which a group must outlast its peers."""
_OWN_PATIENCE = {"inventory": 100, "burn-in": 200}
"""These programs name a hung driver or GPU within so many seconds, which says more than this."""
_REMEDY = "Look for a hung GPU or a link that is down."


@dataclass(frozen=True)
class _Peers:
    count: int
    longest: float
    """The seconds that the slowest of them took."""
    done_at: datetime


class Stragglers:
    """Holds a batch's running groups to the groups of their round that have run well."""

    def __init__(self, view: BatchView, groups: Sequence[Group], actions: BatchActions) -> None:
        self._view, self._actions = view, actions
        self._groups = [*groups, *view.rest_of_round]
        self._peers = cache(self._peers_of_size)

    def ending(self, group: Group, pods: Iterable[Pod]) -> Ending | None:
        """Returns a timeout if the group has run for far longer than its peers took."""
        view, recipe = self._view, self._view.category.recipe
        if not (self._are_comparable and (peers := self._peers(len(group.nodes)))):
            return None
        judged = [pod for pod in pods if pod.is_judged]
        # A pod stays Pending while any of its images is being pulled.
        starts = [max(p.started, p.created) for p in judged if p.started and p.phase != "Pending"]
        if len(starts) < max(len(judged), 1 if recipe.launch == "mpi" else len(group.nodes)):
            return None
        margin = max(peers.longest, MARGIN, _OWN_PATIENCE.get(recipe.expectation.tool, 0))
        limit = max(peers.longest, recipe.expected_seconds or 0) + margin
        due = max(after(max(starts), limit), after(peers.done_at, MARGIN))
        if view.now < due:
            self._actions.requeue_at(due)
            return None
        ran = format_duration(round((view.now - max(starts)).total_seconds()))
        others = count(peers.count, "other group" if group.nodes[1:] else "other node")
        took = format_duration(max(1, round(peers.longest)))
        test = recipe.category.partition("/")[2]
        result = Result(
            verdict=Outcome.FAILED,
            reason=GroupReason.JOB_TIMED_OUT,
            message=f"{test} was still running after {ran}, where {others} took {took} at most",
            fault=Fault.FABRIC if group.nodes[1:] else Fault.TOOL,
            remedy=_REMEDY,
        )
        return Ending(result)

    @cached_property
    def _are_comparable(self) -> bool:
        """A restarted group has less left to do, and the rails end a silent node by themselves."""
        recipe = self._view.category.recipe
        return not (recipe.checkpoint or check_of(recipe).per_rail)

    def _peers_of_size(self, size: int) -> _Peers | None:
        """Returns None if too few groups of that size or more are done to stand for the rest."""
        alike = [group for group in self._groups if len(group.nodes) >= size]
        times = [
            (each.started_at, each.ended_at)
            for each in alike
            if each.result and each.result.ran_well and each.started_at and each.ended_at
        ]
        unended = sum(each.result is None for each in alike)
        if len(times) < max(self._view.category.rules.peers, unended + 1):
            return None
        longest = max((end - start).total_seconds() for start, end in times)
        return _Peers(len(times), longest, max(end for _, end in times))
