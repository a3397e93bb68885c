"""The status of a Certification. It stays small: lists of nodes go to ConfigMaps."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from nvcre.api.base import Stored
from nvcre.api.conditions import PHASES, Condition, Conditions
from nvcre.api.parts import FailedPart, Reading


class Verdict(StrEnum):
    """A run's result, worst first."""

    FAILED = "Failed"
    REFUSED = "Refused"
    INCOMPLETE = "Incomplete"
    PASSED = "Passed"


class NodeState(StrEnum):
    """A node's result, worst first. Over several tests a node has the worst of its results."""

    FAILED = "Failed"
    SUSPECT = "Suspect"
    UNTESTED = "Untested"
    PASSED = "Passed"


class NodeResult(Stored):
    name: str
    result: NodeState
    reason: str
    message: str = ""
    category: str | None = None
    """The category that decided a result other than `Passed`."""
    metrics: dict[str, dict[str, float]] = {}
    """The node's metrics, by category."""
    partners: list[str] = []
    """Nodes that it was tested with; the first few, if the group was large."""
    devices: dict[str, dict[str, list[float | None]]] | None = None
    """A value for each of the node's GPUs or NICs, by category and metric."""
    parts: dict[str, list[Reading]] | None = None
    """Its GPUs and NICs, by the category that read them."""


class FabricFault(Stored):
    key: str
    """The node label that names the switch or rack. Empty if only measurements show it."""
    value: str
    nodes: list[str]
    message: str = ""
    rail: int | None = None
    """Null for a fault on all rails, or one that a collective found."""
    part: str | None = None
    """`leaf`, `uplinks` or `spine`, where the test of rails found it."""
    port: str | None = None
    """The nodes' device on that rail."""
    expected_gbps: float | None = None
    measured_gbps: float | None = None
    either_side: bool | None = None
    """Whether the same fault on the other side would give the same measurements."""

    @property
    def name(self) -> str:
        where = f"{self.key}={self.value}" if self.key else self.value
        return where if self.rail is None else f"rail {self.rail} of {where}"

    @property
    def identity(self) -> tuple[object, ...]:
        return self.key, self.value, self.rail, self.part


class NodeCounts(Stored):
    total: int = 0
    passed: int = 0
    failed: int = 0
    suspect: int = 0
    untested: int = 0


class WorkflowRef(Stored):
    name: str
    namespace: str


class ConfigMapRef(Stored):
    kind: str = "ConfigMap"
    name: str


class CategoryStatus(Stored):
    domain: str
    variant: str
    set: str | None = None
    """In a mixed fleet, the name of the set of like machines that runs it."""
    status: Literal["Pending", "InProgress", "Succeeded", "Failed"] = "Pending"
    reason: str | None = None
    message: str | None = None
    workflow_ref: WorkflowRef | None = None
    """The first Workflow of the latest round."""
    succeeded_nodes_ref: ConfigMapRef | None = None
    """The ConfigMap that holds `succeeded-nodes.csv.gz`."""
    failed_nodes_ref: ConfigMapRef | None = None
    """The ConfigMap that holds `failed-nodes.json.gz`, with only the nodes that are blamed."""
    resolved_fabric: str | None = None
    start_time: datetime | None = None
    completion_time: datetime | None = None
    rounds: int | None = None
    groups: int | None = None
    """Groups in the latest round."""
    groups_done: int | None = None
    metrics: dict[str, float] | None = None
    """The median over the groups."""
    speed_judged: bool | None = None
    """False where a speed was measured and no threshold was set for it."""


class SetStatus(Stored):
    """One set of like machines of a mixed fleet. Its other fields mean what the run's do."""

    name: str
    gpu: str
    verdict: Verdict | None = None
    reason: str
    message: str
    notice: str | None = None
    nodes: NodeCounts


class CertificationStatus(Stored):
    verdict: Verdict | None = None
    """The answer for the whole run. It is set once, when the run ends."""
    reason: str | None = None
    """The reason of whichever of InProgress, Succeeded and Failed is true."""
    summary: str | None = None
    """One line for `kubectl get`: the first fault, or else what the run is doing or found."""
    notice: str | None = None
    """What the verdict's message says besides the findings, such as why the run stopped."""
    kept_out: list[FailedPart] | None = None
    """The parts of its nodes that have failed so often that no pass clears them."""
    progress: str | None = None
    """How many categories have ended, out of all."""
    start_time: datetime | None = None
    completion_time: datetime | None = None
    expected_completion_time: datetime | None = None
    """When the run is expected to end. Set only while it runs."""
    platform: str | None = None
    gpu: str | None = None
    """The GPU architecture. Those of a mixed fleet are joined by `/`."""
    sets: list[SetStatus] | None = None
    """The sets of like machines, if the fleet is mixed."""
    nodes: NodeCounts | None = None
    node_results_ref: ConfigMapRef | None = None
    """The ConfigMap that holds `node-results.json.gz`, with a result for every target node."""
    conditions: Conditions = []
    category_statuses: list[CategoryStatus] | None = None
    """One for each of `spec.categories`, set by set. Absent if the run was refused up front."""

    @property
    def phase(self) -> Condition | None:
        """Whichever of InProgress, Succeeded and Failed is true."""
        return next((c for c in self.conditions if c.type in PHASES and c.status == "True"), None)
