"""Decides whether a node can run a category, from its state, its taints and its free resources."""

from collections.abc import Callable, Collection, Iterable

from nvcre.api import names
from nvcre.api.quantities import format_quantity, quantity
from nvcre.api.reasons import ExclusionReason
from nvcre.api.recipe import Allocation, Recipe
from nvcre.api.records import Exclusion, Plan, PlannedNode
from nvcre.api.target import Target, is_tolerated
from nvcre.api.text import count, listing
from nvcre.catalog import placement
from nvcre.catalog.load import vendors
from nvcre.catalog.network import GPU_CLAIM
from nvcre.controller.admission import taints
from nvcre.controller.admission.usage import Usage
from nvcre.controller.model.children import Pod
from nvcre.controller.model.nodes import Node
from nvcre.engine.machines import is_same


def unavailable(node: Node, target: Target) -> Exclusion | None:
    if node.deleting:
        return Exclusion(reason=ExclusionReason.NODE_GONE, message="is being deleted")
    if node.not_ready:
        return Exclusion(reason=ExclusionReason.NODE_NOT_READY, message=node.not_ready)
    if node.slurm_use:
        return Exclusion(reason=ExclusionReason.GPUS_IN_USE, message=node.slurm_use)
    if node.cordoned and not target.allows_cordoned:
        advice = "uncordon it, or give --include-cordoned (target.includeCordoned in a manifest)"
        return Exclusion(reason=ExclusionReason.NODE_CORDONED, message=f"is cordoned; {advice}")
    return None


def unfit(
    node: Node, recipe: Recipe, usage: Usage | None = None, skip: Collection[str] = ()
) -> Exclusion | None:
    """Returns why the pod could not be scheduled on the node, ignoring the resources in `skip`."""
    if reserved := _reserved(node, recipe, usage):
        return reserved
    gpu = vendors()[recipe.vendor].resource
    if GPU_CLAIM in recipe.claims and (short := _unclaimable(node, GPU_CLAIM, recipe, usage)):
        return short
    for resource in sorted(recipe.requests, key=lambda name: name != gpu):
        if resource not in skip and (short := _shortage(node, resource, recipe, usage)):
            return short
    nics = (_unclaimable(node, name, recipe, usage) for name in recipe.claims if name != GPU_CLAIM)
    return next(filter(None, nics), None)


def taken(node: Node | None, recipe: Recipe, usage: Usage) -> Exclusion | None:
    """Returns an exclusion if others have taken the node, by a taint or by holding its devices."""
    if node is None:
        return None
    if reserved := _reserved(node, recipe, usage):
        return reserved
    if (gpu := vendors()[recipe.vendor].resource) in recipe.requests:
        found = _shortage(node, gpu, recipe, usage)
        if found and found.reason == ExclusionReason.GPUS_IN_USE:
            return found
    held = {driver for driver, _ in usage.claimed}
    contested = (name for name, claim in recipe.claims.items() if claim.driver in held)
    return next(filter(None, (_unclaimable(node, n, recipe, usage) for n in contested)), None)


def locked_out(node: Node) -> str:
    """Returns the likely reason why a node that nvcre has tainted offers no GPU, or ""."""
    if all(taint["key"] != names.FAILED_TAINT for taint in node.taints):
        return ""
    return (
        f"the taint {names.FAILED_TAINT} keeps its device plugin from starting again, unless the "
        "GPU Operator's daemonsets.tolerations has it"
    )


def gpu_holders(usage: Usage | None) -> list[str]:
    return sorted(usage.gpu_holders) if usage else []


def _reserved(node: Node, recipe: Recipe, usage: Usage | None) -> Exclusion | None:
    if usage and usage.slurm_use and not recipe.beside_jobs:
        return Exclusion(reason=ExclusionReason.GPUS_IN_USE, message=usage.slurm_use)
    if recipe.without_gpus and not recipe.beside_jobs and (holders := gpu_holders(usage)):
        message = f"runs {listing(holders, 3)}; set besideJobs: true to test beside it"
        return Exclusion(reason=ExclusionReason.GPUS_IN_USE, message=message)
    untolerated = (t for t in node.taints if not is_tolerated(t, recipe.tolerations))
    return next(map(taints.exclusion, untolerated), None)


def _shortage(node: Node, resource: str, recipe: Recipe, usage: Usage | None) -> Exclusion | None:
    needed, has = quantity(recipe.requests[resource]), quantity(node.allocatable.get(resource, "0"))
    if usage and recipe.preempts_below is not None:
        usage = usage.kept(recipe.preempts_below)
    held = usage.amount(resource) if usage else 0
    if has - held >= needed:
        return None

    is_gpu = resource == vendors()[recipe.vendor].resource
    if is_gpu and (other := _other_allocation(node, "resource")):
        return other
    if is_gpu:
        reason, advice = ExclusionReason.INSUFFICIENT_GPUS, "repair it or its device plugin"
        if node.gpus.allocation is None:
            advice += ", or its DRA driver and the right to list ResourceSlices"
        if not has:
            advice = locked_out(node) or advice
        advice = "; ".join([*node.gpus.faults[:3], advice])
    elif resource in recipe.nic_resources:
        reason = ExclusionReason.INSUFFICIENT_NICS
        advice = "check the NICs' device plugin, or change mlnxPerNode or nicResourceName"
    else:
        is_the_tests = any(resource in each for each in recipe.resources.values())
        reason = ExclusionReason.INSUFFICIENT_RESOURCES
        advice = "free some, or lower `resources`" if is_the_tests else "end a pod that requests it"

    found = f"has {format_quantity(resource, has)} {resource}"
    if usage and has >= needed:
        found = f"has {format_quantity(resource, has - held)} {resource} free"
        reason = _in_use(is_gpu)
        if holders := usage.holders(resource):
            advice = f"end the pods that hold the rest: {listing(sorted(holders), 3)}"
        elif usage.has_slurmd:
            advice = "a Slurm worker holds the rest, so ask for less, or test it through Slurm"
    need = format_quantity(resource, needed)
    return Exclusion(reason=reason, message=f"{found} and needs {need}; {advice}")


def _unclaimable(node: Node, name: str, recipe: Recipe, usage: Usage | None) -> Exclusion | None:
    """Returns why the scheduler could not allocate one of the recipe's claims on the node."""
    claim, is_gpu = recipe.claims[name], name == GPU_CLAIM
    if claim.driver is None:
        return None
    if is_gpu and (other := _other_allocation(node, "claim")):
        return other
    held = {n: pod for (d, n), pod in usage.claimed.items() if d == claim.driver} if usage else {}
    devices = node.devices_like(claim.driver, claim.attributes, usage.lent if usage else None)
    tolerations = placement.device_tolerations(claim, recipe.tolerations)
    faults = {
        each.name: each.describe(taint)
        for each in devices
        for taint in each.taints
        if taint.blocks and not is_tolerated(taint._asdict(), tolerations)
    }
    usable = [each.name for each in devices if each.name not in faults]
    # A claim on a part of a GPU, such as a MIG device, takes a whole one that is not named.
    held = {n: pod for n, pod in held.items() if n in usable or (is_gpu and n not in faults)}
    free = max(0, len(usable) - len(held))
    if free >= claim.count:
        return None

    what, needs = "GPU" if is_gpu else "NIC", f"and needs {claim.count}"
    reason = ExclusionReason.INSUFFICIENT_GPUS if is_gpu else ExclusionReason.INSUFFICIENT_NICS
    if len(usable) >= claim.count:
        reason = _in_use(is_gpu)
        message = f"has {count(free, what)} free {needs}; end the pods whose claims hold the "
        message += f"rest: {listing(set(held.values()), 3)}"
    elif faults:
        message = f"has {count(len(usable), f'usable {what}')} {needs}; "
        message += (
            f"{'; '.join(list(faults.values())[:3])}. Repair it, or name the node to retest it"
        )
        tainted = tuple(f"{what} {each.identity}" for each in devices if each.name in faults)
        remedy = f"Reset or replace that {what}. Only its DRA driver removes the taint."
        return Exclusion(reason=reason, message=message, remedy=remedy, tainted=tainted)
    else:
        advice = ("" if devices else locked_out(node)) or f"check its {what}s and their DRA driver"
        message = f"has {count(len(usable), what)} in the ResourceSlices of {claim.driver} "
        message += f"{needs}; {advice}"
    return Exclusion(reason=reason, message=message)


def _in_use(is_gpu: bool) -> ExclusionReason:
    """Returns the reason for what a node has and others hold. It calls for no repair."""
    return ExclusionReason.GPUS_IN_USE if is_gpu else ExclusionReason.INSUFFICIENT_RESOURCES


def _other_allocation(node: Node, wanted: Allocation) -> Exclusion | None:
    """Excludes a sound node that hands out its GPUs in another way than the run asks for them."""
    if not node.gpus.usable or node.gpus.allocation == wanted:
        return None
    ways = {"resource": "a device plugin", "claim": "a DRA driver"}
    message = f"offers its GPUs through {ways[str(node.gpus.allocation)]}, while the run uses "
    message += f"{ways[wanted]}; certify it separately"
    return Exclusion(reason=ExclusionReason.OTHER_ARCHITECTURE, message=message)


def departures(
    plan: Plan,
    index: int,
    target: Target,
    look_up: Callable[[str], Node | None],
    absent: Collection[str],
) -> dict[str, Exclusion]:
    """Returns the nodes that can no longer run the category. No node joins after admission."""
    recipe, found = plan.categories[index].recipe, {}
    for planned in plan.nodes:
        node = look_up(planned.name)
        exclusion = lost(planned, node, target) or (node and unfit(node, recipe))
        if exclusion and planned.name not in absent:
            found[planned.name] = exclusion
    return found


def stuck(pods: Iterable[Pod], absent: Collection[str]) -> dict[str, Exclusion]:
    """Returns the nodes that still run a pod of an earlier round."""
    return {
        pod.node: Exclusion(
            reason=ExclusionReason.POD_STUCK,
            message=f"still has the pod {pod.name} of an earlier round, which does not end",
        )
        for pod in pods
        if pod.is_live and pod.node and pod.node not in absent
    }


def lost(planned: PlannedNode, node: Node | None, target: Target) -> Exclusion | None:
    if node is None or node.uid != planned.uid or not is_same(planned, node):
        change = "deleted" if node is None else "replaced by another of its name"
        return Exclusion(reason=ExclusionReason.NODE_GONE, message=f"was {change} during the run")
    return unavailable(node, target)
