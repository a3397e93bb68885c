"""Reads from the nodes what a recipe asks about their network: fabric, NICs, GKE's networks."""

import json
import re
from collections.abc import Collection, Sequence

from nvcre.api import kinds
from nvcre.api.conditions import ConditionType, Reason
from nvcre.api.errors import Forbidden
from nvcre.api.text import listing
from nvcre.catalog.recipe import Recipe, Site
from nvcre.controller.admission.findings import Findings
from nvcre.controller.admission.survey import Survey
from nvcre.controller.admission.targets import dra_devices
from nvcre.controller.model.nodes import Node

CHECK = ConditionType.NETWORK_READY
_EFA = "vpc.amazonaws.com/efa"
_MELLANOX = "nvidia.com/mlnxnics"
_GKE_NETWORK = "networking.gke.io.networks/"
_GKE_NETWORKS = 8
_TCPXO_IMAGE = re.compile(r"/nccl-plugin-gpudirecttcpx-dev:(v\d+\.\d+\.\d+)")


def accept_fabric(
    asked: str | None, accepted: Sequence[str], site: Site, findings: Findings
) -> bool:
    if not asked or not accepted or asked in accepted:
        return True
    message = f"spec.fabric is {asked}, and {site.architecture} on {site.platform} offers"
    findings.refuse(
        CHECK, Reason.FABRIC_VALIDATION_FAILED, f"{message} {listing(accepted)}. Use that, or none."
    )
    return False


async def detect_fabric(
    asked: str | None,
    accepted: Sequence[str],
    nodes: Sequence[Node],
    survey: Survey,
    findings: Findings,
) -> str | None:
    """Only EFA, and RoCE where it is EFA's alternative, show on a node."""
    shown = {"efa": {node.name for node in nodes if node.count(_EFA)}}
    if asked != "efa" and {"efa", "roce"} <= set(accepted):
        try:
            shown["roce"] = await _roce_nodes(nodes, survey)
        except Forbidden as error:
            message = f"ResourceSlices cannot be listed, so RoCE devices cannot be seen: {error}."
            if asked and not survey.preview:
                findings.refuse(CHECK, Reason.FABRIC_VALIDATION_FAILED, f"{message} Allow it.")
            else:
                findings.note(message, "FabricDetection")

    if asked in shown and (lacking := {node.name for node in nodes} - shown[asked]):
        sign = f"allocatable {_EFA}" if asked == "efa" else "RoCE device in a ResourceSlice"
        message = f"spec.fabric is {asked}, and there is no {sign} on {listing(lacking)}."
        advice = "Install its driver there, or correct spec.fabric."
        findings.refuse(CHECK, Reason.FABRIC_VALIDATION_FAILED, f"{message} {advice}")
    if asked or "roce" not in shown:
        return asked or next(iter(accepted), None)

    present = [fabric for fabric, names in shown.items() if names]
    if len(present) == 1 and len(shown[present[0]]) == len(nodes):
        return present[0]
    if present:
        counts = listing(f"{fabric} on {len(names)}" for fabric, names in shown.items())
        message = f"Of {len(nodes)} nodes, found {counts}. Using {accepted[0]}; set spec.fabric."
        findings.note(message, "FabricDetection")
    return accepted[0]


async def _roce_nodes(nodes: Sequence[Node], survey: Survey) -> set[str]:
    devices = await dra_devices(survey, "dra.networking.k8s.aws")
    return {
        node.name
        for node in nodes
        for device in devices.get(node.name, ())
        if device.get("dra.vpc.amazonaws.com/deviceType") == "roce"
    }


async def answer(
    recipe: Recipe, site: Site, nodes: Sequence[Node], survey: Survey, findings: Findings
) -> Site:
    """The site, with what the recipe asked about filled in as far as it can be found."""
    found: dict[str, object] = {}
    if "nic_resource" in recipe.asks:
        found["nic_resource"] = _nic_resource(recipe, nodes, findings)
    if "efa_devices" in recipe.asks:
        found["efa_devices"] = min(filter(None, (node.count(_EFA) for node in nodes)), default=1)
    if "gke_networks" in recipe.asks:
        found["gke_networks"] = _gke_networks(nodes, findings)
    if "tcpxo_plugin" in recipe.asks:
        found["tcpxo_plugin"] = await _tcpxo_plugin(nodes, survey, findings)
    return site.model_copy(update=found)


def _nic_resource(recipe: Recipe, nodes: Sequence[Node], findings: Findings) -> str | None:
    needed = max(recipe.nics_per_node, 1)
    offered = {resource for node in nodes for resource in node.allocatable}
    counts = {
        resource: sorted(node.count(resource) for node in nodes)
        for resource in sorted(offered)
        if resource.startswith("rdma/") or resource == _MELLANOX
    }
    typical = {resource: each[(len(each) - 1) // 2] for resource, each in counts.items()}
    # One that most nodes have will do, so that a node with a dead NIC is left out by name.
    enough = [r for r, each in counts.items() if each[0] >= needed] or [
        r for r in counts if typical[r] >= needed
    ]
    if len(enough) == 1:
        findings.note(f"Detected the NIC resource {enough[0]}.")
        return enough[0]

    if enough:
        problem = f"The nodes offer several NIC resources: {listing(enough)}. Choose one"
        paste = f"nicResourceName: {enough[0]}"
    elif any(typical.values()):
        best = max(typical, key=lambda resource: typical[resource])
        found = listing(f"{resource}: {number}" for resource, number in typical.items())
        problem = f"Each node needs {needed} NICs, and they offer {found}. Ask for what they have"
        paste = f"nicResourceName: {best}\n  mlnxPerNode: {typical[best]}"
    else:
        short = listing(
            f"{node.name} ({resource}: 0)"
            for node in nodes
            for resource in counts
            if not node.count(resource)
        )
        problem = (
            f"Each node needs {needed} of an rdma/* resource or of {_MELLANOX}, and there is none "
            f"on {short or 'any node'}. Install the NICs' device plugin, or name its resource"
        )
        paste = "nicResourceName: example.com/your-nic"
    findings.refuse(
        CHECK,
        Reason.NIC_RESOURCE_UNAVAILABLE,
        f"{problem}:\nspec:\n  {paste}\nTo do without a device plugin, set rdmaDeviceAccess: "
        "hostPath; to certify without RDMA, set mlnxPerNode: 0.",
        recipe.category,
    )
    return None


def _gke_networks(nodes: Sequence[Node], findings: Findings) -> list[str] | None:
    common = [
        resource.removeprefix(_GKE_NETWORK)
        for resource in sorted(nodes[0].allocatable)
        if resource.startswith(_GKE_NETWORK)
        and not resource.endswith((".IP", "/default"))
        and all(node.count(resource) for node in nodes)
    ]
    if len(common) != _GKE_NETWORKS:
        message = f"TCPXO needs {_GKE_NETWORKS} GKE networks on every node, and they share"
        message += f" {listing(common) or 'none'}. Using gpu-nic0 to gpu-nic7."
        findings.note(message, "GKENetworkDetection", warning=True)
        return None
    first, *others = {_by_host_nic(node, common) for node in nodes}
    return list(first) if first and not others else common


def _by_host_nic(node: Node, networks: Collection[str]) -> tuple[str, ...] | None:
    annotations = dict(node.annotations)
    try:
        interfaces = json.loads(annotations["networking.gke.io/north-interfaces"])
        nics = json.loads(annotations["networking.gke.io/nic-info"])
        address = {entry["network"]: entry["ipAddress"] for entry in interfaces}
        number = {entry["birthIP"]: int(re.sub(r"\D", "", entry["birthName"])) for entry in nics}
        return tuple(sorted(networks, key=lambda network: number[address[network]]))
    except (KeyError, TypeError, ValueError):
        return None


async def _tcpxo_plugin(nodes: Sequence[Node], survey: Survey, findings: Findings) -> str | None:
    async def installed() -> dict[str, str]:
        return {
            pod["spec"]["nodeName"]: match[1]
            async for pod in survey.scan(kinds.POD, "kube-system", "status.phase=Running")
            if pod["metadata"]["name"].startswith("nccl-tcpxo-installer")
            for container in pod["spec"].get("initContainers", [])
            if (match := _TCPXO_IMAGE.search(container["image"]))
        }

    try:
        releases = await survey.once("tcpxo", installed)
        found = {releases.get(node.name, "none") for node in nodes}
    except Forbidden:
        found = {"none that may be read"}
    if len(found) == 1 and (release := next(iter(found))).startswith("v"):
        return release
    message = f"The nccl-tcpxo-installer pods name no single plugin release: {listing(found)}."
    findings.note(f"{message} Using the oldest images.", "TCPXOPluginDetection", warning=True)
    return None
