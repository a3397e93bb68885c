"""How pairings share pods and Workflows, and what a Workflow's record then weighs."""

import gzip
import random
from itertools import chain

import pytest

from nvcre.api.records import Group, Rules
from nvcre.engine import pairings
from nvcre.judge import schedule
from tests.checks.stand_ins import GroupRun, cluster, planned

NODES, NETWORKS = cluster("onprem-h100", 2)
CATEGORY = planned(NODES, NETWORKS, "rails").categories[0]


def shuffled(size, times, prefix="n"):
    names, chance = [f"{prefix}{n}" for n in range(size)], random.Random(0)
    orders = (chance.sample(names, size) for _ in range(times))
    return [[Group(nodes=own[at : at + 2]) for at in range(0, size - 1, 2)] for own in orders]


def test_each_pod_is_told_exactly_its_own_pairs():
    groups = pairings.joined("pairs", shuffled(9, 3)).groups
    told = [
        (name, turn.pairing, [cell.nodes[each] for each in turn.ranks])
        for cell, own in zip(pairings.cells(groups), pairings.schedules(groups), strict=True)
        for rank, name in enumerate(cell.nodes)
        for turn in schedule.read(own[rank], rank)
    ]
    assert sorted(told) == sorted((n, g.pairing, g.nodes) for g in groups for n in g.nodes)


@pytest.mark.parametrize(
    ("size", "change", "expected"),
    [
        (512, {}, 4),
        (2048, {}, 1),
        (8, {"max_concurrent": 1}, 1),
        (8, {"rules": Rules(version=3)}, 1),
    ],
)
def test_a_round_keeps_only_the_pairings_that_fit(size, change, expected):
    wanted = pairings.joined("pairs", shuffled(size, 6))
    kept = pairings.fitting(wanted, CATEGORY.model_copy(update=change), [])
    assert len(pairings.split(kept)) == expected


def test_the_fullest_workflows_of_2048_nodes_have_records_that_fit():
    cells = [shuffled(512, 4, prefix) for prefix in "abcd"]
    wanted = pairings.joined("pairs", [[*chain(*each)] for each in zip(*cells, strict=True)])
    first, *_ = workflows = pairings.by_workflow(wanted.groups)
    pair, chance = GroupRun.of(CATEGORY.recipe, NODES), random.Random(0)
    result = pair.judged(pair.output())

    def measured(group):
        noise = {key: [chance.randrange(4000) / 10 for _ in range(16)] for key in result.devices}
        own = result.model_copy(update={"devices": noise})
        return group.model_copy(update={"result": own}).model_dump_json(exclude_none=True)

    assert [len(each) for each in workflows] == [1024] * 4
    size = len(gzip.compress("".join(map(measured, first)).encode(), 6))
    assert size < 900_000 / 4, "32 rails, four times as many, must fit too"
