"""What it means for a node to be one of `target.partners`.

A partner runs only the tests across nodes. It is never certified, so it has a result only if the
run finds it failed or suspect.
"""

from collections.abc import Collection, Mapping, Sequence

from nvcre.api.findings import Finding, Requirement
from nvcre.api.reasons import ExclusionReason, NodeReason
from nvcre.api.records import Assessment, Exclusion, Plan, Round
from nvcre.api.result import Outcome
from nvcre.api.status import NodeResult, NodeState
from nvcre.api.text import hostlist, listing

FIND_PARTNERS = (
    "Free two more nodes of the same type, and test again: nvcre run and nvcre rerun borrow idle "
    "nodes as partners, unless you give --max-nodes or --no-partners."
)
_NOT_NEEDED = Exclusion(
    reason=ExclusionReason.PARTNER, message="was only a partner, so it was not certified"
)


def spared(plan: Plan) -> Plan:
    """Returns the plan with its partners named, and left out of the tests of single nodes."""
    if not plan.partners:
        return plan
    left_out = dict.fromkeys(plan.partners, _NOT_NEEDED)
    categories = [
        each if each.multi_node else each.model_copy(update={"excluded": each.excluded | left_out})
        for each in plan.categories
    ]
    shared = {each.recipe.category.partition("/")[2] for each in categories if each.multi_node}
    statement = (
        f"Borrowed as partners for {listing(shared) or 'no test'}, and not certified: "
        f"{hostlist(plan.partners, 200)}."
    )
    change = {"categories": categories, "statements": [statement, *plan.statements]}
    return plan.model_copy(update=change)


def released(plan: Plan, absent: Collection[str]) -> dict[str, Exclusion]:
    """Returns the partners, once no node that borrowed them is left in a category."""
    is_over = all(node.name in absent or node.name in plan.partners for node in plan.nodes)
    return dict.fromkeys(plan.partners, _NOT_NEEDED) if is_over else {}


def lost(plan: Plan, absent: Mapping[str, Exclusion]) -> dict[str, Exclusion]:
    """Returns the partners that a category could not keep, as when a job took them."""
    by_the_run = ExclusionReason.PARTNER, ExclusionReason.FAILED_EARLIER
    return {
        n: absent[n] for n in plan.partners if n in absent and absent[n].reason not in by_the_run
    }


def after_loss(
    plan: Plan, findings: Sequence[Finding], gone: Collection[str], rounds: Sequence[Round]
) -> list[Finding]:
    """Returns the findings of a search that lost the partners in `gone`.

    That search could not clear its partners, so the doubt stays on the nodes that borrowed them.
    A partner stays in doubt too if it failed without those nodes, or saw wrong values.
    """
    borrowed = set(plan.partners)
    doubts = [f for f in findings if f.reason == NodeReason.NOT_ISOLATED and not f.part]
    if not gone or all(borrowed.issuperset(each.nodes) for each in doubts):
        return list(findings)
    groups = (g for each in rounds for g in each.groups if borrowed.issuperset(g.nodes))
    failed = (g.nodes for g in groups if g.result and g.result.verdict == Outcome.FAILED)
    excused, kept = borrowed.difference(*failed), []
    for each in findings:
        if each not in doubts:
            kept.append(each)
        elif nodes := [name for name in each.nodes if name not in excused]:
            which = f"the partner{'s' if len(gone) > 1 else ''} {hostlist(gone, 80)}"
            message = f"{each.message}; the search lost {which}"
            kept.append(each.model_copy(update={"nodes": nodes, "message": message}))
    return kept


def with_any_partner(plan: Plan, findings: Sequence[Finding]) -> list[Finding]:
    """Returns the findings, so that a suspect's retest needs no partner that is not in doubt."""
    free = set(plan.partners).difference(*(each.nodes for each in findings if each.is_failure))

    def without_them(requirement: Requirement) -> Requirement:
        rest = [name for name in requirement.together if name not in free]
        return requirement.model_copy(update={"together": rest if rest[1:] else []})

    return [
        each.model_copy(update={"retest": list(map(without_them, each.retest))})
        if free and each.reason == NodeReason.NOT_ISOLATED
        else each
        for each in findings
    ]


def own_findings(plan: Plan, findings: Sequence[Finding]) -> list[Finding]:
    """Returns the findings without the partners that are neither failed nor suspect."""
    kept = []
    for each in findings:
        if each.reason == NodeReason.SINGLE_NODE:
            each = each.model_copy(update={"remedy": FIND_PARTNERS})
        if each.result in (NodeState.FAILED, NodeState.SUSPECT) or not plan.partners:
            kept.append(each)
        elif nodes := [name for name in each.nodes if name not in plan.partners]:
            kept.append(each.model_copy(update={"nodes": nodes}))
    return kept


def judged(plan: Plan, findings: Sequence[Finding]) -> list[str]:
    """Returns the nodes that get a result: the run's own, and the partners with a finding."""
    unblamed = set(plan.partners).difference(*(each.nodes for each in findings))
    return [node.name for node in plan.nodes if node.name not in unblamed]


def alike(assessments: Sequence[Assessment]) -> list[Assessment]:
    """Returns assessments of the same nodes. A blamed partner is untested in the other tests."""
    every, found = sorted({name for each in assessments for name in each.nodes}), []
    for each in assessments:
        if missing := [name for name in every if name not in each.nodes]:
            why = {"result": NodeState.UNTESTED, **dict(_NOT_NEEDED)}
            nodes = {name: each.nodes.get(name) or NodeResult(name=name, **why) for name in every}
            findings = [*(each.findings or ()), Finding(nodes=missing, left_out=True, **why)]
            each = each.model_copy(update={"nodes": nodes, "findings": findings})
        found.append(each)
    return found
