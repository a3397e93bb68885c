"""Collects what the admission checks found, and turns it into conditions."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

from nvcre.api.conditions import CHECKS, Condition, ConditionType, Reason
from nvcre.api.errors import Forbidden
from nvcre.api.text import clip
from nvcre.engine.verdict import Stop

_PASSED = {
    ConditionType.SPEC_VALID: "The categories, options and thresholds are valid.",
    ConditionType.CLUSTER_READY: "Argo is installed, and the API server would accept the pods.",
    ConditionType.GPUS_READY: "Every target node is usable.",
    ConditionType.NETWORK_READY: "The nodes have the NICs that the tests ask for.",
    ConditionType.DCGM_READY: "Each node has a DCGM host engine, or the test starts one.",
}


@dataclass(frozen=True)
class Objection:
    check: ConditionType
    reason: Reason
    message: str
    category: str = field(default="", compare=False)
    """The first category that is affected. Empty if the whole Certification is."""
    over_quota: bool = False

    def __str__(self) -> str:
        return f"{self.category}: {self.message}" if self.category else self.message


@dataclass(frozen=True)
class Note:
    """A message that does not stop the run. A note with a reason is published as an Event."""

    message: str
    reason: str | None = None
    warning: bool = False


@dataclass
class Preflight:
    refusals: list[Objection] = field(default_factory=list)
    remarks: list[Objection] = field(default_factory=list)
    """Excluded nodes, and checks that could not be made."""
    notes: list[Note] = field(default_factory=list)
    made: set[ConditionType] = field(default_factory=set)
    """The checks that apply to this Certification."""
    statements: list[str] = field(default_factory=list)
    """The run's limits, which the report repeats so that nobody reads too much into a pass."""

    def refuse(
        self,
        check: ConditionType,
        reason: Reason,
        message: str,
        category: str = "",
        over_quota: bool = False,
    ) -> None:
        self._add(self.refusals, Objection(check, reason, message, category, over_quota))

    def refuse_once(self, check: ConditionType, reason: Reason, message: str, remedy: str) -> None:
        """Refuses the whole run, unless another category has done so with the same remedy."""
        if not any(each.message.endswith(remedy) for each in self.refusals):
            self.refuse(check, reason, f"{message} {remedy}")

    def remark(
        self, check: ConditionType, reason: Reason, message: str, category: str = ""
    ) -> None:
        self._add(self.remarks, Objection(check, reason, message, category))

    def note(self, message: str, reason: str | None = None, *, warning: bool = False) -> None:
        if (note := Note(message, reason, warning)) not in self.notes:
            self.notes.append(note)

    def state_limit(self, message: str, reason: str | None = None) -> None:
        self.note(message, reason, warning=True)
        if message not in self.statements:
            self.statements.append(message)

    def absorb(self, other: "Preflight", where: str = "") -> None:
        """Adds what another part of admission found. `where` names its set of machines."""

        def placed(each: Objection) -> Objection:
            return replace(each, category=" on ".join(filter(None, [each.category, where])))

        self.made |= other.made
        for own, found in (self.refusals, other.refusals), (self.remarks, other.remarks):
            for each in found:
                self._add(own, placed(each))
        for note in other.notes:
            message = f"{where}: {note.message}" if where else note.message
            self.note(message, note.reason, warning=note.warning)
        if not where:
            self.statements += (each for each in other.statements if each not in self.statements)

    @property
    def only_quota(self) -> bool:
        """Whether only a quota refuses the run. A running Certification may be using it up."""
        return bool(self.refusals) and all(each.over_quota for each in self.refusals)

    def failed_or_skipped(self, check: ConditionType) -> bool:
        unmade = (remark for remark in self.remarks if remark.reason == Reason.NOT_CHECKED)
        return any(objection.check == check for objection in (*self.refusals, *unmade))

    @contextmanager
    def checking(self, check: ConditionType, what: str) -> Iterator[None]:
        """Reports the check as not made, and not as passed, if a read inside is forbidden."""
        self.made.add(check)
        try:
            yield
        except Forbidden as error:
            self.remark(check, Reason.NOT_CHECKED, f"Not checked: {what} ({error}).")

    def _add(self, into: list[Objection], objection: Objection) -> None:
        self.made.add(objection.check)
        if objection not in into:
            into.append(objection)
            into.sort(key=lambda f: (CHECKS.index(f.check), list(Reason).index(f.reason)))

    def conditions(self, now: datetime) -> list[Condition]:
        return [self._condition(check, now) for check in CHECKS if check in self.made]

    def refusal(self, now: datetime) -> Stop:
        first = next(each for each in self.conditions(now) if each.status == "False")
        return Stop(first.reason, first.message)

    def _condition(self, check: ConditionType, now: datetime) -> Condition:
        refusals = [objection for objection in self.refusals if objection.check == check]
        found = refusals or [objection for objection in self.remarks if objection.check == check]
        reason = found[0].reason if found else Reason.CHECKED
        status: Literal["True", "False", "Unknown"] = (
            "False" if refusals else "Unknown" if reason == Reason.NOT_CHECKED else "True"
        )
        message = clip("\n".join(map(str, found)), 6144 if refusals else 1536) or _PASSED[check]
        return Condition(
            type=check, status=status, reason=reason, message=message, last_transition_time=now
        )
