"""A category waits only for its own images."""

from nvcre.api import kinds, names
from tests.controller.certification.test_pulls import DCGM, has, pullers
from tests.controller.lab import CATALOG

PYTORCH = CATALOG.categories["hardware/inventory"].image


async def test_the_first_test_does_not_wait_for_the_image_of_a_later_one(lab):
    *sound, faulty = lab.fleet("onprem-h100", 3)
    for node in (*sound, faulty):
        await has(lab, node, PYTORCH, f"docker.io/library/{names.DEFAULT_IMAGE}")
    lab.fault(faulty, "ecc")
    await has(lab, sound[0], PYTORCH, f"docker.io/library/{names.DEFAULT_IMAGE}", seconds=4)
    await lab.submit("inventory", "dcgm-level1", onNodeFailure="Exclude")

    status = await lab.until(lambda status: status["reason"] == "PullingImages")
    pods = await pullers(lab)

    assert len(await lab.all(kinds.WORKFLOW)) == 1 and status["progress"].startswith("1/2")
    assert sorted(pod["spec"]["nodeName"] for pod in pods) == sound
    assert {each["image"] for pod in pods for each in pod["spec"]["containers"]} == {DCGM}
    assert await lab.states(await lab.finished()) == ["Passed", "Passed", "Failed"]
    assert await pullers(lab) == []
