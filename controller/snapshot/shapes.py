"""The fields that the planner reads of each kind. Nothing else is saved, or read from a file."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field, model_validator

from nvcre.api import kinds
from nvcre.api.base import Stored
from nvcre.api.fields import matching
from nvcre.api.quantities import QUANTITY

Amount = Annotated[str, matching(QUANTITY, "a quantity such as 8 or 800Gi", 32)]
Amounts = dict[str, Amount]


class Shape(Stored):
    # No schema is published, and reading each class's source would slow the import.
    model_config = ConfigDict(use_attribute_docstrings=False)

    @model_validator(mode="before")
    @classmethod
    def _null_is_unset(cls, data: Any) -> Any:
        return {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data


class ObjectMeta(Shape):
    name: Annotated[str, Field(min_length=1, max_length=253)]
    namespace: str | None = None
    uid: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class Named(Shape):
    metadata: ObjectMeta


class PriorityClass(Named):
    value: int = 0
    preemption_policy: str | None = None


class Taint(Shape):
    key: str
    value: str | None = None
    effect: str


class NodeSpec(Shape):
    provider_id: str | None = Field(default=None, alias="providerID")
    unschedulable: bool | None = None
    taints: list[Taint] = []


class ConditionShape(Shape):
    type: str
    status: str
    message: str | None = None
    last_transition_time: str | None = None


class NodeInfo(Shape):
    system_uuid: str | None = Field(default=None, alias="systemUUID")


class NodeStatus(Shape):
    capacity: Amounts = {}
    allocatable: Amounts = {}
    conditions: list[ConditionShape] = []
    node_info: NodeInfo = NodeInfo()


class NodeShape(Named):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class ResourceRequirements(Shape):
    requests: Amounts = {}


class Container(Shape):
    image: str = ""
    restart_policy: str | None = None
    resources: ResourceRequirements = ResourceRequirements()


class Reference(Shape):
    name: str = ""


class PodSpec(Shape):
    node_name: str = ""
    runtime_class_name: str | None = None
    init_containers: list[Container] = []
    containers: list[Container] = []
    resources: ResourceRequirements = ResourceRequirements()
    overhead: Amounts = {}
    resource_claims: list[Reference] | None = None


class PodStatus(Shape):
    phase: str = ""
    conditions: list[ConditionShape] = []


class PodShape(Named):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()


class VolumeClaimSpec(Shape):
    access_modes: list[str] = []
    volume_mode: str | None = None


class VolumeClaimStatus(Shape):
    phase: str = ""


class VolumeClaim(Named):
    spec: VolumeClaimSpec = VolumeClaimSpec()
    status: VolumeClaimStatus = VolumeClaimStatus()


class NadSpec(Shape):
    config: str | None = None


class NadShape(Named):
    spec: NadSpec = NadSpec()


class ServicePort(Shape):
    port: int


class ServiceSpec(Shape):
    type: str | None = None
    cluster_ip: str | None = Field(default=None, alias="clusterIP")
    internal_traffic_policy: str | None = None
    selector: dict[str, str] = {}
    ports: list[ServicePort] = []


class Service(Named):
    spec: ServiceSpec = ServiceSpec()


class EndpointConditions(Shape):
    ready: bool | None = None


class Endpoint(Shape):
    node_name: str | None = None
    conditions: EndpointConditions = EndpointConditions()


class EndpointSlice(Named):
    endpoints: list[Endpoint] = []


class Attribute(Shape):
    string: str | None = None
    version: str | None = None
    flag: bool | None = Field(default=None, alias="bool")


class Capacity(Shape):
    value: Amount


class CounterUse(Shape):
    counter_set: str = ""


class Device(Shape):
    name: str = ""
    attributes: dict[str, Attribute] = {}
    capacity: dict[str, Capacity] | None = None
    taints: list[Taint] | None = None
    allow_multiple_allocations: bool | None = None
    consumes_counters: list[CounterUse] | None = None


class Pool(Shape):
    name: str
    generation: int = 0


class SliceSpec(Shape):
    driver: str
    node_name: str | None = None
    pool: Pool
    devices: list[Device] = []


class ResourceSlice(Named):
    spec: SliceSpec


class Cel(Shape):
    expression: str = ""


class Selector(Shape):
    cel: Cel = Cel()


class DeviceClassSpec(Shape):
    selectors: list[Selector] = []


class DeviceClass(Named):
    spec: DeviceClassSpec = DeviceClassSpec()


class AllocatedDevice(Shape):
    driver: str
    pool: str
    device: str
    admin_access: bool | None = None


class AllocatedDevices(Shape):
    results: list[AllocatedDevice] = []


class Requirement(Shape):
    values: list[str] = []


class NodeSelectorTerm(Shape):
    match_fields: list[Requirement] = []


class NodeSelector(Shape):
    node_selector_terms: list[NodeSelectorTerm] = []


class Allocation(Shape):
    devices: AllocatedDevices = AllocatedDevices()
    node_selector: NodeSelector | None = None


class Consumer(Reference):
    resource: str = ""


class ClaimStatus(Shape):
    allocation: Allocation | None = None
    reserved_for: list[Consumer] = []


class ResourceClaim(Named):
    status: ClaimStatus = ClaimStatus()


SHAPES: dict[kinds.Kind, type[Named]] = {
    kinds.NODE: NodeShape,
    kinds.POD: PodShape,
    kinds.NAD: NadShape,
    kinds.SERVICE: Service,
    kinds.ENDPOINT_SLICE: EndpointSlice,
    kinds.RESOURCE_SLICE: ResourceSlice,
    kinds.RESOURCE_CLAIM: ResourceClaim,
    kinds.SERVICE_ACCOUNT: Named,
    kinds.DEVICE_CLASS: DeviceClass,
    kinds.PRIORITY_CLASS: PriorityClass,
    kinds.STORAGE_CLASS: Named,
    kinds.VOLUME_CLAIM: VolumeClaim,
}
NAMESPACED = {
    kinds.POD,
    kinds.NAD,
    kinds.SERVICE,
    kinds.ENDPOINT_SLICE,
    kinds.RESOURCE_CLAIM,
    kinds.SERVICE_ACCOUNT,
    kinds.VOLUME_CLAIM,
}


class Contents(Shape):
    """Says what a snapshot covers, so that "no NADs" differs from "NADs were not saved"."""

    namespace: str = "default"
    listed: str = ""
    """The resources that were listed in full, separated by spaces."""
    served: str = ""
    not_served: str = ""


class Index(Named):
    data: Contents


INDEX = "nvcre-snapshot"
"""The name of the ConfigMap that holds the Contents."""
