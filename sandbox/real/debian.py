"""Debian file systems as image layers, from the host's own mirror or from Debian's image."""

from pathlib import Path

from nvcre.api.names import digest
from sandbox import tools
from sandbox.real.layers import seal
from sandbox.real.shell import run

SUITE = "bookworm"
PYTHON = "3.11"
"""The Python of that suite."""
_UNREAD = ("doc", "info", "locale", "man")


def bootstrapped(*packages: str, variant: str = "essential") -> Path:
    """Needs root. The variant `extract` has only the packages and their libraries."""

    def make(folder: Path) -> None:
        # Its own mount namespace, so that an interrupted build leaves nothing mounted.
        run(
            *("unshare", "--mount", "mmdebstrap", "--quiet", f"--variant={variant}"),
            f"--include={','.join(packages)}",
            *(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in _UNREAD),
            SUITE,
            folder / "layer.tar",
            *_host_source(),
        )
        seal(folder)

    key = f"layer-debian-{digest(SUITE, variant, *packages)}"
    return tools.cached(key, f"Installing {', '.join(packages)} into an image", make)


def _host_source() -> list[str]:
    """The mirror that the host takes Debian from. Without one, mmdebstrap has its default."""
    mirrors = run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    return [f"deb {mirror} {SUITE} main" for mirror in mirrors[:1]]


def pulled(engine: str, *packages: str) -> Path:
    """Needs a container engine that reaches a registry."""
    key = f"layer-pulled-{digest(SUITE, *packages)}"
    install = 'apt-get update && apt-get install -y --no-install-recommends "$@" && apt-get clean'

    def make(folder: Path) -> None:
        base = f"docker.io/library/debian:{SUITE}-slim"
        container = run(engine, "create", base, "sh", "-c", install, "sh", *packages).strip()
        try:
            run(engine, "start", "--attach", container)
            run(engine, "export", "--output", folder / "layer.tar", container)
        finally:
            run(engine, "rm", "--force", container)
        seal(folder)

    return tools.cached(key, f"Installing {', '.join(packages)} into an image", make)
