"""The search, run for each rail at once: one schedule of pairs, and a lane of evidence for each.

docs/rails.md explains the rules.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import zip_longest

from nvcre.controller.isolation.cohorts import ALIKE, natural
from nvcre.controller.isolation.lanes import Lane
from nvcre.controller.isolation.links import Link, Links
from nvcre.controller.isolation.pairing import more_pairs
from nvcre.controller.isolation.rail_diagnosis import RailDiagnosis
from nvcre.controller.isolation.search import Search
from nvcre.controller.isolation.topology import Fabric, Part
from nvcre.controller.isolation.trials import Trial, alike
from nvcre.controller.model.records import Group, PlannedCategory, PlannedNode, Round

ROUNDS = 5
_SMALL = 8
"""In a smaller fleet, a third round of far pairs tells less than a retest."""
Pairs = list[list[str]]


def search_rails(
    nodes: Sequence[PlannedNode],
    category: PlannedCategory,
    absent: Collection[str],
    history: Sequence[Round],
) -> Search:
    state = RailSearch(nodes, category, absent, history)
    return state.result(state.next_round())


class RailSearch:
    def __init__(
        self,
        nodes: Sequence[PlannedNode],
        category: PlannedCategory,
        absent: Collection[str],
        history: Sequence[Round],
    ) -> None:
        ran = {name for each in history for group in each.groups for name in group.nodes}
        self._gone, self._history, self._category = set(absent), history, category
        nodes = [node for node in nodes if node.name in ran or node.name not in self._gone]
        keys = category.topology_keys
        bare = sum(not any(map(node.topology.get, keys)) for node in nodes)
        self._labelled = bare < min(category.rules.peers, len(nodes))
        self._fabric = fabric = Fabric(nodes, keys if self._labelled else (), natural)
        self._links = Links(history, category, fabric, self._labelled)
        self._lanes = [
            Lane(rail, self._links, fabric, category.rules, self._labelled)
            for rail in (None, *range(self._links.rails))
        ]

    def next_round(self) -> Round | None:
        done = len(self._history)
        if done >= ROUNDS or self._is_hopeless():
            return None
        pairs = self._by_labels(done) if self._labelled or not done else self._by_names(done)
        stage = ("pairs", "across", "retest")[min(done, 2)]
        return Round(stage, [Group(nodes=pair) for pair in pairs]) if pairs else None

    def result(self, upcoming: Round | None) -> Search:
        over = upcoming is None
        for lane in self._lanes if over else ():
            lane.evidence.settle()
        common = self._most_fail_alike()
        no_good = over and len(common) > 1 and not self._lanes[0].evidence.clear
        found = RailDiagnosis(
            self._lanes,
            self._links,
            common if no_good or len(common) >= self._category.rules.peers else [],
            self._category,
            self._labelled,
            over,
        )
        ran = self._lanes[0].links
        results = {name: found.of(name) for name in self._fabric.order if over or name in ran}
        failed = any(map(found.has_failure, results.values()))
        outliers = list(self._links.outliers())
        return Search(
            upcoming, results, found.fabric_faults, found.common_cause, failed, outliers, True
        )

    def _most_fail_alike(self) -> list[Trial]:
        first: Sequence[Link] = next(iter(self._lanes[0].rounds), [])
        failures = alike(first)
        return failures if 2 * len(failures) > len(first) else []

    def _is_hopeless(self) -> bool:
        """Where a few pairs are fast, the others may only have crossed a narrow fabric."""
        common = self._most_fail_alike()
        if len(common) < self._category.rules.peers:
            return False
        return not (common[0].slow and self._lanes[0].evidence.clear and len(self._history) < 2)

    def _by_labels(self, done: int) -> Pairs:
        named = [] if done else self._category.named_groups(set(self._present()))
        pairs = self._retests(named)
        if not done:
            return pairs
        for_nodes = len(pairs)
        evidence = self._lanes[0].evidence
        broken = {uplink for uplink in self._fabric.uplinks if uplink in evidence.guilty}
        for lane in self._lanes:
            if uplinks := [u for u in self._fabric.uplinks if lane.evidence.open(u)]:
                wanted = [uplink for uplink in uplinks if uplink not in broken]
                pairs += more_pairs(lane.evidence, wanted, self._unfit(lane), pairs)
        if done == 1 or len(pairs) > for_nodes:
            # An uplink shows what it can carry only when all that are behind it send at once.
            busy = {name for pair in pairs for name in pair}
            far = _halves([name for name in self._present() if name not in busy])
            pairs += (pair for pair in far if max(map(len, self._fabric.path(*pair))) > 1)
        return pairs

    def _by_names(self, done: int) -> Pairs:
        """Far pairs until passes join all nodes, which takes two rounds if all is well."""
        present = self._present()
        if not any(lane.islands or self._in_doubt(lane) for lane in self._lanes):
            return []
        if done == 1 and len(present) > 2:
            return self._ring(present)
        if done == 2 and len(present) >= _SMALL:
            middle = len(present) // 4 * 2
            return _halves(present[:middle]) + _halves(present[middle:])
        pairs = self._retests([])
        for lane in self._lanes:
            pairs += self._among_themselves(lane, {name for pair in pairs for name in pair})
        return pairs

    def _present(self) -> list[str]:
        return [name for name in self._fabric.order if name not in self._gone]

    def _retests(self, pairs: Pairs) -> Pairs:
        for lane in self._lanes:
            if nodes := self._in_doubt(lane):
                pairs += more_pairs(lane.evidence, nodes, self._unfit(lane), pairs)
        return pairs

    def _unfit(self, lane: Lane) -> set[str]:
        """A node that is bad or in doubt as a whole says nothing of a rail."""
        whole = self._lanes[0]
        if lane is whole:
            return self._gone
        nodes = self._fabric.nodes.items()
        bad = {name for name, node in nodes if not whole.evidence.good(node)} - whole.cut_off
        return self._gone | bad

    def _in_doubt(self, lane: Lane) -> list[Part]:
        """A leaf's nodes need no partner each. The pairs that go across anyway will tell."""
        nodes = {n: node for n, node in self._fabric.nodes.items() if lane.evidence.open(node)}
        for domain, names in lane.dark.items() if nodes and self._labelled else ():
            if len(names) >= lane.rules.peers and (domain.above or self._history[1:]):
                for name in set(names).difference(lane.worse_than(names)):
                    nodes.pop(name, None)
        return list(nodes.values())

    def _ring(self, present: Sequence[str]) -> Pairs:
        """Joins the first round's pairs in one ring, each to two that are half the fleet away."""
        blocks = [[n for n in g.nodes if n not in self._gone] for g in self._history[0].groups]
        half = (len(blocks) + 1) // 2
        turns = zip_longest(blocks[:half], blocks[half:], fillvalue=list[str]())
        blocks = [block for turn in turns for block in turn]
        ring = [name for block in blocks if len(block) == 2 for name in block]
        ring += sorted(set(present).difference(ring))
        ring = [*ring[1:], ring[0]]
        return [ring[at : at + 2] for at in range(0, len(ring) - 1, 2)]

    def _among_themselves(self, lane: Lane, busy: set[str]) -> Iterator[list[str]]:
        """Nodes behind a slow uplink pass with each other, and those with slow NICs do not."""
        stranded = [n for n in lane.links if not lane.is_clear(n) and lane.failures(n)]
        unfit = busy | self._unfit(lane)
        free = {name: lane.speed(name) for name in stranded if name not in unfit}
        for name in stranded:
            met = {link.other(name) for link in lane.links[name]}
            tries = sum(not lane.is_clear(other) for other in met)
            if name not in free or name in lane.cut_off or tries > bool(lane.islands):
                continue
            speed = free.pop(name)
            like = [
                other
                for other, theirs in free.items()
                if other not in met and min(speed, theirs) >= ALIKE * max(speed, theirs)
            ]
            if like:
                other = min(like, key=lambda n: (n not in lane.cut_off, abs(free[n] - speed)))
                del free[other]
                yield [name, other]
            else:
                free[name] = speed


def _halves(names: Sequence[str]) -> Pairs:
    half = len(names) // 2
    return [list(pair) for pair in zip(names[:half], names[len(names) - half :], strict=True)]
