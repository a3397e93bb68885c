"""Moves an admitted Certification to a verdict. Its sets of like machines run side by side."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import takewhile

from nvcre.api.certification import CertificationSpec
from nvcre.api.conditions import Condition, Reason
from nvcre.api.errors import Forbidden
from nvcre.api.reasons import ExclusionReason
from nvcre.api.status import (
    CategoryStatus,
    ConfigMapRef,
    NodeCounts,
    NodeResult,
    NodeState,
    SetStatus,
)
from nvcre.api.text import listing
from nvcre.controller.admission import fitness
from nvcre.controller.admission.preflight import Note, Preflight
from nvcre.controller.certification.pulls import Pulls
from nvcre.controller.certification.set_run import SetRun
from nvcre.controller.certification.workflows import NameTaken, Workflows
from nvcre.controller.certification.writer import CertificationWriter
from nvcre.controller.node_marks.reconciler import Marks
from nvcre.controller.node_marks.rules import Mark, kept_out_parts, still_open
from nvcre.controller.supervision.actions import BatchActions
from nvcre.engine import estimate, node_results, verdict
from nvcre.engine.verdict import Stop


@dataclass
class Run:
    """All of its state can be rebuilt from the ledger, so it is dropped after any error."""

    writer: CertificationWriter
    spec: CertificationSpec
    workflows: Workflows
    marks: Marks | None
    known_marks: Callable[[], Mapping[str, Mark]] = dict
    """Returns the nodes' open findings, which may be known even with the node marks off."""
    _preflight: Preflight = field(default_factory=Preflight)

    def __post_init__(self) -> None:
        whole = self.workflows
        self.ledger, self.store = whole.ledger, whole.store
        if not self.ledger.plan.manifest:  # An earlier release began it.
            manifest = self.writer.owner.manifest(self.writer.object["spec"])
            self.ledger.plan = self.ledger.plan.model_copy(update={"manifest": manifest})
        self.sets = [SetRun.of(whole, own, self.writer) for own in self.ledger.each_set]
        self._pulls = Pulls(whole.client, whole.owner, self.ledger.plan.joined(), whole.cache.node)

    async def step(self, now: datetime) -> datetime | None:
        """Does all that can be done now. Returns when to look again, if no event comes first."""
        recorded = (verdict.recorded_stop(each.ledger) for each in self.sets)
        stop = self.writer.stop_asked(now) or next(filter(None, recorded), None)
        if stop and any(each.was_pulling for each in self.sets):
            await self._pulls.stop()
        for each in self.sets:
            each.pulling = None
        actions: list[list[BatchActions]] = [[] for _ in self.sets]
        due, begun = list(range(len(self.sets))), list[int]()
        while due:
            if not stop and any(each.has_uncounted_round() for each in self.sets):
                # If the round's record and Workflow are both deleted, only the status shows it.
                await self._report(actions, due, now)
            try:
                for at in due:
                    actions[at] = await self.sets[at].follow(stop, now, at in begun)
            except NameTaken as error:
                stop = Stop(Reason.WORKFLOW_NAME_COLLISION, str(error))
                due, begun = list(range(len(self.sets))), []
                continue
            idle = [at for at in due if not _is_busy(self.sets[at], actions[at])]
            begun = [at for at in begun if at not in idle]
            due = [at for at in idle if await self._go_on(self.sets[at], stop, now)]
            begun += due

        if any(map(_is_busy, self.sets, actions)):
            await self._report(actions, begun, now)
            moments = [each.wake_at for own in actions for each in own]
            moments += (each.pulling[1] for each in self.sets if each.pulling)
            moments.append(None if stop else self.writer.deadline)
            return min(filter(None, moments), default=None)
        if self._has_batches:
            await self.store.confirm()
        await self._finish(stop, now)
        return None

    async def cut_short(self, stop: Stop, now: datetime) -> None:
        """Gives a run without pods a verdict from its records, and marks no node."""
        self.marks = None
        for each in self.sets:
            for batch in each.ledger.open_batches:
                await each.workflows.close(batch, stop, now)
        await self._finish(stop, now)

    async def mark_failures(self, now: datetime) -> None:
        """Marks the nodes as a cancellation would, if a test has failed. It writes no record."""
        cut = [each.if_cancelled(now) for each in self.sets]
        if self.marks and any(each.failed for own in cut for each in own.assessments.values()):
            whole = replace(self.ledger, sets=cut) if self.ledger.sets else cut[0]
            await self.marks.record(self.writer.owner, whole)

    @property
    def _has_batches(self) -> bool:
        return any(each.ledger.batches for each in self.sets)

    async def _go_on(self, own: SetRun, stop: Stop | None, now: datetime) -> bool:
        """Begins the next round of a set that has none open. Returns whether it did."""
        if (index := own.course.current()) is None or stop or own.stop:
            return False
        if self.spec.stop_on_failure and not own.ledger.batches_of(index):
            for each in self.sets:
                each.course.current()
            if any(ended.failed for each in self.sets for ended in each.course.ended):
                name = own.ledger.plan.categories[index].recipe.category
                own.stop = verdict.stop_after_failure(name)
                return False
        if self._has_batches:
            await self.store.confirm()
        if not own.ledger.batches_of(index) and await self._is_pulling(own, index, now):
            return False
        own.stop = await own.begin_round(index, self._preflight, now)
        return own.stop is None

    async def _is_pulling(self, own: SetRun, index: int, now: datetime) -> bool:
        """Has a set's nodes pull the images of a category. Returns whether it has to wait."""
        nodes = [name for group in own.course.next_round({})[0].groups for name in group.nodes]
        earlier = takewhile(lambda each: each is not own, self.sets)
        index += sum(len(each.ledger.plan.categories) for each in earlier)
        own.pulling = await self._pulls.advance(index, nodes, own.idle_since, now)
        if own.was_pulling and not own.pulling:
            await self._pulls.clear()  # After a restart, the earlier pods are not in memory.
        return bool(own.pulling)

    async def _report(
        self, actions: Sequence[Sequence[BatchActions]], begun: Collection[int], now: datetime
    ) -> None:
        phases, categories, ends = [], [], []
        for at, each in enumerate(self.sets):
            each.detected.clear()
            each.course.current()
            own = await each.categories(each.course.ended)
            blocked = [message for one in actions[at] for message in one.blocked]
            phases.append(each.phase(own, blocked, at in begun))
            categories += own
            batches = each.ledger.batches_of(each.position)
            since = each.idle_since if each.pulling else None
            ends.append(estimate.completion(each.ledger.plan, each.position, batches, since))
        end = max(filter(None, ends), default=self.writer.status.expected_completion_time)
        phase = verdict.of_sets(self.ledger.plan, phases)
        counts = [NodeCounts(total=len(each.ledger.plan.nodes)) for each in self.sets]
        await self._write(
            phase,
            categories,
            now,
            nodes=NodeCounts(total=len(self.ledger.plan.nodes)),
            sets=self._set_statuses(phases, counts),
            expected_completion_time=end,
        )

    def _set_statuses(
        self, phases: Sequence[verdict.Phase], counts: Sequence[NodeCounts]
    ) -> list[SetStatus] | None:
        return list(map(verdict.set_status, self.ledger.plan.sets or (), phases, counts)) or None

    async def _finish(self, stop: Stop | None, now: datetime) -> None:
        ledger, phases, categories, by_set = self.ledger, [], [], []
        for own in self.sets:
            why = own.stop or stop
            if own.course.current() is None:
                why = verdict.last_stop(stop, own.ledger, own.course.ended)
            every = own.course.every()
            await own.store(every)
            begun = [each for index, each in enumerate(every) if own.ledger.batches_of(index)]
            categories += await own.categories(begun)
            by_set.append(node_results.overall(every))
            phases.append(verdict.conclusion(every, why))
        results = sorted((each for own in by_set for each in own), key=lambda each: each.name)
        name = await self.store.write_node_results(results)

        phase = verdict.of_sets(ledger.plan, phases)
        if held_back := await self._mark():
            phase = phase.noting(held_back)
            self.writer.notes.append(Note(held_back, "NodeMarksLimited", warning=True))
        if earlier := still_open(self.known_marks(), self.writer.owner, ledger, now):
            phase = phase.noting(earlier)
            self.writer.notes.append(Note(earlier, "FindingsStillOpen", warning=True))
        if gone := self._gone(results):
            phase = phase.noting(f"Deleted or replaced since passing: {listing(gone)}.")
        reference = ConfigMapRef(name=name)
        await self._write(
            phase,
            categories,
            now,
            nodes=node_results.tally(results),
            sets=self._set_statuses(phases, list(map(node_results.tally, by_set))),
            node_results_ref=reference,
            kept_out=kept_out_parts(self.known_marks(), [each.name for each in results]) or None,
        )
        await self.writer.remove_finalizer()

    def _gone(self, results: Sequence[NodeResult]) -> list[str]:
        """Returns the nodes that passed, and have since been deleted or replaced."""
        look_up = self.workflows.cache.node
        passed = {each.name for each in results if each.result == NodeState.PASSED}
        return [
            node.name
            for node in self.ledger.plan.nodes
            if node.name in passed
            and (why := fitness.lost(node, look_up(node.name), self.spec.target))
            and why.reason == ExclusionReason.NODE_GONE
        ]

    async def _mark(self) -> str | None:
        if self.marks is None:
            return None
        try:
            return await self.marks.record(self.writer.owner, self.ledger)
        except Forbidden as error:  # A retry would not help, and the verdict must be written.
            return f"No node was marked: {error}."

    async def _write(
        self, phase: verdict.Phase, categories: list[CategoryStatus], now: datetime, **more: object
    ) -> None:
        plan = self.ledger.plan
        checks: dict[str, Condition] = {
            c.type: c for c in plan.checks + self._preflight.conditions(now)
        }
        more |= verdict.progress(
            plan, sum(len(each.course.ended) for each in self.sets), categories
        )
        if phase.verdict:
            final = self.writer.next_status(phase, list(checks.values()), now, **more)
            await self.writer.confirm()
            await self.store.write_verdict(final)
        await self.writer.write_status(phase, list(checks.values()), now, **more)


def _is_busy(own: SetRun, actions: Sequence[BatchActions]) -> bool:
    return bool(own.ledger.open_batches or own.pulling) or any(each.holds_gpus for each in actions)
