"""Sends checked data both ways over each rail to each partner, and prints the speeds for the judge.

It needs PyTorch, and partners.py, schedule.py and read_host.py beside it. It runs once on each
node. Each rail gets a process that sees only its NIC. With each partner, the rails are measured in
turn, and then all at once. `--device cpu` runs the same code with gloo, over network interfaces.
"""

import fcntl
import ipaddress
import json
import multiprocessing
import os
import re
import socket
import tempfile
import time
import traceback
from argparse import ArgumentParser, Namespace
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from itertools import count, zip_longest
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

if TYPE_CHECKING:
    from nvcre.checks.kernel.read_host import read
    from nvcre.checks.rails.partners import Lost, Partners
    from nvcre.judge import schedule
else:
    import schedule
    from partners import Lost, Partners
    from read_host import read

ODD = 0x2545F4914F6CDD1D
"""A multiplier that spreads an address over all the bits of a word."""
TRANSFERS = 3
"""The fewest transfers that are timed, after one that warms up."""
WINDOWS = 10
"""The full load is timed in this many parts, since other pairs may share only some of them."""
ROUND_TRIPS = 20
RENDEZVOUS_TIMEOUT = timedelta(minutes=5)
SIOCGIFADDR, SIOCGIFNETMASK = 0x8915, 0x891B
WORTH_KEEPING = re.compile(r"Using network|via NET/|Selected [Pp]rovider|[NR]CCL version")
ONCE = re.compile(r"Selected [Pp]rovider|[NR]CCL version")
"""What a process logs only with its first partner."""
WARNINGS = 10
"""The most kinds of warning that are reported for one end of a rail."""

_FORK = multiprocessing.get_context("fork")
"""Forking is safe, since this process never starts CUDA."""


@dataclass(frozen=True)
class Port:
    id: str = ""
    """A verbs device and its port, or a network interface."""
    kind: str = "interface"
    state: str = "gone"
    gbps: float = 0
    path: str = ""
    """Its card's folder in sysfs. Virtual functions of one card have the same."""
    subnet: str = ""
    ports: int = 1
    card: str = ""
    """The model of its NIC, which says what rate the port could have."""
    nearness: int = 0
    """2 if the port shares a PCIe switch with a GPU, 1 if only a NUMA node, and otherwise 0."""
    gpu: int = 0

    @property
    def bus(self) -> str:
        return f"{Path(self.path).name}{self.id.partition(':')[2]}" if self.path else ""


Rail = tuple[Port, Port]


def emit(**record: object) -> None:
    """Prints a record in a single write, so that no other output can cut into the line."""
    os.write(1, f"NVCRE_RAIL {json.dumps(record)}\n".encode())


def card_of(device: Path) -> str:
    found = (each for each in (device / "device/physfn", device / "device") if each.exists())
    return str(next(map(Path.resolve, found), ""))


def subnet_of(interface: str) -> str:
    with socket.socket() as handle, suppress(OSError):
        request = interface.encode().ljust(40, b"\0")
        address, mask = (
            socket.inet_ntoa(fcntl.ioctl(handle, call, request)[20:24])
            for call in (SIOCGIFADDR, SIOCGIFNETMASK)
        )
        return str(ipaddress.ip_interface(f"{address}/{mask}").network)
    return ""


def is_listed(device: str, port: str, listed: str) -> bool:
    """Matches a port as NCCL reads NCCL_IB_HCA: `^` excludes, and `=` asks for whole names."""
    exact = listed.removeprefix("^").startswith("=")
    entries = [entry.split(":") for entry in listed.lstrip("^=").split(",") if entry]
    found = any(
        (device == name if exact else device.startswith(name)) and rest[:1] in ([], [""], [port])
        for name, *rest in entries
    )
    return not entries or found != listed.startswith("^")


def verbs_ports(root: Path) -> Iterator[Port]:
    """Yields the pod's RDMA ports. Sysfs lists the whole host's, but only these are in /dev."""
    for folder in sorted(root.glob("sys/class/infiniband/*/ports/*")):
        device = folder.parents[1]
        files = (each.name for each in device.glob("device/infiniband_verbs/*"))
        if not any((root / "dev/infiniband" / name).exists() for name in files):
            continue
        is_efa = (device / "device/driver").resolve().name == "efa"
        if is_efa or is_listed(device.name, folder.name, os.environ.get("NCCL_IB_HCA", "")):
            is_up = read(folder / "state").endswith("ACTIVE")
            yield Port(
                id=f"{device.name}:{folder.name}",
                kind="efa" if is_efa else "verbs",
                state="up" if is_up else "down",
                gbps=float(read(folder / "rate").partition(" ")[0] or 0) if is_up else 0,
                path=card_of(device),
                card=read(device / "hca_type")[:20],
                subnet=next((subnet_of(each.name) for each in device.glob("device/net/*")), ""),
            )


def interfaces(root: Path, named: list[str]) -> Iterator[Port]:
    """Yields the named interfaces, or else the pod's extra ones, or else its default one."""
    folder = root / "sys/class/net"
    routes = [line.split() for line in read(root / "proc/net/route").splitlines()[1:]]
    default = [route[0] for route in routes if route[1] == route[7] == "00000000"][:1]
    further = [each.name for each in folder.glob("*") if each.name not in ("lo", *default)]
    for name in named or sorted(filter(subnet_of, further)) or default:
        is_up = read(folder / name / "operstate") in ("up", "unknown")
        card, megabits = card_of(folder / name), read(folder / name / "speed")
        # An interface without a card claims a speed that means nothing.
        gbps = int(megabits) / 1000 if is_up and card and megabits.isdecimal() else 0
        yield Port(name, "interface", "up" if is_up else "down", gbps, card, subnet_of(name))


def list_gpus(root: Path) -> list[tuple[str, str]]:
    """Returns each GPU's name and its folder in sysfs."""
    torch.cuda.init()
    cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    found = []
    for card in cards:
        address = f"{card.pci_domain_id:04x}:{card.pci_bus_id:02x}:{card.pci_device_id:02x}.0"
        found.append((card.name, str((root / "sys/bus/pci/devices" / address).resolve())))
    return found


def closeness(card: str, gpu: str) -> tuple[int, bool]:
    """Returns how many PCIe bridges lie above both devices, and whether they share a NUMA node."""
    if not card:
        return 0, False
    bridges = re.findall(r"/\w{4}:\w\w:\w\w\.\w", os.path.commonpath([card, gpu]))
    return len(bridges), read(Path(card, "numa_node")) == read(Path(gpu, "numa_node"))


def with_gpus(ports: list[Port], gpus: list[str]) -> list[Port]:
    """Gives each port its nearest GPU. Of several equally near, it takes the least used."""
    used: Counter[int] = Counter()
    placed = []
    for port in ports:
        near = {gpu: closeness(port.path, folder) for gpu, folder in enumerate(gpus)}
        gpu = max(near, key=lambda each: (near[each], -used[each]), default=0)
        if port.state != "gone":
            used[gpu] += 1
        bridges, numa = near.get(gpu, (0, False))
        placed.append(replace(port, gpu=gpu, nearness=2 if bridges else int(numa)))
    return placed


def own_ports(options: Namespace, gpus: list[str]) -> list[Port]:
    on_cards = gpus and not options.interface
    ports = list(verbs_ports(options.root)) if on_cards else []
    ports = ports or list(interfaces(options.root, options.interface))
    ports = with_gpus(sorted({p.bus or p.id: p for p in ports}.values(), key=place_of), gpus)
    adapters = [port for port in ports if port.kind == "efa"]
    if not adapters:
        return ports
    # Libfabric cannot be told which adapter to use. It takes the ones nearest to the GPU.
    bundles = ([each for each in adapters if each.gpu == gpu] for gpu in range(len(gpus)))
    return [
        replace(
            min(bundle, key=lambda each: each.state == "up"),
            id="+".join(each.id.partition(":")[0] for each in bundle),
            path=gpus[bundle[0].gpu],
            gbps=sum(each.gbps for each in bundle),
            ports=len(bundle),
        )
        for bundle in bundles
        if bundle
    ]


def place_of(port: Port) -> tuple[str, list[str]]:
    return port.bus, [word.zfill(9) for word in re.split(r"(\d+)", port.subnet or port.id)]


def matched(ours: list[Port], theirs: list[Port]) -> list[Rail]:
    """Pairs two nodes' ports by PCI address, or else by subnet, or else in order."""
    for key in ("bus", "subnet"):
        one, other = ({getattr(port, key): port for port in ports} for ports in (ours, theirs))
        are_distinct = len(one) + len(other) == len(ours + theirs) and "" not in one | other
        if are_distinct and 2 * len(one.keys() & other.keys()) > min(len(one), len(other)):
            known = sorted((other | one).items(), key=lambda item: place_of(item[1]))
            return [(one.get(name, Port()), other.get(name, Port())) for name, _ in known]
    return list(zip_longest(ours, theirs, fillvalue=Port()))


def is_for_management(port: Port, ports: list[Port]) -> bool:
    """Returns whether a port is on a slower kind of card than the node's fastest port.

    A slow port on the same model of card may have trained low, so that port is still tested.
    """
    fastest = max(ports, key=lambda each: each.gbps)
    slot = port.path.rpartition(".")[0]
    rate = max(each.gbps for each in ports if each.path.rpartition(".")[0] == slot)
    if port.card and fastest.card:
        return port.card != fastest.card and rate < fastest.gbps
    return 0 < rate < 100 <= fastest.gbps


def for_compute(rails: list[Rail], planned: int, gpus: int) -> list[Rail]:
    """Drops the ports for storage and management, which are slower or further from a GPU.

    A port that is down stays if there is room, since only the other pairs can show it to be spare.
    """

    def suitability(rail: Rail) -> tuple[int, float]:
        return max(port.nearness for port in rail), max(port.gbps for port in rail)

    def is_wanted(rail: Rail) -> bool:
        ends = zip(rail, zip(*rails, strict=True), strict=True)
        return any(port.id and not is_for_management(port, list(own)) for port, own in ends)

    usable = rails if planned else list(filter(is_wanted, rails))
    ranked = sorted(map(suitability, usable), reverse=True)
    nearest = sum(nearness == ranked[0][0] for nearness, _ in ranked)
    wanted = ranked[: planned or min(gpus, nearest) or None]
    return [rail for rail in usable if suitability(rail) >= wanted[-1]]


def pcie_link(gpu: str) -> dict[str, float]:
    """Returns a GPU's lanes and their GT/s. An idle GPU slows its link, so ask after traffic."""
    texts = (read(Path(gpu, f"current_link_{name}")) for name in ("width", "speed"))
    found = [float(number[0]) for text in texts if (number := re.match(r"\d+(\.\d+)?", text))]
    return dict(zip(("lanes", "gts"), found, strict=True)) if len(found) == 2 else {}


class Link:
    """One end of one rail to one partner, in the rail's process."""

    def __init__(self, options: Namespace, port: Port, store: Any, end: int) -> None:
        self._options, self._rank = options, end
        on_gpu = options.device == "cuda"
        self._device = torch.device("cuda", port.gpu) if on_gpu else torch.device("cpu")
        if on_gpu:
            torch.cuda.set_device(self._device)
        backend = "nccl" if on_gpu else "gloo"
        dist.init_process_group(
            backend, store=store, rank=end, world_size=2, timeout=RENDEZVOUS_TIMEOUT
        )
        size = options.bytes or (256 << 20 if on_gpu else 4 << 20)
        self._words = torch.arange(size // 8, device=self._device) * ODD
        self._data = torch.zeros_like(self._words)
        for sender in (0, 1):
            self._carry(self._data[:1024], sender)

    def measure(self) -> dict[str, float]:
        """Sends in both directions, and returns the result of what this end received."""
        from_first = self._one_way(sender=0)
        from_second = self._one_way(sender=1)
        return (from_second if self._rank == 0 else from_first) | {"latency": self._latency()}

    def load(self) -> dict[str, float]:
        """Sends both ways at once. Returns the speed of the slowest window but one."""
        seconds, words = self._options.load_seconds, self._data.numel()
        both = torch.zeros(2 * words, dtype=self._data.dtype, device=self._device)
        received = both.view(2, words)[1 - self._rank]
        # Several transfers are queued at once, so that the link is not idle during the checks.
        burst = 8 if both.is_cuda else 1
        windows: defaultdict[int, list[float]] = defaultdict(list)
        wrong, start = 0, time.monotonic()
        for step in count():
            self._data.copy_(self._pattern(step, self._rank))
            if not self._agree(step <= TRANSFERS or time.monotonic() < start + seconds, 0):
                break
            began = time.monotonic()
            for _ in range(burst):
                dist.all_gather_into_tensor(both, self._data)
            self._wait()
            if step:  # The first burst warms up.
                windows[int(WINDOWS * (began - start) / seconds)].append(time.monotonic() - began)
            wrong += int(torch.count_nonzero(received != self._pattern(step, 1 - self._rank)))
        means = sorted(map(fmean, windows.values()))
        slow = means[-2 if len(means) > 3 else -1]
        stall = round(max(map(max, windows.values())) - means[0], 3)
        return {"loaded": 64 * words * burst / slow / 1e9, "stall": stall, "wrong": wrong}

    def close(self) -> dict[str, float]:
        dist.destroy_process_group()
        return {}

    def _latency(self) -> float:
        """Returns the microseconds of one word, one way. The best try has the least noise."""
        word, tries = self._data[:1], []
        for _ in range(5):
            began = time.perf_counter()
            for sender in (0, 1) * ROUND_TRIPS:
                dist.broadcast(word, sender)
            self._wait()
            tries.append(time.perf_counter() - began)
        return 1e6 * min(tries) / (2 * ROUND_TRIPS)

    def _pattern(self, step: int, sender: int) -> torch.Tensor:
        """Returns new data each time, so that a transfer that never arrived cannot look right."""
        return self._words ^ ((2 * step + sender + 1) * ODD % 2**63)

    def _agree(self, goes_on: bool, decider: int) -> bool:
        """Returns the `decider`'s answer at both ends, so that both stop at the same transfer."""
        flag = torch.tensor([int(goes_on)], device=self._device)
        self._carry(flag, decider)
        return bool(flag.item())

    def _one_way(self, sender: int) -> dict[str, float]:
        times, wrong, end = [], 0, time.monotonic() + self._options.seconds
        for step in count():
            expected = self._pattern(step, sender)
            if self._rank == sender:
                self._data.copy_(expected)
            if not self._agree(step <= TRANSFERS or time.monotonic() < end, 1 - sender):
                break
            began = time.perf_counter()
            self._carry(self._data, sender)
            times.append(time.perf_counter() - began)
            wrong += int(torch.count_nonzero(self._data != expected))
        # The speed is the data over its time, without the warm-up and the one latest transfer.
        *timed, latest = sorted(times[1:])
        speed = 64 * self._data.numel() / fmean(timed) / 1e9
        return {"speed": speed, "stall": round(latest - fmean(timed), 3), "wrong": wrong}

    def _carry(self, data: torch.Tensor, sender: int) -> None:
        dist.broadcast(data, sender)
        self._wait()

    def _wait(self) -> None:
        if self._data.is_cuda:
            torch.cuda.synchronize(self._device)


def confine(port: Port, is_fast: bool, rank: int, log: Path) -> None:
    """Makes NCCL or gloo use only this port, and makes NCCL log the path that it takes."""
    off = ("P2P_DISABLE", "SHM_DISABLE")
    os.environ.update({f"NCCL_{name}": "1" for name in off}, NCCL_MNNVL_ENABLE="0")
    os.environ.update(NCCL_HOSTID=f"rails-{rank}", NCCL_NVLS_ENABLE="0")
    os.environ.update(NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="INIT,NET", NCCL_DEBUG_FILE=str(log))
    # Each channel has its own queue pair, and one alone does not fill a fast link.
    os.environ.setdefault("NCCL_MIN_NCHANNELS", "8" if is_fast else "4")
    if port.kind == "verbs":
        os.environ["NCCL_IB_HCA"] = f"={port.id}"
    elif port.kind == "interface" and "NCCL_FASTRAK_IFNAME" not in os.environ:
        os.environ.update(NCCL_SOCKET_IFNAME=f"={port.id}", NCCL_IB_DISABLE="1")
    os.environ["GLOO_SOCKET_IFNAME"] = port.id


def serve(options: Namespace, port: Port, is_fast: bool, log: Path, parent: Connection) -> None:
    """Runs one NIC's end with one partner after the other, which saves starting CUDA again.

    NCCL reads its variables once in a process, so the process can never change its NIC.
    """
    # When PyTorch aborts, it prints NCCL's last warning. In the pod's output, that warning would
    # count against every rail.
    output = os.open(log.with_suffix(".out"), os.O_WRONLY | os.O_CREAT)
    for descriptor in (1, 2):
        os.dup2(output, descriptor)
    torch.set_num_threads(1)
    confine(port, is_fast, options.rank, log)
    try:
        own = dist.TCPStore("localhost", 0, is_master=True, wait_for_workers=False)
        parent.send({"store": own.port})
        while True:
            pairing, address = parent.recv()  # The first end's store serves both ends.
            store = dist.PrefixStore(str(pairing), dist.TCPStore(*address) if address else own)
            link = Link(options, port, store, end=int(bool(address)))
            parent.send({})
            while dist.is_initialized():
                parent.send(getattr(link, parent.recv())())
            del link
    except Exception as error:
        parent.send({"error": f"{type(error).__name__}: {error}"[:400]})
    parent.recv()  # The other end may still be reading, so this one stays until it is killed.


class Worker:
    """Watches a rail's process, so that a hang or a crash does not affect the other rails."""

    def __init__(self, options: Namespace, port: Port, is_fast: bool, log: Path) -> None:
        self.found: dict[str, Any] = {}
        """What the process has reported with its present partner."""
        self.store = 0
        """The TCP port of its store, once the process has started."""
        self.is_stopped = False
        self._log, self._earlier_lines = log, 0
        self._pipe, far = _FORK.Pipe()
        self._process = _FORK.Process(target=serve, args=(options, port, is_fast, log, far))
        self._process.start()
        far.close()

    @property
    def has_failed(self) -> bool:
        return "error" in self.found or "hung" in self.found

    def begin(self, phase: object) -> None:
        """Starts a phase: joining a partner, or a method of the Link."""
        with suppress(OSError):
            self._pipe.send(phase)

    def collect(self, partners: Partners, deadline: float) -> None:
        """Adds the result of the running phase to `found`."""
        answer = self._answer() if partners.await_answer(self._pipe, deadline) else {"hung": True}
        self.store = answer.pop("store", self.store)
        for key in answer.keys() & self.found.keys():  # Both phases count stalls and wrong values.
            answer[key] = max(answer[key], self.found[key])
        self.found |= answer

    def _answer(self) -> dict[str, Any]:
        try:
            return dict(self._pipe.recv())
        except (EOFError, OSError):
            self._process.join(5)
            said = read(self._log.with_suffix(".out")).splitlines()
            errors = [line for line in said if re.search(r"\berror\b", line, re.IGNORECASE)]
            words = [f"its process exited with {self._process.exitcode}", *errors[-1:]]
            return {"error": ": ".join(words)[:400]}

    def stop(self) -> None:
        self.is_stopped = True
        self._process.kill()

    def forget(self) -> None:
        """Makes sure that nothing from an earlier partner counts for the next one."""
        self.found, self._earlier_lines = {}, len(read(self._log).splitlines())

    def log_lines(self) -> list[str]:
        lines = read(self._log).splitlines()
        earlier, later = lines[: self._earlier_lines], lines[self._earlier_lines :]
        return worth_keeping([*filter(ONCE.search, earlier), *later])


def worth_keeping(lines: list[str]) -> list[str]:
    """Returns the first of each kind of line in which NCCL names its path, or warns."""
    path: dict[tuple[str, bool], str] = {}
    warnings: dict[str, str] = {}
    for line in lines:
        if "NCCL WARN" in line:
            text = line[line.index("NCCL WARN") :][:200]
            warnings.setdefault(re.sub(r"0x\w+|\d+", "", text), text)
        elif found := WORTH_KEEPING.search(line):
            path.setdefault((found[0], "GDRDMA" in line), line[:200])
    # A NIC's events and failed transfers come first, so that no other warning crowds them out.
    ranked = sorted(warnings.values(), key=lambda text: not re.search("event|completion", text))
    return [*path.values(), *ranked[:WARNINGS]]


def waves(rails: dict[int, Rail], on_gpus: bool) -> list[list[int]]:
    """Returns the rails that send together. Processes on one GPU would only take turns."""
    found: list[list[int]] = []
    for index, (one, other) in rails.items():
        for wave in found:
            ends = [rails[each] for each in wave] if on_gpus else []
            if all(a.gpu != one.gpu and b.gpu != other.gpu for a, b in ends):
                wave.append(index)
                break
        else:
            found.append([index])
    return found


class Node:
    """This node's GPUs, and the processes of its rails, which outlast a pairing."""

    def __init__(self, options: Namespace, partners: Partners, folder: Path) -> None:
        self.options, self.partners = options, partners
        self._logs = (folder / f"{number}.log" for number in count())
        self._workers: dict[tuple[str, int, bool], Worker] = {}
        cards = self._cards() if options.device == "cuda" else []
        self.model, self.gpus = cards[0][0] if cards else "", [path for _, path in cards]

    def workers(self, rails: dict[int, Rail], end: int) -> dict[int, Worker]:
        """Returns a process for each rail. It is a new one only if the earlier one will not do."""
        idle = {key: each for key, each in self._workers.items() if not each.is_stopped}
        self._workers, found = {}, {}
        for index, rail in rails.items():
            port, is_fast = rail[end], max(each.gbps for each in rail) > 400
            key = port.id, port.gpu, is_fast
            worker = idle.pop(key, None) or Worker(self.options, port, is_fast, next(self._logs))
            worker.forget()
            self._workers[key] = found[index] = worker
        for worker in idle.values():
            worker.stop()
        return found

    def _cards(self) -> list[tuple[str, str]]:
        """Lists the GPUs in a process of its own, so that this one can still fork."""
        pipe, far = _FORK.Pipe()
        _FORK.Process(target=lambda: far.send(list_gpus(self.options.root))).start()
        far.close()
        seconds = 3 * self.options.patience
        if not self.partners.await_answer(pipe, time.monotonic() + seconds):
            raise SystemExit(f"CUDA error: the GPUs were not listed within {seconds:g} s")
        try:
            return list(pipe.recv())
        except EOFError:
            raise SystemExit("The GPUs could not be listed.") from None


class Pair:
    """This node's part in one pair. `run` and `close` raise Lost if the partner is lost."""

    def __init__(self, node: Node, turn: schedule.Turn) -> None:
        self._node, self._options, self._turn = node, node.options, turn
        self._end = turn.ranks.index(node.options.rank)
        self._partner = turn.ranks[1 - self._end]
        self._workers: dict[int, Worker] = {}
        self._live: dict[int, Rail] = {}

    @property
    def wrong(self) -> int:
        """The number of wrong values that have arrived at this end."""
        return sum(worker.found.get("wrong", 0) for worker in self._workers.values())

    def run(self) -> None:
        """Measures each rail in turn, as NICs may share a PCIe link, and then all rails at once."""
        options, gpus, rails = self._options, self._node.gpus, self._rails()
        load = options.load_seconds
        about = {"device": options.device, "torch": str(torch.__version__), "load": load}
        pairing = self._turn.pairing
        emit(test="plan", pairing=pairing, rails=len(rails), gpu=self._node.model, **about)
        self._live = {at: r for at, r in enumerate(rails) if all(p.state == "up" for p in r)}
        self._workers = workers = self._node.workers(self._live, self._end)
        self._join()
        for index in list(self._live):
            workers[index].begin("measure")
            self._finish([index], 2 * options.seconds)
            if gpus:
                workers[index].found |= pcie_link(gpus[rails[index][self._end].gpu])
        for wave in waves(self._live, bool(gpus)):
            began = round(time.time(), 1)
            for index in wave:
                workers[index].begin("load")
            self._finish(wave, load)
            for index in wave:
                workers[index].found["loadedAt"] = began
        own = {at: worker.found | {"nccl": worker.log_lines()} for at, worker in workers.items()}
        found = self._exchange([own.get(index, {}) for index in range(len(rails))])
        for index, rail in enumerate(rails):
            ports = (asdict(port) | {"path": Path(port.path).name} for port in rail)
            ends = [port | end[index] for port, end in zip(ports, found, strict=True)]
            emit(test="rail", pairing=pairing, rail=index, ends=ends)

    def close(self) -> None:
        """Ends the communicators. A process that cannot is replaced, which is no fault."""
        for index in self._live:
            self._workers[index].begin("close")
        self._finish(list(self._live), 0)

    def abandon(self) -> None:
        """Stops the processes, which may be waiting for the partner's."""
        for worker in self._workers.values():
            worker.stop()

    def _rails(self) -> list[Rail]:
        gpus = self._node.gpus
        # The ports are read when the partner is ready, as their state may have changed by then.
        self._exchange("ready")
        own = {"ports": list(map(asdict, own_ports(self._options, gpus))), "gpus": len(gpus)}
        nodes = self._exchange(own)
        rails = matched(*([Port(**port) for port in node["ports"]] for node in nodes))
        rails = for_compute(rails, self._options.nics, max(node["gpus"] for node in nodes))
        # The ports that were left out no longer compete for a GPU.
        placed = with_gpus([rail[self._end] for rail in rails], gpus)
        first, second = self._exchange(list(map(asdict, placed)))
        return [(Port(**one), Port(**other)) for one, other in zip(first, second, strict=True)]

    def _join(self) -> None:
        workers, patience = self._workers, self._options.patience
        self._finish([index for index in self._live if not workers[index].store], patience)
        stores = self._exchange([workers[index].store for index in self._live])[0]
        for index, port in zip(self._live, stores, strict=True):
            address = (self._node.partners.host(self._partner), port) if self._end else None
            workers[index].begin((self._turn.pairing, address))
        self._finish(list(self._live), patience)

    def _finish(self, indexes: list[int], seconds: float) -> None:
        """Waits for some rails, and gives up on each rail that failed at either end."""
        deadline = time.monotonic() + self._options.patience + seconds
        for index in indexes:
            self._workers[index].collect(self._node.partners, deadline)
        failed = self._exchange([index for index in indexes if self._workers[index].has_failed])
        for index in {*failed[0], *failed[1]}:
            self._workers[index].stop()
            del self._live[index]

    def _exchange(self, own: object) -> list[Any]:
        """Exchanges a value with the partner, and returns the values of both ends in order."""
        theirs = self._node.partners.exchange(self._partner, own)
        return [theirs, own] if self._end else [own, theirs]


def run(options: Namespace, turns: list[schedule.Turn], partners: Partners, folder: Path) -> None:
    """Runs the pod's pairs. A partner that is lost costs only its own pair."""
    node = Node(options, partners, folder)
    for turn in turns:
        pair = Pair(node, turn)
        try:
            pair.run()
        except Lost as lost:
            emit(test="plan", pairing=turn.pairing, lost=str(lost), wrong=pair.wrong)
            pair.abandon()
            continue
        try:
            pair.close()
        except Lost:
            pair.abandon()


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--rank", type=int, required=True, help="this pod's rank in its cell")
    parser.add_argument("--address", required=True, help="HOST:PORT of a pod, with %% for its rank")
    parser.add_argument("--pairs", default="0:0-1", help="each PAIRING:RANK-RANK, joined by /")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--nics", type=int, default=0, help="NICs that the pod was given")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each rail and direction")
    parser.add_argument("--load-seconds", type=float, default=10, help="for all rails at once")
    parser.add_argument("--bytes", type=int, default=0, help="size of one transfer")
    parser.add_argument("--patience", type=float, default=30, help="seconds until a rail is hung")
    wait = schedule.WAIT_SECONDS
    parser.add_argument("--wait", type=float, default=wait, help="seconds for partners to start")
    parser.add_argument("--interface", action="append", default=[], help="test this interface")
    parser.add_argument("--root", type=Path, default=Path("/"), help="holds sys, proc and dev")
    options = parser.parse_args()
    if options.load_seconds <= 0:
        parser.error("--load-seconds must be more than 0")
    try:
        turns = schedule.read(options.pairs, options.rank)
        others = (rank for turn in turns for rank in turn.ranks if rank != options.rank)
        limits = options.wait, 3 * options.patience
        partners = Partners(options.rank, others, options.address, *limits)
    except ValueError as error:
        parser.error(f"invalid argument: {error}")
    os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"

    code = 1
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            run(options, turns, partners, Path(folder))
        code = 0
    except SystemExit as error:
        print(error, flush=True)
    except Exception:
        traceback.print_exc()
    for child in multiprocessing.active_children():
        child.kill()
    partners.leave()
    os._exit(code)  # A plain exit would wait for a process that cannot die.


if __name__ == "__main__":
    main()
