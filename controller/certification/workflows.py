"""Runs a batch: records it, creates its Workflow and supporting objects, and follows its pods."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from nvcre.api import kinds, names
from nvcre.api.base import Object
from nvcre.api.errors import AlreadyExists, Forbidden, Invalid, NotFound
from nvcre.api.kinds import Kind
from nvcre.api.records import Assessment, Batch, Exclusion, Group, Ledger, Owner, Reference
from nvcre.api.target import Target
from nvcre.catalog.supporting_objects import with_ssh_key
from nvcre.controller.admission import fitness
from nvcre.controller.admission.builder import Builder
from nvcre.controller.certification import workflow_annotations
from nvcre.controller.certification.pods import LOGS_EVERY, WARNINGS_EVERY, Pods
from nvcre.controller.cluster_cache import ClusterCache
from nvcre.controller.kube.client import Client
from nvcre.controller.ledger import LedgerStore
from nvcre.controller.model.children import Pod, Workflow, read_workflow
from nvcre.controller.supervision.actions import BatchActions, BatchView, no_result
from nvcre.controller.supervision.pair_pods import PairPods
from nvcre.controller.supervision.supervise import supervise
from nvcre.controller.tasks import in_bulk
from nvcre.engine.verdict import Stop

LOGS_PER_BATCH = 64
_VOLUME = kinds.VOLUME_CLAIM.name
_CLAIM_POLL, _REFUSED_POLL = timedelta(seconds=0.25), timedelta(seconds=5)


class NameTaken(Exception):
    """Something that the Certification does not own has its Workflow's name."""


async def release(client: Client, namespace: str, workflow: str) -> None:
    """Removes nvcre's finalizer and leaves Argo's. nvcre's is first, as it was set at creation.

    It also clears `managedFields`, which the API server then stops keeping. They would list every
    field of every step, and take half of the 1 MiB that Argo allows a Workflow.
    """
    first: Object = {"path": "/metadata/finalizers/0"}
    steps = [
        first | {"op": "test", "value": names.UNRECORDED},
        first | {"op": "remove"},
        {"op": "add", "path": "/metadata/managedFields", "value": [{}]},
    ]
    with suppress(NotFound, Invalid):
        await client.edit(kinds.WORKFLOW, workflow, namespace, steps)


def ended_by(stop: Stop, batch: Batch, now: datetime) -> dict[int, Group]:
    """Returns the groups that have no result, ended by the stop, by their index."""
    cut = {"result": no_result(*stop), "ended_at": now}
    return {i: g.model_copy(update=cut) for i, g in enumerate(batch.groups) if not g.result}


@dataclass
class Workflows:
    """The batches of one run. Every step may be repeated after a crash."""

    client: Client
    cache: ClusterCache
    owner: Owner
    target: Target
    ledger: Ledger
    store: LedgerStore
    _built: dict[str, list[Object]] = field(default_factory=dict)
    _first_tried: dict[str, datetime] = field(default_factory=dict)
    _released: set[str] = field(default_factory=set)
    _existing: set[tuple[str, str]] = field(default_factory=set)
    """The kind and name of each supporting object that is known to exist."""

    def __post_init__(self) -> None:
        self.pods = Pods(self.client, self.owner)

    async def advance(
        self, batch: Batch, stop: Stop | None, now: datetime, *, new: bool = False
    ) -> BatchActions:
        """`new` says that the batch was recorded a moment ago, and so has no Workflow."""
        if new and batch.index == 0:  # The round has had no pod that could have been missed.
            self.pods.lists_checked = self.cache.pods.lists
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
            self._built.pop(batch.workflow, None)
        if workflow and workflow.is_held and workflow.name not in self._released:
            await self._bind_scripts(workflow)
            await release(self.client, self.owner.namespace, workflow.name)
            self._released.add(workflow.name)

        actions = await self._decide(batch, workflow, obstacle, stop, now)
        if retry_at:
            actions.requeue_at(retry_at)
        await self._record(batch, actions, now)
        if actions.terminate:
            with suppress(NotFound):
                change = {"spec": {"shutdown": "Terminate"}}
                await self.client.patch(
                    kinds.WORKFLOW, batch.workflow, self.owner.namespace, change
                )
        await self.pods.remove(actions.remove)
        return actions

    async def close(self, batch: Batch, stop: Stop, now: datetime) -> None:
        """Closes a batch whose Workflow and pods are gone."""
        await self._record(batch, BatchActions(ended_by(stop, batch, now), close=True), now)

    async def conclude(self, category: int, assessment: Assessment) -> None:
        """Saves the logs of slow groups, which are known only once their peers have run."""
        if not assessment.failed:
            return
        for batch in self.ledger.batches_of(category):
            slow = {
                at for at, name in enumerate(batch.named_groups()) if name in assessment.outliers
            }
            actions = BatchActions()
            pods = self.cache.pods_of(self.owner, batch.workflow)
            for pod in PairPods(batch.groups).copies(pods, {}):
                if pod.group in slow and pod.is_judged and not batch.groups[pod.group].log:
                    # In a training group, the last pod logs the steps.
                    known = actions.log_pods.get(pod.group, pod)
                    actions.log_pods[pod.group] = max(known, pod, key=lambda each: each.rank)
            if actions.log_pods:
                await self._save(batch, groups=await self._with_logs(batch, actions))
            await workflow_annotations.annotate(
                self.client, self.owner.namespace, batch, assessment
            )

    async def remove_volumes(self, category: int) -> None:
        """Deletes a category's checkpoint volumes, and the finished pods that would keep them."""
        batches = self.ledger.batches_of(category)
        claims = {ref.name for b in batches for ref in b.supporting_objects if ref.kind == _VOLUME}
        pods = (pod for batch in batches for pod in self.cache.pods_of(self.owner, batch.workflow))
        unwanted = [(kinds.VOLUME_CLAIM, name) for name in claims]
        unwanted += [(kinds.POD, pod.name) for pod in pods if claims and not pod.gone]
        await in_bulk(
            self.client.delete(kind, name, self.owner.namespace) for kind, name in unwanted
        )

    async def record(self, batches: Sequence[Batch]) -> None:
        """Records a round. Batch 0 is written last, since a round without it does not count."""
        for batch in reversed(batches):
            objects = self._objects(batch)[:-1] if batch.groups else []
            references = [
                Reference(api_version=o["apiVersion"], kind=o["kind"], name=o["metadata"]["name"])
                for o in objects
            ]
            await self._save(batch, supporting_objects=references)

    def _objects(self, batch: Batch) -> list[Object]:
        if batch.workflow not in self._built:
            category = self.ledger.plan.categories[batch.category]
            builder = Builder(self.owner, batch.category, category)
            self._built[batch.workflow] = builder.objects(batch)
        return self._built[batch.workflow]

    async def _save(self, batch: Batch, **change: object) -> Batch:
        batch = batch.model_copy(update=change)
        await self.store.write_batch(batch)
        self.ledger.put(batch)
        return batch

    async def _find(self, batch: Batch) -> Workflow | None:
        """Returns the batch's Workflow. The cache may lag, so an uncached read confirms absence."""
        if cached := self.cache.workflows.items.get((self.owner.namespace, batch.workflow)):
            return cached
        found = await self.client.get(kinds.WORKFLOW, batch.workflow, self.owner.namespace)
        workflow = read_workflow(found) if found else None
        return workflow if workflow and workflow.owner == self.owner.uid else None

    async def _create(self, batch: Batch) -> Workflow:
        *others, workflow = self._objects(batch)
        workflow["metadata"]["finalizers"] = [names.UNRECORDED]
        try:
            await in_bulk(map(self._ensure, others))
            await in_bulk(self._find_claim(o) for o in others if Kind.of(o) == kinds.COMPUTE_DOMAIN)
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

    async def _bind_scripts(self, workflow: Workflow) -> None:
        """Lets the pods' ConfigMap be deleted with the Workflow.

        An Argo that has not seen that deletion yet makes the deleted pods again. Without the
        ConfigMap, they cannot start.
        """
        kind = {"apiVersion": kinds.WORKFLOW.api_version, "kind": kinds.WORKFLOW.name}
        owners = [kind | {"name": workflow.name, "uid": workflow.uid}]
        change = {"metadata": {"ownerReferences": owners}}
        with suppress(NotFound, Forbidden):
            await self.client.patch(kinds.CONFIG_MAP, workflow.name, self.owner.namespace, change)

    async def _ensure(self, obj: Object) -> None:
        if (key := (obj["kind"], obj["metadata"]["name"])) not in self._existing:
            filled = with_ssh_key(obj) if Kind.of(obj) == kinds.SECRET else obj
            with suppress(AlreadyExists):  # The name holds the Certification's UID, so it is ours.
                await self.client.create(self.owner.owning(filled))
            self._existing.add(key)

    async def _find_claim(self, domain: Object) -> None:
        """Raises _NotYet until the claim template exists. A pod made earlier would never start."""
        name = domain["spec"]["channel"]["resourceClaimTemplate"]["name"]
        if (key := ("channel", name)) in self._existing:
            return
        for kind in kinds.CLAIM_TEMPLATES:
            if await self.client.get(kind, name, self.owner.namespace):
                self._existing.add(key)
                return
        message = f"NVIDIA's DRA driver has not made the ResourceClaimTemplate {name}"
        raise _NotYet(message, _CLAIM_POLL)

    async def _decide(
        self,
        batch: Batch,
        workflow: Workflow | None,
        obstacle: str | None,
        stop: Stop | None,
        now: datetime,
    ) -> BatchActions:
        category = self.ledger.plan.categories[batch.category]
        while self.pods.lists_checked != (lists := self.cache.pods.lists):
            await self.pods.catch_up(lists)
        pairs = PairPods(batch.groups)

        async def for_groups(pods: Sequence[Pod]) -> Sequence[Pod]:
            await self.pods.read_results(pairs.awaited(pods), now)
            return pairs.copies(self.pods.with_replacements(pods), self.pods.logged)

        view = BatchView(
            batch=batch,
            category=category,
            pods=await for_groups(self.cache.pods_of(self.owner, batch.workflow)),
            workflow=workflow,
            lost_nodes=self._lost_nodes(batch),
            now=now,
            since=batch.created_at or self._first_tried.setdefault(batch.workflow, now),
            history=self.ledger.rounds(batch.category) if category.recipe.checkpoint else (),
            rest_of_round=[
                group
                for other in self.ledger.batches_of(batch.category)
                if other.round == batch.round and other.index != batch.index
                for group in other.groups
            ],
            warnings=self.pods.warnings,
            obstacle=obstacle,
            stop=stop,
            taken=lambda name: fitness.taken(
                self.cache.node(name), category.recipe, self.cache.neighbours.usage(name)
            ),
        )
        actions = supervise(view)
        if actions.wants_warnings:
            actions = supervise(view := replace(view, warnings=await self.pods.read_warnings(now)))
        if batch.created_at and not all(group.ended_by_itself for group in actions.ended.values()):
            # Ending a group cannot be undone, so decide again from uncached pods.
            cached = self.cache.pods_of(self.owner, batch.workflow)
            fresh = await self.pods.fresh(batch.workflow, cached)
            actions = supervise(view := replace(view, pods=await for_groups(fresh)))
        pairs.spare(actions)
        if any(pod.awaits_log for pod in view.pods):
            actions.requeue_at(now + LOGS_EVERY)
        if actions.wants_warnings:
            actions.requeue_at(now + WARNINGS_EVERY)
        return actions

    def _lost_nodes(self, batch: Batch) -> dict[str, Exclusion]:
        waiting = {name for group in batch.groups if not group.result for name in group.nodes}
        found = {
            node.name: fitness.lost(node, self.cache.node(node.name), self.target)
            for node in self.ledger.plan.nodes
            if node.name in waiting
        }
        return {name: exclusion for name, exclusion in found.items() if exclusion}

    async def _record(self, batch: Batch, actions: BatchActions, now: datetime) -> None:
        """Writes new results, and closes the batch in the same write, before any pod is removed."""
        change: dict[str, object] = {}
        if actions.ended:
            pods = self.cache.pods_of(self.owner, batch.workflow)
            change["images"] = batch.images | dict(image for pod in pods for image in pod.images)
            change["left"] = batch.left | actions.left
            change["groups"] = await self._with_logs(batch, actions)
        if actions.close:
            await in_bulk(
                self.client.delete(Kind(ref.api_version, ref.kind), ref.name, self.owner.namespace)
                for ref in batch.supporting_objects
                if ref.kind != _VOLUME  # A volume's checkpoints outlive the round.
            )
            self._existing.clear()
            self.pods.forget(self.cache.pods_of(self.owner, batch.workflow))
            change["closed_at"] = now
        if change:
            batch = await self._save(batch, **change)
        if actions.close:
            await workflow_annotations.annotate(self.client, self.owner.namespace, batch)

    async def _with_logs(self, batch: Batch, actions: BatchActions) -> list[Group]:
        groups = [actions.ended.get(index, group) for index, group in enumerate(batch.groups)]
        room = LOGS_PER_BATCH - sum(group.log is not None for group in groups)

        async def keep_log(index: int, pod: Pod) -> None:
            if text := await self.pods.tail(pod):
                name = await self.store.write_log(batch, index, text)
                groups[index] = groups[index].model_copy(update={"log": name})

        await in_bulk(keep_log(*item) for item in list(actions.log_pods.items())[:room])
        return groups


class _NotYet(Exception):
    """Holds why the Workflow cannot be created yet, and how long to wait."""
