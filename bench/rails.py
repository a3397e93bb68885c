"""How exactly the search of rails names NICs, leaves and uplinks, with labels and without.

Run it as `nice python -m bench.rails`. docs/performance.md describes the fleets.
"""

import gc
import random
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import click

from bench.isolation import BANDS
from bench.played import ledger_of, play
from bench.rail_fleets import CATEGORY, IN_ORDER, LABELLED, NAMINGS, RailFleet, random_fleet
from nvcre.api.records import Assessment, Round
from nvcre.api.status import NodeState
from nvcre.engine.search.rails import ROUNDS

KINDS = ("NICs", "nodes", "leaves", "uplinks")
_NEAR = 0.8
"""Two faults are equally slow if the slower has this share of the other's speed."""


def run(fleet: RailFleet, **expected: object) -> tuple[Assessment, list[Round]]:
    ledger = ledger_of(fleet.nodes, fleet.category(**expected))
    play(ledger, lambda _, round_: fleet.run(round_))
    return ledger.assessments[0], ledger.rounds(0)


@dataclass(frozen=True)
class Planted:
    kind: str
    nodes: frozenset[str]
    rail: int | None
    left: float
    unit: int


def planted(fleet: RailFleet) -> Iterator[Planted]:
    for (name, rail), left in fleet.nics.items():
        yield Planted("NICs", frozenset([name]), rail, left, fleet.unit[name])
    for name, left in fleet.whole.items():
        yield Planted("nodes", frozenset([name]), None, left, fleet.unit[name])
    for kind, faults in (("leaves", fleet.leaves), ("uplinks", fleet.uplinks)):
        for (unit, rail), left in faults.items():
            yield Planted(
                kind, frozenset(fleet.members(unit) - fleet.whole.keys()), rail, left, unit
            )


def lookalike(fault: Planted, faults: list[Planted], fleet: RailFleet) -> str | None:
    """Why other faults would give the same figures. It is told from what was planted alone."""
    if fault.kind == "nodes":
        alone = fleet.naming == LABELLED and len(fleet.members(fault.unit)) == 1
        return "a node alone in its unit" if alone else None
    same_rail = [each for each in faults if each.rail == fault.rail and each is not fault]
    switches = [each for each in same_rail if each.kind != "NICs"]
    bad = {name for each in faults if each.kind == "nodes" for name in each.nodes}
    bad |= {name for each in same_rail if each.kind == "NICs" for name in each.nodes}
    members = fleet.members(fault.unit)
    if fault.kind == "NICs":
        if any(each.unit == fault.unit and each.kind == "leaves" for each in switches):
            return "a NIC behind a bad leaf of its rail"
        if fleet.naming == LABELLED and len(members - bad - fault.nodes) < 2 and switches:
            return "a unit of too few sound nodes"
        if fleet.naming == LABELLED and len(members) == 1:
            return "a node alone in its unit"
    elif len(members - bad) < (2 if fleet.naming == LABELLED else 4):
        return "a unit of too few sound nodes"
    others = set(fleet.unit) - members - bad - {n for each in switches for n in each.nodes}
    if fault.kind == "uplinks":
        units = {fleet.unit[name] for name in others}
        if len(units) < 2 or (fleet.naming != LABELLED and len(others) <= len(members)):
            return "uplinks with no two sound units beyond them"
    if fleet.naming == LABELLED:
        return None
    for each in same_rail if fault.kind != "NICs" else switches:
        beside = fleet.naming != IN_ORDER or abs(each.unit - fault.unit) <= 1
        if beside and min(each.left, fault.left) >= _NEAR * max(each.left, fault.left):
            return "equally slow faults on one rail, which no label separates"
    return None


def is_named(fault: Planted, found: Assessment, faults: list[Planted]) -> bool:
    """A switch must be given with its rail, its kind and its sound nodes, and no others."""
    if fault.kind in ("NICs", "nodes"):
        node = found.nodes[min(fault.nodes)]
        rails = {part.index for part in (node.parts or {}).get(CATEGORY, ())}
        own = {each.rail for each in faults if each.kind == "NICs" and each.nodes == fault.nodes}
        return node.result == NodeState.FAILED and rails == own
    own_faults = (f for f in faults if f.kind in KINDS[:2] and f.rail in (None, fault.rail))
    bad = {name for each in own_faults for name in each.nodes}
    wanted = "leaf" if fault.kind == "leaves" else "uplinks", fault.rail, fault.nodes - bad
    return wanted in [(f.part, f.rail, frozenset(f.nodes) - bad) for f in found.fabric_faults]


@dataclass
class Score:
    counts: Counter[str] = field(default_factory=Counter)
    lookalikes: Counter[str] = field(default_factory=Counter)
    rounds: Counter[int] = field(default_factory=Counter)

    def add(self, fleet: RailFleet) -> None:
        found, history = run(fleet)
        faults, counts = list(planted(fleet)), self.counts
        self.rounds[len(history)] += 1
        for fault in faults:
            named = is_named(fault, found, faults)
            counts.update({"all": 1, "all named": named})
            if why := lookalike(fault, faults, fleet):
                self.lookalikes[why] += 1
            else:
                counts.update({fault.kind: 1, f"{fault.kind} named": named})
            if fault.kind != "uplinks" or not why:
                states = {found.nodes[name].result for name in fault.nodes}
                counts["passed"] += states == {NodeState.PASSED}
        healthy = set(fleet.unit) - fleet.whole.keys() - {name for name, _ in fleet.nics}
        counts["healthy"] += len(healthy)
        wronged = [name for name in healthy if found.nodes[name].result == NodeState.FAILED]
        counts["wronged"] += len(wronged)
        counts["alone"] += sum(fleet.members(fleet.unit[name]) == {name} for name in wronged)
        bad_rails = {fault.rail for fault in faults if fault.kind in KINDS[2:]}
        counts["invented"] += sum(each.rail not in bad_rails for each in found.fabric_faults)

    def share(self, kind: str) -> str:
        named, planted_ = self.counts[f"{kind} named"], self.counts[kind]
        return f"{named:,} of {planted_:,} ({named / max(planted_, 1):.1%})"

    def misses(self) -> list[str]:
        counts = self.counts
        met = {f"99% of {k}": counts[f"{k} named"] >= 0.99 * counts[k] for k in KINDS}
        met["no healthy node failed"] = not counts["wronged"]
        met[f"at most {ROUNDS} rounds"] = max(self.rounds) <= ROUNDS
        return [target for target, reached in met.items() if not reached]


def fleets(naming: str, each: int, seed: int = 0, bands: int = len(BANDS)) -> Iterator[RailFleet]:
    """Each band's two ends, then sizes drawn from it, so that the last unit is seldom full."""
    for band in BANDS[:bands]:
        sizes = [*band, *random.Random(f"{seed}/{band}").choices(range(*band), k=each)][:each]
        yield from (random_fleet(seed * each + at, size, naming) for at, size in enumerate(sizes))


def _table(scores: Mapping[str, Score]) -> Iterator[list[str]]:
    every = scores.values()
    yield ["", *scores]
    yield ["---"] * (1 + len(scores))
    yield from ([f"Bad {kind} named", *(s.share(kind) for s in every)] for kind in KINDS)
    yield [
        "Healthy nodes failed",
        *(f"{s.counts['wronged']} of {s.counts['healthy']:,}" for s in every),
    ]
    yield ["Of those, alone on a bad switch", *(str(s.counts["alone"]) for s in every)]
    yield ["Faults whose nodes all passed", *(str(s.counts["passed"]) for s in every)]
    yield ["Switches named on a rail with no bad one", *(str(s.counts["invented"]) for s in every)]
    yield ["Most rounds", *(str(max(s.rounds)) for s in every)]
    for why in sorted({why for s in every for why in s.lookalikes}):
        yield [f"Set apart: {why}", *(str(s.lookalikes[why]) for s in every)]
    yield ["All faults named, with those set apart", *(s.share("all") for s in every)]


@click.command(help=__doc__)
@click.option(
    "--fleets", "each", default=125, type=click.IntRange(2), help="For each band of sizes."
)
@click.option("--bands", default=len(BANDS), type=click.IntRange(1), help="From the smallest.")
@click.option("--naming", "namings", multiple=True, default=NAMINGS, type=click.Choice(NAMINGS))
@click.option("--seed", default=0)
def main(each: int, bands: int, namings: tuple[str, ...], seed: int) -> None:
    scores = {naming: Score() for naming in namings}
    gc.freeze()
    gc.set_threshold(200_000)  # Collecting as often as usual takes a third of the time.
    for naming, score in scores.items():
        for fleet in fleets(naming, each, seed, bands):
            score.add(fleet)
    for row in _table(scores):
        click.echo(f"| {' | '.join(row)} |")
    missed = [f"{naming}: {miss}" for naming, score in scores.items() for miss in score.misses()]
    click.echo(f"\nTargets missed: {'; '.join(missed) or 'none'}")
    raise SystemExit(1 if missed else 0)


if __name__ == "__main__":
    main()
