"""The pods that run one test together, and what outlasts them: checkpoints and past crashes."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from weakref import WeakValueDictionary

from nvcre.api.base import Object
from nvcre.api.names import GROUP_INDEX, WORKFLOW
from nvcre.judge.schedule import WAIT_SECONDS
from sandbox.kubelet.node import Node
from sandbox.names import Fault, faults
from sandbox.workloads.job import Host


@dataclass
class Member:
    """A pod that holds a node's GPUs."""

    host: Host
    node: Node
    lost: bool = False
    """It was ended from outside, or its node went down."""


@dataclass
class Group:
    members: dict[int, Member] = field(default_factory=dict)
    """By rank."""
    checkpoint: int | None = None
    """The step that every member resumes from, which the first to start reads."""
    seed: float = field(default_factory=random.random)
    """Shared, so that the members agree on how fast they ran."""
    _met: asyncio.Event = field(default_factory=asyncio.Event)
    _came: dict[int, asyncio.Event] = field(default_factory=lambda: defaultdict(asyncio.Event))
    _ends: float | None = None

    async def rendezvous(self, rank: int, member: Member, size: int) -> None:
        """Wait until all have come. A pod that is made again after that comes too late."""
        if not self._met.is_set():
            self.members[rank] = member
        if len(self.members) >= size:
            self._met.set()
        await self._met.wait()

    async def meet(self, rank: int, member: Member, partners: Set[int]) -> dict[int, Member]:
        """Returns the partners of a pod of the rails that came in time, after working with them."""
        self.members.setdefault(rank, member)
        self._came[rank].set()
        with suppress(TimeoutError):
            async with asyncio.timeout(WAIT_SECONDS):
                for partner in partners:
                    await self._came[partner].wait()
        met = {partner: self.members[partner] for partner in partners if partner in self.members}
        await asyncio.sleep(max(each.node.workload_seconds for each in (member, *met.values())))
        return met

    async def work(self) -> None:
        """All end at one moment. Output comes only then, so one stopped early would have none."""
        now = asyncio.get_running_loop().time()
        self._ends = self._ends or now + self.seconds
        await asyncio.sleep(self._ends - now)

    def reachable(self) -> "Group":
        """The members that a launcher finds as it starts. It never finds a replacement."""
        return Group({rank: member for rank, member in self.members.items() if not member.lost})

    @property
    def hosts(self) -> list[Host]:
        """Collectives wait for ever for a member that has been lost."""
        return [
            replace(member.host, fault=Fault.HANG) if member.lost else member.host
            for _, member in sorted(self.members.items())
        ]

    @property
    def seconds(self) -> float:
        return max((member.node.workload_seconds for member in self.members.values()), default=0)


class Groups:
    def __init__(self) -> None:
        self._groups: WeakValueDictionary[tuple[str, ...], Group] = WeakValueDictionary()
        self._crashed: set[str] = set()
        self._pulled: set[tuple[str, str]] = set()
        self.checkpoints: dict[tuple[str, str | None], int] = {}
        """The newest step, by namespace and PersistentVolumeClaim."""

    def of(self, pod: Object) -> Group:
        """It lasts as long as one of its pods holds it."""
        metadata = pod["metadata"]
        labels = metadata.get("labels", {})
        owners = (owner["uid"] for owner in metadata.get("ownerReferences", []))
        workflow = labels.get(WORKFLOW, metadata["uid"])
        key = (metadata["namespace"], workflow, labels.get(GROUP_INDEX, ""), *owners)
        return self._groups.setdefault(key, Group())

    def member(self, host: Host, node: Node) -> Member:
        """A node that crashes once has then done so, until it is given that fault anew."""
        if host.has(Fault.CRASH_ONCE):
            if node.uid in self._crashed:
                others = set(faults(host.fault)) - {Fault.CRASH_ONCE}
                return Member(replace(host, fault=",".join(others)), node)
            self._crashed.add(node.uid)
        return Member(host, node)

    async def pull(self, pod: Object, node: Node) -> None:
        """It takes time only if the node has not run one of the pod's images yet."""
        wanted = {(node.uid, each["image"]) for each in pod["spec"]["containers"]}
        if node.pull_seconds and any("argoexec" not in image for _, image in wanted - self._pulled):
            await asyncio.sleep(node.pull_seconds)
            self._pulled |= wanted

    def forget_crash(self, node: Node) -> None:
        self._crashed.discard(node.uid)
