"""The input and the output of supervising a batch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from nvcre.api.reasons import GroupReason
from nvcre.api.records import Batch, Exclusion, Group, PlannedCategory, Round
from nvcre.api.result import Outcome, Result
from nvcre.controller.model.children import Pod, Workflow
from nvcre.engine.verdict import Stop

REMEDIES: dict[str, str] = {
    GroupReason.START_TIMEOUT: "Remove what blocks the pods, or raise startTimeout.",
    GroupReason.JOB_TIMED_OUT: (
        "Look for a hung GPU or a link that is down, or raise timeoutPerJob."
    ),
    GroupReason.EVICTED: (
        "Run the test again; if it was preempted, with a higher priority class that never preempts."
    ),
    GroupReason.POD_LOST: "Find what ended the pod, and run the test again.",
    GroupReason.NO_RESULT: "Read the pod's log, and check that the judge's image is nvcre's.",
    GroupReason.LOOK_NOT_ALLOWED: (
        "Set runtimeClassName to NVIDIA's RuntimeClass, or test the node when it is idle, with "
        "besideJobs: false."
    ),
    GroupReason.NODE_NOT_READY: "Check the node's kubelet and kernel log, then test it again.",
    GroupReason.NODE_CORDONED: "Find who cordoned the node and why, then test it again.",
    GroupReason.NODE_GONE: "Run the test again on the nodes that exist now.",
    GroupReason.WORKFLOW_ENDED: "Read the Workflow's status and the log of Argo's controller.",
    GroupReason.WORKFLOW_DELETED: (
        "Run the test again; `nvcre cancel` stops a run and keeps its results."
    ),
}
"""The remedy for each reason that the controller gives a group when its judge gave none."""


@dataclass(frozen=True)
class BatchView:
    """All that is known about a batch at one moment."""

    batch: Batch
    category: PlannedCategory
    pods: Sequence[Pod]
    workflow: Workflow | None
    """None if it is not created yet, or is confirmed to be deleted."""
    lost_nodes: Mapping[str, Exclusion]
    now: datetime
    since: datetime
    """When the Workflow was created, or else when that was first tried."""
    history: Sequence[Round] = ()
    rest_of_round: Sequence[Group] = ()
    """The groups of the round's other batches."""
    warnings: Mapping[str, str] = field(default_factory=dict)
    """The latest Warning Event of each pod, by UID. Multus and volumes complain only there."""
    obstacle: str | None = None
    """Why the Workflow could not be created yet."""
    stop: Stop | None = None
    taken: Callable[[str], Exclusion | None] = lambda node: None
    """Returns an exclusion if others have taken a node, by a taint or by holding its GPUs."""


@dataclass
class BatchActions:
    ended: dict[int, Group] = field(default_factory=dict)
    """Groups that have just got their result."""
    log_pods: dict[int, Pod] = field(default_factory=dict)
    """For each group that did not pass, the pod whose log is saved."""
    remove: list[tuple[Pod, str]] = field(default_factory=list)
    """Pods to end, and why."""
    blocked: list[str] = field(default_factory=list)
    wants_warnings: bool = False
    holds_gpus: bool = False
    """Whether a pod is still live, and worth waiting for."""
    wake_at: datetime | None = None
    terminate: bool = False
    """Whether Argo must stop the Workflow."""
    close: bool = False
    """Whether every group has its result, and no pod runs."""
    left: dict[str, Exclusion] = field(default_factory=dict)
    """Nodes that leave the category now."""

    def requeue_at(self, moment: datetime) -> None:
        self.wake_at = min(moment, self.wake_at or moment)


class Ending(NamedTuple):
    result: Result
    culprit: str | None = None
    by_itself: bool = False


def no_result(reason: str, text: str) -> Result:
    return Result(
        verdict=Outcome.NO_RESULT, reason=reason, message=text, remedy=REMEDIES.get(reason)
    )
