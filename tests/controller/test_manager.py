import asyncio

from nvcre.api import kinds
from nvcre.controller.kube.cache import Cache, key_of
from nvcre.controller.manager import Manager
from nvcre.controller.queue import Requeue
from sandbox.rest import manifest
from tests.controller.lab import eventually


async def test_two_reconcilers_follow_one_watch_each_with_what_it_keeps(lab):
    manager, seen = Manager(workers=2), {0: set(), 1: set()}
    names = Cache(lab.admin, kinds.SECRET, key_of, namespace=lab.namespace)
    chosen = names.view(lambda obj: key_of(obj) if obj["metadata"]["name"] != "b" else None)
    manager.caches.append(names)
    for number, cache in enumerate([names, chosen]):

        async def reconcile(key, woken, number=number, cache=cache):
            seen[number].add((key[1], key in cache.items))
            return Requeue()

        manager.reconcilers.append(reconcile)
        cache.subscribers.append(lambda old, new, number=number: manager.wake(old or new, number))

    async def reaches(*expected):
        async def look():
            return list(seen.values()) == list(expected)

        await eventually(look, str(expected), 20)

    await lab.create(manifest("v1", "Secret", "a", lab.namespace))
    async with asyncio.TaskGroup() as tasks:
        running = tasks.create_task(manager.run())
        await lab.create(manifest("v1", "Secret", "b", lab.namespace))
        await reaches({("a", True), ("b", True)}, {("a", True)})
        await lab.admin.delete(kinds.SECRET, "a", lab.namespace)
        await reaches({("a", True), ("b", True), ("a", False)}, {("a", True), ("a", False)})
        running.cancel()
