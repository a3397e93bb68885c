"""Who meets whom in the rounds of the rails, and what that tells without labels."""

from dataclasses import dataclass, field, replace

import pytest

from bench.played import ledger_of, play
from bench.rail_fleets import IN_ORDER, LABELLED, NAMINGS, SHUFFLED, RailFleet
from bench.rails import run
from nvcre.api.result import Outcome, Result
from nvcre.engine.pairings import split
from tests.engine.search.test_rails import in_state, named


def nodes_of(round_):
    return {name for group in round_.groups for name in group.nodes}


@pytest.mark.parametrize("naming", [LABELLED, SHUFFLED])
@pytest.mark.parametrize("size", [513, 1025])
def test_a_healthy_fleet_that_outgrows_a_workflow_needs_one_round_too(naming, size):
    found, rounds = run(RailFleet(size, 32, naming, rails=2))

    assert (len(in_state(found, "Passed")), len(rounds), found.unloaded) == (size, 1, None)


@pytest.mark.parametrize("naming", [IN_ORDER, SHUFFLED])
@pytest.mark.parametrize("per_unit", [32, 320])
def test_cells_that_never_meet_hide_no_bad_uplinks(naming, per_unit):
    fleet = RailFleet(640, per_unit, naming, rails=2, uplinks={(1, 1): 0.5})

    found, _ = run(fleet)

    assert ("uplinks", 1, fleet.members(1)) in named(found)
    assert not in_state(found, "Failed")


@pytest.mark.parametrize("naming", NAMINGS)
@pytest.mark.parametrize("size", [4, 5, 8, 9])
def test_one_bad_nic_of_a_small_fleet_fails(naming, size):
    found, rounds = run(RailFleet(size, naming=naming, nics={("n0002", 3): 0.5}))

    assert in_state(found, "Failed") == {"n0002"} and len(in_state(found, "Passed")) == size - 1
    assert len(rounds) <= 2


@pytest.mark.parametrize("naming", NAMINGS)
def test_later_rounds_run_only_the_nodes_in_doubt_and_their_partners(naming):
    fleet = RailFleet(128, 8, naming, uplinks={(3, 5): 0.5})

    found, rounds = run(fleet)

    assert named(found) == [("uplinks", 5, fleet.members(3))]
    later = [group.nodes for round_ in rounds[1:] for group in round_.groups]
    assert later and len(set().union(*later)) <= 40


@pytest.mark.parametrize("left", [0, 0.5])
@pytest.mark.parametrize("size", [66, 291])
def test_the_uplinks_of_two_or_three_nodes_are_named_as_those_pass_with_each_other(size, left):
    fleet = RailFleet(size, 32, SHUFFLED, rails=2, uplinks={(size // 32, 1): left})

    found, _ = run(fleet)

    assert named(found) == [("uplinks", 1, fleet.members(size // 32))]
    assert not in_state(found, "Failed")


@pytest.mark.parametrize("size", [6, 14, 66])
def test_a_leaf_of_two_nodes_is_in_doubt_and_the_message_says_why(size):
    fleet = RailFleet(size, 4, SHUFFLED, leaves={(size // 4, 2): 0.5})

    found, _ = run(fleet)

    assert in_state(found, "Suspect") == fleet.members(size // 4) and not in_state(found, "Failed")
    assert found.fabric_faults[0].message.endswith("so few may instead each have a bad NIC")


def test_equally_slow_faults_of_one_rail_are_told_apart_by_who_passes_with_whom():
    fleet = RailFleet(96, 8, SHUFFLED, leaves={(1, 2): 0.5}, uplinks={(4, 2): 0.5, (7, 2): 0.5})

    found = named(run(fleet)[0])

    assert len(found) == 3
    for part, unit in (("leaf", 1), ("uplinks", 4), ("uplinks", 7)):
        assert (part, 2, fleet.members(unit)) in found


def test_a_nic_that_is_bad_behind_dead_uplinks_is_named_with_them():
    fleet = RailFleet(40, 8, SHUFFLED, uplinks={(1, 2): 0})
    fleet.nics[bad := min(fleet.members(1)), 2] = 0.5

    found, _ = run(fleet)

    assert in_state(found, "Failed") == {bad}
    assert named(found) == [("uplinks", 2, fleet.members(1) - {bad})]


def test_a_chain_of_bad_nics_does_not_join_a_much_faster_one_to_a_slow_leaf():
    nics = {("n0040", 2): 0.56, ("n0050", 2): 0.63}
    found, _ = run(RailFleet(128, 16, SHUFFLED, leaves={(0, 2): 0.5}, nics=nics, rails=4))
    assert "n0050" in in_state(found, "Failed")


@pytest.mark.parametrize("naming", NAMINGS)
def test_pods_that_run_one_pairing_each_reach_the_same_findings(naming):
    fleet = RailFleet(48, 8, naming, nics={("n0003", 0): 0.5}, uplinks={(3, 5): 0.5})
    ledger = ledger_of(fleet.nodes, fleet.category().model_copy(update={"max_concurrent": 4}))

    found = play(ledger, lambda _, round_: fleet.run(round_)).assessments[0]

    assert {len(split(round_)) for round_ in ledger.rounds(0)} == {1}
    assert in_state(found, "Failed") == {"n0003"}
    assert named(found) == [("uplinks", 5, fleet.members(3))]


@dataclass
class Evicting(RailFleet):
    """The pod of a node is lost in its first rounds, which ends all its pairs."""

    evictions: list[str] = field(default_factory=list)

    def run(self, round_):
        ran, lost = super().run(round_), self.evictions and self.evictions.pop()
        blank = {"result": Result(verdict=Outcome.NO_RESULT, reason="Evicted")}
        groups = [g.model_copy(update=blank) if lost in g.nodes else g for g in ran.groups]
        return replace(ran, groups=groups)


@pytest.mark.parametrize("naming", NAMINGS)
def test_one_lost_pod_counts_once_however_many_pairs_it_was_in(naming):
    found, rounds = run(Evicting(16, 8, naming, evictions=["n0005"] * 2))

    assert len(in_state(found, "Passed")) == 16 and "n0005" in nodes_of(rounds[2])
