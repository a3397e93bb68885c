"""A category of a report, as the findings and the passes that the covering rule compares."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from functools import cached_property
from typing import NamedTuple

from nvcre.api.reasons import SLOW, NodeReason
from nvcre.api.report import Category, Demand, FailedGroup, Limit, PassedGroup
from nvcre.api.status import FabricFault, NodeResult, NodeState
from nvcre.controller.model.machines import Machine
from nvcre.controller.results import blame, criteria
from nvcre.controller.results.coverage import FLOOR, PEERS, Pass, Witness

Topology = Mapping[str, Mapping[str, str]]
"""By node, its labels that name switches and racks."""

_WITHIN_A_DOMAIN = {"NVLink", "multi-node NVLink", "P2P", "SHM"}


class Proceedings(NamedTuple):
    """As much of a run's report as findings and passes are read from."""

    categories: Sequence[Category]
    faults: Sequence[FabricFault]


def criteria_of(category: Category) -> dict[str, str]:
    steering = {key: value for key, value in category.settings.items() if key in criteria.NARROWING}
    return category.criteria | steering


def crossed_by(fault: FabricFault) -> str:
    """The label across which a group must pass. Empty if any group uses it, or none names it."""
    return "" if fault.part == "leaf" else fault.key


def over_network(transport: str | None) -> bool | None:
    """None where the test did not say."""
    return not _WITHIN_A_DOMAIN.issuperset(transport.split(", ")) if transport else None


class Passes:
    """What the groups that passed a category show of each node."""

    def __init__(self, category: Category, topology: Topology, excused: Set[str]) -> None:
        self._name, self._criteria = category.name, criteria_of(category)
        self._topology, self._excused = topology, excused
        self._groups: dict[str, list[Witness]] = defaultdict(list)
        self._crossings: dict[tuple[str, str], list[Witness]] = defaultdict(list)
        for group in map(_witness, category.passed_groups or ()):
            for name in group.nodes:
                self._groups[name].append(group)
            for switch in _crossed(group.nodes, topology):
                self._crossings[switch].append(group)

    def of(self, name: str, machine: Machine) -> Pass:
        switches = self._topology.get(name, {}).items()
        crossings = {switch[0]: self._crossings.get(switch, ()) for switch in switches}
        groups = self._groups.get(name, ())
        return Pass(machine, self._name, self._criteria, groups, crossings, self._excused)


class Findings:
    """What it takes to clear each node that a category did not pass. Like demands are shared."""

    def __init__(
        self, category: Category, faults: Iterable[FabricFault], topology: Topology
    ) -> None:
        self._category, self._topology = category, topology
        self._problems = category.problem_by_node()
        self._failed: dict[str, list[FailedGroup]] = defaultdict(list)
        for group in category.failed_groups or ():
            for name in group.nodes if blame.is_failure(group.reason) else ():
                self._failed[name].append(group)
        own = (category.diagnose and category.diagnose.infrastructure_faults) or ()
        self._faults = [fault for fault in faults if fault.name in own]
        self._demands: dict[tuple[object, ...], list[Demand]] = {}
        self._open: dict[int, bool] = {}

    @cached_property
    def owed(self) -> Demand:
        """Of a node that has only to run the test."""
        floors = [group.floor for group in self._category.passed_groups or () if group.floor]
        floors += (each for g in self._category.failed_groups or () for each in g.limits or ())
        floors = [each for each in floors if each.kind == FLOOR and not each.probe]
        return Demand(
            category=self._category.name,
            criteria=criteria_of(self._category),
            limits=sorted(floors, key=lambda floor: floor.value)[:1],
        )

    def against(self, result: NodeResult) -> Iterator[tuple[NodeResult, Demand]]:
        """A node that is bad itself may also be behind a bad switch, which outlasts its repair."""
        behind = self._behind.get(result.name, ())
        if result.reason == NodeReason.OVERSUBSCRIBED:
            # Any ratio that the site declares answers it.
            laxest = self.owed.criteria | {"oversubscription": "inf"}
            yield result, Demand(category=self.owed.category, criteria=laxest)
        elif not blame.shows_failure(result):
            yield result, self.owed
        elif result.reason != NodeReason.FABRIC_FAULT or not behind:
            yield from ((result, demand) for demand in self._own(result))
        for fault, demand in behind:
            said = {"result": NodeState.SUSPECT, "reason": NodeReason.FABRIC_FAULT}
            message = f"{fault.name}: {fault.message}"
            yield result.model_copy(update=said | {"message": message}), demand

    def groups_of(self, name: str) -> Sequence[FailedGroup]:
        """Those that ran and failed, in order."""
        return self._failed.get(name, ())

    @cached_property
    def _crossing(self) -> dict[tuple[str, str], list[FailedGroup]]:
        found: dict[tuple[str, str], list[FailedGroup]] = defaultdict(list)
        for group in (self._category.failed_groups or ()) if self._faults else ():
            for switch in _crossed(group.nodes, self._topology):
                found[switch] += [group] * blame.is_failure(group.reason)
        return found

    @cached_property
    def _behind(self) -> dict[str, list[tuple[FabricFault, Demand]]]:
        found = defaultdict(list)
        for fault in self._faults:
            groups = self._through(fault)
            demand = self._demand(groups, across=crossed_by(fault) or None, over_network=True)
            members = set(fault.nodes)
            for name in fault.nodes:
                # Where no label names the uplinks, only a pair that crossed them shows the way.
                own = () if fault.key or fault.part == "leaf" else self.groups_of(name)
                pair = min(own, key=lambda group: members.issuperset(group.nodes), default=None)
                together = {"together": sorted(pair.nodes)} if pair else {}
                found[name].append((fault, demand.model_copy(update=together) if pair else demand))
        return found

    def _through(self, fault: FabricFault) -> list[FailedGroup]:
        """The failed groups whose data went through it."""
        if crossed_by(fault):
            return self._crossing.get((fault.key, fault.value), [])
        return list({id(g): g for name in fault.nodes for g in self.groups_of(name)}.values())

    @cached_property
    def _by_switches(self) -> set[int]:
        """The failed groups that a faulty switch explains."""
        found = set()
        for fault in self._faults:
            groups = self._through(fault)
            only_slow = all(group.reason in SLOW for group in groups if group.probe)
            all_kinds = fault.part or not only_slow
            found |= {id(group) for group in groups if group.reason in SLOW or all_kinds}
        return found

    def _own(self, result: NodeResult) -> list[Demand]:
        """A failure that nothing explains may need all of its group, or the paths between them."""
        groups, blamed = self.groups_of(result.name), result.result == NodeState.FAILED
        across = self._lone_switch(result.name) if blamed else None
        key = (blamed, across, *map(id, groups))
        if key not in self._demands:
            unexplained = [group for group in groups if self._is_unexplained(group)]
            whole = [group for group in unexplained if not group.probe]
            held = _smallest(whole or ([] if blamed else unexplained[-1:]))
            network = bool(groups and groups[0].nodes[1:] and over_network(groups[0].transport))
            self._demands[key] = [
                self._demand(groups, together=nodes, across=across, over_network=network)
                for nodes in held or [[]]
            ]
        return self._demands[key]

    def _lone_switch(self, name: str) -> str | None:
        """Where a search had no other node of its switch, that may be what failed."""
        if not any(group.probe for group in self.groups_of(name)):
            return None
        switches = self._topology.get(name, {}).items()
        return next((key for key, value in switches if self._ran_behind[key, value] == 1), None)

    @cached_property
    def _ran_behind(self) -> Counter[tuple[str, str]]:
        passed = {name for group in self._category.passed_groups or () for name in group.nodes}
        ran = passed | self._failed.keys()
        return Counter(switch for name in ran for switch in self._topology.get(name, {}).items())

    def _is_unexplained(self, group: FailedGroup) -> bool:
        """A node that is only slow does not explain a crash."""
        if id(group) not in self._open:
            problems = filter(None, map(self._problems.get, group.nodes))
            culprits = {each.reason for each in problems if each.result == NodeState.FAILED}
            explained = culprits if group.reason in SLOW else culprits - SLOW
            alone = len(group.nodes) == 1
            self._open[id(group)] = not (alone or explained or id(group) in self._by_switches)
        return self._open[id(group)]

    def _demand(self, groups: Sequence[FailedGroup], **more: object) -> Demand:
        """Where the test itself showed the slowness, it can also show that it is gone."""
        slow = [group for group in groups if group.reason in SLOW]
        shown = any(not group.probe for group in slow)
        limits: dict[tuple[str, str, bool], Limit] = {}
        missed = (
            limit
            for group in groups
            for limit in group.limits or ()
            if group.reason in SLOW or limit.kind == PEERS
        )
        for each in [*missed, *self.owed.limits]:
            limit = each.model_copy(update={"required": not (shown and each.probe)})
            limits.setdefault((limit.kind, limit.metric, limit.probe), limit)
        return self.owed.model_copy(update=more | {"limits": list(limits.values())})


def _witness(group: PassedGroup) -> Witness:
    network = over_network(group.transport) is not False
    return Witness(frozenset(group.nodes), group.probe, group.metrics, bool(group.floor), network)


def _crossed(nodes: Iterable[str], topology: Topology) -> list[tuple[str, str]]:
    """The switches that a group leaves. A node without the label could be on either side."""
    values = defaultdict(set)
    for name in nodes:
        for key, value in topology.get(name, {}).items():
            values[key].add(value)
    return [(key, value) for key, seen in values.items() if len(seen) > 1 for value in seen]


def _smallest(groups: Iterable[FailedGroup]) -> list[list[str]]:
    """A group that holds another failed group says no more than that one."""
    sets = dict.fromkeys(frozenset(group.nodes) for group in groups)
    return [sorted(nodes) for nodes in sets if not any(other < nodes for other in sets)]
