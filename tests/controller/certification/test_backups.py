"""A restored Certification finds its results and runs nothing; a damaged record ends a run."""

from datetime import timedelta

import pytest

from nvcre.api import kinds, names
from nvcre.api.errors import error_for
from nvcre.cli import runs
from nvcre.controller.certification import reconciler, restore
from sandbox import names as sandbox
from sandbox.rest import as_restored
from tests.controller.lab import clock_ahead, eventually


async def back_up_and_delete(lab, *more):
    saved = [await lab.get()]
    for kind in (kinds.CONFIG_MAP, *more):
        head = {"apiVersion": kind.api_version, "kind": kind.name}
        saved += (head | item for item in await lab.all(kind, names.CERTIFICATION))
    await delete(lab)
    return saved


async def delete(lab):
    async def gone():
        left = (kinds.CONFIG_MAP, kinds.WORKFLOW, kinds.POD)
        children = [item for kind in left for item in await lab.all(kind, names.CERTIFICATION)]
        return not (children or await lab.get())

    await lab.admin.delete(kinds.CERTIFICATION, "cert", lab.namespace)
    await eventually(gone, "all of it to go")
    lab.requests.clear()


async def put_back(lab, *objects):
    for item in objects:
        await lab.admin.create(as_restored(item))


async def put_status(lab, saved):
    change = {"status": saved["status"]}
    await lab.admin.patch(kinds.CERTIFICATION, "cert", lab.namespace, change, "status")


def began_a_test(lab):
    return ("POST", kinds.WORKFLOW.path("", lab.namespace), {}) in lab.requests


async def test_a_finished_run_comes_back_whole_in_any_order(lab):
    bad, _ = lab.fleet("onprem-h100")
    lab.fault(bad, "ecc")
    status = await lab.certify("dcgm-level1")
    report = await runs.read_report(lab.admin, await lab.get())
    lab.fault(bad, None)
    saved, *records = await back_up_and_delete(lab)

    async def records_first():
        await put_back(lab, *records, saved)

    async def records_last():
        await put_back(lab, saved, *records[::2])
        await lab.until(lambda status: status["reason"] == "WaitingForTurn")
        await put_back(lab, *records[1::2])

    async def with_status():
        await put_back(lab, saved)
        await put_status(lab, saved)
        await put_back(lab, *records)

    async def adopted():
        found = await lab.all(kinds.CONFIG_MAP, names.CERTIFICATION)
        return all("ownerReferences" in item["metadata"] for item in found)

    for order in (records_first, records_last, with_status):
        await order()
        assert await lab.finished() == status
        again = await runs.read_report(lab.admin, await lab.get())
        assert again.model_copy(update={"report_time": report.report_time}) == report
        assert not began_a_test(lab)
        await eventually(adopted)
        await delete(lab)


async def test_a_backup_without_the_annotation_is_known_by_its_status(lab):
    (node,) = lab.fleet("onprem-h100", 1)
    await lab.certify("dcgm-level1")
    saved, *records = await back_up_and_delete(lab)
    stamp = saved["metadata"].pop("annotations")
    lab.fault(node, "hang")
    await put_back(lab, *records, saved)
    await lab.running("test")

    await put_status(lab, saved)

    async def recognised():
        return (await lab.get())["metadata"]["annotations"] == stamp and not await lab.live_pods()

    await eventually(recognised)
    assert (await runs.read_report(lab.admin, await lab.get())).counts.passed == 1


async def test_a_backup_of_a_run_under_way_keeps_its_results_and_leaves_no_pod(lab, monkeypatch):
    monkeypatch.setattr(restore, "QUIET", timedelta(seconds=2))
    bad, hung = lab.fleet("onprem-h100")
    lab.fault(bad, "ecc")
    lab.fault(hung, "hang")
    await lab.submit("dcgm-level1", "nccl-loopback")
    await lab.until(lambda status: status["categoryStatuses"][0].get("groupsDone") == 1)
    saved, *children = await back_up_and_delete(lab, kinds.WORKFLOW)
    children[-1].pop("status")

    await put_back(lab, *children)
    await lab.running("test")
    await put_back(lab, saved)

    status = await lab.finished()
    assert (status["verdict"], status["reason"]) == ("Failed", "LedgerLost")
    assert await lab.states(status) == ["Failed", "Untested"]
    assert await lab.all(kinds.POD) == await lab.all(kinds.WORKFLOW) == []
    assert not began_a_test(lab)


async def test_without_its_records_it_ends_and_a_copy_under_another_name_runs(lab):
    lab.fleet("onprem-h100", 1)
    await lab.start(clock=clock_ahead(restore.WINDOW.total_seconds()))
    for name in ("cert", "copy"):
        manifest = lab.manifest("dcgm-level1", name=name)
        manifest["metadata"]["annotations"] = {names.RUN: f"cert/{'0' * 36}"}
        await lab.admin.create(manifest)

    assert (await lab.finished())["reason"] == "LedgerLost"
    assert (await lab.finished("copy"))["verdict"] == "Passed"


async def hanging(lab):
    lab.fault(lab.fleet("onprem-h100", 1)[0], "hang")
    await lab.submit("nccl-loopback")
    await lab.running("test")
    await lab.until(lambda status: status["reason"] == "WorkflowRunning")


async def test_a_damaged_record_ends_the_run_and_its_pods(lab):
    await hanging(lab)
    await lab.stop()
    (batch,) = await lab.all(kinds.CONFIG_MAP, f"{names.RECORD}=batch")
    damage = {"binaryData": {"batch.json.gz": "aGVsbG8="}}
    await lab.admin.patch(kinds.CONFIG_MAP, batch["metadata"]["name"], lab.namespace, damage)

    await lab.start()

    assert (await lab.finished())["reason"] == "LedgerLost"
    assert await lab.all(kinds.POD) == []
    assert (await runs.read_report(lab.admin, await lab.get())).verdict == "Incomplete"


async def test_a_run_that_lost_its_only_batch_before_any_status_does_not_begin_again(lab):
    await hanging(lab)
    await lab.stop()
    (batch,) = await lab.all(kinds.CONFIG_MAP, f"{names.RECORD}=batch")
    await lab.admin.delete(kinds.CONFIG_MAP, batch["metadata"]["name"], lab.namespace)
    name = (await lab.get())["metadata"]["name"]
    await lab.admin.patch(kinds.CERTIFICATION, name, lab.namespace, {"status": None}, "status")

    await lab.start()

    assert (await lab.finished())["reason"] == "LedgerLost"
    assert await lab.all(kinds.WORKFLOW) == []


async def test_a_run_whose_plan_was_deleted_does_not_pass(lab):
    (node,) = lab.fleet("onprem-h100", 1)
    lab.cluster.annotate(node, sandbox.WORKLOAD_SECONDS, 2)
    await lab.submit("dcgm-level1")
    (plan,) = await eventually(lambda: lab.all(kinds.CONFIG_MAP, f"{names.RECORD}=plan"))

    await lab.admin.delete(kinds.CONFIG_MAP, plan["metadata"]["name"], lab.namespace)

    assert (await lab.finished())["reason"] == "LedgerLost"


async def test_cancel_works_although_nothing_can_be_recorded(lab, monkeypatch):
    monkeypatch.setattr(reconciler, "_PATIENCE", timedelta())
    await hanging(lab)

    async def refuse(method, path, query):
        if method != "GET" and "/configmaps" in path:
            raise error_for(403, "admission webhook denied the request")

    lab.before_request = refuse
    await lab.cancel()

    assert (await lab.finished())["reason"] == "Cancelled"
    assert await lab.all(kinds.POD) == []


@pytest.mark.parametrize("ended", [False, True])
async def test_a_replaced_manifest_gets_back_what_the_controller_put_on_it(lab, ended):
    await hanging(lab)
    if ended:
        await lab.cancel()
        await lab.finished()
    bare = {"metadata": {"finalizers": None, "annotations": None}}
    before = (await lab.admin.patch(kinds.CERTIFICATION, "cert", lab.namespace, bare))["metadata"]

    async def stamped():
        now = (await lab.get())["metadata"]
        return now.get("annotations") and now

    after = await eventually(stamped)
    assert after["annotations"] == {names.RUN: f"cert/{before['uid']}"}
    assert after.get("finalizers") == (None if ended else [names.FINALIZER])
