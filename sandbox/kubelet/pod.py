"""The life of one pod on a simulated node, from binding to removal."""

import asyncio
from base64 import b64decode
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from nvcre.api import kinds
from nvcre.api.base import Object
from nvcre.api.errors import Conflict
from nvcre.api.names import MAIN, NETWORKS
from nvcre.controller.kube.client import Client
from sandbox.kubelet import slices, spec, status
from sandbox.kubelet.group import Groups
from sandbox.kubelet.judging import Judgement, interrupted
from sandbox.kubelet.node import Node
from sandbox.kubelet.program import Program
from sandbox.kubelet.retry import persist
from sandbox.names import Fault, faults
from sandbox.rest import manifest

_CLAIM = kinds.Kind(slices.DRA, "ResourceClaim")
_TERMINATED = 143
_BACK_OFF_SECONDS = 1
_SIDECAR_SECONDS = 0.1
"""From the end of `main` until Argo's executor has ended the other containers."""


class Pod:
    def __init__(
        self, pod: Object, client: Client, nodes: Mapping[tuple[str, str], Node], groups: Groups
    ) -> None:
        self._pod, self._client, self._nodes, self._groups = pod, client, nodes, groups
        self._name, self._namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        self.uid: str = pod["metadata"]["uid"]
        self.node_name: str = pod["spec"]["nodeName"]
        self._program: Program | None = None
        self._judgement: Judgement | None = None
        self._killed = self._overdue = False
        self._changed = asyncio.Event()
        self._gpus = spec.gpus_requested(pod)
        self._rejection: str | None = None

    @property
    def gpus_held(self) -> int:
        """Until its containers have stopped, whatever its phase says."""
        stopped = self._ended and not status.is_running(self._pod)
        return 0 if stopped or self._rejection else self._gpus

    def admit(self, used: int) -> None:
        """A kubelet rejects for good a new pod whose GPUs others still hold."""
        node, new = self._node, "startTime" not in self._pod["status"]
        if node and new and used and self._gpus and used + self._gpus > node.gpus:
            self._rejection = (
                f"Pod was rejected: Node didn't have enough resource: {node.resource}, "
                f"requested: {self._gpus}, used: {used}, capacity: {node.gpus}"
            )

    def update(self, pod: Object) -> None:
        # The reply to our own write may have been newer than what the watch now brings.
        versions = [int(item["metadata"]["resourceVersion"]) for item in (pod, self._pod)]
        if versions[0] > versions[1]:
            self._pod = pod
            self.wake()

    def wake(self) -> None:
        """Look at the pod and its node again."""
        if self._stopping or self._node is None:
            self.lose()
        self._changed.set()
        self._changed = asyncio.Event()

    def lose(self) -> None:
        if self._program and not self._judgement:
            self._program.lose()

    def kill(self) -> None:
        self._killed = True
        self.wake()

    def log(self, container: str) -> str:
        return self._program.log.getvalue() if self._program and container == MAIN else ""

    async def live(self) -> None:
        node = await self._until(lambda: True)
        if self._rejection:
            reason = f"OutOf{node.resource}"
            rejected = {"phase": "Failed", "reason": reason, "message": self._rejection}
            await self._write(lambda pod: dict(rejected))
        async with asyncio.TaskGroup() as tasks:
            running = [tasks.create_task(self._run()), tasks.create_task(self._keep_deadline())]
            node = await self._until(lambda: self._stopping)
            for task in running:
                task.cancel()
        if not self._ended or status.is_running(self._pod):
            await asyncio.sleep(node.termination_seconds)
            await self._write(self._stopped, last=True)
        await self._until(lambda: "deletionTimestamp" in self._pod["metadata"])
        await persist(
            lambda: self._client.delete(
                kinds.POD, self._name, self._namespace, uid=self.uid, grace_seconds=0
            )
        )

    @property
    def _node(self) -> Node | None:
        """None while there is no working kubelet."""
        node = self._nodes.get(("", self.node_name))
        return node if node and node.ready else None

    @property
    def _ended(self) -> bool:
        return self._pod["status"].get("phase") in status.TERMINAL

    @property
    def _stopping(self) -> bool:
        deleted = "deletionTimestamp" in self._pod["metadata"]
        return deleted or self._killed or self._overdue or self._ended

    def _stopped(self, pod: Object) -> Object:
        if last_word := self._judgement or interrupted(pod):
            pod = pod | {"status": pod["status"] | status.container_ended(pod, MAIN, *last_word)}
        if self._judgement:
            return status.ended(pod, 0)
        overdue = {
            "phase": "Failed",
            "reason": "DeadlineExceeded",
            "message": "Pod was active on the node longer than the specified deadline",
        }
        return status.ended(pod, _TERMINATED) | (overdue if self._overdue else {})

    async def _until(self, holds: Callable[[], bool]) -> Node:
        while (node := self._node) is None or not holds():
            await self._changed.wait()
        return node

    async def _node_is_up(self) -> None:
        await self._until(lambda: True)

    async def _keep_deadline(self) -> None:
        """It counts from the pod's start, and may be lowered at any time."""
        await self._until(lambda: "startTime" in self._pod["status"])
        start = datetime.fromisoformat(self._pod["status"]["startTime"])
        while True:
            age = (datetime.now(UTC) - start).total_seconds()
            if (left := self._pod["spec"].get("activeDeadlineSeconds", 2**31) - age) <= 0:
                break
            with suppress(TimeoutError):
                async with asyncio.timeout(left):
                    await self._changed.wait()
        self._overdue = True
        self.wake()

    async def _run(self) -> None:
        if self._pod["status"].get("phase") != "Running":
            await self._mount_volumes()
        node = await self._build_sandbox()
        if status.unpullable(self._pod):
            await self._fail_to_pull()
            return
        await self._groups.pull(self._pod, node)
        secrets, allocated = await self._read_secrets(), await self._read_claims()
        self._program = Program(self._pod, node, self._groups, secrets, allocated)
        if self._pod["status"].get("phase") != "Running":
            await self._write(status.started)
        judgement = self._judgement = await self._program.run()
        await self._write(lambda pod: status.container_ended(pod, MAIN, *judgement))
        await asyncio.sleep(_SIDECAR_SECONDS)
        await self._write(lambda pod: status.ended(pod, 0))

    async def _get(self, kind: kinds.Kind, name: str) -> Object | None:
        return await persist(partial(self._client.get, kind, name, self._namespace))

    async def _mount_volumes(self) -> None:
        for name in spec.config_maps(self._pod):
            while await self._get(kinds.CONFIG_MAP, name) is None:
                await self._write(status.without_sandbox)
                await self._warn(
                    "FailedMount", f'MountVolume.SetUp failed: configmap "{name}" not found'
                )
                await asyncio.sleep(_BACK_OFF_SECONDS)

    async def _read_secrets(self) -> dict[tuple[str, str], str]:
        values = {}
        for container, reference in spec.secret_keys(self._pod):
            name, key = reference["name"], reference["key"]
            while key not in (data := (await self._get(kinds.SECRET, name) or {}).get("data", {})):
                message = f"couldn't find key {key} in Secret {self._namespace}/{name}"
                await self._write(
                    partial(status.unconfigured, container=container, message=message)
                )
                await asyncio.sleep(_BACK_OFF_SECONDS)
            values[name, key] = b64decode(data[key]).decode(errors="replace")
        return values

    async def _read_claims(self) -> dict[str, Counter[str]]:
        """Returns how many devices of each driver the scheduler gave each of the pod's claims."""
        allocated = {}
        for entry, name in spec.claim_objects(self._pod).items():
            claim = await self._get(_CLAIM, name) or {}
            devices = claim.get("status", {}).get("allocation", {}).get("devices", {})
            allocated[entry] = Counter(each["driver"] for each in devices.get("results", []))
        return allocated

    async def _build_sandbox(self) -> Node:
        def possible() -> bool:
            return self._node is not None and Fault.NO_SANDBOX not in faults(self._node.fault)

        if not possible():
            annotations = self._pod["metadata"].get("annotations", {})
            network = annotations.get(NETWORKS, "default").split(",")[0]
            await self._write(status.without_sandbox)
            await self._warn(
                "FailedCreatePodSandBox",
                "Failed to create pod sandbox: rpc error: code = Unknown desc = failed to setup"
                ' network for sandbox: plugin type="multus" name="multus-cni-network" failed (add):'
                f' error adding container to network "{network}": failed to find host device',
            )
        return await self._until(possible)

    async def _fail_to_pull(self) -> None:
        image = status.unpullable(self._pod)[0]["image"]
        cause = status.pull_failure(image, backing_off=False)["message"]
        await self._write(status.started)
        await self._warn("Failed", f'Failed to pull image "{image}": {cause}')
        await asyncio.sleep(_BACK_OFF_SECONDS)
        await self._write(lambda pod: status.started(pod, backing_off=True))

    async def _write(self, status_of: Callable[[Object], Object], last: bool = False) -> None:
        """A phase that is terminal stays as it is, whoever wrote it. The containers still end."""
        patch = partial(self._client.patch, kinds.POD, self._name, self._namespace)

        async def attempt() -> None:
            await self._node_is_up()
            while not self._ended or (last and status.is_running(self._pod)):
                version = self._pod["metadata"]["resourceVersion"]
                new = status_of(self._pod)
                new |= {"phase": self._pod["status"]["phase"]} if self._ended else {}
                change = {"metadata": {"resourceVersion": version}, "status": new}
                try:
                    self.update(await patch(change, "status"))
                    return
                except Conflict:
                    await self._overtaken(version)

        await persist(attempt)

    async def _overtaken(self, version: str) -> None:
        await self._until(lambda: self._pod["metadata"]["resourceVersion"] != version)

    async def _warn(self, reason: str, message: str) -> None:
        name = f"{self._name[:200]}.{self.uid[:8]}.{reason.lower()}"
        about = {"name": self._name, "namespace": self._namespace, "uid": self.uid}
        event = manifest("v1", "Event", name, self._namespace) | {
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", **about},
            "type": "Warning",
            "reason": reason,
            "message": message,
            "source": {"component": "kubelet", "host": self.node_name},
            "firstTimestamp": status.now(),
            "lastTimestamp": status.now(),
            "count": 1,
        }
        await persist(lambda: self._client.create(event))
