"""One kind cluster for all of these tests."""

import os
import signal
from pathlib import Path

import pytest

from sandbox import real
from sandbox.errors import SandboxError
from sandbox.real import release
from sandbox.real.kind import Kind
from tests.e2e.runs import describe, remove_runs

FLEET = "oci-gb300"
"""It has the most around its pods: a detected network, a topology file and a ComputeDomain."""


@pytest.fixture(scope="session")
def kind(tmp_path_factory):
    """A new cluster, or the one whose state folder NVCRE_E2E_STATE names, which is left up."""
    if existing := os.environ.get("NVCRE_E2E_STATE"):
        kept = Kind(Path(existing).resolve())
        release.refresh(kept)
        yield kept
        return
    # As an interrupt, so that a cancelled job ends its cluster too.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    state = tmp_path_factory.mktemp("kind").resolve()
    try:
        real.up(state, FLEET)
    except SandboxError as error:
        pytest.exit(str(error), pytest.ExitCode.TESTS_FAILED)
    try:
        yield Kind(state)
    finally:
        real.down(state)


@pytest.fixture
def installed(kind):
    """The cluster, with nvcre and no Certification to wait behind."""
    release.ensure(kind)
    remove_runs(kind)
    return kind


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """The cluster is gone when a failure is read, so its state goes in the report."""
    report = yield
    if report.failed and (kind := item.funcargs.get("kind")):
        report.sections.append(("The cluster", describe(kind)))
    return report
