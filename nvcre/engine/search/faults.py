"""Finds the smallest parts that explain one rail's failures: NICs, leaves, uplinks or the spine."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from nvcre.api.result import Outcome, Result
from nvcre.engine.measurements import Measurement
from nvcre.engine.search.rail_evidence import RailEvidence
from nvcre.engine.search.slow_together import are_alike, slow_together, small_leaves
from nvcre.engine.search.topology import Element
from nvcre.judge.peers import usual_speed

_MANY = 8
"""This many bad NICs of one rail in one unit are put down to its leaf, even if the others pass."""
_AS_LARGE = 0.8


@dataclass(frozen=True)
class SwitchFault:
    kind: Literal["leaf", "uplinks", "spine"]
    nodes: Sequence[str]
    proof: Sequence[Measurement]
    domain: Element | None = None
    """None if only the measurements put these nodes together."""
    either_side: bool = False
    """Whether too few others pass to tell it from the same fault at the other end."""


class Faults:
    def __init__(self, rail: RailEvidence, unfit: Collection[str], usual: int) -> None:
        """`unfit` nodes are bad as a whole. `usual` is how many NICs of a rail tend to be bad."""
        self._rail, self._fabric, self._unfit = rail, rail.fabric, unfit
        self.of_nodes: dict[str, Sequence[Measurement]] = {
            name: rail.faulty[node]
            for name, node in self._fabric.nodes.items()
            if node in rail.faulty and name not in unfit and name not in rail.cut_off
        }
        """The nodes whose own part is bad, with the failures that prove it."""
        found = [*self._leaves(), *self._uplinks()] if rail.labelled else self._unlabelled(usual)
        self.of_switches = [fault for fault in found if fault.proof]
        for fault in self.of_switches:
            if fault.kind == "leaf" or not rail.labelled:
                self._excuse(fault)
        behind = {
            name for fault in self.of_switches if fault.kind == "leaf" for name in fault.nodes
        }
        self._note_dropped_links(rail.by_node.keys() - behind - self.of_nodes.keys() - {*unfit})

    def _excuse(self, fault: SwitchFault) -> None:
        """Clears the nodes behind a bad switch, except those that did worse than it explains."""
        rail = self._rail
        failing = [name for name in fault.nodes if rail.failures_of(name)]
        worse = rail.slower_than_the_rest(failing) if fault.kind == "leaf" and failing else []
        for name in fault.nodes:
            proof = [pair for pair in rail.failures_of(name) if pair.other(name) not in worse]
            if name in worse and len({pair.other(name) for pair in proof}) > rail.rules.partners:
                self.of_nodes[name] = proof
            elif not any(pair.result.corrupt for pair in self.of_nodes.get(name, ())):
                self.of_nodes.pop(name, None)

    def _note_dropped_links(self, names: Collection[str]) -> None:
        """A port that was down even once needs no partner to prove it, and no pass clears it."""
        by_unit: dict[Element, dict[str, list[Measurement]]] = defaultdict(dict)
        for name, pairs in self._rail.by_node.items():
            own = (pair for pair in pairs if pair.result.parts and pair.rail is not None)
            if name in names and (proof := list(filter(None, (_dropped(p, name) for p in own)))):
                by_unit[self._fabric.nodes[name].above[0]][name] = proof
        for unit, found in by_unit.items():
            if self._are_many(found, unit):
                proof = [pair for each in found.values() for pair in each]
                domain = unit if self._rail.labelled else None
                self.of_switches.append(SwitchFault("leaf", list(found), proof, domain))
            else:
                self.of_nodes |= found

    def _are_many(self, names: Collection[str], unit: Element) -> bool:
        """Returns whether so many NICs of one rail in a unit are bad that its leaf is the cause."""
        return len(names) >= max(self._rail.rules.peers, min(_MANY, len(unit.span) // 2 + 1))

    def _proof(self, names: Collection[str]) -> list[Measurement]:
        return list(dict.fromkeys(pair for name in names for pair in self._rail.failures_of(name)))

    def _leaves(self) -> Iterator[SwitchFault]:
        rail, rules, named = self._rail, self._rail.rules, set()
        for domain, names in rail.failed_domains.items():
            partners = ({pair.other(name) for pair in rail.failures_of(name)} for name in names)
            sure = sum(len(met) >= rules.partners for met in partners)
            # Where every node of the fleet fails as a whole, nothing points to a switch.
            can_be_leaf = domain.above or (rail.rail is not None and sure >= rules.peers)
            if can_be_leaf and sure >= rules.partners and 2 * sure > len(names):
                named.add(domain)
                members = self._fabric.members(domain)
                own = [name for name in members if self._fabric.nodes[name].above[0] is domain]
                yield SwitchFault("leaf", own, self._proof(names), domain)
        by_unit = defaultdict(list)
        for name in self.of_nodes if rail.rail is not None else ():
            by_unit[self._fabric.nodes[name].above[0]].append(name)
        for domain, names in by_unit.items():
            if domain not in named and self._are_many(names, domain):
                yield SwitchFault("leaf", names, self._proof(names), domain)

    def _uplinks(self) -> Iterator[SwitchFault]:
        rail, members = self._rail, self._fabric.members
        broken = {
            uplink: proof for uplink in self._fabric.uplinks if (proof := rail.broken(uplink))
        }
        sure = set(filter(rail.is_sure, broken))
        doubtful = defaultdict(list)
        for uplink, proof in broken.items():
            if uplink in sure:
                yield SwitchFault("uplinks", members(uplink), proof, uplink)
            elif any(sure.isdisjoint(sum(self._fabric.path(*pair.nodes), ())) for pair in proof):
                doubtful[uplink.above[0]].append(uplink)
        # Two faults on one rail are rarer than two faulty switches, so fewer ends mean a spine.
        most_ends = 2 if rail.rail is not None else rail.rules.peers - 1
        for above, ends in doubtful.items():
            if len(ends) > most_ends:
                proof = [pair for uplink in ends for pair in broken[uplink]]
                yield SwitchFault("spine", [n for u in ends for n in members(u)], proof, above)
            else:
                yield from (SwitchFault("uplinks", members(u), broken[u], u, True) for u in ends)

    def _unlabelled(self, usual: int) -> Iterator[SwitchFault]:
        """Nodes behind bad uplinks pass with each other, and those of a bad leaf pass with none."""
        rail, order = self._rail, self._fabric.order
        names = [n for n in order if not rail.is_clear(n) and n not in self._unfit]
        speeds = {n: rail.speed(n) for n in names if n not in rail.cut_off and rail.failures_of(n)}
        cut_off = self._cut_off(speeds)
        if len(every := [n for each in cut_off for n in each]) > 2 * len(_clear(rail)):
            cut_off = [every]
        behind = (f for each in cut_off for f in behind_uplinks(rail, each, self._proof(each)))
        yield from {tuple(fault.nodes): fault for fault in behind}.values()
        for name in every:
            speeds.pop(name, None)
        # Several nodes crash or run slow for one mistake in their set-up, wherever they stand.
        scattered = None if rail.rail is None else 2 * usual
        unexplained = self.of_nodes.keys() & speeds.keys() if rail.rail is not None else set()
        tested = [name for name in order if name in speeds or name not in self._unfit]
        for alike in slow_together(speeds, tested, rail.rules.peers, scattered):
            unexplained.difference_update(alike)
            yield SwitchFault("leaf", alike, self._proof(alike))
        # A port that is down speaks for itself.
        linked = (n for n in unexplained if not any(_dropped(p, n) for p in rail.failures_of(n)))
        for few in small_leaves({name: speeds[name] for name in linked}, order):
            yield SwitchFault("leaf", few, self._proof(few))

    def _cut_off(self, lone: Mapping[str, float]) -> list[list[str]]:
        """Returns the nodes behind each bad uplink. The `lone` nodes passed with no partner.

        Equally slow nodes count as one unit, unless they have failed with each other.
        """
        rail, partners = self._rail, self._rail.rules.partners
        sets = []
        for nodes in rail.disconnected_sets:
            ways_out = [p for p in self._proof(nodes) if self._leads_to_a_sound_nic(p, nodes)]
            if len(ways_out) >= partners:
                best = rail.ways_out(nodes) or ways_out
                sets.append((usual_speed(pair.speed for pair in best), nodes))
        units: list[tuple[float, set[str], set[str]]] = []
        for speed, nodes in (*sets, *((speed, {name}) for name, speed in lone.items())):
            failed_with = {pair.other(name) for name in nodes for pair in rail.failures_of(name)}
            for theirs, core, members in units:
                if are_alike(speed, theirs) and core.isdisjoint(failed_with):
                    members |= nodes
                    break
            else:
                units += [(speed, nodes, set(nodes))] if len(nodes) > 1 else []
        return [sorted(members) for _, _, members in units]

    def _leads_to_a_sound_nic(self, pair: Measurement, inside: set[str]) -> bool:
        others = [name for name in pair.nodes if name not in inside]
        return any(self._rail.is_clear(name) or name in self._rail.cut_off for name in others)


def behind_uplinks(
    rail: RailEvidence, names: list[str], proof: list[Measurement]
) -> Iterator[SwitchFault]:
    """Yields the fault that cuts these nodes off, where no label names their switch."""
    others = _clear(rail)
    if len(names) > 2 * len(others):
        yield SwitchFault("spine", names, proof)
        return
    yield SwitchFault("uplinks", names, proof, None, 2 * len(names) > len(others))
    # Of two sides that are about as large, neither has shown that its own uplinks are good.
    across = [pair for pair in proof if any(map(rail.is_clear, pair.nodes))]
    if across and len(names) >= _AS_LARGE * len(others):
        yield SwitchFault("uplinks", others, across, None, True)


def _clear(rail: RailEvidence) -> list[str]:
    return list(filter(rail.is_clear, rail.fabric.order))


def _dropped(pair: Measurement, name: str) -> Measurement | None:
    """Returns a pair as the failure of one node's port, if that port's link was down."""
    # A port without an ID is one that only the partner has, which may be a spare.
    if (port := pair.port(name)).reason != "LinkDown" or not port.id:
        return None
    result = Result(verdict=Outcome.FAILED, reason=port.reason, message=port.message, parts=[port])
    return replace(pair, result=result, passed=False, failed=True, shortfall=None)
