"""Seeded rail-optimised fleets with faults, and a model of what a pair measures on each rail."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from bench.isolation_fleets import RECIPE, SWITCH
from nvcre.api.parts import Reading
from nvcre.api.records import Group, PlannedCategory, PlannedNode, Round
from nvcre.api.result import Expectation, Outcome, Progress, Result
from nvcre.checks.rails.reader import LATENCY, LOADED, RAIL
from nvcre.engine.pairings import split

RATE, SPEED, FLOOR = 400, 385.0, 0.65
CATEGORY = "communication/rails"
LABELLED, IN_ORDER, SHUFFLED = NAMINGS = ("labelled", "in order", "shuffled")
"""Without labels, names either follow the cabling or say nothing of it."""
_CRASH = Result(verdict=Outcome.FAILED, reason="WorkloadFailed", message="a rank died")


@dataclass
class RailFleet:
    """Each fault is the share of the usual speed that is left. Nothing left is a dead part."""

    size: int
    per_unit: int = 16
    naming: str = LABELLED
    rails: int = 8
    nics: dict[tuple[str, int], float] = field(default_factory=dict)
    whole: dict[str, float] = field(default_factory=dict)
    """Nodes that are slow on every rail, or crash."""
    leaves: dict[tuple[int, int], float] = field(default_factory=dict)
    """By unit and rail, as are the uplinks."""
    uplinks: dict[tuple[int, int], float] = field(default_factory=dict)
    across: float = 1
    """Between any two units, on every rail."""
    capacity: dict[tuple[int, int], float] = field(default_factory=dict)
    """By unit and rail, the share of the unit's nodes that its uplinks can carry at once."""
    oversubscription: float = 1
    """What limits every uplink in the same way."""
    collisions: float = 0
    """The most that chance takes from a flow across switches under full load."""
    busy_leaves: dict[tuple[int, int], float] = field(default_factory=dict)
    """Leaves that are slow only under full load, also inside."""
    shared: dict[tuple[str, int], float] = field(default_factory=dict)
    """NICs that keep only this share under full load, as they share a PCIe link."""
    late: dict[tuple[str, int], float] = field(default_factory=dict)
    """NICs that add this many microseconds."""
    pair_seconds: float = 0.1
    """The time from the start of one pair to that of the next."""
    noise: float = 0
    spurious: float = 0
    chance: random.Random = field(default_factory=lambda: random.Random(0))

    def __post_init__(self) -> None:
        units = [index // self.per_unit for index in range(self.size)]
        if self.naming == SHUFFLED:
            self.chance.shuffle(units)
        self.unit = {f"n{index:04}": unit for index, unit in enumerate(units)}
        self.nodes = [
            PlannedNode(
                name=name,
                uid=name,
                topology={SWITCH: f"s{unit}"} if self.naming == LABELLED else {},
            )
            for name, unit in self.unit.items()
        ]
        self._luck = random.Random(self.size)
        self._ports = [
            Reading(
                kind="nic", index=rail, rank=rank, id=f"mlx5_{rail}:1", expected={"gbps": "400"}
            )
            for rail in range(self.rails)
            for rank in (0, 1)
        ]

    def members(self, unit: int) -> set[str]:
        return {name for name, own in self.unit.items() if own == unit}

    def category(self, **expected: object) -> PlannedCategory:
        plan = Expectation(tool="rails", speed_floors=True, part_shares={RAIL: FLOOR})
        change = {"category": CATEGORY, "expectation": plan.model_copy(update=expected)}
        return PlannedCategory(
            recipe=RECIPE.model_copy(update=change),
            scale="diagnose",
            group_size=2,
            topology_keys=[SWITCH],
        )

    def run(self, round_: Round) -> Round:
        groups = [group for each in split(round_) for group in self._run_together(each.groups)]
        return Round(round_.stage, groups)

    def _run_together(self, pairs: Sequence[Group]) -> list[Group]:
        groups = [g.model_copy(update={"result": self.measure(g.nodes)}) for g in pairs]
        sides = ({self.unit[name] for name in group.nodes} for group in groups)
        senders = Counter(unit for units in sides if len(units) > 1 for unit in units)
        return [self._loaded(group, at, senders) for at, group in enumerate(groups)]

    def _loaded(self, group: Group, position: int, senders: Counter[int]) -> Group:
        """Adds what a pair measures under full load, given how many nodes of each unit send."""
        result, units = group.result, {self.unit[name] for name in group.nodes}
        if not (result and result.devices):
            return group
        crosses, loaded, latency = len(units) > 1, [], []
        for rail, gbps in enumerate(result.devices[RAIL][: self.rails]):
            limits = [self.shared.get((name, rail), 1) for name in group.nodes]
            limits += (self.busy_leaves.get((unit, rail), 1) for unit in units)
            for unit in units if crosses else ():
                most = self.capacity.get((unit, rail), 1) * self.per_unit / self.oversubscription
                luck = 1 - self.collisions * self._luck.random()
                limits.append(min(1, most / senders[unit]) * (luck if unit == min(units) else 1))
            loaded.append(
                min(gbps or 0, 0.93 * SPEED * min(limits) * self._luck.gauss(1, self.noise))
            )
            late = sum(self.late.get((name, rail), 0) for name in group.nodes)
            latency.append((14 + 3 * crosses + late) * self._luck.gauss(1, self.noise))
        began = 1 + position * self.pair_seconds
        change = {
            "devices": result.devices | {LOADED.key: 2 * loaded, LATENCY.key: 2 * latency},
            "progress": Progress(started_at=began, ended_at=began + 10),
        }
        return group.model_copy(update={"result": result.model_copy(update=change)})

    def measure(self, pair: Sequence[str]) -> Result:
        """A chance failure is that of the whole pair half the time, and else of one rail."""
        chance, units = self.chance, {self.unit[name] for name in pair}
        level = min(
            *(self.whole.get(name, 1) for name in pair), self.across if units - {min(units)} else 1
        )
        luck = chance.random()
        if not level or luck < self.spurious / 2:
            return _CRASH
        shares, parts = [level] * self.rails, list(self._ports)
        faults = [(rail, left) for (unit, rail), left in self.leaves.items() if unit in units]
        if len(units) > 1:
            faults += [(rail, left) for (unit, rail), left in self.uplinks.items() if unit in units]
        faults += [(rail, left) for (name, rail), left in self.nics.items() if name in pair]
        faults += [(chance.randrange(self.rails), 0)] if luck < self.spurious else []
        for rail, left in faults:
            shares[rail] = min(shares[rail], left)
            for at in () if left else (2 * rail, 2 * rail + 1):
                parts[at] = parts[at].failing("WorkloadStalled", "it carried nothing")
        speeds = [round(SPEED * share * chance.gauss(1, self.noise), 1) for share in shares * 2]
        verdict, reason = Outcome.PASSED, "Passed"
        if (least := min(speeds)) < FLOOR * RATE:
            verdict, reason = Outcome.FAILED, "ThresholdViolated" if least else "WorkloadStalled"
        measured = {"devices": {RAIL: speeds}, "metrics": {RAIL: least}, "parts": parts}
        return _CRASH.model_copy(update=measured | {"verdict": verdict, "reason": reason})


def random_fleet(seed: int, size: int, naming: str) -> RailFleet:
    """Up to 2% of nodes with a bad NIC and 0.5% bad whole, and up to two leaves and two uplinks."""
    chance = random.Random(f"{seed}/{size}")
    per_unit = 4 if size < 16 else 8 if size < 64 else 16 if size < 256 else 32
    fleet = RailFleet(size, per_unit, naming, noise=0.03, spurious=0.01, chance=chance)
    names, units = list(fleet.unit), -(-size // per_unit)

    def left() -> float:
        return 0 if chance.random() < 0.25 else chance.uniform(0.3, 0.7)

    for name in chance.sample(names, chance.randint(1, 1 + size // 50)):
        fleet.nics[name, chance.randrange(fleet.rails)] = left()
    sound = sorted(set(names) - {name for name, _ in fleet.nics})
    for name in chance.sample(sound, chance.randint(0, 1 + size // 200)):
        fleet.whole[name] = left()
    places = chance.sample([(unit, rail) for unit in range(units) for rail in range(8)], 4)
    fleet.leaves = {place: left() for place in places[: chance.randint(0, 2)]}
    fleet.uplinks = {place: left() for place in places[2 : 2 + chance.randint(0, 2)]}
    return fleet
