"""What NCCL's debug lines say about the network that it chose."""

import re
from dataclasses import dataclass, field

from nvcre.api.text import listing
from nvcre.judge.reasons import Finding

_NETWORK = re.compile(r"NCCL INFO Using network (\w[\w -]{0,30})| via NET/(\w[\w -]{0,30})/\d")
_PROVIDER = re.compile(r"NET/OFI Selected [Pp]rovider is (tcp|sockets)")
_VERSIONS = {
    "nccl": re.compile(r"NCCL version (\d[\w.+]{0,30})"),
    "cudaDriver": re.compile(r"cudaDriverVersion (\d{1,8})"),
}
_HOST = re.compile(r"(?<![\w.-])([\w.-]{1,80}):\d++:\d++ \[")


@dataclass
class Transport:
    networks: set[str] = field(default_factory=set)
    gpu_direct: bool | None = None
    sockets: str | None = None
    """Who first used TCP, if anyone did."""
    versions: dict[str, str] = field(default_factory=dict)

    def feed(self, line: str) -> None:
        if found := _NETWORK.search(line):
            self._add((found[1] or found[2]).strip(), line)
            if found[2]:
                self.gpu_direct = bool(self.gpu_direct) or "/GDRDMA" in line
        elif _PROVIDER.search(line):
            # Libfabric keeps its own name when it falls back to TCP.
            self._add("Socket", line)
        for name, pattern in _VERSIONS.items():
            if name not in self.versions and (found := pattern.search(line)):
                self.versions[name] = found[1]

    def _add(self, network: str, line: str) -> None:
        if network.lower().startswith("socket"):
            host = _HOST.search(line)
            self.sockets = self.sockets or (host[1] if host else "a rank")
            self.networks.add("Socket")
        elif len(self.networks) < 3:
            self.networks.add(network)

    @property
    def name(self) -> str | None:
        return listing(self.networks) or None

    def fallback(self, require_rdma: bool) -> Finding | None:
        if not (require_rdma and self.sockets):
            return None
        return Finding(
            "SocketFallback", f"NCCL on {self.sockets} uses TCP sockets, where RDMA was planned."
        )

    def unproven(self, require_rdma: bool) -> Finding | None:
        if not require_rdma or self.networks:
            return None
        return Finding("TransportUnknown", "RDMA was planned, and the output names no transport.")
