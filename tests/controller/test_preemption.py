"""Which of its own pods nvcre ends for pods that wait, on an injected clock."""

import pytest

from bench.policy.world import GATE, World
from nvcre.api import kinds, names
from nvcre.controller.preemption import MOST_NODES, SETTLE
from sandbox.rest import claiming_pod, manifest

A, B = "gpu-0000", "gpu-0001"
ON_A = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [A]}]}


class Cluster:
    """DRA nodes, each with a test pod that holds its GPUs."""

    def __init__(self, nodes=1):
        self.world = World(nodes, fleet="dra-h100")
        self.cache = self.world.controller.cache
        for node in self.world.machines:
            self.test(node)

    def test(self, node):
        spec = {"nodeName": node, "priority": -1000, "resourceClaims": [{"name": "gpu"}]}
        pod = manifest("v1", "Pod", node, "tests", spec=spec)
        pod["metadata"] |= {"uid": node, "labels": {names.CERTIFICATION_UID: "run"}}
        holders = self.world.controller.preemption._holders
        holders._store(("tests", node), holders._trim(pod))

    def wait(self, name="job", request=(), requests=(), status=(), **spec):
        template, pod = claiming_pod(name, "users", "", 8, nodeSelector={}, **spec)
        claim = template["spec"]["spec"]
        claim["devices"]["requests"][0]["exactly"] |= request
        self.world.api.put(manifest(*kinds.RESOURCE_CLAIM, name, "users", spec=claim))
        pod["metadata"]["uid"] = name
        pod["spec"]["containers"][0]["resources"]["requests"] = dict(requests)
        pod["status"] = {
            "conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}],
            "resourceClaimStatuses": [{"name": "gpus", "resourceClaimName": name}],
            **dict(status),
        }
        unplaced = self.cache.neighbours._unplaced
        unplaced._store(("users", name), unplaced._trim(pod))

    def freed(self):
        """Returns the nodes whose test pods are ended now, and removes those pods."""
        preemption = self.world.controller.preemption
        nodes = sorted(each.node for each in preemption.victims(self.world.now))
        for node in nodes:
            preemption._holders._remove(("tests", node), None)
        return nodes


def selecting(expression):
    return {"request": {"selectors": [{"cel": {"expression": expression}}]}}


def affinity(*terms):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": required}}


@pytest.mark.parametrize(
    ("pod", "yields"),
    [
        ({}, True),
        ({"priority": -1000}, False),
        ({"preemptionPolicy": "Never"}, False),
        ({"status": {"nominatedNodeName": "another"}}, False),
        ({"request": {"adminAccess": True}}, False),
        ({"request": {"deviceClassName": "gpu.amd.com"}}, False),
        ({"request": {"allocationMode": "All"}}, True),
        ({"requests": {"rdma/ib": "8"}}, True),
        ({"requests": {"vpc.amazonaws.com/efa": "1"}}, False),
        (affinity(ON_A), True),
        (affinity({"matchExpressions": [{"key": "zone", "operator": "Exists"}]}), False),
        (selecting("device.attributes['gpu.nvidia.com'].productName.contains('H100')"), True),
        (selecting("device.attributes['gpu.nvidia.com'].productName == 'NVIDIA B200'"), False),
        (selecting("device.attributes['gpu.nvidia.com'].architecture == 'Hopper'"), True),
        (selecting("has(device.attributes['gpu.nvidia.com'].uuid)"), True),
        (selecting("device.capacity['gpu.nvidia.com'].memory.isLessThan(quantity('1Ti'))"), True),
    ],
)
def test_a_test_yields_only_to_a_pod_that_outranks_it_and_may_fit(pod, yields):
    cluster = Cluster()
    cluster.wait(**pod)
    assert cluster.freed() == [A] * yields


def test_a_gated_node_keeps_its_test():
    cluster = Cluster(2)
    cluster.world.change(A, {"spec": {"taints": [{"key": GATE, "effect": "NoSchedule"}]}})
    cluster.wait()
    assert cluster.freed() == [B]


def test_each_pod_frees_one_node_and_a_later_test_pod_there_goes_too():
    cluster = Cluster(3)
    cluster.wait()
    assert (cluster.freed(), cluster.freed()) == ([A], [])
    cluster.test(A)
    assert cluster.freed() == [A]
    cluster.wait("second")
    assert cluster.freed() == [B]


def test_a_pod_that_never_takes_a_node_stops_costing_tests():
    cluster, freed = Cluster(6), []
    cluster.wait()
    for _ in range(6):
        freed += cluster.freed()
        cluster.world.now += SETTLE
    assert len(freed) == MOST_NODES
