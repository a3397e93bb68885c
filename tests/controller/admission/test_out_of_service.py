"""A run leaves alone the nodes that others have taken out of service, or that Slurm uses."""

import json

import pytest

from nvcre.api import names
from nvcre.api.target import Target
from nvcre.controller.admission import fitness
from nvcre.controller.admission.usage import Usage, holding_of
from nvcre.controller.model.nodes import Node
from tests.controller.admission.shapes import (
    ALL_REDUCE,
    DCGM,
    TRAINING,
    admitted,
    nodes,
    offering,
    refused,
)
from tests.controller.builders import recipe

ODD, POOL = "n-0001", "cloud.google.com/gke-nodepool"
NAMED = {"nodeNames": [ODD]}
ALWAYS_SPARED = [
    "maintenance=firmware:NoExecute",
    f"{names.GPU}=broken:NoExecute",
    "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute",
    "node.kubernetes.io/out-of-service=nodeshutdown:NoSchedule",
    "ToBeDeletedByClusterAutoscaler=1767225600:NoSchedule",
    "karpenter.sh/disrupted:NoSchedule",
    "aws-node-termination-handler/spot-itn=1:NoSchedule",
]


def tainted(pool, text, which=slice(1, 2)):
    pair, _, effect = text.partition(":")
    key, _, value = pair.partition("=")
    for node in pool[which]:
        taint = {"key": key, "effect": effect} | ({"value": value} if value else {})
        node["spec"].setdefault("taints", []).append(taint)
    return pool


def everywhere(text, pool=None):
    return tainted(pool or nodes(), text, slice(None))


def left_out(pool, **spec):
    return {name: why.reason for name, why in admitted(pool, DCGM, **spec)[0].excluded.items()}


@pytest.mark.parametrize("taint", [*ALWAYS_SPARED, "team=a:NoSchedule"])
def test_a_node_whose_taint_sets_it_apart_is_left_out_by_name(taint):
    category, _ = admitted(tainted(nodes(), taint), DCGM)

    assert list(category.excluded) == [ODD] and taint in category.excluded[ODD].message
    assert left_out(tainted(nodes(), taint, slice(1, None))).keys() == {ODD, "n-0002", "n-0003"}


@pytest.mark.parametrize("taint", ALWAYS_SPARED)
def test_some_taints_are_tolerated_only_on_request(taint):
    assert taint in refused(everywhere(taint), DCGM)[1]
    assert taint in refused(tainted(nodes(), taint), DCGM, target=NAMED)[1]

    key = taint.partition(":")[0].partition("=")[0]
    asked = [{"key": key, "operator": "Exists"}]
    assert left_out(tainted(nodes(), taint), tolerations=asked) == {}


def test_a_pools_own_taint_is_tolerated_and_stated_and_no_other():
    category, stated = admitted(everywhere("dedicated=ml:NoSchedule"), DCGM)

    assert not category.excluded and "dedicated=ml:NoSchedule" in stated
    assert [each["key"] for each in category.recipe.tolerations][2:] == ["dedicated"]
    assert all(each.get("key") for each in category.recipe.tolerations)
    assert refused(everywhere("dedicated=ml:NoSchedule"), DCGM, tolerations=[])[0] == "TooFewNodes"


@pytest.mark.parametrize(
    "taint",
    ["maintenance=x", "firmware-update", "do-not-use", "hardware=rma", f"{names.GPU}=unhealthy"],
)
def test_a_whole_pool_under_maintenance_is_left_alone(taint):
    assert "out of service" in refused(everywhere(f"{taint}:NoSchedule"), DCGM)[1]


@pytest.mark.parametrize(("key", "odd"), [("team", "b"), (names.GPU, "maintenance")])
def test_the_node_with_another_value_of_the_pools_taint_is_the_one_left_out(key, odd):
    pool = tainted(nodes(), f"{key}=pharma:NoSchedule", slice(1, None))

    assert list(left_out(tainted(pool, f"{key}={odd}:NoSchedule", slice(0, 1)))) == ["n-0000"]


def test_one_pools_own_taint_sets_a_node_of_another_pool_apart():
    pool = tainted(nodes(count=6), "team=a:NoSchedule", slice(0, 4))
    for index, node in enumerate(pool):
        node["metadata"]["labels"][POOL] = "ab"[index // 3]

    assert left_out(pool) == {"n-0003": "UntoleratedTaint"}


@pytest.mark.parametrize(
    "target", [NAMED, NAMED | {"taintSelectors": [{"key": "repair", "effect": "NoSchedule"}]}]
)
def test_a_tainted_node_that_is_named_is_tested(target):
    pool = everywhere("dedicated=ml:NoSchedule", tainted(nodes(), "repair=done:NoSchedule"))

    category, _ = admitted(pool, DCGM, target=target)

    assert not category.excluded
    assert {"repair", "dedicated"} < {each.get("key") for each in category.recipe.tolerations}


def test_a_node_that_nvsentinel_tainted_for_a_failure_can_be_cleared():
    taint = "nvsentinel.dgxc.nvidia.com/nvcre-cert-failed=true:NoSchedule"
    assert left_out(tainted(nodes(), taint)) == {}


def test_a_node_that_is_being_deleted_is_left_out():
    (node,) = nodes(count=1)
    node["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"

    assert fitness.unavailable(Node.of(node), Target(node_names=["n-0000"])).reason == "NodeGone"


def sunk(*states):
    pool = nodes(count=len(states), labels={"sunk.coreweave.com/nodeset": "h100"})
    for node, state in zip(pool, states, strict=True):
        node["status"]["conditions"].append({"type": "SlurmRunning", "status": state})
    return pool


@pytest.mark.parametrize("spec", [{}, {"tolerations": [{"operator": "Exists"}]}])
def test_under_sunk_only_idle_nodes_are_tested(spec):
    pool = tainted(
        sunk("True", "False", "Unknown", "False"), "sunk.coreweave.com/lock=true:NoExecute"
    )

    assert left_out(pool, **spec) == dict.fromkeys(["n-0000", ODD, "n-0002"], "GPUsInUse")


def slurmd(node, labels, requests, *true):
    container = {"name": "slurmd", "resources": {"requests": requests}}
    conditions = [{"type": f"SlurmNodeState{each}", "status": "True"} for each in true]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": f"worker-{node}", "namespace": "slurm", "labels": labels},
        "spec": {"nodeName": node, "containers": [container]},
        "status": {"phase": "Running", "conditions": conditions},
    }


SLINKY, ALL_GPUS = {"app.kubernetes.io/name": "slurmd"}, {names.GPU: "8"}
SUNK = {"sunk.coreweave.com/nodeset": "h100"}
PREEMPTING = {"preemptionPolicy": "PreemptLowerPriority", "priorityClassName": "high"}
HIGH = {"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 1000}


@pytest.mark.parametrize("spec", [{}, PREEMPTING])
@pytest.mark.parametrize(
    ("labels", "requests", "operator"),
    [
        (SLINKY, ALL_GPUS, "Slinky"),
        (SLINKY, {}, "Slinky"),
        ({"slurm.nebius.ai/worker": "true"}, ALL_GPUS, "Soperator"),
        (SUNK, ALL_GPUS, "SUNK"),
    ],
)
def test_slurm_is_named_and_nobody_is_told_to_end_a_slurmd(labels, requests, operator, spec):
    cluster = [*nodes(count=1), slurmd("n-0000", labels, requests), HIGH]

    message = refused(cluster, DCGM, **spec)[1]

    assert f"Slurm worker under {operator}" in message and "end the pods" not in message


def test_a_slurmd_that_holds_only_cpus_and_nics_is_not_to_be_ended_either():
    (node,) = sunk("False")
    offering(node, {"rdma/ib": 8})
    cluster = [node, slurmd("n-0000", SUNK, {"cpu": node["status"]["allocatable"]["cpu"]})]

    assert "Slurm worker holds the rest" in json.dumps(refused(cluster, TRAINING))


@pytest.mark.parametrize(
    ("true", "state"),
    [
        (["Mixed", "Drain"], "runs a job"),
        (["Idle"], "is idle"),
        (["Idle", "Drain"], "is drained"),
        ([], "may run a job"),
    ],
)
def test_a_slinky_nodes_state_is_told(true, state):
    usage = Usage()
    usage.add(holding_of(slurmd("n-0000", SLINKY, ALL_GPUS, *true)))

    assert f"and {state}." in fitness.unfit(Node.of(nodes()[0]), recipe(), usage).message


@pytest.mark.parametrize(
    ("resource", "advice"),
    [("cpu", "end a pod that"), ("memory", "end a pod that"), ("rdma/ib", "slurm/worker-n-0000")],
)
def test_a_node_that_others_have_filled_is_left_out_of_mpi_and_needs_no_repair(resource, advice):
    pool = nodes()
    all_of_it = {resource: pool[0]["status"]["allocatable"][resource]}

    category, _ = admitted([*pool, slurmd("n-0000", {}, all_of_it)], ALL_REDUCE)

    ((name, why),) = category.excluded.items()
    assert (name, why.reason, category.group_size) == ("n-0000", "InsufficientResources", 3)
    assert advice in why.message
