"""What the reports, the previews and a rerun say of nodes that were left out."""

import asyncio
from dataclasses import replace
from datetime import timedelta

import pytest

from nvcre.api.certification import Certification
from nvcre.api.documents import DocumentError
from nvcre.api.records import Ledger
from nvcre.api.result import Outcome, Result
from nvcre.cli import rerun_plan, summary
from nvcre.cli.sign_off import cluster_of
from nvcre.controller.admission.cluster_reader import read_nodes
from nvcre.controller.snapshot.saved import SavedCluster
from nvcre.report import one_node, text, tickets, words
from nvcre.report.merge import Cluster, Terms, merge
from tests import simulation
from tests.cli.support import START
from tests.controller.admission import shapes
from tests.controller.admission import test_dra as dra
from tests.controller.admission.test_sets import fleet
from tests.controller.builders import OWNER
from tests.report import fleet as sandbox
from tests.report import test_mixed as mixed

SPEC = {"target": {}, "categories": [mixed.LOOPBACK]}
SPEED = {"busBandwidthGBps": 400.0}
PASS = Result(verdict=Outcome.PASSED, reason="Passed", metrics=SPEED, speed_judged=True)


def run(objects, name="first", day=0):
    now = START + timedelta(days=day)
    plan = shapes.plan(objects, **SPEC).plan
    manifest = plan.manifest | {"metadata": {"name": name, "namespace": OWNER.namespace}}
    made = simulation.certification(OWNER, SPEC, now)
    made["metadata"]["name"] = name
    ledger = Ledger(plan.model_copy(update={"manifest": manifest, "admitted_at": now}))
    playing = simulation.Simulation(made, ledger)
    playing.fleet.nodes.update(nodes_of(objects))
    return playing.run(lambda *_: PASS).report()


def nodes_of(objects):
    source = SavedCluster(shapes.saved(shapes.index(), *objects).encode(), "cluster.json")
    return {node.name: node for node in asyncio.run(read_nodes(source))}


def previewed(objects, **spec):
    made = shapes.plan(objects, **spec)
    return summary.render(Certification.model_validate(made.plan.manifest), made, True)


def test_a_node_that_lost_a_gpu_after_its_pass_is_untested_until_it_passes_again():
    short = dra.cluster(dra.H100)
    dra.devices(short, "h100-1").pop()
    runs = [run(dra.cluster(dra.H100)), run(short, "second", 1)]

    assert one_node.build("h100-1", runs[:1]).result == "Passed"
    known = one_node.build("h100-1", runs)
    assert (known.result, known.retest) == ("Untested", ["second"])
    assert [each.reason for each in known.findings] == ["InsufficientGPUs"]
    runs.append(run(dra.cluster(dra.H100), "third", 2))
    assert one_node.build("h100-1", runs).result == "Passed"


def test_a_rerun_says_to_name_a_node_with_a_tainted_gpu_and_then_tolerates_the_taint():
    objects = dra.cluster(dra.B200, without=["ResourceClaim", "Pod"])
    nodes, first = nodes_of(objects), run(objects)
    merged = rerun_plan.sign_off_now([first], Terms(START, cluster_of(nodes.values(), [first])))

    assert rerun_plan.to_name(merged, nodes) == {"b200-4"}
    with pytest.raises(DocumentError, match="give --node-names b200-4"):
        rerun_plan.plan(merged, nodes, (), "again")
    spec = rerun_plan.plan(merged, nodes, (), "again", ["b200-4"]).manifest["spec"]
    assert "gpu.nvidia.com/xid" in [each["key"] for each in spec["tolerations"]]


def test_the_ticket_of_a_tainted_gpu_names_it():
    (ticket,) = tickets.of_report(run(dra.cluster(dra.B200)))

    assert "Part:     GPU gpu-3 of gpu.nvidia.com, PCI address 0000:48:00.0\n" in ticket.text
    assert "Remedy:   Reset or replace that GPU." in ticket.text


def test_a_pass_that_an_omitted_failure_voids_is_not_counted_and_not_called_slow():
    bad, _ = sandbox.certify(sandbox.machines(4, {1: "slow-nic:2"}), "rails", name="bad")
    good, _ = sandbox.certify(sandbox.machines(4), "burn-in", "nccl-loopback-nvswitch", day=1)
    (slow,) = bad.failed_nodes
    others = {node.name for node in good.nodes} - {slow}
    terms = Terms(good.start_time, Cluster(None, others=[bad]), withdrawn=others)
    shown = text.uncoloured(merge([good], terms))

    assert f"{slow}  failed rails in bad" in shown
    assert "not counted" in shown and "not run" not in shown


def test_a_rerun_is_not_warned_of_failures_that_were_cleared():
    bad, good = mixed.play("h100-1", name="bad"), mixed.play(day=1)
    terms = Terms(good.start_time, Cluster(None, others=bad.sections))

    assert "a later pass cleared" in merge([good], terms).sign_off.warnings[0]
    assert not merge([good], replace(terms, warns_of_settled=False)).sign_off.warnings


def test_a_merge_says_to_leave_out_a_refused_run():
    good = mixed.play()
    refused = good.model_copy(update={"name": "early", "verdict": "Refused", "nodes": []})
    with pytest.raises(DocumentError, match=r"early was refused.*Leave early out"):
        merge([good, refused])


def test_a_preview_lists_no_gpu_as_a_nic():
    shown = previewed(dra.cluster(dra.EKS), profile="quick")

    assert "32 x efa.networking.k8s.aws a node" in shown
    assert "x gpu.nvidia.com" not in shown


def test_a_cordoned_set_costs_nothing_in_a_preview():
    nodes = fleet()
    for name in (name for name in nodes if name.startswith("b200")):
        nodes[name]["spec"]["unschedulable"] = True
    shown = previewed(list(nodes.values()), **mixed.SPEC)
    (own,) = (each for each in shown.split("=== ") if "B200 n" in each)

    assert "No test would run" in own and "GPU-hours" not in own


def test_a_set_whose_tests_have_ended_is_not_running():
    playing = mixed.begin()
    playing.run(mixed.hardware(), until=lambda: any(s.assessments for s in playing.ledger.sets))

    shown = {own.set: words.verdict(own) for own in playing.report().sets}
    assert shown == {"H100": "RUNNING", "L40S": "ENDED", "B200": "RUNNING"}


def test_an_amd_header_names_each_transport_once_and_no_fallback_of_one_node():
    report = mixed.play().sets[0]
    ways = ["P2P"], ["IB", "IB, Socket"]
    categories = [
        c.model_copy(update={"transport": w}) for c, w in zip(report.categories, ways, strict=True)
    ]
    change = {"set": None, "gpu": "mi300x", "fabric": None, "categories": categories}

    assert words.hardware(report.model_copy(update=change)) == "5 MI300X nodes, IB, xGMI"
