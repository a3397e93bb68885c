"""The entry point. A command's module is imported only when it runs, so `--help` is quick."""

import importlib

import click

from nvcre import __version__

COMMANDS = {
    "render": ("render", "Preview what a Certification would run."),
    "judge": ("judge", "Judge a saved NCCL, DCGM or training log."),
    "categories": ("categories", "List the tests in the catalog."),
    "crd": ("crd", "Print the CustomResourceDefinition."),
    "controller": ("controller", "Run the controller."),
}
"""Each command's module in this package, which has it as `command`, and its line of help."""


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"nvcre.cli.{COMMANDS[cmd_name][0]}")
        command: click.Command = module.command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


@click.group("nvcre", cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="nvcre")
def main() -> None:
    """Find out whether a GPU cluster is fit for work, and which nodes are not."""
