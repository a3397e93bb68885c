"""The objects that make up a fleet: its Nodes, their RDMA network and their DCGM endpoints."""

import json
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache
from ipaddress import ip_address
from pathlib import Path

import yaml
from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from nvcre.api.base import Object
from nvcre.api.names import NETWORK_RESOURCE, digest
from sandbox import names
from sandbox.errors import SandboxError
from sandbox.rest import manifest
from sandbox.tools import KUBERNETES_VERSION

DATA = Path(__file__).parent / "data"
EXAMPLE = DATA / "certification.yaml"
DEFAULT = "oci-gb300"
MAX_NODES = 2048
NODES_PER_SWITCH = 16
NETWORK_NAMESPACE = "nvidia-network-operator"
DCGM_NAMESPACE = "gpu-operator"
PRODUCT = f"{names.PREFIX}product"
"""Label: the GPU of a node that has none of NVIDIA's labels."""
_ENDPOINTS_PER_SLICE = 100


class Network(BaseModel):
    name: str
    resource: str | None = None
    config: Object


class Fleet(BaseModel):
    """A kind of node, as data/fleets.yaml describes it."""

    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True)

    product: str
    provider_id: str = Field("", alias="providerID")
    architecture: str = "amd64"
    instance_type: str
    resources: dict[str, str]
    dra_gpus: int = 0
    """How many GPUs a node has in a ResourceSlice."""
    nic_gbps: int = 400
    nodes_per_clique: int | None = None
    """How many nodes share an NVLink domain."""
    switch_labels: list[str] = []
    """The platform's own labels for the leaf switch."""
    network_resource: str | None = None
    """The NIC resource that pods reach through a NetworkAttachmentDefinition."""
    networks: list[Network] = []
    """Its NADs, if they are not just one for `network_resource`."""
    gpu_operator: bool = True
    """Without it, a node has none of NVIDIA's labels."""
    dcgm: bool = True
    """The GPU Operator was told to run DCGM's host engine, which by default it does not."""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    taints: list[dict[str, str]] = []
    mixed_with: list["Fleet"] = []
    """Other kinds of node, which take turns with this one."""


@cache
def known() -> dict[str, Fleet]:
    described = yaml.safe_load((DATA / "fleets.yaml").read_text())
    return {name: Fleet.model_validate(each) for name, each in described.items() if name[0] != "."}


def named(name: str) -> Fleet:
    if name not in known():
        raise SandboxError(f"There is no fleet {name!r}. Choose from: {', '.join(known())}.")
    return known()[name]


def node(fleet: Fleet, prefix: str, index: int, kubelet_port: int) -> Object:
    """A Ready node. Names sort by index, and the same name always gets the same hardware."""
    fleet = [fleet, *fleet.mixed_with][index % (1 + len(fleet.mixed_with))]
    name = f"{prefix}-{index:04}"
    switch = f"{prefix}-switch-{index // NODES_PER_SWITCH}"
    labels = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": fleet.architecture,
        "beta.kubernetes.io/os": "linux",
        "beta.kubernetes.io/arch": fleet.architecture,
        "node.kubernetes.io/instance-type": fleet.instance_type,
        **fleet.labels,
        names.FLEET: prefix,
        names.NIC_GBPS: str(fleet.nic_gbps),
        **dict.fromkeys([names.SWITCH, *fleet.switch_labels], switch),
    }
    if fleet.gpu_operator:
        labels |= {names.GPU_PRESENT: "true", names.GPU_PRODUCT: fleet.product}
        labels["nvidia.com/gpu.count"] = fleet.resources[names.NVIDIA_GPU]
    else:
        labels[PRODUCT] = fleet.product
    if fleet.dra_gpus:
        labels[names.DRA_GPUS] = str(fleet.dra_gpus)
    if fleet.nodes_per_clique:
        labels[names.CLIQUE] = f"{_uuid(prefix, index // fleet.nodes_per_clique)}.1"
    resources = {"pods": "110", "ephemeral-storage": "3500Gi"} | fleet.resources
    since = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    ready = {"type": "Ready", "status": "True", "reason": "KubeletReady"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels, "annotations": dict(fleet.annotations)},
        "spec": {
            "providerID": fleet.provider_id.format(id=digest(name, length=17)),
            **({"taints": list(fleet.taints)} if fleet.taints else {}),
        },
        "status": {
            "capacity": resources,
            "allocatable": dict(resources),
            "conditions": [ready | {"lastHeartbeatTime": since, "lastTransitionTime": since}],
            "nodeInfo": {
                "systemUUID": _uuid(name),
                "bootID": _uuid(name, "boot"),
                "architecture": fleet.architecture,
                "operatingSystem": "linux",
                "osImage": "Simulated",
                "kubeletVersion": f"v{KUBERNETES_VERSION}",
            },
            **kubelet_address(kubelet_port),
        },
    }


def kubelet_address(port: int) -> Object:
    """The part of a Node's status that leads the API server to the simulated kubelet."""
    return {
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
    }


def network(resource: str, namespace: str = NETWORK_NAMESPACE, name: str = "rdma-net") -> Object:
    """A NetworkAttachmentDefinition that hands a pod one device of `resource`."""
    config = {"cniVersion": "1.0.0", "name": name, "type": "host-device"}
    return {
        "apiVersion": "k8s.cni.cncf.io/v1",
        "kind": "NetworkAttachmentDefinition",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "annotations": {NETWORK_RESOURCE: resource},
        },
        "spec": {"config": json.dumps(config)},
    }


def networks(fleet: Fleet, namespace: str = NETWORK_NAMESPACE) -> list[Object]:
    if not fleet.networks:
        return [network(fleet.network_resource, namespace)] if fleet.network_resource else []
    found = []
    for each in fleet.networks:
        nad = network(each.resource or "", namespace, each.name)
        if not each.resource:
            del nad["metadata"]["annotations"]
        config = {"cniVersion": "0.3.1", "name": each.name, **each.config}
        found.append(nad | {"spec": {"config": json.dumps(config)}})
    return found


def dcgm_endpoints(prefix: str, nodes: Sequence[str]) -> list[Object]:
    """EndpointSlices that show a ready host engine on each node."""
    endpoints = [
        {"addresses": [pod_address(name)], "nodeName": name, "conditions": {"ready": True}}
        for name in nodes
    ]
    slices = []
    for start in range(0, len(endpoints), _ENDPOINTS_PER_SLICE):
        item = manifest(
            "discovery.k8s.io/v1",
            "EndpointSlice",
            f"nvidia-dcgm-{prefix}-{start}",
            DCGM_NAMESPACE,
            addressType="IPv4",
            ports=[{"name": "dcgm", "port": 5555, "protocol": "TCP"}],
            endpoints=endpoints[start : start + _ENDPOINTS_PER_SLICE],
        )
        labels = {"kubernetes.io/service-name": "nvidia-dcgm", names.FLEET: prefix}
        item["metadata"]["labels"] = labels
        slices.append(item)
    return slices


def pod_address(owner: str) -> str:
    """An address for show: nothing listens on it, and nothing connects to it."""
    return str(ip_address("10.0.0.0") + int(digest(owner, length=6), 16))


def _uuid(*parts: object) -> str:
    return str(uuid.UUID(digest(*parts, length=32)))
