"""Writes `nvcre render -o summary`: what would run, on which nodes, and for how long."""

from collections import Counter, defaultdict
from datetime import UTC, datetime
from math import ceil
from typing import NamedTuple

from nvcre.api.certification import FABRICS, Certification, CertificationSpec
from nvcre.api.conditions import CHECKS, Reason
from nvcre.api.quantities import format_duration, seconds
from nvcre.api.records import Plan, PlannedCategory, Round
from nvcre.api.result import Outcome, Result
from nvcre.api.text import count, hostlist, listing
from nvcre.catalog.network import GPU_CLAIM
from nvcre.checks import check_of
from nvcre.cli import estimate_text
from nvcre.controller.preview import Preview
from nvcre.engine import estimate
from nvcre.engine.rounds import repeats
from nvcre.report.terminal import paint, section, table

_PASS = Result(verdict=Outcome.PASSED, reason="Passed")
_STATES = {"True": "passed", "False": "REFUSED", "Unknown": "not checked"}


class _WorstCase(NamedTuple):
    """The cost of a category in which every group takes all the time that it is allowed."""

    rounds: int
    seconds: float
    gpu_seconds: float


def render(certification: Certification, preview: Preview, on_cluster: bool) -> str:
    name, plan = certification.metadata.name or certification.metadata.generate_name, preview.plan
    checks = section("CHECKS", _checks(preview, on_cluster))
    if plan is None:
        return "\n".join([f"{name}  {paint('WOULD BE REFUSED', 'red')}", "", *checks])

    head = f"{name}  {_fleet(plan)}" + (
        "" if on_cluster else " (assumed; --dry-run uses the real nodes)"
    )
    every = [(each, each.plan) for each in preview.sets or [preview] if each.plan]
    lines = [head, ""]
    for own, its_plan in every:
        lines += [f"=== {_fleet(its_plan)}", ""] if every[1:] else []
        worst = [_worst_case(its_plan, index) for index in range(len(its_plan.categories))]
        lines += _of_set(certification, own, its_plan, worst)
        if not every[1:]:
            lines += [*section("IMAGES", plan.images), *checks]
        if any(each.rounds for each in worst):
            lines += section("EXPECTED", estimate_text.lines(its_plan, on_cluster))
            lines += section("LONGEST", _longest(certification, its_plan, worst))
        else:
            lines += section("EXPECTED", ["No test would run on these nodes."])
        lines += [""] if every[1:] else []
    if every[1:]:
        lines += [
            "=== All sets, which run at the same time",
            "",
            *section("IMAGES", plan.images),
            *checks,
        ]
    return "\n".join(lines)


def _fleet(plan: Plan) -> str:
    if plan.sets and plan.sets[1:]:
        return f"{count(len(plan.nodes), 'node')} in {len(plan.sets)} sets on {plan.platform}"
    plan = plan.each_set[0]
    kind = plan.place.name if plan.place else plan.architecture.upper()
    fabric = f", {FABRICS.get(plan.fabric, plan.fabric)}" if plan.fabric else ""
    return f"{count(len(plan.nodes), f'{kind} node')} on {plan.platform}{fabric}"


def _of_set(
    certification: Certification, preview: Preview, plan: Plan, worst: list[_WorstCase]
) -> list[str]:
    head = ["CATEGORY", "GROUPS x NODES", "ROUNDS", "EXPECTED", "AT MOST", "JUDGED BY"]
    rows = [_row(preview, plan, at, each) for at, each in enumerate(worst)]
    skipped = plan.place.skipped.items() if plan.place else ()
    return [
        *table([head, *rows]),
        "",
        *section("NODES", [hostlist((node.name for node in plan.nodes), 80)]),
        *section("EXCLUDED", _exclusions(plan) or ["none"]),
        *section("NOT CHECKED", [f"{name.partition('/')[2]}: {why}" for name, why in skipped]),
        *section(
            "NETWORK", _networks(certification.spec, preview, plan) or ["no NIC is requested"]
        ),
    ]


def _worst_case(plan: Plan, index: int) -> _WorstCase:
    """Plans the category's rounds as the controller would, assuming that every group passes."""
    category = plan.categories[index]
    once = category.model_copy(update={"repeat_count": 1})
    history: list[Round] = []
    while upcoming := next(repeats(plan.nodes, once, history, category.excluded)).next:
        groups = [group.model_copy(update={"result": _PASS}) for group in upcoming.groups]
        history.append(Round(upcoming.stage, groups, upcoming.probe))
        if category.pairings and len(history) == estimate.rounds(category, len(plan.nodes)):
            break  # The rails would retest these passes, which have no speeds.

    times = category.repeat_count * (1 + category.recipe.max_restarts)
    waves = sum(ceil(len(r.groups) / (category.max_concurrent or len(r.groups))) for r in history)
    nodes = sum(len({name for group in each.groups for name in group.nodes}) for each in history)
    allowed = times * _per_group(category)
    gpus = nodes * category.recipe.gpus_per_node
    return _WorstCase(times * len(history), waves * allowed, gpus * allowed)


def _per_group(category: PlannedCategory) -> float:
    return category.start_timeout_seconds + category.recipe.timeout_seconds


def _row(preview: Preview, plan: Plan, index: int, worst: _WorstCase) -> list[str]:
    category = plan.categories[index]
    batches = [batch for batch in preview.batches if batch.category == index]
    sizes = Counter(len(group.nodes) for batch in batches for group in batch.groups)
    judged = [f"{key}: {text}" for key, text in category.recipe.expectation.thresholds.items()]
    check = check_of(category.recipe)
    if check.metrics or category.recipe.expectation.figures:
        if not judged and check.has_floor(category.recipe, max(sizes, default=1)):
            judged.append("the default floor")
        elif (
            not judged and category.recipe.expectation.speed_floors and _has_links(category, sizes)
        ):
            judged.append("no known limit, so it cannot pass")
        percent = category.max_below_median_percent
        if percent and sizes.total() >= category.rules.peers:
            judged.append(f"{percent}% below the median")
        judged = judged or ["errors only, not speed"]
    name = category.recipe.category.partition("/")[2]
    if not worst.rounds:
        return [name, "none", "0", "", "", ""]
    return [
        name,
        ", ".join(f"{number} x {size}" for size, number in sizes.most_common(3)),
        f"{worst.rounds}+" if _searches(category) else str(worst.rounds),
        format_duration(estimate.seconds(plan, index)),
        format_duration(worst.seconds),
        "; ".join(judged) or "its own checks",
    ]


def _has_links(category: PlannedCategory, sizes: Counter[int]) -> bool:
    """An NCCL test of one GPU has no speed that could need a limit."""
    ranks = max(sizes, default=1) * category.recipe.gpus_per_node
    return ranks > 1 or not check_of(category.recipe).uses_nccl


def _searches(category: PlannedCategory) -> bool:
    return category.multi_node and (category.diagnose_on_failure or category.scale == "diagnose")


def _exclusions(plan: Plan) -> list[str]:
    by_message = defaultdict(set)
    for category in plan.categories:
        for name, exclusion in category.excluded.items():
            by_message[exclusion.message].add(name)
    return [f"{hostlist(nodes, 60)}  {message}" for message, nodes in by_message.items()]


def _networks(spec: CertificationSpec, preview: Preview, plan: Plan) -> list[str]:
    networks = {batch.category: batch.network for batch in preview.batches}
    found = []
    for index, recipe in enumerate(category.recipe for category in plan.categories):
        devices = [f"{number} x {resource}" for resource, number in recipe.nic_resources.items()]
        nics = (claim for name, claim in recipe.claims.items() if name != GPU_CLAIM)
        devices += [f"{claim.count} x {claim.device_class}" for claim in nics]
        if "/dev/infiniband" in recipe.mounts:
            devices.append("the host's /dev/infiniband")
        named = (
            spec.options_for(plan.place.indexes[index] if plan.place else index).network_attachments
            or []
        )
        network = networks.get(index) or listing({each.network for each in named})
        if devices:
            found.append(f"{', '.join(devices)} a node" + (f", on {network}" if network else ""))
    return list(dict.fromkeys(found))


def _checks(preview: Preview, on_cluster: bool) -> list[str]:
    preflight, by_state = preview.preflight, defaultdict(list)
    for check in preflight.conditions(datetime.now(UTC)):
        partly = check.reason == Reason.NODES_EXCLUDED
        state = "passed with nodes left out" if partly else _STATES[check.status]
        by_state[state].append(check.type)
    if not on_cluster:
        by_state["not checked without --dry-run"] = [c for c in CHECKS if c not in preflight.made]
    return [f"{', '.join(checks)} {state}" for state, checks in by_state.items()]


def _longest(certification: Certification, plan: Plan, worst: list[_WorstCase]) -> list[str]:
    wall, gpu = sum(each.seconds for each in worst), sum(each.gpu_seconds for each in worst)
    all_gpus = max(
        (len(plan.nodes) - len(each.excluded)) * each.recipe.gpus_per_node
        for each in plan.categories
    )
    further = max(map(_per_group, filter(_searches, plan.categories)), default=0)
    deadline = seconds(certification.spec.deadline or "0s")
    if deadline and (further or deadline < wall):
        return [f"{_cost(deadline, deadline * all_gpus)}, which is the deadline"]
    lines = [f"{_cost(wall, gpu)}, if every group uses all of its time"]
    if further:
        each = _cost(further, further * all_gpus)
        lines.append(f"+ {each} for each round of fault isolation, up to --deadline")
    return lines


def _cost(wall: float, gpu: float) -> str:
    return f"{wall / 3600:,.1f} hours and {ceil(gpu / 3600):,} GPU-hours"
