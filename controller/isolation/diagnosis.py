"""A search's evidence, put as a result for each node and a list of fabric faults."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import chain, islice
from statistics import median

from nvcre.api.metrics import headline
from nvcre.api.reasons import NodeReason
from nvcre.api.result import Outcome
from nvcre.api.status import FabricFault, NodeResult, NodeState
from nvcre.api.text import count, figure
from nvcre.controller.isolation.bisection import Bisection
from nvcre.controller.isolation.evidence import Evidence
from nvcre.controller.isolation.topology import Part
from nvcre.controller.isolation.trials import Trial
from nvcre.controller.model.records import figures_of

_PARTNERS = 6

_Finding = tuple[NodeState, str, str, Sequence[Trial]]
"""A state, its reason and message, and the trials behind it."""


class Diagnosis:
    def __init__(
        self,
        evidence: Evidence,
        bisection: Bisection,
        trials: Sequence[Trial],
        common: Sequence[Trial],
        category: str,
        gone: Collection[str],
        over: bool,
    ) -> None:
        self._evidence, self._bisection, self._fabric = evidence, bisection, evidence.fabric
        self._category, self._gone, self._over = category, gone, over
        self._trials: defaultdict[str, list[Trial]] = defaultdict(list)
        for trial in trials:
            for name in trial.nodes:
                self._trials[name].append(trial)
        corrupt = [t for t in trials if t.result.corrupt and not self._explained(t)]
        self._corrupt = {name: trial for trial in corrupt for name in trial.nodes}
        self._lost = {trial.culprit: trial for trial in trials if trial.culprit}
        self._shared: dict[str, _Finding] = {}
        """For the nodes that suffer from a fault that is not their own."""
        self.fabric_faults: list[FabricFault] = []
        self.common_cause: str | None = None
        if common:
            groups = f"{len(common)} groups, most of the nodes, failed alike"
            self._spread(f"{groups}: {common[0].message}", [(t.nodes, [t]) for t in common])
        self._find_fabric_faults()

    def of(self, name: str) -> NodeResult:
        state, reason, message, trials = self._finding(name)
        shown = trials if state == NodeState.FAILED else self._trials[name]
        met = chain.from_iterable(islice(trial.nodes, _PARTNERS + 1) for trial in shown)
        return NodeResult(
            name=name,
            result=state,
            reason=reason,
            message=message,
            category=None if state == NodeState.PASSED else self._category,
            partners=[other for other in dict.fromkeys(met) if other != name][:_PARTNERS],
            **(
                figures_of(name, trials[-1].nodes, trials[-1].result, self._category)
                if trials
                else {}
            ),
        )

    def has_failure(self, node: NodeResult) -> bool:
        """A node that went away under load is worth a look, but no test failed."""
        lost = self._lost.get(node.name)
        if lost and node.reason == lost.reason:
            return lost.result.verdict == Outcome.FAILED
        return node.result in (NodeState.FAILED, NodeState.SUSPECT)

    def _finding(self, name: str) -> _Finding:
        node, bisection = self._fabric.nodes[name], self._bisection
        if proof := self._evidence.guilty.get(node) or bisection.guilty.get(name):
            return _blame(node, proof)
        if trial := self._corrupt.get(name):
            message = f"wrong values in a group of {len(trial.nodes)}, not traced to one node"
            return (
                NodeState.SUSPECT,
                NodeReason.WRONG_VALUES,
                f"{message}: {trial.message}",
                [trial],
            )
        if name in self._shared:
            return self._shared[name]
        if (trial := bisection.together.get(name)) and len(trial.nodes) > 1:
            message = f"a group of {len(trial.nodes)} failed twice, and no part of it failed alone"
            return (
                NodeState.SUSPECT,
                NodeReason.FAILS_AT_SCALE,
                f"{message}: {trial.message}",
                [trial],
            )
        if trial := bisection.passed.get(name):
            far = next((t for t in self._trials[name] if t.passed and t.shortfall), None)
            if far:
                return NodeState.PASSED, far.reason, far.message, [far]
            return NodeState.PASSED, NodeReason.PASSED, "", [trial]
        failures = [] if node in self._evidence.clear else self._evidence.failures[node]
        if trial := failures[-1] if failures else bisection.failure.get(name):
            message = f"in a failed group of {len(trial.nodes)}, {self._unfinished(name)}"
            return (
                NodeState.SUSPECT,
                NodeReason.NOT_ISOLATED,
                f"{message}: {trial.message}",
                [trial],
            )
        if trial := self._lost.get(name):
            return NodeState.SUSPECT, trial.reason, trial.message, []
        return self._untested(name)

    def _unfinished(self, name: str) -> str:
        if name in self._gone:
            return "and left before it was cleared"
        return "and neither cleared nor blamed" if self._over else "and not yet cleared"

    def _untested(self, name: str) -> _Finding:
        trials = self._trials[name]
        passes = [trial for trial in trials if trial.passed]
        if trials and not trials[-1].passed and not trials[-1].failed:
            return NodeState.UNTESTED, trials[-1].reason, trials[-1].message, passes
        message = "passed in a pair, but has not run at full scale" if passes else "had no partner"
        return NodeState.UNTESTED, NodeReason.SEARCH_UNFINISHED, message, passes

    def _explained(self, corrupt: Trial) -> bool:
        """Whether something that the group used has been shown to give wrong values."""
        scope = self._fabric.scope(corrupt.nodes)
        parts = {part for name in corrupt.nodes for part in self._fabric.nodes[name].up_to(scope)}
        proofs = (self._bisection.guilty.get(name, ()) for name in corrupt.nodes)
        return self._evidence.corrupts(parts) or any(t.result.corrupt for p in proofs for t in p)

    def _spread(self, cause: str, victims: Sequence[tuple[list[str], list[Trial]]]) -> None:
        self.common_cause = cause
        for names, trials in victims:
            finding = NodeState.SUSPECT, NodeReason.COMMON_CAUSE, cause, trials
            self._shared.update(dict.fromkeys(names, finding))

    def _find_fabric_faults(self) -> None:
        evidence, uplinks = self._evidence, self._fabric.uplinks
        # Until pairs stop, an uplink that only failed with others in doubt may still be cleared.
        faults = {
            uplink: proof
            for uplink in uplinks
            if (self._over or not evidence.open(uplink))
            and (proof := evidence.broken(uplink) or evidence.dead(uplink))
        }
        broken, total = Counter(u.key for u in faults), Counter(u.key for u in uplinks)
        for key, number in broken.items():
            found = [(u, proof) for u, proof in faults.items() if u.key == key]
            if number >= evidence.rules.peers and 2 * number > total[key]:
                cause = f"{number} of {total[key]} values of {key} fail alike"
                cause += f": {self._describe(*found[0])}"
                self._spread(cause, [(self._fabric.members(u), proof) for u, proof in found])
                continue
            for uplink, proof in found:
                self._report(uplink, proof)

    def _report(self, uplink: Part, proof: list[Trial]) -> None:
        names, message = self._fabric.members(uplink), self._describe(uplink, proof)
        self.fabric_faults.append(
            FabricFault(key=uplink.key, value=uplink.value, nodes=sorted(names), message=message)
        )
        message = f"{uplink.key}={uplink.value}: {message}"
        self._shared.update(
            dict.fromkeys(names, (NodeState.SUSPECT, NodeReason.FABRIC_FAULT, message, proof))
        )

    def _describe(self, uplink: Part, proof: Sequence[Trial]) -> str:
        if self._evidence.dead(uplink):
            return f"all of its nodes fail, inside and across: {proof[-1].message}"
        slow = [trial.shortfall for trial in proof if trial.shortfall]
        message = f"passes inside and fails across: {proof[-1].message}"
        if slow:
            names = set(self._fabric.members(uplink))
            pairs = {t for name in names for t in self._trials[name] if len(t.nodes) == 2}
            within = (t.result.metrics for t in pairs if t.passed and names.issuperset(t.nodes))
            speeds = [each[metric.key] for each in within if (metric := headline(each))]
            inside, across = median(speeds or [slow[0].median]), median(s.value for s in slow)
            message = f"{figure(inside)} {slow[0].unit} inside, {figure(across)} across"
        if uplink in self._evidence.guilty:
            return message
        return f"{message}; too few others pass to tell which side is at fault"


def _blame(node: Part, proof: Sequence[Trial]) -> _Finding:
    worst = next((trial for trial in proof if trial.result.corrupt), proof[-1])
    slow = all(trial.slow for trial in proof)
    message = f"{worst.message}, with {count(len(proof), 'good partner')}"
    if slow and node.alone:
        message += "; it is alone on its switch, whose uplink may be the cause"
        return NodeState.SUSPECT, NodeReason.NOT_ISOLATED, message, proof
    return (
        NodeState.FAILED,
        NodeReason.THRESHOLD_VIOLATION if slow else NodeReason.WORKLOAD_FAILED,
        message,
        proof,
    )
