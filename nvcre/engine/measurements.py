"""What one group's run shows: a pass, a failure, or nothing."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from math import ceil

from nvcre.api.base import Object
from nvcre.api.conditions import Reason
from nvcre.api.findings import Finding
from nvcre.api.metrics import Metric, Shortfall
from nvcre.api.parts import Part, Reading
from nvcre.api.reasons import SLOW, NodeReason
from nvcre.api.records import Group, PlannedCategory, Rules
from nvcre.api.result import Fault, Outcome, Result
from nvcre.api.status import NodeState
from nvcre.api.text import elide
from nvcre.checks import speed_metric
from nvcre.engine import fleet_parts
from nvcre.judge import peers
from nvcre.judge.reasons import REASONS

_WITHIN_A_DOMAIN = {"NVLink", "multi-node NVLink", "P2P", "SHM"}


@dataclass(frozen=True, slots=True, eq=False)
class Measurement:
    """One group's run. It depends on the nodes and their switches, or on one `rail` of them.

    If it neither passed nor failed, it is no evidence for or against any of those parts. A run
    whose speed had no limit counts as passed here, so that its peers can still be held to it.
    """

    group: Group
    result: Result
    passed: bool = False
    failed: bool = False
    speed: float = 0
    shortfall: Shortfall | None = None
    """Set if it was far behind its peers, whether or not that failed it."""
    rail: int | None = None
    weak: bool = False
    """Whether it passed only by being no slower than the other rails of a slow pair."""
    excused: bool = False
    """Whether it failed for a cause that was known already, and so says nothing new."""

    @classmethod
    def of(cls, group: Group, usual: float | None, limit: float, rules: Rules) -> "Measurement":
        """Fails a group that is `limit` percent or more behind the `usual` speed."""
        result = group.result or Result(verdict=Outcome.NO_RESULT, reason=Reason.RESULT_MISSING)
        speed, metric = speed_of(group, rules) or 0, speed_metric(result)
        # A group that lost a member says nothing of the others.
        ran = not group.culprit and (result.ran_well or result.verdict == Outcome.FAILED)
        if result.corrupt or (ran and result.verdict == Outcome.FAILED):
            return cls(group, result, failed=True, speed=speed)
        if not ran:
            return cls(group, result)
        behind = (
            peers.shortfall(metric, speed, usual, min(limit, rules.slow_percent))
            if metric
            else None
        )
        too_slow = behind is not None and behind.percent >= limit
        return cls(group, result, not too_slow, too_slow, speed, behind)

    @property
    def nodes(self) -> list[str]:
        return self.group.nodes

    @property
    def is_slow(self) -> bool:
        return self.reason in SLOW

    @property
    def reason(self) -> str:
        return NodeReason.BELOW_MEDIAN if self.shortfall else self.result.reason

    @property
    def message(self) -> str:
        if self.shortfall:
            return self.shortfall.message
        return self.result.message.rstrip(". ") or self.result.reason

    @property
    def named_hosts(self) -> list[str]:
        """The members of a failed group that its own output gives evidence against."""
        hosts = {self.result.host, *self.result.hosts} if self.result.fault == Fault.NODE else set()
        return [name for name in self.nodes if name in hosts] if self.failed else []

    def other(self, name: str) -> str:
        """Returns the other node of a pair."""
        return self.nodes[1] if self.nodes[0] == name else self.nodes[0]

    def port(self, name: str) -> Reading:
        """Returns what the pair read of a node's NIC on this measurement's rail."""
        place, judged = (self.nodes.index(name), self.rail or 0), self.group.result
        parts = self.result.parts or (judged and judged.parts) or ()
        readings = (p for p in parts if p.kind == "nic" and (p.rank, p.index) == place)
        return next(readings, Reading(kind="nic", index=place[1]))

    def finding(self, nodes: Sequence[str], state: NodeState, **fields: object) -> Finding:
        """Returns a finding that rests on this measurement. `fields` replace what it says."""
        message = self.message
        if not (self.failed or nodes[1:]):  # A lost node's own line has its name already.
            message = message.removeprefix(f"{nodes[0]} ")
        own: Object = {"reason": self.reason, "message": elide(message, 512)}
        own["remedy"] = None if self.shortfall else self.result.remedy
        if state == NodeState.FAILED:
            own["part"] = Part(kind="node", node=nodes[0])
            own["reason"] = blame_reason(self.reason)
            if self.shortfall and (disk := _disk_of(self.group)):
                own |= {"part": disk.part(nodes[0]), "remedy": REASONS["SlowDisk"].remedy}
        if self.failed:
            own["symptom"] = NodeReason.WRONG_VALUES if self.result.corrupt else self.reason
            is_shared = bool(self.nodes[1:]) and over_network(self.result.transport) is not False
            own["over_network"] = is_shared or None
        return Finding(nodes=list(nodes), result=state, **own | fields)

    def values(self, name: str, category: str) -> Object:
        """Returns the fields of a member's NodeResult that hold what the group measured."""
        result = self.result
        rank = self.nodes.index(name) if result.devices or result.parts else 0
        devices = {}
        for key, values in result.devices.items():
            each = ceil(len(values) / len(self.nodes))
            devices[key] = values[rank * each : (rank + 1) * each]
        own = [r.model_copy(update={"rank": 0}) for r in result.parts or () if r.rank == rank]
        return {
            "parts": {category: own} if own else None,
            "metrics": {category: result.metrics} if result.metrics else {},
            "devices": {category: devices} if devices else None,
        }


def _disk_of(group: Group) -> Reading | None:
    """Returns the disk whose speed is the group's speed, if the group tested one."""
    metric = group.result and speed_metric(group.result)
    parts = group.result.parts if group.result and metric and metric.part == "disk" else None
    return next((each for each in parts or () if each.kind == "disk"), None)


def _kind_of(group: Group) -> Hashable:
    """Returns what a group's peers share with it: its size, and the model of a tested disk."""
    disk = _disk_of(group)
    return len(group.nodes), disk and (disk.facts.get("model"), disk.facts.get("members"))


def blame_reason(symptom: str) -> NodeReason:
    """Returns the reason of a node that is blamed. Other programs taint nodes by these two."""
    return NodeReason.THRESHOLD_VIOLATION if symptom in SLOW else NodeReason.WORKLOAD_FAILED


def over_network(transport: str | None) -> bool | None:
    """Returns whether the data left NVLink and the host, or None if the test did not say."""
    return not _WITHIN_A_DOMAIN.issuperset(transport.split(", ")) if transport else None


def speed_of(group: Group, rules: Rules) -> float | None:
    metric = group.result and speed_metric(group.result)
    return measured(group.result, rules).get(metric.key) if metric else None


def measured(result: Result | None, rules: Rules) -> dict[str, float]:
    """Returns the metrics of a test that ran to its end."""
    return result.metrics if result and result.ran_well else rules.metrics(result)


def usual_speeds(
    groups: Sequence[Group],
    rules: Rules,
    kind: Callable[[Group], Hashable] = _kind_of,
) -> list[float | None]:
    """Returns for each group the median of its kind, or else that of earlier runs, if known."""
    kinds, speeds = list(map(kind, groups)), [speed_of(group, rules) for group in groups]
    metrics = (speed_metric(group.result) for group in groups if group.result)
    known = ((k, speed) for k, speed in zip(kinds, speeds, strict=True) if speed is not None)
    usual = peers.usual_speeds(known, rules.peers, next(filter(None, metrics), Metric("")))

    def of_earlier_runs(group: Group) -> float | None:
        transport = group.result.transport if group.result else None
        return (rules.usual or {}).get(rules.like(len(group.nodes), transport))

    return [usual.get(k) or of_earlier_runs(group) for k, group in zip(kinds, groups, strict=True)]


def of_ordinary_groups(groups: Sequence[Group], category: PlannedCategory) -> list[Measurement]:
    """Returns the measurement of each group, held to the groups of its size."""
    limit, rules = category.max_below_median_percent or float("inf"), category.rules
    compared = fleet_parts.compared(groups, rules)
    found = []
    for position, usual in enumerate(usual_speeds(groups, rules)):
        group = groups[position]
        judged = (
            group.model_copy(update={"result": compared[position]})
            if position in compared
            else group
        )
        found.append(replace(Measurement.of(judged, usual, limit, rules), group=group))
    return found


def alike(measurements: Iterable[Measurement]) -> list[Measurement]:
    """Returns the failures that have the most common reason."""
    failures = [each for each in measurements if each.failed]
    reasons = Counter(each.reason for each in failures).most_common(1)
    return [each for each in failures if each.reason == reasons[0][0]]
