"""How a target is split into sets of like machines, and what each set runs."""

import json
from copy import deepcopy

import pytest

from nvcre.api import names
from tests.cli.support import REPOSITORY, nvcre
from tests.controller.admission import shapes
from tests.controller.builders import CATALOG

CLUSTERS = REPOSITORY / "testdata" / "clusters"
TYPE, CHASSIS = "node.kubernetes.io/instance-type", "nvidia.com/gpu.machine"
RAILS, ALL_REDUCE = "communication/rails", "communication/nccl-all-reduce"
QUICK = [
    each | {"whereApplicable": True}
    for each in CATALOG.profiles["quick"].wire()["spec"]["categories"]
]


def fleet(file="three-architectures"):
    items = json.loads((CLUSTERS / f"mixed-{file}.json").read_text())["items"]
    return {each["metadata"]["name"]: each for each in items if each["kind"] == "Node"}


def with_gpus(node, number):
    shapes.offering(node, {names.GPU: number})
    node["metadata"]["labels"]["nvidia.com/gpu.count"] = str(number)


def clone(nodes, source, name):
    nodes[name] = deepcopy(nodes[source])
    nodes[name]["metadata"] |= {"name": name, "uid": name}
    return nodes[name]


def preview(nodes, **spec):
    return shapes.plan(list(nodes.values()), profile="quick", **{"categories": QUICK} | spec)


def sets(nodes, **spec):
    made = preview(nodes, **spec)
    assert not made.preflight.refusals
    return {each.place.name: each for each in made.plan.sets}


def members(plan):
    return [node.name for node in plan.nodes]


def refusal(nodes, **spec):
    return " ".join(map(str, preview(nodes, **spec).preflight.refusals))


def render(file, *flags):
    saved = CLUSTERS / f"mixed-{file}.json"
    return nvcre("render", "--dry-run", "--from", saved, *flags)


def test_three_architectures_are_all_tested_and_rails_is_left_out_where_there_is_no_rdma():
    done = render("three-architectures", "--profile", "quick", "-o", "summary")

    l40s, h100, b200, _ = done.stdout.split("=== ")[1:]
    assert done.exit_code == 0
    assert "l40s-[1-4]" in l40s and "NOT CHECKED  rails: it needs RDMA NICs" in l40s
    for text, nodes in (h100, "h100-[1-3]"), (b200, "b200-[1-2]"):
        assert nodes in text and "\nrails " in text and "NOT CHECKED" not in text
    assert done.stdout.count("EXCLUDED  none") == 3


def test_three_products_of_one_architecture_share_no_workflow():
    done = render("one-architecture", "--profile", "quick", "-o", "json")

    workflows = [each for each in json.loads(done.stdout) if each["kind"] == "Workflow"]
    kinds = [{k for k in ("sxm", "pcie", "nvl") if f"{k}-1" in json.dumps(w)} for w in workflows]
    assert done.exit_code == 0 and "repair" not in done.stderr
    assert sorted(map(tuple, kinds)) == sorted([("sxm",), ("pcie",), ("nvl",)] * len(QUICK))
    assert len({each["metadata"]["name"] for each in workflows}) == len(workflows)


@pytest.mark.parametrize("profile", [[], ["--profile", "quick"]])
def test_a_test_that_the_user_named_is_refused_where_it_cannot_apply(profile):
    done = render("three-architectures", *profile, "--category", "rails")

    assert done.exit_code == 1 and "It cannot run on l40s-[1-4]" in done.stderr


def test_a_fleet_of_one_kind_has_a_plain_plan_and_is_refused_without_rdma():
    nodes = fleet()
    h100, l40s = ({n: nodes[n] for n in nodes if n.startswith(k)} for k in ("h100", "l40s"))

    assert (preview(h100).plan.format, preview(h100).plan.sets) == (1, None)
    assert "There are no RDMA NICs" in refusal(l40s)


@pytest.mark.parametrize("numbers", [[7], [4], [4, 4], [0]])
def test_a_node_with_gpus_missing_is_a_faulty_member_of_its_set(numbers):
    nodes = fleet()
    for at, number in enumerate(numbers):
        with_gpus(clone(nodes, "h100-1", f"short-{at}"), number)

    found = sets(nodes)

    burn_in = next(c for c in found["H100"].categories if c.recipe.category == "compute/burn-in")
    assert sorted(found) == ["B200", "H100", "L40S"]
    assert [each.reason for each in burn_in.excluded.values()] == ["InsufficientGPUs"] * len(
        numbers
    )


@pytest.mark.parametrize(
    ("number", "machines", "labels", "is_a_set"),
    [
        (2, 2, {}, True),
        (2, 1, {}, False),
        (3, 2, {}, False),
        (2, 2, {TYPE: "one-type"}, False),
    ],
)
def test_fewer_cards_make_a_set_only_if_they_look_like_a_model(number, machines, labels, is_a_set):
    nodes = fleet()
    for name in (name for name in nodes if name.startswith("l40s")):
        nodes[name]["metadata"]["labels"] |= labels
    for at in range(machines):
        with_gpus(clone(nodes, "l40s-1", f"small-{at}"), number)

    found = sets(nodes)

    assert ("L40S x2" in found) == is_a_set
    assert not is_a_set or "smaller model" in " ".join(found["L40S x2"].statements)


def test_a_smaller_model_that_is_retested_alone_is_held_to_its_own_kind():
    nodes = fleet()
    for at in range(2):
        with_gpus(clone(nodes, "l40s-1", f"small-{at}"), 2)
    burn_in = [{"domain": "compute", "variant": "burn-in"}]

    made = preview(nodes, categories=burn_in, target={"nodeNames": ["small-0"]})

    assert made.plan.categories[0].recipe.gpus_per_node == 2


@pytest.mark.parametrize("lost", [[names.GPU_PRODUCT], [names.GPU_PRODUCT, names.GPU_PRESENT]])
def test_a_node_whose_labels_vanished_is_a_faulty_member_of_the_set_that_it_resembles(lost):
    nodes = fleet()
    odd = clone(nodes, "b200-1", "b200-3")
    for label in lost:
        del odd["metadata"]["labels"][label]
    if lost[1:]:
        shapes.offering(odd, {names.GPU: 0})

    found = sets(nodes)

    assert members(found["B200"]) == ["b200-1", "b200-2", "b200-3"] and len(found) == 3
    assert {each.excluded["b200-3"].reason for each in found["B200"].categories} == {"GPUsMissing"}


def test_instance_types_make_sets_and_a_missing_type_does_not():
    nodes = {name: node for name, node in fleet("one-architecture").items() if "sxm" in name}
    for name, node in nodes.items():
        node["metadata"]["labels"][TYPE] = "a" if name < "sxm-3" else "b"
    del clone(nodes, "sxm-1", "sxm-5")["metadata"]["labels"][TYPE]

    assert sorted(len(each.nodes) for each in sets(nodes).values()) == [2, 3]


@pytest.mark.parametrize(("kind", "listed"), [("b200", False), ("b200", True), ("l40s", True)])
def test_rdma_that_is_broken_or_missing_by_mistake_refuses_the_run(kind, listed):
    nodes = fleet()
    for node in (nodes[name] for name in nodes if name.startswith(kind)):
        shapes.offering(node, {"rdma/ib": 0})
        for field in () if listed else ("capacity", "allocatable"):
            del node["status"][field]["rdma/ib"]

    assert f"on {kind.upper()}: There are no RDMA NICs" in refusal(nodes)


def test_the_only_machine_of_its_kind_skips_the_tests_across_nodes():
    nodes = fleet()
    named = sets(nodes, target={"nodeNames": ["b200-1", "h100-1", "h100-2"]})
    del nodes["b200-2"]

    assert list(sets(nodes)["B200"].place.skipped) == [RAILS, ALL_REDUCE]
    assert not named["B200"].place.skipped


def test_a_set_that_cannot_run_now_is_untested_unless_no_set_can():
    nodes = fleet()
    for name in "b200-1", "b200-2":
        nodes[name].setdefault("spec", {})["unschedulable"] = True

    assert all(len(each.excluded) == 2 for each in sets(nodes)["B200"].categories)

    for node in nodes.values():
        node.setdefault("spec", {})["unschedulable"] = True
    assert "0 of 3 nodes can run it" in refusal(nodes)


def test_one_threshold_for_several_sets_is_refused_and_one_for_each_is_not():
    entry = {"domain": "communication", "variant": "nccl-all-reduce", "whereApplicable": True}
    entry["options"] = {"thresholds": {"busBandwidthGBps": "value >= 300"}}
    burn_in = {"domain": "compute", "variant": "burn-in"}
    own = [entry | {"forSetsOf": [name]} for name in ("h100-1", "b200-1")]

    assert "cannot suit the sets B200, H100" in refusal(fleet(), categories=[burn_in, entry])
    found = sets(fleet(), categories=[burn_in, *own])
    assert [found[name].place.indexes for name in ("H100", "B200", "L40S")] == [[0, 1], [0, 2], [0]]


def test_a_group_across_sets_is_refused():
    entry = QUICK[-1] | {"nodeGroups": [["h100-1", "b200-1"]]}

    assert "nodes of the sets B200, H100" in refusal(fleet(), categories=[QUICK[0], entry])


def test_the_counts_of_a_target_cover_all_sets():
    assert len(sets(fleet(), target={"expectedNodes": 9})) == 3
    assert "has 9 GPU nodes" in refusal(fleet(), target={"expectedNodes": 10})
    sample = sets(fleet(), target={"maxNodes": 6})
    assert [len(each.nodes) for each in sample.values()] == [2, 2, 2]


def test_a_partner_joins_only_its_own_set():
    found = sets(fleet(), target={"nodeNames": ["h100-1", "l40s-1"], "partners": ["h100-2"]})

    assert (found["H100"].partners, found["L40S"].partners) == (["h100-2"], [])


def test_nodes_of_one_set_that_are_named_in_a_mixed_fleet_skip_what_their_set_skips():
    found = sets(fleet(), target={"nodeNames": ["l40s-1", "l40s-2"]})

    assert list(found["L40S"].place.skipped) == [RAILS, ALL_REDUCE]
