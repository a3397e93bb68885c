"""`python -m bench [NAME...]` runs the benchmarks named, or the main ones, and prints figures."""

import asyncio
import logging
import subprocess
import sys
from collections.abc import AsyncIterator, Callable

import click
import structlog

from bench import estimate, failover, fleet, idle, memory, planning, quick, refusal, sizes, startup

MAIN = ["estimate", "quick", "fleet", "memory", "rails"]
OTHERS = ["startup", "planning", "judge", "refusal", "idle", "admission", "many-runs"]
OTHERS += ["failover", "sizes"]
_PROGRAMS = "judge", "rails"
"""These run as processes. A child's peak memory starts from its parent's, which must be small."""


@click.command()
@click.argument("names", nargs=-1, type=click.Choice([*MAIN, *OTHERS, "all"]))
@click.option("--nodes", type=click.IntRange(2), help="The size of `quick` and `fleet`.")
@click.option("--turns", default=1, show_default=True, help="How often `fleet` runs each side.")
def main(names: tuple[str, ...], nodes: int | None, turns: int) -> None:
    """Measure nvcre against its baselines. Run it on an otherwise idle machine."""
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    measurements: dict[str, Callable[[], AsyncIterator[object]]] = {
        "estimate": estimate.measure,
        "quick": lambda: quick.measure(nodes or quick.NODES),
        "fleet": lambda: fleet.measure(nodes or fleet.NODES, turns),
        "memory": memory.measure,
        "startup": startup.measure,
        "planning": planning.measure,
        "refusal": refusal.measure,
        "idle": idle.measure,
        "admission": lambda: memory.measure(times_admission=True),
        "many-runs": memory.after_many_runs,
        "failover": failover.measure,
        "sizes": sizes.measure,
    }

    async def show(name: str) -> None:
        async for figure in measurements[name]():
            click.echo(figure)

    for name in [*MAIN, *OTHERS] if "all" in names else names or MAIN:
        if name in _PROGRAMS:
            subprocess.run(
                [sys.executable, "-m", f"bench.{name}"], check=False
            )  # It says what failed.
        else:
            asyncio.run(show(name))


main()
