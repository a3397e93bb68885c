"""Helpers for messages, which must name things and stay within a size."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches

_CUT = "... [truncated]"


def clip(text: str, limit: int) -> str:
    """At most `limit` bytes of UTF-8, cut between characters and marked as cut."""
    data = text.encode(errors="replace")
    if len(data) <= limit:
        return data.decode()
    return data[: max(0, limit - len(_CUT))].decode(errors="ignore") + _CUT[:limit]


def listing(items: Iterable[str], limit: int = 10, separator: str = ", ") -> str:
    """The first few items in sorted order, then how many more there are."""
    ordered = sorted(items)
    more = f" and {len(ordered) - limit} more" if len(ordered) > limit else ""
    return separator.join(ordered[:limit]) + more


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def nearest(name: str, valid: Collection[str]) -> str:
    """The valid name most like `name`, whatever its case."""
    folded = {option.lower(): option for option in valid}
    return folded[get_close_matches(name[:100].lower(), folded, n=1, cutoff=0)[0]]
