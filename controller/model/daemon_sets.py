"""The DaemonSets without which a node cannot be tested, and whether a taint would keep them off."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from nvcre.api.base import Object
from nvcre.api.target import is_tolerated
from nvcre.api.text import listing
from nvcre.controller.model.nodes import Node

_NEEDED = re.compile(
    r"nvidia.*(driver|device-plugin|container-toolkit|(operator|dra)-validator)|nvidia-dcgm(-dra)?$"
    r"|dra-driver-nvidia|amdgpu-(device-plugin|labeller)|dranet"
    r"|k8s-(device-plugin|node-labeller|gpu-dra-driver)"
    r"|(gpu|node)-feature-discovery|(efa|rdma|sriov).*(device-plugin|-dp\b)|mofed|multus"
)
"""Matches the name or an image of a DaemonSet that brings up a node's GPUs or NICs."""
_OPERAND = "nvidia.com/gpu.deploy."
"""The GPU Operator sets these labels once it has found a node, and pauses them for an upgrade."""
_MODULE = "kmm.node.kubernetes.io/"
"""Where AMD's operator installs the driver, a node has these labels only once that is loaded."""


@dataclass(frozen=True)
class DaemonSet:
    name: str
    """As `namespace/name`."""
    node_selector: dict[str, str]
    tolerations: list[Object]

    @classmethod
    def of(cls, obj: Object) -> "DaemonSet | None":
        """Returns None for a DaemonSet that no test needs."""
        metadata, pod = obj["metadata"], obj["spec"]["template"]["spec"]
        words = metadata["name"], *(each.get("image", "") for each in pod["containers"])
        if not any(map(_NEEDED.search, words)):
            return None
        name = f"{metadata['namespace']}/{metadata['name']}"
        return cls(name, pod.get("nodeSelector", {}), pod.get("tolerations", []))

    def may_run_on(self, node: Node) -> bool:
        def matches(key: str, wanted: str) -> bool:
            if key.startswith(_MODULE):
                return True
            if not key.startswith(_OPERAND):
                return node.labels.get(key) == wanted
            return node.labels.get(key, wanted).startswith((wanted, "paused"))

        return all(matches(*item) for item in self.node_selector.items())


def lockout(daemon_sets: Iterable[DaemonSet], nodes: Iterable[Node], key: str) -> str:
    """Returns why a node with this taint could never be tested again, and the remedy, or ""."""
    taint, nodes = {"key": key, "effect": "NoSchedule"}, list(nodes)
    kept_off = [
        each.name
        for each in daemon_sets
        if not is_tolerated(taint, each.tolerations) and any(map(each.may_run_on, nodes))
    ]
    if not kept_off:
        return ""
    advice = " ".join(sorted({node.gpus.vendor.where_to_tolerate for node in nodes}))
    return (
        f"The taint {key} would keep these DaemonSets off a new or rebooted node, so that it "
        f"could never pass: {listing(kept_off, 4)}. Give them the toleration "
        f"{{key: {key}, operator: Exists}}. {advice}"
    )
