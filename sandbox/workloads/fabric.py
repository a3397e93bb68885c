"""Which way NCCL's traffic would go, how fast, and what NCCL would say about it."""

import re
from collections import Counter

from nvcre.api.result import HOST_MARK
from sandbox.names import Fault
from sandbox.real.stand_ins.nvidia_smi import model_of
from sandbox.workloads.job import SLOW_NIC, Host, Job

# Invented bus bandwidths in GB/s near those that such machines reach: all-reduce on one host,
# all-reduce over several hosts of a domain, and the other collectives.
_NVLINK = {
    r"\bGB[23]00": (690, 900, 650),
    r"\bB[23]00": (835, 835, 670),
    r"\bA100": (235, 235, 220),
    r"\b[AH]800": (160, 160, 150),
    r"\bG?H\d00?": (470, 470, 355),
    r"\bMI35": (405, 405, 360),
    r"\bMI3": (320, 320, 300),
}
_PCIE, _SHARED_MEMORY, _SOCKETS = 22.0, 8.0, 4.0
_EFFICIENCY = 0.875
"""The share of the NICs' rate that a healthy fabric gives."""
_WITHOUT_GPU_DIRECT = 0.35


def uses_sockets(job: Job, host: Host) -> bool:
    turned_off = job.env.get("NCCL_IB_DISABLE") == "1" or job.env.get("NCCL_NET") == "Socket"
    return turned_off or not host.rdma or host.has(Fault.TCP)


def _uses_gpu_direct(job: Job, host: Host) -> bool:
    turned_off = job.env.get("NCCL_NET_GDR_LEVEL") in ("0", "LOC")
    return not (turned_off or uses_sockets(job, host) or host.has(Fault.NO_GPUDIRECT))


def _route_within(job: Job) -> str | None:
    """Between the GPUs of one host. None if they have only their NICs."""
    if job.env.get("NCCL_P2P_DISABLE") != "1":
        return "P2P/MNNVL" if _domains(job) else "P2P/CUMEM"
    return None if job.env.get("NCCL_SHM_DISABLE") == "1" else "SHM/direct/direct"


def _domains(job: Job) -> Counter[str | None]:
    """The hosts of each NVLink domain. It is on for all of them, or for none."""
    cliques = Counter(host.clique for host in job.hosts)
    off = job.env.get("NCCL_MNNVL_ENABLE") == "0" or job.env.get("NCCL_P2P_DISABLE") == "1"
    return Counter() if off or None in cliques else cliques


def _uses_network(job: Job) -> bool:
    return not _route_within(job) or len(_domains(job) or job.hosts) > 1


def crosses_sockets(job: Job) -> bool:
    return _uses_network(job) and any(uses_sockets(job, host) for host in job.hosts)


def _within_domain(job: Job, test: str) -> float:
    if "SHM" in (_route_within(job) or ""):
        return _SHARED_MEMORY
    for name, (one_host, several, others) in _NVLINK.items():
        if re.search(name, product := job.hosts[0].product) and model_of(product).links:
            reducing = several if max(_domains(job).values(), default=1) > 1 else one_host
            return reducing if test == "all_reduce_perf" else others
    return _PCIE


def bus_bandwidth(job: Job, test: str = "all_reduce_perf") -> float:
    host = job.hosts[0]
    within = _within_domain(job, test)
    if not _uses_network(job):
        return within
    if crosses_sockets(job):
        return _SOCKETS
    node = min(each.nics * each.nic_gbps for each in job.hosts) / 8 * _EFFICIENCY
    if not all(_uses_gpu_direct(job, each) for each in job.hosts):
        node *= _WITHOUT_GPU_DIRECT
    node *= SLOW_NIC if job.slow_rails else 1  # A ring is as fast as its slowest rail.
    if not _route_within(job):
        return min(within, node / host.gpus)  # Each step of the ring uses one GPU's NIC.
    together = min(_domains(job).values(), default=1)
    if test == "alltoall_perf":
        # Only the messages for other domains cross a GPU's NIC.
        ranks = host.gpus * len(job.hosts)
        return min(within, node / host.gpus * (ranks - 1) / (ranks - together * host.gpus))
    return min(within, node * together)


def host_line(host: Host) -> str:
    """What the pod's script prints before the test."""
    ports = (
        f" {device}:1={host.nic_gbps}@0000:{index + 16:02x}:00.0"
        for index, device in enumerate(_devices(host))
    )
    return f"{HOST_MARK} {host.name} [{host.product}]{''.join(ports)}"


def _devices(host: Host) -> list[str]:
    names = "rdmap{}s0" if host.efa else "mlx5_{}"
    dead = host.parts_with(Fault.DEAD_NIC)
    return [names.format(n) for n in range(host.nics if host.rdma else 0) if n not in dead]


def debug_lines(job: Job, host: Host) -> list[str]:
    """What a host's first rank prints while NCCL starts."""
    if job.env.get("NCCL_DEBUG", "").upper() not in ("INFO", "TRACE"):
        return []
    if uses_sockets(job, host):
        found, network = "NET/IB : No device found.", "Socket"
    elif host.efa:
        found = (
            f"NET/OFI Selected provider is efa, fabric is efa (found {len(_devices(host))} nics)"
        )
        network = "Libfabric"
    else:
        ports = " ".join(f"[{n}]{device}:1/RoCE" for n, device in enumerate(_devices(host)))
        found, network = f"NET/IB : Using {ports} [RO]; OOB eth0:192.0.2.1<0>", "IB"
    said = ["cudaDriverVersion 13000", "NCCL version 2.29.2+cuda13.1", found]
    said.append(f"Using network {network}")

    rank = job.hosts.index(host) * host.gpus
    if size := _domains(job)[host.clique] * host.gpus:
        said.append(f"MNNVL 1 cliqueId 1 cliqueSize {size} cliqueRank {rank % size}")
    if (route := _route_within(job)) and (host.gpus > 1 or size > 1):
        said.append(f"Channel 00/0 : {rank}[0] -> {rank + 1}[1] via {route}")
    if _uses_network(job):
        peer = (rank + host.gpus) % (host.gpus * len(job.hosts)) if len(job.hosts) > 1 else 1
        route = f"NET/{network}/0{'/GDRDMA' * _uses_gpu_direct(job, host)}"
        said.append(f"Channel 00/0 : {peer}[0] -> {rank}[0] [receive] via {route}")
        said.append(f"Channel 00/0 : {rank}[0] -> {peer}[0] [send] via {route}")
    return [f"{host.name}:700:700 [0] NCCL INFO {line}" for line in said]
