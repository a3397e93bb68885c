"""Moves an admitted Certification through its categories, round by round, to a verdict."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from nvcre.api.certification import CertificationSpec
from nvcre.api.conditions import Condition, ConditionType, Reason
from nvcre.api.errors import Forbidden
from nvcre.api.reasons import ExclusionReason
from nvcre.api.records import Assessment, Exclusion
from nvcre.api.status import CategoryStatus, ConfigMapRef, NodeCounts, NodeResult, NodeState
from nvcre.api.text import listing
from nvcre.controller.admission import fitness, networks
from nvcre.controller.admission.builder import Builder, PlaceholderLeft
from nvcre.controller.admission.cluster_reader import ClusterReader
from nvcre.controller.admission.preflight import Note, Preflight
from nvcre.controller.certification.pulls import Pulls
from nvcre.controller.certification.workflows import NameTaken, Workflows, ended_by
from nvcre.controller.certification.writer import CertificationWriter
from nvcre.controller.node_marks.reconciler import Marks
from nvcre.controller.node_marks.rules import Mark, kept_out_parts, still_open
from nvcre.controller.supervision.actions import BatchActions
from nvcre.controller.supervision.supervise import strays
from nvcre.engine import estimate, node_results, verdict
from nvcre.engine.rounds import as_batches
from nvcre.engine.run import Course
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
    detected: dict[int, networks.Detected] = field(default_factory=dict)
    """Networks that admission found a moment ago."""
    _published: list[CategoryStatus] = field(default_factory=list)
    _preflight: Preflight = field(default_factory=Preflight)

    def __post_init__(self) -> None:
        self.ledger = self.workflows.ledger
        if not self.ledger.plan.manifest:  # An earlier release began it.
            manifest = self.writer.owner.manifest(self.writer.object["spec"])
            self.ledger.plan = self.ledger.plan.model_copy(update={"manifest": manifest})
        self._course = Course(self.ledger)
        self._pulls = Pulls(
            self.workflows.client, self.writer.owner, self.ledger.plan, self.workflows.cache.node
        )

    async def step(self, now: datetime) -> datetime | None:
        """Does all that can be done now. Returns when to look again, if no event comes first."""
        stop = self.writer.stop_asked(now) or verdict.recorded_stop(self.ledger)
        begun = False
        if not self.ledger.batches and (again := await self._pull(stop, now)):
            return again
        while True:
            if not stop and self._has_uncounted_round():
                # If the round's record and Workflow are both deleted, only the status shows it.
                await self._report([], True, now)
            try:
                actions = await self._follow(stop, now, begun)
            except NameTaken as error:
                stop, begun = Stop(Reason.WORKFLOW_NAME_COLLISION, str(error)), False
                continue
            index = self._course.current()
            if self.ledger.open_batches or any(each.holds_gpus for each in actions):
                await self._report(actions, begun, now)
                moments = [each.wake_at for each in actions]
                moments.append(None if stop else self.writer.deadline)
                return min(filter(None, moments), default=None)

            if self.ledger.batches:
                await self.workflows.store.confirm()
            if index is None:
                await self._finish(verdict.last_stop(stop, self.ledger, self._course.ended), now)
                return None
            if stop := stop or verdict.stop_after_failure(self.spec, self._course.ended):
                await self._finish(stop, now)
                return None
            stop = await self._begin_round(index, now)
            begun = stop is None

    async def cut_short(self, stop: Stop, now: datetime) -> None:
        """Gives a run without pods a verdict from its records, and marks no node."""
        self.marks = None
        for batch in self.ledger.open_batches:
            await self.workflows.close(batch, stop, now)
        is_over = self._course.current() is None
        await self._finish(
            verdict.last_stop(stop, self.ledger, self._course.ended) if is_over else stop, now
        )

    async def mark_failures(self, now: datetime) -> None:
        """Marks the nodes as a cancellation would, if a test has failed. It writes no record."""
        ledger = replace(self.ledger, batches=dict(self.ledger.batches))
        for batch in ledger.open_batches:
            cut = ended_by(verdict.CANCELLED, batch, now)
            groups = [cut.get(index, group) for index, group in enumerate(batch.groups)]
            ledger.put(batch.model_copy(update={"groups": groups, "closed_at": now}))
        ledger.assessments = dict(enumerate(Course(ledger).every()))
        if self.marks and any(each.failed for each in ledger.assessments.values()):
            await self.marks.record(self.writer.owner, ledger)

    async def _pull(self, stop: Stop | None, now: datetime) -> datetime | None:
        """Returns when to look again, while nodes are still pulling the images."""
        was_pulling = self.writer.status.reason == Reason.PULLING_IMAGES
        if not stop and (waiting := await self._pulls.advance(now)):
            self.detected.clear()
            message, look_again = waiting
            phase = verdict.in_progress(Reason.PULLING_IMAGES, message)
            nodes = NodeCounts(total=len(self.ledger.plan.nodes))
            await self._write(phase, await self._categories([]), now, nodes=nodes)
            return look_again
        if was_pulling:  # After a restart, the earlier pods are not in memory.
            await self._pulls.clear()
        return None

    def _has_uncounted_round(self) -> bool:
        """Returns whether a round is about to start that the status does not count yet."""
        if all(batch.created_at for batch in self.ledger.open_batches):
            return False
        index, shown = self._course.current() or 0, self.writer.status.category_statuses
        rounds = verdict.open_category(self.writer.owner, self.ledger, index).rounds
        return not shown or shown[index].rounds != rounds

    async def _follow(self, stop: Stop | None, now: datetime, new: bool) -> list[BatchActions]:
        actions = []
        for batch in self.ledger.open_batches:
            actions.append(await self.workflows.advance(batch, stop, now, new=new))
            key = batch.category, batch.round, batch.index
            limited = self.ledger.plan.categories[batch.category].max_concurrent
            if limited and not stop and not self.ledger.batches[key].closed_at:
                break  # Argo's limit is per Workflow, so the next batch must wait.

        running = {batch.workflow for batch in self.ledger.open_batches}
        pods = self.workflows.cache.pods_of(self.writer.owner)
        late = strays((p for p in pods if p.is_live and p.workflow not in running), now)
        await self.workflows.pods.remove(late.remove)
        return [*actions, late]

    async def _begin_round(self, index: int, now: datetime) -> Stop | None:
        ledger, earlier, owner = self.ledger, self.ledger.batches_of(index), self.writer.owner
        absent, cache = ledger.absent(index), self.workflows.cache
        gone = await self._taken(index, absent) | fitness.stuck(cache.pods_of(owner), absent)
        gone |= fitness.departures(ledger.plan, index, self.spec.target, cache.node, absent)
        round_, left = self._course.next_round(gone)

        builder = Builder(owner, index, ledger.plan.categories[index])
        network = next((batch.network for batch in earlier if batch.network), None)
        number = earlier[-1].round + 1 if earlier else 0
        try:
            if round_.groups and builder.category.detects_network and network is None:
                network = await self._detect(builder)
            batches = as_batches(owner, index, builder.category, round_, number, network, left, now)
            await self.workflows.record(batches)
        except networks.NoNetwork as error:
            reason = Reason.SECONDARY_NETWORK_DETECTION_FAILED
            self._preflight.refuse(
                networks.CHECK, reason, str(error), builder.category.recipe.category
            )
        except PlaceholderLeft as error:
            reason = Reason.WORKFLOW_VALIDATION_FAILED
            self._preflight.refuse(ConditionType.SPEC_VALID, reason, str(error))
        return self._preflight.refusal(now) if self._preflight.refusals else None

    async def _taken(self, index: int, absent: Collection[str]) -> dict[str, Exclusion]:
        """Returns the nodes whose GPUs other pods hold, unless admission has just checked that."""
        cache, plan = self.workflows.cache, self.ledger.plan
        if not (self.ledger.batches or self.writer.status.reason == Reason.PULLING_IMAGES):
            return {}
        await cache.neighbours.known()
        recipe = plan.categories[index].recipe
        return {
            name: why
            for name in (node.name for node in plan.nodes if node.name not in absent)
            if (why := fitness.taken(cache.node(name), recipe, cache.neighbours.usage(name)))
        }

    async def _detect(self, builder: Builder) -> str:
        """Returns the category's network. Hours may have passed, so it is detected again."""
        recipe, reader = builder.category.recipe, ClusterReader(self.workflows.client, [])
        detected = self.detected.get(builder.index) or await networks.detect(
            reader, builder.owner.namespace, recipe.network_resource or ""
        )
        if detected.choice:
            message = f"{recipe.category}: {detected.choice}"
            self.writer.notes.append(Note(message, "SecondaryNetworkDetection"))
        return detected.network

    async def _report(self, actions: Sequence[BatchActions], begun: bool, now: datetime) -> None:
        self.detected.clear()
        categories = await self._categories(self._course.ended)
        blocked = [message for each in actions for message in each.blocked]
        index = min(len(self._course.ended), len(categories) - 1)
        phase = verdict.running(categories, index, blocked, begun)
        nodes = NodeCounts(total=len(self.ledger.plan.nodes))
        end = estimate.completion(self.ledger.plan, index, self.ledger.batches_of(index))
        await self._write(phase, categories, now, nodes=nodes, expected_completion_time=end)

    async def _finish(self, stop: Stop | None, now: datetime) -> None:
        ledger, every = self.ledger, self._course.every()
        begun = [each for index, each in enumerate(every) if ledger.batches_of(index)]
        await self._store(every)
        categories = await self._categories(begun)
        results = node_results.overall(every)
        name = await self.workflows.store.write_node_results(results)

        phase = verdict.conclusion(every, stop)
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

    async def _store(self, assessments: Sequence[Assessment]) -> None:
        """Writes the latest first, since earlier assessments may name it as a failure's cause."""
        for index, assessment in reversed(list(enumerate(assessments))):
            if self.ledger.assessments.get(index) is not assessment:
                await self.workflows.store.write_assessment(index, assessment)
                self.ledger.assessments[index] = assessment

    async def _categories(self, over: Sequence[Assessment]) -> list[CategoryStatus]:
        """Returns every category's status, after writing the node lists that it refers to."""
        owner, ledger = self.writer.owner, self.ledger
        if len(over) > len(self._published):
            await self._store(over)
            await self.workflows.store.write_node_lists(verdict.node_lists(over))
            for index in range(len(self._published), len(over)):
                await self.workflows.conclude(index, over[index])
                await self.workflows.remove_volumes(index)
            self._published = verdict.ended_categories(owner, ledger, over)
        later = range(len(over), len(ledger.plan.categories))
        return [*self._published, *(verdict.open_category(owner, ledger, i) for i in later)]

    async def _write(
        self, phase: verdict.Phase, categories: list[CategoryStatus], now: datetime, **more: object
    ) -> None:
        plan = self.ledger.plan
        checks: dict[str, Condition] = {
            c.type: c for c in plan.checks + self._preflight.conditions(now)
        }
        more |= verdict.progress(plan, len(self._course.ended), categories)
        if phase.verdict:
            final = self.writer.next_status(phase, list(checks.values()), now, **more)
            await self.writer.confirm()
            await self.workflows.store.write_verdict(final)
        await self.writer.write_status(phase, list(checks.values()), now, **more)
