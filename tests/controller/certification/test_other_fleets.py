"""`quick` on DRA and on AMD's GPUs, with the real scheduler and Argo."""

import pytest

from nvcre.api import kinds
from tests.controller.lab import CATALOG


@pytest.mark.parametrize("fleet", ["dra-h100", "onprem-mi300x"])
async def test_quick_names_a_planted_gpu_and_nic(lab, fleet):
    nodes = lab.fleet(fleet, 6)
    lab.fault(nodes[1], "slow-gpu:3")
    lab.fault(nodes[4], "slow-nic:5")
    spec = dict(CATALOG.profiles["quick"].spec)

    status = await lab.certify(*spec.pop("categories"), **spec)

    results = await lab.results(status)
    failed = {name: each.message for name, each in results.items() if each.result != "Passed"}
    assert status["verdict"] == "Failed" and failed.keys() == {nodes[1], nodes[4]}
    assert "GPU 3" in failed[nodes[1]] and "mlx5_5" in failed[nodes[4]]
    assert await lab.all(kinds.CLAIM_TEMPLATE) == []
