import asyncio
import itertools

import pytest
import structlog

from nvcre.controller.kube.client import connect
from tests.controller import rights
from tests.controller.lab import Lab

_numbers = itertools.count()


@pytest.fixture(scope="session")
def controller_kubeconfig(cluster):
    return rights.install(cluster)


@pytest.fixture
async def lab(cluster, controller_kubeconfig):
    """Fails a test whose controller raised, or left a task running."""
    name = f"t{next(_numbers)}"
    rights.enable(cluster, name)
    with structlog.testing.capture_logs([structlog.processors.format_exc_info]) as logged:
        async with connect(cluster.kubeconfig) as admin:
            lab = Lab(cluster, admin, name, controller_kubeconfig)
            yield lab
            await lab.close()
    print(*(entry for entry in logged if entry["log_level"] != "info"), sep="\n")
    assert not [entry["exception"] for entry in logged if entry["log_level"] == "error"]
    await asyncio.sleep(0)
    assert asyncio.all_tasks() == {asyncio.current_task()}
