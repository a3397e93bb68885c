"""Images are pulled first, on all nodes at once."""

from nvcre.api import kinds, names
from nvcre.controller.model.nodes import Node
from sandbox import names as sandbox
from tests.controller.lab import CATALOG, condition, eventually

DCGM = CATALOG.categories["diagnostics/dcgm-level1"].image


async def has(lab, node, *images, seconds=0):
    listed = [{"names": [image]} for image in ("example.com/pause:3", *images)]
    await lab.patch_node(node, {"status": {"images": listed}}, "status")
    lab.cluster.annotate(node, sandbox.PULL_SECONDS, seconds)


async def pullers(lab):
    return await lab.all(kinds.POD, names.PULL)


async def test_a_slow_first_pull_holds_no_gpu_and_costs_no_start_timeout(lab):
    warm, *cold = lab.fleet("onprem-h100", 3)
    await has(lab, warm, DCGM, f"docker.io/library/{names.DEFAULT_IMAGE}")
    for node in cold:
        await has(lab, node, seconds=9)
    await lab.submit("dcgm-level1", startTimeout="8s")

    status = await lab.until(lambda status: status["reason"] == "PullingImages")
    pods = await pullers(lab)
    assert "0 of 2 nodes done" in condition(status, "InProgress")["message"]
    assert status["expectedCompletionTime"] > status["startTime"]
    assert sorted(pod["spec"]["nodeName"] for pod in pods) == cold
    assert names.GPU not in str([pod["spec"]["containers"] for pod in pods])
    assert await lab.all(kinds.WORKFLOW) == []

    assert (await lab.finished())["verdict"] == "Passed"
    assert await pullers(lab) == []


async def test_a_run_that_is_cancelled_while_it_pulls_leaves_no_pod(lab):
    (node,) = lab.fleet("onprem-h100", 1)
    await has(lab, node, seconds=600)
    await lab.submit("dcgm-level1")
    await lab.until(lambda status: status["reason"] == "PullingImages")
    await lab.stop()

    await lab.cancel()
    await lab.start()

    async def gone():
        return not await pullers(lab)

    assert (await lab.finished())["reason"] == "Cancelled"
    await eventually(gone)


def test_an_image_is_known_as_a_runtime_lists_it():
    listed = "docker.io/library/a:1", "docker.io/team/b:latest", "example.com/c@sha256:ab"
    node = Node("n", "", {}, {}, images=listed)
    assert not any(map(node.lacks, ["a:1", "team/b", "example.com/c:2@sha256:ab"]))
    assert all(map(node.lacks, ["a:2", "example.com/a:1", "example.com/c@sha256:cd"]))
