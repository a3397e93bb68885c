"""The figures that a threshold can name. A result may carry others, which are only reported."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal

from nvcre.api.base import Stored
from nvcre.api.parts import Kind
from nvcre.api.tools import Tool


@dataclass(frozen=True)
class Metric:
    key: str
    tool: Tool
    unit: str
    prometheus: str
    meaning: str
    better: Literal["higher", "lower"] = "higher"
    headline: bool = False
    """It is its tool's speed: what peers, baselines and reports compare."""
    per: str = ""
    """The part that the figure is for, if not the whole group."""
    part: Kind | None = None
    """It is measured for each part of this kind, and a node's figure is that of its worst."""
    of: str = ""
    """What follows its unit in a sentence, where the unit does not say enough."""

    def worst(self, values: Iterable[float]) -> float:
        return min(values, key=self.merit)

    def merit(self, value: float) -> float:
        """Sorts the worst value first."""
        return value if self.better == "higher" else -value

    def loss(self, usual: float, value: float) -> float:
        """By how many percent `value` is worse than `usual`."""
        return 100 * self.merit(usual - value) / usual if usual > 0 else 0


class Figure(Stored):
    """A metric as a plan or a report holds it, since the table lacks those of a site's tests."""

    name: str
    unit: str = ""
    better: Literal["higher", "lower"] = "higher"
    per: Literal["node", "gpu", "nic"] = "node"

    @property
    def metric(self) -> Metric:
        part = None if self.per == "node" else self.per
        of = f"({self.name})"
        return Metric(self.name, "command", self.unit, "", "", self.better, part=part, of=of)


RAIL = "railGbps"
_TABLE = (
    Metric(
        "busBandwidthGBps",
        tool="nccl",
        unit="GB/s",
        prometheus="nvcre_nccl_busbw_gbs",
        meaning="Bus bandwidth in GB/s; the median over groups.",
        headline=True,
    ),
    Metric(
        "algBandwidthGBps",
        tool="nccl",
        unit="GB/s",
        prometheus="nvcre_nccl_algbw_gbs",
        meaning="Algorithm bandwidth in GB/s; the median over groups.",
    ),
    Metric(
        "largestSizeBusBandwidthGBps",
        tool="nccl",
        unit="GB/s",
        prometheus="nvcre_nccl_largest_size_busbw_gbs",
        meaning="Bus bandwidth in GB/s at the largest message size; the median over groups.",
    ),
    Metric(
        "goodputRatio",
        tool="training",
        unit="",
        prometheus="nvcre_goodput_ratio",
        meaning="The share of a training run spent on useful steps.",
    ),
    Metric(
        "avgTFLOPsPerGPU",
        tool="training",
        unit="TFLOP/s",
        prometheus="nvcre_goodput_avg_tflops_per_gpu",
        meaning="Training TFLOP/s for each GPU.",
        headline=True,
        per="GPU",
    ),
    Metric(
        "avgStepTimeSec",
        tool="training",
        unit="s",
        prometheus="nvcre_goodput_avg_step_time_seconds",
        meaning="The time of a training step.",
        better="lower",
    ),
    Metric(
        "gemmTFLOPS",
        tool="burn-in",
        unit="TFLOP/s",
        prometheus="nvcre_gpu_gemm_tflops",
        meaning="Sustained BF16 TFLOP/s of a node's slowest GPU; the median over nodes.",
        headline=True,
        part="gpu",
    ),
    Metric(
        "memoryBandwidthGBps",
        tool="burn-in",
        unit="GB/s",
        prometheus="nvcre_gpu_memory_bandwidth_gbs",
        meaning="GB/s read and written by a node's slowest GPU; the median over nodes.",
        part="gpu",
        of="of memory bandwidth",
    ),
    Metric(
        "hostCopyGBps",
        tool="burn-in",
        unit="GB/s",
        prometheus="nvcre_gpu_host_copy_gbs",
        meaning="GB/s between the host and a node's slowest GPU; the median over nodes.",
        part="gpu",
        of="with the host",
    ),
    Metric(
        "peerCopyGBps",
        tool="burn-in",
        unit="GB/s",
        prometheus="nvcre_gpu_peer_copy_gbs",
        meaning="GB/s between a node's slowest GPU and its peers; the median over nodes.",
        part="gpu",
        of="with its peers",
    ),
    Metric(
        RAIL,
        tool="rails",
        unit="Gb/s",
        prometheus="nvcre_rail_gbps",
        meaning="Gb/s one way on a node's slowest rail; the median over nodes.",
        headline=True,
        part="nic",
    ),
)
METRICS = {metric.key: metric for metric in _TABLE}


def measured_by(tool: str) -> tuple[str, ...]:
    """The threshold keys of a tool."""
    return tuple(key for key, metric in METRICS.items() if metric.tool == tool)


def metrics_of(tool: str, declared: Iterable[Figure] | None = None) -> dict[str, Metric]:
    """All that a test measures: its tool's metrics, and those that its category declares."""
    own = {each.name: each.metric for each in declared or ()}
    return {key: METRICS[key] for key in measured_by(tool)} | own


def headline(keys: Collection[str]) -> Metric | None:
    """The speed among a result's figures, if it has one."""
    return next((m for m in METRICS.values() if m.headline and m.key in keys), None)


def metric_of(key: str) -> Metric:
    """A figure that the table lacks, such as a later release's, is taken to be better high."""
    return METRICS.get(key) or Metric(key, "command", "", "", "")
