"""Turns options into each tool's arguments, and into what the judge should expect of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from nvcre.api.options import Options
from nvcre.api.quantities import seconds, size_in_bytes
from nvcre.catalog import sizing
from nvcre.catalog.images import dcgm_of
from nvcre.catalog.recipe import CatalogError, Site, Storage
from nvcre.catalog.schema import Category, Layer

WORKSPACE = "/mnt/workspace"
MEGATRON = "https://github.com/NVIDIA/Megatron-LM.git"
_ENDLESS_STEPS = 100_000
"""Megatron-LM indexes its samples in advance, so it needs a number even to run by the clock."""


@dataclass
class Invocation:
    args: list[str]
    probe_args: list[str] | None = None
    expects: dict[str, Any] = field(default_factory=dict)
    """Fields of the Expectation."""
    recipe: dict[str, Any] = field(default_factory=dict)
    """Fields of the Recipe."""
    env: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    timeout: str | None = None
    """In place of the category's, where the options decide how long it runs."""


def time_limit(category: Category, options: Options) -> str:
    usual = "15m" if options.test_scale == "diagnose" else "1h"
    return options.timeout_per_job or category.timeout or usual


def invocation(
    category: Category,
    settings: Layer,
    options: Options,
    env: Mapping[str, str],
    gpus: int,
    hardware: sizing.Hardware | None = None,
) -> Invocation:
    flags = settings.flags | {f: env[name] for f, name in category.env_flags.items() if name in env}
    if category.tool == "nccl":
        result = _nccl(category, options, hardware or sizing.Hardware(gpus, 1))
    elif category.tool == "dcgm":
        result = _dcgm(category, settings, options)
    elif category.tool == "training":
        result = _training(options, flags, gpus)
    elif category.tool == "burn-in":
        result = _burn_in(category, options, gpus)
    else:
        result = _command(category, options)

    own = [*settings.args, *_pairs(flags), *env.get(category.env_args or "", "").split()]
    result.probe_args = [*(result.probe_args or result.args), *own]
    result.args = [*result.args, *own]
    return result


def _pairs(flags: Mapping[str, object]) -> list[str]:
    return [word for flag, value in flags.items() for word in (flag, str(value))]


def _nccl(category: Category, options: Options, hardware: sizing.Hardware) -> Invocation:
    if size_in_bytes(options.max_bytes or "16G") < 8:
        raise CatalogError(
            f"maxBytes is {options.max_bytes}, and the sweep starts at 8 bytes; raise it"
        )
    limit = seconds(time_limit(category, options))
    full = sizing.sweep(category, options, hardware, limit, options.test_scale == "diagnose")
    probe = sizing.sweep(category, options, hardware, limit, short=True)
    size = options.max_bytes or ""
    if not size or size.endswith("T"):  # nccl-tests knows no unit above G.
        size = f"{full.max_bytes >> 30}G" if full.max_bytes >> 30 else f"{full.max_bytes >> 20}M"

    def args(sweep: sizing.Sweep) -> list[str]:
        one_process = {"-g": hardware.gpus} if category.launch == "pod" else {}
        counts = {"-n": sweep.iterations, "-N": sweep.cycles}
        return _pairs({"-b": 8, "-e": size, "-f": 2, **one_process, **counts})

    takes = {"expected_seconds": round(sizing.seconds(category, hardware, full))}
    return Invocation(args(full), args(probe), {"max_bytes": full.max_bytes}, takes)


def with_engine(settings: Layer, options: Options, site: Site) -> Layer:
    """With the host engine that was found. One in the pod must not meet the node's own."""
    if options.dcgm_host or site.dcgm_host is None:
        return settings
    own = {} if site.dcgm_host else {"host_network": False}
    return settings.model_copy(update={"dcgm_host": site.dcgm_host} | own)


def _dcgm(category: Category, settings: Layer, options: Options) -> Invocation:
    """Given no host, dcgmi starts an engine of its own if none answers on localhost."""
    host = options.dcgm_host or settings.dcgm_host
    args = ["--host", host] * (host not in ("", "localhost"))
    args += ["--run", str(category.dcgm_level), "--json", "--verbose"]
    # With it, the engine stops a diagnostic whose client was killed.
    if (dcgm_of(options.image or settings.image or "") or ()) >= (4, 4, 2):
        args.append("--enable-heartbeat")
    return Invocation(
        args, expects={"dcgm_level": category.dcgm_level}, recipe={"dcgm_host": host or None}
    )


def _burn_in(category: Category, options: Options, gpus: int) -> Invocation:
    asked = options.burn_in_duration or "5m"
    if not 60 <= (length := round(seconds(asked))) <= 72 * 3600:
        raise CatalogError(f"burnInDuration is {asked}; give from 1m to 72h")
    if options.timeout_per_job and seconds(options.timeout_per_job) < length + 120:
        raise CatalogError(
            f"timeoutPerJob is {options.timeout_per_job}, and burn-in needs 2m more than its "
            f"burnInDuration of {asked}; change either"
        )
    args = _pairs({"--gpus": gpus, "--seconds": length})
    takes = {"expected_seconds": length + round(seconds(category.takes or "0s"))}
    expects = {"time_limit_seconds": length}
    return Invocation(args, expects=expects, recipe=takes, timeout=f"{length + 600}s")


def _command(category: Category, options: Options) -> Invocation:
    expects: dict[str, Any] = {"pass_line": category.pass_line}
    if category.figures:
        expects |= {"figures": category.figures}
        expects |= {"sibling_percent": options.max_below_median_percent}
    return Invocation([], expects=expects)


def _training(options: Options, flags: Mapping[str, str], gpus: int) -> Invocation:
    steps = _ENDLESS_STEPS if options.max_steps == -1 else options.max_steps or 50
    minutes = options.exit_duration_mins or 30
    save = options.save_interval or 250
    retain = options.save_retain_interval or -(-1000 // save) * save
    values: dict[str, object] = {
        "--train-iters": steps,
        "--exit-duration-in-mins": minutes,
        "--eval-interval": steps,
        "--log-interval": min(steps, 10),
        "--save-interval": save,
        "--save-retain-interval": retain,
        "--tensorboard-dir": f"{WORKSPACE}/tensorboard",
    }
    recipe: dict[str, Any] = {
        "gpu_multiple": _number(flags, "--tensor-model-parallel-size")
        * _number(flags, "--pipeline-model-parallel-size")
    }
    if "--global-batch-size" not in flags:
        recipe["batch_per_node"] = gpus * _number(flags, "--micro-batch-size")

    if options.enable_checkpoint:
        if retain % save:
            raise CatalogError(
                f"saveRetainInterval is {retain}, and Megatron-LM needs a multiple of "
                f"saveInterval, which is {save}; change either"
            )
        # Megatron-LM starts afresh when there is nothing to load.
        values["--save"] = values["--load"] = f"{WORKSPACE}/checkpoints"
        values["--data-cache-path"] = f"{WORKSPACE}/data_cache"
        size = options.storage_size or "10Ti"
        recipe["storage"] = Storage(size=size, class_name=options.storage_class_name)
        recipe["max_restarts"] = 3 if options.max_restarts is None else options.max_restarts

    expects = {
        "steps": steps,
        "time_limit_seconds": minutes * 60,
        "startup_stall_seconds": options.startup_stall_timeout_seconds or 1200,
    }
    source = {"NVCRE_SOURCE_REPO": options.source_repo or MEGATRON}
    result = Invocation(_pairs(values), expects=expects, recipe=recipe, env=source)
    if options.max_steps == -1:
        result.warnings.append(
            f"maxSteps: -1 is taken as no limit: training runs for {minutes} minutes, "
            f"or {steps} steps"
        )
    return result


def _number(flags: Mapping[str, str], flag: str) -> int:
    value = flags.get(flag, "1")
    if not (value.isascii() and value.isdigit() and len(value) < 7 and int(value)):
        raise CatalogError(f"{flag} must be a whole number above 0; correct its variable in env")
    return int(value)
