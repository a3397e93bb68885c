"""A mixed fleet through the real scheduler and Argo."""

import asyncio
import json

from nvcre.api import kinds
from sandbox import names as sandbox
from tests.cli.support import nvcre
from tests.controller.lab import category, condition


async def cli(lab, *arguments):
    where = "--kubeconfig", lab.cluster.kubeconfig, "-n", lab.namespace
    return await asyncio.to_thread(nvcre, *arguments, *where)


async def test_quick_names_a_gpu_and_a_nic_and_one_rerun_clears_both(lab):
    nodes = lab.fleet("mixed", 12)
    h100, l40s = nodes[0::3], nodes[2::3]
    faults = {l40s[1]: "slow-gpu:2", h100[2]: "slow-nic:5"}
    for node, fault in faults.items():
        lab.fault(node, fault)
    await lab.start()

    target = "-l", f"{sandbox.FLEET}={lab.name}"
    done = await cli(lab, "run", "--profile", "quick", "--name", "cert", *target)
    assert done.exit_code == 0, done.stderr
    status = await lab.finished()
    report = json.loads((await cli(lab, "report", "cert", "-o", "json")).stdout)

    verdicts = {each["name"]: each["verdict"] for each in status["sets"]}
    assert verdicts == {"H100": "Failed", "B200": "Passed", "L40S": "Failed"}
    parts = {(each["node"], each["kind"], each["index"]) for each in report["parts"]}
    assert parts == {(l40s[1], "gpu", 2), (h100[2], "nic", 5)}
    assert (report["counts"]["passed"], len(report["nodes"])) == (10, 12)
    skipped = (each for each in report["notChecked"] if each["category"] == "communication/rails")
    assert l40s in [each["nodes"] for each in skipped]

    for node in faults:
        lab.fault(node, None)
    done = await cli(lab, "rerun", "cert", "--name", "again")
    assert done.exit_code == 0, done.stderr
    assert (await lab.finished("again"))["verdict"] == "Passed"
    signed = await cli(lab, "report", "cert", "again", "--merge", "--expect-nodes", 12)
    assert signed.exit_code == 0, signed.stdout


async def test_a_manifest_survives_a_restart_and_no_workflow_runs_twice(lab):
    lab.fleet("mixed", 6)
    rails = category("rails") | {"whereApplicable": True}
    await lab.submit("inventory", rails)
    await lab.until(lambda status: status["reason"] == "WorkflowRunning")
    await lab.stop()
    await lab.start()

    status = await lab.finished()

    ledger = await lab.ledger()
    recorded = {b.workflow for each in ledger.sets for b in each.batches.values() if b.groups}
    assert {each["metadata"]["name"] for each in await lab.all(kinds.WORKFLOW)} == recorded
    assert (status["verdict"], status["progress"]) == ("Passed", "5/5")
    assert "Not checked on L40S: communication/rails" in condition(status, "Succeeded")["message"]
