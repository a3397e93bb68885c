"""What commands share: flags for the cluster and the catalog, and errors as one line."""

from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import IO, Any, TypeVar

import click

from nvcre.api.certification import Certification
from nvcre.api.documents import MAX_BYTES, DocumentError
from nvcre.api.errors import ApiError, Forbidden, NotFound, Unauthorized, Unavailable
from nvcre.api.manifest import read_certification

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


class InputError(click.ClickException):
    exit_code = 2


class ClusterError(click.ClickException):
    exit_code = 5


def connection_options(command: F) -> F:
    """Adds the parameters `kubeconfig`, `context` and `namespace`."""
    for option in (
        click.option("-n", "--namespace", help="Default: the namespace of the context."),
        click.option("--context", help="A context of the kubeconfig."),
        click.option("--kubeconfig", metavar="FILE", help="Default: $KUBECONFIG, ~/.kube/config."),
    ):
        command = option(command)
    return command


catalog_option = click.option(
    "--catalog-dir",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    envvar="NVCRE_CATALOG_DIR",
    help="A folder of categories and platforms that add to or replace the built-in ones.",
)


def note(message: str) -> None:
    click.echo(message, err=True)


def checked(read: Callable[..., T], *arguments: Any) -> T:
    """Call something that reads a user's files; a bad file ends the command with exit 2."""
    try:
        return read(*arguments)
    except DocumentError as error:
        raise InputError(str(error)) from None


def read_manifest(file: IO[bytes]) -> Certification:
    return checked(read_certification, file.read(MAX_BYTES + 1), getattr(file, "name", "<stdin>"))


def on_cluster(work: Coroutine[Any, Any, T]) -> T:
    """Run `work`; trouble with the cluster ends the command with its remedy and exit 5."""
    import asyncio

    remedies: dict[type[ApiError], str] = {
        Unavailable: "check the kubeconfig and the network, and try again",
        Unauthorized: "the credentials are expired or not valid; log in to the cluster again",
        Forbidden: "ask the cluster's administrator to allow it",
        NotFound: "check the namespace, or install nvcre: helm install nvcre helm/nvcre",
    }
    try:
        return asyncio.run(work)
    except ApiError as error:
        remedy = remedies.get(type(error))
        cause = " ".join(str(error).split())
        raise ClusterError(f"{cause}; {remedy}" if remedy else cause) from None
