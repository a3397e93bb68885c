"""Certifications that run, through real Argo, to their verdict."""

import json
from itertools import pairwise

from nvcre.api import kinds, names
from tests.controller.lab import category, condition, eventually


async def test_categories_run_in_order_to_a_pass(lab):
    nodes = lab.fleet(count=2)

    status = await lab.certify("nccl-all-reduce", "nccl-loopback", "dcgm-level4")

    assert (status["verdict"], status["progress"]) == ("Passed", "3/3")
    assert condition(status, "Succeeded")["reason"] == "AllWorkflowsSucceeded"
    assert "Speed was not judged" not in condition(status, "Succeeded")["message"]
    for check in (
        "SpecValid",
        "ClusterReady",
        "GPUsReady",
        "NetworkReady",
        "DCGMReady",
        "Complete",
    ):
        assert condition(status, check)["status"] == "True"
    assert status["nodes"] == {"total": 2, "passed": 2, "failed": 0, "suspect": 0, "untested": 0}
    for entry in status["categoryStatuses"]:
        assert entry["status"] == "Succeeded"
        assert "failedNodesRef" not in entry
        listed = await lab.unzipped(entry["succeededNodesRef"], "succeeded-nodes.csv.gz")
        assert listed == ",".join(nodes)
    assert status["categoryStatuses"][0]["metrics"]["busBandwidthGBps"] > 300

    batches = list((await lab.ledger()).batches.values())
    ordered = sorted(batches, key=lambda batch: batch.category)
    assert all(a.closed_at <= b.recorded_at for a, b in pairwise(ordered))
    assert [e["type"] for e in await lab.events("AllWorkflowsSucceeded")] == ["Normal"]

    async def green():
        phases = [w.get("status", {}).get("phase") for w in await lab.all(kinds.WORKFLOW)]
        return phases == ["Succeeded"] * 3

    await eventually(green, "three green Workflows")
    # They would take half of the size that Argo allows a Workflow.
    assert not any("managedFields" in each["metadata"] for each in await lab.all(kinds.WORKFLOW))
    assert "finalizers" not in (await lab.get())["metadata"]
    assert await lab.live_pods() == []
    for kind in (kinds.SECRET, kinds.SERVICE, kinds.COMPUTE_DOMAIN):
        assert await lab.all(kind) == []


async def test_a_bad_gpu_is_blamed_and_its_log_outlives_the_pod(lab):
    good, bad = lab.fleet("onprem-h100")
    lab.fault(bad, "ecc")

    status = await lab.certify("nccl-loopback", "dcgm-level1")

    assert (status["verdict"], condition(status, "Failed")["reason"]) == (
        "Failed",
        "WorkflowFailed",
    )
    loopback, dcgm = status["categoryStatuses"]
    (failed,) = json.loads(await lab.unzipped(dcgm["failedNodesRef"], "failed-nodes.json.gz"))
    assert (failed["name"], failed["reason"]) == (bad, "WorkloadFailed")
    assert failed.keys() == {"name", "reason", "message"}
    assert "GPU" in failed["message"]
    for entry in (loopback, dcgm):
        assert await lab.unzipped(entry["succeededNodesRef"], "succeeded-nodes.csv.gz") == good

    (log,) = [g.log for g in (await lab.ledger()).rounds(1)[0].groups if g.log]
    assert "ECC" in (await lab.admin.get(kinds.CONFIG_MAP, log, lab.namespace))["data"]["log"]


async def test_a_failed_group_of_several_is_suspect_and_later_categories_still_run(lab):
    nodes = lab.fleet("onprem-h100", 4)
    lab.fault(nodes[3], "slow")

    floor = {"busBandwidthGBps": "value >= 300"}
    status = await lab.certify(
        category("nccl-all-reduce", nodesPerJob=2, thresholds=floor), "dcgm-level1"
    )

    assert status["verdict"] == "Failed"
    assert await lab.states(status) == ["Passed", "Passed", "Suspect", "Suspect"]
    nccl, dcgm = status["categoryStatuses"]
    assert (nccl["status"], nccl["reason"], dcgm["status"]) == (
        "Failed",
        "ThresholdViolated",
        "Succeeded",
    )
    assert "failedNodesRef" not in nccl
    assert (await lab.results(status))[nodes[2]].partners == [nodes[3]]


async def test_a_fall_back_to_tcp_fails_and_blames_no_node(lab):
    nodes = lab.fleet("onprem-h100")
    lab.fault(nodes[0], "tcp")

    status = await lab.certify("nccl-all-reduce")

    (entry,) = status["categoryStatuses"]
    assert (status["verdict"], entry["reason"]) == ("Failed", "SocketFallback")
    assert status["nodes"]["failed"] == 0


async def test_overflow_and_repeats_are_further_rounds(lab):
    a, b, c = lab.fleet("onprem-h100", 3)

    status = await lab.certify("nccl-all-gather", nodesPerJob=2, repeatCount=2)

    assert (status["verdict"], status["categoryStatuses"][0]["rounds"]) == ("Passed", 4)
    ran = [[group.nodes for group in round_.groups] for round_ in (await lab.ledger()).rounds(0)]
    assert ran == [[[a, b]], [[b, c]]] * 2


async def test_entries_that_differ_in_any_option_each_run(lab):
    lab.fleet("onprem-h100", 1)
    impossible = {"busBandwidthGBps": "value >= 100000"}

    status = await lab.certify("nccl-loopback", category("nccl-loopback", thresholds=impossible))

    assert [entry["status"] for entry in status["categoryStatuses"]] == ["Succeeded", "Failed"]
    assert len(await lab.all(kinds.WORKFLOW)) == 2
    reference = status["categoryStatuses"][1]["failedNodesRef"]
    (failed,) = json.loads(await lab.unzipped(reference, "failed-nodes.json.gz"))
    assert failed["reason"] == "ThresholdViolation"


async def test_max_concurrent_runs_groups_one_after_another(lab):
    lab.fleet("onprem-h100", 4)

    status = await lab.certify("nccl-all-reduce", nodesPerJob=2, maxConcurrent=1)

    assert status["verdict"] == "Passed"
    launchers = await lab.all(kinds.POD, f"{names.ROLE}=launcher")
    first, second = sorted(launchers, key=lambda pod: pod["metadata"]["creationTimestamp"])
    (main,) = (c for c in first["status"]["containerStatuses"] if c["name"] == "main")
    assert main["state"]["terminated"]["finishedAt"] <= second["metadata"]["creationTimestamp"]


async def test_a_collective_on_a_single_node_is_incomplete(lab):
    lab.fleet("onprem-h100", 1)

    status = await lab.certify("nccl-all-reduce")

    assert (status["verdict"], status["categoryStatuses"][0]["reason"]) == (
        "Incomplete",
        "SingleNode",
    )
    ends = [condition(status, t)["status"] for t in ("Succeeded", "Complete", "Failed")]
    assert ends == ["False", "False", "True"]
    assert status["reason"] == condition(status, "Failed")["reason"] == "Incomplete"


async def test_stop_on_failure_leaves_later_categories_pending(lab):
    nodes = lab.fleet("onprem-h100")
    lab.fault(nodes[0], "ecc")

    status = await lab.certify("dcgm-level1", "nccl-loopback", stopOnFailure=True)

    assert status["verdict"] == "Failed"
    assert [entry["status"] for entry in status["categoryStatuses"]] == ["Failed", "Pending"]
    assert await lab.states(status) == ["Failed", "Untested"]


async def test_on_node_failure_exclude_keeps_a_blamed_node_out(lab):
    bad, *good = lab.fleet("onprem-h100", 3)
    lab.fault(bad, "ecc")

    status = await lab.certify("dcgm-level1", "nccl-all-reduce", onNodeFailure="Exclude")

    assert [group.nodes for group in (await lab.ledger()).rounds(1)[0].groups] == [good]
    assert await lab.states(status) == ["Failed", "Passed", "Passed"]


async def test_training_restarts_from_its_checkpoint_and_frees_the_volume(lab):
    nodes = lab.fleet("onprem-h100")
    lab.fault(nodes[1], "crash-once")

    status = await lab.certify("nemotron5-8b", enableCheckpoint=True, saveInterval=20)

    assert status["verdict"] == "Passed"
    assert [round_.stage for round_ in (await lab.ledger()).rounds(0)] == ["test", "restart"]
    assert 0 <= status["categoryStatuses"][0]["metrics"]["goodputRatio"] < 1

    async def freed():
        return not await lab.all(kinds.VOLUME_CLAIM)

    await eventually(freed, "the claim to go")


async def test_ttl_deletes_the_certification_and_its_results(lab):
    lab.fleet("onprem-h100", 1)
    await lab.submit("dcgm-level1", ttlAfterFinished="2s")
    await eventually(lambda: lab.all(kinds.WORKFLOW))

    async def gone():
        return not await lab.get() and not await lab.all(kinds.CONFIG_MAP, names.RECORD)

    await eventually(gone, "the Certification to expire")
