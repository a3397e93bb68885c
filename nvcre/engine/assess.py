"""Assesses one category: its findings over all repeats, and what was measured of each node."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median

from nvcre.api.base import Object
from nvcre.api.findings import Finding
from nvcre.api.metrics import Shortfall
from nvcre.api.reasons import NO_SPEED_LIMIT, ExclusionReason, NodeReason
from nvcre.api.records import Assessment, Exclusion, Ledger, PlannedCategory, Round
from nvcre.api.result import Outcome
from nvcre.api.status import NodeResult, NodeState
from nvcre.checks import check_of, metrics_of
from nvcre.engine import blame, causes, criteria, partners
from nvcre.engine.coverage import Passes
from nvcre.engine.ended_groups import ended_groups, failed_group, passed_groups
from nvcre.engine.measurements import Measurement, measured
from nvcre.engine.node_results import summarised
from nvcre.engine.requirements import Requirements, plain_pass
from nvcre.engine.rounds import Repeat, repeats
from nvcre.judge.reasons import REASONS
from nvcre.judge.wording import for_vendor

ALONE = "ran alone, so its network was not tested"
UNFINISHED = "has not run every repeat"
LOOKED_AT = "showed no fault in a look that held no GPU, which certifies nothing"
_NOT_RUN = Exclusion(reason=ExclusionReason.NOT_RUN, message="was in no group that ran")
_PARTNERS_SHOWN = 4


def assess(ledger: Ledger, index: int, ended: Sequence[Assessment] = ()) -> Assessment:
    """Returns what a category's closed rounds mean, given the categories that `ended` before it."""
    plan, category = ledger.plan, ledger.plan.categories[index]
    name, absent = category.recipe.category, ledger.absent(index)
    rounds = [each for each in ledger.rounds(index) if all(group.result for group in each.groups)]
    earlier = [finding for each in ended for finding in each.findings or ()]
    common = {f.symptom or "" for f in earlier if f.reason == NodeReason.COMMON_CAUSE}
    begun = list(repeats(plan.nodes, category, rounds, absent, causes.known_before(plan, ended)))

    findings: list[Finding] = []
    values: dict[str, Object] = {}
    failed: set[str] = set()
    times: Counter[str] = Counter()
    missed: set[str] = set()
    for repeat in begun:
        ran = _values(repeat, name)
        # A node keeps the values of the repeat in which it failed.
        values |= {node: own for node, own in ran.items() if node not in failed}
        findings += blame.findings_of(repeat, category.rules, common)
        failed.update(node for each in findings if each.is_failure for node in each.nodes)
        times.update(ran.keys())
        if repeat.next is None:
            missed.update(node.name for node in plan.nodes if node.name not in ran)
    missed.update(node.name for node in plan.nodes if node.name not in times)
    if category.recipe.expectation.loopback:
        findings = [f.model_copy(update={"over_network": f.is_failure}) for f in findings]
    findings += _left_out(missed - failed, absent)
    if not check_of(category.recipe).per_rail:  # That search knows which ports are spare.
        findings += _flapping_ports(findings, rounds)
    findings += _too_little(findings, category, rounds, times)
    findings += _without_limit(findings, rounds)
    findings = partners.after_loss(plan, findings, partners.lost(plan, absent), rounds)
    findings = partners.own_findings(plan, findings)

    passed = {"result": NodeState.PASSED, "reason": NodeReason.PASSED}
    nodes = {
        n: NodeResult(name=n, **passed, **values.get(n, {}))
        for n in partners.judged(plan, findings)
    }
    assessment = Assessment(
        name=name,
        next=begun[-1].next,
        has_evidence=any(_has_evidence(each, findings) for each in begun),
        searched=any(each.search for each in begun),
        unloaded=sorted({n for each in begun if each.search for n in each.search.unloaded}) or None,
        outliers=_outliers(ledger, index, begun, failed),
        nodes=nodes,
        **_speed(category, rounds, nodes),
    )
    return with_findings(ledger, index, assessment, [_identified(f, ended) for f in findings])


def with_findings(
    ledger: Ledger, index: int, assessment: Assessment, findings: Sequence[Finding]
) -> Assessment:
    """Returns the assessment with these findings, what would clear each, and the nodes' results."""
    if vendor := ledger.plan.categories[index].recipe.expectation.vendor:
        findings = [
            each.model_copy(
                update={"vendor": vendor, "remedy": each.remedy and for_vendor(each.remedy, vendor)}
            )
            for each in findings
        ]
    assessment = summarised(assessment, findings)
    if not findings:
        return assessment
    planned, ended = ledger.plan.categories[index], ended_groups(ledger, index, assessment)
    failed = [failed_group(each, planned) for each in ended if not each.passed]
    passes = passes_of(ledger, index, assessment)
    plain = plain_pass(assessment.name, passes.criteria, passes.groups, failed)
    found = Requirements(plain, findings, passes.groups, failed, passes.topology).attached()
    return assessment.model_copy(update={"findings": partners.with_any_partner(ledger.plan, found)})


def passes_of(ledger: Ledger, index: int, assessment: Assessment) -> Passes:
    """Returns the groups that passed a category, by which it may cover earlier findings."""
    planned, options = ledger.plan.categories[index], ledger.plan.options(index)
    return Passes(
        assessment.name,
        criteria.with_steering(criteria.of_test(planned, options), criteria.variables(options)),
        passed_groups(ended_groups(ledger, index, assessment), planned),
        {node.name: node.topology for node in ledger.plan.nodes},
        {name for each in ledger.assessments.values() for name in each.named(NodeState.FAILED)},
        assessment.nodes,
    )


def _values(repeat: Repeat, category: str) -> dict[str, Object]:
    """Returns what was measured of each node that ran, by its worst group."""
    shown: dict[str, Measurement] = {}
    for each in sorted(repeat.measurements, key=lambda m: (m.failed, not m.excused)):
        shown.update(dict.fromkeys(each.nodes, each))
    found = {}
    for name, each in shown.items():
        others = [other for other in each.nodes[: _PARTNERS_SHOWN + 1] if other != name]
        found[name] = each.values(name, category) | {"partners": others[:_PARTNERS_SHOWN]}
    return (
        found | {name: repeat.search.values(name) for name in repeat.search.nodes}
        if repeat.search
        else found
    )


def _has_evidence(repeat: Repeat, findings: Sequence[Finding]) -> bool:
    if any(
        each.passed or each.result.verdict == Outcome.INCOMPLETE for each in repeat.measurements
    ):
        return True
    unpassed = {name for each in findings if each.result != NodeState.PASSED for name in each.nodes}
    return repeat.search is not None and not unpassed.issuperset(repeat.search.nodes)


def _left_out(names: Iterable[str], absent: Mapping[str, Exclusion]) -> Iterator[Finding]:
    alike = defaultdict(list)
    for name in sorted(names):
        alike[absent.get(name, _NOT_RUN)].append(name)
    for why, nodes in alike.items():
        yield Finding(nodes=nodes, result=NodeState.UNTESTED, left_out=True, **dict(why))


def _too_little(
    findings: Sequence[Finding],
    category: PlannedCategory,
    rounds: Sequence[Round],
    times: Counter[str],
) -> list[Finding]:
    """Returns findings on the nodes that passed all that they ran, but did not run enough."""
    groups = [group.nodes for round_ in rounds for group in round_.groups]
    had_company = {name for nodes in groups if nodes[1:] for name in nodes}
    passed = times.keys() - {n for f in findings if f.result != NodeState.PASSED for n in f.nodes}
    alone = passed - had_company if category.multi_node else set()
    unfinished = {name for name in passed - alone if times[name] < category.repeat_count}
    return [
        Finding(nodes=sorted(nodes), result=NodeState.UNTESTED, reason=reason, message=message)
        for nodes, reason, message in (
            (alone, NodeReason.SINGLE_NODE, ALONE),
            (unfinished, NodeReason.UNFINISHED, UNFINISHED),
            (passed.intersection(category.looked_at or ()), NodeReason.NO_FAULT_SEEN, LOOKED_AT),
        )
        if nodes
    ]


def _flapping_ports(findings: Sequence[Finding], rounds: Sequence[Round]) -> list[Finding]:
    """Returns a finding on each port that failed in one pair, though its other pairs passed."""
    suspected = {name for each in findings if each.is_failure for name in each.nodes}
    found = {}
    for group in (group for round_ in rounds for group in round_.groups):
        for port in (group.result and group.result.parts) or ():
            # A port without an ID is one that only the partner has, which may be a spare.
            is_own = port.reason == "LinkDown" and port.id
            if is_own and (name := group.nodes[port.rank]) not in suspected:
                found[name, port.index] = Finding(
                    nodes=[name],
                    result=NodeState.FAILED,
                    reason=NodeReason.WORKLOAD_FAILED,
                    symptom="LinkDown",
                    part=port.part(name),
                    message=port.message,
                    remedy=REASONS["LinkDown"].remedy,
                    over_network=True,
                )
    return list(found.values())


def _without_limit(findings: Sequence[Finding], rounds: Sequence[Round]) -> list[Finding]:
    """Returns findings on the nodes that showed no fault, but whose speed had no limit."""
    settled = {name for f in findings if f.result != NodeState.PASSED for name in f.nodes}
    alike: dict[str, list[str]] = defaultdict(list)
    for group in (group for round_ in rounds for group in round_.groups):
        if group.result and group.result.reason == NO_SPEED_LIMIT:
            alike[group.result.message.rstrip(".")] += set(group.nodes) - settled
            settled.update(group.nodes)
    why: Object = {"reason": NO_SPEED_LIMIT, "remedy": REASONS[NO_SPEED_LIMIT].remedy}
    return [
        Finding(nodes=sorted(nodes), result=NodeState.UNTESTED, message=message, **why)
        for message, nodes in alike.items()
        if nodes
    ]


def _identified(finding: Finding, ended: Sequence[Assessment]) -> Finding:
    """Gives a GPU that a tool knows only by its index the IDs that an earlier test read."""
    part = finding.part
    if not part or part.kind != "gpu" or part.id:
        return finding
    ended = [each for each in ended if part.node in each.nodes]
    earlier = (r for each in ended for r in (each.nodes[part.node].parts or {}).get(each.name, ()))
    known = next(
        (r for r in earlier if r.id and (r.kind, r.index) == (part.kind, part.index)), None
    )
    return finding.model_copy(update={"part": known.part(part.node)}) if known else finding


def _outliers(
    ledger: Ledger, index: int, begun: Sequence[Repeat], failed: set[str]
) -> dict[str, Shortfall]:
    """A slow pair whose nodes were all cleared later counts against nobody."""
    slow = [m for each in begun for m in each.measurements if not m.passed]
    slow += [m for each in begun if each.search for m in each.search.too_slow]
    batches = ledger.batches_of(index) if slow else []
    names = {id(group): name for batch in batches for name, group in batch.named_groups().items()}
    return {
        names[id(m.group)]: m.shortfall
        for m in slow
        if m.shortfall and not failed.isdisjoint(m.nodes)
    }


def _speed(
    category: PlannedCategory, rounds: Sequence[Round], nodes: Mapping[str, NodeResult]
) -> Object:
    """Returns the fields of an Assessment that say how fast it was, and whether that was judged."""
    # The pairs of a search run another algorithm, so they count only where nothing else ran.
    counted = [round_ for round_ in rounds if not round_.probe] or rounds
    results = [group.result for round_ in counted for group in round_.groups if group.result]
    ran = [each for each in results if measured(each, category.rules)]
    of_runs, expectation = [each.metrics for each in ran], category.recipe.expectation
    if check_of(category.recipe).per_rail:
        # A bad NIC slows its partner too, and its node runs most often.
        of_runs = [own for node in nodes.values() for own in node.metrics.values()]
    metrics = {
        key: round(median(values), 4)
        for key in metrics_of(expectation.tool, expectation.figures)
        if (values := [each[key] for each in of_runs if key in each])
    }
    if not metrics:
        return {}
    judged = bool(expectation.thresholds) or all(each.speed_judged or each.floor for each in ran)
    judged &= all(each.reason != NO_SPEED_LIMIT for each in ran)
    why = None if judged else next((each.unjudged for each in results if each.unjudged), None)
    return {"metrics": metrics, "speed_judged": judged, "unjudged": why}
