"""The tree of nodes and switches that the topology labels describe."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from nvcre.api.records import PlannedNode


@dataclass(slots=True, eq=False)
class Element:
    """Something that can be at fault: a node, or the uplink of a switch or rack."""

    span: range
    """Its nodes, as positions in `Fabric.order`."""
    above: tuple["Element", ...] = field(default=(), repr=False)
    """The domains that hold it, narrowest first. The last is the whole fleet, with no uplink."""
    key: str = ""
    value: str = ""
    alone: bool = False
    """A node that has a switch to itself, so that no test tells the two apart."""

    @property
    def is_node(self) -> bool:
        return len(self.span) == 1

    def up_to(self, scope: "Element") -> tuple["Element", ...]:
        """Returns this element, and the uplinks by which it reaches `scope`."""
        return (self, *self.above[: self.above.index(scope)])


class Fabric:
    """A domain that has the same nodes as a narrower one is left out: no test separates them."""

    def __init__(
        self,
        nodes: Iterable[PlannedNode],
        keys: Sequence[str],
        by_name: Callable[[str], Sequence[str]] = str,
    ) -> None:
        widest = keys[::-1]
        ordered = sorted(
            nodes, key=lambda n: ([n.topology.get(key, "") for key in widest], by_name(n.name))
        )
        self.order = [node.name for node in ordered]
        """Nodes that share a switch are side by side."""
        self.nodes: dict[str, Element] = {}
        self.uplinks: list[Element] = []
        """Each comes after those that it contains."""
        self._grow(ordered, widest, (Element(range(len(ordered))),))

    def members(self, part: Element) -> list[str]:
        return self.order[part.span.start : part.span.stop]

    def scope(self, names: Sequence[str]) -> Element:
        """Returns the narrowest domain that has all these nodes."""
        places = [self.nodes[name].span.start for name in names]
        first, last = min(places), max(places)
        return next(p for p in self.nodes[names[0]].above if first in p.span and last in p.span)

    def path(self, a: str, b: str) -> tuple[tuple[Element, ...], tuple[Element, ...]]:
        """Returns what a pair depends on, on each node's side."""
        one, other = self.nodes[a], self.nodes[b]
        for scope in one.above:
            if other.span.start in scope.span:
                break
        return one.up_to(scope), other.up_to(scope)

    def crossed(self, pair: Sequence[str]) -> list[Element]:
        """Returns the uplinks between the two nodes of a pair."""
        return [uplink for side in self.path(*pair) for uplink in side[1:]]

    def _grow(
        self,
        nodes: list[PlannedNode],
        keys: Sequence[str],
        above: tuple[Element, ...],
        alone: bool = False,
    ) -> None:
        if not keys:
            for node in nodes:
                place = len(self.nodes)
                self.nodes[node.name] = Element(range(place, place + 1), above, alone=alone)
            return
        for value, same in groupby(nodes, lambda node: node.topology.get(keys[0], "")):
            members, start = list(same), len(self.nodes)
            part = Element(range(start, start + len(members)), above, keys[0], value)
            if value and part.span == above[0].span:
                above[0].key, above[0].value = part.key, value
            if not value or part.is_node or part.span == above[0].span:
                self._grow(members, keys[1:], above, alone or (part.is_node and bool(value)))
            else:
                self._grow(members, keys[1:], (part, *above))
                self.uplinks.append(part)


def nearest(places: Sequence[int], skip: range) -> Iterator[int]:
    """Yields the sorted `places` outside `skip`, nearest first, as those often share a rack."""
    left, right = bisect_left(places, skip.start) - 1, bisect_left(places, skip.stop)
    while left >= 0 or right < len(places):
        if left < 0 or (
            right < len(places) and places[right] - skip.stop < skip.start - places[left]
        ):
            yield places[right]
            right += 1
        else:
            yield places[left]
            left -= 1
