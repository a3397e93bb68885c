"""A kind cluster of three nodes, known by the folder that holds its state."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from nvcre.api.names import digest
from sandbox import tools
from sandbox.errors import SandboxError
from sandbox.real import engines
from sandbox.real.layers import Image, write_archive
from sandbox.real.shell import Word, run

KIND_VERSION = "v0.33.0"
"""Later ones may drop cgroup v1."""
_ROLES = {"control-plane": "control-plane", "worker": "worker", "worker2": "worker"}
"""By the suffixes that kind gives to the nodes' names."""


@dataclass(frozen=True)
class Kind:
    state_dir: Path

    @property
    def folder(self) -> Path:
        return self.state_dir / "kind"

    @property
    def kubeconfig(self) -> Path:
        return self.state_dir / "kubeconfig"

    @property
    def name(self) -> str:
        return f"nvcre-{digest(self.state_dir, length=4)}"

    @property
    def nodes(self) -> list[str]:
        """The control plane first."""
        return [f"{self.name}-{suffix}" for suffix in _ROLES]

    @property
    def engine(self) -> engines.Engine:
        return engines.named((self.folder / "engine").read_text(), self.folder)

    def exists(self) -> bool:
        return (self.folder / "engine").exists()

    def claim(self) -> None:
        """Choose an engine and record it. From here on, `delete` has something to do."""
        if self.exists() or self.kubeconfig.exists():
            raise SandboxError(
                f"{self.state_dir} already has a cluster. End it with `python -m sandbox down`."
            )
        engine = engines.choose()
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "engine").write_text(engine)

    def create(self, provider_ids: Sequence[str]) -> None:
        config = {"apiVersion": "kind.x-k8s.io/v1alpha4", "kind": "Cluster"} | self.engine.start()
        config["nodes"] = [
            {"role": role, "image": self.engine.node_image(), "kubeadmConfigPatches": _patches(id_)}
            for role, id_ in zip(_ROLES.values(), provider_ids, strict=True)
        ]
        path = self.folder / "cluster.yaml"
        path.write_text(yaml.safe_dump(config))
        self._kind("create", "cluster", "--config", path, "--kubeconfig", self.kubeconfig)

    def delete(self) -> None:
        if not self.exists():
            return
        if isinstance(self.engine, engines.Local):
            self.engine.enclosure.stop()
        else:
            self._kind("delete", "cluster", "--kubeconfig", self.kubeconfig)
        self.kubeconfig.unlink(missing_ok=True)
        run("rm", "-rf", self.folder)

    def load(self, images: Sequence[Image], nodes: Sequence[str] = ()) -> None:
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            self.load_archive(write_archive(Path(scratch, "images.tar"), images), nodes)

    def load_archive(self, archive: Path, nodes: Sequence[str] = ()) -> None:
        self._kind("load", "image-archive", archive, "--nodes", ",".join(nodes or self.nodes))

    def on_node(self, node: str, *command: str) -> str:
        return run(*self.engine.prefix(), self.engine.program, "exec", node, *command)

    def copy(self, file: Path, node: str, path: str) -> None:
        run(*self.engine.prefix(), self.engine.program, "cp", file, f"{node}:{path}")

    def kubectl(self, *arguments: Word, stdin: str = "") -> str:
        flags = ("--kubeconfig", self.kubeconfig, "--cache-dir", self.folder / "kubectl")
        return run(tools.kubectl(), *flags, *arguments, stdin=stdin)

    def helm(self, *arguments: Word, stdin: str = "") -> str:
        return run(tools.helm(), "--kubeconfig", self.kubeconfig, *arguments, stdin=stdin)

    def apply(self, objects: Sequence[dict[str, Any]]) -> None:
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        self.kubectl("apply", "--server-side", "--filename=-", stdin=listed)

    def _kind(self, *arguments: Word) -> None:
        run(
            *self.engine.prefix(),
            *("env", f"KIND_EXPERIMENTAL_PROVIDER={self.engine.program}"),
            *(program(), *arguments, "--name", self.name),
        )


def program() -> Path:
    return tools.go_binary("sigs.k8s.io/kind", KIND_VERSION)


def _patches(provider_id: str) -> list[str]:
    """A node's provider ID, which tells its platform, can be set only as it registers."""
    registration = {"kubeletExtraArgs": {"provider-id": provider_id}, "taints": []}
    return [
        yaml.safe_dump({"kind": kind, "nodeRegistration": registration})
        for kind in ("InitConfiguration", "JoinConfiguration")
    ]
