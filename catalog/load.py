"""Reads the built-in catalog and a site's additions, and parses the names of GPUs and images."""

import re
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from nvcre.api.catalog import KINDS, Catalog, Category, Layer, Vendor
from nvcre.api.documents import MAX_BYTES, Document, DocumentError, read_documents
from nvcre.api.text import listing
from nvcre.checks import CHECKS, METRICS

_BUILT_IN = Path(__file__).parent / "data"
_SUFFIXES = ".yaml", ".yml"


@cache
def vendors() -> Mapping[str, Vendor]:
    """Returns the makers of GPUs. They are built in, as Nodes are read without a catalog."""
    path = _BUILT_IN / "vendors.yaml"
    found = (document.parse(Vendor) for document in read_documents(path.read_bytes(), str(path)))
    return {vendor.name: vendor for vendor in found}


def is_gpu_resource(name: str) -> bool:
    return any(vendor.has_resource(name) for vendor in vendors().values())


@lru_cache(maxsize=64)
def architecture_of(product: str | None) -> str:
    """Returns the architecture in a product's name, such as `h100` for `NVIDIA-H100-80GB-HBM3`."""
    name = re.sub(r"^NVIDIA-", "", (product or "").replace(" ", "-")).lower()
    for vendor in vendors().values():
        for word in re.split("[-_]", name) if vendor.architecture_pattern else ():
            if re.fullmatch(vendor.architecture_pattern, word):
                return word
    return "rtxpro6000" if name.startswith("rtx-pro-6000") else name.split("-")[0] or "unknown"


def cuda_of(image: str) -> int | None:
    """Returns the major release of CUDA that an image's name shows."""
    if ngc := re.search(r"/pytorch:(\d\d\.\d\d)-py3", image):
        return 13 if ngc[1] >= "25.08" else 12 if ngc[1] >= "23.01" else None
    named = re.search(r"cuda[-:]?(\d\d)\.\d", image.rpartition("/")[2])
    return int(named[1]) if named else None


def load_catalog(site_dir: Path | None = None) -> Catalog:
    entries: dict[str, dict[str, Any]] = {kind: {} for kind in KINDS}
    sources: dict[tuple[str, str], Document] = {}
    for folder in filter(None, (_BUILT_IN, site_dir)):
        seen: dict[tuple[str, str], Document] = {}
        for document in _documents(folder):
            document = _extended(document, sources | seen)
            entry: Any = document.parse(KINDS[document.data["kind"]])
            if isinstance(entry, Vendor) and folder != _BUILT_IN:
                raise DocumentError(
                    f"{document.where('kind')}: kind: a site cannot add or change a Vendor; give "
                    "its pods' settings in an overlay with `when: {vendors: [NAME]}`"
                )
            if isinstance(entry, Category) and (mistake := next(_mistakes(entry), None)):
                raise DocumentError(f"{document.where(mistake.partition(':')[0])}: {mistake}")
            if first := seen.get((entry.kind, entry.name)):
                raise DocumentError(
                    f"{document.where('name')}: name: {entry.name} is also at {first.where('name')}"
                )
            seen[entry.kind, entry.name] = document
            # The order of the entries is their order of precedence.
            entries[entry.kind].pop(entry.name, None)
            entries[entry.kind][entry.name] = entry
        sources |= seen

    catalog = Catalog(*entries.values())
    for (kind, name), document in sources.items():
        _check_references(catalog, entries[kind][name], document)
    return catalog


def threshold_keys(catalog: Catalog) -> list[str]:
    """Returns the key of every metric, those of a site's own tests included."""
    own = (metric.name for each in catalog.categories.values() for metric in each.metrics)
    return list(dict.fromkeys([*METRICS, *own]))


def skipped(folder: Path) -> list[str]:
    """Returns a message for each file in a site's folder that is not read."""
    return [
        f"{path} is skipped, as "
        + ("it links to a folder" if path.is_dir() else "its name does not end in .yaml or .yml")
        for path in _files(folder)
        if path.suffix.lower() not in _SUFFIXES and (path.is_symlink() or not path.is_dir())
    ]


def _files(folder: Path) -> Iterator[Path]:
    """Skips hidden paths, as a mounted ConfigMap repeats every file in a folder `..<time>`."""
    for path in sorted(folder.rglob("*")):
        if not any(part.startswith(".") for part in path.relative_to(folder).parts):
            yield path


def _documents(folder: Path) -> Iterator[Document]:
    for path in _files(folder):
        if path.suffix.lower() not in _SUFFIXES:
            continue
        try:
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise DocumentError(f"{path} cannot be read: {error.strerror}") from None
        for document in read_documents(data, str(path)):
            if not isinstance(document.data, dict) or str(document.data.get("kind")) not in KINDS:
                known = _one_of({kind: None for kind in KINDS if kind != "Vendor"})
                raise DocumentError(f"{document.where('kind')}: kind: must be {known}")
            yield document


def _extended(document: Document, earlier: Mapping[tuple[str, str], Document]) -> Document:
    own = document.data
    if own["kind"] != "Category" or not own.get("extends"):
        return document
    if (base := earlier.get(("Category", str(own["extends"])))) is None:
        known = _one_of({name: None for kind, name in earlier if kind == "Category"})
        raise DocumentError(f"{document.where('extends')}: extends: must be {known}")
    maps = {
        key: base.data[key] | value
        for key, value in own.items()
        if isinstance(value, dict) and isinstance(base.data.get(key), dict)
    }
    return Document(base.data | own | maps, document.source, document.node)


def _mistakes(category: Category) -> Iterator[str]:
    """Yields what is wrong with a category for its check, as `field: message`."""
    if (check := CHECKS.get(category.tool)) is None:
        yield f"tool: must be {_one_of(CHECKS)}"
        return
    if not category.image:
        yield "image: is required"
    yield from check.mistakes(category)
    names = [metric.name for metric in category.metrics]
    if names and not check.takes_site_metrics:
        yield f"metrics: is for the tool command; {check.name} has its own"
    if taken := [name for name in names if name in METRICS or names.count(name) > 1]:
        yield f"metrics: the name {taken[0]} is taken; choose another"
    if unknown := sorted(category.floors.keys() - {metric.key for metric in check.metrics}):
        yield f"floors: {check.name} does not measure {unknown[0]}"
    if not category.holds_gpus and not check.works_without_gpus:
        yield f"holdsGpus: must be true for the tool {check.name}"
    if not category.holds_gpus and category.launch != "pod":
        yield f"holdsGpus: must be true under {category.launch}, which starts a rank for each GPU"
    if check.launch not in (None, category.launch):
        yield f"launch: must be {check.launch} for the tool {check.name}"


def _check_references(catalog: Catalog, entry: Any, document: Document) -> None:
    layers: list[tuple[tuple[str | int, ...], Any]] = [((), entry)]
    layers += [(("overlays", i), o) for i, o in enumerate(getattr(entry, "overlays", []))]
    for path, layer in layers:
        if not isinstance(layer, Layer):
            continue
        for key, names, known in (
            ("envSets", layer.env_sets, catalog.environments),
            ("dropEnvSets", layer.drop_env_sets, catalog.environments),
            ("topology", [layer.topology] if layer.topology else [], catalog.topologies),
        ):
            if missing := [name for name in names if name not in known]:
                where = document.where(*path, key)
                raise DocumentError(f"{where}: {key}: {missing[0]} is not {_one_of(known)}")


def _one_of(names: Mapping[str, object]) -> str:
    return f"one of {listing(names, limit=40)}"
