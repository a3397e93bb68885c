"""The search of each rail at once: one schedule of pairs, with separate evidence for each rail."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import count

from nvcre.api.base import Object
from nvcre.api.findings import Finding
from nvcre.api.parts import Part
from nvcre.api.reasons import THRESHOLD_VIOLATED, NodeReason
from nvcre.api.records import Group, PlannedCategory, PlannedNode, Round
from nvcre.api.status import NodeState
from nvcre.api.text import hostlist, rounded
from nvcre.engine import pairings
from nvcre.engine.causes import KnownFaults
from nvcre.engine.groups import named_groups
from nvcre.engine.measurements import Measurement
from nvcre.engine.search.driver import Search, unfinished
from nvcre.engine.search.pairing import Pairs, halves, more_pairs
from nvcre.engine.search.rail_evidence import RailEvidence
from nvcre.engine.search.rail_load import FullLoad
from nvcre.engine.search.rail_meetings import Meetings, Timetable
from nvcre.engine.search.rail_opening import far_by_labels, far_by_names
from nvcre.engine.search.rail_speeds import RETEST, Oversubscription, RailSpeeds
from nvcre.engine.search.slow_together import natural
from nvcre.engine.search.topology import Element, Fabric

ROUNDS = 5
"""The most starts of pods."""
_SINGLE_ROUNDS = 8
"""The same, where a pod can run only one pairing."""
_LOADED = "under full load, "


class RailSearch(Search):
    def __init__(
        self,
        nodes: Sequence[PlannedNode],
        category: PlannedCategory,
        absent: Collection[str],
        history: Sequence[Round],
        known: KnownFaults | None = None,
    ) -> None:
        """`history` has a round for each pairing."""
        super().__init__(category, absent, known or KnownFaults())
        ran = {name for each in history for group in each.groups for name in group.nodes}
        nodes = [node for node in nodes if node.name in ran or node.name not in absent]
        keys, self._history = category.topology_keys, history
        bare = sum(not any(map(node.topology.get, keys)) for node in nodes)
        self._labelled = bare < min(self._rules.peers, len(nodes))
        self.fabric = Fabric(nodes, keys if self._labelled else (), natural)
        self._speeds = RailSpeeds(history, category, self.fabric, self._labelled, self._known)
        self.rails = [
            RailEvidence(
                rail,
                self._speeds.of(rail),
                self.fabric,
                category,
                self._labelled,
                cells=self._speeds.cells,
            )
            for rail in (None, *self._speeds.rails)
        ]
        self._load = FullLoad(self._speeds, self.fabric, category, self._labelled)
        self.by_node = self.rails[0].by_node

    @property
    def whole_groups(self) -> Sequence[Measurement]:
        """A pair that failed may have passed on most rails, so only the search can read it.

        The exception is a fault that the output puts down to a host, other than a rail's link.
        """
        groups = (g for each in self._history for g in each.groups if g.result and g.result.host)
        pairs = (Measurement.of(group, None, 100, self._rules) for group in groups)
        return [pair for pair in pairs if pair.reason != "LinkDown"]

    @property
    def too_slow(self) -> Sequence[Measurement]:
        loaded = [pair for rail in self._load.rails for each in rail.pairs for pair in each]
        return [*(pair for pair in loaded if pair.failed), *self._speeds.too_slow()]

    @property
    def unloaded(self) -> Sequence[str]:
        return [] if self.next else self._load.unloaded()

    @cached_property
    def common_failures(self) -> Sequence[Measurement]:
        return [] if self._speeds.oversubscriptions else super().common_failures

    def values(self, name: str) -> Object:
        """A bad NIC slows its partner too, so a node has the best value that each rail reached."""
        category, pairs = self._category.recipe.category, self.by_node.get(name, ())
        values: Object = {"partners": self._partners(name, pairs)}
        if best := self._speeds.best(name):
            worst = {
                metric.key: metric.worst(value for value in own if value is not None)
                for metric, own in best.items()
            }
            devices = {metric.key: own for metric, own in best.items()}
            values |= {"metrics": {category: worst}, "devices": {category: devices}}
        return values

    def _expected_gbps(self, pair: Measurement) -> float | None:
        return self._speeds.expected(pair)

    def _further_findings(self, found: Sequence[Finding]) -> list[Finding]:
        if tiers := [each for each in self._speeds.oversubscriptions if not each.allowed]:
            return list(map(self._oversubscribed, tiers))
        if self.next or self.common_failures:
            return []
        tiers = self._load.oversubscriptions
        switches = [self._oversubscribed(each, _LOADED) for each in tiers]
        switches += self._gave_way(found)
        return [*switches, *self._slow_nics([*found, *switches])]

    def _slow_nics(self, found: Sequence[Finding]) -> Iterator[Finding]:
        """Yields the NICs that are slow only under full load, where no other part explains it."""
        named = {name for each in found for name in each.nodes}
        for name, proof in self._load.slow_nics():
            if named.isdisjoint(node for pair in proof for node in pair.nodes):
                best = max(proof, key=lambda pair: pair.speed)
                message = f"{_LOADED}{best.message}, with every partner"
                doubt = {"reason": NodeReason.NOT_ISOLATED, "message": message}
                yield self._of_nic(best.finding([name], NodeState.SUSPECT, **doubt), best)

    def _gave_way(self, found: Sequence[Finding]) -> Iterator[Finding]:
        """Yields the switches that are slow only under full load."""
        is_declared = self._category.recipe.expectation.oversubscription is not None
        for rail in self._load.rails:
            known = {
                name
                for each in found
                if each.part and each.part.index in (None, rail.rail)
                for name in each.nodes
            }
            for fault in self._load.faults(rail):
                if len(set(fault.nodes) - known) < (1 if self._labelled else self._rules.peers):
                    continue
                finding = self._of_switch(rail, fault)
                message = f"{_LOADED}{finding.message}"
                if rail.rail is None and not (self._labelled or is_declared):
                    # Without labels, nothing shows that other switches had as many nodes sending.
                    yield _maybe_built_so(finding.nodes, message, "")
                else:
                    yield finding.model_copy(update={"message": message})

    def _oversubscribed(self, tier: Oversubscription, when: str = "") -> Finding:
        """Only the site knows whether the fabric was built so."""
        scopes = {self.fabric.scope(pair.group.nodes) for pair in tier.pairs}
        nodes = sorted({name for scope in scopes for name in self.fabric.members(scope)})
        speeds = f"{when}all rails alike reach {rounded(tier.across)} Gb/s across switches, "
        speeds += f"and {rounded(tier.inside)} inside"
        if (ratio := self._category.recipe.expectation.oversubscription) is None:
            return _maybe_built_so(
                nodes, speeds, f", which measures {tier.inside / tier.across:.1f}"
            )
        return Finding(
            nodes=nodes,
            result=NodeState.SUSPECT,
            reason=NodeReason.FABRIC_FAULT,
            message=f"the spine is slow: {speeds}, and oversubscription is only {ratio:g}",
            symptom=THRESHOLD_VIOLATED,
            part=Part(kind="spine", id=hostlist(nodes, 80)),
            over_network=True,
            expected_gbps=round(tier.inside / ratio, 1),
            measured_gbps=tier.across,
        )

    def _unproven(self, name: str) -> Finding | None:
        lacking = [rail for rail in self.rails if not (rail.is_clear(name) or name in rail.cut_off)]
        if lacking and (finding := self._without_result(name)):
            return finding
        if len(self.fabric.order) == 1:
            return unfinished(name, "had no partner to send to", NodeReason.SINGLE_NODE)
        if lacking:
            where = "" if lacking[0].rail is None else f" on rail {lacking[0].rail}"
            return unfinished(name, f"had no good partner{where}")
        whole, uplinks = self.rails[0], self.fabric.nodes[name].above[:-1]
        uncrossed = any(each not in whole.clear and not whole.rounds[each] for each in uplinks)
        unjoined = any(name in rail.cut_off for rail in self.rails) and not self._history[1:]
        if self.next or uncrossed or unjoined:
            message = "passed with a neighbour, and the way to the other nodes was not tested"
            return unfinished(name, message)
        return None

    def _next_round(self) -> Round | None:
        starts = sum(not (each.groups and each.groups[0].pairing) for each in self._history)
        most = ROUNDS if pairings.can_share_pods(self._category) else _SINGLE_ROUNDS
        if starts >= most or self._is_hopeless():
            return None
        if any(planned := self._opening()):
            stage = "across" if self._history else "pairs"
        else:
            stage, planned = RETEST, self._by_labels() if self._labelled else self._by_names()
        planned = [*planned, *self._named_pairs(planned)]
        groups = [[Group(nodes=pair) for pair in pairs] for pairs in planned]
        return pairings.joined(stage, groups) if any(groups) else None

    def _is_hopeless(self) -> bool:
        """Where a few pairs are fast, the others may only have crossed a narrow fabric."""
        common = self._most_fail_alike()
        if len(common) < self._rules.peers:
            return False
        return not (common[0].is_slow and self.rails[0].clear and len(self._history) < 2)

    def _opening(self) -> list[Pairs]:
        """Returns the first round's pairings, or the rest of them if only the neighbours' ran."""
        if self._history[1:]:
            return []
        present = self._present()
        if self._history:
            near = [group.nodes for group in self._history[0].groups]
        else:
            near = self._retests(next(iter(self._named_pairs([])), []))
        if self._labelled:
            far = list(far_by_labels(near, self.fabric, self._rules, self.gone))
        else:
            far = far_by_names(near, present)
        return far if self._history else [near, *far]

    def _named_pairs(self, planned: Sequence[Pairs]) -> list[Pairs]:
        """Returns pairings of the pairs in `nodeGroups` that have neither run nor been planned."""
        met = {frozenset(group.nodes) for each in self._history for group in each.groups}
        met.update(frozenset(pair) for pairs in planned for pair in pairs)
        found: defaultdict[int, Pairs] = defaultdict(list)
        busy: defaultdict[int, set[str]] = defaultdict(set)
        for pair in named_groups(self._category, set(self._present())):
            if frozenset(pair) not in met:
                met.add(frozenset(pair))
                free = next(number for number in count() if busy[number].isdisjoint(pair))
                found[free].append(pair)
                busy[free].update(pair)
        return list(found.values())

    def _by_labels(self) -> list[Pairs]:
        pairs, tested = self._retests([]), set[Element]()
        broken = {uplink for uplink in self.fabric.uplinks if uplink in self.rails[0].faulty}
        for rail in self.rails:
            if wanted := [u for u in self.fabric.uplinks if rail.open(u) and u not in broken]:
                across = more_pairs(rail, wanted, self._unfit(rail), pairs)
                tested.update(set(wanted) & set().union(*map(self.fabric.crossed, across)))
                pairs += across
        if self._load.is_open:
            pairs += self._load.retests(self._busy(pairs))
        if tested:  # An uplink shows what it can carry only when all that are behind it send.
            busy = self._busy(pairs)
            far = halves([name for name in self.fabric.order if name not in busy])
            pairs += (pair for pair in far if tested.intersection(self.fabric.crossed(pair)))
        # It takes two good partners to blame a node, so the second need not wait for a round.
        return [pairs, self._retests([], again=pairs)]

    def _by_names(self) -> list[Pairs]:
        # A pass says nothing of congested uplinks, unless the nodes behind them all send.
        loading = list(self._load.retests(self.gone))
        table = Timetable(self._retests(list(loading)))
        meetings = [Meetings(rail, self._unfit(rail), table) for rail in self.rails]
        for each in meetings:
            each.with_good_partners()
        for each in meetings:
            each.with_each_other()
        is_open = self._load.is_open or sum(map(len, table.pairings)) > len(loading)
        return table.pairings if is_open else []

    def _busy(self, pairs: Pairs) -> set[str]:
        return self.gone.union(*pairs)

    def _present(self) -> list[str]:
        return [name for name in self.fabric.order if name not in self.gone]

    def _retests(self, pairs: Pairs, again: Sequence[Sequence[str]] = ()) -> Pairs:
        """Adds partners for the nodes in doubt, other than those that they have in `again`."""
        for rail in self.rails:
            nodes = self._in_doubt(rail)
            if again:  # A node that has had no result, or needs one more failure, can wait.
                nodes = [node for node in nodes if rail.failures[node] and not rail.strikes[node]]
            if nodes:
                pairs += more_pairs(rail, nodes, self._unfit(rail), pairs, again)
        return pairs

    def _unfit(self, rail: RailEvidence) -> set[str]:
        """A node that is bad or in doubt as a whole says nothing of a rail."""
        whole = self.rails[0]
        if rail is whole:
            return self.gone
        nodes = self.fabric.nodes.items()
        bad = {name for name, node in nodes if not whole.good(node)} - whole.cut_off
        return self.gone | bad

    def _in_doubt(self, rail: RailEvidence) -> list[Element]:
        """A leaf's nodes need no partner each. The pairs that go across anyway will tell."""
        nodes = {n: node for n, node in self.fabric.nodes.items() if rail.open(node)}
        for name in rail.cut_off:  # A few pairs join a whole set to the others, or fail to.
            if self.fabric.nodes[name] not in rail.saw_wrong_values:
                nodes.pop(name, None)
        for domain, names in rail.failed_domains.items() if nodes and self._labelled else ():
            if len(names) >= rail.rules.peers and (domain.above or self._history[1:]):
                for name in set(names).difference(rail.slower_than_the_rest(names)):
                    nodes.pop(name, None)
        return list(nodes.values())


def _maybe_built_so(nodes: list[str], speeds: str, ratio: str) -> Finding:
    message = (
        f"{speeds}: the fabric is oversubscribed, or its spine is at fault. If it was "
        f"built so, set oversubscription{ratio}"
    )
    reason = NodeReason.OVERSUBSCRIBED
    return Finding(nodes=nodes, result=NodeState.UNTESTED, reason=reason, message=message)
