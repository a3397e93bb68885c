"""Killed at any moment, the controller neither repeats nor loses a category."""

import asyncio
import base64
import gzip
import json
from collections import Counter

import pytest

from nvcre.api import kinds, names
from nvcre.api.errors import error_for
from nvcre.api.recipe import Installation
from nvcre.controller import ledger, queue
from nvcre.controller.kube.client import Client
from nvcre.engine import groups
from tests.controller.lab import eventually


def is_write(method, query):
    return method != "GET" and "dryRun" not in query


async def assert_ran_once(lab, status, workflows, pods):
    assert status["verdict"] == "Passed"
    assert len(await lab.all(kinds.WORKFLOW)) == workflows
    assert len(await lab.all(kinds.POD, f"{names.ROLE} in (launcher,test)")) == pods
    assert await lab.live_pods() == []


async def test_killed_after_every_write(lab, monkeypatch):
    monkeypatch.setattr(groups, "NODES_PER_WORKFLOW", 1)
    lab.fleet()
    kills, wrote = Counter(), asyncio.Event()

    async def die(method, path, query):
        # A write that is repeated after each restart must be let through in the end.
        if is_write(method, query) and kills[method, path] < (20 if method == "POST" else 4):
            kills[method, path] += 1
            wrote.set()
            await asyncio.Event().wait()

    async def finished():
        if wrote.is_set():
            await lab.stop()
            wrote.clear()
            await lab.start()
        found = await lab.get()
        return found.get("status", {}).get("verdict") and not found["metadata"].get("finalizers")

    lab.after_request = die
    await lab.submit("nccl-all-reduce", "dcgm-level1")
    await eventually(finished, "a verdict", 240)

    assert kills.total() > 30
    await assert_ran_once(lab, await lab.finished(), workflows=3, pods=3)


async def test_every_reply_to_a_write_is_lost_once(lab, monkeypatch):
    monkeypatch.setattr(queue, "MAX_BACKOFF_SECONDS", 0.3)
    lab.fleet("onprem-h100")
    lost, send = set(), Client.request

    async def request(self, method, path, query, body=None, *rest):
        reply = await send(self, method, path, query, body, *rest)
        sent = body if isinstance(body, dict) else {}
        # A write is known by its object and content, less the times that a retry renews.
        name = sent.get("metadata", {}).get("name") if sent.get("kind") != "Event" else ""
        content = (
            sent.get("status", {}).get("reason"),
            sent.get("binaryData", {}).get("batch.json.gz"),
        )
        write = method, path, name, content[0], content[1] and progress(content[1])
        if self is not lab.admin and is_write(method, query) and write not in lost:
            lost.add(write)
            raise error_for(504, "the reply was lost")
        return reply

    def progress(packed):
        batch = json.loads(gzip.decompress(base64.b64decode(packed)))
        return frozenset(batch), sum("result" in group for group in batch["groups"])

    monkeypatch.setattr(Client, "request", request)
    status = await lab.certify("nccl-all-reduce", "dcgm-level1")

    assert {method for method, *_ in lost} == {"POST", "PUT", "PATCH", "DELETE"}
    assert {"nodes", "assessment"} <= {(name or "").rpartition("-")[2] for _, _, name, *_ in lost}
    await assert_ran_once(lab, status, workflows=2, pods=3)


async def test_a_running_workflow_is_adopted_before_any_check_and_the_plan_is_frozen(lab):
    lab.fleet()
    created = asyncio.Event()

    async def die_after_create(method, path, query):
        if is_write(method, query) and path.endswith("/workflows"):
            created.set()
            await asyncio.Event().wait()

    lab.after_request = die_after_create
    await lab.submit("nccl-all-reduce", "dcgm-level1")
    await created.wait()
    await lab.stop()
    lab.after_request = None
    lab.cluster.remove_network()

    async def ran_meanwhile():
        (workflow,) = await lab.all(kinds.WORKFLOW)
        return workflow.get("status", {}).get("phase") == "Succeeded"

    await eventually(ran_meanwhile)
    await lab.start(installation=Installation(judge_image="example.com/upgraded"))

    await assert_ran_once(lab, await lab.finished(), workflows=2, pods=3)
    assert "upgraded" not in str(await lab.all(kinds.WORKFLOW))


async def test_a_long_test_costs_no_request_even_after_a_restart(lab):
    lab.fault(lab.fleet("onprem-h100", 1)[0], "hang")
    await lab.submit("nccl-loopback")
    await lab.running("test")
    await lab.until(lambda status: status["reason"] == "WorkflowRunning")
    await lab.stop()
    lab.requests.clear()

    controller = await lab.start()
    passes = asyncio.Queue()
    controller.queue.on_done = lambda outcome, seconds: passes.put_nowait(outcome)
    for _ in range(3):
        controller.wake(kinds.CERTIFICATION, (lab.namespace, "cert"))
        assert await passes.get() == "ok"
        assert not [request for request in lab.requests if request[0] != "GET"]
        reads = len(lab.requests)
    controller.wake(kinds.CERTIFICATION, (lab.namespace, "cert"))
    await passes.get()
    assert len(lab.requests) == reads


async def test_a_deleted_ledger_ends_the_run_instead_of_repeating_it(lab):
    lab.fault(lab.fleet("onprem-h100", 1)[0], "hang")
    await lab.submit("nccl-loopback")
    await lab.running("test")
    await lab.until(lambda status: status.get("categoryStatuses"))
    await lab.stop()
    for record in await lab.all(kinds.CONFIG_MAP, f"{names.RECORD}=batch"):
        await lab.admin.delete(kinds.CONFIG_MAP, record["metadata"]["name"], lab.namespace)

    await lab.start()

    status = await lab.finished()
    assert (status["verdict"], status["reason"]) == ("Incomplete", "LedgerLost")
    assert await lab.all(kinds.POD) == []


@pytest.mark.parametrize("first_death", [None, "configmaps"])
async def test_a_round_whose_record_and_workflow_are_deleted_at_once_is_not_repeated(
    lab, first_death
):
    lab.fault(lab.fleet("onprem-h100", 1)[0], "hang")
    deaths, died = [*filter(None, [first_death]), "workflows"], asyncio.Queue()
    batches = f"{names.RECORD}=batch"

    async def die(method, path, query):
        is_due = deaths and method == "POST" and is_write(method, query)
        if is_due and path.endswith(deaths[0]) and await lab.all(kinds.CONFIG_MAP, batches):
            died.put_nowait(deaths.pop(0))
            await asyncio.Event().wait()

    lab.after_request = die
    await lab.submit("nccl-loopback")
    while await died.get() != "workflows":
        await lab.stop()
        await lab.start()
    await lab.stop()
    (record,) = await lab.all(kinds.CONFIG_MAP, batches)
    (name,) = (each["metadata"]["name"] for each in await lab.all(kinds.WORKFLOW))
    await lab.admin.delete(kinds.CONFIG_MAP, record["metadata"]["name"], lab.namespace)
    await lab.admin.patch(kinds.WORKFLOW, name, lab.namespace, {"metadata": {"finalizers": None}})
    await lab.admin.delete(kinds.WORKFLOW, name, lab.namespace)

    await lab.start()

    status = await lab.until(lambda it: it.get("verdict") or it["reason"] == "WorkflowRunning")
    assert (status.get("verdict"), status["reason"]) == ("Incomplete", "LedgerLost")


async def test_a_workflow_of_another_owner_is_never_adopted(lab):
    lab.fleet("onprem-h100", 1)

    async def squat(method, path, query):
        if is_write(method, query) and path.endswith("/workflows"):
            lab.before_request = None
            (batch,) = (await lab.ledger()).batches.values()
            metadata = {"name": batch.workflow, "namespace": lab.namespace}
            workflow = {"apiVersion": kinds.WORKFLOW.api_version, "kind": "Workflow"}
            await lab.create(workflow | {"metadata": metadata, "spec": {"suspend": True}})

    lab.before_request = squat
    status = await lab.certify("nccl-loopback")

    assert (status["verdict"], status["reason"]) == ("Refused", "WorkflowNameCollision")


async def test_records_too_long_for_one_config_map_are_read_whole(lab, monkeypatch):
    lab.fleet("onprem-h100")
    status = await lab.certify("dcgm-level1")
    whole, results = await lab.ledger(), await lab.results(status)

    monkeypatch.setattr(ledger, "_PART_BYTES", 100)
    store = ledger.LedgerStore(lab.admin, ledger.Owner("copy", lab.namespace, "another-uid"))
    monkeypatch.setattr(ledger.Owner, "owning", lambda self, obj: obj)
    await store.write_plan(whole.plan)
    name = await store.write_node_results(list(results.values()))

    assert (await store.load()).plan == whole.plan
    assert await ledger.read_node_results(lab.admin, lab.namespace, name) == list(results.values())


async def test_a_run_that_nvcre_go_finished_is_left_alone_and_can_be_deleted(lab):
    lab.fleet("onprem-h100", 1)
    manifest = lab.manifest("nccl-loopback")
    manifest["metadata"]["finalizers"] = [names.FINALIZER]
    done = {"type": "Succeeded", "status": "True", "reason": "AllWorkflowsSucceeded", "message": ""}
    status = {
        "conditions": [done | {"lastTransitionTime": "2026-01-01T00:00:00Z"}],
        "categoryStatuses": [manifest["spec"]["categories"][0] | {"status": "Succeeded"}],
    }
    await lab.admin.replace(await lab.admin.create(manifest) | {"status": status}, "status")

    await lab.start()

    async def released():
        return "finalizers" not in (await lab.get())["metadata"]

    await eventually(released, "the finalizer to go")
    assert (await lab.get())["status"] == status and await lab.all(kinds.WORKFLOW) == []


async def test_a_workflow_deleted_before_it_was_recorded_is_not_made_again(lab):
    lab.fault(lab.fleet("onprem-h100", 1)[0], "hang")

    async def delete_and_lose_the_reply(method, path, query):
        if is_write(method, query) and path.endswith("/workflows"):
            (workflow,) = await lab.all(kinds.WORKFLOW)
            await lab.admin.delete(kinds.WORKFLOW, workflow["metadata"]["name"], lab.namespace)
            raise error_for(504, "the reply was lost")

    lab.after_request = delete_and_lose_the_reply
    status = await lab.certify("nccl-loopback")

    assert status["categoryStatuses"][0]["reason"] == "WorkflowDeleted"
    assert await lab.all(kinds.WORKFLOW) == []


async def test_a_conflict_is_not_taken_for_an_object_that_exists(lab, monkeypatch):
    monkeypatch.setattr(queue, "MAX_BACKOFF_SECONDS", 0.3)
    lab.fault(lab.fleet("onprem-h100")[0], "hang")
    refused = set()

    async def conflict_once(method, path, query):
        if is_write(method, query) and (method, path) not in refused:
            refused.add((method, path))
            raise error_for(409, "Operation cannot be fulfilled on resourcequotas")

    lab.before_request = conflict_once
    await lab.submit("nccl-all-reduce", timeoutPerJob="5s")
    await lab.running("launcher")
    assert [len(await lab.all(kind)) for kind in (kinds.SECRET, kinds.SERVICE)] == [1, 1]

    assert (await lab.finished())["verdict"] == "Failed"
    assert await lab.live_pods() == []
