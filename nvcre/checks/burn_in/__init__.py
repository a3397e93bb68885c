"""nvcre's burn-in, which tests each GPU's speed and arithmetic under a sustained load."""

from collections.abc import Callable
from pathlib import Path

from nvcre.api.base import Object
from nvcre.api.catalog import Catalog
from nvcre.api.quantities import seconds
from nvcre.api.recipe import CatalogError
from nvcre.checks import inventory
from nvcre.checks.burn_in.reader import METRICS, BurnInReader
from nvcre.checks.check import (
    GPUS,
    Check,
    Invocation,
    SavedLog,
    Setup,
    as_args,
    floors_of,
    has_data_sheet,
)
from nvcre.judge.hardware import GEMM

_START = Path(__file__).with_name("start.sh")


def _invoke(setup: Setup) -> Invocation:
    category, options = setup.category, setup.options
    asked = options.burn_in_duration or "5m"
    if not 60 <= (length := round(seconds(asked))) <= 72 * 3600:
        raise CatalogError(f"burnInDuration is {asked}; give from 1m to 72h")
    if options.timeout_per_job and seconds(options.timeout_per_job) < length + 120:
        raise CatalogError(
            f"timeoutPerJob is {options.timeout_per_job}, and burn-in needs 2m more than its "
            f"burnInDuration of {asked}; change either"
        )
    is_nvidias = "nvidia/pytorch" in (options.image or setup.settings.image or "")
    return Invocation(
        as_args({"--gpus": setup.hardware.gpus, "--seconds": length}),
        env={"BASH_ENV": f"/nvcre/scripts/{_START.name}"} if is_nvidias else {},
        expects=inventory.expected_of_node(setup) | {"time_limit_seconds": length},
        warnings=setup.warnings_if_unknown(GEMM),
        recipe={"expected_seconds": length + round(seconds(category.takes or "0s"))},
        timeout=f"{length + 600}s",
    )


def _of_saved_log(flags: Object, load_catalog: Callable[[], Catalog]) -> Object:
    catalog = load_catalog()
    return floors_of(catalog, catalog.categories["compute/burn-in"])


CHECK = Check(
    name="burn-in",
    reader=BurnInReader,
    invoke=_invoke,
    metrics=tuple(METRICS.values()),
    files=(Path(__file__).with_name("burn_in.py"), _START, inventory.PROGRAM),
    options=("burnInDuration",),
    launch="pod",
    uses_network=False,
    examines=inventory.CHECK.examines,
    includes=lambda category, other: (category, other) == ("compute/burn-in", "hardware/inventory"),
    has_floor=has_data_sheet,
    criteria=lambda recipe, options: {"burnInSeconds": recipe.expectation.time_limit_seconds},
    more_is_harder={"burnInSeconds": 0},
    saved_log=SavedLog(
        summary="Judge the output of nvcre's burn-in.",
        examples=(
            "nvcre judge burn-in burn-in.log --gpus 8 --threshold 'gemmTFLOPS=value >= 650'",
        ),
        flags=(GPUS,),
        expects=_of_saved_log,
    ),
)
