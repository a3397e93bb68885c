"""Finds nodes that are slow together, where no label says that they share a switch."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, takewhile
from math import comb

ALIKE = 0.88
"""Two speeds are alike if the lower is this share of the higher."""
_BY_CHANCE = 0.01
_LARGE_FLEET = 256
"""From this size, equally slow NICs on one rail are far more common than a small unit's leaf."""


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

    Those are any two in a small fleet, or the last nodes of a large one, whose unit may be small.
    """
    for alike in _by_speed(speeds):
        last = list(takewhile(alike.__contains__, reversed(order)))
        if len(few := sorted(alike if len(order) < _LARGE_FLEET else last)) > 1:
            yield few


def _by_speed(speeds: Mapping[str, float]) -> Iterator[set[str]]:
    alike: set[str] = set()
    previous = 0.0
    for name in sorted(speeds, key=speeds.__getitem__):
        if alike and previous < ALIKE * speeds[name]:
            yield alike
            alike = set()
        alike.add(name)
        previous = speeds[name]
    yield alike


def _chance_of_a_row(length: int, slow: int, nodes: int) -> float:
    """Returns the chance of so many slow neighbours, if names said nothing of switches."""
    return (nodes - slow + 1) * comb(nodes - length, slow - length) / comb(nodes, slow)
