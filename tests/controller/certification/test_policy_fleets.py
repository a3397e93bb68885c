"""A policy that has the categories of `quick`, on DRA, AMD and mixed fleets with real Argo."""

import json

import pytest

from nvcre.api import kinds, names
from nvcre.api.policy import RETEST
from sandbox import names as sandbox
from sandbox.rest import gpu_pod
from tests.controller.certification.test_policy import (
    becomes,
    counts,
    fleet_command,
    policy,
    reboot,
    status_when,
)
from tests.controller.certification.test_preemption import runs
from tests.controller.lab import CATALOG, condition

QUICK = CATALOG.profiles["quick"].wire()["spec"]["categories"]


async def test_each_set_of_a_mixed_fleet_runs_what_it_can(lab):
    nodes = lab.fleet("mixed", 6)
    entries = [each | {"whereApplicable": True} for each in QUICK]

    async with policy(lab, *entries, maxTesting="100%"):
        # Routine runs start minutes apart, and requested ones do not.
        for node in nodes:
            await lab.patch_node(node, {"metadata": {"annotations": {RETEST: "1"}}})
        status = await counts(lab, current=6)

        assert condition(status, "Ready")["status"] == "True"
        made = [each["spec"]["target"]["nodeNames"] for each in await lab.all(kinds.CERTIFICATION)]
        assert {tuple(each) for each in made} == {tuple(nodes[at::3]) for at in range(3)}


@pytest.mark.parametrize("fleet", ["dra-h100", "onprem-mi300x"])
async def test_a_bad_gpu_is_tainted_and_a_repair_clears_it(lab, fleet):
    good, bad = lab.fleet(fleet, 2)
    lab.fault(bad, "ecc")

    async with policy(lab, QUICK[0]):
        await becomes(lab, bad, "True", [names.FAILED_TAINT])
        await becomes(lab, good, "False", [])

        lab.fault(bad, None)
        await reboot(lab, bad, "second")
        await becomes(lab, bad, "False", [])


async def test_the_command_sees_the_claims_and_the_drivers_that_the_controller_sees(lab):
    busy, _ = lab.fleet("dra-h100", 2)

    async with policy(lab, QUICK[0], lookAtBusyNodes=False):
        await counts(lab, current=2)
        await lab.claim_gpus("job", busy, 1)
        await runs(lab, "job")
        lab.cluster.annotate(busy, sandbox.DRIVER, "590.48.01")
        await status_when(lab, lambda status: status.get("waiting"))

        node = json.loads((await fleet_command(lab, "-o", "json")).stdout)["nodes"][0]
        assert (node["cause"], node["waitsFor"]) == ("DriverChanged", "Busy")


async def test_the_burn_in_clears_what_a_look_found(lab):
    (node,) = lab.fleet("onprem-h100", 1)
    lab.fault(node, "ecc")
    await lab.admin.create(gpu_pod("job", lab.namespace, node, 1))
    await runs(lab, "job")

    async with policy(lab, QUICK[0]):
        await becomes(lab, node, "True", [names.FAILED_TAINT])
        await lab.admin.delete(kinds.POD, "job", lab.namespace)
        lab.fault(node, None)
        await reboot(lab, node, "second")

        await becomes(lab, node, "False", [])
