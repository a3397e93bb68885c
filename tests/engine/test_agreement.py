"""The status, the lists, the labels, the report and a merge say the same of every node."""

import asyncio
import base64
import gzip
import json
import random
from collections import Counter

import pytest

from nvcre.api.records import Group, Rules
from nvcre.api.result import Fault, Outcome, Result
from nvcre.cli.rerun_plan import uncleared
from nvcre.controller.ledger import read_node_results
from nvcre.controller.supervision.actions import Ending, no_result
from nvcre.engine.measurements import Measurement
from nvcre.report.consistency import contradictions
from nvcre.report.merge import merge
from tests.cli.support import DCGM, all_reduce, gpu, hardware, simulate, spec_of

STRENGTH = ["Failed", "Suspect", "Untested", "Passed"]
MISHAPS = [
    no_result("Evicted", "A pod was evicted"),
    Result(verdict=Outcome.INCOMPLETE, reason="TestsSkipped", message="Some were skipped"),
    Result(verdict=Outcome.FAILED, reason="OutOfMemory", message="Full", fault=Fault.CONFIGURATION),
    Result(verdict=Outcome.FAILED, reason="JobTimedOut", message="Too long", fault=Fault.TOOL),
    Result(verdict=Outcome.FAILED, reason="WrongValues", message="Wrong", corrupt=True),
]


def any_run(seed):
    chance = random.Random(seed)

    def category():
        options = {
            "nodesPerJob": chance.choice([None, 1, 2, 2, 3]),
            "repeatCount": chance.choice([1, 1, 2, 3]),
            "maxBelowMedianPercent": chance.choice([None, 20]),
            "diagnoseOnFailure": chance.random() < 0.5,
            "testScale": chance.choice([None, None, "diagnose"]),
        }
        chosen = all_reduce(**{key: value for key, value in options.items() if value})
        return chance.choice([DCGM, chosen, chosen])

    categories = [category() for _ in range(chance.randint(1, 3))]
    spec = spec_of(*categories, *categories[: chance.random() < 0.2])
    spec["onNodeFailure"] = chance.choice(["Continue", "Exclude"])
    spec["stopOnFailure"] = chance.random() < 0.2
    names = gpu(*sorted(chance.sample(range(12, 24), chance.choice([1, 2, 3, 5, 8, 9]))))
    spec["target"] = {"nodeNames": names}
    kinds = ["ecc", "slow", "crash", "crash-once", "slow-once", "uplink", "not-ready"]
    faults = {name: chance.choice(kinds) for name in names[2:] if chance.random() < 0.15}
    run = simulate(spec, faults=faults)
    usual, trouble = hardware(run.ledger, faults), chance.choice([0, 0, 0.03, 0.15])
    cancel_at, amid = chance.randint(1, 10), chance.random() < 0.5

    def judge(batch, nodes):
        if len(run.ledger.batches) == cancel_at:
            run.cancel()
            if amid and chance.random() < 0.5:
                return no_result("Cancelled", "The run was cancelled")
        if chance.random() < trouble / 2:
            run.fleet.lose(lost := chance.choice(nodes))
            return Ending(no_result("NodeNotReady", f"{lost} is NotReady"), lost)
        return chance.choice(MISHAPS) if chance.random() < trouble else usual(batch, nodes)

    return run.run(judge)


def listed(run, reference):
    if reference is None:
        return set()
    ((key, packed),) = run.objects.by_name[reference["name"]]["binaryData"].items()
    text = gzip.decompress(base64.b64decode(packed)).decode()
    return set(text.split(",")) if ".csv" in key else {node["name"] for node in json.loads(text)}


def check_agreement(run):
    status, report = run.certification["status"], run.report()
    stored = asyncio.run(read_node_results(run.objects, "gpus", status["nodeResultsRef"]["name"]))
    states = {node.name: node.result for node in stored}
    counts = Counter(state.lower() for state in states.values())
    assert {node.name: node.result for node in report.nodes} == states
    assert +Counter(status["nodes"]) == counts + Counter(total=len(states))
    assert report.verdict == status["verdict"]
    assert (report.verdict == "Passed") == (set(states.values()) == {"Passed"})
    assert uncleared(report) == sorted(n for n in states if states[n] != "Passed")

    by_category = [{r.name: r.result for r in c.results(report.nodes)} for c in report.categories]
    for name, state in states.items():
        assert state == min((each[name] for each in by_category), key=STRENGTH.index)
        label = run.marks[name].result if name in run.marks else "incomplete"
        assert label == state.lower().replace("untested", "incomplete")
    for entry, each in zip(status["categoryStatuses"], by_category, strict=True):
        passed = {name for name in each if each[name] == "Passed" and states[name] != "Failed"}
        assert listed(run, entry.get("succeededNodesRef")) == passed
        assert listed(run, entry.get("failedNodesRef")) == {n for n in each if each[n] == "Failed"}

    merged = merge([report]).wire()
    assert merged.pop("mergedFrom") == list({node.pop("run") for node in merged["nodes"]})
    standing = [each for each in merged.pop("signOff")["findings"] if "clearedBy" not in each]
    assert sorted({name for each in standing for name in each["nodes"]}) == uncleared(report)
    for category in merged["categories"]:
        del category["basis"]
    assert merged == report.wire()
    assert not list(contradictions(report))
    again = merge([report, report.model_copy(update={"name": "copy"})])
    assert (again.verdict, again.counts) == (report.verdict, report.counts)
    assert not list(contradictions(again))
    return report


def test_all_agree_on_any_run_and_merging_one_changes_nothing():
    reports = [check_agreement(any_run(seed)) for seed in range(300)]

    reasons = {node.reason for report in reports for node in report.nodes}
    assert {"Unfinished", "Intermittent", "SingleNode", "NodeNotReady"} <= reasons
    assert {report.verdict for report in reports} == {"Passed", "Failed", "Incomplete"}


def outcome(run):
    report = check_agreement(run)
    return report.verdict, {n.name: n.reason for n in report.nodes if n.result != "Passed"}


def test_a_run_that_is_stopped_between_repeats_passes_no_node():
    run = simulate(spec_of(all_reduce(repeatCount=5)), 2)
    run.run(hardware(run.ledger), until=lambda: len(run.ledger.batches) == 2).cancel()

    run.run(hardware(run.ledger))

    assert outcome(run) == ("Incomplete", dict.fromkeys(gpu(0, 1), "Unfinished"))


@pytest.mark.parametrize("others", [{}, {"gpu-0006": "crash"}])
def test_a_failure_that_the_search_does_not_see_again_leaves_its_group_suspect(others):
    run = simulate(spec_of(all_reduce(nodesPerJob=2, diagnoseOnFailure=True)))

    run.run(hardware(run.ledger, {"gpu-0003": "crash-once"} | others))

    found = dict.fromkeys(gpu(2, 3), "Intermittent") | dict.fromkeys(others, "WorkloadFailed")
    assert outcome(run) == ("Failed", found)


def test_a_node_that_ran_a_collective_alone_has_not_passed():
    run = simulate(spec_of(all_reduce()), 1)

    assert outcome(run.run(hardware(run.ledger))) == ("Incomplete", {"gpu-0000": "SingleNode"})
    assert run.marks["gpu-0000"].result == "incomplete"


def lost_under_test(**naming):
    run = simulate(spec_of(DCGM), 1, **naming)
    return run.run(lambda _, nodes: Ending(no_result("NodeNotReady", "It went"), nodes[0]))


def test_a_lost_node_is_no_failure_in_a_merge_either():
    assert outcome(lost_under_test()) == ("Incomplete", {"gpu-0000": "NodeNotReady"})


def test_losing_a_failed_node_in_its_retest_leaves_it_failed():
    first = simulate(spec_of(DCGM), 1)
    first.run(hardware(first.ledger, {"gpu-0000": "ecc"}))

    merged = merge([first.report(), lost_under_test(name="again", day=1).report()])

    assert (merged.verdict, merged.failed_nodes) == ("Failed", gpu(0))


def test_each_node_keeps_its_own_figures_through_a_merge():
    carried = {"metrics": {"own": 7.0}, "devices": {"gemm": [1.0, 2.0, 3.0, None]}}
    result = Result(verdict=Outcome.PASSED, reason="Passed", **carried)
    first = simulate(spec_of(all_reduce()), 2).run(lambda *_: result).report()
    later = simulate(spec_of(DCGM), 2, name="later", day=1)

    merged = merge([first, later.run(hardware(later.ledger)).report()])

    name = "communication/nccl-all-reduce"
    assert [node.devices[name]["gemm"] for node in merged.nodes] == [[1, 2], [3, None]]
    assert merged.nodes[0].metrics[name] == {"own": 7}


def test_the_message_of_a_lost_node_does_not_repeat_its_name():
    group = Group(nodes=["a", "b"], result=no_result("NodeNotReady", "a NotReady"), culprit="a")
    lost = Measurement.of(group, None, 100, Rules())
    assert lost.finding(["a"], "Suspect").message == "NotReady"
    assert lost.finding(["b"], "Untested").message == "a NotReady"
