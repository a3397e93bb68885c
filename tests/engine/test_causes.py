"""One cause is one finding, across the categories of a run. The engine runs here on its own."""

import asyncio
from dataclasses import replace

import pytest

from bench.played import OWNER, START, play
from bench.rail_fleets import RailFleet
from nvcre.api.certification import CertificationSpec
from nvcre.api.recipe import Installation
from nvcre.api.records import Ledger
from nvcre.api.result import Fault, Outcome, Result
from nvcre.api.status import CertificationStatus
from nvcre.checks.rails.reader import _LOST
from nvcre.controller.admission.category import Request
from nvcre.controller.admission.planner import admit_offline
from nvcre.controller.admission.targets import TargetNodes
from nvcre.controller.model.nodes import Node
from nvcre.controller.policy import trends
from nvcre.engine import verdict
from nvcre.judge.reasons import conclude
from nvcre.report import text, tickets
from nvcre.report.build import build
from nvcre.report.consistency import contradictions
from tests.cli.support import BLOCK, CATALOG, all_reduce, spec_of

RAILS = {"domain": "communication", "variant": "rails"}
NVSWITCH = {"domain": "communication", "variant": "nccl-loopback-nvswitch"}
LOOPBACK = {"domain": "communication", "variant": "nccl-loopback"}
PASSED = Result(verdict=Outcome.PASSED, reason="Passed")


def profile(name):
    return CATALOG.profiles[name].wire()["spec"] | {"target": {}}


def measure(fleet, recipe, nodes, corrupt):
    expectation = recipe.expectation
    if expectation.tool == "rails":
        return fleet.measure(nodes)
    if expectation.tool != "nccl":
        return PASSED
    if corrupt in nodes:
        fault = Fault.FABRIC if nodes[1:] else Fault.NODE
        return Result(verdict=Outcome.FAILED, reason="WrongValues", corrupt=True, fault=fault)
    shares = [left for (name, _), left in fleet.nics.items() if name in nodes]
    shares += [left for (unit, _), left in fleet.leaves.items() if fleet.members(unit) & {*nodes}]
    uses_nics = bool(nodes[1:] or expectation.loopback)
    speed = 380 * min([1, *shares] if uses_nics else [1])
    measured = {
        "metrics": {"busBandwidthGBps": speed},
        "transport": "IB" if uses_nics else "NVLink",
    }
    if speed < 260 and nodes[1:]:
        slow = {"reason": "ThresholdViolated", "message": "too slow", "fault": Fault.FABRIC}
        return Result(verdict=Outcome.FAILED, **slow, **measured)
    return PASSED.model_copy(update=measured)


def certify(spec, fleet, labelled=False, corrupt=None):
    """Returns the report and the ledger."""
    nodes = [
        Node(name, name, {BLOCK: f"block-{unit}"} if labelled else {}, {})
        for name, unit in fleet.unit.items()
    ]
    request = Request(OWNER, CertificationSpec.model_validate(spec), CATALOG, Installation())
    plan = asyncio.run(admit_offline(request, TargetNodes("oci", "h100", "", nodes), START)).plan

    def run(index, round_):
        recipe = plan.categories[index].recipe
        results = ((g, measure(fleet, recipe, g.nodes, corrupt)) for g in round_.groups)
        return replace(round_, groups=[g.model_copy(update={"result": r}) for g, r in results])

    ledger = play(Ledger(plan), run)
    every = list(ledger.assessments.values())
    status = CertificationStatus(category_statuses=verdict.ended_categories(OWNER, ledger, every))
    ledger.status = verdict.with_phase(status, verdict.conclusion(every, None), [], 1, START)
    report = build(ledger, {}, START)
    assert not list(contradictions(report))
    return report, ledger


def in_state(report, state):
    return {node.name for node in report.nodes if node.result == state}


def slow_leaf_and_nic():
    return RailFleet(48, leaves={(2, 2): 0.5}, nics={("n0020", 6): 0.5})


def check_one_leaf_and_one_nic(report, fleet):
    assert in_state(report, "Failed") == {"n0020"}
    assert [(part.node, part.kind, part.index) for part in report.parts] == [("n0020", "nic", 6)]
    assert [(f.part, f.rail, set(f.nodes)) for f in report.fabric_faults] == [
        ("leaf", 2, fleet.members(2))
    ]
    assert in_state(report, "Suspect") == fleet.members(2)
    assert len(in_state(report, "Passed")) == 31


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("on_failure", ["Exclude", "Continue"])
@pytest.mark.parametrize("name", ["quick", "acceptance"])
def test_a_profile_names_a_slow_leaf_and_fails_none_of_its_nodes(name, on_failure, labelled):
    fleet = slow_leaf_and_nic()

    report, _ = certify(profile(name) | {"onNodeFailure": on_failure}, fleet, labelled)

    check_one_leaf_and_one_nic(report, fleet)


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize(
    "coarse",
    [
        LOOPBACK | {"options": {"maxBelowMedianPercent": 20}},
        all_reduce(testScale="diagnose"),
        all_reduce(nodesPerJob=2),
    ],
    ids=["loopback", "search", "pairs"],
)
def test_a_coarse_failure_does_not_keep_a_node_from_the_test_that_names_its_part(coarse, labelled):
    fleet = slow_leaf_and_nic()

    report, _ = certify(spec_of(coarse, RAILS, onNodeFailure="Exclude"), fleet, labelled)

    assert in_state(report, "Failed") == {"n0020"}
    assert [(part.node, part.index) for part in report.parts] == [("n0020", 6)]
    assert [(f.part, f.rail) for f in report.fabric_faults] == [("leaf", 2)]


def test_a_failure_that_a_finding_explains_costs_no_search():
    spec = spec_of(RAILS, all_reduce(diagnoseOnFailure=True), onNodeFailure="Continue")

    report, ledger = certify(spec, fleet := slow_leaf_and_nic())

    check_one_leaf_and_one_nic(report, fleet)
    assert [(each.stage, len(each.groups[0].nodes)) for each in ledger.rounds(1)] == [
        ("test", 48),
        ("overflow", 31),
    ]


def test_the_partner_of_a_node_that_is_known_to_corrupt_data_gets_a_sound_one():
    spec = spec_of(NVSWITCH, all_reduce(nodesPerJob=2), onNodeFailure="Continue")

    report, _ = certify(spec, RailFleet(4), corrupt="n0001")

    assert (in_state(report, "Failed"), len(in_state(report, "Passed"))) == ({"n0001"}, 3)


def test_a_policy_does_not_record_a_bad_nics_speed_against_its_partners():
    _, ledger = certify(spec_of(RAILS), RailFleet(16, nics={("n0003", 1): 0.5}))

    speeds = {name: own[0].values for name, own in trends.measured(ledger, ["rails"]).items()}

    assert speeds.pop("n0003") == [192.5]
    assert list(speeds.values()) == [[385]] * 15


def test_a_node_that_hangs_alone_and_in_the_rails_has_one_finding_and_one_ticket(monkeypatch):
    late = Result(verdict=Outcome.FAILED, reason="JobTimedOut", message="late", fault=Fault.TOOL)
    silent = conclude(_LOST["silent"], 2)

    def hanging(fleet, recipe, nodes, corrupt, usual=measure):
        if "n0002" not in nodes:
            return usual(fleet, recipe, nodes, corrupt)
        return silent if nodes[1:] else late

    monkeypatch.setitem(globals(), "measure", hanging)
    report, _ = certify(spec_of(NVSWITCH, RAILS), RailFleet(8))

    shown = text.uncoloured(report)
    assert "FAILED    n0002  stopped answering in the test of the rails, with " in shown
    assert "SUSPECT" not in shown
    assert tickets.render(report).count("Fault: ") == 1
