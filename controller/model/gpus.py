"""What GPUs a node has, whoever made them and however pods get them."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from nvcre.api.catalog import Sharing, Vendor
from nvcre.api.recipe import Allocation
from nvcre.catalog.load import vendors
from nvcre.controller.model.slices import Device

if TYPE_CHECKING:
    from nvcre.controller.model.nodes import Node

_GKE_ACCELERATOR = "cloud.google.com/gke-accelerator"
_MOST_GPUS = 16


class Gpus(NamedTuple):
    vendor: Vendor
    present: bool = False
    """Whether the node counts as a GPU node."""
    expected: bool = False
    """Whether anything says that the machine has or had GPUs, even if it shows none now."""
    allocation: Allocation | None = None
    """How pods get them. None if neither a device plugin nor a DRA driver has offered any."""
    product: str = ""
    driver: str = ""
    memory_gib: float = 0
    installed: int = 0
    """The number of GPUs, healthy or not."""
    usable: int = 0
    """The number that the scheduler would hand out, including those that pods hold."""
    faults: tuple[str, ...] = ()
    """A clause for each GPU that is known to be out of service, with the evidence."""
    sharing: str = ""
    """Why a pod would get only parts of GPUs, and the remedy. Empty if it gets whole ones."""

    @classmethod
    def of(cls, node: "Node") -> "Gpus":
        found = [_of_vendor(node, vendor) for vendor in vendors().values()]
        return max(found, key=lambda each: (each.present, each.installed, each.expected))


def _of_vendor(node: "Node", vendor: Vendor) -> Gpus:
    labels, dra = node.labels, vendor.dra
    devices = [each for each in node.devices if each.driver == dra.driver]
    on_gke = labels.get(_GKE_ACCELERATOR, "")
    on_gke = on_gke if vendor.gke_accelerator and on_gke.startswith(vendor.gke_accelerator) else ""
    offered = [name for name in node.allocatable if vendor.has_resource(name)]
    if not (devices or on_gke or offered or any(key in labels for key in vendor.signs)):
        return Gpus(vendor)

    whole = [each for each in devices if each.matches(dra.driver, dra.attributes)]
    sharing = next(filter(None, (_sharing(node, vendor, s, devices) for s in vendor.sharing)), "")
    if any(each.is_shareable for each in whole):
        sharing = sharing or "lets several claims share a GPU; turn that off in the DRA driver"
    usable, installed = node.count(vendor.resource), node.installed(vendor.resource)
    allocation: Allocation | None = "resource" if vendor.resource in offered else None
    faults = list(_unhealthy(node, vendor))
    # A Node keeps the resource of a device plugin that was removed, with a count of 0.
    if devices and not usable:
        blocked = [(each, taint) for each in whole for taint in each.taints if taint.blocks]
        faults += (each.describe(taint) for each, taint in blocked)
        allocation, installed = "claim", len(whole)
        usable = len(whole) - len({each.name for each, _ in blocked})

    said = [labels[key] for key in vendor.present_labels if labels.get(key)]
    shown = bool(on_gke or devices) or any(map(node.count, offered))
    first = next(iter(whole or (d for d in devices if d.get("type") != "vfio")), Device("", ""))
    drivers = (labels.get(key) or dict(node.annotations).get(key) for key in vendor.driver_labels)
    return Gpus(
        vendor,
        present="true" in said if said else shown,
        expected=True,
        allocation=allocation,
        product=vendor.device_ids.get(labels.get(vendor.device_id_label, ""))
        or _as_product(labels.get(vendor.product_label, ""))
        or on_gke.replace("-tesla-", "-").upper()
        or _as_product(first.get("productName")),
        driver=next(filter(None, drivers), first.get("driverVersion")),
        memory_gib=_gibibytes(labels.get(vendor.memory_label, "")) or first.memory_gib,
        installed=max(installed, node.number(vendor.count_label)),
        usable=usable,
        faults=tuple(faults),
        sharing=sharing,
    )


def _sharing(node: "Node", vendor: Vendor, sign: Sharing, devices: list[Device]) -> str:
    for key, pattern in sign.labels.items():
        if key in node.labels and re.fullmatch(pattern, node.labels[key]):
            return sign.message.replace("{value}", node.labels[key])
    # Where a label should give the number of GPUs and is missing, any number may be right.
    most = sign.more_than if not vendor.count_label or vendor.count_label in node.labels else None
    is_shared = (
        any(name.startswith(sign.resources) and node.count(name) for name in node.allocatable)
        or any(each.get("type") in sign.device_types and not each.overlaps for each in devices)
        or (most and node.count(vendor.resource) > max(node.number(vendor.count_label), most))
    )
    return sign.message if is_shared else ""


def _unhealthy(node: "Node", vendor: Vendor) -> Iterator[str]:
    for index in range(_MOST_GPUS if vendor.unhealthy_label else 0):
        key = vendor.unhealthy_label.replace("{index}", str(index))
        if node.labels.get(key) == "unhealthy":
            yield f"GPU {index} is unhealthy, by the label {key}"


def _as_product(name: str) -> str:
    """Returns a GPU's name with hyphens between its words, as GPU Feature Discovery writes it."""
    return "-".join(re.sub(r"[^-\w. ]", "", name).replace("_", " ").split())


def _gibibytes(label: str) -> float:
    """Reads a label's memory, which is in GiB if it ends in G, and otherwise in MiB."""
    match = re.fullmatch(r"([0-9]{1,9})(G?)", label)
    return int(match[1]) / (1 if match[2] else 1024) if match else 0
