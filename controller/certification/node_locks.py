"""Certifications that share a node run one after another, oldest first."""

from collections.abc import Callable, Collection
from contextlib import suppress

from pydantic import ValidationError

from nvcre.api.base import Object
from nvcre.api.records import Owner, Plan
from nvcre.api.target import Target
from nvcre.api.text import listing
from nvcre.controller.admission import targets
from nvcre.controller.admission.planner import Admission
from nvcre.controller.cluster_cache import ClusterCache, has_finalizer
from nvcre.controller.kube.cache import Key
from nvcre.controller.model.nodes import Node


class NodeLocks:
    """No method awaits, so two admissions cannot both find the same node free."""

    def __init__(self, cache: ClusterCache, wake: Callable[[Key], None]) -> None:
        self._cache, self._wake = cache, wake
        self._claims: dict[str, set[str]] = {}
        self._waiting: dict[Owner, set[str]] = {}

    def take(self, owner: Owner, nodes: set[str]) -> str | None:
        """Claims the nodes, or returns a message that names the Certification to wait for."""
        if blocker := self._blocker(owner, nodes):
            self.release(owner.uid)
            self._waiting[owner] = nodes
        else:
            self.resume(owner, nodes)
        return blocker

    def still_waiting(self, owner: Owner) -> str | None:
        return self._blocker(owner, self._waiting[owner]) if owner in self._waiting else None

    def resume(self, owner: Owner, nodes: set[str]) -> None:
        self.release(owner.uid)
        self._claims[owner.uid] = nodes

    def release(self, uid: str) -> None:
        self._claims.pop(uid, None)
        self._waiting = {owner: n for owner, n in self._waiting.items() if owner.uid != uid}
        for owner in self._waiting:
            self._wake((owner.namespace, owner.name))

    def _blocker(self, owner: Owner, nodes: set[str]) -> str | None:
        older = True
        for certification in self._cache.unfinished():
            other = Owner.of(certification)
            older = older and other != owner
            ahead = older or other.uid in self._claims or has_finalizer(certification)
            if other == owner or not ahead:
                continue
            if shared := nodes & self._nodes_of(other, certification):
                return (
                    f"Waiting for the Certification {other.namespace}/{other.name}, which also "
                    f"uses {listing(shared, 3)}. To go first, cancel or delete that one."
                )
        return None

    def _nodes_of(self, owner: Owner, certification: Object) -> set[str]:
        """Returns the other run's nodes: until it is planned, all that its target selects."""
        if (known := self._claims.get(owner.uid) or self._waiting.get(owner)) is not None:
            return known
        with suppress(ValidationError):
            target = Target.stored(certification["spec"]["target"])
            return {node.name for node in targets.select(target, self._cache.nodes.items.values())}
        return set()


def nodes_used(plan: Plan) -> set[str]:
    return {
        node.name
        for own in plan.each_set
        for node in own.nodes
        if any(node.name not in category.excluded for category in own.categories)
    }


def nodes_needed(admission: Admission, target: Target, nodes: Collection[Node]) -> set[str] | None:
    """Returns the nodes to wait for, or None if waiting could not prevent a refusal."""
    if admission.plan:
        return nodes_used(admission.plan)
    if admission.preflight.only_quota:
        return {node.name for node in targets.select(target, nodes)}
    return None
