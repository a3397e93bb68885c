"""`nvcre judge`: the judge of the pods, on a saved log."""

import json
from collections.abc import Callable, Iterator
from textwrap import wrap
from typing import Any, BinaryIO

import click

from nvcre.api.base import Object
from nvcre.api.metrics import measured_by
from nvcre.api.result import Expectation, Outcome, Result
from nvcre.api.text import nearest
from nvcre.api.tools import Tool
from nvcre.judge import thresholds
from nvcre.judge.lines import printable
from nvcre.judge.tools import judge_log

Command = Callable[..., None]

_COUNT = click.IntRange(1, 10**12)
_FACTS = {
    "collective": "Collective",
    "ranks": "Ranks",
    "hosts": "Hosts",
    "transport": "Transport",
    "gpuDirect": "GPUDirect",
    "dataChecked": "Data checked",
    "gpus": "GPUs",
    "testsRun": "Tests run",
    "skippedTests": "Skipped",
    "stepsLogged": "Steps logged",
    "restarts": "Restarts",
}


@click.group("judge")
def command() -> None:
    """Judge the saved output of a test.

    Exits 0 for Passed, 1 for any other verdict and 2 for a usage error.

    \b
    Examples:
      nvcre judge nccl slurm-4711.out --ranks 16 --require-rdma
      dcgmi diag --run 3 --json | nvcre judge dcgm - --level 3
      nvcre judge training train.log --threshold 'avgStepTimeSec=value <= 3' -o json
    """


def _log_options(function: Command) -> Command:
    output = click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text")
    return click.argument("file", type=click.File("rb"))(output(function))


def _threshold_option(tool: Tool) -> Callable[[Command], Command]:
    return click.option(
        "--threshold",
        "thresholds",
        multiple=True,
        metavar="KEY=EXPR",
        callback=lambda _context, _option, pairs: _thresholds(tool, pairs),
        help=f"A CEL expression over `value`. Keys: {', '.join(measured_by(tool))}.",
    )


def _speed_options(tool: Tool) -> Callable[[Command], Command]:
    rdma = click.option(
        "--require-rdma", is_flag=True, help="Pass only if NCCL names a transport that is not TCP."
    )
    nvlink = click.option(
        "--require-nvlink", is_flag=True, help="Pass only if NVLink joined each host's GPUs."
    )
    return lambda function: _threshold_option(tool)(rdma(nvlink(function)))


def _thresholds(tool: Tool, pairs: tuple[str, ...]) -> dict[str, str]:
    found: dict[str, str] = {}
    for pair in pairs:
        key, equals, expression = (part.strip() for part in pair.partition("="))
        if not equals or not key.isalnum():
            example = f"{measured_by(tool)[0]}=value >= 0.9"
            raise click.BadParameter(f"{pair!r} is not KEY=EXPR; write it like {example!r}")
        if key not in measured_by(tool):
            closest = nearest(key, measured_by(tool))
            raise click.BadParameter(f"{tool} does not measure {key!r}; did you mean {closest}?")
        if key in found:
            raise click.BadParameter(f"{key} is given twice; join the expressions with &&")
        if problem := thresholds.problem(expression):
            raise click.BadParameter(f"{key}: {expression!r} {printable(problem)}")
        found[key] = expression
    return found


def _rate(_context: click.Context, _option: click.Parameter, gbps: float | None) -> float | None:
    if gbps is not None and not 1 <= gbps <= 100_000:
        raise click.BadParameter("give Gb/s from 1 to 100000, such as 400")
    return gbps


@command.command()
@_log_options
@click.option("--ranks", type=_COUNT, help="Ranks that had to take part.")
@click.option("--nodes", "--hosts", type=_COUNT, help="Hosts that had to take part.")
@_speed_options("nccl")
@click.option(
    "--collective",
    type=click.Choice(["all-reduce", "all-gather", "alltoall"]),
    help="Hold the speed to this collective's default floor, unless a threshold is given.",
)
@click.option("--nics", type=click.IntRange(1, 1024), help="NICs that each host must have.")
@click.option("--nic-gbps", type=float, callback=_rate, help="The rate of each NIC, for the floor.")
def nccl(file: BinaryIO, output: str, **plan: Any) -> None:
    """Judge the output of nccl-tests, or its JSON.

    \b
    Examples:
      nvcre judge nccl run.log --ranks 16 --threshold 'busBandwidthGBps=value >= 300'
      nvcre judge nccl run.log --collective all-reduce --nics 8 --nic-gbps 400
    """
    if plan["collective"]:
        # Reading the catalog takes longer than judging most logs.
        from nvcre.catalog.load import load_catalog
        from nvcre.catalog.proof import floor_data

        plan |= floor_data(load_catalog())
    elif plan["nic_gbps"]:
        raise click.UsageError("--nic-gbps sets the default floor, which needs --collective")
    _judge(file, Expectation(tool="nccl", **plan), output)


@command.command()
@_log_options
@click.option("--level", "dcgm_level", type=click.IntRange(1, 4), help="The level asked for.")
@click.option("--gpus", "ranks_per_node", type=_COUNT, help="GPUs that had to be tested.")
def dcgm(file: BinaryIO, output: str, **plan: Any) -> None:
    """Judge the table or JSON of dcgmi diag.

    \b
    Example:
      nvcre judge dcgm diag.json --level 3 --gpus 8
    """
    _judge(file, Expectation(tool="dcgm", **plan), output)


@command.command()
@_log_options
@click.option("--steps", type=_COUNT, help="Steps asked for. Default: the total in the log.")
@click.option("--nodes", type=_COUNT, help="Nodes of the run. Only a single one can be blamed.")
@_speed_options("training")
def training(file: BinaryIO, output: str, **plan: Any) -> None:
    """Judge a Megatron-LM, DeepSpeed or NeMo 2 log.

    \b
    Example:
      nvcre judge training train.log --steps 50 --threshold 'goodputRatio=value >= 0.8'
    """
    _judge(file, Expectation(tool="training", **plan), output)


@command.command()
@_log_options
@click.option("--gpus", "ranks_per_node", type=_COUNT, help="GPUs that must be there.")
@click.option("--nics", type=click.IntRange(1, 1024), help="NIC ports that must be active.")
@click.option("--nic-gbps", type=float, callback=_rate, help="Their rate. Default: that of most.")
def inventory(file: BinaryIO, output: str, **plan: Any) -> None:
    """Judge an inventory, or bare nvidia-smi -q -x.

    \b
    Example:
      (nvidia-smi -q -x; nvidia-smi nvlink -s) | nvcre judge inventory - --gpus 8
    """
    if plan["nic_gbps"] and not plan["nics"]:
        raise click.UsageError("--nic-gbps is the rate of the ports that --nics counts")
    _judge(file, Expectation(tool="inventory", **plan, **_of_parts("hardware/inventory")), output)


@command.command("burn-in")
@_log_options
@click.option("--gpus", "ranks_per_node", type=_COUNT, help="GPUs that had to be tested.")
@_threshold_option("burn-in")
def burn_in(file: BinaryIO, output: str, **plan: Any) -> None:
    """Judge the output of nvcre's burn-in.

    \b
    Example:
      nvcre judge burn-in burn-in.log --gpus 8 --threshold 'gemmTFLOPS=value >= 650'
    """
    plan |= _of_parts("compute/burn-in")
    _judge(file, Expectation(tool="burn-in", speed_floors=True, **plan), output)


@command.command()
@_log_options
@click.option("--nic-gbps", type=float, callback=_rate, help="Each port's rate. Default: its own.")
@click.option("--require-rdma", is_flag=True, help="Pass only if no rail ran over TCP.")
@_threshold_option("rails")
def rails(file: BinaryIO, output: str, **plan: Any) -> None:
    """Judge one node's output of nvcre's test of each rail.

    \b
    Example:
      nvcre judge rails rails.log --require-rdma --nic-gbps 400
    """
    plan["part_shares"] = _of_parts("communication/rails")["part_shares"]
    _judge(file, Expectation(tool="rails", nodes=2, speed_floors=True, **plan), output)


def _of_parts(category: str) -> Object:
    from nvcre.catalog.load import load_catalog
    from nvcre.catalog.proof import of_parts

    catalog = load_catalog()
    return of_parts(catalog, catalog.categories[category])


def _judge(file: BinaryIO, plan: Expectation, output: str) -> None:
    try:
        result, runs = judge_log(file, plan)
    except OSError as error:
        raise click.BadParameter(f"cannot read it: {error.strerror}", param_hint="FILE") from None
    if output == "json":
        click.echo(json.dumps(result.wire() | {"runs": runs}, indent=2))
    else:
        click.echo("\n".join(printable(line).rstrip() for line in _text(result, runs)))
    raise SystemExit(0 if result.verdict is Outcome.PASSED else 1)


def _text(result: Result, runs: list[Object]) -> Iterator[str]:
    yield _headline(result.wire())
    if result.remedy:
        yield f"Remedy: {result.remedy}"
    for number, run in enumerate(runs, 1):
        lines = list(_facts(run))
        if len(runs) > 1:
            lines.insert(0, f"Run {number}: {_headline(run)}")
        yield from ["", *lines] if lines else []
    yield from [""] if result.parts else []
    for part in result.parts or ():
        yield f"{part.name}: {part.message or 'no fault'}"
        facts = {"id": part.id if part.serial else None} | part.facts
        facts |= {
            key: str(each[part.index]) for key, each in result.devices.items() if part.kind == "gpu"
        }
        known = " ".join(f"{key}={value}" for key, value in facts.items() if value)
        yield from wrap(
            known, 100, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
        )
        yield from (f"  Warning: {warning}" for warning in part.warnings)


def _headline(run: Object) -> str:
    cause = ", ".join(word for word in (run["reason"], run.get("fault")) if word)
    return f"{run['verdict']}{'' if cause == 'Passed' else f' ({cause})'}: {run['message']}"


def _facts(run: Object) -> Iterator[str]:
    facts = (
        {label: run.get(key) for key, label in _FACTS.items()} | run["metrics"] | run["versions"]
    )
    for label, value in facts.items():
        if isinstance(value, bool):
            yield f"  {label:<29}{'yes' if value else 'no'}"
        elif value or label in run["metrics"]:
            yield f"  {label:<29}{', '.join(value) if isinstance(value, list) else value}"
    for error in run.get("errors", ()):
        gpu = "" if error["gpu"] is None else f", GPU {error['gpu']}"
        yield f"  {error['test'] + gpu:<28} {error['text']}"
    if run["curve"]:
        yield ""
        yield f"  {'Size (B)':>14}  Bus bandwidth (GB/s)"
        yield from (f"  {size:>14}  {speed:>20.2f}" for size, speed in run["curve"])
