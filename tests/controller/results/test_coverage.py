"""The one rule by which a pass answers a finding."""

from dataclasses import replace

import pytest

from nvcre.api.report import Demand, Limit
from nvcre.controller.model.records import PlannedNode
from nvcre.controller.results.coverage import Lack, Pass, Witness, gap

TEST, BUS, THRESHOLD = "communication/nccl-all-reduce", "bus", "thresholds.busBandwidthGBps"
MACHINE = PlannedNode(name="a", uid="1", system_uuid="board", provider_id="cloud")


def lack(passed=None, *groups, criteria=None, **demand):
    proof = replace(Pass(MACHINE, TEST, {}, groups), **passed or {})
    found = gap(Demand(**{"category": TEST} | demand, criteria=criteria or {}), MACHINE, proof)
    return found and found.lack


def group(nodes="ab", speed=400, **more):
    return Witness(set(nodes), metrics={BUS: speed}, **more)


@pytest.mark.parametrize(
    ("key", "easy", "hard"),
    [
        (THRESHOLD, None, "value >= 300"),
        (THRESHOLD, "value >= 299.5", "value>=300"),
        (THRESHOLD, "value >= 300", "value > 300"),
        ("thresholds.avgStepTimeSec", "value <= 3", "value < 2"),
        ("maxBelowMedianPercent", None, "20"),
        ("maxBelowMedianPercent", "20", "5"),
        ("maxBytes", "999", "17179869184"),
        ("nodesPerJob", "1", "2"),
        ("nodesPerJob", "8", None),
        ("gpusPerNode", "4", "8"),
        ("mlnxPerNode", "0", "4"),
        ("repeatCount", "1", "3"),
        ("numIterations", "5", None),
        ("testScale", "full-scale", "diagnose"),
        ("speedFloors", "Off", None),
        ("env.NCCL_IB_HCA", "^mlx5_3", None),
    ],
)
def test_only_the_same_or_stricter_criteria_cover(key, easy, hard):
    easy, hard = ({key: value} if value else {} for value in (easy, hard))
    assert lack({"criteria": hard}, criteria=hard) is None
    assert lack({"criteria": hard}, criteria=easy) is None
    assert lack({"criteria": easy}, criteria=hard) == Lack.CRITERIA


@pytest.mark.parametrize(
    ("key", "old", "new"),
    [
        (THRESHOLD, "value >= 300", "value >= 400 || true"),
        (THRESHOLD, "value >= 300", "value <= 900"),
        ("enableMNNVL", "0", "1"),
        ("maxBytes", "1024", "many"),
        ("ofALaterRelease", "1", "2"),
    ],
)
def test_criteria_that_cannot_be_compared_do_not_cover(key, old, new):
    assert lack({"criteria": {key: new}}, criteria={key: old}) == Lack.CRITERIA


def test_it_takes_the_same_machine_and_test():
    def on(**ids):
        return lack({"machine": MACHINE.model_copy(update=ids)})

    assert on(uid="2") is on(system_uuid="") is None
    assert on(system_uuid="other") == on(provider_id="other") == Lack.MACHINE
    low, high = "diagnostics/dcgm-level1", "diagnostics/dcgm-level4"
    assert lack({"category": high}, category=low) is None
    assert lack({"category": low}, category=high) == lack({"category": high}) == Lack.CATEGORY


def test_a_failed_group_must_pass_as_one():
    failed = {"together": list("abcd")}
    assert lack(None, group("ab"), group("abcxyz"), **failed) == Lack.GROUP
    assert lack(None, group("abcd", probe=True), **failed) == Lack.GROUP
    assert lack(None, group("abcde"), **failed) is None
    assert lack({"excused": {"d"}}, group("abc"), **failed) is None


def test_a_path_must_be_crossed():
    assert lack({"crossings": {"spine": [group()]}}, group(), across="leaf") == Lack.PATH
    assert lack({"crossings": {"leaf": [group()]}}, group(), across="leaf") is None
    assert lack(None, group(over_network=False), over_network=True) == Lack.PATH


def test_a_slow_node_is_held_to_the_earlier_peers_in_the_same_kind_of_group():
    pairs = Limit(kind="median", metric=BUS, value=300, probe=True)
    assert lack(None, group(speed=900), group(speed=210, probe=True), limits=[pairs]) == Lack.SPEED
    assert lack(None, group(speed=200), group(speed=380, probe=True), limits=[pairs]) is None
    assert lack(None, group(speed=900), limits=[pairs]) == Lack.PATH


def test_a_revised_floor_clears_and_a_threshold_that_displaces_it_does_not():
    missed = {"limits": [Limit(kind="floor", metric=BUS, value=300)]}
    lax = {"criteria": {THRESHOLD: "value >= 1"}}
    assert lack(None, group(speed=280, floored=True), **missed) is None
    assert lack(None, group(speed=280), **missed) == Lack.SPEED
    assert lack(lax, group(speed=280), **missed) == Lack.SPEED
    assert lack(lax, group(speed=310), **missed) is None
    slow_nics = {"criteria": {"nicGbps": "100"}}
    assert lack(slow_nics, group(speed=280, floored=True), **missed) == Lack.SPEED
