"""Chooses the pairings of the rails' first round, which prove a fleet if they all pass.

The first pairing is that of neighbours. The second crosses the switches with all nodes at once,
since an uplink shows what it can carry only when all that are behind it send.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import zip_longest
from math import ceil

from nvcre.api.records import Group, Rules
from nvcre.engine.groups import NODES_PER_WORKFLOW
from nvcre.engine.measurements import Measurement
from nvcre.engine.search.evidence import Evidence
from nvcre.engine.search.pairing import Pairs, halves, more_pairs
from nvcre.engine.search.rail_speeds import PASS
from nvcre.engine.search.topology import Fabric

_WITH_A_THIRD = range(16, 1025)
"""A third pairing often saves these fleets a round. Larger ones seldom pass without a retest."""
_BLOCK = 32
"""This many neighbouring pairs stay in one cell, so that they load their switch together."""
_FURTHER = 3
"""The most pairings that follow the neighbours', with labels."""


def far_by_labels(
    near: Pairs, fabric: Fabric, rules: Rules, gone: Collection[str]
) -> Iterator[Pairs]:
    """Yields pairings to follow the `near` pairs, until no node or uplink is left out."""
    evidence, last = Evidence(fabric, rules), near
    pairs = [pair for pair in _across(near, fabric, gone) if fabric.crossed(pair)]
    for _ in range(_FURTHER):
        evidence.add([Measurement(Group(nodes=pair), PASS, passed=True) for pair in last])
        for parts in (fabric.nodes.values(), fabric.uplinks):
            pairs += more_pairs(evidence, list(filter(evidence.open, parts)), gone, pairs)
        yield pairs
        last, pairs = pairs, []


def far_by_names(near: Pairs, present: Sequence[str]) -> list[Pairs]:
    """Returns the pairing that joins each cell's `near` pairs in a ring, and one across it."""
    here = set(present)
    whole = [pair for pair in near if here.issuperset(pair)]
    spare = sorted(here.difference(*whole))
    cells = _dealt(whole, len(spare))
    ring, third = Pairs(), Pairs()
    for cell in sorted(cells, key=len) if len(present) > 2 else ():
        half = (len(cell) + 1) // 2
        turns = zip_longest(cell[:half], cell[half:], fillvalue=list[str]())
        names = [name for turn in turns for pair in turn for name in pair] + spare
        names = [*names[1:], names[0]]
        ring += (names[at : at + 2] for at in range(0, len(names) - 1, 2))
        if len(present) in _WITH_A_THIRD:
            names = [name for pair in cell for name in pair] + spare
            middle = len(names) // 4 * 2
            third += halves(names[:middle]) + halves(names[middle:][len(names) % 2 :])
        spare = []
    return [ring, third]


def _dealt(near: Pairs, spare: int) -> list[Pairs]:
    """Returns the neighbours' pairs in cells that each fit a Workflow and span the fleet."""
    blocks = [near[at : at + _BLOCK] for at in range(0, len(near), _BLOCK)]
    count = ceil((2 * len(near) + spare) / NODES_PER_WORKFLOW)
    return [[pair for block in blocks[at::count] for pair in block] for at in range(count)]


def _across(near: Pairs, fabric: Fabric, gone: Collection[str]) -> Pairs:
    """Crosses each pair with the one that is half the fleet away, which makes cells of four."""

    def place(name: str) -> int:
        return fabric.nodes[name].span.start

    whole = sorted((p for p in near if not any(n in gone for n in p)), key=lambda p: place(p[0]))
    half = len(whole) // 2
    sides = zip(whole[:half], whole[len(whole) - half :], strict=True)
    crossed = [[list(pair) for pair in zip(*each, strict=True)] for each in sides]
    taken = {name for each in crossed for pair in each for name in pair}
    if left := [name for name in fabric.order if name not in taken and name not in gone]:
        # The nodes that are left over join four that are far from the middle and the ends.
        at = len(crossed) // 2
        mixed = sorted(
            [*left, *(n for each in crossed[at : at + 1] for p in each for n in p)], key=place
        )
        ran = set().union(*near)
        if len(mixed) % 2 and (may_rest := [name for name in mixed if name in ran]):
            mixed.remove(may_rest[len(may_rest) // 2])
        crossed[at : at + 1] = [halves(mixed)]
    return [pair for each in crossed for pair in each]
