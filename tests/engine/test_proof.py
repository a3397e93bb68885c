"""Whole runs, from the pods' arguments through the stand-ins and the judge to the verdict."""

import pytest

from nvcre.api.result import Expectation, Outcome, Result, Unread
from nvcre.checks import group_result
from nvcre.judge import message
from sandbox import fleets
from tests.checks.stand_ins import certify, cluster, with_ends

FLAP = "NCCL WARN NET/IB : mlx5_3:1 Got non-fatal async event: port error(10)"


def states(ledger):
    return "".join(node.result[0] for node in ledger.results)


@pytest.mark.parametrize("fleet", [n for n, each in fleets.known().items() if not each.mixed_with])
def test_every_healthy_fleet_passes_acceptance_with_every_speed_judged(fleet):
    profile = "quick" if "mi300x" in fleet else "acceptance"  # AMD's GPUs have no training test.
    phase, _ = certify(*cluster(fleet, 2), profile=profile)

    assert (phase.verdict, phase.message) == ("Passed", "2 nodes passed every category.")


@pytest.mark.parametrize(
    "product", ["NVIDIA L40S", "NVIDIA H100 PCIe", "NVIDIA H200 NVL", "NVIDIA GH200 480GB"]
)
def test_other_gpus_pass_quick_with_every_speed_judged(product):
    phase, _ = certify(*cluster("onprem-h100", 2, product), profile="quick")

    assert (phase.verdict, phase.message) == ("Passed", "2 nodes passed every category.")


def test_nodes_without_rdma_pass_over_tcp():
    phase, _ = certify(*cluster("onprem-h100", 2, devices={}), profile="acceptance", mlnxPerNode=0)

    assert (phase.verdict, phase.message) == ("Passed", "2 nodes passed every category.")


@pytest.mark.parametrize(
    ("variant", "product", "advice", "supplied"),
    [
        ("rails", None, "set nicGbps", {"nicGbps": 400}),
        ("nccl-all-reduce", None, "set nicGbps", {"nicGbps": 400}),
        ("burn-in", "NVIDIA X900", "add a Gpu to a site catalog", {"speedFloors": "Off"}),
        (
            "nemotron5-8b",
            "NVIDIA X900",
            "set a threshold",
            {"thresholds": {"avgTFLOPsPerGPU": "value > 20"}},
        ),
    ],
)
def test_a_speed_without_a_limit_leaves_its_nodes_untested_until_one_is_supplied(
    variant, product, advice, supplied
):
    def without_rates(output, group):
        if variant == "rails":
            return with_ends(output, gbps=0)
        return [[line.replace("=400@", "=@") for line in lines] for lines in output]

    nodes = cluster("onprem-h100", 4, product)
    phase, ledger = certify(*nodes, variant, edit=without_rates)

    assert (phase.verdict, states(ledger)) == ("Incomplete", "UUUU")
    assert {node.reason for node in ledger.results} == {"NoSpeedLimit"}
    assert advice in phase.message and advice in ledger.results[0].message
    assert ledger.assessments[0].metrics
    assert certify(*nodes, variant, edit=without_rates, **supplied)[0].verdict == "Passed"


def test_peers_still_name_a_slow_nic_where_no_limit_is_known():
    def edit(output, group):
        slow = with_ends(output, [5], speed=150) if "n-0002" in group else output
        return with_ends(slow, gbps=0)

    phase, ledger = certify(*cluster("onprem-h100", 6), "rails", edit=edit)

    assert (phase.verdict, states(ledger)) == ("Failed", "UUFUUU")


def test_a_missing_measurement_leaves_only_its_node_untested():
    def edit(output, group):
        return [[ln for ln in output[0] if group != ["n-0001"] or '"peer"' not in ln]]

    phase, ledger = certify(*cluster("onprem-h100", 3), "burn-in", edit=edit)

    assert (phase.verdict, states(ledger)) == ("Incomplete", "PUP")
    assert "no copy from GPU 0 to 1" in phase.message and "Run the test again" in phase.message


@pytest.mark.parametrize("times", [1, 9])
def test_a_port_that_flaps_is_named_even_if_it_then_holds(times):
    left = [FLAP] * times

    def edit(output, group):
        if "n-0002" in group and left:
            return with_ends(output, [3], [group.index("n-0002")], warning=left.pop())
        return output

    _, ledger = certify(*cluster("onprem-h100", 6), "rails", edit=edit)

    assert states(ledger) == "PPFPPP"
    assert [each.part.name for each in ledger.assessments[0].findings] == ["NIC 3, mlx5_3:1"]


def test_a_fabric_that_trained_low_everywhere_blames_no_node_and_passes_none():
    phase, ledger = certify(*cluster("onprem-h100", 8), "rails", host={"nic_gbps": 10})

    assert phase.verdict != "Passed" and set(states(ledger)) <= {"U", "S"}


@pytest.mark.parametrize("tool", ["command", "rails", "training"])
def test_what_any_pod_could_not_read_reaches_the_groups_result(tool):
    plain = Result(verdict=Outcome.PASSED, reason="Passed")
    remarks = {"not_checked": [Unread(what="x", why="y")], "reduced_links": ["PCIe x8"]}
    wordy = plain.model_copy(update=remarks | {"message": "m" * 2000, "versions": {"v": "1" * 999}})

    result = group_result(
        [plain, message.decode(message.encode(wordy)), plain], Expectation(tool=tool)
    )

    assert (result.not_checked, result.reduced_links) == tuple(remarks.values())
