"""What the judge is told to expect, and what it answers."""

from enum import StrEnum
from typing import Literal

from nvcre.api.base import Stored
from nvcre.api.metrics import StoredMetric
from nvcre.api.parts import Reading
from nvcre.api.reasons import NO_SPEED_LIMIT

EXIT_MARK = "NVCRE_EXIT"
"""The workload's last line is this word, a space and its exit code."""

HOST_MARK = "NVCRE_HOST"
"""Before an NCCL workload, a line for each host: `NAME [GPU] DEVICE:PORT=GBPS@PCI_ADDRESS ...`."""


class Outcome(StrEnum):
    PASSED = "Passed"
    FAILED = "Failed"
    INCOMPLETE = "Incomplete"
    """Nothing failed, but part of the test was skipped."""
    NO_RESULT = "NoResult"
    """There is no evidence either way. It neither passes nor blames."""


class Fault(StrEnum):
    """What a failure is evidence against."""

    CONFIGURATION = "configuration"
    TOOL = "tool"
    FABRIC = "fabric"
    NODE = "node"


class GpuLinks(Stored):
    """What one model of GPU can carry, in GB/s one way."""

    link: float | None = None
    """The speed to the other GPUs of its NVLink domain. None for a PCIe card."""
    mesh: bool = False
    """Whether the GPU has a separate link of that speed to each other GPU."""
    host_link: float | None = None
    per_node: int = 8
    """The GPUs that share the NICs of a whole node."""


class Shares(Stored):
    """A collective's default floors, as shares of the ceiling."""

    domain: float
    """The share for a group within one NVLink domain."""
    network: float


class Expectation(Stored):
    """What a test's output must show. A field that is unset is not checked."""

    tool: str
    """The name of a check, of this release or a later one."""
    thresholds: dict[str, str] = {}
    speed_floors: bool = False
    """Whether a speed with no threshold must reach its hardware's default floor."""
    waivers: dict[str, str] = {}
    """Optional thresholds. A run that meets them passes even if it misses its floor."""
    collective: str | None = None
    """The key of `shares` to use if the output does not name its collective."""
    shares: dict[str, Shares] = {}
    gpu_links: dict[str, GpuLinks] = {}
    """Each model's link speeds, by a word of the GPU's name in lower case."""
    nics: int | None = None
    """NICs on each node. 0 says that the nodes are meant to have no fabric."""
    nic_gbps: float | None = None
    """The rate of each NIC, which overrides the rate that the hosts report."""
    oversubscription: float | None = None
    """How many times slower a pair may be across switches."""
    nodes: int | None = None
    """Nodes in the group."""
    ranks_per_node: int | None = None
    """GPUs under test on each node."""
    ranks: int | None = None
    """The total number of ranks, if it is not known how they are spread over nodes."""
    node_rank: int | None = None
    """Which of a training group's pods this is. Only the last logs steps."""
    pairs: str | None = None
    """The schedule of a pod of the rails, which then has a result for each of its pairs."""
    vendor: str | None = None
    """The maker of the GPUs, if not NVIDIA. It decides which tools a remedy names."""
    require_rdma: bool = False
    require_nvlink: bool = False
    require_channels: bool = False
    """Whether NCCL was told to log its channels, so that output without any is not a pass."""
    multi_node_nvlink: bool | None = None
    """Whether multi-node NVLink must be used (true) or is turned off (false)."""
    loopback: bool = False
    """Whether one node sends to itself through its NICs."""
    without_gpu_direct: bool = False
    """Whether GPUDirect RDMA was turned off on purpose."""
    reads_host: bool | None = None
    """Whether the output should have a reading of each host's kernel log and error counters."""
    beside_jobs: bool | None = None
    """Whether the inventory only looks at GPUs that jobs may use, so that MIG is no obstacle."""
    max_bytes: int | None = None
    """Where the sweep of message sizes ends."""
    dcgm_level: int | None = None
    steps: int | None = None
    time_limit_seconds: int | None = None
    startup_stall_seconds: int | None = None
    stall_seconds: int | None = None
    """The shortest wait for a row or a step that counts as a stall. Default: the check's own."""
    on_claim: bool | None = None
    """Whether the disk under test is a claim's volume, and so no part of the node."""
    pass_line: str | None = None
    """A whole line that a `command` must print, besides exiting 0."""
    figures: list[StoredMetric] | None = None
    """The metrics that a `command` must print. The first is its speed."""
    sibling_percent: int | None = None
    """By how many percent a `command`'s value for one device may be behind its siblings'."""
    ceilings: dict[str, dict[str, float]] | None = None
    """What one GPU can do, by metric. A key is one or two words of the GPU's name."""
    part_shares: dict[str, float] | None = None
    """For each metric, the default floor of a GPU or NIC, as a share of its ceiling."""

    def floor_applies(self, metric: str) -> bool:
        """Returns whether a metric is held to its default floor, which a threshold replaces."""
        return self.speed_floors and metric not in self.thresholds

    def floor_share(self, metric: str) -> float:
        """Returns the share of its ceiling that a device must reach, or 0 if none applies."""
        return (self.part_shares or {}).get(metric, 0) if self.floor_applies(metric) else 0


class Progress(Stored):
    """How far one attempt at training came. Times are in seconds since the epoch."""

    started_at: float | None = None
    first_step_at: float | None = None
    ended_at: float | None = None
    """The time of the last line of output."""
    step: int | None = None
    """Steps done, as of the last one logged."""
    total: int | None = None
    """Steps asked for."""
    interval: int = 1
    """Steps from one logged step to the next."""
    logged: int = 0
    step_seconds: float | None = None
    tflops: float | None = None
    resumed_from: int | None = None
    checkpoint: int | None = None
    """The step of the newest checkpoint, whichever attempt saved it."""
    checkpoint_at: float | None = None
    save_seconds: float = 0
    out_of_time: bool = False
    """Whether training stopped by itself at its time limit."""


class Floor(Stored):
    """The default floor that a speed was held to, in the unit of its metric."""

    metric: str
    value: float
    ceiling: float
    basis: str
    """Where the ceiling comes from, such as `8 NICs of 400 Gb/s`."""


class HostPath(Stored):
    """The path that one host's data took."""

    host: str
    gpu: str = ""
    nics: int | None = None
    routes: list[str] = []
    """The routes of its channels: `NET`, `GDRDMA`, `P2P`, `MNNVL` and `SHM`."""


class Unread(Stored):
    what: str
    why: str


class Result(Stored):
    """The judgement of one run of one group."""

    version: Literal[1] = 1
    verdict: Outcome
    reason: str
    message: str = ""
    fault: Fault | None = None
    remedy: str | None = None
    metrics: dict[str, float] = {}
    """The measured values, under the keys that thresholds use. Other keys are only reported."""
    devices: dict[str, list[float | None]] = {}
    """For each metric, a value for each GPU or NIC, node after node. Every node has as many."""
    speed_judged: bool = False
    floor: Floor | None = None
    unjudged: str | None = None
    """Why a measured speed was not judged, and how to change that."""
    unused: str | None = None
    """Hardware that carried no data, such as `the NICs`."""
    not_checked: list[Unread] | None = None
    """Further evidence that could not be read. It does not keep a node from passing."""
    reduced_links: list[str] | None = None
    """Legal links that are slower than the card allows, for the report's header: `PCIe x8`."""
    corrupt: bool = False
    """Whether wrong values were seen."""
    transport: str | None = None
    gpu_direct: bool | None = None
    data_checked: bool | None = None
    curve: list[tuple[int, float]] = []
    """Bus bandwidth in GB/s by message size in bytes."""
    versions: dict[str, str] = {}
    """The versions of the tool, its libraries and the driver that the output names."""
    host: str | None = None
    """The host name, as the output gives it, that a `node` fault is evidence against."""
    hosts: list[str] = []
    """Other hosts that the fault is evidence against."""
    progress: Progress | None = None
    path: HostPath | None = None
    """The path of one pod's data, to be compared with those of the group's other pods."""
    parts: list[Reading] | None = None
    """The GPUs and NICs that were read, or at least those that did not pass."""
    figure: StoredMetric | None = None
    """The metric that is the test's speed, if it is a metric of a site's own test."""
    machine: dict[str, str] | None = None
    """The `serial`, `vendor` and `model` of the machine itself, where its firmware gives them."""
    in_log: str | None = None
    """The digest of the line in a pod's log that has the result of each of the pod's pairs."""

    @property
    def ran_well(self) -> bool:
        """Whether it measured all and found no fault, so that its peers can be compared with it."""
        return self.verdict is Outcome.PASSED or self.reason == NO_SPEED_LIMIT
