"""Splits nodes into sets of like machines, and names the sets.

A fault must never make a set, since a node would then be held only to its own damage. So a node
that lacks a label or some GPUs joins the set that it most resembles.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

from nvcre.catalog.load import architecture_of
from nvcre.controller.admission.offers import FULL
from nvcre.controller.model.nodes import Node
from nvcre.judge.path import on_card

MACHINE_TYPE, CHASSIS = "node.kubernetes.io/instance-type", "nvidia.com/gpu.machine"
_NO_TYPE = ("k3s", "rke2")
"""These distributions write their own name as the instance type of every machine."""


@dataclass
class MachineSet:
    product: str
    nodes: list[Node]
    doubt: str = ""
    """Says that larger machines have the same GPU, if only the number of GPUs sets these apart."""


def machine_type(node: Node) -> str:
    found = node.labels.get(MACHINE_TYPE, "")
    return "" if found in _NO_TYPE else found


def split(nodes: Sequence[Node], products: Mapping[str, str]) -> list[MachineSet]:
    """Returns the sets, the largest first. `products` has the GPU of each node that shows one."""
    found: dict[tuple[str, str], MachineSet] = {}

    def certainty(node: Node) -> tuple[bool, bool]:
        return bool(machine_type(node)), _is_labelled(node)

    ordered = sorted(nodes, key=certainty, reverse=True)
    for node in (node for node in ordered if products.get(node.name)):
        product = re.sub(r"-(MIG-.*|SHARED)$", "", products[node.name])
        key = product, machine_type(node)
        if key in found:
            found[key].nodes.append(node)
        elif like := [each for known, each in found.items() if _may_be(node, key, known)]:
            closest(node, like).nodes.append(node)
        else:
            found[key] = MachineSet(product, [node])
    every = [part for each in found.values() for part in subdivide(each)]

    unknown: list[MachineSet] = []
    for node in (node for node in ordered if not products.get(node.name)):
        if like := [each for each in (*every, *unknown) if not _differs(node, each.nodes[0])]:
            closest(node, like).nodes.append(node)
        else:
            unknown.append(MachineSet("", [node]))
    every += [part for each in unknown for part in subdivide(each)]
    for each in every:
        each.nodes.sort(key=lambda node: node.name)
    return sorted(every, key=lambda each: (-len(each.nodes), each.nodes[0].name))


def _may_be(node: Node, own: tuple[str, str], known: tuple[str, str]) -> bool:
    """Returns whether a node could be of a known product and machine type, but for a label."""
    if not own[1]:
        return own[0] == known[0]
    # A cloud's name for a GPU differs from the label's, which such a node does not have yet.
    is_same_type = own[1] == known[1] and architecture_of(own[0]) == architecture_of(known[0])
    return is_same_type and not _is_labelled(node)


def _differs(node: Node, other: Node) -> bool:
    """Returns whether two nodes have GPUs of different makers, or are of different types."""
    makers = {each.gpus.vendor.name for each in (node, other) if each.gpus.expected}
    return len(makers) > 1 or len({machine_type(node), machine_type(other)} - {""}) > 1


def _is_labelled(node: Node) -> bool:
    return node.gpus.vendor.product_label in node.labels


def closest(node: Node, among: Sequence[MachineSet]) -> MachineSet:
    """Returns the set that a node most resembles: by its machine, its GPUs and then its name."""

    def marks(of: Node) -> tuple[object, ...]:
        vendor = of.gpus.expected and of.gpus.vendor.name
        machine = vendor, machine_type(of), of.product, of.labels.get(CHASSIS)
        # Only a device plugin lists GPUs in the Node, and the Node keeps that entry.
        way = "resource" if of.gpus.allocation == "resource" else "claim"
        return *machine, of.gpus.installed, way, of.allocatable.get("cpu")

    def likeness(other: Node) -> tuple[int, ...]:
        shared = (
            bool(own) and own == its for own, its in zip(marks(node), marks(other), strict=True)
        )
        letters = takewhile(
            lambda pair: pair[0] == pair[1], zip(node.name, other.name, strict=False)
        )
        return *shared, len(list(letters))

    return max(among, key=lambda each: likeness(each.nodes[0]))


def subdivide(like: MachineSet) -> list[MachineSet]:
    """Splits machines with one GPU product by how pods get their GPUs, and by how many."""
    alike = defaultdict(list)
    for node in like.nodes:
        alike[node.gpus.allocation].append(node)
    found = [MachineSet(like.product, nodes) for how, nodes in alike.items() if how] or [like]
    for node in alike[None] if alike.keys() - {None} else ():
        closest(node, found).nodes.append(node)
    return [part for each in found for part in _by_gpu_count(each)]


def _by_gpu_count(like: MachineSet) -> list[MachineSet]:
    """Splits machines with one GPU product, where the smaller ones are plainly built that way."""
    alike = defaultdict(list)
    for node in like.nodes:
        alike[0 if node.gpus.sharing else node.gpus.installed].append(node)
    most, *fewer = sorted(alike, reverse=True)
    found = [MachineSet(like.product, list(alike[most]))]
    for number in fewer:
        if _is_a_model(alike[number], number, alike[most], like.product):
            doubt = f"These nodes have {number} GPUs, and others with the same GPU have {most}. "
            doubt += "They were tested as a smaller model, so check that they are one."
            found.append(MachineSet(like.product, alike[number], doubt))
        elif number:
            found[-1].nodes += alike[number]
        else:
            for node in alike[number]:
                closest(node, found).nodes.append(node)
    return found


def _is_a_model(nodes: Sequence[Node], number: int, larger: Sequence[Node], product: str) -> bool:
    # An instance type has a fixed number of GPUs.
    if number.bit_count() != 1 or any(map(machine_type, nodes)):
        return False
    own, others = ({node.labels.get(CHASSIS) for node in each} for each in (nodes, larger))
    has_own_chassis = None not in own | others and own.isdisjoint(others)
    return number >= FULL or has_own_chassis + on_card(product) + (len(nodes) > 1) >= 2


def titles(sets: Sequence[MachineSet]) -> list[str]:
    """Returns the shortest name that tells each set from the others, such as `H100-PCIe`."""
    forms = []
    for each in sets:
        model = re.sub(r"^(NVIDIA|AMD)[-_ ]", "", each.product)
        kind = (
            max(map(machine_type, each.nodes))
            or f"x{max(node.gpus.installed for node in each.nodes)}"
        )
        how = "DRA" if any(node.gpus.allocation == "claim" for node in each.nodes) else "plugin"
        longer = (
            f"{model or each.nodes[0].gpus.vendor.title} {more}"
            for more in (kind, how, each.nodes[0].name)
        )
        short = architecture_of(each.product).upper()
        forms.append([short, model or short, *longer])
    uses = Counter(form for own in forms for form in enumerate(own))
    return [next(form for at, form in enumerate(own) if uses[at, form] == 1) for own in forms]
