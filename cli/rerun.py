"""`nvcre rerun`."""

from contextlib import suppress
from itertools import count as numbers
from typing import TYPE_CHECKING, Any

import click

from nvcre.api import kinds
from nvcre.api.base import Object
from nvcre.api.errors import Forbidden
from nvcre.api.names import GPU
from nvcre.api.report import Report
from nvcre.api.target import Target
from nvcre.api.text import count, hostlist
from nvcre.cli import runs
from nvcre.cli.common import Connection, InputError, connection_options, note, options, take
from nvcre.cli.launch import Launch, wait_options
from nvcre.cli.report.output import Output, output_options
from nvcre.cli.source import node_names as read_names
from nvcre.controller.admission.survey import Survey
from nvcre.controller.admission.usage import usage_by_node
from nvcre.controller.model.nodes import Node
from nvcre.controller.report import retest

if TYPE_CHECKING:
    from nvcre.controller.kube.client import Client


@click.command("rerun")
@click.argument("earlier", metavar="NAME")
@click.option("--name", help="Of the new Certification. Default: NAME-rerun-1, -2 and so on.")
@click.option("--node-names", metavar="NAME,...", multiple=True, help="Only these nodes.")
@options(wait_options, output_options, connection_options)
def command(earlier: str, name: str | None, node_names: tuple[str, ...], **flags: Any) -> None:
    """Test the failed, suspect and untested nodes of a run again, cordoned or not.

    They run every category with the same options. Nodes that passed are borrowed as partners, so
    that the network is tested too.

    \b
    Examples:
      nvcre rerun accept --name repaired --wait
      nvcre rerun accept --node-names gpu-203
      nvcre report accept repaired --merge
    """
    launch, output, where = take(flags, Launch), take(flags, Output), take(flags, Connection)
    launch.check(output)
    chosen = read_names(node_names)
    manifest = where.use(lambda client: _prepare(client, earlier, name, chosen))
    if manifest is None:
        note(f"Every node of {earlier} passed, so there is nothing to test again or to report.")
        return
    later = manifest["metadata"]["name"]
    if not where.namespace:
        del manifest["metadata"]["namespace"]
    status = launch.go(manifest, where, output)
    if not launch.cleanup:
        note(f"Sign off: nvcre report {where.naming(earlier, later)} --merge")
    raise SystemExit(status)


async def _prepare(
    client: "Client", earlier: str, name: str | None, chosen: list[str]
) -> Object | None:
    original = await runs.find(client, earlier)
    report = await runs.read_report(client, original)
    _check(report, chosen)
    if not (nodes := chosen or retest.uncleared(report)):
        return None

    planned = {node.name for node in report.nodes}
    every = [Node.of(node) async for node in client.items(kinds.NODE)]
    live = {node.name: node for node in every if node.name in planned}
    busy: set[str] = set()
    with suppress(Forbidden):  # The controller then leaves a busy partner out, by name.
        usage = await usage_by_node(Survey(client, every))
        busy = {node for node, used in usage.items() if used.holders.get(GPU)}
    free = {n.name for n in live.values() if not (n.cordoned or n.not_ready or n.name in busy)}
    partners = retest.partners(report, nodes, report.categories, planned - free)
    note(f"Testing {count(len(nodes), 'node')} again: {hostlist(nodes, 200)}")
    if partners:
        note(f"Borrowing {count(len(partners), 'good node')}: {hostlist(partners, 200)}")
    elif any(category.min_nodes > 1 for category in report.categories):
        note("Warning: no node that passed is free to be a partner.")

    kind = {key: original[key] for key in ("apiVersion", "kind", "metadata", "spec")}
    name = name or await _free_name(client, earlier)
    manifest = retest.manifest(kind, [*nodes, *partners], name)
    _keep_shared_taints(manifest, [live[n] for n in (*nodes, *partners) if n in live])
    return manifest


def _check(report: Report, chosen: list[str]) -> None:
    if report.verdict is None:
        raise InputError(f"{report.name} has not ended; wait for it, or `nvcre cancel` it")
    if not report.nodes:
        raise InputError(
            f"{report.name} has no results for nodes; `nvcre report {report.name}` says why. "
            "Fix that, and use `nvcre run`"
        )
    if strangers := set(chosen) - {node.name for node in report.nodes}:
        raise InputError(f"--node-names: {report.name} did not target {hostlist(strangers, 80)}")


async def _free_name(client: "Client", earlier: str) -> str:
    others = client.items(kinds.CERTIFICATION, client.namespace)
    taken = {item["metadata"]["name"] async for item in others}
    stem = earlier[:240].rstrip(".-")
    return next(name for n in numbers(1) if (name := f"{stem}-rerun-{n}") not in taken)


def _keep_shared_taints(manifest: Object, nodes: list[Node]) -> None:
    """A selector of a taint that a repair removed would drop that node without a word."""
    target = manifest["spec"]["target"]
    kept = [
        selector.wire()
        for selector in Target.stored(target).taint_selectors or []
        if all(any(map(selector.selects, node.taints)) for node in nodes)
    ]
    target.pop("taintSelectors", None)
    target |= {"taintSelectors": kept} if kept else {}
