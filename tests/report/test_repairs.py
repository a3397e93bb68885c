"""One cause is one finding, and one rerun clears a repair, though no label names the switches."""

import re

import pytest
from pydantic import ValidationError

from bench.played import START
from nvcre.api.certification import CategoryEntry
from nvcre.cli import rerun_plan
from nvcre.controller.model.nodes import Node
from nvcre.report import tickets
from nvcre.report.merge import Terms, merge
from nvcre.report.terminal import expand_hostlist
from sandbox.names import SWITCH
from tests.report.fleet import certify, machines
from tests.report.test_whole import shown

LEAF = dict.fromkeys(range(4), "slow-nic:2")
UPLINK = dict.fromkeys(range(4, 8), "uplink:5")
CONGESTED = dict.fromkeys(range(8, 12), "congested:1")
NODES = 17


def named(numbers):
    return {f"n-{number:04}" for number in numbers}


def on_leaves(faults):
    """Returns a fleet with four nodes on each switch, by a label that only the sandbox reads."""
    nodes, networks = machines(NODES, faults)
    for at, node in enumerate(nodes):
        node["metadata"]["labels"][SWITCH] = f"s{at // 4}"
    return nodes, networks


def first_run(faults):
    return certify(on_leaves(faults), "rails")[0]


def rerun(reports, faults, chosen=(), **change):
    """Returns the reports with that of their rerun, on a fleet that now has these faults."""
    fleet = on_leaves(faults)
    cluster = {node.name: node for node in map(Node.of, fleet[0])}
    spec = rerun_plan.plan(merged(reports), cluster, (), "again", chosen).manifest["spec"]
    day = len(reports)
    return [*reports, certify(fleet, "rails", name=f"again-{day}", day=day, **spec | change)[0]]


def merged(reports):
    return merge(reports, Terms(START))


def uncleared(reports):
    return set(rerun_plan.uncleared(merged(reports)))


def test_a_repaired_uplink_is_cleared_while_another_switch_is_still_faulty():
    reports = [first_run(LEAF | UPLINK | CONGESTED)]
    assert uncleared(reports) == named(range(12))

    reports = rerun(reports, CONGESTED)
    assert uncleared(reports) == named(CONGESTED)
    assert [fault.rail for fault in merged(reports).fabric_faults] == [1]

    assert merged(rerun(reports, {})).verdict == "Passed"


def test_a_rerun_runs_every_pair_that_the_findings_of_several_runs_need():
    reports = rerun([first_run(CONGESTED)], CONGESTED, sorted(named([8, 9])))
    pairs = {tuple(each.demand.together) for each in merged(reports).sign_off.findings}
    assert sum("n-0008" in pair for pair in pairs) > 1

    assert uncleared(rerun(reports, CONGESTED)) == named(CONGESTED)
    assert merged(rerun(reports, {})).verdict == "Passed"


def test_passes_behind_the_uplink_do_not_clear_it_and_the_note_names_the_pair():
    inside = {"nodeNames": sorted(named(UPLINK))}
    reports = rerun([first_run(UPLINK)], UPLINK, target=inside)

    assert reports[1].verdict == "Passed"
    assert uncleared(reports) == named(UPLINK)
    (pair,) = (f.demand.together for f in merged(reports).sign_off.findings if "n-0004" in f.nodes)
    assert f"takes one group of {pair[0]} and {pair[1]}." in shown(merged(reports))


def test_an_open_uplink_explains_the_nics_that_a_smaller_rerun_suspects():
    reports = rerun([first_run(CONGESTED)], CONGESTED, sorted(named([8, 9])))
    assert {(part.node, part.index) for part in reports[1].parts} == {("n-0008", 1), ("n-0009", 1)}

    both = merged(reports)
    assert not both.parts
    assert "the uplinks are slow" in shown(both)
    assert "NIC 1" not in shown(both) + tickets.render(both)


def test_the_retest_on_an_uplinks_ticket_clears_it():
    reports = [first_run(UPLINK)]
    (nodes,) = re.findall(r"--node-names '(.*)'", tickets.render(merged(reports)))

    assert merged(rerun(reports, {}, expand_hostlist(nodes))).verdict == "Passed"


def test_a_nic_that_was_repaired_behind_a_bad_uplink_is_not_sent_for_repair_blindly():
    reports = rerun([first_run(UPLINK | {5: "uplink:5,slow-nic:1"})], UPLINK)
    note = "was tested again in again-1, which blamed only a switch"

    assert merged(reports).counts.failed == 1
    assert f"n-0005: {note}" in shown(merged(reports))
    assert f"The node {note}" in tickets.render(merged(reports))

    still_slow = rerun(reports, UPLINK | {5: "uplink:5,slow-nic:1"})
    assert note not in shown(merged(still_slow))
    assert merged(rerun(reports, {})).verdict == "Passed"


def test_a_rerun_that_leaves_out_many_partners_warns_once():
    cluster = {node.name: node for node in map(Node.of, on_leaves({})[0])}
    whole = merged([first_run(UPLINK)])

    (warning,) = rerun_plan.plan(
        whole, cluster, named(range(8, NODES)) | named(range(4)), "a"
    ).warnings

    assert "n-[0004-0007] will stay uncleared" in warning


def test_only_the_rails_may_have_a_node_in_two_groups():
    entry = {"domain": "communication", "variant": "rails", "nodeGroups": [["a", "b"], ["a", "c"]]}
    assert CategoryEntry.model_validate(entry).node_groups == entry["nodeGroups"]
    for change in ({"variant": "nccl-all-reduce"}, {"nodeGroups": [["a", "a"]]}):
        with pytest.raises(ValidationError, match="a is listed twice"):
            CategoryEntry.model_validate(entry | change)
