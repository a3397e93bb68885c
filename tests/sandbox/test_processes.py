"""Programs start with an empty environment, and never outlive their owner."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from sandbox.errors import SandboxError
from sandbox.processes import REPOSITORY, Processes, wait_for

OWNER = """
import pathlib, sys, time
from sandbox.processes import Processes
processes = Processes(pathlib.Path(sys.argv[1]))
processes.run("sleeper", [sys.executable, "-c", "import time; time.sleep(600)"])
print(processes.pids["sleeper"], flush=True)
time.sleep(600)
"""


def alive(pid):
    try:
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_a_program_ends_when_its_owner_is_killed(tmp_path):
    command = [sys.executable, "-c", OWNER, tmp_path]
    with subprocess.Popen(command, cwd=REPOSITORY, stdout=subprocess.PIPE) as owner:
        sleeper = int(owner.stdout.readline())
        was_alive = alive(sleeper)
        owner.kill()

    assert was_alive
    wait_for("the program to end", lambda: not alive(sleeper))


def test_a_program_that_dies_is_reported_with_its_log(tmp_path):
    with closing(Processes(tmp_path)) as processes:
        processes.run("env", ["/usr/bin/env"], ONLY="this")

        with pytest.raises(SandboxError, match=r"env ended with code 0.*\nONLY=this\n$"):
            wait_for("its end", processes.check)
