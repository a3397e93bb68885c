"""The controller: its watches, its queue and its reconciler, running together."""

import asyncio

from nvcre.controller.kube.cache import Key
from nvcre.controller.kube.client import Client
from nvcre.controller.marks import Marks
from nvcre.controller.queue import Next, WorkQueue
from nvcre.controller.reconciler import Reconciler
from nvcre.controller.settings import Settings
from nvcre.controller.world import World


class Controller:
    def __init__(self, client: Client, settings: Settings) -> None:
        self.queue: WorkQueue[Key] = WorkQueue(self._reconcile, settings.workers)
        self.world = world = World(client, self.queue.add)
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

    async def _reconcile(self, key: Key, woken: float) -> Next:
        return await self._reconciler.reconcile(key, woken)
