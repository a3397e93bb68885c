"""A kind cluster whose pods really run, with Argo and with nvcre installed from its chart."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sandbox import fleets
from sandbox.real import argo, nvcre_image, release, stand_in_image
from sandbox.real.fleet import dress, install_apis, provider_ids
from sandbox.real.kind import Kind, program
from sandbox.real.shell import say

_SERVICES = (
    ("kube-system", "deployment/coredns"),
    ("argo", "deployment/workflow-controller"),
    (fleets.DCGM_NAMESPACE, "daemonset/nvidia-dcgm"),
    (fleets.DCGM_NAMESPACE, "deployment/compute-domains"),
)


def up(state_dir: Path, fleet: str) -> None:
    """Start the cluster and write `state_dir/kubeconfig`. A start that fails leaves nothing."""
    hardware = fleets.named(fleet)
    kind = Kind(state_dir.resolve())
    kind.claim()
    try:
        with tempfile.TemporaryDirectory(dir=kind.folder) as scratch:
            _start(kind, hardware, Path(scratch))
    except BaseException:
        kind.delete()
        raise


def down(state_dir: Path) -> None:
    Kind(state_dir.resolve()).delete()


def _start(kind: Kind, hardware: fleets.Fleet, scratch: Path) -> None:
    say("Building the images ...")
    with ThreadPoolExecutor(3) as pool:
        stand_ins = pool.submit(stand_in_image.build, kind.engine, scratch)
        others = [pool.submit(build) for build in (kind.engine.node_image, argo.images, program)]
    stand_in_images = stand_ins.result()
    for other in others:
        other.result()

    say("Starting three nodes ...")
    kind.create(provider_ids(kind, hardware))
    say("Installing Argo, the stand-ins and nvcre ...")
    install_apis(kind)
    argo.install(kind)
    kind.load(stand_in_images)
    dress(kind, hardware)
    kind.load_archive(nvcre_image.build(kind.engine, scratch))
    for namespace, service in _SERVICES:
        kind.kubectl("rollout", "status", "--timeout=300s", "--namespace", namespace, service)
    release.install(kind)
