"""Prepares the files of `nvcre check` for a merge, by holding each machine to the others."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from pydantic import ValidationError

from nvcre.api.documents import DocumentError
from nvcre.api.records import Exclusion, Group, Ledger, PlannedCategory
from nvcre.api.report import Report
from nvcre.api.status import Verdict
from nvcre.api.text import count
from nvcre.checks import check_of
from nvcre.engine import measurements
from nvcre.engine.measurements import Measurement
from nvcre.engine.run import can_carry_out
from nvcre.engine.verdict import Stop, strongest
from nvcre.judge.peers import usual_fact
from nvcre.judge.reasons import Judgement, conclude, worded_for
from nvcre.judge.wording import for_vendor
from nvcre.report import local

_NOT_WHOLE = "has damaged records. Give a file that `nvcre check` wrote, or upgrade nvcre."


@dataclass
class _Check:
    """One machine's report, and its ledger, which the comparisons change."""

    report: Report
    ledger: Ledger
    had_gpus: int = 0
    """The most GPUs of this model that an earlier check of the machine saw."""
    is_changed: bool = False

    @property
    def machine(self) -> str:
        return self.report.nodes[0].name

    @property
    def gpus(self) -> int:
        return max(each.recipe.gpus_per_node for each in self.ledger.plan.categories)

    def last_groups(self) -> Iterator[tuple[int, Group]]:
        for index in range(len(self.ledger.plan.categories)):
            yield from ((index, last.groups[0]) for last in self.ledger.rounds(index)[-1:])

    def change(self, index: int, group: Group, category: PlannedCategory) -> None:
        """Replaces a category's last group, and the plan by which that group is assessed."""
        ledger = self.ledger
        batch = [each for each in ledger.batches_of(index) if each.groups][-1]
        ledger.put(batch.model_copy(update={"groups": [group]}))
        categories = [category if at == index else c for at, c in enumerate(ledger.plan.categories)]
        ledger.plan = ledger.plan.model_copy(update={"categories": categories})
        self.is_changed = True


@dataclass
class Prepared:
    runs: list[Report]
    """A machine's first check is named `check`, its second `check-2`, and so on."""
    refused: dict[str, Exclusion] = field(default_factory=dict)
    """The machines whose latest check was refused."""


def prepared(reports: Sequence[Report]) -> Prepared:
    """Returns the runs to merge. The reports must be in order. Those of a cluster are unchanged."""
    found, checks = Prepared([]), defaultdict[str, list[_Check]](list)
    for report in reports:
        if not report.local or report.merged_from:
            found.runs.append(report)
        elif report.verdict == Verdict.REFUSED:
            why = Exclusion(reason=report.reason, message=f"was not checked: {report.message}")
            found.refused[_refused_machine(report)] = why
        else:
            check = _Check(report, _ledger(report))
            earlier = checks[check.machine]
            check.had_gpus = max((c.gpus for c in earlier if c.report.gpu == report.gpu), default=0)
            earlier.append(check)
            found.refused.pop(check.machine, None)
    for own in checks.values():
        _refuse_shared_name(own)

    # Each check is compared with one check of every other machine, so no machine has two votes.
    turns = [
        [own[min(turn, len(own) - 1)] for own in checks.values()]
        for turn in range(max(map(len, checks.values()), default=0))
    ]
    for turn, peers in enumerate(turns):
        due = {id(own[turn]) for own in checks.values() if turn < len(own)}
        _compare_counts(peers, due)
        _compare_results(peers, due)
        name = f"check-{turn + 1}" if turn else "check"
        found.runs += (_report(each, name) for each in peers if id(each) in due)
    return found


def _refused_machine(report: Report) -> str:
    match report.manifest:
        case {"spec": {"target": {"nodeNames": [str(name)]}}}:
            return name
    raise DocumentError(f"{report.name} {_NOT_WHOLE}")


def _ledger(report: Report) -> Ledger:
    try:
        ledger = local.Records.model_validate(report.records).ledger()
    except ValidationError:
        raise DocumentError(f"{report.name} {_NOT_WHOLE}") from None
    plan, names = ledger.plan, [node.name for node in report.nodes]
    groups = [group for batch in ledger.batches.values() for group in batch.groups]
    begun = {batch.category for batch in ledger.batches.values()}
    if not (
        len(names) == 1
        and report.verdict
        and [node.name for node in plan.nodes] == names
        and [each.recipe.category for each in plan.categories]
        == [each.name for each in report.categories]
        and report.categories
        and begun == set(range(len(begun))) <= set(range(len(plan.categories)))
        and all(group.nodes == names and group.result for group in groups)
        and all(each.scale == "intra-node" and each.repeat_count == 1 for each in plan.categories)
        and can_carry_out(plan)
    ):
        raise DocumentError(f"{report.name} {_NOT_WHOLE}")
    ledger.plan = plan.model_copy(update={"manifest": report.manifest})
    return ledger


def _refuse_shared_name(checks: Sequence[_Check]) -> None:
    """Refuses two machines of one name, since the pass of one would clear the other's failure."""

    def gpus(report: Report) -> set[str]:
        readings = (each for own in (report.nodes[0].parts or {}).values() for each in own)
        return {each.id for each in readings if each.kind == "gpu" and each.id}

    for one, other in pairwise(each.report for each in checks):
        overlap = (one.completion_time or one.start_time) > other.start_time
        if overlap and gpus(one) and gpus(other) and gpus(one).isdisjoint(gpus(other)):
            raise DocumentError(
                f"two machines are both named {checks[0].machine}. "
                "Check them again, and give each its own --node-name."
            )


def _compare_counts(peers: Sequence[_Check], due: set[int]) -> None:
    """Fails a machine that lacks a GPU. One with half as many may be another kind of machine."""
    counts = defaultdict(list)
    for each in peers:
        counts[each.ledger.plan.product].append(each.gpus)
    usual = {product: usual_fact(seen) or 0 for product, seen in counts.items()}
    for check in (each for each in peers if id(each) in due):
        plan, has = check.ledger.plan, check.gpus
        if not 0 < has < (wanted := max(usual[plan.product], check.had_gpus)):
            continue
        who = "an earlier check saw" if wanted == check.had_gpus else "other nodes have"
        vendor = plan.categories[0].recipe.expectation.vendor
        tool = for_vendor("nvidia-smi", vendor)
        message = f"{tool} sees {count(has, 'GPU')}, where {who} {wanted}."
        if wanted % has == 0:
            note = f"{check.machine}: {message} If that is intended, merge its file separately."
            check.ledger.plan = plan.model_copy(update={"statements": [*plan.statements, note]})
            check.is_changed = True
            continue
        resized = [_with_gpus(each, wanted) for each in plan.categories]
        check.ledger.plan = plan.model_copy(update={"categories": resized})
        for index, group in list(check.last_groups()):
            counts_gpus = "gpu" in check_of(resized[index].recipe).examines
            if counts_gpus and group.result and group.result.ran_well:
                result = conclude(Judgement("TooFewGPUs", message), 1, group.result)
                result = worded_for(result, vendor)
                check.change(index, group.model_copy(update={"result": result}), resized[index])


def _with_gpus(category: PlannedCategory, gpus: int) -> PlannedCategory:
    recipe = category.recipe.model_copy(update={"gpus_per_node": gpus})
    return category.model_copy(update={"recipe": recipe})


def _compare_results(peers: Sequence[_Check], due: set[int]) -> None:
    """Compares the machines of one kind as the engine compares the nodes of one round."""
    alike: dict[Hashable, list[tuple[_Check, int, Group]]] = defaultdict(list)
    for check in peers:
        plan, seen = check.ledger.plan, Counter[str]()
        for index, group in check.last_groups():
            name = plan.categories[index].recipe.category
            seen[name] += 1
            alike[name, seen[name], plan.product, check.gpus].append((check, index, group))
    for members in alike.values():
        first, index, _ = members[0]
        groups = [group for _, _, group in members]
        compared = measurements.of_ordinary_groups(groups, first.ledger.plan.categories[index])
        for (check, index, _), measurement in zip(members, compared, strict=True):
            if id(check) in due:
                _apply(check, index, measurement)


def _apply(check: _Check, index: int, measurement: Measurement) -> None:
    group, result, category = (
        measurement.group,
        measurement.result,
        check.ledger.plan.categories[index],
    )
    if behind := measurement.shortfall:
        usual = {category.rules.like(1, result.transport): behind.median}
        rules = category.rules.model_copy(update={"usual": usual})
        category = category.model_copy(update={"rules": rules})
    if behind or result != group.result:
        check.change(index, group.model_copy(update={"result": result}), category)


def _report(check: _Check, name: str) -> Report:
    """Returns the machine's report with what its peers showed. Peers never improve a verdict."""
    old = report = check.report
    if check.is_changed and old.verdict:
        stop = Stop(old.reason, old.notice) if old.notice else None
        new = local.report_of(check.ledger, _logs(old), stop, old.completion_time or old.start_time)
        if new.verdict and strongest([new.verdict, old.verdict]) == new.verdict:
            report = new
    return report.model_copy(update={"name": name, "records": None})


def _logs(report: Report) -> Mapping[str, str]:
    groups = (group for each in report.categories for group in each.failed_groups or ())
    return {group.name: group.failure_log.tail for group in groups if group.failure_log}
