"""Keeps a run's records and results in ConfigMaps that its Certification owns."""

import base64
import gzip
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress

from pydantic import TypeAdapter

from nvcre.api import kinds, names
from nvcre.api.base import Object, Stored
from nvcre.api.errors import AlreadyExists, NotFound
from nvcre.api.status import NodeResult, NodeState
from nvcre.controller.kube.client import Client
from nvcre.controller.model.records import Assessed, Assessment, Batch, Ledger, Owner, Plan
from nvcre.controller.results import verdict

_PART_BYTES = 900_000
"""A ConfigMap holds 1 MiB. A longer record goes on in NAME-1, NAME-2 and so on."""
_PARTS = f"{names.GROUP}/parts"
_PLAN, _BATCH, _NODES = "plan.json.gz", "batch.json.gz", "node-results.json.gz"
_ASSESSMENT = "assessment.json.gz"
_NODE_RESULTS = TypeAdapter(list[NodeResult], config={"defer_build": True})


class LedgerStore:
    """A batch is written against the version last seen, so a stale writer gets Conflict."""

    def __init__(self, client: Client, owner: Owner) -> None:
        self._client, self._owner = client, owner
        self._versions: dict[str, str] = {}
        self._written: dict[str, str] = {}

    async def load(self) -> Ledger | None:
        """An uncached read. None if no plan was recorded."""
        selector = f"{self._owner.selector},{names.RECORD} in (plan,batch,assessment,nodes)"
        found = {
            item["metadata"]["name"]: item
            async for item in self._client.items(
                kinds.CONFIG_MAP, self._owner.namespace, labels=selector
            )
        }
        self._versions = {name: c["metadata"]["resourceVersion"] for name, c in found.items()}
        if (plan := _whole(found, self._plan_name, _PLAN)) is None:
            return None

        ledger = Ledger(Plan.model_validate_json(plan))
        for index in range(len(ledger.plan.categories)):
            if data := _whole(found, self._assessment_name(index), _ASSESSMENT):
                ledger.assessments[index] = Assessed.model_validate_json(data).assessment
        if data := _whole(found, verdict.results_name(self._owner), _NODES):
            ledger.results = _NODE_RESULTS.validate_json(data)
        batches = [
            Batch.model_validate_json(_unpack([item], _BATCH))
            for item in found.values()
            if _BATCH in item.get("binaryData", {})
        ]
        # What a crash left of a round whose batch 0 was never written is planned again.
        sizes = {(b.category, b.round): b.batches for b in batches if b.index == 0}
        for batch in batches:
            if batch.index < sizes.get((batch.category, batch.round), 0):
                ledger.put(batch)
        return ledger

    async def write_plan(self, plan: Plan) -> None:
        first, *rest = self._config_maps(self._plan_name, "plan", _PLAN, _json(plan))
        for part in rest:
            await self._overwrite(part)
        await self._client.create(first)

    async def write_batch(self, batch: Batch) -> None:
        name = f"{batch.workflow}-ledger"
        (config_map,) = self._config_maps(name, "batch", _BATCH, _json(batch))
        if name in self._versions:
            config_map["metadata"]["resourceVersion"] = self._versions[name]
        write = self._client.replace if name in self._versions else self._client.create
        self._versions[name] = (await write(config_map))["metadata"]["resourceVersion"]

    async def write_assessment(self, category: int, assessment: Assessment) -> None:
        data = _json(Assessed(category=category, assessment=assessment))
        await self._publish(self._assessment_name(category), _ASSESSMENT, data, "assessment")

    async def write_log(self, batch: Batch, group: int, text: str) -> str:
        name = f"{batch.workflow}-log-{group}"
        with suppress(AlreadyExists):  # What was read before a crash is as good.
            await self._client.create(self._config_map(name, "log") | {"data": {"log": text}})
        return name

    async def write_node_lists(
        self, lists: Mapping[tuple[int, NodeState], Sequence[NodeResult]]
    ) -> None:
        """In the form that NVSentinel and scripts read."""
        for (index, state), nodes in lists.items():
            name = verdict.list_name(self._owner, index, state)
            if state == NodeState.PASSED:
                data = ",".join(node.name for node in nodes).encode()
                await self._publish(name, "succeeded-nodes.csv.gz", data)
            else:
                fields = {"__all__": {"name", "reason", "message"}}
                data = _NODE_RESULTS.dump_json(list(nodes), include=fields)
                await self._publish(name, "failed-nodes.json.gz", data)

    async def write_node_results(self, results: list[NodeResult]) -> str:
        name = verdict.results_name(self._owner)
        await self._publish(name, _NODES, _NODE_RESULTS.dump_json(results, exclude_none=True))
        return name

    @property
    def _plan_name(self) -> str:
        return f"{self._owner.stem}-plan"

    def _assessment_name(self, category: int) -> str:
        return f"{self._owner.stem}-c{category}-assessment"

    async def _publish(self, name: str, key: str, data: bytes, record: str = "nodes") -> None:
        if self._written.get(name) != (digest := names.digest(data, length=32)):
            for part in reversed(self._config_maps(name, record, key, data)):
                await self._overwrite(part)
            self._written[name] = digest

    async def _overwrite(self, config_map: Object) -> None:
        try:
            await self._client.create(config_map)
        except AlreadyExists:
            await self._client.replace(config_map)

    def _config_maps(self, name: str, record: str, key: str, data: bytes) -> list[Object]:
        packed = gzip.compress(data, compresslevel=6, mtime=0)
        chunks = [packed[at : at + _PART_BYTES] for at in range(0, len(packed), _PART_BYTES)]
        parts: list[Object] = [
            self._config_map(f"{name}-{number}" if number else name, record)
            | {"binaryData": {key: base64.b64encode(chunk).decode()}}
            for number, chunk in enumerate(chunks)
        ]
        parts[0]["metadata"]["annotations"] = {_PARTS: str(len(parts))}
        return parts

    def _config_map(self, name: str, record: str) -> Object:
        labels = self._owner.labels | {names.RECORD: record}
        metadata = {"name": name, "namespace": self._owner.namespace, "labels": labels}
        return self._owner.owning({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})


async def read_node_results(client: Client, namespace: str, name: str) -> list[NodeResult]:
    """What `status.nodeResultsRef` refers to."""

    async def read(part: str) -> Object:
        if (found := await client.get(kinds.CONFIG_MAP, part, namespace)) is None:
            raise NotFound(f"the ConfigMap {namespace}/{part} does not exist", 404)
        return found

    first = await read(name)
    parts = [first, *[await read(part) for part in _part_names(first)[1:]]]
    return _NODE_RESULTS.validate_json(_unpack(parts, _NODES))


def _json(record: Stored) -> bytes:
    # Defaults are written too: a later release may have other ones.
    return record.model_dump_json(exclude_none=True).encode()


def _part_names(first: Object | None) -> list[str]:
    if first is None:
        return []
    name, annotations = first["metadata"]["name"], first["metadata"].get("annotations", {})
    return [name, *(f"{name}-{number}" for number in range(1, int(annotations.get(_PARTS, 1))))]


def _whole(found: Mapping[str, Object], name: str, key: str) -> bytes | None:
    """None unless every part is there, and all are of one writing."""
    with suppress(KeyError, gzip.BadGzipFile, zlib.error, EOFError):
        return _unpack([found[part] for part in _part_names(found[name])], key)
    return None


def _unpack(parts: Sequence[Object], key: str) -> bytes:
    return gzip.decompress(b"".join(base64.b64decode(part["binaryData"][key]) for part in parts))
