"""The fields that the planner reads of each kind. Nothing else is saved, or read from a file."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field, model_validator

from nvcre.api import kinds
from nvcre.api.base import Stored
from nvcre.api.fields import matching
from nvcre.api.quantities import QUANTITY

Amounts = dict[str, Annotated[str, matching(QUANTITY, "a quantity such as 8 or 800Gi", 32)]]


class Part(Stored):
    # No schema is published, and finding each class's source is most of this module's import.
    model_config = ConfigDict(use_attribute_docstrings=False)

    @model_validator(mode="before")
    @classmethod
    def _null_is_unset(cls, data: Any) -> Any:
        return {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data


class Metadata(Part):
    name: Annotated[str, Field(min_length=1, max_length=253)]
    namespace: str | None = None
    uid: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class Named(Part):
    metadata: Metadata


class PriorityClass(Named):
    value: int = 0
    preemption_policy: str | None = None


class Taint(Part):
    key: str
    value: str | None = None
    effect: str


class NodeSpec(Part):
    provider_id: str | None = Field(default=None, alias="providerID")
    unschedulable: bool | None = None
    taints: list[Taint] = []


class NodeCondition(Part):
    type: str
    status: str
    message: str | None = None
    last_transition_time: str | None = None


class NodeInfo(Part):
    system_uuid: str | None = Field(default=None, alias="systemUUID")


class NodeStatus(Part):
    capacity: Amounts = {}
    allocatable: Amounts = {}
    conditions: list[NodeCondition] = []
    node_info: NodeInfo = NodeInfo()


class Node(Named):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class Resources(Part):
    requests: Amounts = {}


class Container(Part):
    image: str = ""
    restart_policy: str | None = None
    resources: Resources = Resources()


class PodSpec(Part):
    node_name: str = ""
    init_containers: list[Container] = []
    containers: list[Container] = []
    resources: Resources = Resources()
    overhead: Amounts = {}


class PodStatus(Part):
    phase: str = ""


class Pod(Named):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()


class NetworkSpec(Part):
    config: str | None = None


class Network(Named):
    spec: NetworkSpec = NetworkSpec()


class Port(Part):
    port: int


class ServiceSpec(Part):
    type: str | None = None
    cluster_ip: str | None = Field(default=None, alias="clusterIP")
    internal_traffic_policy: str | None = None
    selector: dict[str, str] = {}
    ports: list[Port] = []


class Service(Named):
    spec: ServiceSpec = ServiceSpec()


class EndpointConditions(Part):
    ready: bool | None = None


class Endpoint(Part):
    node_name: str | None = None
    conditions: EndpointConditions = EndpointConditions()


class EndpointSlice(Named):
    endpoints: list[Endpoint] = []


class Attribute(Part):
    string: str | None = None
    flag: bool | None = Field(default=None, alias="bool")


class Device(Part):
    attributes: dict[str, Attribute] = {}


class Pool(Part):
    name: str
    generation: int = 0


class SliceSpec(Part):
    driver: str
    node_name: str | None = None
    pool: Pool
    devices: list[Device] = []


class ResourceSlice(Named):
    spec: SliceSpec


SHAPES: dict[kinds.Kind, type[Named]] = {
    kinds.NODE: Node,
    kinds.POD: Pod,
    kinds.NAD: Network,
    kinds.SERVICE: Service,
    kinds.ENDPOINT_SLICE: EndpointSlice,
    kinds.RESOURCE_SLICE: ResourceSlice,
    kinds.SERVICE_ACCOUNT: Named,
    kinds.DEVICE_CLASS: Named,
    kinds.PRIORITY_CLASS: PriorityClass,
    kinds.STORAGE_CLASS: Named,
}
NAMESPACED = {kinds.POD, kinds.NAD, kinds.SERVICE, kinds.ENDPOINT_SLICE, kinds.SERVICE_ACCOUNT}


class Contents(Part):
    """A snapshot's account of itself. Without it, no NAD could mean that none was asked for."""

    namespace: str = "default"
    listed: str = ""
    """The resources of which the file has all that matter, with spaces between."""
    served: str = ""
    not_served: str = ""


class Index(Named):
    data: Contents


INDEX = "nvcre-snapshot"
"""The name of the ConfigMap that holds the Contents."""
