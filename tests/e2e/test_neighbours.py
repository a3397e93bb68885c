"""Real kubelets give an ended test's GPUs to the pod that waits for them."""

import pytest

from nvcre.api import names
from sandbox.real import stand_in_image
from sandbox.rest import gpu_pod
from tests.e2e.runs import Run, category, get, wait_for

STUBBORN = "for p in /proc/[0-9]*; do grep -qx bash $p/comm && kill -STOP ${p#/proc/}; done; true"


@pytest.fixture
def waiting_pod(installed):
    """Creates a pod that needs all of a node's GPUs, and returns a way to read its status."""

    def create(node):
        pod = gpu_pod("paying", "default", node, 4, terminationGracePeriodSeconds=0)
        pod["spec"]["containers"][0] |= {"image": stand_in_image.NAME, "command": ["sleep", "1d"]}
        installed.apply([pod])
        return lambda: get(installed, "pod", "paying")["status"]

    yield create
    installed.kubectl("delete", "pod", "paying", "--ignore-not-found")


def test_a_pod_that_waits_runs_once_an_ended_test_has_stopped(installed, waiting_pod):
    node = installed.nodes[1]
    run = Run(installed, "yield", category("nccl-loopback", "hold"), target={"nodeNames": [node]})
    wait_for("the test to run", lambda: "stand-in waits" in "".join(run.logs("test")))
    status = waiting_pod(node)
    wait_for("the scheduler to turn it down", lambda: "Insufficient" in str(status()))
    # As on a hung GPU, the test then outlasts SIGTERM.
    name = run.pods("test")[0]["metadata"]["name"]
    installed.kubectl("exec", name, "--container", names.WORKLOAD, "--", "sh", "-c", STUBBORN)

    installed.kubectl("annotate", "certification", run.name, f"{names.CANCEL}=true")

    wait_for("the waiting pod to be placed", lambda: status()["phase"] != "Pending")
    assert status()["phase"] == "Running", status()
    assert run.finish()["reason"] == "Cancelled"
    (test,) = run.pods("test")
    assert test["status"]["reason"] == "DeadlineExceeded"
    ends = [c["state"]["terminated"]["finishedAt"] for c in test["status"]["containerStatuses"]]
    assert max(ends) <= status()["startTime"]
