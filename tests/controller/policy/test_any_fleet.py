"""A policy on DRA, AMD and mixed fleets, with the real reconciler and marks."""

import pytest

from bench.policy.world import GATE, TEMPLATE, World
from nvcre.api import kinds, names
from nvcre.api.policy import READY
from sandbox import names as sandbox
from sandbox.rest import driver_daemon_set, manifest
from tests.controller.policy.test_edge_cases import A, B, certified, steps, under_test, waits
from tests.controller.policy.test_repeat_failures import Site

BURN_IN = TEMPLATE | {"categories": [{"domain": "compute", "variant": "burn-in"}]}


def claim(world, node, **result):
    results = [{"driver": sandbox.GPU_DRIVER, "pool": node, "device": "gpu-0", **result}]
    status = {
        "allocation": {"devices": {"results": results}},
        "reservedFor": [{"resource": "pods", "name": "job"}],
    }
    api_version, kind = kinds.RESOURCE_CLAIM
    world.api.put(manifest(api_version, kind, node, "users", status=status))


def batches(world):
    return sorted(run["spec"]["target"]["nodeNames"] for run in world.running)


async def test_a_claim_makes_a_node_busy_and_an_admin_claim_does_not():
    world = await certified(fleet="dra-h100", template=BURN_IN, lookAtBusyNodes=False)
    claim(world, A)
    claim(world, B, adminAccess=True)
    world.reboot(A)
    world.reboot(B)
    await world.settle()

    assert (under_test(world), waits(world)) == ([B], {"Busy": 1})
    assert "users/job" in world.status().waiting[0].message


async def test_a_new_driver_in_a_slice_makes_the_node_due_once_it_offers_gpus_again():
    world = await certified(fleet="dra-h100", template=BURN_IN)
    world.api.remove(kinds.RESOURCE_SLICE, ("", f"{A}-gpu"))
    await world.settle()
    assert world.status().nodes.current == 4

    world.change(A, {"metadata": {"annotations": {sandbox.DRIVER: "590.48.01"}}})
    world.publish(A)
    await world.settle()
    assert (under_test(world), world.condition(A)["reason"]) == ([A], "DriverChanged")
    await steps(world, 2)
    assert (world.status().nodes.current, len(world.runs)) == (4, 2)


async def test_a_gated_dra_node_waits_for_its_slice_and_then_passes():
    world = await certified(fleet="dra-h100", template=BURN_IN)
    new = world.join(gated=True)
    world.api.remove(kinds.RESOURCE_SLICE, ("", f"{new}-gpu"))
    await steps(world, 2)
    assert (waits(world), world.taints(new)) == ({"NoGPUs": 1}, [GATE])

    world.publish(new)
    await steps(world, 1)
    assert world.taints(new) == []


async def test_an_amd_node_is_busy_under_amds_resource_and_due_with_a_new_driver():
    world = await steps(World(2, 100, "onprem-mi300x", template=BURN_IN), 1)
    assert world.status().nodes.current == 2
    container = {"name": "main", "resources": {"requests": {sandbox.AMD_GPU: "1"}}}
    spec = {"nodeName": A, "containers": [container]}
    world.api.put(manifest("v1", "Pod", "job", "users", spec=spec))
    for name in A, B:
        world.change(name, {"metadata": {"labels": {"amd.com/gpu.driver-version": "6.18.4"}}})
    await world.settle()

    assert (under_test(world), waits(world)) == ([B], {"Busy": 1})


async def test_amds_taint_cannot_be_the_gate():
    world = await steps(World(2, fleet="onprem-mi300x", gateTaint="amd.com/gpu"), 0)
    assert world.status().condition(READY).reason == "InvalidSpec"


@pytest.mark.parametrize(
    ("fleet", "name", "image", "setting"),
    [
        ("dra-h100", "nvidia-dra-driver-kubelet-plugin", "mirror/a", "daemonsets.tolerations"),
        ("dra-h100", "nvidia-dra-validator", "mirror/a", "daemonsets.tolerations"),
        ("dra-h100", "dra-driver-nvidia-gpu-kubelet-plugin", "mirror/a", "daemonsets.tolerations"),
        ("onprem-mi300x", "default-device-plugin", "mirror/k8s-device-plugin", "devicePlugin"),
        ("onprem-mi300x", "default-node-labeller", "rocm/k8s-node-labeller", "nodeLabeller"),
        ("onprem-mi300x", "default-dra-driver", "rocm/k8s-gpu-dra-driver", "draDriver"),
    ],
)
async def test_a_gate_that_would_lock_a_driver_out_is_reported(fleet, name, image, setting):
    world, daemon_set = World(2, fleet=fleet, template=BURN_IN), driver_daemon_set("operator")
    daemon_set["metadata"]["name"] = name
    pod = daemon_set["spec"]["template"]["spec"]
    pod["containers"][0]["image"] = image
    if fleet == "onprem-mi300x":
        pod["nodeSelector"] = {"kmm.node.kubernetes.io/operator.default.ready": ""}
    world.api.put(daemon_set)
    await world.settle()

    ready = world.status().condition(READY)
    assert ready.reason == "TaintNotTolerated"
    assert f"operator/{name}" in ready.message and setting in ready.message


async def test_the_pools_are_the_sets_of_like_machines_even_with_a_gpu_or_a_label_missing():
    world = World(6, 100, "mixed", template=BURN_IN, maxTesting="100%")
    world.change(A, {"status": {"allocatable": {sandbox.NVIDIA_GPU: "7"}}})
    world.change(B, {"metadata": {"labels": {"node.kubernetes.io/instance-type": None}}})
    await world.settle()
    members = next(iter(world.controller.policies.decisions.values())).state.members

    assert [each.pool for each in members.values()] == ["H100", "B200", "L40S"] * 2


async def test_machine_types_without_a_product_label_are_pools_of_their_own():
    world = World(4, 100, "eks-p4d", template=BURN_IN, maxTesting="100%")
    for name in A, B:
        labels = {"node.kubernetes.io/instance-type": "p5.48xlarge"}
        world.change(name, {"metadata": {"labels": labels}})
    await world.settle()

    assert batches(world) == [[A, B]]


async def test_a_kept_out_node_that_the_limit_left_untainted_is_not_tested_again():
    site = await Site().start()
    await site.fail_and_reboot(A, 2)
    site.world._marks_limit = 0
    site.world.restart()
    site.errors.add(A)
    await site.retest(A)
    await site.reboot(A)
    assert site.world.controller.marks.latest()[A].held
    assert names.FAILED_TAINT not in site.world.taints(A)
    runs = site.world.status().runs

    await steps(site.world, 12)

    assert site.world.status().runs == runs


async def test_a_category_for_one_set_runs_on_any_node_of_that_set():
    entry = BURN_IN["categories"][0] | {"forSetsOf": [A]}
    world = await certified(template=BURN_IN | {"categories": [entry]})
    world.reboot(B)
    await steps(world, 1)

    assert world.condition(B)["status"] == "False"
