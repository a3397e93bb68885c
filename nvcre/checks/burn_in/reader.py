"""Judges nvcre's burn-in: each GPU against its floors, its siblings and its own first minutes."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import permutations
from statistics import median
from typing import Annotated, Literal

from pydantic import Field, ValidationError

from nvcre.api.base import Object, Stored
from nvcre.api.metrics import Metric
from nvcre.api.parts import Reading
from nvcre.api.reasons import POWER_LIMITED
from nvcre.api.result import Floor, Result, Unread
from nvcre.api.text import count, listing, rounded
from nvcre.checks.burn_in.floors import Floors
from nvcre.checks.inventory.gpu_health import lowered_power_limit, under_load
from nvcre.checks.inventory.reader import InventoryReader, versions
from nvcre.judge import peers, proof, thresholds
from nvcre.judge.devices import MAX_DEVICES, judgement_of, slow_devices, with_unit, worst_of
from nvcre.judge.hardware import FP8, GEMM, HOST, MEMORY, PEER
from nvcre.judge.peers import usual_fact
from nvcre.judge.reader import LINE_LIMIT
from nvcre.judge.reasons import Judgement, conclude, first
from nvcre.judge.symptoms import judge_error

_TABLE = (
    Metric(
        GEMM,
        unit="TFLOP/s",
        prometheus="nvcre_gpu_gemm_tflops",
        meaning="Sustained BF16 TFLOP/s of a node's slowest GPU; the median over nodes.",
        headline=True,
        part="gpu",
    ),
    Metric(
        FP8,
        unit="TFLOP/s",
        prometheus="nvcre_gpu_fp8_tflops",
        meaning="Sustained FP8 TFLOP/s of a node's slowest GPU; the median over nodes.",
        part="gpu",
        of="in FP8",
    ),
    Metric(
        MEMORY,
        unit="GB/s",
        prometheus="nvcre_gpu_memory_bandwidth_gbs",
        meaning="GB/s read and written by a node's slowest GPU; the median over nodes.",
        part="gpu",
        of="of memory bandwidth",
    ),
    Metric(
        HOST,
        unit="GB/s",
        prometheus="nvcre_gpu_host_copy_gbs",
        meaning="GB/s between the host and a node's slowest GPU; the median over nodes.",
        part="gpu",
        of="with the host",
    ),
    Metric(
        PEER,
        unit="GB/s",
        prometheus="nvcre_gpu_peer_copy_gbs",
        meaning="GB/s between a node's slowest GPU and its peers; the median over nodes.",
        part="gpu",
        of="with its peers",
    ),
)
METRICS = {metric.key: metric for metric in _TABLE}


MARK = "NVCRE_BURN "
SIBLINGS = {GEMM: 10, FP8: 15, MEMORY: 10, HOST: 30, PEER: 15}
"""By how many percent a GPU may be slower than the node's other GPUs."""
FALL = 10
"""By how many percent a GPU may be slower in the last quarter of the run than in the first."""
DIP, STALL = 15, 95
"""By how many percent a GPU's low window, and its very lowest, may be behind its own median."""

_METRIC = {"gemm": GEMM, "fp8": FP8, "memory": MEMORY, "host": HOST}
_WHERE = {
    "gemm": "repeats of one matrix multiplication",
    "fp8": "repeats of one FP8 matrix multiplication",
    "memory": "its memory",
    "host": "a copy to the host",
}
_OF_A_DEVICE = "CUDA error", "CUBLAS", "HIP error", "HIPBLAS"
_MAX_WINDOWS = 100_000
_REST_OF_INVENTORY = 2
"""Seconds for the lines of the NICs and the kernel log, which follow those of nvidia-smi."""
_Index = Annotated[int, Field(ge=0, lt=MAX_DEVICES)]
_Amount = Annotated[float, Field(ge=0, lt=1e15)]
_Name = Annotated[str, Field(max_length=80)]
_Pair = tuple[int, int]
_Speeds = dict[str, list[float | None]]


class _BurnRecord(Stored):
    """One line that burn_in.py prints."""

    test: Literal[
        "plan", "start", "host", "peer", "digest", "gemm", "fp8", "memory", "end", "error", "hung"
    ]
    gpu: _Index | None = None
    peer: _Index = 0
    gpus: Annotated[int, Field(ge=0, le=MAX_DEVICES)] = 0
    seconds: _Amount = 0
    speed: _Amount | None = None
    wrong: Annotated[int, Field(ge=0, lt=10**18)] = 0
    link: _Amount | None = None
    device: _Name = ""
    name: _Name = ""
    uuid: _Name = ""
    torch: _Name = ""
    sms: int = 0
    windows: int = 0
    digest: _Name = ""
    fp8: bool = False
    refusal: _Name = ""
    """Why PyTorch would not multiply in FP8 on a GPU that can."""
    error: str = ""


@dataclass
class _Gpu:
    last: dict[str, _BurnRecord] = field(default_factory=dict)
    """The latest record of each test."""
    speeds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    wrong: Counter[str] = field(default_factory=Counter)
    records: Counter[str] = field(default_factory=Counter)

    def __getitem__(self, test: str) -> _BurnRecord:
        return self.last.get(test) or _BurnRecord(test="plan")

    @property
    def kind(self) -> str:
        """What two GPUs must share for cuBLAS to give the same bits on both."""
        start = self["start"]
        return f"{start.name or 'CPU'}, {start.sms} SMs, PyTorch {start.torch}"

    @property
    def has_every_record(self) -> bool:
        """The first window of products only warms up, and has no speed."""
        windows = self["end"].windows or self.records["gemm"]
        return (
            {"start", "host", "digest", "end"} <= self.last.keys()
            and self.records["gemm"] == self.records["memory"] == windows
            and min(len(self.speeds[GEMM]) + 1, len(self.speeds[MEMORY])) >= max(windows, 2)
            and (
                not self["digest"].fp8
                or self.records["fp8"] == windows <= len(self.speeds[FP8]) + 1
            )
        )

    def reading(self, index: int) -> Reading:
        digest = self["digest"].digest
        kind = f"{self.kind}, with FP8" if self["digest"].fp8 else self.kind
        facts = {"digest": digest, "digestOf": kind} if digest else {}
        return Reading(kind="gpu", index=index, id=self["start"].uuid, facts=facts)


class BurnInReader(InventoryReader):
    speed_metric = METRICS[GEMM]
    proves = (METRICS[GEMM], METRICS[MEMORY], METRICS[HOST])
    log_marks = (MARK,)

    def start(self) -> None:
        super().start()
        self._node, self._gpus = _Gpu(), defaultdict[int, _Gpu](_Gpu)
        self._peers: dict[_Pair, _BurnRecord] = {}
        self._unreadable = False
        self._before_end = 0
        """How many inventories had begun when the last GPU ended."""
        self._hung_at: float | None = None

    def early_failure(self) -> Judgement | None:
        """Ends the test once the driver has hung, as each later step would only wait for it."""
        hung = next(filter(None, (now.hung for now in self.snapshots.taken)), None)
        if not (hung and self.clock):
            return None
        self._hung_at = self._hung_at or self.clock()
        is_read = self.clock() - self._hung_at >= _REST_OF_INVENTORY
        return Judgement("DriverHung", f"{hung}.") if is_read else None

    def is_followed_by(self, text: str) -> bool:
        return '"plan"' in text and bool(self._node.last or self._gpus)

    def read(self, line: str, whole: bool) -> None:
        if MARK not in line:
            return super().read(line, whole)
        try:
            record = _BurnRecord.model_validate_json(line.partition(MARK)[2][:LINE_LIMIT])
        except ValidationError:
            self._unreadable = True  # The line may have reported a wrong value.
            return None
        gpu = self._node if record.gpu is None else self._gpus[record.gpu]
        gpu.last[record.test] = record
        gpu.records[record.test] += 1
        if record.test == "end":
            self._before_end = len(self.snapshots.taken)
        elif record.test == "peer":
            # A second record of a pair must not hide the first.
            self._unreadable |= (record.gpu, record.peer) in self._peers
            self._peers[record.gpu or 0, record.peer] = record
        elif key := _METRIC.get(record.test):
            gpu.wrong[record.test] += record.wrong
            if record.speed is not None and len(gpu.speeds[key]) < _MAX_WINDOWS:
                gpu.speeds[key].append(record.speed)
        elif record.error:
            self.troubled = self.symptoms.feed(record.error)
        return None

    def finish(self) -> Result:
        highest_index = max(self._gpus, default=-1)
        size = max(self.expected.ranks_per_node or 0, self._node["plan"].gpus, highest_index + 1)
        gpus = [self._gpus[index] for index in range(size)]
        seconds = min((gpu["end"].seconds for gpu in gpus), default=0)
        on_cpu = any(gpu["start"].device == "cpu" for gpu in gpus)
        inventory, node_fault = self.examine(seconds)
        hosts = [(gpu["host"].link, gpu["host"].speed) for gpu in gpus]
        limits = Floors({gpu["start"].name for gpu in gpus}, hosts, inventory, self.expected)
        floors = limits.by_metric
        slow_pairs = {} if on_cpu else self._slow_pairs(gpus, limits)
        speeds = self._speeds(gpus, slow_pairs)

        readings = [gpu.reading(index) for index, gpu in enumerate(gpus)]
        faults = [*self._wrong_values(gpus), *_deaths(gpus)]
        if not on_cpu:
            faults += self._slowness(gpus, speeds, floors)
            faults += self._slow_peers(slow_pairs, limits)
        for index, fault in faults:
            readings[index] = readings[index].failing(fault.reason, fault.message)
        readings = [self._with_load(_with_inventory(each, inventory)) for each in readings]
        readings += (each for each in inventory if each.kind != "gpu" or each.index >= size)

        metrics = worst_of(speeds, METRICS)
        unjudged = self._unjudged(metrics, limits)
        failure = first(
            [
                judgement_of(readings),
                *self._node_faults(gpus),
                _slow_link(slow_pairs),
                self.ending(self.symptoms),
                self._unfinished(gpus, seconds),
                Judgement("NotAGPU", "The test ran on the CPU.") if on_cpu else node_fault,
            ]
        ) or first([thresholds.check(self.expected.thresholds, metrics), self._uncopied(limits)])
        passed = f"{count(len(gpus), 'GPU')} ran for {seconds:.0f} s with no wrong value."
        if unjudged:
            passed += f" Speed was not judged: {unjudged}."
        return conclude(
            failure or Judgement("Passed", passed),
            1,
            parts=readings,
            devices=speeds,
            metrics=metrics,
            floor=floors.get(GEMM),
            speed_judged=not (on_cpu or unjudged),
            unjudged=unjudged,
            corrupt=bool(failure and failure.reason == "WrongValues"),
            versions=versions(inventory) | ({"torch": gpus[0]["start"].torch} if gpus else {}),
            **self._remarks(inventory, limits),
        )

    def _with_load(self, gpu: Reading) -> Reading:
        """Returns the GPU with its state in the inventory that was taken during the load."""
        states = (each for now in self.snapshots.taken[1:-1] for each in now.gpus or ())
        state = next((each for each in states if each.get("uuid") == gpu.id), {})
        return gpu.model_copy(update={"facts": gpu.facts | under_load(state)})

    def _speeds(self, gpus: list[_Gpu], slow_pairs: dict[_Pair, Judgement]) -> _Speeds:
        """Returns each GPU's low window for each metric, and the speed of its slowest peer."""
        found: _Speeds = {
            key: [proof.low(gpu.speeds[key]) if gpu.speeds[key] else None for gpu in gpus]
            for key in _METRIC.values()
        }
        copies, ends = defaultdict(list), _ends_at_fault(slow_pairs)
        for pair, speed in self._copies.items():
            # A slow GPU does not make its peers look slow.
            for index in ends.get(pair) or pair:
                copies[index].append(speed)
        found[PEER] = [min(copies[index], default=None) for index in range(len(gpus))]
        return {
            key: [None if value is None else float(f"{value:.4g}") for value in values]
            for key, values in found.items()
            if set(values) - {None}
        }

    @property
    def _copies(self) -> dict[_Pair, float]:
        """The speed of each copy between two GPUs that can reach each other."""
        return {
            pair: each.speed
            for pair, each in self._peers.items()
            if each.speed is not None and pair[1] in self._gpus
        }

    def _unjudged(self, metrics: dict[str, float], limits: Floors) -> str | None:
        if not self.expected.speed_floors:
            why = f"floors are off, so GPUs were only compared; set a threshold for {GEMM}"
            return None if GEMM in self.expected.thresholds else why
        if keys := metrics.keys() - {FP8, *limits.by_metric, *self.expected.thresholds}:
            how = f"add a Gpu to a site catalog, or set a threshold for {listing(keys)}"
            return f"{limits.name or 'this GPU'} has no default floor; {how}"
        return None

    def _remarks(self, inventory: list[Reading], limits: Floors) -> Object:
        remarks = self.remarks(inventory)
        unread = [*(remarks["not_checked"] or ()), *limits.not_checked]
        if limits.name and not limits.has_nvlink and self._pairs_without_copy():
            unread.append(Unread(what="copies between GPUs", why="some cards have no peer access"))
        if refusal := max((gpu["digest"].refusal for gpu in self._gpus.values()), default=""):
            unread.append(Unread(what="FP8 products", why=f"PyTorch refused them: {refusal}"))
        reduced = [*(remarks["reduced_links"] or ()), *limits.reduced_links]
        return {"not_checked": unread or None, "reduced_links": reduced or None}

    def _pairs_without_copy(self) -> list[_Pair]:
        copies = self._copies
        return [pair for pair in permutations(sorted(self._gpus), 2) if pair not in copies]

    def _uncopied(self, limits: Floors) -> Judgement | None:
        """Returns the copies that a pass needs and lacks. PCIe cards may have no peer access."""
        pairs = self._pairs_without_copy()
        if not limits.has_nvlink:
            pairs = [pair for pair in pairs if self._peers and pair not in self._peers]
        if not pairs:
            return None
        which = listing((f"{gpu} to {peer}" for gpu, peer in pairs), 4)
        if pairs[0] in self._peers:
            return Judgement("NVLinkError", f"There is no peer access from GPU {which}.")
        return Judgement("Unproven", f"The output has no copy from GPU {which}.")

    def _wrong_values(self, gpus: list[_Gpu]) -> Iterator[tuple[int, Judgement]]:
        agreed = usual_fact(gpu["digest"].digest for gpu in gpus if gpu["digest"].digest)
        suspects = self._in_every_bad_copy()
        for index, gpu in enumerate(gpus):
            for test, wrong in gpu.wrong.items():
                if wrong:
                    message = f"{count(wrong, 'wrong value')} in {_WHERE[test]}"
                    yield index, Judgement("WrongValues", message)
            if agreed and gpu["digest"].digest not in ("", agreed) and _are_alike(gpus):
                yield index, Judgement("WrongValues", "its product differs from its siblings'")
            if suspects == {index}:
                yield index, Judgement("WrongValues", "wrong values in its copies with other GPUs")

    def _in_every_bad_copy(self) -> set[int] | None:
        bad = [set(pair) for pair, record in self._peers.items() if record.wrong]
        return set.intersection(*bad) if bad else None

    def _node_faults(self, gpus: list[_Gpu]) -> Iterator[Judgement]:
        """Yields the faults of the node that no single GPU explains."""
        if (suspects := self._in_every_bad_copy()) is not None and len(suspects) != 1:
            pairs = [f"{a} to {b}" for (a, b), each in self._peers.items() if each.wrong]
            yield Judgement("WrongValues", f"Copies were wrong from GPU {', '.join(pairs[:4])}.")
        digests = [gpu["digest"].digest for gpu in gpus if gpu["digest"].digest]
        if len(set(digests)) > 1 and not usual_fact(digests) and _are_alike(gpus):
            yield Judgement("WrongValues", "The GPUs' products differ, and no majority agrees.")
        if "hung" in self._node.last or (gpus and all("hung" in gpu.last for gpu in gpus)):
            yield Judgement("WorkloadStalled", "The GPUs stopped answering.")
        if error := next((g["error"].error for g in (self._node, *gpus) if g["error"].error), ""):
            cause = judge_error(error, "WorkloadFailed")
            yield Judgement(cause.reason, f"{cause.message}.")

    def _slowness(
        self, gpus: list[_Gpu], speeds: _Speeds, floors: dict[str, Floor]
    ) -> Iterator[tuple[int, Judgement]]:
        for key in filter(speeds.__contains__, _METRIC.values()):
            usual = [median(gpu.speeds[key]) if gpu.speeds[key] else None for gpu in gpus]
            percent = SIBLINGS[key] if _are_alike(gpus) else None
            behind = slow_devices(METRICS[key], usual, None, percent, "SlowGPU")
            for index, value in enumerate(speeds[key]):
                if value is None:
                    continue
                fault = behind.get(index) or _fall(METRICS[key], gpus[index].speeds[key])
                if fault := fault or self._under_limit(key, value, floors):
                    yield index, fault if key == HOST else self._with_cause(gpus[index], fault)

    def _under_limit(self, key: str, value: float, floors: dict[str, Floor]) -> Judgement | None:
        if threshold := self.expected.thresholds.get(key):
            return thresholds.miss(key, threshold, value)
        return _under_floor(floors.get(key), value)

    def _with_cause(self, gpu: _Gpu, fault: Judgement) -> Judgement:
        """Names a lowered power limit as the cause of slow products or slow memory."""
        states = (each for now in self.snapshots.taken for each in now.gpus or ())
        own = (each for each in states if each.get("uuid") == gpu["start"].uuid)
        limit = next(filter(None, map(lowered_power_limit, own)), None)
        return Judgement(POWER_LIMITED, f"{fault.message}, with a {limit}") if limit else fault

    def _slow_pairs(self, gpus: list[_Gpu], limits: Floors) -> dict[_Pair, Judgement]:
        copies, slow = self._copies, {}
        for pair, speed in copies.items():
            if fault := self._under_limit(PEER, float(f"{speed:.4g}"), limits.by_metric):
                slow[pair] = fault
        # PCIe cards are not compared on copies between GPUs, whose speed depends on the slot.
        if limits.has_nvlink and _are_alike(gpus):
            for pair, behind in peers.behind_siblings(
                METRICS[PEER], copies, SIBLINGS[PEER]
            ).items():
                speed_text = with_unit(METRICS[PEER], behind.value)
                message = f"{speed_text}, {behind.percent:.0f}% below its siblings"
                slow[pair] = Judgement("SlowGPU", message)
        return dict(sorted(slow.items(), key=lambda each: copies[each[0]]))

    def _slow_peers(
        self, slow_pairs: dict[_Pair, Judgement], limits: Floors
    ) -> Iterator[tuple[int, Judgement]]:
        for pair, ends in _ends_at_fault(slow_pairs).items():
            yield from ((index, slow_pairs[pair]) for index in ends)
        copies = self._copies
        for index, floor in limits.of_bridges.items():
            best = max((speed for pair, speed in copies.items() if pair[0] == index), default=None)
            if best is not None and (fault := _under_floor(floor, best)):
                yield index, fault

    def _unfinished(self, gpus: list[_Gpu], seconds: float) -> Judgement | None:
        if not self._gpus or not any(gpu.last for gpu in gpus):
            return self.symptoms.unfinished(Judgement("NoOutput", "No GPU reported."))
        is_whole = "plan" in self._node.last and all(gpu.has_every_record for gpu in gpus)
        if self._unreadable or not is_whole:
            return Judgement("OutputTruncated", "Not every GPU reported every test.")
        asked = self.expected.time_limit_seconds or self._node["plan"].seconds
        if seconds < asked:
            return Judgement("OutputTruncated", f"A GPU ran for only {seconds:.0f} of {asked:g} s.")
        if len(self.snapshots.taken) <= self._before_end and self.snapshots.taken[0].gpus:
            return Judgement("OutputTruncated", "The counters were not read after the test.")
        return None


def _under_floor(floor: Floor | None, value: float) -> Judgement | None:
    if floor is None or value >= floor.value:
        return None
    limit = f"{rounded(floor.value)} (ceiling {rounded(floor.ceiling)})"
    message = f"{with_unit(METRICS[floor.metric], value)}, under the floor of {limit}"
    return Judgement("ThresholdViolated", message)


def _fall(metric: Metric, windows: list[float]) -> Judgement | None:
    """Returns how a GPU fell behind its own speed: by the end of the run, or for part of it."""
    if not (quarter := len(windows) // 4):
        return None
    was, now = median(windows[:quarter]), median(windows[-quarter:])
    if metric.loss(was, now) > FALL:
        fell = f"fell from {rounded(was)} to {with_unit(metric, now)} under load"
        return Judgement("SpeedFell", fell)
    usual = median(windows)
    if metric.loss(usual, proof.low(windows)) > DIP or metric.loss(usual, min(windows)) > STALL:
        slow = [speed for speed in windows if metric.loss(usual, speed) > DIP]
        fell = f"fell from {rounded(usual)} to {with_unit(metric, median(slow))}"
        return Judgement("SpeedFell", f"{fell} for {len(slow)} of {len(windows)} windows")
    return None


def _ends_at_fault(slow_pairs: dict[_Pair, Judgement]) -> dict[_Pair, list[int]]:
    """Returns the end of each slow copy that has more slow peers. A lone pair blames neither."""
    slow_peers = Counter(index for ends in set(map(frozenset, slow_pairs)) for index in ends)
    found = {}
    for pair in slow_pairs:
        most = max(slow_peers[index] for index in pair)
        found[pair] = [index for index in pair if slow_peers[index] == most > 1]
    return found


def _slow_link(slow_pairs: dict[_Pair, Judgement]) -> Judgement | None:
    """Returns the slowest copy that neither of its GPUs explains."""
    for (gpu, peer), ends in _ends_at_fault(slow_pairs).items():
        if not ends:
            fault = slow_pairs[gpu, peer]
            return Judgement(fault.reason, f"From GPU {gpu} to GPU {peer}: {fault.message}.")
    return None


def _deaths(gpus: list[_Gpu]) -> Iterator[tuple[int, Judgement]]:
    """Yields the GPUs that hung or died. A vague error counts only if another GPU finished."""
    survivors = any("end" in gpu.last for gpu in gpus)
    for index, gpu in enumerate(gpus):
        if "hung" in gpu.last and survivors:
            yield index, Judgement("GPUError", "it stopped answering, and its siblings did not")
        if error := gpu["error"].error:
            on_device = survivors and any(word in error for word in _OF_A_DEVICE)
            cause = judge_error(error, "GPUError" if on_device else "WorkloadFailed")
            is_its_own = survivors and cause.reason in ("KernelFailed", "GPUUnavailable")
            if is_its_own or cause.reason in ("GPUError", "GPULost"):
                yield index, Judgement(cause.reason, cause.message.rstrip("."))


def _are_alike(gpus: list[_Gpu]) -> bool:
    return len({gpu.kind for gpu in gpus if "start" in gpu.last}) == 1


def _with_inventory(gpu: Reading, inventory: list[Reading]) -> Reading:
    """Returns the GPU with all that the inventory read of it, and the worse fault."""
    gpus = [each for each in inventory if each.kind == "gpu"]
    same_id = [each for each in gpus if gpu.id and each.id == gpu.id]
    same_index = [each for each in gpus if each.index == gpu.index]
    if (listed := next(iter(same_id or same_index), None)) is None:
        return gpu
    update: Object = {
        "id": listed.id or gpu.id,
        "serial": listed.serial,
        "warnings": listed.warnings,
    }
    update["facts"] = listed.facts | gpu.facts
    if fault := first(Judgement(r.reason, r.message) for r in (gpu, listed) if r.reason):
        update |= {"reason": fault.reason, "message": fault.message}
    return gpu.model_copy(update=update)
