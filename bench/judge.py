"""How `nvcre judge` compares with a bare Python loop over a large log, and its peak memory.

Run it as `python -m bench.judge [MEGABYTES]`. Times are CPU times of whole processes, start-up
included: each has one thread and reads from the page cache, and other load disturbs these less.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from statistics import median

TARGET = 2.0
ROUNDS = 5
RANKS = 16

LOOPS = {
    "text": "import sys\nfor line in open(sys.argv[1], encoding='utf-8'): pass",
    "bytes": "import sys\nfor line in open(sys.argv[1], 'rb'): pass",
}
"""The baselines. The target is set against the first, which is how Python opens a file."""

PREFIXES = {
    "mpirun's tags": b"[1,3]<stdout>:",
    "Open MPI 5's tags": b"[1,3]<stdout>: ",
    "kubectl's timestamps": b"2026-03-14T09:15:00.123456789Z ",
}
_FLOOD = (
    "Channel {channel:02}/0 : {rank}[{gpu}] -> {peer}[{gpu}] [send] via NET/IB/{gpu}/GDRDMA",
    "Channel {channel:02}/0 : {rank}[{gpu}] -> {peer}[{gpu}] via P2P/CUMEM",
    "AllReduce: opCount {channel:x} sendbuff 0x7f3a40000000 recvbuff 0x7f3640000000 count 268435456"
    " datatype 7 op 0 root 0 comm 0x55d0c8a1b2f0 [nranks=16] stream 0x55d0c7e90a10",
    "comm 0x55d0c8a1b2f0 rank {rank} nranks 16 cudaDev {gpu} busId 1b000 - Destroy COMPLETE",
)


@dataclass(frozen=True)
class Figures:
    megabytes: int
    ratios: dict[str, list[float]]
    """By baseline: the judge's time over the baseline's, for each round."""
    seconds: float
    peak_mib: dict[str, float]


def measure(megabytes: int = 1000) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "nccl.log")
        log.write_bytes(b"".join(_log(0)))
        peaks = {"a small log": _judge(log)[1]}

        with log.open("wb") as file:
            file.writelines(_log(megabytes))
        times: list[float] = []
        ratios: dict[str, list[float]] = {name: [] for name in LOOPS}
        for _ in range(ROUNDS):
            seconds, peaks["the large log"] = _judge(log)
            times.append(seconds)
            for name, loop in LOOPS.items():
                ratios[name].append(seconds / _run("-c", loop, str(log))[0])

        for name, prefix in PREFIXES.items():
            with log.open("wb") as file:
                file.writelines(_behind(prefix, lines) for lines in _log(megabytes))
            ratios[f"text, with {name}"] = [
                _judge(log)[0] / _run("-c", LOOPS["text"], str(log))[0] for _ in range(ROUNDS)
            ]

        with log.open("wb") as file:
            file.writelines(b"x" * 10**6 for _ in range(megabytes))
            file.writelines([b"\n", *_log(0)])
        peaks["one line of that size"] = _judge(log)[1]
    return Figures(megabytes, ratios, median(times), peaks)


def _log(megabytes: int) -> Iterator[bytes]:
    """A passing all-reduce, with NCCL's debug lines spread between its rows."""
    yield b"# nThread 1 nGpus 1 minBytes 8 maxBytes 17179869184 step: 2(factor) validation: 1\n"
    for rank in range(RANKS):
        yield b"#  Rank %d Group 0 Pid 7 on g0-%d device %d [0x1b] GPU\n" % (rank, *divmod(rank, 8))
    yield b"g0-0:7:7 [0] NCCL INFO Using network IB\n"
    yield b"#  size  count  type  redop  root" + b"  time  algbw  busbw  #wrong" * 2 + b"\n"
    flood = cycle(_flood())
    for row in range(320):
        written = 0
        while written < megabytes * 10**6 / 320:
            written += len(lines := next(flood))
            yield lines
        size = 8 << row % 32
        yield b"  %d  %d  float  sum  -1%b\n" % (
            size,
            size // 4,
            b"  5965.2  180.00  337.50  0" * 2,
        )
    yield b"# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 337.5 \n#\n"


def _behind(prefix: bytes, lines: bytes) -> bytes:
    return prefix + lines[:-1].replace(b"\n", b"\n" + prefix) + b"\n"


def _flood() -> Iterator[bytes]:
    for rank in range(RANKS):
        fields = {"rank": rank, "gpu": rank % 8, "peer": (rank + 8) % RANKS}
        start = f"g0-{rank // 8}:{410 + rank}:{620 + rank} [{rank % 8}] NCCL INFO "
        for text in _FLOOD:
            lines = (start + text.format(channel=channel, **fields) + "\n" for channel in range(32))
            yield "".join(lines).encode()


def _judge(log: Path) -> tuple[float, float]:
    return _run("-m", "nvcre", "judge", "nccl", str(log), "--ranks", str(RANKS), "--require-rdma")


def _run(*arguments: str) -> tuple[float, float]:
    """The CPU seconds and the peak MiB of one Python process, which must exit with 0."""
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"python {' '.join(arguments)} failed with wait status {status}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def show(figures: Figures) -> None:
    print(f"nvcre judge nccl on {figures.megabytes} MB: {figures.seconds:.2f} s")
    for name, ratios in figures.ratios.items():
        spread = f"{min(ratios):.2f} to {max(ratios):.2f} in {len(ratios)} rounds"
        print(f"  {median(ratios):.2f}x a bare loop over its lines as {name} ({spread})")
    met = all(median(each) <= TARGET for name, each in figures.ratios.items() if name != "bytes")
    print(f"  The target of {TARGET:g}x the loop over text is {'met' if met else 'missed'}.")
    for name, peak in figures.peak_mib.items():
        print(f"  Peak memory on {name}: {peak:.0f} MiB")


if __name__ == "__main__":
    show(measure(*map(int, sys.argv[1:2])))
