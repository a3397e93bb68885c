"""Keeps the controller's processes running, as a Deployment would."""

import asyncio
import multiprocessing
from collections.abc import Sequence
from multiprocessing.process import BaseProcess
from pathlib import Path
from time import monotonic

_BODY = "bench.chaos.replica"


def _serve(kubeconfig: str, log: Path, leader_elect: bool, without: str | None) -> None:
    from bench.chaos.replica import serve  # Only the fork server pays for this import.

    serve(kubeconfig, log, leader_elect, without)


class Replicas:
    """One controller without a Lease, or two with one."""

    def __init__(self, log: Path, without: str | None) -> None:
        self._log, self._without = log, without
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload([__name__, _BODY])
        self._running: dict[int, BaseProcess] = {}
        self._back_at: dict[int, float] = {}
        self.count = 1

    def scale(self, count: int) -> None:
        """All stop first, as one without a Lease must never run beside another."""
        self.stop()
        self.count = count

    def stop(self) -> None:
        for slot in list(self._running):
            self.kill(slot, 0)

    def kill(self, slot: int, pause: float) -> bool:
        """Whether there was a process to kill."""
        process = self._running.get(slot)
        if process is None or not process.is_alive():
            return False
        process.kill()
        self._running.pop(slot).join()
        self._back_at[slot] = monotonic() + pause
        return True

    async def keep(self, kubeconfigs: Sequence[Path]) -> None:
        while True:
            for slot in range(self.count):
                if slot in self._running and not self._running[slot].is_alive():
                    del self._running[slot]
                    self._back_at[slot] = monotonic() + 1
                if slot not in self._running and monotonic() >= self._back_at.get(slot, 0):
                    arguments = str(kubeconfigs[slot]), self._log, self.count > 1, self._without
                    process = self._context.Process(target=_serve, args=arguments, daemon=True)
                    process.start()
                    self._running[slot] = process
            await asyncio.sleep(0.1)
