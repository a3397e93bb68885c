"""Fits the judge's words to their reader: shortened, or with the names of AMD's tools."""

import re

_ARITHMETIC = re.compile(r" \((?:\d+% of the )?ceiling [^()]*(?:\([^()]*\)[^()]*)?\)")
_ON_A_GROUP = re.compile(r"[.;] [^.;]*several nodes.*")

AMD = "amd"
_ON_AMD = {
    "Load nvidia-peermem or enable DMA-BUF": "Use an amdgpu driver with PeerDirect or DMA-BUF",
    "and the NVIDIA container runtime give the pod its GPUs and the driver's libraries": (
        "gives the pod /dev/kfd and its GPUs in /dev/dri"
    ),
    "Read the DCGM host engine's log, then restart or upgrade it": (
        "Read RVS's output. If other nodes pass, have this node's GPUs checked. If none does, "
        "use a later RVS"
    ),
    "Turn the tests on with is_allowed=true": "Use an RVS that has these tests",
    "on that GPU with nvidia-smi": "on that GPU with amd-smi process",
    "nvidia-smi -pl": "amd-smi set --power-cap",
    "nvidia-smi -q": "amd-smi metric",
    "nvidia-smi": "amd-smi",
    "Xid messages": "kernel messages from amdgpu",
    "NVRM lines": "amdgpu lines",
    "CUDA version": "ROCm version",
    "nccl-tests": "rccl-tests",
    "DCGM": "RVS",
    "NVLinks": "xGMI links",
    "NVLink": "xGMI",
}
"""What replaces each phrase about NVIDIA's hardware. Of two that overlap, the first counts."""
_OF_NVIDIA = re.compile(rf"\b(?:{'|'.join(map(re.escape, _ON_AMD))})\b")


def for_vendor(text: str, vendor: str | None) -> str:
    """Returns a message or a remedy with the names of the vendor's own tools and links."""
    return _OF_NVIDIA.sub(lambda found: _ON_AMD[found[0]], text) if vendor == AMD else text


def without_arithmetic(message: str) -> str:
    """Returns a message without the brackets that say how a default floor was worked out."""
    return _ARITHMETIC.sub("", message)


def for_one_node(remedy: str) -> str:
    """Returns a remedy without its advice on finding the faulty node of a group."""
    return sentences(_ON_A_GROUP.sub("", remedy))


def sentences(*texts: str | None) -> str:
    """Joins the texts that are given, and ends each with one full stop."""
    return " ".join(f"{each.rstrip('. ')}." for each in texts if each)
