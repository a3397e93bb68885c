"""The controller: its watches, its queue and its reconciler, running together."""

import asyncio

from nvcre.controller.certification.reconciler import Reconciler
from nvcre.controller.cluster_cache import ClusterCache
from nvcre.controller.kube.cache import Key
from nvcre.controller.kube.client import Client
from nvcre.controller.node_marks.reconciler import Marks
from nvcre.controller.queue import Requeue, WorkQueue
from nvcre.controller.settings import Settings


class Controller:
    def __init__(self, client: Client, settings: Settings) -> None:
        self.queue: WorkQueue[Key] = WorkQueue(self._reconcile, settings.workers)
        self.world = world = ClusterCache(client, self.queue.add)
        self.caches = world.caches
        self._marks = None
        if settings.marks_limit_percent is not None:
            self._marks = Marks(client, world.nodes, client.namespace, settings.marks_limit_percent)
            world.on_node = self._marks.node_changed
        self._reconciler = Reconciler(client, world, settings, self._marks, self.queue.add)

    async def run(self) -> None:
        """Until cancelled. No pass begins before every cache has its first list."""
        async with asyncio.TaskGroup() as tasks:
            for cache in self.caches:
                tasks.create_task(cache.run())
                await cache.synced.wait()
            if self._marks:
                tasks.create_task(self._marks.run())
            tasks.create_task(self.queue.run())

    async def _reconcile(self, key: Key, woken: float) -> Requeue:
        return await self._reconciler.reconcile(key, woken)
