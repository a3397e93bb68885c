"""Finds nodes that are slow together, where no label says that they share a switch."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, takewhile
from math import comb

ALIKE = 0.88
"""Two speeds are alike if the lower is this share of the higher."""
_BY_CHANCE = 0.01
_FEW_UP_TO = {2: 128, 3: 256}
"""By the number of equally slow NICs on a rail, the fleet size from which chance is likelier."""
_APART, _GAP = 0.85, 0.95
"""A speed is not that of many others if it is this far from their median, and from the nearest."""
_MANY = 8


def natural(name: str) -> list[str]:
    """Sorts gpu-9 before gpu-10."""
    return [word.zfill(20) if word.isdecimal() else word for word in re.split(r"(\d+)", name)]


def are_alike(one: float, other: float) -> bool:
    return min(one, other) >= ALIKE * max(one, other)


def slow_together(
    speeds: Mapping[str, float], order: Sequence[str], fewest: int, scattered: int | None
) -> list[list[str]]:
    """Returns sets of `fewest` or more equally slow nodes that are neighbours, or are many.

    Up to `scattered` further slow nodes count as faults of their own. With None, any number do.
    """
    places = {name: place for place, name in enumerate(order) if name in speeds}
    runs = [
        [name for _, name in run]
        for _, run in groupby(enumerate(places), lambda each: places[each[1]] - each[0])
    ]
    found = []
    for alike in _by_speed(speeds):
        rows = [row for run in runs if len(row := [n for n in run if n in alike]) >= fewest]
        longest, in_rows = max(map(len, rows), default=0), sum(map(len, rows))
        most = 2 * in_rows > len(alike)
        if most and _chance_of_a_row(longest, len(alike), len(order)) < _BY_CHANCE:
            found += rows
            alike = alike.difference(*rows)
        if scattered is not None and len(alike) >= fewest + scattered:
            found.append(sorted(alike, key=places.__getitem__))
        elif rows and rows[0][0] in alike:
            found += rows
    return found


def small_leaves(speeds: Mapping[str, float], order: Sequence[str]) -> Iterator[list[str]]:
    """Yields the few equally slow NICs of one rail that a leaf explains better than chance does.

    Those are any in a small fleet, or the last nodes of a large one, whose unit may be small.
    """
    for alike in _by_speed(speeds):
        last = list(takewhile(alike.__contains__, reversed(order)))
        if len(order) < _FEW_UP_TO.get(min(len(alike), 3), 0):
            yield sorted(alike)
        elif last[1:]:
            yield sorted(last)


def _by_speed(speeds: Mapping[str, float]) -> Iterator[set[str]]:
    alike: list[str] = []
    for name in sorted(speeds, key=speeds.__getitem__):
        if alike and not are_alike(speeds[alike[-1]], speeds[name]):
            yield from _without_stragglers(alike, speeds)
            alike = []
        alike.append(name)
    yield from _without_stragglers(alike, speeds)


def _without_stragglers(ranked: list[str], speeds: Mapping[str, float]) -> Iterator[set[str]]:
    """Cuts off the NICs that only a chain of other bad NICs links to the speed of a leaf."""
    values, middle = [speeds[name] for name in ranked], len(ranked) // 2
    gaps = [at for at in range(1, len(values)) if values[at - 1] < _GAP * values[at]]
    gaps = gaps if len(ranked) >= _MANY else []
    start = max((at for at in gaps if values[at - 1] < _APART * values[middle]), default=0)
    stop = min((at for at in gaps if values[middle] < _APART * values[at]), default=len(ranked))
    yield from filter(None, map(set, (ranked[:start], ranked[start:stop], ranked[stop:])))


def _chance_of_a_row(length: int, slow: int, nodes: int) -> float:
    """Returns the chance of so many slow neighbours, if names said nothing of switches."""
    return (nodes - slow + 1) * comb(nodes - length, slow - length) / comb(nodes, slow)
