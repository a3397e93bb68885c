"""The profile `quick` on simulated nodes, against an earlier commit in the same run."""

import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from time import monotonic

import click

from bench.figures import Figure, outcome
from bench.rig import certification, cluster_cpu, cpu_since, large_rig, operator, verdicts
from nvcre.api.records import Owner
from nvcre.catalog.load import load_catalog
from nvcre.controller.ledger import LedgerStore
from sandbox.processes import REPOSITORY

NODES, BASELINE = 512, "9c616da"
_AT_BASELINE = """
import asyncio, os, sys, nvcre
from bench.quick import _through_nvcre
assert os.path.samefile(os.path.dirname(nvcre.__file__), "nvcre")
print(asyncio.run(_through_nvcre(int(sys.argv[1])))[0])
"""
"""That commit's own benchmark measures the same span, with its own controller and sandbox."""


async def measure(nodes: int = NODES) -> AsyncIterator[object]:
    before = _at_baseline(nodes)
    ours, times, spent = await _now(nodes)
    rounds = len(times)
    yield Figure(
        f"quick on {nodes} simulated nodes, against {BASELINE}", [ours], [before], "s", 0.7
    )
    yield f"  It had {rounds} rounds, each with a pod a node. {outcome('at most 4', rounds <= 4)}"
    yield f"  The rounds took {', '.join(f'{each:.0f}' for each in times)} s. {spent}."


def _at_baseline(nodes: int) -> float:
    archive = subprocess.run(["git", "archive", BASELINE], cwd=REPOSITORY, capture_output=True)
    if archive.returncode:
        raise click.ClickException(f"This clone lacks {BASELINE}. Run git fetch --unshallow.")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
        command = [sys.executable, "-c", _AT_BASELINE, str(nodes)]
        return float(subprocess.check_output(command, cwd=folder).split()[-1])


async def _now(nodes: int) -> tuple[float, list[float], str]:
    """The seconds to the verdict, those of each round, and which programs used the CPU."""
    manifest = certification("quick")
    manifest["spec"] |= load_catalog().profiles["quick"].spec
    async with large_rig(nodes) as (cluster, client), verdicts(client) as watch:
        with operator(cluster, "nvcre", "controller"):
            await client.create(certification("warm-up", {"domain": "no", "variant": "such"}))
            await watch.moment("Refused", "warm-up")
            started, before = monotonic(), cluster_cpu(cluster)
            owner = Owner.of(await client.create(manifest))
            seconds = await watch.moment("Passed", "quick") - started
            spent = cpu_since(cluster, before)
        ledger = await LedgerStore(client, owner).load()
    assert ledger
    times = {
        (each.category, each.round): (each.closed_at - each.recorded_at).total_seconds()
        for _, each in sorted(ledger.batches.items())
        if each.closed_at
    }
    return seconds, list(times.values()), spent
