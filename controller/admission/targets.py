"""Finds the nodes that a target selects, and identifies their platform and their GPUs."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from nvcre.api import kinds, names
from nvcre.api.catalog import Catalog
from nvcre.api.conditions import ConditionType, Reason
from nvcre.api.errors import Unavailable
from nvcre.api.reasons import ExclusionReason
from nvcre.api.records import Exclusion
from nvcre.api.target import Target
from nvcre.api.text import count, listing
from nvcre.catalog.load import architecture_of, vendors
from nvcre.controller.admission import fitness, gpus, sets
from nvcre.controller.admission.cluster_reader import ClusterReader
from nvcre.controller.admission.preflight import Preflight
from nvcre.controller.model.nodes import Node

CHECK = ConditionType.GPUS_READY
MAX_NODES = 10_000
MAX_SETS = 32
_FIND_GPUS = "check its GPUs, its driver and {labeller}, or leave it out of the target"


@dataclass(frozen=True)
class Overrides:
    """Values that a preview uses in place of those that the nodes report."""

    platform: str | None = None
    architecture: str | None = None


@dataclass(frozen=True)
class TargetNodes:
    """One set of like machines in a target."""

    platform: str
    architecture: str
    product: str
    nodes: Sequence[Node]
    """Sorted by name. It includes the excluded nodes that exist."""
    excluded: Mapping[str, Exclusion] = field(default_factory=dict)
    """Nodes that no category can use."""
    real_platform: str | None = None
    """The nodes' own platform, if a preview overrides it."""
    title: str = ""
    """The name that tells it from the target's other sets."""
    is_alone: bool = False
    """Whether there is only one such machine in the whole cluster."""
    doubt: str = ""
    has_others: bool = False
    """Whether the target has other sets, if only those that `nodeNames` leaves out."""

    @cached_property
    def names(self) -> list[str]:
        return sorted({node.name for node in self.nodes} | self.excluded.keys())


def select(target: Target, nodes: Iterable[Node]) -> list[Node]:
    return matching(target, (node for node in nodes if node.has_gpus))


def matching(target: Target, nodes: Iterable[Node]) -> list[Node]:
    wanted = set(target.node_names or ())
    # This label means "any GPU node", even in a cluster where nothing sets it.
    labels = (target.node_selector or {}).items() - {(names.GPU_PRESENT, "true")}
    expressions, taints = target.match_expressions, target.taint_selectors
    chosen = (
        node
        for node in nodes
        if node.name in (target.partners or ())
        or (
            (not wanted or node.name in wanted)
            and labels <= node.labels.items()
            and (not expressions or all(each.holds(node.labels) for each in expressions))
            and (not taints or all(any(map(taint.selects, node.taints)) for taint in taints))
        )
    )
    return sorted(chosen, key=lambda node: node.name)


def peers(target: Target, nodes: Sequence[Node], every: Iterable[Node]) -> list[Node]:
    """Returns the nodes, and the similar machines that only `nodeNames` or `maxNodes` leaves out.

    A node that is retested alone is thus still expected to have what the others have.
    """

    def machine(node: Node) -> tuple[str | None, ...]:
        return node.product, *map(node.labels.get, (sets.MACHINE_TYPE, sets.CHASSIS))

    if not (target.node_names or target.max_nodes):
        return list(nodes)
    like, own = set(map(machine, nodes)), {node.name for node in nodes}
    pool = [n for n in _pool(target, every) if machine(n) in like and not gpus.shares_gpus(n)]
    found = sets.split(pool, {node.name: node.product for node in pool})
    same = (each.nodes for each in found if any(node.name in own for node in each.nodes))
    return sorted((node for each in same for node in each), key=lambda node: node.name)


def others_like(own: Sequence[Node], every: Iterable[Node]) -> list[Node]:
    """Returns the cluster's other machines that would be in one set with these."""
    mine, products = {node.name for node in own}, {node.product for node in own}
    pool = [node for node in every if node.has_gpus and node.product in products]
    found = sets.split(pool, {node.name: node.product for node in pool})
    same = (each.nodes for each in found if any(node.name in mine for node in each.nodes))
    return [node for each in same for node in each if node.name not in mine]


def _pool(target: Target, every: Iterable[Node]) -> list[Node]:
    return select(target.model_copy(update={"node_names": None}), every)


async def confirm(target: Target, reader: ClusterReader) -> None:
    """Raises Unavailable if the reader lacks a node of the target, as when a watch is silent."""
    if target.node_names:
        return  # A plan names each of these that it could not find.
    wanted = (target.node_selector or {}).items() - {(names.GPU_PRESENT, "true")}
    labels = ",".join(f"{key}={value}" for key, value in sorted(wanted))

    async def ask() -> list[Node]:
        return [Node.of(each) async for each in reader.scan(kinds.NODE, labels=labels)]

    known = {node.name for node in matching(target, reader.nodes)}
    current = select(target, await reader.once(("nodes", labels), ask))
    if unseen := [node.name for node in current if node.name not in known]:
        raise Unavailable(f"the watch on Nodes has not shown {listing(unseen)} yet")


def no_match(target: Target) -> str:
    shown = target.wire()
    if target.node_names:
        shown["nodeNames"] = listing(target.node_names)
    return (
        f"No node offers {' or '.join(each.resource for each in vendors().values())}, has GPUs in "
        f"a ResourceSlice or has the label {names.GPU_PRESENT}=true, and matches "
        f"spec.target {json.dumps(shown)}. Compare it with `kubectl get nodes --show-labels`."
    )


def refuse_no_match(target: Target, preflight: Preflight) -> None:
    preflight.refuse(CHECK, Reason.WORKFLOW_VALIDATION_FAILED, no_match(target))


def identify(
    target: Target,
    nodes: Sequence[Node],
    catalog: Catalog,
    every: Sequence[Node],
    overrides: Overrides,
    preflight: Preflight,
    dra_drivers: Collection[str] = (),
) -> list[TargetNodes]:
    """Returns the sets of like machines among the nodes, or none if the run is refused for them."""
    preflight.made.add(CHECK)
    if is_too_large(min(len(nodes), target.max_nodes or len(nodes)), preflight):
        return []

    platforms = {catalog.platform_of(n.provider_id, n.labels): n.name for n in reversed(nodes)}
    if len(platforms) > 1 and not overrides.platform:
        where = listing(f"{platform} ({node})" for platform, node in platforms.items())
        message = f"The target's nodes are on several platforms: {where}. Select one of them."
        preflight.refuse(CHECK, Reason.HETEROGENEOUS_PLATFORM, message)
        return []

    platform = overrides.platform or next(iter(platforms))
    by_machine = catalog.platforms[platform].product_of
    # The machines that nodeNames leaves out still show what each set should have.
    pool = _pool(target, every) if target.node_names else nodes
    products = {n.name: gpu for n in pool if (gpu := n.product or by_machine(n.labels))}
    is_known = any(node.name in products for node in nodes)
    if not (is_known or overrides.architecture or any(node.gpus.usable for node in nodes)):
        vendor = nodes[0].gpus.vendor
        message = (
            f"No target node ({listing(node.name for node in nodes)}) has the label "
            f"{vendor.product_label}, so the GPU is unknown. Run {vendor.labeller}."
        )
        if vendor.dra.driver in dra_drivers:
            message = (
                f"No target node ({listing(node.name for node in nodes)}) has GPUs in a "
                f"ResourceSlice, though there is a DeviceClass of {vendor.dra.driver}. Check the "
                "pods of that DRA driver, and the right to list ResourceSlices."
            )
        preflight.refuse(CHECK, Reason.WORKFLOW_VALIDATION_FAILED, message)
        return []

    chosen = {node.name for node in nodes}
    own = chosen.difference(target.partners or ())
    found = sets.split(pool, products) if is_known else sets.split(nodes, {})
    has_others = len(found) > 1
    found = [each for each in found if any(node.name in own for node in each.nodes)]
    if len(found) > MAX_SETS:
        message = f"The target has {len(found)} kinds of machine, and a Certification holds "
        preflight.refuse(
            CHECK, Reason.TOO_MANY_NODES, f"{message}{MAX_SETS}. Split it with nodeSelector."
        )
        return []
    asked = [each for each in found if architecture_of(each.product) == overrides.architecture]
    lost = _lost_gpus(target, nodes, every)
    unusable = {node.name: _without_gpus(node) for node in lost}
    unusable |= _unmatched_names(target, every)
    check_count(target, len(chosen | unusable.keys()), preflight)
    found = asked or found
    home = {node.name: sets.closest(node, found) for node in lost}

    identified, real = [], None if platform in platforms else listing(platforms)
    for each, title in zip(found, sets.titles(found), strict=True):
        members = [node for node in each.nodes if node.name in chosen]
        excluded = {name: why for name, why in unusable.items() if home.get(name, found[0]) is each}
        uses_dra = any(node.gpus.allocation == "claim" for node in each.nodes)
        most = gpus.per_node([node for node in each.nodes if not node.gpus.sharing]) or 0
        for node in members:
            if why := gpus.shares_gpus(node):
                excluded[node.name] = why
            elif is_known and node.name not in products:
                excluded[node.name] = _unidentified(node, uses_dra)
            elif not (is_known or overrides.architecture) and 0 < node.gpus.installed < most:
                excluded[node.name] = _smaller_unknown(node, most)
        architecture = overrides.architecture or architecture_of(each.product)
        is_alone = len({*excluded, *(node.name for node in each.nodes)}) == 1
        is_alone = is_alone and bool(each.product) and not others_like(each.nodes, every)
        about = real, title, is_alone, each.doubt, has_others
        identified.append(
            TargetNodes(platform, architecture, each.product, members, excluded, *about)
        )
    return identified


def is_too_large(nodes: int, preflight: Preflight) -> bool:
    if nodes > MAX_NODES:
        message = f"The target has {nodes} nodes, and a Certification holds {MAX_NODES}."
        preflight.refuse(CHECK, Reason.TOO_MANY_NODES, f"{message} Split it with nodeSelector.")
    return nodes > MAX_NODES


def check_count(target: Target, found: int, preflight: Preflight) -> None:
    if target.expected_nodes and found < target.expected_nodes:
        preflight.refuse(
            CHECK,
            Reason.TOO_FEW_NODES,
            f"The target has {count(found, 'GPU node')}, and expectedNodes is "
            f"{target.expected_nodes}. Find the missing nodes, or lower expectedNodes.",
        )
    if target.max_nodes and found > target.max_nodes:
        preflight.state_limit(f"maxNodes: only {target.max_nodes} of {found} nodes were tested.")


def _lost_gpus(target: Target, found: Sequence[Node], every: Sequence[Node]) -> list[Node]:
    """Returns the target's machines that show no GPUs, but had some or are of a type that does."""
    types = set(map(sets.machine_type, found)) - {""}
    without = matching(target, (node for node in every if not node.has_gpus))
    return [node for node in without if node.gpus.expected or sets.machine_type(node) in types]


def _without_gpus(node: Node) -> Exclusion:
    vendor = node.gpus.vendor
    remedy = fitness.locked_out(node) or _FIND_GPUS.format(labeller=vendor.labeller)
    message = f"is a GPU machine without the label {vendor.present_labels[0]}=true; {remedy}"
    return Exclusion(reason=ExclusionReason.GPUS_MISSING, message=message)


def _unidentified(node: Node, uses_dra: bool) -> Exclusion:
    vendor = node.gpus.vendor
    message = f"has no label {vendor.product_label}, so its GPU is unknown; "
    message += _FIND_GPUS.format(labeller=vendor.labeller)
    if uses_dra and not node.gpus.usable:
        message = f"has no GPU in the ResourceSlices of {vendor.dra.driver}; check its GPUs and "
        message += "their DRA driver"
    return Exclusion(reason=ExclusionReason.GPUS_MISSING, message=message)


def _smaller_unknown(node: Node, most: int) -> Exclusion:
    vendor = node.gpus.vendor
    message = (
        f"has {count(node.gpus.installed, 'GPU')} where others have {most}, and without the label "
        f"{vendor.product_label} a smaller model cannot be told from a faulty node; run "
        f"{vendor.labeller}"
    )
    return Exclusion(reason=ExclusionReason.INSUFFICIENT_GPUS, message=message)


def _unmatched_names(target: Target, nodes: Sequence[Node]) -> dict[str, Exclusion]:
    if not target.node_names:
        return {}
    known = {node.name: node for node in nodes}
    missing = "is in nodeNames, but there is no such node; check the spelling"
    no_gpus = f"is in nodeNames, but lacks the label {names.GPU_PRESENT}=true"
    return {
        name: Exclusion(
            reason=ExclusionReason.NODE_NOT_FOUND, message=no_gpus if name in known else missing
        )
        for name in target.node_names
        if name not in known or not known[name].has_gpus
    }
