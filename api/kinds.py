"""The kinds of object that nvcre reads and writes, and where the API server keeps them."""

from typing import NamedTuple
from urllib.parse import quote

from nvcre.api.base import Object
from nvcre.api.names import API_VERSION

_NAD = "NetworkAttachmentDefinition"


class Kind(NamedTuple):
    api_version: str
    name: str

    @classmethod
    def of(cls, obj: Object) -> "Kind":
        return cls(obj["apiVersion"], obj["kind"])

    @property
    def plural(self) -> str:
        if self.name == _NAD:
            return "network-attachment-definitions"
        lower = self.name.lower()
        if lower.endswith("y"):
            return f"{lower[:-1]}ies"
        return f"{lower}es" if lower.endswith("s") else f"{lower}s"

    @property
    def resource(self) -> str:
        """The name that kubectl and RBAC use, such as `workflows.argoproj.io`."""
        return f"{self.plural}.{self.api_version.rpartition('/')[0]}".rstrip(".")

    def path(self, name: str = "", namespace: str | None = None, subresource: str = "") -> str:
        root = "apis" if "/" in self.api_version else "api"
        scope = ["namespaces", namespace] if namespace else []
        parts = (quote(part, safe=":") for part in (*scope, self.plural, name, subresource) if part)
        return f"/{root}/{self.api_version}/{'/'.join(parts)}"


CERTIFICATION = Kind(API_VERSION, "Certification")
POLICY = Kind(API_VERSION, "CertificationPolicy")
WORKFLOW = Kind("argoproj.io/v1alpha1", "Workflow")
NAD = Kind("k8s.cni.cncf.io/v1", _NAD)
COMPUTE_DOMAIN = Kind("resource.nvidia.com/v1beta1", "ComputeDomain")

CONFIG_MAP = Kind("v1", "ConfigMap")
CORE_EVENT = Kind("v1", "Event")
NAMESPACE = Kind("v1", "Namespace")
NODE = Kind("v1", "Node")
POD = Kind("v1", "Pod")
SECRET = Kind("v1", "Secret")
SERVICE = Kind("v1", "Service")
SERVICE_ACCOUNT = Kind("v1", "ServiceAccount")
VOLUME_CLAIM = Kind("v1", "PersistentVolumeClaim")

CRD = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition")
CLAIM_TEMPLATE = Kind("resource.k8s.io/v1", "ResourceClaimTemplate")
CLAIM_TEMPLATES = [
    Kind(f"resource.k8s.io/{version}", CLAIM_TEMPLATE.name)
    for version in ("v1", "v1beta2", "v1beta1")
]
"""Kubernetes 1.32 and 1.33 serve only the betas."""
DAEMON_SET = Kind("apps/v1", "DaemonSet")
DEVICE_CLASS = Kind("resource.k8s.io/v1", "DeviceClass")
ENDPOINT_SLICE = Kind("discovery.k8s.io/v1", "EndpointSlice")
EVENT = Kind("events.k8s.io/v1", "Event")
LEASE = Kind("coordination.k8s.io/v1", "Lease")
PRIORITY_CLASS = Kind("scheduling.k8s.io/v1", "PriorityClass")
RESOURCE_CLAIM = Kind("resource.k8s.io/v1", "ResourceClaim")
RESOURCE_SLICE = Kind("resource.k8s.io/v1", "ResourceSlice")
STORAGE_CLASS = Kind("storage.k8s.io/v1", "StorageClass")
