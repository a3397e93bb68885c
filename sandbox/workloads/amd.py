"""What amd-smi, rccl-tests and RVS print, in the formats of ROCm 7."""

import json
import re
from collections.abc import Iterator

from nvcre.api.base import Object
from sandbox.names import Fault
from sandbox.real.stand_ins.nvidia_smi import Gpus
from sandbox.workloads.job import SLOW_GPU, Host, Job, Output

_COPIES = {"hbm": "BABEL", "pcie_h2d_bandwidth": "PEBB", "xgmi_d2d_bandwidth": "PBQT"}
_GEMM = {"compute-bf16-trig": "GST"}
_ACTIONS = {
    "2": {"pcie_capability": "PEQT"} | _COPIES,
    "3": _COPIES | _GEMM,
    "4": _COPIES | _GEMM | {"memtest": "MEM", "power-stress": "IET"},
}
_TARGET = 552_000
_BANNER = [
    "RCCL version : 2.27.7-HEAD:bf3ebf5",
    "HIP version  : 7.1.52802-26aae437f6",
    "ROCm version : 7.1.1.0-38-26aae437f6",
]
_ADVICE = 'NCCL WARN Missing "iommu=pt" from kernel command line'


def uuid_of(gpus: Gpus, index: int) -> str:
    return gpus.identity(index)[0].removeprefix("GPU-")


def address_of(index: int) -> str:
    return f"{index // 13:04x}:{Gpus.bus(index % 13):02x}:00.0"


def answers(gpus: Gpus) -> dict[str, list[Object]]:
    """Returns what each of amd-smi's commands says of each GPU."""
    commands = {"list": _listed, "static": _static, "metric": _metric, "xgmi": _xgmi}
    return {
        name: [{"gpu": index} | of(gpus, index) for index in range(gpus.count)]
        for name, of in commands.items()
    }


def printed(command: str, answer: list[Object], rocm: int = 7) -> str:
    """Returns a command's JSON. ROCm 7 wraps most of the lists that ROCm 6 prints bare."""
    key = "link_status" if command == "xgmi" else "gpu_data"
    return json.dumps(answer if rocm == 6 or command == "list" else {key: answer}, indent=4)


def inventory(gpus: Gpus) -> Iterator[str]:
    for command, answer in answers(gpus).items():
        yield from printed(command, answer).splitlines()


def _amount(value: float, unit: str) -> Object:
    return {"value": value, "unit": unit}


def _listed(gpus: Gpus, index: int) -> Object:
    return {"bdf": address_of(index), "uuid": uuid_of(gpus, index), "partition_id": 0}


def _static(gpus: Gpus, index: int) -> Object:
    watts = _amount(gpus.model.watts, "W")
    return {
        "asic": {"market_name": gpus.product, "vendor_id": "0x1002", "oam_id": index},
        "bus": {
            "bdf": address_of(index),
            "max_pcie_width": 16,
            "max_pcie_speed": _amount(32, "GT/s"),
        },
        "ifwi": {"version": "00159017"},
        "limit": {"ppt0": {"max_power_limit": watts, "socket_power_limit": watts}},
        "driver": {"name": "amdgpu", "version": "6.16.6"},
        "board": {"product_serial": gpus.identity(index)[1]},
    }


def _metric(gpus: Gpus, index: int) -> Object:
    memory = gpus.model.mebibytes
    return {
        "power": {"socket_power": _amount(gpus.model.watts - 4 if gpus.busy else 140, "W")},
        "clock": {"gfx_0": {"clk": _amount(1650 if gpus.busy else 132, "MHz")}},
        "temperature": {"edge": "N/A", "hotspot": _amount(78 if gpus.busy else 41, "C")},
        "pcie": {"width": 16, "speed": _amount(32, "GT/s"), "replay_count": 0},
        "ecc": {
            "total_correctable_count": 0,
            "total_uncorrectable_count": 2 * (index in gpus.with_ecc_errors),
            "total_deferred_count": 0,
        },
        "xgmi_err": "N/A",
        "mem_usage": {
            "total_vram": _amount(memory, "MB"),
            "used_vram": _amount(memory * 9 // 10 if gpus.busy else 283, "MB"),
        },
        "throttle": {"prochot_accumulated": 0, "socket_thermal_accumulated": 0},
    }


def _xgmi(gpus: Gpus, index: int) -> Object:
    third = "D" if index in gpus.with_a_link_down else "U"
    return {"bdf": address_of(index), "link_status": [*"UUU", third, *"UUUX"]}


def as_rccl(lines: list[str]) -> list[str]:
    """Returns the start of an nccl-tests log as rccl-tests prints it, which names no GPU."""
    found = []
    for line in lines:
        if line.startswith("# nccl-tests version"):
            found.append("rccl-tests: Version develop:a52452e")
        elif "cudaDriverVersion" in line:
            found.append(line.partition("NCCL INFO")[0] + _ADVICE)
        elif "NCCL version" in line:
            found += _BANNER
        else:
            # The script that names each host's GPU asks nvidia-smi, so it names none either.
            found.append(re.sub(r"AMD Instinct \w+", "", line).replace("P2P/CUMEM", "P2P/IPC"))
    return found


def rvs(job: Job) -> Output:
    """RVS exits with 0 whatever it finds."""
    host = job.hosts[job.rank]
    if job.crashed:
        return Output(["Segmentation fault (core dumped)"], 139)
    if host.has(Fault.HANG):
        return Output([], None)
    lines: list[str] = []
    rows = []
    for action, module in _ACTIONS[job.option("-r")].items():
        said = [f"Action name :{action}", *_said(action, module, host, job.pace)]
        lines += (f"[RESULT] [4711.000000] {line}" for line in said)
        result = "\x1b[31mFAIL" if any("FALSE" in line for line in said) else "\x1b[32mPASS"
        rows.append(f"| {action:32} | {module:14} | {result:19}\x1b[0m  |")
    return Output([*lines, *_overview(host), *rows, f"+{'-' * 69}+"])


def _id(index: int) -> int:
    return 42583 - 4099 * index


def _said(action: str, module: str, host: Host, pace: float) -> Iterator[str]:
    for index in range(host.gpus):
        gpu = f"[{action}] [GPU:: {_id(index):5}]"
        if module == "GST":
            share = SLOW_GPU if index in host.parts_with(Fault.SLOW_GPU) else 1
            speed = round((640_000 + 373 * index) * share * pace)
            met = "TRUE" if speed >= _TARGET else "FALSE"
            yield f"{gpu} GFLOPS {speed} Target GFLOPS: {_TARGET} met: {met}"
        elif module == "IET":
            yield f"{gpu} pass: TRUE"
    if module == "MEM" and host.parts_with(Fault.CORRUPT_GPU):
        yield f"[{action}] mem Number of errors :3"


def _overview(host: Host) -> Iterator[str]:
    def row(*cells: object) -> str:
        return "| " + " | ".join(f"{cell!s:32}" for cell in cells) + " |"

    double = f"+{'=' * 69}+"
    yield from (double, f"|{'ROCm Validation Suite (RVS) Summary':^69}|", double)
    yield from (row("RVS version", "1.3.0"), row("ROCm version", "7.1.1-38"))
    yield from (row("amdgpu version", "6.16.6"), row("GPUs", host.gpus))
    # HIP's order is not that of the PCI addresses.
    order = list(enumerate(reversed(range(host.gpus))))
    for pair in (order[at : at + 2] for at in range(0, host.gpus, 2)):
        yield f"+{'-' * 69}+"
        yield row(*(f"{host.product} - {_id(index)}" for _, index in pair))
        yield row(*(f"{at} - {at + 2} - {address_of(index)}" for at, index in pair))
    yield from (double, f"| {'Action Name':32} | {'Module':14} | {'Result':14}  |", double)
