"""The runbook, Argo's steps and `nvcre node`, against the real API server, controller and Argo."""

import json
import re

import structlog
import yaml

from sandbox import names as sandbox
from tests.cli.support import REPOSITORY, nvcre
from tests.cli.test_on_cluster import NAMESPACE, kubeconfig, nodes, shell  # noqa: F401

RUNBOOK = (REPOSITORY / "docs" / "on-call.md").read_text()


def test_every_alert_has_its_heading():
    rules = yaml.safe_load((REPOSITORY / "helm/nvcre/files/alerts.yaml").read_text())
    alerts = {rule["alert"] for group in rules["groups"] for rule in group["rules"]}

    assert set(re.findall(r"^## (Nvcre\w+)$", RUNBOOK, re.MULTILINE)) == alerts


def test_kubectl_alone_shows_the_fault_and_its_log(cluster, nodes):  # noqa: F811
    _, bad = nodes(2)
    cluster.annotate(bad, sandbox.FAULT, "ecc")
    assert nvcre("run", "--category", "inventory", "--name", "night", "--wait").exit_code == 1

    def failed_steps():
        (workflow,) = cluster.api.items("Workflow", NAMESPACE)
        steps = [s for s in workflow["status"]["nodes"].values() if s["phase"] == "Failed"]
        return workflow["status"].get("message", "").startswith(bad) and steps

    cluster.wait_for("the Workflow's message", failed_steps)
    (step,) = (each for each in failed_steps() if each["type"] == "Pod")
    assert step["displayName"] == f"test on {bad}"
    assert re.fullmatch(rf"{bad}: GPU 3.*ECC errors.*replace the GPU\.", step["message"])
    assert not any("{" in each.get("message", "") for each in failed_steps())

    failed = f"kubectl get pods --field-selector status.phase=Failed,spec.nodeName={bad} -o name"
    names = f"set -o pipefail; NS={NAMESPACE} RUN=night NODE={bad} POD={shell(failed).strip()}"
    commands = "".join(re.findall(r"```sh\n(.*?)```", RUNBOOK, re.DOTALL)).splitlines()
    listing, condition, results, pods, log, kept, *_ = (shell(f"{names}; {c}") for c in commands)
    assert re.search(rf"night +Failed .* {bad}: GPU 3, serial \d+: uncorrectable ECC", listing)
    assert condition.startswith(f"{bad}: GPU 3") and "replace the GPU" in condition
    assert [each["result"] for each in json.loads(results)] == ["Passed", "Failed"]
    assert bad in pods and "ECC" in log and "ECC" in kept

    structlog.reset_defaults()  # As in a new process, which logs to stderr.
    known = nvcre("node", bad)
    assert (known.exit_code, known.stdout.split()[:2]) == (1, [bad, "FAILED"])
    assert f"nvcre rerun night --node-names {bad} --wait" in known.stdout
    assert f"nvcre node {bad}" in nvcre("report", bad).stderr
    assert "Did you mean gpu-000" in nvcre("node", "gpu-01").stderr

    retest = nvcre("report", "night", "-o", "tickets").stdout.rpartition("Retest:")[2]
    cluster.annotate(bad, sandbox.FAULT, None)
    shell(retest)
    known = json.loads(nvcre("node", bad, "-o", "json").stdout)
    assert (known["result"], known["findings"]) == ("Passed", [])
    assert sorted(each["failures"] for each in known["serials"])[-2:] == [0, 1]
