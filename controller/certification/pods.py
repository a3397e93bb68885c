"""Reads a run's pods, their Events and their logs from the API server, and removes the pods."""

import asyncio
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import partial

import structlog

from nvcre.api import kinds, names
from nvcre.api.base import Object
from nvcre.api.errors import ApiError, Forbidden, Invalid, NotFound
from nvcre.api.records import Owner
from nvcre.api.text import elide
from nvcre.controller.kube.client import Client
from nvcre.controller.model.children import Pod, read_pod
from nvcre.controller.supervision.pair_pods import Logged
from nvcre.controller.tasks import in_bulk
from nvcre.judge import message

LOG_LINES, LOG_BYTES = 2000, 32 * 1024
WARNINGS_EVERY = timedelta(seconds=3)
LOGS_EVERY = timedelta(seconds=2)
_LOG_PATIENCE = timedelta(seconds=30)
"""How long a log that lacks its results is read again. A kubelet may be busy, or restarting."""
_RESULT_LINES = 10
"""The results are the judge's last line. Argo's executor adds a few."""
_EVENT_BYTES = 400
_LOG_SECONDS = 5
_WARNINGS = "type=Warning,involvedObject.kind=Pod,reason!=FailedScheduling"
_SCHEDULED = "involvedObject.kind=Pod,reason=Scheduled"

log = structlog.get_logger()


@dataclass
class Pods:
    client: Client
    owner: Owner
    lists_checked: int = 0
    """How many lists the cache of pods had made when `catch_up` last ran."""
    warnings: Mapping[str, str] = field(default_factory=dict)
    """The latest Warning Event of each pod, by UID, as last read."""
    logged: dict[str, Logged] = field(default_factory=dict)
    """The results in the logs of pods that ran several pairs, by UID."""
    _log_tries: dict[str, tuple[datetime, datetime]] = field(default_factory=dict)
    """When a log that lacked its results was first read, and when last."""
    _warnings_read: datetime | None = None
    _deleted: set[str] = field(default_factory=set)
    _scheduled: set[tuple[str, str]] = field(default_factory=set)
    """The name and UID of each pod that had been given a node by then."""

    async def catch_up(self, lists: int) -> None:
        """Learns from the scheduler's Events which pods came and went while nobody watched."""
        with suppress(Forbidden):
            events = self.client.items(kinds.CORE_EVENT, self.owner.namespace, fields=_SCHEDULED)
            about = [event["involvedObject"] async for event in events]
            self._scheduled |= {(pod.get("name", ""), pod.get("uid", "")) for pod in about}
        self.lists_checked = lists

    def with_replacements(self, pods: Sequence[Pod]) -> Sequence[Pod]:
        """Returns the pods, with those marked whose name an unseen pod had before them."""
        seen = {pod.uid for pod in pods}
        reused = {name for name, uid in self._scheduled if uid not in seen}
        return [
            replace(pod, is_replacement=True) if pod.name in reused and not pod.gone else pod
            for pod in pods
        ]

    async def fresh(self, workflow: str, cached: Iterable[Pod]) -> list[Pod]:
        """Returns the API server's pods, and the cached ones that ended and have since vanished."""
        known = {pod.uid: pod for pod in cached}
        pods = {uid: replace(p, gone=True) for uid, p in known.items() if p.deleted or p.is_over}
        labels = f"{self.owner.selector},{names.WORKFLOW}={workflow}"
        async for item in self.client.items(kinds.POD, self.owner.namespace, labels=labels):
            if pod := read_pod(item):
                pods[pod.uid] = replace(pod, created=known.get(pod.uid, pod).created)
        return list(pods.values())

    async def read_warnings(self, now: datetime) -> Mapping[str, str]:
        if self._warnings_read is None or now >= self._warnings_read + WARNINGS_EVERY:
            events = self.client.items(kinds.CORE_EVENT, self.owner.namespace, fields=_WARNINGS)
            with suppress(Forbidden):
                self.warnings = {
                    e["involvedObject"].get("uid"): event_message(e) async for e in events
                }
            self._warnings_read = now
        return self.warnings

    async def read_results(self, pods: Iterable[Pod], now: datetime) -> None:
        """Reads the results of finished pods from their logs, into `logged`."""
        await in_bulk(self._read_results(pod, now) for pod in pods if pod.uid not in self.logged)

    async def _read_results(self, pod: Pod, now: datetime) -> None:
        if not (summary := message.decode(pod.termination)) or not summary.in_log:
            self.logged[pod.uid] = pod.trouble or f"the judge exited with {pod.exit_code}"
            return
        first, last = self._log_tries.get(pod.uid, (now, now - LOGS_EVERY))
        if now < last + LOGS_EVERY:
            return
        self._log_tries[pod.uid] = first, now
        try:
            results = message.from_log(await self._log(pod, _RESULT_LINES), summary.in_log)
            why = "its log was cut or rotated"
        except (ApiError, TimeoutError) as error:
            results, why = None, elide(str(error), _EVENT_BYTES) or "its log took too long"
        if results is not None or pod.gone or now >= first + _LOG_PATIENCE:
            self.logged[pod.uid] = why if results is None else results

    async def _log(self, pod: Pod, lines: int) -> str:
        async with asyncio.timeout(_LOG_SECONDS):
            return await self.client.log(self.owner.namespace, pod.name, names.MAIN, lines)

    async def tail(self, pod: Pod) -> str:
        """Returns the end of the pod's log, or "" if it cannot be read quickly."""
        try:
            text = await self._log(pod, LOG_LINES)
        except (ApiError, TimeoutError) as error:
            log.warning("log lost", pod=pod.name, error=str(error))
            return ""
        # The line of results is compressed, so the credentials in it could not be masked.
        text = re.sub(rf"(?m)^{message.LOG_MARK}.*\n?", "", text)
        return text.encode()[-LOG_BYTES:].decode(errors="ignore")

    async def remove(self, pods: Iterable[tuple[Pod, str]]) -> None:
        """Ends or deletes each pod, for the reason that is given with it."""
        await in_bulk(self._remove(pod, why) for pod, why in pods if pod.uid not in self._deleted)

    def forget(self, pods: Iterable[Pod]) -> None:
        """Forgets what was done with the pods of a batch that has been closed."""
        for pod in pods:
            self.logged.pop(pod.uid, None)
            self._log_tries.pop(pod.uid, None)
        self._deleted.clear()

    async def _remove(self, pod: Pod, why: str) -> None:
        """Ends most pods in place, since Argo recreates a deleted pod that it thinks is pending."""
        # A ready worker is deleted, because Argo would fail the step if the worker failed.
        is_ready_worker = pod.started and not pod.is_judged
        is_overdue = pod.due and pod.node
        if not (pod.is_over or is_ready_worker or is_overdue):
            with suppress(Forbidden, Invalid):  # If a webhook forbids that, delete the pod.
                await self._end(pod, why)
                return
        await self.client.delete(kinds.POD, pod.name, self.owner.namespace, uid=pod.uid)
        self._deleted.add(pod.uid)

    async def _end(self, pod: Pod, why: str) -> None:
        """Ends a pod by its activeDeadlineSeconds, so that it fails only after its containers stop.

        If nvcre wrote the phase itself, the scheduler would offer the GPUs while the kubelet still
        counted them, and the kubelet would reject the next pod.
        """
        patch = partial(self.client.patch, kinds.POD, pod.name, self.owner.namespace)
        notes = {names.ENDED: datetime.now(UTC).isoformat(), names.ENDED_BECAUSE: why[:256]}
        change = {"metadata": {"annotations": notes}, "spec": {"activeDeadlineSeconds": 1}}
        with suppress(NotFound):
            found = await patch(change)
            if not found["spec"].get("nodeName"):  # No kubelet will enforce the deadline.
                unplaced = {"resourceVersion": found["metadata"]["resourceVersion"]}
                failed = {"phase": "Failed", "reason": "EndedByNvcre", "message": why[:256]}
                await patch({"metadata": unplaced, "status": failed}, "status")


def event_message(event: Object) -> str:
    """Returns an Event's message, without the config that the Multus daemon appends."""
    text = " ".join(event.get("message", "").partition(": StdinData: ")[0].split())
    return f"{event.get('reason')}: {elide(text, _EVENT_BYTES)}"
