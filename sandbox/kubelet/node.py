"""What the simulator reads from a Node."""

import math
import re
from dataclasses import dataclass
from itertools import filterfalse

import structlog

from nvcre.api.base import Object
from sandbox import names
from sandbox.fleets import PRODUCT

RUNTIME_CLASS = f"{names.PREFIX}runtime-class"
"""Annotation: NVIDIA's runtime is not the default, and a look needs this RuntimeClass."""
_VERSION = re.compile(r"([0-9]{1,9})\.([0-9]{1,9})\.([0-9]{1,9})")

log = structlog.get_logger()


@dataclass(frozen=True)
class Node:
    name: str
    uid: str
    ready: bool
    kubelet_port: int
    product: str
    gpus: int
    fleet: str | None
    switch: str | None
    clique: str | None
    needs_network: bool
    """Its NICs reach a pod only through a network that the pod names."""
    fault: str | None
    workload_seconds: float
    termination_seconds: float
    nic_gbps: int = 400
    pull_seconds: float = 0
    runtime_class: str | None = None
    resource: str = names.NVIDIA_GPU
    dra: bool = False
    """Its GPUs are in a ResourceSlice, and no device plugin offers `resource`."""
    driver: str = "580.95.5"
    has_nics: bool = True

    @property
    def present(self) -> list[int]:
        """Returns the indexes of the GPUs that are not missing."""
        missing = names.parts_with(self.fault, names.Fault.MISSING_GPU)
        return [index for index in range(self.gpus) if index not in missing]


def simulated(node: Object) -> Node | None:
    """None for a Node that is not ours."""
    labels = node["metadata"].get("labels", {})
    annotations = node["metadata"].get("annotations", {})
    if not any(key.startswith(names.PREFIX) for key in (*labels, *annotations)):
        return None
    fault = annotations.get(names.FAULT) or None
    for word in filterfalse(names.is_fault, names.faults(fault)):
        known = (each + ":N" * (each in names.OF_A_PART) for each in names.Fault)
        log.warning("unknown fault ignored", fault=word, known=", ".join(known))
    status = node["status"]
    ready = [item["status"] for item in status.get("conditions", []) if item["type"] == "Ready"]
    capacity = status.get("capacity", {})
    resource = names.AMD_GPU if names.AMD_GPU in capacity else names.NVIDIA_GPU
    gpus = labels.get(names.DRA_GPUS, capacity.get(resource, ""))
    unnamed = "AMD-GPU" if resource == names.AMD_GPU else "NVIDIA-GPU"
    rate = labels.get(names.NIC_GBPS, "")
    return Node(
        name=node["metadata"]["name"],
        uid=node["metadata"]["uid"],
        ready=ready in ([], ["True"]),
        kubelet_port=status["daemonEndpoints"]["kubeletEndpoint"]["Port"],
        product=labels.get(names.GPU_PRODUCT, labels.get(PRODUCT, unnamed)).replace("-", " "),
        gpus=int(gpus) if gpus.isdigit() else 0,
        fleet=labels.get(names.FLEET),
        switch=labels.get(names.SWITCH),
        clique=labels.get(names.CLIQUE),
        needs_network=node["spec"].get("providerID", "").startswith("ocid1."),
        fault=fault,
        workload_seconds=_seconds(annotations, names.WORKLOAD_SECONDS, 0.3),
        termination_seconds=_seconds(annotations, names.TERMINATION_SECONDS, 0),
        pull_seconds=_seconds(annotations, names.PULL_SECONDS, 0),
        runtime_class=annotations.get(RUNTIME_CLASS),
        nic_gbps=(int(rate) if rate.isdecimal() else 0) or Node.nic_gbps,
        resource=resource,
        dra=names.DRA_GPUS in labels,
        driver=_driver(annotations.get(names.DRIVER, Node.driver)),
        has_nics=rate != "0",
    )


def _driver(version: str) -> str:
    """Returns the version as a ResourceSlice has it, without leading zeros."""
    if found := _VERSION.fullmatch(version):
        return ".".join(str(int(part)) for part in found.groups())
    log.warning("not a version of three numbers, so ignored", annotation=names.DRIVER)
    return Node.driver


def _seconds(annotations: dict[str, str], key: str, default: float) -> float:
    try:
        seconds = float(annotations.get(key, default))
    except ValueError:
        seconds = math.nan
    if 0 <= seconds < math.inf:
        return seconds
    log.warning("not a number of seconds, so ignored", annotation=key, value=annotations[key])
    return default
