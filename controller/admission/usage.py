"""Adds up what other pods have requested and claimed on the GPU nodes."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from sys import intern
from typing import NamedTuple

from nvcre.api import kinds, names
from nvcre.api.base import Object
from nvcre.api.errors import Forbidden, NotFound
from nvcre.api.quantities import quantity
from nvcre.catalog.load import vendors
from nvcre.controller.admission.cluster_reader import ClusterReader
from nvcre.controller.model import slurm
from nvcre.controller.model.claims import ResourceClaim

PLACED = "status.phase!=Succeeded,status.phase!=Failed,spec.nodeName!="
_ABOVE_ALL = 2**31
"""The priority that a slurmd counts with, so that no plan relies on preempting one."""
_DEVICE_PLUGIN = re.compile(r"nvidia-(gpu-)?device-plugin")
"""Matches the names that the GPU Operator and the plugin's own chart give its pods."""


class ManyPods(Exception):
    """The cluster has more pods than the caller wants to wait for."""


class Holding(NamedTuple):
    """One pod's requests on its node."""

    name: str
    node: str
    priority: int
    requests: dict[str, Decimal]
    is_slurmd: bool = False
    slurm_use: str | None = None
    """How the pod keeps the GPUs for Slurm, if it does."""

    @property
    def holds_gpus(self) -> bool:
        return bool(self.slurm_use or _requests_gpus(self.requests))


@dataclass(slots=True)
class Usage:
    """What others use on one node. Admission holds one for every node, so it keeps few pods."""

    amounts: dict[tuple[str, int], Decimal] = field(default_factory=dict)
    """The sum of the requests, by resource and priority."""
    pods: tuple[Holding, ...] = ()
    """Only the pods that hold devices, or that belong to Slurm."""
    claims: tuple[ResourceClaim, ...] = ()
    lent: set[tuple[str, str]] | None = None
    """The devices that any claim holds, nvcre's own included. Only admission knows them."""
    runtime_class: str | None = None
    """The RuntimeClass of the node's device plugin. Only admission reads it."""

    def add(self, pod: Holding) -> None:
        for resource, amount in pod.requests.items():
            key = intern(resource), pod.priority
            self.amounts[key] = self.amounts.get(key, 0) + amount
        if pod.is_slurmd or pod.slurm_use or any("/" in name for name in pod.requests):
            self.pods += (pod,)

    def kept(self, priority: int) -> "Usage":
        """Returns the requests that a pod of this priority could not preempt."""
        return Usage(
            {key: amount for key, amount in self.amounts.items() if key[1] >= priority},
            tuple(pod for pod in self.pods if pod.priority >= priority),
        )

    def amount(self, resource: str) -> Decimal:
        return sum((n for (name, _), n in self.amounts.items() if name == resource), Decimal())

    def holders(self, resource: str) -> set[str]:
        """Returns the pods that hold a device resource, other than Slurm's workers."""
        holding = (pod for pod in self.pods if "/" in resource and pod.requests.get(resource))
        return {pod.name for pod in holding if not pod.is_slurmd}

    @property
    def has_slurmd(self) -> bool:
        return any(pod.is_slurmd for pod in self.pods)

    @property
    def slurm_use(self) -> str | None:
        return next((pod.slurm_use for pod in self.pods if pod.slurm_use), None)

    @property
    def claimed(self) -> dict[tuple[str, str], str]:
        """The holder of each claimed device, by its driver and name."""
        return {device: claim.holder for claim in self.claims for device in claim.devices}

    @property
    def gpu_holders(self) -> set[str]:
        """The pods that hold GPUs of any maker, by a request, by a claim or for Slurm."""
        drivers = {vendor.dra.driver for vendor in vendors().values()}
        by_claim = (c for c in self.claims if any(driver in drivers for driver, _ in c.devices))
        return {c.holder for c in by_claim} | {pod.name for pod in self.pods if pod.holds_gpus}


def holding_of(pod: Object) -> Holding:
    name, spec = "{namespace}/{name}".format_map(pod["metadata"]), pod["spec"]
    requests, is_slurmd = _requests(spec), slurm.is_slurmd(pod)
    priority = _ABOVE_ALL if is_slurmd else spec.get("priority", 0)
    use = slurm.pod_use(pod, _requests_gpus(requests) or bool(spec.get("resourceClaims")))
    return Holding(name, spec.get("nodeName", ""), priority, requests, is_slurmd, use)


async def usage_by_node(reader: ClusterReader, most_pods: int | None = None) -> dict[str, Usage]:
    """Returns each GPU node's usage. Certifications take turns, so their pods do not count."""
    nodes = {node.name for node in reader.nodes if node.has_gpus}
    usage: dict[str, Usage] = defaultdict(Usage)
    read = 0
    async for pod in reader.scan(kinds.POD, fields=PLACED):
        if most_pods is not None and (read := read + 1) > most_pods:
            raise ManyPods
        metadata, node = pod["metadata"], pod["spec"]["nodeName"]
        if node not in nodes or names.CERTIFICATION_UID in metadata.get("labels", {}):
            continue
        usage[node].add(holding_of(pod))
        if _DEVICE_PLUGIN.search(metadata["name"]) and (
            name := pod["spec"].get("runtimeClassName")
        ):
            usage[node].runtime_class = name
    lent: dict[str, set[tuple[str, str]]] = defaultdict(set)
    for claim in await allocated_claims(reader):
        lent[claim.node].update(claim.devices)
        if claim.node in nodes and not claim.is_ours:
            usage[claim.node].claims += (claim,)
    for each in reader.nodes:
        if each.devices and each.name in nodes:
            usage[each.name].lent = lent[each.name]
    return dict(usage)


async def allocated_claims(reader: ClusterReader) -> list[ResourceClaim]:
    """Returns none if they cannot be listed, which `cluster_checks` reports."""

    async def ask() -> list[ResourceClaim]:
        with suppress(Forbidden, NotFound):
            if any(node.devices for node in reader.nodes):
                found = (ResourceClaim.of(c) async for c in reader.scan(kinds.RESOURCE_CLAIM))
                return [claim async for claim in found if claim and claim.devices]
        return []

    return await reader.once("claims", ask)


def _requests_gpus(requests: dict[str, Decimal]) -> bool:
    return any(requests.get(vendor.resource) for vendor in vendors().values())


def _requests(spec: Object) -> dict[str, Decimal]:
    """Returns a pod's requests as the scheduler counts them, with init containers and sidecars."""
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
