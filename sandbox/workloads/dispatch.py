"""Chooses the stand-in by the command line."""

from collections.abc import Mapping
from functools import cache
from pathlib import PurePosixPath

from nvcre.api import names
from nvcre.api.result import Expectation
from nvcre.catalog.load import load_catalog
from sandbox.names import Fault
from sandbox.workloads import dcgm, nccl, training
from sandbox.workloads.job import Job, Output


def pass_line_of(labels: Mapping[str, str], expectation: Expectation) -> str | None:
    """Only a site's own test is passed unseen. A built-in one needs a stand-in, or it fails."""
    category = f"{labels.get(names.DOMAIN)}/{labels.get(names.VARIANT)}"
    return expectation.pass_line and (None if category in _built_in() else expectation.pass_line)


@cache
def _built_in() -> set[str]:
    return set(load_catalog().categories)


def run(job: Job, pass_line: str | None = None) -> Output:
    """Any other command is taken to be a site's own test, and prints `pass_line`."""
    programs = {PurePosixPath(argument).name for argument in job.argv}
    try:
        if any(nccl.BINARY.fullmatch(program) for program in programs):
            return nccl.run(job)
        if "dcgmi" in programs:
            return dcgm.run(job)
        if "pretrain_gpt.py" in programs:
            return training.run(job)
    except (ValueError, ArithmeticError, LookupError) as error:
        return Output([f"invalid argument: {error}"], 2)
    lines = [f"simulated, not run: {' '.join(job.argv)!r}"]
    if job.crashed:
        return Output([*lines, "Segmentation fault (core dumped)"], 139)
    if job.host_with(Fault.HANG):
        return Output(lines, None)
    return Output([*lines, pass_line] if pass_line else lines)
