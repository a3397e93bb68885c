"""Checks the nodes' GPUs: their number, sharing, driver and memory."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from nvcre.api.catalog import Platform
from nvcre.api.conditions import ConditionType, Reason
from nvcre.api.options import Options
from nvcre.api.reasons import ExclusionReason
from nvcre.api.recipe import Recipe
from nvcre.api.records import Exclusion
from nvcre.api.text import hostlist, listing
from nvcre.catalog.load import cuda_of
from nvcre.checks import check_of
from nvcre.controller.admission.offers import FULL, usual
from nvcre.controller.admission.preflight import Preflight
from nvcre.controller.admission.sets import machine_type
from nvcre.controller.model.nodes import HARDWARE_READY, Node
from nvcre.engine.groups import MAX_GROUP, allows
from nvcre.judge.path import on_board

CHECK = ConditionType.GPUS_READY
_DRIVER_OF_CUDA = {12: 525, 13: 580}
_FORWARD_FROM = 570
"""From this driver branch on, the image's forward-compatibility libraries are relied on."""
_CUDA_12 = "nvcr.io/nvidia/pytorch:25.06-py3"


def shares_gpus(node: Node) -> Exclusion | None:
    """Excludes a node with partitions or time-slicing, where a pod gets only parts of GPUs."""
    if not node.gpus.sharing:
        return None
    message = f"{node.gpus.sharing} for the run, as only whole GPUs can be certified"
    return Exclusion(reason=ExclusionReason.GPUS_SHARED, message=message)


def site_fields(nodes: Sequence[Node]) -> dict[str, Any]:
    """Returns the Site's vendor and allocation, as most of the nodes that offer GPUs have them."""
    found = Counter((n.gpus.vendor.name, n.gpus.allocation) for n in nodes if n.gpus.allocation)
    if not found:
        return {}
    ((vendor, allocation), _), *_ = found.most_common()
    return {"vendor": vendor, "allocation": allocation}


def note_complaints(nodes: Sequence[Node], preflight: Preflight) -> None:
    """Warns of the nodes whose own monitoring reports a fault. They are tested like the others."""
    if unready := [node for node in nodes if node.hardware_fault is not None]:
        first, where = unready[0], hostlist((node.name for node in unready), 200)
        quote = f" On {first.name} it says: {first.hardware_fault}." if first.hardware_fault else ""
        preflight.state_limit(
            f"The condition {HARDWARE_READY} is False on {where}.{quote} Read it with kubectl "
            "describe node, as a test may pass in spite of that fault.",
            "HardwareNotReady",
        )
    tainted = [
        f"{node.name}: {device.describe(taint)}"
        for node in nodes
        for device in node.devices
        for taint in device.taints
        if not taint.blocks and not taint.key.endswith("/unmonitored")
    ]
    if tainted:
        message = f"A DRA driver warns of devices that it still hands out. {listing(tainted, 4)}."
        preflight.state_limit(message, "HardwareNotReady")


def per_node(peers: Sequence[Node]) -> int | None:
    """Returns the most GPUs that one of these like machines has, or None if none reports any."""
    counts = [node.gpus.installed for node in peers]
    most = max(counts, default=0)
    return (usual(counts) if most > FULL else most) or None


def as_built(peers: Sequence[Node], product: str, platform: Platform, every: Sequence[Node]) -> int:
    """Returns how many GPUs these like machines should have, even if each of them has lost some."""
    types = {(node.product, machine_type(node)) for node in peers if machine_type(node)}
    same = [n for n in every if types and (n.product, machine_type(n)) in types]
    found = per_node(peers) or 0
    if not found:
        return 0
    found = max(found, per_node([node for node in same if not node.gpus.sharing]) or 0)
    if on_board(product) and found < FULL:
        found = 1 << (found - 1).bit_length()
    return max([found, *(platform.gpus_of_machines.get(name, 0) for _, name in types)])


def with_more_gpus(nodes: Sequence[Node], gpus: int) -> dict[str, Exclusion]:
    return {
        node.name: Exclusion(
            reason=ExclusionReason.OTHER_ARCHITECTURE,
            message=f"has {node.gpus.usable} GPUs, while its peers have {gpus}; "
            "certify it separately",
        )
        for node in nodes
        if node.gpus.usable > gpus
    }


def whole_node(
    recipe: Recipe, own: Options | None, present: int, preflight: Preflight
) -> int | None:
    """Returns the GPUs to request if the test needs all of a node's, as DCGM does, or else None."""
    if present <= recipe.gpus_per_node or recipe.without_gpus:
        return None
    found = f"gpusPerNode is {recipe.gpus_per_node}, and the nodes have {present} GPUs"
    if not check_of(recipe).needs_whole_node:
        preflight.state_limit(f"{recipe.category}: {found}; the rest go untested.", "GPUsLeftOut")
    elif own and own.gpus_per_node:
        message = f"{found}. DCGM fails in a pod that holds only some; remove gpusPerNode here."
        preflight.refuse(CHECK, Reason.WORKFLOW_VALIDATION_FAILED, message, recipe.category)
    else:
        preflight.note(f"{recipe.category}: {found}; requesting all, as DCGM needs the whole node.")
        return present
    return None


def old_drivers(
    recipe: Recipe, nodes: Sequence[Node], preflight: Preflight
) -> dict[str, Exclusion]:
    cuda = cuda_of(recipe.image)
    least = _DRIVER_OF_CUDA.get(cuda or 0, 0)
    branches = {n.name: int(m[0]) for n in nodes if (m := re.match(r"[0-9]{3}", n.driver))}
    old = {name: branch for name, branch in branches.items() if branch < least}
    needs = f"{recipe.image} is built on CUDA {cuda}, which needs {least}"
    if doubtful := [name for name, branch in old.items() if branch >= _FORWARD_FROM]:
        message = f"{hostlist(doubtful, 200)}: the driver is {old[doubtful[0]]}, and {needs}. "
        message += "The run relies on the image's forward-compatibility libraries."
        preflight.note(message, "OldDriver", warning=True)
    other = f", or set `image` in this category's options to {_CUDA_12}"
    return {
        node.name: Exclusion(
            reason=ExclusionReason.DRIVER_TOO_OLD,
            message=f"has driver {node.driver}, and {needs}; upgrade the driver"
            + (other if old[node.name] >= _DRIVER_OF_CUDA[12] else ""),
        )
        for node in nodes
        if old.get(node.name, _FORWARD_FROM) < _FORWARD_FROM
    }


def memory_of(nodes: Sequence[Node], product: str, typical: int | None) -> float:
    """Returns one GPU's GiB from the nodes, the product name or the catalog, or 0 if unknown."""
    labelled = max((node.gpus.memory_gib for node in nodes), default=0)
    named = re.search(r"-([0-9]{1,4})GB\b", product)
    return labelled or (int(named[1]) if named else typical or 0)


def check_memory(recipe: Recipe, size: int, has: float, real: bool, preflight: Preflight) -> None:
    """Refuses a model that does not fit in GPU memory. With made-up nodes it only warns."""
    if (estimate := check_of(recipe).gpu_gibibytes) is None:
        return

    def need(group: int) -> float:
        return estimate(recipe.process.argv, group * recipe.gpus_per_node)

    if not has or need(size) <= has:
        return
    sizes = (n for n in range(size + 1, MAX_GROUP + 1) if allows(recipe, n))
    enough = next((n for n in sizes if need(n) <= has), None) if need(MAX_GROUP) <= has else None
    message = (
        f"On {size * recipe.gpus_per_node} GPUs the model needs about {need(size):.1f} GiB of "
        f"memory on each, and they have {has:.1f}. "
        + (f"Run groups of {enough} nodes or more, or raise" if enough else "Raise")
        + " TENSOR_PARALLELISM or PIPELINE_PARALLELISM in env."
    )
    if real:
        preflight.refuse(CHECK, Reason.MODEL_TOO_LARGE, message, recipe.category)
    else:
        preflight.note(f"{recipe.category}: {message}", "ModelTooLarge", warning=True)
