"""nvcre's own programs, really run: with PyTorch on the CPU, and a stand-in for nvidia-smi."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nvcre.checks import CHECKS
from sandbox import tools
from sandbox.real.stand_ins import nvidia_smi
from tests.checks.rails_pods import installed, run_pods
from tests.cli.support import nvcre
from tests.judge import hardware
from tests.judge.hardware import judged, named

PROGRAMS = Path(__file__).parents[2] / "nvcre" / "checks"
PLANTED = """
import os, runpy, sys, time, torch

gpu, calls = None, 0
say = os.write

def listening(descriptor, data):
    global gpu
    if b'"start"' in data:
        gpu = int(data.split()[2].strip(b","))
    return say(descriptor, data)

def plant(name, at, fault):
    real = getattr(torch, name)
    def faulty(*args, out, **options):
        global calls
        real(*args, out=out, **options)
        calls += gpu == 1
        if gpu == 1 and at in (calls, "every"):
            fault(out)
        return out
    setattr(torch, name, faulty)

def flip(out):
    out.view(torch.uint8).view(-1)[1000] ^= 1

def die(out):
    raise RuntimeError("CUDA error: an illegal memory access was encountered")

os.write = listening
{}
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def burn(planted="", patience=120):
    script = ["-c", PLANTED.format(planted)] if planted else []
    sizes = ["--size=32", "--chunk=65536", f"--patience={patience}"]
    command = [tools.pytorch() / "bin/python", *script, PROGRAMS / "burn_in/burn_in.py", *sizes]
    command += ["--gpus=3", "--seconds=1", "--device=cpu"]
    beside = os.pathsep.join(str(file.parent) for file in CHECKS["burn-in"].files)
    env = os.environ | {"PYTHONPATH": beside}
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    assert not done.stderr
    return done.stdout, judged(done.stdout, done.returncode, ranks_per_node=3)


def shapes(text):
    records = map(json.loads, re.findall("NVCRE_BURN (.*)", text))
    return {record["test"]: record.keys() - {"name", "uuid", "sms"} for record in records}


def test_the_burn_in_measures_every_process_and_certifies_no_gpu():
    text, result = burn()

    assert (result.verdict, result.reason, named(result)) == ("Incomplete", "NotAGPU", {})
    assert [len(values) for values in result.devices.values()] == [3] * 5
    assert min(result.metrics.values()) > 0
    assert len({part.facts["digest"] for part in result.parts}) == 1
    assert shapes(text) == shapes(hardware.burn_in())


@pytest.mark.parametrize(
    ("planted", "said"),
    [
        ("plant('mm', 25, flip)", "1 wrong value in repeats of one matrix multiplication"),
        ("plant('mm', 'every', flip)", "its product differs from its siblings'"),
        (
            "plant('_scaled_mm', 25, flip)",
            "1 wrong value in repeats of one FP8 matrix multiplication",
        ),
        ("plant('_scaled_mm', 'every', flip)", "its product differs from its siblings'"),
        ("plant('bitwise_xor', 2, flip)", "1 wrong value in its memory"),
    ],
)
def test_one_planted_wrong_bit_is_caught(planted, said):
    _, result = burn(planted)

    assert (named(result), result.parts[1].message) == ({("gpu", 1): "WrongValues"}, said)


def test_a_pytorch_without_fp8_still_burns_and_says_what_it_left_out():
    _, result = burn("del torch._scaled_mm")

    assert (result.reason, "fp8TFLOPS" in result.metrics) == ("NotAGPU", False)
    assert "FP8 products" in [each.what for each in result.not_checked]


def test_the_others_finish_when_one_dies():
    text, result = burn("plant('mm', 3, die)")

    assert named(result) == {("gpu", 1): "GPUError"}
    assert text.count('"end"') == 2


def test_the_others_finish_when_one_hangs():
    _, result = burn("plant('mm', 25, lambda _: time.sleep(600))", patience=8)

    assert named(result) == {("gpu", 1): "GPUError"}


def take_inventory(folder, *flags):
    for file in CHECKS["inventory"].files:
        shutil.copy(file, folder)
    command = [sys.executable, "-IS", folder / "inventory.py", f"--root={folder}", *flags]
    environment = {"PATH": f"{folder}{os.pathsep}/nonexistent", "NVCRE_KERNEL_LOG": os.devnull}
    return subprocess.check_output(command, env=environment, text=True)


def install(folder, body):
    (folder / "nvidia-smi").write_text(f"#!{sys.executable}\n{body}")
    (folder / "nvidia-smi").chmod(0o755)


def test_the_inventory_reads_the_driver_and_the_kernels_files(tmp_path):
    install(tmp_path, Path(nvidia_smi.__file__).read_text())
    files = dict(re.findall(r"(mlx5_[01]/.*?):(.*)", hardware.inventory()))
    nics = tmp_path / "sys/class/infiniband"
    files |= {"mlx5_9/ports/1/state": "1: DOWN", "mlx5_9/device/physfn": ""}
    for path, value in files.items():
        (nics / path).parent.mkdir(parents=True, exist_ok=True)
        (nics / path).write_text(f"{value}\n")

    result = judged(take_inventory(tmp_path), ranks_per_node=4)

    assert result.verdict == "Passed"
    alone = re.sub("NVCRE_KERNEL.*\n", "", hardware.inventory(nics=2))
    assert result.parts[4:] == judged(alone).parts[8:]
    assert "the kernel log" in [each.what for each in result.not_checked]
    assert [part.facts["nvlinks"] for part in result.parts[:4]] == ["18"] * 4


def test_the_inventory_keeps_other_peoples_processes_out(tmp_path):
    install(tmp_path, "print('<gpu><processes>\\n<name>payroll</name></processes></gpu>')")

    assert "<gpu></gpu>" in take_inventory(tmp_path)


def test_the_inventory_keeps_only_the_inforom_warning_of_the_plain_table(tmp_path):
    table = "print('| payroll |\\nWARNING: infoROM is corrupted at gpu 0000:2A:00.0')"
    stand_in = Path(nvidia_smi.__file__).read_text()
    install(tmp_path, f"import sys\nif not sys.argv[1:]: {table}; sys.exit(14)\n{stand_in}")

    text = take_inventory(tmp_path)

    assert "payroll" not in text
    assert ["infoROM" in str(gpu.warnings) for gpu in judged(text).parts] == [0, 1, 0, 0]


def test_the_inventory_outlasts_a_hung_or_missing_nvidia_smi(tmp_path):
    assert judged(take_inventory(tmp_path)).reason == "CommandNotFound"
    install(tmp_path, "import time; time.sleep(60)")
    assert judged(take_inventory(tmp_path, "--patience=0.2")).reason == "DriverHung"


def send_over(tmp_path, *interfaces):
    """Both ends of the test of rails, on this machine's loopback interface."""
    flags = [f"--interface={each}" for each in interfaces]
    (code, log), (other, _) = run_pods(tmp_path, ["0:0-1"] * 2, {}, *flags)
    assert (code, other) == (0, 0)
    (tmp_path / "log").write_text(log)
    return json.loads(nvcre("judge", "rails", tmp_path / "log", "-o", "json").stdout)


def test_a_rail_is_measured_both_ways_with_its_data_checked(tmp_path):
    result = send_over(tmp_path)
    assert (result["verdict"], result["unused"]) == ("Passed", "the GPUs")
    assert len(result["devices"]["railGbps"]) == 2 and result["metrics"]["railGbps"] > 0


def test_a_dead_rail_is_a_figure_and_the_others_are_still_measured(tmp_path):
    result = send_over(tmp_path, "absent0")
    assert result["reason"] == "LinkDown"
    assert {part["id"] for part in result["parts"] if "reason" in part} == {"absent0"}
    assert sorted(map(bool, result["devices"]["railGbps"])) == [False, False, True, True]


def test_no_harmless_warning_of_a_rail_hides_a_later_one(tmp_path):
    program = (
        "import runpy, sys; keep = runpy.run_path(sys.argv[1])['worth_keeping'];"
        "print(*keep(sys.stdin.read().splitlines()), sep='\\n')"
    )
    lines = [f"a:1:1 [0] x.cc:1 NCCL WARN harmless {'x' * n} {n}" for n in range(50)]
    lines += ["a:1:1 [0] x.cc:9 NCCL WARN NET/IB : mlx5_3:1 Got async event: port error(10)"] * 3
    command = [tools.pytorch() / "bin/python", "-c", program, installed(tmp_path)]

    kept = subprocess.check_output(command, input="\n".join(lines), text=True, cwd=tmp_path)

    assert (kept.count("port error"), kept.count("harmless")) == (1, 9)
