"""What a policy stores about a node, and on each Certification that it creates.

These records outlive upgrades, so fields may only be added.
"""

from dataclasses import dataclass
from enum import StrEnum

from pydantic import AwareDatetime, FiniteFloat

from nvcre.api import names
from nvcre.api.base import Stored
from nvcre.api.policy import Cause
from nvcre.engine.machines import is_same

POLICY_RUN = f"{names.GROUP}/policy-run"
RECORDED = f"{names.GROUP}/recorded"
"""Set on a Certification once its results are recorded. It lists the failed and suspect nodes."""


@dataclass(frozen=True, slots=True)
class Signals:
    """The values that reveal a change of a Node. All but the driver are digests, or empty.

    The controller holds one for every Node, and a pydantic model would take far more memory.
    """

    uid: str
    system_uuid: str = ""
    provider_id: str = ""
    boot: str = ""
    driver: str = ""
    request: str = ""

    def changes(self, now: "Signals") -> list[Cause]:
        """Returns what has changed. A value that has gone missing is not a change."""
        found = [] if is_same(self, now) else [Cause.REPLACED]
        if now.boot not in ("", self.boot):
            found.append(Cause.REBOOTED)
        if self.driver and now.driver not in ("", self.driver):
            found.append(Cause.DRIVER_CHANGED)
        return found


class MetricHistory(Stored):
    """One metric of a node over time, from tests that can be compared with each other."""

    test: str
    """A digest of the category with its options."""
    category: str
    metric: str
    nodes: int = 1
    """The size of the group that was measured."""
    transport: str = ""
    values: list[FiniteFloat]
    """The first few values on this machine, and then the latest few."""

    @property
    def key(self) -> tuple[str, str, int, str]:
        return self.test, self.metric, self.nodes, self.transport


class Attempts(Stored):
    """The runs in a row that left a node without a clean pass."""

    count: int
    at: AwareDatetime
    seen: Signals
    template: str
    why: str
    at_once: bool = False
    """Whether the next run may start without a wait, as only a partner was at fault."""


class Look(Stored):
    """The last look at a node while other pods held its GPUs."""

    at: AwareDatetime
    seen: Signals
    outcome: str
    """What came of the look, as a sentence."""


class NodeRecord(Stored):
    policy: str
    """As `namespace/name`."""
    run: str = ""
    """The UID of the last Certification that was recorded here."""
    seen: Signals | None = None
    """The node's signals at the time of its last result."""
    tested_at: AwareDatetime | None = None
    passed: bool = False
    """Whether that result was a pass in every category."""
    categories: list[str] | None = None
    """The categories of that result. Earlier releases did not store them."""
    opens_gate: bool = False
    """Whether the node passed while it had the gate taint, and has had the taint ever since."""
    finding: str = ""
    """A digest of the failures in its mark, as they were last seen."""
    failures: int = 0
    """How many results in a row left this machine failed."""
    attempts: Attempts | None = None
    look: Look | None = None
    history: list[MetricHistory] = []

    def but(self, **changes: object) -> "NodeRecord":
        return self.model_copy(update=changes)


class Purpose(StrEnum):
    """Why a run is started, the most urgent first."""

    GATE = "Gate"
    CHANGE = "Change"
    ROUTINE = "Routine"
    LOOK = "Look"


class RunRequest(Stored):
    """Why and on which nodes a run was started. It is an annotation of the Certification."""

    policy: str = ""
    """The policy's UID. The policy does not own the run, which must outlive it as evidence."""
    number: int
    purpose: str
    template: str
    """A digest of the policy's template."""
    categories: list[str] | None = None
    nodes: dict[str, Signals]
    gated: list[str] = []
    partners: list[str] = []

    @property
    def is_look(self) -> bool:
        return self.purpose == Purpose.LOOK
