"""`nvcre crd`."""

import json

import click

from nvcre.api.crd import crd
from nvcre.api.documents import dump_yaml


@click.command("crd")
@click.option("-o", "--output", type=click.Choice(["yaml", "json"]), default="yaml")
def command(output: str) -> None:
    """Print the CustomResourceDefinition of Certifications.

    \b
    Example:
      nvcre crd | kubectl apply --server-side -f -
    """
    text = json.dumps(crd(), indent=2) + "\n" if output == "json" else dump_yaml([crd()])
    click.echo(text, nl=False)
