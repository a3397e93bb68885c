"""The search for bad nodes and switches, as a pure function of the rounds so far.

Pairs run until every node and uplink is decided. The nodes that remain then run at full scale,
and only a failure there is halved. docs/isolation.md explains the rules.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import median_high

from nvcre.api.status import FabricFault, NodeResult
from nvcre.controller.isolation import outliers
from nvcre.controller.isolation.bisection import Bisection
from nvcre.controller.isolation.diagnosis import Diagnosis
from nvcre.controller.isolation.evidence import Evidence
from nvcre.controller.isolation.pairing import next_pairs
from nvcre.controller.isolation.topology import Fabric
from nvcre.controller.isolation.trials import Trial, alike
from nvcre.controller.model.records import Group, PlannedCategory, PlannedNode, Round, Shortfall


@dataclass(frozen=True)
class Search:
    next: Round | None
    """None when the search is over."""
    nodes: dict[str, NodeResult]
    """For every node that has been in a round; at the end, for every usable node."""
    fabric_faults: list[FabricFault]
    common_cause: str | None
    failed: bool
    """A fault was found, or a failure has not been cleared."""
    outliers: Sequence[tuple[Group, Shortfall]] = ()
    """The groups that failed by slowness alone."""
    by_rail: bool = False
    """A failed group may then have passed on most rails, so only the search can read it."""


def search(
    nodes: Sequence[PlannedNode],
    category: PlannedCategory,
    absent: Collection[str],
    history: Sequence[Round],
    prior: Sequence[Round] = (),
) -> Search:
    """`history` has the search's closed rounds, and `prior` the ordinary ones that led to it."""
    ran = {name for round_ in (*prior, *history) for group in round_.groups for name in group.nodes}
    gone = set(absent)
    state = _State([n for n in nodes if n.name in ran or n.name not in gone], category, gone)
    state.replay(history, prior)
    upcoming = state.next_round(history)
    sentences = state.sentences(over=upcoming is None)
    results = {
        name: sentences.of(name) for name in state.fabric.order if name in ran or not upcoming
    }
    failed = any(map(sentences.has_failure, results.values()))
    return Search(
        upcoming, results, sentences.fabric_faults, sentences.common_cause, failed, state.outliers
    )


class _State:
    def __init__(self, nodes: list[PlannedNode], category: PlannedCategory, gone: set[str]) -> None:
        self.fabric = Fabric(nodes, category.topology_keys)
        self._category, self._gone = category, gone
        self._rules = rules = category.rules
        self._limit = category.max_below_median_percent or rules.far
        self._evidence = Evidence(self.fabric, rules)
        self._bisection = Bisection(self.fabric, category.min_group_size, rules)
        self.outliers: list[tuple[Group, Shortfall]] = []
        self._trials: list[Trial] = []
        self._ordinary: list[Trial] = []
        self._first: list[Trial] = []
        self._pair_speed: dict[bool, float] = {}
        self._group_speed: dict[str, float] = {}
        """By node: the median that its first large group had, to which its parts are held too."""
        recipe = category.recipe
        self._nvlink = recipe.compute_domain and recipe.probe.env.get("NCCL_MNNVL_ENABLE") != "0"
        self._racks = {node.name: node.topology.get(recipe.rack_key, "") for node in nodes}

    def replay(self, history: Sequence[Round], prior: Sequence[Round]) -> None:
        self._replay_ordinary(prior)
        pairs = [round_ for round_ in history if round_.probe]
        self._pair_speed = self._usual_pair_speeds(pairs)
        for round_ in pairs:
            trials = [
                self._try(group, self._pair_speed.get(self._leaves_nvlink(group)), self._limit)
                for group in round_.groups
            ]
            self._first = self._first or trials
            self._evidence.add(trials)
        for round_ in history[len(pairs) :]:
            if round_.stage == "full-scale":
                like = outliers.medians(round_.groups, self._kind, self._rules)
                self._remember(round_.groups, like)
            trials = [
                self._try(group, self._group_speed.get(group.nodes[0]), self._limit)
                for group in round_.groups
            ]
            self._bisection.add(trials)

    def next_round(self, history: Sequence[Round]) -> Round | None:
        if len(self._most_fail_alike()) >= self._rules.peers:
            return None
        if not history or history[-1].probe:
            controls = self._rules.peers if self._ordinary and not history else 0
            if pairs := next_pairs(self._evidence, self._gone, controls):
                return _round("retest" if history else "pairs", pairs, probe=True)
        groups = self._bisection.next_groups(self._full_groups(), self._usable())
        stage = "bisect" if any(map(self._bisection.is_part, groups)) else "full-scale"
        return _round(stage, groups) if groups else None

    def sentences(self, over: bool) -> Diagnosis:
        common = self._most_fail_alike()
        # A handful of pairs can all fail by bad luck, so they get the chance to be told apart.
        hopeless = over and not self._evidence.clear and len(common) > 1
        if len(common) < self._rules.peers and not hopeless:
            common = []
        return Diagnosis(
            self._evidence,
            self._bisection,
            self._trials,
            common or self._bisection.widespread,
            self._category.recipe.category,
            self._gone,
            over,
        )

    def _try(self, group: Group, median: float | None, limit: float) -> Trial:
        self._trials.append(trial := Trial.of(group, median, limit, self._rules.far))
        if trial.failed and trial.shortfall:
            self.outliers.append((group, trial.shortfall))
        return trial

    def _replay_ordinary(self, prior: Sequence[Round]) -> None:
        limit = self._category.max_below_median_percent or float("inf")
        groups = [group for round_ in prior for group in round_.groups]
        like = outliers.medians(groups, rules=self._rules)
        self._remember(groups, like)
        self._ordinary = [self._try(*both, limit) for both in zip(groups, like, strict=True)]
        failure = {name: trial for trial in self._trials if trial.failed for name in trial.nodes}
        self._bisection.failure.update(failure)
        for trial in self._trials:
            for name in trial.nodes:
                if trial.passed and name not in failure:
                    self._evidence.clear.add(self.fabric.nodes[name])
                    self._bisection.credit(name, trial)

    def _remember(self, groups: Sequence[Group], medians: Sequence[float | None]) -> None:
        for group, median in zip(groups, medians, strict=True):
            for name in group.nodes:
                if median:
                    self._group_speed.setdefault(name, median)

    def _kind(self, group: Group) -> tuple[str, bool, bool]:
        """Groups that stay in a rack may use NVLink, and two nodes use a faster algorithm."""
        racks = {self._racks[name] for name in group.nodes}
        return self.fabric.scope(group.nodes).key, len(racks) > 1, len(group.nodes) > 2

    def _leaves_nvlink(self, pair: Group) -> bool:
        """Where probes must keep NVLink on, a pair across racks is not like one in a rack."""
        return self._nvlink and self._racks[pair.nodes[0]] != self._racks[pair.nodes[1]]

    def _usual_pair_speeds(self, rounds: Sequence[Round]) -> dict[bool, float]:
        """The median of each node's or rack's best pair, by `_leaves_nvlink`.

        It comes from the first rounds that measured enough, as later ones are mostly of suspects.
        """
        best: dict[bool, dict[str, float]] = {False: {}, True: {}}
        for round_ in rounds:
            wanted = {leaves for leaves, ends in best.items() if len(ends) < 3}
            for pair in round_.groups:
                leaves = self._leaves_nvlink(pair)
                if leaves in wanted and (speed := outliers.speed(pair, self._rules)):
                    for end in [self._racks[name] if leaves else name for name in pair.nodes]:
                        best[leaves][end] = max(speed, best[leaves].get(end, 0))
        return {leaves: median_high(ends.values()) for leaves, ends in best.items() if ends}

    def _most_fail_alike(self) -> list[Trial]:
        failures = alike(self._first)
        return failures if 2 * len(failures) > len(self._first) else []

    def _usable(self) -> set[str]:
        """The nodes with nothing against them or against a switch above them."""
        evidence = self._evidence
        faulty = {u for u in self.fabric.uplinks if evidence.broken(u)}
        return {
            name
            for name, node in self.fabric.nodes.items()
            if (evidence.good(node) or len(self.fabric.order) == 1)
            and name not in self._gone
            and faulty.isdisjoint(node.above)
        }

    def _full_groups(self) -> list[list[str]]:
        """The ordinary groups, if there were any: they are what has to pass.

        Where they overlap, the one that failed keeps its nodes.
        """
        order, size = self.fabric.order, max(2, self._category.group_size)
        groups = [trial.nodes for trial in sorted(self._ordinary, key=lambda t: not t.failed)]
        if named := [] if groups else self._category.named_groups(set(order)):
            taken = {name for group in named for name in group}
            groups, order = named, [name for name in order if name not in taken]
        groups += [order[start : start + size] for start in range(0, len(order), size)]
        first = {name: group for group in reversed(groups) for name in group}
        return [[name for name in group if first[name] is group] for group in groups]


def _round(stage: str, groups: Sequence[list[str]], probe: bool = False) -> Round:
    return Round(stage, [Group(nodes=nodes) for nodes in groups], probe)
