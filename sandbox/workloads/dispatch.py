"""Chooses the stand-in by the command line."""

import re
from pathlib import PurePosixPath

from sandbox.names import OUTPUT, Fault
from sandbox.workloads import amd, dcgm, disk, hardware, kernel, nccl, rails, training
from sandbox.workloads.job import SLOW_GPU, Job, Output

_METRIC = re.compile(r"(NVCRE_METRIC \w+=)([0-9.]+)(?: gpu=(\d+))?")


def run(job: Job) -> Output:
    programs = {PurePosixPath(argument).name for argument in job.argv}
    try:
        if any(nccl.BINARY.fullmatch(program) for program in programs):
            return kernel.after(job, nccl.run(job))
        if "dcgmi" in programs:
            return kernel.after(job, dcgm.run(job), traffic=False)
        if "rvs" in programs:
            return kernel.after(job, amd.rvs(job), traffic=False)
        if "pretrain_gpt.py" in programs:
            return kernel.after(job, training.run(job))
        if job.crashed:
            return Output(["Segmentation fault (core dumped)"], 139)
        if "inventory.py" in programs and not job.hosts[job.rank].gpus:
            return Output(["NVCRE_INVENTORY", "nvidia-smi: command not found (No such file)"])
        if "inventory.py" in programs:
            return hardware.inventory(job)
        if "disk.py" in programs:
            return disk.run(job)
        if "burn_in.py" in programs:
            return hardware.burn_in(job)
        if job.host_with(Fault.HANG):
            return Output([], None)
        if "rails.py" in programs:
            return kernel.after(job, rails.run(job))
        return _as_told(job)
    except (ValueError, ArithmeticError, LookupError) as error:
        return Output([f"invalid argument: {error}"], 2)


def _as_told(job: Job) -> Output:
    """No command is really run, so one passes only where its owner says what it would print."""
    told = (word.removeprefix(f"{OUTPUT}=") for word in job.argv if word.startswith(f"{OUTPUT}="))
    if (text := job.env.get(OUTPUT, next(told, None))) is None:
        return Output([f"command not found: the sandbox has no stand-in for it; set {OUTPUT}"], 127)
    slow = job.hosts[job.rank].parts_with(Fault.SLOW_GPU)

    def scaled(line: re.Match[str]) -> str:
        share = job.speed * (SLOW_GPU if line[3] and int(line[3]) in slow else 1)
        return f"{line[1]}{float(line[2]) * share:.4g}{f' gpu={line[3]}' if line[3] else ''}"

    return Output(_METRIC.sub(scaled, text).splitlines())
