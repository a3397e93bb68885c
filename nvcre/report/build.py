"""Makes the report of a run from its plan and its ledger."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from nvcre.api import privacy
from nvcre.api.base import Object
from nvcre.api.conditions import CHECKS, ConditionType, Reason, is_finished
from nvcre.api.records import Assessment, Ledger, Owner, Plan, describe_exclusions
from nvcre.api.report import CategoryReport, FailedNode, Node, NotChecked, Report
from nvcre.api.status import CertificationStatus, FabricFault, NodeState, Verdict
from nvcre.checks import check_of
from nvcre.engine import node_results, partners, verdict
from nvcre.engine.run import Course
from nvcre.report import not_checked, old_formats, parts, sets
from nvcre.report.categories import CategoryRecords, describe
from nvcre.report.masking import masked

_RECORDS_GONE = "The run's ConfigMaps are missing, so there are no results for each node."
_NOT_OURS = "Another controller ended it, so nvcre has no verdict. Read its status with kubectl."


def build(ledger: Ledger, logs: Mapping[str, str], now: datetime) -> Report:
    """Returns the report of a ledger that has a status. `logs` is keyed by ConfigMap name."""
    assert ledger.status
    head = _head(ledger.plan.manifest, ledger.status, ledger.plan.admitted_at, now)
    if ledger.sets:
        sections = [_of_set(ledger, own, ledger.status, logs, now) for own in ledger.sets]
        if not sections[1:]:
            return sections[0].model_copy(update={"set": None})
        whole = Report(**head | about_sets(sections), notice=ledger.status.notice or "")
        return masked(whole, ledger.plan.withheld())
    report = masked(Report(**head, **_results(ledger, ledger.status, logs)), ledger.plan.withheld())
    if not any(node.parts for node in report.nodes):
        return report
    devices = parts.faulty(old_formats.with_findings(report).categories)
    return report.model_copy(update={"parts": devices})


def of_certification(
    certification: Object, ledger: Ledger | None, logs: Mapping[str, str], now: datetime
) -> Report:
    """Returns the report of a Certification on a cluster. A refused run has no ledger."""
    status = CertificationStatus.model_validate(certification.get("status") or {})
    manifest = Owner.of(certification).manifest(certification["spec"])
    reported = status.category_statuses or []
    if ledger and reported and ledger.is_whole([each.rounds or 0 for each in reported]):
        plan = ledger.plan.model_copy(update={"manifest": manifest})
        return build(replace(ledger, plan=plan, status=status), logs, now)
    fields = _head(manifest, status, certification["metadata"]["creationTimestamp"], now)
    if is_finished(certification) and not status.verdict:
        fields |= {"notes": [_NOT_OURS]}
    elif reported:
        fields |= {"notes": [_RECORDS_GONE], "counts": status.nodes or {}}
    return masked(Report(**fields), privacy.in_spec(certification["spec"]))


def _of_set(
    whole: Ledger, own: Ledger, status: CertificationStatus, logs: Mapping[str, str], now: datetime
) -> Report:
    """Returns the report on one set of a mixed fleet, as if it had run by itself."""
    place, names = own.plan.place, [node.name for node in own.plan.nodes]
    assert place
    change = {
        "gpu": own.plan.architecture,
        "category_statuses": [c for c in status.category_statuses or () if c.set == place.name],
        "kept_out": [each for each in status.kept_out or () if each.part.node in names] or None,
    }
    status = status.model_copy(update=change)
    reported = next((each for each in status.sets or () if each.name == place.name), None)
    # A run that was abandoned has a verdict, and its sets have none.
    if whole.sets[1:] and reported and bool(reported.verdict) == bool(status.verdict):
        phase, at = verdict.Phase.of_set(reported), status.completion_time or now
        bare = status.model_copy(update={"conditions": []})
        status = verdict.with_phase(bare, phase, own.plan.checks, 1, at)
    report = build(replace(own, status=status, results=whole.results), logs, now)
    tested = sorted({*names} - {*own.plan.partners})
    skipped = [
        NotChecked(category=category, what="the whole test", why=why, nodes=tested)
        for category, why in place.skipped.items()
    ]
    gaps = [*skipped, *(report.not_checked or ())]
    return report.model_copy(
        update={"set": place.name, "spec_indexes": place.indexes, "not_checked": gaps}
    )


def about_sets(sections: Sequence[Report]) -> Object:
    """Returns the fields of a mixed fleet's report that follow from the reports on its sets."""
    nodes = sorted((node for own in sections for node in own.nodes), key=lambda node: node.name)
    return sets.joined(sections) | about_nodes(nodes)


def about_nodes(nodes: Sequence[Node]) -> Object:
    """Returns the fields of a report that follow from its nodes."""
    failed = [node for node in nodes if node.result == NodeState.FAILED]
    return {
        "nodes": list(nodes),
        "counts": node_results.tally(nodes),
        "failed_nodes": [node.name for node in failed],
        "failed_node_details": [
            FailedNode(name=node.name, reason=node.reason, message=node.message) for node in failed
        ],
    }


def labels(variants: Sequence[str]) -> list[str]:
    """Returns the variants, with ` [2]` and so on after each that is repeated."""
    seen: Counter[str] = Counter()
    numbered = []
    for variant in variants:
        seen[variant] += 1
        numbered.append(variant + (f" [{seen[variant]}]" if seen[variant] > 1 else ""))
    return numbered


def _head(
    manifest: Object, status: CertificationStatus, created: datetime, now: datetime
) -> Object:
    phase = status.phase
    failed = bool(
        phase and phase.type == ConditionType.FAILED and phase.reason != Reason.INCOMPLETE
    )
    kept_out = status.kept_out if status.verdict == Verdict.PASSED else None
    return {
        **manifest["metadata"],
        "schema_version": 1,
        "verdict": status.verdict,
        "result": "FAILED" if failed else (status.verdict or "Running").upper(),
        "reason": status.reason or "",
        "message": phase.message if phase else "No controller has seen the run yet.",
        "failure_reason": phase.message if phase and failed else None,
        "platform": status.platform or "",
        "gpu": status.gpu or "",
        "start_time": status.start_time or created,
        "completion_time": status.completion_time,
        "report_time": now.replace(microsecond=0),
        "checks": [condition for condition in status.conditions if condition.type in CHECKS],
        "manifest": manifest,
        "kept_out": status.kept_out,
        "uncleared": sorted({each.part.node for each in kept_out or ()}) or None,
    }


def _assessments(ledger: Ledger, status: CertificationStatus) -> list[Assessment]:
    """Returns each category's assessment. A finished run keeps those that it stored."""
    if old_formats.is_format1(status, ledger):
        reported = enumerate(status.category_statuses or [])
        return [old_formats.format1_assessment(ledger, *each) for each in reported]
    if status.verdict and len(ledger.assessments) == len(ledger.plan.categories):
        return [each for _, each in sorted(ledger.assessments.items())]
    return Course(ledger).every()


def _lost_partners(ledger: Ledger, tests: Sequence[str]) -> list[str]:
    """Returns a note on each partner that the run lost, with the first test that lacked it."""
    notes: dict[str, str] = {}
    for index, test in enumerate(tests):
        for name, why in partners.lost(ledger.plan, ledger.absent(index)).items():
            notes.setdefault(name, f"Lost the partner {name} in {test}: {why.message.rstrip('.')}.")
    return list(notes.values())


def _results(ledger: Ledger, status: CertificationStatus, logs: Mapping[str, str]) -> Object:
    plan, is_format1 = ledger.plan, old_formats.is_format1(status, ledger)
    assessments = _assessments(ledger, status)
    names = labels([each.variant for each in status.category_statuses or []])
    records = [CategoryRecords(ledger, at, each, is_format1) for at, each in enumerate(assessments)]
    categories = [describe(each, names[each.index], status, logs) for each in records]
    notes, gaps, read = hints(categories), {}, {}
    if any(each.findings is None for each in assessments):
        notes += old_formats.notes(categories, status.verdict)
    else:
        gaps = not_checked.of_run(categories, [each.groups for each in records], assessments)
        read = _hardware(ledger)
    versions = {} if is_format1 else _versions(ledger)
    results = (status.verdict and ledger.results) or node_results.overall(assessments)
    by_name = {each.name: each for each in results}
    nodes = [
        Node(
            **dict(result),
            provider_id=planned.provider_id or None,
            system_uuid=planned.system_uuid or None,
            product=planned.product or None,
            driver=planned.driver or None,
            versions=versions.get(planned.name) or None,
            topology=planned.topology,
            labels=planned.labels,
            **read.get(planned.name, {}),
        )
        for planned in plan.nodes
        if (result := by_name.get(planned.name))
    ]
    faults = parts.distinct(fault for each in reversed(assessments) for fault in each.fabric_faults)
    excluded = {name: why for c in plan.categories for name, why in c.excluded.items()}
    excluded = {name: why for name, why in excluded.items() if name not in plan.partners}
    unusable = [name for name in excluded if all(name in c.excluded for c in plan.categories)]
    return about_nodes(nodes) | {
        "notice": None if is_format1 else status.notice or "",
        "fabric": plan.fabric,
        "partners": [node for node in plan.nodes if node.name in plan.partners] or None,
        "nvcre_version": plan.nvcre_version,
        "total_nodes": len(nodes) - len(unusable),
        "excluded_nodes": sorted(excluded) or None,
        "exclusion_reason": describe_exclusions(excluded) or None,
        "fabric_faults": faults,
        "rack_key": _rack_key(plan, faults),
        "categories": categories,
        "notes": [*plan.statements, *_lost_partners(ledger, names), *notes, *parts.warnings(nodes)],
        "statements": plan.statements or None,
        **gaps,
    }


def _versions(ledger: Ledger) -> dict[str, dict[str, str]]:
    """Returns each node's versions. A group reports one driver, so only a lone node gets it."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for group in (group for batch in ledger.batches.values() for group in batch.groups):
        versions = dict(group.result.versions) if group.result else {}
        if len(group.nodes) > 1:
            versions.pop("driver", None)
        for name in group.nodes:
            found[name].update(versions)
    return found


def _hardware(ledger: Ledger) -> dict[str, Object]:
    """Returns what the tests read of each machine: its identity, and the port of each rail."""
    found: dict[str, Object] = defaultdict(dict)
    for batch in ledger.batches.values():
        per_rail = check_of(ledger.plan.categories[batch.category].recipe).per_rail
        for group, result in ((each, each.result) for each in batch.groups if each.result):
            if result.machine and not group.nodes[1:]:
                found[group.nodes[0]]["machine"] = result.machine
            for rank, name in enumerate(group.nodes if per_rail else ()):
                ports = dict(enumerate(found[name].get("rail_ports", ())))
                nics = (each for each in result.parts or () if each.kind == "nic" and each.id)
                if ports := ports | {each.index: each.id for each in nics if each.rank == rank}:
                    found[name]["rail_ports"] = [ports.get(n, "") for n in range(max(ports) + 1)]
    return found


def hints(categories: Sequence[CategoryReport]) -> list[str]:
    return list(dict.fromkeys(category.hint for category in categories if category.hint))


def _rack_key(plan: Plan, faults: Sequence[FabricFault]) -> str | None:
    keys = [fault.key for fault in faults]
    keys += [key for c in plan.categories for key in (c.recipe.rack_key, *c.topology_keys)]
    return next((key for key in keys if any(key in node.topology for node in plan.nodes)), None)
