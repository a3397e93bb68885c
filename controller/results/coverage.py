"""Whether a pass covers a finding. A merge, the node marks and a rerun all ask `gap`."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal, NamedTuple

from nvcre.api.metrics import Metric
from nvcre.api.report import Demand, Limit
from nvcre.api.text import figure, listing
from nvcre.controller.model.machines import Machine, is_same
from nvcre.controller.results import criteria

MEDIAN, FLOOR, PEERS = "median", "floor", "peers"
"""The kinds of Limit."""


@dataclass(frozen=True, eq=False)
class Witness:
    """A group that passed."""

    nodes: Set[str]
    probe: bool = False
    metrics: Mapping[str, float] = field(default_factory=dict)
    floored: bool = False
    """It was held to its hardware's default floor."""
    over_network: bool = True


@dataclass(frozen=True)
class Pass:
    """One node's pass of one category in one run."""

    machine: Machine
    category: str
    criteria: criteria.Criteria
    groups: Sequence[Witness] = ()
    """Those that it was in."""
    crossings: Mapping[str, Sequence[Witness]] = field(default_factory=dict)
    """By topology label, the run's groups with nodes on both sides of this node's switch."""
    excused: Set[str] = frozenset()
    """Nodes that a group need not hold: those that the run blamed, which keep their findings."""


class Lack(Enum):
    MACHINE = auto()
    CATEGORY = auto()
    CRITERIA = auto()
    GROUP = auto()
    PATH = auto()
    SPEED = auto()


class Gap(NamedTuple):
    lack: Lack
    words: str
    """They follow "passed, but"."""


def gap(demand: Demand, machine: Machine, passed: Pass) -> Gap | None:
    """Why a pass is no answer to a finding against `machine`. None if it covers the finding."""
    if not is_same(machine, passed.machine):
        return Gap(Lack.MACHINE, "on another machine")
    if not criteria.includes(passed.category, demand.category):
        return Gap(Lack.CATEGORY, "in another test")
    if keys := criteria.laxer(passed.criteria, demand.criteria):
        return Gap(Lack.CRITERIA, f"with other settings, which are laxer in {listing(keys)}")

    full = [group for group in passed.groups if not group.probe]
    if demand.together and not (full := _holding(full, demand.together, passed.excused)):
        size = len(demand.together)
        return Gap(Lack.GROUP, f"in no group that held the {size} nodes that failed together")
    path = passed.crossings.get(demand.across, ()) if demand.across else passed.groups
    if demand.across and not path:
        return Gap(Lack.PATH, "with no group across the faulty switch")
    if demand.over_network and not (path := [group for group in path if group.over_network]):
        return Gap(Lack.PATH, "only over NVLink, and the failure was on the network")
    # A fast group on one side of a switch says nothing of the way across.
    crossing = [group for group in path if not group.probe] if demand.across else []
    return _too_slow(demand, crossing or full, path, passed)


def limit_below(metric: Metric, usual: float, percent: float, probe: bool) -> Limit:
    """The limit that a gate of `percent` set, where the median was `usual`."""
    value = usual - metric.merit(usual * percent / 100)
    better: Literal["lower"] | None = "lower" if metric.better == "lower" else None
    return Limit(kind=MEDIAN, metric=metric.key, value=round(value, 3), probe=probe, better=better)


def _holding(groups: Iterable[Witness], nodes: Sequence[str], excused: Set[str]) -> list[Witness]:
    wanted = [name for name in nodes if name not in excused] if excused else nodes
    return [group for group in groups if all(map(group.nodes.__contains__, wanted))]


def _too_slow(
    demand: Demand, full: Sequence[Witness], path: Sequence[Witness], passed: Pass
) -> Gap | None:
    """Retested nodes may all be slow, so they are held to what the earlier run's peers reached."""
    for limit in demand.limits:
        groups = [group for group in path if group.probe] if limit.probe else full
        if limit.probe and not groups:
            if limit.required:
                return Gap(Lack.PATH, "not in pairs, which found it; set testScale: diagnose")
        elif limit.kind == FLOOR and _has_own_floor(groups, demand, passed):
            continue
        elif not any(_meets(group, limit) for group in groups):
            if limit.kind == PEERS:
                return Gap(Lack.SPEED, f"still short of what other nodes had in {limit.metric}")
            what = "default floor" if limit.kind == FLOOR else "limit below the median"
            return Gap(Lack.SPEED, f"short of {figure(limit.value)}, the earlier {what}")
    return None


def _has_own_floor(groups: Sequence[Witness], demand: Demand, passed: Pass) -> bool:
    """A release may revise a default floor. A user may not, by a new threshold or NIC rate."""
    old, new = demand.criteria, passed.criteria
    if old.get("nicGbps") != new.get("nicGbps"):
        return False
    thresholds = {key for key in new if key.startswith(criteria.THRESHOLD)}
    # A threshold that the earlier run had too may take a floor's place.
    return any(group.floored for group in groups) or (bool(thresholds) and thresholds <= old.keys())


def _meets(group: Witness, limit: Limit) -> bool:
    merit, value = limit.scale.merit, group.metrics.get(limit.metric)
    return value is not None and merit(value) >= merit(limit.value)
