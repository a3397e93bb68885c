"""Stand-ins for NVIDIA's DRA driver and for a storage driver, and a node's registration."""

import asyncio
from collections.abc import Awaitable, Callable

from nvcre.api import kinds
from nvcre.api.base import Object
from nvcre.controller.kube.cache import Cache
from nvcre.controller.kube.client import Client
from sandbox import names
from sandbox.fleets import channel_slice, kubelet_address
from sandbox.kubelet.node import Node
from sandbox.kubelet.retry import persist
from sandbox.rest import manifest

Write = Callable[[], Awaitable[object]]
CHANNEL_CLASS = "compute-domain-default-channel.nvidia.com"
_WRITERS = 8
_DRA = "resource.k8s.io/v1"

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
            change = {"status": kubelet_address(self._kubelet_port)}
            self._later(
                new.name, lambda: self._client.patch(kinds.NODE, new.name, None, change, "status")
            )
        if _channel(old) != _channel(new):
            self._follow(_channel(old), _channel(new))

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


def _channel(node: Node | None) -> Object | None:
    """The ResourceSlice of a node in an NVLink clique: one channel, so one domain at a time."""
    if node is None or node.clique is None:
        return None
    spec = {
        "driver": "compute-domain.nvidia.com",
        "nodeName": node.name,
        "pool": {"name": node.name, "generation": 1, "resourceSliceCount": 1},
        "devices": [{"name": "channel-0", "attributes": {"type": {"string": "channel"}}}],
    }
    item = manifest(_DRA, "ResourceSlice", channel_slice(node.name), spec=spec)
    item["metadata"]["labels"] = {names.FLEET: node.fleet} if node.fleet else {}
    # A new Node of the same name gets its slice again, as the old one may have been collected.
    item["metadata"]["annotations"] = {f"{names.PREFIX}node-uid": node.uid}
    return item


def _claim_template(domain: Object) -> Object:
    request = {"name": "channel", "exactly": {"deviceClassName": CHANNEL_CLASS}}
    name = domain["spec"]["channel"]["resourceClaimTemplate"]["name"]
    spec = {"spec": {"devices": {"requests": [request]}}}
    return manifest(_DRA, "ResourceClaimTemplate", name, domain["metadata"]["namespace"], spec=spec)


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
