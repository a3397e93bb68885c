import itertools

import pytest

from tests.chart.helm import render
from tests.operations.replica import Replica

_numbers = itertools.count()


@pytest.fixture
def namespace(cluster):
    """With the chart's ServiceAccount `nvcre`, which may use the Lease and nothing else."""
    name = f"operations-{next(_numbers)}"
    cluster.create_namespace(name)
    for item in render(name):
        wanted = item["metadata"]["name"] == "nvcre-leader-election"
        if wanted or (item["kind"], item["metadata"]["name"]) == ("ServiceAccount", "nvcre"):
            cluster.api.apply(item)
    yield name
    cluster.api.delete_all("Certification", name)


@pytest.fixture
def start(cluster, namespace, tmp_path):
    """Starts `nvcre controller` processes, and kills those that are left."""
    started = []

    def start(*flags, kubeconfig=cluster.kubeconfig):
        name = f"replica-{len(started)}"
        flags = (f"--kubeconfig={kubeconfig}", f"--namespace={namespace}", *flags)
        started.append(Replica(name, tmp_path, cluster.processes.reserve_port(), flags))
        return started[-1]

    yield start
    for replica in started:
        replica.process.kill()
        replica.process.wait()
        print(replica.name, replica.log.read_text(), sep="\n")
