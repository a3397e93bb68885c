"""The requests that the controller makes while nothing happens."""

import asyncio
import json
import tempfile
from collections import Counter
from collections.abc import AsyncIterator
from pathlib import Path

from bench.figures import outcome
from bench.rig import (
    NAMESPACE,
    NCCL,
    Stopwatch,
    certification,
    operator,
    rig,
)
from nvcre.api import kinds, names
from nvcre.controller.kube.client import Client
from sandbox import names as sandbox
from sandbox.cluster import Cluster
from sandbox.rest import manifest

QUIET_SECONDS = 20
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
            yield await _quiet(cluster, client, log)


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
