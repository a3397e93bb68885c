"""The kinds of fault, and the deck of them that a seed gives."""

import math
import random
from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum


class Fault(StrEnum):
    CONFLICT = "409"
    THROTTLE = "429"
    ERROR = "500"
    LOST_REPLY = "reply dropped after a write"
    KILL_AFTER_WRITE = "controller killed after a write"
    HALF_OPEN = "watch left half open"
    KILL = "controller killed at random"
    API_RESTART = "API server restarted"
    ARGO_RESTART = "Argo restarted"
    COMPACTION = "etcd compacted under a watch"
    WORKFLOW_DELETED = "Workflow deleted"
    POD_DELETED = "pod deleted"
    NODE_REPLACED = "Node deleted and registered again"
    NODE_DELETED = "Node deleted for good"
    NEIGHBOUR = "another owner's pod wants a node's GPUs"
    RESTORE = "Certification backed up, deleted and restored"
    RECORD_DAMAGED = "record damaged or deleted"


WATCH_SECONDS = 4
"""How long the controller's watches last in a run."""
SHORT = 100
"""A deck of fewer cards is meant to end within about a minute."""
_PER_500 = {
    Fault.CONFLICT: 95,
    Fault.THROTTLE: 95,
    Fault.ERROR: 95,
    Fault.LOST_REPLY: 90,
    Fault.KILL_AFTER_WRITE: 25,
    Fault.HALF_OPEN: 35,
    Fault.KILL: 15,
    Fault.API_RESTART: 2,
    Fault.ARGO_RESTART: 6,
    Fault.COMPACTION: 10,
    Fault.WORKFLOW_DELETED: 10,
    Fault.POD_DELETED: 15,
    Fault.NODE_REPLACED: 4,
    Fault.NODE_DELETED: 3,
    Fault.NEIGHBOUR: 10,
    Fault.RESTORE: 6,
    Fault.RECORD_DAMAGED: 4,
}


@dataclass(frozen=True)
class Card:
    fault: Fault
    skip: int = 0
    """How many requests that it could hit go by first."""
    pause: float = 0
    """Seconds that what it kills stays away."""
    chance: float = 0
    """From 0 to 1. It picks the victim, and among the fault's variants."""


def deck(seed: int, size: int) -> list[Card]:
    """At least `size` cards, with every kind of fault among them.

    A short deck deletes no Node for good, as Kubernetes takes a minute to remove such a one's pods.
    """
    draw = random.Random(seed)
    counts = {fault: math.ceil(share * size / 500) for fault, share in _PER_500.items()}
    if size < SHORT:
        counts[Fault.ERROR] += counts.pop(Fault.NODE_DELETED)
    faults = list(Counter(counts).elements())
    draw.shuffle(faults)
    return [
        Card(fault, draw.randrange(12), min(draw.expovariate(1), 5), draw.random())
        for fault in faults
    ]


@dataclass
class Tally:
    """Only faults that were delivered."""

    by_fault: Counter[Fault] = field(default_factory=Counter)
    by_write: Counter[tuple[Fault, str]] = field(default_factory=Counter)
    writes: set[str] = field(default_factory=set)
    """Each kind of write that the controller made while faults were dealt."""
