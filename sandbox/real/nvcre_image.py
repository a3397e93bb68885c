"""nvcre's own image, built by the Dockerfile from this checkout."""

import sys
from pathlib import Path

from sandbox.real import debian
from sandbox.real.engines import Engine, Local
from sandbox.real.layers import Image, cached_layer, put, write_archive
from sandbox.real.shell import run

CHECKOUT = Path(__file__).parents[2]
REPOSITORY, TAG = "localhost/nvcre", "sandbox"
NAME = f"{REPOSITORY}:{TAG}"
_BASE = "localhost/python:sandbox"
_WHEELS = "/usr/share/wheels"


def build(engine: Engine, scratch: Path) -> Path:
    """An archive of the image. The `local` engine must have been started."""
    archive, program, flags = scratch / "nvcre.tar", (*engine.prefix(), engine.program), []
    if isinstance(engine, Local):
        run(*program, "load", "--input", write_archive(scratch / "base.tar", [base()]))
        flags = [f"--build-arg=BASE={_BASE}", "--pull=never", "--network=host"]
    run(*program, "build", *flags, "--tag", NAME, CHECKOUT)
    run(*program, "save", "--output", archive, NAME)
    return archive


def base() -> Image:
    """Stands for Python's image where nothing can be pulled, with the wheels that pip asks for."""
    requirements = CHECKOUT / "requirements.txt"

    def fill(root: Path) -> None:
        put(root, "/etc/pip.conf", f"[global]\nno-index = true\nfind-links = {_WHEELS}\n", 0o644)
        run(
            *(sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"),
            *("--only-binary=:all:", f"--python-version={debian.PYTHON}"),
            *("--dest", root / _WHEELS[1:], "--requirement", requirements, "setuptools>=77"),
        )

    wheels = cached_layer("wheels", [requirements.read_text(), debian.PYTHON], fill)
    # Python's image has the C++ library too. CEL needs it.
    return Image([_BASE], [debian.bootstrapped("python3-venv", "libstdc++6"), wheels])
