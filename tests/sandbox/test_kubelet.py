"""The simulated kubelet treats pods as a real one does."""

from nvcre.api.names import RUNNER
from sandbox import fleets, names
from sandbox.rest import manifest
from tests.sandbox.bench import state


def test_an_unrelated_pod_runs_until_it_is_deleted(bench):
    (node,) = bench.nodes()
    bench.start("other", node, initContainers=[{"name": "init", "image": "example.test/init:1"}])

    status = bench.reaches("other", "Running")["status"]
    assert {item["type"]: item["status"] for item in status["conditions"]}["Ready"] == "True"
    assert status["initContainerStatuses"][0]["state"]["terminated"]["exitCode"] == 0
    assert status["containerStatuses"][0]["imageID"].startswith("example.test/idle@sha256:")
    assert status["startTime"]

    bench.api.delete("Pod", "other", bench.name)
    bench.gone("other")


def test_a_deleted_pod_shows_its_containers_ended_before_it_goes(bench):
    (node,) = bench.nodes()
    bench.start("held", node)
    bench.api.patch("Pod", "held", {"metadata": {"finalizers": ["example.test/hold"]}}, bench.name)
    bench.reaches("held", "Running")

    bench.api.delete("Pod", "held", bench.name)

    assert state(bench.reaches("held", "Failed"))["terminated"]["exitCode"] == 143
    bench.api.patch("Pod", "held", {"metadata": {"finalizers": None}}, bench.name)
    bench.gone("held")


def test_pods_stay_terminating_on_a_node_that_is_down_or_slow_to_let_go(bench):
    nodes = dict(zip(("down", "slow", "well"), bench.nodes(3), strict=True))
    bench.cluster.annotate(nodes["slow"], names.TERMINATION_SECONDS, 3600)
    for name, node in nodes.items():
        bench.start(name, node)
        bench.reaches(name, "Running")
    bench.cluster.set_ready(nodes["down"], False)
    bench.wait_for("a taint", lambda: bench.api.get("Node", nodes["down"])["spec"].get("taints"))

    for name in nodes:
        bench.api.delete("Pod", name, bench.name)
    bench.gone("well")

    assert [bench.pod(name)["status"]["phase"] for name in ("down", "slow")] == ["Running"] * 2
    bench.cluster.set_ready(nodes["down"], True)
    bench.gone("down")


def test_an_image_named_missing_cannot_be_pulled(bench):
    (node,) = bench.nodes()
    images = {"main": "example.test/idle:1", "workload": "example.test/missing:1"}
    bench.start("pod", node, [{"name": name, "image": image} for name, image in images.items()])

    def backing_off():
        waiting = state(bench.pod("pod"), "workload").get("waiting", {})
        return waiting.get("reason") == "ImagePullBackOff"

    bench.wait_for("the back-off", backing_off)
    assert bench.pod("pod")["status"]["phase"] == "Pending"
    assert "running" in state(bench.pod("pod"))
    assert images["workload"] in bench.warnings()["Failed"]


def test_a_pod_without_a_sandbox_waits_until_the_fault_is_lifted(bench):
    (node,) = bench.nodes(annotations={names.FAULT: "no-sandbox"})
    bench.start("pod", node)

    assert "multus" in bench.wait_for(
        "the event", lambda: bench.warnings().get("FailedCreatePodSandBox")
    )
    assert state(bench.pod("pod")) == {"waiting": {"reason": "ContainerCreating"}}

    bench.cluster.annotate(node, names.FAULT, None)
    bench.reaches("pod", "Running")


def test_a_pod_is_ended_at_its_deadline(bench):
    (node,) = bench.nodes()
    bench.start("pod", node, activeDeadlineSeconds=1)

    assert bench.reaches("pod", "Failed")["status"]["reason"] == "DeadlineExceeded"


def test_a_node_made_by_anyone_is_served_if_it_is_marked(bench):
    node = fleets.node(fleets.named("onprem-h100"), bench.name, 0, kubelet_port=0)
    name = node["metadata"]["name"]
    node["metadata"]["annotations"] = {names.WORKLOAD_SECONDS: "soon", names.FAULT: "gremlins"}
    del node["status"]["addresses"]
    bench.api.create(node)
    bench.start("worker", name, labels={"nvcre.nvidia.com/role": "worker"})

    bench.reaches("worker", "Running")
    bench.wait_for("its address", lambda: bench.api.get("Node", name)["status"].get("addresses"))
    assert bench.api.logs("worker", bench.name, limitBytes=16) == "Server listening"
    assert bench.api.logs("worker", bench.name, tailLines=0) == ""


def test_argo_ends_a_daemon_through_exec(bench):
    bench.nodes()
    daemon = {"image": "example.test/idle:1", "command": ["sleep", "infinity"]}
    steps = [[{"name": "serve", "template": "daemon"}]]
    spec = {
        "entrypoint": "all",
        "serviceAccountName": RUNNER,
        "nodeSelector": {names.FLEET: bench.name},
        "templates": [
            {"name": "all", "steps": steps},
            {"name": "daemon", "daemon": True, "container": daemon},
        ],
    }
    bench.api.create(manifest("argoproj.io/v1alpha1", "Workflow", "run", bench.name, spec=spec))

    (pod,) = bench.wait_for("the daemon", lambda: bench.api.items("Pod", bench.name))
    assert state(bench.reaches(pod["metadata"]["name"], "Failed"))["terminated"]["exitCode"] == 143
    assert bench.api.get("Workflow", "run", bench.name)["status"]["phase"] == "Succeeded"


def test_a_compute_domain_gives_a_channel_that_the_scheduler_allocates(bench):
    (node,) = bench.nodes(fleet="oci-gb300")
    spec = {"numNodes": 0, "channel": {"resourceClaimTemplate": {"name": "channel"}}}
    domain = manifest("resource.nvidia.com/v1beta1", "ComputeDomain", "d", bench.name, spec=spec)
    bench.api.create(domain)
    bench.start("pod", node, resourceClaims=[{"name": "c", "resourceClaimTemplateName": "channel"}])

    bench.reaches("pod", "Running")
    (claim,) = bench.api.items("ResourceClaim", bench.name)
    (device,) = claim["status"]["allocation"]["devices"]["results"]
    assert (device["pool"], device["device"]) == (node, "channel-0")

    bench.api.delete("ComputeDomain", "d", bench.name)
    bench.wait_for("no template", lambda: not bench.api.items("ResourceClaimTemplate", bench.name))


def test_a_volume_claim_is_bound(bench):
    (node,) = bench.nodes()
    spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "10Ti"}}}
    bench.api.create(manifest("v1", "PersistentVolumeClaim", "work", bench.name, spec=spec))
    bench.start(
        "pod", node, volumes=[{"name": "w", "persistentVolumeClaim": {"claimName": "work"}}]
    )

    bench.reaches("pod", "Running")
    assert bench.api.get("PersistentVolumeClaim", "work", bench.name)["status"]["phase"] == "Bound"


def test_an_exec_that_is_no_kill_leaves_the_pod_alone(bench):
    (node,) = bench.nodes()
    bench.start("pod", node)
    bench.reaches("pod", "Running")

    tried = bench.cluster.kubectl("exec", "-n", bench.name, "pod", "--", "ls")

    assert "no program runs on a simulated node" in tried.stderr
    assert bench.pod("pod")["status"]["phase"] == "Running"
