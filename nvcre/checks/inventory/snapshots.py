"""Reads an inventory: what nvidia-smi or amd-smi says of the GPUs, and the kernel's NIC files."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from xml.etree import ElementTree

from nvcre.api.text import clip
from nvcre.checks.inventory import amd_smi
from nvcre.checks.inventory.amd_smi import Values
from nvcre.judge.devices import MAX_DEVICES
from nvcre.judge.kernel_log import ADDRESS, pci_address
from nvcre.judge.lines import split_prefix
from nvcre.judge.wording import AMD

MARK, HUNG = "NVCRE_INVENTORY", "NVCRE_HUNG "
XML_BYTES = 16 << 20
"""The most that is read of one `nvidia-smi -q -x`."""

OPEN, _CLOSE = "<nvidia_smi_log>", "</nvidia_smi_log>"
_GPU = re.compile(r"GPU (\d{1,2}): .*\(UUID: ")
_LINK = re.compile(r"Link \d+: (?:(\d{1,4}(?:\.\d{1,4})?) GB/s|([A-Za-z ]{1,40}): (\d{1,20}))")
_STATUS = re.compile(r"GB/s$|in[Aa]ctive")
_FILE = re.compile(r"(?:/\S*/)??([\w.-]{1,64})/(?:ports/(\d{1,3})/(?:\w*counters/)?)?(\w+):(.*)")
_LOST = re.compile(r"Unable to determine the device handle for GPU ?(?:(\d{1,2}): )?.*", re.I)
_INFOROM = re.compile(rf"WARNING: infoROM is corrupted at gpu ({ADDRESS})")
_KEPT = re.compile(
    r"board_id|fw_ver|hca_type|(?:phys_)?state|rate|link_\w{1,20}|\w{1,40}_err(?:ors?)?"
)
_UUID = re.compile(r"GPU-|\w{8}-")
_MAX_SNAPSHOTS = 8


@dataclass
class Snapshot:
    """A node at one moment."""

    gpus: list[Values] | None = None
    """For each GPU, the text of each XML element by its path. None until the driver answers."""
    amd: dict[int, Values] = field(default_factory=dict)
    """By index, what amd-smi has said of each GPU."""
    processes: dict[int, list[Values]] = field(default_factory=dict)
    """By a GPU's place in `gpus`, the processes that nvidia-smi lists."""
    links: dict[int, list[float]] = field(default_factory=dict)
    """By GPU, the GB/s of each NVLink that is up."""
    link_errors: dict[int, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    files: dict[tuple[str, str], Values] = field(default_factory=dict)
    """The kernel's files by device and port. The port is empty for a device's own files."""
    lost: dict[int | None, str] = field(default_factory=dict)
    """The error of each GPU that could not be opened, by its index if the error gives one."""
    corrupt: set[str] = field(default_factory=set)
    """The addresses of the GPUs whose infoROM is corrupt."""
    hung: str | None = None
    damage: str | None = None

    @property
    def uuids(self) -> set[str]:
        return {gpu["uuid"] for gpu in self.gpus or () if _UUID.match(gpu.get("uuid", ""))}

    @property
    def indexes(self) -> Iterator[int]:
        """The index of each of `gpus`. A GPU that is lost is left out, but keeps its index."""
        return iter(sorted(self.amd)) if self.amd else (i for i in count() if i not in self.lost)

    @property
    def ports(self) -> dict[str, Values]:
        """Each port's files, in the order of the numbers in the ports' names."""
        keys = sorted((key for key in self.files if key[1]), key=lambda key: (len(key[0]), key))
        return {
            f"{device}:{port}": self.files.get((device, ""), {}) | self.files[device, port]
            for device, port in keys
        }


class Snapshots:
    """The snapshots in one output, oldest first."""

    def __init__(self) -> None:
        self.taken = [Snapshot()]
        self._xml: list[str] | None = None
        self._size = 0
        self._gpu: int | None = None
        self._amd = amd_smi.AmdSmi()
        self.too_many = False

    @property
    def vendor(self) -> str | None:
        return AMD if any(now.amd or "amd-smi" in (now.hung or "") for now in self.taken) else None

    def is_followed_by(self, line: str) -> bool:
        """Returns whether the line begins another snapshot."""
        now = self.taken[-1]
        if line == MARK:
            return self.taken != [Snapshot()]
        return OPEN in line and (now.gpus is not None or now.damage is not None)

    def feed(self, line: str) -> bool:
        """Reads the line, and returns whether it is part of an inventory."""
        line = split_prefix(line)[1].strip()
        if self.is_followed_by(line):
            self._begin()
            self._amd = amd_smi.AmdSmi()
        now = self.taken[-1]
        if lost := _LOST.search(line, 0, 400):
            now.lost[int(lost[1]) if lost[1] else None] = lost[0]
        elif (corrupt := _INFOROM.match(line)) and len(now.corrupt) < MAX_DEVICES:
            now.corrupt.add(pci_address(corrupt[1]))
        elif line.startswith(HUNG):
            now.hung = clip(line.removeprefix(HUNG), 200)
        elif self._xml is not None or OPEN in line:
            self._read_xml(line, now)
        elif self._read_amd(line):
            return True
        else:
            return self._read_link(line, now) or self._read_file(line, now) or line == MARK
        return True

    def _read_amd(self, line: str) -> bool:
        if (records := self._amd.feed(line)) is None and not self._amd.damage:
            return False
        if amd_smi.repeats(self.taken[-1].amd, records or []):
            self._begin()
        now = self.taken[-1]
        for index, values in records or ():
            now.amd[index] = now.amd.get(index, {}) | values
        if records:
            now.gpus = [amd_smi.completed(now.amd[index]) for index in now.indexes]
        now.damage = self._amd.damage
        return records is not None

    def _begin(self) -> None:
        self._xml, self._gpu = None, None
        self.too_many |= len(self.taken) >= _MAX_SNAPSHOTS
        self.taken = [*self.taken[: _MAX_SNAPSHOTS - 1], Snapshot()]

    def _read_xml(self, line: str, now: Snapshot) -> None:
        if self._xml is None:
            # Start at the root element, so that no DOCTYPE can declare entities.
            self._xml, self._size, line = [], 0, line[line.index(OPEN) :]
            now.damage = "The XML of nvidia-smi stops before its end."
        self._size += len(line)
        if self._size > XML_BYTES:
            self._xml, now.damage = None, f"The XML of nvidia-smi is over {XML_BYTES >> 20} MiB."
            return
        self._xml.append("".join(line.partition(_CLOSE)[:2]))
        if _CLOSE in line:
            text, self._xml = "\n".join(self._xml), None
            try:
                root = ElementTree.fromstring(text)
                now.gpus, now.damage = _gpus(root), None
                for at, gpu in enumerate(root.findall("gpu")):
                    listed = gpu.findall("processes/process_info")
                    now.processes[at] = [_leaves(each, "") for each in listed]
            except ValueError as error:
                now.damage = str(error)
            except (ElementTree.ParseError, RecursionError) as error:
                now.damage = f"The XML of nvidia-smi is damaged: {error}."

    def _read_link(self, line: str, now: Snapshot) -> bool:
        if gpu := _GPU.match(line):
            self._gpu = int(gpu[1])
            return True
        if self._gpu is not None and _STATUS.search(line):
            now.links.setdefault(self._gpu, [])
        if self._gpu is None or not line.startswith("Link "):
            return False
        if (link := _LINK.match(line)) and link[1] and len(now.links[self._gpu]) < MAX_DEVICES:
            now.links[self._gpu].append(float(link[1]))
        elif link and link[2] and len(now.link_errors[self._gpu]) < MAX_DEVICES:
            now.link_errors[self._gpu][link[2]] += int(link[3])
        return True

    def _read_file(self, line: str, now: Snapshot) -> bool:
        if not (file := _FILE.fullmatch(line, 0, 400)):
            return False
        key = file[1], file[2] or ""
        if _KEPT.fullmatch(file[3]) and (key in now.files or len(now.files) < 2 * MAX_DEVICES):
            values = now.files.setdefault(key, {})
            if len(values) < MAX_DEVICES:
                values[file[3]] = file[4].strip()[:60]
        return True


def _gpus(root: ElementTree.Element) -> list[Values]:
    if len(gpus := root.findall("gpu")) > MAX_DEVICES:
        raise ValueError(f"The XML of nvidia-smi has over {MAX_DEVICES} GPUs.")
    driver = {"driver_version": (root.findtext("driver_version") or "").strip()[:60]}
    return [driver | {"id": gpu.get("id", "")[:60]} | _leaves(gpu, "") for gpu in gpus]


def _leaves(element: ElementTree.Element, path: str) -> Values:
    found: Values = {}
    for child in element:
        # Drivers before 535 call clock events "throttle" reasons.
        name = path + child.tag.replace("clocks_throttle", "clocks_event")
        found |= _leaves(child, f"{name}/") or {name: " ".join((child.text or "").split())[:60]}
    return found
