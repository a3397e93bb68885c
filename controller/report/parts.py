"""The GPUs and NICs of a report's nodes: those that did not pass, and what is odd about others."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from nvcre.api.metrics import RAIL
from nvcre.api.parts import Part
from nvcre.api.report import FaultyPart, Node
from nvcre.api.status import NodeState
from nvcre.api.text import hostlist

_WARNINGS = 5


def faulty(nodes: Iterable[Node]) -> list[FaultyPart]:
    """Each part once, with the strongest of its findings."""
    order, found = list(NodeState), []
    for node in nodes:
        own: dict[tuple[str, object], FaultyPart] = {}
        every = (_faulty(node, *each) for each in _every(node) if each[1].reason)
        for part in sorted(every, key=lambda each: order.index(each.result)):
            own.setdefault((part.kind, part.id or part.index), part)
        found += sorted(own.values(), key=lambda part: (part.kind, part.index))
    return [part for part in found if part.result != NodeState.PASSED]


def warnings(nodes: Iterable[Node]) -> list[str]:
    where: dict[str, set[str]] = defaultdict(set)
    for node in nodes:
        for _, part in _every(node):
            for warning in part.warnings:
                where[f"a {part.kind.upper()}: {warning.rstrip('.')}"].add(node.name)
    lines = [f"{hostlist(names, 60)}, {warning}." for warning, names in where.items()]
    if more := lines[_WARNINGS:]:
        lines[_WARNINGS:] = [f"The bundle's gpus.csv and nics.csv have {len(more)} more warnings."]
    return lines


def _every(node: Node) -> Iterator[tuple[str, Part]]:
    return ((category, part) for category, own in (node.parts or {}).items() for part in own)


def _faulty(node: Node, category: str, part: Part) -> FaultyPart:
    said = part.model_dump(include={"kind", "index", "id", "serial", "reason", "message"})
    state = next((each for each in NodeState if each == part.result), node.result)
    said["leaf"] = part.facts.get("leaf")
    for field, facts in (("expected_gbps", part.expected), ("measured_gbps", part.facts)):
        said[field] = facts.get(RAIL, facts.get("gbps"))
    return FaultyPart(node=node.name, result=state, category=category, **said)
