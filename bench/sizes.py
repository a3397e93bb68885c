"""How near a run's objects come to their size limits, and the runs that bring them nearest."""

import base64
import gzip
import json
import random
from collections.abc import AsyncIterator
from time import monotonic

from bench.figures import outcome
from bench.rig import (
    LOOPBACK,
    NAMESPACE,
    NCCL,
    certification,
    large_rig,
    operator,
    verdicts,
    workflow_ends,
)
from nvcre.api import kinds
from nvcre.api.base import Object
from nvcre.controller.kube.client import Client
from nvcre.engine.groups import MAX_GROUP, NODES_PER_WORKFLOW
from nvcre.judge import message
from sandbox import names as sandbox

_LIMITS_KIB = {kinds.WORKFLOW: 1024, kinds.CONFIG_MAP: 1024, kinds.CERTIFICATION: 64}
_NOISE = message.LIMIT_WITH_PARTS - 300
"""The rest of the longest message is words and keys, which pack to next to nothing."""
_RAILS = {"domain": "communication", "variant": "rails"}
_CRASH = {sandbox.FAULT: sandbox.Fault.CRASH}


async def measure() -> AsyncIterator[object]:
    for shape, nodes, faults, manifest in (
        ("a pod a node, all failing", NODES_PER_WORKFLOW, _CRASH, certification("a", LOOPBACK)),
        ("pairs, all failing", NODES_PER_WORKFLOW, _CRASH, certification("a", NCCL, nodesPerJob=2)),
        ("the rails, all failing", NODES_PER_WORKFLOW, _CRASH, certification("a", _RAILS)),
        ("one group", MAX_GROUP, {}, certification("a", NCCL)),
    ):
        async with large_rig(nodes, faults) as (cluster, client), verdicts(client) as watch:
            with operator(cluster, "nvcre", "controller"):
                started = monotonic()
                await client.create(manifest)
                seconds = await watch.moment("Failed" if faults else "Passed", "a") - started
            yield f"{nodes} nodes, {shape}, in {seconds:.0f} s. {await largest(client)}"


async def largest(client: Client) -> str:
    """Once Argo, which may be behind the verdict, has ended every Workflow."""
    count = len([None async for _ in client.items(kinds.WORKFLOW, NAMESPACE)])
    async with workflow_ends(client) as ends:
        await ends.until(lambda: len(ends.seen) == count)
    phases = {phase for _, phase in ends.seen.values()}
    sizes = {
        kind: max([_kib(item) async for item in client.items(kind, NAMESPACE)])
        for kind in _LIMITS_KIB
    }
    # One that Argo could not keep is small, as its status was dropped.
    met = "Error" not in phases and all(sizes[kind] <= _LIMITS_KIB[kind] for kind in sizes)
    shown = (f"{kind.name} {size:.0f} of {_LIMITS_KIB[kind]} KiB" for kind, size in sizes.items())
    return f"Largest objects: {', '.join(shown)}. {outcome('each within its limit', met)}"


def _kib(obj: Object) -> float:
    """A Workflow counts as Argo packs it, and as if every failed pod's message were noise."""
    if obj.get("kind") == kinds.WORKFLOW.name:
        status, noise = dict(obj["status"]), random.Random(0)
        nodes = status.pop("nodes", {})
        if packed := status.get("compressedNodes"):
            nodes = json.loads(gzip.decompress(base64.b64decode(packed)))
        for node in nodes.values():
            if (node["type"], node["phase"]) == ("Pod", "Failed"):
                node["message"] = base64.b64encode(noise.randbytes(_NOISE * 3 // 4)).decode()
        status["compressedNodes"] = base64.b64encode(gzip.compress(_json(nodes), 6)).decode()
        obj = obj | {"status": status}
    return len(_json(obj)) / 1024


def _json(obj: Object) -> bytes:
    return json.dumps(obj, separators=(",", ":")).encode()
