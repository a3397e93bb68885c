"""What goes wrong in real pods ends the run with the right cause, and frees the GPUs."""

import pytest

from sandbox.real import stand_in_image
from sandbox.rest import manifest
from tests.e2e.runs import Run, assert_gpus_are_free, category, remove_runs, wait_for


def test_a_crash_fails_the_group_and_blames_no_node_without_evidence(installed):
    run = Run(installed, "crash", category("nccl-all-reduce", "crash"))

    status = run.finish()

    assert (status["verdict"], status["categoryStatuses"][0]["status"]) == ("Failed", "Failed")
    assert "an illegal memory access" in run.message()
    assert run.node_results() == dict.fromkeys(installed.nodes, "Suspect")
    assert_gpus_are_free(installed)


def test_a_fall_back_to_tcp_is_ended_by_the_judge(installed):
    # The stand-in would go on for an hour.
    run = Run(installed, "tcp", category("nccl-all-reduce", "tcp"))

    status = run.finish()

    assert status["verdict"] == "Failed"
    assert status["categoryStatuses"][0]["reason"] == "SocketFallback"
    assert status["nodes"]["failed"] == 0
    assert_gpus_are_free(installed)


def test_a_worker_lost_mid_run_ends_its_group_without_a_pass(installed):
    run = Run(installed, "lost", category("nccl-all-reduce", "hold"))
    run.wait_until_held()
    worker = run.pods("worker")[1]

    installed.kubectl("delete", "pod", worker["metadata"]["name"], "--wait=false")
    status = run.finish()

    assert (status["verdict"], status["reason"]) == ("Incomplete", "ResultMissing")
    assert f"{worker['metadata']['name']} on {worker['spec']['nodeName']}" in run.message()
    assert run.node_results() == dict.fromkeys(installed.nodes, "Untested")
    assert_gpus_are_free(installed)
    # The kubelet stopped the launcher for its mark alone, and passed on its judge's last word.
    [launcher] = run.pods("launcher")
    assert "deletionTimestamp" not in launcher["metadata"]
    states = {each["name"]: each["state"] for each in launcher["status"]["containerStatuses"]}
    assert all("terminated" in state for state in states.values())
    assert '"verdict"' in states["main"]["terminated"]["message"]


def test_200_mb_of_debug_output_loses_no_result_and_stays_out_of_the_log(installed):
    run = Run(installed, "flood", category("nccl-all-reduce", "flood"))

    status = run.finish()

    [log] = run.logs("launcher")
    assert status["verdict"] == "Passed", run.message()
    metrics = status["categoryStatuses"][0]["metrics"]
    assert metrics["busBandwidthGBps"] == pytest.approx(376.47, abs=0.1)
    assert "stand-in wrote 200 MB" in log
    assert len(log) < 100_000


def test_an_image_that_cannot_be_pulled_ends_its_group_at_the_start_timeout(installed):
    # In an MPI worker it is the main container that waits; in a test pod, the judge's sidecar.
    variants = ("nccl-all-reduce", "nccl-loopback")
    absent = {"image": "localhost/absent:sandbox", "startTimeout": "30s"}
    run = Run(installed, "no-image", *(category(variant, **absent) for variant in variants))

    wait_for("the cause to show", lambda: absent["image"] in run.message())
    status = run.finish()

    assert status["verdict"] == "Incomplete"
    assert [each["reason"] for each in status["categoryStatuses"]] == ["StartTimeout"] * 2
    assert run.node_results() == dict.fromkeys(installed.nodes, "Untested")
    assert_gpus_are_free(installed)


@pytest.fixture
def storage_class(installed):
    """It has one volume, a folder of the node that mounts it."""
    spec = {
        "storageClassName": "folder",
        "accessModes": ["ReadWriteMany"],
        "capacity": {"storage": "10Ti"},
        "hostPath": {"path": "/var/checkpoints", "type": "DirectoryOrCreate"},
    }
    by_hand = {"provisioner": "kubernetes.io/no-provisioner"}
    installed.apply(
        [
            manifest("storage.k8s.io/v1", "StorageClass", "folder") | by_hand,
            manifest("v1", "PersistentVolume", "folder", spec=spec),
        ]
    )
    yield "folder"
    remove_runs(installed)
    installed.kubectl("delete", "storageclass/folder", "persistentvolume/folder")
    installed.on_node(installed.nodes[1], "rm", "-rf", spec["hostPath"]["path"])


def test_training_that_crashes_goes_on_from_its_checkpoint(installed, storage_class):
    options = {"enableCheckpoint": True, "saveInterval": 20, "storageClassName": storage_class}
    training = category("nemotron5-8b", "crash-once", image=stand_in_image.BUNDLED, **options)
    run = Run(installed, "restart", training, target={"nodeNames": [installed.nodes[1]]})

    status = run.finish()

    # The stand-in crashes in every round that does not start from a checkpoint.
    assert status["categoryStatuses"][0]["rounds"] == 2
    assert status["categoryStatuses"][0]["status"] == "Succeeded", run.message()
