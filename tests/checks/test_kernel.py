"""The kernel log and the error counters: saved, read from a made-up sysfs, and in whole runs."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from click.testing import CliRunner

from nvcre.checks import CHECKS
from nvcre.cli.main import main
from nvcre.judge import message
from sandbox import names
from tests.catalog.support import CATALOG, recipe
from tests.checks.stand_ins import GroupRun, certify, cluster, planned
from tests.judge import hardware
from tests.judge.hardware import judged, named
from tests.judge.logs import in_pod

GPU, NIC, DISK = "0000:18:00.0", "0000:19:00.0", "0000:41:00.0"
XID = "NVRM: Xid (PCI:0000:18:00): {}, pid=77, name=payroll, details"
SXID = "nvidia-nvswitch1: SXid (PCI:0000:06:00.0): {}, Link 4 broke"
AER = "pcieport {}: PCIe Bus Error: severity={}, type=Transaction Layer, (Receiver ID)"
DPC = "pcieport 0000:00:01.0: DPC: "
BOOT = "Linux version 6.8.0"
MLX5 = f"mlx5_core {NIC}"


def saved(*lines, stamp="[  12.000000] "):
    text = "".join(f"{stamp}{line}\n" for line in lines)
    done = CliRunner().invoke(main, ["judge", "kernel", "-", "-o", "json"], input=text)
    result = json.loads(done.stdout)
    assert done.exit_code == (result["verdict"] != "Passed")
    return result


def outcome(result):
    """Returns the reason, the failed parts, and whether there is a warning."""
    parts = result.get("parts", ())
    failed = [each["id"] for each in parts if "reason" in each]
    return result["reason"], failed, any(each.get("warnings") for each in parts)


@pytest.mark.parametrize(
    ("line", "reason", "part"),
    [
        *((XID.format(code), "XidError", "0000:18:00") for code in (48, 79, 95, 143)),
        (XID.format("145, RLW Fatal XC0"), "XidError", "0000:18:00"),
        (XID.format(120), "GPUNeedsReset", "0000:18:00"),
        (
            XID.format("154, action changed from 0x0 (None) to 0x2 (Reboot)"),
            "GPUNeedsReset",
            "0000:18:00",
        ),
        ("NVRM: GPU 0000:18:00.0: GPU has fallen off the bus.", "XidError", "0000:18:00"),
        (SXID.format("20034, Fatal"), "NVSwitchError", None),
        (AER.format("0000:00:01.0", "Uncorrectable (Fatal)"), "PCIeError", None),
        ("{1}[Hardware Error]: event severity: fatal", "MachineError", None),
        (
            "EDAC MC0: 1 UE memory read error on P1 DIMM A1 (page:0x1)",
            "HostMemoryError",
            "P1 DIMM A1",
        ),
        ("I/O error, dev nvme1n1, sector 8 op 0x0:(READ)", "DiskError", "nvme1n1"),
        ("EXT4-fs (nvme0n1p2): Remounting filesystem read-only", "DiskError", "nvme0n1p2"),
        (f"{MLX5}: poll_health:819:(pid 0): device's health compromised", "NICError", NIC),
        (f"{MLX5}: poll_health:971:(pid 0): Fatal error 1 detected", "NICError", NIC),
        (f"{MLX5}: print_health_info:423:(pid 0): PCI slot is unavailable", "NICError", NIC),
        ("mce: Uncorrected hardware memory error in user-access at 1000", "MachineError", None),
        (
            "Memory failure: 0x1: Sending SIGBUS to payroll:7 due to hardware memory corruption",
            "MachineError",
            None,
        ),
        (f"{DPC}unmasked uncorrectable error detected", "PCIeError", None),
        (f"{DPC}containment event, status:0x9: unmasked uncorrectable error", "PCIeError", None),
    ],
)
def test_a_fault_in_a_saved_log_fails_its_part(line, reason, part):
    result = saved(line, line)

    assert outcome(result) == (reason, [part] if part else [], False)
    assert "payroll" not in json.dumps(result)


@pytest.mark.parametrize(
    "line",
    [
        *(XID.format(code) for code in (63, 94, 999, "145, RLW Nonfatal XC0")),
        SXID.format("12028, Non-fatal"),
        f"NVRM: GPU {GPU}: RmInitAdapter failed! (0x62:0x40:2404)",
        "NVRM: RmInitAdapter failed! (0x30:0xffff:660)",
        f"{MLX5}: poll_health:971:(pid 0): Fatal error 3 detected",
        f"{DPC}containment event, status:0x1f01 source:0x0000",
        AER.format("0000:00:01.0", "Corrected"),
        AER.format("0000:00:01.0", "Uncorrected (Non-Fatal)"),
        "EDAC MC0: 1 CE memory read error on DIMM_A1 (page:0x1)",
        "watchdog: BUG: soft lockup - CPU#3 stuck for 23s! [payroll:7]",
        "nfs: server payroll not responding, still trying",
    ],
)
def test_a_line_that_is_worth_a_note_passes_with_a_warning(line):
    result = saved(line)

    assert outcome(result) == ("Passed", [], True)
    assert "payroll" not in json.dumps(result)


@pytest.mark.parametrize(
    "line",
    [
        *(XID.format(code) for code in (13, 31, 43, 45, 100, 137)),
        XID.format("154, action changed from 0x1 (GPU Reset Required) to 0x0 (None)"),
        SXID.format("22013, Non-fatal"),
        SXID.format("20034, Severity 1"),
        f"{MLX5} ens1: Link down",
        f"{MLX5}: Detected insufficient power on the PCIe slot (27W).",
        "mce: [Hardware Error]: Machine check events logged",
        "I/O error, dev loop3, sector 0",
        "XFS (rbd0): log I/O error. Shutting down filesystem",
        "EDAC MC0: Giving out device to module skx_edac controller Skylake (INTERRUPT)",
    ],
)
def test_a_harmless_line_passes_in_silence(line):
    assert outcome(saved(line)) == ("Passed", [], False)


@pytest.mark.parametrize(
    "stamp",
    [
        "",
        "<4>[12.5] ",
        "4,9,12500000,-;",
        "[Sun Feb 23 16:24:18 2025] ",
        "Feb 23 03:28:16 a kernel: ",
    ],
)
def test_every_form_of_the_log_reads_the_same(stamp):
    assert outcome(saved(XID.format(79), stamp=stamp)) == ("XidError", ["0000:18:00"], False)


def test_a_line_that_a_program_wrote_to_the_log_counts_for_nothing():
    for stamp in "<12>[12.000000] ", "12,9,12500000,-;":
        assert outcome(saved(XID.format(79), stamp=stamp)) == ("Passed", [], False)


def test_a_lost_gpu_is_named_from_the_other_lines_of_its_record():
    lines = "NVRM: The NVIDIA GPU 0000:b3:00.0", "NVRM: (PCI ID: 1) has", "NVRM: fallen off the bus"

    assert outcome(saved(*lines))[1] == ["0000:b3:00"]
    assert outcome(saved("\\x0a".join(lines), stamp="4,9,1,-;"))[1] == ["0000:b3:00"]


def test_a_dying_gpu_is_one_finding_with_the_errors_that_it_causes():
    serial = f"NVRM: GPU at PCI:0000:18:00: GPU-{'1' * 36}", "NVRM: GPU Board Serial Number: 165"
    others = AER.format("0000:00:01.0", "Uncorrected (Fatal)"), SXID.format("20034, Fatal")
    result = saved(others[0], *serial, XID.format(79), XID.format(119), others[1])

    assert outcome(result) == ("XidError", ["0000:18:00"], True)
    assert result["message"].startswith("GPU 0000:18:00, serial 165: the kernel logged `Xid 79")
    assert "NVSwitch" not in result["message"]


def test_a_fault_before_the_last_reboot_is_only_a_warning():
    assert outcome(saved(XID.format(79), "Linux version 6.8.0")) == ("Passed", [], True)
    assert outcome(saved("Linux version 6.8.0", XID.format(79)))[0] == "XidError"


def entry(host, text, **more):
    return json.dumps({"MESSAGE": text, "_HOSTNAME": host, "_TRANSPORT": "kernel"} | more)


@pytest.mark.parametrize(
    "form",
    [
        "{}: [ 5.000000] {}".format,
        "{}: {}".format,
        "{}:[Sun Feb 23 16:24:18 2025] {}".format,
        "Dec 31 10:00:00 {} kernel: {}".format,
        "-- Boot 0a --\n2026-12-31T10:00:00+00:00 {} kernel: {}".format,
        "-------\n{}\n-------\n[ 5.000000] {}".format,
        entry,
    ],
)
def test_each_host_of_one_log_is_judged_by_itself(form):
    lines = form("gpu-1", BOOT), form("gpu-2", XID.format(79)), form("gpu-3", BOOT)
    result = saved(*lines, form("gpu-2", "NVRM: loading"), stamp="")

    assert (result["reason"], result["host"], len(result["runs"])) == ("XidError", "gpu-2", 3)
    assert "on gpu-2: GPU 0000:18:00: the kernel logged `Xid 79, details`" in result["message"]
    assert outcome(saved(*lines, form("gpu-2", BOOT), stamp="")) == ("Passed", [], True)


def test_a_host_whose_log_was_not_read_is_no_pass():
    lines = f"gpu-1: [ 0.000000] {BOOT}", "gpu-2: dmesg: read kernel buffer failed"

    assert saved(*lines, stamp="")["reason"] == "NoOutput"


def test_hosts_with_more_warned_gpus_do_not_fail_the_others():
    xid = "gpu-{0}: [ 1.000000] NVRM: Xid (PCI:0000:1{1}:00): 63, remapped"
    lines = (xid.format(gpus, gpu) for gpus in (3, 4) for gpu in range(gpus))

    assert outcome(saved(*lines, stamp="")) == ("Passed", [], True)


@pytest.mark.parametrize(
    "stamps",
    [
        [f"Dec {day} 10:00:00 a kernel: " for day in (28, 29, 30, 31)],
        [f"{day} 10:00:00 a kernel: " for day in ("Dec 30", "Dec 31", "Jan  1", "Jan  2")],
        [f"{month} 10 10:00:00 a kernel: " for month in ("Jan", "Feb", "Mar", "Apr")],
        [f"2026-12-0{day}T10:00:00+0100 a kernel: " for day in (1, 2, 3, 4)],
        [f"[Sun Feb 23 16:24:18 {year}] " for year in (2023, 2024, 2025, 2026)],
        [f"[ {seconds}.000000] " for seconds in (900, 0, 5, 70)],
    ],
)
@pytest.mark.parametrize("step", [1, -1])
def test_a_boot_clears_only_what_is_older_whichever_way_the_log_runs(stamps, step):
    def reason(*texts):
        lines = [stamp + text for stamp, text in zip(stamps, texts, strict=True)]
        return saved(*lines[::step], stamp="")["reason"]

    assert reason("usb", BOOT, "usb", XID.format(79)) == "XidError"
    if "900" not in stamps[0] or step == 1:
        assert reason(XID.format(79), BOOT, "usb", "usb") == "Passed"


def test_a_boot_in_an_older_file_that_is_joined_last_clears_nothing():
    lines = (20, "usb"), (21, XID.format(79)), (10, "usb"), (11, BOOT), (12, "usb")
    texts = (f"Dec {day} 10:00:00 a kernel: {text}" for day, text in lines)

    assert saved(*texts, stamp="")["reason"] == "XidError"


def test_the_journal_marks_a_boot_in_its_text_and_in_its_json():
    text = f"Dec 30 10:00:00 a kernel: {XID.format(79)}", "-- Boot 0a --"
    as_json = entry("a", XID.format(79), _BOOT_ID="1"), entry("a", "usb", _BOOT_ID="2")

    for lines in (*text, "Dec 31 10:00:00 a kernel: usb"), as_json:
        assert outcome(saved(*lines, stamp="")) == ("Passed", [], True)
    assert saved(entry(7, [-1]), '{"MESSAGE"', stamp="")["reason"] == "NoOutput"


def test_an_error_of_a_volume_over_fabrics_is_only_a_warning():
    volume, error = 'nvme nvme5: new ctrl: NQN "nqn.x", addr 192.0.2.1:4420', "I/O error, dev "

    assert outcome(saved(volume, f"{error}nvme5n1")) == ("Passed", [], True)
    assert outcome(saved(volume, f"{error}nvme51n1"))[:2] == ("DiskError", ["nvme51n1"])


def test_a_pcie_error_of_a_gpu_names_the_gpu_and_no_port():
    report = f"pcieport 0000:00:01.0: AER: Uncorrected (Fatal) error received: {GPU}"
    result = saved(report, AER.format(GPU, "Uncorrected (Fatal)").replace("pcieport", "nvidia"))

    assert outcome(result) == ("PCIeError", ["0000:18:00"], False)
    assert "port" not in result["message"]


def test_a_flood_of_warnings_hides_no_fault():
    flood = (f"EDAC MC0: 1 CE error on DIMM{n} (page:0x1)" for n in range(500))

    assert outcome(saved(*flood, XID.format(79)))[:2] == ("XidError", ["0000:18:00"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("aer_dev_fatal:TLP 0\naer_dev_fatal:TOTAL_ERR_FATAL 0", ("Passed", [], False)),
        (f"./{GPU}/aer_dev_fatal:TOTAL_ERR_FATAL 2", ("PCIeError", [], False)),
        ("/sys/devices/system/edac/mc/mc1/ue_count\n3", ("HostMemoryError", ["MC1"], False)),
        ("edac/mc/mc1/csrow0/ce_count:3", ("Passed", [], False)),
        ("mlx5_1/ports/1/counters/link_downed:255", ("Passed", [], True)),
        ("mlx5_1/ports/1/counters/excessive_buffer_overrun_errors:15", ("Passed", [], False)),
        ("", ("NoOutput", [], False)),
        ("dmesg: read kernel buffer failed: Operation not permitted", ("NoOutput", [], False)),
    ],
)
def test_saved_counters_are_judged_and_other_text_is_no_pass(text, expected):
    assert outcome(saved(text, stamp="")) == expected


def test_an_xid_in_another_tools_output_counts_by_its_class():
    for code, expected in (13, {}), (63, {}), (48, {("gpu", 0): "XidError"}):
        result = judged(f"{hardware.inventory()}{XID.format(code)}\n")
        assert (named(result), result.verdict == "Passed") == (expected, not expected)


class Machine:
    """A sysfs with a GPU and a NIC behind one PCIe switch, a disk, memory, and a kernel log."""

    SWITCH = "pci0000:15/0000:15:01.0/0000:16:00.0"
    ABOVE_GPU = f"{SWITCH}/0000:17:00.0"
    CARD = f"{SWITCH}/0000:17:01.0/{NIC}"
    COUNTERS = f"host/sys/devices/{CARD}/infiniband/mlx5_0/ports/1/counters"
    DIMM = "sys/devices/system/edac/mc/mc0/dimm3"

    def __init__(self, root):
        self.root = root
        for file in CHECKS["inventory"].files:
            shutil.copy(file, root)
        self.log("Linux version 6.8.0", at=0)
        disk = f"pci0000:40/{DISK}"
        for path in (self.SWITCH, self.ABOVE_GPU, f"{self.ABOVE_GPU}/{GPU}", self.CARD, disk):
            self.write(f"sys/devices/{path}/aer_dev_fatal", "TLP 0\nTOTAL_ERR_FATAL 0")
            self.write(f"sys/devices/{path}/current_link_speed", "32.0 GT/s PCIe")
            self.write(f"sys/devices/{path}/current_link_width", 16)
            link = root / "sys/bus/pci/devices" / path.rpartition("/")[2]
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(root / "sys/devices" / path)
        for path, value in {
            f"sys/devices/{self.ABOVE_GPU}/{GPU}/class": "0x030200",
            f"sys/devices/{self.ABOVE_GPU}/{GPU}/vendor": "0x10de",
            f"sys/devices/{self.CARD}/infiniband/mlx5_0/ports/1/state": "4: ACTIVE",
            f"sys/devices/{self.CARD}/vpd": "\x02PN\x04ABCDSN\x0cMT2330T01234RV",
            f"host/sys/devices/{self.CARD}/infiniband/mlx5_0/node_guid": "a088:c203:0012:3456",
            f"{self.COUNTERS}/link_downed": 3,
            f"sys/devices/{disk}/nvme/nvme1/serial": "S6KMNE0T",
            f"sys/devices/{disk}/nvme/nvme1/nvme0c1n1/size": 1,
            f"{self.DIMM}/dimm_label": "P1_DIMM_B2",
            f"{self.DIMM}/dimm_ue_count": 0,
            f"{self.DIMM}/../ue_count": 0,
            "sys/bus/pci/slots/7/address": NIC[:-2],
            "sys/class/dmi/id/product_serial": "7XK42",
            "sys/class/net/net1/carrier_down_count": 1,
        }.items():
            self.write(path, value)

    def write(self, path, value):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(f"{value}\n")

    def log(self, line, at):
        with (self.root / "log").open("a") as log:
            log.write(f"<4>[{at:.6f}] {line}\n")

    def read(self, *flags):
        """Runs the program on a machine that booted 100,000 seconds ago."""
        program = (
            "import runpy, time; time.monotonic = lambda: 1e5;"
            "runpy.run_path('read_host.py', run_name='__main__')"
        )
        command = [sys.executable, "-BSc", program, f"--root={self.root}", "--state=state", *flags]
        environment = {"NVCRE_KERNEL_LOG": "log", "PATH": str(self.root / "bin")}
        return subprocess.check_output(command, cwd=self.root, env=environment, text=True)

    def inventory(self):
        lines = hardware.inventory(gpus=1, nics=1).splitlines(keepends=True)
        text = "".join(line for line in lines if "NVCRE_KERNEL" not in line)
        return judged(text + self.read(), reads_host=True)

    def after_load(self):
        return in_pod("kernel", self.read("--load"), nodes=1, reads_host=True)


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_a_healthy_machine_passes_with_the_facts_that_a_ticket_needs(machine):
    machine.log("payroll[7]: segfault at 0", at=99_000)
    result = machine.inventory()
    gpu, nic = result.parts

    assert (result.verdict, result.not_checked) == ("Passed", None)
    assert (result.machine, gpu.facts["slot"]) == ({"serial": "7XK42"}, "1")
    expected = {"busId": NIC, "guid": "a088c20300123456", "slot": "7", "errors": "link_downed=3"}
    assert (nic.serial, nic.facts | expected) == ("MT2330T01234", nic.facts)
    assert "payroll" not in machine.read()


@pytest.mark.parametrize(
    ("tool", "answer"),
    [
        ("smpquery", "LocalPort:.......14\nNode Description:......leaf-9"),
        ("lldpctl", "lldp.ens7.chassis.name=leaf-9\nlldp.ens7.port.ifname=14"),
    ],
)
def test_a_nic_has_its_switch_port_where_a_tool_tells_it(machine, tool, answer):
    machine.write(f"host/sys/devices/{machine.CARD}/net/ens7/dev_port", 0)
    machine.write(f"bin/{tool}", f"#!/bin/sh\necho '{answer}'")
    (machine.root / "bin" / tool).chmod(0o755)

    assert machine.inventory().parts[1].facts["farEnd"] == "leaf-9 port 14"


def test_the_sandbox_prints_the_records_that_the_program_does(machine):
    def shapes(text):
        lines = (line for line in text.splitlines() if line.startswith("NVCRE_KERNEL"))
        records = (json.loads(line.partition(" ")[2]) for line in lines)
        return {record["kind"]: record.keys() for record in records if record["kind"] != "disk"}

    machine.log(XID.format(48), at=99_000)
    machine.write(f"{machine.DIMM}/dimm_ue_count", 1)
    machine.write(f"sys/devices/{machine.SWITCH}/aer_dev_fatal", 1)

    faults = "xid:0,bad-memory,pcie-errors:0"
    assert shapes(machine.read()) == shapes(hardware.inventory(fault=faults))


@pytest.mark.parametrize(
    ("code", "at", "reason", "warning"),
    [
        (48, 96_400, "XidError", ""),
        (48, 100, None, "1 day before the test"),
        (119, 96_400, None, "1 hour before the test"),
        (13, 99_999, None, ""),
    ],
)
def test_an_earlier_xid_counts_by_its_class_and_its_age(machine, code, at, reason, warning):
    machine.log(XID.format(code), at)
    gpu, _ = machine.inventory().parts

    assert (gpu.reason, bool(gpu.warnings)) == (reason, bool(warning))
    assert warning in "".join(gpu.warnings) and gpu.serial.startswith("165")


def test_a_reboot_clears_a_fault_of_the_log(machine):
    machine.log(XID.format(48), at=99_000)
    assert machine.inventory().reason == "XidError"

    machine.write("log", "<5>[0.000000] Linux version 6.8.0")
    assert machine.inventory().verdict == "Passed"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("I/O error, dev nvme0n1, sector 8", ["disk nvme1, serial S6KMNE0T"]),
        ("I/O error, dev nvme7n1, sector 8", []),
        ("XFS (dm-3): log I/O error. Shutting down filesystem", []),
        (AER.format("0000:17:01.0", "Uncorrected (Fatal)"), ["NIC 0, serial MT2330T01234"]),
        (AER.format("0000:99:01.0", "Uncorrected (Fatal)"), []),
    ],
)
def test_only_the_nodes_own_devices_fail_it(machine, line, expected):
    machine.log(line, at=99_000)
    result = machine.inventory()

    assert [each.part().name for each in result.parts if each.reason] == expected
    assert (result.verdict == "Passed") == (not expected)


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        (f"sys/devices/{Machine.ABOVE_GPU}/aer_dev_fatal", ("PCIeError", [("gpu", 0)])),
        (f"sys/devices/{Machine.SWITCH}/aer_dev_fatal", ("PCIeError", [])),
        (f"{Machine.DIMM}/dimm_ue_count", ("HostMemoryError", [("memory", 0)])),
        (f"{Machine.DIMM}/../ue_count", ("HostMemoryError", [("memory", 0)])),
    ],
)
def test_an_uncorrected_count_fails_the_smallest_part_that_explains_it(machine, file, expected):
    machine.write(file, 1)
    result = machine.inventory()

    assert (result.reason, list(named(result))) == expected


def test_what_cannot_be_read_is_listed_and_fails_nothing(machine):
    shutil.rmtree(machine.root / "host")
    shutil.rmtree(machine.root / "sys/devices/system")
    for file in (machine.root / "log", *machine.root.glob("sys/devices/**/aer_dev_fatal")):
        file.unlink()
    result = machine.inventory()

    assert result.verdict == "Passed"
    assert [each.what for each in result.not_checked] == [
        *("the kernel log", "port error counters", "PCIe error counters", "host memory errors")
    ]


def test_a_counter_at_its_maximum_is_no_clean_bill(machine):
    machine.write(f"{machine.COUNTERS}/link_downed", 255)
    result = machine.inventory()

    assert "maximum" in result.parts[1].warnings[0]
    assert [each.what for each in result.not_checked] == ["link flaps"]


def test_a_load_is_judged_only_by_what_changed_during_it(machine):
    machine.log(XID.format(48), at=99_000)
    machine.write(f"{machine.DIMM}/dimm_ue_count", 1)
    assert machine.read("--load") == ""
    assert (machine.after_load().verdict, machine.read("--load").count("\n")) == ("Passed", 1)

    machine.log(XID.format(13), at=99_500)
    assert "Xid 13" in machine.after_load().parts[0].warnings[0]
    machine.log(XID.format(119), at=99_600)
    machine.write(f"{machine.COUNTERS}/link_downed", 4)
    assert named(machine.after_load()) == {("gpu", 0): "GPUNeedsReset", ("nic", 0): "LinkDown"}


def test_a_log_that_was_overwritten_during_the_load_is_listed(machine):
    machine.read("--load")
    machine.write("log", "<6>[99000.000000] veth1: entered promiscuous mode")

    assert [each.what for each in machine.after_load().not_checked] == ["part of the kernel log"]


def test_a_nics_pcie_link_is_held_to_its_siblings_and_its_rate():
    healthy, full, half = hardware.inventory(), '"pcieGBps": "63"', '"pcieGBps": "31.5"'
    one, every = judged(healthy.replace(full, half, 1)), judged(healthy.replace(full, half))

    assert named(one) == {("nic", 0): "LinkDegraded"}
    assert every.verdict == "Passed" and "cannot carry its 400" in every.parts[8].warnings[0]


def test_a_nics_pcie_link_is_held_to_the_same_slot_of_other_nodes():
    nodes, networks = cluster("onprem-h100", 4)
    first = nodes[0]["metadata"]["name"]

    def narrow(output, group):
        if group != [first]:
            return output
        return [[line.replace('GBps": "63"', 'GBps": "31.5"') for line in output[0]]]

    _, ledger = certify(nodes, networks, "inventory", edit=narrow)

    found = {(each.nodes[0], each.part.kind) for each in ledger.assessments[0].findings}
    assert found == {(first, "nic")}


def with_faults(count, **faults):
    nodes, networks = cluster("onprem-h100", count)
    for name, fault in faults.items():
        nodes[int(name[1:])]["metadata"].setdefault("annotations", {})[names.FAULT] = fault
    return nodes, networks, [node["metadata"]["name"] for node in nodes]


def causes(ledger):
    every = (each for own in ledger.assessments.values() for each in own.findings)
    return {
        (*each.nodes, each.symptom, each.part and each.part.kind, each.part and each.part.index)
        for each in every
        if not each.left_out and not each.explained_by
    }


def test_quick_names_each_fault_down_to_its_part_and_fails_no_healthy_node():
    faults = {"n0": "stalling-gpu:5", "n1": "xid:3", "n2": "flapping-nic:6", "n3": "pcie-errors:2"}
    nodes, networks, named_ = with_faults(10, **faults, n4="bad-memory", n5="app-xid")

    _, ledger = certify(nodes, networks, profile="quick")

    assert causes(ledger) == {
        (named_[0], "SpeedFell", "gpu", 5),
        (named_[1], "XidError", "gpu", 3),
        (named_[2], "LinkDown", "nic", 6),
        (named_[3], "PCIeError", "gpu", 2),
        (named_[4], "HostMemoryError", "memory", 0),
    }
    last = ledger.assessments[3].nodes
    assert [last[name].result for name in named_[5:]] == ["Passed"] * 5


def test_a_collective_names_the_port_that_flapped_and_passes_the_other_nodes():
    nodes, networks, named_ = with_faults(6, n4="flapping-nic:1")

    _, ledger = certify(nodes, networks, "nccl-all-reduce")

    assert causes(ledger) == {(named_[4], "LinkDown", "nic", 1)}
    assert [n.result for n in ledger.assessments[0].nodes.values()].count("Passed") == 5


def test_links_that_flap_on_many_nodes_at_once_blame_no_nic():
    nodes, networks, _ = with_faults(6, **dict.fromkeys(("n0", "n1", "n2"), "flapping-nic:1"))
    (category,) = planned(nodes, networks, "nccl-all-reduce").categories
    test = GroupRun.of(category.recipe, nodes)

    result = test.judged(test.output())

    assert (result.reason, result.fault, result.host) == ("LinkDown", "fabric", None)


def test_an_xid_during_one_pair_of_the_rails_fails_that_node_alone():
    nodes, networks, named_ = with_faults(4)
    once = iter([True])

    def xid(output, group):
        if named_[1] in group and next(once, False):
            host = {"kind": "host", "id": named_[1], "load": True, "lines": 1}
            event = {"kind": "event", "rule": "xid-hardware", "device": GPU[:-2], "during": True}
            own = output[group.index(named_[1])]
            own[-1:] = (f"NVCRE_KERNEL {json.dumps(each)}" for each in (host, event))
        return output

    _, ledger = certify(nodes, networks, "rails", edit=xid)

    assert causes(ledger) == {(named_[1], "XidError", "node", None)}


def test_the_warnings_of_a_large_group_fit_in_its_result():
    nodes, networks, _ = with_faults(200)
    (category,) = planned(nodes, networks, "nccl-all-reduce", maxBytes="4G").categories
    test = GroupRun.of(category.recipe, nodes)
    note = json.dumps({"kind": "event", "rule": "hang", "text": "soft lockup", "during": True})
    text = "\n".join(test.output()[0]).replace('"lines": 0}', f'"lines": 1}}\nNVCRE_KERNEL {note}')

    result = test.judged([text.splitlines()])

    assert (result.verdict, len(result.parts)) == ("Passed", 4)
    assert message.decode(message.encode(result)) == result


def test_reading_a_host_takes_two_privileges_which_a_site_can_withhold():
    name = "hardware/inventory"
    closed = CATALOG.categories[name].model_copy(update={"host_access": False})
    usual = recipe(name)
    without = recipe(name, catalog=replace(CATALOG, categories={name: closed}))

    assert (usual.capabilities, usual.privileged, usual.host_network) == (["SYSLOG"], False, False)
    assert [(m.host_path, m.read_only) for m in usual.mounts.values()] == [("/sys/devices", True)]
    assert (without.capabilities, without.mounts) == ([], {})
