#!/usr/bin/python3
"""Stands in for nvidia-smi, with the elements and the wording of driver 580 that nvcre reads."""

import os
import random
import re
import sys
import uuid
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple


class Model(NamedTuple):
    """Speeds are of the order that such GPUs reach."""

    links: int
    link_gbs: float
    pcie: int
    watts: int
    mebibytes: int
    tflops: float
    memory_gbs: float
    host_gbs: float


_MODELS = {
    r"\bH[128]00.*NVL\b": Model(0, 0, 5, 400, 95830, 480, 3400, 55),
    r"\bH[18]00.*PCIE": Model(0, 0, 5, 350, 81559, 430, 1700, 55),
    r"PCIE": Model(0, 0, 4, 300, 81920, 240, 1600, 26),
    r"RTX.PRO": Model(0, 0, 5, 600, 97887, 380, 1350, 55),
    r"\bGH200": Model(18, 26.562, 5, 900, 97871, 715, 3500, 300),
    r"\bGB[23]00": Model(18, 53.125, 5, 1200, 189471, 1750, 6600, 200),
    r"\bB[23]00": Model(18, 53.125, 5, 1000, 183359, 1550, 6600, 55),
    r"\bH200": Model(18, 26.562, 5, 700, 143771, 715, 4000, 55),
    r"\bH100": Model(18, 26.562, 5, 700, 81559, 715, 2850, 55),
    r"\bH800": Model(8, 26.562, 5, 700, 81559, 715, 2850, 55),
    r"\bA100": Model(12, 25, 4, 400, 81920, 262, 1620, 26),
    r"\bA800": Model(8, 25, 4, 400, 81920, 262, 1620, 26),
    r"\bMI3[02][05]X": Model(7, 64, 5, 750, 196592, 640, 3900, 55),
    r"\bMI35[05]X": Model(7, 76.5, 5, 1400, 294896, 1400, 6000, 55),
    "": Model(0, 0, 4, 350, 46068, 220, 700, 26),
}


def model_of(product: str) -> Model:
    return next(each for name, each in _MODELS.items() if re.search(name, product, re.I))


@dataclass(frozen=True)
class Gpus:
    product: str
    count: int
    machine: str
    """Seeds the UUIDs and serials."""
    with_ecc_errors: Collection[int] = ()
    with_a_link_down: Collection[int] = ()
    busy: bool = False

    @property
    def model(self) -> Model:
        return model_of(self.product)

    @staticmethod
    def bus(index: int) -> int:
        return 24 + 18 * index

    def identity(self, index: int) -> tuple[str, str]:
        chance = random.Random(f"{self.machine}/{index}")
        return f"GPU-{uuid.UUID(int=chance.getrandbits(128))}", f"165{chance.getrandbits(33):010}"

    def query(self) -> Iterator[str]:
        yield '<?xml version="1.0" ?>'
        yield '<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v13.dtd">'
        yield "<nvidia_smi_log>"
        yield from _xml({"driver_version": "580.95.05", "attached_gpus": self.count}, 1)
        for index in range(self.count):
            yield f'\t<gpu id="{index // 13:08X}:{self.bus(index % 13):02X}:00.0">'
            yield from _xml(self._elements(index), 2)
            yield "\t</gpu>"
        yield "</nvidia_smi_log>"

    def links(self, errors: bool) -> Iterator[str]:
        for index in range(self.count if self.model.links else 0):
            yield f"GPU {index}: {self.product} (UUID: {self.identity(index)[0]})"
            for link in range(self.model.links):
                if link == 3 and index in self.with_a_link_down:
                    yield f"\t Link {link}: <inactive>"
                elif errors:
                    yield f"\t Link {link}: Replay Errors: 0"
                else:
                    yield f"\t Link {link}: {self.model.link_gbs:g} GB/s"

    def _elements(self, index: int) -> Mapping[str, object]:
        name, serial = self.identity(index)
        link = {
            "pcie_gen": dict.fromkeys(("max_link_gen", "current_link_gen"), self.model.pcie),
            "link_widths": {"max_link_width": "16x", "current_link_width": "16x"},
        }
        limits = dict.fromkeys(("current_power_limit", "default_power_limit"), self.model.watts)
        limits["average_power_draw"] = self.model.watts - 4 - index if self.busy else 70
        fabric = {"state": "Completed", "status": "Success"}
        return {
            "product_name": self.product,
            "serial": serial,
            "uuid": name,
            "platformInfo": {"module_id": index + 1},
            "vbios_version": "96.00.99.00.01",
            "gpu_recovery_action": "None",
            "gsp_firmware_version": "580.95.05",
            "pci": {"pci_gpu_link_info": link, "replay_counter": 0},
            "performance_state": "P0",
            "clocks_event_reasons": {"clocks_event_reason_hw_slowdown": "Not Active"},
            "fb_memory_usage": {"total": f"{self.model.mebibytes} MiB"},
            "ecc_mode": {"current_ecc": "Enabled"},
            "ecc_errors": {"volatile": {"dram_uncorrectable": 2 * (index in self.with_ecc_errors)}},
            "remapped_rows": {"remapped_row_unc": 0, "remapped_row_failure": "No"},
            "temperature": {"gpu_temp": f"{(66 if self.busy else 30) + index % 5} C"},
            "gpu_power_readings": {key: f"{watts}.00 W" for key, watts in limits.items()},
            "clocks": {"sm_clock": f"{1410 + 15 * (index % 3) if self.busy else 345} MHz"},
            "fabric": fabric if self.model.link_gbs > 25 else dict.fromkeys(fabric, "N/A"),
        }


def _xml(elements: Mapping[str, object], depth: int) -> Iterator[str]:
    indent = "\t" * depth
    for name, value in elements.items():
        if isinstance(value, Mapping):
            yield from (f"{indent}<{name}>", *_xml(value, depth + 1), f"{indent}</{name}>")
        else:
            yield f"{indent}<{name}>{value}</{name}>"


def main() -> None:
    product = os.environ.get("STAND_IN_GPU", "NVIDIA GB300")
    down = [1] * (os.environ.get("STAND_IN_FAULT") == "nvlink-down")
    gpus = Gpus(product, int(os.environ.get("STAND_IN_GPUS", "4")), os.uname()[1], (), down)
    if "-x" in sys.argv:
        print(*gpus.query(), sep="\n")
    elif "nvlink" in sys.argv:
        print(*gpus.links("-e" in sys.argv), sep="\n")
    elif "--query-gpu=name" in sys.argv:
        print(product)
    else:
        sys.exit("Invalid combination of input arguments. Please run 'nvidia-smi -h' for help.")


if __name__ == "__main__":
    main()
