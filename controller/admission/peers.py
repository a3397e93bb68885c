"""How many of a device a node should have, going by the nodes that are like it."""

from collections.abc import Iterable, Sequence

from nvcre.controller.model.nodes import Node


def usual(counts: Iterable[int]) -> int:
    """The highest, so that broken nodes never lower the test, however many they are.

    Only a lone node with more is passed over, if the others have a count that machines come in.
    """
    first, second, third, *_ = *sorted(filter(None, counts), reverse=True), 0, 0, 0
    return second if third and second > 1 and second.bit_count() == 1 else first


def offer(nodes: Sequence[Node], peers: Sequence[Node]) -> dict[str, int]:
    """The usual count of each extended resource that one of `nodes` lists, if it is above 0."""
    listed = sorted({name for node in nodes for name in node.allocatable if "/" in name})
    counts = {name: usual(node.installed(name) for node in peers) for name in listed}
    return {name: number for name, number in counts.items() if number}
