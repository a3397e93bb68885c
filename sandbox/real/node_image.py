"""A kind node image made from Debian's packages and the pinned Kubernetes programs."""

import json
import tempfile
from functools import partial
from pathlib import Path

from nvcre.api.names import digest
from sandbox import tools
from sandbox.real import debian
from sandbox.real.layers import Image, pack, put, write_archive
from sandbox.real.shell import run

NAME = "localhost/kind-node:sandbox"
FILES = Path(__file__).with_name("node")
_VERSION = f"v{tools.KUBERNETES_VERSION}"
_SERVERS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
_RUNTIME = ("containerd", "runc", "containernetworking-plugins", "iptables", "iproute2", "mount")
_CATATONIT = Path("/usr/bin/catatonit")
"""A static program that serves as a node's first process, and as a pod's `pause`."""


def store() -> Path:
    """A podman image store that holds the image. Clusters only read it, so they can share it."""
    sources = [Path(__file__), *sorted(FILES.iterdir())]
    key = digest(tools.kubernetes_bin(), debian.SUITE, *(file.read_text() for file in sources))
    return tools.cached(f"node-image-{key}", "Building the node image", _build) / "store"


def _build(folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        work = Path(scratch)
        layers = [debian.bootstrapped(*_RUNTIME), pack(work / "top", partial(_fill_node, work))]
        image = Image([NAME], layers, entrypoint=["/pause", "--", "/kind/boot.sh"])
        run(
            *("unshare", "--mount", "--net", "podman", "--storage-driver=overlay"),
            *("--root", folder / "store", "--runroot", "/run/nvcre-node-image"),
            *("--tmpdir", work / "podman", "--events-backend=none", "--cgroup-manager=cgroupfs"),
            *("load", "--input", write_archive(work / "node.tar", [image])),
        )


def _fill_node(work: Path, root: Path) -> None:
    for name in ("kubeadm", "kubectl", "kubelet"):
        put(root, f"/usr/bin/{name}", tools.kubernetes_bin() / name)
    put(root, "/pause", _CATATONIT)
    put(root, "/kind/boot.sh", FILES / "boot.sh")
    put(root, "/kind/version", _VERSION)
    put(root, "/etc/containerd/config.toml", FILES / "containerd.toml")
    for name in ("etcd", *_SERVERS):
        # On a busy host a liveness probe only restarts a server that is slow.
        container: dict[str, object] = {"name": name, "livenessProbe": None}
        if name == "etcd":  # 3.4 answers on /health alone.
            probe = {"httpGet": {"path": "/health"}}
            container |= {"startupProbe": probe, "readinessProbe": probe}
        put(root, f"/kind/patches/{name}.json", json.dumps({"spec": {"containers": [container]}}))

    # Even the servers need this layer, for its dynamic loader.
    base = debian.bootstrapped("iptables", "dash", variant="extract")
    pause = pack(work / "pause", lambda root: put(root, "/pause", _CATATONIT))
    every_node = [
        Image(["localhost/pause:sandbox"], [pause], entrypoint=["/pause", "-P"]),
        Image(
            [f"localhost/kube-proxy:{_VERSION}", "localhost/coredns:sandbox"],
            [base, pack(work / "network", _fill_network)],
            # This CoreDNS is too old for the Corefile that kubeadm passes.
            entrypoint=["dash", "-c", "exec coredns -conf /Corefile"],
        ),
    ]
    servers = Image(
        ["localhost/etcd:3.4.16", *(f"localhost/{name}:{_VERSION}" for name in _SERVERS)],
        [base, pack(work / "servers", _fill_servers)],
    )
    write_archive(root / "kind/every-node.tar", every_node)
    write_archive(root / "kind/control-plane.tar", [servers])


def _fill_network(root: Path) -> None:
    coredns = tools.conda_environment("coredns", "coredns==1.8.4") / "bin/coredns"
    put(root, "/usr/local/bin/coredns", coredns)
    put(root, "/Corefile", FILES / "Corefile")
    put(root, "/usr/local/bin/kube-proxy", tools.kubernetes_bin() / "kube-proxy")
    for family in ("iptables", "ip6tables"):
        for name in (family, f"{family}-save", f"{family}-restore"):
            (root / "usr/local/bin" / name).symlink_to("/usr/sbin/xtables-nft-multi")


def _fill_servers(root: Path) -> None:
    for name in ("etcd", *_SERVERS):
        put(root, f"/usr/local/bin/{name}", tools.kubernetes_bin() / name)
