"""With real Kueue, a group gets all of its GPUs or none."""

from contextlib import suppress

import pytest

from nvcre.api import names
from sandbox.errors import SandboxError
from sandbox.real import kueue
from sandbox.rest import manifest
from tests.e2e.runs import Run, assert_gpus_are_free, category, get, remove_runs, wait_for

GANG = {
    "schedulerName": "default-scheduler",
    "queue": "tests",
    "queueLabelKey": "kueue.x-k8s.io/queue-name",
}
GPUS_PER_NODE = 4


def set_quota(kind, gpus):
    quota = {"cpu": 100, "memory": "1Ti", "nvidia.com/mlnxnics": 100, names.GPU: gpus}
    amounts = [{"name": name, "nominalQuota": amount} for name, amount in quota.items()]
    group = {"coveredResources": list(quota), "flavors": [{"name": "any", "resources": amounts}]}
    spec = {"namespaceSelector": {}, "queueingStrategy": "StrictFIFO", "resourceGroups": [group]}
    local = {"clusterQueue": "tests"}
    objects = [
        manifest(kueue.API_VERSION, "ResourceFlavor", "any"),
        manifest(kueue.API_VERSION, "ClusterQueue", "tests", spec=spec),
        manifest(kueue.API_VERSION, "LocalQueue", "tests", "default", spec=local),
    ]

    def applied():
        with suppress(SandboxError):  # Its webhook answers a moment after it is ready.
            kind.apply(objects)
            return True

    wait_for("Kueue to take the quota", applied)


@pytest.fixture(scope="module")
def with_kueue(kind):
    kueue.install(kind)
    yield
    remove_runs(kind)
    for resource in ("localqueues", "clusterqueues", "resourceflavors"):
        kind.kubectl("delete", resource, "--all", "--timeout=120s")
    kueue.uninstall(kind)


def conditions(kind, type_):
    workloads = get(kind, "workloads")["items"]
    every = (c for each in workloads for c in each.get("status", {}).get("conditions", []))
    return [condition for condition in every if condition["type"] == type_]


def wait_until_queued(kind, run):
    def short():
        return any(names.GPU in c["message"] for c in conditions(kind, "QuotaReserved"))

    wait_for("Kueue to find the quota short", short)
    wait_for("the status to say so", lambda: "waits in a queue" in run.message())


def test_under_a_short_quota_no_worker_holds_a_gpu(installed, with_kueue):
    set_quota(installed, 2 * GPUS_PER_NODE)
    run = Run(installed, "gang", category("nccl-all-reduce"), gangScheduler=GANG)

    wait_until_queued(installed, run)
    assert [pod["spec"].get("nodeName") for pod in run.pods("worker")] == [None] * 3
    (workload,) = get(installed, "workloads")["items"]
    assert [each["count"] for each in workload["spec"]["podSets"]] == [3]

    set_quota(installed, 3 * GPUS_PER_NODE)
    assert run.finish()["verdict"] == "Passed", run.message()
    assert_gpus_are_free(installed)
    wait_for("the quota to be given back", lambda: not admitted(installed))
    wait_for("Kueue to let the workers go", lambda: not run.pods("worker"))


def test_a_gang_that_is_cancelled_in_the_queue_leaves_it(installed, with_kueue):
    set_quota(installed, 2 * GPUS_PER_NODE)
    run = Run(installed, "queued", category("nccl-all-reduce"), gangScheduler=GANG)
    wait_until_queued(installed, run)

    installed.kubectl("annotate", "certification", run.name, f"{names.CANCEL}=true")

    assert run.finish()["reason"] == "Cancelled"
    wait_for("the queue to empty", lambda: not queue(installed)["pendingWorkloads"])


def queue(kind):
    return get(kind, "clusterqueue", "tests")["status"]


def admitted(kind):
    return queue(kind)["admittedWorkloads"]
