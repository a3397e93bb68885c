"""Has nodes pull an image before the first category that uses it, without holding a GPU."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from nvcre.api import kinds, names
from nvcre.api.base import Object
from nvcre.api.errors import AlreadyExists, Forbidden, Invalid
from nvcre.api.quantities import after
from nvcre.api.records import Owner, Plan
from nvcre.api.text import count, hostlist
from nvcre.catalog.pods import puller
from nvcre.controller.kube.client import Client
from nvcre.controller.model.nodes import Node
from nvcre.controller.tasks import in_bulk
from nvcre.engine.estimate import first_used

LIMIT = timedelta(hours=1)
_PULLING = ("ContainerCreating", "PodInitializing")


@dataclass
class _Wait:
    asked: dict[str, str]
    """The node of each pod that pulls images, by the pod's name. Empty once the wait is over."""
    half_done: datetime | None = None


@dataclass
class Pulls:
    """Only saves time. If a pull fails here, the test's own pod fails too and reports why.

    Nothing is pulled during a test. A kubelet pulls one image at a time by default, so a test's
    pod could wait behind that pull, and the pull would load the disk and network that it measures.
    """

    client: Client
    owner: Owner
    plan: Plan
    look_up: Callable[[str], Node | None]
    _waits: dict[int, _Wait] = field(default_factory=dict)
    """By the index of the category."""

    async def advance(
        self, index: int, nodes: Collection[str], since: datetime, now: datetime
    ) -> tuple[str, datetime] | None:
        """Returns a progress message and when to look again, or None once the category may begin.

        `nodes` are about to run the category, whose turn came at `since`.
        """
        if index not in self._waits:
            self._waits[index] = _Wait(await self._begin(index, nodes))
        wait = self._waits[index]
        if not wait.asked:
            return None
        pulling = {
            node
            async for pod in self.client.items(kinds.POD, self.owner.namespace, labels=self._labels)
            if (node := wait.asked.get(pod["metadata"]["name"])) and self._is_pulling(pod, node)
        }
        done, deadline = len(wait.asked) - len(pulling), since + LIMIT
        if 2 * done >= len(wait.asked):
            # Once half of the nodes have their images, the rest get one more startTimeout.
            wait.half_done = wait.half_done or now
            patience = self.plan.categories[index].start_timeout_seconds
            deadline = min(deadline, after(wait.half_done, patience))
        if not pulling or now >= deadline:
            await self._delete(wait.asked)
            wait.asked = {}
            return None
        message = f"Pulling images: {done} of {count(len(wait.asked), 'node')} done."
        pause = timedelta(seconds=1 + len(wait.asked) / 200)
        return f"{message} Waiting for {hostlist(pulling, 80)}.", now + pause

    async def clear(self) -> None:
        """Deletes the pods that no category waits for, such as those from before a restart."""
        awaited = {name for wait in self._waits.values() for name in wait.asked}
        pods = self.client.items(kinds.POD, self.owner.namespace, labels=self._labels)
        await self._delete({pod["metadata"]["name"] async for pod in pods} - awaited)

    async def stop(self) -> None:
        """Deletes every pod that pulls."""
        self._waits.clear()
        await self.clear()

    async def _delete(self, pods: Collection[str]) -> None:
        await in_bulk(self.client.delete(kinds.POD, name, self.owner.namespace) for name in pods)

    @property
    def _labels(self) -> str:
        return f"{self.owner.selector},{names.PULL}"

    async def _begin(self, index: int, nodes: Collection[str]) -> dict[str, str]:
        """Creates a pod on each node that lacks an image, and returns the pods' nodes."""
        pods, recipe = [], self.plan.categories[index].recipe
        for node in filter(None, map(self.look_up, nodes)):
            new = first_used(self.plan.categories, index, node.name)
            # A node whose kubelet lists no images would always seem to lack them.
            if node.images and (images := list(filter(node.lacks, new))):
                pods.append(self._pod(index, node.name, puller([recipe], images)))

        async def create(pod: Object) -> None:
            with suppress(AlreadyExists, Forbidden, Invalid):
                await self.client.create(pod)

        await in_bulk(map(create, pods))
        return {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in pods}

    def _pod(self, index: int, node: str, spec: Object) -> Object:
        metadata = {
            "name": f"{self.owner.stem}-pull-{names.digest(index, node, length=12)}",
            "namespace": self.owner.namespace,
            "labels": self.owner.labels | {names.PULL: "true"},
        }
        # The pod bypasses the scheduler, so that it preempts nothing.
        body = {"metadata": metadata, "spec": spec | {"nodeName": node}}
        return self.owner.owning({"apiVersion": "v1", "kind": "Pod"} | body)

    def _is_pulling(self, pod: Object, name: str) -> bool:
        node, status = self.look_up(name), pod.get("status", {})
        if node is None or node.not_ready or status.get("phase") in ("Succeeded", "Failed"):
            return False
        waits = [each["state"].get("waiting", {}) for each in status.get("containerStatuses", ())]
        return not waits or any(each.get("reason") in _PULLING for each in waits)
