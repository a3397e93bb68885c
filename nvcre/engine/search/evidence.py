"""Works out what the pairs so far prove about each node and uplink.

A pair that passes clears every part on its path. A pair that fails counts against a part only if
everything else on the path was already clear.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from nvcre.api.records import Rules
from nvcre.engine.measurements import Measurement
from nvcre.engine.search.topology import Element, Fabric

_FRUITLESS = 4
"""Rounds in which a part may fail without proving anything, before it is left undecided."""
_RETESTS = 3
"""Further runs of a node that was in a pair with wrong values."""


class Evidence:
    def __init__(self, fabric: Fabric, rules: Rules) -> None:
        self.fabric, self.rules = fabric, rules
        self.clear: set[Element] = set()
        self.faulty: dict[Element, list[Measurement]] = {}
        """The faulty parts, each with the failures that prove it."""
        self.strikes: defaultdict[Element, dict[Element, Measurement]] = defaultdict(dict)
        """Failures that only this part explains, by the node or domain on the other side."""
        self.failures: defaultdict[Element, list[Measurement]] = defaultdict(list)
        self.met: defaultdict[Element, set[Element]] = defaultdict(set)
        """The partners that each part was tried with while it was not clear."""
        self.unanswered: defaultdict[Element, set[Element]] = defaultdict(set)
        """The partners with which each part gave no result."""
        self.saw_wrong_values: set[Element] = set()
        """The nodes of a pair with unexplained wrong values. A later pass does not clear them."""
        self.rounds: Counter[Element] = Counter()
        """In how many rounds each part was tried while it was not clear."""
        self._fruitless: Counter[Element] = Counter()
        self._no_results: Counter[Element] = Counter()
        self._counted: set[Element] = set()
        """The parts that did not pass in this start of pods. One lost pod ends all its pairs."""
        self._retests: Counter[Element] = Counter()
        self._corrupt: list[Measurement] = []

    def add(self, measurements: Sequence[Measurement]) -> None:
        """Takes in pairs that ran at the same time."""
        passed: set[Element] = set()
        failed: set[Element] = set()
        no_result: set[Element] = set()
        struck: set[Element] = set()
        for measurement in measurements:
            one, other = self.fabric.path(*measurement.nodes)
            if self.saw_wrong_values:
                self._retests.update(self.saw_wrong_values.intersection((one[0], other[0])))
            if measurement.passed:
                passed.update(one, other)
                continue
            for side, far in ((one, other), (other, one)):
                # An uplink is not judged through a node that may itself be bad.
                part = next((part for part in side if part not in self.clear), None)
                if part is None:
                    continue
                (failed if measurement.failed else no_result).add(part)
                if self._note(part, side, far, measurement):
                    struck.add(part)
        self.clear |= passed
        self.rounds.update(failed | no_result)
        self._fruitless.update(failed - struck)
        if not any(measurement.group.pairing for measurement in measurements):
            self._counted.clear()
        self._no_results.update(no_result - failed - self._counted)
        self._counted |= no_result | failed
        for part in struck - self.clear:
            if len(self.strikes[part]) >= self.rules.partners:
                self.faulty[part] = list(self.strikes[part].values())
        self._corrupt += [measurement for measurement in measurements if measurement.result.corrupt]
        self._trace_corruption()

    def settle(self) -> None:
        """With no round left, a node's failure also counts if its partner was cleared later."""
        for node in [part for part in self.failures if part.is_node and part not in self.clear]:
            proof = {
                frozenset(t.nodes): t for t in self.failures[node] if self.only_explains(node, t)
            }
            if len(proof) >= self.rules.partners:
                self.faulty.setdefault(node, list(proof.values()))

    def only_explains(self, part: Element, failure: Measurement) -> bool:
        """Returns whether everything else on the pair's path is clear by now."""
        return self._only(part, sum(self.fabric.path(*failure.nodes), ()))

    def open(self, part: Element) -> bool:
        """Returns whether a part is still to be tested."""
        if part in self.faulty:
            return False
        if part in self.clear:
            return part in self.saw_wrong_values and self._retests[part] < _RETESTS
        return (
            self._fruitless[part] < _FRUITLESS
            and self._no_results[part] < self.rules.max_no_results
        )

    def good(self, part: Element) -> bool:
        return part in self.clear and part not in self.faulty and part not in self.saw_wrong_values

    def broken(self, uplink: Element) -> list[Measurement]:
        """Returns an uplink's failures between good nodes, if they prove it faulty."""
        if uplink in self.clear:
            return []
        nodes = self.fabric.nodes
        failures = [
            t for t in self.failures[uplink] if all(nodes[n] in self.clear for n in t.nodes)
        ]
        return self.faulty.get(uplink) or (failures if len(failures) >= self.rules.partners else [])

    def is_sure(self, uplink: Element) -> bool:
        """Returns whether an uplink is broken, and nothing else explains enough of its failures."""
        failures = sum(self.only_explains(uplink, pair) for pair in self.broken(uplink))
        return failures >= self.rules.partners

    def corrupts(self, parts: Iterable[Element]) -> bool:
        """Returns whether one of the parts has been shown to give wrong values."""
        return any(
            measurement.result.corrupt
            for part in parts
            for measurement in self.faulty.get(part, ())
        )

    def _note(
        self,
        part: Element,
        side: Sequence[Element],
        far: Sequence[Element],
        measurement: Measurement,
    ) -> bool:
        """Records a pair that did not pass, and returns whether it is a new strike."""
        # For a node, any other node is a new partner. For an uplink, it takes another domain.
        partner = far[0] if part.is_node else far[-1]
        self.met[part].add(partner)
        if not measurement.failed:
            self.unanswered[part].add(partner)
            return False
        self.failures[part].append(measurement)
        if partner in self.strikes[part] or not self._only(part, (*side, *far)):
            return False
        self.strikes[part][partner] = measurement
        return True

    def _only(self, part: Element, path: Iterable[Element]) -> bool:
        return all(p is part or (p in self.clear and p not in self.faulty) for p in path)

    def _trace_corruption(self) -> None:
        """Wrong values are never chance, so two sightings prove it whatever passed in between."""
        paths = [
            (measurement, *self.fabric.path(*measurement.nodes)) for measurement in self._corrupt
        ]
        seen: defaultdict[Element, dict[Element, Measurement]] = defaultdict(dict)
        for measurement, one, other in paths:
            for node, partner in ((one[0], other[0]), (other[0], one[0])):
                if self._only(node, one + other):
                    seen[node][partner] = measurement
        # The most often seen goes first, so that its partners are not blamed for its sake.
        for node in sorted(seen, key=lambda node: -len(seen[node])):
            proof = [
                measurement
                for partner, measurement in seen[node].items()
                if partner not in self.faulty
            ]
            if len(proof) >= self.rules.partners:
                self.faulty.setdefault(node, proof)
        self.saw_wrong_values = {
            node
            for _, one, other in paths
            if not self.corrupts(one + other)
            for node in (one[0], other[0])
        }
