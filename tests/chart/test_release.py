"""The real helm on a real API server, in a namespace that enforces the `restricted` level.

No kubelet takes the hooks' pods. The test runs each one's command, with its own account's rights.
"""

import json
import subprocess
import sys

import pytest

from nvcre.api import names
from nvcre.api.crd import crd
from sandbox import tools
from sandbox.rest import manifest
from tests.chart.helm import CHART, EVERYTHING

HOME, RUNS = "chart-home", "chart-runs"
CRD = crd()["metadata"]["name"]
VALUES = EVERYTHING | {"rbac": {"runNamespaces": [RUNS]}, "nodeSelector": {"no": "node"}}
CLUSTER_WIDE = [
    ("ClusterRole", "nvcre"),
    ("ClusterRoleBinding", "nvcre"),
    ("PriorityClass", "nvcre-test"),
    ("PriorityClass", "nvcre-idle"),
]


class Release:
    def __init__(self, cluster, folder):
        self.cluster, self.api, self.folder = cluster, cluster.api, folder
        self.hook_output = ""
        (folder / "values.json").write_text(json.dumps(VALUES))

    def helm(self, *arguments):
        """Returns the exit code and the output."""
        flags = [f"--kubeconfig={self.cluster.kubeconfig}", f"--namespace={HOME}"]
        log = self.folder / "helm.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [tools.helm(), *arguments, *flags],
                stdout=output,
                stderr=output,
                env={"HOME": str(self.folder)},
            )
        try:
            self.cluster.wait_for("helm", lambda: self._run_hooks() or process.poll() is not None)
        finally:
            process.kill()
        return process.wait(), log.read_text()

    def install(self, name="nvcre"):
        return self.helm("upgrade", "--install", name, CHART, f"--values={self.folder}/values.json")

    def _run_hooks(self):
        for pod in self.api.items("Pod", HOME, "app.kubernetes.io/component=hook"):
            if pod["status"]["phase"] == "Pending":
                self._run(pod)

    def _run(self, pod):
        (container,) = pod["spec"]["containers"]
        kubeconfig = self.cluster.kubeconfig_for(HOME, pod["spec"]["serviceAccountName"])
        command = [sys.executable, *container["command"][1:], *container["args"]]
        ran = subprocess.run(
            command, capture_output=True, text=True, env={"KUBECONFIG": kubeconfig}
        )
        self.hook_output = ran.stderr
        status = {"status": {"phase": "Failed" if ran.returncode else "Succeeded"}}
        self.api.patch("Pod", f"{pod['metadata']['name']}/status", status, HOME)

    def certification(self, name, *finalizers, ended=False):
        spec = {"target": {"nodeNames": ["none"]}, "categories": [{"domain": "a", "variant": "b"}]}
        item = manifest(names.API_VERSION, "Certification", name, RUNS, spec=spec)
        item["metadata"]["finalizers"] = list(finalizers)
        self.api.create(item)
        if ended:
            end = {"type": "Succeeded", "status": "True", "reason": "Done"}
            end["lastTransitionTime"] = "2026-01-01T00:00:00Z"
            status = {"status": {"verdict": "Passed", "conditions": [end]}}
            self.api.patch("Certification", f"{name}/status", status, RUNS)

    def held_workflow(self):
        spec = {"suspend": True, "entrypoint": "a", "templates": [{"name": "a", "suspend": {}}]}
        item = manifest("argoproj.io/v1alpha1", "Workflow", "held", RUNS, spec=spec)
        labels = names.owner_labels("running", "uid") | {names.ARGO_INSTANCE: "nobody"}
        item["metadata"] |= {"labels": labels, "finalizers": [names.UNRECORDED]}
        self.api.create(item)

    def controller_pods(self):
        return self.api.items("Pod", HOME, "app.kubernetes.io/component=controller")


@pytest.fixture
def release(cluster, tmp_path):
    api = cluster.api
    for namespace in HOME, RUNS:
        cluster.create_namespace(namespace)
    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    api.patch("Namespace", HOME, {"metadata": {"labels": restricted}})
    # Other tests apply the chart's objects without helm, which would refuse to take them over.
    borrowed = [item for each in CLUSTER_WIDE if (item := api.get(*each))]
    for each in CLUSTER_WIDE:
        api.delete(*each)

    yield Release(cluster, tmp_path)

    for item in api.items("Certification", RUNS):
        api.patch("Certification", item["metadata"]["name"], {"metadata": {"finalizers": []}}, RUNS)
    api.delete_all("Certification", RUNS)
    api.apply(crd())
    for each in CLUSTER_WIDE:
        api.delete(*each)
    for item in borrowed:
        api.create(item | {"metadata": {"name": item["metadata"]["name"]}})
    for namespace in HOME, RUNS:
        api.delete("Namespace", namespace)


def test_a_release_from_install_to_uninstall(release, cluster):
    api = cluster.api
    (version,) = crd()["spec"]["versions"]
    older = {"spec": {"versions": [version | {"additionalPrinterColumns": []}]}}
    api.patch("CustomResourceDefinition", CRD, older)

    code, notes = release.install()
    assert code == 0, notes + release.hook_output
    assert "argo-workflows" in notes
    assert api.get("CustomResourceDefinition", CRD)["spec"]["versions"] == [version]
    cluster.wait_for("both replicas' admission", lambda: len(release.controller_pods()) == 2)

    code, output = release.install("second")
    assert code == 1
    assert "cannot be imported" in output

    release.certification("running", names.FINALIZER)
    release.certification("ended", names.FINALIZER, "example.com/other", ended=True)
    code, output = release.helm("uninstall", "nvcre")
    assert code == 1, output
    assert f"1 Certification: {RUNS}/running." in release.hook_output
    assert len(release.controller_pods()) == 2
    assert api.get("ServiceAccount", names.RUNNER, RUNS)

    # With no controller at work, these stay, held by their finalizers.
    release.held_workflow()
    api.delete("Workflow", "held", RUNS)
    api.delete("Certification", "running", RUNS)
    code, output = release.helm("uninstall", "nvcre")
    assert code == 0, output + release.hook_output
    assert api.items("Workflow", RUNS) == []
    (kept,) = api.items("Certification", RUNS)
    assert kept["status"]["verdict"] == "Passed"
    assert kept["metadata"]["finalizers"] == ["example.com/other"]
    for kind in (*dict(CLUSTER_WIDE), "Deployment", "Job", "ServiceAccount", "Role", "RoleBinding"):
        left = api.items(kind, labels="app.kubernetes.io/instance=nvcre")
        ours = [item for item in left if item["metadata"].get("namespace", HOME) in (HOME, RUNS)]
        assert [item["metadata"]["name"] for item in ours] == []
