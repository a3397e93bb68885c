"""Reads amd-smi's `list`, `static`, `metric` and `xgmi`, as JSON of ROCm 6 or 7 or as text.

A value that nvidia-smi has too is given nvidia-smi's path, so that one rule judges both makers.
"""

import json
import re
from collections.abc import Iterator

from nvcre.judge.devices import MAX_DEVICES
from nvcre.judge.kernel_log import ADDRESS
from nvcre.judge.lines import JSON_BYTES, JsonText

Values = dict[str, str]
Records = list[tuple[int, Values]]
"""Each is a GPU's index, and some of its values."""

MARKS = '"gpu":', "GPU: ", "XGMI LINK STATUS"
"""The texts that show a saved file to be amd-smi's."""
LINKS, DEFERRED, XGMI_ERROR = "xgmi/ports", "ecc/deferred", "xgmi/error"
CORRECTED, HOT, WARM = "ecc/corrected", "throttle/prochot", "throttle/thermal"
PARTITION, LINK_RATE = "partition", "xgmi/rate"

_LINK = "pci/pci_gpu_link_info"
_PEERS = "xgmi/peers"
_PATHS = {
    "id": "bdf",
    "uuid": "uuid",
    "product_name": "asic/market_name",
    "device_id": "asic/device_id",
    "serial": "board/product_serial",
    "gpu_module_id": "asic/oam_id",
    "driver_version": "driver/(?:driver_)?version",
    "vbios_version": "(?:vbios|ifwi)/version",
    "fb_memory_usage/total": "mem_usage/total_vram",
    "fb_memory_usage/used": "mem_usage/used_vram",
    f"{_LINK}/link_widths/max_link_width": "bus/max_pcie_width",
    f"{_LINK}/link_widths/current_link_width": "pcie/width",
    f"{_LINK}/pcie_gen/max_link_gen": "bus/max_pcie_speed",
    f"{_LINK}/pcie_gen/current_link_gen": "pcie/speed",
    "pci/replay_counter": "pcie/replay_count",
    "ecc_errors/volatile/uncorrectable": "ecc/total_uncorrectable_count",
    "gpu_power_readings/current_power_limit": "limit/socket_power|ppt0/socket_power_limit",
    "gpu_power_readings/default_power_limit": "limit/max_power|ppt0/max_power_limit",
    "gpu_power_readings/power_draw": "power/socket_power",
    "temperature/gpu_temp": "temperature/hotspot",
    "clocks/sm_clock": "gfx_0/clk",
    CORRECTED: "ecc/total_correctable_count",
    DEFERRED: "ecc/total_deferred_count",
    HOT: "prochot_accumulated",
    WARM: "socket_thermal_accumulated",
    XGMI_ERROR: "xgmi_err",
    LINKS: "link_status",
    LINK_RATE: "link_metrics/bit_rate",
    PARTITION: "(?:compute|accelerator)_partition",
    "partition_id": "partition_id",
}
"""For each value, how its path in amd-smi's output ends."""
_KNOWN = re.compile("(?:.*/)?(?:{})".format("|".join(f"({each})" for each in _PATHS.values())))
_ONCE = {"uuid", "product_name", "ecc_errors/volatile/uncorrectable", LINKS}
"""Each of these is in one command's output only, so a repeat belongs to another inventory."""
_PRODUCTS = {
    **dict.fromkeys(("0x74a1", "0x74b5"), "AMD Instinct MI300X"),
    **dict.fromkeys(("0x74a5", "0x74b9"), "AMD Instinct MI325X"),
    **dict.fromkeys(("0x75a3", "0x75b3"), "AMD Instinct MI355X"),
}
"""By device ID. An image with an old list of PCI IDs gives no name, or a wrong one."""
_GENERATIONS = {"2.5": "1", "5": "2", "8": "3", "16": "4", "32": "5", "64": "6"}
"""The PCIe generation of each speed in GT/s."""
_SCALAR = re.compile(r"(?:-?\d[\d.e+-]*|true|false),?")
_HEADING = re.compile(r"GPU: (\d{1,2})")
_FIELD = re.compile(r"([A-Z][A-Z0-9_]{1,60}):(?: (.{1,80}))?")
_ROW = re.compile(rf"GPU(\d{{1,2}}) +({ADDRESS})((?: +(?:[UDX]|N/A|SELF)){{1,64}})")


class AmdSmi:
    """Turns the lines of one output into records."""

    def __init__(self) -> None:
        self._json = JsonText()
        self._is_of_gpus = False
        self._gpu: int | None = None
        self._section = ""
        self._is_damaged = False

    @property
    def damage(self) -> str | None:
        if self._is_damaged or (self._json.size and self._is_of_gpus):
            return "The JSON of amd-smi is damaged, or stops before its end."
        return None

    def feed(self, line: str) -> Records | None:
        """Returns the records that the line completes, or None if it is not amd-smi's."""
        continues = self._json.size and _SCALAR.fullmatch(line)
        if continues or self._json.wants(line) or line.startswith('[{"'):
            return self._read_json(line)
        if heading := _HEADING.fullmatch(line):
            self._gpu, self._section = int(heading[1]), ""
            return []
        if row := _ROW.fullmatch(line):
            return [(int(row[1]), _values({"bdf": row[2], "link_status": row[3].strip()}))]
        if self._gpu is None or not (field := _FIELD.fullmatch(line)):
            return None
        if field[2] is None:
            self._section = field[1].lower()
            return []
        return [(self._gpu, _values({f"{self._section}/{field[1].lower()}": field[2]}))]

    def _read_json(self, line: str) -> Records | None:
        self._is_of_gpus = bool(self._json.size and self._is_of_gpus) or '"gpu":' in line
        if self._json.add(line) or self._json.size > JSON_BYTES:
            try:
                return list(_records(json.loads(self._json.take()))) or None
            except (ValueError, RecursionError):
                self._is_damaged |= self._is_of_gpus
        return [] if self._is_of_gpus else None


def repeats(gpus: dict[int, Values], records: Records) -> bool:
    """Returns whether the records belong to a later inventory than the one that has `gpus`."""
    return any(_ONCE & own.keys() & gpus.get(index, {}).keys() for index, own in records)


def completed(gpu: Values) -> Values:
    """Returns a GPU's values, with those that follow from the others."""
    # These GPUs keep their PCIe generation while idle, which the state P0 stands for.
    found = {"id": "", "performance_state": "P0"} | gpu
    if "MI3" not in gpu.get("product_name", "") and gpu.get("device_id") in _PRODUCTS:
        found["product_name"] = _PRODUCTS[gpu["device_id"]]
    if _PEERS in gpu:
        found.setdefault(LINKS, gpu[_PEERS])
    return found


def _records(document: object) -> Iterator[tuple[int, Values]]:
    """Yields each object that names a GPU. ROCm 7 wraps the list that ROCm 6 prints bare."""
    if isinstance(document, list):
        for each in document:
            yield from _records(each)
    elif isinstance(document, dict):
        if not (index := re.fullmatch(r"(?:GPU)?(\d{1,2})", str(document.get("gpu")))):
            yield from _records(list(document.values()))
        elif int(index[1]) < MAX_DEVICES:
            yield int(index[1]), _values(dict(_leaves(document, "")))


def _leaves(value: object, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and "value" in value:
        yield path, f"{value['value']} {value.get('unit', '')}"
    elif isinstance(value, dict):
        for key, each in value.items():
            yield from _leaves(each, f"{path}/{key}")
    elif isinstance(value, list):
        yield path, " ".join(each for each in value if isinstance(each, str))
    elif value is not None:
        yield path, str(value)


def _values(leaves: Values) -> Values:
    """Returns the values that nvcre reads. One that amd-smi does not know is left out."""
    found: Values = {}
    for path, text in leaves.items():
        known, words = _KNOWN.fullmatch(path), text.split()
        if not (known and known.lastindex and words):
            continue
        name = list(_PATHS)[known.lastindex - 1]
        if name == LINKS:
            # Newer releases add a table by peer, with SELF for the GPU itself.
            if states := re.findall(r"\b[UDX]\b", text):
                found[_PEERS if "SELF" in words else LINKS] = "".join(states)[:MAX_DEVICES]
        elif name.endswith("link_gen"):
            if generation := _GENERATIONS.get(words[0].removesuffix(".0")):
                found[name] = generation
        elif words[0] != "N/A":
            found[name] = " ".join(words)[:60]
    return found
