"""Reads what a sign-off is held against: the cluster's nodes now, and the runs that it omits."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic import ValidationError

from nvcre.api import kinds, names
from nvcre.api.base import Object
from nvcre.api.certification import CertificationSpec
from nvcre.api.errors import Forbidden
from nvcre.api.reasons import ExclusionReason, NodeReason
from nvcre.api.records import Exclusion
from nvcre.api.report import Report
from nvcre.api.status import CertificationStatus, NodeState, Verdict
from nvcre.api.target import Target
from nvcre.catalog.load import architecture_of
from nvcre.cli import runs
from nvcre.cli.common import NIC_RESOURCE, ClusterError, note
from nvcre.controller.admission import fitness, gpus, taints, targets
from nvcre.controller.admission.cluster_reader import with_devices
from nvcre.controller.model.nodes import Node
from nvcre.controller.node_marks.rules import RESULT, WHY
from nvcre.report import sets
from nvcre.report.merge import Cluster

if TYPE_CHECKING:
    from nvcre.controller.kube.client import Client

_EVEN_CORDONED = Target(include_cordoned=True)
"""Operators keep a node cordoned until it is signed off."""


async def read_cluster(client: "Client", named: Sequence[Report]) -> Cluster:
    """Returns the state of the cluster. What may not be read withholds the sign-off."""
    try:
        nodes, messages = await read_nodes(client)
        others, unread = await other_runs(client, named)
    except Forbidden as error:
        why = f"The sign-off cannot be checked against the cluster: {str(error).rstrip('.')}."
        remedy = "Ask for this permission, or merge results files without the cluster's flags."
        return Cluster(None, unread=[f"{why} {remedy}"])
    return replace(cluster_of(nodes, named, messages), others=others, unread=unread)


async def read_nodes(client: "Client") -> tuple[list[Node], dict[str, str]]:
    """Returns the Nodes, and by name the message of each Node's mark."""
    nodes, messages = [], {}
    async for each in client.items(kinds.NODE):
        nodes.append(Node.of(each))
        messages[nodes[-1].name] = each["metadata"].get("annotations", {}).get(WHY, "")
    return await with_devices(client, nodes), messages


def is_marked(node: Node) -> bool:
    """Returns whether a Node's label says that a finding on the node is open."""
    return node.labels.get(RESULT) in ("failed", "suspect")


def cluster_of(
    nodes: Collection[Node], named: Sequence[Report], messages: Mapping[str, str] | None = None
) -> Cluster:
    """Returns what the Nodes say of these runs: whom their targets select, and who cannot work."""
    # A machine that has lost its GPUs may have lost the label that says so too.
    machines = [n for n in nodes if n.gpus.expected]
    # A refused run, and a merged report of format 1, cannot be merged and may have no manifest.
    every = sets.sections_of(named)
    whole = (run for run in every if run.nodes and (run.sign_off or not run.merged_from))
    specs = [CertificationSpec.stored(run.manifest["spec"]) for run in whole]
    own_targets = (spec.target.model_copy(update={"partners": None}) for spec in specs)
    targeted = {node.name for each in own_targets for node in targets.matching(each, machines)}
    expected = {key for spec in specs for key in named_taints(spec)}
    own = targeted.union(node.name for run in named for node in run.nodes)
    members = [node for node in nodes if node.name in own]
    families = sets.families([run for run in named if run.nodes])
    needs = [(_most_tested(f, "gpusPerNode"), _most_tested(f, "mlnxPerNode")) for f in families]
    # GPUs that come through DRA cannot be counted without the right to list ResourceSlices.
    counted = {node.product for node in members if node.gpus.allocation}
    home, unfit = sets.homes(families), {}
    for node in members:
        gpus_needed, nics = needs[home[node.name]] if node.name in home else (0, 0)
        is_counted = node.product in counted or (counted and not families[1:])
        if why := _unfit(node, expected, gpus_needed if is_counted else 0, nics):
            unfit[node.name] = why
    # The run that found the fault may have been deleted, and not every failed node is tainted.
    for node in filter(is_marked, members):
        if node.name not in unfit or unfit[node.name].reason == ExclusionReason.UNTOLERATED_TAINT:
            unfit[node.name] = _marked(node, (messages or {}).get(node.name))
    in_order = sorted(every, key=lambda run: run.start_time)
    seen = ((node, run) for run in in_order if not run.merged_from for node in run.nodes)
    tested = {
        node.name: run.gpu for node, run in seen if node.result != NodeState.UNTESTED or not run.set
    }
    for node in (node for node in members if node.product and tested.get(node.name)):
        if architecture_of(node.product) != architecture_of(tested[node.name]):
            message = (
                f"has {node.product} GPUs now, and was tested with {tested[node.name]}. Certify "
                "the node in a new run, and merge that run too."
            )
            unfit[node.name] = Exclusion(reason=ExclusionReason.OTHER_ARCHITECTURE, message=message)
    products = {node.name: node.product for node in members}
    return Cluster({node.name: node for node in nodes}, targeted, unfit, products=products)


def named_taints(spec: CertificationSpec) -> set[str]:
    """Returns the keys of the taints that a spec tolerates or selects by name."""
    keys = [each.key for each in spec.tolerations or ()]
    return {*filter(None, keys), *(each.key for each in spec.target.taint_selectors or ())}


def _most_tested(named: Sequence[Report], criterion: str) -> int:
    given = (each.criteria.get(criterion, "") for run in named for each in run.categories)
    return max((int(each[:9]) for each in given if each.isdecimal()), default=0)


def _marked(node: Node, why: str | None) -> Exclusion:
    found = f": {why.rstrip('.')}" if why else ""
    message = (
        f"is labelled {RESULT}={node.labels[RESULT]}{found}. `nvcre node {node.name}` says what "
        "would clear the node. To sign off the others, withdraw it with --without."
    )
    return Exclusion(reason=NodeReason.NOT_CLEARED, message=message)


def _unfit(
    node: Node, expected: Collection[str], needed_gpus: int, needed_nics: int
) -> Exclusion | None:
    """Returns why a node could not take work now, if it could not."""
    why = fitness.unavailable(node, _EVEN_CORDONED)
    if why and why.reason != ExclusionReason.GPUS_IN_USE:
        return why
    for taint in node.taints:
        is_evicting = taint["effect"] == "NoExecute" and taint["key"] not in expected
        if is_evicting or taints.is_going_away(taint) or taint["key"] == names.FAILED_TAINT:
            message = f"has the taint {taint['key']}:{taint['effect']}, so it takes no work"
            return Exclusion(reason=ExclusionReason.UNTOLERATED_TAINT, message=message)
    # A node that was partitioned after its test offers its GPUs under other names.
    offered = needed_gpus if gpus.shares_gpus(node) else node.gpus.usable
    if not node.has_gpus or offered < needed_gpus:
        message = f"offers {offered if node.has_gpus else 'no'} GPUs now, fewer than were tested"
        message += "; check its GPUs, its driver and its device plugin"
        return Exclusion(reason=ExclusionReason.INSUFFICIENT_GPUS, message=message)
    for resource, _ in node.capacity:
        healthy, installed = node.count(resource), node.installed(resource)
        if NIC_RESOURCE.search(resource) and healthy < min(installed, needed_nics):
            message = f"offers only {healthy} of its {installed} {resource} now; check its NICs"
            return Exclusion(reason=ExclusionReason.INSUFFICIENT_NICS, message=message)
    return None


async def other_runs(client: "Client", named: Sequence[Report]) -> tuple[list[Report], list[str]]:
    """Returns the other runs that failed or could clear a failure, and what could not be read."""
    try:
        every = [each async for each in client.items(kinds.CERTIFICATION, None)]
    except Forbidden:
        every = [each async for each in client.items(kinds.CERTIFICATION, client.namespace)]
    known = {(run.namespace, run.name, run.start_time) for run in named}
    known.update(
        (merged.namespace, run.name, run.start_time)
        for merged in named
        for run in (merged.sign_off.runs if merged.sign_off else ())
    )
    statuses = ((each, _status(each)) for each in every)
    began = [(s.start_time, s, each) for each, s in statuses if s and s.start_time]
    others: list[Report] = []
    unread, any_failed = [], False
    for start, status, each in sorted(began, key=lambda run: run[0]):
        namespace, name = each["metadata"]["namespace"], each["metadata"]["name"]
        has_failed = status.verdict == Verdict.FAILED or any(
            category.status == "Failed" for category in status.category_statuses or ()
        )
        may_clear = any_failed and status.verdict and status.category_statuses
        if (namespace, name, start) in known or not (has_failed or may_clear):
            continue
        any_failed, is_near = True, namespace == client.namespace
        shown = name if is_near else f"{namespace}/{name}"
        if report := await _read(client, each):
            # A run that is under way counts with what it has found so far.
            ended = {"completion_time": report.report_time, "verdict": Verdict.FAILED}
            change = {"name": shown} | ({} if status.verdict else ended)
            others += (own.model_copy(update=change) for own in report.sections)
        elif has_failed:
            why = f"The run {shown} failed and was left out, and its results cannot be read."
            end = status.completion_time
            if is_near and (end is None or end >= min(run.start_time for run in named)):
                unread.append(f"{why} Test its nodes again, and then delete it.")
            else:
                note(f"Warning: {why}")
    return others, unread


def _status(certification: Object) -> CertificationStatus | None:
    try:
        return CertificationStatus.model_validate(certification.get("status") or {})
    except ValidationError:  # Another controller wrote it.
        return None


async def _read(client: "Client", certification: Object) -> Report | None:
    try:
        report = await runs.read_report(client, certification)
    except (ClusterError, Forbidden):
        return None
    return report if report.nodes else None
