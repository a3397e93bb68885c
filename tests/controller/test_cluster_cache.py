"""The caches of Nodes, slices and claims, fed by hand."""

import asyncio
import copy
import gc
import json
import tracemalloc

import pytest

from nvcre.api import kinds
from nvcre.api.errors import error_for
from nvcre.controller.cluster_cache import ClusterCache
from nvcre.controller.kube.cache import key_of
from nvcre.controller.model.claims import WaitingPod
from nvcre.controller.model.nodes import Node
from tests.controller.admission.test_dra import B200, OKE, cluster, one


def put(cache, obj):
    cache._store(key_of(obj), cache._trim(obj))


def filled(objects, woken):
    cache = ClusterCache(None, woken.append)
    feeds = {"Node": cache.nodes, "ResourceSlice": cache.nodes.slices}
    feeds["ResourceClaim"] = cache.neighbours._claims
    for each in objects:
        if each["kind"] in feeds:
            put(feeds[each["kind"]], each)
    return cache


def test_a_change_wakes_only_the_runs_that_hold_the_node_or_wait_for_nodes():
    objects, woken = cluster(B200), []
    cache = filled(objects, woken)
    for name in "holds", "other", "waits":
        metadata = {"name": name, "namespace": "default", "uid": name}
        put(cache.certifications, {"metadata": metadata, "spec": {}})
    cache.follow("holds", {"b200-1"})
    cache.follow("other", {"b200-2"})
    published, node = one(objects, "ResourceSlice", "b200-1"), one(objects, "Node", "b200-1")
    published["spec"]["devices"].pop()
    node["spec"]["unschedulable"] = True

    for feed, changed in (cache.nodes.slices, published), (cache.nodes, node):
        woken.clear()
        put(feed, changed)
        assert [name for _, name in woken] == ["holds", "waits"]
        assert cache.node("b200-1").gpus.usable == 7

    cache.nodes.slices._remove(key_of(published), None)
    assert cache.node("b200-1").gpus.usable == 0


def test_a_claim_holds_its_node_until_it_is_deleted():
    objects = cluster(B200)
    neighbours = filled(objects, []).neighbours
    assert [neighbours.holder(f"b200-{n}") for n in (1, 2)] == [None, "research/pretrain-0"]

    last = one(objects, "ResourceClaim", "pretrain") | {"status": {}}
    last["spec"] = {"devices": {"requests": [{"exactly": {"deviceClassName": "gpu.nvidia.com"}}]}}
    neighbours._claims._remove(key_of(last), neighbours._claims._trim(last))
    assert neighbours.holder("b200-2") is None


@pytest.mark.parametrize(
    ("term", "fits"),
    [
        ({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["b200-1"]}]}, True),
        ({"matchExpressions": [{"key": "pool", "operator": "Exists"}]}, False),
        ({"matchExpressions": [{"key": "pool", "operator": "NotIn", "values": ["a"]}]}, True),
        ({"matchExpressions": [{"key": "pool", "operator": "Gt", "values": ["1"]}]}, False),
    ],
)
def test_a_pod_that_waits_for_a_gpu_claim_shows_where_it_could_run(term, fits):
    cache = filled(cluster(B200), [])
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    metadata = {"name": "job", "namespace": "team", "uid": "1"}
    spec = {"containers": [], "affinity": {"nodeAffinity": required}}
    spec["resourceClaims"] = [{"resourceClaimName": "job"}]
    pod = {"metadata": metadata, "spec": spec}
    assert WaitingPod.of(pod) is None
    put(cache.neighbours._unplaced, pod | {"status": {"conditions": [{"reason": "Unschedulable"}]}})
    assert cache.neighbours.waiting() == []

    asked = {"devices": {"requests": [{"exactly": {"deviceClassName": "gpu.nvidia.com"}}]}}
    put(cache.neighbours._claims, {"metadata": metadata, "spec": asked})

    (waiting,) = cache.neighbours.waiting()
    assert (waiting.name, waiting.could_use(cache.node("b200-1"))) == ("team/job", fits)


@pytest.mark.parametrize("status", [403, 404])
async def test_a_cluster_that_denies_or_lacks_dra_leaves_the_controller_ready(status):
    class Refusing:
        async def pages(self, kind, *_, **__):
            assert kind == kinds.RESOURCE_SLICE
            raise error_for(status, "no")
            yield

    slices = ClusterCache(Refusing(), print).nodes.slices
    task = asyncio.create_task(slices.run())
    await asyncio.wait_for(slices.synced.wait(), 10)
    task.cancel()
    assert slices.failing_since is None


def test_labels_that_differ_between_like_nodes_stay_apart():
    given = [{"rack": "1", "note": "x"}, {"rack": "2", "note": ""}]
    first, second = (Node.of({"metadata": {"name": "n", "labels": each}}) for each in given)
    assert [dict(first.labels), second.labels] == given and first != second


def test_a_node_with_its_labels_and_slices_takes_under_two_kilobytes():
    objects = [o for o in cluster(OKE) if o["metadata"]["name"].startswith("oke-1")]
    objects = copy.deepcopy(objects)
    objects[0]["metadata"]["labels"] |= {f"example.com/feature-{n}": "true" for n in range(100)}
    text, number = json.dumps(objects), 300
    filled(objects, [])

    tracemalloc.start()
    made = (json.loads(text.replace("oke-1", f"oke-{n}")) for n in range(number))
    cache = filled((obj for each in made for obj in each), [])
    gc.collect()
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert len(cache.node("oke-299").devices) == 25
    assert used / number < 2048
