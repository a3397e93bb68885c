"""Finds the NICs among the nodes' resources, and how many units of each a pod needs."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from nvcre.catalog.load import is_gpu_resource
from nvcre.catalog.network import EFA
from nvcre.controller.model.nodes import Node

GKE = "networking.gke.io.networks/"
_INFINIBAND = r"infiniband|(?<![a-z])ib(?![a-z])"
_RDMA = re.compile(rf"rdma|(?<![a-z])(roce|rail)|mlnx|mlx|mellanox|hostdev|{_INFINIBAND}")
_NOT_COMPUTE = re.compile(r"storage|mgmt|manage|front-?_?end|gvnic")
FULL = 8
"""A machine with this many GPUs is not a larger one that has lost some."""
_MOST_PORTS = 32
"""A count above this is of a shared plugin's slots or of virtual functions, not of ports."""


@dataclass(frozen=True)
class Offer:
    counts: Mapping[str, int]
    """Every extended resource, with what a healthy node has of it."""
    gpus: int
    declared: Collection[str] = ()
    """The resources that a NAD hands to a pod as devices."""

    @property
    def besides_gpus(self) -> dict[str, int]:
        return {
            name: number
            for name, number in self.counts.items()
            if not is_gpu_resource(name) and not name.endswith(".IP")
        }

    @property
    def nics(self) -> list[str]:
        """The resources that may be RDMA NICs, except GKE's networks."""
        return [
            name
            for name in self.besides_gpus
            if not name.startswith(GKE)
            and (name == EFA or name in self.declared or _RDMA.search(name.lower()))
        ]

    def gke_networks(self, expected: int) -> list[str]:
        """Returns GKE's GPU networks. Names that do not say RDMA count only if `expected` > 0."""
        found = [name.removeprefix(GKE) for name in self.besides_gpus if name.startswith(GKE)]
        found = [name for name in found if name != "default" and not _NOT_COMPUTE.search(name)]
        if rdma := [name for name in found if _RDMA.search(name)]:
            return rdma
        series = [[n for n in found if stem(n) == stem(name)] for name in found]
        return next((each for each in series if len(each) == expected), found) if expected else []

    def is_shared(self, name: str) -> bool:
        """Returns whether one unit of the resource gives a pod all the NICs behind it."""
        slots = self.counts.get(name, 0) > _MOST_PORTS and name not in (EFA, *self.declared)
        return "shared" in name.lower() or slots

    def compute(self) -> dict[str, int]:
        """Returns the resources that a pod must request to reach the whole compute fabric."""
        found = [name for name in self.nics if not _NOT_COMPUTE.search(name.lower())]
        found = [name for name in found if _RDMA.search(name.lower())] or found
        shared = [name for name in found if self.is_shared(name)]
        own = self.units([name for name in found if name not in shared])
        # With both kinds, prefer dedicated NICs unless they are too few to be the GPUs' own.
        return own if not shared or sum(own.values()) >= self.gpus else self.units(shared)

    def units(self, resources: Collection[str]) -> dict[str, int]:
        return {name: self._units(name, resources) for name in resources}

    def _units(self, name: str, together: Collection[str]) -> int:
        total = sum(self.counts.get(each, 0) for each in together)
        if self.is_shared(name):
            return 1
        if len(together) == 1:
            return self.gpus if total > _MOST_PORTS and name != EFA else total or self.gpus
        # A rail is one port, however many virtual functions it has.
        series = sum(stem(each) == stem(name) for each in together)
        if series >= max(self.gpus, 2) or (total > 2 * self.gpus and "rail" in name):
            return 1
        return self.counts[name] if total <= _MOST_PORTS else -(-self.gpus // len(together))

    def unused(self, requested: Mapping[str, int]) -> list[str]:
        """Describes the NICs that a pod with these resources does not reach."""
        whole, found = self.compute(), []
        for name in self.nics:
            has, gets = self.counts[name], requested.get(name, 0)
            if not gets:
                found.append(name if self.is_shared(name) else f"{has} x {name}")
            elif gets < has and not self.is_shared(name):
                is_rail = len(whole) > 1 and whole.get(name) == 1
                if not is_rail:
                    found.append(f"{has - gets} of {has} x {name}")
        return found


def stem(name: str) -> str:
    """Returns the name without its digits, which is the same for a numbered series."""
    return re.sub(r"\d+", "", name)


def is_infiniband(name: str) -> bool:
    return bool(re.search(_INFINIBAND, name.lower()))


def usual(counts: Iterable[int]) -> int:
    """Returns the highest count, so that broken nodes never lower what is expected.

    A single node with more is ignored if the next count is a power of two, as in real machines, and
    is either a full machine's or only one less.
    """
    first, second, third, *_ = *sorted(filter(None, counts), reverse=True), 0, 0, 0
    is_whole = second > 1 and second.bit_count() == 1 and (second >= FULL or first == second + 1)
    return second if third and is_whole else first


def nics_as_built(found: int, gpus: int) -> int:
    """Returns the NICs that a machine with a board of GPUs should have, if it shows `found`.

    A fabric has a power of two of NICs. A count such as 10 or 12 includes those for storage.
    """
    whole = 1 << (found - 1).bit_length()
    return whole if 0 < found <= _MOST_PORTS and (found < gpus or found > whole * 3 / 4) else found


def as_built(offer: Offer, nodes: Sequence[Node]) -> dict[str, int]:
    """Returns the offer's counts, with the NICs that every node with a board of GPUs has lost."""
    counts, fabric = dict(offer.counts), offer.compute()
    for name in fabric:
        if len(fabric) == 1 and not offer.is_shared(name):
            counts[name] = nics_as_built(counts[name], offer.gpus)
        elif nics_as_built(len(fabric), offer.gpus) > len(fabric):
            # A Node keeps the resource of a rail that has gone, with a count of 0.
            gone = {each for node in nodes for each in node.allocatable} - counts.keys()
            counts |= {each: counts[name] for each in sorted(gone) if stem(each) == stem(name)}
    return counts


def usual_counts(nodes: Sequence[Node], peers: Sequence[Node]) -> dict[str, int]:
    """Returns the peers' usual count of each extended resource of `nodes`, if it is above 0."""
    listed = sorted({name for node in nodes for name in node.allocatable if "/" in name})
    counts = {name: usual(node.installed(name) for node in peers) for name in listed}
    return {name: number for name, number in counts.items() if number}


def in_host_order(networks: Sequence[str], nodes: Sequence[Node]) -> list[str]:
    """Sorts networks by host NIC if the nodes agree on the order, or else leaves them as given."""
    first, *others = {_by_host_nic(node, networks) for node in nodes} - {None} or {None}
    return list(first if first and not others else networks)


def _by_host_nic(node: Node, networks: Collection[str]) -> tuple[str, ...] | None:
    annotations = dict(node.annotations)
    try:
        interfaces = json.loads(annotations["networking.gke.io/north-interfaces"])
        nics = json.loads(annotations["networking.gke.io/nic-info"])
        address = {entry["network"]: entry["ipAddress"] for entry in interfaces}
        number = {entry["birthIP"]: int(re.sub(r"\D", "", entry["birthName"])) for entry in nics}
        return tuple(sorted(networks, key=lambda network: number[address[network]]))
    except (KeyError, TypeError, ValueError):
        return None
