"""Runs of the rails on Argo, in which one pod on a node runs several pairings."""

import json
from collections import Counter

import pytest

from nvcre.api import kinds
from nvcre.api.errors import NotFound
from nvcre.controller.certification import pods as pods_module
from nvcre.controller.kube.client import Client
from sandbox import names as sandbox
from tests.controller.lab import category, eventually


async def pods_by_node(lab):
    listed = lab.admin.items(kinds.POD, lab.namespace)
    return Counter([pod["spec"].get("nodeName") async for pod in listed])


@pytest.mark.parametrize("size", [3, 9])
async def test_a_healthy_node_starts_one_pod(lab, size):
    nodes = lab.fleet("onprem-h100", size)

    status = await lab.certify("rails")

    assert status["verdict"] == "Passed"
    assert await pods_by_node(lab) == dict.fromkeys(nodes, 1)


async def test_each_fault_fails_its_own_node_and_no_partner(lab):
    faults = ["crash", "hang", "corrupt", "tcp", "flapping-nic:2", "dead-nic:5", "crash-once"]
    nodes = lab.fleet("onprem-h100", 24)
    for node, fault in zip(nodes[::3], faults, strict=False):
        lab.fault(node, fault)

    states = await lab.states(await lab.certify(category("rails", timeoutPerJob="20s")))

    failed = nodes[::3][:6]
    assert states == ["Failed" if node in failed else "Passed" for node in nodes]


async def test_a_node_that_goes_down_leaves_its_partners_tested(lab):
    lost, *others = lab.fleet("onprem-h100", 8)
    lab.cluster.annotate(lost, sandbox.WORKLOAD_SECONDS, "6")
    await lab.submit("rails")

    async def all_run():
        listed = lab.admin.items(kinds.POD, lab.namespace)
        return [pod["status"]["phase"] async for pod in listed] == ["Running"] * 8

    await eventually(all_run)
    await lab.admin.delete(kinds.NODE, lost, None)

    assert await lab.states(await lab.finished()) == ["Untested"] + ["Passed"] * len(others)


@pytest.mark.parametrize("damage", ["cut", "missing"])
async def test_a_log_without_its_results_is_no_pass(lab, monkeypatch, damage):
    nodes, read = lab.fleet("onprem-h100", 4), Client.log

    async def damaged(*arguments):
        if damage == "missing":
            raise NotFound("the log is gone", 404)
        return (await read(*arguments))[:-20]

    monkeypatch.setattr(Client, "log", damaged)
    monkeypatch.setattr(pods_module, "_LOG_PATIENCE", pods_module.LOGS_EVERY)

    status = await lab.certify("rails")

    # Pods that run one pair each need no log, so the run goes on with those.
    assert status["verdict"] == "Passed", json.dumps(status)
    pods = await pods_by_node(lab)
    assert min(pods[node] for node in nodes) >= 2
