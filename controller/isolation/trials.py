"""What one group's run says in a search for faults."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from nvcre.api.conditions import Reason
from nvcre.api.reasons import SLOW, NodeReason
from nvcre.api.result import Outcome, Result
from nvcre.controller.isolation import outliers
from nvcre.controller.model.records import Group

BELOW_MEDIAN = NodeReason.BELOW_MEDIAN
BLANKS = 3
"""Runs without a result after which the search gives up on what they were to test."""


@dataclass(frozen=True, slots=True, eq=False)
class Trial:
    """If it neither passed nor failed, it is no evidence."""

    nodes: list[str]
    result: Result
    passed: bool = False
    failed: bool = False
    shortfall: outliers.Shortfall | None = None
    """Set where slowness alone failed it, or where it passed although far below its peers."""
    culprit: str | None = None
    """The node whose loss ended it."""

    @classmethod
    def of(
        cls, group: Group, median: float | None, limit: float, far: float = outliers.FAR
    ) -> "Trial":
        result = group.result or Result(verdict=Outcome.NO_RESULT, reason=Reason.RESULT_MISSING)
        if result.corrupt:
            return cls(group.nodes, result, failed=True)
        # The loss of one member says nothing of the others.
        if group.culprit or result.verdict not in (Outcome.PASSED, Outcome.FAILED):
            return cls(group.nodes, result, culprit=group.culprit)
        if result.verdict == Outcome.FAILED:
            return cls(group.nodes, result, failed=True)
        below = outliers.shortfall(group, median)
        if below and below.percent >= limit:
            return cls(group.nodes, result, failed=True, shortfall=below)
        notable = below if below and below.percent >= far else None
        return cls(group.nodes, result, passed=True, shortfall=notable)

    @property
    def slow(self) -> bool:
        return self.reason in SLOW

    @property
    def reason(self) -> str:
        return BELOW_MEDIAN if self.shortfall else self.result.reason

    @property
    def message(self) -> str:
        if self.shortfall:
            return self.shortfall.message
        return self.result.message.rstrip(". ") or self.result.reason


def alike(trials: Iterable[Trial]) -> list[Trial]:
    """The failures that have the most common reason."""
    failures = [trial for trial in trials if trial.failed]
    reasons = Counter(trial.reason for trial in failures).most_common(1)
    return [trial for trial in failures if trial.reason == reasons[0][0]]
