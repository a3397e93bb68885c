"""Judges an inventory of one node."""

from typing import Self

from nvcre.api.base import Object
from nvcre.api.parts import Reading
from nvcre.api.result import Result, Unread
from nvcre.api.text import count
from nvcre.checks.inventory import amd_smi, gpu_health, nic_health
from nvcre.checks.inventory.snapshots import HUNG, MARK, OPEN, Snapshot, Snapshots
from nvcre.judge import message
from nvcre.judge.devices import judgement_of
from nvcre.judge.host_faults import Look
from nvcre.judge.kernel_log import KernelLog
from nvcre.judge.reader import LINE_LIMIT, Reader
from nvcre.judge.reasons import Judgement, conclude, first
from nvcre.judge.symptoms import Symptoms
from nvcre.judge.wording import AMD

_NO_XML, _NO_JSON = "no XML of `nvidia-smi -q -x`", "no list of GPUs from `amd-smi list`"
_OPTIONAL = (
    ("nic", {"guid", "slot", "errors", "farEnd"}),
    ("nic", {"serial", "busId", "pcieGBps"}),
    ("gpu", {"slot", "temperatureC", "clockMHz", "powerW"}),
)
"""What the sound devices of a large node give up, in this order, until its pod's result fits."""
_NEEDED = "parts", "machine", "floor", "speed_judged", "unjudged"
"""The fields of a result that its pod's message must keep."""


class InventoryReader(Reader):
    skip_flood = False
    log_marks: tuple[str, ...] = (MARK, OPEN, HUNG, *amd_smi.MARKS)

    def start(self) -> None:
        self.snapshots = Snapshots()
        self.symptoms = Symptoms()
        self._log = KernelLog()
        """The lines of dmesg that someone saved with the inventory."""
        self._previous = Snapshot()
        """The inventory before this one in a saved file, which may be of the same machine."""

    def vendor(self) -> str | None:
        return self.snapshots.vendor

    def is_followed_by(self, text: str) -> bool:
        return self.snapshots.is_followed_by(text.strip())

    def successor(self) -> Self:
        reader = super().successor()
        reader._previous = self.snapshots.taken[-1]
        return reader

    def read(self, line: str, whole: bool) -> None:
        if not self.snapshots.feed(line) and line.strip():
            self.troubled = self.symptoms.feed(line[:LINE_LIMIT])
            self._log.feed(line)

    def result(self) -> Result:
        if self._log.events:
            self.hosts.looks.insert(0, Look.of_saved(self._log))
        result = super().result()
        for kind, facts in _OPTIONAL if self.in_pod else ():
            kept = message.decode(message.encode(result))
            if kept and all(getattr(kept, key) == getattr(result, key) for key in _NEEDED):
                break
            parts = [
                _without(each, facts) if each.kind == kind else each for each in result.parts or ()
            ]
            result = result.model_copy(update={"parts": parts or None})
        return result

    def finish(self) -> Result:
        readings, node_fault = self.examine()
        ports = [each for each in readings if each.kind == "nic"]
        nics = count(len(ports), "NIC port") if ports else "no NIC"
        if down := sum(map(nic_health.is_down, ports)):
            nics += f" ({down} down)"
        failure = first([self.ending(self.symptoms), judgement_of(readings), node_fault])
        passed = f"Read {count(len(readings) - len(ports), 'GPU')} and {nics}, and saw no fault."
        return conclude(
            failure or Judgement("Passed", passed),
            1,
            parts=readings or None,
            versions=versions(readings),
            **self.remarks(readings),
        )

    def remarks(self, readings: list[Reading]) -> Object:
        """Returns the fields of the Result that list unread evidence and reduced links."""
        taken = [now for now in self.snapshots.taken if now.gpus]
        unread: list[Unread] = []
        has_reading = any(look.lists_devices for look in self.hosts.looks)
        for now in taken:
            unread += gpu_health.not_checked(now, self.expected)
            unread += nic_health.not_checked(now, self.expected, has_reading)
        reduced = [phrase for now in taken for phrase in gpu_health.reduced_links(now)]
        ports = [each for each in readings if each.kind == "nic"]
        reduced += nic_health.reduced_links(ports, _product(readings))
        is_legal = not any(each.reason == "LinkDegraded" for each in readings)
        return {
            "not_checked": list(dict.fromkeys(unread)) or None,
            "reduced_links": list(dict.fromkeys(reduced)) if reduced and is_legal else None,
        }

    def examine(self, seconds: float = 0) -> tuple[list[Reading], Judgement | None]:
        """Returns each device with its first fault in any snapshot, and the node's own fault."""
        taken = self.snapshots.taken
        before = self._previous if self._previous.uuids & taken[0].uuids else taken[0]
        readings: dict[tuple[str, int], Reading] = {}
        faults: list[Judgement | None] = []
        for now in taken:
            earlier = None if now is before else before
            gpus = gpu_health.examine(now, self.expected, earlier)
            ports = nic_health.examine(now, earlier, seconds, self.hosts)
            ports = nic_health.check_fabric(ports, _product(gpus), self.expected)
            ports, too_few = nic_health.check_count(ports, self.expected)
            for new in (*gpus, *ports):
                key = new.kind, new.index
                readings[key] = _merged(readings[key], new) if key in readings else new
            faults += [self._node_fault(now, len(gpus)), too_few if now.gpus else None]
        return [readings[key] for key in sorted(readings)], first(faults)

    def _node_fault(self, now: Snapshot, gpus: int) -> Judgement | None:
        if None in now.lost:
            return Judgement("GPULost", f"{now.lost[None].rstrip('.')}.")
        if now.hung:
            return Judgement("DriverHung", f"{now.hung}.")
        if now.damage:
            return Judgement("OutputTruncated", now.damage)
        if self.snapshots.too_many:
            return Judgement(
                "OutputTruncated", "The output has too many inventories to be one log."
            )
        if now.gpus is None:
            lack = _NO_JSON if self.expected.vendor == AMD else _NO_XML
            lack += "" if self.in_pod else f", and {_NO_JSON}"
            message = f"The output has {lack}. {self.symptoms.evidence()}"
            absent = Judgement("NoOutput", message.strip())
            return None if now.lost else self.symptoms.unfinished(absent)
        if gpus < (wanted := self.expected.ranks_per_node or 1):
            return Judgement("TooFewGPUs", f"nvidia-smi sees {gpus} of {count(wanted, 'GPU')}.")
        if unsaid := gpu_health.unanswered(now):
            return Judgement("Unproven", unsaid)
        unlisted = gpu_health.without_nvlink_status(now, self.expected)
        if unlisted and gpus > 1 and (self.in_pod or now.links):
            return Judgement("Unproven", f"nvidia-smi lists no NVLinks of GPU {unlisted[0]}.")
        return None


def _without(device: Reading, dropped: set[str]) -> Reading:
    facts = {key: value for key, value in device.facts.items() if key not in dropped}
    serial = "" if "serial" in dropped else device.serial
    return device if device.reason else device.model_copy(update={"facts": facts, "serial": serial})


def _product(readings: list[Reading]) -> str:
    return next((each.facts["product"] for each in readings if "product" in each.facts), "")


def versions(readings: list[Reading]) -> dict[str, str]:
    driver = next((each.facts["driver"] for each in readings if "driver" in each.facts), None)
    return {"driver": driver} if driver else {}


def _merged(old: Reading, new: Reading) -> Reading:
    if old.reason:
        return old
    for warning in old.warnings:
        new = new.warned(warning)
    # A lost GPU no longer reports its UUID or serial number.
    return new.model_copy(update={"id": new.id or old.id, "serial": new.serial or old.serial})
