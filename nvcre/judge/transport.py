"""Reads from NCCL's debug lines which path each host's data took."""

import re
from dataclasses import dataclass, field

from nvcre.api.result import HOST_MARK, HostPath
from nvcre.api.text import listing
from nvcre.judge.path import GDR, MNNVL, NET, P2P, SHM, is_amd, on_board, routes_of
from nvcre.judge.reasons import Judgement

_NETWORK = re.compile(r"NCCL INFO Using network (\w[\w -]{0,30})")
_CHANNEL = re.compile(
    r" via (?:(?:COLL)?NET/(?P<network>\w[\w -]{0,30})/\d"
    r"|(?P<P2P>P2P/)(?P<MNNVL>MNNVL)?|(?P<SHM>SHM/|direct shared memory))"
)
_PROVIDER = re.compile(r"NET/OFI Selected [Pp]rovider is (\w++)(?:.*\(found (\d{1,4}) nics\))?")
_PORT = re.compile(r"(?<=[\] ])([\w.+-]++):(\d++)/(?:IB|RoCE)")
_CLIQUE = re.compile(r"NCCL INFO MNNVL 1 cliqueId \w++ cliqueSize ([1-9]\d{0,5}) ", re.A)
_HOST_LINE = re.compile(rf"{HOST_MARK} ([\w.-]{{1,80}}) \[([^]]{{0,80}})\]")
_RATE = re.compile(r" ([\w.-]++):(\d++)=(\d{1,5}(?:\.\d)?)@(\S*+)", re.A)
_VERSIONS = {
    "nccl": re.compile(r"NCCL version (\d[\w.+]{0,30})"),
    "rccl": re.compile(r"RCCL version[ :]++(\d[\w.+]{0,30})"),
    "hip": re.compile(r"HIP version[ :]++(\d[\d.]{0,30})"),
    "rocm": re.compile(r"ROCm version[ :]++(\d[\d.]{0,30})"),
    "cudaDriver": re.compile(r"cudaDriverVersion (\d{1,8})"),
}
_HOST = re.compile(r"(?<![\w.-])([\w.-]{1,80}):\d++:\d++ \[")
_HOSTS, _PORTS = 1 << 14, 256

SOCKET, NVLINK, MULTI_NODE_NVLINK = "Socket", "NVLink", "multi-node NVLink"
"""These, P2P and SHM are the transports that are not RDMA. An RDMA plugin may have any name."""


def is_rdma(transport: str) -> bool:
    """Returns whether any of the transports in a result's list is an RDMA network."""
    return bool(set(transport.split(", ")) - {SOCKET, NVLINK, MULTI_NODE_NVLINK, P2P, SHM})


@dataclass
class Host:
    gpu: str = ""
    routes: set[str] = field(default_factory=set)
    ports: set[str] = field(default_factory=set)
    """The ports that NCCL listed, such as `mlx5_0:1`. A merged NIC has several."""
    adapters: int | None = None
    """The number of adapters that Libfabric found. It does not list their names."""
    rates: dict[str, tuple[str, float]] = field(default_factory=dict)
    """For each port, its physical port (which virtual functions share) and its Gb/s."""

    @property
    def nics(self) -> int | None:
        return self.adapters or len(self.ports) or None

    @property
    def port_rates(self) -> list[float]:
        """The Gb/s of each physical port that NCCL can use. Some plugins list no ports."""
        usable = (self.rates[port] for port in self.rates if not self.ports or port in self.ports)
        return list(dict(usable).values())


@dataclass
class Transport:
    networks: set[str] = field(default_factory=set)
    """The networks that NCCL loaded. It loads them even if no channel uses them."""
    gpu_direct: bool | None = None
    """Whether every host that has a network channel uses GPUDirect."""
    sockets: str | None = None
    """The first host that used TCP sockets, if any did."""
    versions: dict[str, str] = field(default_factory=dict)
    hosts: dict[str, Host] = field(default_factory=dict)
    cliques: set[int] = field(default_factory=set)
    """The sizes in ranks of the smallest and the largest multi-node NVLink domain."""
    _without_gpu_direct: set[str] = field(default_factory=set)

    def host(self, name: str) -> Host:
        if name and name not in self.hosts and len(self.hosts) < _HOSTS:
            self.hosts[name] = Host()
        return self.hosts.get(name) or Host()

    def feed(self, line: str, in_row: bool = False) -> None:
        """Reads a line. If it broke into a table row, that row's last cell precedes its host."""
        if found := _HOST_LINE.search(line):
            self._read_host_line(found, line)
            return
        name = named[1] if (named := _HOST.search(line)) else ""
        if in_row:
            name = next((name[i:] for i in range(len(name)) if name[i:] in self.hosts), "")
        if channel := _CHANNEL.search(line):
            self._read_channel(channel, name, line)
        elif network := _NETWORK.search(line):
            self._add_network(network[1].strip(), name)
        elif provider := _PROVIDER.search(line):
            if provider[1] in ("tcp", "sockets"):
                self._add_network(SOCKET, name)  # Libfabric keeps its own name when it falls back.
            elif provider[2]:
                self.host(name).adapters = int(provider[2])
        elif " : Using" in line and "; OOB" in line:
            self._read_ports(self.host(name), line)
        elif "NCCL INFO NVLS comm " in line:
            # NVLink SHARP logs no channel, and a sweep of large sizes may use nothing else.
            self.host(name).routes.update([P2P, MNNVL] if self.cliques else [P2P])
        elif clique := _CLIQUE.search(line):
            sizes = {*self.cliques, int(clique[1])}
            self.cliques = {min(sizes), max(sizes)}
        for library, pattern in _VERSIONS.items():
            if library not in self.versions and (found := pattern.search(line)):
                self.versions[library] = found[1]

    def _read_channel(self, channel: re.Match[str], name: str, line: str) -> None:
        routes = self.host(name).routes
        routes.update(route for route in (P2P, MNNVL, SHM) if channel[route])
        if not channel["network"]:
            return
        self._add_network(channel["network"], name)
        routes.update([NET, GDR] if "/GDRDMA" in line else [NET])
        if GDR in routes:
            self._without_gpu_direct.discard(name)
        elif len(self._without_gpu_direct) < _HOSTS:
            self._without_gpu_direct.add(name)
        self.gpu_direct = not self._without_gpu_direct

    def _read_host_line(self, found: re.Match[str], line: str) -> None:
        host = self.host(found[1])
        host.gpu = host.gpu or found[2]
        host.rates = {
            f"{device}:{port}": (f"{card or device}:{port}", float(gbps))
            for device, port, gbps, card in _RATE.findall(line)
        }

    def _read_ports(self, host: Host, line: str) -> None:
        for devices, port in _PORT.findall(line) if len(host.ports) < _PORTS else ():
            # With Data Direct, NCCL lists a port a second time.
            host.ports.update(f"{each.removesuffix('_dma')}:{port}" for each in devices.split("+"))

    def _add_network(self, network: str, host: str) -> None:
        if network.lower().startswith("socket"):
            self.sockets = self.sockets or host or "a rank"
            self.networks.add(SOCKET)
        elif len(self.networks) < 3:
            self.networks.add(network)

    @property
    def paths(self) -> list[HostPath]:
        return [
            HostPath(host=name, gpu=host.gpu, nics=host.nics, routes=sorted(host.routes))
            for name, host in self.hosts.items()
        ]

    def nics(self, planned: int | None) -> tuple[int, float]:
        """Returns the NICs' number and Gb/s on the best host, with 0 for what is not known."""
        by_host = [host.port_rates for host in self.hosts.values()]
        if not any(by_host):
            return planned or max((host.nics or 0 for host in self.hosts.values()), default=0), 0
        if planned:
            return min(planned, max(map(len, by_host))), max(max(r) for r in by_host if r)
        # The ports that carry most are the fabric's. The others may serve storage.
        kinds = ((rates.count(rate), rate) for rates in by_host for rate in set(rates))
        return max(kinds, key=lambda kind: (kind[0] * kind[1], kind[1]))

    def name(self, nodes: int | None = None) -> str | None:
        """Returns the transport between the hosts or, on one host, between its GPUs."""
        paths = self.paths
        routes, several = routes_of(paths), (nodes or len(paths)) > 1
        if several and MNNVL in routes:
            return listing([*(self.networks if NET in routes else ()), MULTI_NODE_NVLINK])
        if several or NET in routes or not routes:
            return listing(self.networks) or None
        has_nvlink = on_board(paths[0].gpu) and not is_amd(paths[0].gpu)
        direct = NVLINK if MNNVL in routes or has_nvlink else P2P
        return listing(name for route, name in ((P2P, direct), (SHM, SHM)) if route in routes)

    def fallback(self, require_rdma: bool) -> Judgement | None:
        if not (require_rdma and self.sockets):
            return None
        message = f"NCCL on {self.sockets} uses TCP sockets, but RDMA is required."
        return Judgement("SocketFallback", message)

    def unproven(self, require_rdma: bool) -> Judgement | None:
        if not require_rdma or self.networks:
            return None
        return Judgement("TransportUnknown", "RDMA is required, but the log names no transport.")
