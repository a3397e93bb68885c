"""Makes evidence about the switches from what the rails carried while all of them sent at once.

A rail is held to what its own nodes carry under the same load, so NICs that share a PCIe link
count against nothing. Flows collide by chance in a healthy fabric, so this evidence never
fails a node.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import accumulate
from statistics import fmean, median, median_high

from nvcre.api.metrics import Shortfall
from nvcre.api.records import PlannedCategory
from nvcre.engine.measurements import Measurement
from nvcre.engine.search.faults import Faults, SwitchFault, behind_uplinks
from nvcre.engine.search.pairing import halves
from nvcre.engine.search.rail_evidence import RailEvidence
from nvcre.engine.search.rail_speeds import (
    PASS,
    SLOW,
    Oversubscription,
    Pair,
    RailSpeeds,
    keep_best,
)
from nvcre.engine.search.topology import Element, Fabric

_OF_PEERS = 0.7
"""The share of its peers' speed that a rail must keep. Half of the uplinks carry 0.5."""
_OF_INSIDE = 0.6
"""The share of the speed inside a switch that a fabric with no oversubscription must keep."""
_FAR_BEHIND = 0.75
"""A NIC is in doubt if it reaches only this share of its limit, with every partner."""
_UNSHARED = 0.8
"""A rail that keeps this share of what its node's best rail keeps has its PCIe link to itself."""
_MOST = 0.75
"""The share of a switch's nodes that must send at once to load its uplinks."""
_UNIT = 32
"""The nodes that are taken to share a switch, where no label says."""
_TOGETHER_SECONDS = 2
"""A rail reports its slowest second but one, so pairs must overlap for this long."""

_Scores = dict[Pair, float]
"""Each pair's speed, as a share of the least that passes."""


class FullLoad:
    def __init__(
        self, speeds: RailSpeeds, fabric: Fabric, category: PlannedCategory, labelled: bool
    ) -> None:
        self._speeds, self._fabric, self._category = speeds, fabric, category
        self._labelled, self._rules = labelled, category.rules
        self._pairing = {p: n for n, each in enumerate(speeds.pairings) for p in each if p.loaded}
        self._expected = self._baselines()
        self._kept = {
            pair: {rail: pair.loaded[rail] / gbps for rail, gbps in expected.items()}
            for pair, expected in self._expected.items()
        }
        """By pair and rail, the share of the expected speed that arrived."""
        self._level = {pair: median_high(kept.values()) for pair, kept in self._kept.items()}
        self._far = [pair for pair in self._kept if self._pairing[pair] == 1]
        self._uplinks = {pair: fabric.crossed(pair.group.nodes) for pair in self._pairing}
        self._means: dict[Element, float] = {}
        """By uplink, the worst mean score of its pairs."""
        self.oversubscriptions: list[Oversubscription] = []
        self._by_rail = dict(self._scores())
        found = (self._evidence(rail, scores) for rail, scores in self._by_rail.items())
        self.rails = [each for each in found if each]
        """The evidence about all rails alike and about each rail, where some switch gave way."""

    @property
    def is_open(self) -> bool:
        """Whether a further round could name a switch, or clear one."""
        if not self._labelled:
            nodes = self._fabric.nodes
            return any(r.open(nodes[n]) for r in self.rails for n in self._stranded(r))
        # One round is never enough, as a switch with few nodes can be slow by chance.
        is_first = len(self._speeds.pairings) == self._speeds.opening
        doubts = [(rail, uplink) for rail in self.rails for uplink in self._in_doubt(rail)]
        has_third = len(self._fabric.uplinks) > 2  # Two switches cannot be told apart.
        return any(is_first or (has_third and not rail.is_sure(up)) for rail, up in doubts)

    def retests(self, busy: Collection[str]) -> Iterator[list[str]]:
        """Yields pairs that take all the nodes behind each switch in doubt across at once.

        Their partners are behind good switches, or else behind the least slow of the others.
        """
        fabric, rails = self._fabric, self.rails
        if self._labelled:
            uplinks = dict.fromkeys(uplink for rail in rails for uplink in self._in_doubt(rail))
            ranked = sorted(uplinks, key=lambda each: (len(each.span), -self._means.get(each, 0)))
            blocks = list(map(fabric.members, ranked))
        else:
            blocks = [list(dict.fromkeys(name for rail in rails for name in self._stranded(rail)))]
        doubtful = dict.fromkeys(name for block in blocks for name in block)
        good = [
            name
            for name, node in fabric.nodes.items()
            if name not in doubtful
            and all(rail.clear >= {node, *node.above[:-1][:1]} for rail in rails)
        ]
        free = {name: None for name in (*good, *doubtful) if name not in busy}
        for block in blocks:
            own = set(block)
            for name in (name for name in block if name in free):
                if partner := next((other for other in free if other not in own), None):
                    del free[name], free[partner]
                    yield [name, partner]
        if not self._labelled:  # The nodes that found no good partner keep their uplinks loaded.
            yield from halves([name for name in fabric.order if name in free and name in doubtful])

    def faults(self, rail: RailEvidence) -> list[SwitchFault]:
        """Returns the switches that gave way. Without labels, those of one rail are one finding."""
        found = Faults(rail, (), 0).of_switches
        if self._labelled or not found:
            return found
        nodes = [name for fault in found for name in fault.nodes if not rail.is_clear(name)]
        proof = dict.fromkeys(pair for fault in found for pair in fault.proof)
        return list(behind_uplinks(rail, nodes, list(proof)))

    def slow_nics(self) -> Iterator[tuple[str, list[Measurement]]]:
        """Yields each node with its pairs on a rail, if that rail was far behind in all of them."""
        for rail in self._speeds.rails:
            scores, behind, cleared = self._by_rail[rail], defaultdict(list), set[str]()
            for pair, score in scores.items():
                for name in pair.group.nodes:
                    if score < _FAR_BEHIND:
                        behind[name].append(pair)
                    else:
                        cleared.add(name)
            for name, pairs in behind.items():
                if name not in cleared and len(pairs) >= self._rules.partners:
                    yield name, [self._measurement(pair, rail, passed=False) for pair in pairs]

    def unloaded(self) -> list[str]:
        """Returns the nodes whose switch never had most of its nodes sending across at once."""
        if not self._labelled:
            far = [pair for pair, number in self._pairing.items() if number == 1]
            is_loaded = _at_once(far) >= _MOST * min(len(far), _UNIT)
            return [] if is_loaded else self._fabric.order
        loaded = {
            up for (_, up), pairs in self._flows(self._pairing).items() if self._fills(up, pairs)
        }
        leaves = {node.above[0] for node in self._fabric.nodes.values() if node.above[1:]} - loaded
        return [
            n for n, node in self._fabric.nodes.items() if self._pairing and node.above[0] in leaves
        ]

    def _baselines(self) -> dict[Pair, dict[int, float]]:
        """Returns the Gb/s that each rail of a pair should carry, if it passed by itself."""
        alone: dict[str, dict[int, float]] = defaultdict(dict)
        together: dict[str, dict[int, float]] = defaultdict(dict)
        sound = {
            pair: [rail for rail in pair.loaded if self._speeds.passes(pair, rail)]
            for pair in self._pairing
        }
        for pair, rails in sound.items():
            for name in pair.group.nodes:
                keep_best(alone[name], pair.gbps, rails)
                if pair.tier is None or not self._labelled:
                    keep_best(together[name], pair.loaded, rails)
        shares = {
            name: {rail: gbps / alone[name][rail] for rail, gbps in own.items()}
            for name, own in together.items()
        }
        usual = {
            rail: median([own[rail] for own in shares.values() if rail in own] or [0])
            for rail in self._speeds.rails
        }
        least = 0.5 / max(len(self._speeds.rails), 1)  # All rails, both ways, on one link.
        expected: dict[str, dict[int, float]] = defaultdict(dict)
        for name, own in alone.items():
            unshared = _unshared([*shares[name].values()]) if shares.get(name) else None
            for rail, gbps in own.items():
                share = usual[rail] if unshared is None else unshared
                if self._labelled:  # A rail that lags inside every switch was built so.
                    share = min(share, usual[rail])
                expected[name][rail] = max(together[name].get(rail, 0), gbps * share, gbps * least)
        found = {}
        for pair, rails in sound.items():
            one, other = map(expected.__getitem__, pair.group.nodes)
            if rails:
                found[pair] = {r: one[r] if one[r] < other[r] else other[r] for r in rails}
        return found

    def _scores(self) -> Iterator[tuple[int | None, _Scores]]:
        """Yields the scores of the pairs as a whole, and of each rail beside its pair's others."""
        limits = {tier: self._limit(tier) for tier in {pair.tier for pair in self._far}}
        yield (
            None,
            {p: level / limits[p.tier] for p, level in self._level.items() if p.tier in limits},
        )
        share = _OF_PEERS
        if self._far and not self._labelled:
            # Each pair is evidence by itself here, so the margin grows with the fabric's noise.
            ratios = (k / self._level[p] for p in self._far for k in self._kept[p].values())
            share = max(0.1, min(share, 1 - 3 * (_quantile(ratios, 0.9) - 1)))
        for rail in self._speeds.rails:
            own = ((pair, kept[rail]) for pair, kept in self._kept.items() if rail in kept)
            yield rail, {pair: kept / (share * min(self._level[pair], 1)) for pair, kept in own}

    def _limit(self, tier: int | None) -> float:
        """Returns the lowest level that passes. A tier that is slow for all is one finding."""
        pairs = [pair for pair in self._far if pair.tier == tier]
        # Oversubscription shows only behind the switches that have many nodes in the run.
        sizes = {p: max((len(up.span) for up in self._uplinks[p]), default=0) for p in pairs}
        largest = _MOST * max(sizes.values())
        pairs = [pair for pair in pairs if sizes[pair] >= largest]
        usual = _quantile(map(self._level.__getitem__, pairs), 0.75)
        least = _OF_INSIDE / (self._category.recipe.expectation.oversubscription or 1)
        enough = self._rules.partners if self._labelled else self._rules.peers
        if usual < least and tier is not None and len(pairs) >= enough:
            inside = median(median_high(self._expected[pair].values()) for pair in pairs)
            across = median(median_high(pair.loaded.values()) for pair in pairs)
            self.oversubscriptions.append(Oversubscription(inside, across, pairs, False))
        return min(least, _OF_PEERS * usual)

    def _evidence(self, rail: int | None, scores: _Scores) -> RailEvidence | None:
        slow = [pair for pair, score in scores.items() if score < 1]
        if len(slow) < (self._rules.partners if self._labelled else self._rules.peers):
            return None
        if self._labelled:
            return self._by_switch(rail, scores, slow)
        rounds = [
            [self._measurement(pair, rail, scores[pair] >= 1) for pair in each if pair in scores]
            for number, each in enumerate(self._speeds.pairings)
            # Only the first pairing of a retest has all the nodes in doubt sending.
            if number < self._speeds.opening or not any(pair.group.pairing for pair in each)
        ]
        return RailEvidence(
            rail, rounds, self._fabric, self._category, False, cells=self._speeds.cells
        )

    def _by_switch(
        self, rail: int | None, scores: _Scores, slow: list[Pair]
    ) -> RailEvidence | None:
        """A switch carries the sum of its flows, so their mean clears it or counts against it."""
        nodes, clear, short = self._fabric.nodes, set(), set()
        for (number, uplink), pairs in self._flows(scores).items():
            mean = fmean(map(scores.__getitem__, pairs))
            if mean >= 1 and self._fills(uplink, pairs):
                clear.add(uplink)
            elif mean < 1 and len(pairs) >= self._rules.partners:
                short.add((number, uplink))
                self._means[uplink] = min(self._means.get(uplink, 1), mean)
        inside = defaultdict(list)
        for pair in (pair for pair in scores if pair.tier is None):
            inside[self._fabric.scope(pair.group.nodes)].append(scores[pair])
        leaves = {
            leaf
            for leaf, own in inside.items()
            if len(own) >= self._rules.partners and max(fmean(own), median_high(own)) < 1
        }
        failures = [
            self._measurement(pair, rail, passed=False)
            for pair in slow
            if any(nodes[name].above[0] in leaves for name in pair.group.nodes)
            or any((self._pairing[pair], up) in short for up in set(self._uplinks[pair]) - clear)
        ]
        clear.update(node for node in nodes.values() if node.above[0] not in leaves)
        if not failures:
            return None
        return RailEvidence(rail, [failures], self._fabric, self._category, cleared=clear)

    def _measurement(self, pair: Pair, rail: int | None, passed: bool) -> Measurement:
        rails = list(self._kept[pair]) if rail is None else [rail]
        gbps = median_high(pair.loaded[each] for each in rails)
        if passed:
            return Measurement(pair.group, PASS, passed=True, speed=gbps, rail=rail)
        expected = median_high(self._expected[pair][each] for each in rails)
        behind = Shortfall(gbps, expected, self._speeds.metric.unit)
        return Measurement(pair.group, SLOW, failed=True, speed=gbps, shortfall=behind, rail=rail)

    def _flows(self, pairs: Iterable[Pair]) -> dict[tuple[int, Element], list[Pair]]:
        """Returns the pairs that crossed each uplink, by their pairing."""
        found = defaultdict(list)
        for pair in pairs:
            for uplink in self._uplinks[pair]:
                found[self._pairing[pair], uplink].append(pair)
        return found

    def _fills(self, uplink: Element, pairs: Sequence[Pair]) -> bool:
        """Returns whether the pairs were most of those that could cross an uplink at once."""
        most = min(len(uplink.span), len(self._fabric.order) - len(uplink.span))
        # The pairs behind a higher tier are too many to start within the seconds of the load.
        is_leaf = self._fabric.nodes[self._fabric.order[uplink.span.start]].above[0] is uplink
        return (_at_once(pairs) if is_leaf else len(pairs)) >= int(_MOST * most)

    def _in_doubt(self, rail: RailEvidence) -> list[Element]:
        return [up for up in self._fabric.uplinks if up not in rail.clear and rail.failures[up]]

    def _stranded(self, rail: RailEvidence) -> list[str]:
        return [n for n in self._fabric.order if not rail.is_clear(n) and rail.failures_of(n)]


def _unshared(shares: Sequence[float]) -> float:
    """Returns the share of its own speed that a node's slowest rail should keep under load.

    A shared link slows two rails or more, if unevenly. It cannot explain one slow rail.
    """
    second, best = max(sorted(shares)[:2]), max(shares) if shares[2:] else 1
    return second if second >= _UNSHARED * best else 0


def _at_once(pairs: Iterable[Pair]) -> int:
    """Returns the most pairs that were under load together, by their nodes' clocks."""
    events = []
    for pair in pairs:
        if (load := pair.judged.result.progress) and load.started_at and load.ended_at:
            last = max(load.started_at, load.ended_at - _TOGETHER_SECONDS)
            events += [(load.started_at, -1), (last, 1)]
    return -min(accumulate(change for _, change in sorted(events)), default=0)


def _quantile(values: Iterable[float], share: float) -> float:
    ordered = sorted(values)
    return ordered[int(share * len(ordered))]
