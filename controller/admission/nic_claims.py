"""Finds the fabric's NICs among the nodes' DRA devices, and the class to claim them from."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from nvcre.api import kinds
from nvcre.api.base import Object
from nvcre.api.catalog import Devices
from nvcre.api.errors import Forbidden, NotFound
from nvcre.api.recipe import Claim
from nvcre.controller.admission.cluster_reader import ClusterReader
from nvcre.controller.admission.offers import nics_as_built, usual
from nvcre.controller.admission.usage import allocated_claims
from nvcre.controller.model.nodes import Node
from nvcre.controller.model.slices import Device, kept_name
from nvcre.judge.path import on_board

_MOST_DEVICES = 32
"""The API's limit for one claim."""
_ALIKE = "pciDevice", "encapsulation"
"""A fabric's NICs agree on these attributes. Those for storage or the front end often differ."""
_TEXT = r"""["']([^"'\\]*)["']"""
_ATTRIBUTE = rf"device\.attributes\[{_TEXT}\](?:\.(\w+)|\[{_TEXT}\])"
_DRIVER = re.compile(rf"device\.driver\s*==\s*{_TEXT}")
_EQUALS = re.compile(rf"{_ATTRIBUTE}(?:\s*==\s*(?:{_TEXT}|(true|false)))?")
_STARTS = re.compile(rf"{_ATTRIBUTE}\.startsWith\({_TEXT}\)()")
_GUARD = re.compile(rf"has\({_ATTRIBUTE}\)|{_TEXT}\s+in\s+device\.attributes(\[{_TEXT}\])?")


class Found(NamedTuple):
    devices: Devices
    per_node: int
    """How many a healthy node has."""
    others: int
    """How many further RDMA devices of another kind it has."""
    samples: frozenset[Device]


async def find(wanted: Devices, nodes: Sequence[Node], reader: ClusterReader) -> Found | None:
    """Returns the commonest kind of the wanted devices, or None if no node has any."""
    lent: dict[str, set[tuple[str, str]]] = defaultdict(set)
    for claim in await allocated_claims(reader):
        lent[claim.node].update(claim.devices)

    def of(node: Node, kind: Devices) -> list[Device]:
        return node.devices_like(kind.driver, kind.attributes, lent.get(node.name, ()))

    every = [device for node in nodes for device in of(node, wanted)]
    if not every:
        return None
    attributes = dict(wanted.attributes)
    for name in () if wanted.device_class else _ALIKE:
        values = Counter(filter(None, (device.get(name) for device in every)))
        if len(values) > 1:
            attributes[name] = values.most_common(1)[0][0]
            every = [device for device in every if device.get(name) == attributes[name]]
    chosen = wanted.model_copy(update={"attributes": attributes})
    # A node that is retested alone is still expected to have what like machines have.
    machines = set(map(_machine, nodes))
    peers = [node for node in reader.nodes if node.devices and _machine(node) in machines]
    number, total = (usual(len(of(node, kind)) for node in peers) for kind in (chosen, wanted))
    others = total - number
    if any(on_board(node.product) for node in peers):
        number = nics_as_built(number, max(node.gpus.installed for node in peers))
    return Found(chosen, number, others, frozenset(every))


async def claim_of(found: Found, asked: int | None, reader: ClusterReader) -> Claim | None:
    """Returns None if no DeviceClass covers the devices. Raises Forbidden."""
    devices = found.devices
    name = devices.device_class
    if name is None:
        covering = (
            (-len(selected.attributes), str(selected.device_class))
            for selected in await classes(reader)
            if all(each.may_match(selected.driver, selected.attributes) for each in found.samples)
        )
        name = min(covering, default=(0, None))[1]
    if name is None:
        return None
    return Claim(
        device_class=name,
        count=min(asked or found.per_node, _MOST_DEVICES),
        driver=devices.driver,
        attributes=devices.attributes or None,
    )


async def classes(reader: ClusterReader) -> list[Devices]:
    """Returns what each DeviceClass selects, if nvcre can read its selectors. Raises Forbidden."""
    try:
        return list(filter(None, map(_selected, await reader.all(kinds.DEVICE_CLASS))))
    except NotFound:
        return []


async def installed_drivers(reader: ClusterReader) -> set[str]:
    """Returns the DRA drivers that a DeviceClass names, whether or not they publish a device."""
    with suppress(Forbidden):
        return {each.driver for each in await classes(reader)}
    return set()


def _machine(node: Node) -> tuple[str, str | None]:
    return node.product, node.labels.get("node.kubernetes.io/instance-type")


def _selected(device_class: Object) -> Devices | None:
    """Reads selectors that only join comparisons with `&&`, as the drivers' own classes do."""
    selectors = (device_class.get("spec") or {}).get("selectors") or ()
    expressions = ((each.get("cel") or {}).get("expression", "") for each in selectors)
    terms = [term.strip() for expression in expressions for term in expression.split("&&")]
    drivers = {match[1] for term in terms if (match := _DRIVER.fullmatch(term))}
    if len(drivers) != 1:
        return None
    driver = drivers.pop()
    rest = (term for term in terms if not (_DRIVER.fullmatch(term) or _GUARD.fullmatch(term)))
    if (attributes := _attributes(driver, rest)) is None:
        return None
    name = device_class["metadata"]["name"]
    return Devices.model_construct(driver=driver, device_class=name, attributes=attributes)


def _attributes(driver: str, terms: Iterable[str]) -> dict[str, str] | None:
    attributes = {}
    for term in terms:
        if not (match := _EQUALS.fullmatch(term) or _STARTS.fullmatch(term)):
            return None
        domain, field, key, text, flag = match.groups()
        if not (name := kept_name(driver, f"{domain}/{field or key}")):
            return None
        attributes[name] = f"{text}*" if match.re is _STARTS else text or flag or "true"
    return attributes
