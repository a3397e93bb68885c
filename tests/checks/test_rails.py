"""How the judge finds and words the faults of a pair's rails."""

import json

import pytest

from nvcre.judge import message
from sandbox.names import FAULT, SWITCH
from tests.checks.stand_ins import GroupRun, certify, cluster, planned, with_ends
from tests.judge.logs import saved
from tests.judge.test_cli import judge


def judged(*speeds):
    """Judges a pair whose rails have ports of 400 Gb/s, and carry these speeds."""
    records = [{"test": "plan", "rails": len(speeds), "device": "cpu"}]
    for rail, speed in enumerate(speeds):
        end = {"id": f"eth{rail}", "state": "up", "gbps": 400, "speed": speed}
        records.append({"test": "rail", "rail": rail, "ends": [end, end]})
    log = "".join(f"NVCRE_RAIL {json.dumps(record)}\n" for record in records)
    return saved("rails", log, speed_floors=True, part_shares={"railGbps": 0.5})


@pytest.mark.parametrize(
    ("speeds", "place"),
    [
        ((380, 100, 380), "rail 1"),
        ((100, 380, 100), "rails 0, 2"),
        ((100, 100, 100), "all 3 rails"),
        ((150, 100, 380), "rail 0: 150 Gb/s, under the floor of 200; rail 1"),
    ],
)
def test_rails_with_the_same_fault_are_named_together(speeds, place):
    result = judged(*speeds)

    assert result.message == f"On {place}: 100 Gb/s, under the floor of 200."
    assert [nic.index for nic in result.parts if nic.reason and nic.rank == 0] == [
        rail for rail, speed in enumerate(speeds) if speed < 200
    ]


def pair(product=None, **options):
    nodes, networks = cluster("onprem-h100", 2, product)
    return GroupRun.of(planned(nodes, networks, "rails", **options).categories[0].recipe, nodes)


def faulty(result):
    return {(nic.rank, nic.index): nic.reason for nic in result.parts if nic.reason}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (
            {"warning": "NCCL WARN NET/IB : mlx5_3:1 Got non-fatal async event: port error(10)"},
            {(1, 3): "LinkDown"},
        ),
        (
            {"warning": "NCCL WARN NET/IB: Got completion from peer 192.0.2.1 with status=12"},
            {(0, 3): "NetworkError", (1, 3): "NetworkError"},
        ),
        ({"warning": "NCCL WARN NET/IB : mlx5_3:1 GID table changed"}, {}),
        ({"stall": 20}, {(0, 3): "WorkloadStalled", (1, 3): "WorkloadStalled"}),
        ({"stall": 0.3}, {}),
    ],
)
def test_warnings_and_stalls_count_though_the_speed_is_normal(change, expected):
    test = pair()

    assert faulty(test.judged(with_ends(test.output(), [3], [1], **change))) == expected


def test_ports_that_trained_low_at_both_ends_do_not_lower_their_floor():
    test = pair()

    def at(gbps, rails=range(8), test=test):
        return test.judged(with_ends(test.output(), rails, gbps=gbps, speed=0.96 * gbps))

    assert (at(100).verdict, at(100).reduced_links) == ("Passed", ["100 Gb/s ports"])
    assert at(10).message.endswith("as the ports run at 10 Gb/s and not 100.")
    assert faulty(at(100, [5])).keys() == {(0, 5), (1, 5)}
    assert at(10, test=pair(nicGbps=10)).verdict == "Passed"
    assert at(10, test=pair("NVIDIA L40S")).verdict == "Failed"


def test_a_rail_whose_ports_give_no_rate_is_not_proven():
    test = pair()
    unknown, crawling = (with_ends(test.output(), gbps=0, speed=speed) for speed in (380, 1))

    assert test.judged(unknown).reason == "NoSpeedLimit"
    assert pair(nicGbps=400).judged(unknown).verdict == "Passed"
    assert "Speed was not judged" in judge("rails", "\n".join(unknown[0])).stdout
    assert judge("rails", "\n".join(crawling[0])).exit_code == 1


def test_a_rail_need_not_be_faster_than_its_gpus_pcie_link():
    test = pair("NVIDIA L40S")

    assert test.judged(with_ends(test.output(), speed=200)).verdict == "Passed"
    assert test.judged(with_ends(test.output(), speed=100)).verdict == "Failed"


def test_a_narrow_slot_lowers_the_floor_only_if_every_gpu_has_one():
    test = pair("NVIDIA L40S")
    wide = with_ends(test.output(), lanes=16, gts=16, speed=200)

    def narrow(rails, lanes=8, speed=100):
        return test.judged(with_ends(wide, rails, lanes=lanes, speed=speed))

    assert narrow(range(8)).verdict == "Passed"
    assert faulty(narrow([5])).keys() == {(0, 5), (1, 5)}
    assert narrow(range(8), lanes=1, speed=13).verdict == "Failed"


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({"loaded": None}, "Incomplete"),
        ({"latency": None}, "Incomplete"),
        ({"loaded": None, "hung": True}, "Failed"),
        ({"loaded": None, "error": "its process exited with -6"}, "Failed"),
    ],
)
def test_a_rail_that_did_not_finish_the_full_load_does_not_pass(change, verdict):
    test = pair()

    assert test.judged(with_ends(test.output(), [3], [1], **change)).verdict == verdict


def test_the_speed_under_load_and_the_latency_can_have_thresholds():
    test = pair(
        thresholds={"railLoadedGbps": "value > 300", "railLatencyMicroseconds": "value < 20"}
    )

    assert test.judged(test.output()).verdict == "Passed"
    for change in {"loaded": 200}, {"latency": 25}, {"speed": 100}:
        assert faulty(test.judged(with_ends(test.output(), [2], **change))).keys() == {
            (0, 2),
            (1, 2),
        }


def test_every_figure_of_32_rails_fits_in_a_termination_message():
    nodes, networks = cluster("onprem-h100", 2)
    test = GroupRun.of(planned(nodes, networks, "rails").categories[0].recipe, nodes, nics=32)

    result = test.judged(test.output())

    assert (result.verdict, len(result.parts), bool(result.progress)) == ("Passed", 64, True)
    assert [len(values) for values in result.devices.values()] == [64] * 3
    assert len(message.encode(result).encode()) <= 2000


def with_shared_device(count, down):
    """Certifies nodes whose plan counts no NICs. `down` gives a node's ports without a link."""
    nodes, networks = cluster("aks-h200-shared", count)
    place = {node["metadata"]["name"]: at for at, node in enumerate(nodes)}

    def unplugged(output, group):
        for rank, name in enumerate(group):
            rails = down(place[name])
            output = with_ends(output, rails, speed=None, loaded=None, latency=None)
            output = with_ends(output, rails, [rank], state="down", gbps=0)
        return output

    _, ledger = certify(nodes, networks, "rails", edit=unplugged)
    return "".join(node.result[0] for node in ledger.results), ledger


def test_ports_that_no_node_has_cabled_are_left_out_and_listed():
    states, ledger = with_shared_device(4, lambda node: [1, 3, 5, 7])

    assert states == "PPPP" and len(ledger.rounds(0)) == 1
    (unread,) = ledger.rounds(0)[0].groups[0].result.not_checked
    assert "unplugged" in unread.what and "mlx5_1:1" in unread.what
    speeds = ledger.results[0].devices["communication/rails"]["railGbps"]
    assert list(map(bool, speeds)) == [True, False] * 4


def test_one_node_with_a_further_cable_fails_no_other():
    assert with_shared_device(6, lambda node: [1, 3, 5, 7][node == 2 :])[0] == "PPPPPP"


def test_a_port_that_is_down_fails_where_its_peers_have_it_up():
    """The first two nodes are partners, so their pair alone takes the port for a spare one."""
    states, ledger = with_shared_device(6, lambda node: [1, 3, 5, 7, *[2] * (node < 2)])

    assert states == "FFPPPP"
    assert [(f.part.index, f.symptom) for f in ledger.assessments[0].findings] == [
        (2, "LinkDown")
    ] * 2


def test_the_one_port_of_a_gpu_is_not_spare_though_it_is_down_everywhere():
    assert "P" not in with_shared_device(2, lambda node: [6])[0]


def test_a_switch_that_is_congested_only_under_full_load_is_named_by_quick():
    nodes, networks = cluster("onprem-h100", 12)
    for at, node in enumerate(nodes):
        node["metadata"]["labels"][SWITCH] = f"s{at // 4}"
        node["metadata"]["annotations"] = {FAULT: "congested:5"} if at // 4 == 1 else {}

    _, ledger = certify(nodes, networks, profile="quick")

    (finding,) = [
        each for found in ledger.assessments.values() for each in found.findings if each.part
    ]
    assert (finding.part.kind, finding.part.index) == ("uplinks", 5)
    assert finding.message.startswith("under full load, the uplinks are slow: 35")
    assert "".join(node.result[0] for node in ledger.results) == "PPPPSSSSPPPP"
