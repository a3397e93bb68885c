"""What a test found, on which part, and what a later pass must show to clear it.

The verdict, the reports, the node marks, a merge, a rerun and a policy all derive from findings.
Users keep these records, so a field may be added but never renamed, retyped or removed.
"""

from collections import defaultdict
from typing import Annotated, Literal

from pydantic import Field, FiniteFloat

from nvcre.api.base import Stored
from nvcre.api.metrics import Metric
from nvcre.api.parts import Part
from nvcre.api.reasons import NodeReason
from nvcre.api.status import FabricFault, NodeState


class OfAMetric(Stored):
    metric: str
    better: Literal["lower"] | None = None
    """Absent where higher is better."""

    @property
    def scale(self) -> Metric:
        """A Metric with just enough in it to compare two values."""
        return Metric(self.metric, better=self.better or "higher")


class Limit(OfAMetric):
    """A speed that a test had to reach, other than those in its criteria."""

    kind: str
    """What set it: the groups' `median`, the hardware's `floor`, or the links of its `peers`."""
    value: FiniteFloat
    """The worst value that passes."""
    probe: bool = False
    """Whether the limit is for the two-node tests of a search."""
    required: bool = True
    """If false, the limit applies only to a retest that runs two-node tests."""


class Requirement(Stored):
    """What a later pass must show to clear a finding."""

    category: str
    criteria: dict[str, str] = {}
    together: list[str] = []
    """Nodes that must pass in one group."""
    across: str | None = None
    """A topology label. The group must span the switch that this label names on the node."""
    over_network: bool = False
    """Whether the data must go through the NICs, rather than only over NVLink."""
    limits: list[Limit] = []
    longer: dict[str, int] | None = None
    """After wrong values, the criteria that make the retest far longer than the failed test."""
    gpu: Part | None = None
    """The GPU that gave the wrong values. Once it is replaced, `longer` no longer applies."""


class Finding(Stored):
    """One cause for which some nodes did not pass a category."""

    nodes: Annotated[list[str], Field(min_length=1)]
    result: NodeState
    """The result that this gives the nodes. `Passed` marks a remark, such as a low speed."""
    reason: str
    message: str = ""
    remedy: str | None = None
    vendor: str | None = None
    """The maker of the nodes' GPUs, if not NVIDIA. It decides which tools the remedy names."""
    symptom: str | None = None
    """The judge's reason, if a test ran and failed. Null if the nodes were just not tested."""
    part: Part | None = None
    """The smallest part that the evidence names, if it names one."""
    explained_by: Part | None = None
    """The part that another finding of the run names, if that part caused this finding too."""
    over_network: bool | None = None
    """Whether the failed test sent its data through the NICs."""
    left_out: bool | None = None
    """Whether the nodes were in no group that ran."""
    tainted: tuple[str, ...] | None = None
    """The devices whose taints kept the nodes out, each with its identifiers."""
    expected_gbps: FiniteFloat | None = None
    measured_gbps: FiniteFloat | None = None
    link: str | None = None
    """The other end of the link: a NIC's leaf switch, or the nodes' port for a switch."""
    either_side: bool | None = None
    """Whether the same fault at the other end would give the same measurements."""
    retest: list[Requirement] = []
    """A node must meet the requirements whose `together` lists it, or else those without one."""

    @property
    def is_failure(self) -> bool:
        return self.symptom is not None

    @property
    def text(self) -> str:
        """The finding's message for each of its nodes."""
        if self.reason == NodeReason.COMMON_CAUSE:
            return "failed as the other nodes did"
        named = self.part if self.part and self.part.kind != "node" else None
        text = f"{named.full_name}: {self.message}" if named else self.message
        if self.explained_by and not named and self.explained_by.kind != "node":
            return f"{text.rstrip('.')}; the cause is {self.explained_by.name}"
        return text

    @property
    def fabric_fault(self) -> FabricFault | None:
        """The finding as a report lists it, if it names a switch and has no other cause."""
        if not (self.part and self.part.is_switch) or self.explained_by:
            return None
        return FabricFault(
            key=self.part.label,
            value=self.part.id,
            nodes=self.nodes,
            message=self.message,
            rail=self.part.index,
            part=None if self.part.kind == "switch" else self.part.kind,
            port=self.link,
            expected_gbps=self.expected_gbps,
            measured_gbps=self.measured_gbps,
            either_side=self.either_side,
        )

    def requirements(self) -> dict[str, list[Requirement]]:
        """Returns what each node must meet."""
        listed = defaultdict(list)
        for each in self.retest:
            for name in each.together:
                listed[name].append(each)
        general = [each for each in self.retest if not each.together]
        return {name: listed.get(name, general) for name in self.nodes}
