"""Every reason the judge gives, with its verdict, its class and its remedy."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from nvcre.api.result import Fault, Outcome, Result, Unread
from nvcre.api.text import clip
from nvcre.judge.wording import AMD, for_vendor

_CONFIG, _TOOL, _FABRIC, _NODE = Fault.CONFIGURATION, Fault.TOOL, Fault.FABRIC, Fault.NODE


class ReasonInfo(NamedTuple):
    verdict: Outcome
    alone: Fault | None
    """The fault class if one node ran the test. `node` also applies if a group's log names some."""
    together: Fault | None
    """The fault class if several nodes ran the test, or if their number is unknown."""
    remedy: str | None
    proof: bool = False
    """Whether only hardware causes it, so that a node is blamed even if every node shows it."""
    retry: bool = False
    """Whether the tool refused to start for a cause that may be gone the next time."""


def _failed(fault: Fault, remedy: str, alone: Fault | None = None) -> ReasonInfo:
    return ReasonInfo(Outcome.FAILED, alone or fault, fault, remedy)


def _hardware(fault: Fault, remedy: str) -> ReasonInfo:
    return ReasonInfo(Outcome.FAILED, _NODE, fault, remedy, proof=True)


_no_result = partial(ReasonInfo, Outcome.NO_RESULT, None, None)
_incomplete = partial(ReasonInfo, Outcome.INCOMPLETE, None, None)
_ISOLATE = (
    "To find which of several nodes is at fault, run a collective with diagnoseOnFailure: true."
)

# The most serious and specific reason comes first. Of several that apply, the first is reported.
REASONS = {
    "WrongValues": _hardware(
        _FABRIC, f"Keep work off these nodes and run DCGM level 4 on them. {_ISOLATE}"
    ),
    "GPULost": _hardware(_NODE, "Read the node's Xid messages, reboot it, and reseat the GPU."),
    "XidError": _hardware(
        _NODE, "Reboot the node, which also empties its log. If the error returns, replace the GPU."
    ),
    "RASError": _hardware(
        _NODE, "Reboot the node, which also empties its log. If the error returns, replace the GPU."
    ),
    "PCIeError": _hardware(
        _NODE, "Reseat the card and its riser, then reboot the node, which also clears the count."
    ),
    "HostMemoryError": _hardware(
        _NODE, "Replace that memory module. The reboot also clears the count."
    ),
    "GPUNeedsReset": _failed(
        _NODE, "Reset the GPU or reboot the node, and rerun. If the error returns, replace the GPU."
    ),
    "NVSwitchError": _hardware(
        _NODE,
        "Reboot the node to reset its NVLink fabric. If the error returns, replace the board.",
    ),
    "NICError": _hardware(_NODE, "Reboot the node. If the error returns, replace the NIC."),
    "MachineError": _hardware(_NODE, "Repair what the BMC's event log names, and reboot the node."),
    "GPUError": _hardware(
        _NODE, "Drain the node, read its Xid messages and reset or replace the GPU."
    ),
    "DiagnosticFailed": _hardware(_NODE, "Drain the node and follow DCGM's message for that GPU."),
    "GPUThrottled": _hardware(_NODE, "Check the node's power supplies and that GPU's cooling."),
    "PowerLimited": _failed(
        _NODE,
        "Restore the GPU's power limit with nvidia-smi -pl, or set a threshold that suits it.",
    ),
    "SlowGPU": _hardware(_NODE, "Check that GPU's clocks, power limit and cooling, or replace it."),
    "LinkDown": _hardware(_FABRIC, "Check that port's cable, transceiver and switch port."),
    "KernelFailed": _failed(
        _NODE, "Read the node's Xid messages; if it has none, try another image."
    ),
    "DriverHung": _failed(_NODE, "Read the node's Xid messages, and reboot it."),
    "DriverUnavailable": _failed(
        _NODE,
        "Run nvidia-smi on the node itself, and read the NVRM lines of its kernel log. If it fails"
        " there too, reload the driver or reboot the node; if not, check the container runtime.",
    ),
    "DriverNotReloaded": _failed(
        _CONFIG,
        "The node's driver libraries differ from its loaded kernel module, as after an upgrade."
        " Reload the driver or reboot the node.",
    ),
    "GPUUnavailable": _failed(
        _CONFIG,
        "Look for another process on that GPU with nvidia-smi. If there is none, read the node's"
        " Xid messages and reset the GPU.",
        _NODE,
    ),
    "TooFewGPUs": _failed(_NODE, "Look for the missing GPU with lspci, and in the Xid messages."),
    "MIGEnabled": _failed(_CONFIG, "Turn MIG off with nvidia-smi -mig 0, and reset the GPU."),
    "GPUPartitioned": _failed(
        _CONFIG, "Make the GPUs whole with amd-smi set --compute-partition SPX."
    ),
    "LinkDegraded": _failed(_NODE, "Reset the card; if the link stays so, reseat or replace it."),
    "FabricManagerNotReady": _failed(
        _NODE, "Start nvidia-fabricmanager on the node, at the version of its driver."
    ),
    "SocketFallback": _failed(
        _CONFIG, "Give the pods their RDMA devices and network, and check NCCL_IB_HCA and NCCL_NET."
    ),
    "RanksNotJoined": _failed(_TOOL, "Use an image whose nccl-tests were built with MPI=1."),
    "LockedMemoryLimit": _failed(
        _CONFIG, "Grant IPC_LOCK and lift the container runtime's memlock limit."
    ),
    "SharedMemoryTooSmall": _failed(_CONFIG, "Mount a larger, memory-backed /dev/shm."),
    "OutOfMemory": _failed(
        _CONFIG, "Free the GPUs of other work, raise the memory limit or make the test smaller."
    ),
    "DriverMismatch": _failed(
        _CONFIG, "Use an image whose CUDA version the node's driver supports."
    ),
    "GPUsNotVisible": _failed(
        _CONFIG,
        "Check that the device plugin and the NVIDIA container runtime give the pod its GPUs and"
        " the driver's libraries, and check gpusPerNode.",
    ),
    "NVLinkError": _failed(
        _CONFIG, "Check Fabric Manager and the NVSwitches, then reset the node's GPUs.", _NODE
    ),
    "XGMIError": _failed(
        _CONFIG, "Check the links with amd-smi xgmi, then reset the node's GPUs.", _NODE
    ),
    "NetworkNotConfigured": _failed(
        _CONFIG, "Check that NCCL's network settings name devices and plugins that the pod has."
    ),
    "GPUDirectBlocked": _failed(
        _CONFIG,
        "Turn PCIe ACS off on the host, where lspci -vvv shows SrcValid+ under ACSCtl. A virtual"
        " machine needs ACS, so turn ATS on for its NICs instead.",
    ),
    "CommandNotFound": _failed(_TOOL, "Use an image that has the program and its libraries."),
    "ImportFailed": _failed(_TOOL, "Use an image that has the Python packages the test needs."),
    "BadArgument": _failed(
        _CONFIG, "Correct the option, or use a version of the tool that has it."
    ),
    "PeerUnreachable": _failed(
        _CONFIG,
        "Check cluster DNS, that network policies let the test's pods reach each other, and that"
        " NCCL_SOCKET_IFNAME names an interface over which they can.",
    ),
    "SetupFinding": _failed(_CONFIG, "Change the node's set-up as DCGM's message says."),
    "ECCDisabled": _failed(_CONFIG, "Turn ECC on with nvidia-smi -e 1, and reset the GPU."),
    "DiagnosticNotInstalled": _failed(
        _TOOL,
        "Where the DCGM host engine runs, install nvvs and the plugins for the driver's CUDA"
        " version. The image of dcgm-exporter may lack them.",
    ),
    "DiagnosticBusy": _failed(
        _TOOL, "Wait until the GPUs are idle and no other diagnostic runs, and run again."
    )._replace(retry=True),
    "DiagnosticError": _failed(
        _TOOL, "Read the DCGM host engine's log, then restart or upgrade it and run again."
    ),
    "DiagnosticNotRun": _failed(
        _TOOL, "Check that a DCGM host engine of the same major version answers on the node."
    ),
    "RankMismatch": _failed(_CONFIG, "Check the host list, the slots per host and gpusPerNode."),
    "LossNotFinite": _failed(
        _FABRIC, "Run DCGM level 4 on these nodes, and check any changed training settings.", _TOOL
    ),
    "AllStepsSkipped": _failed(_CONFIG, "Check the precision and loss-scale settings."),
    "StepsSkipped": _failed(
        _FABRIC, "Check the precision settings, then run DCGM level 4 on these nodes.", _TOOL
    ),
    "LossDiverged": _failed(
        _FABRIC, "Check the learning rate, then run DCGM level 4 on these nodes.", _TOOL
    ),
    "WorkloadStalled": _failed(
        _FABRIC, f"Look for a hung GPU or a link that is down. {_ISOLATE}", _TOOL
    ),
    "StartupStalled": _failed(
        _FABRIC,
        "Check that the pods reach each other and their downloads, or allow more time.",
        _TOOL,
    ),
    "WorkloadKilled": _failed(
        _CONFIG, "Look for an out-of-memory kill, and raise the memory limit."
    ),
    "NetworkError": _failed(_FABRIC, f"Check the links and error counters of the NICs. {_ISOLATE}"),
    "WorkloadFailed": _failed(_FABRIC, f"Read the lines around the failure. {_ISOLATE}", _TOOL),
    "NICsMissing": _failed(
        _CONFIG, "Look for a port that is down with ibstat, and check NCCL_IB_HCA.", _NODE
    ),
    "GPUDirectOff": _failed(
        _CONFIG,
        "Load nvidia-peermem or enable DMA-BUF, and check NCCL's topology and NCCL_NET_GDR_LEVEL.",
        _NODE,
    ),
    "NVLinkUnused": _failed(
        _CONFIG, "Check nvidia-smi nvlink -s, Fabric Manager and NCCL's P2P settings.", _NODE
    ),
    "XGMIUnused": _failed(_CONFIG, "Check amd-smi xgmi and RCCL's P2P settings.", _NODE),
    "MultiNodeNVLinkOff": _failed(
        _FABRIC, "Check each GPU's fabric state in nvidia-smi -q, or set enableMNNVL: false."
    ),
    "NetworkUnused": _failed(
        _CONFIG, "Remove the setting that lets NCCL go around the NICs, or test several nodes."
    ),
    "DiskError": _hardware(
        _NODE, "Read the disk's SMART data and replace it. A reboot clears the log."
    ),
    "DiskReadOnly": _failed(
        _CONFIG, "Look for disk errors in the kernel log, or correct diskPath."
    ),
    "SlowDisk": _failed(
        _NODE, "Look for other work on that disk, and check its PCIe link and wear."
    ),
    "VolumeError": _failed(_TOOL, "Check the storage system, and this node's connection to it."),
    "DiskNotTested": _incomplete("Choose a disk with free space, by diskPath or diskClaim."),
    "PassLineMissing": _failed(_TOOL, "Make the command print its pass line, or correct the line."),
    "BadMetric": _failed(_CONFIG, "Correct the line, or the category's metrics."),
    "TooFewSteps": _failed(_TOOL, "Find what ended the run early, or judge the whole log."),
    "InvalidThresholdExpression": _failed(
        _CONFIG, "Write a CEL expression that gives a bool, such as value >= 300."
    ),
    "SpeedFell": _failed(
        _FABRIC,
        "Look for a hot or throttled GPU with nvidia-smi -q, and for other work on the GPUs, the"
        " links or the storage. Once the nodes are idle, the profile quick names a slow part.",
        _NODE,
    ),
    "ThresholdViolated": _failed(
        _FABRIC,
        f"Check links and clocks, and that the threshold or floor suits the hardware. {_ISOLATE}",
        _NODE,
    ),
    "NotMeasured": _failed(_CONFIG, "Make the tool log that metric, or remove its threshold."),
    "Interrupted": _no_result("Find what stopped the pod, and run the test again."),
    "ResultTooLarge": _no_result("Make the test report fewer metrics."),
    "OutputTruncated": _no_result("Judge the whole output, or run the test again."),
    "NoOutput": _no_result("Check that this is the tool's own output, as plain text."),
    "TransportUnknown": _no_result("Run with NCCL_DEBUG=INFO, which names the transport."),
    "RanksUnknown": _no_result("Judge the output from its start, where ranks are listed."),
    "TestsSkipped": _incomplete(
        "Turn the tests on with is_allowed=true, or ask for a lower level."
    ),
    "NotAGPU": _incomplete("Run it on a GPU: the CPU shows only that it works."),
    "GPUsUntested": _incomplete("Check that DCGM sees every GPU of the node."),
    "SweepCutShort": _incomplete("Check the sizes that the test was started with."),
    "SingleRank": _incomplete("Run on two GPUs or more, with nccl-tests built for MPI."),
    "RunUnfinished": _incomplete(
        "If the job is still running, judge its log again later, or give --threshold to judge its"
        " speed so far. Otherwise find what stopped the job."
    ),
    "StepsUnknown": _incomplete("Say how many steps were asked for, with --steps."),
    "Unproven": _incomplete("Run the test again, and keep all of its output."),
    "NoSpeedLimit": _incomplete("Supply the limit, or set speedFloors: Off to accept any speed."),
    "PartOfGroup": _incomplete("See the result of the whole group."),
    "Passed": ReasonInfo(Outcome.PASSED, None, None, None),
}

_RANK = {name: rank for rank, name in enumerate(REASONS)}
_ON_AMD = {"NVLinkError": "XGMIError", "NVLinkUnused": "XGMIUnused"}
_VERDICTS = [Outcome.FAILED, Outcome.NO_RESULT, Outcome.INCOMPLETE, Outcome.PASSED]
_EMPTY = Result(verdict=Outcome.NO_RESULT, reason="NoOutput")


class Judgement(NamedTuple):
    """One reason that applies to a run, with its message. `conclude` makes it a Result."""

    reason: str
    message: str
    host: str | None = None
    hosts: tuple[str, ...] = ()
    """Other hosts that show the same failure."""


def naming(reason: str, message: str, hosts: Iterable[str]) -> Judgement:
    host, *others = list(hosts) or [""]
    return Judgement(reason, message, host or None, tuple(others))


def first(judgements: Iterable[Judgement | None]) -> Judgement | None:
    """Returns the judgement whose reason comes first in REASONS."""
    return min(filter(None, judgements), key=lambda found: _RANK[found.reason], default=None)


def severity(result: Result) -> tuple[int, int]:
    """Returns a key that sorts the worst result first. The controller's reasons follow these."""
    return _VERDICTS.index(result.verdict), _RANK.get(result.reason, len(_RANK))


def conclude(
    judgement: Judgement, nodes: int | None, base: Result | None = None, **measured: object
) -> Result:
    """Returns `base` with the judgement's verdict and with the fields given as `measured`."""
    reason = REASONS[judgement.reason]
    fault = _fault_class(reason, judgement, nodes)
    verdict = {
        "verdict": reason.verdict,
        "reason": judgement.reason,
        "message": clip(judgement.message, 2000),
        "fault": fault,
        "remedy": reason.remedy,
        "host": judgement.host if fault is _NODE else None,
        "hosts": list(judgement.hosts) if fault is _NODE else [],
    }
    return (base or _EMPTY).model_copy(update=measured | verdict)


def worded_for(result: Result, vendor: str | None) -> Result:
    """Returns the result with the names of the vendor's own tools and links."""
    if vendor != AMD:
        return result
    reason = _ON_AMD.get(result.reason, result.reason)
    remedy = result.remedy if reason == result.reason else REASONS[reason].remedy
    texts = {"message": result.message, "remedy": remedy}
    texts |= {"unused": result.unused, "unjudged": result.unjudged}
    unread = [
        Unread(what=for_vendor(each.what, vendor), why=for_vendor(each.why, vendor))
        for each in result.not_checked or ()
    ]
    change = {field: for_vendor(text, vendor) for field, text in texts.items() if text}
    return result.model_copy(update=change | {"reason": reason, "not_checked": unread or None})


def _fault_class(reason: ReasonInfo, judgement: Judgement, nodes: int | None) -> Fault | None:
    if nodes == 1:
        return reason.alone
    if not judgement.host or reason.alone is not _NODE:
        return reason.together
    if not nodes or 1 + len(judgement.hosts) < nodes:
        return _NODE
    # A failure of every host has a common cause, unless only a host's own hardware can cause it.
    return _CONFIG if reason.together is _NODE and not reason.proof else reason.together
