"""Runs the real program of the rails as several pods would, on this machine's loopback."""

import io
import os
import random
import shutil
import signal
import socket
import subprocess
from contextlib import ExitStack, suppress

from nvcre.api.result import EXIT_MARK, Expectation
from nvcre.checks import CHECKS
from nvcre.checks.follow import follow
from nvcre.judge import message
from sandbox import tools

_START = "\nimport runpy, sys; runpy.run_path(sys.argv.pop(1), run_name='__main__')"
_SHORT = "--device=cpu", "--seconds=0.05", "--load-seconds=0.3", "--bytes=65536", "--interface=lo"


def installed(folder):
    """Copies the files that a pod gets, and returns the program's path."""
    for file in CHECKS["rails"].files:
        shutil.copy(file, folder)
    return folder / "rails.py"


def _free_ports():
    """Returns a number that gives a free port with any digit after it."""
    while True:
        tens = random.randrange(2000, 2900)
        with suppress(OSError), ExitStack() as taken:
            for port in range(10 * tens, 10 * tens + 10):
                taken.enter_context(socket.create_server(("127.0.0.1", port)))
            return tens


def run_pods(folder, schedules, planted, *flags, awaited=None):
    """Returns the exit code and the output of each pod, or of the first `awaited` pods.

    `planted` has, by rank, code that runs before the program. Each pod is a group of processes.
    """
    program, address = installed(folder), f"--address=127.0.0.1:{_free_ports()}%"
    pods, logs = [], [folder / f"pod-{rank}.log" for rank in range(len(schedules))]
    try:
        for rank, pairs in enumerate(schedules):
            command = [tools.pytorch() / "bin/python", "-c", planted.get(rank, "") + _START]
            command += [program, address, f"--rank={rank}", f"--pairs={pairs}", *_SHORT, *flags]
            with logs[rank].open("w") as log:
                place = {"cwd": folder, "env": {}, "start_new_session": True}
                pods.append(subprocess.Popen(command, stdout=log, stderr=log, **place))
        codes = [pod.wait(300) for pod in pods[:awaited]]
    finally:
        for pod in pods:
            with suppress(ProcessLookupError):
                os.killpg(pod.pid, signal.SIGKILL)
            pod.wait()
    as_a_shell_gives = (code if code >= 0 else 128 - code for code in codes)
    return [(code, log.read_text()) for code, log in zip(as_a_shell_gives, logs, strict=False)]


def judged(output, code, rank, pairs):
    """Returns a pod's termination message, and the results in its log, as the controller would."""
    expected, log = Expectation(tool="rails", node_rank=rank, pairs=pairs), io.StringIO()
    stream = io.BytesIO(f"{output}\n{EXIT_MARK} {code}\n".encode())
    summary = message.decode(message.encode(follow(stream, expected, log)))
    return summary, message.from_log(log.getvalue(), summary.in_log)
