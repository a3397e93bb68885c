"""Private network, mount, process and cgroup namespaces for podman and its nodes.

Nothing inside has a route out or can change the host's network. Every process inside is in the
enclosure's cgroups, so emptying those ends the cluster and releases all its mounts.
"""

import json
import os
import resource
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nvcre.api.names import digest
from sandbox.errors import SandboxError
from sandbox.real.shell import Word

CGROUPS = Path("/sys/fs/cgroup")
_HERE = Path(__file__).parent
_JOIN = 'while [ "$1" != -- ]; do echo $$ >"$1/cgroup.procs"; shift; done; shift; exec "$@"'
_NAMESPACES = ("--net", "--mount", "--pid", "--cgroup")
_PATIENCE_SECONDS = 120
_WEIGHT_IN_PROCESSES = 6


@dataclass(frozen=True)
class Enclosure:
    folder: Path

    def start(self, listener: socket.socket, image_store: Path) -> None:
        """Connections to `listener` will reach the same address inside."""
        (self.folder / "tmp").mkdir(parents=True)
        self._configure_podman(image_store)
        self._make_cgroups()
        log = self.folder / "log"
        with log.open("w") as output:
            holder = subprocess.Popen(
                [
                    *self._joined(),
                    *("unshare", *_NAMESPACES, "--fork", "--mount-proc"),
                    *("catatonit", "--", "bash", _HERE / "enclosure.sh", self.folder),
                    *(sys.executable, "-I", _HERE / "relay.py", str(listener.fileno())),
                ],
                pass_fds=[listener.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        while not (self.folder / "ready").exists():
            if holder.poll() is not None:
                raise SandboxError(f"This host refused kind's namespaces:\n{log.read_text()}")
            time.sleep(0.1)
        (self.folder / "pid").write_text(str(holder.pid))
        # It may outlive this process. If it ends first, it must not stay a zombie.
        threading.Thread(target=holder.wait, daemon=True).start()

    def entered(self) -> list[Word]:
        """The words that make the command after them run inside."""
        namespaces = Path("/proc", (self.folder / "pid").read_text(), "ns")
        return [
            *self._joined(),
            *("nsenter", f"--net={namespaces}/net", f"--mount={namespaces}/mnt"),
            *(f"--pid={namespaces}/pid_for_children", f"--cgroup={namespaces}/cgroup"),
            # podman would hand the host's proxy settings on to the nodes.
            *("env", "--ignore-environment", f"PATH={os.environ['PATH']}", "HOME=/run"),
            f"CONTAINERS_CONF={self.folder}/containers.conf",
            f"CONTAINERS_STORAGE_CONF={self.folder}/storage.conf",
            f"TMPDIR={self.folder}/tmp",
        ]

    def stop(self) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while left := [group for group in self._cgroups() if group.exists()]:
            if time.monotonic() > deadline:
                raise SandboxError(f"Processes in {left[0]} did not end. Try again.")
            for group in left:
                _empty(group)
            time.sleep(0.2)

    def _joined(self) -> list[Word]:
        return ["sh", "-ec", _JOIN, "sh", *self._cgroups(), "--"]

    def _cgroups(self) -> list[Path]:
        record = self.folder / "cgroups"
        return [Path(line) for line in record.read_text().splitlines()] if record.exists() else []

    def _make_cgroups(self) -> None:
        """Under the caller's own, so that its limits bind the nodes too."""
        groups = []
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            hierarchy = CGROUPS / (controllers.removeprefix("name=") or "unified")
            if hierarchy.exists():
                groups.append(hierarchy / path.lstrip("/") / f"nvcre-{digest(self.folder)}")
        (self.folder / "cgroups").write_text("".join(f"{group}\n" for group in groups))
        for group in groups:
            group.mkdir(exist_ok=True)
            # A new cpuset is empty, and takes no process until it is filled.
            for name in ("cpuset.cpus", "cpuset.mems"):
                if (group / name).exists():
                    (group / name).write_text((group.parent / name).read_text())
            # By default, the whole cluster would get as much of a busy host as any one process.
            if (group / "cpu.shares").exists():
                (group / "cpu.shares").write_text(str(_WEIGHT_IN_PROCESSES * 1024))

    def _configure_podman(self, image_store: Path) -> None:
        # podman's own defaults are higher, and raising a limit needs CAP_SYS_RESOURCE.
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        processes = resource.getrlimit(resource.RLIMIT_NPROC)[1]
        (self.folder / "containers.conf").write_text(f"""
            containers.default_ulimits = ["nofile={files}:{files}", "nproc={processes}:{processes}"]
            containers.pids_limit = 0
            engine.cgroup_manager = "cgroupfs"
            engine.events_logger = "none"
            network.network_backend = "netavark"
            network.network_config_dir = "/run/networks"
        """)
        (self.folder / "storage.conf").write_text(f"""
            storage.driver = "overlay"
            storage.runroot = "/run/containers"
            storage.graphroot = {json.dumps(str(self.folder / "storage"), ensure_ascii=False)}
            storage.options.additionalimagestores = [{json.dumps(str(image_store))}]
        """)


def _empty(group: Path) -> None:
    """Kill what runs in a cgroup and below it, and remove the cgroups that are already empty."""
    for folder, _, _ in os.walk(group, topdown=False):
        with suppress(OSError):
            for pid in Path(folder, "cgroup.procs").read_text().split():
                # 0 stands for a process that this one cannot see; to `kill` it means our own group.
                if pid != "0":
                    os.kill(int(pid), signal.SIGKILL)
            Path(folder).rmdir()
