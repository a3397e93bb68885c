"""What nvcre adds to Argo's own time on a large fleet."""

import asyncio
from collections.abc import AsyncIterator
from datetime import datetime
from itertools import pairwise
from time import monotonic

import click

from bench.figures import Figure, outcome
from bench.rig import (
    LOOPBACK,
    NAMESPACE,
    NCCL,
    Stopwatch,
    certification,
    cluster_cpu,
    cpu_since,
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
from nvcre.api.recipe import Installation
from nvcre.api.records import Owner
from nvcre.catalog.load import load_catalog
from nvcre.controller import preview
from nvcre.controller.admission.category import Request
from nvcre.controller.admission.targets import Overrides
from nvcre.controller.kube.cache import Cache
from nvcre.controller.kube.client import Client
from nvcre.controller.kube.lease import TERM_SECONDS
from sandbox.cluster import Cluster

NODES = 2048
_LONGEST_WAIT = 300


async def measure(nodes: int = NODES, turns: int = 1) -> AsyncIterator[object]:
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
                seconds, alone = await _directly(cluster, client, manifest)
                direct.append(seconds)
        yield Figure(f"{nodes} nodes on Argo, {shape}", ours, direct, "s", 1.1)
        yield f"  {sizes}\n  {fared}\n  {alone}"


async def _through_nvcre(cluster: Cluster, client: Client, manifest: Object) -> tuple[float, str]:
    """The seconds until the verdict is given and no pod runs, and how the controller fared."""
    renewals: list[float] = []

    def renewed(lease: Object) -> None:
        renewals.append(datetime.fromisoformat(lease["spec"]["renewTime"]).timestamp())

    async with verdicts(client) as watch, Stopwatch(client, kinds.LEASE, renewed):
        with operator(cluster, "nvcre", "controller", "--leader-elect") as pid:
            await client.create(certification("warm-up", {"domain": "no", "variant": "such"}))
            await watch.moment("Refused", "warm-up")
            started, before = monotonic(), cluster_cpu(cluster)
            await client.create(manifest)
            await watch.moment("Passed", "large")
            seconds = await _workers_gone(client) - started
            spent, peak = cpu_since(cluster, before), memory_mib(pid, "VmHWM")
    gap = max(later - earlier for earlier, later in pairwise(renewals))
    goal = outcome(f"within its term of {TERM_SECONDS} s", gap < TERM_SECONDS)
    used = f"With nvcre: {spent}. The controller took {peak:.0f} MiB"
    return seconds, f"{used}, and renewed its Lease at least every {gap:.1f} s. {goal}"


async def _directly(cluster: Cluster, client: Client, manifest: Object) -> tuple[float, str]:
    """The seconds until the Workflows have succeeded and no pod runs."""
    spec = CertificationSpec.model_validate(manifest["spec"])
    request = Request(Owner("large", NAMESPACE, "direct"), spec, load_catalog(), Installation())
    objects = (await preview.dry_run(request, client, Overrides())).objects
    workflows = [obj["metadata"]["name"] for obj in objects if obj["kind"] == "Workflow"]

    async with workflow_ends(client) as watch:
        started, before = monotonic(), cluster_cpu(cluster)
        for obj in objects:
            await client.create(obj)
        succeeded = await watch.moment("Succeeded", *workflows) - started
        seconds = await _workers_gone(client) - started
        spent = cpu_since(cluster, before)
    return seconds, f"Directly: {spent}. The Workflows had succeeded after {succeeded:.0f} s."


async def _workers_gone(client: Client) -> float:
    """When no pod runs. Argo calls a Workflow succeeded while its workers still hold GPUs.

    Argo alone takes many minutes to end 2,048 workers, so the wait has a limit.
    """
    running = Cache(client, kinds.POD, lambda pod: True, fields="status.phase=Running")
    watch = asyncio.create_task(running.run())
    try:
        async with asyncio.timeout(_LONGEST_WAIT):
            await running.synced.wait()
            while running.items:
                await asyncio.sleep(0.1)
    except TimeoutError:
        click.echo(f"  {len(running.items)} pods still ran, so this side's time is a lower bound.")
    finally:
        watch.cancel()
    return monotonic()
