"""nvcre's own image, from this checkout: by the Dockerfile, or its equivalent with no registry."""

import shutil
import sys
from pathlib import Path

from sandbox.real import debian
from sandbox.real.engines import Engine, Stock
from sandbox.real.layers import Image, cached_layer, pack, put, write_archive
from sandbox.real.shell import Word, run

CHECKOUT = Path(__file__).parents[2]
REPOSITORY, TAG = "localhost/nvcre", "sandbox"
NAME = f"{REPOSITORY}:{TAG}"
_PACKAGES = f"usr/local/lib/python{debian.PYTHON}/dist-packages"
_SOURCES = ("api", "catalog", "cli", "controller", "judge", "nvcre")


def build(engine: Engine, scratch: Path) -> Path:
    """An archive of the image."""
    archive = scratch / "nvcre.tar"
    if isinstance(engine, Stock):
        run(engine.program, "build", "--tag", NAME, CHECKOUT)
        run(engine.program, "save", "--output", archive, NAME)
        return archive
    image = Image([NAME], _layers(scratch), entrypoint=["nvcre"], user="65532:65532")
    return write_archive(archive, [image])


def _layers(scratch: Path) -> list[Path]:
    requirements = CHECKOUT / "requirements.txt"
    return [
        # The Dockerfile's base has the C++ library too. CEL needs it.
        debian.bootstrapped("python3", "libstdc++6"),
        cached_layer(
            "requirements",
            [requirements.read_text(), debian.PYTHON, sys.version],
            lambda root: _pip(root, "--only-binary=:all:", "--requirement", requirements),
        ),
        pack(scratch / "wheel", lambda root: _fill_project(scratch / "source", root)),
    ]


def _fill_project(source: Path, root: Path) -> None:
    # Built in a copy: setuptools would leave files in the checkout, and pack stale ones from there.
    for name in _SOURCES:
        shutil.copytree(CHECKOUT / name, source / name, symlinks=True)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, source)
    _pip(root, source)
    for script in (root / _PACKAGES / "bin").iterdir():
        body = script.read_text()
        put(root, f"/usr/local/bin/{script.name}", f"#!/usr/bin/python3\n{body}")


def _pip(root: Path, *what: Word) -> None:
    run(
        *(sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"),
        *(f"--python-version={debian.PYTHON}", "--target", root / _PACKAGES, *what),
    )
