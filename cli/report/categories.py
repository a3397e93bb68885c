"""One category's part of the report."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import Any

from nvcre.api.options import Options
from nvcre.api.result import Outcome
from nvcre.api.status import CertificationStatus, NodeState
from nvcre.cli.report import privacy
from nvcre.cli.report.compatible import Ran, display_keys
from nvcre.cli.report.model import UNITS, Category, FailedGroup, FailureLog, Problem, Speed
from nvcre.controller.plan import blame, groups, outliers
from nvcre.controller.plan.blame import Assessment
from nvcre.controller.plan.records import Ledger, PlannedCategory

_HINT = "To find out which nodes of a failed group are at fault, set diagnoseOnFailure: true."
_FLOOR = re.compile(r"\s*value\s*>=?\s*([0-9]{1,20}(?:\.[0-9]+)?)\s*")
_ALONE = "ran alone, so its network was not tested"
_INTERMITTENT = "was in a group that failed, and the search did not see the failure again"


@dataclass(frozen=True)
class Source:
    ledger: Ledger
    index: int
    options: Options
    assessment: Assessment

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
    def ran(self) -> list[Ran]:
        """Every group that has a result. The judge passes an outlier, so those are marked here."""
        batches = self.ledger.batches_of(self.index)
        alike: dict[tuple[bool, int], list[float]] = defaultdict(list)
        for batch in batches:
            for group in batch.groups:
                alike[batch.probe, len(group.nodes)] += filter(None, [outliers.speed(group)])
        usual = {kind: median(speeds) for kind, speeds in alike.items() if speeds}
        limit = self.planned.max_below_median_percent or outliers.FAR

        found = []
        for batch in batches:
            for number, group in enumerate(batch.groups):
                below = outliers.shortfall(group, usual.get((batch.probe, len(group.nodes))))
                counts = self.unexplained or not self.accused.isdisjoint(group.nodes)
                slow = below and below.percent >= limit and counts
                if group.result:
                    name = f"{batch.workflow}-g{number}"
                    found.append(Ran(name, batch, group, group.result, below if slow else None))
        return found


def describe(source: Source, status: CertificationStatus, logs: Mapping[str, str]) -> Category:
    planned, assessment, ran = source.planned, source.assessment, source.ran
    reported = (status.category_statuses or [])[source.index]
    state = "Running" if reported.status == "InProgress" else reported.status
    batches = [batch for batch in source.ledger.batches_of(source.index) if batch.groups]
    versions = defaultdict(set)
    for each in ran:
        for program, version in each.result.versions.items():
            versions[program].add(version)
    problems = _problems(source)
    tested = {name for each in ran for name in each.group.nodes}
    searches = planned.diagnose_on_failure or planned.scale == "diagnose"
    unsearched = planned.recipe.launch == "mpi" and planned.multi_node and not searches

    fields: dict[str, Any] = {
        "domain": reported.domain,
        "variant": reported.variant,
        "label": reported.variant,
        "status": state,
        "failure_reason": (assessment.message or reported.reason) if state == "Failed" else None,
        "status_detail": status.phase.message if status.phase and state == "Running" else None,
        "test_scale": planned.scale,
        "nodes_per_job": planned.group_size,
        "min_nodes": groups.smallest_size(planned.recipe, 2 if planned.multi_node else 1) or 1,
        "jobs": sum(len(batch.groups) for batch in batches) or None,
        "rounds": len({batch.round for batch in batches}),
        "transport": sorted({r.result.transport for r in ran if r.result.transport}) or None,
        "hint": _HINT if unsearched and assessment.named(NodeState.SUSPECT) else None,
        "env": [var.name for var in source.options.env or []] or None,
        "metrics": assessment.metrics,
        "speed": _speed(source),
        "passed": len(assessment.nodes) - sum(len(problem.nodes) for problem in problems),
        "tested": len(tested),
        "problems": problems,
        "criteria": _criteria(source),
        "settings": _settings(source),
        "versions": {program: sorted(found) for program, found in versions.items()},
        "images": dict.fromkeys(planned.recipe.images, "")
        | {image: digest for batch in batches for image, digest in batch.images.items()},
        "failed_groups": [_failure(each, source, logs) for each in ran if not each.passed] or None,
    }
    return Category(
        **fields, **display_keys(source.ledger, source.index, source.options, assessment, ran)
    )


def _problems(source: Source) -> list[Problem]:
    """The nodes that did not pass, and those whose pass leaves the category's question open."""
    assessment = source.assessment
    said = {
        name: (node.result, node.reason, node.message)
        for name, node in assessment.nodes.items()
        if node.result != NodeState.PASSED
    }
    company = {name for r in source.ran if len(r.group.nodes) > 1 for name in r.group.nodes}
    for name in assessment.named(NodeState.PASSED) if source.planned.multi_node else ():
        if name not in company:
            said[name] = (NodeState.UNTESTED, "SingleNode", _ALONE)
    if source.unexplained:
        failed = (r for r in source.ran if r.result.verdict == Outcome.FAILED or r.shortfall)
        for name in (name for each in failed for name in each.group.nodes):
            said.setdefault(name, (NodeState.SUSPECT, "Intermittent", _INTERMITTENT))
    return grouped(said)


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
        reason="BelowMedian" if outlier else result.reason,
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
    )


def _speed(source: Source) -> Speed | None:
    metric = next((key for key in UNITS if key in source.assessment.metrics), None)
    measured = [each for each in source.ran if metric in each.result.metrics]
    if metric is None or not measured:
        return None
    # A probe runs another algorithm, so a sound one is no rival for the worst.
    counted = [each for each in measured if not each.batch.probe] or measured
    rivals = counted + [each for each in measured if not each.passed]
    worst = min(rivals, key=lambda each: each.result.metrics[metric])
    by_stage = defaultdict(list)
    for each in measured:
        by_stage[each.batch.stage].append(each.result.metrics[metric])
    floor = _FLOOR.fullmatch(source.planned.recipe.expectation.thresholds.get(metric, ""))
    curves = {"median": _median_curve(counted), "slowest": worst.result.curve}
    return Speed(
        metric=metric,
        unit=UNITS[metric],
        median=source.assessment.metrics[metric],
        worst=worst.result.metrics[metric],
        floor=float(floor[1]) if floor else None,
        by_stage=by_stage,
        curves={name: points for name, points in curves.items() if points},
    )


def _median_curve(ran: Sequence[Ran]) -> list[tuple[int, float]]:
    by_size = defaultdict(list)
    for each in ran:
        for size, bandwidth in each.result.curve:
            by_size[size].append(bandwidth)
    return [(size, round(median(by_size[size]), 3)) for size in sorted(by_size)]


def _criteria(source: Source) -> dict[str, str]:
    planned, recipe, options = source.planned, source.planned.recipe, source.options
    nccl = recipe.expectation.tool == "nccl"
    found = {f"thresholds.{key}": text for key, text in recipe.expectation.thresholds.items()}
    return found | _texts(
        maxBelowMedianPercent=planned.max_below_median_percent,
        testScale=planned.scale,
        nodesPerJob=options.nodes_per_job if recipe.launch != "pod" else None,
        gpusPerNode=recipe.gpus_per_node,
        mlnxPerNode=None if recipe.expectation.tool == "dcgm" else recipe.nics_per_node,
        enableMNNVL=recipe.process.env.get("NCCL_MNNVL_ENABLE"),
        repeatCount=planned.repeat_count,
        maxBytes=recipe.expectation.max_bytes,
        numIterations=options.num_iterations if nccl else None,
        numCycles=options.num_cycles if nccl else None,
        maxSteps=recipe.expectation.steps,
    )


def _settings(source: Source) -> dict[str, str]:
    variables = source.options.env or []
    env = {f"env.{var.name}": privacy.value_of(var.name, var.value) for var in variables}
    return env | _texts(image=source.planned.recipe.image, groupSize=source.planned.group_size)


def _texts(**values: object) -> dict[str, str]:
    return {key: str(value) for key, value in values.items() if value is not None}
