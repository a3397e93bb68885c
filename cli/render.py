"""`nvcre render`."""

import json
from typing import IO, Any

import click

from nvcre.api.documents import dump_yaml
from nvcre.cli.common import read_manifest
from nvcre.cli.previewing import PreviewFlags, preview_options, tell


@click.command("render")
@click.argument("file", type=click.File("rb"))
@click.option("-o", "--output", type=click.Choice(["yaml", "json"]), default="yaml")
@preview_options
def command(file: IO[bytes], output: str, **flags: Any) -> None:
    """Print every object of each category's first round. Nothing is created.

    Exits with 1 if the controller would refuse the Certification.

    \b
    Examples:
      nvcre render cert.yaml --platform oci --gpu-arch gb300
      nvcre render cert.yaml --dry-run
    """
    preview = PreviewFlags(**flags).plan(read_manifest(file))
    tell(preview.findings)
    if output == "json":
        click.echo(json.dumps(preview.objects, indent=2))
    else:
        click.echo(dump_yaml(preview.objects), nl=False)
