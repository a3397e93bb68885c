"""The record of node marks: ConfigMaps that nothing owns, with a key for each node."""

from collections import defaultdict
from collections.abc import Mapping

import structlog
from pydantic import ValidationError

from nvcre.api import kinds, names
from nvcre.api.base import Object
from nvcre.controller.kube.client import Client
from nvcre.controller.node_marks.rules import Mark

_SHARDS = 32
"""A ConfigMap holds 1 MiB, or about 2,000 nodes. Changing this would lose records."""
_LABELS = {names.MANAGED_BY: "nvcre", names.RECORD: "node-marks"}

log = structlog.get_logger()


class MarkStore:
    def __init__(self, client: Client, namespace: str) -> None:
        self._client, self._namespace = client, namespace
        self._shards: dict[str, Object] = {}
        self._marks: dict[str, Mark] | None = None

    async def read(self, *, fresh: bool = False) -> Mapping[str, Mark]:
        """By node name. The API server is asked once, and again after a failed write."""
        if self._marks is None or fresh:
            selector = ",".join(f"{key}={value}" for key, value in _LABELS.items())
            listed = self._client.items(kinds.CONFIG_MAP, self._namespace, labels=selector)
            self._shards = {shard["metadata"]["name"]: shard async for shard in listed}
            self._marks = {
                node: mark
                for shard in self._shards.values()
                for node, text in shard.get("data", {}).items()
                if (mark := _parse(node, text))
            }
        return self._marks

    async def write(self, changes: Mapping[str, Mark | None]) -> None:
        """None forgets a node."""
        by_shard: defaultdict[str, dict[str, Mark | None]] = defaultdict(dict)
        for node, mark in changes.items():
            by_shard[f"nvcre-node-marks-{int(names.digest(node), 16) % _SHARDS:02}"][node] = mark
        marks = {**await self.read(), **changes}
        self._marks = None
        for name, part in by_shard.items():
            await self._write_shard(name, part)
        self._marks = {node: mark for node, mark in marks.items() if mark}

    async def _write_shard(self, name: str, changes: Mapping[str, Mark | None]) -> None:
        old = self._shards.get(name, {})
        data = {node: text for node, text in old.get("data", {}).items() if node not in changes}
        data |= {node: m.model_dump_json(exclude_defaults=True) for node, m in changes.items() if m}
        new = {"name": name, "namespace": self._namespace, "labels": _LABELS}
        metadata = old.get("metadata", new)
        shard = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
        self._shards[name] = await (self._client.replace if old else self._client.create)(shard)


def _parse(node: str, text: str) -> Mark | None:
    try:
        return Mark.model_validate_json(text)
    except ValidationError:
        log.warning("unreadable node mark ignored", node=node)
        return None
