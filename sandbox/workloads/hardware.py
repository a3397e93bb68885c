"""What nvcre's own inventory and burn-in print."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations

from sandbox.names import Fault
from sandbox.real.stand_ins.nvidia_smi import Gpus
from sandbox.workloads import amd, kernel
from sandbox.workloads.job import SLOW_GPU, Host, Job, Output

_WINDOWS = 12


def inventory(job: Job) -> Output:
    if job.host_with(Fault.HANG):  # The program gives up on nvidia-smi by itself.
        return Output(["NVCRE_INVENTORY", "NVCRE_HUNG `nvidia-smi -q -x` gave no answer in 90 s"])
    return Output(list(_inventory(job.hosts[job.rank])))


def burn_in(job: Job) -> Output:
    host, seconds = job.hosts[job.rank], float(job.option("--seconds"))
    plan = _record(test="plan", gpus=(asked := int(job.option("--gpus"))), seconds=seconds)
    if job.host_with(Fault.HANG):  # The judge ends the test after this inventory.
        return Output([plan, *inventory(job).lines], 1)
    if asked > host.gpus:
        error = "RuntimeError: CUDA error: invalid device ordinal"
        return Output([plan, *_inventory(host), _record(gpu=None, test="error", error=error)], 1)
    during, after = _inventory(host, round(0.75 * seconds), True), _inventory(host, round(seconds))
    return Output([plan, *_inventory(host), *during, *_load(job, host, asked, seconds), *after])


def _gpus(host: Host) -> Gpus:
    ecc = [host.gpus - 1] * host.has(Fault.ECC)
    return Gpus(host.product, host.gpus, host.machine, ecc, host.parts_with(Fault.NVLINK_DOWN))


def _inventory(host: Host, seconds: int = 0, busy: bool = False) -> Iterator[str]:
    gpus = replace(_gpus(host), busy=busy)
    yield "NVCRE_INVENTORY"
    if host.vendor == "amd":
        yield from amd.inventory(gpus)
    else:
        yield from (*gpus.query(), *gpus.links(False), *gpus.links(True))
    files = {
        "board_id": "MT_0000000838",
        "fw_ver": "28.41.1000",
        "hca_type": host.card,
        "ports/1/state": "4: ACTIVE",
        "ports/1/phys_state": "5: LinkUp",
        "ports/1/rate": f"{host.nic_gbps} Gb/sec (4X NDR)",
        "ports/1/link_layer": "Ethernet",
    }
    down = {"ports/1/state": "1: DOWN", "ports/1/phys_state": "2: Polling"}
    for index in range(host.nics):
        own = files | down if index in host.parts_with(Fault.DEAD_NIC) else files
        yield from (f"mlx5_{index}/{path}:{value}" for path, value in own.items() if value)
    yield from kernel.of_inventory(host, seconds)


def _load(job: Job, host: Host, count: int, seconds: float) -> Iterator[str]:
    gpus = _gpus(host)
    model = gpus.model
    slow, corrupt = host.parts_with(Fault.SLOW_GPU), host.parts_with(Fault.CORRUPT_GPU)
    stalling = host.parts_with(Fault.STALLING_GPU)
    has_fp8 = not re.search(r"\b(A\d+G?|T4)\b", host.product)

    def about(speed: float) -> float:
        return speed * job.pace * job.chance.gauss(1, 0.005)

    for gpu in range(count):
        link = 63.0 if model.pcie == 5 else 31.5
        yield _record(gpu=gpu, test="host", speed=about(model.host_gbs), wrong=0, link=link)
    for gpu, peer in permutations(range(count), 2):
        up = model.links - bool(host.parts_with(Fault.NVLINK_DOWN) & {gpu, peer})
        # AMD's GPUs form a mesh, in which each pair has one link.
        up = 1 if host.vendor == "amd" else up
        speed = 0.82 * up * model.link_gbs if model.links else 0.8 * model.host_gbs
        yield _record(gpu=gpu, test="peer", peer=peer, speed=about(speed), wrong=0)
    for gpu in range(count):
        card = {"name": host.product, "uuid": gpus.identity(gpu)[0], "sms": 132}
        card |= {"uuid": amd.uuid_of(gpus, gpu), "sms": 304} if host.vendor == "amd" else {}
        yield _record(gpu=gpu, test="start", device="cuda", torch="2.10.0a0", **card)
        yield _record(gpu=gpu, test="digest", digest="5d41402abc4b", fp8=has_fp8, refusal="")
        tflops = model.tflops * job.chance.gauss(1, 0.005) * (SLOW_GPU if gpu in slow else 1)
        for window in range(_WINDOWS):
            wrong = 3 * (gpu in corrupt and window == 7)
            now = tflops / 3 if gpu in stalling and window // (_WINDOWS // 3) == 1 else tflops
            yield _record(gpu=gpu, test="gemm", speed=about(now) if window else None, wrong=wrong)
            if has_fp8:
                speed_in_fp8 = about(1.8 * now) if window else None
                yield _record(gpu=gpu, test="fp8", speed=speed_in_fp8, wrong=0)
            yield _record(gpu=gpu, test="memory", wrong=0, speed=about(model.memory_gbs))
        size = model.mebibytes * 900_000
        yield _record(gpu=gpu, test="end", seconds=seconds + 1, bytes=size, windows=_WINDOWS)


def _record(**fields: object) -> str:
    return f"NVCRE_BURN {json.dumps(fields)}"
