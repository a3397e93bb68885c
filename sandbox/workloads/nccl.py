"""nccl-tests, run directly or under mpirun."""

import re
from dataclasses import replace
from itertools import pairwise
from statistics import fmean

from nvcre.api.quantities import size_in_bytes
from sandbox.names import Fault
from sandbox.workloads import amd, fabric
from sandbox.workloads.job import Host, Job, Output

BINARY = re.compile(r"(?:.*/)?(\w+_perf)(?:_mpi)?")
_LATENCY_SECONDS = 25e-6
_COLUMNS = [
    "#",
    f"#{'out-of-place':>74}{'in-place':>31}",
    "#       size         count      type   redop    root"
    + "     time   algbw   busbw  #wrong" * 2,
    f"#        (B)    (elements){'':26}" + "     (us)  (GB/s)  (GB/s)        " * 2,
]


def run(job: Job) -> Output:
    start, test = next((i, m[1]) for i, arg in enumerate(job.argv) if (m := BINARY.fullmatch(arg)))
    launcher, job = replace(job, argv=job.argv[:start]), replace(job, argv=job.argv[start:])
    processes = 1
    if under_mpi := any(argument.endswith("mpirun") for argument in launcher.argv):
        processes = int(launcher.option("-N", "-npernode", default=str(job.hosts[0].gpus)))
        job = replace(job, env=_forwarded(launcher))
    per_host = processes * int(job.option("-g", "--ngpus", default="1"))
    if short := next((host for host in job.hosts if host.gpus < max(1, per_host)), None):
        return Output(_cuda_failure(short, "invalid device ordinal"), 2)

    lines = [*map(fabric.host_line, job.hosts), *_header(job, test, per_host)]
    lines += [line for host in job.hosts for line in fabric.debug_lines(job, host)]
    lines = amd.as_rccl(lines) if job.hosts[0].vendor == "amd" else lines
    rows, bandwidths = _table(job, test, per_host * len(job.hosts))
    first_rows = [*lines, *_COLUMNS, *rows[: min(len(rows) // 2, 12)]]
    if job.crashed:
        return Output([*first_rows, _crash(job, job.crashed, per_host, under_mpi)], 139)
    if job.host_with(Fault.HANG):
        return Output(first_rows, None)
    corrupt = job.host_with(Fault.CORRUPT)
    footer = [
        f"# Out of bounds values : {'2 FAILED' if corrupt else '0 OK'}",
        f"# Avg bus bandwidth    : {fmean(bandwidths or [0]):g} ",
        "#",
        f"# Collective test concluded: {test}",
    ]
    return Output([*lines, *_COLUMNS, *rows, *footer], 1 if corrupt else 0)


def _forwarded(launcher: Job) -> dict[str, str]:
    """Ranks start under sshd, so they have only the variables that `-x` names."""
    exports = [value.partition("=") for flag, value in pairwise(launcher.argv) if flag == "-x"]
    return {name: value if given else launcher.env.get(name, "") for name, given, value in exports}


def _sweep(job: Job) -> tuple[int, int, int]:
    smallest = size_in_bytes(job.option("-b", "--minbytes", default="32M").upper())
    largest = size_in_bytes(job.option("-e", "--maxbytes", default="32M").upper())
    return smallest, largest, max(2, int(job.option("-f", "--stepfactor", default="2")))


def _header(job: Job, test: str, per_host: int) -> list[str]:
    smallest, largest, factor = _sweep(job)
    devices = [(host, device) for host in job.hosts for device in range(per_host)]
    return [
        "# nccl-tests version 2.17.8 nccl-headers=22902 nccl-library=22902",
        f"# Collective test starting: {test}",
        f"# nThread 1 nGpus {job.option('-g', '--ngpus', default='1')} minBytes {smallest}"
        f" maxBytes {largest} step: {factor}(factor) warmup iters: 1"
        f" iters: {job.option('-n', '--iters', default='20')} agg iters: 1 validation: 1 graph: 0",
        "#",
        "# Using devices",
        *(
            f"#  Rank {rank:2} Group  0 Pid {700 + device:6} on {host.name:>10}"
            f" device {device:2} [{device + 8:04x}:06:00] {host.product}"
            for rank, (host, device) in enumerate(devices)
        ),
    ]


def _table(job: Job, test: str, ranks: int) -> tuple[list[str], list[float]]:
    size, largest, factor = _sweep(job)
    sizes = []
    while size <= largest:
        sizes.append(size)
        size = max(1, size * factor)
    reduces = test == "all_reduce_perf"
    bus_factor = (2 if reduces else 1) * (ranks - 1) / ranks
    bytes_per_second = fabric.bus_bandwidth(job, test) * 1e9 / (bus_factor or 1)
    speed = job.speed
    kind = job.option("-d", "--datatype", default="float")
    width = 1 if kind.endswith("8") else 4
    wrong = 64 if job.host_with(Fault.CORRUPT) else 0

    rows, bandwidths = [], []
    for size in sizes * int(job.option("-N", "--run_cycles", default="1")):
        # The other collectives give each rank a share, which is a multiple of 16 bytes.
        count = size // width if reduces else size // ranks // 16 * 16 // width
        moved = count * width * (1 if reduces else ranks)
        seconds = (_LATENCY_SECONDS + moved / bytes_per_second) / speed * job.chance.gauss(1, 0.002)
        algorithm = moved / seconds / 1e9
        bandwidths.append(algorithm * bus_factor)
        figures = f" {seconds * 1e6:8.1f} {algorithm:7.2f} {bandwidths[-1]:7.2f}"
        bad = wrong if size == sizes[-1] else 0
        rows.append(
            f"{moved:12}  {count:12}  {kind:>8}  {'sum' if reduces else 'none':>6}      -1"
            f"{figures} {bad:7}{figures} {'N/A' if test == 'alltoall_perf' else bad:>7}"
        )
    return rows, bandwidths


def _crash(job: Job, host: Host, per_host: int, under_mpi: bool) -> str:
    if not under_mpi:
        return "Segmentation fault (core dumped)"
    return (
        f"mpirun noticed that process rank {job.hosts.index(host) * per_host} with PID 700"
        f" on node {host.name} exited on signal 11 (Segmentation fault)."
    )


def _cuda_failure(host: Host, cause: str) -> list[str]:
    return [
        f"{host.name}: Test CUDA failure common.cu:412 '{cause}'",
        f" .. {host.name} pid 700: Test failure common.cu:905",
    ]
