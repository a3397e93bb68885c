"""`python -m bench.policy`."""

import asyncio

import click

from bench.policy.month import Month


@click.command()
@click.option("--nodes", default=2048, show_default=True, type=click.IntRange(20))
@click.option("--days", default=30, show_default=True, type=click.IntRange(1))
@click.option("--seed", default=0)
def main(nodes: int, days: int, seed: int) -> None:
    """Simulate a busy fleet under a CertificationPolicy. Exits with 1 if an invariant breaks."""
    month = Month(nodes, seed)
    asyncio.run(month.run(days))
    click.echo("\n".join(month.figures(days)))
    raise SystemExit(bool(month.broken))


main()
