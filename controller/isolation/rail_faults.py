"""The smallest parts that explain one lane's failures: NICs, leaves, uplinks or the spine."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, cast

from nvcre.controller.isolation.cohorts import cohorts
from nvcre.controller.isolation.lanes import Lane
from nvcre.controller.isolation.links import Link
from nvcre.controller.isolation.topology import Part

_MANY = 8
"""Bad NICs of one rail in one unit that are taken for its leaf, though its others pass."""


@dataclass(frozen=True)
class Shared:
    """A fault that its nodes suffer from, and that is none of theirs."""

    part: Literal["leaf", "uplinks", "spine"]
    nodes: Sequence[str]
    proof: Sequence[Link]
    domain: Part | None = None
    """None if only the measurements put these nodes together."""
    either_side: bool = False
    """Too few others pass to tell it from the same fault at the other end."""


class Faults:
    def __init__(self, lane: Lane, labelled: bool, unfit: Collection[str], usual: int) -> None:
        """`unfit` nodes are bad as a whole. `usual` is how many NICs of a rail tend to be bad."""
        self._lane, self._evidence, self._fabric = lane, lane.evidence, lane.fabric
        self._unfit = unfit
        self.own: dict[str, Sequence[Link]] = {
            name: cast(list[Link], self._evidence.guilty[node])
            for name, node in self._fabric.nodes.items()
            if node in self._evidence.guilty and name not in unfit and name not in lane.cut_off
        }
        """The nodes whose own part is bad, with the proof."""
        found = [*self._leaves(), *self._uplinks()] if labelled else self._unlabelled(usual)
        self.shared = list(found)
        for fault in self.shared:
            if fault.part == "leaf" or not labelled:
                self._excuse(fault)
        behind = {name for fault in self.shared if fault.part == "leaf" for name in fault.nodes}
        for name in lane.links if lane.rail is not None else ():
            if name not in behind and name not in self.own and not lane.is_clear(name):
                self._note_dead_port(name, lane.rail or 0)

    def _excuse(self, fault: Shared) -> None:
        """All but those that did worse than the switch explains, with several partners."""
        lane = self._lane
        failing = [name for name in fault.nodes if lane.failures(name)]
        worse = lane.worse_than(failing) if fault.part == "leaf" and failing else []
        for name in fault.nodes:
            proof = [link for link in lane.failures(name) if link.other(name) not in worse]
            if name in worse and len({link.other(name) for link in proof}) > lane.rules.witnesses:
                self.own[name] = proof
            elif not any(link.result.corrupt for link in self.own.get(name, ())):
                self.own.pop(name, None)

    def _note_dead_port(self, name: str, rail: int) -> None:
        """A port that says it is down needs no partner to prove it."""
        links = self._lane.links[name]
        if name not in self._unfit and all(
            link.pair and link.pair.port(name, rail).reason == "LinkDown" for link in links
        ):
            self.own[name] = links

    def _proof(self, names: Collection[str]) -> list[Link]:
        return list(dict.fromkeys(link for name in names for link in self._lane.failures(name)))

    def _leaves(self) -> Iterator[Shared]:
        lane, rules, named = self._lane, self._lane.rules, set()
        for domain, names in lane.dark.items():
            partners = ({link.other(name) for link in lane.failures(name)} for name in names)
            sure = sum(len(met) >= rules.witnesses for met in partners)
            if sure >= (rules.witnesses if domain.above else rules.peers) and 2 * sure > len(names):
                named.add(domain)
                members = self._fabric.members(domain)
                own = [name for name in members if self._fabric.nodes[name].above[0] is domain]
                yield Shared("leaf", own, self._proof(names), domain)
        by_unit = defaultdict(list)
        for name in self.own if lane.rail is not None else ():
            by_unit[self._fabric.nodes[name].above[0]].append(name)
        for domain, names in by_unit.items():
            most = max(rules.peers, min(_MANY, len(domain.span) // 2 + 1))
            if domain not in named and len(names) >= most:
                yield Shared("leaf", names, self._proof(names), domain)

    def _uplinks(self) -> Iterator[Shared]:
        evidence, uplinks = self._evidence, self._fabric.uplinks
        broken = {u: cast(list[Link], found) for u in uplinks if (found := evidence.broken(u))}
        sure = {
            uplink
            for uplink, proof in broken.items()
            if sum(evidence.only_explains(uplink, link) for link in proof)
            >= evidence.rules.witnesses
        }
        doubtful = defaultdict(list)
        for uplink, proof in broken.items():
            if uplink in sure:
                yield Shared("uplinks", self._fabric.members(uplink), proof, uplink)
            elif any(sure.isdisjoint(sum(self._fabric.path(*x.nodes), ())) for x in proof):
                doubtful[uplink.above[0]].append(uplink)
        for above, ends in doubtful.items():
            if len(ends) > 2:
                proof = [link for uplink in ends for link in broken[uplink]]
                yield Shared(
                    "spine", [n for u in ends for n in self._fabric.members(u)], proof, above
                )
            else:
                yield from (
                    Shared("uplinks", self._fabric.members(u), broken[u], u, True) for u in ends
                )

    def _unlabelled(self, usual: int) -> Iterator[Shared]:
        """Nodes behind an uplink pass with each other, and a leaf's nodes pass with none."""
        lane, order = self._lane, self._fabric.order
        names = [n for n in order if not lane.is_clear(n) and n not in self._unfit]
        speeds = {n: lane.speed(n) for n in names if n not in lane.cut_off and lane.failures(n)}
        for island in lane.islands:
            ways_out = [x for x in self._proof(island) if self._leads_to_a_sound_nic(x, island)]
            if len(ways_out) >= lane.rules.witnesses:
                speed = sorted(link.gbps for link in ways_out)[len(ways_out) // 2]
                speeds |= dict.fromkeys(island, speed)
        # Several nodes crash or run slow for one mistake in their set-up, wherever they stand.
        scattered = None if lane.rail is None else 2 * usual
        left = lane.cut_off & speeds.keys()
        tested = [name for name in order if name in speeds or name not in self._unfit]
        for cohort in cohorts(speeds, tested, lane.rules.peers, scattered):
            left.difference_update(cohort)
            yield from self._split(cohort)
        if left:
            yield self._behind(sorted(left))

    def _leads_to_a_sound_nic(self, link: Link, island: set[str]) -> bool:
        others = [name for name in link.nodes if name not in island]
        return any(self._lane.is_clear(name) or name in self._lane.cut_off for name in others)

    def _split(self, cohort: list[str]) -> Iterator[Shared]:
        lane = self._lane
        inner = lane.cut_off.intersection(cohort)
        rest = [name for name in cohort if name not in inner]
        if not inner or len(rest) >= max(lane.rules.peers, len(inner) / 2):
            yield Shared("leaf", rest, self._proof(rest))
            rest = []
        if inner:
            apart = {
                name
                for name in rest
                if sum(x.other(name) in inner for x in lane.failures(name)) >= lane.rules.witnesses
            }
            yield self._behind([n for n in cohort if n in inner or (n in rest and n not in apart)])

    def _behind(self, names: list[str]) -> Shared:
        others = sum(map(self._lane.is_clear, self._fabric.order))
        if len(names) > 2 * others:
            return Shared("spine", names, self._proof(names))
        return Shared("uplinks", names, self._proof(names), None, 2 * len(names) > others)
