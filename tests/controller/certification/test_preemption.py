"""Tests that hold GPUs through a claim give way to a waiting pod, before the real scheduler."""

import asyncio

from nvcre.api import kinds, names
from nvcre.api.policy import IDLE_PRIORITY
from sandbox import names as sandbox
from sandbox.rest import claiming_pod
from tests.controller.certification.test_policy import counts, policy, state, status_when
from tests.controller.lab import clock_ahead, condition, eventually


async def pod_when(lab, name, check):
    async def look():
        pod = await lab.admin.get(kinds.POD, name, lab.namespace)
        return pod if check(pod["status"]) else None

    return await eventually(look, f"the pod {name}", 60)


async def runs(lab, name):
    pod = await pod_when(lab, name, lambda status: status["phase"] == "Running")
    return pod["spec"]["nodeName"]


async def is_refused(lab, name):
    def refused(status):
        return (condition(status, "PodScheduled") or {}).get("reason") == "Unschedulable"

    await pod_when(lab, name, refused)


async def nodes_under_test(lab):
    pods = [pod for pod in await lab.live_pods() if "deletionTimestamp" not in pod["metadata"]]
    return sorted(filter(None, (pod["spec"].get("nodeName") for pod in pods)))


async def test_a_policys_test_yields_only_to_a_pod_that_could_have_its_node(lab):
    first, second = lab.fleet("dra-h100", 2, annotations={sandbox.WORKLOAD_SECONDS: "600"})
    await lab.claim_gpus("monitor", second, 8, admin=True)
    await runs(lab, "monitor")

    async with policy(lab, "burn-in", lookAtBusyNodes=False) as controller:
        await lab.running("test", 2)
        (run,) = [each["metadata"]["name"] for each in await lab.all(kinds.CERTIFICATION)]

        await lab.claim_gpus("elsewhere", "another-node", 8)
        await lab.claim_gpus("too-large", first, 9)
        await lab.claim_gpus("lowly", first, 8, priorityClassName=IDLE_PRIORITY)
        await lab.claim_gpus("patient", first, 8, priorityClassName=names.PRIORITY)
        template, pod = claiming_pod("choosy", lab.namespace, first, 8)
        b200 = "device.attributes['gpu.nvidia.com'].productName.lowerAscii().matches('b200')"
        (request,) = template["spec"]["spec"]["devices"]["requests"]
        request["exactly"]["selectors"] = [{"cel": {"expression": b200}}]
        await lab.create(template)
        await lab.create(pod)
        for name in "elsewhere", "too-large", "lowly", "patient", "choosy":
            await is_refused(lab, name)
        await asyncio.sleep(2)
        assert len(controller.cache.neighbours.waiting()) == 3
        assert await nodes_under_test(lab) == [first, second]

        for name in "lowly", "patient":
            await lab.admin.delete(kinds.POD, name, lab.namespace)
        anywhere = {"nodeSelector": {sandbox.FLEET: lab.name}}
        for name in "job-a", "job-b":
            await lab.claim_gpus(name, "", 4, **anywhere)
        assert [await runs(lab, name) for name in ("job-a", "job-b")] == [first, first]
        assert await nodes_under_test(lab) == [second]

        await lab.claim_gpus("job-c", "", 8, **anywhere)
        assert await runs(lab, "job-c") == second
        results = await lab.results(await lab.finished(run))
        assert {(each.result, each.reason) for each in results.values()} <= {
            ("Untested", "Evicted"),
            ("Untested", "GPUsInUse"),
        }
        await status_when(lab, lambda s: [w["reason"] for w in s.get("waiting", ())] == ["Busy"])
        assert [await state(lab, node) for node in (first, second)] == [("Unknown", [])] * 2

        for node in first, second:
            lab.cluster.annotate(node, sandbox.WORKLOAD_SECONDS, None)
        for name in "job-a", "job-b", "job-c":
            await lab.admin.delete(kinds.POD, name, lab.namespace)
        await lab.stop()
        await lab.start(marks_limit_percent=100, policies=True, clock=clock_ahead(301))
        await counts(lab, current=2)


async def test_any_run_yields_to_a_higher_priority_and_says_to_whom(lab):
    (node,) = lab.fleet("dra-h100", 1, annotations={sandbox.WORKLOAD_SECONDS: "600"})
    await lab.submit("burn-in", priorityClassName=IDLE_PRIORITY)
    (held,) = await lab.running("test")

    marked = asyncio.get_running_loop().create_future()

    async def slow_to_delete(method, path, _query):
        if method == "DELETE" and path.endswith(name := held["metadata"]["name"]):
            lab.before_request = None
            await asyncio.sleep(1)  # Kubernetes must not withdraw the condition meanwhile.
            pod = await lab.admin.get(kinds.POD, name, lab.namespace)
            marked.set_result(condition(pod["status"], "DisruptionTarget")["status"])

    lab.before_request = slow_to_delete
    await lab.claim_gpus("job", node, 1)

    assert await runs(lab, "job") == node
    assert await asyncio.wait_for(marked, 30) == "True"
    (result,) = (await lab.results(await lab.finished())).values()
    assert result.result == "Untested" and f"{lab.namespace}/job" in result.message
