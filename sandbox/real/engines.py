"""The two ways of running kind's nodes, and the choice between them."""

import os
import shutil
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from sandbox import tools
from sandbox.errors import SandboxError
from sandbox.real import debian, node_image
from sandbox.real.enclosure import CGROUPS, Enclosure
from sandbox.real.shell import Word, run

SETTING = "NVCRE_KIND"
_LOCAL_NEEDS = {
    "podman": "podman",
    "crun": "crun",
    "/usr/lib/podman/netavark": "netavark",
    "/usr/lib/podman/aardvark-dns": "aardvark-dns",
    "/usr/bin/catatonit": "catatonit",
    "mmdebstrap": "mmdebstrap",
    "iptables": "iptables",
    "ip": "iproute2",
}
"""Programs, and the Debian packages that have them."""


@dataclass(frozen=True)
class Stock:
    """The user's own engine, with kind's node image from its registry."""

    program: str

    def start(self) -> dict[str, Any]:
        """Get ready to run nodes, and return what kind's configuration needs for them."""
        return {}

    def node_image(self) -> str:
        return f"docker.io/kindest/node:v{tools.KUBERNETES_VERSION}"

    def debian(self, *packages: str) -> Path:
        return debian.pulled(self.program, *packages)

    def prefix(self) -> list[Word]:
        return []


@dataclass(frozen=True)
class Local:
    """podman in an enclosure, with a node image that is built here."""

    enclosure: Enclosure
    program = "podman"

    def start(self) -> dict[str, Any]:
        store = node_image.store()
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
            self.enclosure.start(listener, store)
        # Left to kind, the network would have IPv6 too.
        run(*self.prefix(), "podman", "network", "create", "kind")
        patches = yaml.safe_load_all((node_image.FILES / "kubeadm.yaml").read_text())
        return {
            "networking": {"disableDefaultCNI": True, "apiServerPort": port},
            "kubeadmConfigPatches": [yaml.safe_dump(patch) for patch in patches],
        }

    def node_image(self) -> str:
        """Its name, once it is built."""
        node_image.store()
        return node_image.NAME

    def debian(self, *packages: str) -> Path:
        return debian.bootstrapped(*packages)

    def prefix(self) -> list[Word]:
        return self.enclosure.entered()


Engine = Stock | Local


def named(name: str, folder: Path) -> Engine:
    return Local(Enclosure(folder / "enclosure")) if name == "local" else Stock(name)


def choose() -> str:
    """The name of an engine that this host can run. No registry is asked."""
    name = os.environ.get(SETTING) or ("docker" if _answers("docker") else "local")
    if name not in ("docker", "podman", "local"):
        raise SandboxError(f"{SETTING} is {name!r}. Set it to docker, podman or local.")
    if name != "local" and not _answers(name):
        raise SandboxError(f"{SETTING} is {name}, but `{name} info` fails. Start that engine.")
    if name == "local" and (missing := _missing_for_local()):
        raise SandboxError(
            "This host cannot run kind. Start Docker, or set "
            f"{SETTING}=podman if podman reaches a registry. Without either, it needs:\n"
            + "\n".join(f"  - {need}" for need in missing)
        )
    return name


def _answers(program: str) -> bool:
    try:
        run(program, "info", timeout=60)
    except SandboxError:
        return False
    return True


def _missing_for_local() -> list[str]:
    missing = []
    if os.geteuid() != 0:
        missing.append("to be run as root")
    if not (CGROUPS / "memory").is_dir():
        missing.append("Linux with cgroup v1")
    if packages := [name for program, name in _LOCAL_NEEDS.items() if not shutil.which(program)]:
        missing.append(f"Debian's packages: apt-get install {' '.join(packages)}")
    return missing
