"""Real Multus on kind's nodes, and a network whose every attachment is a rail of its own."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sandbox import tools
from sandbox.real.kind import Kind

MODULE, VERSION = "gopkg.in/k8snetworkplumbingwg/multus-cni.v4", "v4.2.2"
RAIL = {"cniVersion": "1.0.0", "name": "rails", "type": "rail"}
"""A NAD's config. A pod's interface netN gets an address in 10.(100+N).0.0/16."""

_FILES = Path(__file__).with_name("multus_files")
_PLUGINS, _CONFIG = "/usr/lib/cni", "/etc/cni/net.d/00-multus.conf"
_KUBECONFIG = "/etc/cni/multus.kubeconfig"


def program() -> Path:
    def build(folder: Path) -> None:
        shutil.copytree(tools.go_module(MODULE, VERSION), source := folder / "source")
        # A Go module lacks the folder `vendor`, whose list it still has.
        tools.go("build", "-mod=mod", "-ldflags=-s", "-o", str(folder), "./cmd/multus", cwd=source)
        shutil.rmtree(source)

    return tools.cached(f"multus-{VERSION}", "Building Multus from source", build) / "multus"


@contextmanager
def installed(kind: Kind) -> Iterator[None]:
    """For the nodes of the `local` engine. Pods that began under it must be gone before it is."""
    kind.kubectl("apply", "--filename", _FILES / "account.yaml")
    token = kind.kubectl("create", "token", "multus", "--namespace=kube-system", "--duration=24h")
    try:
        for number, node in enumerate(kind.nodes, 1):
            kind.copy(program(), node, f"{_PLUGINS}/multus")
            kind.copy(_FILES / "rail.sh", node, f"{_PLUGINS}/rail")
            _write(kind, node, "/etc/cni/node-number", number)
            _write(kind, node, _KUBECONFIG, _kubeconfig(kind.nodes[0], token.strip()))
            # Named by `clusterNetwork`, the pods' own network could not be torn down.
            pods = json.loads(kind.on_node(node, "cat", "/etc/cni/net.d/10-pods.conflist"))
            config = {"cniVersion": "1.0.0", "name": "multus", "type": "multus"}
            config |= {"binDir": _PLUGINS, "kubeconfig": _KUBECONFIG}
            _write(kind, node, _CONFIG, config | {"delegates": [pods]})
        yield
    finally:
        for node in kind.nodes:
            kind.on_node(node, "sh", "-c", f"rm --force {_CONFIG} /etc/cni/mbit-*")


def limit(kind: Kind, node: str, interface: str, mbit: int) -> None:
    """With `tc`, what the node's later pods can send on one rail."""
    _write(kind, node, f"/etc/cni/mbit-{interface}", mbit)


def _write(kind: Kind, node: str, path: str, value: object) -> None:
    kind.on_node(node, "sh", "-c", 'printf %s "$1" >"$2"', "sh", json.dumps(value), path)


def _kubeconfig(server: str, token: str) -> object:
    cluster = {"server": f"https://{server}:6443"}
    cluster["certificate-authority"] = "/etc/kubernetes/pki/ca.crt"
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "kind", "cluster": cluster}],
        "users": [{"name": "multus", "user": {"token": token}}],
        "contexts": [{"name": "multus", "context": {"cluster": "kind", "user": "multus"}}],
        "current-context": "multus",
    }
