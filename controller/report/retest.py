"""The Certification that tests some nodes of a report again, with good nodes as partners."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import chain, zip_longest
from math import ceil

from nvcre.api import names
from nvcre.api.base import Object
from nvcre.api.certification import CertificationSpec
from nvcre.api.options import Options
from nvcre.api.reasons import NodeReason
from nvcre.api.report import Category, Report
from nvcre.api.status import NodeState
from nvcre.controller.isolation.outliers import PEERS
from nvcre.controller.report import format1
from nvcre.controller.results.criteria import THRESHOLD

RERUN_OF = f"{names.GROUP}/rerun-of"


def uncleared(report: Report) -> list[str]:
    """The failed, suspect and untested nodes."""
    categories = format1.without_false_passes(report).categories
    return sorted({name for category in categories for name in category.problem_by_node()})


def partners(
    report: Report,
    nodes: Collection[str],
    categories: Sequence[Category],
    unavailable: Collection[str] = (),
) -> list[str]:
    """One from the rack of each node, then two at a time from each rack in turn."""
    excluded = {*uncleared(report), *nodes, *unavailable}
    rack_of = {node.name: node.topology.get(report.rack_key or "") for node in report.nodes}
    spare = defaultdict(list)
    for name in sorted(rack_of.keys() - excluded):
        spare[rack_of[name]].append(name)
    homes = [rack_of.get(name) for name in sorted(nodes)]
    whole_racks = any(category.test_scale == "intra-rack" for category in categories)

    if whole_racks:
        near = [name for rack in homes for name in spare.pop(rack, [])]
    else:
        near = [spare[rack].pop(0) for rack in homes if spare[rack]]
    racks = sorted(spare, key=lambda rack: (rack in homes, rack or ""))
    twos = ([spare[rack][at : at + 2] for at in range(0, len(spare[rack]), 2)] for rack in racks)
    far = chain.from_iterable(chain.from_iterable(zip_longest(*twos, fillvalue=[])))
    wanted = max((_needed(category, nodes) for category in categories), default=0) - len(nodes)
    return sorted([*near, *far][: max(wanted, len(near) if whole_racks else 0)])


def _needed(category: Category, nodes: Collection[str]) -> int:
    """How many nodes in all make the test as telling as it was."""
    if category.test_scale == "intra-rack":
        return 0
    fixed = "nodesPerJob" in category.criteria or category.min_nodes == category.nodes_per_job
    size = (category.nodes_per_job if fixed else None) or category.min_nodes
    total = max(size, len(nodes) * (2 if category.min_nodes > 1 else 1))
    has_peers = fixed or category.test_scale == "diagnose"
    if "maxBelowMedianPercent" in category.criteria and category.speed and has_peers:
        # The median must be a good group's, even if no repair has helped.
        accused = sum(
            name in nodes
            for problem in category.problems
            if problem.result != NodeState.UNTESTED and problem.reason != NodeReason.FABRIC_FAULT
            for name in problem.nodes
        )
        compared = 2 if category.test_scale == "diagnose" else size
        total = max(total, compared * max(PEERS, 2 * accused + 1))
    return ceil(total / size) * size


def manifest(original: Object, nodes: Collection[str], name: str) -> Object:
    """A repair may have changed labels and taints, so the nodes are chosen by name alone."""
    metadata, target = original["metadata"], original["spec"]["target"]
    # Unless the pods need the selector's toleration.
    kept = {key: target[key] for key in ("taintSelectors",) if key in target}
    target = kept | {"nodeNames": sorted(nodes), "includeCordoned": True}
    naming = {"name": name, "namespace": metadata["namespace"]}
    return original | {
        "metadata": naming | {"annotations": {RERUN_OF: metadata["name"]}},
        "spec": original["spec"] | {"target": target},
    }


def entry(report: Report, index: int) -> Object:
    """One of its manifest's categories, with the options that it inherits written out."""
    spec, own = report.manifest["spec"], report.categories[index]
    options = CertificationSpec.stored(spec).options_for(index).wire()
    # A threshold that the category does not measure would be refused.
    thresholds = options.pop("thresholds", {}).items()
    kept = {key: text for key, text in thresholds if f"{THRESHOLD}{key}" in own.criteria}
    options |= {"thresholds": kept} if kept else {}
    return {"domain": own.domain, "variant": own.variant, "options": options}


def with_entries(original: Object, entries: Sequence[Object]) -> Object:
    """The manifest with these categories, which inherit nothing."""
    options = {field.alias or name for name, field in Options.model_fields.items()}
    spec = {key: value for key, value in original["spec"].items() if key not in options}
    return original | {"spec": spec | {"categories": list(entries)}}
