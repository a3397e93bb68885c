"""Moves one set of like machines through its categories, round by round."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from nvcre.api.conditions import ConditionType, Reason
from nvcre.api.records import Assessment, Exclusion, Ledger
from nvcre.api.status import CategoryStatus
from nvcre.controller.admission import fitness, networks
from nvcre.controller.admission.builder import Builder, PlaceholderLeft
from nvcre.controller.admission.cluster_reader import ClusterReader
from nvcre.controller.admission.preflight import Note, Preflight
from nvcre.controller.certification.workflows import Workflows, ended_by
from nvcre.controller.certification.writer import CertificationWriter
from nvcre.controller.supervision.actions import BatchActions
from nvcre.controller.supervision.supervise import strays
from nvcre.engine import verdict
from nvcre.engine.rounds import as_batches
from nvcre.engine.run import Course
from nvcre.engine.verdict import Phase, Stop


@dataclass
class SetRun:
    """A fleet of one kind is one set."""

    workflows: Workflows
    writer: CertificationWriter
    detected: dict[int, networks.Detected] = field(default_factory=dict)
    """Networks that admission found a moment ago."""
    stop: Stop | None = None
    """Why this set ends early, while the others may go on."""
    pulling: tuple[str, datetime] | None = None
    """While its nodes pull images, a message on their progress and when to look again."""
    _published: list[CategoryStatus] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.ledger = self.workflows.ledger
        self.course = Course(self.ledger)

    @classmethod
    def of(cls, whole: Workflows, ledger: Ledger, writer: CertificationWriter) -> "SetRun":
        if not (number := ledger.plan.set_number):
            return cls(whole, writer)
        owner, store = whole.owner.of_set(number), whole.store.of_set(number)
        return cls(replace(whole, owner=owner, ledger=ledger, store=store), writer)

    @property
    def was_pulling(self) -> bool:
        """Whether the status says that the set's nodes are pulling images."""
        status, place = self.writer.status, self.ledger.plan.place
        reasons = (each.reason for each in status.sets or () if place and each.name == place.name)
        return next(reasons, status.reason) == Reason.PULLING_IMAGES

    @property
    def idle_since(self) -> datetime:
        """When its last round ended, or else when it was admitted."""
        closed = (batch.closed_at for batch in self.ledger.batches.values() if batch.closed_at)
        return max(closed, default=self.ledger.plan.admitted_at)

    async def follow(self, stop: Stop | None, now: datetime, new: bool) -> list[BatchActions]:
        """Advances the open batches, and removes the pods that have outlived theirs."""
        actions = []
        for batch in self.ledger.open_batches:
            actions.append(await self.workflows.advance(batch, stop, now, new=new))
            key = batch.category, batch.round, batch.index
            limited = self.ledger.plan.categories[batch.category].max_concurrent
            if limited and not stop and not self.ledger.batches[key].closed_at:
                break  # Argo's limit is per Workflow, so the next batch must wait.

        owner, running = (
            self.workflows.owner,
            {batch.workflow for batch in self.ledger.open_batches},
        )
        pods = (p for p in self.workflows.cache.pods_of(owner) if p.workflow not in running)
        own = (p for p in pods if not owner.set_number or p.workflow.startswith(owner.stem))
        late = strays((pod for pod in own if pod.is_live), now)
        await self.workflows.pods.remove(late.remove)
        return [*actions, late]

    def has_uncounted_round(self) -> bool:
        """Returns whether a round is about to start that the status does not count yet."""
        if all(batch.created_at for batch in self.ledger.open_batches):
            return False
        index = self.course.current() or 0
        own = verdict.open_category(self.workflows.owner, self.ledger, index)
        shown = [each for each in self.writer.status.category_statuses or () if each.set == own.set]
        return not shown or shown[index].rounds != own.rounds

    def phase(
        self, categories: Sequence[CategoryStatus], blocked: Sequence[str], begun: bool
    ) -> Phase:
        """Returns what the set is doing, while the run has no verdict."""
        if self.pulling:
            return verdict.in_progress(Reason.PULLING_IMAGES, self.pulling[0])
        if self.ledger.plan.place and not self.ledger.batches_of(self.position) and not self.stop:
            return verdict.in_progress(Reason.WORKFLOW_RUNNING, "Waiting for its next test.")
        if (
            self.ledger.plan.place
            and not self.ledger.open_batches
            and (self.stop or self.course.current() is None)
        ):
            return verdict.in_progress(Reason.WORKFLOW_RUNNING, "Its tests have ended.")
        return verdict.running(categories, self.position, blocked, begun)

    @property
    def position(self) -> int:
        """The category that is under way, or else the last one."""
        return min(len(self.course.ended), len(self.ledger.plan.categories) - 1)

    def if_cancelled(self, now: datetime) -> Ledger:
        """Returns the ledger as a cancellation would leave it. It writes no record."""
        ledger = replace(self.ledger, batches=dict(self.ledger.batches))
        for batch in ledger.open_batches:
            cut = ended_by(verdict.CANCELLED, batch, now)
            groups = [cut.get(index, group) for index, group in enumerate(batch.groups)]
            ledger.put(batch.model_copy(update={"groups": groups, "closed_at": now}))
        ledger.assessments = dict(enumerate(Course(ledger).every()))
        return ledger

    async def begin_round(self, index: int, preflight: Preflight, now: datetime) -> Stop | None:
        """Records the next round. Returns why the set must stop, if the round cannot be built."""
        ledger, earlier, owner = self.ledger, self.ledger.batches_of(index), self.workflows.owner
        absent, cache = ledger.absent(index), self.workflows.cache
        gone = await self._taken(index, absent) | fitness.stuck(cache.pods_of(owner), absent)
        gone |= fitness.departures(ledger.plan, index, self.workflows.target, cache.node, absent)
        round_, left = self.course.next_round(gone)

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
            preflight.refuse(networks.CHECK, reason, str(error), builder.category.recipe.category)
            return preflight.refusal(now)
        except PlaceholderLeft as error:
            reason = Reason.WORKFLOW_VALIDATION_FAILED
            preflight.refuse(ConditionType.SPEC_VALID, reason, str(error))
            return preflight.refusal(now)
        return None

    async def _taken(self, index: int, absent: Collection[str]) -> dict[str, Exclusion]:
        """Returns the nodes whose GPUs other pods hold, unless admission has just checked that."""
        cache, plan = self.workflows.cache, self.ledger.plan
        if not (self.ledger.batches or self.was_pulling):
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

    async def store(self, assessments: Sequence[Assessment]) -> None:
        """Writes the latest first, since earlier assessments may name it as a failure's cause."""
        for index, assessment in reversed(list(enumerate(assessments))):
            if self.ledger.assessments.get(index) is not assessment:
                await self.workflows.store.write_assessment(index, assessment)
                self.ledger.assessments[index] = assessment

    async def categories(self, over: Sequence[Assessment]) -> list[CategoryStatus]:
        """Returns every category's status, after writing the node lists that it refers to."""
        owner, ledger = self.workflows.owner, self.ledger
        if len(over) > len(self._published):
            await self.store(over)
            await self.workflows.store.write_node_lists(verdict.node_lists(over))
            for index in range(len(self._published), len(over)):
                await self.workflows.conclude(index, over[index])
                await self.workflows.remove_volumes(index)
            self._published = verdict.ended_categories(owner, ledger, over)
        later = range(len(over), len(ledger.plan.categories))
        return [*self._published, *(verdict.open_category(owner, ledger, i) for i in later)]
