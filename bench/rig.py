"""What the benchmarks on a cluster share: the cluster, its operators, and a stopwatch."""

import asyncio
import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from time import monotonic

from nvcre.api import kinds, names
from nvcre.api.base import Object
from nvcre.controller.kube.cache import Cache
from nvcre.controller.kube.client import Client, connect
from sandbox.cluster import Cluster

NAMESPACE = "default"
NCCL = {"domain": "communication", "variant": "nccl-all-reduce"}
LOOPBACK = {"domain": "communication", "variant": "nccl-loopback"}
DCGM = {"domain": "diagnostics", "variant": "dcgm-level4"}


@asynccontextmanager
async def rig(flags: Sequence[str] = ()) -> AsyncIterator[tuple[Cluster, Client]]:
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder), flags) as cluster:
        cluster.enable_namespace(NAMESPACE)
        async with connect(cluster.kubeconfig) as client:
            yield cluster, client


@asynccontextmanager
async def large_rig(
    nodes: int, annotations: Mapping[str, str] | None = None
) -> AsyncIterator[tuple[Cluster, Client]]:
    """With Argo set as the manual advises for large fleets."""
    async with rig() as (cluster, client):
        cluster.restart_argo({"nodeEvents": {"enabled": False}}, DEFAULT_REQUEUE_TIME="10s")
        cluster.add_nodes("onprem-h100", nodes, annotations=annotations)
        yield cluster, client


@contextmanager
def operator(cluster: Cluster, module: str, *arguments: str) -> Iterator[int]:
    """Runs `python -m MODULE` against the cluster, and gives its process id."""
    command = [sys.executable, "-m", module, *arguments]
    cluster.processes.run("operator", command, KUBECONFIG=str(cluster.kubeconfig))
    try:
        yield cluster.processes.pids["operator"]
    finally:
        cluster.processes.kill("operator")


def certification(name: str, *categories: Object, **spec: object) -> Object:
    return {
        "apiVersion": names.API_VERSION,
        "kind": "Certification",
        "metadata": {"name": name, "namespace": NAMESPACE},
        "spec": {"target": {}, "categories": list(categories), **spec},
    }


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def cluster_cpu(cluster: Cluster) -> Counter[str]:
    """The seconds so far of each of its programs, and of this one."""
    pids = cluster.processes.pids | {"this benchmark": os.getpid()}
    return Counter({name: cpu_seconds(pid) for name, pid in pids.items()})


def cpu_since(cluster: Cluster, before: Counter[str]) -> str:
    seconds = (cluster_cpu(cluster) - before).most_common(6)
    return "CPU seconds of " + ", ".join(f"{name} {each:.0f}" for name, each in seconds)


def memory_mib(pid: int, field: str = "VmRSS") -> float:
    """`VmHWM` is the peak."""
    (kib,) = re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kib) / 1024


class Stopwatch:
    """Notes when a watch first shows each object with a value."""

    def __init__(
        self, client: Client, kind: kinds.Kind, value: Callable[[Object], str | None]
    ) -> None:
        self.seen: dict[str, tuple[float, str]] = {}
        self._changed = asyncio.Event()

        def note(obj: Object) -> None:
            if found := value(obj):
                self.seen.setdefault(obj["metadata"]["name"], (monotonic(), found))
                self._changed.set()

        self._cache: Cache[None] = Cache(client, kind, note, namespace=NAMESPACE)

    async def __aenter__(self) -> "Stopwatch":
        self._task = asyncio.create_task(self._cache.run())
        await self._cache.synced.wait()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._task.cancel()

    async def until(self, enough: Callable[[], bool], seconds: float = 1800) -> None:
        async with asyncio.timeout(seconds):
            while not enough():
                self._changed.clear()
                await self._changed.wait()

    async def moment(self, expected: str, *wanted: str) -> float:
        """When the last of them showed its value, which must be the one expected."""
        await self.until(lambda: all(name in self.seen for name in wanted))
        if wrong := {self.seen[name][1] for name in wanted} - {expected}:
            raise RuntimeError(f"expected {expected}, and found {wrong}")
        return max(self.seen[name][0] for name in wanted)


def verdicts(client: Client) -> Stopwatch:
    return Stopwatch(client, kinds.CERTIFICATION, lambda c: c.get("status", {}).get("verdict"))


def workflow_ends(client: Client) -> Stopwatch:
    def end(workflow: Object) -> str | None:
        phase: str | None = workflow.get("status", {}).get("phase")
        return None if phase in ("Running", "Pending") else phase

    return Stopwatch(client, kinds.WORKFLOW, end)
