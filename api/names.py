"""The names that nvcre gives to objects, and the labels by which it finds them again."""

import hashlib
import re
from enum import StrEnum

from nvcre import __version__

GROUP = "nvcre.nvidia.com"
API_VERSION = f"{GROUP}/v1alpha1"
FINALIZER = f"{GROUP}/certification-finalizer"
UNRECORDED = f"{GROUP}/unrecorded"
"""A finalizer that keeps a new Workflow in sight until the ledger knows that it exists."""
CANCEL = f"{GROUP}/cancel"
ENDED = f"{GROUP}/ended"
"""On a pod: when nvcre ended it."""
ENDED_BECAUSE = f"{GROUP}/ended-because"
RUN = f"{GROUP}/run"
"""On a Certification: its name and UID when it began. One that is restored has another UID."""
RUNNER = "nvcre-runner"
"""The ServiceAccount of test pods. A namespace that has it may run Certifications."""
PRIORITY = "nvcre-test"
"""The chart's PriorityClass for test pods: as high as a pod without one, but it never preempts."""
DEFAULT_IMAGE = f"nvcre:{__version__}"

MANAGED_BY = "app.kubernetes.io/managed-by"
CERTIFICATION = f"{GROUP}/certification"
CERTIFICATION_UID = f"{GROUP}/certification-uid"
DOMAIN = f"{GROUP}/category-domain"
VARIANT = f"{GROUP}/category-variant"
JOB = f"{GROUP}/job"
GROUP_INDEX = f"{GROUP}/group"
RANK = f"{GROUP}/rank"
ROLE = f"{GROUP}/role"
PULL = f"{GROUP}/pull"
"""On a pod that only pulls a run's images."""
RECORD = f"{GROUP}/record"
"""On a ConfigMap of the ledger: the kind of record that it holds."""
FAILED_TAINT = f"{GROUP}/failed"
"""Marks a blamed node. Every test pod tolerates it, so that a repair can be tested."""

WORKFLOW = "workflows.argoproj.io/workflow"
ARGO_INSTANCE = "workflows.argoproj.io/controller-instanceid"
GPU = "nvidia.com/gpu"
GPU_PRESENT = "nvidia.com/gpu.present"
GPU_PRODUCT = "nvidia.com/gpu.product"
NETWORKS = "k8s.v1.cni.cncf.io/networks"
NETWORK_RESOURCE = "k8s.v1.cni.cncf.io/resourceName"

MAIN = "main"
"""The container that runs the judge, or sshd in an MPI worker."""
WORKLOAD = "workload"
"""The container beside the judge that runs the test."""


class Role(StrEnum):
    WORKER = "worker"
    """Holds a node's GPUs and serves sshd. It has no judge."""
    LAUNCHER = "launcher"
    """Runs mpirun and the judge, without GPUs."""
    TEST = "test"
    """Runs the test and the judge on one node's GPUs."""


def digest(*parts: object, length: int = 8) -> str:
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()[:length]


def _slug(text: str, length: int) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:length].strip("-")


def stem(name: str, uid: str) -> str:
    """How the names of a Certification's children begin; valid for a Service too."""
    return f"{_slug(name if name[:1].isalpha() else 'c' + name, 14)}-{digest(uid, length=7)}"


def workflow_name(stem: str, variant: str, category: int, round_: int, batch: int = 0) -> str:
    """At most 52 characters, which leaves room for the suffixes of what surrounds it."""
    position = f"c{category}r{round_}" + (f"b{batch}" if batch else "")
    return f"{stem}-{_slug(variant, min(18, 28 - len(position)))}-{position}"


def owner_labels(name: str, uid: str) -> dict[str, str]:
    """The labels of everything that belongs to a Certification."""
    return {MANAGED_BY: "nvcre", CERTIFICATION: name[:63].rstrip("-."), CERTIFICATION_UID: uid}
