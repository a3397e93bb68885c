"""A GPU or a NIC: the smallest thing that a result can name, and what a vendor replaces."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Literal, TypeVar

from nvcre.api.base import Stored

Kind = Literal["gpu", "nic"]
_T = TypeVar("_T", bound=Hashable)

LINKS = {
    "pcieWidth": "PCIe lanes",
    "pcieGen": "PCIe generation",
    "nvlinks": "active NVLinks",
    "nvlinkGBps": "GB/s on its slowest NVLink",
    "gbps": "Gb/s",
}
"""The facts that are numbers, of which less than its peers have is a fault."""
FIRMWARE = {
    "driver": "driver",
    "vbios": "VBIOS",
    "gsp": "GSP firmware",
    "memory": "memory",
    "firmware": "firmware",
}
"""The facts that are worth a warning where they differ from the fleet's."""


class Part(Stored):
    kind: Kind
    index: int
    """Among its node's parts of that kind, from 0. A GPU's is that of `nvidia-smi`."""
    id: str = ""
    """A GPU's UUID, or a NIC's device and port."""
    serial: str = ""
    rank: int = 0
    """In a group's result, which of its nodes has it."""
    facts: dict[str, str] = {}
    """What was read of it. What the hardware does not tell is left out."""
    reason: str | None = None
    """Why it did not pass."""
    message: str = ""
    result: str | None = None
    """With a reason, in a node's result: what that makes of the node."""
    expected: dict[str, str] = {}
    """The facts that other nodes have, and that it fell short of."""
    warnings: list[str] = []

    @property
    def name(self) -> str:
        """`GPU 5, serial 1650723017142`, by the best name that is known."""
        known = f"serial {self.serial}" if self.serial else self.id
        return f"{self.kind.upper()} {self.index}{f', {known}' if known else ''}"

    @property
    def finding(self) -> str:
        """With every name that it has, as an index can shift and a serial can be missing."""
        return f"{self.name}{f', {self.id}' if self.serial and self.id else ''}: {self.message}"

    def failing(self, reason: str, message: str) -> "Part":
        """The first finding stands."""
        change = {"reason": reason, "message": message}
        return self if self.reason else self.model_copy(update=change)

    def warned(self, warning: str) -> "Part":
        return self.model_copy(update={"warnings": list(dict.fromkeys([*self.warnings, warning]))})


def usual(values: Iterable[_T], witnesses: int = 2) -> _T | None:
    """What more than half have, if enough do."""
    counts = Counter(values)
    value, times = counts.most_common(1)[0] if counts else (None, 0)
    return value if times >= witnesses and 2 * times > counts.total() else None


def is_short(value: str | None, of: str | None) -> bool:
    """For a fact of `LINKS`. What is unknown is not short."""
    try:
        return float(value or "nan") < float(of or "nan")
    except ValueError:
        return False


def totals(parts: Iterable[Part], *, expected: bool = False) -> dict[str, float]:
    """Each fact of `LINKS`, summed over a node's parts; if `expected`, as its peers have it."""
    found: dict[str, float] = {}
    for part in parts:
        for fact, value in (part.facts | part.expected if expected else part.facts).items():
            if fact in LINKS and is_short(value, "inf"):
                found[fact] = round(found.get(fact, 0) + float(value), 3)
    return found


def shortfall(fact: str, value: str, of: str, whose: str) -> str:
    return f"{LINKS[fact]}: {value}, where {whose} have {of}"
