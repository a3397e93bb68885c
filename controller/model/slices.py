"""The devices that DRA drivers publish for a node in ResourceSlices."""

import json
from collections.abc import Iterable, Mapping
from functools import lru_cache
from sys import intern
from typing import NamedTuple, TypeVar

from nvcre.api.base import Object
from nvcre.api.quantities import quantity

_T = TypeVar("_T")
Pairs = tuple[tuple[str, str], ...]

TOPOLOGY = ["oke.dra.net/localBlockId", "oke.dra.net/networkBlockId", "oke.dra.net/hpcIslandId"]
"""The attributes that name a NIC's switches, the nearest first. They count as a node's labels."""
PCI_ADDRESS = "resource.kubernetes.io/pciBusID"
ATTRIBUTES = {
    *("type", "productName", "driverVersion", PCI_ADDRESS),
    *("rdma", "ifName", "pciDevice", "pciVendor", "encapsulation"),
    "dra.vpc.amazonaws.com/deviceType",
}
"""The attributes that are kept, without the driver's own domain. Like machines agree on them."""
_OF_LINK = "rdma", "ifName", "encapsulation"


class Taint(NamedTuple):
    key: str
    value: str
    effect: str

    def __str__(self) -> str:
        return f"{self.key}{f'={self.value}' if self.value else ''}:{self.effect}"

    @property
    def blocks(self) -> bool:
        return self.effect in ("NoSchedule", "NoExecute")


class Device(NamedTuple):
    driver: str
    name: str
    attributes: Pairs = ()
    taints: tuple[Taint, ...] = ()
    memory_gib: float = 0
    is_shareable: bool = False
    """Whether several claims may have the device at once."""
    overlaps: bool = False
    """Whether it is one of several ways to hand out the same hardware, as with dynamic MIG."""

    def get(self, attribute: str) -> str:
        return next((value for name, value in self.attributes if name == attribute), "")

    def matches(self, driver: str | None, wanted: Mapping[str, str] | None) -> bool:
        """Returns whether it has these attributes. A value that ends in `*` is a prefix."""
        return self.driver == driver and all(
            self.get(name).startswith(value[:-1]) if value[-1:] == "*" else self.get(name) == value
            for name, value in (wanted or {}).items()
        )

    def may_match(self, driver: str | None, wanted: Mapping[str, str] | None) -> bool:
        """As `matches`, for a NIC that may be in a pod. DRANET cannot see its link from there."""
        if self.get("ifName") or not self.get("pciDevice"):
            return self.matches(driver, wanted)
        return self.matches(driver, {k: v for k, v in (wanted or {}).items() if k not in _OF_LINK})

    @property
    def identity(self) -> str:
        address = f", PCI address {self.get(PCI_ADDRESS)}" if self.get(PCI_ADDRESS) else ""
        return f"{self.name} of {self.driver}{address}"

    def describe(self, taint: Taint) -> str:
        address = f" ({self.get(PCI_ADDRESS)})" if self.get(PCI_ADDRESS) else ""
        xid = f", for Xid {taint.value}" if taint.key.endswith("/xid") and taint.value else ""
        return f"{self.name}{address} has the taint {taint}{xid}"


class Slice(NamedTuple):
    name: str
    node: str
    driver: str
    pool: str
    generation: int
    devices: tuple[Device, ...]
    topology: Pairs

    @classmethod
    def of(cls, obj: Object) -> "Slice | None":
        """Returns None for a slice that belongs to no single node."""
        spec = obj["spec"]
        if not spec.get("nodeName"):
            return None
        driver, devices, topology = intern(spec["driver"]), [], dict[str, str]()
        for device in spec.get("devices") or ():
            attributes = {
                name: value if isinstance(value, str) else json.dumps(value)
                for full, typed in (device.get("attributes") or {}).items()
                if (name := kept_name(driver, full))
                for value in typed.values()
            }
            topology = {
                key: attributes.pop(key) for key in TOPOLOGY if key in attributes
            } | topology
            # DRANET also lists every ordinary interface, under names that differ between nodes.
            if attributes.get("rdma") != "false" or "ifName" not in attributes:
                devices.append(_device(driver, device, attributes))
        return cls(
            obj["metadata"]["name"],
            intern(spec["nodeName"]),
            driver,
            intern(spec["pool"]["name"]),
            spec["pool"].get("generation", 0),
            shared(tuple(devices)),
            shared(tuple(topology.items())),
        )


def kept_name(driver: str, attribute: str) -> str | None:
    """Returns the name under which an attribute is kept, or None if nvcre does not read it."""
    name = attribute.removeprefix(f"{driver}/")
    return intern(name) if name in ATTRIBUTES or name in TOPOLOGY else None


def current(slices: Iterable[Slice]) -> list[Slice]:
    """Returns the newest generation of each pool, as the scheduler ignores the others."""
    found = sorted(slices, key=lambda each: (each.generation, each.name))
    newest = {(each.driver, each.pool): each.generation for each in found}
    return [each for each in found if each.generation == newest[each.driver, each.pool]]


def _device(driver: str, device: Object, attributes: dict[str, str]) -> Device:
    memory = (device.get("capacity") or {}).get("memory", {}).get("value", "0")
    taints = device.get("taints") or ()
    return shared(
        Device(
            driver,
            intern(device.get("name", "")),
            shared(tuple(sorted((name, intern(value)) for name, value in attributes.items()))),
            tuple(Taint(each["key"], each.get("value", ""), each["effect"]) for each in taints),
            float(quantity(memory)) / 2**30,
            bool(device.get("allowMultipleAllocations")),
            bool(device.get("consumesCounters")),
        )
    )


@lru_cache(maxsize=1024, typed=True)
def _first_seen(value: object) -> object:
    return value


def shared(value: _T) -> _T:
    """Returns an equal value that was seen earlier, so that like nodes keep only one copy."""
    return _first_seen(value)  # type: ignore[return-value]
