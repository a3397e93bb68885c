"""Joins the reports of a mixed fleet's sets into one, and finds which sets of runs are the same."""

from collections import Counter
from collections.abc import Iterable, Sequence

from nvcre.api.base import Object
from nvcre.api.report import Report
from nvcre.api.status import NodeState
from nvcre.api.text import listing


def joined(sections: Sequence[Report]) -> Object:
    """Returns the fields of a mixed fleet's report that repeat its sets, apart from the nodes."""

    def every(field: str) -> list[object]:
        return [each for own in sections for each in getattr(own, field) or ()]

    absent_if_empty = ("excluded_nodes", "reduced_links", "partners")
    known = [
        f for f in ("parts", "not_checked") if any(getattr(s, f) is not None for s in sections)
    ]
    return {
        **{field: every(field) or None for field in absent_if_empty},
        **{field: every(field) for field in ("fabric_faults", *known)},
        "sets": list(sections),
        "gpu": "/".join(sorted({own.gpu for own in sections})),
        "nvcre_version": sections[-1].nvcre_version,
        "total_nodes": sum(own.total_nodes for own in sections),
        "exclusion_reason": listing(filter(None, (s.exclusion_reason for s in sections)), 64, ". ")
        or None,
        "categories": [
            each.model_copy(update={"label": f"{each.label} on {own.set}"})
            for own in sections
            for each in own.categories
        ],
    }


def sections_of(reports: Iterable[Report]) -> list[Report]:
    return [own for report in reports for own in report.sections]


def product_of(section: Report) -> str:
    """Returns the GPU product of a set's nodes, or nothing if none names one."""
    tested = [node for node in section.nodes if node.result != NodeState.UNTESTED]
    found = Counter(node.product for node in tested or section.nodes if node.product)
    return next((product for product, _ in found.most_common(1)), "")


def families(reports: Sequence[Report]) -> list[list[Report]]:
    """Groups the sets of several runs by their kind of machine. Two sets of a run never share one.

    The sets of mixed runs come first, since only those show what differs besides the GPU.
    """
    found: list[list[Report]] = []
    for report in sorted(reports, key=lambda each: -len(each.sections)):
        free = list(found)
        for own in report.sections:
            if family := match(own, free):
                free = [each for each in free if each is not family]
                family.append(own)
            else:
                found.append([own])
    return found


def match(section: Report, among: Sequence[list[Report]]) -> list[Report] | None:
    """Returns the family with a set's GPUs. Among several, the nodes in common decide."""
    names = {node.name for node in section.nodes} | {each.name for each in section.partners or ()}
    product = product_of(section)

    def shared(family: Sequence[Report]) -> int:
        return len(names.intersection(node.name for own in family for node in own.nodes))

    def has_its_gpus(family: Sequence[Report]) -> bool:
        # A product's label may come or change with an upgrade, so nodes in common outweigh it.
        known = product_of(family[0])
        is_alike = (
            known == product or not (known and product) or shared(family) == len(section.nodes)
        )
        return is_alike and family[0].gpu == section.gpu

    return max(filter(has_its_gpus, among), key=shared, default=None)


def homes(found: Sequence[Sequence[Report]]) -> dict[str, int]:
    """Returns the family that each node belongs to now, by its position.

    That is the family of the node's latest run, unless that run could not see the node's GPUs, or
    the node failed with the same GPUs in another family.
    """
    best: dict[str, tuple[tuple[object, ...], int]] = {}
    seen = [(run, node, at) for at, runs in enumerate(found) for run in runs for node in run.nodes]
    seen.sort(key=lambda each: each[0].completion_time or each[0].start_time)
    product = {node.name: node.product for _, node, _ in seen if node.product}
    for order, (_, node, at) in enumerate(seen):
        is_current = node.product == product.get(node.name)
        is_blamed = is_current and node.result in (NodeState.FAILED, NodeState.SUSPECT)
        claim = (is_blamed, is_current, node.result != NodeState.UNTESTED, order), at
        best[node.name] = max(claim, best.get(node.name, claim))
    return {name: at for name, (_, at) in best.items()}
