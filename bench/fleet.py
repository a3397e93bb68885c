"""What nvcre adds to Argo's own time on a large fleet."""

import asyncio
import json
from collections.abc import AsyncIterator
from datetime import datetime
from itertools import pairwise
from time import monotonic

from bench.figures import Figure, outcome
from bench.rig import (
    LOOPBACK,
    NAMESPACE,
    NCCL,
    Stopwatch,
    certification,
    cpu_seconds,
    large_rig,
    memory_mib,
    operator,
    verdicts,
    workflow_ends,
)
from bench.sizes import largest
from nvcre.api import kinds
from nvcre.api.base import Object
from nvcre.api.certification import CertificationSpec
from nvcre.catalog.load import load_catalog
from nvcre.catalog.recipe import Installation
from nvcre.controller import preview
from nvcre.controller.kube.client import Client, Query
from nvcre.controller.kube.lease import TERM_SECONDS
from nvcre.controller.plan.category import Request
from nvcre.controller.plan.records import Owner
from nvcre.controller.plan.targets import Overrides
from sandbox.cluster import Cluster


async def measure(nodes: int = 2048, turns: int = 1) -> AsyncIterator[object]:
    shapes = {
        "a pod a node": certification("large", LOOPBACK),
        "in pairs": certification("large", NCCL, nodesPerJob=2),
    }
    for shape, manifest in shapes.items():
        ours, direct = [], []
        for _ in range(turns):
            # A cluster each, so that neither inherits the other's pods.
            async with large_rig(nodes) as (cluster, client):
                seconds, fared = await _through_nvcre(cluster, client, manifest)
                ours.append(seconds)
                sizes = await largest(client)
            async with large_rig(nodes) as (cluster, client):
                direct.append(await _directly(client, manifest))
        yield Figure(f"{nodes} nodes on Argo, {shape}", ours, direct, "s", 1.1)
        yield f"  {sizes}\n  {fared}"


async def _through_nvcre(cluster: Cluster, client: Client, manifest: Object) -> tuple[float, str]:
    """The seconds to the verdict, and how the controller fared."""
    renewals: list[float] = []

    def renewed(lease: Object) -> None:
        renewals.append(datetime.fromisoformat(lease["spec"]["renewTime"]).timestamp())

    async with verdicts(client) as watch, Stopwatch(client, kinds.LEASE, renewed):
        with operator(cluster, "nvcre", "controller", "--leader-elect") as pid:
            await client.create(certification("warm-up", {"domain": "no", "variant": "such"}))
            await watch.moment("Refused", "warm-up")
            started, idle = monotonic(), cpu_seconds(pid)
            await client.create(manifest)
            seconds = await watch.moment("Passed", "large") - started
            cpu, peak = cpu_seconds(pid) - idle, memory_mib(pid, "VmHWM")
    gap = max(later - earlier for earlier, later in pairwise(renewals))
    goal = outcome(f"within its term of {TERM_SECONDS} s", gap < TERM_SECONDS)
    used = f"The controller took {cpu:.0f} s of CPU and {peak:.0f} MiB"
    return seconds, f"{used}, and renewed its Lease at least every {gap:.1f} s. {goal}"


async def _directly(client: Client, manifest: Object) -> float:
    """Until the Workflows have succeeded and the GPUs are free, as a verdict also waits for."""
    spec = CertificationSpec.model_validate(manifest["spec"])
    request = Request(Owner("large", NAMESPACE, "direct"), spec, load_catalog(), Installation())
    objects = (await preview.dry_run(request, client, Overrides())).objects
    workflows = [obj["metadata"]["name"] for obj in objects if obj["kind"] == "Workflow"]

    async with workflow_ends(client) as watch:
        started = monotonic()
        for obj in objects:
            await client.create(obj)
        await watch.moment("Succeeded", *workflows)
    pods = kinds.POD.path("", NAMESPACE)
    running: Query = {"fieldSelector": "status.phase=Running", "limit": 1}
    while json.loads(await client.request("GET", pods, running))["items"]:
        await asyncio.sleep(1)
    return monotonic() - started
