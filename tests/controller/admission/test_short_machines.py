"""A test is never lowered to fit machines that have lost GPUs, NICs or labels."""

import pytest

from nvcre.api import names
from nvcre.catalog.network import EFA
from tests.controller.admission import shapes, test_dra
from tests.controller.admission.test_sets import (
    ALL_REDUCE,
    QUICK,
    RAILS,
    TYPE,
    clone,
    fleet,
    members,
    preview,
    refusal,
    sets,
    with_gpus,
)

BURN_IN, IB = "burn-in", "rdma/ib"


def only(nodes, start):
    return [node for name, node in nodes.items() if name.startswith(start)]


def left_out(category):
    return {name: each.reason for name, each in category.excluded.items()}


def said(objects, *variants, **spec):
    return " ".join(map(str, shapes.plan(objects, *variants, **spec).preflight.refusals))


def test_one_sound_node_sets_the_count_for_many_short_ones():
    pool = shapes.nodes(count=6, labels={TYPE: "hgx"})
    for node in pool[1:]:
        with_gpus(node, 4)
    pool[1]["metadata"]["labels"]["only"] = "this"

    found = left_out(shapes.admitted(pool, BURN_IN)[0])

    assert found == {f"n-000{n}": "InsufficientGPUs" for n in range(1, 6)}
    for target in {"nodeNames": ["n-0001"]}, {"nodeSelector": {"only": "this"}}:
        assert "has 4 nvidia.com/gpu and needs 8" in said(pool, BURN_IN, target=target)


@pytest.mark.parametrize(
    ("kind", "number", "is_short"),
    [("b200", n, n in (3, 5, 6, 7)) for n in range(1, 9)] + [("l40s", 3, False)],
)
def test_a_count_that_no_board_has_leaves_a_whole_set_out(kind, number, is_short):
    nodes = fleet()
    for node in only(nodes, kind):
        with_gpus(node, number)

    reasons = set(left_out(sets(nodes, categories=QUICK[:1])[kind.upper()].categories[0]).values())

    assert reasons == ({"InsufficientGPUs"} if is_short else set())


def test_the_catalog_knows_the_gpus_of_a_machine_type():
    half = shapes.nodes("eks-p4d", devices={names.GPU: 4, EFA: 4})

    assert "has 4 nvidia.com/gpu and needs 8" in said(half, BURN_IN)
    assert not shapes.admitted(half, BURN_IN, gpusPerNode=4)[0].excluded


@pytest.mark.parametrize(
    ("has", "needs"), [(1, 1), (4, 4), (7, 8), (10, 10), (12, 12), (15, 16), (31, 32), (63, 1)]
)
def test_a_count_of_nics_that_no_fabric_has_is_short(has, needs):
    pool = shapes.nodes(devices={IB: has})

    if needs > has:
        assert f"has {has} {IB} and needs {needs}" in said(pool)
        assert shapes.admitted(pool, mlnxPerNode=has)[0].recipe.nic_resources == {IB: has}
    else:
        assert shapes.admitted(pool)[0].recipe.nic_resources == {IB: needs}


def test_a_rail_that_every_node_has_lost_is_missed():
    pool = shapes.nodes(devices={f"rdma/rail{n}": int(n < 7) for n in range(8)})

    assert "has 0 rdma/rail7 and needs 1" in said(pool)


def slices(objects, driver):
    return [
        o["spec"] for o in objects if o["kind"] == "ResourceSlice" and o["spec"]["driver"] == driver
    ]


def test_an_efa_device_that_every_node_has_lost_is_missed():
    objects = test_dra.cluster(test_dra.EKS)
    for spec in slices(objects, "dra.net"):
        spec["devices"] = [each for each in spec["devices"] if "EFA" in str(each)][:31]

    assert "has 31 NICs in the ResourceSlices of dra.net and needs 32" in said(objects)


@pytest.mark.parametrize("number", [0, 7])
def test_the_only_machine_of_its_kind_is_not_excused_for_lost_nics(number):
    nodes = fleet()
    del nodes["b200-2"]
    shapes.offering(nodes["b200-1"], {IB: number})

    assert left_out(sets(nodes)["B200"].categories[-1]) == {"b200-1": "InsufficientNICs"}


def test_a_machine_is_not_alone_because_a_selector_leaves_out_its_peers():
    nodes = fleet()
    for node in (*only(nodes, "h100"), nodes["b200-1"], nodes["l40s-1"]):
        node["metadata"]["labels"]["batch"] = "new"

    found = sets(nodes, target={"nodeSelector": {"batch": "new"}})

    assert not found["B200"].place.skipped
    assert "needs RDMA" in found["L40S"].place.skipped[RAILS]


def test_a_sample_takes_no_single_node_of_a_larger_set():
    assert [len(each.nodes) for each in sets(fleet(), target={"maxNodes": 5}).values()] == [3, 2]


def test_a_set_without_rdma_skips_its_tests_though_no_node_is_usable():
    nodes = fleet()
    for node in only(nodes, "l40s"):
        node["status"]["allocatable"][names.GPU] = "3"

    assert list(sets(nodes)["L40S"].place.skipped) == [RAILS, ALL_REDUCE]


def test_a_named_test_that_cannot_apply_is_refused_once():
    rails = [{"domain": "communication", "variant": "rails"}]

    (only_one,) = preview(fleet(), categories=rails).preflight.refusals

    assert "whereApplicable" in only_one.message
    assert "\n" not in said(shapes.nodes(devices={}))


def test_unlabelled_nodes_join_no_set_of_another_maker():
    nodes = fleet()
    odd = clone(nodes, "b200-1", "b200-amd")
    odd["metadata"]["labels"] = {"feature.node.kubernetes.io/amd-gpu": "true"}
    for field in "capacity", "allocatable":
        del odd["status"][field][names.GPU]

    found = sets(nodes)

    assert members(found["UNKNOWN"]) == ["b200-amd"] and len(found["B200"].nodes) == 2
    assert left_out(found["UNKNOWN"].categories[0]) == {"b200-amd": "GPUsMissing"}


def test_a_dra_node_without_a_slice_stays_with_the_dra_nodes():
    objects = test_dra.cluster(test_dra.H100)
    for spec in slices(objects, "gpu.nvidia.com"):
        if spec["nodeName"] == "h100-1":
            spec["devices"] = []

    made = shapes.plan([*only(fleet(), "b200"), *objects], BURN_IN)

    h100 = next(each for each in made.plan.sets if each.place.name == "H100")
    assert "their DRA driver" in h100.categories[0].excluded["h100-1"].message


def test_without_labels_a_smaller_machine_is_told_of_the_label():
    nodes = fleet()
    for node in nodes.values():
        labels = node["metadata"]["labels"]
        node["metadata"]["labels"] = {k: v for k, v in labels.items() if "nvidia" not in k}

    category, _ = shapes.admitted(list(nodes.values()), BURN_IN)

    assert f"without the label {names.GPU_PRODUCT}" in category.excluded["l40s-1"].message


@pytest.mark.parametrize(
    ("name", "driver"),
    [(test_dra.H100, "gpu.nvidia.com"), (test_dra.EKS, "dra.net"), (test_dra.OKE, "dra.net")],
)
def test_a_dra_driver_that_publishes_nothing_is_named(name, driver):
    objects = test_dra.cluster(name)
    for spec in slices(objects, driver):
        spec["devices"] = []

    message = said(objects)

    assert f"DeviceClass of {driver}" in message and "pods of that DRA driver" in message


def test_the_remedy_for_a_cordon_names_the_flag():
    nodes = fleet()
    for node in nodes.values():
        node.setdefault("spec", {})["unschedulable"] = True

    assert "--include-cordoned" in refusal(nodes)
