"""Estimates how long a plan takes on a healthy fleet whose nodes have the images."""

from collections.abc import Sequence
from datetime import datetime
from math import ceil

from nvcre.api.quantities import after
from nvcre.api.records import Batch, Plan, PlannedCategory
from nvcre.checks import check_of

HAND_OVER = {"pod": 9, "torchrun": 16, "mpi": 15}
"""Seconds that a round takes on kind, around a test that does next to no work."""
_PER_POD = 0.05
"""Argo and the scheduler make and place about 20 pods a second."""


def seconds(plan: Plan, index: int) -> float:
    category = plan.categories[index]
    nodes = len(plan.nodes) - len(category.excluded)
    return category.repeat_count * _rounds(category, nodes) * _one_round(category, nodes)


def gpu_seconds(plan: Plan, index: int) -> float:
    category = plan.categories[index]
    if category.recipe.without_gpus:
        return 0
    gpus = (len(plan.nodes) - len(category.excluded)) * category.recipe.gpus_per_node
    at_once = category.max_concurrent * category.group_size * category.recipe.gpus_per_node
    return seconds(plan, index) * min(gpus, at_once or gpus)


def completion(plan: Plan, index: int, batches: Sequence[Batch]) -> datetime | None:
    """Returns when the run should end, given the `batches` of the running category."""
    if not batches:
        return None
    category = plan.categories[index]
    nodes = sum(len(g.nodes) for b in batches if b.round == batches[-1].round for g in b.groups)
    end = max(
        after(batches[0].recorded_at, seconds(plan, index)),
        after(batches[-1].recorded_at, _one_round(category, nodes)),
    )
    later = sum(seconds(plan, each) for each in range(index + 1, len(plan.categories)))
    return after(end, later).replace(microsecond=0)


def first_used(categories: Sequence[PlannedCategory], index: int, node: str) -> list[str]:
    """Returns the images of a category that no earlier one brings to a node."""
    earlier = (each.recipe for each in categories[:index] if node not in each.excluded)
    brought = {image for recipe in earlier for image in recipe.images}
    return [image for image in categories[index].recipe.images if image not in brought]


def _rounds(category: PlannedCategory, nodes: int) -> int:
    if check_of(category.recipe).per_rail:
        return 0 if nodes < 2 else 1 if nodes == 2 else 2 + nodes % 2
    if category.scale == "diagnose":
        return 2 + (nodes > 2)
    return 1 + (category.scale != "intra-rack" and nodes % category.group_size > 0)


def _one_round(category: PlannedCategory, nodes: int) -> float:
    recipe, groups = category.recipe, max(1, nodes // category.group_size)
    runs = min(recipe.expected_seconds or recipe.timeout_seconds, recipe.timeout_seconds)
    waves = ceil(groups / (category.max_concurrent or groups))
    return waves * (HAND_OVER.get(recipe.launch, 0) + runs) + nodes * _PER_POD
