"""Keeps a run's records and results in ConfigMaps that its Certification owns."""

import base64
import gzip
import io
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from datetime import datetime

from pydantic import TypeAdapter, ValidationError

from nvcre.api import kinds, names, privacy
from nvcre.api.base import Object, Stored
from nvcre.api.errors import AlreadyExists, Conflict, NotFound
from nvcre.api.records import Assessed, Assessment, Batch, Ledger, Owner, Plan
from nvcre.api.status import CertificationStatus, NodeResult, NodeState
from nvcre.controller.kube.client import Client
from nvcre.controller.tasks import in_bulk
from nvcre.engine import verdict

_PART_BYTES = 900_000
"""A ConfigMap holds 1 MiB. A longer record continues in NAME-1, NAME-2 and so on."""
_RECORD_BYTES = 256 * 2**20
_PARTS = f"{names.GROUP}/parts"
_PLAN, _BATCH, _NODES = "plan.json.gz", "batch.json.gz", "node-results.json.gz"
_ASSESSMENT, _VERDICT = "assessment.json.gz", "status.json.gz"
_BATCH_SUFFIX = "-ledger"
_NODE_RESULTS = TypeAdapter(list[NodeResult], config={"defer_build": True})


class LedgerStore:
    """A batch is written against the version last seen, so a stale writer gets Conflict."""

    def __init__(self, client: Client, owner: Owner) -> None:
        self._client, self._owner = client, owner
        self._plan_name, self._verdict_name = f"{owner.stem}-plan", f"{owner.stem}-verdict"
        self._versions: dict[str, str] = {}
        self._written: dict[str, str] = {}
        self._mask = privacy.Mask(())
        """Once the plan is known, it also has the values that the plan's tests are given."""
        self.is_begun = False
        """Whether the last `load` found a plan or a batch, even an unreadable one."""

    def of_set(self, number: int) -> "LedgerStore":
        """Returns the store of one set of machines. It shares the versions that this one knows."""
        own = copy(self)
        own._owner = self._owner.of_set(number)
        return own

    async def load(self) -> Ledger | None:
        """Reads the ledger, uncached. Returns None if the plan is missing or a record is damaged.

        Raises ValidationError for a record that this release would not write.
        """
        found = await self._list()
        self._versions = {name: c["metadata"]["resourceVersion"] for name, c in found.items()}
        packed = [
            _read_record(found, name, _BATCH) for name in found if name.endswith(_BATCH_SUFFIX)
        ]
        self.is_begun = bool(packed) or self._plan_name in found
        if (plan := _read_record(found, self._plan_name, _PLAN)) is None or not all(packed):
            return None

        ledger = Ledger(Plan.model_validate_json(plan))
        self._mask = privacy.Mask(ledger.plan.withheld())
        if data := _read_record(found, verdict.results_name(self._owner), _NODES):
            ledger.results = _NODE_RESULTS.validate_json(data)
        batches = [Batch.model_validate_json(data) for data in packed if data]
        for own in ledger.each_set:
            store = self.of_set(own.plan.set_number)
            mine = [
                b for b in batches if not ledger.sets or b.workflow.startswith(store._owner.stem)
            ]
            if not all(_fits_plan(batch, own.plan, found) for batch in mine):
                return None
            for index in range(len(own.plan.categories)):
                if data := _read_record(found, store._assessment_name(index), _ASSESSMENT):
                    own.assessments[index] = Assessed.model_validate_json(data).assessment
            # A crash can leave a round without its batch 0. Such a round is planned again.
            sizes = {(b.category, b.round): b.batches for b in mine if b.index == 0}
            for batch in mine:
                if batch.index < sizes.get((batch.category, batch.round), 0):
                    own.put(batch)
        return ledger

    async def confirm(self) -> None:
        """Raises Conflict if a record has changed or gone since this store read or wrote it."""
        found = await self._list()
        for name, version in self._versions.items():
            if name not in found or found[name]["metadata"]["resourceVersion"] != version:
                raise Conflict(f"the ConfigMap {name} was changed or deleted")

    async def adopt(self) -> list[datetime]:
        """Makes the Certification own its restored ConfigMaps. Returns their creation times."""
        owner = self._owner
        listed = self._client.items(kinds.CONFIG_MAP, owner.namespace, labels=owner.selector)
        head: Object = {"apiVersion": "v1", "kind": "ConfigMap"}
        found = [head | item async for item in listed]
        await in_bulk(
            self._client.replace(owned) for item in found if (owned := owner.owning(item)) != item
        )
        return [datetime.fromisoformat(item["metadata"]["creationTimestamp"]) for item in found]

    async def read_verdict(self) -> CertificationStatus | None:
        name = self._verdict_name
        if found := await self._client.get(kinds.CONFIG_MAP, name, self._owner.namespace):
            with suppress(ValidationError):
                data = _read_record({name: found}, name, _VERDICT)
                return CertificationStatus.model_validate_json(data or "")
        return None

    async def write_verdict(self, status: CertificationStatus) -> None:
        """Keeps a copy of the final status, since most backup tools do not restore a status."""
        await self._publish(self._verdict_name, _VERDICT, _json(status), "verdict")

    async def write_plan(self, plan: Plan) -> None:
        self._mask = privacy.Mask(plan.withheld())
        first, *rest = self._config_maps(self._plan_name, "plan", _PLAN, _json(plan))
        for part in rest:
            await self._overwrite(part)
        self._remember_version(await self._client.create(first))

    async def write_batch(self, batch: Batch) -> None:
        name = batch.workflow + _BATCH_SUFFIX
        (config_map,) = self._config_maps(name, "batch", _BATCH, _json(self._mask.record(batch)))
        if name in self._versions:
            config_map["metadata"]["resourceVersion"] = self._versions[name]
        write = self._client.replace if name in self._versions else self._client.create
        self._remember_version(await write(config_map))

    async def write_assessment(self, category: int, assessment: Assessment) -> None:
        data = _json(Assessed(category=category, assessment=assessment))
        await self._publish(self._assessment_name(category), _ASSESSMENT, data, "assessment")

    async def write_log(self, batch: Batch, group: int, text: str) -> str:
        name = f"{batch.workflow}-log-{group}"
        data = {"log": self._mask.text(text)}
        with suppress(AlreadyExists):  # A log that was saved before a crash is as good.
            await self._client.create(self._config_map(name, "log") | {"data": data})
        return name

    async def write_node_lists(
        self, lists: Mapping[tuple[int, NodeState], Sequence[NodeResult]]
    ) -> None:
        """Writes the node lists in the format that NVSentinel and scripts read."""
        for (index, state), nodes in lists.items():
            name = verdict.list_name(self._owner, index, state)
            # A list is emptied when a later category shows that its nodes were not at fault.
            if not (nodes or name in self._versions):
                continue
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

    async def _list(self) -> dict[str, Object]:
        records = f"{self._owner.selector},{names.RECORD} in (plan,batch,assessment,nodes,verdict)"
        listed = self._client.items(kinds.CONFIG_MAP, self._owner.namespace, labels=records)
        return {item["metadata"]["name"]: item async for item in listed}

    def _remember_version(self, written: Object) -> None:
        self._versions[written["metadata"]["name"]] = written["metadata"]["resourceVersion"]

    def _assessment_name(self, category: int) -> str:
        return f"{self._owner.stem}-c{category}-assessment"

    async def _publish(self, name: str, key: str, data: bytes, record: str = "nodes") -> None:
        if self._written.get(name) != (digest := names.digest(data, length=32)):
            for part in reversed(self._config_maps(name, record, key, data)):
                await self._overwrite(part)
            self._written[name] = digest

    async def _overwrite(self, config_map: Object) -> None:
        try:
            self._remember_version(await self._client.create(config_map))
        except AlreadyExists:
            self._remember_version(await self._client.replace(config_map))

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
    """Reads the ConfigMaps that `status.nodeResultsRef` names."""

    async def read(part: str) -> Object:
        if (found := await client.get(kinds.CONFIG_MAP, part, namespace)) is None:
            raise NotFound(f"the ConfigMap {namespace}/{part} does not exist", 404)
        return found

    first = await read(name)
    parts = [first, *[await read(part) for part in _part_names(first)[1:]]]
    return _NODE_RESULTS.validate_json(_unpack(parts, _NODES))


def _json(record: Stored) -> bytes:
    # Defaults are written too, because a later release may have other defaults.
    return record.model_dump_json(exclude_none=True).encode()


def _part_names(first: Object) -> list[str]:
    name, annotations = first["metadata"]["name"], first["metadata"].get("annotations", {})
    parts = min(int(annotations.get(_PARTS, 1)), _RECORD_BYTES // 900_000)
    return [name, *(f"{name}-{number}" for number in range(1, parts))]


def _fits_plan(batch: Batch, plan: Plan, found: Mapping[str, Object]) -> bool:
    nodes = {name for group in batch.groups for name in group.nodes}
    return (
        0 <= batch.category < len(plan.categories)
        and batch.workflow + _BATCH_SUFFIX in found
        and all(group.nodes and (group.result or not batch.closed_at) for group in batch.groups)
        and nodes <= {node.name for node in plan.nodes}
    )


def _read_record(found: Mapping[str, Object], name: str, key: str) -> bytes | None:
    """Returns None if a part is missing, or if the parts come from different writes."""
    with suppress(KeyError, ValueError, gzip.BadGzipFile, zlib.error, EOFError):
        return _unpack([found[part] for part in _part_names(found[name])], key)
    return None


def _unpack(parts: Sequence[Object], key: str) -> bytes:
    packed = b"".join(base64.b64decode(part["binaryData"][key]) for part in parts)
    with gzip.open(io.BytesIO(packed)) as file:
        return file.read(_RECORD_BYTES)
