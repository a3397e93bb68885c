"""Watches Nodes and pods, and gives every bound pod a task that plays its life."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from nvcre.api import kinds
from nvcre.api.base import Object
from nvcre.controller.kube.cache import Cache, Key, key_of
from nvcre.controller.kube.client import Client
from sandbox.kubelet.group import Groups
from sandbox.kubelet.node import Node, simulated
from sandbox.kubelet.pod import Pod


class Kubelet:
    def __init__(
        self,
        client: Client,
        tasks: asyncio.TaskGroup,
        on_node_change: Callable[[Node | None, Node | None], None],
    ) -> None:
        self._client, self._tasks, self._on_node_change = client, tasks, on_node_change
        self._groups = Groups()
        self._nodes = Cache(client, kinds.NODE, simulated, self._node_changed)
        bound = Cache(client, kinds.POD, _trim, self._pod_changed, fields="spec.nodeName!=")
        self.caches: list[Cache[Any]] = [self._nodes, bound]
        self.pods: dict[Key, Pod] = {}
        self._lives: defaultdict[str, dict[Pod, asyncio.Task[None]]] = defaultdict(dict)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        self._on_node_change(old, new)
        if old and new and old.fault != new.fault:
            self._groups.forget_crash(new)
        for name in {node.name for node in (old, new) if node}:
            for pod in self._lives[name]:
                pod.wake()

    def _pod_changed(self, old: Object | None, new: Object | None) -> None:
        known = self.pods.get(key_of(old)) if old else None
        if known and new and known.uid == new["metadata"]["uid"]:
            known.update(new)
            return
        if known and old:
            del self.pods[key_of(old)]
            known.lose()
            self._lives[known.node_name].pop(known).cancel()
        if new:
            pod = self.pods[key_of(new)] = Pod(new, self._client, self._nodes.items, self._groups)
            pod.admit(sum(other.gpus_held for other in self._lives[pod.node_name]))
            self._lives[pod.node_name][pod] = self._tasks.create_task(pod.live())


def _trim(pod: Object) -> Object:
    pod["metadata"].pop("managedFields", None)
    return pod
