"""A category with every option, default and overlay applied: all that a Workflow is built from."""

from collections.abc import Mapping
from typing import Literal

from nvcre.api.base import Object, Stored
from nvcre.api.names import DEFAULT_IMAGE
from nvcre.api.result import Expectation

Launch = Literal["mpi", "pod", "torchrun"]
Allocation = Literal["resource", "claim"]
"""How a pod gets its GPUs: from a device plugin, or from a DRA driver."""
Ask = Literal["nic_resource", "efa_devices", "gke_networks", "tcpxo_plugin"]


class CatalogError(Exception):
    """The category is known not to work with these options on this cluster."""


class Inapplicable(CatalogError):
    """The catalog says that a category cannot run on these machines."""


class Claim(Stored):
    device_class: str
    count: int
    driver: str | None = None
    """The DRA driver, where it is known. Each node's devices are then counted before a pod is."""
    attributes: dict[str, str] | None = None
    """What each device must have. A value that ends in `*` is a prefix."""


class Nics(Stored):
    """How one category's pods reach the fabric, as detected on the nodes."""

    resources: dict[str, int] = {}
    network_resource: str | None = None
    """Set if each unit needs an attachment to the NAD that declares this resource."""
    networks: list[str] = []
    """NADs to attach without any detection."""
    gke_networks: list[str] = []
    claims: dict[str, Claim] = {}

    @property
    def count(self) -> int:
        claimed = sum(claim.count for claim in self.claims.values())
        return sum(self.resources.values()) + claimed or len(self.gke_networks)


class Site(Stored):
    """What is known of the cluster. What is unset has not been detected."""

    platform: str
    architecture: str
    vendor: str = ""
    """The GPUs' maker. If it is empty, `resolve` takes it from the architecture."""
    allocation: Allocation = "resource"
    fabric: str | None = None
    nic_resource: str | None = None
    efa_devices: int | None = None
    gke_networks: list[str] | None = None
    """The GPU networks, in the order of their interfaces."""
    tcpxo_plugin: str | None = None
    """A release such as `v1.0.16`."""
    product: str = ""
    gpu_memory_gib: float | None = None
    gpus_per_node: int | None = None
    nics: Nics | None = None
    """The detected NICs, which replace those that the catalog expects."""
    dcgm_host: str | None = None
    """Empty if there is no host engine, so that the test must start its own."""
    runtime_class: str | None = None
    """The RuntimeClass with which NVIDIA's device plugin runs on the nodes."""


class Installation(Stored):
    """The controller's settings that reach the pods."""

    judge_image: str = DEFAULT_IMAGE
    argo_instance_id: str | None = None
    mirrors: dict[str, str] = {}
    """Maps the start of an image's name to its replacement. The longest match wins."""
    pull_secrets: list[str] = []

    def mirrored(self, image: str) -> str:
        prefix = max((p for p in self.mirrors if image.startswith(p)), key=len, default=None)
        return image if prefix is None else self.mirrors[prefix] + image.removeprefix(prefix)


class Process(Stored):
    """The test as each rank runs it, without `mpirun` or `torchrun` in front."""

    argv: list[str]
    env: dict[str, str] = {}


class SecretKey(Stored):
    name: str
    key: str


class Mount(Stored):
    """A folder of the node, a PersistentVolumeClaim, or with neither an empty folder."""

    host_path: str | None = None
    claim: str | None = None
    read_only: bool = False


class Sidecar(Stored):
    """A service that runs beside the test for as long as its pod does."""

    image: str
    command: list[str]
    env: dict[str, str] = {}
    capabilities: list[str] = []
    mounts: Mapping[str, Mount] = {}


class Storage(Stored):
    size: str
    class_name: str | None = None


class Recipe(Stored):
    """Everything needed to run a category. It is stored whole, and never refers to the catalog."""

    category: str
    launch: str
    """A `Launch`, of this release or a later one."""
    expectation: Expectation
    timeout_seconds: float
    expected_seconds: int | None = None
    """An estimate of one group's running time on healthy hardware."""
    warnings: list[str] = []
    downloads: list[str] = []
    """What a pod may fetch while it runs, in words."""
    asks: list[str] = []
    """The fields of the Site that this recipe needs detected. Until then it uses defaults."""

    vendor: str = "nvidia"

    # Groups
    gpus_per_node: int
    min_gpus: int = 1
    gpu_multiple: int = 1
    rack_key: str
    packing_key: str | None = None
    topology_keys: list[str] = []
    max_concurrent: int | None = None
    """The check's own default for that option."""
    max_below_median_percent: int | None = None
    """The check's own default for that option."""

    # What runs
    image: str
    judge_image: str
    process: Process
    probe: Process
    """The process that a round of fault isolation runs instead."""
    secret_env: dict[str, SecretKey] | None = None
    """The variables whose values the kubelet takes from Secrets. nvcre never reads those."""
    setup: list[str] = []
    """Shell commands that run first, in every container of the workload's image."""
    mpirun: list[str] = []
    """mpirun and its options, except those that name the group's hosts."""
    forwarded: list[str] = []
    """Variables that MPI ranks take from the launcher: paths, secrets, and what `setup` extends."""
    batch_per_node: int | None = None
    """Training samples per step and node, unless the user fixed the global batch size."""
    dcgm_host: str | None = None
    storage: Storage | None = None
    max_restarts: int = 0

    # The network
    nics_per_node: int = 0
    nic_resources: dict[str, int] = {}
    network_resource: str | None = None
    """Set if each NIC needs an attachment to a detected NAD, which must declare this resource."""
    host_network: bool = False
    topology_xml: str | None = None

    # A pod that runs the test
    without_gpus: bool | None = None
    """Whether the pod requests no GPU. `gpus_per_node` is still what its node should have."""
    beside_jobs: bool | None = None
    """Whether it runs on a node whose GPUs other pods hold."""
    runtime_class_name: str | None = None
    requests: dict[str, str]
    """Everything that the pod requests, including the judge's share."""
    resources: dict[str, dict[str, str]]
    """The requests and limits of the container that runs the test."""
    claims: dict[str, Claim] = {}
    compute_domain: bool = False
    annotations: dict[str, str] = {}
    mounts: dict[str, Mount] = {}
    sidecars: dict[str, Sidecar] = {}
    privileged: bool = False
    capabilities: list[str] = []

    # Every pod
    labels: dict[str, str] = {}
    tolerations: list[Object] = []
    pull_secrets: list[str] = []
    scheduler_name: str | None = None
    pod_groups: bool = False
    """Kueue admits the pods of each group together."""
    priority_class_name: str | None = None
    preempts_below: int | None = None
    """Pods of a lower priority than this may be preempted. None if no pod may be."""
    argo_instance_id: str | None = None

    @property
    def checkpoint(self) -> bool:
        return self.storage is not None

    @property
    def device_classes(self) -> list[str]:
        return sorted({claim.device_class for claim in self.claims.values()})

    @property
    def volume_claims(self) -> list[str]:
        return sorted({mount.claim for mount in self.mounts.values() if mount.claim})

    @property
    def images(self) -> list[str]:
        """Every image that the pods use, except Argo's own."""
        return sorted({self.image, self.judge_image, *(s.image for s in self.sidecars.values())})

    @property
    def size_rule(self) -> str:
        if self.launch == "pod":
            return "one node"
        if self.min_gpus == self.gpu_multiple == 1:
            return "any number of nodes"
        multiple = f", in a multiple of {self.gpu_multiple}" if self.gpu_multiple > 1 else ""
        return f"at least {self.min_gpus} GPUs{multiple}, at {self.gpus_per_node} a node"
