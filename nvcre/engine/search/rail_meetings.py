"""Chooses whom the nodes in doubt meet, where no label says which of them share a switch.

A node meets good partners until its own speed is known. It then meets the others that are as slow
on that rail, since nodes behind bad uplinks pass with each other and those with bad NICs do not.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice

from nvcre.engine.search.pairing import Pairs
from nvcre.engine.search.rail_evidence import RailEvidence
from nvcre.engine.search.topology import nearest

PAIRINGS = 4
"""The most pairings in one round."""
_NEAR = 0.8
"""Two nodes may share a switch if the slower has this share of the other's speed."""
_TRIES = 4
"""A node meets this many equally slow ones, which joins nearly all that share bad uplinks."""
_LOOKED_AT = 64
"""The candidates that are considered for one node, which bounds the work in a large fleet."""


class Timetable:
    """The pairings of one round. A node has at most one partner in each."""

    def __init__(self, first: Pairs) -> None:
        self.pairings: list[Pairs] = [[] for _ in range(PAIRINGS)]
        self.partners: dict[str, dict[int, str]] = defaultdict(dict)
        """By node and pairing."""
        for one, other in first:
            self.add(one, other)

    def add(self, one: str, other: str) -> bool:
        """Puts a new pair into the first pairing that has both free, if there is one."""
        ours, theirs = self.partners[one], self.partners[other]
        at = next((at for at in range(PAIRINGS) if at not in ours and at not in theirs), None)
        if at is None or other in ours.values():
            return False
        ours[at], theirs[at] = other, one
        self.pairings[at].append([one, other])
        return True


class Meetings:
    """Adds to a timetable the pairs that one rail's evidence lacks."""

    def __init__(self, rail: RailEvidence, unfit: Collection[str], table: Timetable) -> None:
        self._rail, self._table, self._unfit = rail, table, unfit
        names = (n for n in rail.by_node if not rail.is_clear(n) and n not in unfit)
        self._lone = [n for n in names if n not in rail.cut_off and rail.failures_of(n)]
        sets = (sorted(n for n in each if n not in unfit) for each in rail.disconnected_sets)
        self._sets = list(filter(None, sets))

    def with_good_partners(self) -> None:
        """One more than proof takes, as the pairs of a large fleet also fail by chance."""
        rail, nodes, order = self._rail, self._rail.fabric.nodes, self._rail.fabric.order
        good: list[int] = []
        for names in (*([name] for name in self._lone), *self._sets):
            had = set(filter(rail.is_clear, (*self._met(names), *self._due(names))))
            wanted = rail.rules.partners + 1 - len(had)
            if wanted > 0:
                good = good or [
                    place
                    for place, name in enumerate(order)
                    if rail.good(nodes[name]) and name not in self._unfit
                ]
                near = (order[place] for place in nearest(good, nodes[names[0]].span))
                self._meet(names, (other for other in near if other not in had), wanted)

    def with_each_other(self) -> None:
        """Where a set is too small to meet all twice, each of the others still meets it once."""
        rail = self._rail
        lone = [(s, [name]) for name in self._lone if (s := rail.speed_out([name])) is not None]
        sets = [(s, names) for names in self._sets if (s := rail.speed_out(names)) is not None]
        for times in range(1, rail.rules.partners + 1):
            for at, (speed, names) in enumerate((*sets, *lone)):
                larger = sets[: min(at, _LOOKED_AT)]
                self._with_sets(names, [s for its, s in larger if _are_near(speed, its)], times)
        self._among_themselves({name: speed for speed, (name,) in sorted(lone)})

    def _with_sets(self, names: Sequence[str], sets: Iterable[Sequence[str]], times: int) -> None:
        met = [*self._met(names), *self._due(names)]
        for others in islice(sets, _TRIES):
            tried = [name for name in met if name in others]
            fresh = [name for name in others if name not in tried]
            self._meet(names, fresh or others, times - len(tried))

    def _among_themselves(self, speeds: Mapping[str, float]) -> None:
        """`speeds` has the nodes that passed with no partner, the slowest first."""
        ranked = list(speeds)
        for at, (name, speed) in enumerate(speeds.items()):
            tried = [n for n in (*self._met([name]), *self._due([name])) if n in speeds]
            others = (ranked[place] for place in nearest(range(len(ranked)), range(at, at + 1)))
            near = [n for n in islice(others, _LOOKED_AT) if _are_near(speed, speeds[n])]
            wanted = _TRIES - sum(_are_near(speed, speeds[n]) for n in tried)
            self._meet([name], (n for n in near if n not in tried), wanted)

    def _meet(self, names: Sequence[str], others: Iterable[str], wanted: int) -> None:
        partners = self._table.partners
        for other in others if wanted > 0 else ():
            name = min(names, key=lambda each: len(partners[each]))
            if not wanted or len(partners[name]) == PAIRINGS:
                return
            wanted -= self._table.add(name, other)

    def _met(self, names: Iterable[str]) -> list[str]:
        return [pair.other(name) for name in names for pair in self._rail.failures_of(name)]

    def _due(self, names: Iterable[str]) -> list[str]:
        return [other for name in names for other in self._table.partners[name].values()]


def _are_near(one: float, other: float) -> bool:
    return min(one, other) >= _NEAR * max(one, other)
