"""What a pod's spec gives its processes: a command line, an environment and devices."""

import re
from collections import Counter
from collections.abc import Mapping

from nvcre.api.base import Object
from nvcre.api.names import MAIN, NETWORKS, WORKLOAD
from nvcre.api.quantities import quantity
from sandbox.kubelet.node import Node
from sandbox.names import AMD_GPU, GPU_DRIVER, GPU_RESOURCES, NIC_DRIVER
from sandbox.workloads.job import Host

_NIC = re.compile(r"rdma|mlnx|sriov|roce|infiniband|hostdev|/efa$")
_FIELD = re.compile(r"(\w+)\.(\w+)(?:\['(.*)'\])?")
_CLAIMED_NICS = 8


def container(pod: Object, name: str) -> Object | None:
    return next((item for item in pod["spec"]["containers"] if item["name"] == name), None)


def secret_keys(pod: Object) -> list[tuple[str, Object]]:
    """Each reference of a variable to a Secret, with the name of its container."""
    return [
        (container["name"], reference)
        for container in pod["spec"]["containers"]
        for item in container.get("env", [])
        if (reference := item.get("valueFrom", {}).get("secretKeyRef"))
    ]


def config_maps(pod: Object) -> list[str]:
    """The names of the ConfigMaps that must exist for the pod's volumes to be mounted."""
    sources = (volume.get("configMap") for volume in pod["spec"].get("volumes", []))
    return sorted({each["name"] for each in sources if each and not each.get("optional")})


def environment(
    pod: Object, container: Object, secrets: Mapping[tuple[str, str], str] | None = None
) -> dict[str, str]:
    """`secrets` has values by the name of their Secret and their key."""
    variables: dict[str, str] = {}
    for item in container.get("env", []):
        path = item.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath", "")
        if field := _FIELD.fullmatch(path):
            value = pod[field[1]].get(field[2], {})
            variables[item["name"]] = str((value.get(field[3]) if field[3] else value) or "")
        elif key := item.get("valueFrom", {}).get("secretKeyRef"):
            variables[item["name"]] = (secrets or {}).get((key["name"], key["key"]), "")
        else:
            variables[item["name"]] = _expand(item.get("value", ""), variables)
    return variables


def command_line(pod: Object, container: Object) -> list[str]:
    variables = environment(pod, container)
    words = [*container.get("command", []), *container.get("args", [])]
    return [_expand(word, variables) for word in words]


def _expand(text: str, variables: Mapping[str, str]) -> str:
    """The kubelet's own expansion: `$(NAME)` if NAME is set, and `$$` to `$`."""
    return re.sub(
        r"\$\$|\$\(([^)]*)\)",
        lambda match: "$" if match[1] is None else variables.get(match[1], match[0]),
        text,
    )


def workspace(pod: Object) -> str | None:
    """The name of the pod's PersistentVolumeClaim."""
    claims = (volume.get("persistentVolumeClaim") for volume in pod["spec"].get("volumes", []))
    return next((claim["claimName"] for claim in claims if claim), None)


def gpus_requested(pod: Object) -> int:
    """Returns the GPUs that the pod's containers take from a device plugin."""
    limits = [each.get("resources", {}).get("limits", {}) for each in pod["spec"]["containers"]]
    return sum(int(quantity(each.get(name, 0))) for each in limits for name in GPU_RESOURCES)


def claim_objects(pod: Object) -> dict[str, str]:
    """Returns the names of the pod's ResourceClaims, by the names that its containers use."""
    entries = [
        *pod["spec"].get("resourceClaims", []),
        *pod["status"].get("resourceClaimStatuses", []),
    ]
    return {e["name"]: e["resourceClaimName"] for e in entries if "resourceClaimName" in e}


def host(pod: Object, node: Node, allocated: Mapping[str, Counter[str]] | None = None) -> Host:
    """Returns what the pod's GPU-holding container can reach of its node.

    `allocated` counts each claim's devices by their driver. Where no scheduler has run, the claim
    named `gpu` is taken to have all of the node's GPUs.
    """
    holder = container(pod, WORKLOAD) or container(pod, MAIN) or {}
    resources = holder.get("resources", {})
    claims = {claim["name"] for claim in resources.get("claims", [])}
    if allocated is None:
        allocated = {"gpu": Counter({GPU_DRIVER: len(node.present)})}
    devices = {name: allocated.get(name, Counter()) for name in claims}
    claimed = sum(devices.values(), Counter[str]())
    fabric_claims = {name for name in claims if _NIC.search(name) or devices[name][NIC_DRIVER]}
    channels = [name for name in claims - fabric_claims if not devices[name][GPU_DRIVER]]
    limits = resources.get("limits", {})
    gpus = claimed[GPU_DRIVER] + int(quantity(limits.get(node.resource, 0)))
    # A unit of a shared device, such as rdma/ib, brings all of the node's NICs.
    own = {
        name: int(quantity(amount))
        for name, amount in limits.items()
        if "/" in name and name not in GPU_RESOURCES and not name.startswith("rdma/")
    }
    usual = _CLAIMED_NICS if fabric_claims else node.gpus
    nics = (sum(own.values()) or claimed[NIC_DRIVER] or usual) if node.has_nics else 0
    reaches = fabric_claims or _has_nics(pod, holder, node) or _has_host_devices(pod, holder)
    efa = any(name.endswith("/efa") for name in own)
    return Host(
        name=pod["spec"].get("hostname", node.name),
        product=node.product,
        gpus=gpus or _shown_by_runtime(pod, holder, node),
        rdma=bool(nics and reaches),
        clique=node.clique if channels else None,
        switch=node.switch,
        fault=node.fault,
        machine=node.uid,
        nics=nics,
        nic_gbps=node.nic_gbps,
        efa=efa,
    )


def _shown_by_runtime(pod: Object, holder: Object, node: Node) -> int:
    """Returns the GPUs that a container sees although it requests none.

    AMD's tools come with the image and need only the device files. NVIDIA's come from its runtime,
    which the GPU Operator's DRA stack does not install.
    """
    if node.resource == AMD_GPU:
        return len(node.present) if holder.get("securityContext", {}).get("privileged") else 0
    asks = environment(pod, holder).get("NVIDIA_VISIBLE_DEVICES") == "all"
    has_runtime = node.runtime_class in (None, pod["spec"].get("runtimeClassName"))
    return len(node.present) if asks and has_runtime and not node.dra else 0


def _has_nics(pod: Object, holder: Object, node: Node) -> bool:
    annotations = pod["metadata"].get("annotations", {})
    limits = holder.get("resources", {}).get("limits", {})
    asked = [name for name, amount in limits.items() if quantity(amount) and "/" in name]
    if annotations.get(NETWORKS):
        return any(name not in GPU_RESOURCES for name in asked)
    attached = "networking.gke.io/interfaces" in annotations
    return attached or (not node.needs_network and any(map(_NIC.search, asked)))


def _has_host_devices(pod: Object, holder: Object) -> bool:
    mounted = {mount["name"] for mount in holder.get("volumeMounts", [])}
    return holder.get("securityContext", {}).get("privileged", False) and any(
        volume["name"] in mounted and volume.get("hostPath", {}).get("path") == "/dev/infiniband"
        for volume in pod["spec"].get("volumes", [])
    )
