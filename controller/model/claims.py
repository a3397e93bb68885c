"""Other people's ResourceClaims, and the pods that wait for GPUs."""

from collections.abc import Mapping
from typing import NamedTuple

from nvcre.api import names
from nvcre.api.base import Object
from nvcre.api.target import is_tolerated
from nvcre.catalog.load import vendors
from nvcre.controller.model.nodes import Node


class ResourceClaim(NamedTuple):
    name: str
    """As `namespace/name`."""
    holder: str
    """The pod that the claim is reserved for, or else the claim itself."""
    is_ours: bool
    node: str
    devices: tuple[tuple[str, str], ...]
    """The driver and name of each device that it keeps from others. An admin claim keeps none."""
    wants: str | None
    """The vendor whose GPUs it asks for, as long as it is not allocated."""

    @classmethod
    def of(cls, obj: Object) -> "ResourceClaim | None":
        """Returns None for a claim that neither holds a device nor waits for a GPU."""
        metadata, status = obj["metadata"], obj.get("status") or {}
        name = "{namespace}/{name}".format_map(metadata)
        allocation = status.get("allocation") or {}
        results = (allocation.get("devices") or {}).get("results") or ()
        held = [each for each in results if not each.get("adminAccess")]
        wants = None if allocation else _vendor_asked(obj)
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


def _vendor_asked(claim: Object) -> str | None:
    requests = ((claim.get("spec") or {}).get("devices") or {}).get("requests") or ()
    classes = {
        each.get("deviceClassName")
        for request in requests
        for each in request.get("firstAvailable") or [request.get("exactly") or {}]
        if not each.get("adminAccess")
    }
    return next((v.name for v in vendors().values() if v.dra.device_class in classes), None)


class WaitingPod(NamedTuple):
    """A pod that the scheduler has found no node for."""

    name: str
    """As `namespace/name`."""
    priority: int
    claims: tuple[str, ...]
    vendor: str | None
    """Whose GPUs it asks for. A DeviceClass can serve a request for a resource, too."""
    node_selector: Mapping[str, str]
    terms: list[Object]
    """Its required node affinity. A node must meet one of the terms, if there are any."""
    tolerations: list[Object]

    @classmethod
    def of(cls, pod: Object) -> "WaitingPod | None":
        """Returns None unless the pod is unschedulable, and has a claim or requests GPUs."""
        metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
        refused = any(c.get("reason") == "Unschedulable" for c in status.get("conditions") or ())
        refs = *(spec.get("resourceClaims") or ()), *(status.get("resourceClaimStatuses") or ())
        claims = [each["resourceClaimName"] for each in refs if each.get("resourceClaimName")]
        limits = {r for c in spec["containers"] for r in c.get("resources", {}).get("limits", ())}
        vendor = next((v.name for v in vendors().values() if v.resource in limits), None)
        if not (refused and (claims or vendor)) or "deletionTimestamp" in metadata:
            return None
        affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
        required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}
        return cls(
            "{namespace}/{name}".format_map(metadata),
            spec.get("priority", 0),
            tuple(f"{metadata['namespace']}/{claim}" for claim in claims),
            vendor,
            spec.get("nodeSelector") or {},
            required.get("nodeSelectorTerms") or [],
            spec.get("tolerations") or [],
        )

    def could_use(self, node: Node) -> bool:
        """Returns whether the pod may run on the node, and would get its GPUs through a claim."""
        fields = {"metadata.name": node.name}
        meets = (
            all(_holds(each, node.labels) for each in term.get("matchExpressions") or ())
            and all(_holds(each, fields) for each in term.get("matchFields") or ())
            for term in self.terms
        )
        return (
            (node.gpus.allocation, node.gpus.vendor.name) == ("claim", self.vendor)
            and not node.cordoned
            and all(node.labels.get(key) == value for key, value in self.node_selector.items())
            and (not self.terms or any(meets))
            and all(is_tolerated(taint, self.tolerations) for taint in node.taints)
        )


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
