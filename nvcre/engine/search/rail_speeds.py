"""Makes a measurement of each rail of a pair, and one of the pair as a whole.

A pair's level is what its better rails reach. A low level is the doing of a node or of the fabric,
on all rails alike. A rail fails by falling behind the level, so it shows even in a slow pair.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from statistics import median, median_high

from nvcre.api.metrics import Metric, Shortfall
from nvcre.api.parts import Reading
from nvcre.api.reasons import THRESHOLD_VIOLATED
from nvcre.api.records import Group, PlannedCategory, Round
from nvcre.api.result import Outcome, Result
from nvcre.api.text import count, rounded
from nvcre.checks import check_of
from nvcre.engine.causes import KnownFaults
from nvcre.engine.groups import NODES_PER_WORKFLOW, connected
from nvcre.engine.measurements import Measurement
from nvcre.engine.search.rail_evidence import passing_share
from nvcre.engine.search.topology import Fabric
from nvcre.judge import peers
from nvcre.judge.reasons import Judgement, conclude
from nvcre.judge.transport import SOCKET

RETEST = "retest"
"""The stage of the rounds that follow the whole fleet's."""
PASS = Result(verdict=Outcome.PASSED, reason="Passed")
SLOW = Result(verdict=Outcome.FAILED, reason=THRESHOLD_VIOLATED)
_LATE, _LATE_MICROSECONDS = 2, 10
"""A rail's latency may be this many times the usual one, and so much more for further hops."""
_DISTANT = 5
"""If all rails of a pair take up to this many times the usual latency, that is their distance."""


@dataclass(eq=False)
class Pair:
    judged: Measurement
    """The pair as its own judge saw it."""
    gbps: dict[int, float] = field(default_factory=dict)
    """By rail, the speed of its slower direction. Empty if the pair measured nothing."""
    loaded: dict[int, float] = field(default_factory=dict)
    """The same, while all rails sent both ways."""
    latency: dict[int, float] = field(default_factory=dict)
    rates: dict[int, float] = field(default_factory=dict)
    faults: dict[int, Reading] = field(default_factory=dict)
    """By rail, a fault that fails it whatever its peers reached."""
    flapped: set[int] = field(default_factory=set)
    """The rails that carried their data, though a port's link dropped."""
    scores: dict[int, float] = field(default_factory=dict)
    """By rail, its speed as a share of the least that passes."""
    level: float = 0
    tier: int | None = None
    """How far up the fabric the pair's data goes. None if it stays on its leaves."""

    @property
    def group(self) -> Group:
        return self.judged.group

    @property
    def ports(self) -> list[Reading]:
        parts = self.judged.result.parts or ()
        return [each for each in parts if each.kind == "nic" and each.index in self.gbps]

    def fail(self, rail: int, reason: str, message: str) -> None:
        """Gives both ends of a rail a fault that only the other pairs could show."""
        result = self.judged.result
        ends = [port for port in self.ports if port.index == rail]
        parts = [p.failing(reason, message) if p in ends else p for p in result.parts or ()]
        if self.judged.passed:
            result = conclude(Judgement(reason, f"On rail {rail}: {message}."), 2, result)
        result = result.model_copy(update={"parts": parts})
        self.judged = replace(self.judged, result=result, passed=False, failed=True)
        self.faults.setdefault(rail, Reading(kind="nic", index=rail).failing(reason, message))


@dataclass(frozen=True)
class Oversubscription:
    """A tier of the fabric across which all rails are slow alike."""

    inside: float
    across: float
    pairs: list[Pair]
    allowed: bool
    """Whether the ratio that the site declared accounts for it."""


class RailSpeeds:
    def __init__(
        self,
        history: Sequence[Round],
        category: PlannedCategory,
        fabric: Fabric,
        labelled: bool,
        known: KnownFaults,
    ) -> None:
        self._plan, self._rules, self._known = category.recipe.expectation, category.rules, known
        self.metric, self._loaded, self._latency = check_of(category.recipe).metrics
        self._share, self._floor = passing_share(category), self._plan.floor_share(self.metric.key)
        self.pairings = [list(map(self._pair, each.groups)) for each in history]
        opening = [each.groups for each in history if each.stage != RETEST]
        self.opening = len(opening)
        """How many pairings the whole fleet ran, before any result chose the pairs."""
        is_dealt = not labelled and len(fabric.order) > NODES_PER_WORKFLOW
        self.cells = connected(g.nodes for each in opening for g in each) if is_dealt else []
        """The sets of nodes that those pairings join, if one Workflow cannot hold them all."""
        pairs = [pair for each in self.pairings for pair in each if pair.gbps]
        self.width = median_high([len(pair.gbps) for pair in pairs] or [0])
        """How many ports most pairs have, with the spare ones."""
        pairs = [pair for pair in pairs if self._has_every_rail(pair)]
        spare = _drop_spare_rails(pairs)
        self.rails = [rail for rail in range(self.width) if rail not in spare]
        _fail_late_rails(pairs, self._latency, self._rules.peers)
        self._usual = _usual_speeds(pairs)
        """By the rate of a port."""
        least = {
            rate: max(self._share * speed, self._floor * rate, 1e-9)
            for rate, speed in self._usual.items()
        }
        for pair in pairs:
            pair.scores = {
                rail: 0 if rail in pair.faults else gbps / least.get(pair.rates[rail], 1e-9)
                for rail, gbps in pair.gbps.items()
            }
            pair.level = _upper(pair.scores)
        self._by_node: dict[str, list[Pair]] = defaultdict(list)
        for pair in (pair for pair in pairs if pair.level):
            for name in pair.group.nodes:
                self._by_node[name].append(pair)
        self._place(fabric, labelled)
        self.oversubscriptions: list[Oversubscription] = []
        self._least: dict[int | None, float] = {None: 1}
        """By tier, the lowest level that passes."""
        self._allow(pairs, fabric, labelled)
        self._whole = {pair: self._as_a_whole(pair) for each in self.pairings for pair in each}

    def of(self, rail: int | None) -> list[list[Measurement]]:
        """Returns each pairing's measurements of one rail, or of the pairs as a whole."""
        if rail is None:
            return [list(map(self._whole.__getitem__, each)) for each in self.pairings]
        # A pass stands for all its rails, unless a finding may have to quote this rail's speed.
        quoted = {n for p in self._whole if p.scores.get(rail, 1) < 1 for n in p.group.nodes}
        measurements = (
            (
                self._whole[pair]
                if pair.level >= 1 and not pair.flapped and quoted.isdisjoint(pair.group.nodes)
                else self._one(pair, rail)
                for pair in each
                if pair.level
            )
            for each in self.pairings
        )
        return [list(filter(None, each)) for each in measurements]

    def best(self, name: str) -> dict[Metric, list[float | None]]:
        """Returns by metric the best value that each of a node's rails reached with any partner."""
        pairs, found = self._by_node.get(name, ()), {}
        for metric, measured in (
            (self.metric, [pair.gbps for pair in pairs]),
            (self._loaded, [pair.loaded for pair in pairs]),
            (self._latency, [pair.latency for pair in pairs]),
        ):
            if any(measured):
                best: dict[int, float] = {}
                sign = 1 if metric.better == "higher" else -1
                for rail, value in (item for each in measured for item in each.items()):
                    if rail not in best or sign * value > sign * best[rail]:
                        best[rail] = value
                found[metric] = list(map(best.get, range(self.width)))
        return found

    def passes(self, pair: Pair, rail: int) -> bool:
        """Returns whether a rail passed when it was measured by itself."""
        score = pair.scores[rail]
        return score >= 1 or (
            self._least.get(pair.tier, 1) <= pair.level < 1 and score >= self._share * pair.level
        )

    def expected(self, pair: Measurement) -> float | None:
        """Returns the rate of the rail's ports, or else the speed that its peers reach."""
        if rate := float(pair.port(pair.nodes[0]).expected.get("gbps", 0)):
            return rate
        rates = list(filter(None, self._usual))
        return median_high(rates) if rates else self._usual.get(0)

    def too_slow(self) -> Iterator[Measurement]:
        """Yields the pairs that their judge passed, and that had a rail far behind its peers."""
        for pair in (pair for each in self.pairings for pair in each if pair.level):
            least, rail = min((score, rail) for rail, score in pair.scores.items())
            allowed = self._least.get(pair.tier, 1) if pair.level < 1 else 1
            if least < allowed and pair.judged.passed:
                behind = Shortfall(pair.gbps[rail], self._usual[pair.rates[rail]], self.metric.unit)
                yield replace(pair.judged, shortfall=behind)

    def _pair(self, group: Group) -> Pair:
        judged = Measurement.of(group, None, 100, self._rules)
        speeds = judged.result.devices.get(self.metric.key, [])
        # Each rail's speed is evidence of its own, so a known fault excuses only other failures.
        if judged.result.corrupt or not speeds:
            judged = self._known.excuse(judged)
        pair = Pair(judged)
        if not (speeds[1:] and (judged.passed or judged.failed)):
            return pair
        pair.gbps = _by_rail(judged.result, self.metric)
        pair.rates = dict.fromkeys(pair.gbps, 0)
        loaded, latency = (_by_rail(judged.result, m) for m in (self._loaded, self._latency))
        if SOCKET not in (judged.result.transport or ""):  # Over TCP, the CPUs decide these.
            pair.loaded = {rail: own for rail, own in loaded.items() if own and rail in pair.gbps}
            pair.latency = {rail: own for rail, own in latency.items() if own and rail in pair.gbps}
        for port in pair.ports:
            rail = port.index
            pair.rates[rail] = pair.rates[rail] or float(port.expected.get("gbps", 0))
            if not port.reason:
                continue
            has_carried = pair.gbps[rail] and loaded.get(rail, 1) and not judged.result.corrupt
            if port.reason == "LinkDown" and has_carried:
                pair.flapped.add(rail)
            elif port.reason != THRESHOLD_VIOLATED or self._plan.thresholds:
                pair.faults.setdefault(rail, port)
        return pair

    def _has_every_rail(self, pair: Pair) -> bool:
        """Where both nodes lack one NIC, the indexes of the others have shifted."""
        if len(pair.gbps) != self.width:
            message = f"The pair has {count(len(pair.gbps), 'rail')}, where most have {self.width}."
            result = conclude(Judgement("NICsMissing", message), 2)
            pair.judged, pair.gbps, pair.loaded = (
                Measurement(pair.group, result, failed=True),
                {},
                {},
            )
        return bool(pair.gbps)

    def _place(self, fabric: Fabric, labelled: bool) -> None:
        """Without labels any pair may cross switches, except neighbours that were fast."""
        for number, pairs in enumerate(self.pairings):
            are_near = not number and 2 * sum(pair.level >= 1 for pair in pairs) > len(pairs)
            for pair in pairs:
                if not labelled:
                    pair.tier = None if are_near else 0
                elif max(map(len, sides := fabric.path(*pair.group.nodes))) > 1:
                    pair.tier = len(sides[0][-1].above)

    def _allow(self, pairs: Sequence[Pair], fabric: Fabric, labelled: bool) -> None:
        """A tier that is slow for all pairs is one finding. Its pairs are held to its speed."""
        declared = 1 / (self._plan.oversubscription or 1)
        sound = {name for pair in pairs if pair.level >= 1 for name in pair.group.nodes}
        loaded = set(self.pairings[1]) if self.pairings[1:] else set()
        for tier in {pair.tier for pair in pairs if pair.tier is not None}:
            self._least[tier] = declared
            across = [p for p in pairs if p.tier == tier and p.level and p in loaded]
            across = [pair for pair in across if sound.issuperset(pair.group.nodes)]
            enough, few = (self._rules.partners, 0.1) if labelled else (self._rules.peers, 0.25)
            if len(across) < enough or sum(p.level >= 1 for p in across) >= few * len(across):
                continue
            at_tier = [p for p in pairs if p.tier == tier and sound.issuperset(p.group.nodes)]
            if labelled and _may_be_one_switch(across, at_tier, fabric):
                continue
            level = median(pair.level for pair in across)
            inside = median(_upper(pair.gbps) for pair in pairs if pair.level >= 1)
            speed = median(_upper(pair.gbps) for pair in across)
            self.oversubscriptions.append(
                Oversubscription(inside, speed, across, level >= declared)
            )
            self._least[tier] = min(declared, self._share * level)

    def _as_a_whole(self, pair: Pair) -> Measurement:
        if not pair.gbps:
            return replace(pair.judged, passed=False, speed=0)
        gbps = _upper(pair.gbps)
        if pair.level >= self._least.get(pair.tier, 1):
            return Measurement(pair.group, PASS, passed=True, speed=gbps, weak=pair.level < 1)
        rail = next(rail for rail, speed in pair.gbps.items() if speed == gbps)
        found = self._slow(pair, rail) if pair.level else pair.judged
        # A node that has only one rail fails by that rail's NIC.
        only = None if self.rails[1:] else rail
        return replace(found, passed=False, failed=True, speed=gbps, rail=only)

    def _one(self, pair: Pair, rail: int) -> Measurement | None:
        score, gbps, found = pair.scores[rail], pair.gbps[rail], None
        if self.passes(pair, rail):
            found = Measurement(pair.group, PASS, True, speed=gbps, rail=rail, weak=score < 1)
        elif fault := pair.faults.get(rail):
            result = Result(
                verdict=Outcome.FAILED,
                reason=fault.reason or "",
                message=fault.message,
                corrupt=fault.reason == "WrongValues",
            )
            found = Measurement(pair.group, result, failed=True, speed=gbps, rail=rail)
        # A pair that fails as a whole would hide a slow uplink between its nodes.
        elif pair.level >= 1 or score < self._share * pair.level:
            found = self._slow(pair, rail)
        if found and (rail in pair.flapped or rail in pair.faults):
            ends = [port for port in pair.ports if port.index == rail]
            return replace(found, result=found.result.model_copy(update={"parts": ends}))
        return found

    def _slow(self, pair: Pair, rail: int) -> Measurement:
        gbps, rate = pair.gbps[rail], pair.rates[rail]
        behind = peers.shortfall(self.metric, gbps, self._usual.get(rate), 100 * (1 - self._share))
        message = f"{gbps:g} Gb/s, under the floor of {self._floor * rate:g}"
        result = SLOW if behind else SLOW.model_copy(update={"message": message})
        return Measurement(pair.group, result, failed=True, speed=gbps, shortfall=behind, rail=rail)


def _may_be_one_switch(slow: Sequence[Pair], at_tier: Sequence[Pair], fabric: Fabric) -> bool:
    """Returns whether all slow pairs cross one uplink, and no pair that avoids it was slow too."""
    crossed = [set(fabric.crossed(pair.group.nodes)) for pair in slow]
    for uplink in set.intersection(*crossed):
        siblings = sum(each.above[0] is uplink.above[0] for each in fabric.uplinks)
        others = (pair for pair in at_tier if uplink not in fabric.crossed(pair.group.nodes))
        if siblings > 2 and not any(0 < pair.level < 1 for pair in others):
            return True
    return False


def _by_rail(result: Result, metric: Metric) -> dict[int, float]:
    """Returns each rail's value at its worse end. The result lists one node after the other."""
    values = [value or 0 for value in result.devices.get(metric.key, ())]
    worse, rails = min if metric.better == "higher" else max, len(values) // 2
    return dict(enumerate(map(worse, values[:rails], values[rails:])))


def _drop_spare_rails(pairs: Sequence[Pair]) -> Collection[int]:
    """Returns the rails that few nodes have cabled. On any other, a port that is down is dead."""
    unplugged: dict[int, list[Pair]] = defaultdict(list)
    down: dict[int, set[str]] = defaultdict(set)
    for pair in (pair for pair in pairs if not all(pair.gbps.values())):
        for port in pair.ports:
            if port.facts.get("state") == "down" or (port.reason == "LinkDown" and not port.id):
                down[port.index].add(pair.group.nodes[port.rank])
                unplugged[port.index] += [] if port.reason else [pair]
    nodes = len({name for pair in pairs for name in pair.group.nodes})
    spare = {r for r, own in unplugged.items() if own and nodes - len(down[r]) < max(2, nodes / 3)}
    for rail in unplugged.keys() - spare:
        for pair in dict.fromkeys(unplugged[rail]):
            pair.fail(rail, "LinkDown", "its port is down, where those of other nodes are up")
    for pair, rail in product(pairs, spare):
        for values in (pair.gbps, pair.loaded, pair.latency, pair.faults):
            values.pop(rail, None)
    return spare


def _fail_late_rails(pairs: Sequence[Pair], metric: Metric, fewest: int) -> None:
    """Holds each rail's latency to its peers'."""
    timed = [pair for pair in pairs if pair.latency]
    if len(every := [value for pair in timed for value in pair.latency.values()]) < fewest:
        return
    usual = peers.usual_speed(every, metric)
    for pair in timed:
        # The rails of a pair cross equally many switches, so each allows for the others' hops.
        near = min(max(usual, peers.usual_speed(pair.latency.values(), metric)), _DISTANT * usual)
        for rail, value in pair.latency.items():
            if value > _LATE * near + _LATE_MICROSECONDS:
                takes = f"a small message takes {rounded(value)} {metric.unit}"
                pair.fail(rail, "NetworkError", f"{takes}, where the median is {rounded(usual)}")


def _upper(values: Mapping[int, float]) -> float:
    """Returns the second best of several, which neither one lucky rail nor many bad ones move."""
    return sorted(values.values())[-2 if len(values) > 3 else -1]


def keep_best(best: dict[int, float], gbps: Mapping[int, float], rails: Iterable[int]) -> None:
    """Raises a node's `best` speeds to those that one of its pairs reached on these rails."""
    for rail in rails:
        if gbps[rail] > best.get(rail, 0):
            best[rail] = gbps[rail]


def _usual_speeds(pairs: Sequence[Pair]) -> dict[float, float]:
    """Returns by rate the median of each port's best, over all rails, as one rail may be slow."""
    best: dict[tuple[float, str], dict[int, float]] = defaultdict(dict)
    for pair in pairs:
        for rate in set(pair.rates.values()):
            rails = [rail for rail in pair.gbps if pair.rates[rail] == rate]
            for name in pair.group.nodes:
                keep_best(best[rate, name], pair.gbps, rails)
    return peers.usual_speeds((r, gbps) for (r, _), own in best.items() for gbps in own.values())
