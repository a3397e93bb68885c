"""How soon a Certification without its RDMA network is refused: alone, and 500 at once."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from time import monotonic

from bench.figures import Figure
from bench.rig import (
    DCGM,
    NAMESPACE,
    NCCL,
    Stopwatch,
    certification,
    operator,
    rig,
    verdicts,
)
from nvcre.api import kinds
from nvcre.controller.kube.client import Client
from nvcre.controller.tasks import in_bulk
from sandbox.cluster import Cluster

TURNS, EACH, BURST, BURSTS = 3, 10, 500, 3
NVCRE = ("nvcre", "controller")
_numbers = itertools.count()


async def measure() -> AsyncIterator[object]:
    async with rig() as (cluster, client), verdicts(client) as watch:
        cluster.add_nodes("oci-gb300", 64, prefix="a")
        yield await _latency(cluster, client, watch, 64, target=5)
        yield await _burst(cluster, client, watch)
        cluster.add_nodes("oci-gb300", 2048 - 64, prefix="b")
        yield await _latency(cluster, client, watch, 2048, target=25)


async def _refuse(client: Client, watch: Stopwatch, number: int = 1) -> float:
    """Seconds from before the first create until the last refusal shows on a watch."""
    batch, started = [f"c{next(_numbers)}" for _ in range(number)], monotonic()
    await in_bulk(client.create(certification(name, NCCL, DCGM)) for name in batch)
    return await watch.moment("Refused", *batch) - started


async def _latency(
    cluster: Cluster, client: Client, watch: Stopwatch, nodes: int, target: float
) -> Figure:
    times: dict[tuple[str, ...], list[float]] = {NVCRE: [], ("bench.bare",): []}
    for _, (command, measured) in itertools.product(range(TURNS), times.items()):
        with operator(cluster, *command):
            for attempt in range(2 + EACH):
                await asyncio.sleep(0.2)
                seconds = await _refuse(client, watch)
                measured += [seconds * 1000] if attempt >= 2 else []
    ours, bare = times.values()
    return Figure(f"Created to refusal seen, on {nodes} nodes", ours, bare, "ms", target)


async def _burst(cluster: Cluster, client: Client, watch: Stopwatch) -> str:
    rates = []
    for _ in range(BURSTS):
        with operator(cluster, *NVCRE):
            await _refuse(client, watch)
            rates.append(BURST / await _refuse(client, watch, BURST))
        await client.request("DELETE", kinds.CERTIFICATION.path("", NAMESPACE), {})
    return (
        f"{BURST} Certifications at once: {min(rates):.0f} to {max(rates):.0f} refusals a second."
    )
