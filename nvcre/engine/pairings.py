"""Lets one start of pods run several pairings of the rails, and packs groups into Workflows.

A round's groups are pairs, each with the number of its pairing. The nodes that those pairs join,
directly or through others, are a cell. A cell has one pod for each node, all in one Workflow.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from nvcre.api.reasons import GroupReason
from nvcre.api.records import Group, PlannedCategory, Round
from nvcre.engine.groups import connected, fits_a_workflow
from nvcre.judge import schedule

MAX_PAIRINGS = 8
_FIRST_RULES = 4
"""The plans of earlier rules name a judge's image that reads only one pairing."""


@dataclass(frozen=True)
class Cell:
    nodes: list[str]
    """In the order of their ranks, in which their pods start."""
    groups: list[int]
    """The positions of its groups."""


def joined(stage: str, pairings: Sequence[Sequence[Group]]) -> Round:
    """Returns the round that runs these pairings in turn. No node is twice in one pairing."""
    numbered = enumerate(filter(None, pairings))
    return Round(stage, [g.model_copy(update={"pairing": n}) for n, own in numbered for g in own])


def split(round_: Round) -> list[Round]:
    """Returns a round for each pairing, with the same Group objects."""
    found = defaultdict(list)
    for group in round_.groups:
        found[group.pairing or 0].append(group)
    return [replace(round_, groups=found[number]) for number in sorted(found)]


def fitting(round_: Round, category: PlannedCategory, earlier: Sequence[Round]) -> Round:
    """Returns the round with as many of its first pairings as one start of pods can run."""
    wanted = split(round_)[: MAX_PAIRINGS if can_share_pods(category, earlier) else 1]
    while True:
        groups = [group for pairing in wanted for group in pairing.groups]
        fits = (fits_a_workflow(len(cell.nodes), len(cell.groups)) for cell in cells(groups))
        if len(wanted) == 1 or all(fits):
            return replace(round_, groups=groups)
        wanted.pop()


def can_share_pods(category: PlannedCategory, earlier: Sequence[Round] = ()) -> bool:
    """Returns whether a pod may run several pairings, for which all pods must run at once."""
    recipe = category.recipe
    if category.max_concurrent or recipe.pod_groups or category.rules.version < _FIRST_RULES:
        return False
    # Where the API server cannot read logs, a pod's termination message still holds one pairing.
    return not any(2 * sum(map(_is_unread, each.groups)) > len(each.groups) for each in earlier)


def _is_unread(group: Group) -> bool:
    return group.result is not None and group.result.reason == GroupReason.NO_RESULT


def cells(groups: Sequence[Group]) -> list[Cell]:
    """Returns the cells of a round or a batch. A group that shares no node is its own cell."""
    if not any(group.pairing for group in groups):
        return [Cell(group.nodes, [at]) for at, group in enumerate(groups)]
    sets = connected(group.nodes for group in groups)
    cell_of = {name: number for number, nodes in enumerate(sets) for name in nodes}
    found: dict[int, list[int]] = defaultdict(list)
    for at, group in enumerate(groups):
        found[cell_of[group.nodes[0]]].append(at)

    def ranked(own: Sequence[int]) -> list[str]:
        """Follows the last pairing, so that the loads of its neighbouring pairs overlap."""
        pairs = (groups[at] for at in own)
        in_order = sorted(pairs, key=lambda pair: -(pair.pairing or 0))
        return list(dict.fromkeys(name for pair in in_order for name in pair.nodes))

    return [Cell(ranked(own), own) for own in found.values()]


def schedules(groups: Sequence[Group]) -> list[list[str]]:
    """Returns each pod's schedule by cell and rank, or nothing if each runs one ordinary group."""
    if not any(group.pairing for group in groups):
        return []
    found = []
    for cell in cells(groups):
        rank = {name: at for at, name in enumerate(cell.nodes)}
        turns = defaultdict(list)
        for pair in map(groups.__getitem__, cell.groups):
            ranks = rank[pair.nodes[0]], rank[pair.nodes[1]]
            for name in pair.nodes:
                turns[name].append(schedule.Turn(pair.pairing or 0, ranks))
        found.append([schedule.write(turns[name]) for name in cell.nodes])
    return found


def by_workflow(groups: Sequence[Group]) -> list[list[Group]]:
    """Returns the groups of each Workflow of a round, in their order."""
    found: list[list[int]] = [[]]
    nodes = 0
    for cell in cells(groups):
        if found[-1] and not fits_a_workflow(nodes + len(cell.nodes), len(found[-1] + cell.groups)):
            found.append([])
            nodes = 0
        found[-1] += cell.groups
        nodes += len(cell.nodes)
    return [[groups[at] for at in sorted(own)] for own in found]
