"""A mixed fleet from its plan to its sign-off, with made-up results."""

import asyncio
import json
from datetime import timedelta
from xml.etree import ElementTree

import pytest

from nvcre.api import names
from nvcre.api.documents import DocumentError
from nvcre.api.records import Ledger
from nvcre.api.result import Fault, Outcome, Result
from nvcre.cli import rerun_plan
from nvcre.cli.sign_off import cluster_of
from nvcre.controller.model.nodes import Node
from nvcre.report import baseline, bundle, junit, one_node, page, saved, text, tickets
from nvcre.report.merge import Terms, merge
from tests import simulation
from tests.cli.support import START
from tests.controller.admission import shapes
from tests.controller.admission.test_sets import clone, fleet
from tests.controller.builders import OWNER

LOOPBACK = {"domain": "communication", "variant": "nccl-loopback-nvswitch"}
ALL_REDUCE = {"domain": "communication", "variant": "nccl-all-reduce", "whereApplicable": True}
SPEC = {"target": {}, "categories": [LOOPBACK, ALL_REDUCE], "maxBelowMedianPercent": 20}
SPEEDS = {"h100": 400.0, "b200": 800.0, "l40s": 20.0}
NODES = fleet()
for number in 4, 5:
    clone(NODES, "h100-1", f"h100-{number}")
CLUSTER = {name: Node.of(node) for name, node in NODES.items()}


def begin(spec=SPEC, name="accept", day=0):
    plan = shapes.plan(list(NODES.values()), **spec).plan

    def renamed(own):
        manifest = own.manifest | {"metadata": {"name": name, "namespace": OWNER.namespace}}
        change = {"manifest": manifest, "admitted_at": START + timedelta(days=day)}
        return own.model_copy(update=change | {"sets": own.sets and list(map(renamed, own.sets))})

    made = simulation.certification(OWNER, spec, START)
    made["metadata"]["name"] = name
    run = simulation.Simulation(made, Ledger(renamed(plan)))
    run.fleet = simulation.Fleet(plan.joined())
    return run


def hardware(*bad, pace=1):
    def judge(batch, nodes):
        if set(bad) & set(nodes):
            return Result(
                verdict=Outcome.FAILED, fault=Fault.NODE, reason="Crashed", message="Segfault"
            )
        (speed,) = {SPEEDS[name[:4]] * pace for name in nodes}
        metrics = {"busBandwidthGBps": speed}
        return Result(verdict=Outcome.PASSED, reason="Passed", metrics=metrics, speed_judged=True)

    return judge


def play(*bad, spec=SPEC, pace=1, **naming):
    report = begin(spec, **naming).run(hardware(*bad, pace=pace)).report()
    (read,) = saved.read(saved.render([report]).encode(), "report.json")
    return read


def verdicts(report):
    return {each.set: each.verdict for each in report.sets}


def test_sets_run_at_once_and_share_no_median():
    run = begin()
    run.run(hardware(), until=lambda: any(each.batches for each in run.ledger.sets))

    assert [len(each.open_batches) for each in run.ledger.sets] == [1, 1, 1]
    assert "RUNNING" in text.uncoloured(run.report())

    report = run.run(hardware()).report()
    assert (report.verdict, report.exit_code, report.counts.passed) == ("Passed", 0, 11)
    medians = {each.set: each.categories[0].speed.median for each in report.sets}
    assert medians == {"H100": 400, "L40S": 20, "B200": 800}
    (gap,) = (each for each in report.not_checked if each.what == "the whole test")
    assert (gap.category, len(gap.nodes)) == ("communication/nccl-all-reduce", 4)


def test_the_worst_set_decides_and_every_form_has_a_section_for_each():
    report = play("l40s-2")

    assert verdicts(report) == {"H100": "Passed", "L40S": "Failed", "B200": "Passed"}
    assert (report.exit_code, report.failed_nodes, len(report.nodes)) == (1, ["l40s-2"], 11)
    shown = text.uncoloured(report)
    assert shown.count("\n=== ") == 3 and "NOT CHECKED" in shown.split("=== ")[2]
    assert page.render([report]).count("<article") == 4
    suites = ElementTree.fromstring(junit.render([report]))
    assert {each.get("name"): each.get("failures") for each in suites} == {
        "accept/H100": "0",
        "accept/L40S": "1",
        "accept/B200": "0",
    }
    assert [each.subject for each in tickets.of_report(report)] == ["l40s-2"]
    assert bundle.render([report])
    assert one_node.build("l40s-2", [report], None).result == "Failed"
    assert one_node.build("b200-1", [report], None).result == "Passed"


def test_each_node_is_marked_by_its_own_sets_tests():
    marks = begin().run(hardware("l40s-2")).marks

    assert {name for name in NODES if marks[name].result != "passed"} == {"l40s-2"}


def test_a_run_goes_on_from_its_records_after_a_restart():
    run = begin()
    run.run(hardware(), until=lambda: any(each.assessments for each in run.ledger.sets))
    before = {b.workflow for each in run.ledger.sets for b in each.batches.values()}
    run.ledger = asyncio.run(run._store().load())

    assert {b.workflow for each in run.ledger.sets for b in each.batches.values()} == before
    assert run.run(hardware()).report().verdict == "Passed"


def test_stop_on_failure_stops_every_set():
    report = play("l40s-2", spec=SPEC | {"categories": [LOOPBACK, LOOPBACK], "stopOnFailure": True})

    assert verdicts(report) == {"H100": "Incomplete", "L40S": "Failed", "B200": "Incomplete"}


def test_the_plan_of_a_mixed_run_has_a_format_that_earlier_releases_refuse():
    assert begin().ledger.plan.format == 2


@pytest.mark.parametrize(
    "edit",
    [
        lambda it: it.update(verdict="Passed", result="PASSED"),
        lambda it: it["sets"].pop(1),
        lambda it: it["sets"][1].update(verdict="Passed", result="PASSED"),
    ],
)
def test_an_edited_file_is_refused(edit):
    wire = play("l40s-2").wire()
    edit(wire)

    with pytest.raises(DocumentError, match="contradicts itself"):
        saved.read(json.dumps(wire).encode(), "report.json")


@pytest.mark.parametrize("bad", [["l40s-2"], ["l40s-2", "h100-3"]])
@pytest.mark.parametrize("from_sign_off", [False, True])
def test_a_rerun_clears_every_set_and_the_merge_signs_off(bad, from_sign_off):
    first = play(*bad)
    terms = Terms(cluster=cluster_of(list(CLUSTER.values()), [first]))
    merged = rerun_plan.sign_off_now([merge([first]) if from_sign_off else first], terms)

    rerun = rerun_plan.plan(merged, CLUSTER, (), "again")
    second = play(spec=rerun.manifest["spec"], name="again", day=1)
    cluster = cluster_of(list(CLUSTER.values()), [first, second])
    signed = merge([first, second], Terms(cluster=cluster, expected_nodes=11))

    assert set(bad) <= set(rerun.nodes) and not any("b200" in name for name in rerun.nodes)
    assert (signed.verdict, signed.counts.passed) == ("Passed", 11)
    assert verdicts(signed) == dict.fromkeys(["H100", "L40S", "B200"], "Passed")
    assert any(each.what == "the whole test" for each in signed.not_checked)
    assert saved.read(saved.render([signed]).encode(), "sign-off.json")[0].exit_code == 0
    assert text.uncoloured(signed).count("CLEARED") == len(bad)


def test_a_sign_off_counts_and_withdraws_nodes_over_all_sets():
    first = play("l40s-2")

    without = merge([first], Terms(withdrawn={"l40s-2", "b200-1", "b200-2"}))
    short = merge([first], Terms(withdrawn={"l40s-2"}, expected_nodes=11))

    assert verdicts(without) == {"H100": "Passed", "L40S": "Passed"}
    assert (short.verdict, short.exit_code) == ("Incomplete", 3)
    assert "10 nodes, and 11 are expected" in text.uncoloured(short)
    assert ElementTree.fromstring(junit.render([short])).get("errors") == "1"


def of_product(product, **naming):
    target = {"nodeSelector": {names.GPU_PRODUCT: product}}
    return play(spec=SPEC | {"target": target}, **naming)


def test_separate_runs_on_different_gpus_merge_into_sections():
    runs = [of_product("NVIDIA-B200", name="new"), of_product("NVIDIA-H100-80GB-HBM3", day=1)]

    assert verdicts(merge(runs)) == {"B200": "Passed", "H100-80GB-HBM3": "Passed"}


def test_a_baseline_compares_each_set_with_its_own_kind():
    old = play()

    assert baseline.compare(play(), old, 10).exit_code == 0
    assert baseline.compare(of_product("NVIDIA-B200"), old, 10).exit_code == 0
    assert baseline.compare(play(pace=0.8), old, 10).exit_code == 1
    assert baseline.compare(play(), of_product("NVIDIA-B200"), 10).exit_code == 3


def test_a_run_on_one_set_of_a_mixed_fleet_has_a_plain_report_that_merges():
    first = play("l40s-2")

    alone = play(spec=SPEC | {"target": {"nodeNames": ["l40s-1", "l40s-2"]}}, name="two", day=1)

    assert (alone.sets, alone.verdict, len(alone.categories)) == (None, "Passed", 1)
    assert "the whole test, in nccl-all-reduce" in text.uncoloured(alone)
    assert list(verdicts(merge([first, alone]))) == ["H100", "L40S", "B200"]
