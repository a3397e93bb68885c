"""The ledger's records: the frozen plan, and each Workflow's groups with their results.

Users keep these, so a field may be added but never renamed, retyped or removed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby
from typing import Literal

from nvcre.api import names
from nvcre.api.base import Object, Stored
from nvcre.api.conditions import Condition
from nvcre.api.options import TestScale
from nvcre.api.result import Result
from nvcre.catalog.recipe import Recipe


@dataclass(frozen=True)
class Owner:
    """The Certification that a ledger belongs to."""

    name: str
    namespace: str
    uid: str

    @classmethod
    def of(cls, certification: Object) -> "Owner":
        metadata = certification["metadata"]
        return cls(metadata["name"], metadata["namespace"], metadata["uid"])

    @property
    def stem(self) -> str:
        return names.stem(self.name, self.uid)

    @property
    def labels(self) -> dict[str, str]:
        return names.owner_labels(self.name, self.uid)

    @property
    def selector(self) -> str:
        return f"{names.CERTIFICATION_UID}={self.uid}"

    def owning(self, obj: Object) -> Object:
        """A copy of `obj` that is deleted with the Certification."""
        reference = {"apiVersion": names.API_VERSION, "kind": "Certification", "controller": True}
        reference |= {"name": self.name, "uid": self.uid}
        return obj | {"metadata": obj["metadata"] | {"ownerReferences": [reference]}}


class Absence(Stored):
    """Why a node takes no part."""

    reason: str
    message: str


class PlannedNode(Stored):
    name: str
    uid: str
    provider_id: str = ""
    system_uuid: str = ""
    driver: str = ""
    topology: dict[str, str] = {}
    """Its values of the labels that name switches and racks."""


class PlannedCategory(Stored):
    recipe: Recipe
    scale: TestScale
    group_size: int
    multi_node: bool = False
    """The test is meant to cross nodes, so a group of one does not complete it."""
    repeat_count: int = 1
    max_concurrent: int = 0
    min_group_size: int = 2
    start_timeout_seconds: float = 600
    diagnose_on_failure: bool = False
    topology_keys: list[str] = []
    max_below_median_percent: int | None = None
    detects_network: bool = False
    """The sentinel survived, so NADs are listed when the category starts."""
    excluded: dict[str, Absence] = {}


class Plan(Stored):
    """Everything that admission decided. It never changes."""

    format: Literal[1] = 1
    admitted_at: datetime
    nvcre_version: str
    platform: str
    architecture: str
    product: str = ""
    fabric: str | None = None
    nodes: list[PlannedNode]
    """Every target node, usable or not, by name."""
    categories: list[PlannedCategory]
    checks: list[Condition] = []

    @property
    def images(self) -> list[str]:
        return sorted({image for each in self.categories for image in each.recipe.images})


class Group(Stored):
    nodes: list[str]
    result: Result | None = None
    """None until the group has ended."""
    started_at: datetime | None = None
    ended_at: datetime | None = None
    ended_by_itself: bool = False
    """Every judge ended. If not, nvcre ended the group, and Argo may still try to run it."""
    culprit: str | None = None
    """The node whose loss ended the group."""
    log: str | None = None
    """The ConfigMap that has the lines around its failure, under the key `log`."""
    workspace: str = ""
    """Stays the same when the group is restarted from a checkpoint."""


class Reference(Stored):
    api_version: str
    kind: str
    name: str


class Batch(Stored):
    """One Workflow of a round. Most rounds have one."""

    format: Literal[1] = 1
    category: int
    round: int
    index: int = 0
    batches: int = 1
    """How many the round has. Batch 0 is written last, and makes the round count."""
    stage: str
    probe: bool = False
    repeat: int = 0
    workflow: str
    network: str | None = None
    groups: list[Group]
    left: dict[str, Absence] = {}
    """Nodes that had left the category when this round was planned."""
    recorded_at: datetime
    created_at: datetime | None = None
    """When the Workflow was known to exist. From then on it is never created again."""
    closed_at: datetime | None = None
    """When every group had its result and no pod ran."""
    surroundings: list[Reference] = []
    images: dict[str, str] = {}
    """The digest that each image ran at."""


@dataclass(frozen=True)
class Round:
    """Disjoint groups that ran at the same time."""

    stage: str
    groups: Sequence[Group]
    probe: bool = False
    """It was built to isolate a fault: a short sweep by ring, with no thresholds."""
    repeat: int = 0
    """Which of the `repeatCount` passes it belongs to."""


@dataclass
class Ledger:
    plan: Plan
    batches: dict[tuple[int, int, int], Batch] = field(default_factory=dict)
    """By category, round and index."""

    def put(self, batch: Batch) -> None:
        self.batches[batch.category, batch.round, batch.index] = batch

    def batches_of(self, category: int) -> list[Batch]:
        return [self.batches[key] for key in sorted(self.batches) if key[0] == category]

    def rounds(self, category: int) -> list[Round]:
        """The rounds that had groups, in order."""
        rounds = []
        for _, same in groupby(self.batches_of(category), lambda batch: batch.round):
            batches = list(same)
            if groups := [group for batch in batches for group in batch.groups]:
                first = batches[0]
                rounds.append(Round(first.stage, groups, first.probe, first.repeat))
        return rounds

    def absent(self, category: int) -> dict[str, Absence]:
        """The nodes that a category excluded or has lost."""
        absent = dict(self.plan.categories[category].excluded)
        for batch in self.batches_of(category):
            absent |= batch.left
        return absent

    def is_whole(self, reported_rounds: Sequence[int]) -> bool:
        """Whether every batch is here, of at least as many rounds as the status has shown."""
        return all(
            (batch.category, batch.round, index) in self.batches
            for batch in self.batches.values()
            for index in range(batch.batches)
        ) and all(len(self.rounds(i)) >= rounds for i, rounds in enumerate(reported_rounds))

    @property
    def open_batches(self) -> list[Batch]:
        return [batch for _, batch in sorted(self.batches.items()) if not batch.closed_at]
