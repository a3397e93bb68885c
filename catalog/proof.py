"""What an NCCL workload must show of its path and its speed, as fields of its Expectation."""

from collections.abc import Mapping
from pathlib import PurePosixPath

from nvcre.api.base import Object
from nvcre.api.options import Options
from nvcre.api.result import GpuLinks, Shares
from nvcre.catalog.load import Catalog
from nvcre.catalog.network import Network
from nvcre.catalog.schema import Category, Layer


def floor_data(catalog: Catalog) -> Object:
    """Every default floor, for output of which nothing is known in advance."""
    return {
        "speed_floors": True,
        "gpu_links": {name: GpuLinks.stored(gpu.wire()) for name, gpu in catalog.gpus.items()},
        "shares": {name: Shares.stored(each.wire()) for name, each in catalog.collectives.items()},
    }


def of_parts(catalog: Catalog, category: Category, architecture: str | None = None) -> Object:
    """What each GPU is held to. With no architecture that is known, the judge goes by its name."""
    ceilings: Object = {}
    for name, gpu in catalog.gpus.items():
        if architecture == name or architecture not in catalog.gpus:
            copies = {"hostCopyGBps": gpu.host_link, "peerCopyGBps": not gpu.mesh and gpu.link}
            ceilings[name] = {key: most for key, most in (gpu.ceilings | copies).items() if most}
            ceilings |= {f"{name} {word}": dict(most) for word, most in gpu.variants.items()}
    return {"ceilings": ceilings, "part_shares": category.floors or None}


def for_gpu(catalog: Catalog, category: Category, architecture: str) -> Object:
    """What follows from the catalog's knowledge of the GPU."""
    if category.traits.in_pairs:
        return {"part_shares": category.floors or None, "require_nvlink": False}
    if category.traits.programs:
        return of_parts(catalog, category, architecture)
    data = floor_data(catalog)
    program = PurePosixPath(category.command[0]).name.partition("_perf")[0].replace("_", "-")
    return {
        # Of an architecture that the catalog lacks, the judge goes by the GPU's name.
        "require_nvlink": category.needs_nvlink
        and (architecture in catalog.gpus or architecture not in catalog.architectures),
        "collective": program if program in catalog.collectives else None,
        "gpu_links": {key: each for key, each in data["gpu_links"].items() if key == architecture},
        "shares": {key: each for key, each in data["shares"].items() if key == program},
    }


def demands(
    category: Category,
    settings: Layer,
    options: Options,
    network: Network,
    env: Mapping[str, str],
    of_gpu: Object,
) -> Object:
    if category.traits.programs and not category.traits.uses_nccl:
        return of_gpu | {"speed_floors": options.speed_floors != "Off"}
    if not category.traits.uses_nccl:
        return {}
    # A user's own list of devices may leave some out on purpose.
    chosen = any(variable.name == "NCCL_IB_HCA" for variable in options.env or [])
    path = {
        "nics": None if chosen else network.nics,
        "loopback": category.needs_network and category.launch == "pod",
        "require_nvlink": of_gpu["require_nvlink"],
        "require_channels": env.get("NCCL_DEBUG", "").upper() in ("INFO", "TRACE"),
        "without_gpu_direct": env.get("NCCL_NET_GDR_LEVEL", "").upper() in ("0", "LOC"),
        "multi_node_nvlink": _multi_node_nvlink(category, settings, env),
    }
    if category.traits.in_pairs:
        path |= {"multi_node_nvlink": None, "oversubscription": options.oversubscription}
    if not (category.traits.sweeps or category.floors) or options.speed_floors == "Off":
        return path
    rate = options.nic_gbps or settings.nic_gbps
    return path | of_gpu | {"speed_floors": True, "nic_gbps": rate}


def _multi_node_nvlink(category: Category, settings: Layer, env: Mapping[str, str]) -> bool | None:
    """Without a ComputeDomain it is allowed, and not promised."""
    if env.get("NCCL_MNNVL_ENABLE") == "0":
        return False
    return True if settings.compute_domain and category.launch != "pod" else None
