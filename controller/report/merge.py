"""Several runs as one: each node's latest result in each test, which is the sign-off list."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import median

from nvcre.api.base import Object
from nvcre.api.documents import DocumentError
from nvcre.api.metrics import metric_of
from nvcre.api.reasons import NodeReason
from nvcre.api.report import Category, FailedGroup, Node, Report, Speed
from nvcre.api.status import FabricFault, NodeResult, NodeState, Verdict
from nvcre.api.text import hostlist
from nvcre.controller.report import build, format1
from nvcre.controller.report.categories import standing
from nvcre.controller.results import blame, verdict

Test = tuple[str, frozenset[tuple[str, str]]]
"""A category with its criteria: passing an easier form of it clears no failure."""
_SAID = ("result", "reason", "message", "category")


@dataclass(frozen=True)
class _Outcome:
    """Of one node in one test."""

    report: Report
    category: Category
    position: int
    """Of the category in its run."""
    node: Node
    result: NodeResult
    verdict: Verdict
    """The best that a merge can have while this stands."""

    @property
    def passed(self) -> bool:
        return self.result.result == NodeState.PASSED

    @property
    def untested(self) -> bool:
        return self.result.result == NodeState.UNTESTED

    @property
    def speed(self) -> float | None:
        metric = self.category.speed.metric if self.category.speed else ""
        return self.node.metrics.get(self.category.name, {}).get(metric)


@dataclass
class _History:
    latest: dict[str, dict[Test, _Outcome]] = field(default_factory=lambda: defaultdict(dict))
    """By node."""
    doubts: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """The nodes whose later result does not count, by why."""

    def add(self, test: Test, new: _Outcome) -> None:
        name = new.node.name
        outcomes = self.latest[name]
        for other, earlier in list(outcomes.items()):
            if _replaced(earlier.node, new.node):
                outcomes[other] = _of_another_machine(earlier, new)
            elif other[0] == test[0] and new.passed and not earlier.passed:
                twins = (each for each in new.report.categories if each.name == test[0])
                if other not in map(_test, twins):
                    why = f"passed {new.category.variant} in {new.report.name} with other settings"
                    self.doubts[why].add(name)
        if test not in outcomes or self._supersedes(new, outcomes[test]):
            outcomes[test] = new

    def _supersedes(self, new: _Outcome, old: _Outcome) -> bool:
        if new.passed:
            flaw = None if old.passed or old.untested else _does_not_clear(old, new)
            if flaw:
                self.doubts[f"passed in {new.report.name}, but {flaw}"].add(new.node.name)
            return not flaw
        if old.passed and new.verdict == Verdict.FAILED:
            return True
        if new.untested and old.passed:
            self.doubts[f"not fully tested in {new.report.name}"].add(new.node.name)
        if old.verdict == Verdict.FAILED and new.verdict != Verdict.FAILED:
            return False
        return old.untested or not new.untested


def merge(reports: Sequence[Report]) -> Report:
    for report in reports:
        _check(report, reports[0])
    runs = sorted(map(format1.without_false_passes, reports), key=lambda run: run.start_time)
    history = _History()
    for report in runs:
        for test, outcome in _outcomes(report):
            history.add(test, outcome)

    by_test = defaultdict(list)
    for outcomes in history.latest.values():
        for test, outcome in outcomes.items():
            by_test[test].append(outcome)
    every = [outcome for outcomes in by_test.values() for outcome in outcomes]
    joint = verdict.strongest(outcome.verdict for outcome in every)
    nodes = [_node(history.latest[name].values()) for name in sorted(history.latest)]
    decided = build.about_nodes(nodes) | {"verdict": joint, "merged_from": [r.name for r in runs]}
    if len(runs) == 1:
        return runs[0].model_copy(update=decided)

    labels = build.labels([name.partition("/")[2] for name, _ in by_test])
    categories = list(map(_category, by_test.values(), labels))
    doubts = [
        f"{hostlist(names, 36)}: {why}, so the earlier result stands."
        for why, names in history.doubts.items()
    ]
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
        report_time=max(run.report_time for run in runs),
        nvcre_version=runs[-1].nvcre_version,
        total_nodes=len(nodes),
        fabric_faults=_standing_faults(runs, every),
        notes=doubts + build.notes(categories, joint),
        categories=categories,
        rack_key=next((run.rack_key for run in runs if run.rack_key), None),
        manifest=runs[0].manifest,
        **decided,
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


def _test(category: Category) -> Test:
    return category.name, frozenset(category.criteria.items())


def _outcomes(report: Report) -> Iterator[tuple[Test, _Outcome]]:
    """Where a run has the same test twice, a node's worse result counts."""
    assert report.verdict
    twins: dict[tuple[Test, str], list[_Outcome]] = defaultdict(list)
    for position, category in enumerate(report.categories):
        test = _test(category)
        for node, result in zip(report.nodes, category.results(report.nodes), strict=True):
            owed = verdict.owed_to(result, report.verdict)
            twins[test, node.name].append(_Outcome(report, category, position, node, result, owed))
    for (test, _), same in twins.items():
        yield test, replace(_worst(same), verdict=verdict.strongest(each.verdict for each in same))


def _worst(outcomes: Iterable[_Outcome]) -> _Outcome:
    """Among equals, that of the latest run, and in it of the first category."""
    return min(
        outcomes,
        key=lambda o: (blame.rank(o.result), -o.report.start_time.timestamp(), o.position),
    )


def _of_another_machine(earlier: _Outcome, new: _Outcome) -> _Outcome:
    result = NodeResult(
        name=new.node.name,
        result=NodeState.UNTESTED,
        reason=NodeReason.NODE_REPLACED,
        message="is another machine than the one that was tested",
        category=earlier.category.name,
    )
    return replace(new, category=earlier.category, result=result, verdict=Verdict.INCOMPLETE)


def _standing_faults(runs: Sequence[Report], outcomes: Sequence[_Outcome]) -> list[FabricFault]:
    behind = {
        (each.report.name, each.node.name)
        for each in outcomes
        if each.result.reason == NodeReason.FABRIC_FAULT
    }
    return [
        fault
        for run in runs
        for fault in run.fabric_faults
        if any((run.name, name) in behind for name in fault.nodes)
    ]


def _replaced(old: Node, new: Node) -> bool:
    pairs = ((old.system_uuid, new.system_uuid), (old.provider_id, new.provider_id))
    return any(before and after and before != after for before, after in pairs)


def _does_not_clear(old: _Outcome, new: _Outcome) -> str | None:
    """Why a later pass is no answer to an earlier failure."""
    for fault in old.report.fabric_faults:
        if old.node.name in fault.nodes:
            passed = (node for node in new.report.nodes if node.result == NodeState.PASSED)
            if all(node.name in fault.nodes for node in passed):
                return "with no good node outside the faulty switch"
    gate, usual = old.category.criteria.get("maxBelowMedianPercent", ""), old.category.speed
    if not (gate.isdecimal() and usual and new.speed):
        return None
    if metric_of(usual.metric).loss(usual.median, new.speed) > int(gate):
        return f"still over {gate}% below the median of {old.report.name}"
    return None


def _node(outcomes: Collection[_Outcome]) -> Node:
    worst = _worst(outcomes)
    metrics: Object = {}
    devices: Object = {}
    for each in outcomes:
        name = each.category.name
        metrics |= {key: found for key, found in each.node.metrics.items() if key == name}
        devices |= {key: found for key, found in (each.node.devices or {}).items() if key == name}
    change = {"run": worst.report.name, "metrics": metrics, "devices": devices or None}
    # A pass keeps its remark, such as that it was slow.
    if not (worst.passed and worst.node.result == NodeState.PASSED):
        change |= {key: getattr(worst.result, key) for key in _SAID}
    return worst.node.model_copy(update=change)


def _category(outcomes: Sequence[_Outcome], label: str) -> Category:
    sources = list({id(each.category): each.category for each in outcomes}.values())
    first, speed = sources[0], _speed(outcomes)
    tested = sum(not each.untested for each in outcomes)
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
        rounds=sum(source.rounds for source in sources),
        metrics={speed.metric: speed.median} if speed else {},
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


def _speed(outcomes: Sequence[_Outcome]) -> Speed | None:
    """Over the nodes, each with the speed of its latest group."""
    values = [each.speed for each in outcomes if each.speed is not None]
    speed = next((each.category.speed for each in outcomes if each.category.speed), None)
    if not (speed and values):
        return None
    figures = {"median": median(values), "worst": metric_of(speed.metric).worst(values)}
    return speed.model_copy(update=figures | {"by_stage": {"nodes": values}, "curves": {}})


def _standing_groups(
    sources: Sequence[Category], outcomes: Sequence[_Outcome]
) -> list[FailedGroup]:
    uncleared = {(id(each.category), each.node.name) for each in outcomes if not each.passed}
    return [
        group
        for source in sources
        for group in source.failed_groups or []
        if any((id(source), name) in uncleared for name in group.nodes)
    ]
