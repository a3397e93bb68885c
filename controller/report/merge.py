"""Several runs as one: what stands for each node in each test, which is the sign-off list."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from statistics import median

from nvcre.api.base import Object
from nvcre.api.documents import DocumentError
from nvcre.api.quantities import seconds
from nvcre.api.reasons import NodeReason
from nvcre.api.report import Category, FailedGroup, Node, Report, Run, SignOff, Speed
from nvcre.api.status import FabricFault, NodeState, Verdict
from nvcre.api.text import count, hostlist
from nvcre.controller.model.machines import Machine
from nvcre.controller.report import build, format1, parts, provenance
from nvcre.controller.report.categories import standing
from nvcre.controller.report.evidence import crossed_by
from nvcre.controller.report.history import History, NodeHistory, Outcome, key_of
from nvcre.controller.report.history import Test as Test
from nvcre.controller.results import blame, verdict

_SAID = ("result", "reason", "message", "category")


@dataclass(frozen=True)
class Terms:
    """What a sign-off is held against, besides its own runs."""

    now: datetime | None = None
    machines: Mapping[str, Machine] | None = None
    """The cluster's, by name. None if there is no cluster to ask."""
    others: Sequence[Report] = ()
    """Runs that are no part of it. What they found is pointed out."""
    max_age: str | None = None
    """Such as `30d` or `12h`."""
    expected_nodes: int | None = None
    withdrawn: Set[str] = frozenset()

    @property
    def oldest(self) -> datetime:
        """A pass from before this does not count."""
        now = self.now or datetime.now(UTC)
        age = min(_seconds(self.max_age), now.timestamp()) if self.max_age else now.timestamp()
        return now - timedelta(seconds=age)


_NO_TERMS = Terms()


def merge(reports: Sequence[Report], terms: Terms = _NO_TERMS) -> Report:
    for report in reports:
        _check(report, reports[0])
    runs = _in_order(reports)
    history = _history(runs, terms)
    if strangers := terms.withdrawn - history.topology.keys():
        raise DocumentError(f"{hostlist(strangers, 80)} cannot be withdrawn: no run has it")
    if not history.nodes:
        raise DocumentError("every node is withdrawn, so there is nothing to sign off")

    by_node = {name: history.nodes[name].standing() for name in sorted(history.nodes)}
    rows: dict[Test, list[Outcome]] = {test: [] for test in history.tests}
    for tests in by_node.values():
        for test, outcomes in tests.items():
            rows[test].append(_worst(outcomes))
    rows = {test: outcomes for test, outcomes in rows.items() if outcomes}
    labels = dict(zip(rows, build.labels([history.tests[t].variant for t in rows]), strict=True))
    standing_now = [each for node in history.nodes.values() for each in node.open]
    nodes = [
        _node(history.nodes[name], list(map(_worst, tests.values())))
        for name, tests in by_node.items()
    ]
    short = _shortfall(len(nodes), terms.expected_nodes)
    joint = verdict.strongest(
        [Verdict.INCOMPLETE if short else Verdict.PASSED, *(o.verdict for o in standing_now)]
    )
    decided = build.about_nodes(nodes) | {
        "verdict": joint,
        "merged_from": [run.name for run in runs],
        "sign_off": _sign_off(runs, history, labels, terms, short),
    }
    bases = {test: provenance.basis(history, test, outcomes) for test, outcomes in rows.items()}
    if len(runs) == 1 and (joint, decided["counts"]) == (runs[0].verdict, runs[0].counts):
        kept = [c.model_copy(update={"basis": bases[key_of(c)]}) for c in reports[0].categories]
        return runs[0].model_copy(update=decided | {"categories": kept})

    categories = [
        _category(history.tests[test], outcomes, labels[test]).model_copy(
            update={"basis": bases[test]}
        )
        for test, outcomes in rows.items()
    ]
    reference = reference_of(runs)
    statements = [note for run in runs for note in run.statements or ()]
    statements += (f"{run.name}: {run.notice}" for run in runs if run.notice)
    return Report(
        schema_version=1,
        name=" + ".join(run.name for run in runs),
        namespace=runs[0].namespace,
        result="FAILED" if joint == Verdict.REFUSED else joint.upper(),
        notice="",
        platform=runs[0].platform,
        gpu=runs[0].gpu,
        fabric=runs[0].fabric,
        start_time=runs[0].start_time,
        completion_time=runs[-1].completion_time,
        report_time=terms.now or max(run.report_time for run in runs),
        nvcre_version=runs[-1].nvcre_version,
        total_nodes=len(nodes),
        fabric_faults=_standing_faults(standing_now),
        notes=[
            *provenance.doubts(history),
            *dict.fromkeys(statements),
            *(provenance.limits(categories, len(nodes)) if joint == Verdict.PASSED else ()),
            *build.notes(categories, joint),
            *parts.warnings(nodes),
        ],
        categories=categories,
        rack_key=next((run.rack_key for run in runs if run.rack_key), None),
        manifest=provenance.manifest(reference, runs, list(rows)),
        **decided,
    )


def reference_of(runs: Sequence[Report]) -> Report:
    """The run that says what a node must pass: that of the most nodes, then of the most tests."""
    return max(runs, key=lambda run: (len(run.nodes), len(run.categories)))


def _in_order(reports: Iterable[Report]) -> list[Report]:
    """By their ends: a run that waited for another's nodes may have begun first."""
    runs = map(format1.without_false_passes, reports)
    return sorted(runs, key=lambda run: (run.completion_time or run.start_time, run.start_time))


def _history(runs: Sequence[Report], terms: Terms) -> History:
    history, now = History(runs, terms.withdrawn), terms.now or datetime.now(UTC)
    history.require(reference_of(runs))
    if terms.machines is not None:
        history.hold_against(terms.machines, now)
    if terms.max_age:
        for node in history.nodes.values():
            node.expire(terms.oldest, terms.max_age)
    return history


def _seconds(age: str) -> float:
    """A Go duration, which may begin with days."""
    days, rest = re.fullmatch(r"(?:([0-9]{1,9})d)?(.*)", age, re.S).groups()  # type: ignore[union-attr]
    return int(days or 0) * 86400 + (seconds(rest) if rest or not days else 0)


def _shortfall(found: int, expected: int | None) -> list[str]:
    if not expected or found >= expected:
        return []
    return [f"The runs have {count(found, 'node')}, and {expected} are expected."]


def _sign_off(
    runs: Sequence[Report],
    history: History,
    labels: Mapping[Test, str],
    terms: Terms,
    warnings: Sequence[str],
) -> SignOff:
    fleet = runs[0].platform, runs[0].gpu
    others = [r for r in terms.others if r.verdict and r.nodes and (r.platform, r.gpu) == fleet]
    left_off = []
    if others:
        whole = _history(_in_order([*runs, *others]), terms)
        left_off = provenance.left_off(whole, [run.name for run in others], history.nodes.keys())
    return SignOff(
        runs=[
            Run(**run.model_dump(include=Run.model_fields.keys() - {"nodes"}), nodes=len(run.nodes))
            for run in runs
        ],
        cluster_checked_at=None if terms.machines is None else terms.now,
        max_age=terms.max_age,
        expected_nodes=terms.expected_nodes,
        withdrawn=sorted(terms.withdrawn),
        findings=provenance.findings(history, labels),
        warnings=[*warnings, *left_off],
    )


def _check(report: Report, first: Report) -> None:
    if report.merged_from:
        raise DocumentError(f"{report.name} is merged already; give the reports of its runs")
    if report.verdict is None:
        raise DocumentError(f"{report.name} has not ended; add --watch to wait for it")
    if not (report.nodes and report.categories):
        raise DocumentError(f"{report.name} has no results for nodes to merge; leave it out")
    if (report.platform, report.gpu) != (first.platform, first.gpu):
        fleets = (f"{each.name} is of {each.gpu} on {each.platform}" for each in (first, report))
        raise DocumentError(f"{', and '.join(fleets)}; merge the runs of one fleet")


def _worst(outcomes: Iterable[Outcome]) -> Outcome:
    """Among equals, that of the latest run, and in it of the first category."""
    return min(
        outcomes,
        key=lambda o: (blame.rank(o.result), -o.report.start_time.timestamp(), o.position),
    )


def _standing_faults(outcomes: Iterable[Outcome]) -> list[FabricFault]:
    behind, runs = defaultdict(set), {}
    for each in outcomes:
        if each.result.reason == NodeReason.FABRIC_FAULT:
            behind[id(each.report), each.demand.across or ""].add(each.node.name)
            runs[id(each.report)] = each.report
    faults = {
        fault.identity: fault
        for run in sorted(runs.values(), key=lambda run: run.start_time)
        for fault in run.fabric_faults
        if not behind[id(run), crossed_by(fault)].isdisjoint(fault.nodes)
    }
    return list(faults.values())


def _node(history: NodeHistory, outcomes: Collection[Outcome]) -> Node:
    worst, now = _worst(outcomes), history.node
    measured: dict[str, Object] = {"metrics": {}, "devices": {}, "parts": {}}
    # What a finding rests on is shown in place of a later pass that did not cover it.
    for each in sorted(filter(_is_measured, outcomes), key=lambda each: not each.proof):
        for field, by_category in measured.items():
            if found := (getattr(each.node, field) or {}).get(each.category.name):
                by_category[each.category.name] = found
    change: Object = {field: found or None for field, found in measured.items()}
    change |= {"run": worst.report.name, "metrics": measured["metrics"]}
    change |= {"system_uuid": now.system_uuid, "provider_id": now.provider_id}
    change |= {key: getattr(now, key) for key in ("product", "driver", "versions")}
    change["topology"] = worst.node.topology | now.topology
    # A pass keeps its remark, such as that it was slow.
    if not (worst.proof and worst.node.result == NodeState.PASSED):
        change |= {key: getattr(worst.result, key) for key in _SAID}
    return worst.node.model_copy(update=change)


def _is_measured(outcome: Outcome) -> bool:
    """Whether its figures are of the machine that has the name now."""
    return outcome.result.reason != NodeReason.NODE_REPLACED


def _category(first: Category, outcomes: Sequence[Outcome], label: str) -> Category:
    sources = list({id(each.category): each.category for each in outcomes}.values())
    speed = _speed(outcomes)
    tested = sum(each.result.result != NodeState.UNTESTED for each in outcomes)
    failed = any(each.verdict == Verdict.FAILED for each in outcomes)
    causes = (
        o.category.common_cause for o in outcomes if o.result.reason == NodeReason.COMMON_CAUSE
    )
    versions = defaultdict(set)
    for source in sources:
        for program, seen in source.versions.items():
            versions[program].update(seen)
    return Category(
        domain=first.domain,
        variant=first.variant,
        label=label,
        status="Failed" if failed else "Succeeded" if tested else "Pending",
        test_scale=first.test_scale,
        nodes_per_job=first.nodes_per_job,
        min_nodes=first.min_nodes,
        rounds=sum(source.rounds for source in sources),
        metrics={speed.metric: speed.median} if speed else {},
        figures=first.figures,
        speed=speed,
        network_speed=next((each.network_speed for each in sources if each.network_speed), None),
        speed_judged=speed and all(each.speed_judged for each in sources if each.speed),
        unjudged=next((each.unjudged for each in sources if each.unjudged), None),
        unused=sorted({what for each in sources for what in each.unused or ()}) or None,
        transport=sorted({name for each in sources for name in each.transport or ()}) or None,
        common_cause=next(filter(None, causes), None),
        tested=tested,
        criteria=first.criteria,
        settings=first.settings,
        versions={program: sorted(seen) for program, seen in versions.items()},
        images={image: digest for source in sources for image, digest in source.images.items()},
        failed_groups=_standing_groups(sources, outcomes) or None,
        **standing([each.result for each in outcomes]),
    )


def _speed(outcomes: Sequence[Outcome]) -> Speed | None:
    """Over the nodes, each with the speed of its latest group."""
    speed = next((each.category.speed for each in outcomes if each.category.speed), None)
    found = (_own_speed(each, speed.metric) for each in outcomes if speed and _is_measured(each))
    values = [value for value in found if value is not None]
    if not (speed and values):
        return None
    figures = {"median": median(values), "worst": speed.scale.worst(values)}
    return speed.model_copy(update=figures | {"by_stage": {"nodes": values}, "curves": {}})


def _own_speed(outcome: Outcome, metric: str) -> float | None:
    """A node's own record has one figure for a category that a run lists twice."""
    groups = [group for group in outcome.proof.groups if not group.probe] if outcome.proof else []
    figures = groups[-1].metrics if groups else outcome.node.metrics.get(outcome.category.name, {})
    return figures.get(metric)


def _standing_groups(sources: Sequence[Category], outcomes: Sequence[Outcome]) -> list[FailedGroup]:
    uncleared = {(id(each.category), each.node.name) for each in outcomes if not each.proof}
    return [
        group
        for source in sources
        for group in source.failed_groups or []
        if any((id(source), name) in uncleared for name in group.nodes)
    ]
