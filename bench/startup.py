"""What `nvcre render` and `nvcre --help` cost beyond the library that each must import."""

import compileall
import subprocess
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from time import monotonic

import nvcre
from bench.figures import Figure
from sandbox.fleets import EXAMPLE

TURNS = 11
_NVCRE = str(Path(sys.executable).with_name("nvcre"))


async def measure() -> AsyncIterator[object]:
    # As pip does for the baselines. Python does not, where PYTHONDONTWRITEBYTECODE is set.
    for folder in Path(nvcre.__file__).parent.glob("*/"):
        compileall.compile_dir(folder, quiet=1)
    render = ["render", str(EXAMPLE), "--platform", "oci", "--gpu-arch", "gb300"]
    for arguments, library, target in (render, "hera.workflows", 1.3), (["--help"], "click", 2):
        commands = [_NVCRE, *arguments], [sys.executable, "-c", f"import {library}"]
        _, *turns = [[_milliseconds(command) for command in commands] for _ in range(TURNS + 1)]
        ours, baseline = zip(*turns, strict=True)
        yield Figure(
            f"nvcre {arguments[0]} against importing {library}", ours, baseline, "ms", target
        )


def _milliseconds(command: list[str]) -> float:
    started = monotonic()
    subprocess.run(command, check=True, capture_output=True)
    return (monotonic() - started) * 1000
