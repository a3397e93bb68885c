"""Decides what a later pass must show to clear each finding of a category."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import islice

from nvcre.api.findings import Finding, Limit, Requirement
from nvcre.api.reasons import SLOW, NodeReason
from nvcre.api.report import FailedGroup, PassedGroup
from nvcre.api.status import NodeState
from nvcre.engine.coverage import Topology, crossed
from nvcre.engine.criteria import far_longer
from nvcre.engine.ended_groups import FLOOR, PEERS, is_failure
from nvcre.engine.measurements import over_network


def plain_pass(
    category: str,
    criteria: Mapping[str, str],
    passed: Iterable[PassedGroup],
    failed: Iterable[FailedGroup],
) -> Requirement:
    """Returns the requirement of a node that has only to run the test."""
    floors = [group.floor for group in passed if group.floor]
    floors += (limit for group in failed for limit in group.limits or ())
    floors = [each for each in floors if each.kind == FLOOR and not each.probe]
    lowest = sorted(floors, key=lambda floor: floor.value)[:1]
    return Requirement(category=category, criteria=dict(criteria), limits=lowest)


class Requirements:
    def __init__(
        self,
        plain: Requirement,
        findings: Sequence[Finding],
        passed: Sequence[PassedGroup],
        failed: Sequence[FailedGroup],
        topology: Topology,
    ) -> None:
        self._plain, self._findings = plain, findings
        self._passed, self._topology = passed, topology
        self._failures = [group for group in failed if is_failure(group.reason)]
        self._failures_of: dict[str, list[FailedGroup]] = defaultdict(list)
        for group in self._failures:
            for name in group.nodes:
                self._failures_of[name].append(group)

    def attached(self) -> list[Finding]:
        """Returns the findings, each with its `retest`."""
        return [each.model_copy(update={"retest": self._of(each)}) for each in self._findings]

    def _of(self, finding: Finding) -> list[Requirement]:
        if finding.result == NodeState.PASSED:
            return []
        if finding.reason == NodeReason.OVERSUBSCRIBED:  # Any ratio that the site declares will do.
            laxest = self._plain.criteria | {"oversubscription": "inf"}
            return [Requirement(category=self._plain.category, criteria=laxest)]
        if not finding.is_failure:
            return [self._plain]
        if finding.part and finding.part.is_switch:
            return self._of_switch(finding)
        # Nodes that failed in the same groups have the same requirements.
        one_of_each = {tuple(map(id, self._failures_of[name])): name for name in finding.nodes}
        found = (each for name in one_of_each.values() for each in self._of_node(name, finding))
        distinct = {each.model_dump_json(): each for each in found}.values()
        return [each.model_copy(update=self._after_wrong_values(finding)) for each in distinct]

    def _after_wrong_values(self, finding: Finding) -> dict[str, object]:
        """Returns the fields that keep one short pass from clearing a GPU that corrupts data."""
        part = finding.part
        # If another finding explains this one, that finding has the requirement.
        is_of_a_gpu = not (finding.explained_by or (part and part.kind == "nic"))
        if finding.symptom != NodeReason.WRONG_VALUES or not is_of_a_gpu:
            return {}
        is_identified = part and part.kind == "gpu" and (part.serial or part.id)
        return {"longer": far_longer(self._plain.criteria), "gpu": part if is_identified else None}

    def _of_switch(self, finding: Finding) -> list[Requirement]:
        assert finding.part
        general = self._held_to(
            self._through(finding), across=_label_to_cross(finding), over_network=True
        )
        if finding.part.label or finding.part.kind == "leaf":
            return [general]
        # Where no label names the uplinks, only a pair that crossed them shows the way.
        pairs = sorted(self._ways_across(finding))
        return [general, *(general.model_copy(update={"together": list(p)}) for p in pairs)]

    def _ways_across(self, finding: Finding) -> set[tuple[str, ...]]:
        """Returns for each node behind a switch a group that crosses the switch.

        A node that failed with any of them is beyond the switch. The best partner has no finding,
        which could fail the pair again, and serves no other node, so that all can send at once.
        """
        members, found, used = set(finding.nodes), set[tuple[str, ...]](), set[str]()
        unsound = {name for each in self._findings if each.is_failure for name in each.nodes}
        pairs = (group.nodes for group in self._through(finding) if len(group.nodes) == 2)
        sound = sorted({name for pair in pairs for name in pair} - unsound)

        def rank(nodes: Sequence[str]) -> tuple[bool, bool, bool]:
            others = set(nodes) - members
            return not others, not used.isdisjoint(others), not unsound.isdisjoint(others)

        for name in finding.nodes:
            if own := [group.nodes for group in self._failures_of[name]]:
                spare = ([name, other] for other in sound if other not in used)
                best = min([*own, *islice(spare, 1)], key=rank)
                found.add(tuple(sorted(best)))
                used.update(best)
        return found

    def _of_node(self, name: str, finding: Finding) -> list[Requirement]:
        """A failure that nothing explains may need its whole group, or the paths within it."""
        groups, is_blamed = self._failures_of[name], finding.result == NodeState.FAILED
        unexplained = [group for group in groups if id(group) in self._unexplained]
        at_full_scale = [group for group in unexplained if not group.probe]
        together = _smallest(at_full_scale or ([] if is_blamed else unexplained[-1:]))
        across = self._lone_switch(name) if is_blamed else None
        network = bool(groups and groups[0].nodes[1:] and over_network(groups[0].transport))
        return [
            self._held_to(groups, together=nodes, across=across, over_network=network)
            for nodes in together or [[]]
        ]

    def _held_to(self, groups: Sequence[FailedGroup], **fields: object) -> Requirement:
        """Returns a requirement with the limits that these groups missed."""
        # If the full test showed the slowness, then it can also show that it is gone.
        shown_in_full = any(group.reason in SLOW and not group.probe for group in groups)
        missed = (
            limit
            for group in groups
            for limit in group.limits or ()
            if group.reason in SLOW or limit.kind == PEERS
        )
        limits: dict[tuple[str, str, bool], Limit] = {}
        for each in [*missed, *self._plain.limits]:
            if (key := (each.kind, each.metric, each.probe)) not in limits:
                limits[key] = each.model_copy(
                    update={"required": not (shown_in_full and each.probe)}
                )
        return self._plain.model_copy(update=fields | {"limits": list(limits.values())})

    def _through(self, finding: Finding) -> list[FailedGroup]:
        """Returns the failed groups whose data went through a faulty switch."""
        if finding.part and (label := _label_to_cross(finding)):
            return self._crossing.get((label, finding.part.id), [])
        return list({id(g): g for name in finding.nodes for g in self._failures_of[name]}.values())

    @cached_property
    def _crossing(self) -> dict[tuple[str, str], list[FailedGroup]]:
        found = defaultdict(list)
        for group in self._failures:
            for switch in crossed(group.nodes, self._topology):
                found[switch].append(group)
        return found

    @cached_property
    def _unexplained(self) -> set[int]:
        """The IDs of the failed groups of several nodes that no faulty part accounts for."""
        explained = set()
        for finding in self._findings:
            if finding.part and finding.part.is_switch:
                groups, explains_all = self._through(finding), finding.part.index is not None
            elif finding.result == NodeState.FAILED or finding.explained_by:
                groups = [group for name in finding.nodes for group in self._failures_of[name]]
                explains_all = False
            else:
                continue
            # A part that is only slow does not explain a crash.
            explains_all |= finding.symptom not in SLOW and finding.reason not in SLOW
            explained |= {id(group) for group in groups if explains_all or group.reason in SLOW}
        return {id(group) for group in self._failures if group.nodes[1:]} - explained

    def _lone_switch(self, name: str) -> str | None:
        """Returns the label of a switch that may be the cause, as it had no other tested node."""
        if not any(group.probe for group in self._failures_of[name]):
            return None
        switches = self._topology.get(name, {}).items()
        return next((key for key, value in switches if self._ran_behind[key, value] == 1), None)

    @cached_property
    def _ran_behind(self) -> Counter[tuple[str, str]]:
        groups: list[PassedGroup | FailedGroup] = [*self._passed, *self._failures]
        ran = {name for group in groups for name in group.nodes}
        return Counter(switch for name in ran for switch in self._topology.get(name, {}).items())


def _label_to_cross(finding: Finding) -> str | None:
    """Any pair of its nodes uses one rail's leaf. Every other switch must be crossed."""
    assert finding.part
    is_one_leaf = finding.part.kind == "leaf" and finding.part.index is not None
    return None if is_one_leaf else finding.part.label or None


def _smallest(groups: Iterable[FailedGroup]) -> list[list[str]]:
    """A group that holds another failed group says no more than that one."""
    sets = dict.fromkeys(frozenset(group.nodes) for group in groups)
    return [sorted(nodes) for nodes in sets if not any(other < nodes for other in sets)]
