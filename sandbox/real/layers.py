"""Container images made of tar files, with no builder and no registry."""

import hashlib
import io
import json
import platform
import shutil
import tarfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from nvcre.api.names import digest
from sandbox import tools

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

Fill = Callable[[Path], object]
"""Puts files under the root that it is given."""


@dataclass(frozen=True)
class Image:
    names: Sequence[str]
    layers: Sequence[Path]
    """Folders that `pack` or `seal` has filled, lowest first."""
    entrypoint: Sequence[str] = ()
    user: str = ""
    env: Sequence[str] = ()


def put(root: Path, path: str, content: Path | str, mode: int = 0o755) -> None:
    """Place a copy of a file, or some text, in an image's file system."""
    target = root / path.lstrip("/")
    target.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Path):
        shutil.copyfile(content, target)
    else:
        target.write_text(content)
    target.chmod(mode)


def pack(folder: Path, fill: Fill) -> Path:
    """Make `folder` a layer of the files that `fill` writes."""
    root = folder / "root"
    root.mkdir(parents=True)
    fill(root)
    with tarfile.open(folder / "layer.tar", "w") as tar:
        tar.add(root, ".", filter=_public)
    shutil.rmtree(root)
    return seal(folder)


def seal(folder: Path) -> Path:
    """Make a layer of a folder that holds `layer.tar`."""
    with (folder / "layer.tar").open("rb") as tar:
        (folder / "sha256").write_text(hashlib.file_digest(tar, "sha256").hexdigest())
    return folder


def cached_layer(name: str, inputs: Sequence[object], fill: Fill) -> Path:
    key = f"layer-{name}-{digest(*inputs)}"
    return tools.cached(key, f"Packing {name}", lambda folder: pack(folder, fill))


def _public(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    """Owned by root and readable by all, whoever packs it and whatever their umask."""
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    entry.mode |= 0o555 if entry.mode & 0o100 else 0o444
    return entry


def write_archive(path: Path, images: Sequence[Image]) -> Path:
    """Write what `docker save` would."""
    with tarfile.open(path, "w") as tar:
        for layer in {layer for image in images for layer in image.layers}:
            tar.add(layer / "layer.tar", f"{_sha256(layer)}.tar")
        manifest = [_describe(tar, f"{n}.json", image) for n, image in enumerate(images)]
        _add_json(tar, "manifest.json", manifest)
    return path


def _describe(tar: tarfile.TarFile, name: str, image: Image) -> dict[str, object]:
    sums = [_sha256(layer) for layer in image.layers]
    config = {
        "architecture": ARCHITECTURE,
        "os": "linux",
        "config": {"Env": [_PATH, *image.env], "Entrypoint": image.entrypoint, "User": image.user},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{each}" for each in sums]},
        "history": [{"created": "2026-01-01T00:00:00Z"} for _ in sums],
    }
    _add_json(tar, name, config)
    return {"Config": name, "RepoTags": image.names, "Layers": [f"{each}.tar" for each in sums]}


def _sha256(layer: Path) -> str:
    return (layer / "sha256").read_text()


def _add_json(tar: tarfile.TarFile, name: str, value: object) -> None:
    data = json.dumps(value).encode()
    entry = tarfile.TarInfo(name)
    entry.size = len(data)
    tar.addfile(entry, io.BytesIO(data))
