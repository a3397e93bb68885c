"""A cluster that stays after `up` returns, held by one detached process until `down`."""

import fcntl
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from sandbox import fleets
from sandbox.cluster import Cluster
from sandbox.errors import SandboxError
from sandbox.processes import REPOSITORY, wait_for

_READY = "ready\n"
_LOCK = "holder.pid"


def holder(state: Path) -> int | None:
    """The process that holds the cluster. Its lock ends with it, so the id is never stale."""
    with suppress(FileNotFoundError), (state / _LOCK).open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(wait_for("the holder's id", (state / _LOCK).read_text))
    return None


def start(state: Path, fleet: str, nodes: int, *flags: str) -> None:
    """`flags` are for nvcre's controller."""
    log = state / "holder.log"
    with log.open("w") as errors:
        process = subprocess.Popen(
            [sys.executable, "-m", "sandbox.background", state, fleet, str(nodes), *flags],
            cwd=REPOSITORY,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            start_new_session=True,
        )
    assert process.stdout is not None
    try:
        if process.stdout.readline() != _READY:
            process.wait()
            raise SandboxError(log.read_text().strip() or "The cluster was ended while it started.")
    except BaseException:
        process.terminate()
        raise


def stop(state: Path) -> bool:
    """Whether there was a cluster to stop."""
    pid = holder(state)
    if pid is None:
        return False
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGTERM)
    wait_for("the cluster to stop", lambda: holder(state) is None)
    return True


def _hold(state: Path, fleet: str, nodes: int, *flags: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with (state / _LOCK).open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SandboxError(f"Another cluster is starting in {state}.") from None
        lock.truncate(0)
        print(os.getpid(), file=lock, flush=True)
        with Cluster(state) as cluster:
            cluster.enable_namespace("default")
            cluster.add_nodes(fleet, nodes)
            cluster.add_network(fleet)
            if not fleets.named(fleet).dcgm:
                cluster.api.delete("Service", "nvidia-dcgm", fleets.DCGM_NAMESPACE)
            cluster.start_controller("--log-format=text", *flags)
            print(_READY, end="", flush=True)
            # With its folder deleted, `down` could no longer find the cluster.
            while os.fstat(lock.fileno()).st_nlink:
                time.sleep(1)


if __name__ == "__main__":
    try:
        _hold(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), *sys.argv[4:])
    except SandboxError as error:
        sys.exit(str(error))
