"""Made-up NCCL runs whose hosts say which way their data took, in the words of NCCL's source."""

from nvcre.api.result import HOST_MARK
from tests.judge.logs import info, nccl, row

H100 = "NVIDIA H100 80GB HBM3"
P2P = "Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM"
MNNVL = "Channel 00/0 : 3[3] -> 4[0] via P2P/MNNVL"
SHM = "Channel 00 : 0[0] -> 1[1] via SHM/direct/direct"
STAGED = "Channel 00/0 : 7[7] -> 8[0] [send] via NET/IB/0"
DIRECT = f"{STAGED}/GDRDMA"


def ports(nics):
    listed = "".join(f" [{n}]mlx5_{n}:1/IB" for n in range(nics))
    return f"NET/IB : Using{listed} [RO]; OOB eth0:192.0.2.1<0>"


def clique(ranks):
    return f"MNNVL 1 cliqueId 7ffe cliqueSize {ranks} cliqueRank 0"


def rates(host, *gbps):
    listed = "".join(f" mlx5_{n}:1={rate}@0000:{n:02x}:00.0" for n, rate in enumerate(gbps))
    return f"{HOST_MARK} {host} []{listed}\n"


HEALTHY = [ports(8), P2P, DIRECT]


def run(speed=350, gpu=H100, gpus=8, size=8 << 30, test="all_reduce", **hosts):
    """Each further argument is a host, with its INFO lines."""
    said = "".join(info(line, host) for host, lines in hosts.items() for line in lines)
    log = nccl(said + row(size // 2, speed) + row(size, speed), hosts=list(hosts), gpus=gpus)
    return log.replace("NVIDIA H100", gpu).replace("all_reduce", test)


def alike(nodes, lines=HEALTHY, **more):
    return run(**more, **{f"n{index}": lines for index in range(nodes)})
