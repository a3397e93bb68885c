"""Certifications that fail for as long as a fault is there: the failed group, held to its limit."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from nvcre.api.base import Object
from nvcre.api.report import FailedGroup, Limit, Report
from nvcre.api.status import NodeState
from nvcre.controller.report import format1, retest
from nvcre.controller.report.evidence import Findings, over_network
from nvcre.controller.results.coverage import PEERS
from nvcre.controller.results.criteria import lower_bound

_GROUPING = ("nodesPerJob", "diagnoseOnFailure", "maxBelowMedianPercent")


class Reproductions:
    """Of one category of a report."""

    def __init__(self, report: Report, index: int) -> None:
        self._report, self._index = report, index
        self._category = category = format1.with_groups(report.categories[index])
        self._groups_of = Findings(category, (), {}).groups_of
        problems = category.problem_by_node().items()
        blamed = {name for name, problem in problems if problem.result == NodeState.FAILED}
        self._blamed = blamed
        self._culprits = {
            id(group): len(blamed.intersection(group.nodes))
            for group in category.failed_groups or ()
        }

    def of(self, nodes: Sequence[str]) -> Object | None:
        """None if no test ran and failed on them."""
        if not (groups := self._telling(nodes)):
            return None
        first, members = groups[0], [name for group in groups for name in group.nodes]
        options = {k: v for k, v in self._entry["options"].items() if k not in _GROUPING}
        if first.probe:
            options = self._as_probe(options, first)
        for limit in first.limits or ():
            options["thresholds"] = _with_limit(options.get("thresholds", {}), limit)
        witnesses = self._witnesses(nodes[0]) if len(members) == 2 else []
        named: Object = {}
        if self._category.test_scale != "intra-node":
            options |= {"testScale": "full-scale", "nodesPerJob": len(first.nodes)}
            named = {"nodeGroups": [g.nodes for g in groups]} if groups[1:] or witnesses else {}
        witnesses = [name for name in witnesses if name not in members][:2]
        if witnesses[1:]:
            options["diagnoseOnFailure"] = True
            members += witnesses
        if any(limit.kind == PEERS for limit in first.limits or ()):
            members += [name for good in self._racks[1].values() for name in good][:2]
        entry = self._entry | named | {"options": options}
        whole = retest.with_entries(self._report.manifest, [entry])
        return retest.manifest(whole, members, "") | {"metadata": {"generateName": "reproduce-"}}

    @cached_property
    def _entry(self) -> Object:
        return retest.entry(self._report, self._index)

    @cached_property
    def _racks(self) -> tuple[dict[str, str | None], dict[str | None, list[str]]]:
        """Each node's rack, and in each rack a few nodes that passed everything."""
        rack_of = {}
        good: dict[str | None, list[str]] = defaultdict(list)
        for node in self._report.nodes:
            rack = rack_of[node.name] = node.topology.get(self._report.rack_key or "")
            good[rack] += [node.name] * (node.result == NodeState.PASSED and len(good[rack]) < 3)
        return rack_of, good

    def _witnesses(self, name: str) -> list[str]:
        """Where a search blamed it, good nodes by which another can do so."""
        rack_of, good = self._racks
        return good[rack_of[name]] if name in self._blamed and self._category.diagnose else []

    def _telling(self, nodes: Sequence[str]) -> list[FailedGroup]:
        """Disjoint groups of one kind. The best has nobody else to blame, and is the real test."""
        failed = {id(group): group for name in nodes for group in self._groups_of(name)}
        ranked = sorted(
            failed.values(), key=lambda g: (self._culprits[id(g)], bool(g.probe), len(g.nodes))
        )
        chosen: list[FailedGroup] = []
        taken: set[str] = set()
        for group in ranked:
            if self._kind(group) == self._kind(ranked[0]) and taken.isdisjoint(group.nodes):
                chosen.append(group)
                taken.update(group.nodes)
        return chosen

    def _kind(self, group: FailedGroup) -> tuple[object, ...]:
        return self._culprits[id(group)], group.probe, len(group.nodes), group.limits

    def _as_probe(self, options: Object, group: FailedGroup) -> Object:
        """A search's pair runs by ring, over the network, and with no thresholds."""
        env = options.get("env", [])
        # Not every platform lets a pair choose its algorithm.
        by_ring = "NCCL_ALGO=Ring" in group.command.split()
        ring = [_RING] if by_ring and all(each["name"] != "NCCL_ALGO" for each in env) else []
        probe = {key: value for key, value in options.items() if key != "thresholds"}
        has_nvlink = self._category.criteria.get("enableMNNVL") == "1"
        off = has_nvlink and over_network(group.transport) is not False
        return probe | {"env": [*env, *ring]} | ({"enableMNNVL": False} if off else {})


_RING = {"name": "NCCL_ALGO", "value": "Ring"}


def _with_limit(thresholds: Object, limit: Limit) -> Object:
    if limit.kind == PEERS:
        return thresholds
    sign = ">=" if limit.scale.better == "higher" else "<="
    old, new = (
        thresholds.get(limit.metric),
        f"value {sign} {limit.value:.3f}".rstrip("0").rstrip("."),
    )
    if old is not None and (bound := lower_bound(old)) is not None and sign == ">=":
        new = old if bound >= limit.value else new
    elif old is not None:
        new = f"({old}) && {new}"
    return thresholds | {limit.metric: new}
