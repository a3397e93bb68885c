"""Goes through runs in order, and keeps for each node what stands and what was cleared."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from datetime import datetime

from nvcre.api.reasons import ExclusionReason, NodeReason
from nvcre.api.report import Category, Demand, Node, Report
from nvcre.api.status import NodeResult, NodeState, Verdict
from nvcre.controller.model.machines import Machine, is_same
from nvcre.controller.report.evidence import Findings, Passes, criteria_of
from nvcre.controller.results import coverage, verdict
from nvcre.controller.results.coverage import Lack, Pass

Test = tuple[str, frozenset[tuple[str, str]]]
"""A category with its criteria, and a row of the merged report."""


@dataclass(frozen=True, eq=False)
class Outcome:
    """Of one node in one test."""

    report: Report
    category: Category
    position: int
    """Of the category in its run."""
    test: Test
    node: Node
    result: NodeResult
    verdict: Verdict
    """The best that a merge can have while this stands."""
    demand: Demand
    """What would cover it, or for a pass, what would take its place."""
    proof: Pass | None = None
    """Only a pass has it."""

    @property
    def time(self) -> datetime:
        report = self.report
        return self.category.completion_time or report.completion_time or report.start_time

    @property
    def is_gap(self) -> bool:
        """It says nothing for or against the node."""
        return self.result.result == NodeState.UNTESTED and self.verdict != Verdict.FAILED

    @property
    def outlasts_machine(self) -> bool:
        """It is about a path or a group, which a new machine does not mend."""
        shared = bool(self.demand.across or self.demand.together)
        return shared and self.verdict == Verdict.FAILED

    def lapsed(self, reason: str, message: str) -> "Outcome":
        said = {"result": NodeState.UNTESTED, "reason": reason, "message": message}
        result = self.result.model_copy(update=said | {"category": self.category.name})
        return replace(self, result=result, verdict=Verdict.INCOMPLETE, proof=None)


@dataclass(frozen=True)
class Cleared:
    finding: Outcome
    by: str
    at: datetime
    replaced: bool = False


@dataclass
class NodeHistory:
    node: Node
    """The machine that has the name now."""
    passes: dict[Test, list[Outcome]] = field(default_factory=dict)
    """In order, since the last finding in that test."""
    open: list[Outcome] = field(default_factory=list)
    cleared: list[Cleared] = field(default_factory=list)
    doubts: dict[Outcome, str] = field(default_factory=dict)
    """Why the latest pass did not cover a finding."""

    def see(self, node: Node, seen_by: str, at: datetime) -> None:
        """An ID that a later record lacks is remembered, so that a swap cannot hide behind it."""
        if is_same(self.node, node):
            ids = ("system_uuid", "provider_id")
            known = {key: getattr(self.node, key) for key in ids if not getattr(node, key)}
            self.node = node.model_copy(update=known) if any(known.values()) else node
            return
        own = [each for each in self.open if not each.outlasts_machine]
        self.cleared += (Cleared(each, seen_by, at, True) for each in own if not each.is_gap)
        self.node = node
        self.void(NodeReason.NODE_REPLACED, "is another machine than the one that was tested", own)

    def void(self, reason: str, message: str, findings: Iterable[Outcome] = ()) -> None:
        """No pass counts any longer, nor do these findings. Their tests are still to be passed."""
        gone = dict.fromkeys([*findings, *(each[-1] for each in self.passes.values())])
        self.open = [each for each in self.open if each not in gone]
        self.open += (each.lapsed(reason, message) for each in gone)
        self.passes = {}

    def expire(self, before: datetime, max_age: str) -> None:
        old = [passes[-1] for passes in self.passes.values() if passes[-1].time < before]
        fresh = ((t, [p for p in passes if p.time >= before]) for t, passes in self.passes.items())
        self.passes = {test: passes for test, passes in fresh if passes}
        for each in old:
            message = f"passed on {each.time:%Y-%m-%d}, more than {max_age} ago"
            self.owe(each.lapsed(NodeReason.PASS_EXPIRED, message))

    def add(self, outcomes: Iterable[Outcome]) -> None:
        """One run's. Where it has the same test twice, the worse result counts."""
        outcomes = list(outcomes)
        unpassed = {each.test for each in outcomes if not each.proof}
        passes = [each for each in outcomes if each.proof and each.test not in unpassed]
        self.open = [
            each for each in self.open if each.test in unpassed or not self._clear(each, passes)
        ]
        for each in outcomes:
            if each.is_gap:
                self.owe(each)
            elif not each.proof:
                self.open.append(each)
                self.passes.pop(each.test, None)
        for each in passes:
            self.passes.setdefault(each.test, []).append(each)

    def owe(self, gap: Outcome) -> None:
        """A test that it did not run, unless an earlier pass or finding speaks for it."""
        earlier = [each[-1] for each in self.passes.values()]
        if covering := self._covering(gap, earlier):
            self.passes.setdefault(gap.test, [replace(covering, test=gap.test)])
            return
        self.open = [
            each
            for each in self.open
            if not (each.is_gap and each.test == gap.test and each.demand == gap.demand)
            or each.report is gap.report
        ]
        self.open.append(gap)

    def standing(self) -> dict[Test, list[Outcome]]:
        """In each test, what is open, or else the latest pass."""
        found: dict[Test, list[Outcome]] = defaultdict(list)
        for each in self.open:
            found[each.test].append(each)
        return {test: passes[-1:] for test, passes in self.passes.items()} | found

    def _clear(self, finding: Outcome, passes: Iterable[Outcome]) -> bool:
        if (covering := self._covering(finding, passes)) is None:
            return False
        if not finding.is_gap:
            self.cleared.append(Cleared(finding, covering.report.name, covering.time))
        if covering.test != finding.test:
            self.passes.setdefault(finding.test, []).append(replace(covering, test=finding.test))
        return True

    def _covering(self, finding: Outcome, passes: Iterable[Outcome]) -> Outcome | None:
        """The same test speaks first."""
        doubt = None
        for each in sorted(passes, key=lambda each: each.test != finding.test):
            assert each.proof
            if (gap := coverage.gap(finding.demand, self.node, each.proof)) is None:
                return each
            if gap.lack != Lack.CATEGORY and each.report.start_time > finding.report.start_time:
                where = f"{each.category.variant} in {each.report.name}"
                doubt = doubt or f"passed {where}, but {gap.words}"
        if doubt:
            self.doubts[finding] = doubt
        return None


class History:
    def __init__(self, runs: Iterable[Report], withdrawn: Set[str] = frozenset()) -> None:
        """`runs` are in the order that they began."""
        self.nodes: dict[str, NodeHistory] = {}
        self.tests: dict[Test, Category] = {}
        """As each was first run."""
        self.topology: dict[str, dict[str, str]] = defaultdict(dict)
        self._withdrawn = withdrawn
        for report in runs:
            self._add(report)

    def require(self, reference: Report) -> None:
        """Every node owes the tests of this run, also one that it did not target."""
        targeted = {node.name for node in reference.nodes}
        for position, category in enumerate(reference.categories):
            test, owed = key_of(category), Findings(category, (), {}).owed
            said = {"reason": ExclusionReason.NOT_RUN, "message": "was in no run of this test"}
            for name, history in self.nodes.items():
                if name not in targeted and test not in history.standing():
                    result = NodeResult(
                        name=name, result=NodeState.UNTESTED, category=category.name, **said
                    )
                    parts = reference, category, position, test, history.node, result
                    history.owe(Outcome(*parts, Verdict.INCOMPLETE, owed))

    def hold_against(self, machines: Mapping[str, Machine], now: datetime) -> None:
        """`machines` are the cluster's, by name."""
        for name, history in self.nodes.items():
            if (machine := machines.get(name)) is None:
                history.void(ExclusionReason.NODE_GONE, "is no longer in the cluster")
                continue
            ids = {"system_uuid": machine.system_uuid, "provider_id": machine.provider_id}
            present = history.node.model_copy(update={key: ids[key] or None for key in ids})
            history.see(present, "the cluster", now)

    def _add(self, report: Report) -> None:
        nodes = [node for node in report.nodes if node.name not in self._withdrawn]
        for node in report.nodes:
            self.topology[node.name].update(node.topology)
        found = defaultdict(list)
        for outcome in self._outcomes(report, nodes):
            found[outcome.node.name].append(outcome)
        for node in nodes:
            history = self.nodes.setdefault(node.name, NodeHistory(node))
            history.see(node, report.name, report.start_time)
            history.add(found[node.name])

    def _outcomes(self, report: Report, nodes: list[Node]) -> Iterator[Outcome]:
        assert report.verdict
        excused = {*report.failed_nodes, *self._withdrawn}
        for position, category in enumerate(report.categories):
            self.tests.setdefault(test := key_of(category), category)
            passes = Passes(category, self.topology, excused)
            findings = Findings(category, report.fabric_faults, self.topology)
            for node, result in zip(nodes, category.results(nodes), strict=True):
                parts = report, category, position, test, node
                if result.result == NodeState.PASSED:
                    proof = passes.of(node.name, node)
                    yield Outcome(*parts, result, Verdict.PASSED, findings.owed, proof)
                    continue
                for said, demand in findings.against(result):
                    yield Outcome(*parts, said, verdict.owed_to(said, report.verdict), demand)


def key_of(category: Category) -> Test:
    return category.name, frozenset(criteria_of(category).items())
