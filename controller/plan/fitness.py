"""Whether one node can run one category: its state, its taints, and what is free on it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal

from nvcre.api import kinds, names
from nvcre.api.base import Object
from nvcre.api.quantities import format_quantity, quantity
from nvcre.api.reasons import ExclusionReason
from nvcre.api.target import Target
from nvcre.api.text import listing
from nvcre.catalog.recipe import Recipe
from nvcre.controller.plan.nodes import Node
from nvcre.controller.plan.records import Absence
from nvcre.controller.plan.survey import Survey

TOO_FEW_NICS = ExclusionReason.INSUFFICIENT_NICS
_PLACED = "status.phase!=Succeeded,status.phase!=Failed,spec.nodeName!="


@dataclass
class Usage:
    """What other pods have requested on a node."""

    amounts: dict[str, Decimal] = field(default_factory=lambda: defaultdict(Decimal))
    holders: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """The pods that hold each device resource."""


class ManyPods(Exception):
    """There are more than the caller would wait for."""


async def usage_by_node(survey: Survey, most_pods: int | None = None) -> dict[str, Usage]:
    """Pods of other Certifications do not count, since Certifications take turns."""
    nodes = {node.name for node in survey.nodes if node.has_gpus}
    usage: dict[str, Usage] = defaultdict(Usage)
    read = 0
    async for pod in survey.scan(kinds.POD, fields=_PLACED):
        if most_pods is not None and (read := read + 1) > most_pods:
            raise ManyPods
        metadata, node = pod["metadata"], pod["spec"]["nodeName"]
        if node not in nodes or names.CERTIFICATION_UID in metadata.get("labels", {}):
            continue
        for resource, amount in _requests(pod["spec"]).items():
            usage[node].amounts[resource] += amount
            if "/" in resource and amount:
                usage[node].holders[resource].append(f"{metadata['namespace']}/{metadata['name']}")
    return dict(usage)


def _requests(spec: Object) -> dict[str, Decimal]:
    """As the scheduler counts them: init containers run alone, unless they are sidecars."""
    total: dict[str, Decimal] = defaultdict(Decimal)
    peak: dict[str, Decimal] = defaultdict(Decimal)
    init = spec.get("initContainers", [])
    for position, container in enumerate([*init, *spec["containers"]]):
        lasts = position >= len(init) or container.get("restartPolicy") == "Always"
        for resource, amount in container.get("resources", {}).get("requests", {}).items():
            peak[resource] = max(peak[resource], total[resource] + quantity(amount))
            total[resource] += quantity(amount) if lasts else 0
    for resource, amount in spec.get("resources", {}).get("requests", {}).items():
        peak[resource] = quantity(amount)
    for resource, amount in spec.get("overhead", {}).items():
        peak[resource] += quantity(amount)
    return peak


def unavailable(node: Node, target: Target) -> Absence | None:
    if node.not_ready:
        return Absence(reason=ExclusionReason.NODE_NOT_READY, message=node.not_ready)
    if node.cordoned and not target.allows_cordoned:
        advice = "uncordon it, or set target.includeCordoned"
        return Absence(reason=ExclusionReason.NODE_CORDONED, message=f"is cordoned; {advice}")
    return None


def unfit(
    node: Node, recipe: Recipe, usage: Usage | None = None, skip: Collection[str] = ()
) -> Absence | None:
    """Why the scheduler would not place the category's pod here. `skip` names resources."""
    for taint in node.taints:
        if taint["effect"] != "PreferNoSchedule" and not _tolerated(taint, recipe.tolerations):
            value = f"={taint['value']}" if taint.get("value") else ""
            return Absence(
                reason=ExclusionReason.UNTOLERATED_TAINT,
                message=f"has the taint {taint['key']}{value}:{taint['effect']}, which the pods do "
                "not tolerate; remove it, or add it to target.taintSelectors",
            )
    for resource in sorted(recipe.requests, key=lambda name: name != names.GPU):
        if resource not in skip and (short := _shortage(node, resource, recipe, usage)):
            return short
    return None


def _tolerated(taint: Object, tolerations: Iterable[Object]) -> bool:
    return any(
        toleration.get("key") in (None, "", taint["key"])
        and toleration.get("effect") in (None, "", taint["effect"])
        and (
            toleration.get("operator") == "Exists"
            or (toleration.get("value") or "") == taint.get("value", "")
        )
        for toleration in tolerations
    )


def _shortage(node: Node, resource: str, recipe: Recipe, usage: Usage | None) -> Absence | None:
    needed, has = quantity(recipe.requests[resource]), quantity(node.allocatable.get(resource, "0"))
    held = usage.amounts.get(resource, 0) if usage else 0
    if has - held >= needed:
        return None

    if resource == names.GPU:
        reason, advice = (
            ExclusionReason.INSUFFICIENT_GPUS,
            "repair it or its device plugin, or lower gpusPerNode",
        )
    elif resource in recipe.nic_resources:
        reason = TOO_FEW_NICS
        advice = "check the NICs' device plugin, or change mlnxPerNode or nicResourceName"
    else:
        reason, advice = ExclusionReason.INSUFFICIENT_RESOURCES, "free some, or lower `resources`"

    found = f"has {format_quantity(resource, has)} {resource}"
    if usage and has >= needed:
        found = f"has {format_quantity(resource, has - held)} {resource} free"
        if holders := usage.holders.get(resource):
            reason = ExclusionReason.GPUS_IN_USE if resource == names.GPU else reason
            advice = f"end the pods that hold the rest: {listing(holders, 3)}"
    need = format_quantity(resource, needed)
    return Absence(reason=reason, message=f"{found} and needs {need}; {advice}")


def describe(absent: Mapping[str, Absence]) -> str:
    """Nodes with the same trouble are named together."""
    by_message = defaultdict(list)
    for name, absence in absent.items():
        by_message[absence.message].append(name)
    lines = (f"{listing(nodes)}: {message}" for message, nodes in by_message.items())
    return listing(lines, separator=". ")
