"""The Certification: what to test, and on which nodes."""

from collections import Counter
from collections.abc import Mapping
from itertools import chain
from typing import Annotated, Literal

from pydantic import Field, ValidationInfo, field_validator

from nvcre.api.base import Model
from nvcre.api.fields import Duration, LabelValue, NamespaceName, ObjectName, OwnLabelKey
from nvcre.api.names import API_VERSION
from nvcre.api.options import Options
from nvcre.api.target import Target, Toleration
from nvcre.api.text import listing

Fabric = Literal["efa", "ib", "roce", "tcpxo"]
FABRICS = {"efa": "EFA", "ib": "InfiniBand", "roce": "RoCE", "tcpxo": "TCPXO"}
"""Each fabric's name in messages."""
MAX_CATEGORIES = 64


def groups_may_overlap(entry: Mapping[str, object]) -> bool:
    """Returns whether a node may be in several `nodeGroups`. The rails run such pairs in turn."""
    return (entry.get("domain"), entry.get("variant")) == ("communication", "rails")


class CategoryEntry(Model):
    domain: Annotated[str, Field(max_length=63)]
    """The category's domain, such as `communication`. `nvcre categories` lists them."""
    variant: Annotated[str, Field(max_length=63)]
    """The category's variant, such as `nccl-all-reduce`."""
    options: Options | None = None
    """Options for this category alone. They override those under `spec`."""
    node_groups: (
        Annotated[list[Annotated[list[str], Field(max_length=2048)]], Field(max_length=5000)] | None
    ) = None
    """Lists of node names that each run as one group. The other nodes are grouped as usual."""
    where_applicable: bool | None = None
    """In a mixed fleet, leave out a set of machines that cannot run this test. Default: refuse."""
    for_sets_of: Annotated[list[str], Field(min_length=1, max_length=10_000)] | None = None
    """Node names. Only the sets of like machines that have one of these nodes run this test."""

    @field_validator("node_groups")
    @classmethod
    def _are_disjoint(
        cls, groups: list[list[str]] | None, info: ValidationInfo
    ) -> list[list[str]] | None:
        lists = groups or []
        at_once = lists if groups_may_overlap(info.data) else [list(chain.from_iterable(lists))]
        if twice := [name for each in at_once for name, n in Counter(each).items() if n > 1]:
            raise ValueError(
                f"{listing(twice, 3)} is listed twice; a node can be in only one group"
            )
        return groups

    @property
    def name(self) -> str:
        return f"{self.domain}/{self.variant}"


class GangScheduler(Model):
    scheduler_name: ObjectName
    """The scheduler of every pod."""
    queue: LabelValue | None = None
    """The queue that the pods wait in. Default: `default-queue`."""
    queue_label_key: OwnLabelKey | None = None
    """The pod label that names the queue. Default: `kai.scheduler/queue`."""


class CertificationSpec(Options):
    target: Target
    categories: Annotated[list[CategoryEntry], Field(min_length=1, max_length=MAX_CATEGORIES)]
    """The tests, which run one at a time in this order."""
    gang_scheduler: GangScheduler | None = None
    """A queue for the pods. With Kueue's label, a group gets all of its GPUs or none."""
    tolerations: Annotated[list[Toleration], Field(max_length=64)] | None = None
    """The taints to tolerate, or `[]`. Default: a pool's or a named node's `NoSchedule` taints."""
    preemption_policy: Literal["Never", "PreemptLowerPriority"] | None = None
    """Whether test pods may preempt other pods, whatever their priority class. Default: `Never`."""
    fabric: Fabric | None = None
    """The network fabric, checked against the nodes. Default: by platform, or detected."""
    deadline: Duration | None = None
    """Stop the run this long after the Certification was created."""
    on_node_failure: Literal["Continue", "Exclude"] | None = None
    """`Exclude` keeps a blamed node out of later categories. Default: `Continue`."""
    stop_on_failure: bool | None = None
    """Start no category after one has failed. Default: false."""
    ttl_after_finished: Duration | None = None
    """Delete the Certification and its results this long after the verdict."""

    def options_for(self, index: int) -> Options:
        """Returns the options of one category, with those that it inherits from the spec."""
        return (self.categories[index].options or Options.unchecked({})).over(self)


class Metadata(Model):
    name: ObjectName | None = None
    generate_name: str | None = None
    namespace: NamespaceName | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class Certification(Model):
    """A manifest as its author wrote it, without what the API server adds."""

    api_version: str = API_VERSION
    kind: Literal["Certification"] = "Certification"
    metadata: Metadata
    spec: CertificationSpec
