"""Reconciles one Certification: admits or refuses it, advances its run, or cleans it up."""

import asyncio
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from pydantic import ValidationError

from nvcre.api import kinds
from nvcre.api.certification import CertificationSpec
from nvcre.api.conditions import Condition, Reason, is_finished
from nvcre.api.errors import ApiError, Forbidden, Invalid, Unavailable
from nvcre.api.quantities import after, seconds
from nvcre.api.records import Ledger
from nvcre.controller.admission import planner, targets
from nvcre.controller.admission.category import Request
from nvcre.controller.admission.cluster_reader import ClusterReader
from nvcre.controller.admission.preflight import Note, Preflight
from nvcre.controller.admission.spec_checks import parse_spec
from nvcre.controller.certification import deletion
from nvcre.controller.certification.node_locks import NodeLocks, nodes_needed, nodes_used
from nvcre.controller.certification.restore import Restore
from nvcre.controller.certification.run import Run
from nvcre.controller.certification.workflows import Workflows
from nvcre.controller.certification.writer import CertificationWriter
from nvcre.controller.cluster_cache import (
    ClusterCache,
    has_finalizer,
    has_foreign_status,
    is_restored,
    is_stamped,
)
from nvcre.controller.kube.cache import Key
from nvcre.controller.kube.client import Client
from nvcre.controller.ledger import LedgerStore
from nvcre.controller.node_marks.reconciler import Marks
from nvcre.controller.node_marks.rules import Mark
from nvcre.controller.queue import Requeue
from nvcre.controller.settings import Settings
from nvcre.engine.run import can_carry_out
from nvcre.engine.verdict import Stop

NODE_WAIT = timedelta(minutes=5)
_READER_SECONDS = 1
_PATIENCE = timedelta(seconds=5)
"""How long errors may keep a cancelled or overdue run from ending before it is abandoned."""
_REST_PER_128_NODES, _LONGEST_REST = 0.25, 2
_LEDGER_LOST = Stop(
    Reason.LEDGER_LOST,
    "ConfigMaps that record this run were deleted or damaged, so it cannot go on without "
    "repeating tests. Create the Certification again.",
)
_SKEW = Stop(
    Reason.VERSION_SKEW,
    "A later release of nvcre began this run, and this one cannot go on with it. "
    "Upgrade the controller, and create the Certification again.",
)


class _Unreadable(Exception):
    """Holds the Stop that says why the run cannot be resumed."""


class CertificationReconciler:
    def __init__(
        self,
        client: Client,
        cache: ClusterCache,
        settings: Settings,
        marks: Marks | None,
        wake: Callable[[Key], None],
    ) -> None:
        self._client, self._cache, self._settings, self._marks = client, cache, settings, marks
        self.known_marks: Callable[[], Mapping[str, Mark]] = marks.latest if marks else dict
        self._locks = NodeLocks(cache, wake)
        self._runs: dict[str, Run] = {}
        self._readers: deque[ClusterReader] = deque()
        self._concluded: set[str] = set()
        """The UIDs of finished Certifications whose verdict the cache does not show yet."""
        self._failing: dict[str, datetime] = {}
        """Since when each Certification has had errors that a retry is unlikely to cure."""
        cache.release_subscribers.append(self._forget)

    async def reconcile(self, key: Key, woken: float) -> Requeue:
        if (certification := self._cache.certifications.items.get(key)) is None:
            return Requeue()
        uid, now = certification["metadata"]["uid"], self._settings.clock()
        if uid in self._concluded:
            return Requeue()

        # A run is kept only after a reconcile without error. Otherwise it is loaded again.
        run = self._runs.pop(uid, None)
        writer = run.writer if run else CertificationWriter(self._client, certification)
        writer.refresh(certification)
        try:
            moment = await self._advance(writer, run, woken, now)
            self._failing.pop(uid, None)
        except Exception as error:
            if self._cache.knows(uid) and not is_finished(writer.object):
                with suppress(ApiError):
                    await self._after_error(writer, error, now)
            raise
        is_over = is_finished(writer.object) and not has_finalizer(writer.object)
        if is_over and self._cache.knows(uid):
            self._concluded.add(uid)

        # A reconcile takes longer with more nodes, so a large run handles pod events in bulk.
        nodes = writer.object.get("status", {}).get("nodes", {}).get("total", 0)
        rest = min(_LONGEST_REST, nodes // 128 * _REST_PER_128_NODES)
        wait = max(0, (moment - self._settings.clock()).total_seconds()) if moment else None
        return Requeue(wait, rest)

    async def _after_error(
        self, writer: CertificationWriter, error: Exception, now: datetime
    ) -> None:
        """Reports an error, and lets cancellation or the deadline end a run that keeps failing."""
        if isinstance(error, ApiError) and not isinstance(error, Forbidden | Invalid):
            return
        since = self._failing.setdefault(writer.owner.uid, now)
        if (stop := writer.stop_asked(now)) and now >= since + _PATIENCE:
            await self._abandon(writer, stop, now)
        elif not isinstance(error, ApiError):
            message = f"The controller raised {type(error).__name__}; see its log. It retries."
            await writer.report(Reason.CONTROLLER_ERROR, message, now)

    async def _advance(
        self, writer: CertificationWriter, run: Run | None, woken: float, now: datetime
    ) -> datetime | None:
        if "deletionTimestamp" in writer.metadata:
            if not has_finalizer(writer.object):
                return None
            await self._keep_findings(writer, run, now)
            if retry_at := await deletion.clear(self._client, writer, now):
                return retry_at
            await writer.remove_finalizer()
            return None
        if is_restored(writer.object):
            return await self._restore(writer, now)
        if is_finished(writer.object):
            if writer.status.node_results_ref and not is_stamped(writer.object):
                await writer.name_run(writer.owner.uid)
            await writer.remove_finalizer()
            return await self._expire(writer, now)

        # Resume first, so that admission never fails a Certification whose Workflow is running.
        if run is None and (has_finalizer(writer.object) or writer.status.category_statuses):
            try:
                run = await self._resume(writer)
            except _Unreadable as error:
                # Report this before deleting the Workflows, which may be the only sign of the loss.
                (stop,) = error.args
                await writer.report(stop.reason, stop.message, now)
                return await self._abandon(writer, stop, now)
        if run is None:
            admitted = await self._admit(writer, woken, now)
            if not isinstance(admitted, Run):
                return admitted
            run = admitted

        await writer.add_finalizer()
        if self._cache.knows(writer.owner.uid):
            self._cache.neighbours.want(writer.owner.uid)
        moment = await run.step(now)
        if self._cache.knows(writer.owner.uid):
            self._runs[writer.owner.uid] = run
        return moment

    async def _keep_findings(
        self, writer: CertificationWriter, run: Run | None, now: datetime
    ) -> None:
        """Marks the nodes that a run had found faulty by the time that it was deleted."""
        if self._marks and not (is_finished(writer.object) or is_restored(writer.object)):
            with suppress(_Unreadable, Forbidden):
                if run := run or await self._resume(writer):
                    await run.mark_failures(now)

    async def _restore(self, writer: CertificationWriter, now: datetime) -> datetime | None:
        restore = Restore(self._client, writer, now)
        if has_foreign_status(writer.object):
            await restore.identify()
        clearing = await restore.clear()
        stop = await restore.recover()
        if clearing:
            return min(clearing, restore.next_look or clearing)
        if stop and (ledger := restore.unended):
            await self._run(writer, ledger, restore.store).cut_short(stop, now)
        elif stop:
            await writer.conclude(stop, now)
        elif not is_finished(writer.object):
            message = "The Certification was restored from a backup. Waiting for its ConfigMaps."
            await writer.report(Reason.WAITING_FOR_TURN, message, now)
            return restore.next_look or now + timedelta(seconds=5)
        await writer.remove_finalizer()
        moments = restore.next_look, await self._expire(writer, now)
        return min(filter(None, moments), default=None)

    async def _resume(self, writer: CertificationWriter) -> Run | None:
        if writer.status.reason == Reason.LEDGER_LOST:
            raise _Unreadable(_LEDGER_LOST)
        store = LedgerStore(self._client, writer.owner)
        try:
            ledger = await store.load()
        except ValidationError as error:
            is_later = error.errors()[0]["loc"] == ("format",)
            raise _Unreadable(_SKEW if is_later else _LEDGER_LOST) from None
        reported = [category.rounds or 0 for category in writer.status.category_statuses or ()]
        made = self._cache.workflows_of(writer.owner)
        if not (store.is_begun or reported or made):
            return None
        recorded = {
            b.workflow for own in (ledger.each_set if ledger else ()) for b in own.batches.values()
        }
        if ledger is None or not ledger.is_whole(reported) or made - recorded:
            raise _Unreadable(_LEDGER_LOST)
        if not can_carry_out(ledger.plan):
            raise _Unreadable(_SKEW)
        self._locks.resume(writer.owner, nodes_used(ledger.plan))
        return self._run(writer, ledger, store)

    async def _admit(
        self, writer: CertificationWriter, woken: float, now: datetime
    ) -> Run | datetime | None:
        async def wait(reason: Reason, message: str, checks: Sequence[Condition] = ()) -> None:
            await writer.remove_finalizer()
            await writer.report(reason, message, now, checks)

        owner, preflight, deadline = writer.owner, Preflight(), writer.deadline
        if stop := writer.stop_asked(now):
            await writer.conclude(stop, now)
            return None
        if blocker := self._locks.still_waiting(owner):
            await wait(Reason.WAITING_FOR_TURN, blocker)
            return deadline
        if (spec := parse_spec(writer.object["spec"], preflight)) is None:
            await writer.conclude(preflight.refusal(now), now, preflight.conditions(now))
            return None

        settings, marks = self._settings, self._marks
        daemon_sets = await marks.known_daemon_sets() if marks and marks.may_taint else ()
        request = Request(owner, spec, settings.catalog, settings.installation, daemon_sets)
        admission = await planner.admit(request, reader := self._reader_since(woken), now)
        preflight, plan = admission.preflight, admission.plan

        if plan is None and not preflight.refusals:
            if now < (until := writer.created + NODE_WAIT):
                message = targets.no_match(spec.target)
                message += f" Waiting for one until {until:%H:%M:%S}Z."
                await wait(Reason.WAITING_FOR_NODES, message, preflight.conditions(now))
                return min(until, deadline or until)
            targets.refuse_no_match(spec.target, preflight)
        needed = nodes_needed(admission, spec.target, self._cache.nodes.items.values())
        if needed is not None and (blocker := self._locks.take(owner, needed)):
            await wait(Reason.WAITING_FOR_TURN, blocker, preflight.conditions(now) if plan else ())
            return deadline
        if plan is None:
            await writer.conclude(preflight.refusal(now), now, preflight.conditions(now))
            return None

        await targets.confirm(spec.target, reader)
        await writer.add_finalizer()
        store = LedgerStore(self._client, owner)
        await store.write_plan(plan)
        writer.notes += [Note(str(remark), remark.reason, True) for remark in preflight.remarks]
        writer.notes += preflight.notes
        run = self._run(writer, Ledger(plan), store)
        for each, networks in zip(run.sets, admission.networks, strict=True):
            each.detected = networks
        return run

    def _reader_since(self, woken: float) -> ClusterReader:
        """Returns a reader made after `woken`. Certifications that queued together share one."""
        if self._cache.nodes.failing_since:
            raise Unavailable("the Nodes cannot be watched, so a plan might leave some out")
        if not self._readers or self._readers[-1].begun < woken:
            nodes = list(self._cache.nodes.items.values())
            self._readers.append(ClusterReader(self._client, nodes))
            asyncio.get_running_loop().call_later(_READER_SECONDS, self._readers.popleft)
        return self._readers[-1]

    def _run(self, writer: CertificationWriter, ledger: Ledger, store: LedgerStore) -> Run:
        spec = CertificationSpec.stored(writer.object["spec"])
        self._cache.follow(writer.owner.uid, {node.name for node in ledger.plan.nodes})
        workflows = Workflows(self._client, self._cache, writer.owner, spec.target, ledger, store)
        return Run(writer, spec, workflows, self._marks, self.known_marks)

    async def _abandon(
        self, writer: CertificationWriter, stop: Stop, now: datetime
    ) -> datetime | None:
        if until := await deletion.clear(self._client, writer, now):
            return until
        await writer.conclude(stop, now)
        return None

    async def _expire(self, writer: CertificationWriter, now: datetime) -> datetime | None:
        length = writer.object["spec"].get("ttlAfterFinished")
        finished = writer.status.completion_time
        if not (length and finished):
            return None
        if now < (expiry := after(finished, seconds(length))):
            return expiry
        owner, uid = writer.owner, writer.metadata["uid"]
        await self._client.delete(kinds.CERTIFICATION, owner.name, owner.namespace, uid=uid)
        return None

    def _forget(self, uid: str) -> None:
        self._runs.pop(uid, None)
        self._failing.pop(uid, None)
        self._concluded.discard(uid)
        self._locks.release(uid)
