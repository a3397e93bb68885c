"""The commands of `python -m sandbox`."""

import shlex
import sys
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from nvcre.api.documents import DocumentError
from nvcre.catalog.load import load_catalog
from sandbox import background, fleets, names, tools
from sandbox.errors import SandboxError
from sandbox.processes import REPOSITORY

_REAL = "is-real"
"""A file in the state folder, while the cluster there is a kind cluster."""

state_option = click.option(
    "--state",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=".sandbox",
    show_default=True,
    help="The cluster's folder. Give a second cluster another.",
)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (SandboxError, OSError) as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands)
def main() -> None:
    """Local Kubernetes clusters with Argo, nvcre and stand-in GPUs.

    \b
    Examples:
      python -m sandbox demo
      python -m sandbox up --fleet onprem-h100 --nodes 64
      python -m sandbox down
    """


@main.command()
def setup() -> None:
    """Fetch and build the cluster's programs, into $NVCRE_CACHE or ~/.cache/nvcre."""
    tools.setup()


@main.command()
@click.option(
    "--fleet", type=click.Choice(list(fleets.known())), default=fleets.DEFAULT, show_default=True
)
@click.option("--nodes", type=click.IntRange(0, fleets.MAX_NODES), default=8, show_default=True)
@click.option("--real", is_flag=True, help="Run real pods on kind. Needs a container engine.")
@click.option("--node-marks", is_flag=True, help="Label tested nodes, and taint failed ones.")
@click.option(
    "--catalog-dir",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="A folder of your own categories and platforms, for the controller.",
)
@state_option
def up(
    fleet: str, nodes: int, real: bool, node_marks: bool, catalog_dir: Path | None, state: Path
) -> None:
    """Start a cluster that is ready to pass, and leave it running."""
    down_command = "python -m sandbox down" + (f" --state {_quoted(state)}" * _given("state"))
    if real and _given("nodes"):
        raise click.UsageError("A kind cluster has a fixed size. Leave out --nodes or --real.")
    kind = fleets.named(fleet)
    if real and (kind.mixed_with or names.NVIDIA_GPU not in kind.resources):
        raise click.UsageError(f"The fleet {fleet} does not run on kind. Leave out --real.")
    flags = ["--node-marks"] * node_marks + [f"--catalog-dir={catalog_dir}"] * bool(catalog_dir)
    if real and flags:
        raise click.UsageError("On kind, set the chart's nodeMarks or catalog with `helm upgrade`.")
    try:
        load_catalog(catalog_dir)
    except DocumentError as error:
        raise click.UsageError(str(error)) from None
    if background.holder(state) or (state / _REAL).exists():
        raise SandboxError(f"A cluster is already up in {state}. End it with: {down_command}")
    state.mkdir(parents=True, exist_ok=True)
    if real:
        _up_on_kind(state, fleet)
    else:
        tools.setup()
        click.echo(f"Starting Kubernetes, Argo and nvcre, with {fleet} nodes ...", err=True)
        background.start(state, fleet, nodes, *flags)
    programs = f"{_quoted(Path(sys.executable).parent)}:{_quoted(tools.kubernetes_bin())}"
    click.echo(
        "The cluster is up. Its GPUs are simulated. For nvcre, kubectl and helm:\n", err=True
    )
    click.echo(f"export KUBECONFIG={_quoted(state / 'kubeconfig')}")
    click.echo(f'export PATH={programs}:"$PATH"')
    if catalog_dir:
        click.echo(f"export NVCRE_CATALOG_DIR={_quoted(catalog_dir)}")
    click.echo(
        f"\nThen try:  kubectl apply -f {fleets.EXAMPLE.relative_to(REPOSITORY)}"
        "\n           kubectl get certifications --watch"
        f"\nEnd it:    {down_command}",
        err=True,
    )


@main.command()
@state_option
def down(state: Path) -> None:
    """End the cluster. Its logs stay in its folder."""
    if was_up := (state / _REAL).exists():
        from sandbox import real

        real.down(state)
        (state / _REAL).unlink(missing_ok=True)
    if background.stop(state) or was_up:
        (state / "kubeconfig").unlink(missing_ok=True)
        click.echo("The cluster is down.", err=True)
    else:
        click.echo(f"No cluster is up in {state}.", err=True)


@main.command()
def demo() -> None:
    """On a cluster of its own, show a refusal and a run that names a GPU and a NIC."""
    from sandbox.demo import run

    run()


def _up_on_kind(state: Path, fleet: str) -> None:
    from sandbox import real

    # First, so that `down` can clear away a start that was killed. One that fails clears itself.
    (state / _REAL).touch()
    try:
        real.up(state, fleet)
    except BaseException:
        (state / _REAL).unlink()
        raise


def _given(option: str) -> bool:
    return click.get_current_context().get_parameter_source(option) != ParameterSource.DEFAULT


def _quoted(path: Path) -> str:
    return shlex.quote(str(path))


main(prog_name="python -m sandbox")
