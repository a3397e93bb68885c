"""Background programs that cannot outlive the process that started them."""

import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from sandbox.errors import SandboxError

T = TypeVar("T")
REPOSITORY = Path(__file__).parent.parent


def wait_for(what: str, check: Callable[[], T | None], seconds: float = 120) -> T:
    """The first true value that `check` returns."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        if time.monotonic() > deadline:
            raise SandboxError(f"Waited {seconds:g} s in vain for {what}.")
        time.sleep(0.1)
    return value


class Processes:
    """Named programs, each with a log file and only the environment that it is given."""

    def __init__(self, logs: Path) -> None:
        logs.mkdir(parents=True, exist_ok=True)
        self._logs = logs
        self._commands: dict[str, tuple[Sequence[str | Path], Mapping[str, str]]] = {}
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._ports: list[socket.socket] = []
        # Every program joins this one's process group. Its input ends when we do, however we do.
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", "read -r _; kill -s KILL 0"], stdin=subprocess.PIPE, process_group=0
        )

    def reserve_port(self) -> int:
        """A loopback port that stays ours, also while its program restarts."""
        # Linux lets a server listen beside a bound socket, and hands the port to nobody else.
        holder = socket.socket()
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        self._ports.append(holder)
        return int(holder.getsockname()[1])

    def run(self, name: str, command: Sequence[str | Path], **environment: str) -> None:
        self._commands[name] = command, environment
        self.restart(name)

    def restart(self, name: str) -> None:
        """Start a program again, killing it first if it runs."""
        self.kill(name)
        command, environment = self._commands[name]
        with self.log(name).open("ab") as log:
            self._running[name] = subprocess.Popen(
                command,
                env=environment,
                cwd=REPOSITORY,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=self._guard.pid,
            )

    def kill(self, name: str) -> None:
        if process := self._running.pop(name, None):
            process.kill()
            process.wait()

    def log(self, name: str) -> Path:
        return self._logs / f"{name}.log"

    @property
    def pids(self) -> dict[str, int]:
        return {name: process.pid for name, process in self._running.items()}

    def check(self) -> None:
        """Raise if a program has ended by itself."""
        for name, process in self._running.items():
            if process.poll() is not None:
                tail = self.log(name).read_text(errors="replace")[-1500:]
                raise SandboxError(
                    f"{name} ended with code {process.returncode}. {self.log(name)} ends:\n{tail}"
                )

    def close(self) -> None:
        for name in reversed(list(self._running)):
            self.kill(name)
        if self._guard.returncode is None:
            self._guard.communicate()
        for holder in self._ports:
            holder.close()
