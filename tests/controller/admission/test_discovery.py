"""With no option, a run gets every GPU and every compute NIC, or is refused."""

import json

import pytest

from nvcre.api import names
from sandbox import fleets
from tests.controller.admission.shapes import (
    ALL_REDUCE,
    LOOPBACK,
    TRAINING,
    admitted,
    attached,
    nad,
    nodes,
    offering,
    plan,
    refused,
)

EFA, MLNX, GKE = "vpc.amazonaws.com/efa", "nvidia.com/mlnxnics", "networking.gke.io.networks/"
SHARED = "rdma/rdma_shared_device_a"
RDMA = {f"{GKE}rdma-{n}": 1 for n in range(8)}
RAILS = {f"nvidia.com/rail{n}": 1 for n in range(8)}
EXPECTED = {
    "oci-gb300": ({MLNX: 4}, ["rdma-net"] * 4),
    "onprem-h100": ({"rdma/ib": 8}, []),
    "aws-h100": ({EFA: 32}, []),
    "eks-p4d": ({EFA: 4}, []),
    "eks-p5en": ({EFA: 16}, []),
    "eks-p6-b200": ({EFA: 8}, []),
    "gke-a3-mega": ({}, []),
    "gke-a3-ultra": (RDMA, []),
    "gke-a4": (RDMA, []),
    "aks-h100": ({"rdma/ib": 8}, []),
    "aks-h200-shared": ({"rdma/shared_ib": 1}, []),
    "oke-h100": ({"nvidia.com/rdma-vf": 16}, ["rdma-vf"] * 16),
    "onprem-ipoib": ({SHARED: 1}, ["ipoib"]),
    "onprem-macvlan": ({SHARED: 1}, [f"roce-{n}" for n in range(8)]),
    "onprem-sriov": ({"nvidia.com/hostdev": 8}, ["hostdev"] * 8),
    "onprem-rails": (RAILS, [f"rail{n}" for n in range(8)]),
    "onprem-h800": ({"rdma/ib": 8}, []),
    "metal3-b200": ({SHARED: 1}, []),
}


def whole(fleet, **more):
    return [*nodes(fleet, **more), *fleets.networks(fleets.named(fleet))]


@pytest.mark.parametrize("profile", ["smoke", "acceptance"])
@pytest.mark.parametrize("fleet", EXPECTED)
def test_both_profiles_are_admitted_with_all_the_hardware(fleet, profile):
    resources, networks = EXPECTED[fleet]

    made = plan(whole(fleet), profile=profile)

    assert (made.preflight.refusals, made.plan.statements) == ([], [])
    assert [name.partition("/")[2] for name in attached(made)] == networks
    for category in made.plan.categories:
        recipe = category.recipe
        assert not category.excluded
        gpus = None if recipe.without_gpus else fleets.named(fleet).resources[names.GPU]
        assert recipe.requests.get(names.GPU) == gpus
        if category.multi_node or recipe.category.endswith(LOOPBACK):
            assert (recipe.nic_resources, recipe.expectation.require_rdma) == (resources, True)


def test_every_fleet_is_held_to_that():
    assert EXPECTED.keys() <= fleets.known().keys()


def gke_networks(category):
    interfaces = json.loads(category.recipe.annotations["networking.gke.io/interfaces"])
    return [each["network"] for each in interfaces[1:]]


def test_gkes_networks_are_those_of_the_nodes_whatever_their_names():
    mega, _ = admitted(nodes("gke-a3-mega"))
    assert gke_networks(mega) == [f"vpc{n}" for n in range(1, 9)]
    assert "tcpxo-daemon" in mega.recipe.sidecars

    ours = {f"{GKE}fast{n}{end}": 1 for n in range(8) for end in ("", ".IP")}
    a4, _ = admitted(nodes("gke-a4", devices=ours | {f"{GKE}second": 1, f"{GKE}default": 1}))
    assert gke_networks(a4) == [f"fast{n}" for n in range(8)]
    assert a4.recipe.process.env["NCCL_NET"] == "gIB" and "/usr/local/gib" in a4.recipe.mounts


def test_gkes_dra_driver_gives_the_nics_where_there_are_no_networks():
    def published(name, number):
        devices = [{"attributes": {"dra.net/rdma": {"bool": n < number}}} for n in range(10)]
        spec = {"driver": "dra.net", "nodeName": name, "pool": {"name": name}, "devices": devices}
        return {"kind": "ResourceSlice", "metadata": {"name": name}, "spec": spec}

    slices = [published(f"n-000{n}", 7 if n == 1 else 8) for n in range(4)]

    category, _ = admitted([*nodes("gke-a4", devices={}), *slices])

    claim = category.recipe.claims["rdma"]
    assert (claim.device_class, claim.count) == ("mrdma.google.com", 8)
    assert list(category.excluded) == ["n-0001"]


@pytest.mark.parametrize("variant", [ALL_REDUCE, LOOPBACK, TRAINING])
@pytest.mark.parametrize(
    "fleet", ["eks-p5en", "gke-a3-mega", "gke-a4", "aks-h100", "oke-h100", "metal3-b200"]
)
def test_without_rdma_a_test_is_refused_unless_tcp_was_asked_for(fleet, variant):
    bare = nodes(fleet, devices={"example.com/fast": 2})

    reason, message = refused(bare, variant)
    assert reason == "NICResourceUnavailable"
    assert "example.com/fast: 2" in message and "mlnxPerNode: 0" in message

    category, stated = admitted(bare, variant, mlnxPerNode=0)
    recipe = category.recipe
    assert not (recipe.expectation.require_rdma or recipe.annotations or recipe.sidecars)
    assert "over TCP, as asked" in stated


def test_a_test_that_needs_no_nic_runs_without():
    admitted(nodes(devices={}), "nccl-loopback-nvswitch", "dcgm-level1")


def test_a_machine_with_four_gke_networks_is_not_taken_for_tcpxo():
    _, message = refused(nodes("gke-a3-mega", devices={f"{GKE}data{n}": 1 for n in range(4)}))
    assert "8 GKE networks of TCPXO" in message and f"{GKE}data3: 1" in message


def test_multi_node_nvlink_stands_in_for_nics_only_within_one_domain():
    _, stated = admitted(nodes("oci-gb300", 16, devices={}))
    assert "over multi-node NVLink alone" in stated
    assert refused(nodes("oci-gb300", 17, devices={}))[0] == "NICResourceUnavailable"


@pytest.mark.parametrize(
    ("fleet", "resource", "counts", "out"),
    [
        ("eks-p4d", EFA, [4, 4, 1, 4], [2]),
        ("eks-p4d", EFA, [1, 4, 1, 4, 1], [0, 2, 4]),
        ("oke-h100", "nvidia.com/rdma-vf", [16, 15, 16, 0], [1, 3]),
        ("onprem-rails", "nvidia.com/rail5", [8, 0, 4, 8], [1]),
        ("onprem-ipoib", SHARED, [63, 0, 63], [1]),
        ("gke-a4", f"{GKE}rdma-7", [0, 1, 1], [0]),
        ("gke-a3-mega", f"{GKE}vpc3", [1, 1, 0], [2]),
        ("eks-p4d", names.GPU, [7, 7, 7, 8, 8], [0, 1, 2]),
        ("eks-p4d", names.GPU, [4, 4, 4, 8, 8], [0, 1, 2]),
        ("eks-p4d", names.GPU, [8, 8, 8, 7], [3]),
        ("onprem-h100", "rdma/ib", [8, 8, 8, 9], []),
    ],
)
def test_a_node_that_differs_from_its_peers_is_left_out_by_name(fleet, resource, counts, out):
    objects = whole(fleet, count=len(counts))
    for node, number in zip(objects, counts, strict=False):
        offering(node, {resource: number})

    category, _ = admitted(objects)

    assert sorted(category.excluded) == [f"n-{number:04}" for number in out]
    assert category.recipe.nic_resources == EXPECTED[fleet][0]


@pytest.mark.parametrize("resource", [EFA, names.GPU])
def test_a_node_alone_is_held_to_its_peers_and_to_its_own_capacity(resource):
    pool = nodes("eks-p4d")
    offering(pool[0], {resource: 2})
    assert "has 2" in refused(pool, LOOPBACK, target={"nodeNames": ["n-0000"]})[1]

    pool[1]["status"]["allocatable"][resource] = "2"
    assert "has 2" in refused(pool[1:2], LOOPBACK)[1]


def test_smaller_machines_are_tested_with_what_they_have():
    other_type = {"node.kubernetes.io/instance-type": "smaller"}
    small = nodes("eks-p5en", devices={names.GPU: 4, EFA: 2}, labels=other_type)
    category, stated = admitted(small)
    assert (category.recipe.gpus_per_node, category.recipe.nic_resources) == (4, {EFA: 2})
    assert not stated
    seven = nodes("eks-p4d", devices={names.GPU: 7, EFA: 4})
    assert "Each node has 7 GPUs" in admitted(seven, gpusPerNode=7)[1]


@pytest.mark.parametrize(
    ("fleet", "devices", "spec", "requested", "unused"),
    [
        ("aks-h100", {MLNX: 16}, {}, {MLNX: 8}, f"8 of 16 x {MLNX}"),
        ("aks-h100", {MLNX: 16}, {"mlnxPerNode": 16}, {MLNX: 16}, ""),
        ("eks-p5en", None, {"mlnxPerNode": 4}, {EFA: 4}, f"12 of 16 x {EFA}"),
        ("eks-p5en", None, {"mlnxPerNode": 0}, {}, f"leaves 16 x {EFA} unused"),
        ("onprem-h100", {"rdma/a": 1, "rdma/b": 1}, {}, {"rdma/a": 1, "rdma/b": 1}, ""),
        (
            "onprem-h100",
            {"rdma/a": 1, "rdma/b": 1},
            {"nicResourceName": "rdma/a"},
            {"rdma/a": 1},
            "1 x rdma/b",
        ),
        ("onprem-h100", {"rdma/ib": 8, "rdma/storage": 2}, {}, {"rdma/ib": 8}, "2 x rdma/storage"),
        ("onprem-h100", {"rdma/ib": 8, SHARED: 63}, {}, {"rdma/ib": 8}, SHARED),
        ("onprem-h100", {"rdma/hca": 1000}, {}, {"rdma/hca": 1}, ""),
        ("onprem-h100", None, {"gpusPerNode": 4}, {"rdma/ib": 8}, "the nodes have 8 GPUs"),
    ],
)
def test_what_a_run_leaves_unused_is_stated(fleet, devices, spec, requested, unused):
    category, stated = admitted(nodes(fleet, devices=devices), **spec)

    assert category.recipe.nic_resources == requested
    assert unused in stated and bool(unused) == bool(stated)


def test_a_rail_without_its_network_is_refused():
    reason, message = refused(whole("onprem-rails")[:-1])
    assert reason == "SecondaryNetworkDetectionFailed" and "nvidia.com/rail7" in message


def test_only_networks_that_can_be_rails_are_attached_and_each_interface_once():
    def macvlan(name, master, ipam="whereabouts", **more):
        return nad(name, type="macvlan", master=master, ipam={"type": ipam}, **more)

    nads = [
        macvlan("a", "ens1"),
        macvlan("own", "ens1", namespace="default"),
        macvlan("b", "ens2"),
        macvlan("public", "eth0"),
        macvlan("fixed", "ens3", "static"),
        nad("bridge", type="bridge"),
    ]
    assert attached(plan([*nodes(devices={SHARED: 63}), *nads])) == ["default/own", "net/b"]
    assert attached(plan([*nodes(devices={"rdma/shared_ib": 63}), *nads])) == []


def test_roce_without_an_interface_is_refused():
    shared = nodes(devices={SHARED: 63})
    assert "RoCE needs an interface" in refused(shared, fabric="roce")[1]

    broken = nad("rail") | {"spec": {"config": '{"type": "macvlan",}'}}
    assert "not JSON" in refused([*shared, broken])[1]


def test_a_named_network_may_declare_nothing_and_a_named_resource_gets_its_network():
    entry = {"network": "net/rail", "resourceName": SHARED}
    objects = [*nodes("aks-h100", devices={SHARED: 63}), nad("rail", type="macvlan")]
    category, _ = admitted(objects, networkAttachments=[entry])
    assert category.recipe.nic_resources == {SHARED: 1}

    assert len(attached(plan(whole("onprem-sriov"), nicResourceName="nvidia.com/hostdev"))) == 8
    assert "rdma/ib: 8" in refused(nodes(), nicResourceName="rdma/typo")[1]


@pytest.mark.parametrize("variant", ["rails", "nccl-loopback", "nccl-all-reduce", "nemotron5-8b"])
@pytest.mark.parametrize(
    ("fleet", "product", "nics"),
    [
        ("oci-gb300", "NVIDIA-GB200", 4),
        ("oci-gb300", "NVIDIA-GB300", 8),
        ("oke-h100", "NVIDIA-H100-80GB-HBM3", 16),
    ],
)
def test_on_oci_every_test_of_the_network_takes_all_the_nics(fleet, product, nics, variant):
    pool = nodes(fleet, labels={names.GPU_PRODUCT: product}, devices={MLNX: nics})
    objects = [*pool, nad("fabric", MLNX)]

    recipe = admitted(objects, variant)[0].recipe

    assert recipe.nic_resources == {MLNX: nics} and recipe.expectation.require_rdma
    assert recipe.nics_per_node == nics
    assert admitted(objects, variant, mlnxPerNode=2)[0].recipe.nic_resources == {MLNX: 2}
