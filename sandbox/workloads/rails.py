"""What nvcre's own test of each rail prints. Both nodes of a pair print the same."""

import json
import random
from collections.abc import Collection, Mapping
from dataclasses import replace

from nvcre.judge import schedule
from sandbox.names import Fault
from sandbox.real.stand_ins.nvidia_smi import model_of
from sandbox.workloads import fabric, kernel
from sandbox.workloads.job import SLOW_NIC, Host, Job, Output

_EFFICIENCY, _SOCKETS, _WITHOUT_GPU_DIRECT = 0.96, 32.0, 0.35
_BOTH_WAYS, _CONGESTED = 0.93, 0.5
"""The shares of its speed that a rail keeps under full load, and behind congested uplinks."""
_MICROSECONDS, _FURTHER_HOPS = 14.0, 2.5
_LOADED_AT = 1_800_000_000.0
"""Simulated pairs take no time, so all of them load the fabric at the same moment."""


def of_pod(job: Job, partners: Mapping[int, Host], lost: Collection[int], seed: float) -> Output:
    """Returns what the pod on the job's one host prints, given its partners that came, by rank."""
    rank, (own,) = int(job.option("--rank")), job.hosts
    if job.crashed:
        return Output(["Segmentation fault (core dumped)"], 139)
    if own.has(Fault.HANG):
        return Output([], None)
    lines, hosts = [], {**partners, rank: own}
    for turn in schedule.read(job.option("--pairs"), rank):
        if not hosts.keys() >= set(turn.ranks):
            lines.append(_record(test="plan", pairing=turn.pairing, lost="absent"))
            continue
        chance = random.Random(f"{seed}/{turn}")
        pair = replace(job, hosts=[hosts[each] for each in turn.ranks], chance=chance)
        if pair.crashed or any(each in lost for each in turn.ranks):
            lines.append(_record(test="plan", pairing=turn.pairing, lost="gone"))
        elif pair.host_with(Fault.HANG):
            lines.append(_record(test="plan", pairing=turn.pairing, lost="silent"))
        else:
            lines += run(pair, turn.pairing).lines
    return kernel.after(replace(job, hosts=[own, *partners.values()], rank=0), Output(lines))


def run(job: Job, pairing: int = 0) -> Output:
    if len(job.hosts) != 2:
        return Output([f"invalid argument: a rail has two ends, and {len(job.hosts)} started"], 1)
    rails, on_cpu = max(map(_rails, job.hosts)), job.option("--device") == "cpu"
    about = {"device": "cpu" if on_cpu else "cuda", "gpu": job.hosts[0].product}
    lines = [_record(test="plan", pairing=pairing, rails=rails, torch="2.10.0a0", load=10, **about)]
    for rail in range(rails):
        ends = [_port(host, rail) for host in job.hosts]
        if all(end["state"] == "up" for end in ends):
            ends = [end | _received(job, h, rail) for end, h in zip(ends, job.hosts, strict=True)]
        lines.append(_record(test="rail", pairing=pairing, rail=rail, ends=ends))
    return Output(lines)


def _bundle(host: Host) -> int:
    """EFA's adapters count as one rail for each GPU."""
    return max(1, host.nics // host.gpus) if host.efa else 1


def _rails(host: Host) -> int:
    return host.nics // _bundle(host) if host.rdma else 1


def _port(host: Host, rail: int) -> dict[str, object]:
    if rail >= _rails(host):
        return {"state": "gone"}
    ports, is_dead = _bundle(host), rail in host.parts_with(Fault.DEAD_NIC)
    names = "+".join(f"rdmap{rail * ports + each}s0" for each in range(ports))
    return {
        "id": (names if host.efa else f"mlx5_{rail}:1") if host.rdma else "eth0",
        "state": "down" if is_dead else "up",
        "gbps": host.nic_gbps * ports if host.rdma and not is_dead else 0,
        "ports": ports,
        "card": host.card if host.rdma else "",
    }


def _received(job: Job, host: Host, rail: int) -> dict[str, object]:
    speed = _EFFICIENCY * min(each.nic_gbps * _bundle(each) for each in job.hosts)
    if (model := model_of(host.product)).pcie == 4:
        speed = min(speed, 8 * model.host_gbs)
    if fabric.crosses_sockets(job):
        speed = _SOCKETS
    elif job.host_with(Fault.NO_GPUDIRECT):
        speed *= _WITHOUT_GPU_DIRECT
    speed *= job.speed * (SLOW_NIC if rail in job.slow_rails else 1)
    wrong = 3 * bool(job.host_with(Fault.CORRUPT))
    crosses = len({each.switch for each in job.hosts}) > 1
    is_congested = crosses and any(rail in each.parts_with(Fault.CONGESTED) for each in job.hosts)
    return {
        "speed": speed,
        "loaded": speed * _BOTH_WAYS * (_CONGESTED if is_congested else 1),
        "loadedAt": _LOADED_AT,
        "latency": (_MICROSECONDS + _FURTHER_HOPS * crosses) * job.chance.gauss(1, 0.02),
        "stall": 0.002,
        "wrong": wrong,
        "nccl": fabric.debug_lines(job, host),
    }


def _record(**fields: object) -> str:
    return f"NVCRE_RAIL {json.dumps(fields)}"
