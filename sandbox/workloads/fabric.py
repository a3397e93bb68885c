"""Which way NCCL's traffic would go, how fast, and what NCCL would say about it."""

from typing import NamedTuple

from sandbox.names import Fault
from sandbox.workloads.job import Host, Job


class Speeds(NamedTuple):
    """Invented all-reduce bus bandwidths in GB/s, of the order that such machines reach."""

    nvlink: float
    network: float


_GRACE_BLACKWELL = Speeds(nvlink=900, network=380)
_OTHERS = Speeds(nvlink=470, network=350)
_SOCKETS = 4.0


def uses_sockets(job: Job, host: Host) -> bool:
    turned_off = job.env.get("NCCL_IB_DISABLE") == "1" or job.env.get("NCCL_NET") == "Socket"
    return turned_off or not host.rdma or host.fault == Fault.TCP


def stays_on_nvlink(job: Job) -> bool:
    if job.env.get("NCCL_P2P_DISABLE") == "1":
        return False
    cliques = {host.clique for host in job.hosts}
    in_one_domain = len(cliques) == 1 and None not in cliques
    return len(job.hosts) == 1 or (in_one_domain and job.env.get("NCCL_MNNVL_ENABLE") != "0")


def crosses_sockets(job: Job) -> bool:
    return not stays_on_nvlink(job) and any(uses_sockets(job, host) for host in job.hosts)


def bus_bandwidth(job: Job) -> float:
    speeds = _GRACE_BLACKWELL if " GB" in job.hosts[0].product else _OTHERS
    if stays_on_nvlink(job):
        return speeds.nvlink
    if crosses_sockets(job):
        return _SOCKETS
    # A node that talks to itself sends everything through one NIC.
    return speeds.network / (job.hosts[0].gpus if len(job.hosts) == 1 else 1)


def debug_lines(job: Job, host: Host) -> list[str]:
    """What a host's first rank prints while NCCL starts."""
    if job.env.get("NCCL_DEBUG", "").upper() not in ("INFO", "TRACE"):
        return []
    if uses_sockets(job, host):
        found, network, route = "NET/IB : No device found.", "Socket", "NET/Socket/0"
    else:
        found, network, route = "NET/IB : Using [0]mlx5_0:1/RoCE [RO]", "IB", "NET/IB/0/GDRDMA"
    if stays_on_nvlink(job):
        route = "P2P/MNNVL" if len(job.hosts) > 1 else "P2P/CUMEM"
    said = [
        "cudaDriverVersion 13000",
        "NCCL version 2.29.2+cuda13.1",
        found,
        f"Using network {network}",
        f"Channel 00/0 : 0[0] -> 1[1] via {route}",
    ]
    return [f"{host.name}:700:700 [0] NCCL INFO {line}" for line in said]
