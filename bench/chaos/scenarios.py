"""The Certifications that a run is made of, each with the outcome that it must have."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from bench.chaos.faults import Card
from nvcre.api import names
from nvcre.api.base import Object
from nvcre.api.status import Verdict
from sandbox.names import Fault

NAMESPACE = "chaos"
URGENT = "urgent"
"""A priority class above that of other people's pods."""


@dataclass(frozen=True)
class Scenario:
    name: str
    nodes: int
    categories: Sequence[str]
    verdict: Verdict | None
    """Unless a Workflow, pod or Node of it is deleted. None where it is itself deleted first."""
    options: Object = field(default_factory=dict)
    planted: Mapping[int, Fault] = field(default_factory=dict)
    """By the node's index. Such a node must never pass, unless it crashes only once."""
    blames: bool = False
    """The planted nodes must be found."""
    fleet: str = "onprem-h100"
    copies: int = 1
    """Certifications that want the same nodes at once."""
    interrupt: Literal["delete", "cancel"] | None = None
    """What the operator does once the test runs."""
    neighbour: bool = False
    """Once the test runs, another owner's pod waits for the first node's GPUs."""


_ALL_REDUCE, _LOOPBACK = "communication/nccl-all-reduce", "communication/nccl-loopback"
_DCGM, _TRAINING = "diagnostics/dcgm-level1", "training/nemotron5-8b"
_HANG = {0: Fault.HANG}

SCENARIOS = (
    Scenario("overflow", 3, [_ALL_REDUCE, _DCGM], Verdict.PASSED, {"nodesPerJob": 2}),
    Scenario("overlap", 2, [_ALL_REDUCE], Verdict.PASSED, fleet="oci-gb300", copies=2),
    Scenario("training", 2, [_TRAINING], Verdict.PASSED),
    Scenario(
        "resume",
        2,
        [_TRAINING],
        Verdict.PASSED,
        {"enableCheckpoint": True, "saveInterval": 20},
        {1: Fault.CRASH_ONCE},
    ),
    Scenario("split", 5, [_LOOPBACK], Verdict.PASSED),
    Scenario("limited", 3, [_DCGM], Verdict.PASSED, {"maxConcurrent": 1}),
    Scenario("expiry", 2, [_LOOPBACK], Verdict.PASSED, {"ttlAfterFinished": "1s"}),
    Scenario("ecc", 2, [_LOOPBACK, _DCGM], Verdict.FAILED, {}, {1: Fault.ECC}, blames=True),
    Scenario(
        "diagnose",
        4,
        [_ALL_REDUCE],
        Verdict.FAILED,
        {"testScale": "diagnose"},
        {2: Fault.CRASH},
        blames=True,
    ),
    Scenario(
        "timeout", 1, [_LOOPBACK], Verdict.FAILED, {"timeoutPerJob": "3s"}, _HANG, neighbour=True
    ),
    Scenario(
        "blocked", 1, [_DCGM], Verdict.INCOMPLETE, {"startTimeout": "5s"}, {0: Fault.NO_SANDBOX}
    ),
    Scenario("cancel", 2, [_ALL_REDUCE], Verdict.INCOMPLETE, {}, _HANG, interrupt="cancel"),
    Scenario(
        "crowded",
        3,
        [_DCGM, _ALL_REDUCE],
        Verdict.INCOMPLETE,
        {"priorityClassName": URGENT},
        neighbour=True,
    ),
    Scenario("delete", 2, [_ALL_REDUCE], None, {}, _HANG, interrupt="delete"),
)


@dataclass
class Trial:
    """One Certification of a scenario, and what was done to it."""

    scenario: Scenario
    name: str
    uid: str
    nodes: Sequence[str]
    exposed: bool = False
    """Its Workflows, pods and Nodes may be deleted."""
    deleted: set[str] = field(default_factory=set)
    """The UIDs of those that were."""
    neighbours: list[str] = field(default_factory=list)
    """Other people's pods that wanted its nodes."""
    evacuated: int | None = None
    """The revision from which their owners deleted them."""
    damaged: int | None = None
    """The revision at which one of its records was damaged."""
    restore: Card | None = None
    backup: Object | None = None
    """The Certification, as it was saved."""
    restored_as: str = ""
    over: bool = False
    """No further fault is meant for it."""

    @property
    def selector(self) -> str:
        return f"{names.CERTIFICATION_UID}={self.uid}"

    @property
    def is_struck(self) -> bool:
        """Its verdict need not be the scenario's."""
        return bool(self.deleted or self.damaged or self.neighbours)

    @property
    def faulty(self) -> set[str]:
        planted = self.scenario.planted.items()
        return {self.nodes[index] for index, fault in planted if fault != Fault.CRASH_ONCE}
