"""The fleets whose GPUs are not one kind of NVIDIA's behind a device plugin."""

import json

from nvcre.api.result import Expectation
from sandbox import fleets, names
from sandbox.kubelet import spec
from sandbox.kubelet.node import simulated
from sandbox.rest import claiming_pod, gpu_pod


def host(fleet, index, limits):
    node = fleets.node(fleets.named(fleet), "n", index, 0)
    node["metadata"]["uid"] = "uid"
    pod = gpu_pod("p", "default", "n", 0)
    pod["spec"]["containers"][0]["resources"]["limits"] = limits
    found = spec.host(pod, simulated(node))
    return found.vendor, found.product, found.gpus, found.nics, found.rdma


def test_a_mixed_fleet_takes_turns_and_its_l40s_nodes_have_no_rdma():
    limits = {names.NVIDIA_GPU: 4, "rdma/ib": 1}

    assert [host("mixed", index, limits)[1:] for index in range(4)] == [
        ("NVIDIA H100 80GB HBM3", 4, 8, True),
        ("NVIDIA B200", 4, 8, True),
        ("NVIDIA L40S", 4, 0, False),
        ("NVIDIA H100 80GB HBM3", 4, 8, True),
    ]


def test_an_amd_node_gives_gpus_only_for_amds_resource():
    asked = {names.AMD_GPU: 8, "rdma/rdma_shared_device_a": 1}

    assert host("onprem-mi300x", 0, asked) == ("amd", "AMD Instinct MI300X", 8, 8, True)
    assert host("onprem-mi300x", 0, {names.NVIDIA_GPU: 8})[2] == 0


def claim(bench, name, node, gpus):
    """Starts a pod that prints the inventory of the GPUs that it has claimed."""
    template, pod = claiming_pod(name, bench.name, node, gpus)
    expected = json.dumps(Expectation(tool="command").wire())
    pod["spec"]["containers"][0]["command"] = ["nvcre.judge", "--expect", expected, "inventory.py"]
    bench.api.create(template)
    bench.api.create(pod)


def test_a_pod_has_the_gpus_that_the_scheduler_gave_its_claim(bench):
    (node,) = bench.nodes(1, "dra-h100")
    assert names.NVIDIA_GPU not in bench.api.get("Node", node)["status"]["capacity"]

    claim(bench, "three", node, 3)

    bench.reaches("three", "Succeeded", "Failed")
    assert "<attached_gpus>3<" in bench.api.logs("three", bench.name)


def test_the_scheduler_gives_out_no_missing_or_tainted_gpu(bench):
    fault = {names.FAULT: "missing-gpu:1,tainted-gpu:5", names.DRIVER: "550.163.01"}
    (node,) = bench.nodes(1, "dra-h100", annotations=fault)
    devices = bench.api.get("ResourceSlice", f"{node}-gpu")["spec"]["devices"]
    assert [each["name"][-1] for each in devices] == list("0234567")
    assert devices[0]["attributes"]["driverVersion"] == {"version": "550.163.1"}

    claim(bench, "seven", node, 7)

    bench.wait_for("a refusal", lambda: "claims" in bench.warnings().get("FailedScheduling", ""))
    bench.cluster.annotate(node, names.FAULT, "missing-gpu:1")
    bench.reaches("seven", "Succeeded", "Failed")


def test_a_device_plugin_stops_offering_a_missing_gpu(bench):
    (node,) = bench.nodes(1, "onprem-mi300x")

    def offers(count):
        return bench.api.get("Node", node)["status"]["allocatable"][names.AMD_GPU] == count

    bench.cluster.annotate(node, names.FAULT, "missing-gpu:5")
    bench.wait_for("7 GPUs", lambda: offers("7"))
    bench.cluster.annotate(node, names.FAULT, None)
    bench.wait_for("8 GPUs", lambda: offers("8"))
