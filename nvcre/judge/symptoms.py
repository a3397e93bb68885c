"""Finds why a workload died, from its error lines and its exit code."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from nvcre.api.text import clip
from nvcre.judge.kernel_log import is_fault
from nvcre.judge.lines import INFO, split_prefix
from nvcre.judge.reasons import Judgement, first, naming

# The phrases are in lower case and separated by bars, as plain text is found far faster than a
# pattern. Only the reasons in `_LASTING` fail a run that exited with 0.
_PHRASES = {
    "GPUError": "uncorrectable ecc error|uncorrectable nvlink error|cuda_error_ecc_uncorrectable"
    "|xid (pci:|fallen off the bus|gpu is lost|gpu requires reset|hiperroreccnotcorrectable",
    "LinkDown": "event : port error|event: port error|async fatal event: ",
    "GPULost": "unable to determine the device handle for gpu|nvml_error_gpu_is_lost"
    "|nvmlerror_gpuislost",
    "KernelFailed": "unspecified launch failure|over nvlink or a hardware error"
    "|cuda_error_launch_failed|cudaerrorlaunchfailure|cuda_error_contained|cudaerrorcontained"
    "|hiperrorlaunchfailure|memory access fault by gpu|hw exception by gpu",
    "GPUUnavailable": "busy or unavailable|cuda_error_device_unavailable"
    "|cudaerrordevicesunavailable",
    "DiagnosticFailed": "indicates the need to drain the gpu",
    "DriverHung": "nvml driver timeout error",
    "DriverUnavailable": "communicate with the nvidia driver|no devices were found"
    "|: driver not loaded|nvml_error_driver_not_loaded|nvidia driver is not loaded"
    "|amdgpu not found in modules|rock module is not loaded",
    "DriverNotReloaded": "driver/library version mismatch|nvml/rm version mismatch"
    "|lib_rm_version_mismatch",
    "FabricManagerNotReady": "system not yet initialized|cuda_error_system_not_ready"
    "|cudaerrorsystemnotready",
    "NVLinkError": "failed to bind nvlink sharp|transport/nvls.cc:"
    "|p2p is disabled between nvlink connected",
    "LockedMemoryLimit": "failed with error cannot allocate memory|rlimit_memlock|memlock limit"
    "|12, error: cannot allocate memory",
    "SharedMemoryTooSmall": "shared memory segment|failed to extend /dev/shm|posix_fallocate failed"
    "|insufficient shared memory|(bus error)",
    "OutOfMemory": "out of memory|outofmemoryerror|oom-kill|oom_kill|std::bad_alloc"
    "|cuda_error_out_of_memory|hiperroroutofmemory|hsa_status_error_out_of_resources",
    "DriverMismatch": "driver version is insufficient|invalid device function"
    "|unsupported display driver|forward compatibility was attempted|no kernel image is available"
    "|driver on your system is too old|unsupported toolchain|incompatible nccl versions"
    "|ptx jit compil|driver is a stub library|not supported in the installed cuda driver"
    "|cuda_error_no_binary_for_gpu|cuda_error_system_driver_mismatch|kernel image is invalid"
    "|hiperrornobinaryforgpu",
    "GPUsNotVisible": "no cuda-capable device|invalid device ordinal|invalid number of gpus"
    "|no cuda gpus are available|found no nvidia driver|duplicate gpu detected|cuda_error_no_device"
    "|failed to initialize nvml|find libnvidia-ml.so|nvml doesn't exist"
    "|nvml shared library not found|no rocm-capable device|no hip gpus are available"
    "|hiperrornodevice|unable to open /dev/kfd",
    # A work completion with status 4 is a local protection error. NCCL has had three spellings.
    "GPUDirectBlocked": "with error 4, opcode|with status=4 opcode|ibv_wc_loc_prot_err"
    "|local protection error",
    "DiagnosticNotInstalled": "nvvs binary was not found|cannot load plugins"
    "|plugins directory was not found",
    "NetworkNotConfigured": "no socket interface found|warn error: network "
    "|failed to initialize any net plugin|is available but not working|available but not supported"
    "|local gid ::,",
    "CommandNotFound": "command not found|exec format error|error while loading shared libraries"
    "|symbol lookup error|can't open file|unable to find the specified executable"
    "|unable to launch the specified application",
    "ImportFailed": "modulenotfounderror|importerror",
    "BadArgument": "invalid option|unrecognized option|unknown option|unrecognized arguments"
    "|error: argument |invalid size|not enough slots|parse error:|is not divisible by",
    "PeerUnreachable": "could not resolve host|name or service not known|ssh: connect to host"
    "|failure in name resolution|permission denied (publickey|host key verification failed"
    "|unable to reliably start|rendezvousconnectionerror|client socket has timed out",
    "NetworkError": "there was a network error|got completion from peer|got completion with error"
    "|ibv_modify_qp failed|transport retry counter|ncclremoteerror",
    "WorkloadStalled": "test timeout (|watchdog caught collective operation timeout",
    "WorkloadKilled": "exited on signal 9 |signal 9 (sigkill)",
    "Interrupted": "got signal: 15",
}
_CAUSES = {phrase: reason for reason, phrases in _PHRASES.items() for phrase in phrases.split("|")}
_LASTING = ("GPUError", "LinkDown")
_NEVER_RAN = (
    "DriverUnavailable",
    "DriverNotReloaded",
    "GPUsNotVisible",
    "CommandNotFound",
    "PeerUnreachable",
)
_OF_THE_TOOL = re.compile(
    r"(?i)nvidia|nvml|no devices|dcgmi|amd-smi|amdgpu|\brvs\b|ssh|publickey|host key|reliably start"
)
"""A shell's start-up files can also miss a command or a host, which does no harm."""
_FATAL = (
    "test failure ",
    "test nccl failure",
    "test cuda failure",
    "test hip failure",
    "test timeout (",
    "exited on signal",
    "exited with non-zero status",
    "segmentation fault",
    "srun: error",
    "cancelled at ",
    "childfailederror",
    "terminate called",
    "traceback (most recent",
    "cuda error:",
    "hip error:",
    "memory access fault by gpu",
    "hw exception by gpu",
    "nccl error",
    "watchdog caught",
)
_NO_CONNECTION = (
    "socketstartconnect",
    "socketpollconnect",
    "net : connect to ",
    "nccl warn connect to ",
)
"""NCCL could not open a TCP connection. That is a cause only if nothing else failed first."""
_AFTERMATH = re.compile(r"traceback|test failure |system ?error|remote ?(?:process exited|error)")
"""The errors that a failed connection itself leads to. PyTorch prints them before their cause."""
_ANY = (*_CAUSES, *_FATAL, *_NO_CONNECTION, "nccl warn ", "error: ", "exception: ")
_ADVICE = re.compile(
    r'nccl warn (?:numa auto balancing|missing "iommu=pt"|ll cutoff|.{0,40}anp plugin loaded)'
)
"""RCCL prints these warnings in healthy runs, so they are never the cause of a failure."""
_EXCEPTION = re.compile(r"\w(?:Error|Exception): ")
_HOST = re.compile(
    r"(?:^|(?<=[\s:\]]))(?P<a>[\w.-]++)(?:: Test (?:NCCL|CUDA|HIP|timeout)| pid \d++: Test failure"
    r"|(?: kernel|(?<!kernel)): (?:\[[ \d.]++\] )?NVRM"
    r"|:\d++:\d++ \[\d++\] |: tasks? \d)| on node (?P<b>[\w.-]++) exited"
)
_SECONDARY = re.compile(
    r"Test failure|exited with non-zero|srun: |Traceback|ChildFailed|exited on signal"
)
"""Lines that only say that something failed. They never replace a line that says what failed."""

_EXIT_CODES = {126: "CommandNotFound", 127: "CommandNotFound", 137: "WorkloadKilled"}
_TERMINATED = 143
_WITHHELD = "a line of JSON, which may hold secrets"


@dataclass
class Symptoms:
    causes: dict[str, Judgement] = field(default_factory=dict)
    first_warning: Judgement | None = None
    last_error: Judgement | None = None
    last_line: str = ""
    troubled: bool = False
    fatal: bool = False
    hosts: set[str] = field(default_factory=set)
    """The hosts that reported a failure. They may not be the hosts at fault."""
    named: dict[str, dict[str, None]] = field(default_factory=dict)
    """For each reason, the hosts that showed it, in order."""
    _starting: bool = True
    """Whether the workload has neither made progress nor failed for a reason of its own."""
    _no_connection: Judgement | None = None

    def feed(self, line: str, secret: bool = False) -> bool:
        """Records the line, and returns whether it is the first sign of the current failure."""
        # The JSON of nccl-tests holds the whole environment, so it must never be quoted.
        self.last_line = _WITHHELD if secret or '"env"' in line else line
        lower = line.lower()
        phrases = list(filter(lower.__contains__, _ANY))
        if "xid (pci:" in phrases and not is_fault(line):
            phrases.remove("xid (pci:")
        if not phrases or _ADVICE.search(lower):
            return False
        named = _HOST.search(line)
        host = (named["a"] or named["b"])[:80] if named else None
        text = _quote(self.last_line, host)
        for reason in (_CAUSES[phrase] for phrase in phrases if phrase in _CAUSES):
            self.causes.setdefault(reason, Judgement(reason, text, host))
            if host and len(self.named.setdefault(reason, {})) < 4096:
                self.named[reason][host] = None
        is_error = False
        if "NCCL WARN " in line:
            self.first_warning = self.first_warning or Judgement("WorkloadFailed", text, host)
            is_error = "fail" in lower or "err" in lower
        elif set(phrases) & set(_FATAL) or (self.fatal and _EXCEPTION.search(line)):
            self._note_error(Judgement("WorkloadFailed", text, host))
            is_error = True
        if set(phrases) & set(_NO_CONNECTION):
            if self._starting and not self._no_connection and INFO not in line:
                self._no_connection = Judgement("PeerUnreachable", text, host)
        elif is_error and not _AFTERMATH.search(lower):
            self._starting = False
            if "NetworkError" in map(_CAUSES.get, phrases):
                # An RDMA call failed, so TCP had worked. Hosts' lines can arrive out of order.
                self._no_connection = None
        was_troubled, self.troubled = self.troubled, True
        return not was_troubled

    @property
    def cause(self) -> Judgement | None:
        """The most serious cause that the lines show."""
        return first([self._no_connection, *self.causes.values()])

    def _note_error(self, error: Judgement) -> None:
        self.fatal = True
        if error.host and len(self.hosts) < 4096:
            self.hosts.add(error.host)
        if not self.last_error or not _SECONDARY.search(error.message):
            self.last_error = error

    def survived(self) -> None:
        """Forgets the errors that the workload has outlived, except those of the hardware."""
        self.causes = {key: self.causes[key] for key in _LASTING if key in self.causes}
        self.named = {key: self.named[key] for key in _LASTING if key in self.named}
        self.troubled, self.fatal, self.last_error = False, False, None
        self._starting, self._no_connection = False, None

    @property
    def hardware_error(self) -> Judgement | None:
        """An error of a GPU or a NIC, which fails a run even if it exits with 0."""
        cause = first(map(self.causes.get, _LASTING))
        return cause and self._judgement(cause.reason, self.evidence())

    @property
    def refusal(self) -> Judgement | None:
        """An error that shows that the tool never ran on one of the hosts."""
        seen = [self.causes[reason] for reason in _NEVER_RAN if reason in self.causes]
        return first(each for each in seen if _OF_THE_TOOL.search(each.message))

    def _judgement(self, reason: str, message: str) -> Judgement:
        return naming(reason, message, self.named.get(reason, ()))

    def death(self, exit_code: int | None) -> Judgement | None:
        """Returns why the workload failed, if it did. With no exit code, its lines decide."""
        cause = self.cause
        if not (exit_code or self.fatal or self.hardware_error):
            return None
        if exit_code == _TERMINATED and not self.fatal and not self.hardware_error:
            return Judgement("Interrupted", "The workload was told to stop before its end.")
        reason = cause.reason if cause else _EXIT_CODES.get(exit_code or 0, "WorkloadFailed")
        status = f"Exit code {exit_code}." if exit_code else ""
        return self._judgement(reason, f"{self.evidence()} {status}".strip())

    def unfinished(self, default: Judgement) -> Judgement:
        """Returns the cause that the output gives for a run that did not end, or else `default`."""
        cause = self.cause
        return self._judgement(cause.reason, self.evidence()) if cause else default

    def evidence(self) -> str:
        """Returns the line with the cause, the first NCCL warning and the last error, once each."""
        labels: dict[str, str] = {}
        for label, seen in (
            ("Last error", self.last_error),
            ("First NCCL WARN", self.first_warning),
            ("Cause", self.cause),
        ):
            if seen:
                label = labels.pop(seen.message, label + (f" on {seen.host}" if seen.host else ""))
                labels[seen.message] = label
        if not labels and self.last_line.strip():
            labels[_quote(self.last_line, None)] = "Last line"
        return " ".join(f"{label}: {text}." for text, label in reversed(labels.items()))


def judge_error(error: str, default: str, log_lines: Iterable[str] = ()) -> Judgement:
    """Returns the first line of an error, with the reason that it or the log lines show."""
    symptoms = Symptoms()
    for line in (*log_lines, error):
        symptoms.feed(line)
    reason = symptoms.cause.reason if symptoms.cause else default
    return Judgement(reason, error.strip().partition("\n")[0][:200])


def _quote(line: str, host: str | None) -> str:
    text = line.partition("NCCL WARN ")[2] or split_prefix(line)[1]
    return clip(" ".join(text.split()).removeprefix(f"{host}: ").strip(". "), 200)
