"""Judges RVS by its closing table and its lines about each GPU. It exits with 0 when it fails."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from nvcre.api.metrics import Metric
from nvcre.api.parts import Reading
from nvcre.api.result import Result, Unread
from nvcre.api.text import clip, count, listing
from nvcre.judge.devices import MAX_DEVICES, judgement_of, slow_devices
from nvcre.judge.kernel_log import ADDRESS, pci_address
from nvcre.judge.lines import host_of, split_prefix
from nvcre.judge.reader import LINE_LIMIT, Reader
from nvcre.judge.reasons import Judgement, conclude, first
from nvcre.judge.symptoms import Symptoms
from nvcre.judge.wording import AMD

_COPIES = {"BABEL", "PBQT", "PEBB"}
_STRESS = {*_COPIES, "GST", "IET", "MEM"}
LEVELS = {2: {*_COPIES, "PEQT"}, 3: {*_COPIES, "GST"}, 4: _STRESS, 5: _STRESS}
"""The modules that each level runs. Level 1 only lists the packages that are installed."""
_PER_GPU = "GST", "IET"
"""The modules that print a verdict for each GPU."""

_TITLE, _START = "ROCm Validation Suite (RVS) Summary", "Action name :"
_LOG_LEVEL = re.compile(r"\[(?:RESULT|ERROR|INFO|DEBUG|TRACE) *\]")
_VERSION = re.compile(r"\| (RVS|ROCm|amdgpu) version +\| (\d\S{0,30})")
_COUNT = re.compile(r"\| GPUs +\| (?:(\d{1,3}) |No GPUs)")
_ID = re.compile(r"\| [^|]{0,40}? - (\d{1,10}) +(?=\|)")
_PLACE = re.compile(rf"\| \d{{1,3}} - \d{{1,3}} - ({ADDRESS})")
_ACTION = re.compile(r"\| (\S[^|]{0,80}?) +\| (\w{1,20}) +\| (PASS|FAIL) +\|")
_BORDER = re.compile(r"\+-{20,}\+$")
_VERDICT = re.compile(
    r"\[([^][]{1,80})\] \[GPU:: *(\d{1,10})\] "
    r"(?:GFLOPS (\d{1,12})[\d.]* Target GFLOPS: (\d{1,12})[\d.]* met|pass): (TRUE|FALSE)"
)
_MEMORY_ERRORS = re.compile(r"Number of errors :[1-9]\d{0,18}")
_GIGAFLOPS, _SLOW_PERCENT = Metric("gigaflops", "GFLOP/s"), 20
_MAX_ACTIONS = 1000


def _senders() -> Callable[[str], tuple[str, str]]:
    """Returns what finds a line's host. RVS's own `[RESULT]` must not be taken for a label."""
    return lambda line: (host_of(split_prefix(_LOG_LEVEL.sub("|", line, 1))[0]), line)


class RvsReader(Reader):
    senders = staticmethod(_senders)
    skip_flood = False
    log_marks = (_START, _TITLE)

    def start(self) -> None:
        self._symptoms, self._versions = Symptoms(), dict[str, str]()
        self._in_table = self._is_whole = False
        self._gpus: int | None = None
        self._ids: list[str] = []
        self._addresses: list[str] = []
        self._modules: dict[str, str] = {}
        """The module of each action that the table lists."""
        self._failed: set[str] = set()
        self._tested: dict[str, set[str]] = defaultdict(set)
        """By action, the IDs of the GPUs that have a verdict."""
        self._missed: dict[str, dict[str, Judgement]] = defaultdict(dict)
        self._speeds: dict[str, dict[str, float]] = defaultdict(dict)
        self._without_target: set[str] = set()
        self._error = self._memory_errors = ""

    def vendor(self) -> str:
        return AMD

    def is_followed_by(self, text: str) -> bool:
        return self._in_table and bool(self._modules)

    def read(self, line: str, whole: bool) -> None:
        line = line[:LINE_LIMIT].rstrip()
        self._in_table |= _TITLE in line
        if self._in_table and line.endswith(("|", "+")):
            self._read_table(line)
        elif verdict := _VERDICT.search(line):
            self._read_verdict(*verdict.groups(""))
        elif errors := _MEMORY_ERRORS.search(line):
            self._memory_errors = errors[0].rpartition(":")[2]
        elif line.strip("+="):
            self.troubled = self._symptoms.feed(line)
            if "RVS-ERROR" in line and not self._error:
                self._error = clip(line[line.index("RVS-ERROR") :], 200).rstrip(".! ")

    def _read_table(self, line: str) -> None:
        if action := _ACTION.search(line):
            self._is_whole = False
            if len(self._modules) < _MAX_ACTIONS:
                self._modules[action[1]] = action[2]
            if action[3] == "FAIL" and len(self._failed) < _MAX_ACTIONS:
                self._failed.add(action[1])
        elif _BORDER.search(line):
            self._is_whole = bool(self._modules)
        elif version := _VERSION.search(line):
            self._versions[version[1].lower().replace("amdgpu", "driver")] = version[2]
        elif gpus := _COUNT.search(line):
            self._gpus = int(gpus[1] or 0)
        elif len(self._ids) + len(self._addresses) < 2 * MAX_DEVICES:
            self._ids += _ID.findall(line)
            self._addresses += map(pci_address, _PLACE.findall(line))

    def _read_verdict(self, action: str, gpu: str, speed: str, target: str, met: str) -> None:
        if len(self._tested) >= _MAX_ACTIONS or len(self._tested[action]) >= MAX_DEVICES:
            return
        self._tested[action].add(gpu)
        if speed:
            self._speeds[action][gpu] = float(speed)
        if target and not int(target):
            self._without_target.add(action)
        is_far_under = speed and int(speed) < int(target) * (1 - _SLOW_PERCENT / 100)
        if speed and (met == "FALSE" or is_far_under):
            message = f"{action} reached {speed} GFLOP/s, under RVS's target of {target}"
            self._missed[action][gpu] = Judgement("SlowGPU", message)
        elif met == "FALSE":
            self._missed[action][gpu] = Judgement("DiagnosticFailed", f"{action} failed")

    def finish(self) -> Result:
        parts = self._faulty_gpus()
        failure = first([judgement_of(parts), *self._node_faults(), self.ending(self._symptoms)])
        gpus = count(self._gpus or 0, "GPU")
        passed = Judgement("Passed", f"{count(len(self._modules), 'action')} passed on {gpus}.")
        unread = [
            Unread(what=f"the speed of {listing(names)}", why="RVS sets no target for it")
            for names in filter(None, [self._without_target])
        ]
        return conclude(
            failure or self._gap() or passed,
            1,
            parts=parts or None,
            versions=self._versions,
            not_checked=unread or None,
            corrupt=bool(self._memory_errors),
        )

    def _faulty_gpus(self) -> list[Reading]:
        """Returns the GPUs that missed a target that others met, or are far slower than others."""
        # RVS numbers the GPUs as HIP does, and amd-smi by their PCI addresses.
        places = sorted(zip(self._addresses, self._ids, strict=False))
        gpus = [Reading(kind="gpu", index=i, facts={"busId": p[0]}) for i, p in enumerate(places)]
        for action in self._tested:
            speeds = [self._speeds[action].get(gpu) for _, gpu in places]
            slow = slow_devices(_GIGAFLOPS, speeds, None, _SLOW_PERCENT, "SlowGPU")
            for index, (_, gpu) in enumerate(places):
                if (miss := self._missed[action].get(gpu)) and not self._all_missed(action):
                    gpus[index] = gpus[index].failing(miss.reason, miss.message)
                elif index in slow:
                    message = f"{action} reached {slow[index].message}"
                    gpus[index] = gpus[index].failing("SlowGPU", message)
        return [gpu for gpu in gpus if gpu.reason]

    def _all_missed(self, action: str) -> bool:
        return 1 < len(self._missed[action]) == len(self._tested[action])

    def _node_faults(self) -> Iterator[Judgement]:
        """Yields the failures that name no single GPU."""
        if errors := self._memory_errors:
            yield Judgement("WrongValues", f"The memory test read wrong values: {errors}.")
        if self._gpus == 0:
            yield Judgement("GPUsNotVisible", "RVS found no GPU.")
        for action, missed in list(self._missed.items()):
            if self._all_missed(action):
                yield Judgement("ThresholdViolated", f"Every GPU missed the target of {action}.")
            elif unlisted := missed.keys() - self._ids[: len(self._addresses)]:
                miss = missed[min(unlisted)]
                yield miss._replace(message=f"The GPU with the ID {min(unlisted)}: {miss.message}.")
        for action in sorted(name for name in self._failed if not self._missed.get(name)):
            if self._modules.get(action) == "PEQT":
                yield Judgement("LinkDegraded", f"A GPU's PCIe link failed the action {action}.")
            else:
                said = f" {self._error}." if self._error else ""
                failed = f"The action {action} failed, and named no GPU.{said}"
                reason = self._symptoms.cause.reason if self._symptoms.cause else "DiagnosticError"
                yield Judgement(reason, f"{failed} {self._symptoms.evidence()}".strip())
        if self._error and not self._modules:
            yield Judgement("DiagnosticError", f"RVS stopped before its summary. {self._error}.")

    def _gap(self) -> Judgement | None:
        """Returns the evidence that a pass needs and lacks."""
        if not (self._in_table or self._tested):
            message = f"There is no summary of RVS. {self._symptoms.evidence()}".strip()
            return self._symptoms.unfinished(Judgement("NoOutput", message))
        if not self._is_whole or self._gpus is None or self._tested.keys() - self._modules.keys():
            return Judgement("OutputTruncated", "The summary of RVS is missing or cut off.")
        modules = set(self._modules.values())
        if missing := LEVELS.get(self.expected.dcgm_level or 0, set()) - modules:
            return Judgement("TestsSkipped", f"These modules did not run: {listing(missing)}.")
        if modules.isdisjoint(_STRESS):
            return Judgement("TestsSkipped", f"No module loaded a GPU. Ran: {listing(modules)}.")
        if self._gpus < (wanted := self.expected.ranks_per_node or 0):
            tested = count(self._gpus, "GPU")
            return Judgement("GPUsUntested", f"RVS tested only {tested} of {wanted}.")
        for action, module in self._modules.items():
            if module in _PER_GPU and (have := len(self._tested.get(action, ()))) < self._gpus:
                message = f"{action} has a result for only {have} of {self._gpus} GPUs."
                return Judgement("GPUsUntested", message)
        return None
