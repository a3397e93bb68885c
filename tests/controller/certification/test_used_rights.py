"""Last by name, so that it sees every request that the controller made in the tests before it."""

from pathlib import Path

import pytest

from nvcre.api import kinds, names
from tests.controller import rights
from tests.controller.lab import eventually


async def test_dra_claims_are_made_and_removed(lab):
    (node,) = lab.fleet("dra-h100", 1)
    await lab.allocate(node, {"rdma/ib": "0"})
    await lab.patch_node(node, {"status": {"capacity": {"rdma/ib": "0"}}}, "status")
    device = {"name": "nic-0", "attributes": {"dra.net/rdma": {"bool": True}}}
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": "dra.net", "nodeName": node, "pool": pool, "devices": [device]}
    dra = {"apiVersion": kinds.DEVICE_CLASS.api_version, "metadata": {"name": node}}
    await lab.create(dra | {"kind": "ResourceSlice", "spec": spec})
    selectors = [{"cel": {"expression": 'device.driver == "dra.net"'}}]
    await lab.create(dra | {"kind": "DeviceClass", "spec": {"selectors": selectors}})

    await lab.submit("nccl-loopback-nvswitch")
    await eventually(lambda: lab.all(kinds.CLAIM_TEMPLATE), "the claim template")
    change = {"metadata": {"annotations": {names.CANCEL: "true"}}}
    await lab.admin.patch(kinds.CERTIFICATION, "cert", lab.namespace, change)

    assert (await lab.finished())["gpu"] == "h100"
    assert await lab.all(kinds.CLAIM_TEMPLATE) == []


async def test_a_node_is_marked(lab):
    (node,) = lab.fleet("onprem-h100", 1)
    lab.fault(node, "ecc")
    await lab.start(marks_limit_percent=100)

    await lab.certify("dcgm-level1")

    async def tainted():
        return (await lab.admin.get(kinds.NODE, node))["spec"].get("taints")

    assert [taint["key"] for taint in await eventually(tainted)] == [names.FAILED_TAINT]


def test_the_chart_grants_nothing_that_the_controller_does_not_use(request):
    here = Path(__file__).parent
    selected = {item.path for item in request.session.items}
    if request.config.option.keyword or not selected >= set(here.glob("test_*.py")):
        pytest.skip("it needs all of the controller's tests to have run")

    # tests/operations covers the Lease, and the metrics' reading of node results.
    elsewhere = {("coordination.k8s.io", "leases", verb) for verb in ("get", "create", "update")}
    assert rights.granted() - rights.used - elsewhere <= {("", "configmaps", "get")}
