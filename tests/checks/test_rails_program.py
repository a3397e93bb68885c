"""The program of the rails, with real PyTorch on the CPU, and with made-up trees of sysfs."""

import json
import subprocess

import pytest

from nvcre.judge import message
from sandbox import tools
from tests.checks.rails_pods import installed, judged, run_pods
from tests.judge.logs import saved

UNDER_LOAD = """
import os, torch.distributed as dist

gather = dist.all_gather_into_tensor

def faulty(both, own):
    gather(both, own)
    {}

dist.all_gather_into_tensor = faulty
"""
ROUND = ["0:0-1/1:3-0/2:0-2", "0:0-1/1:1-2/2:3-1", "0:2-3/1:1-2/2:0-2", "0:2-3/1:3-0/2:3-1"]
"""The schedules of four pods, in which each meets every other."""
CHOICE = """
import json, runpy, sys
from argparse import Namespace
from pathlib import Path

sys.path.insert(0, str(Path(sys.argv[1]).parent))
program, found = runpy.run_path(sys.argv[1]), {}
for root in Path(sys.argv[2]).iterdir():
    gpus = [f"{root}/sys/devices/gpu{n}" for n in range(8)]
    ports = program["own_ports"](Namespace(root=root, interface=[]), gpus)
    rails = program["for_compute"](program["matched"](ports, ports), 0, len(gpus))
    found[root.name] = [port.id for port, _ in rails]
ends = [program["Port"](gpu=gpu) for gpu in (0, 0, 1, 1)]
found["waves"] = program["waves"](dict(enumerate(zip(ends, ends))), True)
found["links"] = [program["pcie_link"](f"{sys.argv[2]}/{name}") for name in ("spare", "bare")]
print(json.dumps(found))
"""
CX6, CX4 = "MT4123", "MT4117"
MACHINES = {
    "spare": [(CX6, 200, 0), (CX6, 200, 0), (CX4, 25, 0)],
    "bare": [("", 200, 0), ("", 200, 0), ("", 25, 0)],
    "trained-low": [(CX6, 200), (CX6, 10), (CX6, 0), (CX4, 0)],
}
"""Each card's model, and then the rate of each of its ports. A port of 0 is down."""


def with_fault(folder, fault):
    """Returns the second end's output, and its result, when that end's full load has a fault."""
    _, (code, log) = run_pods(folder, ["0:0-1"] * 2, {1: UNDER_LOAD.format(fault)})
    assert code == 0
    return log, saved("rails", log)


def reasons(pods, schedules):
    """Returns each pod's reasons, in the order of its pairs."""
    results = (judged(log, code, rank, schedules[rank]) for rank, (code, log) in pods.items())
    return [[each.reason for each in own.values()] for _, own in results]


def test_the_full_load_and_the_latency_are_measured_at_both_ends(tmp_path):
    _, result = with_fault(tmp_path, "pass")

    assert result.verdict == "Passed" and result.progress.started_at > tmp_path.stat().st_mtime
    for key in "railLoadedGbps", "railLatencyMicroseconds":
        assert len(result.devices[key]) == 2 and min(result.devices[key]) > 0


def test_a_wrong_bit_that_arrives_only_under_full_load_is_caught(tmp_path):
    assert with_fault(tmp_path, "both[7] ^= 1")[1].reason == "WrongValues"


def test_what_a_dying_rail_prints_counts_against_that_rail_alone(tmp_path):
    words = "NET/IB : mlx5_3:1 Got async event: port error(10)"

    log, result = with_fault(tmp_path, f"os.write(2, b'{words}\\n'); os._exit(9)")

    assert [line.startswith("NVCRE_RAIL") for line in log.splitlines() if words in line] == [True]
    assert result.verdict == "Failed" and result.devices["railGbps"][0] > 0


def test_three_nodes_take_turns_and_each_keeps_its_process(tmp_path):
    schedules = ["0:0-1/1:2-0", "0:0-1/2:1-2", "1:2-0/2:1-2"]
    note = UNDER_LOAD.format(f"open(f'{tmp_path}/{{os.getpid()}}.pid', 'w').close()")

    pods = run_pods(tmp_path, schedules, dict.fromkeys(range(3), note))

    summaries, results = zip(
        *(judged(log, code, r, schedules[r]) for r, (code, log) in enumerate(pods)), strict=True
    )
    assert [message.exit_code(each) for each in summaries] == [0, 0, 0]
    assert results[0][1].devices == results[2][1].devices != results[0][0].devices
    assert len(list(tmp_path.glob("*.pid"))) == 3
    assert saved("rails", pods[0][1]).message.endswith("All runs passed.")


def test_a_rail_whose_process_died_works_with_the_next_partner(tmp_path):
    schedules = ["0:0-1/1:0-1"] * 2
    once = f"os.path.exists('{tmp_path}/died') or (os.mkdir('{tmp_path}/died'), os._exit(9))"

    pods = run_pods(tmp_path, schedules, {1: UNDER_LOAD.format(once)})

    assert reasons(dict(enumerate(pods)), schedules) == [["NetworkError", "Passed"]] * 2


def test_a_node_that_dies_costs_only_its_own_pairs(tmp_path):
    pods = run_pods(tmp_path, ROUND, {3: UNDER_LOAD.format("os.killpg(0, 11)")})

    assert reasons(dict(enumerate(pods)), ROUND) == [
        ["Passed", "Interrupted", "Passed"],
        ["Passed", "Passed", "Interrupted"],
        ["Interrupted", "Passed", "Passed"],
        ["WorkloadFailed", "OutputTruncated", "OutputTruncated"],
    ]


def test_a_node_that_freezes_costs_only_its_own_pairs(tmp_path):
    freeze = {3: UNDER_LOAD.format("os.killpg(0, 19)")}

    pods = run_pods(tmp_path, ROUND, freeze, "--patience=5", awaited=3)

    assert reasons(dict(enumerate(pods)), ROUND) == [
        ["Passed", "WorkloadStalled", "Passed"],
        ["Passed", "Passed", "WorkloadStalled"],
        ["WorkloadStalled", "Passed", "Passed"],
    ]


def test_a_node_that_never_starts_counts_against_nobody(tmp_path):
    schedules = ["0:0-2/1:0-1", "1:0-1"]

    pods = run_pods(tmp_path, schedules, {}, "--wait=15")

    assert reasons(dict(enumerate(pods)), schedules) == [["Interrupted", "Passed"], ["Passed"]]


def write(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(f"{text}\n")


@pytest.fixture(scope="module")
def chosen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("machines")
    for name, cards in MACHINES.items():
        root = folder / name
        ports = [
            (f"0000:{slot + 16:x}:00.{function}", model, gbps)
            for slot, (model, *rates) in enumerate(cards)
            for function, gbps in enumerate(rates)
        ]
        for number, (address, model, gbps) in enumerate(ports):
            card, device = (
                root / "sys/devices" / address,
                root / f"sys/class/infiniband/mlx5_{number}",
            )
            for each in (card / "infiniband_verbs", root / "dev/infiniband"):
                write(each, **{f"uverbs{number}": ""})
            write(device, hca_type=model)
            state = "4: ACTIVE" if gbps else "1: DOWN"
            write(device / "ports/1", state=state, rate=f"{gbps or 10} Gb/sec (4X)")
            (device / "device").symlink_to(card)
    write(folder / "spare", current_link_width=8, current_link_speed="16.0 GT/s PCIe")
    write(folder / "bare", current_link_width=8, current_link_speed="Unknown")
    program = installed(tmp_path_factory.mktemp("scripts"))
    command = [tools.pytorch() / "bin/python", "-c", CHOICE, program, folder]
    return json.loads(subprocess.check_output(command, env={}))


@pytest.mark.parametrize("machine", ["spare", "bare"])
def test_a_card_for_management_is_no_rail(chosen, machine):
    assert chosen[machine] == [f"mlx5_{n}:1" for n in range(4)]


def test_a_card_for_compute_stays_a_rail_when_it_is_slow_or_down(chosen):
    assert chosen["trained-low"] == [f"mlx5_{n}:1" for n in range(3)]


def test_rails_that_share_a_gpu_are_loaded_one_after_the_other(chosen):
    assert chosen["waves"] == [[0, 2], [1, 3]]


def test_a_gpus_link_is_reported_only_where_the_kernel_knows_it(chosen):
    assert chosen["links"] == [{"lanes": 8, "gts": 16}, {}]
