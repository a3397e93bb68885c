"""A queue of keys. One key is never worked on twice at once, and a failed one backs off."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Hashable
from time import monotonic, process_time
from typing import Generic, NamedTuple, TypeVar

import structlog

from nvcre.api.errors import ApiError, Conflict

K = TypeVar("K", bound=Hashable)
MAX_BACKOFF_SECONDS = 15
REST_PER_CPU_SECOND, LONGEST_REST_SECONDS = 10, 5
"""A key that asks to rest gets about a tenth of a core, but waits no longer than this for it."""

log = structlog.get_logger()


class Requeue(NamedTuple):
    """When to look at a key again, in seconds."""

    at_latest: float | None = None
    """Reconcile by then, even if no event comes."""
    at_earliest: float = 0
    """Do not reconcile sooner, so that the events of a large run are handled in bulk."""


class WorkQueue(Generic[K]):
    def __init__(self, work: Callable[[K, float], Awaitable[Requeue]], workers: int) -> None:
        """`work` is given the key, and when it was last added, on the monotonic clock."""
        self._work, self._workers = work, workers
        self._ready: asyncio.Queue[K] = asyncio.Queue()
        self._wanted: dict[K, float] = {}
        self._running: dict[K, float] = {}
        self._resting: set[K] = set()
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._failures: dict[K, int] = {}
        self.on_done: Callable[[str, float], None] = lambda outcome, seconds: None

    @property
    def depth(self) -> int:
        return len(self._wanted)

    @property
    def longest_running_seconds(self) -> float:
        return max((monotonic() - since for since in self._running.values()), default=0)

    def add(self, key: K) -> None:
        if not (key in self._wanted or key in self._running or key in self._resting):
            self._ready.put_nowait(key)
        self._wanted[key] = monotonic()

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for _ in range(self._workers):
                    tasks.create_task(self._serve())
        finally:
            for timer in self._timers.values():
                timer.cancel()

    async def _serve(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            key = await self._ready.get()
            added = self._wanted.pop(key)
            if timer := self._timers.pop(key, None):
                timer.cancel()
            self._running[key] = started = monotonic()
            outcome, again = await self._attempt(key, added)
            del self._running[key]
            self.on_done(outcome, monotonic() - started)

            if again.at_latest is not None:
                self._timers[key] = loop.call_later(again.at_latest, self.add, key)
            self._resting.add(key)
            loop.call_later(again.at_earliest, self._release, key)

    def _release(self, key: K) -> None:
        self._resting.discard(key)
        if key in self._wanted:
            self._ready.put_nowait(key)

    async def _attempt(self, key: K, added: float) -> tuple[str, Requeue]:
        asked, began = 0.0, process_time()
        try:
            again = await self._work(key, added)
        except Conflict:
            pass  # Our copy was stale, which is routine.
        except ApiError as error:
            log.warning("will try again", key=key, error=str(error))
            asked = error.retry_after
        except Exception:
            log.exception("reconcile failed", key=key)
        else:
            self._failures.pop(key, None)
            if again.at_earliest:
                rest = min(REST_PER_CPU_SECOND * (process_time() - began), LONGEST_REST_SECONDS)
                again = again._replace(at_earliest=max(again.at_earliest, rest))
            return "ok", again
        self._failures[key] = failures = min(self._failures.get(key, 0) + 1, 16)
        delay = min(0.05 * 2**failures, MAX_BACKOFF_SECONDS) * random.uniform(0.75, 1)
        return "retry", Requeue(delay, max(asked, min(delay, 1)))
