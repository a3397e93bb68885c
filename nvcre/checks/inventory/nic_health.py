"""Finds each NIC port's facts and faults in an inventory. An unplugged port alone is no fault."""

import re
from collections import Counter
from collections.abc import Iterator

from nvcre.api.parts import Reading, is_short
from nvcre.api.result import Expectation, Unread
from nvcre.api.text import count
from nvcre.checks.inventory.amd_smi import Values
from nvcre.checks.inventory.snapshots import Snapshot
from nvcre.judge import counters, hardware
from nvcre.judge.host import UNREAD, Hosts
from nvcre.judge.host_faults import Record
from nvcre.judge.path import on_board
from nvcre.judge.peers import less_than, port_below, usual_fact
from nvcre.judge.reasons import Judgement

_FABRIC_PORTS = 4
"""So many ports of one kind are a fabric. Fewer may be spare, or for storage or management."""


def examine(now: Snapshot, before: Snapshot | None, seconds: float, hosts: Hosts) -> list[Reading]:
    """Returns a reading of each port. A counter matters only if it rose since `before`."""
    readings, earlier, ports = [], before.ports if before else {}, now.ports
    # A device that has vanished keeps its index.
    for index, name in enumerate(earlier | ports):
        port, old = ports.get(name, {"state": "GONE"}), earlier.get(name, {})
        nic = Reading(kind="nic", index=index, id=name, facts=_facts(port))
        if _is_up(old) and not _is_up(port):
            nic = nic.failing("LinkDown", "its port went down during the test")
        # A saved listing of sysfs has the counters. In a pod, read_host.py reads them.
        was, values = _counters(old), _counters(port)
        rises = {key: values[key] - was[key] for key in was if values.get(key, 0) > was[key]}
        for reason, message in counters.signs(values, rises, seconds):
            nic = nic.failing(reason, message) if reason else nic.warned(message)
        readings.append(_with_card(nic, hosts.device("nic", name), values))
    return _with_pcie_faults(readings)


def _counters(port: Values) -> dict[str, int]:
    return {key: int(port[key]) for key in counters.OF_A_PORT if port.get(key, "").isdecimal()}


def _with_card(nic: Reading, card: Record | None, values: dict[str, int]) -> Reading:
    """Returns the port with its error counts, and with its card's identity and PCIe link."""
    values = values or (card.counters if card else {})
    errors = " ".join(f"{key}={value}" for key, value in values.items() if value)
    facts = nic.facts | ({"errors": errors or "none"} if values else {})
    if card is None:
        return nic.model_copy(update={"facts": facts})
    facts |= card.facts
    if is_down(nic) or not is_short(facts.get("pcieGBps"), "inf"):
        facts.pop("pcieGBps", None)
    return nic.model_copy(update={"facts": facts, "serial": card.serial})


def _with_pcie_faults(ports: list[Reading]) -> list[Reading]:
    """Fails each port whose PCIe link is slower than its rate, unless most like it are the same."""
    found = []
    for port in ports:
        link, rate = port.facts.get("pcieGBps"), port.facts.get("gbps")
        if link and is_short(f"{8 * float(link)}", rate):
            alike = (each.facts for each in ports if _model(each) == _model(port))
            usual = usual_fact(facts.get("pcieGBps") for facts in alike)
            if usual and is_short(link, usual):
                port = port.failing(
                    "LinkDegraded", less_than("pcieGBps", link, usual, "its siblings")
                )
            else:
                port = port.warned(f"its PCIe link of {link} GB/s cannot carry its {rate} Gb/s")
        found.append(port)
    return found


def _model(port: Reading) -> tuple[str | None, str | None]:
    return port.facts.get("board"), port.facts.get("gbps")


def check_count(
    ports: list[Reading], expected: Expectation
) -> tuple[list[Reading], Judgement | None]:
    """Checks that enough ports are up at full rate. If not, fails those that are down or slow."""
    rates = Counter(port.facts.get("gbps", "0") for port in ports)
    del rates["0"]
    usual = max(rates, key=rates.__getitem__, default="1")
    rate = f"{expected.nic_gbps:g}" if expected.nic_gbps else usual
    good = [port for port in ports if not is_short(port.facts.get("gbps", "0"), rate)]
    if not expected.nics or len(good) >= expected.nics:
        return ports, None
    boards = {port.facts.get("board") for port in good}
    named = [
        port.failing("NICsMissing", port_below(port, rate, "its siblings"))
        if port not in good and port.facts.get("board") in boards
        else port
        for port in ports
    ]
    speed = f" at {rate} Gb/s" if rates or expected.nic_gbps else ""
    message = f"Only {len(good)} of {count(expected.nics, 'NIC port')} are active{speed}."
    return named, Judgement("NICsMissing", message)


def check_fabric(ports: list[Reading], gpu: str, expected: Expectation) -> list[Reading]:
    """Fails the fabric's ports if most are down, and each that is slower than any such fabric.

    Cards with two ports often have one cable, so up to half may be down.
    """
    if expected.nics is not None or not ports:
        return ports
    fabric = _fabric(ports)
    if on_board(gpu) and all(map(is_down, ports)):
        fabric = ports
    down = list(filter(is_down, fabric))
    failed = {}
    for port in fabric:
        least = expected.nic_gbps or hardware.least_gbps(gpu, port.facts.get("card", ""))
        if is_down(port) and 2 * len(down) > len(fabric):
            message = f"its port is down, as are {len(down)} of the {len(fabric)} of its kind"
            failed[port.index] = port.failing("NICsMissing", message)
        elif not is_down(port) and least >= 100 and is_short(port.facts.get("gbps"), f"{least:g}"):
            message = f"its port runs at {port.facts['gbps']} Gb/s, and needs {least:g} or more"
            failed[port.index] = port.failing("NICsMissing", message)
    return [failed.get(port.index, port) for port in ports]


def reduced_links(ports: list[Reading], gpu: str) -> list[str]:
    fastest = max(_fabric(ports), key=lambda port: float(port.facts.get("gbps", 0)), default=None)
    facts = fastest.facts if fastest and not fastest.reason else {}
    return hardware.reduced_ports(float(facts.get("gbps", 0)), gpu, facts.get("card", ""))


def not_checked(now: Snapshot, expected: Expectation, has_reading: bool) -> Iterator[Unread]:
    """Yields the further evidence about the NICs that the kernel did not show."""
    ports = now.ports.values()
    if not ports and expected.nics != 0:
        yield Unread(what="NIC ports", why="no RDMA device is visible")
    if any("state" not in port or "rate" not in port for port in ports):
        yield Unread(what="the state and rate of ports", why="not every port shows them")
    if not has_reading and not all(map(_counters, ports)):
        yield UNREAD["ports"]


def is_down(port: Reading) -> bool:
    return port.facts.get("gbps") == "0"


def _fabric(ports: list[Reading]) -> list[Reading]:
    """Returns the ports of the node's most common board, if there are enough to be a fabric.

    EFA adapters name no board, and their rates are not those of a cable.
    """
    boards = Counter(port.facts["board"] for port in ports if "board" in port.facts)
    ups = Counter(port.facts.get("board") for port in ports if not is_down(port))
    board = max(boards, key=lambda each: (boards[each], ups[each]), default="")
    is_fabric = boards[board] >= _FABRIC_PORTS
    return [port for port in ports if is_fabric and port.facts.get("board") == board]


def _is_up(port: Values) -> bool:
    return port.get("state", "").endswith("ACTIVE")


def _facts(port: Values) -> dict[str, str]:
    rate = re.match(r"\d{1,5}(?:\.\d)?", port.get("rate", ""))
    states = (port.get(name, "").rpartition(" ")[2] for name in ("state", "phys_state"))
    facts = {
        "state": "/".join(filter(None, states)),
        # A port that is down still shows a rate.
        "gbps": (rate[0] if rate else "") if _is_up(port) else "0",
        "linkLayer": port.get("link_layer", ""),
        "board": port.get("board_id", ""),
        "card": port.get("hca_type", ""),
        "firmware": port.get("fw_ver", ""),
    }
    return {name: value for name, value in facts.items() if value}
