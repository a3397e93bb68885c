"""The search's evidence for one rail, in which a node stands for its NIC on that rail."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from statistics import median_high

from nvcre.controller.isolation.evidence import Evidence
from nvcre.controller.isolation.links import Link, Links
from nvcre.controller.isolation.topology import Fabric, Part
from nvcre.controller.model.records import Rules


class Lane:
    def __init__(
        self, rail: int | None, links: Links, fabric: Fabric, rules: Rules, labelled: bool
    ) -> None:
        self.rail, self.fabric, self.rules = rail, fabric, rules
        """No rail stands for the nodes as a whole."""
        self._share = links.share
        self.rounds = self._without_false_passes(links.of(rail))
        self.links: dict[str, list[Link]] = defaultdict(list)
        for link in (link for each in self.rounds for link in each):
            for name in link.nodes:
                self.links[name].append(link)
        self.islands: list[set[str]] = []
        """Without labels: nodes that pass with each other, and that no pass joins to the rest."""
        if not labelled:
            self.islands = _islands(link for each in self.rounds for link in each if link.passed)
        self.cut_off = set[str]().union(*self.islands)
        self.evidence = Evidence(fabric, rules)
        for each in self.rounds:
            self.evidence.add(
                [_blank(x) if x.passed and x.nodes[0] in self.cut_off else x for x in each]
                if self.cut_off
                else each
            )

    def is_clear(self, name: str) -> bool:
        return self.fabric.nodes[name] in self.evidence.clear

    def failures(self, name: str) -> list[Link]:
        return [link for link in self.links.get(name, ()) if link.failed]

    def speed(self, name: str) -> float:
        """Of a node that is not clear: what it reached in failing, with good partners if any."""
        failures = self.failures(name)
        own = [link.gbps for link in failures if self.is_clear(link.other(name))]
        return median_high(own) if own else max((link.gbps for link in failures), default=0)

    @cached_property
    def dark(self) -> dict[Part, list[str]]:
        """The narrowest domains in which nothing passes, with their nodes that have failed."""
        domains = dict.fromkeys(node.above[0] for node in self.fabric.nodes.values())
        found = {}
        for domain in domains:
            members = self.fabric.members(domain)
            if not any(map(self.is_clear, members)) and self.cut_off.isdisjoint(members):
                own = (name for name in members if self.fabric.nodes[name].above[0] is domain)
                found[domain] = [name for name in own if self.failures(name)]
        return found

    def worse_than(self, names: Collection[str]) -> list[str]:
        """Behind a slow leaf, those that were slower still with every partner."""
        best = {name: max(link.gbps for link in self.failures(name)) for name in names}
        usual = median_high(best.values())
        return [name for name in names if best[name] < self._share * usual]

    def _without_false_passes(self, rounds: list[list[Link]]) -> list[list[Link]]:
        """A slow pair hides a slow NIC, so its pass must be well above what failed elsewhere."""
        links = [link for each in rounds for link in each]
        if not any(link.weak for link in links):
            return rounds
        proven = {name for link in links if link.passed and not link.weak for name in link.nodes}
        failed: dict[str, float] = defaultdict(float)
        for link in (link for link in links if link.failed):
            for name in set(link.nodes) - proven:
                failed[name] = max(failed[name], link.gbps)

        def proves(link: Link) -> bool:
            return not link.weak or all(self._share * link.gbps > failed[n] for n in link.nodes)

        return [list(filter(proves, each)) for each in rounds]


def _blank(link: Link) -> Link:
    return replace(link, passed=False)


def _islands(passes: Iterable[Link]) -> list[set[str]]:
    """The sets that passes join, but for the largest. Every uplink within a set has passed."""
    joined: dict[str, set[str]] = {}
    for link in passes:
        one, other = (joined.setdefault(name, {name}) for name in link.nodes)
        if one is not other:
            small, large = (one, other) if len(one) < len(other) else (other, one)
            large |= small
            joined.update(dict.fromkeys(small, large))
    distinct: Sequence[set[str]] = list({id(each): each for each in joined.values()}.values())
    return sorted(distinct, key=len, reverse=True)[1:]
