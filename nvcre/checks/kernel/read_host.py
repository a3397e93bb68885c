"""Prints the hardware's lines of the kernel log and its error counters, for the judge.

It needs only Python's standard library. Of the log, only the words that a rule matches are printed.
With `--state`, the first call saves its reading, and each later call adds what has changed since.
"""

from __future__ import annotations

import ctypes
import json
import os
import re
import shutil
import subprocess
import time
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING or __package__:
    from nvcre.judge import kernel_log
else:
    import kernel_log

READ_ALL, BUFFER_SIZE = 3, 10
"""The actions of syslog(2). Neither clears the log."""
PORT_COUNTERS = (
    *("link_downed", "link_error_recovery", "local_link_integrity_errors", "symbol_error"),
    *("excessive_buffer_overrun_errors", "port_rcv_errors"),
    *("rnr_nak_retry_err", "local_ack_timeout_err"),
)
FLAPS = "carrier_down_count"
AER = ("aer_dev_fatal", "aer_dev_nonfatal", "aer_dev_correctable")
GPU_VENDORS = ("0x10de", "0x1002")
ROCM = "/opt/rocm/bin"
HYPERVISORS = ("0x1b36", "0x15ad")
"""The vendors of QEMU's and VMware's bridges, whose links are made up."""
NETWORK_DISKS = re.compile("Elastic Block Store|nvme_card-pd|MSFT NVMe Accelerator")
DMI = {"serial": "product_serial", "vendor": "sys_vendor", "model": "product_name"}


def read(file: Path) -> str:
    """Returns a file's text, or nothing if the device cannot answer."""
    with suppress(OSError):
        return file.read_text(errors="replace").strip()
    return ""


def numbers(files: dict[str, Path]) -> dict[str, int]:
    """Returns the last number of each file that has one. In AER's files that is the total."""
    words = {name: read(file).split()[-1:] for name, file in files.items()}
    return {name: int(last[0]) for name, last in words.items() if last and last[0].isdecimal()}


def output_of(*command: str, seconds: float = 15, stderr: int = subprocess.DEVNULL) -> str:
    """Returns what a command printed. Raises OSError if it cannot start or does not end in time."""
    # ROCm keeps its programs in a folder that is often not on the PATH.
    path = os.pathsep.join([*os.get_exec_path(), ROCM])
    program = shutil.which(command[0], path=path) or command[0]
    streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    child = subprocess.Popen([program, *command[1:]], stderr=stderr, **streams)
    try:
        return str(child.communicate(timeout=seconds)[0].decode(errors="replace"))
    except subprocess.TimeoutExpired:
        raise TimeoutError from None
    finally:
        child.kill()
        # The wait is short, since a process that hangs in the driver cannot die.
        with suppress(subprocess.TimeoutExpired):
            child.wait(1)
        if child.stdout:
            child.stdout.close()


def answer_of(*command: str, seconds: float = 15) -> str:
    """Returns what a command printed, or nothing if it gave no answer."""
    with suppress(OSError):
        return output_of(*command, seconds=seconds)
    return ""


def log_text() -> str:
    """Returns the kernel log, or nothing if this process may not read it."""
    if saved := os.environ.get("NVCRE_KERNEL_LOG"):
        return read(Path(saved))
    klogctl = ctypes.CDLL(None).klogctl
    # As text, with a prefix on each line, the log is larger than the kernel's buffer.
    if (size := 2 * klogctl(BUFFER_SIZE, None, 0)) > 0:
        buffer = ctypes.create_string_buffer(size)
        if (length := klogctl(READ_ALL, buffer, size)) >= 0:
            return buffer.raw[:length].decode(errors="replace") or "<6>"
    # The groups adm and systemd-journal may read the log in the journal.
    flags = "--dmesg", "--quiet", "--no-pager", "--output=short-monotonic", "--since=-2days"
    return answer_of("journalctl", *flags)


class Sysfs:
    def __init__(self, root: Path) -> None:
        self._root, self._sys = root, (root / "sys").resolve()
        self._functions = sorted(each.resolve() for each in self._sys.glob("bus/pci/devices/*"))
        slots = self._sys.glob("bus/pci/slots/*/address")
        self._slots = {read(each): each.parent.name for each in slots}

    def devices(self) -> Iterator[dict[str, Any]]:
        """Yields each GPU, NIC port and local NVMe disk, with the PCI addresses above it."""
        for folder in self._functions:
            path = [part for part in folder.parts if re.fullmatch(kernel_log.ADDRESS, part)]
            if read(folder / "class").startswith(("0x030", "0x038", "0x120")):
                if read(folder / "vendor") in GPU_VENDORS:
                    yield {"kind": "gpu", "id": folder.name[:-2], "path": path}
            elif not (folder / "physfn").exists():
                for device in (*self._ports(folder), *self._disks(folder)):
                    yield device | {"path": path}

    def _glob(self, folder: Path, pattern: str) -> list[Path]:
        """Prefers the host's own sysfs, since a pod's has no port counters."""
        of_host = self._root / "host/sys" / folder.relative_to(self._sys)
        return sorted(of_host.glob(pattern)) or sorted(folder.glob(pattern))

    def _ports(self, card: Path) -> Iterator[dict[str, Any]]:
        interfaces = self._glob(card, "net/*")
        for port in self._glob(card, "infiniband/*/ports/*"):
            files = {each.name: each for each in port.glob("*counters/*")}
            files = {name: files[name] for name in PORT_COUNTERS if name in files}
            own = [e for e in interfaces if read(e / "dev_port") == str(int(port.name) - 1)]
            counters = numbers(files)
            # An IPoIB interface also loses its carrier when the subnet manager changes.
            if own and read(port / "link_layer") == "Ethernet":
                counters |= numbers({FLAPS: own[0] / FLAPS})
            virtual = card.glob(f"virtfn*/infiniband/*/ports/{port.name}")
            guid = read(port.parents[1] / "node_guid").replace(":", "")
            link = narrowest_link(card)
            facts = {"busId": card.name, "guid": guid.lstrip("0") and guid}
            facts |= {"slot": self._slot(card), "pcieGBps": f"{link:.3g}" if link else ""}
            yield {
                "kind": "nic",
                "id": port_id(port),
                "serial": serial_of(card),
                "also": [*(each.name for each in own), *map(port_id, virtual)][:130],
                "counters": counters,
                "facts": {name: value for name, value in facts.items() if value},
            }

    def _disks(self, card: Path) -> Iterator[dict[str, Any]]:
        for disk in card.glob("nvme/nvme*"):
            if not NETWORK_DISKS.search(read(disk / "model")):
                spaces = [re.sub(r"c\d+n", "n", each.name) for each in disk.glob("nvme*n*")]
                about = {"serial": read(disk / "serial")[:40], "also": spaces[:130]}
                yield {"kind": "disk", "id": disk.name, **about}

    def _slot(self, card: Path) -> str:
        found = (self._slots.get(each.name[:-2]) for each in (card, *card.parents))
        return next(filter(None, found), "")

    def interfaces(self) -> Iterator[dict[str, Any]]:
        """Yields the network interfaces that this process can send through."""
        for folder in sorted(self._sys.glob("class/net/*")):
            if counters := numbers({FLAPS: folder / FLAPS}):
                yield {"kind": "interface", "id": folder.name, "counters": counters}

    def links(self, addresses: set[str]) -> Iterator[dict[str, Any]]:
        for folder in (each for each in self._functions if each.name in addresses):
            if counters := numbers({name: folder / name for name in AER}):
                yield {"kind": "pci", "id": folder.name, "counters": counters}

    def memory(self) -> Iterator[dict[str, Any]]:
        """Yields each memory module, and each controller with the errors that no module has."""
        counts = "ue_count", "ce_count"
        for controller in sorted(self._sys.glob("devices/system/edac/mc/mc[0-9]*")):
            rest = numbers({name: controller / name for name in counts})
            for label in sorted(controller.glob("*/dimm_label")):
                own = numbers({name: label.with_name(f"dimm_{name}") for name in counts})
                rest = {name: max(0, total - own.get(name, 0)) for name, total in rest.items()}
                name = read(label)[:80] or f"{controller.name}/{label.parent.name}"
                yield {"kind": "memory", "id": name, "counters": own}
            yield {"kind": "memory", "id": controller.name.upper(), "counters": rest}

    def machine(self) -> dict[str, str]:
        facts = {key: read(self._sys / "class/dmi/id" / name)[:60] for key, name in DMI.items()}
        return {key: value for key, value in facts.items() if value}


def port_id(port: Path) -> str:
    return f"{port.parents[1].name}:{port.name}"


def narrowest_link(card: Path) -> float | None:
    """Returns the GB/s of the slowest PCIe link between the card and the CPU."""
    speeds = []
    for folder in (card, *card.parents):
        if read(folder / "vendor") not in HYPERVISORS:
            with suppress(ValueError):
                transfers = float(read(folder / "current_link_speed").partition(" ")[0])
                speeds.append(transfers * int(read(folder / "current_link_width")) / 8.125)
    return min(filter(None, speeds), default=None)


def serial_of(card: Path) -> str:
    """Returns the serial number in a card's vital product data, which only root may read."""
    with suppress(OSError), (card / "vpd").open("rb", buffering=0) as file:
        if found := re.search(rb"SN([\x04-\x1f])", data := file.read(512)):
            return data[found.end() :][: found[1][0]].decode(errors="replace").strip("\0 ")
    return ""


class Identity(NamedTuple):
    number: int
    uuid: str
    serial: str = ""


def nvidia_gpus() -> dict[str, Identity]:
    """Returns what nvidia-smi calls each GPU, by its PCI address."""
    query = "--query-gpu=pci.bus_id,index,uuid,serial", "--format=csv,noheader"
    rows = re.findall(r"(\S+), (\d+), (GPU-\S+), (\w*)", answer_of("nvidia-smi", *query))
    return {
        kernel_log.pci_address(address): Identity(int(index), uuid, serial.strip("0") and serial)
        for address, index, uuid, serial in rows
    }


def amd_gpus() -> dict[str, Identity]:
    """Returns what amd-smi calls each GPU, by its PCI address."""
    listed = answer_of("amd-smi", "list", "--json")
    rows = re.findall(r'"gpu": (\d+),\s*"bdf": "(\S+)",\s*"uuid": "([\w-]{36})"', listed)
    return {kernel_log.pci_address(at): Identity(int(index), uuid) for index, at, uuid in rows}


def name_gpus(devices: list[dict[str, Any]]) -> None:
    """Gives the GPUs their identity, which the output of a load does not have."""
    known = nvidia_gpus() or amd_gpus()
    for gpu in devices:
        if gpu["kind"] == "gpu" and (own := known.get(gpu["path"][-1])):
            gpu.update(id=own.uuid, index=own.number, serial=own.serial)


def far_end(nic: dict[str, Any]) -> str:
    """Returns the switch and port that a NIC is cabled to, if the node has a tool that tells."""
    device, _, port = nic["id"].partition(":")
    ask = "smpquery", "-C", device, "-P", port, "-D"
    if own := re.search(r"LocalPort:\.*(\d+)", answer_of(*ask, "nodeinfo", f"0,{port}")):
        switch = re.search(r"Description:\.*(.+)", answer_of(*ask, "nodedesc", f"0,{port}"))
    else:
        said = answer_of("lldpctl", "-f", "keyvalue", nic["also"][0]) if nic["also"] else ""
        switch = re.search(r"\.chassis\.name=(.+)", said)
        own = re.search(r"\.port\.(?:ifname|local|descr)=(.+)", said)
    return f"{switch[1].strip()[:50]} port {own[1].strip()[:25]}" if switch and own else ""


def events(log: kernel_log.KernelLog, now: float, then: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for key, event in log.events.items():
        # The log's clock drifts, so the earlier reading's last line marks the start of the test.
        if event.at is not None and then["last"] is not None:
            during = event.at > then["last"]
        else:
            during = then["readable"] and event.count > then["events"].get(key, 0)
        age = None if event.at is None else max(0, round(now - event.at))
        fields = {name: value for name, value in asdict(event).items() if value and name != "at"}
        yield {"kind": "event", **fields, "age": age, "during": during}


def take_reading(root: Path, state: Path | None, load: bool) -> list[dict[str, Any]]:
    """Returns the records to print. The first says how many follow, and what could be read."""
    sysfs, log, text, now = Sysfs(root), kernel_log.KernelLog(), log_text(), time.monotonic()
    for line in text.split("\n"):
        log.feed(line)
    devices = list(sysfs.devices())
    counted = [*sysfs.links({at for each in devices for at in each["path"]}), *sysfs.memory()]
    counted += sysfs.interfaces() if load else ()
    every = {f"{each['kind']} {each['id']}": each for each in (*devices, *counted)}

    then: dict[str, Any] = {"time": now, "last": log.last, "readable": bool(text)}
    then["events"] = {key: event.count for key, event in log.events.items()}
    then["counters"] = {key: each.get("counters", {}) for key, each in every.items()}
    if state and (saved := read(state)):
        then = json.loads(saved)
    elif state:
        state.write_text(json.dumps(then))
    for key, device in every.items():
        old, new = then["counters"].get(key, {}), device.get("counters", {})
        if rises := {name: new[name] - was for name, was in old.items() if new.get(name, 0) > was}:
            device["rises"] = rises

    found = [each for each in events(log, now, then) if each["during"] or not load]
    ports = [each["counters"] for each in devices if each["kind"] == "nic"]
    # A log that starts late has lost the lines since the start of the test, or of the last day.
    start = then["last"] if load else max(now - 86400, 60)
    is_cut = log.is_full or (log.first is not None and start is not None and log.first > start)
    unread = {
        "log": not text,
        "lines": is_cut,
        "ports": any({"link_downed", FLAPS}.isdisjoint(each) for each in ports),
        "flaps": any(each.get("link_downed") == 255 and FLAPS not in each for each in ports),
        "aer": not load and not any(each["kind"] == "pci" for each in counted),
        "edac": not load and not any(each["kind"] == "memory" for each in counted),
    }
    if load:
        found += (each for each in counted if "rises" in each)
        devices = devices if found or any("rises" in each for each in devices) else []
        if devices:
            name_gpus(devices)
    else:
        found += (each for each in counted if any(each["counters"].values()))
        for nic in (each for each in devices if each["kind"] == "nic"):
            if end := far_end(nic):
                nic["facts"]["farEnd"] = end
    header = {"kind": "host", "id": os.uname().nodename.partition(".")[0], "load": load}
    header |= {"seconds": round(now - then["time"]), "facts": {} if load else sysfs.machine()}
    header |= {"unread": [what for what, is_unread in unread.items() if is_unread]}
    return [header | {"lines": len(devices + found)}, *devices, *found]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--state", type=Path, help="the file that keeps the first reading")
    parser.add_argument("--load", action="store_true", help="print only what has changed")
    parser.add_argument("--rank", type=int, help="which node of its group this is")
    parser.add_argument("--root", type=Path, default=Path("/"), help="holds sys and host/sys")
    options = parser.parse_args()
    if options.load and options.state and not options.state.exists():
        take_reading(options.root, options.state, True)
        return
    header, *records = take_reading(options.root, options.state, options.load)
    for record in ({"rank": options.rank} | header, *records):
        print(f"NVCRE_KERNEL {json.dumps(record)}")


if __name__ == "__main__":
    main()
