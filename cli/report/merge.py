"""Several runs as one: each node's latest result in each test, which is the sign-off list."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median

from nvcre.api.documents import DocumentError
from nvcre.api.status import NodeState, Verdict
from nvcre.cli.report import build
from nvcre.cli.report.categories import grouped
from nvcre.cli.report.model import Category, Node, Problem, Report
from nvcre.cli.terminal import hostlist

Test = tuple[str, frozenset[tuple[str, str]]]
"""A category with its criteria: passing an easier form of it clears no failure."""


@dataclass(frozen=True)
class _Outcome:
    """Of one node in one test."""

    report: Report
    category: Category
    node: Node
    problem: Problem | None

    @property
    def state(self) -> NodeState:
        return self.problem.result if self.problem else NodeState.PASSED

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
        name, run = new.node.name, new.report.name
        outcomes = self.latest[name]
        for other, earlier in list(outcomes.items()):
            if _replaced(earlier.node, new.node):
                problem = Problem(
                    nodes=[name],
                    result=NodeState.UNTESTED,
                    reason="NodeReplaced",
                    message="is another machine than the one that was tested",
                )
                outcomes[other] = _Outcome(new.report, earlier.category, new.node, problem)
            elif other[0] == test[0] and earlier.problem and not new.problem:
                twins = (each for each in new.report.categories if each.name == test[0])
                if other not in map(_test, twins):
                    why = f"passed {new.category.variant} in {run} with other settings"
                    self.doubts[why].add(name)

        old = outcomes.get(test)
        if old is None or old.state == NodeState.UNTESTED:
            outcomes[test] = new
        elif new.state == NodeState.UNTESTED:
            if not old.problem:
                self.doubts[f"not fully tested in {run}"].add(name)
        elif old.problem and not new.problem and (flaw := _does_not_clear(old, new)):
            self.doubts[f"passed in {run}, but {flaw}"].add(name)
        else:
            outcomes[test] = new


def merge(reports: Sequence[Report]) -> Report:
    for report in reports:
        _check(report, reports[0])
    runs = sorted(reports, key=lambda report: report.start_time)
    history = _History()
    for report in runs:
        for test, outcome in _outcomes(report):
            history.add(test, outcome)

    by_test = defaultdict(list)
    for outcomes in history.latest.values():
        for test, outcome in outcomes.items():
            by_test[test].append(outcome)
    labels = build.labels([name.partition("/")[2] for name, _ in by_test])
    categories = list(map(_category, by_test.values(), labels))
    nodes = [_node(list(history.latest[name].values())) for name in sorted(history.latest)]
    states = {node.result for node in nodes}
    verdict = Verdict.INCOMPLETE if NodeState.UNTESTED in states else Verdict.PASSED
    if states & {NodeState.FAILED, NodeState.SUSPECT}:
        verdict = Verdict.FAILED
    behind = {(node.run, node.name) for node in nodes if node.reason == "FabricFault"}
    doubts = [
        f"{hostlist(names, 36)}: {why}, so the earlier result stands."
        for why, names in history.doubts.items()
    ]
    return Report(
        schema_version=1,
        name=" + ".join(run.name for run in runs),
        namespace=runs[0].namespace,
        verdict=verdict,
        result=verdict.upper(),
        platform=runs[0].platform,
        gpu=runs[0].gpu,
        fabric=runs[0].fabric,
        start_time=runs[0].start_time,
        completion_time=runs[-1].completion_time,
        report_time=max(run.report_time for run in runs),
        nvcre_version=runs[-1].nvcre_version,
        total_nodes=len(nodes),
        fabric_faults=[
            fault
            for run in runs
            for fault in run.fabric_faults
            if any((run.name, name) in behind for name in fault.nodes)
        ],
        notes=doubts + build.notes(categories, verdict),
        categories=categories,
        rack_key=next((run.rack_key for run in runs if run.rack_key), None),
        manifest=runs[0].manifest,
        merged_from=[run.name for run in runs],
        **build.about_nodes(nodes),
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
    twins = defaultdict(list)
    for category in report.categories:
        twins[_test(category)].append((category, category.problem_by_node()))
    for test, same in twins.items():
        for node in report.nodes:
            found = (_Outcome(report, each, node, said.get(node.name)) for each, said in same)
            yield test, min(found, key=_strength)


def _strength(outcome: _Outcome) -> int:
    return list(NodeState).index(outcome.state)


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
    if (
        gate.isdecimal()
        and usual
        and new.speed
        and new.speed < usual.median * (1 - int(gate) / 100)
    ):
        return f"still over {gate}% below the median of {old.report.name}"
    return None


def _node(outcomes: Sequence[_Outcome]) -> Node:
    newest_first = sorted(outcomes, key=lambda each: each.report.start_time, reverse=True)
    worst = min(newest_first, key=_strength)
    metrics = {
        each.category.name: each.node.metrics[each.category.name]
        for each in outcomes
        if each.category.name in each.node.metrics
    }
    change: dict[str, object] = {"run": worst.report.name, "metrics": metrics}
    if worst.problem:
        said = worst.problem.model_dump(by_alias=False, exclude={"nodes"})
        change |= said | {"category": worst.category.name}
    elif worst.node.result != NodeState.PASSED:
        change |= {"result": NodeState.PASSED, "reason": "Passed", "message": "", "category": None}
    return worst.node.model_copy(update=change)


def _category(outcomes: Sequence[_Outcome], label: str) -> Category:
    """Its figures are over the nodes, each with the speed of its latest group."""
    sources = list({id(each.category): each.category for each in outcomes}.values())
    first = sources[0]
    problems = {each.node.name: each.problem for each in outcomes if each.problem}
    open_in = {(id(each.category), each.node.name) for each in outcomes if each.problem}
    values = [each.speed for each in outcomes if each.speed is not None]
    speed = next((source.speed for source in sources if source.speed and values), None)
    if speed:
        figures = {"median": median(values), "worst": min(values), "by_stage": {"nodes": values}}
        speed = speed.model_copy(update=figures | {"curves": {}})
    failed = any(problem.result != NodeState.UNTESTED for problem in problems.values())
    tested = sum(each.state != NodeState.UNTESTED for each in outcomes)
    return Category(
        domain=first.domain,
        variant=first.variant,
        label=label,
        status="Failed" if failed else "Succeeded" if tested else "Pending",
        rounds=sum(source.rounds for source in sources),
        metrics={speed.metric: speed.median} if speed else {},
        speed=speed,
        passed=len(outcomes) - len(problems),
        tested=tested,
        problems=grouped({name: (p.result, p.reason, p.message) for name, p in problems.items()}),
        criteria=first.criteria,
        settings=first.settings,
        versions={
            program: sorted({v for each in sources for v in each.versions.get(program, [])})
            for source in sources
            for program in source.versions
        },
        images={image: digest for source in sources for image, digest in source.images.items()},
        failed_groups=[
            group
            for source in sources
            for group in source.failed_groups or []
            if any((id(source), name) in open_in for name in group.nodes)
        ]
        or None,
    )
