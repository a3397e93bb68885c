"""The labels and annotations by which a Node is simulated and told how to behave."""

from enum import StrEnum

PREFIX = "sandbox.nvcre.nvidia.com/"
"""A Node with any label or annotation under this prefix is simulated."""
FLEET = f"{PREFIX}fleet"
"""Label: the name prefix of the nodes that were made together."""
SWITCH = f"{PREFIX}switch"
FAULT = f"{PREFIX}fault"
NIC_GBPS = f"{PREFIX}nic-gbps"
"""Label: the rate of each NIC."""
WORKLOAD_SECONDS = f"{PREFIX}workload-seconds"
TERMINATION_SECONDS = f"{PREFIX}termination-seconds"

CLIQUE = "nvidia.com/gpu.clique"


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
