"""Works out the burn-in's floors, from the GPU's data sheet and the links that the node shows."""

from collections.abc import Sequence

from nvcre.api.parts import Reading
from nvcre.api.result import Expectation, Floor, Unread
from nvcre.api.text import rounded
from nvcre.judge import hardware
from nvcre.judge.hardware import FP8, GEMM, HOST, MEMORY, PEER
from nvcre.judge.path import is_amd, on_board

_USABLE = 0.94
"""The share of an NVLink's reported rate that carries data."""
_WIRED_PEERS = 3
"""Without an NVSwitch up to four GPUs are wired to each other, and divide their links."""
_ACROSS_CPUS = 1 / 3
"""Scales the floor of a copy between PCIe cards, which may have to cross from CPU to CPU."""


class Floors:
    def __init__(
        self,
        names: set[str],
        hosts: Sequence[tuple[float | None, float | None]],
        inventory: Sequence[Reading],
        expected: Expectation,
    ) -> None:
        """`hosts` has each GPU's narrowest link to the CPU and the speed of its copy, in GB/s."""
        self._expected = expected
        self._gpus = [each for each in inventory if each.kind == "gpu"]
        if not any(hardware.ceilings(name, expected) for name in names):
            # Without its list of PCI IDs, HIP calls every GPU `AMD Radeon Graphics`.
            listed = {gpu.facts.get("product", "") for gpu in self._gpus}
            names = set(filter(is_amd, listed)) or names
        sheets = {name: hardware.ceilings(name, expected) for name in sorted(names - {""})}
        # Of several models in one node, the slowest sets the floors.
        self.name = min(sheets, key=lambda name: sheets[name].get(GEMM, 0), default="")
        self._sheet = sheets.get(self.name, {})
        self.not_checked: list[Unread] = []
        self.reduced_links: list[str] = []

        has_switch = any(gpu.facts.get("fabric") == "Completed" for gpu in self._gpus)
        links = {gpu.index: _nvlink_speed(gpu) for gpu in self._gpus}
        nvlink = self._sheet.get(PEER) or (max(links.values()) if has_switch else 0)
        self.has_nvlink = bool(nvlink) or on_board(self.name)
        """Whether NVLink or xGMI joins every pair of the GPUs."""
        if len(hosts) <= _WIRED_PEERS + 1 and not (has_switch or is_amd(self.name)):
            nvlink /= _WIRED_PEERS

        scale = self._sheet.get("floorScale", 1)
        host = self._host_link(hosts) if self.name else 0
        floors = [
            self._floor(GEMM, self._sheet.get(GEMM, 0), scale),
            # FP8 has twice the ceiling of BF16. A site that sets its own limit for BF16 has GPUs
            # that the data sheet does not suit.
            self._floor(FP8, 2 * self._sheet.get(GEMM, 0) * expected.floor_applies(GEMM), scale),
            self._floor(MEMORY, self._sheet.get(MEMORY, 0), scale),
            self._floor(HOST, host),
            self._floor(PEER, nvlink, scale)
            if self.has_nvlink
            else self._floor(PEER, min(host, hardware.PCIE_4), _ACROSS_CPUS),
        ]
        self.by_metric = {floor.metric: floor for floor in floors if floor}
        self.of_bridges = {
            index: self._floor(PEER, speed / _WIRED_PEERS)
            for index, speed in links.items()
            if not self.has_nvlink
        }
        """For each card that has an NVLink bridge, the floor of its fastest peer."""

    def _floor(self, key: str, ceiling: float, scale: float = 1) -> Floor | None:
        value = round(self._expected.floor_share(key) * scale * ceiling, 1)
        return Floor(metric=key, value=value, ceiling=ceiling, basis=self.name) if value else None

    def _host_link(self, hosts: Sequence[tuple[float | None, float | None]]) -> float:
        """Returns the best GPU's link to the CPU, but no less than such a GPU is sold with."""
        most = self._sheet.get(HOST, 0)
        if hardware.on_superchip(self.name):
            return most
        own = max(map(_pcie_speed, self._gpus), default=0)
        most = min(filter(None, (most, own)), default=0)
        # A virtual machine may make up its bridges, as a copy that is faster than they are shows.
        path = max((link for link, speed in hosts if link and link >= (speed or 0)), default=0)
        if not path:
            why = "the bridges above the GPUs are hidden, so the floor is halved"
            self.not_checked.append(Unread(what="the PCIe path to the CPU", why=why))
            path = most / 2
        elif hardware.least_pcie(self._sheet) <= path < 0.9 * most:
            self.reduced_links.append(f"PCIe uplinks of {rounded(path)} GB/s")
        return max(min(path, most or path), hardware.least_pcie(self._sheet))


def _pcie_speed(gpu: Reading) -> float:
    facts = gpu.facts
    return hardware.pcie_speed(float(facts.get("pcieGen", 0)), float(facts.get("pcieWidth", 0)))


def _nvlink_speed(gpu: Reading) -> float:
    return _USABLE * float(gpu.facts.get("nvlinks", 0)) * float(gpu.facts.get("nvlinkGBps", 0))
