"""What the pairs so far prove about each node and uplink.

A pair that passes clears every part on its path. A pair that fails counts against a part only if
everything else on the path was already clear.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from nvcre.controller.isolation.topology import Fabric, Part
from nvcre.controller.isolation.trials import Trial
from nvcre.controller.model.records import Rules

WITNESSES = 2
"""Different good partners that a part must fail with."""
_FRUITLESS = 4
"""Rounds in which a part may fail without proving anything, before it is left undecided."""
_RETESTS = 3
"""Further runs of a node that was in a pair with wrong values."""


class Evidence:
    def __init__(self, fabric: Fabric, rules: Rules | None = None) -> None:
        self.fabric, self.rules = fabric, rules or Rules()
        self.clear: set[Part] = set()
        self.guilty: dict[Part, list[Trial]] = {}
        """With the failures that prove it."""
        self.strikes: defaultdict[Part, dict[Part, Trial]] = defaultdict(dict)
        """Failures that only this part explains, by the node or domain on the other side."""
        self.failures: defaultdict[Part, list[Trial]] = defaultdict(list)
        self.met: defaultdict[Part, set[Part]] = defaultdict(set)
        """What it has been tried with while it was not clear."""
        self.unanswered: defaultdict[Part, set[Part]] = defaultdict(set)
        """Those of them with which there was no result."""
        self.tainted: set[Part] = set()
        """Nodes of a pair with wrong values that nothing explains. Passing does not help them."""
        self.rounds: Counter[Part] = Counter()
        """In which it was tried while it was not clear."""
        self._fruitless: Counter[Part] = Counter()
        self._blanks: Counter[Part] = Counter()
        self._retests: Counter[Part] = Counter()
        self._corrupt: list[Trial] = []

    def add(self, trials: Sequence[Trial]) -> None:
        """Take in one round of pairs."""
        passed: set[Part] = set()
        failed: set[Part] = set()
        blank: set[Part] = set()
        struck: set[Part] = set()
        for trial in trials:
            one, other = self.fabric.path(*trial.nodes)
            self._retests.update(self.tainted.intersection((one[0], other[0])))
            if trial.passed:
                passed.update(one, other)
                continue
            for side, far in ((one, other), (other, one)):
                # An uplink is not judged through a node that may itself be bad.
                part = next((part for part in side if part not in self.clear), None)
                if part is None:
                    continue
                (failed if trial.failed else blank).add(part)
                if self._note(part, side, far, trial):
                    struck.add(part)
        self.clear |= passed
        self.rounds.update(failed | blank)
        self._fruitless.update(failed - struck)
        self._blanks.update(blank - failed)
        for part in struck - self.clear:
            if len(self.strikes[part]) >= self.rules.witnesses:
                self.guilty[part] = list(self.strikes[part].values())
        self._corrupt += [trial for trial in trials if trial.result.corrupt]
        self._trace_corruption()

    def settle(self) -> None:
        """With no round left, a node's failure also counts if its partner was cleared later."""
        for node in [part for part in self.failures if part.is_node and part not in self.clear]:
            proof = {
                frozenset(t.nodes): t for t in self.failures[node] if self.only_explains(node, t)
            }
            if len(proof) >= self.rules.witnesses:
                self.guilty.setdefault(node, list(proof.values()))

    def only_explains(self, part: Part, failure: Trial) -> bool:
        """Whether everything else on the pair's path is clear by now."""
        return self._only(part, sum(self.fabric.path(*failure.nodes), ()))

    def open(self, part: Part) -> bool:
        """Whether it is still to be tested."""
        if part in self.guilty:
            return False
        if part in self.clear:
            return part in self.tainted and self._retests[part] < _RETESTS
        return self._fruitless[part] < _FRUITLESS and self._blanks[part] < self.rules.blanks

    def good(self, part: Part) -> bool:
        return part in self.clear and part not in self.guilty and part not in self.tainted

    def broken(self, uplink: Part) -> list[Trial]:
        """Its failures between good nodes, if it has passed none and they are enough to tell."""
        if uplink in self.clear:
            return []
        nodes = self.fabric.nodes
        failures = [
            t for t in self.failures[uplink] if all(nodes[n] in self.clear for n in t.nodes)
        ]
        return self.guilty.get(uplink) or (
            failures if len(failures) >= self.rules.witnesses else []
        )

    def dead(self, uplink: Part) -> list[Trial]:
        """Failures with good nodes elsewhere, if nothing behind it has passed inside or across."""
        nodes = [self.fabric.nodes[name] for name in self.fabric.members(uplink)]
        if any(node in self.clear or node.above[0] is not uplink for node in nodes):
            return []
        across = {
            node: trial
            for node in nodes
            for trial in self.failures[node]
            if node not in self.guilty
            and any(self.fabric.nodes[name] in self.clear for name in trial.nodes)
        }
        return list(across.values()) if len(across) >= self.rules.witnesses else []

    def corrupts(self, parts: Iterable[Part]) -> bool:
        """Whether one of them has been shown to give wrong values."""
        return any(trial.result.corrupt for part in parts for trial in self.guilty.get(part, ()))

    def _note(self, part: Part, side: Sequence[Part], far: Sequence[Part], trial: Trial) -> bool:
        """Record a pair that did not pass, and say whether it is a new strike."""
        # For a node, any other node is a new witness. For an uplink, it takes another domain.
        witness = far[0] if part.is_node else far[-1]
        self.met[part].add(witness)
        if not trial.failed:
            self.unanswered[part].add(witness)
            return False
        self.failures[part].append(trial)
        if witness in self.strikes[part] or not self._only(part, (*side, *far)):
            return False
        self.strikes[part][witness] = trial
        return True

    def _only(self, part: Part, path: Iterable[Part]) -> bool:
        return all(p is part or (p in self.clear and p not in self.guilty) for p in path)

    def _trace_corruption(self) -> None:
        """Wrong values are never chance, so two sightings prove it whatever passed in between."""
        paths = [(trial, *self.fabric.path(*trial.nodes)) for trial in self._corrupt]
        seen: defaultdict[Part, dict[Part, Trial]] = defaultdict(dict)
        for trial, one, other in paths:
            for node, partner in ((one[0], other[0]), (other[0], one[0])):
                if self._only(node, one + other):
                    seen[node][partner] = trial
        # The most often seen goes first, so that its partners are not blamed for its sake.
        for node in sorted(seen, key=lambda node: -len(seen[node])):
            proof = [trial for partner, trial in seen[node].items() if partner not in self.guilty]
            if len(proof) >= self.rules.witnesses:
                self.guilty.setdefault(node, proof)
        self.tainted = {
            node
            for _, one, other in paths
            if not self.corrupts(one + other)
            for node in (one[0], other[0])
        }
