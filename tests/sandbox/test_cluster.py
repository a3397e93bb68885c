"""What tests of other areas rely on: fleets, rights and restarts."""

import subprocess

import pytest

from nvcre.api.names import RUNNER
from sandbox import fleets, names, tools
from sandbox.rest import RequestError, manifest


def test_a_fleet_has_switches_of_16_and_a_dcgm_endpoint_on_every_node(bench):
    nodes = bench.nodes(17, "oci-gb300", labels={"pool": "a"})
    own = f"{names.FLEET}={bench.name}"

    labels = [node["metadata"]["labels"] for node in bench.api.items("Node", None, f"{own},pool=a")]
    switches = [item[names.SWITCH] for item in labels]
    assert [switches.count(switch) for switch in dict.fromkeys(switches)] == [16, 1]
    assert [item["oci.oraclecloud.com/rdma.local_block_id"] for item in labels] == switches
    (engines,) = bench.api.items("EndpointSlice", fleets.DCGM_NAMESPACE, own)
    assert [endpoint["nodeName"] for endpoint in engines["endpoints"]] == nodes

    bench.cluster.remove_nodes(bench.name)
    kinds = ("Node", "EndpointSlice", "ResourceSlice")
    bench.wait_for("none left", lambda: not any(bench.api.items(kind, None, own) for kind in kinds))


def test_the_runner_may_report_to_argo_and_no_more(bench):
    kubeconfig = bench.cluster.kubeconfig_for(bench.name, RUNNER)
    flags = ["--kubeconfig", kubeconfig, "--cache-dir", bench.cluster.folder / "kubectl"]

    def can(*request):
        command = [tools.kubectl(), *flags, "-n", bench.name, "auth", "can-i", *request]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()

    assert can("create", "workflowtaskresults.argoproj.io") == "yes"
    assert can("get", "secrets") == "no"


def test_a_workflow_is_held_to_argos_full_schema(bench):
    spec = {"entrypoint": "a", "templates": [{"name": "a", "contaner": {}}]}

    with pytest.raises(RequestError, match="contaner"):
        bench.api.create(manifest("argoproj.io/v1alpha1", "Workflow", "w", bench.name, spec=spec))


def test_workflows_run_after_the_api_server_and_argo_are_restarted(bench):
    bench.nodes()
    before = bench.cluster.processes.pids

    bench.cluster.restart_api_server()
    bench.cluster.restart_argo()

    after = bench.cluster.processes.pids
    assert {name for name in after if after[name] != before[name]} == {"api-server", "argo"}
    container = {"image": "example.test/idle:1", "command": ["sleep", "infinity"]}
    spec = {
        "entrypoint": "a",
        "nodeSelector": {names.FLEET: bench.name},
        "templates": [{"name": "a", "container": container}],
    }
    bench.api.create(manifest("argoproj.io/v1alpha1", "Workflow", "w", bench.name, spec=spec))
    (pod,) = bench.wait_for("Argo's pod", lambda: bench.api.items("Pod", bench.name))
    assert bench.reaches(pod["metadata"]["name"], "Running")["status"]["podIP"]
