"""What a category's results say about each node, and about the category."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median

from nvcre.api.conditions import Reason
from nvcre.api.result import MEASURED, Fault, Outcome, Result
from nvcre.api.status import FabricFault, NodeCounts, NodeResult, NodeState
from nvcre.api.text import clip, count, listing
from nvcre.controller.plan import fitness, outliers, rounds
from nvcre.controller.plan.records import Absence, Group, Ledger, PlannedCategory, Round

PASSED = "Passed"
WORKLOAD_FAILED, THRESHOLD_VIOLATION = "WorkloadFailed", "ThresholdViolation"
"""The reasons of a blamed node. Other programs taint nodes by these two."""
_STOPS = (Reason.CANCELLED, Reason.DEADLINE_EXCEEDED)
_MAX_PARTNERS = 4
_STRENGTH = {state: position for position, state in enumerate(NodeState)}


@dataclass
class Assessment:
    """A category as far as its closed rounds go."""

    name: str
    next: Round | None = None
    """None once the category is over."""
    nodes: dict[str, NodeResult] = field(default_factory=dict)
    """Every planned node."""
    failures: list[tuple[str, str]] = field(default_factory=list)
    """Reason and message of each test that ran and failed."""
    gaps: list[tuple[str, str]] = field(default_factory=list)
    """Likewise, of what was asked for and left out."""
    remarks: list[str] = field(default_factory=list)
    fabric_faults: list[FabricFault] = field(default_factory=list)
    has_evidence: bool = False
    """Some group ran to its end without failing."""
    metrics: dict[str, float] = field(default_factory=dict)
    """The median over the groups."""
    speed_judged: bool | None = None

    @property
    def succeeded(self) -> bool:
        cut_short = any(reason in _STOPS for reason, _ in self.gaps)
        return self.has_evidence and not (self.failures or cut_short)

    @property
    def reason(self) -> str:
        return next((reason for reason, _ in [*self.failures, *self.gaps]), PASSED)

    @property
    def message(self) -> str:
        problems = [message for _, message in [*self.failures, *self.gaps]]
        more = [f"And {len(problems) - 3} more."] if len(problems) > 3 else []
        return " ".join([*problems[:3], *more, *self.remarks])

    def named(self, state: NodeState) -> list[str]:
        return [name for name, node in self.nodes.items() if node.result == state]


def assess(ledger: Ledger, index: int) -> Assessment:
    plan, category = ledger.plan, ledger.plan.categories[index]
    history = [r for r in ledger.rounds(index) if all(group.result for group in r.groups)]
    absent = ledger.absent(index)
    assessment = Assessment(category.recipe.category)
    per_node: dict[str, list[NodeResult]] = defaultdict(list)

    for one in rounds.passes(plan.nodes, category, history, absent):
        assessment.next = one.next
        results = list(_assess_pass(one, category, assessment))
        if one.next is None:
            missed = {node.name for node in plan.nodes} - {result.name for result in results}
            results += (_untested(name, absent.get(name), assessment) for name in missed)
        for result in results:
            per_node[result.name].append(result)

    for node in plan.nodes:
        found = per_node.get(node.name) or [_untested(node.name, absent.get(node.name), assessment)]
        assessment.nodes[node.name] = strongest(found)
    _note_gaps(assessment, category, history, absent)
    _measure(assessment, category, history)
    return assessment


def strongest(results: Sequence[NodeResult]) -> NodeResult:
    """One node's results as one: the worst, with the measurements of all."""
    if len(results) == 1:
        return results[0]
    worst = min(results, key=lambda result: (_STRENGTH[result.result], not result.message))
    metrics = {name: values for r in [*results, worst] for name, values in r.metrics.items()}
    partners = worst.partners or next((r.partners for r in results if r.partners), [])
    return worst.model_copy(update={"metrics": metrics, "partners": partners})


def overall(assessments: Sequence[Assessment]) -> list[NodeResult]:
    """Each node's result over all categories."""
    return [strongest([each.nodes[name] for each in assessments]) for name in assessments[0].nodes]


def tally(results: Iterable[NodeResult]) -> NodeCounts:
    counts = Counter(result.result.lower() for result in results)
    return NodeCounts(total=counts.total(), **counts)


def sentence(result: Result) -> str:
    parts = (result.message or result.reason, result.remedy)
    return " ".join(f"{part.rstrip('.')}." for part in parts if part)


def _assess_pass(
    one: rounds.Pass, category: PlannedCategory, into: Assessment
) -> Iterator[NodeResult]:
    """Where a search followed, its word on a node replaces that of the ordinary rounds."""
    searched = dict(one.search.nodes) if one.search else {}
    if one.search:
        _note_search(one, into)
    for position, group in enumerate(one.groups):
        result = _with_peers(group, one.shortfalls.get(position), category, into)
        for node in _members(group, result, into.name):
            if node.result == NodeState.FAILED or node.name not in searched:
                yield node
    for node in searched.values():
        yield node.model_copy(update={"category": None if node.result == PASSED else into.name})


def _with_peers(
    group: Group, shortfall: outliers.Shortfall | None, category: PlannedCategory, into: Assessment
) -> Result:
    """A group's result once it has been compared with the others; noted in the assessment."""
    result, where = group.result, listing(group.nodes, 4)
    assert result is not None
    if shortfall and result.verdict == Outcome.PASSED:
        if rounds.too_slow(shortfall, category):
            fault = Fault.NODE if len(group.nodes) == 1 else Fault.FABRIC
            change = {"verdict": Outcome.FAILED, "fault": fault, "remedy": None}
            result = result.model_copy(update=change | _below_median(shortfall))
        elif shortfall.percent >= outliers.FAR:
            result = result.model_copy(update=_below_median(shortfall))
            if len(into.remarks) < 3:
                into.remarks.append(f"Slow: {where} at {shortfall.message}.")

    into.has_evidence |= result.verdict in (Outcome.PASSED, Outcome.INCOMPLETE)
    if result.verdict != Outcome.PASSED:
        problems = into.failures if result.verdict == Outcome.FAILED else into.gaps
        problems.append((result.reason, f"{where}: {sentence(result)}"))
    return result


def _below_median(shortfall: outliers.Shortfall) -> dict[str, object]:
    return {"reason": "BelowMedian", "message": shortfall.message}


def _members(group: Group, result: Result, category: str) -> Iterator[NodeResult]:
    state, reason = _state(result, len(group.nodes)), result.reason
    if state == NodeState.FAILED:
        slow = reason in ("ThresholdViolated", "BelowMedian")
        reason = THRESHOLD_VIOLATION if slow else WORKLOAD_FAILED
    plain = state == NodeState.PASSED and reason != "BelowMedian"
    keys = (key for keys in MEASURED.values() for key in keys)
    metrics = {key: result.metrics[key] for key in keys if key in result.metrics}
    message = "" if plain else clip(result.message, 512)
    for name in group.nodes:
        yield NodeResult(
            name=name,
            # A node that went away under load is worth a look, but that proves nothing.
            result=NodeState.SUSPECT if name == group.culprit else state,
            reason=PASSED if plain else reason,
            message=message,
            category=None if plain else category,
            metrics={category: metrics} if metrics else {},
            partners=[n for n in group.nodes[: _MAX_PARTNERS + 1] if n != name][:_MAX_PARTNERS],
        )


def _state(result: Result, size: int) -> NodeState:
    if result.verdict != Outcome.FAILED:
        return NodeState.PASSED if result.verdict == Outcome.PASSED else NodeState.UNTESTED
    if size > 1:
        return NodeState.SUSPECT
    by_fault = {Fault.NODE: NodeState.FAILED, Fault.CONFIGURATION: NodeState.UNTESTED}
    return by_fault.get(result.fault or Fault.TOOL, NodeState.SUSPECT)


def _note_search(one: rounds.Pass, into: Assessment) -> None:
    search = one.search
    assert search is not None
    into.fabric_faults += [f for f in search.fabric_faults if f not in into.fabric_faults]
    into.has_evidence |= any(node.result == NodeState.PASSED for node in search.nodes.values())
    slow = [n for n in search.nodes.values() if n.result == PASSED and n.reason == "BelowMedian"]
    into.remarks += (f"Slow: {node.name} at {node.message}." for node in slow[:3])
    if not search.failed:
        if one.groups and one.next is None:
            into.remarks.append("The search that followed did not see the failure again.")
        return

    found = [
        (n.reason, f"{n.name}: {n.message}.")
        for n in search.nodes.values()
        if n.result == NodeState.FAILED
    ]
    found += [("FabricFault", f"{f.key}={f.value}: {f.message}.") for f in search.fabric_faults]
    if search.common_cause:
        found.insert(0, ("ClusterWideFailure", f"{search.common_cause.rstrip('.')}."))
    suspects = [n for n in search.nodes.values() if n.result == NodeState.SUSPECT]
    detail = f"{listing(n.name for n in suspects)}: {suspects[0].message}." if suspects else ""
    into.failures += found or [("NotIsolated", f"No single node explains the failure. {detail}")]


def _untested(name: str, absence: Absence | None, into: Assessment) -> NodeResult:
    absence = absence or Absence(reason="NotRun", message="was in no group that ran")
    return NodeResult(
        name=name,
        result=NodeState.UNTESTED,
        reason=absence.reason,
        message=absence.message,
        category=into.name,
    )


def _note_gaps(
    into: Assessment,
    category: PlannedCategory,
    history: Sequence[Round],
    absent: dict[str, Absence],
) -> None:
    unsettled = {
        name: Absence(reason=node.reason, message=node.message)
        for name, node in into.nodes.items()
        if node.result in (NodeState.UNTESTED, NodeState.SUSPECT)
        and (name in absent or not (into.gaps or into.failures))
    }
    if unsettled:
        message = f"{count(len(unsettled), 'node')} not tested. {fitness.describe(unsettled)}."
        into.gaps.append(("NodesUntested", message))

    ran = [group.nodes for round_ in history for group in round_.groups]
    alone = {nodes[0] for nodes in ran if len(nodes) == 1}
    alone -= {name for nodes in ran if len(nodes) > 1 for name in nodes}
    if category.multi_node and alone:
        message = f"{listing(alone)} ran alone, so the network between nodes was not tested."
        into.gaps.append(("SingleNode", message))


def _measure(into: Assessment, category: PlannedCategory, history: Sequence[Round]) -> None:
    """Probes measure another algorithm, so they count only where nothing else ran."""
    counted = [round_ for round_ in history if not round_.probe] or history
    results = [group.result for round_ in counted for group in round_.groups if group.result]
    expectation = category.recipe.expectation
    for key in MEASURED[expectation.tool]:
        if values := [result.metrics[key] for result in results if key in result.metrics]:
            into.metrics[key] = round(median(values), 4)
    if into.metrics:
        into.speed_judged = bool(expectation.thresholds)
        if not into.speed_judged:
            into.remarks.append("Speed was not judged, as no threshold is set.")
