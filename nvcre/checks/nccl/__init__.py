"""NVIDIA's nccl-tests or AMD's rccl-tests: one collective, over a range of message sizes."""

from pathlib import PurePosixPath

from nvcre.api.base import Object
from nvcre.api.catalog import Catalog
from nvcre.api.options import Options
from nvcre.api.quantities import seconds, size_in_bytes
from nvcre.api.recipe import CatalogError, Recipe
from nvcre.api.result import GpuLinks, Shares
from nvcre.checks.check import (
    REQUIRE_NVLINK,
    REQUIRE_RDMA,
    Check,
    Flag,
    Invocation,
    SavedLog,
    Setup,
    as_args,
    models_of,
)
from nvcre.checks.nccl import sizing
from nvcre.checks.nccl.reader import NcclReader
from nvcre.checks.nccl.run import ALGORITHM, AT_LARGEST_SIZE, BUS
from nvcre.judge.wording import AMD


def floor_data(catalog: Catalog, architecture: str | None = None) -> Object:
    """Returns the default floors, as fields of an Expectation."""
    gpus = models_of(catalog, architecture)
    return {
        "speed_floors": True,
        "gpu_links": {name: GpuLinks.stored(gpu.wire()) for name, gpu in gpus.items()},
        "shares": {name: Shares.stored(each.wire()) for name, each in catalog.collectives.items()},
    }


def _invoke(setup: Setup) -> Invocation:
    category, options, hardware = setup.category, setup.options, setup.hardware
    if size_in_bytes(options.max_bytes or "16G") < 8:
        raise CatalogError(
            f"maxBytes is {options.max_bytes}, but the sweep starts at 8 bytes; raise it"
        )
    limit = seconds(setup.time_limit)
    # Older builds of rccl-tests have no flag for cycles, so only the user can ask for it.
    is_amd = setup.site.vendor == AMD
    if is_amd and not options.num_cycles:
        options = options.model_copy(update={"num_cycles": 1})
    full = sizing.sweep(category, options, hardware, limit, options.test_scale == "diagnose")
    probe = sizing.sweep(category, options, hardware, limit, short=True)
    size = options.max_bytes or ""
    if not size or size.endswith("T"):  # nccl-tests knows no unit above G.
        size = f"{full.max_bytes >> 30}G" if full.max_bytes >> 30 else f"{full.max_bytes >> 20}M"

    def args(sweep: sizing.Sweep) -> list[str]:
        one_process = {"-g": hardware.gpus} if category.launch == "pod" else {}
        counts = {"-n": sweep.iterations, "-N": sweep.cycles}
        if is_amd and options.num_cycles == 1:
            counts = {"-n": sweep.iterations * sweep.cycles}
        return as_args({"-b": 8, "-e": size, "-f": 2, **one_process, **counts})

    return Invocation(
        args(full),
        probe_args=args(probe),
        probe_env=_probe_env(setup) if category.launch == "mpi" else {},
        expects={"max_bytes": full.max_bytes} | (_floors(setup) if setup.has_floors else {}),
        recipe={"expected_seconds": round(sizing.seconds(category, hardware, full))},
    )


def _probe_env(setup: Setup) -> dict[str, str]:
    """Returns variables that make a pair of a search send every byte over the link under test."""
    ring = {} if setup.settings.fixed_algorithm else {"NCCL_ALGO": "Ring"}
    # Without NICs, NVLink is the only fast path between nodes, and so the one to test.
    return ring | ({"NCCL_MNNVL_ENABLE": "0"} if setup.hardware.has_rdma else {})


def _floors(setup: Setup) -> Object:
    """Returns the floors of this GPU and this collective alone, to keep the pod's command short."""
    data = floor_data(setup.catalog, setup.site.architecture)
    program = PurePosixPath(setup.category.command[0]).name.partition("_perf")[0].replace("_", "-")
    return data | {
        "collective": program if program in data["shares"] else None,
        "shares": {key: each for key, each in data["shares"].items() if key == program},
        "nic_gbps": setup.hardware.nic_gbps,
    }


def _has_floor(recipe: Recipe, nodes: int) -> bool:
    expected = recipe.expectation
    return expected.speed_floors and bool(expected.shares) and nodes * recipe.gpus_per_node > 1


def _criteria(recipe: Recipe, options: Options) -> Object:
    return {
        "speedFloors": "Off" if options.speed_floors == "Off" else None,
        "nicGbps": options.nic_gbps,
        # Not the size that nvcre chose, which may be different for a smaller group.
        "maxBytes": size_in_bytes(options.max_bytes or "16G"),
        "numIterations": options.num_iterations,
        "numCycles": options.num_cycles,
    }


CHECK = Check(
    name="nccl",
    reader=NcclReader,
    invoke=_invoke,
    metrics=(BUS, ALGORITHM, AT_LARGEST_SIZE),
    uses_nccl=True,
    has_floor=_has_floor,
    criteria=_criteria,
    more_is_harder={"maxBytes": 0, "numIterations": 100, "numCycles": 10, "nicGbps": 0},
    saved_log=SavedLog(
        summary="Judge the output of nccl-tests or rccl-tests, or its JSON.",
        examples=(
            "nvcre judge nccl run.log --ranks 16 --threshold 'busBandwidthGBps=value >= 300'",
            "nvcre judge nccl run.log --collective all-reduce --nics 8 --nic-gbps 400",
        ),
        flags=(
            Flag("--ranks", "ranks", "Ranks that had to take part."),
            Flag("--nodes --hosts", "nodes", "Hosts that had to take part."),
            REQUIRE_RDMA,
            REQUIRE_NVLINK,
            Flag(
                "--collective",
                "collective",
                "The collective, for the default floor, if the log does not name it.",
                ("all-reduce", "all-gather", "reduce-scatter", "alltoall", "sendrecv"),
            ),
            Flag("--nics", "nics", "NICs that each host must have.", range(1, 1025)),
            Flag("--nic-gbps", "nic_gbps", "The rate of each NIC, for the floor.", "gbps"),
        ),
        expects=lambda flags, catalog: floor_data(catalog()),
    ),
)
