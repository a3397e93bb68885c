"""The pairs that one pod of the rails is in, as its command line gives them.

The pod's program imports this file too, so it uses only Python's standard library.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

WAIT_SECONDS = 300
"""How long after its own start a program still waits for a partner that has not started."""
_TURN = re.compile(r"(\d{1,2}):(\d{1,4})-(\d{1,4})", re.ASCII)


class Turn(NamedTuple):
    """One pair of a schedule."""

    pairing: int
    ranks: tuple[int, int]
    """The ranks of its two pods in their cell."""


def write(turns: Iterable[Turn]) -> str:
    """Returns a text such as `0:4-5/1:9-4`."""
    return "/".join(f"{pairing}:{one}-{other}" for pairing, (one, other) in sorted(turns))


def read(text: str, rank: int) -> list[Turn]:
    """Returns the turns of the pod of this rank. Raises ValueError if the text is not such."""
    turns = []
    for word in text.split("/"):
        found = _TURN.fullmatch(word)
        if not found or (ranks := (int(found[2]), int(found[3]))).count(rank) != 1:
            raise ValueError(f"{word!r} is not a pair of rank {rank} and another, such as 0:0-1")
        turns.append(Turn(int(found[1]), ranks))
    return turns
