"""What nvcre's reading of the kernel log and the error counters prints."""

import json
import random
from collections.abc import Iterator
from dataclasses import replace

from sandbox.names import Fault
from sandbox.real.stand_ins.nvidia_smi import Gpus
from sandbox.workloads.job import Host, Job, Output

_Record = dict[str, object]
_XID = "Xid 48, An uncorrectable double bit error (DBE) has been detected on GPU in the framebuffer"
_RAS = "1 new uncorrectable hardware errors detected in umc block"


def of_inventory(host: Host, seconds: int = 0) -> list[str]:
    """The faults are old ones, which only the inventory reports."""
    records = list(_devices(host))
    for gpu in sorted(host.parts_with(Fault.XID)):
        rule, text = ("amdgpu-hardware", _RAS) if host.vendor == "amd" else ("xid-hardware", _XID)
        records.append(_event(rule, gpu, text))
    if host.has(Fault.APP_XID) and host.vendor == "nvidia":
        records += (_event("xid-application", 0, f"Xid {code}") for code in (13, 31))
    for gpu in sorted(host.parts_with(Fault.PCIE_ERRORS)):
        records.append({"kind": "pci", "id": _path(gpu, 0)[-2], "counters": {"aer_dev_fatal": 1}})
    if host.has(Fault.BAD_MEMORY):
        module = "CPU_SrcID#1_MC#0_Chan#1_DIMM#0"
        records.append({"kind": "memory", "id": module, "counters": {"ue_count": 2, "ce_count": 9}})
    serial = f"S{random.Random(host.machine).getrandbits(32):08X}"
    machine = {"serial": serial, "vendor": "Sandbox", "model": f"{host.gpus}-GPU server"}
    return _lines(
        host, {"rank": None, "load": False, "seconds": seconds, "facts": machine}, records
    )


def after(job: Job, output: Output, *, traffic: bool = True) -> Output:
    """Returns a load's output, followed by what changed on its hosts."""
    if output.exit_code is None:
        return output
    is_launcher = any(argument.endswith("mpirun") for argument in job.argv)
    lines, crosses = list(output.lines), len(job.hosts) > 1 or "NCCL_P2P_DISABLE" in job.env
    for rank in range(len(job.hosts)) if is_launcher else [job.rank]:
        host = job.hosts[rank]
        flapping = host.parts_with(Fault.FLAPPING_NIC) if traffic and crosses else set()
        records = list(_devices(host)) if flapping else []
        for index in flapping & set(range(host.nics)):
            records[host.gpus + index]["rises"] = {"link_downed": 2}
        header: _Record = {
            "rank": rank if is_launcher else None,
            "load": True,
            "seconds": 30,
            "facts": {},
        }
        lines += _lines(host, header, records)
    return replace(output, lines=lines)


def _path(index: int, branch: int) -> list[str]:
    """Each GPU shares a PCIe switch with a NIC, which is on branch 1."""
    domain, bus = f"{index // 13:04x}", Gpus.bus(index % 13)
    above = [f"{domain}:{bus - 3:02x}:01.0", f"{domain}:{bus - 2:02x}:00.0"]
    return [*above, f"{domain}:{bus - 1:02x}:0{branch}.0", f"{domain}:{bus + branch:02x}:00.0"]


def _devices(host: Host) -> Iterator[_Record]:
    for index in range(host.gpus):
        yield {"kind": "gpu", "id": _path(index, 0)[-1][:-2], "path": _path(index, 0)}
    for index in range(host.nics):
        chance, path = random.Random(f"{host.machine}/nic/{index}"), _path(index, 1)
        facts = {"busId": path[-1], "guid": f"a088c20300{chance.getrandbits(24):06x}"}
        yield {
            "kind": "nic",
            "id": f"mlx5_{index}:1",
            "serial": f"MT2330T{chance.getrandbits(20):05X}",
            "also": [f"rdmap{index}s0"] if host.efa else [],
            "counters": {"link_downed": 0, "symbol_error": 0},
            "facts": facts | {"pcieGBps": "126" if host.nic_gbps > 400 else "63"},
            "path": path,
        }


def _event(rule: str, gpu: int, text: str) -> _Record:
    about = {"rule": rule, "device": _path(gpu, 0)[-1][:-2], "text": text, "count": 1}
    return {"kind": "event", **about, "age": 3600, "during": False}


def _lines(host: Host, header: dict[str, object], records: list[_Record]) -> list[str]:
    first = {"kind": "host", "id": host.name, **header, "unread": [], "lines": len(records)}
    return [f"NVCRE_KERNEL {json.dumps(record)}" for record in (first, *records)]
