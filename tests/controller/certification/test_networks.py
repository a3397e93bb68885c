"""NAD detection by the controller, against the real API server."""

import asyncio

import pytest

from nvcre.api import kinds, names
from nvcre.api.errors import error_for
from nvcre.controller.kube import client
from sandbox import names as sandbox
from tests.controller.lab import category, condition, eventually

FAILED = "SecondaryNetworkDetectionFailed"


def nad_lists(lab):
    return [request for request in lab.requests if request[1] == kinds.NAD.path()]


async def worker_template(lab):
    (workflow,) = await eventually(lambda: lab.all(kinds.WORKFLOW), "the Workflow")
    return next(t for t in workflow["spec"]["templates"] if t["name"] == "worker")


async def test_no_network_refuses_before_the_first_workflow_though_only_the_last_needs_it(lab):
    lab.fleet(network=False)

    status = await lab.certify("dcgm-level4", "nccl-all-reduce")

    failed = condition(status, "Failed")
    assert (status["verdict"], failed["reason"]) == ("Refused", FAILED)
    assert failed["message"] == condition(status, "NetworkReady")["message"]
    assert failed["message"].startswith("communication/nccl-all-reduce: ")
    assert "categoryStatuses" not in status
    assert not await lab.all(kinds.WORKFLOW) and not await lab.all(kinds.POD)
    (event,) = await lab.events(FAILED)
    assert (event["type"], event["note"]) == ("Warning", failed["message"])


@pytest.mark.parametrize(
    ("fleet", "entry"),
    [
        ("oci-gb300", category("dcgm-level4")),
        ("oci-gb300", category("nccl-all-reduce", mlnxPerNode=0)),
        ("onprem-h100", category("nccl-all-reduce", mlnxPerNode=0)),
        ("aws-h100", category("nccl-all-reduce")),
    ],
)
async def test_nads_are_not_listed_unless_the_built_output_asks(lab, fleet, entry):
    lab.fleet(fleet, network=False)

    assert (await lab.certify(entry))["verdict"] == "Passed"
    assert nad_lists(lab) == []


async def test_equivalents_across_pages_give_the_first_and_one_event(lab, monkeypatch):
    monkeypatch.setattr(client, "PAGE", 1)
    lab.fleet(network=False)
    await lab.nad("tenant-b", "rails")
    await lab.nad("tenant-a", "rails")

    assert (await lab.certify("nccl-all-reduce"))["verdict"] == "Passed"

    template = await worker_template(lab)
    assert template["metadata"]["annotations"][names.NETWORKS] == ",".join(["tenant-a/rails"] * 4)
    (event,) = await lab.events("SecondaryNetworkDetection")
    assert event["type"] == "Normal" and "skipped tenant-b/rails" in event["note"]


async def test_nic_resource_name_sets_the_resource_sought(lab):
    for node in lab.fleet():
        await lab.allocate(node, {"example.com/vf": "4"})
    await lab.nad("tenant-a", "vfs", "example.com/vf")

    await lab.submit("nccl-all-reduce", nicResourceName="example.com/vf")

    template = await worker_template(lab)
    assert template["metadata"]["annotations"][names.NETWORKS].startswith("tenant-a/vfs,")
    assert template["container"]["resources"]["limits"] == {names.GPU: "4", "example.com/vf": "4"}


@pytest.mark.parametrize(
    ("code", "mention"), [(403, "Restore that grant"), (404, "does not serve k8s.cni.cncf.io/v1")]
)
async def test_a_list_that_can_never_work_is_a_refusal(lab, code, mention):
    async def refuse(method, path, query):
        if path == kinds.NAD.path():
            raise error_for(code, "the server's words")

    lab.fleet()
    lab.before_request = refuse

    status = await lab.certify("nccl-all-reduce")

    assert status["reason"] == FAILED and mention in condition(status, "Failed")["message"]


@pytest.mark.parametrize("path", [kinds.NAD.path(), kinds.POD.path(), "/serviceaccounts/"])
async def test_a_passing_error_is_retried_and_leaves_the_status_alone(lab, path):
    failures, again = 0, asyncio.Event()

    async def fail(method, requested, query):
        nonlocal failures
        if path in requested:
            failures += 1
            if failures > 7:
                again.set()
            raise error_for(500, "etcd is electing")

    lab.fleet()
    await lab.start()
    lab.before_request = fail
    await lab.submit("nccl-all-reduce")
    await again.wait()

    assert "status" not in await lab.get()
    lab.before_request = None
    assert (await lab.finished())["verdict"] == "Passed"


async def test_a_network_that_goes_refuses_the_later_category(lab):
    for node in lab.fleet():
        lab.cluster.annotate(node, sandbox.WORKLOAD_SECONDS, 2)
    await lab.submit("dcgm-level1", "nccl-all-reduce")
    await lab.until(lambda status: status.get("categoryStatuses"))
    lab.cluster.remove_network()

    status = await lab.finished()

    assert (status["verdict"], status["reason"]) == ("Refused", FAILED)
    assert [entry["status"] for entry in status["categoryStatuses"]] == ["Succeeded", "Pending"]
    assert await lab.states(status) == ["Untested"] * 2


async def test_named_networks_must_exist_and_declare_their_resource(lab):
    lab.fleet(network=False)
    await lab.nad(lab.namespace, "rail-0", "example.com/other")
    entries = [
        {"network": n, "resourceName": "nvidia.com/mlnxnics"} for n in ("rail-0", "x/rail-1")
    ]

    status = await lab.certify("nccl-all-reduce", networkAttachments=entries)

    assert (status["verdict"], status["reason"]) == ("Refused", "NetworkAttachmentInvalid")
    message = condition(status, "NetworkReady")["message"]
    assert "rail-0, which declares example.com/other" in message
    assert "x/rail-1, which does not exist" in message
    assert nad_lists(lab) == []


async def test_a_sriov_network_that_made_no_nad_here_is_explained(lab):
    lab.fleet(network=False)
    await lab.nad("sriov-operator", "rdma", "openshift.io/mlx5")

    message = condition(await lab.certify("nccl-all-reduce"), "Failed")["message"]

    assert (
        "in any namespace" in message
        and "sriov-operator/rdma (declares openshift.io/mlx5)" in message
    )
    assert "set nicResourceName" in message


async def test_a_node_whose_nic_count_is_zero_is_left_out_by_name(lab):
    short, *_ = lab.fleet(count=3)
    await lab.allocate(short, {"nvidia.com/mlnxnics": "0"})

    status = await lab.certify("nccl-all-reduce")

    assert status["verdict"] == "Incomplete"
    assert (
        f"{short}: has 0 nvidia.com/mlnxnics and needs 4"
        in condition(status, "NetworkReady")["message"]
    )


async def test_a_nic_resource_that_no_node_has_is_a_refusal(lab):
    lab.fleet("onprem-h100")

    status = await lab.certify("nccl-all-reduce", nicResourceName="rdma/roce")

    assert (status["verdict"], status["reason"]) == ("Refused", "NICResourceUnavailable")
    assert condition(status, "GPUsReady")["status"] == "True"


@pytest.mark.parametrize("fleet", ["gke-a4", "oke-h100", "onprem-macvlan"])
async def test_a_providers_own_nodes_pass_over_rdma_with_no_option(lab, fleet):
    lab.fleet(fleet)

    assert (await lab.certify("nccl-all-reduce"))["verdict"] == "Passed"
    assert "IB" in (await lab.ledger()).rounds(0)[0].groups[0].result.transport
