"""A Node's labels, kept as their differences from those of a like node."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from sys import intern
from typing import Any


class Labels(Mapping[str, str]):
    """Thousands of nodes have the same hundred labels, and only a few of the values differ."""

    __slots__ = "_own", "_usual"

    def __init__(self, labels: Mapping[str, str]) -> None:
        self._usual = usual = _usual_for(tuple(labels))
        if not usual:
            usual.update((intern(key), intern(value)) for key, value in labels.items())
        self._own = {intern(k): intern(value) for k, value in labels.items() if usual[k] != value}

    def __getitem__(self, key: str) -> str:
        return self._own[key] if key in self._own else self._usual[key]

    def get(self, key: str, default: Any = None) -> Any:
        return self._own[key] if key in self._own else self._usual.get(key, default)

    def __contains__(self, key: object) -> bool:
        return key in self._usual

    def __iter__(self) -> Iterator[str]:
        return iter(self._usual)

    def __len__(self) -> int:
        return len(self._usual)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Labels) and other._usual is self._usual:
            return other._own == self._own
        return super().__eq__(other)

    def __repr__(self) -> str:
        return repr(self._usual | self._own)


@lru_cache(maxsize=256)
def _usual_for(keys: tuple[str, ...]) -> dict[str, str]:
    """Returns the mapping that the first node with these keys fills, and later ones share."""
    return {}
