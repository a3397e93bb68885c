"""Adds to a plan what its estimate needs: the time to pull the images, and the rails' pairings."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

from nvcre.api.catalog import Catalog
from nvcre.api.records import Plan, PlannedCategory
from nvcre.checks import check_of
from nvcre.controller.model.nodes import Node
from nvcre.engine import pairings
from nvcre.engine.estimate import first_used
from nvcre.engine.search.rails import RailSearch

PULL_RATE = 50e6
"""The bytes a second at which every node is assumed to download and unpack an image."""
UNKNOWN_SIZE = 5e9
"""The bytes assumed for a test's image that no node lists and the catalog does not know."""


def added_to(plan: Plan, cluster: Sequence[Node], catalog: Catalog) -> Plan:
    """Returns the plan with its estimates. `cluster` has all Nodes, as any may list an image."""
    by_name, tests = (
        {node.name: node for node in cluster},
        {c.recipe.image for c in plan.categories},
    )
    unlike = {node.images: node for node in cluster}.values()

    @cache
    def size(image: str) -> float:
        listed = max((node.image_bytes(image) for node in unlike), default=0)
        return listed or _in_catalog(image, catalog) or (UNKNOWN_SIZE if image in tests else 0)

    categories = [
        each.model_copy(
            update=_pulls(plan, at, by_name, size) | {"pairings": _pairings(plan, each)}
        )
        for at, each in enumerate(plan.categories)
    ]
    return plan.model_copy(update={"categories": categories})


def _pulls(
    plan: Plan, index: int, by_name: Mapping[str, Node], size: Callable[[str], float]
) -> dict[str, object]:
    """Nodes pull side by side, so a category waits for the node that lacks the most."""
    most = lacked = 0.0
    for name in (n.name for n in plan.nodes if n.name not in plan.categories[index].excluded):
        node, images = by_name.get(name), first_used(plan.categories, index, name)
        most = max(most, sum(map(size, images)))
        lacked = max(lacked, sum(size(each) for each in images if not node or node.lacks(each)))
    return {
        "pull_seconds": round(lacked / PULL_RATE) or None,
        "first_pull_seconds": round(most / PULL_RATE) or None,
    }


def _in_catalog(image: str, catalog: Catalog) -> float:
    """Returns the size of the image, or else of its repository, under any registry or mirror."""
    tagged = image.partition("@")[0]
    folder, slash, last = tagged.rpartition("/")
    for name in tagged, folder + slash + last.partition(":")[0]:
        known = [each for each in catalog.images.values() if f"/{name}".endswith(f"/{each.name}")]
        if known:
            return max(known, key=lambda each: len(each.name)).gigabytes * 1e9
    return 0


def _pairings(plan: Plan, category: PlannedCategory) -> int | None:
    if not check_of(category.recipe).per_rail:
        return None
    first = RailSearch(plan.nodes, category, category.excluded, []).next
    return len(pairings.split(first)) if first else None
