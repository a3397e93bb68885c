"""Takes one batch from its record to its close: creates its Workflow, and follows its pods."""

import asyncio
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from time import monotonic
from typing import Any

import structlog

from nvcre.api import kinds, names
from nvcre.api.base import Object
from nvcre.api.errors import AlreadyExists, ApiError, Forbidden, Invalid, NotFound
from nvcre.api.kinds import Kind
from nvcre.api.target import Target
from nvcre.catalog.keys import with_ssh_key
from nvcre.controller.kube.client import Client
from nvcre.controller.ledger import LedgerStore
from nvcre.controller.plan import rounds
from nvcre.controller.plan.children import Pod, Workflow, read_pod, read_workflow
from nvcre.controller.plan.objects import Builder
from nvcre.controller.plan.orders import Orders, Stop, View
from nvcre.controller.plan.records import Absence, Batch, Ledger, Owner, Reference
from nvcre.controller.plan.supervision import supervise
from nvcre.controller.plan.survey import together
from nvcre.controller.world import World

LOG_LINES, LOG_BYTES, LOGS_PER_BATCH = 2000, 32 * 1024, 64
_LOG_SECONDS, _MARK_SECONDS = 5, 10
_AT_ONCE = 16
_WARNINGS_EVERY = timedelta(seconds=3)
_CLAIM_POLL, _REFUSED_POLL = timedelta(seconds=0.25), timedelta(seconds=5)

log = structlog.get_logger()


class NameTaken(Exception):
    """Something that the Certification does not own has its Workflow's name."""


async def in_bulk(work: Iterable[Coroutine[Any, Any, object]]) -> None:
    limit = asyncio.Semaphore(_AT_ONCE)

    async def limited(one: Coroutine[Any, Any, object]) -> None:
        try:
            async with limit:
                await one
        finally:
            one.close()

    await together(*map(limited, work))


async def release(client: Client, namespace: str, workflow: str) -> None:
    """Take nvcre's finalizer off, and leave Argo's. Ours is first, as it came with the object."""
    first = {"path": "/metadata/finalizers/0"}
    steps = [first | {"op": "test", "value": names.UNRECORDED}, first | {"op": "remove"}]
    with suppress(NotFound, Invalid):
        await client.edit(kinds.WORKFLOW, workflow, namespace, steps)


@dataclass
class Workflows:
    """The batches of one run. Every step may be repeated after a crash."""

    client: Client
    world: World
    owner: Owner
    target: Target
    ledger: Ledger
    store: LedgerStore
    _made: set[tuple[str, str]] = field(default_factory=set)
    _first_tried: dict[str, datetime] = field(default_factory=dict)
    _released: set[str] = field(default_factory=set)
    _marked: dict[str, float] = field(default_factory=dict)
    _deleted: set[str] = field(default_factory=set)
    _warnings: tuple[datetime | None, Mapping[str, str]] = (None, {})

    async def advance(
        self, batch: Batch, stop: Stop | None, now: datetime, *, new: bool = False
    ) -> Orders:
        """`new` says that the batch was recorded a moment ago, and so has no Workflow."""
        workflow = None if new else await self._find(batch)
        obstacle, retry_at = None, None
        unstarted = workflow is None and not batch.created_at
        if unstarted and not stop and not all(group.result for group in batch.groups):
            try:
                workflow = await self._create(batch)
            except _NotYet as error:
                obstacle, retry_at = error.args[0], now + error.args[1]
        if workflow and not batch.created_at:
            batch = await self._save(batch, created_at=now)
        if workflow and workflow.is_held and workflow.name not in self._released:
            await release(self.client, self.owner.namespace, workflow.name)
            self._released.add(workflow.name)

        orders = await self._decide(batch, workflow, obstacle, stop, now)
        if retry_at:
            orders.not_until(retry_at, now)
        batch = await self._record(batch, orders, workflow, now)
        await self.remove_pods(orders.remove)
        return orders

    async def remove_pods(self, pods: Iterable[tuple[Pod, str]]) -> None:
        await in_bulk(self._remove(pod, why) for pod, why in pods)

    async def remove_volumes(self, category: int) -> None:
        """Checkpoints outlive a round. Even a finished pod keeps its volume, so those go too."""
        batches = self.ledger.batches_of(category)
        claims = {ref.name for b in batches for ref in b.surroundings if _is_volume(ref)}
        pods = (pod for batch in batches for pod in self.world.pods_of(self.owner, batch.workflow))
        doomed = [(kinds.VOLUME_CLAIM, name) for name in claims]
        doomed += [(kinds.POD, pod.name) for pod in pods if claims and not pod.gone]
        await in_bulk(self.client.delete(kind, name, self.owner.namespace) for kind, name in doomed)

    async def record(self, batches: Sequence[Batch]) -> None:
        """Begin a round. Batch 0 goes last, as it makes the round count."""
        for batch in reversed(batches):
            objects = self._builder(batch.category).objects(batch)[:-1] if batch.groups else []
            references = [
                Reference(api_version=o["apiVersion"], kind=o["kind"], name=o["metadata"]["name"])
                for o in objects
            ]
            await self._save(batch, surroundings=references)

    def _builder(self, category: int) -> Builder:
        return Builder(self.owner, category, self.ledger.plan.categories[category])

    async def _save(self, batch: Batch, **change: object) -> Batch:
        batch = batch.model_copy(update=change)
        await self.store.write_batch(batch)
        self.ledger.put(batch)
        return batch

    async def _find(self, batch: Batch) -> Workflow | None:
        """The cache may lag, so absence is confirmed by an uncached read."""
        if cached := self.world.workflows.items.get((self.owner.namespace, batch.workflow)):
            return cached
        found = await self.client.get(kinds.WORKFLOW, batch.workflow, self.owner.namespace)
        workflow = found and read_workflow(found)
        if workflow and workflow.owner != self.owner.uid:
            return None
        return workflow or None

    async def _create(self, batch: Batch) -> Workflow:
        *surroundings, workflow = self._builder(batch.category).objects(batch)
        workflow["metadata"]["finalizers"] = [names.UNRECORDED]
        try:
            await in_bulk(map(self._ensure, surroundings))
            await in_bulk(
                self._await_claim(obj)
                for obj in surroundings
                if Kind.of(obj) == kinds.COMPUTE_DOMAIN
            )
            return read_workflow(await self.client.create(self.owner.owning(workflow)))
        except (Forbidden, Invalid, NotFound) as error:
            raise _NotYet(f"The API server refuses to create it: {error}", _REFUSED_POLL) from None
        except AlreadyExists:
            holder = await self.client.get(kinds.WORKFLOW, batch.workflow, self.owner.namespace)
            if holder is None or read_workflow(holder).owner == self.owner.uid:
                raise
            raise NameTaken(
                f"The Workflow {self.owner.namespace}/{batch.workflow} exists and does not belong "
                f"to the Certification {self.owner.name}. Create the Certification again."
            ) from None

    async def _ensure(self, obj: Object) -> None:
        if (key := (obj["kind"], obj["metadata"]["name"])) not in self._made:
            filled = with_ssh_key(obj) if Kind.of(obj) == kinds.SECRET else obj
            with suppress(AlreadyExists):  # The name holds the Certification's UID, so it is ours.
                await self.client.create(self.owner.owning(filled))
            self._made.add(key)

    async def _await_claim(self, domain: Object) -> None:
        """A pod made before NVIDIA's driver has made its claim template would never start."""
        name = domain["spec"]["channel"]["resourceClaimTemplate"]["name"]
        if (key := ("channel", name)) in self._made:
            return
        if await self.client.get(kinds.CLAIM_TEMPLATE, name, self.owner.namespace) is None:
            message = f"NVIDIA's DRA driver has not made the ResourceClaimTemplate {name}"
            raise _NotYet(message, _CLAIM_POLL)
        self._made.add(key)

    async def _decide(
        self,
        batch: Batch,
        workflow: Workflow | None,
        obstacle: str | None,
        stop: Stop | None,
        now: datetime,
    ) -> Orders:
        category = self.ledger.plan.categories[batch.category]
        view = View(
            batch=batch,
            category=category,
            pods=self.world.pods_of(self.owner, batch.workflow),
            workflow=workflow,
            lost_nodes=self._lost_nodes(batch),
            now=now,
            since=batch.created_at or self._first_tried.setdefault(batch.workflow, now),
            history=self.ledger.rounds(batch.category) if category.recipe.checkpoint else (),
            warnings=self._warnings[1],
            obstacle=obstacle,
            stop=stop,
        )
        orders = supervise(view)
        if orders.wants_warnings:
            orders = supervise(view := replace(view, warnings=await self._pod_warnings(now)))
            orders.not_until(now + _WARNINGS_EVERY, now)
        if batch.created_at and not all(group.ended_by_itself for group in orders.ended.values()):
            # The cache may lag, and what nvcre ends cannot be taken back.
            orders = supervise(replace(view, pods=await self._fresh_pods(batch)))
        return orders

    def _lost_nodes(self, batch: Batch) -> dict[str, Absence]:
        waiting = {name for group in batch.groups if not group.result for name in group.nodes}
        found = {
            node.name: rounds.lost(node, self.world.node(node.name), self.target)
            for node in self.ledger.plan.nodes
            if node.name in waiting
        }
        return {name: absence for name, absence in found.items() if absence}

    async def _fresh_pods(self, batch: Batch) -> list[Pod]:
        known = {pod.uid: pod for pod in self.world.pods_of(self.owner, batch.workflow)}
        pods = {uid: replace(p, gone=True) for uid, p in known.items() if p.deleted or p.is_over}
        labels = f"{self.owner.selector},{names.WORKFLOW}={batch.workflow}"
        async for item in self.client.items(kinds.POD, self.owner.namespace, labels=labels):
            if pod := read_pod(item):
                pods[pod.uid] = replace(pod, created=known.get(pod.uid, pod).created)
        return list(pods.values())

    async def _pod_warnings(self, now: datetime) -> Mapping[str, str]:
        read_at, warnings = self._warnings
        if read_at is None or now >= read_at + _WARNINGS_EVERY:
            fields = "type=Warning,involvedObject.kind=Pod,reason!=FailedScheduling"
            with suppress(Forbidden):
                warnings = {
                    event["involvedObject"].get(
                        "uid"
                    ): f"{event.get('reason')}: {event.get('message', '')[:512]}"
                    async for event in self.client.items(
                        kinds.CORE_EVENT, self.owner.namespace, fields=fields
                    )
                }
            self._warnings = now, warnings
        return warnings

    async def _record(
        self, batch: Batch, orders: Orders, workflow: Workflow | None, now: datetime
    ) -> Batch:
        """Results are written before their pods are removed, and in one write with the close."""
        groups = [orders.ended.get(index, group) for index, group in enumerate(batch.groups)]
        room = LOGS_PER_BATCH - sum(group.log is not None for group in groups)

        async def keep_log(index: int, pod: Pod) -> None:
            if text := await self._tail(pod):
                name = await self.store.write_log(batch, index, text)
                groups[index] = groups[index].model_copy(update={"log": name})

        await in_bulk(keep_log(*item) for item in list(orders.evidence.items())[:room])
        change: dict[str, object] = {"groups": groups} if orders.ended else {}
        if orders.ended:
            pods = self.world.pods_of(self.owner, batch.workflow)
            change["images"] = batch.images | dict(image for pod in pods for image in pod.images)

        if all(group.result for group in groups):
            forced = workflow is not None and not all(group.ended_by_itself for group in groups)
            if forced and workflow and not (workflow.is_over or workflow.is_shut_down):
                batch = await self._save(batch, **change) if change else batch
                await self._terminate(batch)
                orders.not_until(now + _CLAIM_POLL, now)
                return batch
            if not orders.holds_gpus:
                await self._remove_surroundings(batch)
                change["closed_at"] = now
        return await self._save(batch, **change) if change else batch

    async def _tail(self, pod: Pod) -> str:
        """A log is worth a short wait, and never the result."""
        try:
            async with asyncio.timeout(_LOG_SECONDS):
                text = await self.client.log(self.owner.namespace, pod.name, names.MAIN, LOG_LINES)
        except (ApiError, TimeoutError) as error:
            log.warning("log lost", pod=pod.name, error=str(error))
            return ""
        return text.encode()[-LOG_BYTES:].decode(errors="ignore")

    async def _terminate(self, batch: Batch) -> None:
        with suppress(NotFound):
            change = {"spec": {"shutdown": "Terminate"}}
            await self.client.patch(kinds.WORKFLOW, batch.workflow, self.owner.namespace, change)

    async def _remove(self, pod: Pod, why: str) -> None:
        """Argo would create a deleted Pending pod again, so that one is marked as failed first.

        Its kubelet may undo the mark with a status that it had in hand. By then Argo has seen it.
        """
        if pod.uid in self._deleted:
            return
        marked_for = monotonic() - self._marked.setdefault(pod.uid, monotonic())
        if pod.phase != "Pending" or marked_for > _MARK_SECONDS:
            await self.client.delete(kinds.POD, pod.name, self.owner.namespace, uid=pod.uid)
            self._deleted.add(pod.uid)
            return
        change = {"status": {"phase": "Failed", "reason": "EndedByNvcre", "message": why[:256]}}
        with suppress(NotFound):
            await self.client.patch(kinds.POD, pod.name, self.owner.namespace, change, "status")

    async def _remove_surroundings(self, batch: Batch) -> None:
        await in_bulk(
            self.client.delete(Kind(ref.api_version, ref.kind), ref.name, self.owner.namespace)
            for ref in batch.surroundings
            if not _is_volume(ref)
        )
        self._made.clear()
        self._marked.clear()
        self._deleted.clear()


def _is_volume(reference: Reference) -> bool:
    return reference.kind == kinds.VOLUME_CLAIM.name


class _NotYet(Exception):
    """Why the Workflow cannot be created now, and how long to wait."""
