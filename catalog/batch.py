"""The groups that one Workflow runs, the network that they use, and the names of their objects."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from nvcre.api import names
from nvcre.api.base import Object
from nvcre.api.recipe import Recipe

PLACEHOLDER = "{{undetected-network}}"
"""Stands for a NAD's name until it is detected. Users' text cannot contain `{{` to imitate it."""


def has_placeholder(objects: Iterable[Object]) -> bool:
    """Returns whether any of the built objects still needs its network to be detected."""
    return any(PLACEHOLDER in json.dumps(obj) for obj in objects)


@dataclass(frozen=True)
class WorkflowInput:
    name: str
    namespace: str
    labels: Mapping[str, str]
    groups: Sequence[Sequence[str]]
    """Node names, in the order of their ranks. No node is in two groups."""
    network: str | None
    """The NAD as `namespace/name`, or PLACEHOLDER."""
    max_concurrent: int = 0
    probe: bool = False
    """Whether the groups run the short form of the test, to isolate a fault."""
    workspace: str = ""
    """Stays the same when a group is restarted, so that it finds its checkpoints."""
    pairs: Sequence[Sequence[str]] = ()
    """Each pod's schedule, by group and rank, if the pods of the rails run several pairings."""

    def labels_for(self, recipe: Recipe) -> dict[str, str]:
        domain, variant = recipe.category.split("/")
        return {names.DOMAIN: domain, names.VARIANT: variant, **self.labels}

    def group_name(self, group: int | str) -> str:
        return f"{self.name}-g{group}"

    def claim_template(self, claim: str) -> str:
        return f"{self.name}-{claim}"

    def volume_name(self, group: int) -> str:
        owner = self.labels.get(names.CERTIFICATION_UID, "")
        return f"nvcre-{names.digest(owner, self.workspace, *self.groups[group], length=16)}"


@dataclass(frozen=True)
class Place:
    """A pod's place in its group. Each field is a value, or an Argo tag that expands to one."""

    group: str
    rank: str
    node: str
    nodes: str
    global_batch: str
    volume: str
    pairs: str = ""
