"""Estimates how long a plan takes on a healthy fleet."""

from collections.abc import Sequence
from datetime import datetime
from math import ceil

from nvcre.api.quantities import after
from nvcre.api.records import Batch, Plan, PlannedCategory
from nvcre.checks import check_of
from nvcre.engine.pairings import can_share_pods

HAND_OVER = {"pod": 9, "torchrun": 16, "mpi": 15}
"""Seconds that a round takes on kind, around a test that does next to no work."""
USUAL_RATE, RAISED_RATE = 20, 50
"""Pods a second: at Argo's default `--qps`, and at the scheduler's once Argo's is raised."""
_PAIRING = 11 + 10
"""Seconds for a further pairing of the rails: each rail in turn, and then the full load."""


def seconds(plan: Plan, index: int, rate: float = USUAL_RATE) -> float:
    """Returns how long a category's rounds take, once its nodes have the images."""
    category = plan.categories[index]
    nodes = len(plan.nodes) - len(category.excluded)
    return category.repeat_count * rounds(category, nodes) * _one_round(category, nodes, rate)


def later_run(plan: Plan, rate: float = USUAL_RATE) -> float:
    """Returns how long one set's plan takes if the nodes have the images."""
    return sum(seconds(plan, index, rate) for index in range(len(plan.categories)))


def first_run(plan: Plan, rate: float = USUAL_RATE) -> float:
    """Returns how long it takes if the nodes have no image."""
    return later_run(plan, rate) + sum(each.first_pull_seconds or 0 for each in plan.categories)


def this_run(plan: Plan) -> float:
    """Returns how long it takes with the images that the nodes listed at admission."""
    return later_run(plan) + sum(each.pull_seconds or 0 for each in plan.categories)


def gpu_seconds(plan: Plan, index: int) -> float:
    category = plan.categories[index]
    if category.recipe.without_gpus:
        return 0
    gpus = (len(plan.nodes) - len(category.excluded)) * category.recipe.gpus_per_node
    at_once = category.max_concurrent * category.group_size * category.recipe.gpus_per_node
    return seconds(plan, index) * min(gpus, at_once or gpus)


def completion(
    plan: Plan, index: int, batches: Sequence[Batch], pulling_since: datetime | None = None
) -> datetime | None:
    """Returns when the run should end, given the `batches` of the running category."""
    category = plan.categories[index]
    if batches:
        last = batches[-1]
        nodes = {n for b in batches if b.round == last.round for g in b.groups for n in g.nodes}
        end = max(
            after(batches[0].recorded_at, seconds(plan, index)),
            after(last.recorded_at, _one_round(category, len(nodes), USUAL_RATE)),
        )
    elif pulling_since:
        end = after(pulling_since, (category.pull_seconds or 0) + seconds(plan, index))
    else:
        return None
    later = sum(
        seconds(plan, each) + (plan.categories[each].pull_seconds or 0)
        for each in range(index + 1, len(plan.categories))
    )
    return after(end, later).replace(microsecond=0)


def first_used(categories: Sequence[PlannedCategory], index: int, node: str) -> list[str]:
    """Returns the images of a category that no earlier one brings to a node."""
    earlier = (each.recipe for each in categories[:index] if node not in each.excluded)
    brought = {image for recipe in earlier for image in recipe.images}
    return [image for image in categories[index].recipe.images if image not in brought]


def rounds(category: PlannedCategory, nodes: int) -> int:
    """Returns how often one repeat of a category starts pods on healthy nodes."""
    if check_of(category.recipe).per_rail:
        return 0 if nodes < 2 else 1 if can_share_pods(category) else category.pairings or 2
    if category.scale == "diagnose":
        return 2 + (nodes > 2)
    return 1 + (category.scale != "intra-rack" and nodes % category.group_size > 0)


def _one_round(category: PlannedCategory, nodes: int, rate: float) -> float:
    recipe, groups = category.recipe, max(1, nodes // category.group_size)
    runs = min(recipe.expected_seconds or recipe.timeout_seconds, recipe.timeout_seconds)
    if category.pairings and can_share_pods(category):  # The recipe counts the first pairing.
        runs += _PAIRING * (category.pairings - 1)
    waves = ceil(groups / (category.max_concurrent or groups))
    return waves * (HAND_OVER.get(recipe.launch, 0) + runs) + nodes / rate
