"""The estimate counts each pull once, and the rounds that a healthy fleet really has."""

import asyncio
from collections import Counter
from unittest.mock import patch

import pytest

from bench import estimate as benchmark
from bench.played import OWNER, START
from nvcre.api import kinds
from nvcre.api.quantities import after
from nvcre.api.records import Group, Round
from nvcre.cli import estimate_text
from nvcre.controller.snapshot.saved import SavedCluster
from nvcre.engine import estimate, pairings
from nvcre.engine.rounds import as_batches
from tests.checks.stand_ins import certify, cluster, planned
from tests.controller.admission import shapes
from tests.controller.builders import CATALOG

PYTORCH = CATALOG.categories["compute/burn-in"].image
DCGM = CATALOG.categories["diagnostics/dcgm-level1"].image


class WithImages(SavedCluster):
    """A saved cluster has no images, so this one adds them as a kubelet lists them."""

    listed = ()

    async def items(self, kind, *arguments, **options):
        sizes = iter(self.listed)
        async for item in super().items(kind, *arguments, **options):
            if kind == kinds.NODE:
                own = next(sizes).items()
                images = [{"names": [name], "sizeBytes": int(gb * 1e9)} for name, gb in own]
                item = item | {"status": item["status"] | {"images": images}}
            yield item


def plan_with(listed, *variants, **spec):
    """`listed` has for each node the gigabytes of its images."""
    nodes, networks = cluster("onprem-h100", len(listed))
    with (
        patch.object(shapes, "SavedCluster", WithImages),
        patch.object(WithImages, "listed", listed),
    ):
        return planned(nodes, networks, *variants, **spec)


def pulls(plan):
    return [(each.pull_seconds, each.first_pull_seconds) for each in plan.categories]


def test_a_size_comes_from_another_node_then_the_catalog_and_is_else_assumed():
    assert pulls(plan_with([{PYTORCH: 10}, {}], "burn-in")) == [(200, 200)]
    assert pulls(plan_with([{}, {}], "burn-in")) == [(172, 172)]
    assert pulls(plan_with([{}], "burn-in", image="mirror:5000/nvidia/pytorch:1")) == [(172, 172)]
    assert pulls(plan_with([{}], "burn-in", image="example.com/notnvidia/pytorch")) == [(100, 100)]


def test_a_node_outside_the_run_gives_the_size_and_costs_no_time():
    listed = [{PYTORCH: 10}, {}]

    cold, warm = (
        plan_with(listed, "burn-in", target={"nodeNames": [n]}) for n in ("n-0001", "n-0000")
    )

    assert (pulls(cold), pulls(warm)) == ([(200, 200)], [(None, 200)])


def test_an_image_counts_once_before_the_first_test_that_uses_it():
    plan = plan_with([{PYTORCH: 10, DCGM: 2}, {PYTORCH: 10}], "inventory", "dcgm-level1", "burn-in")
    first = as_batches(
        OWNER, 0, plan.categories[0], Round("test", [Group(nodes=["n-0000"])]), 0, None, {}, START
    )

    assert pulls(plan) == [(None, 200), (40, 40), (None, None)]
    assert estimate.first_run(plan) - estimate.later_run(plan) == pytest.approx(240)
    assert estimate.completion(plan, 0, first) == after(START, int(estimate.later_run(plan) + 40))
    while_pulling = after(START, int(estimate.later_run(plan) - estimate.seconds(plan, 0) + 40))
    assert estimate.completion(plan, 1, [], START) == while_pulling


def test_a_preview_gives_a_later_run_a_first_one_and_this_one():
    later, first, this = estimate_text.lines(plan_with([{PYTORCH: 9}], "inventory"), True)

    assert (later.split()[0], first.split()[0], this.split()[0]) == ("24s", "3m24s", "24s")


def test_a_large_preview_says_what_a_raised_rate_saves():
    plan = asyncio.run(benchmark.planned(2048, has_labels=True))

    assert "--qps is raised" in estimate_text.lines(plan, False)[-1]
    assert estimate.later_run(plan) <= 750 and estimate.later_run(plan, estimate.RAISED_RATE) <= 510


@pytest.mark.parametrize("size", [2, 5, 8, 17])
def test_quick_starts_four_pods_on_a_healthy_node_with_the_pairings_that_were_estimated(size):
    phase, ledger = certify(*cluster("onprem-h100", size), profile="quick")

    cells = (cell for batch in ledger.batches.values() for cell in pairings.cells(batch.groups))
    starts = Counter(name for cell in cells for name in cell.nodes)
    (rails,) = ledger.rounds(2)
    assert phase.verdict == "Passed" and list(starts.values()) == [4] * size
    assert ledger.plan.categories[2].pairings == len(pairings.split(rails))
