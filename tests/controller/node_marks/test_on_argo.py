"""Node marks as the controller places them."""

from nvcre.api import kinds
from nvcre.controller.model.nodes import Node
from nvcre.controller.node_marks.rules import RESULT, is_tainted
from sandbox import fleets
from tests.controller.lab import condition, eventually


async def marks(lab):
    nodes = [Node.of(await lab.admin.get(kinds.NODE, name)) for name in lab.nodes]
    return [(node.labels.get(RESULT), is_tainted(node)) for node in nodes]


async def test_a_bad_node_stays_marked_until_it_is_repaired_and_passes(lab):
    _, bad, held = lab.fleet("onprem-h100", 3)
    lab.fault(bad, "ecc")
    lab.fault(held, "ecc")
    await lab.start(marks_limit_percent=10)

    status = await lab.certify("dcgm-level1")

    marked = [("passed", False), ("failed", True), ("failed", False)]
    assert await marks(lab) == marked
    assert held in (await lab.events("NodeMarksLimited"))[0]["note"]
    assert "not the taint" in condition(status, "Failed")["message"]

    await lab.admin.delete(kinds.CERTIFICATION, "cert", lab.namespace)
    await lab.stop()
    await lab.admin.delete(kinds.NODE, bad)
    fleet = fleets.named("onprem-h100")
    await lab.admin.create(fleets.node(fleet, lab.name, 1, lab.cluster.kubelet_port))
    await lab.start(marks_limit_percent=10)

    async def restored():
        return await marks(lab) == marked

    await eventually(restored, "the marks to return")

    lab.fault(held, None)
    assert (await lab.certify("dcgm-level1", name="retest"))["verdict"] == "Passed"
    assert await marks(lab) == [("passed", False)] * 3


async def test_marks_are_off_by_default(lab):
    _, bad = lab.fleet("onprem-h100")
    lab.fault(bad, "ecc")

    assert (await lab.certify("dcgm-level1"))["verdict"] == "Failed"
    assert await marks(lab) == [(None, False)] * 2
