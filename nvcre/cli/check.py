"""`nvcre check`: plans the categories that need one node, and runs them on this machine."""

import re
import shutil
import signal
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from nvcre import __version__
from nvcre.api.base import Object
from nvcre.api.catalog import Catalog
from nvcre.api.certification import CertificationSpec
from nvcre.api.reasons import ExclusionReason
from nvcre.api.recipe import CatalogError, Installation, Nics, Recipe, Site
from nvcre.api.records import Exclusion, Ledger, Plan, PlannedCategory, PlannedNode
from nvcre.api.text import count, listing
from nvcre.catalog.load import architecture_of, load_catalog
from nvcre.catalog.resolve import resolve
from nvcre.checks import CHECKS, check_of
from nvcre.cli import check_machine, source
from nvcre.cli.check_machine import Gpus
from nvcre.cli.check_programs import Programs, runs_own_program
from nvcre.cli.check_run import LocalRun, handling_signals
from nvcre.cli.common import InputError, catalog_option, checked, note, options, take
from nvcre.cli.output import OutputFlags, output_options
from nvcre.cli.progress import Progress
from nvcre.cli.runs import INTERRUPTED
from nvcre.controller.admission.preflight import Preflight
from nvcre.controller.admission.spec_checks import check_spec
from nvcre.engine.verdict import Stop
from nvcre.report import local
from nvcre.report.terminal import plain

_PROFILE = "quick"
"""Its categories that need one node are the default, and its options apply."""
_INVENTORY = {"domain": "hardware", "variant": "inventory", "options": {"timeoutPerJob": "4m"}}
"""The default begins with this, which needs no PyTorch and can run beside jobs."""
_BURN_IN = "1m"
_NO_IMAGE = "none"
_LOOK_INSTEAD = "To look at busy GPUs without disturbing them, use nvcre check --beside-jobs."


@dataclass(frozen=True)
class _Flags:
    category: tuple[str, ...]
    burn_in_duration: str | None
    beside_jobs: bool
    threshold: tuple[str, ...]
    expect_gpus: int | None
    node_name: str | None
    python: str | None
    catalog_dir: Path | None


@click.command("check")
@options(
    click.option(
        "--category",
        metavar="NAME,...",
        multiple=True,
        help="Tests that need one node. Default: the inventory, and those of the profile quick.",
    ),
    click.option(
        "--burn-in-duration",
        metavar="DURATION",
        help=f"How long burn-in loads each GPU. Default: {_BURN_IN}.",
    ),
    click.option(
        "--beside-jobs",
        is_flag=True,
        help="Only read the state of the GPUs, even if they are in use. This certifies nothing.",
    ),
    click.option(
        "--threshold",
        metavar="[CATEGORY:]KEY=EXPR",
        multiple=True,
        help="Such as 'gemmTFLOPS=value >= 650'.",
    ),
    click.option(
        "--expect-gpus",
        type=click.IntRange(1, 64),
        metavar="N",
        help="Fail if the machine has fewer GPUs.",
    ),
    click.option("--node-name", metavar="NAME", help="Default: this machine's short host name."),
    click.option(
        "--python", metavar="PATH", help="A Python that has PyTorch. Default: nvcre's, or python3."
    ),
    output_options,
    catalog_option,
)
def command(**given: Any) -> None:
    """Check the machine that this command runs on. It needs no Kubernetes and no root.

    By default it reads the state of each GPU, link and NIC, loads every GPU for a minute, and
    copies between all GPUs. The load needs PyTorch. Exits with 0 if the machine passed, 1 if it
    failed, 3 if a test could not run, and 4 if it has no GPU or its GPUs are in use.

    \b
    Examples:
      nvcre check
      nvcre check --burn-in-duration 30m --bundle evidence.tgz
      nvcre check --category inventory --results-file $(hostname -s).json
    """
    output, flags = take(given, OutputFlags), take(given, _Flags)
    if flags.python and not shutil.which(flags.python):
        raise InputError(f"--python {flags.python} is not a program that you can run")
    catalog, machine = checked(load_catalog, flags.catalog_dir), _machine_name(flags)
    spec, programs, progress = _spec(flags, catalog, machine), Programs(flags.python), Progress()
    try:
        with handling_signals(signal.default_int_handler):
            progress.draw("Reading the GPUs.")
            gpus = check_machine.read_gpus(are_expected=bool(flags.expect_gpus))
            planner = _Planner(catalog, spec, machine, gpus, flags)
            run = None if (why := planner.obstacle()) else planner.run(programs, progress)
    except KeyboardInterrupt:
        progress.draw("")
        note("Interrupted.")
        raise SystemExit(INTERRUPTED) from None
    progress.draw("")

    if run is None:
        assert why
        now = datetime.now(UTC).replace(microsecond=0)
        refusal = local.refusal(_manifest(spec, machine), Stop(why.reason, why.message), now)
        raw = {f"raw/{gpus.maker.tool}.log": gpus.output} if gpus.output else {}
        raise SystemExit(output.deliver((refusal, ""), raw=raw))
    report = run.to_the_end()
    note("")
    status = output.deliver((report, ""), raw=run.raw)
    if programs.install:
        click.echo(f"\nTo add PyTorch, run:\n{plain(programs.install)}", err=not output.prints_text)
    raise SystemExit(INTERRUPTED if run.is_interrupted else status)


def _machine_name(flags: _Flags) -> str:
    if flags.node_name is None:
        return re.sub(r"[^-\w.]", "-", check_machine.host_name(), flags=re.ASCII) or "localhost"
    if not re.fullmatch(r"\w[-\w.]{0,252}", flags.node_name, re.ASCII):
        raise InputError(f"--node-name {flags.node_name!r} is not a host name, such as gpu-01")
    return flags.node_name


def _manifest(spec: CertificationSpec, machine: str) -> Object:
    name = re.sub(r"[^a-z0-9]+", "-", f"check-{machine}".lower())[:63].rstrip("-")
    return local.owner_of(name).manifest(spec.wire())


def _spec(flags: _Flags, catalog: Catalog, machine: str) -> CertificationSpec:
    """Returns what `nvcre run` would make of the same flags, with the profile's options."""
    profile = catalog.profiles[_PROFILE].wire()["spec"]
    usual = {f"{e['domain']}/{e['variant']}": e for e in (_INVENTORY, *profile["categories"])}
    alone = [name for name, each in catalog.categories.items() if each.launch == "pod"]
    default = [name for name in usual if name in alone]
    if flags.beside_jobs:
        default = [name for name in default if CHECKS[catalog.categories[name].tool].can_look]
    arguments = [f"--category={names}" for names in flags.category or default]
    arguments += (f"--threshold={each}" for each in flags.threshold)
    if flags.burn_in_duration is not None:
        arguments.append(f"--burn-in-duration={flags.burn_in_duration}")
    parser = click.command()(source.source_options(lambda: None))
    parsed = parser.make_context("check", arguments).params | {"catalog_dir": flags.catalog_dir}
    given = source.certification_from(parsed)[0].spec.wire()

    for entry in given["categories"]:
        if (name := f"{entry['domain']}/{entry['variant']}") not in alone:
            variants = listing((each.partition("/")[2] for each in alone), 100)
            raise InputError(f"--category {name} needs a cluster. One machine can run {variants}.")
        if not flags.category:
            entry["options"] = usual[name].get("options", {}) | entry.get("options", {})
    # A category that was asked for by name runs even after a failure, as in `nvcre run`.
    unused = {"repeatCount", "diagnoseOnFailure", *(["onNodeFailure"] if flags.category else [])}
    inherited = {key: value for key, value in profile.items() if key not in unused}
    given |= {"target": {"nodeNames": [machine]}, "besideJobs": flags.beside_jobs or None}
    spec = CertificationSpec.stored(inherited | {"burnInDuration": _BURN_IN} | given)
    check_spec(spec, catalog, preflight := Preflight())
    if preflight.refusals:
        raise InputError("\n".join(each.message for each in preflight.refusals))
    return spec


def _able_to_look(catalog: Catalog) -> Catalog:
    """Returns the catalog for a process on the machine, which can read GPUs that a pod cannot."""
    look = {"env_to_look": {"CUDA_VISIBLE_DEVICES": ""}}
    vendors = {
        n: v if v.env_to_look else v.model_copy(update=look) for n, v in catalog.vendors.items()
    }
    return replace(catalog, vendors=vendors)


class _Planner:
    """Does for one machine what admission does for a cluster."""

    def __init__(
        self, catalog: Catalog, spec: CertificationSpec, machine: str, gpus: Gpus, flags: _Flags
    ) -> None:
        self._catalog, self._spec, self._machine = _able_to_look(catalog), spec, machine
        self._gpus, self._flags = gpus, flags
        self._site = Site(
            platform="onprem",
            vendor=gpus.maker.vendor,
            architecture=architecture_of(gpus.product),
            product=gpus.product.replace(" ", "-"),
            gpus_per_node=max(gpus.count, flags.expect_gpus or 1),
            nics=Nics(resources={"rdma/shared": 1} if check_machine.has_rdma() else {}),
            dcgm_host="",
        )
        self._recipes = list(map(self._recipe, range(len(spec.categories))))

    def obstacle(self) -> Exclusion | None:
        """Returns why the check is refused."""
        why = self._gpus.obstacle
        holds = any(not recipe.without_gpus for recipe in self._recipes)
        looks = any(check_of(recipe).can_look for recipe in self._recipes)
        if not why or not (holds or (looks and not self._gpus.count)):
            return None
        if why.reason == ExclusionReason.GPUS_IN_USE and not self._flags.beside_jobs:
            return Exclusion(reason=why.reason, message=f"{why.message} {_LOOK_INSTEAD}")
        return why

    def run(self, programs: Programs, progress: Progress) -> LocalRun:
        statements = self._statements()
        why = f"{self._gpus.maker.tool} gave no list of GPUs; --category inventory says why"
        unread = Exclusion(reason=ExclusionReason.GPUS_MISSING, message=f"got no load, as {why}")
        chosen: list[tuple[int, str | Exclusion]] = []
        for index, recipe in enumerate(self._recipes):
            category, is_asked_for = (
                self._catalog.categories[recipe.category],
                self._is_asked(index),
            )
            if category.needs_nvlink and recipe.gpus_per_node < 2 and not is_asked_for:
                continue
            progress.draw(f"Looking for the program of {recipe.category}.")
            is_load = not (recipe.without_gpus or check_of(recipe).can_look)
            found = unread if is_load and not self._gpus.is_known else programs.find(recipe)
            # The default needs nvcre's own programs, and uses other people's where they are there.
            if isinstance(found, str) or is_asked_for or runs_own_program(recipe):
                chosen.append((index, found))
            else:
                statements.append(f"This test was left out: {found.message}.")

        entries = [self._spec.categories[index] for index, _ in chosen]
        node = PlannedNode(
            name=self._machine,
            uid="",
            system_uuid=check_machine.system_uuid(),
            product=self._site.product,
            driver=self._gpus.driver,
        )
        plan = Plan(
            admitted_at=datetime.now(UTC),
            nvcre_version=__version__,
            platform=self._site.platform,
            architecture=self._site.architecture if self._gpus.product else "",
            product=self._site.product,
            nodes=[node],
            categories=[self._planned(index, found) for index, found in chosen],
            statements=statements,
            manifest=_manifest(self._spec.model_copy(update={"categories": entries}), node.name),
        )
        paths = {at: found for at, (_, found) in enumerate(chosen) if isinstance(found, str)}
        return LocalRun(Ledger(plan), paths, progress)

    def _is_asked(self, index: int) -> bool:
        return bool(self._flags.category or self._recipes[index].expectation.thresholds)

    def _recipe(self, index: int) -> Recipe:
        # No image runs, so nothing may be concluded from the release in an image's name.
        spec = self._spec.model_copy(update={"image": _NO_IMAGE})
        try:
            return resolve(self._catalog, spec, index, self._site, Installation(), 1)
        except CatalogError as error:
            raise InputError(f"{spec.categories[index].name}: {error}") from None

    def _planned(self, index: int, program: str | Exclusion) -> PlannedCategory:
        recipe, why = self._recipes[index], self._gpus.obstacle
        gate = self._spec.options_for(index).max_below_median_percent
        # Beside a job, a low speed may be the job's doing.
        is_shared = why and why.reason == ExclusionReason.GPUS_IN_USE
        return PlannedCategory(
            recipe=recipe,
            scale="intra-node",
            group_size=1,
            max_below_median_percent=None if is_shared else recipe.max_below_median_percent or gate,
            looked_at=[self._machine] if recipe.beside_jobs and check_of(recipe).can_look else None,
            excluded={self._machine: program} if isinstance(program, Exclusion) else {},
        )

    def _statements(self) -> list[str]:
        """Returns what a pass on this machine must not be taken to cover."""
        maker = self._gpus.maker
        listed, on_bus = self._gpus.count, check_machine.gpus_on_bus(maker)
        if not self._gpus.product or self._flags.expect_gpus or listed >= on_bus:
            return []
        return [
            f"{self._machine} has {count(on_bus, f'{maker.name} GPU')} on its PCI bus, and "
            f"{maker.tool} lists {listed}. If all should be there, give --expect-gpus {on_bus}."
        ]
