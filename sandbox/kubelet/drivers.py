"""Stand-ins for a DRA driver, a device plugin and a storage driver, and a node's registration."""

import asyncio
from collections.abc import Awaitable, Callable

from nvcre.api import kinds
from nvcre.api.base import Object
from nvcre.controller.kube.cache import Cache
from nvcre.controller.kube.client import Client
from sandbox import names
from sandbox.fleets import kubelet_address
from sandbox.kubelet import slices
from sandbox.kubelet.node import Node
from sandbox.kubelet.retry import persist
from sandbox.rest import manifest

Write = Callable[[], Awaitable[object]]
CHANNEL_CLASS = "compute-domain-default-channel.nvidia.com"
_WRITERS = 8

_PROVISIONER = ("volume.kubernetes.io/storage-provisioner", f"{names.PREFIX}volumes")


class Drivers:
    def __init__(self, client: Client, tasks: asyncio.TaskGroup, kubelet_port: int) -> None:
        self._client = client
        self._kubelet_port = kubelet_port
        self._queues = [asyncio.Queue[Write]() for _ in range(_WRITERS)]
        for queue in self._queues:
            tasks.create_task(_drain(queue))
        self.caches = [
            Cache(client, kinds.COMPUTE_DOMAIN, _claim_template, self._follow),
            Cache(client, kinds.VOLUME_CLAIM, _volume, self._follow),
        ]

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        if new and new.kubelet_port != self._kubelet_port:
            self._report(new, kubelet_address(self._kubelet_port))
        if new and not new.dra and _missing(new) != _missing(old):
            # A device plugin leaves an unhealthy GPU in the node's capacity.
            self._report(new, {"allocatable": {new.resource: str(len(new.present))}})
        before, after = slices.of(old), slices.of(new)
        for name in before | after:
            if before.get(name) != after.get(name):
                self._follow(before.get(name), after.get(name))

    def _report(self, node: Node, status: Object) -> None:
        change = {"status": status}
        self._later(
            node.name, lambda: self._client.patch(kinds.NODE, node.name, None, change, "status")
        )

    def _follow(self, old: Object | None, new: Object | None) -> None:
        """Make what a watched object calls for, or delete what it no longer does."""
        if new:
            self._later(new["metadata"]["name"], lambda: self._client.apply(new, "sandbox"))
        elif old:
            name, namespace = old["metadata"]["name"], old["metadata"].get("namespace")
            self._later(name, lambda: self._client.delete(kinds.Kind.of(old), name, namespace))

    def _later(self, name: str, write: Write) -> None:
        """Writes to one name keep their order, as when a node is deleted and made again."""
        self._queues[hash(name) % _WRITERS].put_nowait(write)


async def _drain(queue: asyncio.Queue[Write]) -> None:
    while True:
        await persist(await queue.get())


def _missing(node: Node | None) -> int:
    return node.gpus - len(node.present) if node else 0


def _claim_template(domain: Object) -> Object:
    request = {"name": "channel", "exactly": {"deviceClassName": CHANNEL_CLASS}}
    name = domain["spec"]["channel"]["resourceClaimTemplate"]["name"]
    spec = {"spec": {"devices": {"requests": [request]}}}
    namespace = domain["metadata"]["namespace"]
    return manifest(slices.DRA, "ResourceClaimTemplate", name, namespace, spec=spec)


def _volume(claim: Object) -> Object | None:
    metadata = claim["metadata"]
    if _PROVISIONER not in metadata.get("annotations", {}).items():
        return None
    spec = {
        "accessModes": claim["spec"]["accessModes"],
        "capacity": claim["spec"]["resources"]["requests"],
        "storageClassName": claim["spec"]["storageClassName"],
        "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
        "hostPath": {"path": "/never-mounted"},
    }
    return manifest("v1", "PersistentVolume", f"pvc-{metadata['uid']}", spec=spec)
