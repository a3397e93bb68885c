"""The lanes' faults, put as a result for each node and its NICs, and a list of fabric faults."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median, median_high

from nvcre.api.metrics import RAIL
from nvcre.api.parts import Part
from nvcre.api.reasons import THRESHOLD_VIOLATED, NodeReason
from nvcre.api.result import Outcome
from nvcre.api.status import FabricFault, NodeResult, NodeState
from nvcre.api.text import clip, count, figure, hostlist
from nvcre.controller.isolation.lanes import Lane
from nvcre.controller.isolation.links import Link, Links, Narrowing
from nvcre.controller.isolation.rail_faults import Faults, Shared
from nvcre.controller.isolation.trials import Trial
from nvcre.controller.model.records import PlannedCategory

_PARTNERS = 6
_STRENGTH = list(NodeState)
_Finding = tuple[NodeState, str, str]
"""A state, with its reason and message."""


class RailDiagnosis:
    def __init__(
        self,
        lanes: Sequence[Lane],
        links: Links,
        common: Sequence[Trial],
        category: PlannedCategory,
        labelled: bool,
        over: bool,
    ) -> None:
        self._lanes, self._links, self._over = lanes, links, over
        self._whole, self._fabric = lanes[0], lanes[0].fabric
        self._category = category.recipe.category
        self._ratio = category.recipe.expectation.oversubscription
        self._found: dict[str, list[_Finding]] = defaultdict(list)
        self._parts: dict[str, list[Part]] = defaultdict(list)
        self._lost = {x.culprit: x for each in self._whole.rounds for x in each if x.culprit}
        self.fabric_faults: list[FabricFault] = []
        self.common_cause: str | None = None
        if common and not links.narrowings:
            cause = f"{len(common)} pairs, most of the nodes, failed alike: {common[0].message}"
            self.common_cause = cause
            for name in (name for trial in common for name in trial.nodes):
                self._found[name].append((NodeState.SUSPECT, NodeReason.COMMON_CAUSE, cause))
        for narrowing in links.narrowings.values():
            self._note_narrowing(narrowing)
        unfit = set(self._found) if self.common_cause else set()
        for lane in lanes:
            self._read(lane, labelled, unfit)
            if lane is self._whole:
                unfit |= {n for n in self._fabric.order if not lane.is_clear(n)} - lane.cut_off

    def of(self, name: str) -> NodeResult:
        links = self._whole.links.get(name, [])
        found = sorted(self._found.get(name, ()), key=lambda each: _STRENGTH.index(each[0]))
        state, reason, _ = found[0] if found else self._without_a_fault(name, links)
        said = [message for each, _, message in found if each == state]
        best = [
            max((x.gbps for x in lane.links.get(name, ())), default=None) for lane in self._lanes
        ]
        figures = [value for value in best[1:] if value is not None]
        parts = self._parts.get(name)
        return NodeResult(
            name=name,
            result=state,
            reason=reason,
            message=clip("; ".join(said) if found else self._without_a_fault(name, links)[2], 512),
            category=None if state == NodeState.PASSED else self._category,
            partners=list(dict.fromkeys(link.other(name) for link in links))[:_PARTNERS],
            metrics={self._category: {RAIL: min(figures)}} if figures else {},
            devices={self._category: {RAIL: best[1:]}} if figures else None,
            parts={self._category: parts} if parts else None,
        )

    def has_failure(self, node: NodeResult) -> bool:
        """A node that went away under load is worth a look, but no test failed."""
        lost = self._lost.get(node.name)
        if lost and node.reason == lost.reason:
            return lost.result.verdict == Outcome.FAILED
        return node.result in (NodeState.FAILED, NodeState.SUSPECT)

    def _without_a_fault(self, name: str, links: Sequence[Link]) -> _Finding:
        lacking = [
            lane for lane in self._lanes if not (lane.is_clear(name) or name in lane.cut_off)
        ]
        if lacking and (lost := self._lost.get(name)):
            return NodeState.SUSPECT, lost.reason, lost.message
        if len(self._fabric.order) == 1:
            return NodeState.UNTESTED, NodeReason.SINGLE_NODE, "had no partner to send to"
        if lacking and links and not links[-1].passed and not links[-1].failed:
            return NodeState.UNTESTED, links[-1].reason, links[-1].message
        if lacking:
            said = f"had no good partner{_on(lacking[0].rail)}"
            return NodeState.UNTESTED, NodeReason.SEARCH_UNFINISHED, said
        evidence, node = self._whole.evidence, self._fabric.nodes[name]
        uncrossed = any(u not in evidence.clear and not evidence.rounds[u] for u in node.above[:-1])
        unjoined = any(name in lane.cut_off for lane in self._lanes) and not self._whole.rounds[1:]
        if not self._over or uncrossed or unjoined:
            said = "passed with a neighbour, and the way to the other nodes was not tested"
            return NodeState.UNTESTED, NodeReason.SEARCH_UNFINISHED, said
        return NodeState.PASSED, NodeReason.PASSED, ""

    def _read(self, lane: Lane, labelled: bool, unfit: set[str]) -> None:
        bad = [len(other.evidence.guilty) for other in self._lanes[1:] if other is not lane]
        # The lower quartile, as other rails may have bad switches too.
        faults = Faults(lane, labelled, unfit, sorted(bad or [0])[len(bad) // 4])
        # Until the pairs stop, they may still show that several nodes share a fault.
        shared, own = (faults.shared, faults.own) if self._over else ([], {})
        for name, proof in own.items():
            self._blame(name, lane, proof)
        for fault in shared if not self.common_cause else ():
            self._report(lane, fault)
        explained = {name for fault in shared for name in fault.nodes} | own.keys()
        accounted = explained | unfit
        for name in lane.links:
            if name not in accounted and (doubt := self._doubt(name, lane, explained)):
                self._found[name].append(doubt)

    def _doubt(self, name: str, lane: Lane, explained: set[str]) -> _Finding | None:
        node = self._fabric.nodes[name]
        if node in lane.evidence.tainted:
            said = f"wrong values{_on(lane.rail)}, not traced to one node"
            return NodeState.SUSPECT, NodeReason.WRONG_VALUES, said
        if lane.is_clear(name) or name in lane.cut_off or not (failures := lane.failures(name)):
            return None
        if unexplained := [link for link in failures if link.other(name) not in explained]:
            how = "neither cleared nor blamed" if self._over else "not yet cleared"
            said = f"failed in a pair{_on(lane.rail)}, and {how}: {unexplained[-1].message}"
            return NodeState.SUSPECT, NodeReason.NOT_ISOLATED, said
        said = f"ran only with partners that fail{_on(lane.rail)}"
        return NodeState.UNTESTED, NodeReason.PARTNER_FAILED, said

    def _blame(self, name: str, lane: Lane, proof: Sequence[Link]) -> None:
        worst = next((link for link in proof if link.result.corrupt), None)
        worst = worst or max(reversed(proof), key=lambda link: link.gbps)
        slow, rail = worst.slow, lane.rail
        state = NodeState.FAILED
        reason = NodeReason.THRESHOLD_VIOLATION if slow else NodeReason.WORKLOAD_FAILED
        partners = count(len({link.other(name) for link in proof}), "partner")
        said = f"{worst.message}, with {partners}"
        if self._fabric.nodes[name].alone and not worst.result.corrupt:
            state, reason = NodeState.SUSPECT, NodeReason.NOT_ISOLATED
            said += "; it is alone on its switch, which may be the cause"
        if rail is None and self._links.rails == 1 and worst.pair and worst.pair.gbps:
            rail = 0
        if rail is None:
            said = f"on all rails, {said}" if worst.shortfall else said
        else:
            part = self._nic(name, rail, worst, said).model_copy(update={"result": state})
            self._parts[name].append(part)
            said = part.finding
        self._found[name].append((state, reason, said))

    def _nic(self, name: str, rail: int, link: Link, said: str) -> Part:
        assert link.pair
        port = link.pair.port(name, rail)
        rate, expected = port.facts.get("gbps"), self._expected(link, rail)
        if rate and float(rate) < expected:
            said += f"; its port runs at {rate} Gb/s"
        unit = self._fabric.nodes[name].above[0]
        leaf = f"rail {rail}" + f" of {unit.key}={unit.value}" * bool(unit.key)
        change = {
            "rank": 0,
            "reason": THRESHOLD_VIOLATED if link.slow else link.reason,
            "message": said,
            "facts": port.facts | {RAIL: f"{link.gbps:g}", "leaf": leaf},
            "expected": {RAIL: f"{expected:g}"},
        }
        return port.model_copy(update=change)

    def _expected(self, link: Link, rail: int) -> float:
        """The port's rate, or else what its peers reach."""
        rate = link.pair.rates[rail] if link.pair and link.pair.gbps else 0
        rates = [each for each in self._links.usual if each]
        return rate or (median_high(rates) if rates else self._links.usual.get(0, 0))

    def _report(self, lane: Lane, fault: Shared) -> None:
        typical = sorted(fault.proof, key=lambda link: link.gbps)[len(fault.proof) // 2]
        members, rail = set(fault.nodes), lane.rail
        what = "a port is down" if typical.reason == "LinkDown" else typical.message
        if fault.part == "leaf":
            said = f"the leaf fails for {count(len(members), 'node')}, inside and across: {what}"
            if fault.domain is None:
                said = f"{len(members)} nodes fail alike, as behind one leaf: {what}"
        else:
            passes = (x for n in members for x in lane.links.get(n, ()) if x.passed)
            inside = median([link.gbps for link in passes] or [0])
            which = "the uplinks fail" if fault.part == "uplinks" else "the spine fails"
            said = f"{which}: {figure(inside)} Gb/s inside, and across {what}"
        if fault.either_side:
            said += "; too few others pass to tell which side is at fault"
        end = next(name for name in typical.nodes if name in members)
        port = typical.pair.port(end, rail) if typical.pair and rail is not None else None
        domain = fault.domain if fault.domain and fault.domain.key else None
        self._add(
            FabricFault(
                key=domain.key if domain else "",
                value=domain.value if domain else hostlist(members, 80),
                nodes=sorted(members),
                message=said,
                part=fault.part,
                rail=rail,
                port=(port and port.id) or None,
                expected_gbps=self._expected(typical, rail or 0) or None,
                measured_gbps=typical.gbps,
                either_side=fault.either_side or None,
            )
        )

    def _add(self, fault: FabricFault) -> None:
        self.fabric_faults.append(fault)
        finding = NodeState.SUSPECT, NodeReason.FABRIC_FAULT, f"{fault.name}: {fault.message}"
        for name in fault.nodes:
            self._found[name].append(finding)

    def _note_narrowing(self, found: Narrowing) -> None:
        """Only the site knows whether it was built so."""
        if found.allowed:
            return
        names = sorted(self._below(found))
        said = (
            f"all rails alike reach {figure(found.across)} Gb/s across switches, "
            f"and {figure(found.inside)} inside"
        )
        if self._ratio is None:
            said += (
                ": the fabric is oversubscribed, or its spine is at fault. If it was built so, set "
                f"oversubscription, which measures {found.inside / found.across:.1f}"
            )
            for name in names:
                self._found[name].append((NodeState.UNTESTED, NodeReason.OVERSUBSCRIBED, said))
            return
        self._add(
            FabricFault(
                key="",
                value=hostlist(names, 80),
                nodes=names,
                message=f"the spine fails: {said}, and oversubscription is only {self._ratio:g}",
                part="spine",
                expected_gbps=round(found.inside / self._ratio, 1),
                measured_gbps=found.across,
            )
        )

    def _below(self, found: Narrowing) -> Iterator[str]:
        scopes = {self._fabric.scope(pair.group.nodes) for pair in found.pairs}
        return (name for scope in scopes for name in self._fabric.members(scope))


def _on(rail: int | None) -> str:
    return "" if rail is None else f" on rail {rail}"
