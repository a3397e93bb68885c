"""Finds DCGM's host engine, and checks that it serves each node's own GPUs to this client."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from nvcre.api import kinds
from nvcre.api.base import Object
from nvcre.api.conditions import ConditionType, Reason
from nvcre.api.errors import Forbidden
from nvcre.api.reasons import ExclusionReason
from nvcre.api.records import Exclusion
from nvcre.api.text import listing
from nvcre.checks.dcgm import dcgm_of
from nvcre.controller.admission.cluster_reader import ClusterReader
from nvcre.controller.admission.preflight import Preflight

CHECK = ConditionType.DCGM_READY
_SERVICE = re.compile(r"([a-z][-a-z0-9]*)(?:\.([-a-z0-9]+)(\.svc(?:\..+)?)?)?")
_DEFAULT_PORT = 5555
_OPERATORS = "nvidia-dcgm", "nvidia-dcgm-dra"
"""The names of the GPU Operator's Service, beside its device plugin and beside its DRA driver."""
SERVICE_NAME = "kubernetes.io/service-name"
_RESPONSE_12 = 4, 2, 3
"""From this release on, dcgmi asks for a response format that earlier engines lack."""


async def find_engine(default: str, reader: ClusterReader, preflight: Preflight) -> str:
    """Returns the address of the catalog's Service in any namespace, or "" if there is none."""
    host, colon, port = default.partition(":")
    if not ((match := _SERVICE.fullmatch(host)) and match[3]):
        return default
    name, usual = match[1], match[2]

    async def namespaces(name: str) -> list[str]:
        found = [s async for s in reader.scan(kinds.SERVICE, fields=f"metadata.name={name}")]
        found.sort(key=lambda service: bool(_problem(service, int(port or _DEFAULT_PORT))))
        return [service["metadata"]["namespace"] for service in found]

    for each in dict.fromkeys((name, *_OPERATORS)) if name in _OPERATORS else [name]:
        try:
            found = await reader.once(("engine", each, port), partial(namespaces, each))
        except Forbidden:
            return default
        if each == name and usual in found:
            return default
        if found:
            return f"{each}.{found[0]}.svc{colon}{port}"
    preflight.made.add(CHECK)
    preflight.note(f"There is no Service {name}, so DCGM's engine runs in each test's own pod.")
    return ""


async def nodes_without_engine(
    address: str,
    nodes: Iterable[str],
    namespace: str,
    reader: ClusterReader,
    preflight: Preflight,
    image: str = "",
) -> dict[str, Exclusion]:
    host, _, port = address.lower().partition(":")
    with preflight.checking(CHECK, f"the Service behind dcgmHost {address}"):
        match = None if host == "localhost" else _SERVICE.fullmatch(host)
        name, where = (match[1], match[2] or namespace) if match else ("", "")
        service = await reader.get(kinds.SERVICE, name, where) if match else None
        if host == "localhost":
            preflight.note("DCGM uses an engine on the node's own address, or else starts one.")
        elif service is None and not (match and match[3]):
            message = f"Not checked: dcgmHost {address} is not a Service. It must reach the host"
            preflight.remark(CHECK, Reason.NOT_CHECKED, f"{message} engine of each pod's own node.")
        elif problem := (
            _problem(service, int(port or _DEFAULT_PORT))
            or await _version_problem(service or {}, image, reader)
        ):
            message = f"The Service {where}/{name} of dcgmHost {address} {problem}."
            preflight.refuse(CHECK, Reason.DCGM_UNAVAILABLE, message)
        else:
            served = await _served_nodes(name, where, reader)
            exclusion = Exclusion(
                reason=ExclusionReason.NO_DCGM_HOST_ENGINE,
                message=f"has no ready endpoint of the Service {where}/{name}; start its DCGM pod",
            )
            return {node: exclusion for node in nodes if node not in served}
    return {}


def _problem(service: Object | None, port: int) -> str | None:
    if service is None:
        return "does not exist. Correct dcgmHost, or remove it to have an engine found or started"
    spec = service["spec"]
    policy = "headless" if spec.get("clusterIP") == "None" else spec.get("internalTrafficPolicy")
    if policy != "Local":
        return (
            f"routes to any node ({policy or spec.get('type')}), so one node would be blamed for "
            "another's GPUs. Give it a cluster IP and internalTrafficPolicy: Local"
        )
    ports = [str(entry["port"]) for entry in spec.get("ports", [])]
    if str(port) not in ports:
        return f"has port {listing(ports)}, not {port}. Correct dcgmHost"
    return None


async def _version_problem(service: Object, image: str, reader: ClusterReader) -> str | None:
    """Compares the client's release with that of one engine pod, as a DaemonSet's are alike."""
    selector = service["spec"].get("selector") or {"app": service["metadata"]["name"]}
    labels = ",".join(f"{key}={value}" for key, value in selector.items())
    namespace = service["metadata"]["namespace"]

    async def first_engine() -> tuple[int, ...] | None:
        with suppress(Forbidden):
            async for pod in reader.scan(kinds.POD, namespace, labels=labels):
                releases = (dcgm_of(each.get("image", "")) for each in pod["spec"]["containers"])
                return next(filter(None, releases), None)
        return None

    client = dcgm_of(image)
    engine = client and await reader.once(("engine", namespace, labels), first_engine)
    if not client or not engine or engine >= (least := min(client, _RESPONSE_12)):
        return None
    has, asks, needs = (".".join(map(str, each)) for each in (engine, client, least))
    return (
        f"leads to DCGM {has}, and the test's client, {asks}, needs {needs} or newer. "
        "Upgrade the engine, or set dcgmHost: localhost to have the test start its own"
    )


async def _served_nodes(name: str, namespace: str, reader: ClusterReader) -> set[str]:
    slices = await reader.all(kinds.ENDPOINT_SLICE, namespace, f"{SERVICE_NAME}={name}")
    return {
        endpoint.get("nodeName", "")
        for item in slices
        for endpoint in item.get("endpoints") or []
        if endpoint.get("conditions", {}).get("ready", True)
    }
