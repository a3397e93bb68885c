"""All that a policy's decisions depend on: its spec, its nodes, their records, and the runs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from pydantic import ValidationError

from nvcre.api import kinds, names
from nvcre.api.base import Object
from nvcre.api.conditions import is_finished
from nvcre.api.policy import NODE_CONDITION, RETEST, PolicySpec
from nvcre.api.quantities import after, seconds
from nvcre.api.records import Owner
from nvcre.api.status import CertificationStatus
from nvcre.api.target import Target
from nvcre.controller.admission import sets, targets
from nvcre.controller.admission.taints import Tolerance
from nvcre.controller.model.nodes import Node
from nvcre.controller.node_marks.rules import Mark
from nvcre.controller.policy.records import POLICY_RUN, RECORDED, NodeRecord, RunRequest, Signals
from nvcre.engine import criteria

_FIRST_RETRY, _LAST_RETRY = timedelta(minutes=5), timedelta(days=1)


class Explanation(NamedTuple):
    reason: str
    message: str


class NodeCondition(NamedTuple):
    status: str
    reason: str
    message: str
    heartbeat: str | None = None
    transition: str | None = None


class NodeFacts(NamedTuple):
    """The fields of a Node that only a policy needs."""

    name: str
    signals: Signals
    created: datetime
    condition: NodeCondition | None

    @classmethod
    def of(cls, obj: Object) -> "NodeFacts":
        node, metadata, status = Node.of(obj), obj["metadata"], obj.get("status", {})
        ids = {
            "uid": node.uid,
            "system_uuid": node.system_uuid,
            "provider_id": node.provider_id,
            "boot": status.get("nodeInfo", {}).get("bootID"),
            "request": metadata.get("annotations", {}).get(RETEST),
        }
        digests = {key: names.digest(value, length=10) for key, value in ids.items() if value}
        own = (
            NodeCondition(
                each.get("status", ""),
                each.get("reason", ""),
                each.get("message", ""),
                each.get("lastHeartbeatTime"),
                each.get("lastTransitionTime"),
            )
            for each in status.get("conditions") or ()
            if each["type"] == NODE_CONDITION
        )
        created = datetime.fromisoformat(metadata["creationTimestamp"])
        return cls(node.name, Signals(**digests), created, next(own, None)).with_driver(node.driver)

    def with_driver(self, version: str) -> "NodeFacts":
        # A label that has only the major version must not look like another driver.
        driver = version[:63] if "." in version else ""
        if driver == self.signals.driver:
            return self
        return self._replace(signals=replace(self.signals, driver=driver))


def run_suffix(policy_uid: str, request: RunRequest) -> str:
    """Returns the end of the name of a policy's run."""
    return f"-{names.digest(policy_uid, length=5)}-{request.number}"


@dataclass(frozen=True)
class RunSummary:
    """A Certification that a policy created, or any other that has not ended."""

    owner: Owner
    created: datetime
    target: Target
    policy: str
    """The UID of the policy that made it, if one did."""
    request: RunRequest | None
    started: datetime | None
    stopping: bool
    status: CertificationStatus | None
    """None until the run has ended."""
    blamed: tuple[str, ...] | None
    """The nodes that it found failed or suspect. None until its results are recorded."""
    is_owned: bool = False
    """Whether it would be deleted with its policy, as the runs of earlier releases were."""

    @classmethod
    def of(cls, certification: Object) -> "RunSummary | None":
        metadata, finished = certification["metadata"], is_finished(certification)
        annotations, owners = metadata.get("annotations", {}), metadata.get("ownerReferences", ())
        owning = next((each["uid"] for each in owners if each["kind"] == kinds.POLICY.name), "")
        request = None
        with suppress(ValidationError):
            request = RunRequest.model_validate_json(annotations.get(POLICY_RUN, ""))
        policy = (request.policy or owning) if request else ""
        # A copy that somebody made of a policy's run, under another name, is not the policy's.
        if not (request and policy and metadata["name"].endswith(run_suffix(policy, request))):
            request, policy = None, ""
        if finished and request is None:
            return None
        try:
            status = CertificationStatus.model_validate(certification.get("status") or {})
            target = Target.stored(certification["spec"]["target"])
        except ValidationError:
            return None
        cancelled = annotations.get(names.CANCEL, "false") != "false"
        is_recorded = finished and RECORDED in annotations
        return cls(
            owner=Owner.of(certification),
            created=datetime.fromisoformat(metadata["creationTimestamp"]),
            target=target,
            policy=policy,
            request=request,
            started=status.start_time,
            stopping=cancelled or "deletionTimestamp" in metadata,
            status=status if finished else None,
            blamed=tuple(annotations[RECORDED].split()) if is_recorded else None,
            is_owned=bool(owning),
        )

    @property
    def ended(self) -> datetime:
        return (self.status and self.status.completion_time) or self.created


@dataclass(frozen=True)
class Policy:
    """One generation of a policy whose spec can be read."""

    owner: Owner
    spec: PolicySpec

    @cached_property
    def key(self) -> str:
        return f"{self.owner.namespace}/{self.owner.name}"

    @cached_property
    def template(self) -> str:
        return names.digest(self.spec.template.model_dump_json(exclude_none=True))

    @cached_property
    def tests(self) -> list[str]:
        """For each category, a digest of the options that may change its measurements."""
        template = self.spec.template
        judging = {"thresholds", "max_below_median_percent", "speed_floors", "priority_class_name"}
        return [
            names.digest(
                category.name,
                template.options_for(index).model_dump_json(exclude_none=True, exclude=judging),
            )
            for index, category in enumerate(template.categories)
        ]

    @cached_property
    def interval(self) -> timedelta | None:
        if not self.spec.interval:
            return None
        return after(datetime.min, seconds(self.spec.interval)) - datetime.min  # noqa: DTZ901

    @cached_property
    def gate_tolerations(self) -> list[Object]:
        return [{"key": gate, "operator": "Exists"}] if (gate := self.spec.gate_taint) else []

    @property
    def look_interval(self) -> timedelta:
        return min(self.interval or _LAST_RETRY, _LAST_RETRY)

    def backoff(self, attempts: int) -> timedelta:
        doubled: timedelta = _FIRST_RETRY * 2 ** min(attempts - 1, 20)
        return min(doubled, self.interval or _LAST_RETRY)

    def is_covered_by(self, record: NodeRecord) -> bool:
        """Returns whether a node's last test had every category that the template has now."""
        tested = record.categories
        return tested is None or all(
            any(criteria.includes(each, category.name) for each in tested)
            for category in self.spec.template.categories
        )

    def gates(self, node: Node) -> bool:
        return any(taint["key"] == self.spec.gate_taint for taint in node.taints)


class Member(NamedTuple):
    """One of a policy's nodes, with what is stored about it."""

    name: str
    node: Node
    facts: NodeFacts
    mark: Mark | None
    record: NodeRecord | None
    gated: bool
    pool: str
    """Its set of like machines. Only nodes of one set are tested together or compared."""

    @property
    def failed(self) -> bool:
        return bool(self.mark and self.mark.failed)

    @property
    def has_findings(self) -> bool:
        return bool(self.mark and (self.mark.failed or self.mark.suspect))


class CheckedSpec(NamedTuple):
    problem: Explanation | None = None
    """While there is a problem, no run starts."""
    categories: Sequence[tuple[int, bool]] = ()
    """For each category, the fewest nodes on which it runs in full, and whether it is per rail."""
    priority_class: str | None = None
    warnings: tuple[str, ...] = ()
    lockout: Explanation | None = None
    """Which taint the nodes' DaemonSets do not tolerate. Runs go on all the same."""

    @property
    def min_nodes(self) -> int:
        return max((nodes for nodes, _ in self.categories), default=1)


@dataclass(frozen=True)
class PolicyState:
    policy: Policy
    checked: CheckedSpec
    members: Mapping[str, Member]
    runs: Sequence[RunSummary]
    """The runs of the whole cluster, not only this policy's."""
    marks: Mapping[str, Mark]
    now: datetime
    holder: Callable[[str], str | None] = lambda node: None
    """Returns the name of somebody else's pod that holds GPUs on the node."""
    taint_room: int = 1 << 30
    """How many more nodes may be tainted within the limit of the node marks."""
    last_number: int = 0
    free_since: Mapping[str, datetime] = field(default_factory=dict)
    """Since when each due node could have been tested."""
    overlaps: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The selected nodes that belong to an older policy, by that policy."""

    @cached_property
    def own_runs(self) -> list[tuple[RunSummary, RunRequest]]:
        """This policy's runs, oldest first."""
        uid = self.policy.owner.uid
        found = ((run, run.request) for run in self.runs if run.request and run.policy == uid)
        return sorted(found, key=lambda pair: pair[1].number)

    @cached_property
    def testing(self) -> dict[str, RunSummary]:
        """The run that tests each node. A run keeps its nodes until its results are recorded."""
        return {
            name: run
            for run, request in self.own_runs
            if run.blamed is None and not request.is_look
            for name in request.nodes
        }

    @cached_property
    def tolerance(self) -> Tolerance:
        nodes = [member.node for member in self.members.values() if member.node.has_gpus]
        return Tolerance(self.policy.spec.template, nodes)

    @cached_property
    def latest_number(self) -> int:
        return max([self.last_number, *(request.number for _, request in self.own_runs)])


def unclaimed(policies: Iterable[Policy], nodes: Sequence[Node]) -> list[Node]:
    selected = (targets.matching(each.spec.template.target, nodes) for each in policies)
    claimed = {node.name for some in selected for node in some}
    return [node for node in nodes if node.name not in claimed]


def divide(
    policy: Policy, older: Iterable[Policy], nodes: Iterable[Node]
) -> tuple[list[Node], dict[str, list[str]]]:
    """Returns the policy's own nodes, and those that it loses to each older policy."""
    mine, overlaps = targets.matching(policy.spec.template.target, nodes), {}
    for other in older:
        theirs = targets.matching(other.spec.template.target, mine)
        if shared := [node.name for node in theirs if node.has_gpus]:
            overlaps[other.key] = shared
        taken = {node.name for node in theirs}
        mine = [node for node in mine if node.name not in taken]
    return mine, overlaps


def members_of(
    policy: Policy,
    nodes: Iterable[Node],
    facts: Callable[[str], NodeFacts],
    marks: Mapping[str, Mark],
    records: Mapping[str, NodeRecord],
) -> dict[str, Member]:
    """Returns the policy's GPU nodes, and gated or known nodes whose GPUs may not show yet."""
    own = {name: record for name, record in records.items() if record.policy == policy.key}
    nodes = [node for node in nodes if node.has_gpus or node.name in own or policy.gates(node)]
    pools = _pools(nodes)
    return {
        node.name: Member(
            node.name,
            node,
            # Under DRA, the driver's version is in the node's slices and not in the Node.
            facts(node.name).with_driver(node.driver),
            marks.get(node.name),
            own.get(node.name),
            policy.gates(node),
            pools[node.name],
        )
        for node in nodes
    }


def _pools(nodes: Sequence[Node]) -> dict[str, str]:
    """Returns the title of each node's set, as a Certification of all these nodes would have it."""
    # Where no node of a machine type names its GPU, the type stands for the GPU.
    labelled = {sets.machine_type(node) for node in nodes if node.product}
    products = {
        node.name: node.product or sets.machine_type(node)
        for node in nodes
        if node.product or sets.machine_type(node) not in labelled
    }
    found = sets.split(nodes, products)
    titled = zip(sets.titles(found), found, strict=True)
    return {node.name: title for title, each in titled for node in each.nodes}
