"""Why a workload died, from its error lines and its exit code."""

import re
from dataclasses import dataclass, field

from nvcre.api.text import clip
from nvcre.judge.lines import split_prefix
from nvcre.judge.reasons import Finding, first

# Matched against the line in lower case. None of these fails a run that ended well, except that a
# GPU error always does.
_CAUSES = {
    "GPUError": r"uncorrectable (?:ecc|nvlink) error|cuda_?error_?(?:ecc|nvlink)_?uncorrectable"
    r"|xid \(pci:|fallen off the bus|gpu is lost|gpu requires reset|unspecified launch failure"
    r"|hardware stack error",
    "FabricManagerNotReady": r"system not yet initialized",
    "LockedMemoryLimit": r"ibv_(?:reg_mr|create_[cq][qp])\w* failed.{0,40}cannot allocate memory"
    r"|rlimit_memlock|max locked memory|memlock limit",
    "SharedMemoryTooSmall": r"(?:creating|attaching to) shared memory segment"
    r"|(?:/dev/shm|posix_fallocate).{0,120}no space left|failed to extend /dev/shm"
    r"|insufficient shared memory|bus error",
    "OutOfMemory": r"out of memory|outofmemoryerror|oom[-_ ]?kill|std::bad_alloc",
    "DriverMismatch": r"driver version is insufficient|driver/library version mismatch"
    r"|unsupported display driver|forward compatibility was attempted|no kernel image is available"
    r"|driver on your system is too old|unsupported toolchain|incompatible nccl versions",
    "GPUsNotVisible": r"no cuda-capable device|invalid device ordinal|invalid number of gpus"
    r"|no cuda gpus are available|found no nvidia driver|busy or unavailable"
    r"|duplicate gpu detected",
    "NetworkNotConfigured": r"no socket interface found|error: network \S+ not found"
    r"|failed to initialize any net plugin|mnnvl.{0,80}not (?:working|supported)",
    "CommandNotFound": r"command not found|: \d+: .{1,200}: not found|exec format error"
    r"|error while loading shared libraries|symbol lookup error|can't open file"
    r"|unable to (?:find|launch) the specified (?:executable|application)",
    "ImportFailed": r"modulenotfounderror|importerror",
    "BadArgument": r"(?:invalid|unrecognized|unknown) (?:option|argument)|error: argument "
    r"|invalid sizes? (?:specified )?for|not enough slots|parse error:|is not divisible by",
    "PeerUnreachable": r"could not resolve hostname|name or service not known"
    r"|temporary failure in name resolution|ssh: connect to host|permission denied \(publickey"
    r"|host key verification failed|unable to reliably start|rendezvous(?:connection|timeout)error"
    r"|client socket has timed out",
    "NetworkError": r"remote process exited or there was a network error"
    r"|got completion (?:from peer|with error)|ibv_modify_qp failed"
    r"|transport retry counter|ncclremoteerror",
    "WorkloadStalled": r"test timeout \(|watchdog caught collective operation timeout",
    "WorkloadKilled": r"exited on signal 9 |signal 9 \(sigkill\)",
}
_FATAL = (
    r"test (?:nccl |cuda )?failure|test timeout \(|exited on signal|exited with non-zero status"
    r"|segmentation fault|srun: error|cancelled at |childfailederror|terminate called"
    r"|traceback \(most recent|(?:cuda|nccl) error[: ]|watchdog caught|\[rank\d+\]: \w+error: "
)
_EXCEPTION = re.compile(r"[\w.]*(?:Error|Exception): ")
_CAUSE = {reason: re.compile(pattern) for reason, pattern in _CAUSES.items()}
_IS_FATAL = re.compile(_FATAL)
_ANY = re.compile("|".join([*_CAUSES.values(), _FATAL, "nccl warn |error: "]))
_HOST = re.compile(
    r"(?:^|(?<=[\s:\]]))(?P<a>[\w.-]++)(?:: Test (?:NCCL|CUDA|timeout)| pid \d++: Test failure"
    r"|:\d++:\d++ \[\d++\] |: tasks? \d)| on node (?P<b>[\w.-]++) exited"
)
_ECHO = re.compile(
    r"Test failure|exited with non-zero|srun: |Traceback|ChildFailed|exited on signal"
)
"""Lines that only repeat that something failed. They do not replace one that says what did."""

_EXIT_CODES = {126: "CommandNotFound", 127: "CommandNotFound", 137: "WorkloadKilled"}
_TERMINATED = 143


@dataclass
class Symptoms:
    causes: dict[str, Finding] = field(default_factory=dict)
    first_warning: Finding | None = None
    last_error: Finding | None = None
    last_line: str = ""
    fatal: bool = False
    hosts: set[str] = field(default_factory=set)
    """Those that reported a failure, which need not be those at fault."""

    def feed(self, line: str) -> bool:
        """Note the line, and say whether it tells of trouble."""
        self.last_line = line
        lower = line.lower()
        if not _ANY.search(lower):
            return False
        named = _HOST.search(line)
        host = (named["a"] or named["b"])[:80] if named else None
        text = _quote(line, host)
        for reason, pattern in _CAUSE.items():
            if reason not in self.causes and pattern.search(lower):
                self.causes[reason] = Finding(reason, text, host)
        if "NCCL WARN " in line:
            self.first_warning = self.first_warning or Finding("WorkloadFailed", text, host)
        elif _IS_FATAL.search(lower) or (self.fatal and _EXCEPTION.search(line)):
            self._note_error(Finding("WorkloadFailed", text, host))
        return True

    def _note_error(self, error: Finding) -> None:
        self.fatal = True
        if error.host and len(self.hosts) < 4096:
            self.hosts.add(error.host)
        if not self.last_error or not _ECHO.search(error.message):
            self.last_error = error

    def survived(self) -> None:
        """The workload went on, so what was seen did not kill it."""
        self.causes = {"GPUError": self.causes["GPUError"]} if self.gpu_error else {}
        self.fatal, self.last_error = False, None

    @property
    def gpu_error(self) -> Finding | None:
        return self.causes.get("GPUError")

    def death(self, exit_code: int | None) -> Finding | None:
        """Why the workload failed, if it did. Without an exit code, its lines decide."""
        cause = first(self.causes.values())
        if not (exit_code or self.fatal or self.gpu_error):
            return None
        if exit_code == _TERMINATED and not self.fatal and not self.gpu_error:
            return Finding("Interrupted", "The workload was told to stop before its end.")
        reason = cause.reason if cause else _EXIT_CODES.get(exit_code or 0, "WorkloadFailed")
        status = f"Exit code {exit_code}." if exit_code else ""
        return Finding(reason, f"{self.evidence()} {status}".strip(), cause and cause.host)

    def unfinished(self, finding: Finding) -> Finding:
        """The cause that the output gives for a run that lacks its end, or else `finding`."""
        cause = first(self.causes.values())
        return cause._replace(message=self.evidence()) if cause else finding

    def evidence(self) -> str:
        """The line that gave the cause, the first NCCL warning and the last error, once each."""
        labels: dict[str, str] = {}
        for label, seen in (
            ("Last error", self.last_error),
            ("First NCCL WARN", self.first_warning),
            ("Cause", first(self.causes.values())),
        ):
            if seen:
                label = labels.pop(seen.message, label + (f" on {seen.host}" if seen.host else ""))
                labels[seen.message] = label
        if not labels and self.last_line.strip():
            labels[_quote(self.last_line, None)] = "Last line"
        return " ".join(f"{label}: {text}." for text, label in reversed(labels.items()))


def _quote(line: str, host: str | None) -> str:
    text = line.partition("NCCL WARN ")[2] or split_prefix(line)[1]
    return clip(" ".join(text.split()).removeprefix(f"{host}: ").strip(". "), 200)
