"""The search of rails, on modelled fleets."""

from collections import Counter
from dataclasses import dataclass, field

import pytest

from bench.played import ledger_of, play
from bench.rail_fleets import CATEGORY, IN_ORDER, LABELLED, NAMINGS, SHUFFLED, RailFleet
from bench.rails import Score, fleets, run
from nvcre.api.report import CategoryReport
from nvcre.engine.assess import passes_of
from nvcre.report import not_checked


def in_state(found, state):
    return {name for name, node in found.nodes.items() if node.result == state}


@pytest.mark.parametrize("naming", NAMINGS)
@pytest.mark.parametrize("size", [2, 3, 7, 18, 35, 64])
def test_a_healthy_fleet_passes_whole_and_an_odd_node_too(naming, size):
    found, rounds = run(RailFleet(size, naming=naming))
    assert (len(in_state(found, "Passed")), found.failed) == (size, False)
    assert (len(rounds), found.unloaded) == (1, None)


@pytest.mark.parametrize("naming", NAMINGS)
def test_three_nics_a_leaf_and_an_uplink_are_each_named_with_their_rail(naming):
    nics = {("n0003", 0): 0.5, ("n0040", 7): 0, ("n0077", 4): 0.5}
    fleet = RailFleet(80, naming=naming, nics=nics, leaves={(1, 2): 0.5}, uplinks={(3, 5): 0.5})

    found, rounds = run(fleet)

    failed = in_state(found, "Failed")
    assert {(n, part.index) for n in failed for part in found.nodes[n].parts[CATEGORY]} == {*nics}
    assert {(each.part, each.rail, frozenset(each.nodes)) for each in found.fabric_faults} == {
        ("leaf", 2, frozenset(fleet.members(1))),
        ("uplinks", 5, frozenset(fleet.members(3))),
    }
    assert in_state(found, "Suspect") == (fleet.members(1) | fleet.members(3)) - failed
    assert len(rounds) <= 5


@pytest.mark.parametrize("left", [0, 0.5])
@pytest.mark.parametrize("size", [36, 53, 103])
def test_a_part_filled_units_leaf_fails_none_of_its_nodes_though_nothing_groups_them(size, left):
    unit = size // 16
    fleet = RailFleet(size, naming=SHUFFLED, leaves={(unit, 2): left})

    found, _ = run(fleet)

    assert not in_state(found, "Failed")
    assert [(each.part, set(each.nodes)) for each in found.fabric_faults] == [
        ("leaf", fleet.members(unit))
    ]


def test_a_slow_node_does_not_hide_an_uplink_that_is_as_slow():
    fleet = RailFleet(32, 8, IN_ORDER, whole={"n0016": 0.5}, uplinks={(0, 5): 0.5})
    assert in_state(run(fleet)[0], "Suspect") == fleet.members(0)


@pytest.mark.parametrize("naming", [LABELLED, IN_ORDER])
def test_an_oversubscribed_fabric_passes_only_at_the_ratio_that_the_site_declares(naming):
    fleet = RailFleet(64, naming=naming, across=0.5)

    found, _ = run(fleet)
    assert {node.reason for node in found.nodes.values()} == {"Oversubscribed"}
    assert len(in_state(run(fleet, oversubscription=2)[0], "Passed")) == 64
    assert [each.part for each in run(fleet, oversubscription=1)[0].fabric_faults] == ["spine"]


@pytest.mark.parametrize("size", [7, 8])
def test_the_uplinks_that_every_loaded_pair_crosses_are_not_taken_for_oversubscription(size):
    fleet = RailFleet(size, 2, uplinks={(2, rail): 0.5 for rail in range(8)})
    for node in fleet.nodes[6:]:
        fleet.unit[node.name] = 2
        node.topology.update(fleet.nodes[4].topology)

    found, _ = run(fleet)

    assert in_state(found, "Suspect") == fleet.members(2)
    assert len(in_state(found, "Passed")) == 4


def test_with_labels_no_healthy_node_fails_under_noise_and_several_faults():
    score = Score()
    for fleet in fleets(LABELLED, each=6, bands=4):
        score.add(fleet)
    assert (score.counts["wronged"], score.counts["passed"], score.counts["invented"]) == (0, 0, 0)
    assert score.counts["NICs named"] == score.counts["NICs"] > 20


def named(found):
    return [(each.part, each.rail, set(each.nodes)) for each in found.fabric_faults]


@pytest.mark.parametrize(
    ("naming", "size", "left"),
    [(LABELLED, 24, 0.5), (LABELLED, 43, 0.5), (IN_ORDER, 40, 0.5), (SHUFFLED, 48, 0.3)],
)
def test_uplinks_that_give_way_only_under_full_load_are_named(naming, size, left):
    fleet = RailFleet(size, 8, naming, capacity={(1, 3): left}, noise=0.03)

    found, _ = run(fleet)

    assert named(found) == [("uplinks", 3, fleet.members(1))]
    assert in_state(found, "Passed") == fleet.unit.keys() - fleet.members(1)
    assert not in_state(found, "Failed")


def test_two_congested_leaves_that_send_to_each_other_are_both_named():
    fleet = RailFleet(48, 8, capacity={(1, 3): 0.5, (4, 3): 0.5}, nics={("n0002", 3): 0.5})

    found, _ = run(fleet)

    assert named(found) == [("uplinks", 3, fleet.members(unit)) for unit in (1, 4)]
    assert in_state(found, "Failed") == {"n0002"}


@pytest.mark.parametrize(
    ("fault", "part", "rail", "nodes"),
    [
        ({"capacity": {(unit, 3): 0.5 for unit in range(4)}}, "spine", 3, 32),
        ({"capacity": {(1, rail): 0.5 for rail in range(8)}}, "uplinks", None, 8),
        ({"busy_leaves": {(1, 3): 0.5}}, "leaf", 3, 8),
    ],
)
def test_the_full_load_names_the_smallest_switch_that_explains_it(fault, part, rail, nodes):
    (each,) = run(RailFleet(32, 8, **fault))[0].fabric_faults

    assert (each.part, each.rail, len(each.nodes)) == (part, rail, nodes)
    assert each.message.startswith("under full load, ")


@pytest.mark.parametrize("naming", NAMINGS)
@pytest.mark.parametrize(
    ("built", "declared"),
    [
        ({"collisions": 0.4}, None),
        ({"oversubscription": 2, "collisions": 0.3}, 2),
        ({"shared": {(f"n{n:04}", r): 0.3 + 0.4 * r for n in range(12) for r in (0, 1)}}, None),
        ({"shared": {(f"n{n:04}", rail): 0.5 for n in range(8, 16) for rail in (2, 3)}}, None),
        ({"shared": {(f"n{n:04}", rail): 0.25 for n in range(32) for rail in range(8)}}, None),
    ],
)
def test_collisions_a_declared_ratio_and_shared_pcie_links_cost_no_round(naming, built, declared):
    found, rounds = run(RailFleet(32, 8, naming, noise=0.03, **built), oversubscription=declared)

    assert (len(in_state(found, "Passed")), len(rounds), found.unloaded) == (32, 1, None)


@pytest.mark.parametrize("naming", [LABELLED, IN_ORDER])
def test_a_ratio_that_only_the_full_load_shows_must_be_declared_too(naming):
    fleet = RailFleet(32, 8, naming, oversubscription=3)

    found, rounds = run(fleet)

    assert {node.reason for node in found.nodes.values()} == {"Oversubscribed"}
    assert "measures 3.0" in found.message and len(rounds) == 1
    assert [each.part for each in run(fleet, oversubscription=1)[0].fabric_faults] == ["spine"]


@pytest.mark.parametrize("naming", [LABELLED, IN_ORDER])
def test_pairs_that_did_not_overlap_are_not_said_to_have_loaded_their_switch(naming):
    found, _ = run(RailFleet(16, 8, naming, pair_seconds=30))

    assert len(in_state(found, "Passed")) == len(found.unloaded) == 16


def test_the_pairs_of_a_leaf_overlap_in_a_fleet_that_takes_longer_to_start_than_the_load():
    assert run(RailFleet(160, 8, pair_seconds=0.5))[0].unloaded is None


@pytest.mark.parametrize("naming", NAMINGS)
def test_one_nic_that_collapses_under_full_load_is_in_doubt(naming):
    found, _ = run(RailFleet(24, 8, naming, shared={("n0005", 6): 0.2}))

    (finding,) = found.findings
    assert (finding.result, finding.nodes, finding.part.index) == ("Suspect", ["n0005"], 6)


def test_a_late_nic_fails_and_a_node_that_is_only_far_away_does_not():
    late = {("n0003", 2): 60} | {("n0009", rail): 40 for rail in range(8)}

    found, _ = run(RailFleet(16, 8, late=late))

    assert in_state(found, "Failed") == {"n0003"} and len(in_state(found, "Passed")) == 15
    assert "NIC 2, mlx5_2:1: a small message takes 7" in found.nodes["n0003"].message


@dataclass
class Flapping(RailFleet):
    """Rail 4 runs at full speed, and the link of some nodes drops in their first pairs."""

    flaps: Counter[str] = field(default_factory=Counter)

    def measure(self, pair):
        result, ranks = super().measure(pair), [pair.index(n) for n in pair if self.flaps[n] > 0]
        self.flaps.subtract(pair)
        parts = [
            port.failing("LinkDown", "its link dropped")
            if port.index == 4 and port.rank in ranks
            else port
            for port in result.parts
        ]
        failure = {"verdict": "Failed", "reason": "LinkDown", "parts": parts}
        return result.model_copy(update=failure) if ranks else result


@pytest.mark.parametrize("naming", NAMINGS)
@pytest.mark.parametrize("size", [2, 3, 16])
@pytest.mark.parametrize("times", [1, 9])
def test_a_link_that_drops_at_full_speed_counts_against_its_nic_alone(naming, size, times):
    found, rounds = run(Flapping(size, 8, naming, flaps=Counter(n0001=times)))

    (finding,) = found.findings
    assert (finding.result, finding.part.node, finding.part.index) == ("Failed", "n0001", 4)
    assert (finding.symptom, finding.message) == ("LinkDown", "its link dropped")
    assert len(in_state(found, "Passed")) == size - 1 and len(rounds) == 1


def test_a_link_that_drops_behind_a_slow_leaf_of_another_rail_is_still_named():
    found, _ = run(Flapping(24, 8, flaps=Counter(n0001=1), leaves={(0, 6): 0.5}))

    assert in_state(found, "Failed") == {"n0001"}


def test_links_that_drop_together_are_their_leafs_doing():
    fleet = Flapping(24, 8, flaps=Counter(f"n{n:04}" for n in range(8, 16)))

    found, _ = run(fleet)

    assert named(found) == [("leaf", 4, fleet.members(1))] and not in_state(found, "Failed")


@pytest.mark.parametrize("naming", [LABELLED, IN_ORDER])
@pytest.mark.parametrize(("fault", "left"), [("uplinks", 0.5), ("capacity", 0.2)])
def test_of_only_two_switches_neither_passes(naming, fault, left):
    found, _ = run(RailFleet(16, 8, naming, **{fault: {(0, 3): left}}))

    assert [each.either_side for each in found.fabric_faults] == [True, True]
    assert len(in_state(found, "Suspect")) == 16


@pytest.mark.parametrize(("size", "naming"), [(19, SHUFFLED), (66, IN_ORDER)])
def test_a_leaf_of_two_or_three_nodes_fails_none_of_them_where_chance_is_unlikely(size, naming):
    fleet = RailFleet(size, naming=naming, leaves={(size // 16, 2): 0.5})

    found, _ = run(fleet)

    assert named(found) == [("leaf", 2, fleet.members(size // 16))]
    assert not in_state(found, "Failed")


def test_only_a_pass_across_the_switch_clears_its_congestion():
    fleet = RailFleet(24, 8, capacity={(1, 3): 0.5})
    (finding,) = run(fleet)[0].findings
    fleet.capacity.clear()

    def gaps(nodes):
        ledger = play(ledger_of(nodes, fleet.category()), lambda _, round_: fleet.run(round_))
        passes, wanted = passes_of(ledger, 0, ledger.assessments[0]), finding.requirements()
        return {passes.gap(name, each) for name in wanted for each in wanted[name]}

    assert gaps(fleet.nodes[8:]) == {None}
    assert gaps(fleet.nodes[8:16]) == {"a group with nodes on both sides of the faulty switch"}


def test_a_report_lists_the_uplinks_that_were_not_loaded():
    fleet = RailFleet(8, 4, pair_seconds=30)
    category = CategoryReport.model_construct(domain="a", variant="b", criteria={}, speed=None)

    (gap,) = not_checked.of_run([category], [[]], [run(fleet)[0]])["not_checked"]

    assert (gap.what, gap.nodes) == ("the uplinks under full load", list(fleet.unit))
