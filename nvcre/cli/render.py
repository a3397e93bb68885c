"""`nvcre render` and `nvcre images`, which plan a Certification without running it."""

import asyncio
from dataclasses import dataclass
from typing import IO, Any

import click

from nvcre.api import names
from nvcre.api.catalog import Catalog
from nvcre.api.certification import Certification
from nvcre.api.conditions import Reason
from nvcre.api.dumps import MAX_DUMP_BYTES
from nvcre.api.recipe import Installation
from nvcre.api.records import Owner
from nvcre.api.text import listing
from nvcre.catalog.load import architecture_of
from nvcre.cli import summary
from nvcre.cli.common import (
    Connection,
    InputError,
    catalog_option,
    connection_options,
    note,
    options,
    print_data,
    read_file,
    take,
)
from nvcre.cli.source import certification_from, source_options
from nvcre.controller.admission.category import Request
from nvcre.controller.admission.targets import MAX_NODES, Overrides
from nvcre.controller.preview import Preview, dry_run, made_up_nodes, offline
from nvcre.controller.snapshot.saved import SavedCluster

_preview_options = options(
    click.option("--dry-run", is_flag=True, help="Plan on the real cluster, with every check."),
    click.option(
        "--from",
        "saved",
        type=click.File("rb"),
        metavar="FILE",
        help="Plan on the saved output of `nvcre cluster snapshot` or `kubectl get`.",
    ),
    click.option("--platform", help="Such as oci. Default: onprem, or from the nodes."),
    click.option("--gpu-arch", help="Such as gb300. Default: from the selector or the nodes."),
    click.option(
        "--nodes",
        type=click.IntRange(1, MAX_NODES),
        help="How many nodes to assume without a cluster. Default: enough for one group.",
    ),
    click.option("--judge-image", default=names.DEFAULT_IMAGE, help="nvcre's own image."),
    catalog_option,
    connection_options,
    source_options,
)


@dataclass(frozen=True)
class _PreviewFlags:
    dry_run: bool = False
    platform: str | None = None
    gpu_arch: str | None = None
    nodes: int | None = None
    judge_image: str = names.DEFAULT_IMAGE
    saved: IO[bytes] | None = None

    @property
    def on_real_nodes(self) -> bool:
        return self.dry_run or self.saved is not None

    def plan(self, certification: Certification, catalog: Catalog, where: Connection) -> Preview:
        overrides = self._overrides(catalog)

        def request(default_namespace: str) -> Request:
            name = certification.metadata.name or f"{certification.metadata.generate_name}xxxxx"
            owner = Owner(name, where.namespace_of(certification) or default_namespace, "preview")
            installation = Installation(judge_image=self.judge_image)
            return Request(owner, certification.spec, catalog, installation)

        if self.on_real_nodes and self.nodes:
            raise InputError("--nodes cannot go with --dry-run or --from, which use real nodes")
        if self.dry_run and not self.saved:
            from nvcre.cli.partners import with_partners  # It would slow down an offline preview.

            alone = certification
            certification = where.use(lambda client: with_partners(client, alone, catalog))
            return where.use(lambda client: dry_run(request(client.namespace), client, overrides))
        if where.kubeconfig or where.context:
            note("Note: --kubeconfig and --context are used only with --dry-run and no --from.")
        if self.saved:
            cluster = read_file(self.saved, SavedCluster, MAX_DUMP_BYTES)
            for warning in cluster.warnings:
                note(f"Warning: {warning}")
            return asyncio.run(dry_run(request(cluster.namespace), cluster, overrides))
        assumed = request("default")
        if (fleet := made_up_nodes(assumed, overrides, self.nodes)) is None:
            raise InputError(
                f"the GPU is unknown. Give --gpu-arch or --dry-run, or put {names.GPU_PRODUCT} "
                "in spec.target.nodeSelector."
            )
        note(f"Assuming {len(fleet.nodes)} x {fleet.architecture} on {fleet.platform}.")
        return asyncio.run(offline(assumed, fleet))

    def _overrides(self, catalog: Catalog) -> Overrides:
        architecture = self.gpu_arch and architecture_of(self.gpu_arch)
        for flag, value, valid in (
            ("--platform", self.platform, catalog.platforms),
            ("--gpu-arch", architecture, catalog.architectures),
        ):
            if value and value not in valid:
                raise InputError(f"{flag} {value} is unknown. Use one of {listing(valid, 100)}.")
        return Overrides(self.platform, architecture)


@click.command("render")
@click.option(
    "-o",
    "--output",
    type=click.Choice(["yaml", "json", "summary", "manifest"]),
    default="yaml",
    help="Print the objects, a summary, or the Certification itself without checking it.",
)
@_preview_options
def command(output: str, **flags: Any) -> None:
    """Print every object of each category's first round. Nothing is created.

    Exits with 1 if the controller would refuse the Certification.

    \b
    Examples:
      nvcre render --profile acceptance --dry-run -o summary
      nvcre render --profile smoke --dry-run --from cluster.json -o summary
      nvcre render cert.yaml --platform oci --gpu-arch gb300
      nvcre render --profile smoke --name nightly -o manifest > cert.yaml
    """
    preview_flags, where = take(flags, _PreviewFlags), take(flags, Connection)
    certification, catalog = certification_from(flags)
    if output == "manifest":
        if preview_flags != _PreviewFlags() or where.kubeconfig or where.context:
            note("Note: -o manifest plans nothing, so the flags of a preview have no effect.")
        print_data("yaml", where.manifest(certification))
        return

    preview = preview_flags.plan(certification, catalog, where)
    if output == "summary":
        click.echo(summary.render(certification, preview, preview_flags.on_real_nodes))
    _print_preflight(preview)
    if output == "json":
        print_data(output, preview.objects)
    elif output == "yaml":
        print_data(output, *preview.objects)


@click.command()
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text")
@_preview_options
def images(output: str, **flags: Any) -> None:
    """List every image that a run would pull, so that you can mirror or pre-pull them.

    \b
    Examples:
      nvcre images cert.yaml --platform oci --gpu-arch gb300
      nvcre images --profile acceptance --dry-run
    """
    preview = take(flags, _PreviewFlags).plan(*certification_from(flags), take(flags, Connection))
    _print_preflight(preview)
    assert preview.plan is not None
    note("Note: every pod also runs Argo's executor, argoexec. Argo's settings name its image.")
    if output == "json":
        print_data(output, preview.plan.images)
    else:
        click.echo("\n".join(preview.plan.images))


def _print_preflight(preview: Preview) -> None:
    """Prints what the checks before a run found. Exits with 1 if the run would be refused."""
    preflight = preview.preflight
    for item in preflight.notes:
        note(f"{'Warning' if item.warning else 'Note'}: {item.message}")
    for remark in preflight.remarks:
        note(f"Warning: {remark}")
    recipes = preview.plan.recipes if preview.plan else []
    for download in dict.fromkeys(d for each in recipes for d in each.downloads):
        note(f"Warning: pods download {download}.")
    for refusal in preflight.refusals:
        nad = refusal.reason == Reason.SECONDARY_NETWORK_DETECTION_FAILED
        note(f"Refused ({refusal.check}, {refusal.reason}): {refusal.message if nad else refusal}")
    if preflight.refusals:
        raise SystemExit(1)
