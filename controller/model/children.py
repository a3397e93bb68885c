"""The few fields of nvcre's own pods and Workflows that supervision reads."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from nvcre.api import names
from nvcre.api.base import Object
from nvcre.api.result import Result
from nvcre.api.text import clip

_ROUTINE_WAITS = ("ContainerCreating", "PodInitializing")


@dataclass(frozen=True, slots=True)
class Pod:
    name: str
    uid: str
    owner: str
    """The Certification's UID."""
    workflow: str
    group: int
    rank: int
    is_judged: bool
    node: str
    phase: str
    created: datetime
    """When it was created, or when a queue released it, since time in a queue does not count."""
    gated: bool = False
    started: datetime | None = None
    """When the test itself began; for a worker, when sshd became ready."""
    finished: datetime | None = None
    """When `main` ended."""
    exit_code: int | None = None
    termination: str = ""
    deleted: datetime | None = None
    """When its deletion was asked for."""
    due: datetime | None = None
    """When its grace period ends, after its deletion or after nvcre ended it."""
    gone: bool = False
    is_replacement: bool = False
    """Whether Argo made it in place of a pod that the controller never saw."""
    has_running_container: bool = False
    disruption: str | None = None
    """Why Kubernetes evicted or preempted it."""
    trouble: str | None = None
    """Why it does not start, or failed, in the cluster's words."""
    images: tuple[tuple[str, str], ...] = ()
    result: Result | None = None
    """Its result in one of its pairs, from its log. Only a copy for that pair has it."""
    awaits_log: bool = False
    """Whether such a result is still to be read."""

    @property
    def is_over(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def is_live(self) -> bool:
        """Whether the pod holds its GPUs, or may yet get them."""
        return not self.gone and (self.has_running_container or not self.is_over)


@dataclass(frozen=True, slots=True)
class Workflow:
    name: str
    owner: str
    phase: str
    """Empty until an Argo controller claims it."""
    message: str
    is_shut_down: bool
    is_held: bool = False
    uid: str = ""

    @property
    def is_over(self) -> bool:
        return self.phase in ("Succeeded", "Failed", "Error")


def read_workflow(workflow: Object) -> Workflow:
    metadata, status = workflow["metadata"], workflow.get("status") or {}
    # Argo's nodes are read only for their messages, which say why a pod could not be created.
    pending = (node for node in status.get("nodes", {}).values() if node.get("phase") == "Pending")
    messages = (part.get("message", "") for part in (status, *pending))
    return Workflow(
        name=metadata["name"],
        owner=metadata.get("labels", {}).get(names.CERTIFICATION_UID, ""),
        phase=status.get("phase", ""),
        message=clip(
            next((text for text in messages if text and text not in _ROUTINE_WAITS), ""), 512
        ),
        is_shut_down=bool(workflow["spec"].get("shutdown")),
        is_held=names.UNRECORDED in metadata.get("finalizers", ()),
        uid=metadata.get("uid", ""),
    )


def read_pod(pod: Object) -> Pod | None:
    """Returns None for a pod that is not part of a group."""
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
    labels = metadata.get("labels", {})
    group, rank = labels.get(names.GROUP_INDEX, ""), labels.get(names.RANK, "")
    if not (group.isdecimal() and rank.isdecimal() and names.WORKFLOW in labels):
        return None

    every = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
    states = {container["name"]: container.get("state", {}) for container in every}
    conditions = {condition["type"]: condition for condition in status.get("conditions", [])}
    is_judged = labels.get(names.ROLE) != names.Role.WORKER
    ended = states.get(names.MAIN, {}).get("terminated")
    created = datetime.fromisoformat(metadata["creationTimestamp"])
    due = _time(metadata.get("deletionTimestamp"))
    return Pod(
        name=metadata["name"],
        uid=metadata["uid"],
        owner=labels.get(names.CERTIFICATION_UID, ""),
        workflow=labels[names.WORKFLOW],
        group=int(group),
        rank=int(rank),
        is_judged=is_judged,
        node=spec.get("nodeName", ""),
        phase=status.get("phase", "Pending"),
        created=created,
        gated=bool(spec.get("schedulingGates")),
        started=_started(states, conditions, is_judged),
        finished=None if ended is None else _time(ended.get("finishedAt")) or created,
        exit_code=ended and ended["exitCode"],
        termination=ended.get("message", "") if ended else "",
        deleted=due and due - timedelta(seconds=metadata.get("deletionGracePeriodSeconds", 0)),
        due=min(filter(None, (due, _due_by_mark(pod))), default=None),
        has_running_container=any("running" in state for state in states.values()),
        disruption=_disruption(status, conditions),
        trouble=_trouble(status, states, conditions),
        images=tuple((c["image"], c["imageID"]) for c in every if c.get("imageID")),
    )


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


def _due_by_mark(pod: Object) -> datetime | None:
    mark = pod["metadata"].get("annotations", {}).get(names.ENDED)
    failed = pod.get("status", {}).get("phase") == "Failed"
    if mark and (failed or pod["spec"].get("activeDeadlineSeconds") == 1):
        grace = timedelta(seconds=pod["spec"].get("terminationGracePeriodSeconds", 30))
        with suppress(ValueError, OverflowError):  # Anyone can edit an annotation.
            return datetime.fromisoformat(mark).astimezone(UTC) + grace
    return None


def _started(states: Object, conditions: Object, is_judged: bool) -> datetime | None:
    if is_judged:
        state = states.get(names.WORKLOAD, {})
        run = state.get("running") or state.get("terminated") or {}
        return None if run.get("reason") == "StartError" else _time(run.get("startedAt"))
    ready = conditions.get("Ready", {})
    return _time(ready.get("lastTransitionTime")) if ready.get("status") == "True" else None


def _describe(part: Object) -> str:
    return clip(": ".join(filter(None, (part.get("reason"), part.get("message")))), 512)


def _disruption(status: Object, conditions: Object) -> str | None:
    for type_ in ("DisruptionTarget", "TerminationTarget"):  # The second is Kueue's.
        if (target := conditions.get(type_, {})).get("status") == "True":
            return _describe(target)
    return _describe(status) if status.get("reason") in ("Evicted", "Preempting") else None


def _trouble(status: Object, states: Object, conditions: Object) -> str | None:
    if status.get("phase") == "Failed" and status.get("message"):
        return _describe(status)
    if (scheduled := conditions.get("PodScheduled", {})).get("status") == "False":
        return _describe(scheduled)
    for name, state in states.items():
        waiting, ended = state.get("waiting"), state.get("terminated")
        if waiting and waiting.get("reason") not in _ROUTINE_WAITS:
            return f"container {name}: {_describe(waiting)}"
        if ended and ended["exitCode"] not in (0, 143):
            return f"container {name} exited with {ended['exitCode']}: {_describe(ended)}"
    return None
