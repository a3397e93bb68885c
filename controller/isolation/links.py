"""What each pair says of each rail, and of its two nodes as a whole.

A pair has a level, which is what its better rails reach. A low level is the doing of a node or of
the fabric, on all rails alike. A rail fails by falling behind, so it shows even in a slow pair.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import filterfalse
from statistics import median, median_high

from nvcre.api.metrics import RAIL
from nvcre.api.parts import Part
from nvcre.api.reasons import THRESHOLD_VIOLATED
from nvcre.api.result import Expectation, Outcome, Result
from nvcre.api.text import count
from nvcre.controller.isolation.topology import Fabric
from nvcre.controller.isolation.trials import Trial
from nvcre.controller.model.records import Group, PlannedCategory, Round, Shortfall
from nvcre.judge.rails import floor_of
from nvcre.judge.reasons import Finding, conclude

_PASS = Result(verdict=Outcome.PASSED, reason="Passed")
_SLOW = Result(verdict=Outcome.FAILED, reason=THRESHOLD_VIOLATED)


@dataclass(eq=False)
class Pair:
    group: Group
    result: Result
    gbps: list[float] = field(default_factory=list)
    """By rail, of its slower direction. Empty if the pair measured nothing."""
    rates: list[float] = field(default_factory=list)
    faults: dict[int, Part] = field(default_factory=dict)
    """By rail, what failed it whatever its peers reached."""
    scores: list[float] = field(default_factory=list)
    """By rail, its figure as a share of the least that passes."""
    level: float = 0
    tier: int | None = None
    """How far up the fabric it goes. None if it stays on its leaves."""

    @classmethod
    def of(cls, group: Group, plan: Expectation) -> "Pair":
        pair = cls(group, Trial.of(group, None, 100).result)
        figures = pair.result.devices.get(RAIL, [])
        if group.culprit or pair.result.verdict not in (Outcome.PASSED, Outcome.FAILED):
            return pair
        rails = len(figures) // 2
        pair.gbps = [min(figures[at] or 0, figures[rails + at] or 0) for at in range(rails)]
        pair.rates = [0] * rails
        for part in pair.result.parts or () if rails else ():
            pair.rates[part.index] = float(part.expected.get("gbps", 0))
            if part.reason and (part.reason != THRESHOLD_VIOLATED or plan.thresholds):
                pair.faults.setdefault(part.index, part)
        return pair

    def port(self, name: str, rail: int) -> Part:
        rank = self.group.nodes.index(name)
        found = (p for p in self.result.parts or () if (p.rank, p.index) == (rank, rail))
        return next(found, Part(kind="nic", index=rail))


@dataclass(frozen=True, slots=True, eq=False)
class Link(Trial):
    """One rail of a pair, or the pair as a whole."""

    pair: Pair | None = None
    gbps: float = 0
    weak: bool = False
    """It passed only for being no slower than the rest of a slow pair, or of a slow fabric."""

    def other(self, name: str) -> str:
        return self.nodes[self.nodes[0] == name]


@dataclass(frozen=True)
class Narrowing:
    """A tier across which all rails are slow alike."""

    inside: float
    across: float
    pairs: list[Pair]
    allowed: bool
    """By the ratio that the site declared."""


class Links:
    def __init__(
        self, history: Sequence[Round], category: PlannedCategory, fabric: Fabric, labelled: bool
    ) -> None:
        self._plan, self._rules = category.recipe.expectation, category.rules
        self.share = 1 - (category.max_below_median_percent or self._rules.far) / 100
        """Of its peers' speed, what a rail must reach."""
        self.rounds = [[Pair.of(group, self._plan) for group in each.groups] for each in history]
        pairs = [pair for each in self.rounds for pair in each if pair.gbps]
        self.rails = median_high([len(pair.gbps) for pair in pairs] or [0])
        pairs = [pair for pair in pairs if self._has_every_rail(pair)]
        self.usual = _usual_speeds(pairs)
        """By the rate of a port."""
        least = {
            rate: max(self.share * speed, floor_of(self._plan, rate), 1e-9)
            for rate, speed in self.usual.items()
        }
        for pair in pairs:
            pair.scores = [
                0 if rail in pair.faults else gbps / least.get(pair.rates[rail], 1e-9)
                for rail, gbps in enumerate(pair.gbps)
            ]
            pair.level = _upper(pair.scores)
        self._place(fabric, labelled)
        self.narrowings: dict[int, Narrowing] = {}
        self._least: dict[int | None, float] = {None: 1}
        """By tier, the lowest level that passes."""
        self._allow(pairs, labelled)

    def of(self, rail: int | None) -> list[list[Link]]:
        """Round by round, for one rail or for the pairs as a whole."""
        if rail is None:
            return [[self._whole(pair) for pair in each] for each in self.rounds]
        links = ([self._one(pair, rail) for pair in each if pair.level] for each in self.rounds)
        return [list(filterfalse(self._is_masked, each)) for each in links]

    def _is_masked(self, link: Link) -> bool:
        """A pair that fails as a whole would hide a slow uplink between its nodes."""
        return bool(
            link.weak and link.pair and link.pair.level < self._least.get(link.pair.tier, 1)
        )

    def outliers(self) -> Iterator[tuple[Group, Shortfall]]:
        """The pairs that their judge passed, and that had a rail too slow beside its peers."""
        for pair in (pair for each in self.rounds for pair in each if pair.level):
            rail = pair.scores.index(least := min(pair.scores))
            allowed = self._least.get(pair.tier, 1) if pair.level < 1 else 1
            if least < allowed and pair.result.verdict == Outcome.PASSED:
                yield pair.group, Shortfall(pair.gbps[rail], self.usual[pair.rates[rail]], "Gb/s")

    def _has_every_rail(self, pair: Pair) -> bool:
        """Where both nodes lack one NIC, the indexes of the others have shifted."""
        if len(pair.gbps) != self.rails:
            said = f"The pair has {count(len(pair.gbps), 'rail')}, where most have {self.rails}."
            pair.result, pair.gbps = conclude(Finding("NICsMissing", said), 2), []
        return bool(pair.gbps)

    def _place(self, fabric: Fabric, labelled: bool) -> None:
        """Without labels any pair may cross, unless neighbours by name have been seen not to."""
        for number, pairs in enumerate(self.rounds):
            are_near = not number and 2 * sum(pair.level >= 1 for pair in pairs) > len(pairs)
            for pair in pairs:
                if not labelled:
                    pair.tier = None if are_near else 0
                elif max(map(len, sides := fabric.path(*pair.group.nodes))) > 1:
                    pair.tier = len(sides[0][-1].above)

    def _allow(self, pairs: Sequence[Pair], labelled: bool) -> None:
        """A tier that is narrow for all is one finding, and then the measure for its pairs."""
        declared = 1 / (self._plan.oversubscription or 1)
        sound = {name for pair in pairs if pair.level >= 1 for name in pair.group.nodes}
        loaded = set(self.rounds[1]) if self.rounds[1:] else set()
        for tier in {pair.tier for pair in pairs if pair.tier is not None}:
            self._least[tier] = declared
            across = [p for p in pairs if p.tier == tier and p.level and p in loaded]
            across = [pair for pair in across if sound.issuperset(pair.group.nodes)]
            enough, few = (self._rules.witnesses, 0.1) if labelled else (self._rules.peers, 0.25)
            if len(across) < enough or sum(p.level >= 1 for p in across) >= few * len(across):
                continue
            level = median(pair.level for pair in across)
            inside = median(_upper(pair.gbps) for pair in pairs if pair.level >= 1)
            speed = median(_upper(pair.gbps) for pair in across)
            self.narrowings[tier] = Narrowing(inside, speed, across, level >= declared)
            self._least[tier] = min(declared, self.share * level)

    def _whole(self, pair: Pair) -> Link:
        nodes = pair.group.nodes
        if not pair.gbps:
            failed = pair.result.verdict == Outcome.FAILED and not pair.group.culprit
            return Link(nodes, pair.result, failed=failed, culprit=pair.group.culprit, pair=pair)
        gbps = _upper(pair.gbps)
        if pair.level >= self._least.get(pair.tier, 1):
            return Link(nodes, _PASS, passed=True, pair=pair, gbps=gbps, weak=pair.level < 1)
        if not pair.level:
            return Link(nodes, pair.result, failed=True, pair=pair, gbps=gbps)
        return self._slow(pair, pair.gbps.index(gbps))

    def _one(self, pair: Pair, rail: int) -> Link:
        score, nodes, gbps = pair.scores[rail], pair.group.nodes, pair.gbps[rail]
        if score >= 1 or (pair.level < 1 and score >= self.share * pair.level):
            return Link(nodes, _PASS, passed=True, pair=pair, gbps=gbps, weak=score < 1)
        if (fault := pair.faults.get(rail)) is None:
            return self._slow(pair, rail)
        result = Result(
            verdict=Outcome.FAILED,
            reason=fault.reason or "",
            message=fault.message,
            corrupt=fault.reason == "WrongValues",
        )
        return Link(nodes, result, failed=True, pair=pair, gbps=gbps)

    def _slow(self, pair: Pair, rail: int) -> Link:
        gbps, usual = pair.gbps[rail], self.usual.get(pair.rates[rail], 0)
        if gbps < self.share * usual:
            below = Shortfall(gbps, usual, "Gb/s")
            return Link(pair.group.nodes, _SLOW, failed=True, shortfall=below, pair=pair, gbps=gbps)
        floor = floor_of(self._plan, pair.rates[rail])
        result = _SLOW.model_copy(
            update={"message": f"{gbps:g} Gb/s, under the floor of {floor:g}"}
        )
        return Link(pair.group.nodes, result, failed=True, pair=pair, gbps=gbps)


def _upper(values: Sequence[float]) -> float:
    """The second best of several, which neither one lucky rail nor many bad ones move."""
    return sorted(values)[-2 if len(values) > 3 else -1]


def _usual_speeds(pairs: Sequence[Pair]) -> dict[float, float]:
    """By rate, the median of each port's best, on all rails together: a whole rail may be slow."""
    best: dict[float, dict[tuple[str, int], float]] = defaultdict(dict)
    for pair in pairs:
        for rail, gbps in enumerate(pair.gbps):
            ports = best[pair.rates[rail]]
            for name in pair.group.nodes:
                if gbps > ports.get((name, rail), 0):
                    ports[name, rail] = gbps
    return {rate: median_high(ports.values()) for rate, ports in best.items() if ports}
