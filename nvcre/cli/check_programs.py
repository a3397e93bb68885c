"""Finds a category's program on this machine, and runs it with the scripts and judge of a pod."""

import ast
import io
import os
import platform
import shlex
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from time import monotonic

from nvcre.api.quantities import format_duration
from nvcre.api.reasons import ExclusionReason, GroupReason
from nvcre.api.recipe import Recipe
from nvcre.api.records import Exclusion
from nvcre.api.result import Fault, Outcome, Result
from nvcre.catalog.pods import SCRIPTS
from nvcre.catalog.supporting_objects import files_of
from nvcre.checks import check_of, group_result, read_host
from nvcre.checks.follow import follow
from nvcre.cli.check_machine import AMD, started

_PYTHON, _PREFIX = "python3", "nvcre-check-"
_PYTORCH = "torch==2.10.0", "numpy"
_ARM_WHEELS = "--extra-index-url", "https://download.pytorch.org/whl/cu128"
"""On ARM, the wheels that pip finds by itself have no CUDA."""
_ROCM_WHEELS = "--extra-index-url", "https://download.pytorch.org/whl/rocm7.1"
_BUILDS = {"cuda": "CUDA", "rocm": "ROCm", "cpu": "the CPU"}
_PROBE = (
    "import numpy, torch; of = torch.version; "
    "print('NVCRE_TORCH', 'cuda' if of.cuda else 'rocm' if getattr(of, 'hip', None) else 'cpu')"
)
_IMPORT_SECONDS = 120
_RAW_BYTES, _LOG_CHARACTERS = 32 << 20, 32 << 10


@dataclass
class Programs:
    """The programs of this machine, which take the place of those in a category's image."""

    python: str | None = None
    """The interpreter that the user chose for the programs that need PyTorch."""
    install: str = ""
    """The command that adds PyTorch, once a category has lacked it."""
    _builds: dict[str, str | None] = field(default_factory=dict)

    def find(self, recipe: Recipe) -> str | Exclusion:
        """Returns the path of the program that a recipe starts, or why it cannot run here."""
        program = recipe.process.argv[0]
        if recipe.secret_env or any(mount.claim for mount in recipe.mounts.values()):
            return _missing(recipe, "a Secret or a claim, which only a cluster has")
        if program.startswith(f"{SCRIPTS}/"):
            return program
        if program == _PYTHON and runs_own_program(recipe):
            needs_torch = _imports_torch(check_of(recipe).files)
            return self._with_pytorch(recipe) if needs_torch else sys.executable
        # nccl-tests has `_mpi` at the end of its names only in some builds.
        name = PurePosixPath(program).name
        found = filter(None, map(shutil.which, (program, name, name.removesuffix("_mpi"))))
        in_rocm = shutil.which(name, path=read_host.ROCM)
        lack = f"the program {name.removesuffix('_mpi')}, which is not on the PATH"
        return next(found, in_rocm or _missing(recipe, lack))

    def _with_pytorch(self, recipe: Recipe) -> str | Exclusion:
        usual = sys.executable, shutil.which(_PYTHON)
        pythons = [self.python] if self.python else list(filter(None, usual))
        wanted = "rocm" if recipe.expectation.vendor == AMD.vendor else "cuda"
        builds = _BUILDS if "--device=cpu" in recipe.process.argv else (wanted,)
        if found := next((each for each in pythons if self._build(each) in builds), None):
            return found
        install = [pythons[0], "-m", "pip", "install", *_PYTORCH]
        on_arm = platform.machine() == "aarch64"
        install += _ROCM_WHEELS if wanted == "rocm" else _ARM_WHEELS if on_arm else ()
        lack = "PyTorch, which is not installed"
        if has := self._build(pythons[0]):
            install.append("--force-reinstall")
            lack = f"PyTorch for {_BUILDS[wanted]}, "
            lack += f"and the one that is installed is for {_BUILDS[has]}"
        self.install = shlex.join(install)
        return _missing(recipe, lack)

    def _build(self, python: str) -> str | None:
        """Returns a key of `_BUILDS` for an interpreter's PyTorch, or None if it has none."""
        if python not in self._builds:
            # As when it runs a script, Python must not import from the current folder.
            probe = f"import sys; sys.path = [each for each in sys.path if each]; {_PROBE}"
            words = read_host.answer_of(python, "-c", probe, seconds=_IMPORT_SECONDS)
            builds = (each for each in _BUILDS if f"NVCRE_TORCH {each}" in words)
            self._builds[python] = next(builds, None)
        return self._builds[python]


def runs_own_program(recipe: Recipe) -> bool:
    """Returns whether the category starts one of the scripts that come with nvcre."""
    return any(word.startswith(f"{SCRIPTS}/") for word in recipe.process.argv[:2])


def _missing(recipe: Recipe, lack: str) -> Exclusion:
    message = f"{recipe.category.partition('/')[2]} needs {lack}"
    return Exclusion(reason=ExclusionReason.PROGRAM_MISSING, message=message)


def _imports_torch(files: Sequence[Path]) -> bool:
    scripts = (ast.parse(path.read_text()) for path in files if path.suffix == ".py")
    imports = (each for script in scripts for each in script.body if isinstance(each, ast.Import))
    return any(name.name.partition(".")[0] == "torch" for each in imports for name in each.names)


@dataclass(frozen=True)
class Ran:
    result: Result
    log: str
    """The end of what a pod's log would hold."""
    raw: bytes
    """The program's output, as it came."""


def run(recipe: Recipe, program: str, should_stop: Callable[[], bool]) -> Ran:
    """Runs a category once and judges it. `should_stop` is asked several times a second."""
    try:
        return _run(recipe, program, should_stop)
    except OSError as error:
        message = f"The test could not be started: {error}"
        remedy = "Check that bash is installed, and that TMPDIR is a folder that you can write."
        why = {"reason": GroupReason.NO_RESULT, "message": message, "remedy": remedy}
        return Ran(Result(verdict=Outcome.NO_RESULT, **why), "", b"")


def _run(recipe: Recipe, program: str, should_stop: Callable[[], bool]) -> Ran:
    log, raw, deadline = io.StringIO(), bytearray(), monotonic() + recipe.timeout_seconds

    def keep(chunk: bytes) -> None:
        raw.extend(chunk[: _RAW_BYTES - len(raw)])

    def is_over() -> bool:
        return should_stop() or monotonic() > deadline

    expected = recipe.expectation.model_copy(update={"nodes": 1})
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix=_PREFIX)))
        scripts, pipe = _stage(recipe, folder)
        places = {SCRIPTS: str(scripts)} | {
            path: mount.host_path or stack.enter_context(_empty_folder())
            for path, mount in recipe.mounts.items()
        }
        argv = [_placed(word, places) for word in (program, *recipe.process.argv[1:])]
        env = _environment() | {k: _placed(v, places) for k, v in recipe.process.env.items()}
        reader = os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb")
        stream = stack.enter_context(reader)
        with pipe.open("wb") as writer:
            command = ["bash", str(scripts / "run.sh"), *argv]
            stack.enter_context(started(command, stdout=writer, env=env))
        result = follow(stream, expected, log, is_over, keep=keep)
    ran = Ran(group_result([result], expected), log.getvalue()[-_LOG_CHARACTERS:], bytes(raw))
    if result.reason == "Interrupted" and monotonic() > deadline:
        return replace(ran, result=_timed_out(recipe))
    return ran


def _stage(recipe: Recipe, folder: Path) -> tuple[Path, Path]:
    """Lays out a pod's /nvcre in a folder. Returns its folder of scripts, and its pipe."""
    scripts, pipe = folder / "scripts", folder / "run" / "pipe"
    scripts.mkdir()
    for name, text in files_of(recipe).items():
        (scripts / name).write_text(text)
        (scripts / name).chmod(0o700)
    pipe.parent.mkdir()
    os.mkfifo(pipe)
    return scripts, pipe


def _empty_folder() -> TemporaryDirectory[str]:
    """Returns the folder for an emptyDir. It is on a disk, as /tmp is often in memory."""
    return TemporaryDirectory(prefix=_PREFIX, dir=os.environ.get("TMPDIR") or "/var/tmp")


def _environment() -> dict[str, str]:
    # Every GPU is allowed by now, but a variable could number them unlike the inventory.
    env = {name: value for name, value in os.environ.items() if name not in AMD.variables}
    # The scripts need bash and a python3, and a daemon may start nvcre with no PATH at all.
    folders = env.get("PATH"), str(Path(sys.executable).parent), os.defpath
    return env | {"PATH": os.pathsep.join(filter(None, folders))}


def _placed(word: str, places: Mapping[str, str]) -> str:
    """Returns an argument, with a path in the pod changed to the same place on this machine."""
    flag, equals, path = word.partition("=") if word.startswith("-") else ("", "", word)
    for inside in sorted(places, key=len, reverse=True):
        if path == inside or path.startswith(f"{inside}/"):
            return f"{flag}{equals}{places[inside]}{path.removeprefix(inside)}"
    return word


def _timed_out(recipe: Recipe) -> Result:
    return Result(
        verdict=Outcome.FAILED,
        reason=GroupReason.JOB_TIMED_OUT,
        message=f"The test was still running after {format_duration(recipe.timeout_seconds)}",
        fault=Fault.TOOL,
        remedy="Look for a hung GPU in the kernel log.",
    )
