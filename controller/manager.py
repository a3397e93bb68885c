"""Runs the caches and, for each kind of resource, its reconciler."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

from nvcre.api import kinds
from nvcre.api.kinds import Kind
from nvcre.controller.certification.reconciler import CertificationReconciler
from nvcre.controller.certification.workflow_annotations import MessageReconciler
from nvcre.controller.cluster_cache import ClusterCache
from nvcre.controller.kube.cache import Key
from nvcre.controller.kube.client import Client
from nvcre.controller.node_marks.reconciler import Marks
from nvcre.controller.policy.reconciler import PolicyReconciler
from nvcre.controller.preemption import Preemption
from nvcre.controller.queue import Requeue, WorkQueue
from nvcre.controller.settings import Settings


class Controller:
    """All reconcilers share one queue, so its workers, probes and metrics cover every kind."""

    def __init__(self, client: Client, settings: Settings) -> None:
        self.queue: WorkQueue[tuple[str, str, str]] = WorkQueue(self._reconcile, settings.workers)
        wake = partial(self.wake, kinds.CERTIFICATION)
        self.cache = cache = ClusterCache(client, wake, settings.clock)
        self.caches = cache.caches
        self.loops: list[Callable[[], Coroutine[Any, Any, None]]] = [self.queue.run]
        self.loops.append(cache.neighbours.run)
        marks = None
        if (limit := settings.marks_limit_percent) is not None:
            marks = Marks(client, cache.nodes, client.namespace, limit, settings.clock)
            cache.nodes.subscribers.append(marks.node_changed)
            self.loops.append(marks.run)
        certifications = CertificationReconciler(client, cache, settings, marks, wake)
        self.certifications = certifications
        messages = MessageReconciler(client, cache.workflows, partial(self.wake, kinds.WORKFLOW))
        self.preemption = Preemption(client, cache, settings.clock, partial(self.wake, kinds.POD))
        self._reconcilers: dict[str, Callable[[Key, float], Awaitable[Requeue]]] = {
            kinds.CERTIFICATION.name: certifications.reconcile,
            kinds.WORKFLOW.name: messages.reconcile,
            kinds.POD.name: self.preemption.reconcile,
        }
        self.marks, self.policies = marks, None
        if settings.policies:
            wake = partial(self.wake, kinds.POLICY)
            self.policies = PolicyReconciler(client, cache, settings, marks, wake)
            self.caches.append(self.policies.policies)
            self._reconcilers[kinds.POLICY.name] = self.policies.reconcile

    def wake(self, kind: Kind, key: Key) -> None:
        self.queue.add((kind.name, *key))

    async def run(self) -> None:
        """Runs until cancelled. Nothing is reconciled before every cache has its first list."""
        async with asyncio.TaskGroup() as tasks:
            for cache in self.caches:
                tasks.create_task(cache.run())
                await cache.synced.wait()
            for loop in self.loops:
                tasks.create_task(loop())

    async def _reconcile(self, queued: tuple[str, str, str], woken: float) -> Requeue:
        return await self._reconcilers[queued[0]](queued[1:], woken)
