"""Shows the progress of a run, and follows a Certification to its verdict."""

import asyncio
import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from itertools import groupby
from math import ceil
from time import monotonic
from typing import TYPE_CHECKING

import click

from nvcre.api import kinds
from nvcre.api.base import Object
from nvcre.api.conditions import Reason, is_finished
from nvcre.api.errors import ApiError, Expired, Unavailable
from nvcre.api.quantities import format_duration
from nvcre.api.reasons import CategoryReason
from nvcre.api.status import CategoryStatus, CertificationStatus
from nvcre.api.text import count
from nvcre.cli.common import ClusterError
from nvcre.engine.ended_groups import is_failure
from nvcre.report.terminal import one_line

if TYPE_CHECKING:
    from nvcre.controller.kube.client import Client

OUTAGE_SECONDS = 900
REFUSAL_SECONDS = 15
"""How long other errors are retried, as a starting API server may refuse a valid request."""
CONTROLLER_SECONDS = 120
_COUNT_EVERY, _REPEAT_EVERY = 15, 300
_ROUTINE = (Reason.WORKFLOW_CREATED, Reason.WORKFLOW_RUNNING, Reason.PULLING_IMAGES)
_GAPS = (CategoryReason.NODES_UNTESTED, CategoryReason.UNFINISHED)
_NO_STATUS = "Waiting for the controller."
_ON_THE_REST = ", passed by every node that was tested"
_ERASE = "\r\x1b[K"


class Progress:
    """Prints a line on stderr for each step. On a terminal, it keeps one last line up to date."""

    def __init__(self) -> None:
        self._live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._began = self._printed_at = monotonic()
        self._printed = {_NO_STATUS}
        self._last = ""

    def once(self, line: str, step: str = "") -> None:
        """Prints a line, unless that line or another of the same `step` has been printed."""
        if (step or line) not in self._printed:
            self._print(line, step or line)

    def step(self, step: str, line: str, routine: bool = True) -> None:
        """Shows the line about the current step. In a file, it is repeated only now and then."""
        quiet = monotonic() - self._printed_at
        due = quiet >= (_REPEAT_EVERY if line == self._last else _COUNT_EVERY)
        is_new = step not in self._printed
        # The reason for a delay is too long for a terminal's last line, so it gets its own line.
        if (is_new and not routine) if self._live else (is_new or due):
            self._print(line, step)
        self.draw(self._stamped(line))

    def draw(self, line: str) -> None:
        """Replaces the last line of a terminal."""
        if self._live:
            room = shutil.get_terminal_size().columns - 1
            click.echo(_ERASE + line[:room], err=True, nl=False)

    def _print(self, line: str, step: str) -> None:
        self.draw("")
        click.echo(self._stamped(line), err=True)
        self._printed.add(step)
        self._last, self._printed_at = line, monotonic()

    def _stamped(self, line: str) -> str:
        return f"{format_duration(monotonic() - self._began):>7}  {one_line(line)}"


class Follower:
    """Watches a Certification, and shows its progress."""

    def __init__(self, certification: Object) -> None:
        self.latest = certification
        self._progress = Progress()
        self._began = monotonic()
        self._trouble = ""

    async def follow(self, client: "Client", timeout: float | None = None) -> Object:
        """Returns the Certification once it has a verdict, or as it is after `timeout` seconds."""
        watch = asyncio.create_task(self._watch(client))
        try:
            while not watch.done() and not (timeout and monotonic() - self._began >= timeout):
                self._show()
                if not self.latest.get("status") and monotonic() - self._began > CONTROLLER_SECONDS:
                    raise ClusterError(
                        f"no controller has looked at {self.latest['metadata']['name']}. Check "
                        "that nvcre's pods run: kubectl get pods -A -l app.kubernetes.io/name=nvcre"
                    )
                await asyncio.wait([watch], timeout=1)
        finally:
            self._progress.draw("")
            watch.cancel()
            with suppress(asyncio.CancelledError):
                await watch
        return self.latest

    async def _watch(self, client: "Client") -> None:
        failing_since: dict[bool, float] = {}
        while not is_finished(self.latest):
            try:
                await self._watch_once(client, failing_since)
            except ApiError as error:
                is_outage = isinstance(error, Unavailable | Expired)
                since = failing_since.setdefault(is_outage, monotonic())
                if monotonic() - since > (OUTAGE_SECONDS if is_outage else REFUSAL_SECONDS):
                    raise
                if not isinstance(error, Expired):
                    self._trouble = self._trouble or f"Lost the watch, and trying again: {error}"
                await asyncio.sleep(max(1, error.retry_after))

    async def _watch_once(self, client: "Client", failing_since: dict[bool, float]) -> None:
        """Watches without a version, which starts from the current object and misses nothing."""
        metadata = self.latest["metadata"]
        name, namespace, uid = metadata["name"], metadata["namespace"], metadata["uid"]
        deleted = ClusterError(f"{name} and its results were deleted before the run ended")
        if await client.get(kinds.CERTIFICATION, name, namespace) is None:
            # A missing CRD looks like a deleted object. Listing raises an error in that case.
            await client.request("GET", kinds.CERTIFICATION.path("", namespace), {"limit": 1})
            raise deleted
        events = client.watch(kinds.CERTIFICATION, "", namespace, fields=f"metadata.name={name}")
        async with aclosing(events):  # type: ignore[type-var]
            async for event, found in events:
                failing_since.clear()
                self._trouble = ""
                if event == "BOOKMARK":
                    continue
                if event == "DELETED" or found["metadata"]["uid"] != uid:
                    raise deleted
                self.latest = found
                self._show()
                if is_finished(found):
                    return
        await asyncio.sleep(1)  # A proxy may end every watch at once.

    def _show(self) -> None:
        status = CertificationStatus.model_validate(self.latest.get("status") or {})
        for line in (line for own in _by_set(status) for line in ended_lines(own, len(own))):
            # A partner that fails later is left out of the finished tests, which is no news.
            self._progress.once(line, line.removesuffix(_ON_THE_REST))
        if status.verdict:
            return
        if self._trouble:
            self._progress.step(self._trouble, self._trouble, routine=False)
        else:
            self._progress.step(*_current(status))


def ended_lines(categories: Sequence[CategoryStatus], total: int) -> Iterator[str]:
    """Yields a line for each category that has ended. The status `Failed` also covers gaps."""
    for number, category in enumerate(categories, 1):
        if category.status not in ("Succeeded", "Failed"):
            continue
        reason = category.reason or CategoryReason.PASSED
        if reason == CategoryReason.PASSED:
            outcome = "done" if category.status == "Succeeded" else "incomplete"
        elif category.status == "Succeeded" and reason == CategoryReason.NODES_UNTESTED:
            outcome = f"done{_ON_THE_REST}"
        elif category.status == "Failed" and reason not in _GAPS and is_failure(reason):
            outcome = f"FAILED, {reason}"
        else:
            outcome = f"incomplete, {reason}"
        yield f"{_step(category, number, total)}: {outcome}"


def _step(category: CategoryStatus, number: int, total: int) -> str:
    return f"{category.set or ''} {number}/{total} {category.variant}".lstrip()


def _by_set(status: CertificationStatus) -> list[list[CategoryStatus]]:
    return [list(own) for _, own in groupby(status.category_statuses or (), lambda each: each.set)]


def _left(status: CertificationStatus) -> str:
    if status.expected_completion_time is None:
        return ""
    minutes = ceil((status.expected_completion_time - datetime.now(UTC)).total_seconds() / 60)
    return f"; about {format_duration(60 * minutes)} left" if minutes > 0 else "; past its estimate"


def _current(status: CertificationStatus) -> tuple[str, str, bool]:
    """Returns the run's current step, a line about it, and whether the run goes as it should."""
    steps = {
        f"{_step(category, number, len(own))}: round {category.rounds}": category
        for own in _by_set(status)
        for number, category in enumerate(own, 1)
        if category.status == "InProgress" and status.reason in _ROUTINE
    }
    if step := "; ".join(steps):
        done = sum(each.groups_done or 0 for each in steps.values())
        groups = count(sum(each.groups or 0 for each in steps.values()), "group")
        return step, f"{step}, {done} of {groups} done{_left(status)}", True
    line = status.phase.message if status.phase else _NO_STATUS
    left = _left(status) if status.reason == Reason.PULLING_IMAGES else ""
    shown = line.removesuffix(".") + left if left else line
    # A message that changes only in its numbers is not a new step.
    return re.sub(r"\d+", "", line), shown, status.reason in _ROUTINE
