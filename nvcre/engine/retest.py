"""Plans a retest: which partners the nodes need, and how each category must run to clear them.

`nvcre run`, `nvcre rerun`, a policy and the bundle's reproductions all use it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from math import ceil

from nvcre.api.base import Object
from nvcre.api.certification import groups_may_overlap
from nvcre.api.findings import Requirement
from nvcre.api.quantities import seconds
from nvcre.api.records import Rules
from nvcre.engine.coverage import Topology

CLIQUE = "nvidia.com/gpu.clique"
_RULES = Rules()


@dataclass
class Retest:
    """One category of the Certification that is being planned."""

    entry: Object
    """Its entry in `spec.categories`, which planning changes."""
    options: Object
    """Its options, with those that it inherits."""
    min_nodes: int = 1
    per_rail: bool = False
    needs_median: bool = False
    """Whether its groups are held to a median that the run itself must give."""
    open: list[tuple[Collection[str], Requirement]] = field(default_factory=list)
    """What some nodes must show in it."""
    suspects: set[str] = field(default_factory=set)
    """The nodes that may still be slow, and so must be outnumbered by good ones."""

    @property
    def is_search(self) -> bool:
        return self.per_rail or self.options.get("testScale") == "diagnose"

    @property
    def takes_all(self) -> bool:
        """Whether its manifest asks in so many words for one group of every node."""
        return self.options.get("testScale") == "full-scale" and "nodesPerJob" not in self.options

    @property
    def is_by_rack(self) -> bool:
        scales = (each.criteria.get("testScale") for _, each in self.open)
        return "intra-rack" in (self.options.get("testScale"), *scales)

    def needs_search(self, requirement: Requirement) -> bool:
        """Returns whether only the two-node tests of a search can meet a requirement."""
        in_pairs = any(limit.probe for limit in requirement.limits)
        # Small groups are packed into NVLink domains, and only a search's pairs turn that off.
        is_packed = (
            _has_nvlink(requirement) and "nodesPerJob" in self.options and not requirement.together
        )
        is_hidden = (
            requirement.over_network and is_packed and self.entry["domain"] == "communication"
        )
        was_search = requirement.criteria.get("testScale") == "diagnose"
        return bool(requirement.across) or in_pairs or is_hidden or was_search

    def make_search(self) -> None:
        # A search has a shorter time limit by default, which the same sweep may not fit.
        self._set(timeoutPerJob=self.options.get("timeoutPerJob", "1h"), testScale="diagnose")

    @property
    def longer(self) -> dict[str, int]:
        """The criteria that its findings of wrong values ask for, each at the highest value."""
        return dict(sorted(item for _, each in self.open for item in (each.longer or {}).items()))

    def lengthen(self) -> None:
        """Makes the test and its time limit long enough to clear its findings of wrong values."""
        longer, options = self.longer, self.options
        limit = seconds(options.get("timeoutPerJob", "1h"))
        if (length := longer.get("burnInSeconds", 0)) > seconds(
            options.get("burnInDuration", "5m")
        ):
            self._set(burnInDuration=_duration(length))
            if "timeoutPerJob" in options:  # Otherwise the limit follows from the duration.
                self._set(timeoutPerJob=_duration(limit + length))
        if (cycles := longer.get("numCycles", 0)) > (usual := options.get("numCycles", 10)):
            self._set(numCycles=cycles, timeoutPerJob=_duration(limit * cycles / usual))
        if (repeats := longer.get("repeatCount", 0)) > options.get("repeatCount", 1):
            self._set(repeatCount=repeats)

    def default(self, **options: object) -> None:
        """Sets the options that the manifest leaves unset."""
        if unset := {key: value for key, value in options.items() if key not in self.options}:
            self._set(**unset)

    def _set(self, **change: object) -> None:
        self.entry["options"] = self.entry.get("options", {}) | change
        self.options = self.options | change


@dataclass(frozen=True)
class Candidates:
    """The nodes that a retest may borrow."""

    good: Sequence[str]
    """Idle nodes with nothing against them, the preferred first."""
    topology: Topology
    rack_key: str | None = None
    doubtful: Collection[str] = ()
    """Idle nodes with findings. One is borrowed only to rebuild a group that failed."""


def partners(tests: Sequence[Retest], nodes: Collection[str], free: Candidates) -> list[str]:
    """Returns the nodes to borrow, the most needed first. Makes a test a search, or longer."""
    for test in tests:
        if not test.is_search and any(test.needs_search(each) for _, each in test.open):
            test.make_search()
        test.lengthen()
    usable = {*free.good, *free.doubtful}
    members = (name for test in tests for _, each in test.open for name in each.together)
    chosen = dict.fromkeys(name for name in members if name in usable)
    in_doubt = {name for test in tests for names, _ in test.open for name in names}
    for label, value in _switches_to_cross(tests, free.topology):
        beyond = [n for n in free.good if free.topology[n].get(label) not in (None, value)]
        chosen |= dict.fromkeys(sorted(beyond, key=lambda n: n not in chosen)[: _RULES.partners])

    rack_of = {name: labels.get(free.rack_key or "") for name, labels in free.topology.items()}
    homes = [rack_of.get(name) for name in sorted(nodes)]
    if any(test.is_by_rack for test in tests):
        chosen |= dict.fromkeys(name for name in free.good if rack_of[name] in homes)
    present = len(nodes) + len(chosen)
    unsound = len(in_doubt.intersection(nodes)) + sum(name in free.doubtful for name in chosen)
    wanted = max((_nodes_needed(test, present, unsound) for test in tests), default=0)
    spare = [name for name in free.good if name not in chosen]
    return [*chosen, *list(_spread(spare, homes, rack_of))[: max(0, wanted - present)]]


def keep_groups(tests: Sequence[Retest], usable: Collection[str], topology: Topology) -> None:
    """Sets `nodeGroups`, so that nodes which failed together stay together."""
    for test in tests:
        groups: list[list[str]] = []
        if test.is_search and test.is_by_rack:
            racks = defaultdict(list)
            for name in sorted(usable):
                racks[topology[name].get(CLIQUE)].append(name)
            groups = list(racks.values())
        elif "nodesPerJob" in test.options or test.min_nodes > 2 or test.per_rail:
            taken: set[str] = set()
            failed = {tuple(each.together) for _, each in test.open}
            for group in sorted(failed, key=lambda group: (-len(group), group)):
                present = [name for name in group if name in usable]
                if present[1:] and (taken.isdisjoint(present) or groups_may_overlap(test.entry)):
                    groups.append(present)
                    taken.update(present)
        if groups:
            test.entry["nodeGroups"] = groups


def _duration(length: float) -> str:
    return f"{ceil(length / 60)}m"


def _has_nvlink(requirement: Requirement) -> bool:
    return requirement.criteria.get("enableMNNVL") == "1"


def _switches_to_cross(tests: Sequence[Retest], topology: Topology) -> list[tuple[str, str | None]]:
    """A failure over the network takes a partner outside the node's NVLink domain."""
    found: set[tuple[str, str | None]] = set()
    for names, each in chain.from_iterable(test.open for test in tests):
        if label := each.across or (CLIQUE if each.over_network and _has_nvlink(each) else ""):
            found.update((label, topology.get(name, {}).get(label)) for name in names)
    return sorted(found, key=str)


def _nodes_needed(test: Retest, present: int, unsound: int) -> int:
    """Returns how many nodes let the test prove as much as it first did."""
    if test.is_by_rack:
        return 0
    is_sized = "nodesPerJob" in test.options and test.min_nodes > 1 and not test.per_rail
    size = max(test.min_nodes, test.options["nodesPerJob"] if is_sized else 0)
    total = max(size, present)
    if size > 1 and unsound:
        # Nodes in doubt cannot vouch for each other, and blaming one takes two good partners.
        total = max(total, unsound + max(unsound, _RULES.partners))
    if test.needs_median:
        # The median must be a good group's, even if no repair has helped.
        total = max(
            total, (2 if test.is_search else size) * max(_RULES.peers, 2 * len(test.suspects) + 1)
        )
    return ceil(total / size) * size if is_sized or size > 2 else total


def _spread(
    spare: Sequence[str], homes: Sequence[str | None], rack_of: dict[str, str | None]
) -> Iterator[str]:
    """Yields one node from the rack of each that is retested, then two from each rack in turn."""
    by_rack = defaultdict(list)
    for name in spare:
        by_rack[rack_of[name]].append(name)
    yield from (by_rack[rack].pop(0) for rack in homes if by_rack[rack])
    racks = sorted(by_rack, key=lambda rack: (rack in homes, rack or ""))
    twos = (
        [by_rack[rack][at : at + 2] for at in range(0, len(by_rack[rack]), 2)] for rack in racks
    )
    yield from chain.from_iterable(chain.from_iterable(zip_longest(*twos, fillvalue=[])))
