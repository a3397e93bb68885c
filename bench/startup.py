"""What `nvcre --help` costs beyond the library that it must import."""

import compileall
import subprocess
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from time import monotonic

import nvcre
from bench.figures import Figure

TURNS = 11
_NVCRE = str(Path(sys.executable).with_name("nvcre"))


async def measure() -> AsyncIterator[object]:
    # As pip does for the baselines. Python does not, where PYTHONDONTWRITEBYTECODE is set.
    for folder in Path(nvcre.__file__).parent.glob("*/"):
        compileall.compile_dir(folder, quiet=1)
    commands = [_NVCRE, "--help"], [sys.executable, "-c", "import click"]
    _, *turns = [[_milliseconds(command) for command in commands] for _ in range(TURNS + 1)]
    ours, baseline = zip(*turns, strict=True)
    yield Figure("nvcre --help against importing click", ours, baseline, "ms", 2)


def _milliseconds(command: list[str]) -> float:
    started = monotonic()
    subprocess.run(command, check=True, capture_output=True)
    return (monotonic() - started) * 1000
