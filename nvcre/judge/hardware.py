"""What a GPU and a NIC should be able to do, whatever state they are in now."""

import re

from nvcre.api.result import Expectation, Unread
from nvcre.judge.path import on_board, on_card

GEMM, MEMORY, HOST, PEER = "gemmTFLOPS", "memoryBandwidthGBps", "hostCopyGBps", "peerCopyGBps"
"""The keys of a GPU's ceilings, which are also the metrics of the burn-in."""
FP8 = "fp8TFLOPS"
PCIE_4 = 31.5
"""The GB/s of PCIe 4 x16. Between cards, newer links gain little, as the CPU limits them."""
TCP_GBPS = 5
"""The Gb/s that TCP is held to where no rate is known. Clouds limit a single flow to this."""
TCP_RATE = Unread(
    what="the rate of the TCP network", why=f"a pod cannot read it, so {TCP_GBPS} Gb/s is assumed"
)

_NIC_GBPS = {"MT4123": 200, "MT4129": 400, "MT41692": 400, "MT4131": 800}
"""The top rates of ConnectX-6, ConnectX-7, BlueField-3 and ConnectX-8, by their `hca_type`."""


def words_of(gpu: str) -> list[str]:
    """Returns the words of a GPU's name, as the catalog spells them."""
    return re.findall(r"[^\W_]+", re.sub(r"rtx\Wpro\W", "rtxpro", gpu.lower()))


def ceilings(gpu: str, expected: Expectation) -> dict[str, float]:
    """Returns a GPU's data sheet. A PCIe card does not have the NVLinks of its model's boards."""
    words, found = set(words_of(gpu)), dict[str, float]()
    for key, values in (expected.ceilings or {}).items():
        if words.issuperset(key.split()):
            found.update(values)
    if on_card(gpu):
        return {key: most for key, most in found.items() if key not in ("nvlinks", PEER)}
    return found


def on_superchip(gpu: str) -> bool:
    """Returns whether the GPU reaches its CPU over NVLink-C2C, and so does not need PCIe."""
    return bool(re.search(r"\bG[BH]\d", gpu))


def pcie_speed(generation: float, lanes: float) -> float:
    """Returns the GB/s of a PCIe link, one way."""
    transfers = 2 ** min(generation, 10) if generation >= 3 else 2.0 * generation
    return float(transfers * lanes / 8.125)


def least_pcie(sheet: dict[str, float]) -> float:
    """Returns the GB/s of the slowest link that such a GPU is sold with.

    That is half its lanes in a host of the generation before its own, and at least PCIe 3.
    """
    return max(sheet.get(HOST, 0) / 4, pcie_speed(3, least_lanes(sheet)))


def least_lanes(sheet: dict[str, float]) -> float:
    return min(8, sheet.get("pcieLanes", 16))


def least_gbps(gpu: str, card: str = "") -> float:
    """Returns the slowest fabric that is sold with such a GPU, or with such a NIC."""
    return 100 if on_board(gpu) or _NIC_GBPS.get(card, 0) >= 400 else 25


def reduced_ports(gbps: float, gpu: str, card: str = "") -> list[str]:
    """Returns the phrase for ports whose rate is legal, but lower than the hardware allows."""
    most = _NIC_GBPS.get(card, 200 if on_board(gpu) else 0)
    return [f"{gbps:g} Gb/s ports"] if 0 < gbps < most else []
