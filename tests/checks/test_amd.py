"""AMD's GPUs: amd-smi, RCCL, RVS and the kernel log, from single logs up to whole runs."""

import io
import json
import re
import shutil
import subprocess
import sys

import pytest

from nvcre.api.result import Expectation
from nvcre.checks import CHECKS, judge_log
from nvcre.engine import criteria
from nvcre.judge.reasons import REASONS
from nvcre.judge.symptoms import judge_error
from nvcre.judge.wording import for_vendor
from nvcre.report import tickets
from sandbox import names
from sandbox.real.stand_ins.nvidia_smi import Gpus
from sandbox.workloads import amd
from sandbox.workloads.job import Host, Job
from tests.checks import stand_ins
from tests.cli.machine import Machine, words
from tests.cli.support import nvcre
from tests.controller.admission import shapes
from tests.judge import hardware
from tests.judge.hardware import named
from tests.report.fleet import certify

MI300X = "AMD Instinct MI300X"
GPUS = Gpus(MI300X, 8, "machine")
OF_NVIDIA = re.compile(r"nvidia-|NVIDIA|NVLink|NVSwitch|NVRM|Xid|DCGM|CUDA|\bMIG\b|Fabric Manager")
ALL = range(8)


def answers(*changes):
    """Each change is a command, some GPUs, a path and its new value."""
    found = json.loads(json.dumps(amd.answers(GPUS)))
    for command, gpus, path, value in changes:
        *parents, last = path.split("/")
        for gpu in gpus:
            within = found[command][gpu]
            for parent in parents:
                within = within.setdefault(parent, {})
            within[last] = value
    return found


def inventory(*changes, rocm=7):
    return "".join(f"{amd.printed(c, each, rocm)}\n" for c, each in answers(*changes).items())


def in_pod(*texts):
    text = "".join(f"NVCRE_INVENTORY\n{each}" for each in texts)
    return hardware.judged(text, vendor="amd", nics=0, ranks_per_node=8)


def saved(tool, text, **expected):
    return judge_log(io.BytesIO(text.encode()), Expectation(tool=tool, **expected))[0]


def unread(result):
    return {each.what for each in result.not_checked or ()}


@pytest.mark.parametrize("rocm", [6, 7])
def test_both_shapes_of_json_give_each_gpus_identity_and_links(rocm):
    text = inventory(rocm=rocm)

    for result in in_pod(text), saved("inventory", text, ranks_per_node=8):
        gpu = result.parts[3]
        assert (result.reason, result.versions) == ("Passed", {"driver": "6.16.6"})
        assert (gpu.id, gpu.serial) == (amd.uuid_of(GPUS, 3), GPUS.identity(3)[1])
        facts = {"pcieGen": "5", "pcieWidth": "16", "xgmiLinks": "7", "powerLimitW": "750"}
        assert gpu.facts.items() >= facts.items()
        assert not any("amd-smi" in each.why for each in result.not_checked or ())


@pytest.mark.parametrize(
    ("command", "path", "value", "reason"),
    [
        ("metric", "ecc/total_uncorrectable_count", 1, "GPUError"),
        ("metric", "ecc/total_deferred_count", 4, "GPUError"),
        ("metric", "xgmi_err", "AMDSMI_XGMI_STATUS_MULTIPLE_ERRORS", "GPUError"),
        ("metric", "pcie/width", 8, "LinkDegraded"),
        ("metric", "pcie/speed", {"value": 2.5, "unit": "GT/s"}, "LinkDegraded"),
        ("xgmi", "link_status", [*"UUDUUUUX"], "LinkDegraded"),
        ("xgmi", "link_status", [*"UUXUUUUX"], "LinkDegraded"),
        ("static", "limit", {"max_power": "750 W", "socket_power": "300 W"}, "PowerLimited"),
        ("static", "partition/compute_partition", "CPX", "GPUPartitioned"),
        ("list", "partition_id", 1, "GPUPartitioned"),
    ],
)
def test_a_faulty_gpu_is_named_in_amds_words(command, path, value, reason):
    result = in_pod(inventory((command, [5], path, value)))

    assert named(result) == {("gpu", 5): reason}
    assert not OF_NVIDIA.search(result.model_dump_json())


def test_a_gpu_that_lost_all_its_links_is_blamed_and_not_their_far_ends():
    one_down = ("xgmi", ALL, "link_status", [*"UUDUUUUX"])
    result = in_pod(inventory(one_down, ("xgmi", [2], "link_status", [*"DDDDDDDX"])))

    assert named(result) == {("gpu", 2): "LinkDegraded"}
    assert result.parts[0].warnings == ["its xGMI link to GPU 2 is down"]


@pytest.mark.parametrize(
    ("command", "path", "what"),
    [
        ("metric", "ecc", "ECC errors"),
        ("metric", "pcie", "the PCIe link"),
        ("xgmi", "link_status", "xGMI links"),
    ],
)
def test_a_value_that_is_not_known_is_never_taken_as_good(command, path, what):
    of_all, of_one = (in_pod(inventory((command, gpus, path, "N/A"))) for gpus in (ALL, [6]))

    assert (of_all.reason, what in unread(of_all)) == ("Passed", True)
    assert (of_one.reason, "GPU 6" in of_one.message) == ("Unproven", True)


def test_gpus_of_which_nothing_is_known_do_not_pass():
    places = ("metric", "ecc"), ("metric", "pcie"), ("xgmi", "link_status")

    assert in_pod(inventory(*((c, ALL, path, "N/A") for c, path in places))).reason == "Unproven"


@pytest.mark.parametrize("odd", ["N/A", None, [], {}, {"value": "N/A"}, -1, 1e400, [[1]], "\x00"])
def test_no_value_of_any_field_raises(odd):
    def paths(within, above=""):
        for key, value in within.items():
            yield above + key
            yield from paths(value, f"{above}{key}/") if isinstance(value, dict) else ()

    for command, gpus in answers().items():
        for path in paths(gpus[0]):
            changed = answers((command, [0], path, odd))
            text = "\n".join(json.dumps(each[:2]) for each in changed.values())
            assert saved("inventory", text).parts


def test_cut_json_and_missing_gpus_do_not_pass():
    text = inventory()
    seven = "".join(f"{amd.printed(c, each[:7])}\n" for c, each in answers().items())

    assert in_pod(text[: text.rindex('"bdf"')]).reason == "OutputTruncated"
    assert in_pod(seven).message == "amd-smi sees 7 of 8 GPUs."
    no_driver = in_pod("ERROR:root:Driver not loaded (amdgpu not found in modules)\n")
    assert no_driver.reason == "DriverUnavailable"
    assert no_driver.remedy.startswith("Run amd-smi on the node")


def test_a_later_inventory_in_one_file_cannot_hide_a_fault():
    text = inventory(("metric", [1], "ecc/total_uncorrectable_count", 3)) + inventory()

    assert named(saved("inventory", text)) == {("gpu", 1): "GPUError"}


def test_throttling_counts_only_if_it_rose_under_load():
    before, after = (inventory(("metric", [4], "throttle/prochot_accumulated", n)) for n in (9, 70))

    assert in_pod(before, before).reason == "Passed"
    assert named(in_pod(before, after)) == {("gpu", 4): "GPUThrottled"}


def test_the_text_of_amd_smi_is_read_too():
    text = "GPU: 0\n    ECC:\n        TOTAL_UNCORRECTABLE_COUNT: 0\n"
    text += "GPU: 1\n    ECC:\n        TOTAL_UNCORRECTABLE_COUNT: 7\n"
    text += "XGMI LINK STATUS:\nGPU0   0000:11:00.0  U  D  X\nGPU1   0000:2f:00.0  U  U  X\n"

    assert named(saved("inventory", text)) == {("gpu", 0): "LinkDegraded", ("gpu", 1): "GPUError"}


def install_amd_smi(folder, found):
    for command, answer in found.items():
        (folder / command).write_text(amd.printed(command, answer))
    script = '#!/bin/sh\n[ "$2" = --json ] && exec /bin/cat "${0%/*}/$1"\n'
    (folder / "amd-smi").write_text(script)
    (folder / "amd-smi").chmod(0o755)


def test_the_program_asks_amd_smi_and_leaves_out_the_bulk(tmp_path):
    for file in CHECKS["inventory"].files:
        shutil.copy(file, tmp_path)
    install_amd_smi(tmp_path, answers(("static", ALL, "cache_info", [{"cache": 0}])))
    command = [sys.executable, "-IS", tmp_path / "inventory.py", f"--root={tmp_path}"]
    env = {"PATH": str(tmp_path), "NVCRE_KERNEL_LOG": "/dev/null"}

    text = subprocess.check_output([*command, "--vendor=amd"], env=env, text=True)

    assert hardware.judged(text, nics=0).parts == in_pod(inventory()).parts
    assert "cache_info" not in text


ON_ROCM = """
import runpy, sys, types
from argparse import Namespace

torch = sys.modules["torch"] = types.ModuleType("torch")
buses, torch.Tensor, torch.dtype = [0x3C, 0x18, 0x2A], object, object
torch.device = type("device", (Namespace,), {})
torch.device.__init__ = lambda self, type, index: vars(self).update(type=type, index=index)
torch.float8_e4m3fn, torch.float8_e4m3fnuz = "fn", "fnuz"
torch.version = Namespace(hip="7.1")
card = lambda device: Namespace(
    pci_domain_id=0, pci_bus_id=buses[device.index], pci_device_id=0, gcnArchName=sys.argv[1]
)
torch.cuda = Namespace(device_count=lambda: 3, get_device_properties=card)
program = Namespace(**runpy.run_path("burn_in.py"))
options = Namespace(device="cuda", amd=program.read_host.amd_gpus())
for device in (program.device_of(options, gpu) for gpu in range(3)):
    print(device.index, program.uuid_of(options, device), program.fp8_of(device))
"""


@pytest.mark.parametrize(("target", "fp8"), [("gfx942:sramecc+", "fnuz"), ("gfx950", "fn")])
def test_the_burn_in_numbers_gpus_as_amd_smi_does_and_not_as_hip_does(tmp_path, target, fp8):
    for file in CHECKS["burn-in"].files:
        shutil.copy(file, tmp_path)
    install_amd_smi(tmp_path, answers())

    command, env = [sys.executable, "-c", ON_ROCM, target], {"PATH": str(tmp_path)}
    lines = subprocess.check_output(command, env=env, cwd=tmp_path, text=True).splitlines()

    assert lines == [f"{hip} {amd.uuid_of(GPUS, gpu)} {fp8}" for gpu, hip in enumerate([1, 2, 0])]


@pytest.fixture
def machine(tmp_path):
    made = Machine(tmp_path)
    (made.bin / "nvidia-smi").unlink()
    install_amd_smi(made.bin, answers())
    made.install("torch-python", (made.bin / "torch-python").read_text().replace("cuda", "rocm"))
    return made.burns(hardware.burn_in(product=MI300X, machine="machine"))


def test_check_passes_a_machine_and_names_a_slow_gpu(machine):
    healthy, slow = machine.check(), machine.slowed(0.7, [3]).check()

    assert (healthy.exit_code, "PASSED 1 MI300X node" in words(healthy)) == (0, True)
    assert (slow.exit_code, f"GPU 3, serial {GPUS.identity(3)[1]}" in words(slow)) == (1, True)
    assert not OF_NVIDIA.search(healthy.output + slow.output)


def test_check_refuses_gpus_that_are_busy_hidden_or_partitioned(machine):
    hidden = machine.check(ROCR_VISIBLE_DEVICES="0,1")
    install_amd_smi(machine.bin, answers(("list", [1], "partition_id", 1)))
    split = machine.check()
    install_amd_smi(machine.bin, answers(("metric", [2], "mem_usage/used_vram/value", 90_000)))
    busy, look = machine.check(), machine.report("--beside-jobs")

    assert [each.exit_code for each in (hidden, split, busy)] == [4, 4, 4]
    assert "ROCR_VISIBLE_DEVICES allows 2" in words(hidden)
    assert "GPU 1 is partitioned" in words(split) and "GPU 2 is in use" in words(busy)
    assert look["nodes"][0]["reason"] == "NoFaultSeen"


def test_check_asks_for_rocms_pytorch(machine):
    machine.install("torch-python", "#!/bin/sh\necho NVCRE_TORCH cuda\n")

    done = machine.check()

    assert (done.exit_code, "whl/rocm" in done.stdout.splitlines()[-1]) == (3, True)


def fleet(count=2, faults=()):
    nodes, networks = stand_ins.cluster("onprem-mi300x", count)
    for number, fault in dict(faults).items():
        nodes[number]["metadata"].setdefault("annotations", {})[names.FAULT] = fault
    return nodes, networks


def rccl(variant, count):
    nodes, networks = fleet(count)
    recipe = stand_ins.planned(nodes, networks, variant).categories[0].recipe
    return stand_ins.GroupRun.of(recipe, nodes)


def edited(run, old, new):
    return run.judged([[line.replace(old, new) for line in run.output()[0]]])


def test_rccl_is_held_to_a_floor_even_if_it_names_no_gpu():
    run = rccl("nccl-loopback-nvswitch", 1)
    result, slow = run.judged(run.output()), run.judged(run.output(pace=0.7))

    assert "Instinct" not in str(run.output()) and "-N" not in run.recipe.process.argv
    assert (result.reason, result.floor.basis) == ("Passed", "xGMI of MI300X")
    assert result.versions.keys() == {"rccl", "hip", "rocm", "rccl-tests"}
    assert slow.reason == "ThresholdViolated"
    assert edited(run, "P2P/IPC", "SHM/direct/direct").reason == "XGMIUnused"


def test_pollaras_network_is_rdma_and_rccls_advice_is_no_cause():
    run = rccl("nccl-all-reduce", 2)
    (lines,) = run.output()
    anp = [re.sub(r"(network |NET/)IB(?! :)", r"\1RCCL-ANP", line) for line in lines]
    anp.insert(3, "n-0000:7:7 [0] net_ib.cc:1 NCCL WARN ANP plugin loaded successfully")
    died = [*anp[:40], "n-0000: Test HIP failure common.cu:9 'no ROCm-capable device is detected'"]

    passed, failed = run.judged([anp]), run.judged([died])

    assert (passed.reason, passed.transport) == ("Passed", "RCCL-ANP")
    assert (failed.reason, "WARN" in failed.message) == ("GPUsNotVisible", False)
    assert "/dev/kfd" in failed.remedy


def test_a_table_with_rccls_extra_columns_is_read_and_judged():
    (lines,) = rccl("nccl-loopback-nvswitch", 1).output()
    text = re.sub(r"(?m)(device .*\]).*", rf"\1 {MI300X}", "\n".join(lines) + "\n")
    text = re.sub(r"(?m)(#wrong)$", r"\1  algo  proto  nchannels", text)
    text = re.sub(r"(?m)(float .*)$", r"\1  RING  SIMPLE  56", text)

    said = nvcre("judge", "nccl", "-", input=text).stdout

    assert said.startswith("Passed") and "from xGMI of MI300X" in said


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        ("RuntimeError: No HIP GPUs are available", "GPUsNotVisible"),
        ("HW Exception by GPU node-4 (Agent handle: 0x55) reason :GPU Hang", "KernelFailed"),
        ("Memory access fault by GPU node-2 on address 0x7f. Reason: Unknown.", "KernelFailed"),
        ("hipErrorNoBinaryForGpu: Unable to find code object", "DriverMismatch"),
    ],
)
def test_hips_errors_have_their_reasons(error, reason):
    assert judge_error(error, "").reason == reason


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("{2}socket: 3, die: 1, 2 new uncorrectable hardware errors detected in umc", "RASError"),
        ("amdgpu: 0 uncorrectable hardware errors detected in umc block", "Passed"),
        ("amdgpu: 12 correctable hardware errors detected in umc block", "Passed"),
        ("amdgpu: Fatal error during GPU init", "RASError"),
        ("amdgpu: GPU reset begin!", "GPUNeedsReset"),
        ("amdgpu: [gfxhub0] retry page fault (src_id:0 ring:0 vmid:3)", "Passed"),
    ],
)
def test_amdgpus_lines_in_the_kernel_log(line, reason):
    result = saved("kernel", f"[  812.000001] amdgpu 0000:2f:00.0: {line}\n")

    assert (result.reason, bool(named(result))) == (reason, reason != "Passed")
    assert not OF_NVIDIA.search(result.model_dump_json())


def rvs(level=4, fault=None, gpus=8, pace=1):
    host = Host("node", MI300X, gpus, True, fault=fault)
    output = amd.rvs(Job(["rvs", "-r", str(level)], {}, [host], pace=pace))
    assert output.exit_code == 0
    return "\n".join(output.lines) + "\n"


def of_rvs(text, level=4):
    return saved("rvs", text, dcgm_level=level, ranks_per_node=8)


def test_rvs_passes_by_its_table_and_names_a_gpu_by_its_pci_address():
    slow = of_rvs(rvs(fault="slow-gpu:2"))

    assert [of_rvs(rvs(level), level).reason for level in (2, 3, 4)] == ["Passed"] * 3
    assert named(slow) == {("gpu", 2): "SlowGPU"}
    assert slow.parts[0].facts == {"busId": amd.address_of(2)}


def test_rvs_without_a_target_still_has_its_gpus_compared():
    text = rvs(fault="slow-gpu:6").replace(": 552000", ": 0").replace("FALSE", "TRUE")

    result = of_rvs(text.replace("FAIL", "PASS"))

    assert named(result) == {("gpu", 6): "SlowGPU"}
    assert unread(result) == {"the speed of compute-bf16-trig"}


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (rvs().replace("PASS", "FAIL", 1), "DiagnosticError"),
        (rvs(fault="corrupt-gpu:1"), "WrongValues"),
        (rvs(pace=0.5), "ThresholdViolated"),
        (rvs(gpus=6), "GPUsUntested"),
        (re.sub(".*pass: TRUE\n", "", rvs(), count=1), "GPUsUntested"),
        (rvs(level=3), "TestsSkipped"),
        (rvs().partition("+==")[0], "OutputTruncated"),
        (rvs().rpartition("+--")[0], "OutputTruncated"),
        (rvs(fault="slow-gpu:2") + rvs(), "SlowGPU"),
        ("RVS-ERROR [CLI] No test levels support for the detected GPU !\n", "DiagnosticError"),
        ("", "NoOutput"),
    ],
    ids=range(11),
)
def test_rvs_does_not_pass_by_exiting_with_0(text, reason):
    result = of_rvs(text)

    assert (result.reason, OF_NVIDIA.search(result.model_dump_json())) == (reason, None)


def test_no_remedy_that_amd_can_get_names_nvidias_tools():
    never = {"MIGEnabled", "FabricManagerNotReady", "NVLinkError", "NVLinkUnused"}
    remedies = {name: for_vendor(each.remedy or "", "amd") for name, each in REASONS.items()}

    assert {name for name, text in remedies.items() if OF_NVIDIA.search(text)} == never


@pytest.mark.parametrize(("profile", "level"), [("acceptance", 4), ("smoke", 2)])
def test_a_profile_runs_rvs_in_place_of_dcgm_and_no_image_of_nvidias(profile, level):
    listed = shapes.CATALOG.profiles[profile].wire()["spec"]["categories"]
    entries = [each for each in listed if each["domain"] != "training"]

    phase, ledger = stand_ins.certify(*fleet(), profile=profile, categories=entries)
    recipes = [each.recipe for each in ledger.plan.categories]

    assert phase.verdict == "Passed"
    assert f"diagnostics/rvs-level{level}" in [each.category for each in recipes]
    assert not any("nvcr.io" in each.image for each in recipes)
    assert criteria.includes(f"diagnostics/rvs-level{level}", "diagnostics/dcgm-level2")


def test_training_is_refused_up_front_or_left_out_of_a_profile():
    listed = shapes.CATALOG.profiles["acceptance"].wire()["spec"]["categories"]
    entries = [each | {"whereApplicable": True} for each in listed]

    of_profile = shapes.plan(fleet()[0], profile="acceptance", categories=entries)

    assert not of_profile.preflight.refusals
    assert "cannot run on AMD GPUs" in of_profile.plan.model_dump_json()
    assert "cannot run on AMD GPUs" in shapes.refused(fleet()[0], "nemotron5-8b")[1]


def test_tickets_name_each_part_in_amds_words():
    faults = {0: "slow-gpu:3", 1: "ecc", 2: "xid:4", 3: "nvlink-down:6", 4: "corrupt-gpu:1"}

    report, _ = certify(fleet(12, faults | {5: "slow-nic:5"}), profile="quick")

    subjects = {each.subject.rpartition("-")[2] for each in tickets.of_report(report)}
    assert subjects == {"gpu3", "gpu7", "gpu4", "gpu6", "gpu1", "nic5"}
    assert "kernel messages from amdgpu" in tickets.render(report)
    assert not OF_NVIDIA.search(tickets.render(report))


def test_a_lower_xgmi_rate_than_the_other_gpus_is_a_warning():
    def rate(gpus, gbps):
        return "xgmi", gpus, "link_metrics/bit_rate", {"value": gbps, "unit": "Gb/s"}

    result = in_pod(inventory(rate(ALL, 32), rate([3], 16)))

    warned = {part.index: part.warnings for part in result.parts if part.warnings}
    assert warned == {3: ["its xGMI links run at 16 Gb/s, and other GPUs' at 32"]}


def test_rvs_is_not_believed_against_its_own_figures():
    halved = re.sub(r"(?<=GFLOPS )\d+(?=\S* Target)", lambda at: str(int(at[0]) // 2), rvs())

    assert of_rvs(halved).reason == "ThresholdViolated"


def test_a_failed_action_of_rvs_does_not_quote_a_border_of_its_table():
    result = of_rvs(rvs().replace("PASS", "FAIL", 1))

    assert "named no GPU" in result.message and "+=" not in result.message
