"""How soon a Certification without its RDMA network is refused: alone, and 500 at once."""

import asyncio
import itertools
import json
from collections import Counter
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from time import monotonic
from typing import Any

from bench.figures import Figure
from bench.rig import (
    DCGM,
    NAMESPACE,
    NCCL,
    Stopwatch,
    certification,
    cluster_cpu,
    operator,
    rig,
    verdicts,
)
from nvcre.api import kinds
from nvcre.api.certification import CertificationSpec
from nvcre.catalog.load import load_catalog
from nvcre.catalog.recipe import Installation
from nvcre.controller.admission import planner
from nvcre.controller.admission.category import Request
from nvcre.controller.admission.survey import Survey
from nvcre.controller.kube.client import Client, connect
from nvcre.controller.model.nodes import Node
from nvcre.controller.model.records import Owner
from nvcre.controller.tasks import in_bulk
from sandbox.cluster import Cluster

TURNS, EACH, BURST, BURSTS = 3, 10, 500, 5
NVCRE = ("nvcre", "controller")
_numbers = itertools.count()


async def measure() -> AsyncIterator[object]:
    async with rig() as (cluster, client), verdicts(client) as watch:
        cluster.add_nodes("oci-gb300", 64, prefix="a")
        yield await _latency(cluster, client, watch, 64, target=5)
        async for figure in _burst(cluster, client, watch):
            yield figure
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
    times: dict[tuple[str, str], list[float]] = {NVCRE: [], ("bench.bare", "refuse"): []}
    for _, (command, measured) in itertools.product(range(TURNS), times.items()):
        with operator(cluster, *command):
            for attempt in range(2 + EACH):
                await asyncio.sleep(0.2)
                seconds = await _refuse(client, watch)
                measured += [seconds * 1000] if attempt >= 2 else []
    ours, bare = times.values()
    return Figure(f"Created to refusal seen, on {nodes} nodes", ours, bare, "ms", target)


async def _burst(cluster: Cluster, client: Client, watch: Stopwatch) -> AsyncIterator[object]:
    recorded = cluster.folder / "requests.json"
    recorded.write_text(json.dumps(await _record(cluster)))
    rates: dict[tuple[str, str], list[float]] = {
        NVCRE: [],
        ("bench.kopf_operator", str(recorded)): [],
    }
    spent: dict[tuple[str, str], Counter[str]] = {command: Counter() for command in rates}
    for _, (command, measured) in itertools.product(range(BURSTS), rates.items()):
        await client.request("DELETE", kinds.CERTIFICATION.path("", NAMESPACE), {})
        with operator(cluster, *command):
            await _refuse(client, watch)
            spent[command].subtract(cluster_cpu(cluster))
            measured.append(BURST / await _refuse(client, watch, BURST))
            spent[command].update(cluster_cpu(cluster))
    await client.request("DELETE", kinds.CERTIFICATION.path("", NAMESPACE), {})
    ours, kopf = rates.values()
    yield Figure(f"{BURST} Certifications at once", ours, kopf, "a second", 2, at_least=True)
    for command, seconds in spent.items():
        each = (f"{name} {s * 1000 / BURST / BURSTS:.1f}" for name, s in seconds.most_common(4))
        yield f"  CPU for each, in ms, with {command[0]}: {', '.join(each)}."


async def _record(cluster: Cluster) -> dict[str, object]:
    """The requests of one admission, and the status that it ends in."""
    async with connect(cluster.kubeconfig) as client:
        nodes = [Node.of(node) async for node in client.items(kinds.NODE)]
        requests, send = [], client.request

        async def recording(*request: Any) -> bytes:
            requests.append(request)
            return await send(*request)

        client.request = recording  # type: ignore[method-assign, assignment]
        spec = CertificationSpec.model_validate(certification("", NCCL, DCGM)["spec"])
        request = Request(Owner("recorded", NAMESPACE, "uid"), spec, load_catalog(), Installation())
        now = datetime.now(UTC)
        admission = await planner.admit(request, Survey(client, nodes), now)
    conditions = [condition.wire() for condition in admission.findings.conditions(now)]
    return {"requests": requests, "status": {"verdict": "Refused", "conditions": conditions}}
