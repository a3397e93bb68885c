"""Preempts nvcre's own pods where the scheduler would if they held no ResourceClaim.

The scheduler does not know that ending a pod frees its claims, so it leaves a waiting pod waiting.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

import structlog

from nvcre.api import kinds, names
from nvcre.api.base import Object
from nvcre.api.errors import Invalid, NotFound
from nvcre.catalog.network import GPU_CLAIM
from nvcre.controller.admission.usage import holding_of
from nvcre.controller.cluster_cache import ClusterCache
from nvcre.controller.kube.cache import Key
from nvcre.controller.kube.client import Client
from nvcre.controller.model.claims import WaitingPod
from nvcre.controller.queue import Requeue
from nvcre.controller.settings import Clock
from nvcre.controller.tasks import in_bulk

SETTLE = timedelta(seconds=30)
"""How long a freed node is left to a waiting pod. The scheduler backs off for up to 10 s."""
MOST_NODES = 3
"""A pod that has taken none of this many freed nodes waits for something else."""
_REST_SECONDS = 0.5

log = structlog.get_logger()


class Holder(NamedTuple):
    """One of nvcre's pods that holds GPUs, and has a claim for those or for other devices."""

    namespace: str
    name: str
    uid: str
    owner: str
    node: str
    priority: int
    is_leaving: bool

    @classmethod
    def of(cls, pod: Object) -> "Holder | None":
        metadata, spec = pod["metadata"], pod["spec"]
        claims = {each["name"] for each in spec.get("resourceClaims") or ()}
        is_over = pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
        if is_over or not (claims and spec.get("nodeName")):
            return None
        if GPU_CLAIM not in claims and not holding_of(pod).holds_gpus:
            return None
        return cls(
            metadata["namespace"],
            metadata["name"],
            metadata["uid"],
            metadata["labels"][names.CERTIFICATION_UID],
            spec["nodeName"],
            spec.get("priority", 0),
            "deletionTimestamp" in metadata,
        )


@dataclass
class _Nomination:
    """The node that is being freed for a waiting pod."""

    node: str = ""
    gpus: int = 0
    until: datetime | None = None
    tried: set[str] = field(default_factory=set)


class Preemption:
    def __init__(
        self, client: Client, cache: ClusterCache, clock: Clock, wake: Callable[[Key], None]
    ) -> None:
        self._client, self._cache, self._clock, self._wake = client, cache, clock, wake
        self._nominations: dict[str, _Nomination] = {}
        """By the waiting pod's UID."""
        self._holders = cache.pods.view(Holder.of)
        self._holders.subscribers.append(self._holder_changed)
        cache.neighbours.subscribers.append(self._changed)
        cache.nodes.subscribers.append(self._changed)

    async def reconcile(self, _key: Key, _woken: float) -> Requeue:
        now = self._clock()
        await in_bulk(self._preempt(*each) for each in self.victims(now).items())
        ends = (each.until for each in self._nominations.values() if each.until)
        waits = [(end - now).total_seconds() for end in ends if end > now]
        return Requeue(min(waits, default=None), _REST_SECONDS)

    def victims(self, now: datetime) -> dict[Holder, WaitingPod]:
        """Nominates a node for each waiting pod that needs one, and returns the pods to end."""
        waiting = sorted(self._cache.neighbours.waiting(), key=lambda pod: -pod.priority)
        self._nominations = {p.uid: self._nominations.get(p.uid) or _Nomination() for p in waiting}
        holders: dict[str, list[Holder]] = {}
        for holder in self._holders.items.values():
            holders.setdefault(holder.node, []).append(holder)
        promised: dict[str, int] = {}
        for own in self._nominations.values():
            if own.until and now < own.until:
                promised[own.node] = promised.get(own.node, 0) + own.gpus

        victims: dict[Holder, WaitingPod] = {}
        for pod in waiting:
            own = self._nominations[pod.uid]
            if not (own.until and now < own.until):
                # A node that is being freed anyway comes first, as it may have room for this pod.
                nodes = [*promised, *sorted(holders.keys() - promised.keys())]
                outranked = (
                    name
                    for name in (nodes if len(own.tried) < MOST_NODES else ())
                    if name not in own.tried
                    and all(each.priority < pod.priority for each in holders.get(name, ()))
                )
                if not (found := self._first_fit(pod, outranked, promised)):
                    continue
                (own.node, own.gpus), own.until = found, now + SETTLE
                own.tried.add(own.node)
                promised[own.node] = promised.get(own.node, 0) + own.gpus
            # The run's next pod may get the node before the waiting pod does, and must go too.
            for holder in holders.get(own.node, ()):
                if holder.priority < pod.priority:
                    own.until = now + SETTLE
                    if not holder.is_leaving:
                        victims.setdefault(holder, pod)
        return victims

    def _first_fit(
        self, pod: WaitingPod, candidates: Iterable[str], promised: dict[str, int]
    ) -> tuple[str, int] | None:
        """Returns a node that the pod could use but for nvcre's pods, and how many GPUs."""
        for node in filter(None, map(self._cache.node, candidates)):
            if pod.could_use(node):
                others, vendor = self._cache.neighbours.usage(node.name), node.gpus.vendor
                held = sum(driver == vendor.dra.driver for driver, _ in others.claimed)
                held += int(others.amount(vendor.resource)) + promised.get(node.name, 0)
                if (needed := pod.gpus_on(node)) <= node.gpus.usable - held:
                    return node.name, needed
        return None

    async def _preempt(self, holder: Holder, waiter: WaitingPod) -> None:
        """Marks and deletes the pod as the scheduler does, so that its node is not blamed."""
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "PreemptionByNvcre",
            "message": f"the pod {waiter.name} has a higher priority, and waits for the GPUs",
            # Kubernetes withdraws the condition once it is old, which without a time is at once.
            "lastTransitionTime": f"{self._clock():%Y-%m-%dT%H:%M:%SZ}",
        }
        name, namespace, uid = holder.name, holder.namespace, holder.uid
        with suppress(NotFound, Invalid):  # The pod is gone, or another pod has its name.
            await self._client.patch_condition(kinds.POD, name, uid, condition, namespace)
            await self._client.delete(kinds.POD, name, namespace, uid=uid)
            log.info("test pod preempted", pod=name, node=holder.node, waiting=waiter.name)

    def _holder_changed(self, _old: Holder | None, new: Holder | None) -> None:
        if new and self._cache.knows(new.owner):
            self._cache.neighbours.want(new.owner)
        self._changed()

    def _changed(self, *_: object) -> None:
        if self._holders.items:
            self._wake(("", ""))
