"""Other people's ResourceClaims, and the pods that wait for GPUs."""

import re
from collections import defaultdict
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from nvcre.api import names
from nvcre.api.base import Object
from nvcre.api.quantities import quantity
from nvcre.api.target import is_tolerated
from nvcre.catalog.load import vendors
from nvcre.controller.model.nodes import Node
from nvcre.controller.model.slices import Device


class GpuRequest(NamedTuple):
    vendor: str
    number: int | None
    """None for all of a node's GPUs."""
    selectors: tuple[str, ...] = ()
    """The CEL expressions that each GPU must meet."""


class ResourceClaim(NamedTuple):
    name: str
    """As `namespace/name`."""
    holder: str
    """The pod that the claim is reserved for, or else the claim itself."""
    is_ours: bool
    node: str
    devices: tuple[tuple[str, str], ...]
    """The driver and name of each device that it keeps from others. An admin claim keeps none."""
    wants: tuple[GpuRequest, ...]
    """The GPUs that it asks for, as long as it is not allocated."""

    @classmethod
    def of(cls, obj: Object) -> "ResourceClaim | None":
        """Returns None for a claim that neither holds a device nor waits for a GPU."""
        metadata, status = obj["metadata"], obj.get("status") or {}
        name = "{namespace}/{name}".format_map(metadata)
        allocation = status.get("allocation") or {}
        results = (allocation.get("devices") or {}).get("results") or ()
        held = [each for each in results if not each.get("adminAccess")]
        wants = () if allocation else _gpus_asked(obj)
        if not (held or wants):
            return None
        pods = (e["name"] for e in status.get("reservedFor") or () if e["resource"] == "pods")
        pod = min(pods, default=None)
        return cls(
            name,
            f"{metadata['namespace']}/{pod}" if pod else f"the ResourceClaim {name}",
            names.CERTIFICATION_UID in (metadata.get("labels") or {}),
            (_node_of(allocation) or held[0]["pool"]) if held else "",
            tuple((each["driver"], each["device"]) for each in held),
            wants,
        )


def _node_of(allocation: Object) -> str | None:
    """Returns the node to which the scheduler tied an allocation of a node's own devices."""
    for term in (allocation.get("nodeSelector") or {}).get("nodeSelectorTerms") or ():
        for each in term.get("matchFields") or ():
            return next(iter(each.get("values") or ()), None)
    return None


def _gpus_asked(claim: Object) -> tuple[GpuRequest, ...]:
    """Returns the claim's requests for GPUs. Of several alternatives, the last one counts."""
    requests = ((claim.get("spec") or {}).get("devices") or {}).get("requests") or ()
    return tuple(
        GpuRequest(
            vendor.name,
            None if each.get("allocationMode") == "All" else each.get("count", 1),
            tuple(selector["cel"]["expression"] for selector in each.get("selectors") or ()),
        )
        for request in requests
        for each in (request.get("firstAvailable") or [request.get("exactly") or {}])[-1:]
        for vendor in vendors().values()
        if each.get("deviceClassName") == vendor.dra.device_class and not each.get("adminAccess")
    )


class WaitingPod(NamedTuple):
    """A pod that the scheduler has found no node for."""

    name: str
    """As `namespace/name`."""
    uid: str
    priority: int
    claims: tuple[str, ...]
    gpus: tuple[GpuRequest, ...]
    """A request for a GPU resource counts too, as a DeviceClass can serve one."""
    requests: Mapping[str, Decimal]
    """Its other resources."""
    node_selector: Mapping[str, str]
    terms: list[Object]
    """Its required node affinity. A node must meet one of the terms, if there are any."""
    tolerations: list[Object]

    @classmethod
    def of(cls, pod: Object) -> "WaitingPod | None":
        """Returns None unless the pod is unschedulable, may preempt, and may need GPUs."""
        metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
        refused = any(c.get("reason") == "Unschedulable" for c in status.get("conditions") or ())
        refs = *(spec.get("resourceClaims") or ()), *(status.get("resourceClaimStatuses") or ())
        claims = [each["resourceClaimName"] for each in refs if each.get("resourceClaimName")]
        requests = defaultdict[str, Decimal](Decimal)
        for container in spec["containers"] if refused else ():
            for name, amount in container.get("resources", {}).get("requests", {}).items():
                requests[name] += quantity(amount)
        asked = ((v.name, int(requests.pop(v.resource, 0))) for v in vendors().values())
        gpus = tuple(GpuRequest(*each) for each in asked if each[1])
        if not (refused and (claims or gpus)) or "deletionTimestamp" in metadata:
            return None
        # A nominated node is one that the scheduler itself is freeing.
        if spec.get("preemptionPolicy") == "Never" or status.get("nominatedNodeName"):
            return None
        affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
        required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}
        return cls(
            "{namespace}/{name}".format_map(metadata),
            metadata["uid"],
            spec.get("priority", 0),
            tuple(f"{metadata['namespace']}/{claim}" for claim in claims),
            gpus,
            requests,
            spec.get("nodeSelector") or {},
            required.get("nodeSelectorTerms") or [],
            spec.get("tolerations") or [],
        )

    def could_use(self, node: Node) -> bool:
        """Returns whether the pod may run on the node, and would get devices through a claim."""
        fields = {"metadata.name": node.name}
        meets = (
            all(_holds(each, node.labels) for each in term.get("matchExpressions") or ())
            and all(_holds(each, fields) for each in term.get("matchFields") or ())
            for term in self.terms
        )
        return (
            (node.gpus.allocation == "claim" or bool(self.claims))
            and not (node.cordoned or node.not_ready)
            and all(node.labels.get(key) == value for key, value in self.node_selector.items())
            and (not self.terms or any(meets))
            and all(is_tolerated(taint, self.tolerations) for taint in node.taints)
            and all(n <= quantity(node.allocatable.get(r, "0")) for r, n in self.requests.items())
            and all(_offers(node, each) for each in self.gpus)
        )

    def gpus_on(self, node: Node) -> int:
        """Returns how many of the node's GPUs the pod would take."""
        return sum(each.number or node.gpus.usable for each in self.gpus)


def _offers(node: Node, request: GpuRequest) -> bool:
    dra = node.gpus.vendor.dra
    gpus = (each for each in node.devices if each.matches(dra.driver, dra.attributes))
    return request.vendor == node.gpus.vendor.name and (
        not request.selectors
        or any(all(_may_meet(gpu, each) for each in request.selectors) for gpu in gpus)
    )


@lru_cache(maxsize=1024)
def _may_meet(device: Device, selector: str) -> bool:
    """Returns False only if the attributes that nvcre keeps are enough to rule the device out."""
    from cel_expr_python import cel  # Imported late, as it takes 24 MiB of memory.
    from cel_expr_python.ext.ext_strings import ExtStrings

    if re.search(r"\bhas\(|\bin\b", selector):  # It may ask for an attribute that is not kept.
        return True
    texts = {name: device.get(name) for name in ("type", "productName")}
    known = {"driver": device.driver, "attributes": {device.driver: texts}}
    environment = cel.NewEnv(variables={"device": cel.Type.DYN}, extensions=[ExtStrings()])
    try:
        return environment.compile(selector).eval(data={"device": known}).value() is not False
    except RuntimeError:  # It uses one of Kubernetes' own functions.
        return True


def _holds(requirement: Object, labels: Mapping[str, str]) -> bool:
    value, values = labels.get(requirement["key"]), list(requirement.get("values") or ())
    match str(requirement["operator"]):
        case "In" | "NotIn" as operator:
            return (value in values) == (operator == "In")
        case "Exists" | "DoesNotExist" as operator:
            return (value is not None) == (operator == "Exists")
        case operator:
            try:
                difference = int(value or "") - int(values[0])
            except ValueError:
                return False
            return difference > 0 if operator == "Gt" else difference < 0
