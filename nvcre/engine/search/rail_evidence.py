"""The evidence about one rail, in which a node stands for its NIC, or about whole nodes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from nvcre.api.records import PlannedCategory
from nvcre.engine.groups import connected
from nvcre.engine.measurements import Measurement
from nvcre.engine.search.evidence import Evidence
from nvcre.engine.search.topology import Element, Fabric
from nvcre.judge.peers import usual_speed

_BULK = 0.75
"""The share of a cell that its passes must join. Of two even sides, neither is known to be good."""
_WIDE = 128
"""A smaller cell could be behind one switch."""


def passing_share(category: PlannedCategory) -> float:
    """Returns the share of its peers' speed that a pair must reach."""
    return 1 - (category.max_below_median_percent or category.rules.slow_percent) / 100


class RailEvidence(Evidence):
    def __init__(
        self,
        rail: int | None,
        rounds: Sequence[Sequence[Measurement]],
        fabric: Fabric,
        category: PlannedCategory,
        labelled: bool = True,
        cleared: Iterable[Element] = (),
        cells: Sequence[set[str]] = (),
    ) -> None:
        """With no `rail`, it is about whole nodes. The `cleared` parts passed before any pair."""
        super().__init__(fabric, category.rules)
        self.rail, self.labelled, self._share = rail, labelled, passing_share(category)
        self.pairs = self._without_false_passes(rounds)
        self.by_node: dict[str, list[Measurement]] = defaultdict(list)
        every = [pair for each in self.pairs for pair in each]
        for pair in every:
            for name in pair.nodes:
                self.by_node[name].append(pair)
        self.disconnected_sets = [] if labelled else _disconnected(every, cells)
        """Without labels: nodes that pass with each other, and that no pass joins to the rest."""
        self.cut_off = set[str]().union(*self.disconnected_sets)
        self.clear.update(cleared)
        for each in self.pairs:
            self.add([replace(p, passed=False) if p.nodes[0] in self.cut_off else p for p in each])

    def is_clear(self, name: str) -> bool:
        return self.fabric.nodes[name] in self.clear

    def failures_of(self, name: str) -> list[Measurement]:
        return [pair for pair in self.by_node.get(name, ()) if pair.failed]

    def ways_out(self, names: Iterable[str]) -> list[Measurement]:
        """Returns the failures that the nodes had with good partners."""
        return [p for name in names for p in self.failures_of(name) if self.is_clear(p.other(name))]

    def speed_out(self, names: Iterable[str]) -> float | None:
        """Returns what the nodes reached with good partners, or None if they had none."""
        speeds = [pair.speed for pair in self.ways_out(names)]
        return usual_speed(speeds) if speeds else None

    def speed(self, name: str) -> float:
        """Returns what a node reached in its failures, with good partners if it had any."""
        if (speed := self.speed_out([name])) is not None:
            return speed
        return max((pair.speed for pair in self.failures_of(name)), default=0)

    @cached_property
    def failed_domains(self) -> dict[Element, list[str]]:
        """The narrowest domains in which nothing passes, each with its nodes that have failed."""
        domains = dict.fromkeys(node.above[0] for node in self.fabric.nodes.values())
        found = {}
        for domain in domains:
            members = self.fabric.members(domain)
            if not any(map(self.is_clear, members)) and self.cut_off.isdisjoint(members):
                own = (name for name in members if self.fabric.nodes[name].above[0] is domain)
                found[domain] = [name for name in own if self.failures_of(name)]
        return found

    def slower_than_the_rest(self, names: Collection[str]) -> list[str]:
        """Returns the nodes behind a slow leaf that were slower still with every partner."""
        best = {name: max(pair.speed for pair in self.failures_of(name)) for name in names}
        usual = usual_speed(best.values())
        return [name for name in names if best[name] < self._share * usual]

    def _without_false_passes(
        self, rounds: Sequence[Sequence[Measurement]]
    ) -> Sequence[Sequence[Measurement]]:
        """A slow pair hides a slow NIC, so its pass counts only well above the failures."""
        every = [pair for each in rounds for pair in each]
        if not any(pair.weak for pair in every):
            return rounds
        proven = {name for pair in every if pair.passed and not pair.weak for name in pair.nodes}
        failed_at: dict[str, float] = defaultdict(float)
        for pair in (pair for pair in every if pair.failed):
            for name in set(pair.nodes) - proven:
                failed_at[name] = max(failed_at[name], pair.speed)

        def counts(pair: Measurement) -> bool:
            return not pair.weak or all(self._share * pair.speed > failed_at[n] for n in pair.nodes)

        return [list(filter(counts, each)) for each in rounds]


def _disconnected(pairs: Iterable[Measurement], cells: Sequence[set[str]]) -> list[set[str]]:
    """Returns the sets of nodes that no pass joins to the bulk of the fleet.

    The `cells` of a large fleet never meet. Each spans the fleet, so most of one is its bulk too.
    """
    sets = connected(pair.nodes for pair in pairs if pair.passed)
    wide = [cell for cell in cells if len(cell) >= _WIDE]
    rest = [s for s in sets if not any(len(s & cell) > _BULK * len(cell) for cell in wide)]
    return rest if len(rest) < len(sets) else sets[1:]
