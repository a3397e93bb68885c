"""The lines of a kernel log that concern hardware, and how serious each one is.

The program that reads a node's log imports this file too, so it needs only the standard library.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from textwrap import shorten
from typing import NamedTuple

HARDWARE = "hardware"
"""The part fails, until the line is a day old or the node is rebooted."""
RESET = "reset"
"""The part fails if the line was logged during the test. An earlier line is a warning."""
FLAP = "flap"
"""The port fails if the line was logged during the test. An earlier line means nothing."""
NOTE = "note"
"""The line is a warning."""
APPLICATION = "application"
"""A program caused the line. It is a warning only if it was logged during the test."""
IGNORED = "ignored"

XIDS = {
    HARDWARE: "48 54 64 74 79 95 136 140 143",
    RESET: "46 62 109 110 119 120 155 156 158",
    APPLICATION: "8 11 13 25 31 32 39-41 43 60 68-72 75-77 80 82-86 88 89 96-105 126-135 139",
    IGNORED: "37 38 44 45 66 67 93 106 107 137 141 152-154 171 172",
}
"""NVIDIA's Xids by class. An Xid that is not listed is a warning."""
NVLINK_XIDS = "144-150"
"""Each of these says itself whether it is fatal."""
HARMLESS_SXIDS = (
    "11012 11021-11023 12021 12023 15008 15011 19049 19055 19057 19059 19062 19065 19068 19071 "
    "22013 24001-24003"
)
MAX_EVENTS = 200
"""The most kinds of line that are kept, and then as many again of those that can fail a part."""


class Rule(NamedTuple):
    level: str
    part: str
    """What the pattern's group `device` names: gpu, nic, disk, memory, pci, nvswitch or node."""
    pattern: str
    """Only its group `text`, or else what it matches, is ever quoted."""
    reason: str = ""
    if_present: bool = False
    """Whether the device must be one of the node's own, and not a volume or a pod's interface."""


def _any_of(numbers: str) -> str:
    spans = (word.partition("-") for word in numbers.split())
    every = (n for low, _, high in spans for n in range(int(low), int(high or low) + 1))
    return "|".join(map(str, every))


ADDRESS = r"[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}(?:\.[0-7])?"
_AT = rf"(?P<device>{ADDRESS})"


def _xid(numbers: str, rest: str = ".*") -> str:
    return rf"Xid \((?:PCI:)?{_AT}[^)]{{0,40}}\): (?P<code>{numbers})\b,? ?(?P<text>{rest})"


def _sxid(numbers: str, rest: str) -> str:
    return rf"SXid \(PCI:{_AT}\): (?P<code>{numbers}), (?P<text>{rest})"


def _mlx5(text: str) -> str:
    return rf"mlx5_core {_AT}.{{0,120}}?(?P<text>{text})"


def _amdgpu(text: str) -> str:
    return rf"amdgpu {_AT}: .{{0,80}}?(?P<text>{text})"


def _pcie(severity: str) -> str:
    return rf"{_AT}: (?:AER: )?(?P<text>PCIe Bus Error: severity={severity}(?:, type=[\w ]+)?)"


_DISK = r"(?!loop|rbd|nbd)(?P<device>[\w-]{1,32})"
_EDAC = r"EDAC (?P<unit>MC\d+): (?P<text>\d+ {} .{{0,80}}?)(?: on (?P<device>[^(]{{1,80}}?))? \("
_RAS = r"\b[1-9]\d* (?:new )?{} hardware errors? detected in [\w ]{{1,40}}"
_NEEDS_RECOVERY = r".{0,200}? to 0x\w+ \((?!None).*"

# The first rule that matches a line decides.
RULES = {
    "sxid-harmless": Rule(IGNORED, "nvswitch", _sxid(_any_of(HARMLESS_SXIDS), "")),
    "sxid-fatal": Rule(HARDWARE, "nvswitch", _sxid(r"\d+", "Fatal.*"), "NVSwitchError"),
    "sxid": Rule(NOTE, "nvswitch", _sxid(r"\d+", "Non-fatal.*")),
    "sxid-details": Rule(IGNORED, "nvswitch", _sxid(r"\d+", "")),
    "xid-hardware": Rule(HARDWARE, "gpu", _xid(_any_of(XIDS[HARDWARE])), "XidError"),
    "xid-nvlink": Rule(HARDWARE, "gpu", _xid(_any_of(NVLINK_XIDS), r".*\bFatal.*"), "XidError"),
    "xid-reset": Rule(RESET, "gpu", _xid(_any_of(XIDS[RESET])), "GPUNeedsReset"),
    "xid-recovery": Rule(RESET, "gpu", _xid("154", _NEEDS_RECOVERY), "GPUNeedsReset"),
    "xid-application": Rule(APPLICATION, "gpu", _xid(_any_of(XIDS[APPLICATION]), "")),
    "xid-echo": Rule(IGNORED, "gpu", _xid(_any_of(XIDS[IGNORED]), "")),
    "xid": Rule(NOTE, "gpu", _xid(r"\d+")),
    "off-the-bus": Rule(
        HARDWARE,
        "gpu",
        rf"NVRM: (?:GPU (?:at )?{_AT}:? (?:GPU )?has )?(?P<text>fallen off the bus)",
        "XidError",
    ),
    "amdgpu": Rule(HARDWARE, "gpu", _amdgpu(r"uncorrectable hardware error\(\S*"), "RASError"),
    "amdgpu-hardware": Rule(
        HARDWARE,
        "gpu",
        _amdgpu(
            rf"{_RAS.format('uncorrectable')}|Fatal error during GPU init|ASIC reset failed"
            r"|GPU reset\(\d+\) failed|Saved bad pages \d+ reaches threshold"
        ),
        "RASError",
    ),
    "amdgpu-reset": Rule(
        RESET, "gpu", _amdgpu(r"GPU reset begin|ring [\w.]{1,30} timeout"), "GPUNeedsReset"
    ),
    "amdgpu-application": Rule(APPLICATION, "gpu", _amdgpu("page fault")),
    "amdgpu-corrected": Rule(NOTE, "gpu", _amdgpu(_RAS.format("(?:correctable|deferred)"))),
    # The driver tries again at the next open, which often succeeds.
    "gpu-start": Rule(NOTE, "gpu", rf"NVRM: GPU {_AT}: (?P<text>RmInitAdapter failed.*)"),
    "unnamed-gpu-start": Rule(NOTE, "node", "RmInitAdapter failed.*"),
    "nvlink-discovery": Rule(NOTE, "node", "postRxDetLinkMask failed|Failed to update Rx Detect"),
    "fabric-manager-fatal": Rule(
        HARDWARE,
        "nvswitch",
        rf"NVSwitch (?P<text>fatal error \d+) .{{0,40}}bus id {_AT}",
        "NVSwitchError",
    ),
    "fabric-manager": Rule(
        NOTE, "nvswitch", rf"NVSwitch (?P<text>non-fatal error \d+ .{{0,40}}bus id {_AT}.*)"
    ),
    "pcie-fatal": Rule(HARDWARE, "pci", _pcie(r"Uncorrect\w+ \(Fatal\)"), "PCIeError", True),
    "pcie-fatal-report": Rule(
        HARDWARE,
        "pci",
        rf"AER: (?P<text>(?:Multiple )?Uncorrect\w+ \(Fatal\) error)[ a-z]*:? {_AT}",
        "PCIeError",
        True,
    ),
    "pcie-contained": Rule(
        HARDWARE,
        "pci",
        rf"{_AT}: (?P<text>DPC: .{{0,60}}?(?:unmasked uncorrectable error|ERR_FATAL))",
        "PCIeError",
        True,
    ),
    "pcie-containment": Rule(NOTE, "pci", rf"{_AT}: (?P<text>DPC: containment event)"),
    "pcie": Rule(NOTE, "pci", _pcie(r"(?:Correct\w+|Uncorrect\w+ \(Non-Fatal\))")),
    "firmware-fatal": Rule(
        HARDWARE, "node", r"\[Hardware Error\]: event severity: fatal", "MachineError"
    ),
    "firmware": Rule(
        NOTE, "node", r"\[Hardware Error\]: event severity: (?:corrected|recoverable)"
    ),
    "memory-uncorrected": Rule(HARDWARE, "memory", _EDAC.format("UE"), "HostMemoryError"),
    # These lines name no module, which the BMC's event log does.
    "memory-consumed": Rule(
        HARDWARE,
        "node",
        "Uncorrected hardware memory error|(?<=due to )hardware memory corruption",
        "MachineError",
    ),
    "memory": Rule(NOTE, "memory", _EDAC.format("CE")),
    "nvme-dead": Rule(
        HARDWARE,
        "disk",
        r"nvme (?P<device>nvme\d+): (?P<text>Disabling device after reset failure"
        r"|Removing after probe failure)",
        "DiskError",
    ),
    "disk-io": Rule(
        HARDWARE,
        "disk",
        r"(?P<text>I/O error|critical medium error), dev (?P<device>nvme\w{1,20})",
        "DiskError",
        True,
    ),
    "filesystem": Rule(
        HARDWARE,
        "disk",
        rf"(?:EXT\d-fs|XFS) \({_DISK}\): .{{0,160}}?"
        r"(?P<text>Remounting filesystem read-only|Shutting down filesystem)",
        "DiskError",
        True,
    ),
    "raid": Rule(
        HARDWARE, "disk", rf"md/raid.{{0,40}}(?P<text>Disk failure) on {_DISK}", "DiskError"
    ),
    "other-disk-io": Rule(
        NOTE, "disk", r"(?P<text>I/O error|critical medium error), dev (?P<device>sd[a-z]{1,4})"
    ),
    "nvme-timeout": Rule(
        NOTE, "disk", r"nvme (?P<device>nvme\d+): .{0,120}?(?P<text>timeout, reset controller)"
    ),
    "nic-dead": Rule(
        HARDWARE,
        "nic",
        _mlx5(
            "health compromised|unrecoverable hardware error|Will cause a leak of a command \\w+"
            "|Fatal error 1 detected|PCI slot is unavailable"
        ),
        "NICError",
    ),
    "nic-down": Rule(FLAP, "nic", _mlx5("Link (?:down|DOWN)"), "LinkDown", True),
    "ionic-down": Rule(FLAP, "nic", rf"ionic {_AT}.{{0,40}}(?P<text>Link down)", "LinkDown", True),
    # A planned reset and the removal of a virtual function also log a "fatal error".
    "nic": Rule(NOTE, "nic", _mlx5(r"High Temperature|TX timeout|Fatal error \d+ detected")),
    "nic-watchdog": Rule(
        NOTE, "nic", r"(?P<text>NETDEV WATCHDOG): (?P<device>(?!CPU)[\w.-]{1,15}) "
    ),
    "carrier": Rule(NOTE, "nic", r"\b(?P<device>(?:ib|eth|en)[\w.]{1,13}): (?P<text>Lost carrier)"),
    "hang": Rule(NOTE, "node", r"soft lockup|blocked for more than \d+ seconds"),
    "nfs": Rule(NOTE, "node", r"nfs: server \S{1,200} (?P<text>not responding)"),
}

_PATTERNS = {name: re.compile(rule.pattern) for name, rule in RULES.items()}
_WORTH_MATCHING = re.compile(
    r"Xid|NVRM|amdgpu|NVSwitch|PCIe|AER|Hardware Error|EDAC|nvme|error, dev|filesystem|md/raid|mlx5"
    r"|NETDEV W|carrier|lockup|blocked for|nfs:|DPC: |hardware memory|ionic"
)
_PREFIX = re.compile(r"(?:<(\d{1,4})>)?(?:\[ *(\d{1,10}\.\d+)\])?")
_RAW_PREFIX = re.compile(r"(\d{1,4}),\d+,(\d{1,16}),[^;]*;")
_PROCESS = re.compile(r"pid=[^,]*,(?: name=.{0,40}?,)? ?")
_GPU = re.compile(rf"NVRM: (?:The NVIDIA GPU|GPU at PCI:) ?({ADDRESS})(?:: (GPU-[\w-]{{36}}))?")
_SERIAL = re.compile(r"GPU Board Serial Number: (\w{1,40})")
_DRIVEN = re.compile(rf"\b(nvidia|amdgpu|mlx5_core|nvme) ({ADDRESS}): (?:AER: |PCIe Bus Error)")
_KINDS = {"nvidia": "gpu", "amdgpu": "gpu", "mlx5_core": "nic", "nvme": "disk"}
_OVER_FABRICS = re.compile(r"nvme (nvme\d{1,4}): (?:NVME-FC|new ctrl: NQN|[Rr]econnecting in \d)")
_REPORTED = re.compile(rf"\[Hardware Error\]: +device_id: ({ADDRESS})")


@dataclass
class Event:
    """One kind of line about one device, however often it was logged."""

    rule: str
    device: str
    text: str
    count: int = 0
    at: float | None = None
    """The seconds from the boot to the latest of these lines, if the log gives them."""
    uuid: str = ""
    serial: str = ""


class KernelLog:
    """Collects the events of a log in the form of dmesg, journalctl, syslog(2) or /dev/kmsg."""

    def __init__(self) -> None:
        self.events: dict[str, Event] = {}
        self.first: float | None = None
        self.last: float | None = None
        """The times of the oldest and the newest line, in seconds since the boot."""
        self.is_full = False
        self.kinds: dict[str, str] = {}
        """By PCI address, the kind of each device whose own driver logged a PCIe error."""
        self.volumes: set[str] = set()
        """The NVMe controllers that are reached over a network."""
        self._gpu = ""
        """The address of the GPU that the driver named last."""
        self._identities: dict[str, dict[str, str]] = {}
        self._report: str | None = None
        """The key of the firmware's last report, whose device follows on a later line."""

    def feed(self, line: str, date: float | None = None) -> None:
        """Reads one line. A `date` replaces the seconds since the boot as its events' time."""
        priority, at = priority_and_time(line)
        if at is not None:
            self.first, self.last = at if self.first is None else self.first, at
        # Programs can write to the log too, but only with a priority of 8 or more.
        if priority < 8 and _WORTH_MATCHING.search(line):
            for text in line[:2000].split("\\x0a"):
                self._read(text, date or at)

    def _read(self, line: str, at: float | None) -> None:
        if gpu := _GPU.search(line):
            self._gpu = pci_address(gpu[1])[:-2]
            if gpu[2] and len(self._identities) < MAX_EVENTS:
                self._identities[self._gpu] = {"uuid": gpu[2]}
        elif (serial := _SERIAL.search(line)) and self._gpu in self._identities:
            self._identities[self._gpu]["serial"] = serial[1]
        elif (device := _REPORTED.search(line)) and self._report in self.events:
            self.events[self._report].device = pci_address(device[1])
        elif (driven := _DRIVEN.search(line)) and len(self.kinds) < MAX_EVENTS:
            self.kinds[pci_address(driven[2])] = _KINDS[driven[1]]
        elif volume := _OVER_FABRICS.search(line):
            self.volumes.add(volume[1])
        for name, pattern in _PATTERNS.items():
            if found := pattern.search(line):
                if RULES[name].level != IGNORED:
                    self._add(name, found, at)
                return

    def _add(self, name: str, found: re.Match[str], at: float | None) -> None:
        rule, groups = RULES[name], found.groupdict("")
        device = pci_address(groups.get("device") or groups.get("unit", ""))
        if rule.part == "gpu":
            device = device[:-2] or self._gpu
        text = _PROCESS.sub("", groups.get("text", found[0]))
        if name == "nfs":
            text = "an NFS server is not responding"
        if code := groups.get("code", ""):
            text = f"{'Xid' if rule.part == 'gpu' else 'SXid'} {code}, {text}"
        key = f"{name} {device} {code}"
        if key not in self.events and len(self.events) >= MAX_EVENTS * (2 if rule.reason else 1):
            self.is_full = True
            return
        text = shorten(text, 100, placeholder="").rstrip(",. ") or text[:100]
        identity = self._identities.get(device, {})
        new = Event(name, device, text, 0, at, identity.get("uuid", ""), identity.get("serial", ""))
        event = self.events.setdefault(key, new)
        event.count, event.at = event.count + 1, at and max(at, event.at or 0)
        if name.startswith("firmware"):
            self._report = key


def is_fault(line: str) -> bool:
    """Returns whether one line, which was logged during a test, would fail a part."""
    log = KernelLog()
    log.feed(line)
    return any(RULES[event.rule].level in (HARDWARE, RESET) for event in log.events.values())


def priority_and_time(line: str) -> tuple[int, float | None]:
    if raw := _RAW_PREFIX.match(line):
        return int(raw[1]), int(raw[2]) / 1e6
    priority, at = prefix.groups() if (prefix := _PREFIX.match(line)) else (None, None)
    return int(priority or 0), float(at) if at else None


def pci_address(text: str) -> str:
    """Returns a PCI address as sysfs spells it, and any other text as it is."""
    if not re.fullmatch(ADDRESS, text):
        return text
    domain, bus, slot = text.lower().split(":")
    return f"{int(domain, 16):04x}:{bus}:{slot if '.' in slot else slot + '.0'}"
