"""A small blocking Kubernetes client, with which the sandbox and the tests arrange a cluster."""

import json
import ssl
from contextlib import closing, suppress
from http.client import HTTPSConnection
from urllib.parse import urlencode

from nvcre.api.base import Object
from sandbox.errors import SandboxError
from sandbox.names import GPU_DRIVER, NVIDIA_GPU

_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


class RequestError(SandboxError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Rest:
    """Kinds are named as in a manifest, such as "Node" or "Workflow". Safe across threads."""

    def __init__(self, port: int, context: ssl.SSLContext) -> None:
        self._port = port
        self._context = context
        self._kinds: dict[str, tuple[str, str]] = {}

    def send(self, method: str, path: str, body: bytes | None = None, **headers: str) -> bytes:
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection = HTTPSConnection("127.0.0.1", self._port, context=self._context, timeout=120)
        with closing(connection):
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            data = response.read()
        if response.status >= 400:
            reply = data.decode(errors="replace")[:2000]
            raise RequestError(response.status, f"{method} {path}: {reply}")
        return data

    def get(self, kind: str, name: str, namespace: str | None = None) -> Object | None:
        try:
            return self._json("GET", self.path(kind, namespace, name))
        except RequestError as error:
            if error.status == 404:
                return None
            raise

    def items(self, kind: str, namespace: str | None = None, labels: str = "") -> list[Object]:
        query = urlencode({"labelSelector": labels})
        return list(self._json("GET", f"{self.path(kind, namespace)}?{query}")["items"])

    def create(self, item: Object) -> Object:
        path = self.path(item["kind"], item["metadata"].get("namespace"))
        return self._json("POST", f"{path}?fieldValidation=Strict", item)

    def apply(self, item: Object) -> Object:
        """Create the object, or bring it to this state."""
        path = self.path(item["kind"], item["metadata"].get("namespace"), item["metadata"]["name"])
        query = "fieldManager=sandbox&force=true"
        return self._json("PATCH", f"{path}?{query}", item, "apply-patch+yaml")

    def patch(self, kind: str, name: str, change: Object, namespace: str | None = None) -> Object:
        """A merge patch. `name` may end in a subresource, as in "gpu-1/status"."""
        return self._json("PATCH", self.path(kind, namespace, name), change, "merge-patch+json")

    def delete(self, kind: str, name: str, namespace: str | None = None) -> None:
        """Ask for deletion. An absent object is no error."""
        try:
            self.send("DELETE", self.path(kind, namespace, name))
        except RequestError as error:
            if error.status != 404:
                raise

    def delete_all(self, kind: str, namespace: str | None = None, labels: str = "") -> None:
        self.send("DELETE", f"{self.path(kind, namespace)}?{urlencode({'labelSelector': labels})}")

    def logs(self, pod: str, namespace: str, container: str = "main", **options: int) -> str:
        query = urlencode({"container": container, **options})
        log = self.send("GET", f"{self.path('Pod', namespace, pod)}/log?{query}")
        return log.decode(errors="replace")

    def answers(self, path: str) -> bool:
        with suppress(OSError, RequestError):
            return bool(self.send("GET", path))
        return False

    def serves(self, kind: str) -> bool:
        if kind not in self._kinds:
            self._kinds = self._discover("/apis") | self._discover("/api")
        return kind in self._kinds

    def path(self, kind: str, namespace: str | None = None, name: str | None = None) -> str:
        if not self.serves(kind):
            raise SandboxError(f"The API server has no kind {kind!r}.")
        root, plural = self._kinds[kind]
        return "/".join(filter(None, [root, namespace and f"namespaces/{namespace}", plural, name]))

    def _discover(self, root: str) -> dict[str, tuple[str, str]]:
        return {
            resource["responseKind"]["kind"]: (
                "/".join(filter(None, [root, group["metadata"].get("name"), version["version"]])),
                resource["resource"],
            )
            for group in json.loads(self.send("GET", root, Accept=_DISCOVERY))["items"]
            for version in group["versions"][:1]
            for resource in version.get("resources", [])
        }

    def _json(
        self, method: str, path: str, body: Object | None = None, as_: str = "json"
    ) -> Object:
        data = None if body is None else json.dumps(body, ensure_ascii=False).encode()
        return dict(json.loads(self.send(method, path, data, Content_Type=f"application/{as_}")))


def manifest(api_version: str, kind: str, name: str, namespace: str = "", **rest: object) -> Object:
    """An object from its name and its other top-level fields."""
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **rest}


def driver_daemon_set(namespace: str, *tolerated: str) -> Object:
    """The GPU Operator's driver, which by default tolerates only the GPU taint."""
    labels = {"app": "nvidia-driver-daemonset"}
    pod = {
        "nodeSelector": {"nvidia.com/gpu.deploy.driver": "true"},
        "tolerations": [{"key": key, "operator": "Exists"} for key in (NVIDIA_GPU, *tolerated)],
        "containers": [{"name": "driver", "image": "nvcr.io/nvidia/driver:580.126.20"}],
    }
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    return manifest("apps/v1", "DaemonSet", labels["app"], namespace, spec=spec)


def gpu_pod(name: str, namespace: str, node: str, gpus: int, **spec: object) -> Object:
    """Somebody else's pod, which the scheduler can place only on that node."""
    resources = {"limits": {NVIDIA_GPU: gpus}}
    container = {"name": "main", "image": "paying-work", "resources": resources}
    pinned = {"nodeSelector": {"kubernetes.io/hostname": node}, "restartPolicy": "Never"}
    return manifest("v1", "Pod", name, namespace, spec={"containers": [container]} | pinned | spec)


def claiming_pod(
    name: str, namespace: str, node: str, gpus: int, *, admin: bool = False, **spec: object
) -> tuple[Object, Object]:
    """Returns a ResourceClaimTemplate for that many GPUs, and a `gpu_pod` that uses it."""
    exactly = {"deviceClassName": GPU_DRIVER, "count": gpus, "adminAccess": admin or None}
    claim = {"spec": {"devices": {"requests": [{"name": "gpus", "exactly": exactly}]}}}
    template = manifest("resource.k8s.io/v1", "ResourceClaimTemplate", name, namespace, spec=claim)
    pod = gpu_pod(name, namespace, node, gpus, **spec)
    pod["spec"]["resourceClaims"] = [{"name": "gpus", "resourceClaimTemplateName": name}]
    pod["spec"]["containers"][0]["resources"] = {"claims": [{"name": "gpus"}]}
    return template, pod


def as_restored(obj: Object) -> Object:
    """As a backup tool creates it again."""
    dropped = ("uid", "resourceVersion", "ownerReferences", "managedFields")
    return obj | {"metadata": {k: v for k, v in obj["metadata"].items() if k not in dropped}}
