"""Turns the evidence of a search into findings. Its subclasses only choose the rounds.

One rule serves every test: a pair that passes clears the parts on its path, and a pair that fails
counts against the only part that is not clear. docs/isolation.md gives the rules in full.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from statistics import median

from nvcre.api.base import Object
from nvcre.api.findings import Finding
from nvcre.api.parts import Part
from nvcre.api.reasons import NodeReason
from nvcre.api.records import PlannedCategory, Round
from nvcre.api.status import NodeState
from nvcre.api.text import count, hostlist, rounded
from nvcre.checks import check_of, speed_metric
from nvcre.engine.causes import KnownFaults, partner_failed
from nvcre.engine.measurements import Measurement, alike
from nvcre.engine.search.faults import Faults, SwitchFault
from nvcre.engine.search.rail_evidence import RailEvidence
from nvcre.engine.search.topology import Fabric

PARTNERS_SHOWN = 6


class Search(ABC):
    """A pure function of the rounds so far."""

    fabric: Fabric
    rails: Sequence[RailEvidence]
    """The evidence about whole nodes, and then about each rail if the test measures rails."""
    by_node: dict[str, list[Measurement]]
    """The measurements of the groups that each node was in, in order."""

    def __init__(
        self, category: PlannedCategory, absent: Collection[str], known: KnownFaults
    ) -> None:
        self._category, self._rules = category, category.rules
        self._absent, self._known = absent, known
        self._proof: dict[str, Sequence[Measurement]] = {}

    @cached_property
    def gone(self) -> set[str]:
        return {*self._absent, *self._known.set_aside}

    @cached_property
    def next(self) -> Round | None:
        """None when the search is over."""
        return self._next_round()

    @property
    def nodes(self) -> list[str]:
        """The nodes that have run. Once the search is over, all that were usable."""
        return [name for name in self.fabric.order if not self.next or self.by_node.get(name)]

    @cached_property
    def common_failures(self) -> Sequence[Measurement]:
        """The first round's failures, if most of the fleet failed alike and no part is to blame."""
        common = self._most_fail_alike()
        # A handful of pairs can all fail by bad luck, so they get the chance to be told apart.
        hopeless = not self.next and not self.rails[0].clear and len(common) > 1
        return common if hopeless or len(common) >= self._rules.peers else []

    @cached_property
    def findings(self) -> list[Finding]:
        """All but the common failures, of which `blame` makes one finding."""
        whole, found = self.rails[0], list[Finding]()
        unfit = {name for pair in self.common_failures for name in pair.nodes}
        for rail in () if self.next else self.rails:
            rail.settle()
        for rail in self.rails:
            found += self._on_rail(rail, unfit)
            if rail is whole:
                unfit |= {n for n in self.fabric.order if not whole.is_clear(n)} - whole.cut_off
        found += self._further_findings(found)
        accounted = {name for finding in found for name in finding.nodes}
        accounted.update(name for pair in self.common_failures for name in pair.nodes)
        rest = (name for name in self.nodes if name not in accounted)
        return found + list(filter(None, map(self._unproven, rest)))

    @abstractmethod
    def _next_round(self) -> Round | None: ...

    @abstractmethod
    def _further_findings(self, found: Sequence[Finding]) -> list[Finding]:
        """Returns what only this kind of search can find."""

    @abstractmethod
    def _unproven(self, name: str) -> Finding | None:
        """Returns why a node that has nothing against it has not passed, or a remark on it."""

    @property
    @abstractmethod
    def whole_groups(self) -> Sequence[Measurement]:
        """The measurements whose results hold for their group as a whole."""

    @property
    @abstractmethod
    def too_slow(self) -> Sequence[Measurement]:
        """The measurements that their judge passed, and that failed beside their peers."""

    @property
    def unloaded(self) -> Sequence[str]:
        """The nodes whose switches the search should have put under full load, and did not."""
        return ()

    @abstractmethod
    def values(self, name: str) -> Object:
        """Returns the fields of a node's NodeResult that hold what was measured of it."""

    def _is_decided(self, rail: RailEvidence) -> bool:
        """Returns whether further pairs can no longer show that several nodes share a fault."""
        return not self.next

    def _expected_gbps(self, pair: Measurement) -> float | None:
        return None

    def _most_fail_alike(self) -> list[Measurement]:
        first = next(iter(self.rails[0].pairs), [])
        failures = alike(first)
        return failures if 2 * len(failures) > len(first) else []

    def _proof_against(self, name: str) -> Sequence[Measurement]:
        """Returns the failures that blame a node or its switch. The findings collect them."""
        return self._proof.get(name, ()) if self.findings else ()

    def _partners(self, name: str, groups: Sequence[Measurement]) -> list[str]:
        met = dict.fromkeys(other for each in groups for other in each.nodes[: PARTNERS_SHOWN + 1])
        return [other for other in met if other != name][:PARTNERS_SHOWN]

    def _on_rail(self, rail: RailEvidence, unfit: Collection[str]) -> Iterator[Finding]:
        bad = sorted(len(other.faulty) for other in self.rails[1:] if other is not rail) or [0]
        # The lower quartile is the usual number, since other rails may have bad switches too.
        faults = Faults(rail, unfit if rail.rail is not None else (), bad[len(bad) // 4])
        of_nodes = faults.of_nodes if self._is_decided(rail) else {}
        of_switches = [
            fault
            for fault in faults.of_switches
            if not self.next
            or (self._is_decided(rail) and fault.domain and not rail.open(fault.domain))
        ]
        for name, proof in of_nodes.items():
            yield self._of_node(name, rail, proof)
        for fault in () if self.common_failures else of_switches:
            yield self._of_switch(rail, fault)
        explained = {name for fault in of_switches for name in fault.nodes} | of_nodes.keys()
        for name in rail.by_node:
            if name not in explained and name not in unfit:
                yield from self._doubt(name, rail, explained)

    def _of_node(
        self, name: str, rail: RailEvidence | None, proof: Sequence[Measurement]
    ) -> Finding:
        """Returns the finding on a node or its NIC, which `proof` shows to be faulty."""
        self._proof[name] = proof
        worst = next((pair for pair in proof if pair.result.corrupt), None)
        worst = worst or max(reversed(proof), key=lambda pair: (not pair.is_slow, pair.speed))
        partners = {pair.other(name) for pair in proof}
        are_good = rail is None or all(map(rail.is_clear, partners))
        tried = count(len(partners), "good partner" if are_good else "partner")
        # A pair cannot tell which of its nodes fell silent, but the search now can.
        is_of_rails = check_of(self._category.recipe).per_rail and worst.rail is None
        fell_silent = is_of_rails and worst.reason == "WorkloadStalled"
        symptom = "stopped answering in the test of the rails" if fell_silent else worst.message
        message = f"{symptom}, with {tried}"
        finding = worst.finding([name], NodeState.FAILED, message=message, remedy=None)
        if worst.rail is not None:
            finding = self._of_nic(finding, worst)
        elif worst.shortfall and self.rails[1:]:
            finding = finding.model_copy(update={"message": f"on all rails, {message}"})
        could_be_switch = worst.is_slow or (worst.rail is not None and not worst.result.corrupt)
        if not (could_be_switch and self.fabric.nodes[name].alone):
            return finding
        message = f"{finding.message}; it is alone on its switch, whose uplink may be the cause"
        doubt = {"result": NodeState.SUSPECT, "reason": NodeReason.NOT_ISOLATED}
        return finding.model_copy(update=doubt | {"message": message})

    def _of_nic(self, finding: Finding, pair: Measurement) -> Finding:
        (name,) = finding.nodes
        port, expected, message = pair.port(name), self._expected_gbps(pair), finding.message
        if port.reason == "LinkDown":
            message = port.message
        elif 0 < float(port.facts.get("gbps", 0)) < (expected or 0):
            message += f"; its port runs at {port.facts['gbps']} Gb/s"
        unit = self.fabric.nodes[name].above[0]
        leaf = f"rail {pair.rail} of {unit.key}={unit.value}" if unit.key else f"rail {pair.rail}"
        link = {"expected_gbps": expected, "measured_gbps": pair.speed, "link": leaf}
        return finding.model_copy(update=link | {"part": port.part(name), "message": message})

    def _of_switch(self, rail: RailEvidence, fault: SwitchFault) -> Finding:
        typical = sorted(fault.proof, key=lambda pair: pair.speed)[len(fault.proof) // 2]
        members = set(fault.nodes)
        for name in members:
            self._proof.setdefault(name, fault.proof)
        domain = fault.domain if fault.domain and fault.domain.key else None
        part = Part(
            kind=fault.kind,
            index=rail.rail,
            label=domain.key if domain else "",
            id=domain.value if domain else hostlist(members, 80),
        )
        message = self._describe(rail, fault, typical)
        if fault.either_side:
            message += "; too few others pass to tell which side is at fault"
        end = next(name for name in typical.nodes if name in members)
        expected = self._expected_gbps(typical)
        return typical.finding(
            sorted(members),
            NodeState.SUSPECT,
            reason=NodeReason.FABRIC_FAULT,
            part=part,
            message=message,
            remedy=None,
            link=None if rail.rail is None else typical.port(end).id or None,
            expected_gbps=expected,
            measured_gbps=typical.speed if self.rails[1:] else None,
            either_side=fault.either_side or None,
        )

    def _describe(self, rail: RailEvidence, fault: SwitchFault, typical: Measurement) -> str:
        symptom = "a port is down" if typical.reason == "LinkDown" else typical.message
        if fault.kind == "leaf":
            verb = "is slow" if typical.is_slow else "fails"
            nodes = count(len(fault.nodes), "node")
            if fault.domain is None:
                shared = f"the leaf switch that these {nodes} seem to share {verb}: {symptom}"
                are_few = len(fault.nodes) < self._rules.peers
                return f"{shared}; so few may instead each have a bad NIC" if are_few else shared
            return f"the leaf switch {verb} for {nodes}, with each other and with others: {symptom}"
        subject = "the uplinks are" if fault.kind == "uplinks" else "the spine is"
        if not (typical.is_slow and typical.speed):
            return f"{subject} faulty, as pairs pass inside and fail across: {symptom}"
        members = set(fault.nodes)
        by_node = self.by_node if rail.rail is None else rail.by_node
        pairs = {pair for name in members for pair in by_node.get(name, ())}
        inside = [
            p.speed for p in pairs if p.passed and len(p.nodes) == 2 and members >= set(p.nodes)
        ]
        usual = median(inside) if inside else typical.shortfall and typical.shortfall.median
        across = median(pair.speed for pair in fault.proof if pair.is_slow)
        metric = typical.group.result and speed_metric(typical.group.result)
        if not (usual and metric):
            return f"{subject} slow: {symptom}"
        return f"{subject} slow: {rounded(usual)} {metric.unit} inside, {rounded(across)} across"

    def _doubt(self, name: str, rail: RailEvidence, explained: set[str]) -> Iterator[Finding]:
        """Yields what is against a node that was neither cleared nor blamed."""
        where = "" if rail.rail is None else f" on rail {rail.rail}"
        if self.fabric.nodes[name] in rail.saw_wrong_values:
            corrupt = next(pair for pair in rail.by_node[name] if pair.result.corrupt)
            yield self._untraced([name], corrupt, where)
        elif not (rail.is_clear(name) or name in rail.cut_off):
            failures = rail.failures_of(name)
            if unexplained := [pair for pair in failures if pair.other(name) not in explained]:
                yield self._not_isolated(name, unexplained[-1], where)
            elif failures:
                yield partner_failed([name], failures[-1].other(name))

    def _untraced(self, nodes: Sequence[str], corrupt: Measurement, where: str = "") -> Finding:
        message = f"wrong values{where} in a group of {len(corrupt.nodes)}, not traced to one node"
        return corrupt.finding(
            nodes,
            NodeState.SUSPECT,
            reason=NodeReason.WRONG_VALUES,
            message=f"{message}: {corrupt.message}",
        )

    def _not_isolated(self, name: str, failure: Measurement, where: str = "") -> Finding:
        if name in self.gone:
            how = "left before it was cleared"
        else:
            how = "not yet cleared" if self.next else "neither cleared nor blamed"
        message = f"in a failed group of {len(failure.nodes)}{where}, and {how}: {failure.message}"
        return failure.finding(
            [name], NodeState.SUSPECT, reason=NodeReason.NOT_ISOLATED, message=message, remedy=None
        )

    def _without_result(self, name: str) -> Finding | None:
        """Returns why a node's last group gave no evidence, if it gave none."""
        groups = self.by_node.get(name, [])
        # A node that went away under load is worth a look, but that proves nothing.
        if lost := next((each for each in groups if each.group.culprit == name), None):
            return lost.finding([name], NodeState.SUSPECT)
        if not groups or groups[-1].passed or groups[-1].failed:
            return None
        if groups[-1].excused:
            return partner_failed([name], min(self._known.set_aside.intersection(groups[-1].nodes)))
        return groups[-1].finding([name], NodeState.UNTESTED)


def unfinished(name: str, message: str, reason: str = NodeReason.SEARCH_UNFINISHED) -> Finding:
    return Finding(nodes=[name], result=NodeState.UNTESTED, reason=reason, message=message)
