"""Keeps each node's open findings from run to run. The merge and the node marks both use it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property

from nvcre.api.findings import Finding, Requirement
from nvcre.api.reasons import NodeReason
from nvcre.api.status import NodeState, Verdict
from nvcre.engine.causes import behind_switch
from nvcre.engine.coverage import Passes

Test = tuple[str, frozenset[tuple[str, str]]]
"""A category with its criteria. Each is one row of a merged report."""


def test_of(requirement: Requirement) -> Test:
    return requirement.category, frozenset(requirement.criteria.items())


@dataclass(eq=False)
class TestRun:
    """What one category of one finished run found, and what passed."""

    run: str
    started: datetime
    """When the run began."""
    time: datetime
    """When the category ended."""
    verdict: Verdict
    findings: Sequence[Finding]
    passes: Passes
    plain: Requirement
    """What a node that has only to run this test must show."""

    def entries(self, name: str) -> list["Entry"]:
        """Returns a node's findings, or else its pass."""
        return self._open.get(name) or [Entry(self, test_of(self.plain), self.plain)]

    @cached_property
    def _open(self) -> dict[str, list["Entry"]]:
        found: dict[str, list[Entry]] = defaultdict(list)
        test = test_of(self.plain)
        for finding in self.findings:
            for name, requirements in finding.requirements().items():
                found[name] += (Entry(self, test, each, finding) for each in requirements)
        return found


@dataclass(frozen=True, eq=False)
class Entry:
    """A finding with one of its requirements, or a pass."""

    source: TestRun
    test: Test
    requirement: Requirement
    finding: Finding | None = None

    @property
    def verdict(self) -> Verdict:
        """The best verdict that can be given while this entry stands."""
        if self.finding is None:
            return Verdict.PASSED
        of_run = self.source.verdict
        has_failed = of_run == Verdict.FAILED and self.finding.is_failure
        return of_run if has_failed or of_run == Verdict.REFUSED else Verdict.INCOMPLETE

    @property
    def is_gap(self) -> bool:
        """Whether it says nothing for or against the node."""
        is_untested = self.finding is not None and self.finding.result == NodeState.UNTESTED
        return is_untested and self.verdict != Verdict.FAILED

    def as_gap(self, name: str, reason: str, message: str) -> "Entry":
        """Returns the same test as one that the node has yet to pass."""
        gap = Finding(nodes=[name], result=NodeState.UNTESTED, reason=reason, message=message)
        requirement = self.requirement
        if self.finding is None:  # A harder test may have stood in, and need not be passed again.
            requirement = requirement.model_copy(update={"criteria": dict(sorted(self.test[1]))})
        if requirement.longer:  # The machine that gave the wrong values is gone.
            requirement = requirement.model_copy(update={"longer": None, "gpu": None})
        return replace(self, finding=gap, requirement=requirement)


@dataclass(frozen=True)
class Cleared:
    entry: Entry
    by: str
    at: datetime
    replaced: bool = False


@dataclass
class NodeHistory:
    name: str
    open: list[Entry] = field(default_factory=list)
    passes: dict[Test, list[Entry]] = field(default_factory=dict)
    """In order, since the last finding in that test."""
    cleared: list[Cleared] = field(default_factory=list)
    doubts: dict[Entry, str] = field(default_factory=dict)
    """Why the latest pass did not cover a finding."""

    def add(self, tests: Iterable[TestRun]) -> None:
        """Takes in one run. If it has the same test twice, the worse result counts."""
        entries = [entry for test in tests for entry in test.entries(self.name)]
        unpassed = {each.test for each in entries if each.finding}
        passes = [each for each in entries if each.test not in unpassed]
        self.open = [e for e in self.open if e.test in unpassed or not self._clear(e, passes)]
        self._note_hidden(entries)
        for each in entries:
            if each.is_gap:
                self.require(each)
            elif each.finding:
                self.open.append(each)
                self.passes.pop(each.test, None)
        for each in passes:
            self.passes.setdefault(each.test, []).append(each)

    def require(self, gap: Entry) -> None:
        """Notes a test that the node did not run, unless an earlier pass speaks for it."""
        if covering := self._covering(gap, [each[-1] for each in self.passes.values()]):
            self.passes.setdefault(gap.test, [replace(covering, test=gap.test)])
            return
        self.open = [
            each
            for each in self.open
            if not (each.is_gap and (each.test, each.requirement) == (gap.test, gap.requirement))
            or each.source.run == gap.source.run
        ]
        self.open.append(gap)

    def replace_machine(self, seen_by: str, at: datetime) -> None:
        """Another machine has the name. Only the findings on a path or a group still stand."""
        own = [
            each
            for each in self.open
            if each.verdict != Verdict.FAILED
            or not (each.requirement.across or each.requirement.together)
        ]
        self.cleared += (Cleared(each, seen_by, at, True) for each in own if not each.is_gap)
        self.void(NodeReason.NODE_REPLACED, "is another machine than the one that was tested", own)

    def void(self, reason: str, message: str, entries: Iterable[Entry] = ()) -> None:
        """Ends every pass and these findings. Their tests are still to be passed."""
        gone = dict.fromkeys([*entries, *(each[-1] for each in self.passes.values())])
        self.open = [each for each in self.open if each not in gone]
        self.open += (each.as_gap(self.name, reason, message) for each in gone)
        self.passes = {}

    def expire(self, before: datetime, max_age: str) -> None:
        """Ends the passes that are older than `before`."""
        old = [passes[-1] for passes in self.passes.values() if passes[-1].source.time < before]
        fresh = ((t, [p for p in own if p.source.time >= before]) for t, own in self.passes.items())
        self.passes = {test: passes for test, passes in fresh if passes}
        for each in old:
            message = f"passed on {each.source.time:%Y-%m-%d}, more than {max_age} ago"
            self.require(each.as_gap(self.name, NodeReason.PASS_EXPIRED, message))

    def current(self) -> dict[Test, list[Entry]]:
        """Returns for each test the open findings, or else the latest pass."""
        found: dict[Test, list[Entry]] = defaultdict(list)
        findings = {id(each.finding): each.finding for each in self.open if each.finding}
        linked = {key: behind_switch(each, findings.values()) for key, each in findings.items()}
        for each in self.open:
            finding = linked.get(id(each.finding))
            found[each.test].append(
                each if finding is each.finding else replace(each, finding=finding)
            )
        return {test: passes[-1:] for test, passes in self.passes.items()} | found

    def _note_hidden(self, later: Sequence[Entry]) -> None:
        """Notes each failure whose retest blamed only a switch, and so could not be a pass."""
        for entry in self.open:
            again = [(e.source.run, e.finding) for e in later if e.test == entry.test and e.finding]
            is_failed = entry.finding and entry.finding.result == NodeState.FAILED
            if is_failed and again and all(f.part and f.part.is_switch for _, f in again):
                self.doubts[entry] = (
                    f"was tested again in {again[0][0]}, which blamed only a switch. Repair that "
                    "switch and retest before you work on the node again"
                )
            elif again:
                self.doubts.pop(entry, None)

    def _clear(self, entry: Entry, passes: Iterable[Entry]) -> bool:
        if (covering := self._covering(entry, passes)) is None:
            return False
        if not entry.is_gap:
            self.cleared.append(Cleared(entry, covering.source.run, covering.source.time))
        if covering.test != entry.test:
            self.passes.setdefault(entry.test, []).append(replace(covering, test=entry.test))
        return True

    def _covering(self, entry: Entry, passes: Iterable[Entry]) -> Entry | None:
        """Returns a pass that covers the entry, by preference one of the same test."""
        doubt = None
        for each in sorted(passes, key=lambda each: each.test != entry.test):
            source = each.source
            if not source.passes.is_test_for(entry.requirement):
                continue
            if (lack := source.passes.gap(self.name, entry.requirement)) is None:
                return each
            if source.started > entry.source.started:
                variant = source.passes.category.partition("/")[2]
                doubt = doubt or f"passed {variant} in {source.run}, but clearing it takes {lack}"
        if doubt:
            self.doubts[entry] = doubt
        return None
