"""Decides whether a pass covers a finding. The merge, the node marks and a rerun all ask `gap`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from nvcre.api.findings import Limit, Requirement
from nvcre.api.report import PassedGroup
from nvcre.api.status import NodeResult
from nvcre.api.text import listing, rounded
from nvcre.engine import criteria
from nvcre.engine.ended_groups import FLOOR, PEERS
from nvcre.engine.machines import is_replaced
from nvcre.engine.measurements import over_network

Topology = Mapping[str, Mapping[str, str]]
"""By node, its labels that name switches and racks."""


class _Group(NamedTuple):
    nodes: frozenset[str]
    passed: PassedGroup


@dataclass(eq=False)
class Passes:
    """The groups that passed one category of one run."""

    category: str
    criteria: criteria.Criteria
    groups: Sequence[PassedGroup]
    topology: Topology
    excused: Set[str]
    """Nodes that a group need not hold, such as those that the run blamed."""
    nodes: Mapping[str, NodeResult] = field(default_factory=dict)
    """The nodes' results, which show the GPUs that the test found in them."""

    def __post_init__(self) -> None:
        self._by_node: dict[str, list[_Group]] = defaultdict(list)
        self._by_switch: dict[tuple[str, str], list[_Group]] = defaultdict(list)
        for group in (_Group(frozenset(each.nodes), each) for each in self.groups):
            for name in group.nodes:
                self._by_node[name].append(group)
            for switch in crossed(group.nodes, self.topology):
                self._by_switch[switch].append(group)

    def full_tests(self, name: str) -> list[PassedGroup]:
        """Returns a node's groups, less the short pairs of a search."""
        return [each.passed for each in self._by_node.get(name, ()) if not each.passed.probe]

    def is_test_for(self, requirement: Requirement) -> bool:
        return criteria.includes(self.category, requirement.category)

    def gap(self, name: str, requirement: Requirement) -> str | None:
        """Returns what a node's pass of the same test lacks to cover a finding, if anything."""
        # The node marks of format 1 kept no criteria, so any pass covers them.
        if requirement.criteria and (keys := criteria.laxer(self.criteria, requirement.criteria)):
            return f"settings that are at least as strict in {listing(keys)}"
        if lack := self._too_short(name, requirement):
            return lack

        path = self._by_node.get(name, [])
        wanted = [member for member in requirement.together if member not in self.excused]
        full = [g.passed for g in path if not g.passed.probe and g.nodes.issuperset(wanted)]
        if requirement.together and not full:
            if len(requirement.together) == 2:
                return f"one group of {' and '.join(requirement.together)}"
            return f"one group of the {len(requirement.together)} nodes that failed together"
        if label := requirement.across:
            path = self._by_switch.get((label, self.topology.get(name, {}).get(label, "")), [])
            if not path:
                return "a group with nodes on both sides of the faulty switch"
        if requirement.over_network:
            path = [each for each in path if over_network(each.passed.transport) is not False]
            if not path:
                return "a group that uses the network, and not only NVLink"
        # A fast group on one side of a switch says nothing of the way across.
        crossing = [each.passed for each in path if not each.passed.probe] if label else []
        pairs = [each.passed for each in path if each.passed.probe]
        return self._too_slow(requirement, crossing or full, pairs)

    def _too_short(self, name: str, requirement: Requirement) -> str | None:
        """Wrong values can be rare, so the same GPU has to pass a far longer test."""
        longer, gpu = requirement.longer, requirement.gpu
        if not longer or criteria.raised(self.criteria, longer) == self.criteria:
            return None
        read = self.nodes[name].parts if name in self.nodes else None
        if gpu and is_replaced(gpu, (read or {}).get(self.category, ())):
            return None
        test = f"a far longer test ({criteria.as_options(longer)}), because the values were wrong"
        return f"a new GPU in place of {gpu.name}, or {test}" if gpu else test

    def _too_slow(
        self, requirement: Requirement, full: Sequence[PassedGroup], pairs: Sequence[PassedGroup]
    ) -> str | None:
        """Retested nodes may all be slow, so they are held to what the earlier peers reached."""
        for limit in requirement.limits:
            groups = pairs if limit.probe else full
            if limit.probe and not groups:
                if limit.required:
                    return "two-node tests, since only those showed the fault (testScale: diagnose)"
            elif limit.kind == FLOOR and self._has_own_floor(groups, requirement):
                continue
            elif not any(_meets(group, limit) for group in groups):
                if limit.kind == PEERS:
                    return f"as much as the other nodes had in {limit.metric}"
                which = "default floor" if limit.kind == FLOOR else "limit below the median"
                return f"a speed of {rounded(limit.value)}, the earlier {which}"
        return None

    def _has_own_floor(self, groups: Sequence[PassedGroup], requirement: Requirement) -> bool:
        """A release may revise a default floor. A user may not, by a new threshold or NIC rate."""
        old, new = requirement.criteria, self.criteria
        if old.get("nicGbps") != new.get("nicGbps"):
            return False
        thresholds = {key for key in new if key.startswith(criteria.THRESHOLD)}
        # A threshold that the earlier run had too may take a floor's place.
        return any(group.floor for group in groups) or (
            bool(thresholds) and thresholds <= old.keys()
        )


def crossed(nodes: Iterable[str], topology: Topology) -> list[tuple[str, str]]:
    """Returns the switches that a group leaves. A node with no label could be on either side."""
    values = defaultdict(set)
    for name in nodes:
        for key, value in topology.get(name, {}).items():
            values[key].add(value)
    return [(key, value) for key, seen in values.items() if len(seen) > 1 for value in seen]


def _meets(group: PassedGroup, limit: Limit) -> bool:
    merit, value = limit.scale.merit, group.metrics.get(limit.metric)
    return value is not None and merit(value) >= merit(limit.value)
