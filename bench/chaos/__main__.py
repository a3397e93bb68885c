"""`python -m bench.chaos`."""

import shutil
import tempfile
from pathlib import Path
from time import monotonic

import click

from bench.chaos.faults import Card, Fault, deck
from bench.chaos.run import Outcome, run
from sandbox.errors import SandboxError


@click.command()
@click.option("--seed", type=int, default=1, show_default=True)
@click.option("--faults", type=click.IntRange(1, 5000), default=500, show_default=True)
@click.option(
    "--without",
    type=click.Choice(["adoption", "deadlines", "yielding", "restores", "record-checks"]),
    help="Take a guard out of the controller, to see the run fail.",
)
@click.option("--without-adoption", "without", flag_value="adoption", hidden=True)
def main(seed: int, faults: int, without: str | None) -> None:
    """Run Certifications on a local cluster under at least so many faults.

    The seed fixes the faults and the Certifications, each in their order. Which request or pod
    a fault hits depends on timing as well. Exits 1 if an invariant is broken, and then keeps the
    logs and every version of each Certification's objects.
    """
    folder, started = Path(tempfile.mkdtemp(prefix="nvcre-chaos-")), monotonic()
    click.echo(f"Faults are listed as they come in {folder}/logs/faults.log", err=True)
    cards = deck(seed, faults)
    if without == "record-checks":  # Few cards damage a record, and fewer do so in time.
        cards += (Card(Fault.RECORD_DAMAGED, skip) for skip in range(6))
    try:
        outcome = run(folder, seed, cards, without)
    except SandboxError as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"Seed {seed}, {monotonic() - started:.0f} s")
    _print(outcome)
    if any(outcome.violations.values()):
        raise click.ClickException(f"see the logs and histories in {folder}")
    shutil.rmtree(folder)


def _print(outcome: Outcome) -> None:
    tally = outcome.tally
    click.echo(f"\n{tally.by_fault.total()} faults, {outcome.with_two_replicas} with two replicas")
    for fault in Fault:
        click.echo(f"{tally.by_fault[fault]:6}  {fault}")

    click.echo(f"\nkilled  dropped  after each of {len(tally.writes)} kinds of write")
    for write in sorted(tally.writes):
        killed, lost = (
            tally.by_write[f, write] for f in (Fault.KILL_AFTER_WRITE, Fault.LOST_REPLY)
        )
        click.echo(f"{killed:6}  {lost:7}  {write}")

    verdicts = ", ".join(f"{number} {name}" for name, number in outcome.verdicts.most_common())
    click.echo(f"\n{outcome.verdicts.total()} Certifications, by verdict: {verdicts}")
    click.echo(
        f"{outcome.struck} of them lost a Workflow, a pod, a Node or a record, or a node's GPUs\n"
    )
    for invariant, findings in outcome.violations.items():
        click.echo(f"{'BROKEN' if findings else 'holds':6}  {invariant}")
        for finding in findings:
            click.echo(f"          {finding}")
    for finding in outcome.excused:
        click.echo(f"note: {finding}")


if __name__ == "__main__":
    main()
