"""Judges an inventory of one node."""

from nvcre.api.parts import Part
from nvcre.api.result import Expectation, Result
from nvcre.api.text import count
from nvcre.judge import gpu_health, nic_health
from nvcre.judge.parts import finding_of
from nvcre.judge.reader import LINE_LIMIT, Clock, Reader
from nvcre.judge.reasons import Finding, conclude, first, measurements
from nvcre.judge.snapshots import Snapshot, Snapshots
from nvcre.judge.symptoms import Symptoms

_NO_XML = "The output has no XML of `nvidia-smi -q -x`."


class InventoryReader(Reader):
    skip_flood = False

    def __init__(self, plan: Expectation, in_pod: bool = False, clock: Clock | None = None) -> None:
        super().__init__(plan, in_pod, clock)
        self.snapshots = Snapshots()
        self.symptoms = Symptoms()

    def read(self, line: str, whole: bool) -> None:
        if not self.snapshots.feed(line) and line.strip():
            self.troubled = self.symptoms.feed(line[:LINE_LIMIT])

    def finish(self) -> Result:
        parts, trouble = self.examine()
        gpus = sum(part.kind == "gpu" for part in parts)
        nics = count(len(parts) - gpus, "NIC port") if len(parts) > gpus else "no NIC"
        finding = first([self.ending(self.symptoms), finding_of(parts), trouble]) or Finding(
            "Passed", f"Read {count(gpus, 'GPU')} and {nics}, and saw no fault."
        )
        return conclude(finding, 1, measurements(parts=parts or None, versions=versions(parts)))

    def examine(self, seconds: float = 0) -> tuple[list[Part], Finding | None]:
        """Each part with the first fault that any snapshot shows, and what names no part."""
        before, *_ = taken = self.snapshots.taken
        parts: dict[tuple[str, int], Part] = {}
        findings: list[Finding | None] = []
        for now in taken:
            earlier = None if now is before else before
            ports = nic_health.examine(now, earlier, seconds)
            ports, too_few = nic_health.counted(ports, self.plan)
            gpus = gpu_health.examine(now, self.plan, earlier)
            for part in (*gpus, *ports):
                parts[part.kind, part.index] = _later(parts.get((part.kind, part.index)), part)
            findings += [self._of_the_node(now, len(gpus)), too_few if now.gpus else None]
        return [parts[key] for key in sorted(parts)], first(findings)

    def _of_the_node(self, now: Snapshot, gpus: int) -> Finding | None:
        if None in now.lost:
            return Finding("GPULost", f"{now.lost[None].rstrip('.')}.")
        if now.hung:
            return Finding("DriverHung", f"{now.hung}.")
        if now.damage:
            return Finding("OutputTruncated", now.damage)
        if now.gpus is None:
            absent = Finding("NoOutput", f"{_NO_XML} {self.symptoms.evidence()}".strip())
            return None if now.lost else self.symptoms.unfinished(absent)
        if gpus < (expected := self.plan.ranks_per_node or 1):
            return Finding("TooFewGPUs", f"Of {count(expected, 'GPU')}, nvidia-smi sees {gpus}.")
        return None


def versions(parts: list[Part]) -> dict[str, str]:
    driver = next((part.facts["driver"] for part in parts if "driver" in part.facts), None)
    return {"driver": driver} if driver else {}


def _later(old: Part | None, new: Part) -> Part:
    if old is None:
        return new
    if old.reason:
        return old
    for warning in old.warnings:
        new = new.warned(warning)
    # A GPU that is lost no longer tells who it is.
    return new.model_copy(update={"id": new.id or old.id, "serial": new.serial or old.serial})
