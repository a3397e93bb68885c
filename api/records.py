"""The ledger's records: the frozen plan, the groups with their results, and what those meant.

Users keep these, so a field may be added but never renamed, retyped or removed.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from itertools import groupby
from typing import Literal

from pydantic import Field, ValidationInfo, model_validator

from nvcre.api import kinds, names, privacy
from nvcre.api.base import Object, Stored
from nvcre.api.certification import CertificationSpec
from nvcre.api.conditions import Condition
from nvcre.api.findings import Finding
from nvcre.api.metrics import Shortfall
from nvcre.api.options import Options
from nvcre.api.reasons import SLOW, CategoryReason
from nvcre.api.recipe import Recipe
from nvcre.api.result import Outcome, Result
from nvcre.api.status import CertificationStatus, FabricFault, NodeResult, NodeState
from nvcre.api.text import listing


@dataclass(frozen=True)
class Owner:
    """The Certification that a ledger belongs to."""

    name: str
    namespace: str
    uid: str
    """The UID that it had when its run began. The names of its objects derive from this."""
    kind: str = kinds.CERTIFICATION.name
    restored_as: str = ""
    """The UID that it has now, if it came back from a backup."""
    set_number: int = 0
    """In a mixed fleet, the set of machines whose objects it names. The first set is 1."""

    @classmethod
    def of(cls, certification: Object) -> "Owner":
        metadata = certification["metadata"]
        name, namespace, uid = metadata["name"], metadata["namespace"], metadata["uid"]
        # A copy under another name is another run.
        stamp = metadata.get("annotations", {}).get(names.RUN, "")
        first = re.fullmatch(rf"{re.escape(name)}/(\w[-\w]{{34}}\w)", stamp, re.ASCII)
        if first and first[1] != uid:
            return cls(name, namespace, first[1], restored_as=uid)
        return cls(name, namespace, uid)

    @property
    def stamp(self) -> str:
        """The value of the annotation by which a restored Certification finds its records."""
        return f"{self.name}/{self.uid}"

    def manifest(self, spec: Object) -> Object:
        """Returns the Certification with this spec, with possible credentials hidden."""
        metadata = {"name": self.name, "namespace": self.namespace}
        kind = {"apiVersion": names.API_VERSION, "kind": self.kind}
        return kind | {"metadata": metadata, "spec": privacy.withhold(spec)}

    def of_set(self, number: int) -> "Owner":
        return replace(self, set_number=number)

    @property
    def seed(self) -> str:
        """What makes the names of its objects unique."""
        return f"{self.uid}/{self.set_number}" if self.set_number else self.uid

    @property
    def stem(self) -> str:
        return names.stem(self.name, self.seed)

    @property
    def labels(self) -> dict[str, str]:
        return names.owner_labels(self.name, self.uid)

    @property
    def selector(self) -> str:
        return f"{names.CERTIFICATION_UID}={self.uid}"

    @property
    def reference(self) -> Object:
        kind = {"apiVersion": names.API_VERSION, "kind": self.kind}
        return kind | {"name": self.name, "uid": self.restored_as or self.uid}

    def owning(self, obj: Object) -> Object:
        """Returns a copy of `obj` that is deleted with the Certification."""
        reference = self.reference | {"controller": True}
        return obj | {"metadata": obj["metadata"] | {"ownerReferences": [reference]}}


class Exclusion(Stored):
    """Why a node takes no part."""

    reason: str
    message: str
    remedy: str | None = None
    """What to do, where the usual remedy of the reason would mislead."""
    tainted: tuple[str, ...] | None = None
    """The devices that their DRA driver has taken out of service, each with its identifiers."""


def describe_exclusions(absent: Mapping[str, Exclusion]) -> str:
    """Returns why nodes are left out. Nodes with the same message are named together."""
    by_message = defaultdict(list)
    for name, absence in absent.items():
        by_message[absence.message].append(name)
    lines = (f"{listing(nodes)}: {message}" for message, nodes in by_message.items())
    return listing(lines, separator=". ")


class PlannedNode(Stored):
    name: str
    uid: str
    provider_id: str = ""
    system_uuid: str = ""
    product: str = ""
    driver: str = ""
    topology: dict[str, str] = {}
    """Its values of the labels that name switches and racks."""
    labels: dict[str, str] | None = None
    """The labels that give its place or identity, for tickets."""


RULES_VERSION = 4
"""Raise it when rounds are chosen differently, so that no earlier release resumes such a run."""


class Rules(Stored):
    """The numbers by which a category is judged. The plan keeps them through an upgrade."""

    version: int = RULES_VERSION
    partners: int = Field(default=2, alias="witnesses")
    """A part is blamed only after it has failed with this many different healthy partners."""
    max_no_results: int = Field(default=3, alias="blanks")
    """A search gives up on testing something after this many runs of it without a result."""
    peers: int = 4
    """The fewest comparable groups that are needed for a median."""
    slow_percent: int = Field(default=20, alias="far")
    """A group this many percent below the median is always reported."""
    usual: dict[str, float] | None = None
    """The median speeds of earlier runs, under the keys that `like` gives."""

    @staticmethod
    def like(nodes: int, transport: str | None) -> str:
        return f"{nodes}/{transport or ''}"

    def metrics(self, result: Result | None) -> dict[str, float]:
        """Returns the metrics of a test that ran to its end. Format 1 counted those of any test."""
        ended = result and (result.verdict == Outcome.PASSED or result.reason in _MEASURED)
        return result.metrics if result and (ended or self.version < 2) else {}


_MEASURED = SLOW | {"SlowGPU", "SpeedFell"}
"""The failures of a test that ran to its end."""
_FIRST_RULES = {"version": 1, "witnesses": 2, "blanks": 3, "peers": 4, "far": 20}


class PlannedCategory(Stored):
    recipe: Recipe
    scale: str
    group_size: int
    multi_node: bool = False
    """Whether the test is meant to span nodes, so that a group of one does not complete it."""
    repeat_count: int = 1
    max_concurrent: int = 0
    min_group_size: int = 2
    start_timeout_seconds: float = 600
    diagnose_on_failure: bool = False
    topology_keys: list[str] = []
    max_below_median_percent: int | None = None
    detects_network: bool = False
    """Whether the pods need a NAD, which is detected when the category starts."""
    excluded: dict[str, Exclusion] = {}
    looked_at: list[str] | None = None
    """The nodes that get only a look beside their jobs, which can fail them but not pass them."""
    node_groups: list[list[str]] = []
    rules: Rules = Rules()
    pull_seconds: int | None = None
    """An estimate of the wait for the images that its nodes lack."""
    first_pull_seconds: int | None = None
    """The same if the nodes had no image at all."""
    pairings: int | None = None
    """How many pairings of the rails a healthy fleet needs."""

    @model_validator(mode="before")
    @classmethod
    def _stored_without_rules(cls, data: Object, info: ValidationInfo) -> Object:
        return (
            {"rules": _FIRST_RULES} | data
            if info.mode == "json" and isinstance(data, dict)
            else data
        )


class PlannedSet(Stored):
    """What the plan of one set of like machines says of its place in a mixed fleet."""

    number: int
    name: str
    indexes: list[int]
    """Where each of its categories is in the Certification's `spec.categories`."""
    skipped: dict[str, str] = {}
    """By category, why a test cannot apply to these machines."""


class Plan(Stored):
    """Everything that admission decided. It never changes."""

    format: Literal[1, 2] = 1
    """2 if it has `sets`, so that a release that does not know them refuses it."""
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
    statements: list[str] = []
    """What the run does not cover, for its report."""
    manifest: Object = {}
    """The Certification, with possible credentials hidden. Formats 1 and 2 did not keep it here."""
    sets: list["Plan"] | None = None
    """A mixed fleet has a whole plan for each set of like machines, and no categories itself."""
    place: PlannedSet | None = None
    """Given in each of those plans."""

    @property
    def each_set(self) -> list["Plan"]:
        return self.sets or [self]

    @property
    def set_number(self) -> int:
        return self.place.number if self.place else 0

    def joined(self) -> "Plan":
        """Returns the plan with the categories of all sets. Each excludes the other sets' nodes."""
        categories: list[PlannedCategory] = []
        why = Exclusion(reason="", message="is in another set")
        for own in self.sets or ():
            others = {node.name for node in self.nodes} - {node.name for node in own.nodes}
            categories += (
                each.model_copy(update={"excluded": each.excluded | dict.fromkeys(others, why)})
                for each in own.categories
            )
        return self.model_copy(update={"categories": categories}) if self.sets else self

    def options(self, index: int) -> Options:
        """Returns the options of one category, with those that it inherits."""
        spec = self.manifest.get("spec")
        return CertificationSpec.stored(spec).options_for(index) if spec else Options()

    @property
    def partners(self) -> list[str]:
        """The nodes that the run only borrows."""
        return list(self.manifest.get("spec", {}).get("target", {}).get("partners", ()))

    def withheld(self) -> set[str]:
        """Returns the values in its tests' variables and arguments that may be credentials."""
        return {value for recipe in self.recipes for value in privacy.in_recipe(recipe)}

    @property
    def recipes(self) -> list[Recipe]:
        return [each.recipe for own in self.each_set for each in own.categories]

    @property
    def images(self) -> list[str]:
        return sorted({image for recipe in self.recipes for image in recipe.images})


class Group(Stored):
    nodes: list[str]
    result: Result | None = None
    """None until the group has ended."""
    started_at: datetime | None = None
    ended_at: datetime | None = None
    ended_by_itself: bool = False
    """Whether every judge ended. If not, nvcre ended the group, and Argo may still start it."""
    culprit: str | None = None
    """The node whose loss ended the group."""
    log: str | None = None
    """The ConfigMap that has the lines around its failure, under the key `log`."""
    workspace: str = ""
    """Stays the same when the group is restarted from a checkpoint."""
    withdrawn: bool | None = None
    """Whether a node's GPUs were taken before the group started. It then counts as unplanned."""
    pairing: int | None = None
    """Which of its round's pairings a pair of the rails is in. A node's one pod runs them all."""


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
    """How many batches the round has. Batch 0 is written last, which commits the round."""
    stage: str
    probe: bool = False
    repeat: int = 0
    workflow: str
    network: str | None = None
    groups: list[Group]
    left: dict[str, Exclusion] = {}
    """Nodes that had left the category when this round was planned, or as it started."""
    recorded_at: datetime
    created_at: datetime | None = None
    """When the Workflow was known to exist. From then on it is never created again."""
    closed_at: datetime | None = None
    """When every group had its result and no pod ran."""
    supporting_objects: list[Reference] = Field(default=[], alias="surroundings")
    images: dict[str, str] = {}
    """The digest that each image ran at."""

    def named_groups(self) -> dict[str, Group]:
        return {f"{self.workflow}-g{number}": group for number, group in enumerate(self.groups)}


@dataclass(frozen=True)
class Round:
    """Groups that ran in one start of pods. Those of one pairing are disjoint."""

    stage: str
    groups: Sequence[Group]
    probe: bool = False
    """Whether the round isolates a fault, with a short sweep by ring and no thresholds."""
    repeat: int = 0
    """Which of the `repeatCount` passes it belongs to."""


class Assessment(Stored):
    """What a category's finished rounds show. The fields after `findings` derive from them."""

    name: str
    next: Round | None = None
    """None once the category is over."""
    has_evidence: bool = False
    """Whether some group ran to its end without failing."""
    searched: bool = False
    metrics: dict[str, float] = {}
    """The median over the groups."""
    speed_judged: bool | None = None
    unjudged: str | None = None
    """Why the speed was not judged, if the judge gave a reason."""
    unloaded: list[str] | None = None
    """The nodes whose switches were not put under full load, as too few pairs ran at once."""
    outliers: dict[str, Shortfall] = {}
    """The groups that were too slow compared with their peers, by name."""
    findings: list[Finding] | None = None
    """None in records of format 2, which have only the fields below."""
    nodes: dict[str, NodeResult] = {}
    """Every planned node's result, with what was measured of it."""
    reason: str = ""
    message: str = ""
    common_cause: str | None = None
    fabric_faults: list[FabricFault] = []

    @model_validator(mode="before")
    @classmethod
    def _from_format_2(cls, data: Object) -> Object:
        if not (isinstance(data, dict) and "failures" in data):
            return data
        problems = [message for _, message in [*data["failures"], *data["gaps"]] if message]
        more = [f"And {len(problems) - 3} more."] if problems[3:] else []
        message = " ".join([*problems[:3], *more, *data["remarks"]])
        common = dict(data["failures"]).get(CategoryReason.CLUSTER_WIDE_FAILURE)
        return data | {"message": message, "common_cause": common}

    @property
    def failed(self) -> bool:
        """Whether a test ran and failed."""
        return any(finding.is_failure for finding in self.findings or ())

    def named(self, state: NodeState) -> list[str]:
        return [name for name, node in self.nodes.items() if node.result == state]


class Assessed(Stored):
    """The stored assessment of a category, written when the category or its run ends."""

    format: Literal[1] = 1
    category: int
    assessment: Assessment


@dataclass
class Ledger:
    plan: Plan
    batches: dict[tuple[int, int, int], Batch] = field(default_factory=dict)
    """By category, round and index."""
    assessments: dict[int, Assessment] = field(default_factory=dict)
    """The stored assessments, by category."""
    results: list[NodeResult] = field(default_factory=list)
    """Each node's result, if the run stored them."""
    status: CertificationStatus | None = None
    """The run's verdict or progress, once it is to be reported."""
    sets: list["Ledger"] = field(default_factory=list)
    """In a mixed fleet, these have all the batches and assessments."""

    def __post_init__(self) -> None:
        self.sets = self.sets or list(map(Ledger, self.plan.sets or ()))

    @property
    def each_set(self) -> list["Ledger"]:
        return self.sets or [self]

    def put(self, batch: Batch) -> None:
        """Keeps a batch with its messages masked, as the status and Events will repeat them."""
        self.batches[batch.category, batch.round, batch.index] = self._mask.record(batch)

    @cached_property
    def _mask(self) -> privacy.Mask:
        return privacy.Mask(self.plan.withheld())

    def batches_of(self, category: int) -> list[Batch]:
        return [self.batches[key] for key in sorted(self.batches) if key[0] == category]

    def rounds(self, category: int) -> list[Round]:
        """Returns the rounds that had groups, in order."""
        rounds = []
        for _, same in groupby(self.batches_of(category), lambda batch: batch.round):
            batches = list(same)
            if groups := [g for batch in batches for g in batch.groups if not g.withdrawn]:
                first = batches[0]
                rounds.append(Round(first.stage, groups, first.probe, first.repeat))
        return rounds

    def absent(self, category: int) -> dict[str, Exclusion]:
        """Returns the nodes that a category excluded or has lost."""
        absent = dict(self.plan.categories[category].excluded)
        for batch in self.batches_of(category):
            absent |= batch.left
        return absent

    def is_whole(self, reported_rounds: Sequence[int]) -> bool:
        """Returns whether every batch is here, for at least as many rounds as the status shows."""
        places = [(own, at) for own in self.each_set for at in range(len(own.plan.categories))]
        return all(
            (batch.category, batch.round, index) in own.batches
            for own in self.each_set
            for batch in own.batches.values()
            for index in range(batch.batches)
        ) and all(
            len({batch.round for batch in own.batches_of(index) if batch.groups}) >= rounds
            for (own, index), rounds in zip(places, reported_rounds, strict=False)
        )

    @property
    def is_assessed(self) -> bool:
        """Whether the ledger has everything that is stored at the end of a run."""
        return bool(self.results) and all(
            len(own.assessments) == len(own.plan.categories) for own in self.each_set
        )

    @property
    def open_batches(self) -> list[Batch]:
        return [batch for _, batch in sorted(self.batches.items()) if not batch.closed_at]
