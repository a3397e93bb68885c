"""The made clusters with DRA, AMD or Slurm, each as it is and with one thing changed."""

import asyncio
import json
from pathlib import Path

import pytest

from nvcre.api import kinds, names
from nvcre.api.documents import DocumentError
from nvcre.api.recipe import Recipe
from nvcre.catalog.load import load_catalog
from nvcre.controller.admission import fitness
from nvcre.controller.admission.cluster_reader import read_nodes
from nvcre.controller.model.nodes import Node
from nvcre.controller.snapshot.saved import SavedCluster
from nvcre.controller.snapshot.take import take
from tests.controller.admission.shapes import ALL_REDUCE, DCGM, plan, saved

CLUSTERS = Path(__file__).parents[3] / "testdata" / "clusters"
H100, B200, EKS, OKE = "dra-gpus-h100", "dra-gpus-b200-held", "dranet-eks-p5", "dranet-oke-h100"


def cluster(name, without=()):
    items = json.loads((CLUSTERS / f"{name}.json").read_text())["items"]
    return [each for each in items if each["kind"] not in without]


def one(objects, kind, start):
    return next(o for o in objects if o["kind"] == kind and o["metadata"]["name"].startswith(start))


def devices(objects, start):
    return one(objects, "ResourceSlice", start)["spec"]["devices"]


def quick(objects, **spec):
    made = plan(objects, profile="quick", **spec)
    assert not made.preflight.refusals
    return made


def across(made):
    return next(each for each in made.plan.categories if each.multi_node)


def reasons(category):
    return {name: why.reason for name, why in category.excluded.items()}


def requests(made):
    """The requests of the claim templates, by name."""
    templates = (o for o in made.objects if o["kind"] == kinds.CLAIM_TEMPLATE.name)
    every = (each["spec"]["spec"]["devices"]["requests"] for each in templates)
    return {request["name"]: request["exactly"] for (request,) in every}


def claim(node, driver, held, labels=None):
    results = [{"driver": driver, "pool": node, "device": name} for name in held]
    status = {"allocation": {"devices": {"results": results}}}
    metadata = {"name": f"on-{node}", "namespace": "team", "labels": labels or {}}
    return {"kind": "ResourceClaim", "metadata": metadata, "status": status}


def unlisted(objects, resource):
    contents = one(objects, "ConfigMap", "nvcre")["data"]
    contents["listed"] = contents["listed"].replace(resource, "")
    return objects


def test_gpus_are_claimed_and_a_short_node_and_an_old_driver_are_left_out():
    made = quick(cluster(H100))

    assert made.plan.product == "NVIDIA-H100-80GB-HBM3"
    for category in made.plan.categories:
        assert reasons(category) == {"h100-3": "InsufficientGPUs", "h100-4": "DriverTooOld"}
        assert names.GPU not in category.recipe.requests
    (gpus,) = requests(made).values()
    assert (gpus["deviceClassName"], gpus["count"]) == ("gpu.nvidia.com", 8)


def test_a_claim_holds_a_node_but_an_admin_claim_does_not_and_a_taint_is_quoted():
    for category in quick(cluster(B200)).plan.categories:
        assert reasons(category) == {"b200-2": "GPUsInUse", "b200-4": "InsufficientGPUs"}
        assert "research/pretrain-0" in category.excluded["b200-2"].message
        message = category.excluded["b200-4"].message
        assert "gpu-3 (0000:48:00.0) has the taint gpu.nvidia.com/xid=79:NoSchedule" in message


def test_efa_devices_have_a_claim_of_their_own():
    made = quick(cluster(EKS))

    found = {name: (r["deviceClassName"], r["count"]) for name, r in requests(made).items()}
    assert found == {"gpu": ("gpu.nvidia.com", 8), "rdma": ("efa.networking.k8s.aws", 32)}
    assert reasons(across(made)) == {"p5-3": "InsufficientNICs"}
    assert not made.plan.categories[0].excluded and not across(made).recipe.nic_resources


def test_on_oke_only_the_fabrics_nics_are_claimed_and_they_name_the_switch():
    made = quick(cluster(OKE))

    nics = requests(made)["rdma"]
    assert (nics["deviceClassName"], nics["count"]) == ("dra.net", 16)
    assert nics["selectors"][0]["cel"]["expression"].endswith('.ifName.startsWith("rdma")')
    assert not across(made).excluded
    assert across(made).topology_keys[0] == "oke.dra.net/localBlockId"
    assert made.plan.nodes[0].topology["oke.dra.net/localBlockId"] == "block-a"


def test_amd_nodes_with_a_bad_gpu_or_partitions_are_left_out():
    made = quick(cluster("amd-mi300x-onprem"))

    assert made.plan.architecture == "mi300x"
    for category in made.plan.categories:
        assert reasons(category) == {"mi300x-4": "InsufficientGPUs", "mi300x-5": "GPUsShared"}
        assert "GPU 5 is unhealthy" in category.excluded["mi300x-4"].message
        assert category.recipe.requests["amd.com/gpu"] == "8"
        assert names.GPU not in category.recipe.requests


def test_on_oke_the_shape_gives_the_amd_product():
    made = quick(cluster("amd-mi300x-oke"))

    recipe = across(made).recipe
    assert (made.plan.architecture, recipe.vendor) == ("mi300x", "amd")
    assert "amd.com/gpu" in [each["key"] for each in recipe.tolerations]
    assert (recipe.network_resource, recipe.nics_per_node) == ("nvidia.com/rdma-vf", 8)
    assert reasons(across(made)) == {"oke-amd-4": "InsufficientNICs"}
    assert not made.plan.categories[0].excluded


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("slinky", ["Slinky, and runs a job", "slinky-3", "is idle", "slinky-4", "is drained"]),
        ("soperator", ["Soperator", "cannot tell", "Slurm job", "nvcre judge"]),
    ],
)
def test_slurms_workers_are_refused_with_their_states(name, said):
    (refusal,) = plan(cluster(f"slurm-{name}"), profile="quick").preflight.refusals

    assert [words for words in said if words not in refusal.message] == []
    assert "end the pods" not in refusal.message


def test_sunks_locked_nodes_are_in_use_and_the_lock_is_not_tolerated():
    for category in quick(cluster("slurm-sunk")).plan.categories:
        assert reasons(category) == {"sunk-1": "GPUsInUse", "sunk-2": "GPUsInUse"}
        assert all("sunk" not in each["key"] for each in category.recipe.tolerations)


@pytest.mark.parametrize("name", [H100, B200, EKS, OKE])
def test_a_snapshot_gives_the_same_plan(name):
    source = SavedCluster(saved(*cluster(name)).encode(), name)
    again = asyncio.run(take(source, "default", lambda warning: None))["items"]

    assert quick(again).plan.categories == quick(cluster(name)).plan.categories
    assert "GPU-" not in json.dumps(again) and "10.224." not in json.dumps(again)


def test_nvcres_own_claims_hold_nothing():
    template = one(quick(cluster(H100)).objects, kinds.CLAIM_TEMPLATE.name, "")
    ours = claim("h100-1", "gpu.nvidia.com", ["gpu-0"], template["spec"]["metadata"]["labels"])
    theirs = claim("h100-2", "gpu.nvidia.com", ["gpu-0"])

    excluded = quick([*cluster(H100), ours, theirs]).plan.categories[0].excluded

    assert "h100-1" not in excluded
    assert "the ResourceClaim team/on-h100-2" in excluded["h100-2"].message


def test_a_named_node_is_retested_in_spite_of_its_gpus_taint():
    made = plan(cluster(B200), "burn-in", target={"nodeNames": ["b200-4"]})

    assert not made.plan.categories[0].excluded
    toleration = {"key": "gpu.nvidia.com/xid", "value": "79", "effect": "NoSchedule"}
    assert requests(made)["gpu"]["tolerations"] == [toleration | {"operator": "Equal"}]
    assert "gpu.nvidia.com/xid=79:NoSchedule on b200-4" in " ".join(made.plan.statements)
    assert "tolerations" not in requests(quick(cluster(B200)))["gpu"]


def test_a_short_node_is_not_its_own_measure():
    made = plan(cluster(EKS), "nccl-loopback", target={"nodeNames": ["p5-3"]})
    assert "has 31 NICs" in made.preflight.refusals[0].message

    made = plan(cluster(H100), "burn-in", target={"nodeNames": ["h100-3"]})
    assert "has 7 GPUs" in made.preflight.refusals[0].message


@pytest.mark.parametrize(("key", "stated"), [("xid", True), ("unmonitored", False)])
def test_a_taint_without_effect_keeps_no_node_out(key, stated):
    objects = cluster(H100)
    devices(objects, "h100-1")[2]["taints"] = [{"key": f"gpu.nvidia.com/{key}", "effect": "None"}]

    made = quick(objects)

    assert "h100-1" not in made.plan.categories[0].excluded
    assert ("h100-1: gpu-2" in " ".join(made.plan.statements)) == stated


@pytest.mark.parametrize(
    ("more", "reason"), [({}, "GPUsShared"), ({"consumesCounters": [{"counterSet": "a"}]}, None)]
)
def test_mig_devices_count_only_once_they_exist(more, reason):
    objects = cluster(H100)
    mig = {"name": "gpu-0-mig", "attributes": {"type": {"string": "mig"}}}
    devices(objects, "h100-1").append(mig | more)

    assert reasons(quick(objects).plan.categories[0]).get("h100-1") == reason


def test_a_node_whose_slice_is_gone_is_short_and_a_removed_plugin_does_not_count():
    objects = cluster(EKS)
    objects.remove(one(objects, "ResourceSlice", "p5-1-gpu"))
    one(objects, "Node", "p5-2")["status"]["allocatable"][names.GPU] = "0"

    assert reasons(quick(objects).plan.categories[0]) == {"p5-1": "InsufficientGPUs"}


def test_the_operators_dcgm_service_is_found():
    category = plan(cluster(B200), DCGM).plan.categories[0]
    assert category.recipe.dcgm_host == "nvidia-dcgm-dra.gpu-operator.svc:5555"


def test_on_any_platform_the_commonest_nics_are_claimed_from_a_class_that_covers_them():
    objects = cluster(OKE)
    for each in objects:
        each.get("spec", {}).pop("providerID", None)
    one(objects, "DeviceClass", "dra.net")["metadata"]["name"] = "fabric"
    narrow = 'device.driver == "dra.net" && device.attributes["dra.net"].ifName == "eth1"'
    spec = {"selectors": [{"cel": {"expression": narrow}}]}
    objects.append({"kind": "DeviceClass", "metadata": {"name": "a-storage"}, "spec": spec})

    made = plan(objects, ALL_REDUCE)

    nics = requests(made)["rdma"]
    assert (nics["deviceClassName"], nics["count"]) == ("fabric", 16)
    assert "ConnectX-7" in nics["selectors"][0]["cel"]["expression"]
    assert "1 RDMA device of dra.net" in " ".join(made.plan.statements)


def test_nics_without_a_class_are_refused_with_the_remedy():
    objects = cluster(OKE)
    objects.remove(one(objects, "DeviceClass", "dra.net"))

    (refusal,) = plan(objects, ALL_REDUCE).preflight.refusals
    assert "16 RDMA NICs through dra.net" in refusal.message and "DeviceClass" in refusal.message


def test_nics_that_an_earlier_test_still_has_in_its_pod_are_not_missing():
    objects, ours = cluster(OKE), {names.CERTIFICATION_UID: "earlier"}
    recipe = across(quick(objects)).recipe
    for number in range(1, 5):
        moved = devices(objects, f"oke-{number}-dra")[:16]
        for device in moved:
            del device["attributes"]["dra.net/ifName"]
        if number < 4:
            objects.append(claim(f"oke-{number}", "dra.net", [d["name"] for d in moved], ours))

    assert reasons(across(quick(objects))) == {"oke-4": "InsufficientNICs"}
    nodes = asyncio.run(read_nodes(SavedCluster(saved(*objects).encode(), "")))
    assert [fitness.unfit(node, recipe) for node in nodes] == [None] * 4


def test_what_cannot_be_listed_is_said():
    no_claims = unlisted(cluster(H100), kinds.RESOURCE_CLAIM.resource)
    remarks = " ".join(map(str, quick(no_claims).preflight.remarks))
    assert "Not checked: whether other pods' claims hold the GPUs" in remarks

    no_slices = unlisted(cluster(EKS, ["ResourceSlice"]), kinds.RESOURCE_SLICE.resource)
    preflight = plan(no_slices, "burn-in").preflight
    assert "the right to list ResourceSlices" in preflight.refusals[0].message
    assert "whether a DRA driver offers the GPUs" in " ".join(map(str, preflight.remarks))


def test_a_stored_recipe_without_a_vendor_is_nvidias():
    stored = quick(cluster("amd-mi300x-oke")).plan.categories[0].recipe.wire()
    del stored["vendor"]
    assert Recipe.stored(stored).vendor == "nvidia"


def test_a_site_cannot_change_a_vendor(tmp_path):
    (tmp_path / "own.yaml").write_text(json.dumps(load_catalog().vendors["amd"].wire()))
    with pytest.raises(DocumentError, match="cannot add or change a Vendor"):
        load_catalog(tmp_path)


@pytest.mark.parametrize(
    ("labels", "allocatable", "is_shared"),
    [
        ({"amd.com/compute-memory-partition": "spx_nps1"}, {"amd.com/gpu": "8"}, False),
        ({"amd.com/compute-memory-partition": "dpx_nps1"}, {"amd.com/gpu": "8"}, True),
        ({}, {"amd.com/cpx_nps4": "64"}, True),
    ],
)
def test_amds_partitions(labels, allocatable, is_shared):
    gpus = Node("a", "", labels, allocatable).gpus
    assert (gpus.vendor.name, gpus.present, bool(gpus.sharing)) == ("amd", True, is_shared)


def test_a_catalogs_own_claim_for_nics_is_counted_too():
    objects = cluster(OKE)
    for each in objects:
        if each["kind"] == "Node":
            each["spec"]["providerID"] = "nscale://node"
            each["metadata"]["labels"][names.GPU_PRODUCT] = "NVIDIA-B200"
    one(objects, "DeviceClass", "dra.net")["metadata"]["name"] = "rdma.nscale.com"
    del devices(objects, "oke-2-dra")[7:]

    made = plan(objects, ALL_REDUCE)

    assert requests(made)["rdma"]["count"] == 8
    assert reasons(across(made)) == {"oke-2": "InsufficientNICs"}


def test_amds_dra_driver_gives_the_gpus():
    objects = cluster("amd-mi300x-oke")
    attributes = {"type": {"string": "amdgpu"}, "productName": {"string": "AMD_Instinct_MI325X"}}
    gpus = [{"name": f"gpu-{n}", "attributes": attributes} for n in range(8)]
    objects.append({"kind": "DeviceClass", "metadata": {"name": "gpu.amd.com"}})
    for node in [each for each in objects if each["kind"] == "Node"]:
        del node["status"]["allocatable"]["amd.com/gpu"]
        name = node["metadata"]["name"]
        spec = {"driver": "gpu.amd.com", "nodeName": name, "pool": {"name": name}, "devices": gpus}
        objects.append({"kind": "ResourceSlice", "metadata": {"name": name}, "spec": spec})

    made = plan(objects, "burn-in")

    assert made.plan.architecture == "mi325x" and not made.plan.categories[0].excluded
    assert requests(made)["gpu"]["deviceClassName"] == "gpu.amd.com"
