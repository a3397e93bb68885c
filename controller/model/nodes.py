"""The few fields of a Node that nvcre uses."""

from collections.abc import Iterable
from dataclasses import dataclass
from sys import intern

from nvcre.api import names
from nvcre.api.base import Object
from nvcre.api.quantities import quantity


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    uid: str
    labels: dict[str, str]
    allocatable: dict[str, str]
    taints: tuple[Object, ...] = ()
    annotations: tuple[tuple[str, str], ...] = ()
    """Only GKE's account of the NICs."""
    provider_id: str = ""
    system_uuid: str = ""
    cordoned: bool = False
    not_ready: str | None = None
    """Since when and why; None for a Ready node."""

    @classmethod
    def of(cls, node: Object) -> "Node":
        metadata, spec, status = node["metadata"], node.get("spec", {}), node.get("status", {})
        return cls(
            name=metadata["name"],
            uid=metadata.get("uid", ""),
            labels=_shared(metadata.get("labels", {})),
            allocatable=_shared(status.get("allocatable", {})),
            taints=tuple(spec.get("taints", ())),
            annotations=tuple(
                item
                for item in metadata.get("annotations", {}).items()
                if item[0].startswith("networking.gke.io/")
            ),
            provider_id=spec.get("providerID", ""),
            system_uuid=status.get("nodeInfo", {}).get("systemUUID", ""),
            cordoned=spec.get("unschedulable", False),
            not_ready=_not_ready(status.get("conditions", [])),
        )

    @property
    def has_gpus(self) -> bool:
        return self.labels.get(names.GPU_PRESENT) == "true"

    def count(self, resource: str) -> int:
        """How many of a device it offers."""
        return int(quantity(self.allocatable.get(resource, "0")))


def _shared(mapping: dict[str, str]) -> dict[str, str]:
    """Thousands of nodes repeat the same hundred labels, so each string is kept once."""
    return {intern(key): intern(value) for key, value in mapping.items()}


def _not_ready(conditions: Iterable[Object]) -> str | None:
    ready = next((condition for condition in conditions if condition["type"] == "Ready"), None)
    if ready is None:
        return "NotReady: its kubelet has never reported"
    if ready["status"] == "True":
        return None
    since = f" since {ready['lastTransitionTime']}" if ready.get("lastTransitionTime") else ""
    return f"NotReady{since}" + (f": {ready['message']}" if ready.get("message") else "")
