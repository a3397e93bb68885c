"""Works out the default floor of an NCCL run, which is a share of what its links can carry."""

import math
import re
from typing import NamedTuple

from nvcre.api.result import Expectation, Floor, GpuLinks, Shares
from nvcre.api.text import count, rounded
from nvcre.checks.nccl.run import AT_LARGEST_SIZE, NcclRun
from nvcre.judge import hardware
from nvcre.judge.path import GDR, MNNVL, NET, SHM, on_card, routes_of

MIN_BYTES, MIN_BYTES_PER_RANK = 4 << 30, 32 << 20
"""The smallest message that is held to the whole floor. Below either, latency is allowed for."""
_START_SECONDS, _RANK_SECONDS, _TCP_DELAY = 200e-6, 15e-6, 10
"""The latency that is allowed: once, for each rank, and how many times as much over TCP."""
_RING_RANKS = 4096
"""An all-reduce on more ranks uses trees, whose latency hardly grows."""

# Each of these scales a floor, where the published results vary with the machine or its tuning.
_PCIE_DIRECT, _PCIE_STAGED, _PCIE_ALL_TO_ALL, _CARD_NICS = 0.4, 0.2, 0.5, 0.5
_LOOPBACK, _BETWEEN_RACKS, _SMALL_MESSAGES = 0.6, 0.65, 0.65
_GPU_BETWEEN_RACKS = 50
"""The most GB/s of a GPU that count in an all-to-all between racks. None published uses more."""

_COLLECTIVE = re.compile("reduce|gather|scatter|sendrecv|cast|cube")
_ROUNDING = 0.99
"""nccl-tests rounds a size down to a multiple of the ranks."""


class Limit(NamedTuple):
    floor: Floor | None
    lacks: str | None = None
    """What a limit needs, and how to supply it. A floor is then only the least for any machine."""


class _Bound(NamedTuple):
    share: float
    ceiling: float
    basis: str


def large_enough(size: int, ranks: int) -> bool:
    return size >= _ROUNDING * max(MIN_BYTES, MIN_BYTES_PER_RANK * ranks)


def limit(run: NcclRun, expected: Expectation, in_pod: bool) -> Limit:
    """Returns the run's default floor. Of several models of GPU, the slowest sets it."""
    if len(run.ranks) < 2:
        return Limit(None, "a default floor needs two listed ranks or more; set a threshold")
    collective = _collective(run, expected)
    if collective not in expected.shares:
        how = "set a threshold" if collective else "give --collective, or a threshold"
        return Limit(None, f"{collective or 'this test'} has no default floor; {how}")
    gpus = sorted({path.gpu for path in run.transport.paths if path.gpu}) or [""]
    limits = (_Links(run, expected, collective, gpu, in_pod).limit() for gpu in gpus)
    return min(limits, key=lambda each: each.floor.value if each.floor else 0)


def reduced_links(run: NcclRun, expected: Expectation) -> list[str]:
    """Returns the rate of the ports that carried the data, if the GPUs could use a higher one."""
    hosts = list(run.transport.hosts.values())
    if NET not in routes_of(run.transport.paths) or any(host.adapters for host in hosts):
        return []
    gbps = run.transport.nics(expected.nics)[1]
    is_legal = gbps >= (expected.nic_gbps or hardware.least_gbps(hosts[0].gpu))
    return hardware.reduced_ports(gbps, hosts[0].gpu) if is_legal else []


def describe(limit: Floor) -> str:
    share = f"{limit.value / limit.ceiling:.0%} of the ceiling of {rounded(limit.ceiling)} GB/s"
    return f"the default floor of {rounded(limit.value)} GB/s ({share}, from {limit.basis})"


def _collective(run: NcclRun, expected: Expectation) -> str:
    """Returns the collective. The name in the log beats the expected one."""
    name = (run.collective or "").replace("_", "-")
    if name not in expected.shares and not _COLLECTIVE.search(name):
        return expected.collective or name
    return name


class _Links:
    """The links that one run's data crossed, if all its GPUs were of one model."""

    def __init__(
        self, run: NcclRun, expected: Expectation, collective: str, gpu: str, in_pod: bool
    ) -> None:
        self._run, self._expected, self._collective, self._gpu = run, expected, collective, gpu
        self._shares: Shares = expected.shares[collective]
        self._ranks, self._routes = run.size, routes_of(run.transport.paths)
        self._gpus = self._ranks / len(run.hosts)
        self._model = next((w for w in hardware.words_of(gpu) if w in expected.gpu_links), "")
        self._links = expected.gpu_links.get(self._model, GpuLinks())
        # A GPU that the catalog lacks shows that it has no NVLink by using shared memory.
        lacks_link = not self._links.link if self._model else SHM in self._routes
        self._is_card = on_card(gpu) or lacks_link
        self._is_loopback = expected.loopback or (len(run.hosts) == 1 and NET in self._routes)
        self._over_tcp = bool(run.transport.sockets)
        self._assumes_tcp = in_pod and self._over_tcp

    def limit(self) -> Limit:
        routes, cliques = self._routes, self._run.transport.cliques
        within = len(self._run.hosts) == 1 or (MNNVL in routes and NET not in routes)
        if not self._is_loopback and (within or min(cliques, default=0) >= self._ranks):
            if bound := self._between_gpus(self._shares.domain):
                return self._limit(bound, 1)
            how = "add a Gpu to a site catalog, or set a threshold"
            lacks = f"the NVLinks of {self._gpu or 'this GPU'} are not known; {how}"
            return Limit(self._limit(self._pcie(), 1).floor, lacks)

        nics, gbps, basis = self._nics()
        if not (nics and gbps):
            how = "set nicGbps, or for a saved log --nics and --nic-gbps"
            return Limit(None, f"the NICs' number or rate is not known; {how}")
        bounds = [self._network(nics, gbps, basis), self._between_gpus(self._shares.network)]
        bound = min(filter(None, bounds), key=lambda each: each.share * each.ceiling)
        return self._limit(bound, _TCP_DELAY if self._over_tcp else 1)

    def _between_gpus(self, share: float) -> _Bound | None:
        if self._is_card:
            return self._pcie()
        if not (link := self._links.link):
            return None
        if self._links.mesh and self._collective != "sendrecv":
            link *= self._gpus - 1 or math.inf
        kind = "xGMI" if self._links.mesh else "NVLink"
        return _Bound(share, link, f"{kind} of {self._model.upper()}")

    def _pcie(self) -> _Bound:
        routes = self._routes
        is_direct = routes and SHM not in routes and (NET not in routes or GDR in routes)
        scale = _PCIE_DIRECT if is_direct else _PCIE_STAGED
        if self._collective == "alltoall":
            scale *= _PCIE_ALL_TO_ALL
        link = min(self._links.host_link or math.inf, hardware.PCIE_4)
        return _Bound(self._shares.domain * scale, link, "PCIe")

    def _nics(self) -> tuple[int, float, str]:
        """Returns the NICs' number and rate. Ports that trained low do not lower the rate."""
        expected = self._expected
        nics, read = self._run.transport.nics(expected.nics)
        if self._assumes_tcp:
            gbps = expected.nic_gbps or hardware.TCP_GBPS
            return 1, gbps, f"TCP at {gbps:g} Gb/s"
        gbps = expected.nic_gbps or (read and max(read, hardware.least_gbps(self._gpu)))
        basis = f"{count(nics, 'NIC')} of {gbps:g} Gb/s"
        return nics, gbps, f"{basis}; the ports run at {read:g}" if 0 < read < gbps else basis

    def _network(self, nics: int, gbps: float, basis: str) -> _Bound:
        links, gpus, ranks = self._links, self._gpus, self._ranks
        # A GPU reaches only its own share of the node's NICs, and only as fast as its PCIe link.
        port = min(gbps / 8, links.host_link or math.inf)
        reach = min(max(1, nics / links.per_node) * port, links.host_link or math.inf)
        per_gpu = min(nics * port / gpus, reach)
        share = self._shares.network * (_CARD_NICS if self._is_card else 1)
        cliques = self._run.transport.cliques
        domain = min(cliques, default=gpus)
        if self._is_loopback:
            return _Bound(share * _LOOPBACK, per_gpu, f"one GPU's share of {basis}")
        if self._collective == "sendrecv":
            return _Bound(share, per_gpu, basis)
        if self._collective != "alltoall":
            return _Bound(share, per_gpu * domain, basis)
        if max(cliques, default=gpus) > gpus:
            share, per_gpu = share * _BETWEEN_RACKS, min(per_gpu, _GPU_BETWEEN_RACKS)
        return _Bound(share, per_gpu * (ranks - 1) / (ranks - domain), basis)

    def _limit(self, bound: _Bound, delay: float) -> Limit:
        """Returns the floor at the run's largest size."""
        value, basis, size = bound.share * bound.ceiling, bound.basis, self._run.table.largest
        if not large_enough(size, 1):
            value *= _SMALL_MESSAGES
        if not large_enough(size, self._ranks):
            ranks = (
                min(self._ranks, _RING_RANKS) if self._collective == "all-reduce" else self._ranks
            )
            latency = delay * (_START_SECONDS + ranks * _RANK_SECONDS)
            # The tool prints two decimals, so a finer floor could fail a speed that it rounded.
            value = math.floor(100 * value * size / (size + 1e9 * value * latency)) / 100
            basis += f", less an allowance for this size on {self._ranks} ranks"
        if not value:
            return Limit(None, "the messages are too small to show a speed; raise maxBytes")
        value, ceiling = round(value, 3), round(bound.ceiling, 3)
        return Limit(Floor(metric=AT_LARGEST_SIZE.key, value=value, ceiling=ceiling, basis=basis))
