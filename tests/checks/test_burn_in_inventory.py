"""The burn-in finds all that the inventory finds, so `quick` needs no inventory of its own."""

import base64
import json
import os
import subprocess
import zlib
from pathlib import Path

import pytest

from nvcre.api.result import Expectation
from nvcre.checks import burn_in as check
from nvcre.checks.burn_in.reader import BurnInReader
from nvcre.judge import message
from nvcre.report.merge import Terms, merge
from sandbox import names
from tests.checks.stand_ins import planned
from tests.cli.support import nvcre
from tests.judge.hardware import burn_in, inventory, judged, named, with_element
from tests.report.fleet import certify, machines

PLAN_LINE = 'NVCRE_BURN {"test": "plan", "gpus": 8, "seconds": 60}\n'
HUNG = "NVCRE_INVENTORY\nNVCRE_HUNG `nvidia-smi -q -x` gave no answer in 90 s\n"


def assert_holds_all_of(both, alone):
    read = {(each.kind, each.index): each for each in both.parts or ()}
    for each in alone.parts or ():
        own = read[each.kind, each.index]
        assert (own.id, own.reason) == (each.id, each.reason)
        # A node with 32 NICs has no room for the facts that only a ticket for a NIC needs.
        is_crowded = len(read) > 32 and each.kind == "nic" and not each.reason
        lost = {key for key, _ in each.facts.items() - own.facts.items()}
        lost |= set() if own.serial == each.serial else {"serial"}
        spared = {"guid", "slot", "errors", "farEnd"}
        spared |= {"serial", "busId", "pcieGBps"} if both.verdict == "Failed" else set()
        assert lost <= (spared if is_crowded else set())
        assert set(own.warnings) >= set(each.warnings)
    assert set(both.not_checked or ()) >= set(alone.not_checked or ())
    assert (both.machine, both.reason, both.fault) == (alone.machine, alone.reason, alone.fault)


@pytest.mark.parametrize("nics", [0, 8, 16, 32])
@pytest.mark.parametrize(
    "fault",
    [
        *(None, "ecc", "nvlink-down:2", "dead-nic:1", "xid:3", "app-xid", "pcie-errors:2"),
        *("bad-memory", "hang"),
    ],
)
def test_it_reads_and_blames_what_the_inventory_does(fault, nics):
    host = {"fault": fault, "nics": nics}

    assert_holds_all_of(judged(burn_in(**host)), judged(inventory(**host)))


@pytest.mark.parametrize(
    "error",
    [
        "RuntimeError: CUDA error: invalid device ordinal",
        "RuntimeError: No CUDA GPUs are available",
        "RuntimeError: something else",
    ],
)
@pytest.mark.parametrize(
    "first",
    [
        inventory(gpus=7),
        inventory(fault="ecc"),
        HUNG,
        "NVCRE_INVENTORY\nUnable to determine the device handle for GPU0000:18:00.0: Unknown Error",
        "NVCRE_INVENTORY\nFailed to initialize NVML: Driver/library version mismatch",
        "NVCRE_INVENTORY\nNVIDIA-SMI has failed because it couldn't communicate with the NVIDIA "
        "driver.",
        with_element(inventory(), [4], "mig_mode/current_mig", "Enabled"),
    ],
    ids=["missing", "ecc", "hung", "lost", "mismatch", "no-driver", "mig"],
)
def test_a_node_that_cannot_be_loaded_fails_for_what_its_inventory_shows(first, error):
    death = f"NVCRE_BURN {json.dumps({'gpu': None, 'test': 'error', 'error': error})}\n"

    alone = judged(f"{first}\n", ranks_per_node=8)
    both = judged(f"{PLAN_LINE}{first}\n{death}", 1, ranks_per_node=8)

    assert alone.verdict == "Failed"
    assert_holds_all_of(both, alone)


def test_a_gpu_that_gets_no_load_is_still_examined():
    lines = burn_in(fault="ecc").replace('"gpus": 8', '"gpus": 7').splitlines(keepends=True)
    text = "".join(each for each in lines if '"gpu": 7' not in each and '"peer": 7' not in each)

    assert named(judged(text, ranks_per_node=7)) == {("gpu", 7): "GPUError"}


def test_a_hung_driver_ends_the_test_once_that_inventory_has_been_read():
    now = [1000.0]
    reader = BurnInReader(Expectation(tool="burn-in"), in_pod=True, clock=lambda: now[0])
    for line in (PLAN_LINE + HUNG).splitlines():
        reader.feed(line)

    assert reader.early_failure() is None
    now[0] += 3
    reader.stopped = reader.early_failure()
    assert reader.result().reason == reader.stopped.reason == "DriverHung"


def test_a_hung_driver_does_not_stop_the_shell_of_nvidias_image(tmp_path):
    (smi := tmp_path / "nvidia-smi").write_text("#!/bin/sh\nexec sleep 5\n")
    smi.chmod(0o700)
    (recipe,) = (each.recipe for each in planned(*machines(1), "burn-in").categories)
    start = Path(check.__file__).with_name(Path(recipe.process.env["BASH_ENV"]).name)
    trace = tmp_path / "trace"
    env = {"PATH": f"{tmp_path}:{os.defpath}", "BASH_ENV": str(start)}

    done = subprocess.run(
        ["sh", "-c", f"bash -xc 'echo started' 2>{trace}"],
        env=env | {"NVCRE_DRIVER_SECONDS": "0.2"},
        stdout=subprocess.PIPE,
        stdin=subprocess.DEVNULL,
        timeout=3,
    )

    assert start in check.CHECK.files and done.stdout == b"started\n"
    assert "read -r" in trace.read_text() and "bash.bashrc" not in trace.read_text()


def test_the_message_of_an_earlier_judge_is_still_read():
    values = base64.b64encode(zlib.compress(b'{"metrics":{"gemmTFLOPS":700}}')).decode()
    text = json.dumps({"verdict": "Passed", "reason": "Passed", "version": 1, "figures": values})

    assert message.decode(text).metrics == {"gemmTFLOPS": 700}


def with_slow_ports():
    fleet = machines(6)
    fleet[0][2]["metadata"]["labels"][names.NIC_GBPS] = "200"
    return fleet


def test_a_node_is_compared_with_the_others():
    report, _ = certify(with_slow_ports(), "burn-in")

    assert [node.result[0] for node in report.nodes] == list("PPFPPP")
    assert {(part.kind, part.reason) for part in report.parts} == {("nic", "NICsMissing")}


@pytest.mark.parametrize("fleet", [with_slow_ports, lambda: machines(6, {2: "xid:3"})])
def test_quick_clears_the_finding_of_an_inventory_only_after_the_repair(fleet):
    first, _ = certify(fleet(), "inventory", name="first")
    nodes, networks = fleet()
    alone, _ = certify((nodes[2:3], networks), "burn-in", name="alone", day=1)
    mended, _ = certify(machines(6), profile="quick", day=2)

    assert "hardware/inventory" not in [each.name for each in mended.categories]
    assert (first.verdict, merge([first, alone]).verdict) == ("Failed", "Failed")
    assert merge([first, mended], Terms(now=mended.start_time)).verdict == "Passed"


@pytest.mark.parametrize(("flags", "inventories"), [((), 0), (("--beside-jobs",), 1)])
def test_quick_has_an_inventory_of_its_own_only_to_look_beside_jobs(flags, inventories):
    shown = nvcre("render", "--profile", "quick", "-o", "manifest", *flags).stdout

    assert (shown.count("variant: inventory"), shown.count("variant: burn-in")) == (inventories, 1)


def test_gpus_that_never_started_are_not_said_to_lack_peer_access():
    unread = judged(burn_in(fault="hang"), 1, ranks_per_node=8).not_checked or ()

    assert "copies between GPUs" not in [each.what for each in unread]
