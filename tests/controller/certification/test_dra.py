"""GPUs that come through DRA, with the real scheduler and Argo."""

import json

from nvcre.api import kinds, names
from sandbox import names as sandbox
from tests.controller.lab import eventually


async def published(lab, node, check):
    async def look():
        found = await lab.admin.get(kinds.RESOURCE_SLICE, f"{node}-gpu")
        return found and check(found["spec"]["devices"])

    await eventually(look, f"the slice of {node}")


async def bound(lab, name):
    async def look():
        return (await lab.admin.get(kinds.POD, name, lab.namespace))["spec"].get("nodeName")

    await eventually(look, f"{name} to be scheduled")


async def test_short_tainted_and_held_nodes_never_reach_the_scheduler(lab):
    watched, short, tainted, held, later = lab.fleet("dra-h100", 5)
    lab.fault(short, "missing-gpu:7")
    lab.fault(tainted, "tainted-gpu:2")
    await lab.claim_gpus("dcgm", watched, 8, admin=True)
    await lab.claim_gpus("job", held, 1)
    await published(lab, short, lambda devices: len(devices) == 7)
    await published(lab, tainted, lambda devices: "taints" in devices[2])
    await bound(lab, "job")
    await bound(lab, "dcgm")
    lab.cluster.annotate(later, sandbox.WORKLOAD_SECONDS, "5")

    await lab.submit("dcgm-level1", "nccl-loopback-nvswitch")

    async def started():
        return later in [pod["spec"].get("nodeName") for pod in await lab.live_pods()]

    await eventually(started, "the first test")
    await lab.claim_gpus("next", later, 8)
    status = await lab.finished()

    results = await lab.results(status)
    assert {name: each.reason for name, each in results.items()} == {
        watched: "Passed",
        short: "InsufficientGPUs",
        tainted: "InsufficientGPUs",
        held: "GPUsInUse",
        later: "GPUsInUse",
    }
    assert f"{lab.namespace}/job" in results[held].message
    assert f"{lab.namespace}/next" in results[later].message
    assert "gpu.nvidia.com/xid=79" in results[tainted].message


async def test_a_tainted_gpu_can_be_retested_by_name(lab):
    (node,) = lab.fleet("dra-h100", 1, annotations={sandbox.FAULT: "tainted-gpu:2"})
    await published(lab, node, lambda devices: "taints" in devices[2])

    status = await lab.certify("dcgm-level1", target={"nodeNames": [node]})

    assert status["verdict"] == "Passed"
    assert "gpu.nvidia.com/xid=79:NoSchedule" in json.dumps(status["conditions"])


async def test_the_scheduler_gives_a_pod_only_the_nics_of_okes_fabric(lab):
    (node,) = lab.fleet("dra-h100", 1, annotations={sandbox.WORKLOAD_SECONDS: "60"})
    none = {"rdma/ib": "0"}
    await lab.patch_node(node, {"status": {"capacity": none, "allocatable": none}}, "status")
    await lab.patch_node(node, {"spec": {"providerID": f"ocid1.{node}"}})
    fabric = [f"rdma{number}" for number in range(8)]
    devices = [{"name": "bare"}] + [
        {"name": n, "attributes": {"dra.net/rdma": {"bool": True}, "dra.net/ifName": {"string": n}}}
        for n in ["eth1", *fabric]
    ]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": "dra.net", "nodeName": node, "pool": pool, "devices": devices}
    dra = {"apiVersion": kinds.DEVICE_CLASS.api_version, "metadata": {"name": node}}
    await lab.create(dra | {"kind": "ResourceSlice", "spec": spec})
    selectors = [{"cel": {"expression": 'device.driver == "dra.net"'}}]
    await lab.create(dra | {"kind": "DeviceClass", "spec": {"selectors": selectors}})

    await lab.submit("nccl-loopback-nvswitch")
    await lab.running("test")

    claims = await lab.all(kinds.RESOURCE_CLAIM, names.CERTIFICATION_UID)
    given = (each["status"]["allocation"]["devices"]["results"] for each in claims)
    gpus = [f"gpu-{number}" for number in range(8)]
    assert sorted(sorted(result["device"] for result in each) for each in given) == [gpus, fabric]
