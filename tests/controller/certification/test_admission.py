"""What can be known before a pod starts is a condition, and no Workflow is made."""

import asyncio
from unittest.mock import Mock

import pytest

from nvcre.api import kinds, names
from nvcre.api.errors import Invalid, error_for
from nvcre.controller import queue
from nvcre.controller.admission import planner
from nvcre.controller.kube import client
from nvcre.engine import groups
from sandbox import fleets
from tests.catalog.support import secret_env
from tests.controller.lab import category, clock_ahead, condition, eventually


async def refusal(lab, check, *categories, **spec):
    """The reason and message of a refusal by that check."""
    status = await lab.certify(*categories, **spec)
    found, failed = condition(status, check), condition(status, "Failed")
    assert (status["verdict"], found["status"]) == ("Refused", "False")
    assert (failed["reason"], failed["message"]) == (found["reason"], found["message"])
    assert not await lab.all(kinds.WORKFLOW) and not await lab.all(kinds.CONFIG_MAP, names.RECORD)
    return found["reason"], found["message"]


def holder(lab, node, **requests):
    container = {"name": "job", "image": "job", "resources": {"limits": requests}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "someones-job", "namespace": lab.namespace},
        "spec": {"nodeName": node, "containers": [container], "terminationGracePeriodSeconds": 0},
    }


BUSBW = "busBandwidthGBps"
RAIL = [{"network": "rail", "resourceName": "example.com/rail"}]
BAD_SPECS = [
    (
        category("nccl-allreduce"),
        {},
        "CategoryNotFound",
        "did you mean communication/nccl-all-reduce",
    ),
    (category("cutlass-gemm"), {}, "CategoryNotFound", "does not have this category yet"),
    ("dcgm-level1", {"gemmFloorTFLOPS": 9}, "OptionNotSupported", "spec.gemmFloorTFLOPS"),
    (
        "nccl-loopback",
        {"thresholds": {"busBandwidth": "value > 1"}},
        "UnknownThresholdKey",
        f"mean {BUSBW}",
    ),
    ("dcgm-level1", {"thresholds": {BUSBW: "value > 1"}}, "UnknownThresholdKey", "not measured"),
    ("nccl-loopback", {"thresholds": {BUSBW: "valu > 1"}}, "InvalidThresholdExpression", BUSBW),
    (
        category("nccl-loopback", rdmaDeviceAccess="hostPath"),
        {"networkAttachments": RAIL},
        "WorkflowValidationFailed",
        "set rdmaDeviceAccess: devicePlugin",
    ),
    ("nemotron5-56b", {}, "WorkflowValidationFailed", "at least 32 GPUs"),
    (
        "nemotron5-8b",
        {"resources": {"requests": {"cpu": 9}, "limits": {"cpu": "8"}}},
        "InvalidResources",
        "spec.resources.requests.cpu is 9, above its limit of 8",
    ),
    ("nemotron5-8b", {"resources": {"requests": {"cpu": -1}}}, "InvalidResources", "requests.cpu"),
    (
        "nccl-loopback",
        {"env": [{"name": "A", "value": "{{x}}"}]},
        "WorkflowValidationFailed",
        "env[0]",
    ),
    ("nccl-loopback", {"timeoutPerJob": "0s"}, "WorkflowValidationFailed", "timeoutPerJob is 0s"),
]


async def test_a_wrong_spec_is_refused_with_its_remedy(lab):
    lab.fleet("onprem-h100")
    for number, (entry, spec, reason, mention) in enumerate(BAD_SPECS):
        found = await refusal(lab, "SpecValid", entry, name=f"bad-{number}", **spec)
        assert found[0] == reason and mention in found[1], found


async def test_all_findings_come_together_and_failed_repeats_the_first(lab):
    lab.fleet(network=False, dcgm=False)

    status = await lab.certify(
        "nccl-all-reduce", "dcgm-level4", "nccl-nonsense", priorityClassName="urgent"
    )

    false = [c["type"] for c in status["conditions"] if c["status"] == "False"]
    assert false[2:] == ["SpecValid", "ClusterReady", "NetworkReady", "DCGMReady"]
    assert status["reason"] == "CategoryNotFound"


async def test_the_server_keeps_the_spec_immutable_and_refuses_what_the_crd_can_tell(lab):
    await lab.admin.create(lab.manifest("dcgm-level1"))
    with pytest.raises(Invalid, match="spec is immutable after creation"):
        await lab.admin.patch(kinds.CERTIFICATION, "cert", lab.namespace, {"spec": {"maxSteps": 1}})

    for spec, complaint in [
        ({"env": [{"name": "ARGO_DEBUG"}]}, "ARGO_"),
        ({"env": [{"name": "A", "valueFrom": {"fieldRef": {}}}]}, "fieldRef"),
        ({"env": [secret_env("A")[0] | {"value": "b"}]}, "either value or valueFrom"),
        ({"networkAttachments": RAIL, "nicResourceName": "a.b/c"}, "cannot be combined"),
        ({"nodesPerJob": 0}, "nodesPerJob"),
        ({"nodesPerJobs": 2}, "unknown field"),
    ]:
        with pytest.raises(Invalid, match=complaint):
            await lab.admin.create(lab.manifest("dcgm-level1", name="bad", **spec), dry_run=True)

    table = lab.cluster.kubectl("get", "certifications", "-n", lab.namespace).stdout
    assert table.split()[:5] == ["NAME", "VERDICT", "PROGRESS", "REASON", "AGE"]


async def test_a_namespace_that_is_not_enabled_is_refused(lab):
    lab.fleet("onprem-h100")
    lab.namespace = f"{lab.name}-plain"
    lab.cluster.create_namespace(lab.namespace)
    reason, message = await refusal(lab, "ClusterReady", "nccl-all-reduce")
    assert reason == "NamespaceNotEnabled" and "rbac.runNamespaces" in message

    lab.cluster.enable_namespace(lab.namespace)  # The account, without the controller's rights.
    reason, message = await refusal(lab, "ClusterReady", "nccl-all-reduce", name="second")
    assert reason == "NamespaceNotEnabled" and "may not write there" in message


async def test_a_cluster_without_argo_is_refused(lab):
    async def unserved(method, path, query):
        if path.startswith("/apis/argoproj.io/"):
            raise error_for(404, "the server could not find the requested resource")

    lab.fleet("onprem-h100")
    lab.before_request = unserved

    reason, message = await refusal(lab, "ClusterReady", "nccl-all-reduce")
    assert reason == "ArgoNotInstalled" and "workflows.argoproj.io" in message


async def test_pods_that_pod_security_would_refuse(lab):
    lab.fleet("onprem-h100")
    level = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}}}
    await lab.admin.patch(kinds.NAMESPACE, lab.namespace, None, level)

    reason, message = await refusal(lab, "ClusterReady", "dcgm-level4")
    assert reason == "ObjectRefused" and "violates PodSecurity" in message


async def test_pods_that_a_quota_would_refuse(lab):
    lab.fleet("onprem-h100")
    quota = kinds.Kind("v1", "ResourceQuota")
    metadata = {"name": "gpus", "namespace": lab.namespace}
    hard = {"hard": {"requests.nvidia.com/gpu": "4"}}
    await lab.create({"apiVersion": "v1", "kind": quota.name, "metadata": metadata, "spec": hard})

    async def counted():
        return (await lab.admin.get(quota, "gpus", lab.namespace))["status"].get("used")

    await eventually(counted, "the quota's status")
    reason, message = await refusal(lab, "ClusterReady", "nccl-all-reduce")
    assert reason == "ObjectRefused" and "worker pod" in message and "exceeded quota" in message


async def test_missing_dependencies_are_all_named_and_no_secret_is_read(lab):
    for node in lab.fleet("onprem-h100"):
        await lab.patch_node(node, {"spec": {"providerID": f"nscale://{node}"}})
        await lab.patch_node(node, {"metadata": {"labels": {names.GPU_PRODUCT: "NVIDIA-B200"}}})
    metadata = {"name": "present", "namespace": lab.namespace}
    await lab.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})

    reason, message = await refusal(
        lab,
        "ClusterReady",
        category("nemotron5-8b", enableCheckpoint=True, storageClassName="lustre"),
        imagePullSecrets=[{"name": "present"}, {"name": "absent"}],
        priorityClassName="urgent",
    )

    assert reason == "DependencyNotFound"
    for missing in ("StorageClass lustre", "/absent", "PriorityClass urgent", "DeviceClass rdma."):
        assert missing in message
    assert "/present" not in message
    assert not [path for method, path, _ in lab.requests if method == "GET" and "secrets" in path]


async def test_among_many_pods_a_refusal_does_not_wait_for_them_and_a_run_does(lab, monkeypatch):
    monkeypatch.setattr(planner, "QUICK_PODS", 1)
    monkeypatch.setattr(client, "PAGE", 1)
    nodes = lab.fleet("onprem-h100", 5)
    for node in nodes[1:]:
        pod = holder(lab, node, **{names.GPU: "1"})
        await lab.create(pod | {"metadata": pod["metadata"] | {"name": node}})

    status = await lab.certify("dcgm-level1", name="typo", priorityClassName="absent")

    assert (status["verdict"], status["reason"]) == ("Refused", "DependencyNotFound")
    gpus = condition(status, "GPUsReady")
    assert (gpus["status"], gpus["reason"]) == ("Unknown", "NotChecked")
    pages = [q for _, _, q in lab.requests if "spec.nodeName" in q.get("fieldSelector", "")]
    assert len(pages) == 2

    status = await lab.certify("dcgm-level1")

    assert condition(status, "GPUsReady")["reason"] == "NodesExcluded"
    assert await lab.states(status) == ["Passed", *["Untested"] * 4]


async def test_among_many_pods_a_group_is_sized_by_the_nodes_that_are_free(lab, monkeypatch):
    monkeypatch.setattr(planner, "QUICK_PODS", 1)
    monkeypatch.setattr(groups, "MAX_GROUP", 2)
    for node in lab.fleet("onprem-h100", 4)[2:]:
        pod = holder(lab, node, **{names.GPU: "1"})
        await lab.create(pod | {"metadata": pod["metadata"] | {"name": node}})

    status = await lab.certify("nccl-all-reduce")

    assert await lab.states(status) == ["Passed", "Passed", "Untested", "Untested"]


async def test_a_fault_in_the_controller_shows_in_the_status_and_ends_no_run(lab, monkeypatch):
    lab.fleet("onprem-h100", 1)
    with monkeypatch.context() as broken:
        broken.setattr(planner, "check_spec", None)
        broken.setattr(queue, "log", logged := Mock())
        await lab.submit("dcgm-level1")
        status = await lab.until(lambda status: status["reason"] == "ControllerError")
        assert "TypeError" in condition(status, "InProgress")["message"]

        async def complained():
            return logged.exception.called

        await eventually(complained, "the log to say so")
        await lab.stop()
    await lab.start()

    assert (await lab.finished())["verdict"] == "Passed"


async def test_each_unusable_node_is_left_out_with_its_reason(lab):
    nodes = lab.fleet("onprem-h100", 9)
    lab.cluster.set_ready(nodes[0], False)
    await lab.patch_node(nodes[1], {"spec": {"unschedulable": True}})
    taint = {"key": "example.com/reserved", "value": "team-a", "effect": "NoSchedule"}
    await lab.patch_node(nodes[2], {"spec": {"taints": [taint]}})
    await lab.allocate(nodes[3], {names.GPU: "7"})
    await lab.create(holder(lab, nodes[4], **{names.GPU: "1"}))
    await lab.allocate(nodes[5], {"memory": "64Gi"})
    await lab.patch_node(nodes[6], {"metadata": {"labels": {names.GPU_PRODUCT: None}}})

    status = await lab.certify(
        "nemotron5-8b", target={"nodeNames": [*nodes, "typo"]}, tolerations=[]
    )

    assert (status["verdict"], condition(status, "Complete")["status"]) == ("Incomplete", "False")
    results = await lab.results(status)
    expected = [
        ("NodeNotReady", "NotReady"),
        ("NodeCordoned", "cordoned"),
        ("UntoleratedTaint", "example.com/reserved=team-a:NoSchedule"),
        ("InsufficientGPUs", "has 7 nvidia.com/gpu and needs 8"),
        ("GPUsInUse", f"{lab.namespace}/someones-job"),
        ("InsufficientResources", "has 64Gi memory and needs 500"),
        ("GPUsMissing", f"no label {names.GPU_PRODUCT}"),
        ("NodeNotFound", "no such node"),
    ]
    for name, (reason, mention) in zip([*nodes[:7], "typo"], expected, strict=True):
        assert (results[name].result, results[name].reason) == ("Untested", reason)
        assert mention in results[name].message
        assert name in condition(status, "GPUsReady")["message"]
    assert [results[name].result for name in nodes[7:]] == ["Passed"] * 2


async def test_a_test_across_nodes_that_is_left_with_one_is_refused(lab):
    short, _ = lab.fleet("onprem-h100")
    await lab.allocate(short, {names.GPU: "7"})

    reason, message = await refusal(lab, "GPUsReady", "nccl-all-reduce")
    assert reason == "TooFewNodes" and f"{short}: has 7 nvidia.com/gpu and needs 8" in message


async def test_no_usable_node_is_refused_at_once(lab):
    (node,) = lab.fleet("onprem-h100", 1)
    await lab.create(holder(lab, node, **{names.GPU: "8"}))

    reason, message = await refusal(lab, "GPUsReady", "dcgm-level1")
    assert reason == "TooFewNodes" and "has 0 nvidia.com/gpu free" in message


async def test_nodes_of_several_platforms_are_refused(lab):
    nodes = lab.fleet("onprem-h100")
    await lab.patch_node(nodes[0], {"spec": {"providerID": "aws:///zone/i-1"}})

    reason, message = await refusal(lab, "GPUsReady", "dcgm-level1")
    assert reason == "HeterogeneousPlatform" and f"aws ({nodes[0]})" in message


async def test_a_target_with_no_node_waits_and_runs_when_one_comes(lab):
    await lab.submit("nccl-loopback")
    await lab.until(lambda status: status["reason"] == "WaitingForNodes")

    lab.fleet("onprem-h100", 1)

    assert (await lab.finished())["verdict"] == "Passed"


async def test_a_target_that_stays_empty_is_refused(lab):
    await lab.start(clock=clock_ahead(298))

    _, message = await refusal(lab, "GPUsReady", "nccl-loopback")
    assert lab.name in message


async def test_max_nodes_takes_the_first_usable_ones_and_passes(lab):
    nodes = lab.fleet("onprem-h100", 5)
    await lab.allocate(nodes[0], {names.GPU: "7"})

    status = await lab.certify("nccl-all-reduce", target={"maxNodes": 2})

    assert status["verdict"] == "Passed"
    assert sorted(await lab.results(status)) == nodes[1:3]


async def test_dcgm_gets_every_gpu_of_a_node_or_is_refused(lab):
    lab.fleet("onprem-h100", 1)
    _, message = await refusal(lab, "GPUsReady", category("dcgm-level1", gpusPerNode=4), name="own")
    assert "gpusPerNode is 4, and the nodes have 8" in message

    assert (await lab.certify("dcgm-level1", gpusPerNode=4))["verdict"] == "Passed"
    assert (await lab.ledger()).plan.categories[0].recipe.requests[names.GPU] == "8"


async def test_the_dcgm_service_must_exist_and_stay_on_the_node(lab):
    lab.fleet("onprem-h100", 1)
    host = f"dcgm.{lab.namespace}.svc:5555"
    reason, message = await refusal(lab, "DCGMReady", "dcgm-level4", name="none", dcgmHost=host)
    assert reason == "DCGMUnavailable" and "does not exist" in message

    metadata = {"name": "dcgm", "namespace": lab.namespace}
    spec = {"ports": [{"port": 5555}]}
    await lab.create({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})
    _, message = await refusal(lab, "DCGMReady", "dcgm-level4", name="anywhere", dcgmHost=host)
    assert "internalTrafficPolicy: Local" in message


async def test_a_node_without_a_host_engine_is_left_out(lab):
    served, unserved = lab.fleet("onprem-h100")
    lab.cluster.api.apply(fleets.dcgm_endpoints(lab.name, [served])[0])

    status = await lab.certify("dcgm-level1")

    assert status["verdict"] == "Incomplete"
    assert (await lab.results(status))[unserved].reason == "NoDCGMHostEngine"


async def test_what_may_not_be_read_is_not_checked_rather_than_passed(lab):
    async def forbid(method, path, query):
        if "endpointslices" in path:
            raise error_for(403, 'User "nvcre" cannot list resource "endpointslices"')

    lab.fleet("onprem-h100", 1)
    lab.before_request = forbid

    found = condition(await lab.certify("dcgm-level1"), "DCGMReady")

    assert (found["status"], found["reason"]) == ("Unknown", "NotChecked")


async def test_conditions_that_no_category_needs_are_absent(lab):
    lab.fleet("onprem-h100", 1)

    status = await lab.certify("nccl-loopback-nvswitch", mlnxPerNode=0)

    assert condition(status, "NetworkReady") is None and condition(status, "DCGMReady") is None


async def test_a_node_that_a_silent_watch_has_not_shown_is_not_missed(lab):
    seen, late = lab.fleet("onprem-h100")
    controller = await lab.start()
    hidden = controller.cache.nodes.items.pop(("", late))

    await lab.submit("dcgm-level1")
    await asyncio.sleep(2)
    controller.cache.nodes.items["", late] = hidden

    assert list(await lab.results(await lab.finished())) == [seen, late]
