"""The findings that a node's marks stand for, and which of them a run's passes cover."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nvcre.api import names
from nvcre.api.base import Stored
from nvcre.api.report import Demand
from nvcre.api.status import NodeResult, NodeState
from nvcre.api.text import clip
from nvcre.controller.model.records import Plan, PlannedNode
from nvcre.controller.report.evidence import Findings, Passes, Proceedings
from nvcre.controller.results import coverage
from nvcre.controller.results.coverage import Lack, Pass


class Owed(Stored):
    state: NodeState
    why: str
    demand: Demand
    group: str = ""
    """Stands for the demand's `together`, which is too long to repeat in each member's mark."""

    @property
    def key(self) -> str:
        """The same for a failure that comes again, whatever the speeds were."""
        return self.model_dump_json(exclude={"why": True, "demand": {"limits"}})


class Tested(NamedTuple):
    position: int
    category: str
    result: NodeResult


class Evidence:
    """Of one Certification."""

    def __init__(
        self, name: str, plan: Plan, run: Proceedings | None, members: Mapping[str, list[str]]
    ) -> None:
        """`members` are those of each group that failed earlier."""
        self._name, self._members = name, members
        topology = {node.name: node.topology for node in plan.nodes}
        categories, faults = run or ((), ())
        blamed = {
            node
            for category in categories
            for problem in category.problems
            if problem.result == NodeState.FAILED
            for node in problem.nodes
        }
        self._passes = [Passes(category, topology, blamed) for category in categories]
        self._findings = [Findings(category, faults, topology) for category in categories]
        self._groups: dict[int, str] = {}
        self.joined: dict[str, set[str]] = defaultdict(set)
        """By node, the failed groups that `found` has named."""

    def found(self, tests: Sequence[Tested]) -> list[Owed]:
        owed = []
        for position, category, result in tests:
            if result.result not in (NodeState.FAILED, NodeState.SUSPECT):
                continue
            demands = [(result, Demand(category=category))]
            for said, demand in (
                self._findings[position].against(result) if self._findings else demands
            ):
                why = f"{clip(said.message or said.reason, 200)} (in {self._name})"
                short = demand.model_copy(update={"together": []})
                owed.append(Owed(state=said.result, why=why, demand=short, group=self._id(demand)))
        return owed

    def standing(
        self,
        node: PlannedNode,
        tests: Sequence[Tested],
        warnings: Mapping[NodeState, Mapping[str, str]],
        owed: Sequence[Owed],
    ) -> tuple[list[Owed], str]:
        """The earlier findings that no pass covers, and why not.

        A warning follows the name, so the machine that has it now is the one that must pass.
        """
        unpassed = {each.category for each in tests if each.result.result != NodeState.PASSED}
        passes = [self._pass(node, each) for each in tests if each.category not in unpassed]
        standing, doubt = [], ""
        for each in _earlier(warnings, owed):
            demand = each.demand.model_copy(update={"together": self._members.get(each.group, [])})
            gaps = [
                coverage.gap(demand, node, passed)
                if demand.criteria or passed.category != demand.category
                else None
                for passed in passes
            ]
            if all(gaps):
                standing.append(each)
                for gap in (gap for gap in gaps if gap and gap.lack != Lack.CATEGORY):
                    doubt = f"passed in {self._name}, but {gap.words}"
        return standing, doubt

    def _pass(self, node: PlannedNode, test: Tested) -> Pass:
        if not self._passes:
            return Pass(node, test.category, {})
        return self._passes[test.position].of(node.name, node)

    def _id(self, demand: Demand) -> str:
        if demand.together and id(demand) not in self._groups:
            group = self._groups[id(demand)] = names.digest(*demand.together, length=12)
            for member in demand.together:
                self.joined[member].add(group)
        return self._groups.get(id(demand), "")


def _earlier(warnings: Mapping[NodeState, Mapping[str, str]], owed: Sequence[Owed]) -> list[Owed]:
    """An operator may have taken a warning off. An earlier release kept no demand with one."""
    return [
        each
        for state, by_category in warnings.items()
        for category, why in by_category.items()
        for each in [o for o in owed if (o.state, o.demand.category) == (state, category)]
        or [Owed(state=state, why=why, demand=Demand(category=category))]
    ]
