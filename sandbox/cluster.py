"""A real control plane and a real Argo, with simulated nodes, as processes of the caller."""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Self, TypeVar

import yaml

from nvcre.api.base import Object
from nvcre.api.crd import crds
from nvcre.api.names import RUNNER
from sandbox import control_plane, fleets, names, tools
from sandbox.credentials import Credentials
from sandbox.kubelet import slices
from sandbox.kubelet.node import simulated
from sandbox.processes import REPOSITORY, Processes, wait_for
from sandbox.rest import Rest, manifest

T = TypeVar("T")
_RBAC = "rbac.authorization.k8s.io"
_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


class Cluster:
    """Starts with no nodes and no nvcre controller. Its files and logs are kept in `folder`.

    Its `processes` are etcd, api-server, controller-manager, scheduler, argo and kubelet.
    """

    def __init__(self, folder: Path, api_server_flags: Sequence[str] = ()) -> None:
        self.folder = folder.absolute()
        self.kubeconfig = self.folder / "kubeconfig"
        self.credentials = Credentials(self.folder / "credentials")
        self._api_server_flags = api_server_flags

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        tools.setup()
        shutil.rmtree(self.folder / "etcd", ignore_errors=True)
        self.credentials.create()
        self.processes = Processes(self.folder / "logs")
        try:
            self._start_api_server()
            # Before the garbage collector starts, which otherwise takes 30 s to notice a kind.
            self._install_crds()
            self._start_controllers()
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        self.processes.close()
        shutil.rmtree(self.folder / "etcd", ignore_errors=True)

    def wait_for(self, what: str, check: Callable[[], T | None], seconds: float = 120) -> T:
        """The first true value of `check`. It gives up at once if a program has died."""

        def checked() -> T | None:
            self.processes.check()
            return check()

        return wait_for(what, checked, seconds)

    def kubectl(self, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        """Run kubectl as the administrator, in the checkout. The caller judges the exit code."""
        flags = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder / 'kubectl'}"]
        command = [str(tools.kubectl()), *flags, *arguments]
        return subprocess.run(
            command, input=stdin, capture_output=True, text=True, env={}, cwd=REPOSITORY
        )

    def start_controller(self, *flags: str) -> None:
        """Start nvcre as the administrator, as the process `nvcre`, and wait until it is ready."""
        command = [sys.executable, "-m", "nvcre", "controller", f"--kubeconfig={self.kubeconfig}"]
        port = self.processes.reserve_port()
        self.processes.run("nvcre", [*command, f"--health-address=127.0.0.1:{port}", *flags])
        self.wait_for("nvcre's controller", lambda: _is_ready(port))

    def restart_api_server(self) -> None:
        self.processes.restart("api-server")
        self.wait_for("the API server", lambda: self.api.answers("/readyz"))

    def restart_argo(self, config: Mapping[str, object] | None = None, **variables: str) -> None:
        """`config` holds keys of Argo's ConfigMap, such as `workflowDefaults`, until next time."""
        # Two clusters would both want the metrics port.
        settings = {"metricsConfig": {"enabled": False}, **(config or {})}
        data = {"config": json.dumps(settings)}
        self.api.apply(
            manifest("v1", "ConfigMap", "workflow-controller-configmap", "argo", data=data)
        )
        environment = control_plane.argo_environment(self.kubeconfig) | variables
        self.processes.run("argo", control_plane.argo(), **environment)

    def kubeconfig_for(self, namespace: str, account: str, server: str | None = None) -> Path:
        """A kubeconfig with an existing ServiceAccount's rights, for `server` if that is given."""
        request = json.dumps({"spec": {"expirationSeconds": 86400}}).encode()
        path = self.api.path("ServiceAccount", namespace, f"{account}/token")
        reply = json.loads(self.api.send("POST", path, request, Content_Type="application/json"))
        file = self.folder / f"kubeconfig.{namespace}.{account}"
        token = reply["status"]["token"]
        return self.credentials.write_kubeconfig(file, server or self.server, token)

    def create_namespace(self, name: str) -> None:
        """A namespace that accepts pods, but is not enabled for Certifications."""
        self.api.apply(manifest("v1", "Namespace", name))
        self.wait_for(f"namespace {name}", lambda: self.api.get("ServiceAccount", "default", name))

    def enable_namespace(self, name: str) -> None:
        """A namespace with nvcre's ServiceAccount, which has the rights of Argo's executor."""
        self.create_namespace(name)
        rule = {
            "apiGroups": ["argoproj.io"],
            "resources": ["workflowtaskresults"],
            "verbs": ["create", "patch"],
        }
        binding = {
            "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": RUNNER},
            "subjects": [{"kind": "ServiceAccount", "name": RUNNER, "namespace": name}],
        }
        self.api.apply(manifest("v1", "ServiceAccount", RUNNER, name))
        self.api.apply(manifest(f"{_RBAC}/v1", "Role", RUNNER, name, rules=[rule]))
        self.api.apply(manifest(f"{_RBAC}/v1", "RoleBinding", RUNNER, name) | binding)

    def add_nodes(
        self,
        fleet: str = fleets.DEFAULT,
        count: int = 4,
        *,
        prefix: str = "gpu",
        labels: Mapping[str, str] | None = None,
        annotations: Mapping[str, str] | None = None,
        dcgm: bool = True,
    ) -> list[str]:
        """Make nodes that are ready for pods, and return their names in order.

        They have the label `names.FLEET`, with the prefix as its value, to select them by.
        """
        kind = fleets.named(fleet)
        nodes = [fleets.node(kind, prefix, index, self.kubelet_port) for index in range(count)]
        for node in nodes:
            node["metadata"]["labels"].update(labels or {})
            node["metadata"]["annotations"].update(annotations or {})
        with ThreadPoolExecutor(4) as pool:
            created = list(pool.map(self.api.create, nodes))
        made = [node["metadata"]["name"] for node in created]
        for endpoints in fleets.dcgm_endpoints(prefix, made if dcgm else []):
            self.api.apply(endpoints)
        if kind.dra_gpus:
            gpu_class = slices.gpu_class()
            gpu_class["metadata"]["labels"] = {names.FLEET: prefix}
            self.api.apply(gpu_class)
        if made and (expected := slices.of(simulated(created[-1]))):
            # Listing a large fleet's slices is dear, so that waits until the last has appeared.
            last = partial(self.api.get, "ResourceSlice", next(iter(expected)))
            every = partial(self.api.items, "ResourceSlice", labels=_of(prefix))
            total = count * len(expected)
            self.wait_for("ResourceSlices", lambda: last() and len(every()) >= total, 120 + count)
        return made

    def remove_nodes(self, prefix: str = "gpu") -> None:
        self.api.delete_all("Node", labels=_of(prefix))
        self.api.delete_all("DeviceClass", labels=_of(prefix))
        self.api.delete_all("EndpointSlice", fleets.DCGM_NAMESPACE, labels=_of(prefix))

    def add_network(
        self, fleet: str = fleets.DEFAULT, namespace: str = fleets.NETWORK_NAMESPACE
    ) -> Object | None:
        """Make the NADs that the fleet needs, and return the first. Every namespace sees them."""
        if not (nads := fleets.networks(fleets.named(fleet), namespace)):
            return None
        self.api.apply(manifest("v1", "Namespace", namespace))
        first, *_ = map(self.api.apply, nads)
        return first

    def remove_network(self, namespace: str = fleets.NETWORK_NAMESPACE) -> None:
        self.api.delete_all("NetworkAttachmentDefinition", namespace)

    def annotate(self, node: str, key: str, value: object) -> None:
        """Set one of the annotations in `sandbox.names` on a node; None removes it."""
        text = None if value is None else str(value)
        self.api.patch("Node", node, {"metadata": {"annotations": {key: text}}})

    def set_ready(self, node: str, ready: bool) -> None:
        reason = "KubeletReady" if ready else "KubeletNotReady"
        condition = {"type": "Ready", "status": str(ready), "reason": reason}
        self.api.patch("Node", f"{node}/status", {"status": {"conditions": [condition]}})

    def _start_api_server(self) -> None:
        reserve = self.processes.reserve_port
        port, self.kubelet_port = reserve(), reserve()
        self.server = f"https://127.0.0.1:{port}"
        self.etcd_address = f"https://127.0.0.1:{reserve()}"
        self.api = Rest(port, self.credentials.client_context())
        self.credentials.write_kubeconfig(self.kubeconfig, self.server)
        etcd = control_plane.etcd(
            self.credentials, self.folder / "etcd", self.etcd_address, reserve()
        )
        self.processes.run("etcd", etcd)
        server = control_plane.api_server(self.credentials, port, self.etcd_address)
        self.processes.run("api-server", [*server, *self._api_server_flags])
        self.wait_for("the API server", lambda: self.api.answers("/readyz"))

    def _install_crds(self) -> None:
        for path in tools.argo_crds():
            self.api.send("POST", _CRDS, path.read_bytes(), Content_Type="application/yaml")
        ours = [*_documents("crds.yaml"), *crds()]
        for definition in ours:
            self.api.create(definition)
        kinds = ["Workflow", "WorkflowTemplate", *(item["spec"]["names"]["kind"] for item in ours)]
        self.wait_for("the CRDs", lambda: all(map(self.api.serves, kinds)))

    def _start_controllers(self) -> None:
        for item in [*_documents("base.yaml"), *_documents("priorities.yaml")]:
            self.api.apply(item)
        manager = control_plane.controller_manager(self.credentials, self.kubeconfig)
        self.processes.run("controller-manager", manager)
        self.processes.run("scheduler", control_plane.scheduler(self.kubeconfig))
        self.restart_argo()
        settings = [str(self.kubeconfig), str(self.credentials.folder), str(self.kubelet_port)]
        self.processes.run("kubelet", [sys.executable, "-m", "sandbox.kubelet", *settings])
        self.create_namespace("default")


def _documents(name: str) -> list[Object]:
    return list(yaml.safe_load_all((fleets.DATA / name).read_text()))


def _is_ready(port: int) -> bool:
    with suppress(OSError), closing(HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
        connection.request("GET", "/readyz")
        return connection.getresponse().status == 200
    return False


def _of(prefix: str) -> str:
    return f"{names.FLEET}={prefix}"
