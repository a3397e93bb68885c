"""Runs other programs, and turns their failures into messages."""

import shlex
import subprocess
import sys
from pathlib import Path

from sandbox.errors import SandboxError

Word = str | Path


def run(*command: Word, stdin: str = "", timeout: float = 900) -> str:
    """The command's output."""
    shown = shlex.join(map(str, command))
    try:
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=timeout)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SandboxError(f"Could not run `{shown}`: {error}") from error
    if done.returncode:
        raise SandboxError(f"`{shown}` failed:\n{done.stdout[-2000:]}{done.stderr[-4000:]}")
    return done.stdout


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
