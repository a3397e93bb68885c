"""A short seeded run of `make chaos`, on a cluster of its own, since it restarts the API server."""

import re
import subprocess
import sys

import pytest

from bench.chaos.invariants import INVARIANTS
from sandbox.processes import REPOSITORY


@pytest.mark.timeout(1500)
def test_the_invariants_hold_under_a_short_deck():
    command = [sys.executable, "-m", "bench.chaos", "--seed=1", "--faults=10"]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    assert all(f"holds   {invariant}" in done.stdout for invariant in INVARIANTS)
    delivered, with_two = re.search(r"(\d+) faults, (\d+) with two", done.stdout).groups()
    assert int(delivered) >= 10 and int(with_two) > 0
