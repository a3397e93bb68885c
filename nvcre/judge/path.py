"""Checks that the hardware under test carried the data, on every host."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from nvcre.api.result import Expectation, HostPath, Unread
from nvcre.api.text import count, listing
from nvcre.judge.reasons import Judgement, first, naming

NET, GDR, P2P, MNNVL, SHM = "NET", "GDRDMA", "P2P", "MNNVL", "SHM"
"""The routes of a channel, as NCCL spells them."""


_BOARD = re.compile(r"\b(?:[AH][18]00|H200?|G?B[123]00)\b|SXM", re.I)
_INSTINCT = re.compile(r"(?<![a-z])MI3\d\dX", re.I)
_CARD = re.compile(r"PCIE|\bNVL\b|\b(?:L\d+S?|A(?:2|10G?|16|30|40)|T4|RTX|GEFORCE)\b", re.I)
_NO_BRIDGE = re.compile(r"\b(?:L\d+S?|A10G?|T4|RTX PRO)\b")
"""Cards that take no NVLink bridge, so that their P2P traffic goes over PCIe."""
_BEFORE_AMPERE = re.compile(r"\b[PV]100", re.I)


def on_card(gpu: str) -> bool:
    """Returns whether the GPU is a PCIe card. NVLink joins at most pairs of such cards."""
    return bool(_CARD.search(gpu))


def is_amd(gpu: str) -> bool:
    """Returns whether the GPU is one of AMD's modules, which xGMI joins."""
    return bool(_INSTINCT.search(gpu))


def on_board(gpu: str) -> bool:
    """Returns whether the GPU is a module on a board whose GPUs NVLink or xGMI all join."""
    return is_amd(gpu) or (bool(_BOARD.search(gpu)) and not on_card(gpu))


def routes_of(paths: Iterable[HostPath]) -> set[str]:
    return {route for path in paths for route in path.routes}


def shortfall(paths: Sequence[HostPath], expected: Expectation, in_pod: bool) -> Judgement | None:
    """Returns why the data did not take the expected path, or why that cannot be shown."""
    nodes = expected.nodes or len(paths)
    # All groups of a batch share one expectation, but a group of one node needs no network.
    rdma = expected.require_rdma and not (in_pod and nodes == 1 and not expected.loopback)
    # The catalog knows only the architecture, which may come on boards or on PCIe cards.
    nvlink = expected.require_nvlink and (not in_pod or any(on_board(path.gpu) for path in paths))
    routes = routes_of(paths)
    asked = nvlink or (expected.require_channels and (rdma or expected.multi_node_nvlink))
    if asked and not routes and nodes * (expected.ranks_per_node or 2) != 1:
        return Judgement("TransportUnknown", "The output names no channel, so the path is unknown.")
    return first(
        [
            _nics(paths, expected) if rdma or NET in routes else None,
            _gpu_direct(paths, nodes, rdma) if not expected.without_gpu_direct else None,
            _nvlink(paths, nodes, nvlink),
            _between_nodes(routes, expected, nodes, rdma),
            _hosts_without_channels(paths, expected)
            if rdma and NET in routes and MNNVL not in routes
            else None,
        ]
    )


def unused(paths: Sequence[HostPath], expected: Expectation) -> str | None:
    """Returns the hardware that the hosts have but that carried no data."""
    routes = routes_of(paths)
    several = (expected.nodes or len(paths)) > 1
    idle = {
        "NVLink": any(SHM in path.routes and on_board(path.gpu) for path in paths),
        "the NICs": several
        and MNNVL in routes
        and NET not in routes
        and (expected.require_rdma or any(path.nics for path in paths)),
    }
    return " and ".join(name for name, is_idle in idle.items() if is_idle) or None


def not_checked(paths: Sequence[HostPath], expected: Expectation) -> list[Unread]:
    """Returns what the output does not say of a path over the NICs."""
    if expected.require_rdma and NET in routes_of(paths) and not any(path.nics for path in paths):
        return [Unread(what="the number of NICs in use", why="NCCL's plugin does not list them")]
    return []


def _nics(paths: Sequence[HostPath], expected: Expectation) -> Judgement | None:
    found = {path.host: path.nics for path in paths if path.nics}
    if not found:
        return None
    tally = Counter(found.values())
    usual = max(tally, key=lambda nics: (tally[nics], nics))
    # A few hosts may have an extra NIC for storage, so their count is capped at one for each GPU.
    wanted = expected.nics or max(usual, min(max(tally), expected.ranks_per_node or 8))
    short = {host: nics for host, nics in found.items() if nics < wanted}
    if not short:
        return None
    each = listing((f"{count(nics, 'NIC')} on {host}" for host, nics in short.items()), 5)
    against = f"each host should have {wanted}" if expected.nics else f"other hosts have {wanted}"
    return naming("NICsMissing", f"NCCL found {each}; {against}.", short)


def _hosts_without_channels(paths: Sequence[HostPath], expected: Expectation) -> Judgement | None:
    """Returns the hosts that name no channel or NIC. A saved log may lack some hosts' lines."""
    logged = (path for path in paths if path.routes or expected.require_channels)
    hosts = [path.host for path in logged if NET not in path.routes]
    what = "network channel"
    if not hosts and expected.require_channels and any(path.nics for path in paths):
        hosts, what = [path.host for path in paths if not path.nics], "NIC"
    message = f"The output names no {what} of {listing(hosts, 5)}."
    return Judgement("TransportUnknown", message) if hosts else None


def _gpu_direct(paths: Sequence[HostPath], nodes: int, rdma: bool) -> Judgement | None:
    """Checks for GPUDirect RDMA. One channel is enough, as older GPUs use it only to receive."""
    networked = [path for path in paths if NET in path.routes]
    lacking = [path.host for path in networked if GDR not in path.routes]
    message = f"GPUDirect RDMA is off on {listing(lacking, 5)}"
    if 0 < len(lacking) < len(networked):
        return naming("GPUDirectOff", f"{message}, but other hosts have it on.", lacking)
    gpu = networked[0].gpu if lacking else ""
    if not (rdma and on_board(gpu)) or _BEFORE_AMPERE.search(gpu):
        return None
    message += f", although {gpu} machines support it."
    return naming("GPUDirectOff", message, lacking if nodes == 1 else ())


def _nvlink(paths: Sequence[HostPath], nodes: int, required: bool) -> Judgement | None:
    seen = [path for path in paths if path.routes]
    detours = {SHM, NET} if nodes == 1 else {SHM}
    short = []
    for path in seen:
        has_nvlink = P2P in path.routes and not _NO_BRIDGE.search(path.gpu)
        if detours & set(path.routes) or (required and not has_nvlink):
            short.append(path.host)
    unlike_peers = any(on_board(p.gpu) and P2P in p.routes and p.host not in short for p in seen)
    if not short or not (required or unlike_peers):
        return None
    ways = routes_of(path for path in seen if path.host in short) - {GDR, MNNVL}
    message = f"NVLink did not join all the GPUs of {listing(short, 5)}: NCCL used {listing(ways)}."
    return naming("NVLinkUnused", message, short if nodes == 1 or len(short) < len(seen) else ())


def _between_nodes(
    routes: set[str], expected: Expectation, nodes: int, rdma: bool
) -> Judgement | None:
    if not routes:
        return None
    # NCCL uses multi-node NVLink between any two GPUs of a domain, unless some GPU is not ready.
    planned = expected.multi_node_nvlink and nodes > 1 and expected.ranks_per_node != 1
    if planned and MNNVL not in routes:
        return Judgement("MultiNodeNVLinkOff", "No channel uses the planned multi-node NVLink.")
    excused = MNNVL in routes and nodes > 1 and expected.multi_node_nvlink is not False
    if rdma and NET not in routes and not excused:
        message = f"RDMA is required, but no channel uses a NIC: NCCL used {listing(routes)}."
        return Judgement("NetworkUnused", message)
    return None
