"""The report's JSON form, from which every other form is made.

Users keep these files, so a key may be added but never renamed, retyped or removed.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, AwareDatetime, Field, FiniteFloat

from nvcre.api.base import Object, Stored
from nvcre.api.conditions import Condition
from nvcre.api.findings import Finding, Limit, OfAMetric, Requirement
from nvcre.api.metrics import StoredMetric
from nvcre.api.parts import DeviceKind, FailedPart, Part
from nvcre.api.reasons import NodeReason
from nvcre.api.records import PlannedNode
from nvcre.api.status import FabricFault, NodeCounts, NodeResult, NodeState, Verdict

EXIT_CODES = {Verdict.PASSED: 0, Verdict.FAILED: 1, Verdict.INCOMPLETE: 3, Verdict.REFUSED: 4}
NO_VERDICT_YET = 3

Points = list[tuple[Annotated[int, Field(ge=0)], FiniteFloat]]


def _is_plausible(moment: datetime) -> datetime:
    if not 1970 < moment.year < 9000:
        raise ValueError(f"the year {moment.year} is not that of a run")
    return moment


Time = Annotated[AwareDatetime, AfterValidator(_is_plausible)]


class Node(NodeResult):
    """A target node, with the worst of its results."""

    provider_id: str | None = Field(default=None, alias="providerID")
    system_uuid: str | None = Field(default=None, alias="systemUUID")
    product: str | None = None
    """The model of its GPUs, as its label names it."""
    driver: str | None = None
    versions: dict[str, str] | None = None
    """The versions of software that the output of its tests named."""
    topology: dict[str, str] = {}
    """Its values of the labels that name switches and racks."""
    labels: dict[str, str] | None = None
    """The site's labels that give its place or identity, such as its rack or its BMC."""
    machine: dict[str, str] | None = None
    """Its `serial`, `vendor` and `model`, where a test could read them."""
    rail_ports: list[str] | None = None
    """The device and port of its NIC on each rail."""
    run: str | None = None
    """In a merged report, the Certification that its result comes from."""

    @property
    def uid(self) -> str:
        """A report does not keep the Node's UID."""
        return ""


class FaultyPart(Stored):
    """A GPU, a NIC, a disk or a memory module that did not pass."""

    node: str
    kind: DeviceKind
    index: int
    id: str = ""
    serial: str = ""
    result: NodeState
    reason: str
    message: str = ""
    category: str = ""
    leaf: str | None = None
    """For a NIC, its leaf switch: the rail, and the topology label of its node."""
    expected_gbps: FiniteFloat | None = None
    measured_gbps: FiniteFloat | None = None


class NotChecked(Stored):
    """Something that a category could not check on some nodes. It keeps no node from passing."""

    category: str
    what: str
    """Such as `the kernel log`, `the speed` or `the NICs`."""
    why: str
    nodes: list[str]


class ReducedLink(Stored):
    """A link that is slower than its card allows, as some machines are built."""

    link: str
    """Such as `PCIe x8`."""
    nodes: list[str]


class Problem(Stored):
    """Nodes that a category did not clear, all for the same reason."""

    nodes: Annotated[list[str], Field(min_length=1)]
    result: NodeState
    reason: str
    message: str = ""


class FailureLog(Stored):
    node_name: str
    """The first node of the group."""
    reason: str
    tail: str


class SignOffFinding(Problem):
    """A failure or a gap in testing that one run found on some nodes, and whether it is cleared."""

    run: str
    time: Time
    test: str
    """The label of its category in the merged report."""
    demand: Requirement
    cleared_by: str | None = None
    """The run that cleared it, by a pass or by finding a new machine. Absent while it is open."""
    cleared_at: Time | None = None
    replaced: dict[str, str] | None = None
    """For each node that has been replaced since, the ID of the machine that had the finding."""
    part: Part | None = None
    """The device that a cleared finding named."""
    same_part: bool | None = None
    """Whether that very device passed later. Absent if the later run did not identify it."""
    replaced_by: Part | None = None
    """The device that the later run found in its place."""
    retested: str | None = None
    """For a failed node, what a later run showed of it, and why that did not clear it."""

    @property
    def repair(self) -> str:
        """What became of the device, in words. Empty if the finding named no device."""
        if new := self.replaced_by:
            return f"replaced by serial {new.serial}" if new.serial else f"replaced by {new.id}"
        if self.part is None:
            return ""
        kind = self.part.kind.upper() if self.part.kind in ("gpu", "nic") else self.part.kind
        if self.same_part:
            return f"the same {kind}, passed later"
        return f"it is not known whether the {kind} was replaced"


class Basis(Stored):
    """The pass that gives some nodes their result in a category of a merged report."""

    nodes: list[str]
    run: str
    time: Time
    criteria: dict[str, str] = {}
    largest_group: int | None = None
    """The size of the largest group in which these nodes have a pass that counts."""
    largest_group_run: str | None = None


class PassedGroup(Stored):
    nodes: list[str]
    probe: bool = False
    """Whether it was a short test of a search, with no thresholds."""
    metrics: dict[str, FiniteFloat] = {}
    transport: str | None = None
    floor: Limit | None = None


class FailedGroup(Stored):
    name: str
    node_count: int
    nodes: list[str]
    reason: str
    message: str = ""
    stage: str = ""
    start_time: Time | None = None
    completion_time: Time | None = None
    command: str = ""
    """What each rank ran."""
    curve: Points = []
    failure_log: FailureLog | None = None
    probe: bool | None = None
    transport: str | None = None
    limits: list[Limit] | None = None


class Bandwidth(Stored):
    size: str
    alg_bw: str = Field(alias="algBW")
    bus_bw: str = Field(alias="busBW")
    samples: int


class GroupBandwidth(Stored):
    group_name: str
    nodes: list[str]
    bus_bw: str = Field(alias="busBW")
    transport: list[str] | None = None
    below_min: bool
    failed: bool


class Clique(Stored):
    name: str
    total: int
    validated: int
    passed: bool


class Domain(Stored):
    name: str
    node_count: int
    goodput: str
    tflops: str
    step_time: str


class Iteration(Stored):
    number: int
    status: str
    duration: str


class DiagnoseTest(Stored):
    stage: str
    name: str
    nodes: list[str]
    bus_bw: str = Field(alias="busBW")
    passed: bool


class Diagnose(Stored):
    stage: str
    rounds: int
    healthy_count: int
    suspect_count: int
    confirmed_faulty: list[str] | None = None
    infrastructure_faults: list[str] | None = None
    max_bw: str | None = Field(default=None, alias="maxBW")
    max_bw_nodes: list[str] | None = Field(default=None, alias="maxBWNodes")
    min_bw: str | None = Field(default=None, alias="minBW")
    min_bw_nodes: list[str] | None = Field(default=None, alias="minBWNodes")
    tests: list[DiagnoseTest] | None = None


class Speed(OfAMetric):
    unit: str
    median: FiniteFloat
    worst: FiniteFloat
    floor: FiniteFloat | None = None
    """The default floor, or the threshold where that is a plain lower limit."""
    ceiling: FiniteFloat | None = None
    """What the hardware could do, of which a default floor is a share."""
    basis: str | None = None
    """Where the ceiling comes from."""
    transport: list[str] | None = None
    by_stage: dict[str, list[FiniteFloat]] = {}
    """Every group's speed, by the kind of round that it ran in."""
    curves: dict[str, Points] = {}
    """Bus bandwidth in GB/s by message size in bytes: `median` and `slowest`."""


class CategoryReport(Stored):
    domain: str
    variant: str
    label: str
    """The variant, with ` [2]` and so on where a Certification repeats it."""
    status: Literal["Pending", "Running", "Succeeded", "Failed"]
    failure_reason: str | None = None
    status_detail: str | None = None
    runtime: str | None = None
    runtime_seconds: FiniteFloat | None = None
    test_scale: str | None = None
    nodes_per_job: Annotated[int, Field(ge=1)] | None = None
    min_nodes: Annotated[int, Field(ge=1)] = 1
    """The smallest group that can run it."""
    jobs: int | None = None
    rounds: int = 0
    mnnvl: str | None = None
    transport: list[str] | None = None
    hint: str | None = None
    env: list[str] | None = None
    """The names of the variables that the manifest sets."""
    metrics: dict[str, FiniteFloat] = {}
    """The median over the groups, under the threshold keys."""
    figures: list[StoredMetric] | None = None
    """The metrics measured for each GPU or NIC. The values are in each node's `devices`."""
    speed: Speed | None = None
    network_speed: Speed | None = None
    """The speed of a search's pairs over the network, if the full test took another path."""
    speed_judged: bool | None = None
    unjudged: str | None = None
    """Why the speed was not judged, and how to change that."""
    unused: list[str] | None = None
    """Hardware that carried none of the test's data."""
    common_cause: str | None = None
    passed: int = 0
    tested: int = 0
    findings: list[Finding] | None = None
    """What the category found, and on which parts. Absent from reports of formats 1 and 2."""
    problems: list[Problem] = []
    """Each node's result in words. A node that is in none of them passed this category."""
    criteria: dict[str, str] = {}
    """The settings that decide how hard the test is to pass."""
    settings: dict[str, str] = {}
    """The other settings that bear on its speed."""
    versions: dict[str, list[str]] = {}
    images: dict[str, str] = {}
    """The digest that each image ran at. It is empty if no kubelet reported it."""
    bandwidth: list[Bandwidth] | None = None
    group_bandwidth: list[GroupBandwidth] | None = None
    failed_groups: list[FailedGroup] | None = None
    passed_groups: list[PassedGroup] | None = None
    """The groups that passed and that have several nodes or a speed."""
    completion_time: Time | None = None
    basis: list[Basis] | None = None
    """In a merged report, the passes that the nodes' results come from."""
    retest: bool | None = None
    """In a merged report, whether it is a harder form of a test that only a finding asked for."""
    cliques: list[Clique] | None = None
    domains: list[Domain] | None = None
    iterations: list[Iteration] | None = None
    diagnose: Diagnose | None = None

    @property
    def name(self) -> str:
        return f"{self.domain}/{self.variant}"

    def problem_by_node(self) -> dict[str, Problem]:
        return {name: problem for problem in self.problems for name in problem.nodes}

    def results(self, nodes: Iterable[Node]) -> Iterator[NodeResult]:
        """Yields each node's result in this category."""
        problems = self.problem_by_node()
        for node in nodes:
            own: Object = {"result": NodeState.PASSED, "reason": NodeReason.PASSED}
            if problem := problems.get(node.name):
                own = problem.model_dump(exclude={"nodes"}) | {"category": self.name}
            yield NodeResult(name=node.name, **own)


class FailedNode(Stored):
    name: str
    reason: str
    message: str


class Slowdown(Stored):
    category: str
    nodes: list[str] = []
    """Empty for the category's median."""
    before: FiniteFloat
    after: FiniteFloat
    percent: FiniteFloat
    unit: str


class Baseline(Stored):
    name: str
    compared: int
    """Categories that have a speed in both reports."""
    slower: list[Slowdown] = []
    differences: list[str] = []
    """Settings that are not the same, and so may explain a change."""
    max_slowdown: FiniteFloat | None = None
    """The greatest slowdown that is allowed, in percent."""

    @property
    def regressions(self) -> list[Slowdown]:
        limit = self.max_slowdown
        return [] if limit is None else [each for each in self.slower if each.percent > limit]

    @property
    def is_void(self) -> bool:
        """Whether a limit was set but no speed could be compared."""
        return self.max_slowdown is not None and not self.compared


class Run(Stored):
    name: str
    start_time: Time
    completion_time: Time | None = None
    verdict: Verdict
    nodes: int


class SignOff(Stored):
    """The runs that a merged report was made from, and the requirements that it had to meet."""

    runs: list[Run]
    cluster_checked_at: Time | None = None
    """When the machines were compared with the cluster's. Absent if they were not."""
    max_age: str | None = None
    oldest_pass_time: Time | None = None
    """The time of the oldest pass that it rests on, even if that pass is too old to count."""
    expected_nodes: int | None = None
    withdrawn: list[str] = []
    """Nodes that were tested but are left out of the sign-off."""
    findings: list[SignOffFinding] = []
    """The findings that are still open, and every failure that was cleared."""
    left_out: list[str] | None = None
    """The runs of this namespace that were left out, and found a failure that still stands."""
    warnings: list[str] = []


class Report(Stored):
    """What one Certification found, or several once merged."""

    schema_version: Literal[1]
    name: str
    namespace: str = ""
    verdict: Verdict | None = None
    """Null while it runs."""
    result: Literal["PASSED", "INCOMPLETE", "FAILED", "RUNNING"]
    """Follows the conditions, as in NVCRE (Go): a refused or cancelled run is `FAILED`."""
    reason: str = ""
    message: str = ""
    notice: str | None = None
    """The part of `message` that the nodes' results do not repeat. Absent from format 1."""
    failure_reason: str | None = None
    platform: str = ""
    gpu: str = ""
    fabric: str | None = None
    start_time: Time
    completion_time: Time | None = None
    report_time: Time
    nvcre_version: str = ""
    counts: NodeCounts = NodeCounts()
    total_nodes: int = 0
    """The number of target nodes, without those that no category could use."""
    excluded_nodes: list[str] | None = None
    exclusion_reason: str | None = None
    failed_nodes: list[str] = []
    failed_node_details: list[FailedNode] = []
    parts: list[FaultyPart] | None = None
    """Absent if no category reads GPUs or NICs one by one."""
    fabric_faults: list[FabricFault] = []
    not_checked: list[NotChecked] | None = None
    """Absent if the run has no results for nodes, or if an earlier release ended it."""
    reduced_links: list[ReducedLink] | None = None
    notes: list[str] = []
    statements: list[str] | None = None
    """The notes that limit what the run covered."""
    checks: list[Condition] = []
    categories: list[CategoryReport] = []
    rack_key: str | None = None
    """The label by which the page groups nodes."""
    nodes: list[Node] = []
    partners: list[PlannedNode] | None = None
    """The nodes that the run borrowed. `nodes` has only those that it found failed or suspect."""
    manifest: Object = {}
    """The Certification, with possible credentials hidden."""
    merged_from: list[str] | None = None
    sign_off: SignOff | None = None
    baseline: Baseline | None = None
    uncleared: list[str] | None = None
    """The nodes that passed, but have a kept-out part or, after a rerun, an open finding."""
    kept_out: list[FailedPart] | None = None
    """The parts that have failed so often that no pass clears them. It takes node marks to know."""
    local: bool | None = None
    """Whether it comes from `nvcre check`, which runs without a cluster."""
    records: Object | None = None
    """What `nvcre check` keeps for a merge to compare. Its form is not an interface."""
    sets: list["Report"] | None = None
    """For a mixed fleet, a whole report on each set of like machines. The keys above have all."""
    set: str | None = None
    """In each of those reports, the name of its set."""
    spec_indexes: list[int] | None = None
    """Where each category is in the Certification's spec, if these machines ran only some."""

    @property
    def sections(self) -> list["Report"]:
        """The report on each set of like machines. A fleet of one kind is one set."""
        return self.sets or [self]

    @property
    def is_format1(self) -> bool:
        return self.notice is None

    @property
    def has_findings(self) -> bool:
        """Whether its categories store findings, which those of formats 1 and 2 do not."""
        return all(category.findings is not None for category in self.categories)

    @property
    def exit_code(self) -> int:
        if self.baseline and self.baseline.regressions:
            return EXIT_CODES[Verdict.FAILED]
        falls_short = self.uncleared or any(
            s.baseline and s.baseline.is_void for s in self.sections
        )
        if falls_short and self.verdict == Verdict.PASSED:
            return EXIT_CODES[Verdict.INCOMPLETE]
        return EXIT_CODES[self.verdict] if self.verdict else NO_VERDICT_YET

    def wire(self) -> Object:
        found = super().wire()
        for fault in () if self.is_format1 else found["fabricFaults"]:
            fault.setdefault("rail", None)
        if self.sets:
            found["sets"] = [each.wire() for each in self.sets]
        return {"schemaVersion": self.schema_version, "name": self.name, "verdict": None} | found


def exit_code(reports: Sequence[Report]) -> int:
    """Returns the exit code of the worst verdict."""
    worst_first = [EXIT_CODES[verdict] for verdict in Verdict]
    return min((report.exit_code for report in reports), key=worst_first.index)
