"""`python -m bench [NAME...]` runs the benchmarks named, or all, and prints their figures."""

import asyncio
import logging
import subprocess
import sys
from collections.abc import AsyncIterator, Callable

import click
import structlog

from bench import bundle, fleet, handover, memory, planning, quick, refusal, sizes, startup

NAMES = ["startup", "planning", "judge", "bundle", "refusal", "handover", "memory", "sizes"]
NAMES += ["quick", "fleet"]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option("--nodes", default=2048, show_default=True, help="The size of `fleet`.")
@click.option("--turns", default=1, show_default=True, help="How often `fleet` runs each side.")
def main(names: tuple[str, ...], nodes: int, turns: int) -> None:
    """Measure nvcre against its baselines. Run it on an otherwise idle machine."""
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    measurements: dict[str, Callable[[], AsyncIterator[object]]] = {
        "startup": startup.measure,
        "planning": planning.measure,
        "bundle": bundle.measure,
        "quick": quick.measure,
        "refusal": refusal.measure,
        "handover": handover.measure,
        "memory": memory.measure,
        "sizes": sizes.measure,
        "fleet": lambda: fleet.measure(nodes, turns),
    }

    async def show(name: str) -> None:
        async for figure in measurements[name]():
            click.echo(figure)

    for name in names or NAMES:
        if name == "judge":
            # A child's peak memory starts from its parent's, so that parent must be small.
            subprocess.run([sys.executable, "-m", "bench.judge"], check=True)
        else:
            asyncio.run(show(name))


main()
