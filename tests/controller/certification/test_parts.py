"""Whole runs on Argo that name a GPU, a NIC or a leaf."""

import csv
import io
import tarfile

from nvcre.cli import runs
from nvcre.report import bundle, page, saved, text
from nvcre.report.merge import merge
from sandbox import names as sandbox
from tests.controller.lab import CATALOG


async def report_of(lab, name="cert"):
    report = await runs.read_report(lab.admin, await lab.get(name))
    assert saved.read(saved.render([report]).encode(), name) == [report]
    return report


def named(report):
    return {(part.node, part.kind, part.index) for part in report.parts}


def table(report, name):
    with tarfile.open(fileobj=io.BytesIO(bundle.render([report]))) as archive:
        return list(csv.DictReader(io.TextIOWrapper(archive.extractfile(f"cert/{name}"))))


async def test_one_run_names_exactly_the_faulty_gpus(lab):
    nodes = lab.fleet("onprem-h100", 5)
    for node, fault in zip(nodes, ["slow-gpu:5", "corrupt-gpu:0", "nvlink-down:7"], strict=False):
        lab.fault(node, fault)

    status = await lab.certify("inventory", "burn-in")

    report = await report_of(lab)
    assert await lab.states(status) == ["Failed"] * 3 + ["Passed"] * 2
    assert named(report) == {(nodes[0], "gpu", 5), (nodes[1], "gpu", 0), (nodes[2], "gpu", 7)}
    assert f"GPU 5, serial {report.parts[0].serial}: " in text.uncoloured(report)
    gpus = table(report, "gpus.csv")
    assert len({row["serial"] for row in gpus}) == 40
    assert [row["index"] for row in gpus if row["result"] == "Failed"] == ["5", "0", "7"]
    assert "gemmTFLOPS of each GPU" in page.render([report])


async def test_a_port_slower_than_other_nodes_is_not_cleared_by_a_test_alone(lab):
    slow, *_ = lab.fleet("onprem-h100", 4)
    await lab.patch_node(slow, {"metadata": {"labels": {sandbox.NIC_GBPS: "200"}}})
    alone = {"nodeNames": [slow]}

    assert await lab.states(await lab.certify("inventory")) == ["Failed"] + ["Passed"] * 3
    assert (await lab.certify("inventory", name="same", target=alone))["verdict"] == "Passed"
    await lab.patch_node(slow, {"metadata": {"labels": {sandbox.NIC_GBPS: "400"}}})
    await lab.certify("inventory", name="mended", target=alone)

    first, same, mended = [await report_of(lab, name) for name in ("cert", "same", "mended")]
    assert merge([first, same]).verdict == "Failed"
    assert merge([first, same, mended]).verdict == "Passed"


async def test_rails_name_a_nic_and_a_leaf_and_a_retest_clears_them(lab):
    nodes = lab.fleet("onprem-h100", 12)
    for index, node in enumerate(nodes):
        await lab.patch_node(node, {"metadata": {"labels": {"example.com/unit": str(index // 4)}}})
    lab.fault(nodes[1], "slow-nic:3")
    for node in nodes[4:8]:
        lab.fault(node, "slow-nic:6")
    keys = {"topologyKeys": ["example.com/unit"]}

    status = await lab.certify("rails", **keys)

    report = await report_of(lab)
    expected = ["Passed", "Failed", "Passed", "Passed", *["Suspect"] * 4, *["Passed"] * 4]
    assert await lab.states(status) == expected
    assert named(report) == {(nodes[1], "nic", 3)}
    speed = report.categories[0].speed
    assert speed.worst < 260 < speed.median
    (leaf,) = report.wire()["fabricFaults"]
    assert (leaf["rail"], leaf["part"], leaf["nodes"]) == (6, "leaf", nodes[4:8])
    walk = [(row["node"], row["port"], row["expected"]) for row in table(report, "links.csv")]
    assert walk == [
        (nodes[1], "mlx5_3:1", "400 Gb/s"),
        *((node, "mlx5_6:1", "400 Gb/s") for node in nodes[4:8]),
    ]

    for node in nodes:
        lab.fault(node, None)
    await lab.certify("rails", name="again", **keys)
    assert merge([report, await report_of(lab, "again")]).verdict == "Passed"


async def test_quick_finds_a_dozen_faults_at_once_and_passes_the_rest(lab):
    faults = ["crash", "hang", "slow", "corrupt", "tcp", "ecc", "no-gpudirect", "slow-gpu:1"]
    faults += ["corrupt-gpu:2", "nvlink-down:3", "slow-nic:4", "dead-nic:5"]
    nodes = lab.fleet("onprem-h100", 24)
    for node, fault in zip(nodes[::2], faults, strict=True):
        lab.fault(node, fault)
    manifest = lab.manifest()
    manifest["spec"] |= CATALOG.profiles["quick"].wire()["spec"]
    await lab.start()
    await lab.admin.create(manifest)

    running = await lab.until(lambda status: "expectedCompletionTime" in status)
    await lab.until(lambda status: status["progress"] >= "2/4")
    status = await lab.finished()

    states = await lab.states(status)
    assert dict(zip(faults, states[::2], strict=True)) == dict.fromkeys(faults, "Failed")
    assert states[1::2] == ["Passed"] * 12
    report = await report_of(lab)
    parts = {(nodes[14], "gpu", 1), (nodes[16], "gpu", 2), (nodes[18], "gpu", 3)}
    assert named(report) >= parts | {(nodes[20], "nic", 4), (nodes[22], "nic", 5)}
    assert report.categories[0].speed.worst < 0.8 * report.categories[0].speed.median
    assert all(each.speed.floor for each in report.categories)
    assert running["expectedCompletionTime"] > running["startTime"]
    assert "expectedCompletionTime" not in status
