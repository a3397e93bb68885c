"""The labels and annotations by which a Node is simulated and told how to behave."""

from enum import StrEnum

PREFIX = "sandbox.nvcre.nvidia.com/"
"""A Node with any label or annotation under this prefix is simulated."""
FLEET = f"{PREFIX}fleet"
"""Label: the name prefix of the nodes that were made together."""
SWITCH = f"{PREFIX}switch"
FAULT = f"{PREFIX}fault"
NIC_GBPS = f"{PREFIX}nic-gbps"
"""Label: the rate of each NIC. With 0, the node has no RDMA NIC."""
DRA_GPUS = f"{PREFIX}dra-gpus"
"""Label: how many GPUs the node offers in a ResourceSlice, in place of a resource."""
DRIVER = f"{PREFIX}driver"
"""Annotation: the driver's version in the node's ResourceSlice."""
WORKLOAD_SECONDS = f"{PREFIX}workload-seconds"
PULL_SECONDS = f"{PREFIX}pull-seconds"
TERMINATION_SECONDS = f"{PREFIX}termination-seconds"
OUTPUT = "SANDBOX_OUTPUT"
"""A variable of a site's own test: what it is taken to print."""

CLIQUE = "nvidia.com/gpu.clique"
NVIDIA_GPU, AMD_GPU = GPU_RESOURCES = ("nvidia.com/gpu", "amd.com/gpu")
GPU_PRESENT, GPU_PRODUCT = "nvidia.com/gpu.present", "nvidia.com/gpu.product"
GPU_DRIVER, NIC_DRIVER = "gpu.nvidia.com", "dra.net"
"""The names of DRA drivers."""


class Fault(StrEnum):
    CRASH = "crash"
    CRASH_ONCE = "crash-once"
    HANG = "hang"
    SLOW = "slow"
    CORRUPT = "corrupt"
    TCP = "tcp"
    ECC = "ecc"
    UPLINK = "uplink"
    NO_GPUDIRECT = "no-gpudirect"
    NO_SANDBOX = "no-sandbox"
    SLOW_GPU = "slow-gpu"
    CORRUPT_GPU = "corrupt-gpu"
    NVLINK_DOWN = "nvlink-down"
    SLOW_NIC = "slow-nic"
    DEAD_NIC = "dead-nic"
    STALLING_GPU = "stalling-gpu"
    XID = "xid"
    APP_XID = "app-xid"
    FLAPPING_NIC = "flapping-nic"
    PCIE_ERRORS = "pcie-errors"
    CONGESTED = "congested"
    BAD_MEMORY = "bad-memory"
    BAD_DISK = "bad-disk"
    MISSING_GPU = "missing-gpu"
    TAINTED_GPU = "tainted-gpu"


OF_A_PART = {
    Fault.SLOW_GPU,
    Fault.CORRUPT_GPU,
    Fault.NVLINK_DOWN,
    Fault.SLOW_NIC,
    Fault.DEAD_NIC,
    Fault.STALLING_GPU,
    Fault.XID,
    Fault.FLAPPING_NIC,
    Fault.PCIE_ERRORS,
    Fault.CONGESTED,
    Fault.MISSING_GPU,
    Fault.TAINTED_GPU,
}
"""These are written with the part's index, as `slow-gpu:5`. An `uplink` may have a rail's."""


def faults(annotation: str | None) -> list[str]:
    return (annotation or "").replace(",", " ").split()


def parts_with(annotation: str | None, fault: Fault) -> set[int]:
    found = (word.partition(":") for word in faults(annotation))
    return {int(index) for name, _, index in found if name == fault and index.isdecimal()}


def is_fault(word: str) -> bool:
    name, colon, index = word.partition(":")
    if colon:
        return name in {*OF_A_PART, Fault.UPLINK} and index.isdecimal()
    return name in set(Fault) - OF_A_PART
