"""Megatron-LM under torchrun. The first pod logs the start and the saves, the last the steps."""

from datetime import UTC, datetime, timedelta

from sandbox.names import Fault
from sandbox.workloads import fabric
from sandbox.workloads.job import Job, Output

_STEP_SECONDS = 1.2
_TFLOPS = 600


def run(job: Job) -> Output:
    steps = int(job.option("--train-iters", default="50"))
    interval = int(job.option("--save-interval", default=str(steps)))
    folder = job.option("--save")
    resumed = job.checkpoint if folder else 0
    troubled = job.host_with(Fault.CRASH, Fault.CRASH_ONCE, Fault.HANG, Fault.CORRUPT)
    last = (resumed + steps) // 2 if troubled else steps
    if job.host_with(Fault.CRASH_ONCE):
        # This fault exists to show a restart, so a save comes first however rare saves are.
        interval = min(interval, max(1, last))
    due = range(resumed + 1, last + 1) if folder else ()
    saves = [step for step in due if step % interval == 0 or step == steps]

    lines = _start(job, folder, resumed) + _steps(job, range(resumed + 1, last + 1), steps, saves)
    saved = max(saves, default=resumed)
    if troubled is None:
        return Output([*lines, "[after training is done]"], 0, saved)
    if troubled.fault == Fault.HANG:
        return Output(lines, None, saved)
    if troubled is not job.hosts[job.rank]:
        error = "torch.distributed.DistBackendError: NCCL error: remote process exited"
    elif troubled.fault == Fault.CORRUPT:
        error = "RuntimeError: found NaN in local forward loss calculation"
    else:
        error = "torch.AcceleratorError: CUDA error: unspecified launch failure"
    return Output([*lines, "Traceback (most recent call last):", error], 1, saved)


def _start(job: Job, folder: str, resumed: int) -> list[str]:
    lines = fabric.debug_lines(job, job.hosts[job.rank])
    if job.rank:
        return lines
    world = sum(host.gpus for host in job.hosts)
    tensor = int(job.option("--tensor-model-parallel-size", default="1"))
    sizes = (
        f"using world size: {world}, data-parallel size: {world // tensor},"
        f" context-parallel size: 1, hierarchical context-parallel sizes: None,"
        f" tensor-model-parallel size: {tensor}, pipeline-model-parallel size: 1"
    )
    loaded = f"  successfully loaded checkpoint from {folder} at iteration {resumed}"
    return [sizes, *lines, *([loaded] if resumed else [])]


def _steps(job: Job, run: range, steps: int, saves: list[int]) -> list[str]:
    speed = job.speed * (0.2 if fabric.crosses_sockets(job) else 1)
    every = int(job.option("--log-interval", default="100"))
    batch = sum(host.gpus for host in job.hosts)
    folder = job.option("--save")
    now = datetime.now(UTC)
    lines = []
    for step in sorted({*saves, *range(every, run.stop, every)} & {*run}):
        # The run is dated back, so that its clock agrees with its step times.
        moment = now - timedelta(seconds=(run.stop - step) * _STEP_SECONDS / speed)
        stamp = f"[{moment:%Y-%m-%d %H:%M:%S.%f}]"
        pace = speed * job.chance.gauss(1, 0.002)
        if step % every == 0 and job.rank == len(job.hosts) - 1:
            lines.append(
                f" {stamp} iteration {step:8}/{steps:8} | consumed samples: {step * batch:12}"
                f" | elapsed time per iteration (ms): {_STEP_SECONDS * 1000 / pace:.1f}"
                f" | throughput per GPU (TFLOP/s/GPU): {_TFLOPS * pace:.1f}"
                f" | learning rate: 6.000000E-04 | global batch size: {batch:5}"
                f" | lm loss: {4 + 800 / (100 + step):.6E} | loss scale: 1.0 | grad norm: 1.250"
                " | number of skipped iterations:   0 | number of nan iterations:   0 |"
            )
        if step in saves and job.rank == 0:
            where = f"iteration {step:7} to {folder}"
            lines += [
                f"{stamp} saving checkpoint at {where} in torch_dist format",
                f"  {stamp} scheduled an async checkpoint save at {where}",
                f"  {stamp} successfully saved checkpoint from {where}",
            ]
    return lines
