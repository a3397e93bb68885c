"""Cuts nodes into groups."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from math import ceil

from nvcre.api.recipe import Recipe
from nvcre.api.records import PlannedCategory, PlannedNode
from nvcre.checks import check_of

MAX_GROUP = 2048
NODES_PER_WORKFLOW = 512
"""With every group failing, a Workflow of more nodes would outgrow Argo's object size limit."""
_GROUPS_PER_WORKFLOW = 1024
"""The rails' pairs share nodes. The results of more could outgrow the ConfigMap of their batch."""


def fits_a_workflow(nodes: int, groups: int) -> bool:
    return nodes <= NODES_PER_WORKFLOW and groups <= _GROUPS_PER_WORKFLOW


def allows(recipe: Recipe, nodes: int) -> bool:
    """Returns whether the test can run on a group of this size."""
    if recipe.launch == "pod":
        return nodes == 1
    if check_of(recipe).per_rail:
        return nodes <= 2
    gpus = nodes * recipe.gpus_per_node
    return gpus >= recipe.min_gpus and gpus % recipe.gpu_multiple == 0


def named_groups(category: PlannedCategory, present: Collection[str]) -> list[list[str]]:
    """Returns what is left of the groups that the manifest names, where the test can run on it."""
    left = ([name for name in group if name in present] for group in category.node_groups)
    return [g for g in left if category.multi_node and g[1:] and allows(category.recipe, len(g))]


def largest_size(recipe: Recipe, ceiling: int) -> int | None:
    return next((size for size in range(ceiling, 0, -1) if allows(recipe, size)), None)


def smallest_size(recipe: Recipe, floor: int = 1) -> int | None:
    return next((size for size in range(floor, MAX_GROUP + 1) if allows(recipe, size)), None)


def regular(nodes: Sequence[PlannedNode], category: PlannedCategory) -> list[list[str]]:
    """Returns the named groups and then full ones. `overflow` takes the nodes left over."""
    named = named_groups(category, {node.name for node in nodes})
    taken = {name for group in named for name in group}
    rest = [node for node in nodes if node.name not in taken]
    if category.scale == "intra-rack":
        return named + sorted(_domains(rest, category.recipe.rack_key), key=len, reverse=True)
    size = _size(len(nodes), category)
    return named + (_full(rest, size, category) if size and len(rest) >= size else [])


def _full(nodes: Sequence[PlannedNode], size: int, category: PlannedCategory) -> list[list[str]]:
    domains = _domains(nodes, category.recipe.packing_key if size > 1 else None)
    span = ceil(size / max(map(len, domains)))
    ranked = [(-len(domain), position, 0) for position, domain in enumerate(domains)]
    heapq.heapify(ranked)

    groups = []
    while ranked:
        fullest = [heapq.heappop(ranked) for _ in range(min(span, len(ranked)))]
        if -sum(left for left, _, _ in fullest) < size:
            break
        group: list[str] = []
        for _, position, used in fullest:
            taken = domains[position][used : used + size - len(group)]
            group += taken
            if left := len(domains[position]) - used - len(taken):
                heapq.heappush(ranked, (-left, position, used + len(taken)))
        groups.append(group)
    return groups or [[name for domain in domains for name in domain][:size]]


def overflow(
    nodes: Sequence[PlannedNode],
    category: PlannedCategory,
    tested: Collection[str],
    doubtful: Collection[str],
) -> list[list[str]]:
    """Returns groups for the untested nodes, filled up with tested ones, `doubtful` last."""
    if not (size := _size(len(nodes), category)):
        return []
    domains = _domains(nodes, category.recipe.packing_key)
    groups = []
    while any(name not in tested for domain in domains for name in domain):
        domains.sort(key=lambda domain: (-sum(n not in tested for n in domain), -len(domain)))
        ordered = [
            name
            for domain in domains
            for name in sorted(domain, key=lambda name: (name not in tested, name), reverse=True)
        ]
        group = set(sorted(ordered, key=lambda name: name in doubtful)[:size])
        if len(group) < size:
            break
        groups.append(sorted(group))
        domains = [[name for name in domain if name not in group] for domain in domains]
    return groups


def _size(available: int, category: PlannedCategory) -> int | None:
    """Groups shrink when nodes have left, but a test across nodes never shrinks to one."""
    size = largest_size(category.recipe, min(available, category.group_size))
    return None if size == 1 < category.group_size else size


def _domains(nodes: Sequence[PlannedNode], key: str | None) -> list[list[str]]:
    by_value = defaultdict(list)
    for node in nodes:
        by_value[node.topology.get(key or "", "")].append(node.name)
    return [by_value[value] for value in sorted(by_value)]


def connected(pairs: Iterable[Sequence[str]]) -> list[set[str]]:
    """Returns the sets of nodes that the pairs join, directly or through others, largest first."""
    sets: dict[str, set[str]] = {}
    for first, second in pairs:
        one = sets.get(first) or sets.setdefault(first, {first})
        other = sets.get(second) or sets.setdefault(second, {second})
        if one is not other:
            small, large = (one, other) if len(one) < len(other) else (other, one)
            large |= small
            sets.update(dict.fromkeys(small, large))
    return sorted({id(each): each for each in sets.values()}.values(), key=len, reverse=True)
