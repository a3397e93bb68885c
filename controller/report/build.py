"""Makes the report of a Certification from its status and its ledger."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from nvcre.api.base import Object
from nvcre.api.certification import CertificationSpec
from nvcre.api.conditions import CHECKS, ConditionType, is_finished
from nvcre.api.report import Category, FailedNode, Node, Report
from nvcre.api.status import CategoryStatus, CertificationStatus, FabricFault, NodeState, Verdict
from nvcre.api.text import listing
from nvcre.controller.model.records import Ledger, Plan
from nvcre.controller.report import format1, parts, privacy
from nvcre.controller.report.categories import Source, describe
from nvcre.controller.report.evidence import Proceedings
from nvcre.controller.results import blame
from nvcre.controller.rounds import fitness

_RECORDS_GONE = "Its ConfigMaps are missing, so there are no results for each node."
_NOT_OURS = "Another controller ended it, so nvcre has no verdict; read its status with kubectl."


def build(
    certification: Object, ledger: Ledger | None, logs: Mapping[str, str], now: datetime
) -> Report:
    """`logs` is by the name of their ConfigMaps. A refused run has no ledger."""
    metadata = certification["metadata"]
    status = CertificationStatus.model_validate(certification.get("status") or {})
    phase, reported = status.phase, status.category_statuses or []
    failed = phase is not None and phase.type == ConditionType.FAILED
    fields: dict[str, Any] = {
        "schema_version": 1,
        "name": metadata["name"],
        "namespace": metadata["namespace"],
        "verdict": status.verdict,
        "result": "FAILED" if failed else (status.verdict or "Running").upper(),
        "reason": status.reason or "",
        "message": phase.message if phase else "No controller has looked at it yet.",
        "failure_reason": phase.message if phase and failed else None,
        "platform": status.platform or "",
        "gpu": status.gpu or "",
        "start_time": status.start_time or metadata["creationTimestamp"],
        "completion_time": status.completion_time,
        "report_time": now.replace(microsecond=0),
        "checks": [condition for condition in status.conditions if condition.type in CHECKS],
        "manifest": manifest_of(certification, privacy.withhold(certification["spec"])),
    }
    if ledger and reported and ledger.is_whole([each.rounds or 0 for each in reported]):
        fields |= _results(CertificationSpec.stored(certification["spec"]), status, ledger, logs)
    elif is_finished(certification) and not status.verdict:
        fields |= {"notes": [_NOT_OURS]}
    elif reported:
        fields |= {"notes": [_RECORDS_GONE], "counts": status.nodes or {}}
    return Report(**fields)


def manifest_of(certification: Object, spec: Object) -> Object:
    metadata = {key: certification["metadata"][key] for key in ("name", "namespace")}
    kind = {key: certification[key] for key in ("apiVersion", "kind")}
    return kind | {"metadata": metadata, "spec": spec}


def about_nodes(nodes: Sequence[Node]) -> dict[str, Any]:
    """The fields of a report that follow from its nodes."""
    failed = [node for node in nodes if node.result == NodeState.FAILED]
    return {
        "nodes": list(nodes),
        "counts": blame.tally(nodes),
        "parts": parts.faulty(nodes) if any(node.parts for node in nodes) else None,
        "failed_nodes": [node.name for node in failed],
        "failed_node_details": [
            FailedNode(name=node.name, reason=node.reason, message=node.message) for node in failed
        ],
    }


def labels(variants: Sequence[str]) -> list[str]:
    seen: Counter[str] = Counter()
    numbered = []
    for variant in variants:
        seen[variant] += 1
        numbered.append(variant + (f" [{seen[variant]}]" if seen[variant] > 1 else ""))
    return numbered


def _results(
    spec: CertificationSpec, status: CertificationStatus, ledger: Ledger, logs: Mapping[str, str]
) -> dict[str, Any]:
    plan, is_format1 = ledger.plan, format1.wrote(status, ledger)
    stored, results = (ledger.assessments, ledger.results) if status.verdict else ({}, [])
    assessments, categories = [], []
    for index, reported in enumerate(status.category_statuses or []):
        if is_format1:
            assessments.append(format1.assessment(ledger, index, reported))
        else:
            assessments.append(stored.get(index) or blame.assess(ledger, index))
        source = Source(ledger, index, spec.options_for(index), assessments[index], is_format1)
        category = describe(source, status, logs)
        categories.append(format1.with_doubts(category, source) if is_format1 else category)
    names = labels([category.variant for category in categories])
    categories = [c.model_copy(update={"label": n}) for c, n in zip(categories, names, strict=True)]
    versions = {} if is_format1 else _versions(ledger)
    nodes = [
        Node(
            **dict(result),
            provider_id=planned.provider_id or None,
            system_uuid=planned.system_uuid or None,
            product=planned.product or None,
            driver=planned.driver or None,
            versions=versions.get(planned.name) or None,
            topology=planned.topology,
        )
        for planned, result in zip(plan.nodes, results or blame.overall(assessments), strict=True)
    ]
    faults = {f.identity: f for each in reversed(assessments) for f in each.fabric_faults}
    excluded = {name: why for c in plan.categories for name, why in c.excluded.items()}
    unusable = [name for name in excluded if all(name in c.excluded for c in plan.categories)]
    return about_nodes(nodes) | {
        "notice": None if is_format1 else status.notice or "",
        "fabric": plan.fabric,
        "nvcre_version": plan.nvcre_version,
        "total_nodes": len(nodes) - len(unusable),
        "excluded_nodes": sorted(excluded) or None,
        "exclusion_reason": fitness.describe(excluded) or None,
        "fabric_faults": list(faults.values()),
        "rack_key": _rack_key(plan, list(faults.values())),
        "categories": categories,
        "notes": [*plan.statements, *notes(categories, status.verdict), *parts.warnings(nodes)],
        "statements": plan.statements or None,
    }


def proceedings(
    spec: CertificationSpec, statuses: list[CategoryStatus], ledger: Ledger
) -> Proceedings:
    """Of a run whose assessments are stored, and that is about to get its verdict."""
    status = CertificationStatus(category_statuses=statuses)
    assessed = sorted(ledger.assessments.items())
    sources = (Source(ledger, index, spec.options_for(index), each) for index, each in assessed)
    faults = {f.identity: f for _, each in reversed(assessed) for f in each.fabric_faults}
    return Proceedings([describe(source, status, {}) for source in sources], list(faults.values()))


def _versions(ledger: Ledger) -> dict[str, dict[str, str]]:
    """By node. The output of a group names the driver of one host at most."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for group in (group for batch in ledger.batches.values() for group in batch.groups):
        told = group.result.versions if group.result else {}
        shared = {key: told[key] for key in told if key != "driver" or not group.nodes[1:]}
        for name in group.nodes:
            found[name].update(shared)
    return found


def notes(categories: Sequence[Category], verdict: Verdict | None) -> list[str]:
    """A pass must not be read as more than it is."""
    found = list(dict.fromkeys(category.hint for category in categories if category.hint))
    unjudged, unused = defaultdict(list), defaultdict(list)
    for category in categories:
        has_threshold = any(key.startswith("thresholds.") for key in category.criteria)
        if category.speed and not (has_threshold or category.speed_judged):
            unjudged[category.unjudged].append(category.label)
        for hardware in category.unused or ():
            unused[hardware].append(category.label)
    for why, labels in unjudged.items():
        where = listing(labels, 3)
        if why and verdict:
            found.append(f"Speed was not judged in {where}: {why.rstrip('.')}.")
        elif verdict in (Verdict.PASSED, Verdict.INCOMPLETE):
            found.append(
                f"No threshold is set for {where}: a fleet that is evenly slow would pass."
            )
    return found + [f"Not used by {listing(where, 3)}: {what}." for what, where in unused.items()]


def _rack_key(plan: Plan, faults: Sequence[FabricFault]) -> str | None:
    keys = [fault.key for fault in faults]
    keys += [key for c in plan.categories for key in (c.recipe.rack_key, *c.topology_keys)]
    return next((key for key in keys if any(key in node.topology for node in plan.nodes)), None)
