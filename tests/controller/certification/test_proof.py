"""The acceptance profile, with no threshold, on fleets that are healthy or alike in one fault."""

import asyncio

from sandbox import names as sandbox
from tests.controller.lab import CATALOG, condition

CAUSES = {
    "slow": "misses the default floor",
    "no-gpudirect": "no channel uses GPUDirect RDMA",
    "crash": "Segmentation fault",
}


async def test_a_healthy_fleet_passes_and_a_fault_of_every_node_blames_none(lab):
    nodes = lab.fleet("onprem-h100", 8)
    fleets = {name: nodes[2 * at : 2 * at + 2] for at, name in enumerate(["healthy", *CAUSES])}
    spec = CATALOG.profiles["acceptance"].wire()["spec"]
    categories = spec.pop("categories")
    for fault in CAUSES:
        for node in fleets[fault]:
            lab.cluster.annotate(node, sandbox.FAULT, fault)
    for name, members in fleets.items():
        await lab.submit(*categories, name=name, target={"nodeNames": members}, **spec)

    async def finished(name):
        for done in range(len(categories)):
            await lab.until(lambda status, n=done: has_ended(status, n), name)
        return await lab.finished(name)

    healthy, *others = await asyncio.gather(*map(finished, fleets))

    assert (healthy["verdict"], healthy["nodes"]["passed"]) == ("Passed", 2)
    for cause, status in zip(CAUSES.values(), others, strict=True):
        message = condition(status, "Failed")["message"]
        assert status["verdict"] == "Failed"
        assert cause in message
        assert "No node is blamed" in message
        assert {node.reason for node in (await lab.results(status)).values()} == {"CommonCause"}
        assert (status["nodes"]["failed"], status["nodes"]["suspect"]) == (0, 0)


def has_ended(status, index):
    entries = status.get("categoryStatuses", [])[index:]
    return status.get("verdict") or (entries and entries[0]["status"] in ("Succeeded", "Failed"))
