"""The controller's memory in a large, busy cluster, and over many runs."""

import asyncio
import subprocess
import sys
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from time import monotonic

from bench.figures import Figure, outcome
from bench.rig import (
    DCGM,
    LOOPBACK,
    NAMESPACE,
    NCCL,
    Stopwatch,
    certification,
    memory_mib,
    operator,
    rig,
    verdicts,
)
from nvcre.api import kinds, names
from nvcre.api.base import Object
from nvcre.api.certification import CertificationSpec
from nvcre.api.recipe import Installation
from nvcre.api.records import Owner
from nvcre.catalog.load import load_catalog
from nvcre.controller.admission import planner
from nvcre.controller.admission.category import Request
from nvcre.controller.admission.cluster_reader import ClusterReader
from nvcre.controller.kube.client import Client
from nvcre.controller.model.nodes import Node
from nvcre.controller.tasks import in_bulk
from sandbox import fleets
from sandbox.rest import manifest

NODES, PODS, RUNS, AT_ONCE = 5000, 50_000, 1000, 50
_PRESENT = [names.DEFAULT_IMAGE, str(load_catalog().categories["hardware/inventory"].image)]
_IMPORTED = "import nvcre.cli.controller, sys; print(flush=True); sys.stdin.read()"


def _after_imports() -> float:
    command = [sys.executable, "-c", _IMPORTED]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        process.stdout.readline()
        return memory_mib(process.pid)


async def measure(times_admission: bool = False) -> AsyncIterator[Figure]:
    imported = _after_imports()
    async with rig() as (cluster, client), verdicts(client) as watch:
        # Nothing has to run, and these would only slow the filling of the cluster.
        for name in ("kubelet", "argo", "scheduler", "controller-manager"):
            cluster.processes.kill(name)
        await in_bulk(client.create(_node(index)) for index in range(NODES))
        for start in range(0, PODS, 5000):
            await in_bulk(client.create(_pod(index)) for index in range(start, start + 5000))

        with operator(cluster, "nvcre", "controller") as pid:
            await client.create(certification("large", NCCL, LOOPBACK, nodesPerJob=2))
            async with Stopwatch(client, kinds.CERTIFICATION, _started) as started:
                await started.moment("InProgress", "large")
            change = {"metadata": {"annotations": {names.CANCEL: "true"}}}
            await client.patch(kinds.CERTIFICATION, "large", NAMESPACE, change)
            await watch.moment("Incomplete", "large")
            await asyncio.sleep(5)
            rest, peak = memory_mib(pid), memory_mib(pid, "VmHWM")
        if times_admission:
            yield await _admission(client)
    where = f"with {NODES} Nodes and {PODS} other pods"
    yield Figure(f"Memory at rest after an admission, {where}", [rest], [imported], "MiB", 1.5)
    yield Figure(f"Memory at the peak, {where}", [peak], [imported], "MiB", 2)


async def _admission(client: Client) -> Figure:
    """As the controller does it, with the nodes in its cache."""
    nodes = [Node.of(node) async for node in client.items(kinds.NODE)]
    spec = CertificationSpec.model_validate(
        certification("", NCCL, LOOPBACK, nodesPerJob=2)["spec"]
    )
    request = Request(Owner("timed", NAMESPACE, "uid"), spec, load_catalog(), Installation())
    ours, bare = [], []
    for _ in range(3):
        started = monotonic()
        assert (await planner.admit(request, ClusterReader(client, nodes), datetime.now(UTC))).plan
        ours.append(monotonic() - started)
        async for _page in client.pages(kinds.POD):
            pass
        bare.append(monotonic() - started - ours[-1])
    return Figure(f"An admission among {PODS} pods, against their paged list", ours, bare, "s", 1.5)


def _started(certification: Object) -> str | None:
    status = certification.get("status", {})
    return status.get("verdict") or ("InProgress" if "categoryStatuses" in status else None)


async def after_many_runs() -> AsyncIterator[str]:
    """Each runs one real Workflow and passes, and all are kept."""
    async with rig() as (cluster, client), verdicts(client) as watch:
        nodes, sizes = cluster.add_nodes("onprem-h100", AT_ONCE), {}
        with operator(cluster, "nvcre", "controller") as pid:
            for done in range(AT_ONCE, RUNS + 1, AT_ONCE):
                batch = {f"c{done}-{node}": {"nodeNames": [node]} for node in nodes}
                await in_bulk(
                    client.create(certification(n, DCGM, target=t)) for n, t in batch.items()
                )
                await watch.moment("Passed", *batch)
                sizes[done] = memory_mib(pid)
    shown = ", ".join(f"{sizes[n]:.1f} after {n}" for n in range(RUNS // 5, RUNS + 1, RUNS // 5))
    met = sizes[RUNS] <= sizes[RUNS // 5] * 1.03
    yield f"Memory over Certifications, in MiB: {shown}. {outcome('flat, within 3%', met)}"


def _node(index: int) -> Object:
    """About 14 kB, as with Node Feature Discovery's labels and a node's list of images."""
    node = fleets.node(fleets.named("onprem-h100"), "gpu", index, 1)
    features = (f"feature.node.kubernetes.io/cpu-cpuid.FEATURE{n}" for n in range(100))
    node["metadata"]["labels"] |= dict.fromkeys(features, "true")
    node["metadata"]["annotations"] = {"nfd.node.kubernetes.io/feature-labels": "x" * 2000}
    node["status"]["images"] = [{"names": _PRESENT}] + [
        {"names": [f"example.com/team/image-{n}@sha256:{n:064}", f"example.com/team/image-{n}:v1"]}
        for n in range(40)
    ]
    return node


def _pod(index: int) -> Object:
    container = {
        "name": "agent",
        "image": "example.com/agent:v1",
        "env": [{"name": f"SETTING_{n}", "value": "v" * 40} for n in range(12)],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
    }
    spec = {"nodeName": f"gpu-{index % NODES:04}", "containers": [container]}
    return manifest("v1", "Pod", f"agent-{index}", NAMESPACE, spec=spec)
