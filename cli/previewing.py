"""The flags and the messages of the commands that plan a Certification without running it."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import click

from nvcre.api import names
from nvcre.api.certification import Certification, Fabric
from nvcre.api.conditions import Reason
from nvcre.api.text import listing
from nvcre.catalog.load import Catalog, architecture_of, load_catalog
from nvcre.catalog.recipe import Installation
from nvcre.cli.common import (
    F,
    InputError,
    catalog_option,
    checked,
    connection_options,
    note,
    on_cluster,
)
from nvcre.controller import preview
from nvcre.controller.plan.category import Request
from nvcre.controller.plan.findings import Findings
from nvcre.controller.plan.offline import imagined_fleet
from nvcre.controller.plan.records import Owner
from nvcre.controller.plan.targets import MAX_NODES, Overrides
from nvcre.controller.preview import Preview


def preview_options(command: F) -> F:
    """Adds the fields of `PreviewFlags` as parameters."""
    for option in (
        connection_options,
        catalog_option,
        click.option("--judge-image", default=names.DEFAULT_IMAGE, show_default=True),
        click.option(
            "--nodes",
            type=click.IntRange(1, MAX_NODES),
            help="Offline: how many nodes to imagine. Default: enough for one group.",
        ),
        click.option("--fabric", type=click.Choice(get_args(Fabric)), help="Beats spec.fabric."),
        click.option("--gpu-arch", help="Such as gb300. Default: from the selector or the nodes."),
        click.option("--platform", help="Such as oci. Default: onprem, or from the nodes."),
        click.option("--dry-run", is_flag=True, help="Plan on the real cluster, with every check."),
    ):
        command = option(command)
    return command


@dataclass(frozen=True)
class PreviewFlags:
    dry_run: bool
    platform: str | None
    gpu_arch: str | None
    fabric: str | None
    nodes: int | None
    judge_image: str
    catalog_dir: Path | None
    kubeconfig: str | None
    context: str | None
    namespace: str | None

    def plan(self, certification: Certification) -> Preview:
        catalog = checked(load_catalog, self.catalog_dir)
        overrides = self._overrides(catalog)
        if self.dry_run:
            if self.nodes:
                raise InputError("--nodes is for an offline preview; --dry-run uses the real ones")
            return on_cluster(self._on_cluster(certification, catalog, overrides))

        if self.kubeconfig or self.context:
            note("Note: --kubeconfig and --context are used only with --dry-run.")
        request = self._request(certification, catalog, "default")
        fleet = imagined_fleet(request, overrides, self.nodes)
        if fleet is None:
            raise InputError(
                f"the GPU is unknown: give --gpu-arch or --dry-run, or put {names.GPU_PRODUCT} "
                "in spec.target.nodeSelector"
            )
        note(f"Assuming {len(fleet.nodes)} x {fleet.architecture} on {fleet.platform}.")
        return asyncio.run(preview.offline(request, fleet))

    async def _on_cluster(
        self, certification: Certification, catalog: Catalog, overrides: Overrides
    ) -> Preview:
        from nvcre.controller.kube.client import connect  # An offline preview is spared its import.

        async with connect(self.kubeconfig, self.context) as client:
            request = self._request(certification, catalog, client.namespace)
            return await preview.dry_run(request, client, overrides)

    def _request(self, certification: Certification, catalog: Catalog, default: str) -> Request:
        metadata, spec = certification.metadata, certification.spec
        if self.namespace and metadata.namespace not in (None, self.namespace):
            note(f"Note: the manifest's namespace, {metadata.namespace}, beats --namespace.")
        name = metadata.name or f"{metadata.generate_name}xxxxx"
        owner = Owner(name, metadata.namespace or self.namespace or default, "preview")
        spec = spec.model_copy(update={"fabric": self.fabric or spec.fabric})
        return Request(owner, spec, catalog, Installation(judge_image=self.judge_image))

    def _overrides(self, catalog: Catalog) -> Overrides:
        architecture = self.gpu_arch and architecture_of(self.gpu_arch)
        for flag, value, valid in (
            ("--platform", self.platform, catalog.platforms),
            ("--gpu-arch", architecture, catalog.architectures),
        ):
            if value and value not in valid:
                raise InputError(f"{flag} {value} is unknown; use one of {listing(valid, 100)}")
        return Overrides(self.platform, architecture)


def tell(findings: Findings) -> None:
    """Print the findings on stderr. Exits with 1 if the run would be refused."""
    for item in findings.notes:
        note(f"{'Warning' if item.warning else 'Note'}: {item.message}")
    for remark in findings.remarks:
        note(f"Warning: {remark}")
    for refusal in findings.refusals:
        nad = refusal.reason == Reason.SECONDARY_NETWORK_DETECTION_FAILED
        note(f"Refused ({refusal.check}, {refusal.reason}): {refusal.message if nad else refusal}")
    if findings.refusals:
        raise SystemExit(1)
