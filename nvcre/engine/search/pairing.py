"""Chooses the next pairs: each node and uplink in doubt gets the best free partner."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from enum import Enum, auto
from itertools import permutations, product

from nvcre.engine.search.evidence import Evidence
from nvcre.engine.search.topology import Element, nearest

_REPEATS = 3
"""For this many rounds a part may meet an old partner again, if there is no new one."""

Pairs = list[list[str]]


class _Partner(Enum):
    """Best first."""

    GOOD = auto()
    DOUBTFUL = auto()
    OLD = auto()


def next_pairs(evidence: Evidence, absent: Collection[str], controls: int = 0) -> Pairs:
    """Returns the next pairs. With `controls`, pairs of good nodes outnumber the others."""
    fabric, pairing = evidence.fabric, _Pairing(evidence, absent)
    pairing.serve([node for node in fabric.nodes.values() if evidence.open(node)], each=1)
    if controls and pairing.pairs:
        pairing.add_controls(controls + len(pairing.pairs))
    uplinks = [uplink for uplink in fabric.uplinks if evidence.open(uplink)]
    pairing.serve(uplinks, each=evidence.rules.partners)
    return pairing.pairs


def more_pairs(
    evidence: Evidence,
    parts: Sequence[Element],
    absent: Collection[str],
    fixed: Sequence[Sequence[str]],
    avoided: Sequence[Sequence[str]] = (),
) -> Pairs:
    """Returns pairs for the nodes or uplinks that the `fixed` pairs do not test already."""
    if not parts:
        return []
    pairing = _Pairing(evidence, {*absent, *(name for pair in fixed for name in pair)})
    for pair in fixed:
        pairing.book(pair)
    for pair in avoided:
        pairing.avoid(pair)
    pairing.serve(parts, each=1 if parts[0].is_node else evidence.rules.partners)
    return pairing.pairs


def halves(names: Sequence[str]) -> Pairs:
    """Pairs each node with the one that is half of the list away."""
    half = len(names) // 2
    return [list(pair) for pair in zip(names[:half], names[len(names) - half :], strict=True)]


class _Pairing:
    def __init__(self, evidence: Evidence, absent: Collection[str]) -> None:
        self.pairs: Pairs = []
        self._evidence = evidence
        self._order = evidence.fabric.order
        self._nodes = list(evidence.fabric.nodes.values())
        self._booked: Counter[Element] = Counter()
        self._meets: set[tuple[Element, Element]] = set()
        self._avoided: set[tuple[Element, ...]] = set()
        # The free nodes of each domain, by whether they and their way to it are good.
        self._free: defaultdict[tuple[Element, bool], list[int]] = defaultdict(list)
        self._listed: dict[int, list[list[int]]] = {}
        for place, node in enumerate(self._nodes):
            if self._order[place] not in absent:
                self._list(place, node)

    def serve(self, parts: Sequence[Element], each: int) -> None:
        """Near partners are handed out before far ones, whose path has more that can fail."""
        depth = max((len(part.above) for part in parts), default=0)
        for kind, hop in product(_Partner, range(depth)):
            for part in parts:
                while self._booked[part] < each and self._pair(part, hop, kind):
                    pass

    def add_controls(self, limit: int) -> None:
        """Adds good pairs, to show the usual speed when only suspects would run."""
        for domain in dict.fromkeys(node.above[0] for node in self._nodes):
            free = self._free[domain, True]
            while limit and len(free) >= 2:
                self._take(free[0], free[1])
                limit -= 1

    def _list(self, place: int, node: Element) -> None:
        good, lists = True, []
        for part, scope in zip((node, *node.above), node.above, strict=False):
            if not self._evidence.good(part):
                if not self._evidence.open(part):
                    break
                good = False
            lists.append(self._free[scope, good])
            lists[-1].append(place)
        self._listed[place] = lists

    def _pair(self, part: Element, hop: int, kind: _Partner) -> bool:
        if hop >= len(part.above):
            return False
        if kind is _Partner.OLD and self._evidence.rounds[part] >= _REPEATS:
            return False
        own = self._own_end(part)
        if own is None or len(self._listed[own]) <= self._nodes[own].above.index(part.above[hop]):
            return False
        scope = part.above[hop]
        pools = {_Partner.GOOD: [True], _Partner.DOUBTFUL: [False], _Partner.OLD: [True, False]}
        for good in pools[kind]:
            for place in nearest(self._free[scope, good], part.up_to(scope)[-1].span):
                node = self._nodes[place]
                if self._suits(part, node if part.is_node else node.up_to(scope)[-1], kind):
                    self._take(own, place)
                    return True
        return False

    def _own_end(self, part: Element) -> int | None:
        """Returns the node itself, or for an uplink a good node behind it, if possible unused."""
        if part.is_node:
            return part.span.start if part.span.start in self._listed else None
        used = {name for measurement in self._evidence.failures[part] for name in measurement.nodes}
        free = self._free[part, True]
        return next((p for p in free if self._order[p] not in used), free[0] if free else None)

    def _suits(self, part: Element, other: Element, kind: _Partner) -> bool:
        evidence = self._evidence
        if (part, other) in self._avoided:
            return False
        if kind is _Partner.OLD:
            return bool(evidence.rounds[part])
        if (part, other) in self._meets:
            return False
        if kind is _Partner.DOUBTFUL:
            return other not in evidence.met[part]
        if part in evidence.saw_wrong_values and other in evidence.met[part]:
            return False
        return other not in evidence.strikes[part] and other not in evidence.unanswered[part]

    def _take(self, *places: int) -> None:
        for place in places:
            for free in self._listed.pop(place):
                del free[bisect_left(free, place)]
        self.pairs.append([self._order[place] for place in places])
        self.book(self.pairs[-1])

    def avoid(self, pair: Sequence[str]) -> None:
        self._avoided.update(permutations(self._evidence.fabric.nodes[name] for name in pair))

    def book(self, pair: Sequence[str]) -> None:
        one, other = self._evidence.fabric.path(*pair)
        self._booked.update(one + other)
        if len(one + other) > 2:
            self._meets.update(product(one, other), product(other, one))
