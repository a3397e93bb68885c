"""Reads what `nvcre check` must know of this machine before it runs a test."""

import os
import re
import shutil
import signal
import socket
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import monotonic, sleep
from typing import Any, NamedTuple

from nvcre.api.reasons import ExclusionReason
from nvcre.api.records import Exclusion
from nvcre.api.text import clip, count, listing
from nvcre.checks import Snapshot, Snapshots, is_split, read_host
from nvcre.judge import wording
from nvcre.judge.lines import printable
from nvcre.judge.symptoms import judge_error
from nvcre.report.terminal import one_line

SYSFS = Path("/sys")
PATIENCE_SECONDS = 60
_GRACE_SECONDS = 5
_IDLE_MEBIBYTES = 1024
"""An idle GPU shows less memory in use than this. Old drivers count their own reserve."""
_USED = "fb_memory_usage/used"
_GPU_CLASSES = "0x03", "0x12"
"""Display controllers, and the processing accelerators that AMD's modules are."""


class Maker(NamedTuple):
    """How one vendor's GPUs show on a machine."""

    vendor: str
    name: str
    pci_id: str
    queries: tuple[str, ...]
    partitions: str
    """Says how GPUs are divided, and how to undo that."""
    variables: tuple[str, ...]
    """The variables that hide GPUs from a process."""

    @property
    def tool(self) -> str:
        return self.queries[0].split()[0]


_WHOLE = "and only whole GPUs can be certified."
NVIDIA = Maker(
    "nvidia",
    "NVIDIA",
    "0x10de",
    ("nvidia-smi -q -x",),
    f"partitioned by MIG, {_WHOLE} Turn MIG off for the check.",
    ("CUDA_VISIBLE_DEVICES",),
)
AMD = Maker(
    wording.AMD,
    "AMD",
    "0x1002",
    ("amd-smi list --json", "amd-smi static --json", "amd-smi metric --json"),
    f"partitioned, {_WHOLE} Run amd-smi set --compute-partition SPX for the check.",
    ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
)


@dataclass(frozen=True)
class Gpus:
    """What nvidia-smi or amd-smi says of the GPUs at one moment."""

    maker: Maker
    count: int = 0
    product: str = ""
    driver: str = ""
    is_known: bool = True
    """False if the answer could not be read, so that the GPUs may be in use."""
    obstacle: Exclusion | None = None
    """Why no test may use the GPUs."""
    output: bytes = b""
    """The tool's answer, if it listed no GPU."""


def read_gpus(are_expected: bool = False) -> Gpus:
    """Returns the GPUs. A driver that is in trouble is left for the inventory to judge.

    So is a driver that lists no GPU, if the user has said that there are some.
    """
    maker, snapshots = _maker(), Snapshots()
    unknown = Gpus(maker, count=1, is_known=False)
    ask = partial(read_host.output_of, seconds=PATIENCE_SECONDS, stderr=subprocess.STDOUT)
    try:
        text = "\n".join(ask(*query.split()) for query in maker.queries)
    except TimeoutError:
        return unknown
    except OSError as error:
        return _none(maker, f"{maker.tool} cannot be run ({error.strerror})", "")
    for line in text.splitlines():
        snapshots.feed(printable(line))
    now = snapshots.taken[-1]
    if now.gpus is None or now.damage:
        is_stale = judge_error(text, "").reason == "DriverNotReloaded"
        if are_expected or is_stale or now.lost or now.damage:
            return unknown
        return _none(maker, f"{maker.tool} answers `{clip(one_line(text.strip()), 200)}`", text)
    if not (number := len(now.gpus) + len(now.lost)):
        return unknown if are_expected else _none(maker, f"{maker.tool} lists none", text)
    products = (gpu.get("product_name", "") for gpu in now.gpus)
    return Gpus(
        maker,
        count=number,
        product=next((name for name in products if re.search(r"\d", name)), ""),
        driver=next((gpu.get("driver_version", "") for gpu in now.gpus), ""),
        # amd-smi shows other people's work only as memory in use.
        is_known=maker is NVIDIA or all(_USED in gpu for gpu in now.gpus),
        obstacle=_in_use(now) or _partitioned(now, maker) or _hidden(number, maker),
    )


def _maker() -> Maker:
    """Returns whose GPUs to check. A machine may have the other maker's tool, or its graphics."""
    if shutil.which(NVIDIA.tool):
        return AMD if gpus_on_bus(AMD, "0x12") and not gpus_on_bus(NVIDIA) else NVIDIA
    has_tool = shutil.which(AMD.tool) or shutil.which(AMD.tool, path=read_host.ROCM)
    return AMD if has_tool or gpus_on_bus(AMD, "0x12") else NVIDIA


def _none(maker: Maker, cause: str, output: str) -> Gpus:
    message = (
        f"No GPU was found on this machine: {cause}. "
        f"Run nvcre check on a machine that has an {maker.name} GPU and its driver."
    )
    obstacle = Exclusion(reason=ExclusionReason.GPUS_MISSING, message=message)
    return Gpus(maker, obstacle=obstacle, output=output.encode())


def _mebibytes(values: Mapping[str, str], path: str) -> int:
    number = re.match(r"\d{1,9}", values.get(path, ""))
    return int(number[0]) if number else 0


def _in_use(now: Snapshot) -> Exclusion | None:
    """A display does not count. In a container, other people's processes show only as memory."""
    busy, users = [], []
    for at, (index, gpu) in enumerate(zip(now.indexes, now.gpus or (), strict=False)):
        processes = now.processes.get(at, [])
        displays = [each for each in processes if each.get("type") == "G"]
        own = [f"process {each.get('pid', '')}" for each in processes if each not in displays]
        used = _mebibytes(gpu, _USED) - sum(_mebibytes(each, "used_memory") for each in displays)
        if own or used >= _IDLE_MEBIBYTES:
            busy.append(index)
            users += own or ["a process that holds its memory and is not listed here"]
    if not busy:
        return None
    message = (
        f"{_named(busy)} in use by {listing(set(users), 4)}. "
        "End that work or wait for it, and run nvcre check again."
    )
    return Exclusion(reason=ExclusionReason.GPUS_IN_USE, message=message)


def _partitioned(now: Snapshot, maker: Maker) -> Exclusion | None:
    split = [at for at, gpu in zip(now.indexes, now.gpus or (), strict=False) if is_split(gpu)]
    if not split:
        return None
    message = f"{_named(split)} {maker.partitions}"
    return Exclusion(reason=ExclusionReason.GPUS_SHARED, message=message)


def _hidden(gpus: int, maker: Maker) -> Exclusion | None:
    """A scheduler sets these variables, so the GPUs that they hide may belong to another job."""
    for name in filter(os.environ.__contains__, maker.variables):
        if len(visible := set(os.environ[name].split(",")) - {"", "-1"}) < gpus:
            message = (
                f"{name} allows {len(visible)} of this machine's {count(gpus, 'GPU')}. "
                "Ask your scheduler for the whole machine, or unset the variable."
            )
            return Exclusion(reason=ExclusionReason.GPUS_SHARED, message=message)
    return None


def _named(indexes: Sequence[int]) -> str:
    numbers = ", ".join(map(str, indexes))
    return f"GPUs {numbers} are" if indexes[1:] else f"GPU {numbers} is"


def host_name() -> str:
    """Returns the name that Slurm has for this machine, or else its short host name."""
    name = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
    return name if re.fullmatch(r"[\d.]+", name) else name.partition(".")[0]


def system_uuid() -> str:
    """Returns the ID that a kubelet reports as well, or nothing, since only root may read it."""
    return read_host.read(SYSFS / "class/dmi/id/product_uuid")


def gpus_on_bus(maker: Maker, classes: str | tuple[str, ...] = _GPU_CLASSES) -> int:
    """Returns how many of a maker's GPUs the kernel sees, whether or not the driver lists them."""
    return sum(
        read_host.read(device / "vendor") == maker.pci_id
        and read_host.read(device / "class").startswith(classes)
        for device in SYSFS.glob("bus/pci/devices/*")
    )


def has_rdma() -> bool:
    return any(SYSFS.glob("class/infiniband/*"))


@contextmanager
def started(command: Sequence[str], **how: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """Starts a command in a process group of its own, and ends that whole group afterwards."""
    streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
    process = subprocess.Popen(command, start_new_session=True, **streams | how)
    try:
        yield process
    finally:
        # A process that hangs in the driver cannot die, so neither wait is without a limit.
        for how_hard in (signal.SIGTERM, signal.SIGKILL):
            _end_group(process, how_hard)
        if process.stdout:
            process.stdout.close()


def _end_group(process: "subprocess.Popen[bytes]", how_hard: signal.Signals) -> None:
    deadline = monotonic() + _GRACE_SECONDS
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, how_hard)
        while monotonic() < deadline and (process.poll() is None or _has_members(process.pid)):
            sleep(0.02)


def _has_members(group: int) -> bool:
    """Returns whether a process of the group still runs. A container may never reap the dead."""
    for stat in Path("/proc").glob("[0-9]*/stat"):
        fields = read_host.read(stat).rpartition(")")[2].split()
        if fields[2:3] == [str(group)] and fields[0] != "Z":
            return True
    return False
