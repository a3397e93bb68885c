"""The kinds of document that a catalog is made of."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, ValidationError, field_validator, model_validator

from nvcre.api.base import Model, Object
from nvcre.api.certification import CertificationSpec, Fabric
from nvcre.api.documents import explain
from nvcre.api.fields import (
    Count,
    Duration,
    HostPort,
    LabelKey,
    NamespaceName,
    ObjectName,
    Positive,
    Quantity,
    ResourceName,
    Verbatim,
    matching,
)
from nvcre.api.metrics import StoredMetric
from nvcre.api.options import HostPath
from nvcre.api.recipe import Allocation, Launch, Mount, Sidecar

_WORD = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
Name = NamespaceName
CategoryName = Annotated[str, matching(f"^{_WORD}/{_WORD}$", "domain/variant in lower case", 127)]
Text = Annotated[str, Verbatim]
EnvName = Annotated[str, matching(r"^[_a-zA-Z][_a-zA-Z0-9]*$", "a variable name", 253)]
Release = Annotated[str, matching(r"^v[0-9]+(\.[0-9]+)*$", "a release such as v1.0.17", 32)]
MountPath = Annotated[str, matching(r"^/.", "an absolute path", 1024), Verbatim]
_Rate = Annotated[float, Field(ge=1, le=1e6)]
Share = Annotated[float, Field(gt=0, le=2)]
Ceiling = Literal["gemmTFLOPS", "memoryBandwidthGBps", "nvlinks", "pcieLanes", "floorScale"]
_Sheet = dict[Ceiling, Annotated[float, Field(gt=0, le=1e6)]]


class LayerToleration(Model):
    key: LabelKey | None = None
    operator: Literal["Equal", "Exists"] = "Equal"
    value: Text | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None


class LayerClaim(Model):
    device_class: Text
    count: Positive | Literal["gpusPerNode", "mlnxPerNode"]


class Devices(Model):
    """Some of the devices that a DRA driver publishes."""

    driver: Text
    device_class: Text | None = None
    """The class to claim them from. Without it, any class of the driver that covers them."""
    attributes: dict[Text, Text] = {}
    """What each device must have. A value that ends in `*` is a prefix."""


class LayerMount(Mount):
    model_config = ConfigDict(extra="forbid")

    host_path: HostPath | None = None
    claim: ObjectName | None = None
    """A PersistentVolumeClaim in the Certification's namespace."""
    empty_dir: bool = False

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(map(bool, (self.host_path, self.claim, self.empty_dir))) != 1:
            raise ValueError("give one of hostPath: PATH, claim: NAME and emptyDir: true")
        return self


class LayerSidecar(Sidecar):
    mounts: Mapping[MountPath, LayerMount] = {}


class Layer(Model):
    """The settings of a category or an overlay. Maps merge, lists add up, other values replace."""

    image: Text | None = None
    programs: dict[Text, Text] = {}
    """Maps a program's path in the category to its path in this image."""
    mpi_args: list[Text] = []
    args: list[Text] = []
    flags: dict[Text, Text] = {}
    """Arguments that have a value, so that an overlay can change one."""
    setup: list[str] = []
    """Shell commands that run before the test."""

    drop_env_sets: list[Name] = []
    env_sets: list[Name] = []
    env: dict[EnvName, Text] = {}
    """A value that includes its own variable, as in `$PATH:/opt/bin`, extends the image's value."""
    unset_env: list[EnvName] = []

    requests: dict[Text, Quantity] = {}
    limits: dict[Text, Quantity] = {}
    claims: dict[Name, LayerClaim] = {}
    """DRA claims. One named `gpu` replaces the request for GPUs; any other is for NICs."""
    nic_devices: Devices = Devices.model_construct(driver="dra.net", attributes={"rdma": "true"})
    """The fabric's NICs in ResourceSlices. They are claimed if no device plugin offers NICs."""
    compute_domain: bool = False

    nic_resource: ResourceName | Literal["detect"] | None = None
    """The NICs' resource, requested `mlnxPerNode` times. `nicResourceName` overrides it."""
    nics_per_node: Count | None = None
    """How many units of `nicResource` to request, if not the architecture's number."""
    attach_network: bool = False
    """Attach the NAD that declares `nicResource`, once for each NIC."""
    devices: dict[ResourceName, Positive | Literal["halfOfGpus"]] = {}
    """NICs whose number does not follow `mlnxPerNode`."""
    detect_efa: bool = False
    """Request as many EFA devices as the nodes have, where that is known."""
    gke_interfaces: dict[Name, Name] = {}
    """The GKE network of each extra interface."""
    detect_gke_networks: bool = False
    gke_claims: Positive | None = None
    """How many RDMA devices to claim from GKE's DRA driver if its ResourceSlices cannot be read."""
    nic_gbps: Positive | None = None
    """The rate of each NIC, where a pod cannot read it. The option `nicGbps` replaces it."""
    tcp_only: bool = False
    """Test these machines over TCP, as `mlnxPerNode: 0` would."""
    fixed_algorithm: bool = False
    """The platform's NCCL plugin does not let NCCL_ALGO be set."""
    topology: Name | None = None
    host_network: bool = False

    annotations: dict[LabelKey, Text] = {}
    mounts: dict[MountPath, LayerMount] = {}
    sidecars: dict[Name, LayerSidecar] = {}
    tolerations: list[LayerToleration] = []
    privileged: bool = False
    capabilities: list[Text] = []
    host_access: bool = True
    """Whether a test that reads its hosts gets CAP_SYSLOG, and /sys/devices read-only."""

    rack_key: LabelKey = "nvidia.com/gpu.clique"
    pack_by_rack: bool = False
    dcgm_host: HostPort = "nvidia-dcgm.gpu-operator.svc:5555"
    warnings: list[str] = []
    refusal: str | None = None
    """If set, the run is refused with this message, because it is known not to work."""


class When(Model):
    """The conditions of an overlay, which must all hold. A list is met by any of its members."""

    tests: list[Name] = []
    """Variants, or tags of categories."""
    except_tests: list[Name] = []
    vendors: list[Name] = []
    allocation: Allocation | None = None
    """Whether the pod gets its GPUs as a resource or through a claim."""
    architectures: list[Name] = []
    except_architectures: list[Name] = []
    fabric: Fabric | None = None
    nics: Literal["gke", "other", "none"] | None = None
    """How the pod gets its NICs. A preview without a cluster assumes `gke` if there are any."""
    gpus_per_node: list[Positive] = []
    min_gpus_per_node: Positive = 1
    nodes_per_job: Positive | None = None
    tcpxo_from: Release | None = None
    """The TCPXO plugin is this release or a later one."""


class Overlay(Layer):
    when: When = When()


class SweepCounts(Model):
    iterations: Positive
    cycles: Positive


class SiteMetric(Model):
    """A metric that a command prints as `NVCRE_METRIC NAME=VALUE`, with `gpu=N` or `nic=N`."""

    name: Annotated[str, matching(r"^[a-zA-Z][a-zA-Z0-9_]*$", "a name such as readGBps", 40)]
    unit: Annotated[str, matching(r"^[ -z|~µ°]*$", "a unit such as GB/s", 16)] = ""
    better: Literal["higher", "lower"] = "higher"
    per: Literal["node", "gpu", "nic"] = "node"


class Category(Layer):
    kind: Literal["Category"]
    name: CategoryName
    extends: CategoryName | None = None
    """An earlier category to inherit from. Maps are merged, and other fields are replaced."""
    instead: dict[Name, CategoryName] = {}
    """By vendor, the category that runs in place of this one on that vendor's GPUs."""
    description: str
    launch: Launch
    tool: str
    """The check that reads its output. `command` is a site's own test."""
    tags: list[Name] = []
    """Names by which overlays can select this test."""
    command: Annotated[list[Text], Field(min_length=1)]
    timeout: Duration | None = None
    takes: Duration | None = None
    """How long it usually runs, for estimates. A burn-in adds its duration. Default: `timeout`."""
    pass_line: Text | None = None
    metrics: Annotated[list[SiteMetric], Field(max_length=8)] = []
    """What a command measures. The first is its speed, which peers and baselines compare."""
    floors: dict[str, Share] = {}
    """For each metric, its default floor as a share of its ceiling."""
    sweep: SweepCounts | None = None
    """Fixed NCCL counts, which the options do not change."""
    holds_gpus: bool = True
    """If false, the pod requests no GPU, and so can run beside other people's jobs."""
    needs_network: bool = False
    """Whether the test uses the NICs even on one node."""
    needs_nvlink: bool = False
    """Whether the test must use NVLink, on GPUs that have it."""
    dcgm_level: Annotated[int, Field(ge=1, le=4)] | None = None
    min_gpus: Positive = 1
    env_flags: dict[Text, EnvName] = {}
    """The variable, if any, that replaces the value of each flag."""
    env_args: EnvName | None = None
    """A variable that holds extra arguments."""
    overlays: list[Overlay] = []

    @property
    def stored_metrics(self) -> list[StoredMetric]:
        return [StoredMetric.stored(metric.wire()) for metric in self.metrics]

    @field_validator("pass_line")
    @classmethod
    def _is_one_line(cls, text: str | None) -> str | None:
        if text is not None and len(text.strip().splitlines()) != 1:
            raise ValueError("must be one line that is not blank")
        return text and text.strip()


class Counts(Model):
    gpus_per_node: Positive
    mlnx_per_node: Count


class Architecture(Counts):
    kind: Literal["Architecture"]
    name: Name
    enable_mnnvl: bool = Field(default=False, alias="enableMNNVL")
    memory_gib: Positive | None = Field(default=None, alias="memoryGiB")
    """The memory of one GPU, used if neither a label nor the product's name gives it."""
    overlays: list[Overlay] = []


class Sharing(Model):
    """The signs that a pod would get only parts of GPUs. Any one of them is enough."""

    message: str
    """What the node does, and the remedy. `{value}` is the value of the label that matched."""
    labels: dict[str, str] = {}
    """A regular expression for the whole value of each label."""
    resources: tuple[str, ...] = ()
    """How the names of allocatable resources start."""
    device_types: list[str] = []
    more_than: Positive | None = None
    """The node offers more GPUs than this, and than its `countLabel` says."""


class Vendor(Model):
    """How one maker's GPUs show in Kubernetes. An empty label is one that the maker lacks."""

    kind: Literal["Vendor"]
    name: Name
    title: str
    architecture_pattern: str = ""
    """A regular expression for the names of its architectures."""
    resource: ResourceName
    taint: LabelKey
    """The key of the taint that keeps pods without GPUs off its nodes."""
    dra: Devices
    present_labels: list[LabelKey]
    """Labels that decide, by being `true` or not, whether a node is a GPU node."""
    hardware_labels: list[LabelKey] = []
    """Labels that show a GPU on the PCI bus, even without a driver."""
    product_label: LabelKey
    device_id_label: str = ""
    device_ids: dict[str, str] = {}
    """The product of each PCI device ID."""
    gke_accelerator: str = ""
    """How the value of GKE's accelerator label starts."""
    count_label: str = ""
    memory_label: str = ""
    driver_labels: list[LabelKey] = []
    upgrade_label: str = ""
    """The label in which its operator gives the step that a driver's upgrade has reached."""
    where_to_tolerate: str
    """A sentence that says how its operator's pods are given a toleration."""
    unhealthy_label: str = ""
    """The label that is `unhealthy` for a faulty GPU, with `{index}` for the GPU's number."""
    labeller: str
    """The program that sets the product's label."""
    sharing: list[Sharing] = []
    env_without_gpus: dict[EnvName, Text] = {}
    env_to_look: dict[EnvName, Text] = {}
    """The variables that let a pod read GPUs that it does not hold. Empty if none can."""
    overlays: list[Overlay] = []
    """They come before a category's own settings."""

    def __hash__(self) -> int:
        return hash(self.name)

    @cached_property
    def signs(self) -> list[str]:
        """The labels that only a machine with these GPUs has."""
        own = self.product_label, self.device_id_label, self.count_label, *self.driver_labels
        return [*self.present_labels, *self.hardware_labels, *filter(None, own)]

    @cached_property
    def _resources(self) -> tuple[str, ...]:
        return self.resource, *(name for sign in self.sharing for name in sign.resources)

    def has_resource(self, name: str) -> bool:
        """Returns whether a resource stands for its GPUs, or for parts of them."""
        return name.startswith(self._resources)


class Gpu(Model):
    """The data sheet of a GPU. Links are in GB/s one way."""

    kind: Literal["Gpu"]
    name: Name
    """A word of the GPU's name as the driver reports it."""
    link: _Rate | None = None
    """The speed to the other GPUs of its NVLink or xGMI domain. A PCIe card has none."""
    mesh: bool = False
    """Whether the GPU has a separate link of that speed to each other GPU."""
    host_link: _Rate | None = None
    per_node: Positive = 8
    ceilings: _Sheet = {}
    """The most that one GPU can do by itself. `floorScale` multiplies the floors of its speeds."""
    variants: dict[Name, _Sheet] = {}
    """The ceilings that differ, by another word of the name."""


class Image(Model):
    """An image's size, for the estimate of a pull where no node lists that image."""

    kind: Literal["Image"]
    name: Text
    """A repository, with or without a tag."""
    gigabytes: Annotated[float, Field(gt=0, le=1000)]
    """Compressed, as a registry sends it."""


class Collective(Model):
    """A collective's default floors, as shares of the ceiling."""

    kind: Literal["Collective"]
    name: Name
    """As nccl-tests names its program, with hyphens and without `_perf`."""
    domain: Share
    network: Share


class Match(Model):
    provider_id: str
    """How the node's `spec.providerID` starts. Empty matches only a node that has none."""
    label: LabelKey | None = None
    hostname_contains: str = ""


class Platform(Model):
    kind: Literal["Platform"]
    name: Name
    description: str = ""
    detect: list[Match] = []
    """A node that meets any of these is on this platform."""
    fabrics: dict[str, list[Fabric]] = {}
    """The fabrics of each architecture, or `default`. The first is used unless another is found."""
    defaults: dict[Name, Counts] = {}
    """The usual numbers of GPUs and NICs, by architecture."""
    machines: dict[Text, Text] = {}
    """Maps the start of a machine type to its GPU, for nodes that have no GPU product label."""
    gpus_of_machines: dict[Text, int] = {}
    """Maps a whole machine type to its number of GPUs. A node with fewer is left out."""
    topology_keys: list[LabelKey] = []
    overlays: list[Overlay] = []

    def product_of(self, labels: Mapping[str, str]) -> str:
        machine = labels.get("node.kubernetes.io/instance-type", "").lower()
        known = (gpu for start, gpu in self.machines.items() if machine.startswith(start.lower()))
        return next(known, "")


class Environment(Model):
    kind: Literal["Environment"]
    name: Name
    env: dict[EnvName, Text]


class Topology(Model):
    """An NCCL topology file."""

    kind: Literal["Topology"]
    name: Name
    xml: str


class Profile(Model):
    """A ready-made Certification without a target."""

    kind: Literal["Profile"]
    name: Name
    description: str
    spec: Object

    @field_validator("spec")
    @classmethod
    def _is_a_spec_without_target(cls, spec: Object) -> Object:
        """Returns the spec with its numbers and booleans typed, as a manifest has them."""
        if "target" in spec:
            raise ValueError("must have no target, which is given when the profile is used")
        try:
            typed = CertificationSpec.model_validate(spec | {"target": {}}, by_name=False)
        except ValidationError as error:
            raise ValueError(explain(CertificationSpec, error.errors()[0])) from None
        return {key: value for key, value in typed.wire().items() if key != "target"}


_MODELS = Category, Platform, Architecture, Environment, Topology, Profile, Gpu, Collective
KINDS = {model.__name__: model for model in (*_MODELS, Vendor, Image)}
"""The model of each kind of document, in the order of the fields of Catalog."""


@dataclass(frozen=True)
class Catalog:
    categories: Mapping[str, Category]
    platforms: Mapping[str, Platform]
    architectures: Mapping[str, Architecture]
    environments: Mapping[str, Environment]
    topologies: Mapping[str, Topology]
    profiles: Mapping[str, Profile]
    gpus: Mapping[str, Gpu] = field(default_factory=dict)
    collectives: Mapping[str, Collective] = field(default_factory=dict)
    vendors: Mapping[str, Vendor] = field(default_factory=dict)
    images: Mapping[str, Image] = field(default_factory=dict)

    def vendor_of(self, architecture: str) -> Vendor:
        """Returns the maker of an architecture. One that nobody claims is the first vendor's."""
        every = list(self.vendors.values())
        own = (each for each in every if re.fullmatch(each.architecture_pattern, architecture))
        return next(own, every[0]) if architecture else every[0]

    def platform_of(self, provider_id: str | None, labels: Mapping[str, str]) -> str:
        """Returns a node's platform. A site's platforms are tried before the built-in ones."""
        hostname = labels.get("kubernetes.io/hostname", "")
        for platform in reversed(list(self.platforms.values())):
            for match in platform.detect:
                if (
                    bool(provider_id) == bool(match.provider_id)
                    and (provider_id or "").startswith(match.provider_id)
                    and (match.label is None or match.label in labels)
                    and match.hostname_contains in hostname
                ):
                    return platform.name
        return "onprem"

    def fabrics(self, platform: str, architecture: str) -> list[str]:
        """Returns the accepted values of `spec.fabric`, the default first. Empty accepts any."""
        offered = self.platforms[platform].fabrics
        return list(offered.get(architecture, offered.get("default", [])))
