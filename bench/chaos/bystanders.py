"""What others do in the cluster: they run pods of their own, and restore backups."""

import asyncio
import itertools
import random
from contextlib import suppress

from bench.chaos.faults import Card
from bench.chaos.scenarios import NAMESPACE, Trial
from nvcre.api import kinds
from nvcre.api.base import Object
from nvcre.api.errors import AlreadyExists
from nvcre.controller.kube.client import Client
from sandbox.rest import as_restored, gpu_pod

_numbers = itertools.count()


async def move_in(admin: Client, trial: Trial, node: str) -> None:
    """A pod that wants one of the node's GPUs, and stays until the trial is over."""
    trial.neighbours.append(name := f"neighbour-{next(_numbers)}")
    await admin.create(gpu_pod(name, NAMESPACE, node, 1))


async def move_out(admin: Client, trial: Trial) -> None:
    for name in trial.neighbours:
        await admin.delete(kinds.POD, name, NAMESPACE, grace_seconds=0)


async def back_up(admin: Client, trial: Trial) -> list[Object]:
    """The Certification, and then its ConfigMaps."""
    certification = await admin.get(kinds.CERTIFICATION, trial.name, NAMESPACE)
    assert certification is not None
    head: Object = {"apiVersion": "v1", "kind": "ConfigMap"}
    records = admin.items(kinds.CONFIG_MAP, NAMESPACE, labels=trial.selector)
    return [certification, *[head | item async for item in records]]


async def restore(admin: Client, backup: list[Object], card: Card) -> str:
    """In any order, and half of the time with the status. Returns the new UID."""
    saved, draw = backup[0], random.Random(card.chance)
    where = saved["metadata"]["name"], NAMESPACE
    for item in draw.sample(backup, len(backup)):
        with suppress(AlreadyExists):
            await admin.create(as_restored(item))
        await asyncio.sleep(draw.random() / 5)
        if item is saved and card.skip % 2 and "status" in saved:
            steps = [{"op": "add", "path": "/status", "value": saved["status"]}]
            path = kinds.CERTIFICATION.path(*where, "status")
            await admin.request("PATCH", path, {}, steps, "application/json-patch+json")
    restored = await admin.get(kinds.CERTIFICATION, *where)
    assert restored is not None
    return str(restored["metadata"]["uid"])
