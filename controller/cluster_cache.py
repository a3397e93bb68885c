"""The controller's caches: unfinished Certifications, their children, nodes and other GPU pods."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import Any, TypeVar

from tenacity import RetryCallState

from nvcre.api import kinds, names
from nvcre.api.base import Object
from nvcre.api.conditions import is_finished
from nvcre.api.errors import Forbidden, Unavailable
from nvcre.api.records import Owner
from nvcre.controller.admission.usage import PLACED, Holding, Usage, holding_of
from nvcre.controller.kube.cache import Cache, Key, key_of
from nvcre.controller.kube.client import Client
from nvcre.controller.model.children import Pod, Workflow, read_pod, read_workflow
from nvcre.controller.model.claims import ResourceClaim, WaitingPod
from nvcre.controller.model.nodes import Node
from nvcre.controller.model.slices import Slice
from nvcre.controller.settings import Clock, utc_now
from nvcre.engine.verdict import results_name

_OURS = f"{names.MANAGED_BY}=nvcre,{names.CERTIFICATION_UID}"
_OTHERS = f"!{names.CERTIFICATION_UID}"
_LIST_SECONDS = 10
_T = TypeVar("_T")


def has_finalizer(certification: Object) -> bool:
    """The finalizer is set before the first child is created, and stays until no pod runs."""
    return names.FINALIZER in certification["metadata"].get("finalizers", ())


def is_stamped(certification: Object) -> bool:
    stamp = certification["metadata"].get("annotations", {}).get(names.RUN)
    return bool(stamp == Owner.of(certification).stamp)


def has_foreign_status(certification: Object) -> bool:
    """Returns whether the status refers to the results of a run with another UID."""
    return _results(certification) not in (None, results_name(Owner.of(certification)))


def is_restored(certification: Object) -> bool:
    return bool(Owner.of(certification).restored_as) or has_foreign_status(certification)


def _results(certification: Object) -> str | None:
    name: str | None = certification.get("status", {}).get("nodeResultsRef", {}).get("name")
    return name


class _DraCache(Cache[_T]):
    """A cluster may lack DRA, or deny it to the controller. Admission says so where it matters."""

    def _failed(self, state: RetryCallState) -> None:
        if state.outcome and isinstance(state.outcome.exception(), Forbidden):
            self._version = None  # With the right to list but not to watch, it lists again.
            self.synced.set()
        else:
            super()._failed(state)


class NodeCache(Cache[Node]):
    """Keeps each Node with the devices of its ResourceSlices. A slice's change is its Node's."""

    def __init__(
        self, client: Client, on_change: Callable[[Node | None, Node | None], None]
    ) -> None:
        super().__init__(client, kinds.NODE, Node.of, on_change)
        self.slices = _DraCache(
            client, kinds.RESOURCE_SLICE, Slice.of, self._slice_changed, optional=True
        )
        self.has_devices = asyncio.Event()
        """Set once any node has had a slice."""
        self._published: dict[str, tuple[Slice, ...]] = {}

    def _store(self, key: Key, new: Node | None) -> None:
        super()._store(key, new and new.with_slices(self._published.get(new.name, ())))

    def _slice_changed(self, old: Slice | None, new: Slice | None) -> None:
        self.has_devices.set()
        if old:
            rest = tuple(s for s in self._published.pop(old.node, ()) if s.name != old.name)
            self._published |= {old.node: rest} if rest else {}
        if new:
            self._published[new.node] = (*self._published.get(new.node, ()), new)
        for key in {("", each.node) for each in (old, new) if each} & self.items.keys():
            self._store(key, self.items[key])


class ClusterCache:
    """Calls `wake` with the key of each Certification that a change concerns."""

    def __init__(self, client: Client, wake: Callable[[Key], None], clock: Clock = utc_now) -> None:
        self._wake, self._clock = wake, clock
        self._keys: dict[str, Key] = {}
        """The keys of unfinished Certifications, by UID."""
        self._followed: dict[str, Collection[str]] = {}
        """The nodes of each Certification that has a plan, by UID."""
        self._pods: dict[str, dict[str, dict[str, Pod]]] = {}
        """By Certification, Workflow and UID. A deleted pod stays, as Argo may reuse its name."""
        self.release_subscribers: list[Callable[[str], None]] = []
        """Each is called with the UID of a Certification that has finished or is gone."""
        self.certifications = Cache(client, kinds.CERTIFICATION, _trim, self._certification_changed)
        self.nodes = NodeCache(client, self._node_changed)
        self.pods = Cache(client, kinds.POD, self._trim_pod, self._pod_changed, labels=_OURS)
        self.workflows = Cache(
            client, kinds.WORKFLOW, self._trim_workflow, self._changed, labels=_OURS, optional=True
        )
        self.neighbours = Neighbours(client, self._wake_unplaced, self.nodes.has_devices)
        self.release_subscribers.append(self.neighbours.release)

    @property
    def caches(self) -> list[Cache[Any]]:
        """Certifications come first, because a child is kept only once its owner is known."""
        return [self.certifications, self.nodes.slices, self.nodes, self.pods, self.workflows]

    def follow(self, uid: str, nodes: Collection[str]) -> None:
        """From now on, only a change to one of these nodes wakes the Certification."""
        if uid in self._keys:
            self._followed[uid] = nodes

    def node(self, name: str) -> Node | None:
        return self.nodes.items.get(("", name))

    def pods_of(self, owner: Owner, workflow: str | None = None) -> list[Pod]:
        by_workflow = self._pods.get(owner.uid, {})
        chosen = by_workflow.values() if workflow is None else [by_workflow.get(workflow, {})]
        return [pod for pods in chosen for pod in pods.values()]

    def workflows_of(self, owner: Owner) -> set[str]:
        return {each.name for each in self.workflows.items.values() if each.owner == owner.uid}

    def unfinished(self) -> Iterable[Object]:
        """Returns them oldest first, and within one second in the order that they were seen."""
        found = (self.certifications.items[key] for key in self._keys.values())
        return sorted(found, key=lambda item: item["metadata"]["creationTimestamp"])

    def knows(self, uid: str) -> bool:
        return uid in self._keys

    def _certification_changed(self, old: Object | None, new: Object | None) -> None:
        active = new and (has_finalizer(new) or not is_finished(new)) and not is_restored(new)
        uid = new["metadata"]["uid"] if new and active else None
        if old and old["metadata"]["uid"] != uid:
            self._forget(old["metadata"]["uid"])
        if new and uid:
            self._keys[uid] = key_of(new)
        self._wake(key_of(new or old or {}))

    def _forget(self, uid: str) -> None:
        if (key := self._keys.pop(uid, None)) is None:
            return
        self._followed.pop(uid, None)
        for subscriber in self.release_subscribers:
            subscriber(uid)
        for pods in self._pods.pop(uid, {}).values():
            for pod in pods.values():
                self.pods.items.pop((key[0], pod.name), None)
        for old in [k for k, workflow in self.workflows.items.items() if workflow.owner == uid]:
            del self.workflows.items[old]

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if (node := new or old) is None:
            return
        has_gpus = node.has_gpus or (old is not None and old.has_gpus)
        for uid, key in self._keys.items():
            if node.name in self._followed[uid] if uid in self._followed else has_gpus:
                self._wake(key)

    def _wake_unplaced(self) -> None:
        for uid, by_workflow in self._pods.items():
            if any(
                p.is_live and not p.node for each in by_workflow.values() for p in each.values()
            ):
                self._wake(self._keys[uid])

    def _trim_pod(self, obj: Object) -> Pod | None:
        pod = read_pod(obj)
        return pod if pod and pod.owner in self._keys else None

    def _trim_workflow(self, obj: Object) -> Workflow | None:
        workflow = read_workflow(obj)
        return workflow if workflow.owner in self._keys else None

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pod, now = new or old, self._clock()
        if old and new and old.uid != new.uid:  # A fresh list can miss the old pod's deletion.
            self._pod_changed(old, None)
        if pod is None or pod.owner not in self._keys:
            return
        pods = self._pods.setdefault(pod.owner, defaultdict(dict))[pod.workflow]
        if new is None:
            pod = replace(pod, gone=True, deleted=pod.deleted or now)
        elif known := pods.get(pod.uid):
            pod = replace(pod, created=now if known.gated else known.created)
        pods[pod.uid] = pod
        self._wake(self._keys[pod.owner])

    def _changed(self, old: Workflow | None, new: Workflow | None) -> None:
        workflow = new or old
        if workflow and workflow.owner in self._keys:
            self._wake(self._keys[workflow.owner])


def _trim(certification: Object) -> Object | None:
    """Drops a finished Certification, unless it has a finalizer, a TTL or a restore to handle."""
    needed = has_finalizer(certification) or "ttlAfterFinished" in certification["spec"]
    unstamped = _results(certification) and not is_stamped(certification)
    if is_finished(certification) and not (needed or unstamped or is_restored(certification)):
        return None
    certification["metadata"].pop("managedFields", None)
    return certification


class Neighbours:
    """Watches other people's pods and claims, but only while a run or policy needs them."""

    def __init__(
        self, client: Client, on_change: Callable[[], None], has_devices: asyncio.Event
    ) -> None:
        self._client, self.subscribers, self._has_devices = client, [on_change], has_devices
        self._users: set[str] = set()
        self._users_changed = asyncio.Event()
        self._reset()

    def _reset(self) -> None:
        client, pod = self._client, kinds.POD
        self._by_node: dict[str, dict[str, Holding]] = defaultdict(dict)
        self._claims_by_node: dict[str, dict[str, ResourceClaim]] = defaultdict(dict)
        self._node_of_claim: dict[str, str] = {}
        self._cache = Cache(
            client, pod, _trim_neighbour, self._changed, labels=_OTHERS, fields=PLACED
        )
        self._claims = _DraCache(
            client,
            kinds.RESOURCE_CLAIM,
            ResourceClaim.of,
            self._claim_changed,
            labels=_OTHERS,
            optional=True,
        )
        self._unplaced = Cache(
            client, pod, WaitingPod.of, self._notify, labels=_OTHERS, fields="spec.nodeName="
        )

    def want(self, user: str) -> None:
        self._users.add(user)
        self._users_changed.set()

    def release(self, user: str) -> None:
        self._users.discard(user)
        self._users_changed.set()

    async def known(self) -> None:
        """Waits for the first list, before which every node would seem to be free."""
        try:
            async with asyncio.timeout(_LIST_SECONDS):
                await self._cache.synced.wait()
                if self._has_devices.is_set():
                    await self._claims.synced.wait()
        except TimeoutError:
            raise Unavailable("it is not known yet which GPUs other pods hold") from None

    def usage(self, node: str) -> Usage:
        usage = Usage(claims=tuple(self._claims_by_node.get(node, {}).values()))
        for pod in self._by_node.get(node, {}).values():
            usage.add(pod)
        return usage

    def holder(self, node: str) -> str | None:
        """Returns the name of one pod that holds GPUs on the node."""
        if self._claims_by_node.get(node):
            return min(self.usage(node).gpu_holders, default=None)
        return min(self._by_node.get(node, ()), default=None)

    def waiting(self) -> list[WaitingPod]:
        """Returns other people's unschedulable pods that ask for GPUs, on a cluster with DRA."""
        wants = {claim.name: claim.wants for claim in self._claims.items.values() if claim.wants}
        return [
            pod._replace(gpus=gpus)
            for pod in self._unplaced.items.values()
            if (gpus := (*pod.gpus, *(each for c in pod.claims for each in wants.get(c, ()))))
        ]

    async def run(self) -> None:
        while True:
            await self._until(wanted=True)
            async with asyncio.TaskGroup() as tasks:
                watches = [tasks.create_task(self._cache.run())]
                watches += (tasks.create_task(self._dra(c)) for c in (self._claims, self._unplaced))
                await self._until(wanted=False)
                for watch in watches:
                    watch.cancel()
                self._reset()

    async def _dra(self, cache: Cache[Any]) -> None:
        await self._has_devices.wait()
        await cache.run()

    async def _until(self, *, wanted: bool) -> None:
        while bool(self._users) != wanted:
            self._users_changed.clear()
            await self._users_changed.wait()

    def _changed(self, old: Holding | None, new: Holding | None) -> None:
        if old:
            self._by_node[old.node].pop(old.name, None)
        if new:
            self._by_node[new.node][new.name] = new
        self._notify()

    def _claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if old:
            # A deletion reports the claim's last state, which may no longer name its node.
            node = self._node_of_claim.pop(old.name, "")
            self._claims_by_node[node].pop(old.name, None)
        if new and new.devices:
            self._claims_by_node[new.node][new.name] = new
            self._node_of_claim[new.name] = new.node
        self._notify()

    def _notify(self, *_: object) -> None:
        for subscriber in self.subscribers:
            subscriber()


def _trim_neighbour(pod: Object) -> Holding | None:
    found = holding_of(pod)
    return found if found.holds_gpus else None
