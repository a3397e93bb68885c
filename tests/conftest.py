"""Fixtures that every area of the tests shares."""

import pytest

NEED_PROGRAMS = {
    "chaos",
    "chart",
    "test_alerts.py",
    "test_commands.py",
    "test_gitops.py",
    "test_page.py",
    "test_programs.py",
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """With several processes, each has a cluster, and one folder's tests stay together on one."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(item.path.parent.name))
        if "cluster" in item.fixturenames or not NEED_PROGRAMS.isdisjoint(item.path.parts[-2:]):
            item.add_marker(pytest.mark.programs)


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """One `sandbox.cluster.Cluster` for the whole run, started when a test first asks for it.

    It has no nodes, no NAD and no nvcre controller. A test adds what it needs, under its own
    namespace and node prefix, and removes it again.
    """
    from sandbox.cluster import Cluster

    with Cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running
