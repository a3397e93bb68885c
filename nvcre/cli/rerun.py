"""`nvcre rerun`."""

import itertools
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from nvcre.api import kinds, privacy
from nvcre.api.base import Object
from nvcre.api.documents import DocumentError
from nvcre.api.errors import Forbidden
from nvcre.api.parts import FailedPart
from nvcre.api.report import Report
from nvcre.api.status import Verdict
from nvcre.api.text import count, hostlist
from nvcre.cli import rerun_plan, runs
from nvcre.cli.common import (
    ClusterError,
    Connection,
    InputError,
    checked,
    connection_options,
    node_names,
    note,
    options,
    take,
)
from nvcre.cli.output import OutputFlags, output_options
from nvcre.cli.report import SignOffFlags, sign_off_options
from nvcre.cli.run import WaitFlags, wait_options
from nvcre.cli.sign_off import cluster_of, is_marked, other_runs, read_nodes
from nvcre.cli.source import taint_options, tolerations
from nvcre.report.merge import Terms, merge

if TYPE_CHECKING:
    from nvcre.controller.kube.client import Client


@click.command("rerun")
@click.argument("earlier", metavar="NAME|FILE.json...", nargs=-1, required=True)
@click.option("--name", help="The new run's name. Default: NAME-rerun-1, -2 and so on.")
@click.option(
    "--node-names", metavar="NAME,...", multiple=True, help="Only these nodes, which may be new."
)
@options(taint_options, sign_off_options, wait_options, output_options, connection_options)
def command(earlier: tuple[str, ...], name: str | None, **flags: Any) -> None:
    """Run the tests that would clear the open findings of earlier runs, on cordoned nodes too.

    The failed, suspect, untested and replaced nodes run every category again. Idle nodes that
    passed are borrowed, to rebuild a group that failed or to test across a faulty switch. A test
    that gave wrong values runs far longer. With --wait, the command exits with 3 if the run passes
    but does not clear the nodes that it retested.

    \b
    Examples:
      nvcre rerun accept --name repaired --wait
      nvcre rerun accept repaired --node-names gpu-203
      nvcre rerun sign-off.json --wait
    """
    waiting, output = take(flags, WaitFlags), take(flags, OutputFlags)
    waiting.check(output)
    where, sign_off = take(flags, Connection), take(flags, SignOffFlags)
    chosen = node_names("--node-names", flags["node_names"])
    terms, taints = sign_off.terms(), tolerations(flags)
    files = {each: runs.read_saved(each) for each in earlier if runs.is_file(each)}
    reports, names = where.use(lambda client: _read(client, earlier, files))
    terms, planned, tainted = where.use(
        lambda client: _prepare(client, reports, terms, name, chosen)
    )
    if planned is None:
        note(f"Every node of {', '.join(names)} passed, so there is nothing to test again.")
        return
    manifest, retested, left = planned.manifest, set(planned.nodes), None
    manifest["spec"] |= taints
    marked, kept_out, omitted = set[str](), list[FailedPart](), list[str]()

    def with_uncleared(report: Report) -> Report:
        nonlocal left
        with suppress(DocumentError):
            merged = merge([*reports, report], terms)
            left = rerun_plan.uncleared(merged)
            omitted[:] = merged.sign_off.left_out or () if merged.sign_off else ()
        kept_out.extend(report.kept_out or ())
        if report.verdict != Verdict.PASSED:
            return report
        # A Node's mark may come from a run that is not among these, or that has been deleted.
        with suppress(ClusterError):
            marked.update(n.name for n in where.use(read_nodes)[0] if is_marked(n))
        marked.intersection_update(retested)
        marked.update(report.uncleared or ())
        own = sorted(marked | retested.intersection(left or ()))
        return report.model_copy(update={"uncleared": own or None})

    status = waiting.run(manifest, where, output, with_uncleared)
    if waiting.cleanup or status == runs.INTERRUPTED:
        raise SystemExit(status)

    new = manifest["metadata"]["name"]
    merging = f"nvcre report {where.arguments(*names, new, more=['--merge', *sign_off.given])}"
    if every := marked.union(left or (), (each.part.node for each in kept_out)):
        note(f"Not cleared: {hostlist(every, 200)}\nWhy:      {merging}")
        for part in (each.part for each in kept_out):
            note(f"Replace:  {part.name} in {part.node}. No retest clears the node before that.")
        again = set(left or ()).difference(each.part.node for each in kept_out)
        every_run = [*omitted, *names, new]  # No retest clears a failure that it is not given.
        if again - tainted:
            note(f"Retest:   nvcre rerun {where.arguments(*every_run, more=sign_off.given)}")
        if again & tainted:
            more = [*sign_off.given, "--node-names", hostlist(again & tainted)]
            note(f"Retest:   nvcre rerun {where.arguments(*every_run, more=more)}")
    elif status:
        note("This run did not pass, so it may not have cleared the earlier findings.")
    else:
        note(f"Then see: {merging}" if left is None else f"Sign off: {merging}")
    raise SystemExit(status)


async def _read(
    client: "Client", earlier: Sequence[str], files: Mapping[str, list[Report]]
) -> tuple[list[Report], list[str]]:
    """Returns the reports of the earlier runs, and the names by which `nvcre report` finds them."""
    live = {name: await runs.find(client, name) for name in earlier if name not in files}
    # A rerun may not have cleared the findings of the runs that it followed, so those count too.
    for metadata in [each["metadata"] for each in live.values()]:
        annotations = metadata.get("annotations", {})
        followed = (annotations.get(key, "") for key in (rerun_plan.FOLLOWS, rerun_plan.RERUN_OF))
        for name in set(" ".join(followed).split()):
            found = await client.get(kinds.CERTIFICATION, name, client.namespace)
            if found and found["metadata"]["creationTimestamp"] <= metadata["creationTimestamp"]:
                live.setdefault(name, found)

    reports, names = [], []
    for name, saved in files.items():
        names += [run for report in saved for run in report.merged_from or ()] or [name]
        reports += saved
    for name, each in sorted(live.items(), key=lambda it: it[1]["metadata"]["creationTimestamp"]):
        report = await runs.read_report(client, each)
        if name in earlier or (report.verdict and report.nodes):
            # A report withholds values that may be secrets, but the new run needs them.
            reports.append(_with_spec(report, each["spec"]))
            names.append(name)
    return reports, names


def _with_spec(report: Report, spec: Object) -> Report:
    """Returns the report with the Certification's own spec. Each set has only its categories."""
    sections = report.sets and [_with_spec(own, spec) for own in report.sets]
    if report.spec_indexes is not None:
        spec = spec | {"categories": [spec["categories"][index] for index in report.spec_indexes]}
    return report.model_copy(
        update={"manifest": report.manifest | {"spec": spec}, "sets": sections}
    )


async def _prepare(
    client: "Client", reports: list[Report], terms: Terms, name: str | None, chosen: list[str]
) -> tuple[Terms, rerun_plan.Rerun | None, set[str]]:
    """Returns the terms with the runs that were left out, the rerun, and the nodes to be named."""
    from nvcre.cli.partners import read_lenders  # It would slow down `nvcre rerun --help`.

    every, messages = await read_nodes(client)
    cluster = {node.name: node for node in every}
    if unknown := set(chosen) - cluster.keys():
        raise InputError(f"--node-names: the cluster has no node {hostlist(unknown, 80)}")
    lenders = await read_lenders(client, every)
    state = cluster_of(every, reports, messages)
    with suppress(Forbidden):  # The sign-off itself says what it could not read.
        state = replace(state, others=(await other_runs(client, reports))[0])
    merged = checked(
        rerun_plan.sign_off_now, reports, replace(terms, cluster=state, warns_of_settled=False)
    )
    for warning in merged.sign_off.warnings if merged.sign_off else ():
        note(f"Warning: {warning}")
    name = name or await _free_name(client, (merged.merged_from or [merged.name])[0])
    planned = checked(rerun_plan.plan, merged, cluster, lenders.busy, name, chosen, lenders)
    if planned is None:
        return terms, None, set()
    nodes, partners = planned.nodes, planned.partners
    if privacy.WITHHELD in json.dumps(planned.manifest["spec"]):
        raise InputError(
            f"the file has {privacy.WITHHELD} in place of a variable or a password. Give the "
            "Certification's name, or put the value back in the file's manifest."
        )
    note(f"Testing {count(len(nodes), 'node')} again: {hostlist(nodes, 200)}")
    if partners:
        note(f"Borrowing {count(len(partners), 'good node')}: {hostlist(partners, 200)}")
    if outsiders := planned.manifest["spec"]["target"].get("partners"):
        lenders.announce(outsiders)
    for warning in planned.warnings:
        note(f"Warning: {warning}")
    # The nodes' state will be out of date by the time that the rerun has ended.
    later = replace(terms, cluster=replace(state, machines=None, unfit={}))
    return later, planned, rerun_plan.to_name(merged, cluster)


async def _free_name(client: "Client", earlier: str) -> str:
    others = client.items(kinds.CERTIFICATION, client.namespace)
    taken = {item["metadata"]["name"] async for item in others}
    stem = earlier[:240].rstrip(".-")
    return next(name for n in itertools.count(1) if (name := f"{stem}-rerun-{n}") not in taken)
