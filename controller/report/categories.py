"""One category's part of the report."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median

from nvcre.api.base import Object
from nvcre.api.metrics import METRICS, Figure
from nvcre.api.options import Options
from nvcre.api.parts import Part, totals
from nvcre.api.quantities import size_in_bytes
from nvcre.api.reasons import CategoryReason, NodeReason
from nvcre.api.report import Category, FailedGroup, FailureLog, Limit, PassedGroup, Problem, Speed
from nvcre.api.result import Outcome, Result
from nvcre.api.status import CertificationStatus, NodeResult, NodeState
from nvcre.controller.isolation.outliers import speed
from nvcre.controller.model.records import Batch, Group, Ledger, PlannedCategory
from nvcre.controller.report import privacy
from nvcre.controller.report.compatible import Ran, display_keys
from nvcre.controller.results import blame, coverage
from nvcre.controller.results.blame import Assessment
from nvcre.controller.results.criteria import lower_bound
from nvcre.controller.rounds import groups

_HINT = "To find out which nodes of a failed group are at fault, set diagnoseOnFailure: true."


@dataclass(frozen=True)
class Source:
    ledger: Ledger
    index: int
    options: Options
    assessment: Assessment
    is_format1: bool = False

    @property
    def planned(self) -> PlannedCategory:
        return self.ledger.plan.categories[self.index]

    @cached_property
    def accused(self) -> set[str]:
        return {*self.assessment.named(NodeState.FAILED), *self.assessment.named(NodeState.SUSPECT)}

    @property
    def unexplained(self) -> bool:
        """The category failed, and there is nothing against any node."""
        return bool(self.assessment.failures) and not self.accused

    @cached_property
    def batches(self) -> list[Batch]:
        return [batch for batch in self.ledger.batches_of(self.index) if batch.groups]

    @cached_property
    def ran(self) -> list[Ran]:
        """Every group that has a result."""
        return [
            Ran(name, batch, group, result, self.assessment.outliers.get(name))
            for batch in self.batches
            for name, group in batch.named_groups().items()
            if (result := self._as_assessed(group))
        ]

    def _as_assessed(self, group: Group) -> Result | None:
        """A node may pass in its own pod, and have less than the other nodes."""
        result = group.result
        if not (result and result.parts) or result.verdict != Outcome.PASSED or group.nodes[1:]:
            return result
        node = self.assessment.nodes[group.nodes[0]]
        parts = (node.parts or {}).get(self.assessment.name, [])
        if (short := next((part for part in parts if part.expected), None)) is None:
            return result
        said = {"verdict": Outcome.FAILED, "reason": short.reason, "message": node.message}
        return result.model_copy(update=said | {"parts": parts})


def describe(source: Source, status: CertificationStatus, logs: Mapping[str, str]) -> Category:
    failed = [_failure(each, source, logs) for each in source.ran if not each.passed]
    return Category(
        **_progress(source, status),
        **_setup(source),
        **_findings(source),
        **_software(source),
        **display_keys(source.ledger, source.index, source.options, source.assessment, source.ran),
        failed_groups=failed or None,
        **({} if source.is_format1 else _passes(source)),
    )


def _passes(source: Source) -> Object:
    """What a later run is compared with, to tell whether it covers this one's findings."""
    known = {*METRICS, *source.planned.recipe.expectation.metrics}
    passed = [
        PassedGroup(
            nodes=each.group.nodes,
            probe=each.batch.probe,
            metrics={key: value for key, value in each.result.metrics.items() if key in known}
            | totals(_of_one_node(each)),
            transport=each.result.transport,
            floor=_floor_of(each),
        )
        for each in source.ran
        if each.passed and (each.group.nodes[1:] or each.result.headline or each.result.parts)
    ]
    ends = [batch.closed_at for batch in source.batches if batch.closed_at]
    ended = max(ends).replace(microsecond=0) if ends else None
    return {"passed_groups": passed, "completion_time": ended}


def _of_one_node(ran: Ran) -> Sequence[Part]:
    return () if ran.group.nodes[1:] else ran.result.parts or ()


def _floor_of(ran: Ran) -> Limit | None:
    if (floor := ran.result.floor) is None:
        return None
    return Limit(kind=coverage.FLOOR, metric=floor.metric, value=floor.value, probe=ran.batch.probe)


def _held_to(ran: Ran, planned: PlannedCategory) -> Object:
    limits = [floor] if (floor := _floor_of(ran)) else []
    if ran.shortfall and (metric := ran.result.headline):
        gate = planned.max_below_median_percent or planned.rules.far
        limits.append(coverage.limit_below(metric, ran.shortfall.median, gate, ran.batch.probe))
    has = totals(_of_one_node(ran))
    for fact, total in totals(_of_one_node(ran), expected=True).items():
        if total > has.get(fact, 0):
            limits.append(Limit(kind=coverage.PEERS, metric=fact, value=total))
    return {"probe": ran.batch.probe, "transport": ran.result.transport, "limits": limits}


def _progress(source: Source, status: CertificationStatus) -> Object:
    reported = (status.category_statuses or [])[source.index]
    fields: Object = {
        "domain": reported.domain,
        "variant": reported.variant,
        "label": reported.variant,
        "status": reported.status,
        "jobs": sum(len(batch.groups) for batch in source.batches) or None,
        "rounds": len({batch.round for batch in source.batches}),
    }
    if reported.status == "Failed":
        fields["failure_reason"] = source.assessment.message or reported.reason
    elif reported.status == "InProgress":
        fields |= {"status": "Running", "status_detail": status.phase and status.phase.message}
    return fields


def _setup(source: Source) -> Object:
    planned = source.planned
    return {
        "test_scale": planned.scale,
        "nodes_per_job": planned.group_size,
        "min_nodes": groups.smallest_size(planned.recipe, 2 if planned.multi_node else 1) or 1,
        "env": [var.name for var in source.options.env or []] or None,
        "criteria": _criteria(source),
        "settings": _settings(source),
    }


def _findings(source: Source) -> Object:
    planned, assessment = source.planned, source.assessment
    causes = dict(assessment.failures if planned.rules.version >= 2 else ())
    searches = planned.diagnose_on_failure or planned.scale == "diagnose"
    suspects = [assessment.nodes[name] for name in assessment.named(NodeState.SUSPECT)]
    unexplained = (
        any(map(blame.shows_failure, suspects)) if planned.rules.version >= 2 else suspects
    )
    could_search = planned.recipe.launch == "mpi" and planned.multi_node and not searches
    return {
        "transport": _transports(source.ran),
        "hint": _HINT if could_search and unexplained else None,
        "metrics": assessment.metrics,
        "figures": _figures(source) or None,
        **_speeds(source),
        "unused": sorted({each.result.unused or "" for each in source.ran} - {""}) or None,
        "common_cause": causes.get(CategoryReason.CLUSTER_WIDE_FAILURE),
        "tested": len({name for each in source.ran for name in each.group.nodes}),
        **standing(assessment.nodes.values()),
    }


def _figures(source: Source) -> list[Figure]:
    return [
        Figure(name=key, unit=metric.unit, better=metric.better, per=metric.part)
        for key, metric in source.planned.recipe.expectation.metrics.items()
        if metric.part
    ]


def _software(source: Source) -> Object:
    versions = defaultdict(set)
    for each in source.ran:
        for program, version in each.result.versions.items():
            versions[program].add(version)
    images = dict.fromkeys(source.planned.recipe.images, "")
    for batch in source.batches:
        images |= batch.images
    return {"versions": {name: sorted(found) for name, found in versions.items()}, "images": images}


def standing(results: Collection[NodeResult]) -> Object:
    """The fields of a category that repeat its nodes' results."""
    said = {
        r.name: (r.result, r.reason, r.message) for r in results if r.result != NodeState.PASSED
    }
    return {"passed": len(results) - len(said), "problems": grouped(said)}


def grouped(said: Mapping[str, tuple[NodeState, str, str]]) -> list[Problem]:
    """From each node's result, reason and message."""
    alike = defaultdict(list)
    for name in sorted(said):
        alike[said[name]].append(name)
    return [
        Problem(nodes=nodes, result=result, reason=reason, message=message)
        for (result, reason, message), nodes in alike.items()
    ]


def _failure(ran: Ran, source: Source, logs: Mapping[str, str]) -> FailedGroup:
    group, result, recipe = ran.group, ran.result, source.planned.recipe
    outlier = ran.shortfall if result.verdict == Outcome.PASSED else None
    tail = logs.get(group.log or "")
    return FailedGroup(
        name=ran.name,
        node_count=len(group.nodes),
        nodes=group.nodes,
        reason=NodeReason.BELOW_MEDIAN if outlier else result.reason,
        message=outlier.message if outlier else blame.sentence(result),
        stage=ran.batch.stage,
        start_time=group.started_at,
        completion_time=group.ended_at,
        command=privacy.command(
            recipe.probe if ran.batch.probe else recipe.process,
            {var.name for var in source.options.env or []},
        ),
        curve=result.curve,
        failure_log=FailureLog(node_name=group.nodes[0], reason=result.reason, tail=tail)
        if tail
        else None,
        **({} if source.is_format1 else _held_to(ran, source.planned)),
    )


def _transports(ran: Sequence[Ran]) -> list[str] | None:
    return sorted({each.result.transport or "" for each in ran} - {""}) or None


def _speeds(source: Source) -> Object:
    rules, assessment = source.planned.rules, source.assessment
    measured = [each for each in source.ran if speed(each.group, rules) is not None]
    if not (measured and (metric := measured[0].result.headline)) or (
        metric.key not in assessment.metrics
    ):
        return {}
    # A probe runs another algorithm, so a sound one is no rival for the worst.
    probes = [each for each in measured if each.batch.probe]
    counted = [each for each in measured if not each.batch.probe] or probes
    rivals = counted + [each for each in probes if not each.passed]
    if rules.version < 2:
        return {"speed": _speed(source, measured, counted, rivals)}
    fields = {"speed_judged": assessment.speed_judged, "unjudged": assessment.unjudged}
    if counted is not probes and probes and _transports(probes) != _transports(counted):
        network = _speed(source, probes, probes, probes)
        return fields | {
            "speed": _speed(source, counted, counted, counted),
            "network_speed": network,
        }
    return fields | {"speed": _speed(source, measured, counted, rivals)}


def _speed(
    source: Source, shown: Sequence[Ran], counted: Sequence[Ran], rivals: Sequence[Ran]
) -> Speed:
    """The median is of the groups `counted`, and the worst of the `rivals`."""
    metric = counted[0].result.headline
    assert metric is not None
    key, is_current = metric.key, source.planned.rules.version >= 2
    worst = min(rivals, key=lambda each: metric.merit(each.result.metrics[key]))
    by_stage = defaultdict(list)
    for each in shown:
        by_stage[each.batch.stage].append(each.result.metrics[key])
    curves = {"median": _median_curve(counted), "slowest": worst.result.curve}
    middle = round(median(each.result.metrics[key] for each in counted), 4)
    return Speed(
        metric=key,
        unit=metric.unit,
        better="lower" if metric.better == "lower" else None,
        median=source.assessment.metrics[key] if source.planned.recipe.traits.in_pairs else middle,
        worst=worst.result.metrics[key],
        by_stage=by_stage,
        curves={name: points for name, points in curves.items() if points},
        transport=_transports(counted) if is_current else None,
        **_floor(source, key, counted),
    )


def _floor(source: Source, key: str, ran: Sequence[Ran]) -> Object:
    """Groups of other sizes have other floors, so it is that of the slowest."""
    slowest = min(ran, key=lambda each: each.result.metrics[key])
    if floor := slowest.result.floor:
        return {"floor": floor.value, "ceiling": floor.ceiling, "basis": floor.basis}
    held_to_none = slowest.batch.probe and source.planned.rules.version >= 2
    plain = lower_bound(source.planned.recipe.expectation.thresholds.get(key, ""))
    return {} if held_to_none else {"floor": plain}


def _median_curve(ran: Sequence[Ran]) -> list[tuple[int, float]]:
    by_size = defaultdict(list)
    for each in ran:
        for size, bandwidth in each.result.curve:
            by_size[size].append(bandwidth)
    return [(size, round(median(by_size[size]), 3)) for size in sorted(by_size)]


def _criteria(source: Source) -> dict[str, str]:
    planned, recipe, options = source.planned, source.planned.recipe, source.options
    sweeps, is_burn_in = recipe.traits.sweeps, recipe.expectation.tool == "burn-in"
    in_pairs = recipe.traits.in_pairs
    has_floors = sweeps or recipe.expectation.part_shares
    found = {f"thresholds.{key}": text for key, text in recipe.expectation.thresholds.items()}
    return found | _texts(
        maxBelowMedianPercent=planned.max_below_median_percent,
        speedFloors="Off" if options.speed_floors == "Off" and has_floors else None,
        burnInSeconds=recipe.expectation.time_limit_seconds if is_burn_in else None,
        testScale=planned.scale,
        nodesPerJob=options.nodes_per_job if recipe.launch != "pod" and not in_pairs else None,
        gpusPerNode=recipe.gpus_per_node,
        mlnxPerNode=recipe.nics_per_node if recipe.traits.uses_network else None,
        nicGbps=options.nic_gbps if sweeps or in_pairs else None,
        oversubscription=recipe.expectation.oversubscription,
        enableMNNVL=recipe.process.env.get("NCCL_MNNVL_ENABLE"),
        repeatCount=planned.repeat_count,
        # Where nvcre chooses the size, it may choose another for a smaller group.
        maxBytes=size_in_bytes(options.max_bytes or "16G") if sweeps else None,
        numIterations=options.num_iterations if sweeps else None,
        numCycles=options.num_cycles if sweeps else None,
        maxSteps=recipe.expectation.steps,
    )


def _settings(source: Source) -> dict[str, str]:
    variables = source.options.env or []
    env = {f"env.{var.name}": privacy.value_of(var.name, var.value) for var in variables}
    return env | _texts(image=source.planned.recipe.image, groupSize=source.planned.group_size)


def _texts(**values: object) -> dict[str, str]:
    return {key: str(value) for key, value in values.items() if value is not None}
