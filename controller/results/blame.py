"""Decides each node's result. The status, the lists, the labels and reports only repeat it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from statistics import median

from nvcre.api.conditions import Reason
from nvcre.api.reasons import SLOW, CategoryReason, ExclusionReason, GroupReason, NodeReason
from nvcre.api.result import Fault, Outcome, Result
from nvcre.api.status import NodeCounts, NodeResult, NodeState
from nvcre.api.text import count, elide, listing
from nvcre.controller.model.records import Assessment as Assessment
from nvcre.controller.model.records import (
    Exclusion,
    Group,
    Ledger,
    PlannedCategory,
    Round,
    Shortfall,
    figures_of,
)
from nvcre.controller.results import peers
from nvcre.controller.results.failures import Failures
from nvcre.controller.rounds import fitness
from nvcre.controller.rounds.next_round import Pass, passes, too_slow
from nvcre.judge.reasons import REASONS

PASSED = NodeReason.PASSED
WORKLOAD_FAILED, THRESHOLD_VIOLATION = NodeReason.WORKLOAD_FAILED, NodeReason.THRESHOLD_VIOLATION
WITHHELD = {
    NodeReason.INTERMITTENT: (
        NodeState.SUSPECT,
        "was in a group that failed, and the search did not see the failure again",
    ),
    NodeReason.SINGLE_NODE: (NodeState.UNTESTED, "ran alone, so its network was not tested"),
    NodeReason.UNFINISHED: (NodeState.UNTESTED, "has not run every repeat"),
}
"""Why a node that passed its last test has not passed the category."""

_MAX_PARTNERS = 4
_STRENGTH = {state: position for position, state in enumerate(NodeState)}
_NO_FAILURE = {
    *Reason,
    *ExclusionReason,
    *(reason for reason in GroupReason if reason != GroupReason.JOB_TIMED_OUT),
    *(name for name, reason in REASONS.items() if reason.verdict != Outcome.FAILED),
    NodeReason.PARTNER_FAILED,
    NodeReason.SEARCH_UNFINISHED,
    NodeReason.OVERSUBSCRIBED,
    NodeReason.SINGLE_NODE,
    NodeReason.UNFINISHED,
    NodeReason.NODE_REPLACED,
    NodeReason.PASS_EXPIRED,
}


def assess(ledger: Ledger, index: int) -> Assessment:
    """A category as far as its closed rounds go. Once stored, it is never judged again."""
    stored = ledger.assessments.get(index)
    return stored if stored and stored.next is None else judge(ledger, index)


def judge(ledger: Ledger, index: int, *, withhold: bool = True) -> Assessment:
    """Without `withhold`, a node's last pass counts whatever it leaves open."""
    plan, category = ledger.plan, ledger.plan.categories[index]
    history = _closed_rounds(ledger, index)
    absent = ledger.absent(index)
    assessment = Assessment(category.recipe.category)
    per_node: dict[str, list[NodeResult]] = defaultdict(list)
    slow: list[tuple[Group, Shortfall]] = []
    unexplained: set[str] = set()
    repeats: Counter[str] = Counter()

    for one in passes(plan.nodes, category, history, absent):
        assessment.next = one.next
        noted = len(assessment.failures)
        results = list(_assess_repeat(one, category, assessment))
        if category.rules.version >= 2:
            failures = Failures(one, category.rules, partial(_common_before, ledger, index))
            results = [_by_evidence(result, failures, assessment.name) for result in results]
            assessment.failures[noted:] = _retold(
                assessment.failures[noted:], one, failures, results
            )
        if one.next is None:
            missed = {node.name for node in plan.nodes} - {result.name for result in results}
            results += (_untested(name, absent.get(name), assessment) for name in missed)
        for result in results:
            per_node[result.name].append(result)
        repeats.update({result.name for result in results})
        accused = {result.name for result in results if shows_failure(result)}
        unexplained.update(n for g in one.failed if accused.isdisjoint(g.nodes) for n in g.nodes)
        slow += one.outliers

    for node in plan.nodes:
        found = per_node.get(node.name) or [_untested(node.name, absent.get(node.name), assessment)]
        assessment.nodes[node.name] = strongest(found, failure_first=withhold)
    alone = _ran_alone(history) if category.multi_node else set()
    _note_gaps(assessment, absent, alone)
    _measure(assessment, category, history)
    if withhold:
        unfinished = {name for name, done in repeats.items() if done < category.repeat_count}
        _withhold(assessment, unexplained, NodeReason.INTERMITTENT)
        _withhold(assessment, alone, NodeReason.SINGLE_NODE)
        _withhold(assessment, unfinished, NodeReason.UNFINISHED)
    _note_outliers(assessment, slow, ledger, index)
    assessment.nodes = {name: _with_parts(node) for name, node in assessment.nodes.items()}
    return assessment


def shows_failure(node: NodeResult) -> bool:
    """Whether a test ran on it and failed. A node that was lost or left out shows none."""
    return node.result != NodeState.PASSED and is_failure(node.reason)


def is_failure(reason: str) -> bool:
    """Of a node or a group that did not pass."""
    return reason not in _NO_FAILURE


def rank(node: NodeResult) -> tuple[int, bool]:
    """Sorts the result that speaks for a node first."""
    return _STRENGTH[node.result], not node.message


def strongest(results: Sequence[NodeResult], *, failure_first: bool = False) -> NodeResult:
    """One node's results as one: the worst, with the measurements of all."""
    if len(results) == 1:
        return results[0]
    failures = list(filter(shows_failure, results)) if failure_first else []
    worst = min(failures or results, key=rank)
    metrics = {name: values for r in [*results, worst] for name, values in r.metrics.items()}
    devices = {name: each for r in [*results, worst] for name, each in (r.devices or {}).items()}
    partners = worst.partners or next((r.partners for r in results if r.partners), [])
    parts = {name: each for r in [*results, worst] for name, each in (r.parts or {}).items()}
    change = {"metrics": metrics, "devices": devices or None, "partners": partners}
    return worst.model_copy(update=change | {"parts": parts or None})


def overall(assessments: Sequence[Assessment]) -> list[NodeResult]:
    """Each node's result over all categories."""
    return [strongest([each.nodes[name] for each in assessments]) for name in assessments[0].nodes]


def tally(results: Iterable[NodeResult]) -> NodeCounts:
    counts = Counter(result.result.lower() for result in results)
    return NodeCounts(total=counts.total(), **counts)


def sentence(result: Result) -> str:
    parts = (result.message or result.reason, result.remedy)
    return " ".join(f"{part.rstrip('.')}." for part in parts if part)


def _with_parts(node: NodeResult) -> NodeResult:
    """A part is blamed no more than its node is, as when all nodes fail alike."""
    if not node.parts:
        return node
    told = {"result": node.result.value}
    parts = {
        category: [part.model_copy(update=told) if part.reason else part for part in own]
        for category, own in node.parts.items()
    }
    return node.model_copy(update={"parts": parts})


def _closed_rounds(ledger: Ledger, index: int) -> list[Round]:
    return [each for each in ledger.rounds(index) if all(group.result for group in each.groups)]


def _common_before(ledger: Ledger, index: int) -> set[str]:
    found = set()
    for earlier, category in enumerate(ledger.plan.categories[:index]):
        history, absent = _closed_rounds(ledger, earlier), ledger.absent(earlier)
        for one in passes(ledger.plan.nodes, category, history, absent):
            if (failures := Failures(one, category.rules)).common_cause:
                found |= failures.reasons
    return found


def _by_evidence(node: NodeResult, failures: Failures, category: str) -> NodeResult:
    """Blame goes to the node that the evidence names, and comes off those that it does not."""

    def said(state: NodeState, reason: str, message: str) -> NodeResult:
        change = {"result": state, "reason": reason, "message": elide(message, 512)}
        return node.model_copy(update=change | {"category": category})

    if result := failures.blamed.get(node.name):
        reason = THRESHOLD_VIOLATION if result.reason in SLOW else WORKLOAD_FAILED
        proven = node.result == NodeState.FAILED
        return node if proven else said(NodeState.FAILED, reason, result.message)
    if not shows_failure(node):
        return node
    if failures.common_cause and failures.covers(node):
        return said(NodeState.UNTESTED, NodeReason.COMMON_CAUSE, "failed as the other nodes did")
    if node.result == NodeState.SUSPECT and (culprit := failures.bystanders.get(node.name)):
        return said(
            NodeState.UNTESTED, NodeReason.PARTNER_FAILED, f"ran with {culprit}, which failed"
        )
    if node.name in failures.declined:
        return said(NodeState.UNTESTED, node.reason, node.message)
    return node


def _retold(
    told: list[tuple[str, str]], one: Pass, failures: Failures, results: Sequence[NodeResult]
) -> list[tuple[str, str]]:
    """A repeat's failures, once it is known what they are evidence against."""
    searched = one.search.nodes if one.search else {}
    named = [
        (node.reason, f"{node.name}: {node.message.rstrip('.')}.")
        for node in results
        if node.result == NodeState.FAILED
    ]
    if failures.common_cause:
        faults = [each for each in told if each[0] == CategoryReason.FABRIC_FAULT]
        # Outside a search the category keeps its groups' own reason, which says more.
        own = [] if one.search else [(reason, "") for reason, _ in told[:1]]
        return [*own, (CategoryReason.CLUSTER_WIDE_FAILURE, failures.common_cause), *named, *faults]
    if all(
        searched[name].result == NodeState.FAILED for name in failures.blamed if name in searched
    ):
        return told
    rest = [each for each in told if each[0] != CategoryReason.NOT_ISOLATED]
    return list(dict.fromkeys([*named, *rest]))


def _assess_repeat(one: Pass, category: PlannedCategory, into: Assessment) -> Iterator[NodeResult]:
    """Where a search followed, its word on a node replaces that of the ordinary rounds."""
    searched = dict(one.search.nodes) if one.search else {}
    if one.search:
        _note_search(one, into)
    among_peers = peers.compared(one.groups, category.rules)
    for position, group in enumerate(one.groups):
        if position in among_peers:
            group = group.model_copy(update={"result": among_peers[position]})
        result = _with_peers(group, one.shortfalls.get(position), category, into)
        for node in _members(group, result, into.name):
            if node.result == NodeState.FAILED or node.name not in searched:
                yield node
    for node in searched.values():
        yield node.model_copy(
            update={"category": None if node.result == NodeState.PASSED else into.name}
        )


def _with_peers(
    group: Group, shortfall: Shortfall | None, category: PlannedCategory, into: Assessment
) -> Result:
    """A group's result once it has been compared with the others; noted in the assessment."""
    result, where = group.result, listing(group.nodes, 4)
    assert result is not None
    if shortfall and result.verdict == Outcome.PASSED:
        if too_slow(shortfall, category):
            fault = Fault.NODE if len(group.nodes) == 1 else Fault.FABRIC
            change = {"verdict": Outcome.FAILED, "fault": fault, "remedy": None}
            result = result.model_copy(update=change | _below_median(shortfall))
        elif shortfall.percent >= category.rules.far:
            result = result.model_copy(update=_below_median(shortfall))
            if len(into.remarks) < 3:
                into.remarks.append(f"Slow: {where} at {shortfall.message}.")

    into.has_evidence |= result.verdict in (Outcome.PASSED, Outcome.INCOMPLETE)
    if result.verdict != Outcome.PASSED:
        problems = into.failures if result.verdict == Outcome.FAILED else into.gaps
        problems.append((result.reason, f"{where}: {sentence(result)}"))
    return result


def _below_median(shortfall: Shortfall) -> dict[str, object]:
    return {"reason": NodeReason.BELOW_MEDIAN, "message": shortfall.message}


def _members(group: Group, result: Result, category: str) -> Iterator[NodeResult]:
    state, reason = _state(result, len(group.nodes)), result.reason
    if state == NodeState.FAILED:
        reason = THRESHOLD_VIOLATION if reason in SLOW else WORKLOAD_FAILED
    plain = state == NodeState.PASSED and reason != NodeReason.BELOW_MEDIAN
    message = "" if plain else elide(result.message, 512)
    for name in group.nodes:
        yield NodeResult(
            name=name,
            # A node that went away under load is worth a look, but that proves nothing.
            result=NodeState.SUSPECT if name == group.culprit else state,
            reason=PASSED if plain else reason,
            message=message,
            category=None if plain else category,
            partners=[n for n in group.nodes[: _MAX_PARTNERS + 1] if n != name][:_MAX_PARTNERS],
            **figures_of(name, group.nodes, result, category),
        )


def _state(result: Result, size: int) -> NodeState:
    if result.verdict != Outcome.FAILED:
        return NodeState.PASSED if result.verdict == Outcome.PASSED else NodeState.UNTESTED
    if size > 1:
        return NodeState.SUSPECT
    by_fault = {Fault.NODE: NodeState.FAILED, Fault.CONFIGURATION: NodeState.UNTESTED}
    return by_fault.get(result.fault or Fault.TOOL, NodeState.SUSPECT)


def _note_search(one: Pass, into: Assessment) -> None:
    search = one.search
    assert search is not None
    into.fabric_faults += [f for f in search.fabric_faults if f not in into.fabric_faults]
    into.has_evidence |= any(node.result == NodeState.PASSED for node in search.nodes.values())
    slow = [
        n
        for n in search.nodes.values()
        if n.result == NodeState.PASSED and n.reason == NodeReason.BELOW_MEDIAN
    ]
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
    found += [
        (CategoryReason.FABRIC_FAULT, f"{f.name}: {f.message}.") for f in search.fabric_faults
    ]
    if search.common_cause:
        found.insert(
            0, (CategoryReason.CLUSTER_WIDE_FAILURE, f"{search.common_cause.rstrip('.')}.")
        )
    suspects = [n for n in search.nodes.values() if n.result == NodeState.SUSPECT]
    detail = f"{listing(n.name for n in suspects)}: {suspects[0].message}." if suspects else ""
    into.failures += found or [
        (CategoryReason.NOT_ISOLATED, f"No single node explains the failure. {detail}")
    ]


def _untested(name: str, absence: Exclusion | None, into: Assessment) -> NodeResult:
    absence = absence or Exclusion(
        reason=ExclusionReason.NOT_RUN, message="was in no group that ran"
    )
    return NodeResult(
        name=name,
        result=NodeState.UNTESTED,
        reason=absence.reason,
        message=absence.message,
        category=into.name,
    )


def _ran_alone(history: Sequence[Round]) -> set[str]:
    ran = [group.nodes for round_ in history for group in round_.groups]
    alone = {nodes[0] for nodes in ran if len(nodes) == 1}
    return alone - {name for nodes in ran if len(nodes) > 1 for name in nodes}


def _withhold(into: Assessment, names: Iterable[str], reason: NodeReason) -> None:
    """A failure takes the place of whatever shows none, and a gap only that of a pass."""
    state, message = WITHHELD[reason]
    change = {"result": state, "reason": reason, "message": message, "category": into.name}
    for name in names:
        old = into.nodes[name]
        new = old.model_copy(update=change)
        if old.result == NodeState.PASSED or (shows_failure(new) and not shows_failure(old)):
            into.nodes[name] = new


def _note_outliers(
    into: Assessment, slow: Sequence[tuple[Group, Shortfall]], ledger: Ledger, index: int
) -> None:
    """A slow pair whose nodes were all cleared later counts against nobody."""
    batches = ledger.batches_of(index) if slow else []
    names = {id(group): name for b in batches for name, group in b.named_groups().items()}
    for group, shortfall in slow:
        if any(shows_failure(into.nodes[name]) for name in group.nodes):
            into.outliers[names[id(group)]] = shortfall


def _note_gaps(into: Assessment, absent: dict[str, Exclusion], alone: set[str]) -> None:
    unsettled = {
        name: Exclusion(reason=node.reason, message=node.message)
        for name, node in into.nodes.items()
        if node.result in (NodeState.UNTESTED, NodeState.SUSPECT)
        and (name in absent or not (into.gaps or into.failures))
    }
    if unsettled:
        message = f"{count(len(unsettled), 'node')} not tested. {fitness.describe(unsettled)}."
        into.gaps.append((CategoryReason.NODES_UNTESTED, message))
    if alone:
        message = f"{listing(alone)} ran alone, so the network between nodes was not tested."
        into.gaps.append((CategoryReason.SINGLE_NODE, message))


def _measure(into: Assessment, category: PlannedCategory, history: Sequence[Round]) -> None:
    """Probes measure another algorithm, so they count only where nothing else ran."""
    counted = [round_ for round_ in history if not round_.probe] or history
    results = [group.result for round_ in counted for group in round_.groups if group.result]
    expectation = category.recipe.expectation
    measured = [figures for each in results if (figures := category.rules.figures(each))]
    if category.recipe.traits.in_pairs:
        # A bad NIC slows its partner too, and its node runs most often.
        measured = [own for node in into.nodes.values() for own in node.metrics.values()]
    for key in expectation.metrics:
        if values := [figures[key] for figures in measured if key in figures]:
            into.metrics[key] = round(median(values), 4)
    if into.metrics:
        judged = all(
            each.speed_judged or each.floor for each in results if category.rules.figures(each)
        )
        into.speed_judged = judged or bool(expectation.thresholds)
    if into.speed_judged is False:
        into.unjudged = next((each.unjudged for each in results if each.unjudged), None)
        why = f": {into.unjudged.rstrip('.')}" if into.unjudged else ", as no threshold is set"
        into.remarks.append(f"Speed was not judged{why}.")
