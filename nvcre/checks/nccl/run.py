"""What the output of nccl-tests says about one run, and the metrics that it gives."""

import re
from dataclasses import dataclass, field

from nvcre.api.base import Object
from nvcre.api.metrics import Metric
from nvcre.checks.nccl.table import Table
from nvcre.judge.path import is_amd
from nvcre.judge.symptoms import Symptoms
from nvcre.judge.transport import Transport

BUS = Metric(
    "busBandwidthGBps",
    unit="GB/s",
    prometheus="nvcre_nccl_busbw_gbs",
    meaning="Bus bandwidth in GB/s; the median over groups.",
    headline=True,
)
ALGORITHM = Metric(
    "algBandwidthGBps",
    unit="GB/s",
    prometheus="nvcre_nccl_algbw_gbs",
    meaning="Algorithm bandwidth in GB/s; the median over groups.",
)
AT_LARGEST_SIZE = Metric(
    "largestSizeBusBandwidthGBps",
    unit="GB/s",
    prometheus="nvcre_nccl_largest_size_busbw_gbs",
    meaning="Bus bandwidth in GB/s at the largest message size; the median over groups.",
)


_COMMENT = re.compile(
    r"#\s*+(?:"
    r"(?:n|r)ccl-tests version (?P<version>[\w.]{1,20})"
    r"|Collective test starting: (?:\S*/)?(?P<collective>\w{1,40}?)(?:_perf|\s|$)"
    r"|nThread:? .*?(?P<start>minBytes)"
    r"(?:(?:.*?maxBytes (?P<most>\d{1,20}))?.*?step: (?P<factor>\d{1,6})\(factor)?"
    r"|Rank\s++(?P<rank>\d{1,6}) .*?Pid\s++(?P<pid>\d++) on\s++(?P<host>\S{1,100}) device"
    r"(?:[^]]{0,40}\] (?P<gpu>.{1,80}))?"
    r"|Collective test (?P<concluded>concluded)"
    r"|Reducing maxBytes to (?P<limit>\d{1,20})"
    r"|(?P<header>size)\s++count\s.*busbw|(?P<cut_header>size)\s++count\s++type"
    r"|Out of bounds values\s*+:\s*+(?P<bad>\d{1,20}) (?P<status>OK|FAILED)"
    r"|Avg bus bandwidth\s*+:\s*+(?P<mean>\d{1,12}(?:\.\d++)?(?:e[+-]\d\d)?|-?nan|inf)(?P<end>.*)"
    r")",
    re.A,
)
RCCL_TESTS = re.compile(r"rcc+l-tests: Version (\S{1,40})")
"""The banner of rccl-tests, which is no comment. Some builds misspell it."""
_MAX_HOSTS = 1 << 16


def comment(line: str) -> dict[str, str]:
    """Returns the fields of one of the tool's own `#` lines."""
    found = _COMMENT.search(line) if "#" in line else None
    return {name: text for name, text in found.groupdict().items() if text} if found else {}


def _is_whole(mean: str, end: str) -> bool:
    """Returns whether a mean with no line end is complete. The tool prints up to six digits."""
    return end.startswith(" ") or len(mean.replace(".", "").lstrip("0")) >= 6


@dataclass
class NcclRun:
    table: Table = field(default_factory=Table)
    transport: Transport = field(default_factory=Transport)
    symptoms: Symptoms = field(default_factory=Symptoms)
    version: str | None = None
    is_rccl: bool = False
    concluded: bool = False
    collective: str | None = None
    factor: int = 2
    max_bytes: int = 0
    size_limit: int | None = None
    """The size at which the sweep ended for lack of GPU memory."""
    ranks: set[int] = field(default_factory=set)
    hosts: set[str] = field(default_factory=set)
    leader: tuple[str, str] | None = None
    """The host and process of rank 0."""
    unjoined: bool = False
    """Whether more than one process ran as rank 0."""
    started: bool = False
    has_header: bool = False
    out_of_bounds: int | None = None
    mean_busbw: float | None = None
    under_own_floor: bool = False
    """Whether the tool reported a speed under NCCL_TESTS_MIN_BW."""

    def is_followed_by(self, fields: dict[str, str]) -> bool:
        """Returns whether a comment with these fields begins another run."""
        if fields.keys() & {"version", "collective", "start"}:
            return self.has_header or bool(self.table.rows) or self.symptoms.fatal or self.completed
        return "header" in fields and self.completed

    def note(self, fields: dict[str, str], line: str, whole: bool) -> None:
        self.started |= "concluded" not in fields
        self.version = fields.get("version", self.version)
        self.concluded |= "concluded" in fields
        self.collective = fields.get("collective", self.collective)
        if "start" in fields:
            self.factor = int(fields.get("factor", 2))
            self.max_bytes = int(fields.get("most", 0))
        elif "rank" in fields:
            self._note_rank(int(fields["rank"]), fields["host"], fields["pid"])
            gpu = self.transport.host(fields["host"]).gpu = fields.get("gpu", "").strip()
            self.is_rccl |= is_amd(gpu)
        elif "limit" in fields:
            self.size_limit = int(fields["limit"])
        elif "header" in fields:
            self.unjoined |= self.has_header
            self.has_header = True
            self.table.read_header(line)
        elif "cut_header" in fields:
            self.table.damaged = True
        elif "bad" in fields:
            self.unjoined |= self.out_of_bounds is not None
            bad = int(fields["bad"]) or int(fields["status"] == "FAILED")
            self.out_of_bounds = (self.out_of_bounds or 0) + bad
        elif "mean" in fields and (whole or _is_whole(fields["mean"], fields.get("end", ""))):
            self.mean_busbw = float(fields["mean"]) if fields["mean"][0].isdigit() else 0
            self.under_own_floor |= "FAILED" in fields.get("end", "")

    def _note_rank(self, rank: int, host: str, pid: str) -> None:
        if rank == 0:
            self.unjoined |= self.leader not in (None, (host, pid))
            self.leader = host, pid
        self.ranks.add(rank)
        if len(self.hosts) < _MAX_HOSTS:
            self.hosts.add(host)

    @property
    def completed(self) -> bool:
        has_end = self.mean_busbw is not None or (self.is_rccl and self.concluded)
        return self.out_of_bounds is not None and has_end

    @property
    def size(self) -> int:
        """The number of ranks that ran. A published log may list only some of them."""
        return max(self.ranks, default=-1) + 1

    @property
    def corrupt(self) -> bool:
        return bool(self.table.wrong or self.out_of_bounds)

    def detail(self) -> Object:
        curve = self.table.curve()
        peak_size, peak = max(curve, key=lambda point: point[1], default=(None, None))
        largest, at_largest = curve[-1] if curve else (None, None)
        warning, error = self.symptoms.first_warning, self.symptoms.last_error
        return {
            "collective": self.collective,
            "ncclTestsVersion": self.version,
            "ranks": len(self.ranks) or None,
            "hosts": len(self.hosts) or None,
            "dataRows": self.table.rows,
            "peakBusbw": peak,
            "peakBusbwSize": peak_size,
            "largestSize": largest,
            "busbwAtLargestSize": at_largest,
            "avgBusBandwidth": self.mean_busbw,
            "wrongCount": self.table.wrong,
            "outOfBounds": self.out_of_bounds,
            "transport": self.transport.name(),
            "gpuDirect": self.transport.gpu_direct,
            "failureHosts": sorted(self.symptoms.hosts),
            "firstWarning": warning and {"host": warning.host, "text": warning.message},
            "lastError": error and {"host": error.host, "text": error.message},
            "completed": self.completed,
        }
