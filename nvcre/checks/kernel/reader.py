"""Judges one machine's saved kernel log, or a saved listing of its error counters in sysfs."""

import re

from nvcre.api.result import Result
from nvcre.api.text import count
from nvcre.checks.kernel.boots import Boots
from nvcre.checks.kernel.senders import Senders
from nvcre.judge import counters
from nvcre.judge.host_faults import Look, Record
from nvcre.judge.kernel_log import ADDRESS
from nvcre.judge.reader import LINE_LIMIT, Reader
from nvcre.judge.reasons import Judgement, conclude
from nvcre.judge.symptoms import Symptoms
from nvcre.judge.wording import AMD

_OF_THE_KERNEL = re.compile(
    r"\[ *\d+\.\d{6}\]|\bkernel: |^\d+,\d+,\d+,[^;]*;|^<\d>|^kern +:"
    r"|\[\w{3} \w{3} [ \d]\d [\d:]{8} \d{4}\]|^[\d-]{10}T[\d:]{8},\d{6}|\[\w{3}[ \d]\d \d\d:\d\d\]"
    rf"|NVRM: |^\w+ {ADDRESS}|^Linux version "
)
_AER = re.compile(rf"(?:({ADDRESS})/)?(aer_dev_\w+):TOTAL_ERR_\w+ (\d{{1,19}})$")
_EDAC = re.compile(r"/(mc\d{1,3})/(?:\w+/)?(?:dimm_)?([uc]e_count)(?::(\d{1,19}))?$")
_PORT = re.compile(r"([\w.-]{1,64})/ports/(\d{1,3})/\w*counters/(\w+):(\d{1,19})$")
_MAX_DEVICES = 1000


class KernelReader(Reader):
    skip_flood = False
    senders = Senders

    def start(self) -> None:
        self._boots, self._lines = Boots(), 0
        self._counters: dict[tuple[str, str], dict[str, int]] = {}
        self._file = ""
        """The EDAC file whose value is on the next line."""

    def read(self, line: str, whole: bool) -> None:
        line = line[:LINE_LIMIT].rstrip()
        self._lines += bool(_OF_THE_KERNEL.search(line))
        self._boots.feed(line)
        if self._file or "aer_dev_" in line or "count" in line:
            self._read_counter(f"{self._file}:{line}" if self._file and line.isdecimal() else line)
        self.has_log = bool(self._lines or self._counters or self._boots.has_events)

    def vendor(self) -> str | None:
        events = (each for look in self.hosts.looks for each in look.records)
        return AMD if any(each.rule.startswith("amdgpu") for each in events) else None

    def _read_counter(self, line: str) -> None:
        self._file = ""
        if aer := _AER.search(line):
            self._count("pci", aer[1] or "of unknown address", aer[2], aer[3])
        elif (edac := _EDAC.search(line)) and edac[3]:
            self._count("memory", edac[1].upper(), edac[2], edac[3])
        elif edac:
            self._file = line
        elif (port := _PORT.search(line)) and port[3] in counters.OF_A_PORT:
            self._count("nic", f"{port[1]}:{port[2]}", port[3], port[4])

    def _count(self, kind: str, device: str, name: str, value: str) -> None:
        if (kind, device) in self._counters or len(self._counters) < _MAX_DEVICES:
            own = self._counters.setdefault((kind, device), {})
            own[name[:60]] = max(own.get(name, 0), int(value))

    def finish(self) -> Result:
        if death := self.ending(Symptoms()):
            return conclude(death, 1)
        # A reboot resets the devices, as it does on a live node, whose log it empties.
        log, records = self._boots.sorted_events()
        for (kind, device), values in self._counters.items():
            records.append(Record.stored({"kind": kind, "id": device, "counters": values}))
        if records or log.events:
            self.hosts.looks.append(Look.of_saved(log, records))
        if not (self._lines or self.hosts.looks):
            message = "The input has no line of a kernel log, and no error counter of sysfs."
            return conclude(Judgement("NoOutput", message), 1)
        read = f"the counters of {count(len(self._counters), 'device')}"
        what = read if self._counters and not self._lines else "the kernel log"
        return conclude(Judgement("Passed", f"Read {what}, and saw no fault."), 1)
