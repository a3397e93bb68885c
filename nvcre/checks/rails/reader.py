"""Judges each rail of a pair of nodes. The search decides later which end is at fault."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import inf
from typing import Annotated, Literal

from pydantic import Field, ValidationError

from nvcre.api.base import Stored
from nvcre.api.metrics import Metric
from nvcre.api.parts import Reading
from nvcre.api.result import Floor, HostPath, Progress, Result, Unread
from nvcre.api.text import clip, count, listing, rounded
from nvcre.judge import hardware, path, thresholds
from nvcre.judge.devices import summarize
from nvcre.judge.peers import usual_fact
from nvcre.judge.reader import LINE_LIMIT, Reader
from nvcre.judge.reasons import Judgement, conclude, first
from nvcre.judge.symptoms import Symptoms, judge_error
from nvcre.judge.transport import SOCKET, Transport

MARK = "NVCRE_RAIL "
RAIL = "railGbps"
METRIC = Metric(
    RAIL,
    unit="Gb/s",
    prometheus="nvcre_rail_gbps",
    meaning="Gb/s one way on a node's slowest rail; the median over nodes.",
    headline=True,
    part="nic",
)
LOADED = Metric(
    "railLoadedGbps",
    unit="Gb/s",
    prometheus="nvcre_rail_loaded_gbps",
    meaning="Gb/s each way on a node's slowest rail while all rails send; the median over nodes.",
    part="nic",
    of="under full load",
)
LATENCY = Metric(
    "railLatencyMicroseconds",
    unit="µs",
    prometheus="nvcre_rail_latency_microseconds",
    meaning="Microseconds for a small message on a node's slowest rail; the median over nodes.",
    better="lower",
    part="nic",
)
METRICS = METRIC, LOADED, LATENCY
"""The search of rails takes them in this order."""
MAX_RAILS = 32
STALL_SECONDS = 1
"""How late one transfer may be. A busy host delays it less, and a lost connection more."""
_Amount = Annotated[float, Field(ge=0, lt=1e7)]
_Name = Annotated[str, Field(max_length=160)]
_LOST = {
    "absent": Judgement("Interrupted", "The other node's program could not be reached in time."),
    "gone": Judgement("Interrupted", "The other node's program ended before the pair did."),
    "silent": Judgement("WorkloadStalled", "One node of the pair stopped answering."),
}
_WHICH_END = re.compile(r" o[nf] end-\d(?:, end-\d)?(?:, but other hosts have it on)?")


class _End(Stored):
    id: _Name = ""
    state: Literal["up", "down", "gone"]
    gbps: _Amount = 0
    ports: Annotated[int, Field(ge=1, le=64)] = 1
    card: _Name = ""
    speed: _Amount | None = None
    """The Gb/s that this end received."""
    loaded: _Amount | None = None
    """The same, while all rails sent both ways."""
    loaded_at: Annotated[float, Field(ge=0, lt=1e11)] = 0
    latency: _Amount | None = None
    lanes: _Amount = 0
    gts: _Amount = 0
    """The GT/s of each lane of the GPU's PCIe link."""
    stall: _Amount = 0
    """By how many seconds its latest transfer was late."""
    wrong: Annotated[int, Field(ge=0, lt=10**18)] = 0
    error: str = ""
    hung: bool = False
    nccl: list[str] = []

    @property
    def values(self) -> dict[str, float]:
        """What was measured, by metric."""
        found = zip(METRICS, (self.speed, self.loaded, self.latency), strict=True)
        return {metric.key: float(f"{value:.4g}") for metric, value in found if value is not None}

    @property
    def transport(self) -> Transport:
        found = Transport()
        for line in self.nccl:
            found.feed(line)
        return found

    @property
    def warning(self) -> Judgement | None:
        """The most serious of its warnings that shows a fault, even if the data arrived."""
        faults = (judge_error(line.rpartition("NCCL WARN ")[2], "Passed") for line in self.nccl)
        reasons = "GPUError", "LinkDown", "GPUDirectBlocked", "NetworkError"
        return first(fault for fault in faults if fault.reason in reasons)


_Ends = tuple[_End, _End]


class _RailRecord(Stored):
    """One line that rails.py prints. Both nodes print the same lines."""

    test: Literal["plan", "rail"]
    rails: Annotated[int, Field(ge=0)] = 0
    device: _Name = ""
    gpu: _Name = ""
    torch: _Name = ""
    load: _Amount = 0
    """The seconds of the full load. The logs of earlier releases have no such phase."""
    rail: Annotated[int, Field(ge=0, lt=MAX_RAILS)] = 0
    ends: _Ends | None = None
    lost: Literal["absent", "gone", "silent"] | None = None
    """How the partner was lost."""
    wrong: Annotated[int, Field(ge=0, lt=10**18)] = 0
    """The wrong values that had arrived before the partner was lost."""


class RailsReader(Reader):
    skip_flood = False
    speed_metric = METRIC
    proves = (METRIC,)
    log_marks = (MARK,)

    def start(self) -> None:
        self._symptoms, self._about = Symptoms(), _RailRecord(test="plan")
        self._rails: dict[int, _Ends] = {}
        self._unreadable = False

    def is_followed_by(self, text: str) -> bool:
        return '"plan"' in text and bool(self._rails or self._about.lost)

    @property
    def has_ended(self) -> bool:
        """Whether the output has all that the program prints for this pair."""
        about = self._about
        return bool(about.lost or (about.device and len(self._rails) >= about.rails))

    def read(self, line: str, whole: bool) -> None:
        if MARK not in line:
            self.troubled = bool(line.strip()) and self._symptoms.feed(line[:LINE_LIMIT])
            return
        try:
            record = _RailRecord.model_validate_json(line.partition(MARK)[2][: 2 * LINE_LIMIT])
        except ValidationError:
            self._unreadable = True
            return
        if record.test == "plan":
            self._about = record
        elif record.ends:
            # Both nodes print the same record, and one that differs must not hide the first.
            self._unreadable |= self._rails.setdefault(record.rail, record.ends) != record.ends

    def finish(self) -> Result:
        if failure := self._unfinished():
            if self._about.wrong or any(e.wrong for ends in self._rails.values() for e in ends):
                failure = Judgement("WrongValues", f"Wrong values arrived. {failure.message}")
            return conclude(failure, 2, corrupt=failure.reason == "WrongValues")
        every = [self._rails[index] for index in range(self._about.rails)]
        spare = self._spare(every)
        used = {index: ends for index, ends in enumerate(every) if index not in spare}
        rails = list(used.values())
        faults = {index: found for index, ends in used.items() if (found := self._fault(ends))}
        planned = METRICS if self._about.load else METRICS[:1]
        # The first node's ends come first, and then the second node's.
        devices = {
            metric.key: [ends[rank].values.get(metric.key, 0) for rank in (0, 1) for ends in every]
            for metric in planned
        }
        worst = _worst([end for ends in rails for end in ends])
        slowest = min(end.values.get(RAIL, 0) for ends in rails for end in ends)
        floor = self._floor(min(rails, key=lambda ends: min(end.speed or 0 for end in ends)))
        unjudged = self._unjudged(rails)
        transports = [end.transport for ends in rails for end in ends]
        direct = [each.gpu_direct for each in transports if each.gpu_direct is not None]
        on_cpu = self._about.device == "cpu"
        passed = f"{count(len(rails), 'rail')} carried {rounded(slowest)} Gb/s or more each way."
        if unjudged:
            passed += f" Speed was not judged: {unjudged}."
        assumes_tcp = any(self._assumed_rate(ends) == hardware.TCP_GBPS for ends in rails)
        unread = [hardware.TCP_RATE] if assumes_tcp and floor else []
        if spare:
            names = listing(dict.fromkeys(end.id for index in spare for end in every[index]))
            why = "the link is down on both nodes of a pair, and the plan does not count the NICs"
            unread.append(
                Unread(what=f"the {count(len(spare), 'unplugged port')} {names}", why=why)
            )
        return conclude(
            _summary(faults, len(every)) or self._unmeasured(used) or Judgement("Passed", passed),
            2,
            parts=list(self._readings(every, faults, spare)),
            devices=devices,
            metrics=worst | {RAIL: slowest},
            progress=self._time_of_load(rails),
            floor=floor,
            speed_judged=not unjudged,
            unjudged=unjudged,
            not_checked=unread or None,
            reduced_links=self._reduced_links(rails) or None,
            corrupt=any(fault.reason == "WrongValues" for fault in faults.values()),
            data_checked=True,
            transport=SOCKET if on_cpu else listing({n for t in transports for n in t.networks}),
            gpu_direct=all(direct) if direct else None,
            unused="the GPUs" if on_cpu else None,
            versions={"torch": self._about.torch} | transports[0].versions,
        )

    def _unfinished(self) -> Judgement | None:
        """Returns why the pair has no measurement for some rail, if that is so."""
        planned, rails = self._about.rails, self._rails
        if ending := self.ending(self._symptoms):
            return ending
        if self._about.lost:
            return _LOST[self._about.lost]
        if not self._about.device:
            return self._symptoms.unfinished(Judgement("NoOutput", "No rail was reported."))
        if not 0 < planned <= MAX_RAILS:
            message = f"The pods have {planned} rails, but the test needs from 1 to {MAX_RAILS}."
            return Judgement("NetworkNotConfigured", message)
        if self._unreadable or rails.keys() != set(range(planned)):
            return Judgement("OutputTruncated", f"The output has {len(rails)} of {planned} rails.")
        if self.expected.require_rdma and self._about.device == "cpu":
            return Judgement("SocketFallback", "RDMA is required, but the test ran over TCP.")
        ports = sum(max(end.ports for end in ends) for ends in rails.values())
        if ports < (self.expected.nics or 0):
            message = f"The pods have {count(ports, 'NIC')} each, not {self.expected.nics}."
            return Judgement("NICsMissing", message)
        return None

    def _spare(self, rails: list[_Ends]) -> list[int]:
        """Returns the rails that seem to have no cable. The search asks the other pairs too."""
        down = [at for at, ends in enumerate(rails) if all(end.state == "down" for end in ends)]
        # Where each GPU has its own port and most are up, the others are meant to be up too.
        has_one_each = len(rails) == (self.expected.ranks_per_node or 8) > 2 * len(down)
        is_rdma = self._about.device != "cpu" and len(down) < len(rails)
        return down if is_rdma and not (self.expected.nics or has_one_each) else []

    def _unmeasured(self, rails: dict[int, _Ends]) -> Judgement | None:
        for index, ends in rails.items() if self._about.load else ():
            for metric in METRICS:
                if not all(end.values.get(metric.key) for end in ends):
                    message = f"The output has no value of {metric.key} for rail {index}."
                    return Judgement("Unproven", message)
        return None

    def _time_of_load(self, rails: list[_Ends]) -> Progress | None:
        """Returns when the full load ran, from which the search tells which pairs overlapped."""
        began = min(filter(None, (ends[0].loaded_at for ends in rails)), default=0)
        return Progress(started_at=began, ended_at=began + self._about.load) if began else None

    def _unjudged(self, rails: list[_Ends]) -> str | None:
        if RAIL in self.expected.thresholds:
            return None
        if not self.expected.floor_share(RAIL):
            return "floors are off, so rails were only compared; set a threshold"
        for ends in rails:
            if not self._own_rate(ends) and self._assumed_rate(ends) != hardware.TCP_GBPS:
                return "a port did not report its rate; set nicGbps"
        return None

    def _own_rate(self, ends: _Ends) -> float:
        """Returns the faster end's rate, so that a degraded port does not lower its own floor."""
        declared = (self.expected.nic_gbps or 0) * max(end.ports for end in ends)
        return declared or max(end.gbps for end in ends)

    def _assumed_rate(self, ends: _Ends) -> float:
        """Returns the least rate of such machines, for a rail whose ports report none."""
        if self._own_rate(ends) or self._about.device == "cpu":
            return 0
        if not self.expected.require_rdma and any(end.transport.sockets for end in ends):
            return hardware.TCP_GBPS
        return self._least_rate(ends)

    def _least_rate(self, ends: _Ends) -> float:
        return max(hardware.least_gbps(self._about.gpu, end.card) for end in ends)

    def _rate(self, ends: _Ends) -> float:
        """Returns the Gb/s that a rail should have, even if both of its ports trained low."""
        expected, rate = self.expected, self._own_rate(ends)
        if not rate or self._about.device == "cpu":
            return rate or self._assumed_rate(ends)
        if not expected.nic_gbps:
            rates = [self._own_rate(each) for each in self._rails.values()]
            # Otherwise a slower port may be one for storage or management.
            if expected.nics or sum(map(bool, rates)) == (expected.ranks_per_node or 8):
                rate = max(rate, usual_fact(rates) or 0)
            if max(rates) < (least := self._least_rate(ends)):
                rate = least
        return min(rate, self._pcie_gbps())

    def _pcie_gbps(self) -> float:
        """Returns what a GPU's PCIe link carries, as the data cannot be faster than that.

        The best link of the pair counts, so that one narrow link does not lower its own floor.
        """
        sheet = hardware.ceilings(self._about.gpu, self.expected)
        most = sheet.get(hardware.HOST, inf)
        best = max(end.lanes * end.gts for ends in self._rails.values() for end in ends)
        if best and not hardware.on_superchip(self._about.gpu):
            most = min(most, max(best * hardware.pcie_speed(3, 1) / 8, hardware.least_pcie(sheet)))
        return round(8 * most, 1)

    def _reduced_links(self, rails: list[_Ends]) -> list[str]:
        fastest = max((end for ends in rails for end in ends), key=lambda end: end.gbps)
        if fastest.gbps < (self.expected.nic_gbps or self._least_rate((fastest, fastest))):
            return []
        return hardware.reduced_ports(fastest.gbps, self._about.gpu, fastest.card)

    def _floor(self, ends: _Ends) -> Floor | None:
        """Returns the floor. It allows for oversubscription, as the pair may cross switches."""
        rate = self._rate(ends)
        oversubscription = self.expected.oversubscription or 1
        value = round(rate * self.expected.floor_share(RAIL) / oversubscription, 3)
        basis = f"a port of {rate:g} Gb/s"
        return Floor(metric=RAIL, value=value, ceiling=rate, basis=basis) if value else None

    def _fault(self, ends: _Ends) -> Judgement | None:
        if wrong := sum(end.wrong for end in ends):
            return Judgement("WrongValues", f"{count(wrong, 'wrong value')} arrived")
        if states := {end.state for end in ends} - {"up"}:
            return Judgement("LinkDown", f"a port is {'missing' if 'gone' in states else 'down'}")
        if any(end.speed is None or end.error or end.hung for end in ends):
            # One end hangs when the other dies, so an error is reported before a stall.
            if error := next((end.error for end in ends if end.error), ""):
                log_lines = [line for end in ends for line in (*end.nccl, end.error)]
                return judge_error(error, "NetworkError", log_lines)
            return Judgement("WorkloadStalled", "no data arrived before the time limit")
        if warning := first(end.warning for end in ends):
            return warning
        if (stall := max(end.stall for end in ends)) > STALL_SECONDS:
            return Judgement("WorkloadStalled", f"a transfer stalled for {rounded(stall)} s")
        if wrong_path := self._wrong_path(ends):
            return wrong_path._replace(message=wrong_path.message.rstrip("."))
        speed = min(end.speed or 0 for end in ends)
        if (floor := self._floor(ends)) and speed < floor.value:
            message = f"{rounded(speed)} Gb/s, under the floor of {rounded(floor.value)}"
            if 0 < (ports := max(end.gbps for end in ends)) < floor.ceiling:
                message += f", as the ports run at {ports:g} Gb/s and not {floor.ceiling:g}"
            return Judgement("ThresholdViolated", message)
        missed = thresholds.check(self.expected.thresholds, _worst(ends))
        return missed and missed._replace(message=missed.message.rstrip("."))

    def _wrong_path(self, ends: _Ends) -> Judgement | None:
        if self._about.device == "cpu":
            return None
        transports = [end.transport for end in ends]
        paths = [
            HostPath(host=which, gpu=self._about.gpu, routes=sorted(path.routes_of(each.paths)))
            for which, each in zip(("end-0", "end-1"), transports, strict=True)
        ]
        expected = self.expected.model_copy(update={"nodes": 2, "require_channels": True})
        fallbacks = (each.fallback(expected.require_rdma) for each in transports)
        found = first(fallbacks) or path.shortfall(paths, expected, in_pod=True)
        # The search blames a node by its name, so the message speaks of neither end.
        return found and Judgement(found.reason, _WHICH_END.sub("", found.message))

    def _readings(
        self, rails: list[_Ends], faults: dict[int, Judgement], spare: list[int]
    ) -> Iterator[Reading]:
        """Yields each end's NIC. A port that is down fails alone, and other faults fail both."""
        for index, ends in enumerate(rails):
            wanted = {"gbps": f"{rate:g}"} if (rate := self._rate(ends)) else {}
            for rank, end in enumerate(ends):
                facts = {"gbps": f"{end.gbps:g}"} if end.gbps else {}
                facts |= {"state": "down"} if end.state == "down" else {}
                nic = Reading(
                    kind="nic", index=index, id=end.id, rank=rank, facts=facts, expected=wanted
                )
                if index not in spare and (own := _port_fault(end)):
                    nic = nic.failing("LinkDown", clip(own, 120))
                elif (fault := faults.get(index)) and not any(map(_port_fault, ends)):
                    nic = nic.failing(fault.reason, clip(fault.message, 120))
                yield nic


def _worst(ends: Sequence[_End]) -> dict[str, float]:
    """Returns the worst value of each metric that one of these ends measured."""
    measured = [end.values for end in ends]
    return {
        metric.key: metric.worst(values)
        for metric in METRICS
        if (values := [each[metric.key] for each in measured if metric.key in each])
    }


def _port_fault(end: _End) -> str | None:
    """Returns what is wrong with this end's own port."""
    if end.state != "up":
        return "it is missing" if end.state == "gone" else "its port is down"
    if (warning := end.warning) and warning.reason == "LinkDown":
        return f"its port failed during the test: {warning.message}"
    return None


def _summary(faults: dict[int, Judgement], rails: int) -> Judgement | None:
    """Returns one judgement for the pair. Rails with the same fault are named together."""
    indexes = defaultdict(list)
    for index, fault in faults.items():
        indexes[fault].append(str(index))

    def place(own: list[str]) -> str:
        if len(own) == 1:
            return f"rail {own[0]}"
        return f"all {rails} rails" if len(own) == rails else f"rails {', '.join(own)}"

    summary = summarize((place(own), fault) for fault, own in indexes.items())
    return summary and summary._replace(message=f"On {summary.message}")
