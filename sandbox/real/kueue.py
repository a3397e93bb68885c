"""Kueue on kind: its own manifests, with an image of the program that is built here."""

import shutil
from pathlib import Path

import yaml

from sandbox import tools
from sandbox.real.kind import Kind
from sandbox.real.layers import Image, cached_layer, put
from sandbox.rest import manifest

MODULE, VERSION = "sigs.k8s.io/kueue", "v0.17.0"
API_VERSION = "kueue.x-k8s.io/v1beta2"
_IMAGE = f"localhost/kueue:{VERSION}"
_CONFIGURATION = {
    "apiVersion": f"config.{API_VERSION}",
    "kind": "Configuration",
    "health": {"healthProbeBindAddress": ":8081"},
    "webhook": {"port": 9443},
    "leaderElection": {"leaderElect": False},
    # Without batch/job its webhook for Jobs panics, and denies the chart's hooks.
    "integrations": {"frameworks": ["batch/job", "pod"]},
}


def program() -> Path:
    def build(folder: Path) -> None:
        source = tools.go_module(MODULE, VERSION)
        tools.go("build", "-mod=mod", "-ldflags=-s", "-o", str(folder), "./cmd/kueue", cwd=source)

    doing = f"Building Kueue {VERSION} from source, which takes minutes"
    return tools.cached(f"kueue-{VERSION}", doing, build) / "kueue"


def install(kind: Kind) -> None:
    layer = cached_layer("kueue", [program()], lambda root: put(root, "/manager", program()))
    kind.load([Image([_IMAGE], [layer], user="65532")], kind.nodes[:1])

    overlay = _overlay(kind)
    shutil.copytree(tools.go_module(MODULE, VERSION) / "config", overlay / "config")
    settings = overlay / "config/components/manager/controller_manager_config.yaml"
    settings.write_text(yaml.safe_dump(_CONFIGURATION))
    container = {"name": "manager", "image": _IMAGE, "imagePullPolicy": "Never", "resources": None}
    pod = {"spec": {"nodeName": kind.nodes[0], "containers": [container]}}
    where = "kueue-controller-manager", "kueue-system"
    patch = manifest("apps/v1", "Deployment", *where, spec={"template": pod})
    kustomization = {"resources": ["config/default"], "patches": [{"patch": yaml.safe_dump(patch)}]}
    (overlay / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
    kind.kubectl("apply", "--server-side", "--force-conflicts", "--kustomize", overlay)
    kind.kubectl("rollout", "status", "--timeout=300s", "-n", where[1], f"deployment/{where[0]}")


def uninstall(kind: Kind) -> None:
    """Its queues must have gone, as nothing would take their finalizers off."""
    kind.kubectl("delete", "--ignore-not-found", "--timeout=240s", "--kustomize", _overlay(kind))
    shutil.rmtree(_overlay(kind))


def _overlay(kind: Kind) -> Path:
    return kind.folder / "kueue"
