"""The gap between two categories, and the requests made while nothing happens."""

import asyncio
import json
import tempfile
from collections import Counter
from collections.abc import AsyncIterator
from pathlib import Path

from bench.figures import Figure, outcome
from bench.rig import (
    DCGM,
    LOOPBACK,
    NAMESPACE,
    NCCL,
    Stopwatch,
    certification,
    operator,
    rig,
    verdicts,
)
from nvcre.api import kinds, names
from nvcre.api.base import Object
from nvcre.controller.kube.client import Client
from sandbox import names as sandbox
from sandbox.cluster import Cluster
from sandbox.rest import manifest

RUNS, QUIET_SECONDS = 15, 20
_USER = f"system:serviceaccount:{NAMESPACE}:audited"


async def measure() -> AsyncIterator[object]:
    with tempfile.TemporaryDirectory() as folder:
        policy, log = Path(folder, "policy.json"), Path(folder, "audit.log")
        rule = {
            "level": "Metadata",
            "users": [_USER],
            "omitStages": ["ResponseStarted", "ResponseComplete"],
        }
        policy.write_text(
            json.dumps({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]})
        )
        async with rig([f"--audit-policy-file={policy}", f"--audit-log-path={log}"]) as (
            cluster,
            client,
        ):
            cluster.add_nodes("onprem-h100", 1, prefix="one")
            yield await _handover(cluster, client)
            yield await _quiet(cluster, client, log)


def _ended_workflow(pod: Object) -> str | None:
    return (
        pod["metadata"]["labels"][names.WORKFLOW] if pod["status"]["phase"] == "Succeeded" else None
    )


async def _handover(cluster: Cluster, client: Client) -> Figure:
    """From a watch showing the first category's pod as ended, to one showing the next Workflow."""
    async with (
        Stopwatch(client, kinds.POD, _ended_workflow) as pods,
        Stopwatch(client, kinds.WORKFLOW, lambda _: "created") as workflows,
        verdicts(client) as watch,
    ):

        def gap(first: str, second: str) -> float:
            (ended,) = (moment for moment, workflow in pods.seen.values() if workflow == first)
            return (workflows.seen[second][0] - ended) * 1000

        ours, bare = [], []
        with operator(cluster, "nvcre", "controller"):
            for run in range(RUNS + 1):
                await client.create(certification(f"c{run}", LOOPBACK, DCGM))
                await watch.moment("Passed", f"c{run}")
                first, second = list(workflows.seen)[-2:]
                ours.append(gap(first, second))

        before, after = [await _copy(client, name) for name in (first, second)]
        (saved := cluster.folder / "workflow.json").write_text(json.dumps(after))
        with operator(cluster, "bench.bare", "hand-over", str(saved)):
            for run in range(RUNS + 1):
                first, second = f"bare-{run}-first", f"bare-{run}-second"
                await client.create(before | {"metadata": {"name": first, "namespace": NAMESPACE}})
                await pods.until(lambda done=second: any(w == done for _, w in pods.seen.values()))  # type: ignore[misc]
                bare.append(gap(first, second))
    return Figure("Last pod ended to next Workflow created", ours[1:], bare[1:], "ms", 3)


async def _copy(client: Client, name: str) -> Object:
    found = await client.get(kinds.WORKFLOW, name, NAMESPACE) or {}
    return manifest(kinds.WORKFLOW.api_version, "Workflow", name, NAMESPACE, spec=found["spec"])


async def _quiet(cluster: Cluster, client: Client, log: Path) -> str:
    """By the API server's own audit log."""
    cluster.api.apply(manifest("v1", "ServiceAccount", "audited", NAMESPACE))
    cluster.kubectl(
        "create", "clusterrolebinding", "audited", "--clusterrole=cluster-admin", f"--user={_USER}"
    )
    kubeconfig = cluster.kubeconfig_for(NAMESPACE, "audited")
    cluster.add_nodes(
        "onprem-h100", 16, prefix="long", annotations={sandbox.WORKLOAD_SECONDS: "600"}
    )

    async def requests() -> Counter[str]:
        await asyncio.sleep(10)
        start = len(await asyncio.to_thread(log.read_bytes))
        await asyncio.sleep(QUIET_SECONDS)
        events = map(json.loads, (await asyncio.to_thread(log.read_bytes))[start:].splitlines())
        return Counter(
            "watch" if e["verb"] == "watch" else e["objectRef"]["resource"] for e in events
        )

    with operator(cluster, "nvcre", "controller", "--leader-elect", f"--kubeconfig={kubeconfig}"):
        idle = await requests()
        await client.create(
            certification("long", NCCL, target={"nodeSelector": {sandbox.FLEET: "long"}})
        )
        async with Stopwatch(
            client, kinds.POD, lambda p: p["metadata"]["labels"][names.ROLE]
        ) as pods:
            await pods.until(lambda: any(role == "launcher" for _, role in pods.seen.values()))
        busy = await requests()
    met = idle["leases"] and not (idle + busy).keys() - {"leases", "watch"}
    return (
        f"Requests in {QUIET_SECONDS} s: idle {dict(idle)}, during a long test {dict(busy)}. "
        + outcome("none but watches and the Lease", bool(met))
    )
