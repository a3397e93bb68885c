"""The few fields of a Node that nvcre uses."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from sys import intern

from nvcre.api.base import Object
from nvcre.api.quantities import quantity
from nvcre.api.text import clip
from nvcre.controller.model import slices, slurm
from nvcre.controller.model.gpus import Gpus
from nvcre.controller.model.labels import Labels

HARDWARE_READY = "AcceleratedHardwareReady"
"""The condition in which EKS's node monitoring agent reports the GPUs' errors."""
_GKE_DRIVER = "cloud.google.com/cuda.driver-version.full"
ANNOTATIONS = "networking.gke.io/north-interfaces", "networking.gke.io/nic-info", _GKE_DRIVER


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    uid: str
    labels: Mapping[str, str]
    allocatable: dict[str, str]
    taints: tuple[Object, ...] = ()
    annotations: tuple[tuple[str, str], ...] = ()
    """Only GKE's annotations about the NICs and the driver."""
    provider_id: str = ""
    system_uuid: str = ""
    cordoned: bool = False
    not_ready: str | None = None
    """Since when the node has not been Ready, and why. None for a Ready node."""
    capacity: tuple[tuple[str, str], ...] = ()
    """Only the resources that have unhealthy devices, where capacity exceeds allocatable."""
    images: tuple[str, ...] = ()
    """The node's largest images, as its kubelet lists them. It may list none."""
    image_sizes: tuple[int, ...] = ()
    """The bytes of each of `images`."""
    deleting: bool = False
    slurm_use: str | None = None
    """How Slurm uses the node's GPUs, where the Node itself says so."""
    hardware_fault: str | None = None
    """The message of the condition `HARDWARE_READY`, if that is False."""
    devices: tuple[slices.Device, ...] = ()
    """What DRA drivers publish for the node. `with_slices` adds them."""
    gpus: Gpus = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "gpus", slices.shared(Gpus.of(self)))

    @classmethod
    def of(cls, node: Object) -> "Node":
        metadata, spec, status = node["metadata"], node.get("spec", {}), node.get("status", {})
        allocatable = _shared_mapping(*status.get("allocatable", {}).items())
        sizes = {
            name: each.get("sizeBytes", 0)
            for each in status.get("images") or ()
            for name in each.get("names") or ()
        }
        images = sorted(sizes)
        return cls(
            name=intern(metadata["name"]),
            uid=metadata.get("uid", ""),
            labels=Labels(metadata.get("labels", {})),
            allocatable=allocatable,
            taints=tuple(_shared_mapping(*taint.items()) for taint in spec.get("taints", ())),
            annotations=tuple(
                item for item in metadata.get("annotations", {}).items() if item[0] in ANNOTATIONS
            ),
            provider_id=spec.get("providerID", ""),
            system_uuid=status.get("nodeInfo", {}).get("systemUUID", ""),
            cordoned=spec.get("unschedulable", False),
            not_ready=_not_ready(status.get("conditions", [])),
            capacity=tuple(
                (name, amount)
                for name, amount in status.get("capacity", {}).items()
                if "/" in name and amount != allocatable.get(name)
            ),
            images=slices.shared(tuple(map(intern, images))),
            image_sizes=slices.shared(tuple(map(sizes.__getitem__, images))),
            deleting="deletionTimestamp" in metadata,
            slurm_use=slurm.node_use(node),
            hardware_fault=_hardware_fault(status.get("conditions", [])),
        )

    def with_slices(self, published: Iterable[slices.Slice]) -> "Node":
        """Returns the node with the devices of these slices, and their topology as labels."""
        found = slices.current(published)
        if not (found or self.devices):
            return self
        devices = slices.shared(tuple(device for each in found for device in each.devices))
        topology = {key: value for each in found for key, value in each.topology}
        labels = Labels({**self.labels, **topology}) if topology else self.labels
        return replace(self, devices=devices, labels=labels)

    @property
    def has_gpus(self) -> bool:
        return self.gpus.present

    @property
    def product(self) -> str:
        return self.gpus.product

    @property
    def driver(self) -> str:
        return self.gpus.driver

    def devices_like(
        self,
        driver: str | None,
        attributes: Mapping[str, str] | None,
        lent: Collection[tuple[str, str]] | None,
    ) -> list[slices.Device]:
        """Returns the matching devices. `lent` are those in pods, or None if any may be in one."""
        return [
            each
            for each in self.devices
            if each.matches(driver, attributes)
            or (
                (lent is None or (driver, each.name) in lent) and each.may_match(driver, attributes)
            )
        ]

    def lacks(self, image: str) -> bool:
        return self._position(image) is None

    def image_bytes(self, image: str) -> int:
        """Returns the size that the node lists for an image, or 0."""
        at = self._position(image)
        return self.image_sizes[at] if at is not None and self.image_sizes else 0

    def _position(self, image: str) -> int | None:
        """A node lists each of its images with the registry, and by tag or by digest."""
        tagged = image if ":" in image.rpartition("/")[2] else f"{image}:latest"
        end = image.partition("@")[2] or f"/{tagged}"
        found = (at for at, name in enumerate(self.images) if name == tagged or name.endswith(end))
        return next(found, None)

    def number(self, label: str) -> int:
        """Returns a label's value as a number, or 0 if it is missing or not a number."""
        value = self.labels.get(label, "")
        return int(value) if value.isdecimal() and len(value) < 10 else 0

    def installed(self, resource: str) -> int:
        """Returns how many of a device the node has, healthy or not."""
        capacity = next((amount for name, amount in self.capacity if name == resource), "0")
        return max(self.count(resource), int(quantity(capacity)))

    def count(self, resource: str) -> int:
        """Returns how many of a device are allocatable."""
        return int(quantity(self.allocatable.get(resource, "0")))


@lru_cache(maxsize=256)
def _shared_mapping(*items: tuple[str, str]) -> dict[str, str]:
    """Returns one mapping that all nodes with these items share. Do not change it."""
    return {intern(key): intern(value) for key, value in items}


def _hardware_fault(conditions: Iterable[Object]) -> str | None:
    for each in conditions:
        if (each["type"], each["status"]) == (HARDWARE_READY, "False"):
            return clip(" ".join(each.get("message", "").split()).rstrip("."), 200)
    return None


def _not_ready(conditions: Iterable[Object]) -> str | None:
    ready = next((condition for condition in conditions if condition["type"] == "Ready"), None)
    if ready is None:
        return "NotReady: its kubelet has never reported"
    if ready["status"] == "True":
        return None
    since = f" since {ready['lastTransitionTime']}" if ready.get("lastTransitionTime") else ""
    return f"NotReady{since}" + (f": {ready['message']}" if ready.get("message") else "")
