"""Finds each GPU's facts, faults and warnings in an inventory."""

import re
from collections.abc import Iterator
from functools import partial

from nvcre.api.parts import Reading, is_short
from nvcre.api.reasons import POWER_LIMITED
from nvcre.api.result import Expectation, Unread
from nvcre.checks.inventory import amd_smi
from nvcre.checks.inventory.amd_smi import Values
from nvcre.checks.inventory.snapshots import Snapshot
from nvcre.judge import hardware
from nvcre.judge.kernel_log import ADDRESS, pci_address
from nvcre.judge.path import on_card
from nvcre.judge.peers import less_than, short_links, usual_fact

_UNKNOWN = ("", "N/A", "[N/A]", "Not Supported", "Insufficient Permissions")
_LOST = ("GPU is lost", "Unknown Error", "GPU requires reset")
_LINK = "pci/pci_gpu_link_info"
_EVENT = "clocks_event_reasons/clocks_event_reason_"
_EVENT_TIME = "clocks_event_reasons_counters/clocks_event_reasons_counters_"
_FACTS = {
    "product": "product_name",
    "busId": "id",
    "vbios": "vbios_version",
    "driver": "driver_version",
    "gsp": "gsp_firmware_version",
    "memory": "fb_memory_usage/total",
    "ecc": "ecc_mode/current_ecc",
    "fabric": "fabric/state",
    "clique": "fabric/cliqueId",
}
_UNDER_LOAD = {
    "temperatureC": ["temperature/gpu_temp"],
    "clockMHz": ["clocks/sm_clock"],
    "powerW": [
        *(f"gpu_power_readings/{kind}power_draw" for kind in ("average_", "", "instant_")),
        "power_readings/power_draw",
    ],
}
_MANY = {
    "remapped_rows/remapped_row_(corr|unc)": (10, "remapped rows, which can slow its memory"),
    "ecc_errors/aggregate/sram_correctable": (10_000, "corrected SRAM errors in its life"),
}
"""The counts above which a GPU gets a warning."""
_YES_IS_A_FAULT = {
    "remapped_rows/remapped_row_failure": "a row of its memory could not be remapped; replace it",
    "ecc_errors/unrepairable_memory": "its memory cannot be repaired; replace it",
    "ecc_errors/aggregate/sram_threshold_exceeded": "its SRAM errors are past NVIDIA's limit",
    "remapped_rows/remapped_row_pending": "a row of its memory waits to be remapped; reset it",
    "retired_pages/pending_retirement": "a page of its memory waits to be retired; reset it",
    "ecc_errors/channel_repair_pending": "a memory channel waits for repair; reset it",
    "ecc_errors/tpc_repair_pending": "a processing cluster waits for repair; reset it",
    "gpu_reset_status/reset_required": "the driver asks for a reset",
}
_SLOWDOWNS = {
    "hw_power_brake_slowdown": ("hw_power_brake", "the power brake"),
    "hw_thermal_slowdown": ("hw_therm_slowdown", "a hardware thermal slowdown"),
    "hw_slowdown": ("hw_slowdown", "a hardware slowdown"),
}
_NVLINK_FATAL = (
    *("Replay Errors", "Recovery Errors", "Link recovery failed events", "Symbol Errors"),
    *("Malformed packet Errors", "Buffer overrun Errors", "Local link integrity Errors"),
    *("Rx Errors", "Rx remote Errors", "Rx General Errors", "Effective Errors"),
)
_NVLINK_CORRECTED = ("CRC Errors", "Link recovery successful events")
_EVIDENCE = {
    "the PCIe link": [
        f"{_LINK}/link_widths/current_link_width",
        f"{_LINK}/pcie_gen/current_link_gen",
    ],
    "ECC errors": ["ecc_mode/current_ecc", r"ecc_errors/volatile/(\w*uncorrectable|double_bit).*"],
    "remapped rows": ["remapped_rows/remapped_row_failure|retired_pages/pending_retirement"],
    "throttling": [f"{_EVENT}hw_slowdown"],
    "the power limit": [r"\w+/(current_)?power_limit", r"\w+/default_power_limit"],
}
"""The further evidence about a GPU, each with patterns of the elements that it needs."""
_OF_SOME_MODELS = {
    "the NVLink fabric": ["fabric/state", "fabric/status"],
    "pending recovery": ["gpu_recovery_action"],
}
"""Evidence that is missing only if another GPU of the node has it."""
_OF_AMD = {
    "the GPUs' identity": ["uuid", "id", "product_name"],
    "the PCIe link": _EVIDENCE["the PCIe link"],
    "ECC errors": ["ecc_errors/volatile/uncorrectable"],
    "deferred ECC errors": [amd_smi.DEFERRED],
    "xGMI links": [amd_smi.LINKS],
    "throttling": [amd_smi.HOT],
    "the power limit": _EVIDENCE["the power limit"],
}
_VITAL = "the PCIe link", "ECC errors", "xGMI links"
"""A virtual machine may hide some of these from amd-smi, but then it does so for every GPU."""

_Faults = Iterator[tuple[str, str]]
"""Each is a reason and a message."""


def examine(now: Snapshot, expected: Expectation, before: Snapshot | None) -> list[Reading]:
    """Returns a reading of each GPU. A lifetime counter matters only if it rose since `before`."""
    readings = []
    earlier = {gpu["id"]: (i, gpu) for i, gpu in enumerate(before.gpus or ())} if before else {}
    for index, gpu in zip(now.indexes, now.gpus or (), strict=False):
        reading = _reading(index, gpu, now)
        faults = [
            *_memory(gpu),
            *_state(gpu, expected),
            *_fabric(gpu),
            *_below_model(gpu, expected),
        ]
        warnings = list(_warnings(gpu, len(now.gpus or ())))
        if pci_address(gpu["id"]) in now.corrupt:
            warnings.append("its infoROM is corrupt, so its record of errors may be wrong")
        if before and gpu["id"] and gpu["id"] in earlier:
            then, old = earlier[gpu["id"]]
            errors = now.link_errors[index] - before.link_errors[then]
            rises = {name: errors[name] for name in before.link_errors[then] if errors[name]}
            faults += _faults_under_load(old, gpu, rises)
            warnings += _warnings_under_load(old, gpu, rises)
        for fault in faults:
            reading = reading.failing(*fault)
        readings.append(reading.model_copy(update={"warnings": warnings}))
    for lost, message in now.lost.items():
        if lost is not None:
            facts = {"busId": address[0]} if (address := re.search(ADDRESS, message)) else {}
            readings.append(
                Reading(kind="gpu", index=lost, facts=facts).failing("GPULost", message)
            )
    readings = _with_xgmi_faults(readings, now)
    return sorted(_with_link_faults(readings, expected), key=lambda reading: reading.index)


def not_checked(now: Snapshot, expected: Expectation) -> Iterator[Unread]:
    """Yields the further evidence that the driver did not give for every GPU."""
    for what, patterns in (_OF_AMD if now.amd else _EVIDENCE | _OF_SOME_MODELS).items():
        given = _given(now, patterns)
        if not all(given) and (what not in _OF_SOME_MODELS or any(given)):
            yield Unread(what=what, why="nvidia-smi does not report it for every GPU")
    if without_nvlink_status(now, expected):
        yield Unread(what="NVLinks", why="the output of nvidia-smi nvlink -s is missing")


def unanswered(now: Snapshot) -> str | None:
    """Returns what amd-smi leaves unsaid, if that is too much for a pass.

    It answers `N/A` for a GPU that has hung, just as for a value that a machine does not have.
    """
    given = {what: _given(now, _OF_AMD[what]) for what in _VITAL}
    for at, index in enumerate(sorted(now.amd)):
        if not any(each[at] for each in given.values()):
            return f"amd-smi reports no PCIe link, ECC count or xGMI link of GPU {index}."
        if what := next((w for w, each in given.items() if any(each) and not each[at]), None):
            return f"amd-smi reports {what} of other GPUs, but not of GPU {index}."
    return None


def _given(now: Snapshot, patterns: list[str]) -> list[bool]:
    return [all(_has(gpu, pattern) for pattern in patterns) for gpu in now.gpus or ()]


def without_nvlink_status(now: Snapshot, expected: Expectation) -> list[int]:
    """Returns the GPUs that are built with NVLinks, and whose links are not listed."""
    return [
        index
        for index, gpu in enumerate(now.gpus or ())
        if "nvlinks" in hardware.ceilings(gpu.get("product_name", ""), expected)
        and index not in now.links
        and not is_split(gpu)
    ]


def reduced_links(now: Snapshot) -> Iterator[str]:
    """Yields a phrase for each way in which a PCIe link is less than the GPU could have."""
    for gpu in filter(_needs_pcie, now.gpus or ()):
        generation, lanes = _pcie(gpu)
        if lanes and lanes < (_number(gpu, f"{_LINK}/link_widths/max_link_width") or 16):
            yield f"PCIe x{lanes:g}"
        newest = _number(gpu, *(f"{_LINK}/pcie_gen/max{of}_link_gen" for of in ("_device", "")))
        if generation and generation < (newest or 0):
            yield f"PCIe Gen {generation:g}"


def under_load(gpu: Values) -> dict[str, str]:
    """Returns the facts that say something only while the GPU works."""
    numbers = {name: _number(gpu, *paths) for name, paths in _UNDER_LOAD.items()}
    return {name: f"{number:.0f}" for name, number in numbers.items() if number is not None}


def lowered_power_limit(gpu: Values) -> str | None:
    limit, default = _power(gpu, "current_power_limit"), _power(gpu, "default_power_limit")
    if limit and default and limit < default:
        return f"power limit of {limit:g} W, where the default is {default:g} W"
    return None


def _has(gpu: Values, pattern: str) -> bool:
    return any(_known(gpu, path) for path in filter(re.compile(pattern).fullmatch, gpu))


def _needs_pcie(gpu: Values) -> bool:
    is_superchip = hardware.on_superchip(gpu.get("product_name", ""))
    return not is_superchip and gpu.get("c2c_mode") != "Enabled"


def is_split(gpu: Values) -> bool:
    """Returns whether the GPU is divided by MIG, or into AMD's compute partitions."""
    is_part = gpu.get(amd_smi.PARTITION, "SPX") != "SPX" or gpu.get("partition_id", "0") != "0"
    return is_part or gpu.get("mig_mode/current_mig") == "Enabled"


def _pcie(gpu: Values) -> tuple[float | None, float | None]:
    """Returns the link's generation and lanes. An idle GPU lowers its generation."""
    awake = gpu.get("performance_state") in ("P0", "P1", "P2")
    generation = _number(gpu, f"{_LINK}/pcie_gen/{'current' if awake else 'max'}_link_gen")
    return generation, _number(gpu, f"{_LINK}/link_widths/current_link_width")


def _known(gpu: Values, path: str) -> str:
    text = gpu.get(path, "")
    return "" if text in _UNKNOWN or text.strip("[]") in _LOST else text


def _number(gpu: Values, *paths: str) -> float | None:
    numbers = (re.match(r"\d{1,20}(?:\.\d+)?", gpu.get(path, "")) for path in paths)
    return next((float(number[0]) for number in numbers if number), None)


def _power(gpu: Values, limit: str) -> float | None:
    older = "power_limit" if limit == "current_power_limit" else limit
    return _number(gpu, f"gpu_power_readings/{limit}", f"power_readings/{older}")


def _total(gpu: Values, pattern: str) -> float | None:
    numbers = [_number(gpu, path) for path in gpu if re.fullmatch(pattern, path)]
    return sum(filter(None, numbers)) if set(numbers) - {None} else None


def _uncorrectable(gpu: Values) -> float | None:
    return _total(gpu, r"ecc_errors/volatile/(\w*uncorrectable\w*|double_bit/total)")


def _reading(index: int, gpu: Values, now: Snapshot) -> Reading:
    generation, lanes = _pcie(gpu)
    links = now.links.get(index)
    if not links and on_card(gpu.get("product_name", "")):
        links = None  # A card without a bridge has no NVLinks, which is no fault.
    if is_split(gpu):
        links = None  # MIG mode can turn the NVLinks off.
    numbers = {
        "pcieWidth": lanes,
        "pcieGen": generation,
        "powerLimitW": _power(gpu, "current_power_limit"),
        "uncorrectableErrors": _uncorrectable(gpu),
        "remappedRows": _total(gpu, "remapped_rows/remapped_row_(corr|unc)"),
        "xgmiLinks": gpu[amd_smi.LINKS].count("U") if amd_smi.LINKS in gpu else None,
        "nvlinks": None if links is None else len(links),
        "nvlinkGBps": min(links) if links else None,
    }
    events = (p.removeprefix(_EVENT) for p, v in gpu.items() if _EVENT in p and v == "Active")
    facts = {name: _known(gpu, path) for name, path in _FACTS.items()}
    facts |= {name: f"{number:g}" for name, number in numbers.items() if number is not None}
    facts["slot"] = _known(gpu, "platformInfo/module_id") or _known(gpu, "gpu_module_id")
    facts["clockEvents"] = " ".join(event for event in events if event != "gpu_idle")[:100]
    serial = _known(gpu, "serial")
    return Reading(
        kind="gpu",
        index=index,
        id=_known(gpu, "uuid"),
        serial=serial if serial.strip("0") else "",
        facts={name: value for name, value in facts.items() if value},
    )


def _memory(gpu: Values) -> _Faults:
    if lost := next((text for text in _LOST if any(text in each for each in gpu.values())), None):
        yield "GPULost", f"nvidia-smi answers `{lost}`"
    for path, message in _YES_IS_A_FAULT.items():
        if gpu.get(path) == "Yes":
            yield "GPUError", message
    if errors := _uncorrectable(gpu):
        yield "GPUError", f"uncorrectable ECC errors since the driver was loaded: {errors:.0f}"
    if errors := _number(gpu, amd_smi.DEFERRED):
        yield "GPUError", f"deferred (uncorrected) ECC errors in its memory: {errors:.0f}"
    if re.search("(?<!NO_)ERROR", status := gpu.get(amd_smi.XGMI_ERROR, "")):
        yield "GPUError", f"its xGMI error status is {status}"


def _state(gpu: Values, expected: Expectation) -> _Faults:
    if (action := _known(gpu, "gpu_recovery_action")) not in ("", "None"):
        yield "GPUError", f"the driver asks for this recovery: {action}"
    for event, (_, words) in _SLOWDOWNS.items():
        if gpu.get(_EVENT + event) == "Active":
            yield "GPUThrottled", f"its clocks are held down by {words}"
    if is_split(gpu) and not expected.beside_jobs:
        if "mig_mode/current_mig" in gpu:
            yield "MIGEnabled", "it is in MIG mode, so no test can use the whole GPU"
        else:
            yield "GPUPartitioned", "it is a partition, so no test can use the whole GPU"
    if gpu.get("ecc_mode/current_ecc") == "Disabled":
        yield "ECCDisabled", "ECC is off, so errors of its memory go unseen"


def _fabric(gpu: Values) -> _Faults:
    state, status = _known(gpu, "fabric/state"), _known(gpu, "fabric/status")
    if state not in ("", "Completed"):
        yield "FabricManagerNotReady", f"its registration with the NVLink fabric is {state}"
    if state and status not in ("", "Success", "NVML_SUCCESS"):
        yield "NVLinkError", f"its registration with the NVLink fabric ended as {status}"
    for name, bad in (
        ("route_unhealthy", ("True",)),
        ("bandwidth", ("Degraded",)),
        ("summary", ("Unhealthy", "Limited Capacity")),
    ):
        if (value := gpu.get(f"fabric/health/{name}")) in bad:
            yield "NVLinkError", f"its NVLink fabric health has {name}: {value}"


def _below_model(gpu: Values, expected: Expectation) -> _Faults:
    """Yields what no machine with this GPU is sold with, even if all its siblings are the same."""
    sheet = hardware.ceilings(gpu.get("product_name", ""), expected)
    generation, lanes = _pcie(gpu) if _needs_pcie(gpu) else (None, None)
    if lanes is not None and lanes < (least := hardware.least_lanes(sheet)):
        yield "LinkDegraded", f"its PCIe link is x{lanes:g}, and it needs x{least:g} or more"
    elif generation and lanes:
        speed, least = hardware.pcie_speed(generation, lanes), hardware.least_pcie(sheet)
        if generation < 3 or speed < least:
            link = f"Gen {generation:g} x{lanes:g}"
            yield "LinkDegraded", f"its PCIe link is {link}, which is too slow for this GPU"
    limit, default = _power(gpu, "current_power_limit"), _power(gpu, "default_power_limit")
    # No GPU is at speed on half its power. The burn-in measures what a smaller cut costs.
    if limit and default and limit < default / 2 and expected.floor_applies(hardware.GEMM):
        yield POWER_LIMITED, f"it has a {lowered_power_limit(gpu)}"


def _warnings(gpu: Values, gpus: int) -> Iterator[str]:
    if lowered := lowered_power_limit(gpu):
        yield lowered
    if gpu.get(f"{_EVENT}sw_thermal_slowdown") == "Active":
        yield "the driver slowed it because of heat"
    cluster = _known(gpu, "fabric/clusterUuid")
    if re.search(r"\bGB[23]00", gpu.get("product_name", "")):
        # A lone GPU, as in a workstation or a small virtual machine, rightly has no fabric.
        has_no_fabric = gpus > 1 and not _known(gpu, "fabric/state")
        if has_no_fabric or (cluster and not cluster.strip("0-")):
            yield "in no multi-node NVLink domain"
    if gpu.get("mig_mode/pending_mig") == "Enabled" and not is_split(gpu):
        yield "it will be in MIG mode after its next reset"
    for clock, name in ("graphics_clock", "application"), ("mem_clock", "application memory"):
        now, default = (_number(gpu, f"{of}applications_clocks/{clock}") for of in ("", "default_"))
        if now and default and now < default:
            yield f"{name} clock of {now:g} MHz, where the default is {default:g} MHz"
    for pattern, (most, what) in _MANY.items():
        if (_total(gpu, pattern) or 0) > most:
            yield f"over {most} {what}"


def _rose(old: Values, new: Values, path: str) -> bool:
    was, now = _number(old, path), _number(new, path)
    return was is not None and now is not None and now > was


def _faults_under_load(old: Values, new: Values, nvlink: dict[str, int]) -> _Faults:
    for counter, words in _SLOWDOWNS.values():
        if _rose(old, new, _EVENT_TIME + counter):
            yield "GPUThrottled", f"its clocks were held down under load by {words}"
    if _rose(old, new, amd_smi.HOT):
        yield "GPUThrottled", "its clocks were held down under load by the signal PROCHOT"
    for name in filter(nvlink.__contains__, _NVLINK_FATAL):
        yield "GPUError", f"its NVLinks' count of {name} rose by {nvlink[name]} under load"


def _warnings_under_load(old: Values, new: Values, nvlink: dict[str, int]) -> Iterator[str]:
    if _rose(old, new, f"{_EVENT_TIME}sw_therm_slowdown") or _rose(old, new, amd_smi.WARM):
        yield "the driver slowed it because of heat"
    if _rose(old, new, amd_smi.CORRECTED):
        yield "corrected ECC errors rose under load"
    if _rose(old, new, "remapped_rows/remapped_row_corr"):
        yield "a row of its memory was remapped under load"
    if _rose(old, new, "pci/replay_counter"):
        yield "PCIe replays rose under load"
    yield from (f"NVLink {name} rose under load" for name in _NVLINK_CORRECTED if name in nvlink)


def _with_xgmi_faults(gpus: list[Reading], now: Snapshot) -> list[Reading]:
    """Fails each GPU that lacks an xGMI link, unless one other GPU explains every such link."""
    ports = {
        i: gpu.get(amd_smi.LINKS, "") for i, gpu in zip(now.indexes, now.gpus or (), strict=False)
    }
    # Each GPU has one disabled port. A link that is disabled as well shows only in the count.
    most = max((each.count("U") for each in ports.values()), default=0)
    built = max(most, len(ports) - 1) if most and not any(map(is_split, now.gpus or ())) else 0
    down = {i: max(own.count("D"), built - own.count("U")) for i, own in ports.items() if own}
    down = {index: links for index, links in down.items() if links}
    worst = max(down, key=down.__getitem__, default=0)
    is_one_gpu = len(down) > 2 and 2 * down[worst] == sum(down.values()) == 2 * (len(down) - 1)
    own = zip(now.indexes, now.gpus or (), strict=False)
    rates = {index: _total(gpu, amd_smi.LINK_RATE) or 0 for index, gpu in own}
    found = []
    for gpu in gpus:
        if 0 < (rate := rates.get(gpu.index, 0)) < (best := max(rates.values(), default=0)):
            gpu = gpu.warned(f"its xGMI links run at {rate:g} Gb/s, and other GPUs' at {best:g}")
        if gpu.index in down and is_one_gpu and gpu.index != worst:
            gpu = gpu.warned(f"its xGMI link to GPU {worst} is down")
        elif links := down.get(gpu.index):
            verb = "is" if links == 1 else "are"
            gpu = gpu.failing("LinkDegraded", f"{links} of its xGMI links {verb} down")
        found.append(gpu)
    return found


def _with_link_faults(gpus: list[Reading], expected: Expectation) -> Iterator[Reading]:
    """Yields the GPUs, failing each whose links are worse than its siblings' or its model's."""
    for gpu in gpus:
        product = gpu.facts.get("product", "")
        alike = [each for each in gpus if each.facts.get("product") == product]
        # Healthy machines may run PCIe below its maximum, so the majority sets the standard.
        # With two GPUs there is no majority, and each is compared with the other.
        voters = [each for each in alike if each is not gpu] if len(alike) == 2 else alike
        for message in short_links(gpu, partial(_majority, voters), "its siblings").values():
            gpu = gpu.failing("LinkDegraded", message)
        # A dead NVSwitch takes links from every GPU, so the model's count applies too. A lone GPU
        # of a shared board has no links at all, which is no fault.
        sheet = hardware.ceilings(product, expected)
        built = str(sheet.get("nvlinks", "")).removesuffix(".0")
        links = gpu.facts.get("nvlinks", "")
        if is_short(links, built) and (len(gpus) > 1 or links != "0"):
            message = less_than("nvlinks", links, built, "GPUs of its kind")
            gpu = gpu.failing("LinkDegraded", message)
        # Drivers report a link's rate with or without its overhead, so only a far lower one counts.
        rate = sheet.get(hardware.PEER, 0) / sheet["nvlinks"] if built else 0
        if is_short(own := gpu.facts.get("nvlinkGBps"), str(0.6 * rate)):
            message = less_than("nvlinkGBps", own or "", f"{rate:.3g}", "GPUs of its kind")
            gpu = gpu.failing("LinkDegraded", message)
        yield gpu


def _majority(gpus: list[Reading], fact: str) -> str | None:
    return usual_fact((gpu.facts.get(fact) for gpu in gpus), 1)
