"""Follows each node through several runs: its machine, its passes and its findings."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from nvcre.api.base import Object
from nvcre.api.findings import Requirement
from nvcre.api.parts import Reading
from nvcre.api.reasons import ExclusionReason
from nvcre.api.report import Basis, CategoryReport, Node, Report, SignOffFinding
from nvcre.api.status import NodeState
from nvcre.api.text import hostlist
from nvcre.engine import criteria
from nvcre.engine.coverage import Passes
from nvcre.engine.history import Cleared, Entry, NodeHistory, Test, TestRun, test_of
from nvcre.engine.machines import Machine, is_same, successor
from nvcre.engine.requirements import plain_pass

_IDS = ("system_uuid", "provider_id")

EntriesByNode = Mapping[str, Sequence[Entry]]
"""Each node's open findings in one test, or else its latest pass."""


class Origin(NamedTuple):
    """The report and the category that a TestRun was made from."""

    report: Report
    position: int
    nodes: Mapping[str, Node]

    @property
    def category(self) -> CategoryReport:
        return self.report.categories[self.position]


class History:
    def __init__(self, runs: Sequence[Report], withdrawn: Set[str] = frozenset()) -> None:
        """`runs` must be in the order in which they ended, and must have findings."""
        self.nodes: dict[str, NodeHistory] = {}
        self.machines: dict[str, Node] = {}
        """The machine that has each name now."""
        self.tests: dict[Test, CategoryReport] = {}
        """The report of each test's first run."""
        self.retests: set[Test] = set()
        """The tests that are a harder form of another one, and ran because a finding needed it."""
        self.origin: dict[TestRun, Origin] = {}
        self.topology: dict[str, dict[str, str]] = defaultdict(dict)
        self.left_out: set[str] = set()
        """The runs that a rerun must be given too, as their failures void passes of these runs."""
        self._withdrawn = withdrawn
        self._runs_of: dict[str, list[tuple[Report, Node]]] = defaultdict(list)
        self._corrupt: dict[str, tuple[str | None, Entry]] = {}
        """By its ID, each GPU that gave wrong values, with the node that has it and its finding."""
        for report in runs:
            self._add(report)
        # A retest stays one when the node that needed it is withdrawn. There can be one only if
        # a category ran in two forms.
        if withdrawn and len({name for name, _ in self.tests}) < len(self.tests):
            self.retests = History(runs).retests

    def add_untested(self, names: Iterable[str]) -> None:
        """Adds nodes that belong to the sign-off, although they may be in none of its runs."""
        for name in {*names} - self.nodes.keys() - self._withdrawn:
            self.nodes[name] = NodeHistory(name)
            self.machines[name] = Node(
                name=name, result=NodeState.UNTESTED, reason=ExclusionReason.NOT_RUN
            )

    def last_run(self, name: str) -> Report | None:
        """Returns the latest run that had a node."""
        return next((run for run, _ in reversed(self._runs_of[name])), None)

    def require_every_test(self) -> None:
        """Requires of each node every test that ran on its model of GPU, in whichever run."""
        by_gpu: dict[str, dict[Test, Entry]] = defaultdict(dict)
        for source, origin in self.origin.items():
            if (test := test_of(source.plain)) not in self.retests:
                by_gpu[origin.report.gpu][test] = Entry(source, test, source.plain)
        usual = Counter(runs[-1][0].gpu for runs in self._runs_of.values() if runs).most_common(1)
        for name, node in self.nodes.items():
            known, runs = node.current(), self._runs_of[name]
            required = by_gpu[
                runs[-1][0].gpu if runs else usual[0][0] if usual else next(iter(by_gpu))
            ]
            for entry in (entry for test, entry in required.items() if test not in known):
                node.require(entry.as_gap(name, ExclusionReason.NOT_RUN, "never ran this test"))

    def drop_missed_retests(self) -> None:
        """A node has to pass a retest only as long as it has a finding that needs one."""
        for node in self.nodes.values():
            node.open = [e for e in node.open if not (e.is_gap and e.test in self.retests)]

    def compare_with_cluster(self, machines: Mapping[str, Machine], now: datetime) -> None:
        """Voids the passes of each node that has left the cluster or is now another machine."""
        for name, node in self.nodes.items():
            if (machine := machines.get(name)) is None:
                node.void(ExclusionReason.NODE_GONE, "is no longer in the cluster")
            else:
                ids = {key: getattr(machine, key) or None for key in _IDS}
                self._see(self.machines[name].model_copy(update=ids), "the cluster", now)

    def basis(self, test: Test, entries: EntriesByNode) -> list[Basis]:
        """Returns the passes that count in one test, each with the nodes that share it."""
        alike = defaultdict(list)
        for name, (entry, *_) in entries.items():
            if entry.finding is None:
                source, report = entry.source, self.origin[entry.source].report
                passes = reversed(self.nodes[name].passes[test])
                sizes = ((self._largest_group(name, each), each.source.run) for each in passes)
                # The checks of many machines have one name, and share a row.
                run = (source.run, test_of(source.plain)) if report.local else source
                alike[run, max(sizes, key=lambda each: each[0])].append((name, source))
        return [
            Basis(
                nodes=[name for name, _ in own],
                run=own[0][1].run,
                time=min(source.time for _, source in own),
                criteria=own[0][1].plain.criteria,
                largest_group=size or None,
                largest_group_run=run if size else None,
            )
            for (_, (size, run)), own in alike.items()
        ]

    def findings(self, labels: Mapping[Test, str]) -> list[SignOffFinding]:
        """Returns the open findings, and the failures that were cleared."""
        alike: dict[object, tuple[Entry, Cleared | None, str | None, dict[str, str]]] = {}
        for name, node in self.nodes.items():
            cleared = [(each.entry, each) for each in node.cleared]
            for entry, end in [*cleared, *((each, None) for each in node.open)]:
                assert entry.finding
                what = entry.finding.result, entry.finding.reason, entry.finding.text
                ending = end and (end.by, end.at, end.replaced)
                stands = not end and entry.finding.result == NodeState.FAILED
                doubt = node.doubts.get(entry) if stands else None
                key = id(entry.requirement), entry.test, what, ending, doubt
                *_, machines = alike.setdefault(key, (entry, end, doubt, {}))
                tested = self.origin[entry.source].nodes.get(name) or self.machines[name]
                machines[name] = tested.system_uuid or tested.provider_id or ""
        found = [
            SignOffFinding(
                nodes=sorted(machines),
                result=finding.result,
                reason=finding.reason,
                message=finding.text,
                run=entry.source.run,
                time=entry.source.time,
                test=labels.get(entry.test, self.origin[entry.source].category.variant),
                demand=entry.requirement,
                cleared_by=end and end.by,
                cleared_at=end and end.at,
                replaced=machines if end and end.replaced else None,
                retested=doubt and f"The node {doubt}.",
                **(self._repair(entry, end) if end else {}),
            )
            for entry, end, doubt, machines in alike.values()
            if (finding := entry.finding)
        ]
        return sorted(found, key=lambda each: (each.time, each.nodes[0]))

    def insufficient_passes(self) -> list[str]:
        """Returns a note on each later pass that did not clear an open finding."""
        nodes = defaultdict(set)
        for name, node in self.nodes.items():
            for each in (each for each in node.open if each in node.doubts):
                nodes[node.doubts[each]].add(name)
        return [
            f"{hostlist(names, 60)}: {why}. The earlier result stands."
            for why, names in nodes.items()
        ]

    def _repair(self, entry: Entry, end: Cleared) -> Object:
        """Returns the fields that say whether the device of a cleared finding was replaced."""
        part = entry.finding and entry.finding.part
        if not (part and part.is_device) or end.replaced:
            return {}
        then = self.origin[entry.source].nodes.get(part.node)
        runs = (each for each in self._runs_of[part.node] if each[0].name == end.by)
        now = next((node for run, node in runs if (run.completion_time or end.at) >= end.at), None)
        if (found := successor(part, _readings(then), _readings(now))) is None:
            return {"part": part}
        new = None if found.is_same else found.device.part(part.node)
        return {"part": part, "same_part": found.is_same, "replaced_by": new}

    def _largest_group(self, name: str, entry: Entry) -> int:
        """Returns the size of the largest group in which a node passed, or 0 if it is unknown."""
        ran_alone = self.origin[entry.source].category.nodes_per_job == 1
        sizes = (len(group.nodes) for group in entry.source.passes.full_tests(name))
        return max(sizes, default=1 if ran_alone else 0)

    def _see(self, node: Node, seen_by: str, at: datetime) -> None:
        """Records a node's machine. Earlier IDs are kept, so that a later swap is still noticed."""
        before = self.machines.get(node.name, node)
        history = self.nodes.setdefault(node.name, NodeHistory(node.name))
        if not is_same(before, node):
            self._note_corrupt(history, None)  # A new mainboard may come with the old GPUs.
            history.replace_machine(seen_by, at)
        elif before is not node:
            ids = {key: getattr(node, key) or getattr(before, key) for key in _IDS}
            node = node.model_copy(update=ids)
        self.machines[node.name] = node

    def _add(self, report: Report) -> None:
        assert report.verdict
        nodes = {node.name: node for node in report.nodes if node.name not in self._withdrawn}
        for node in report.nodes:
            self.topology[node.name].update(node.topology)
        for partner in report.partners or ():
            self.topology[partner.name].update(partner.topology)
        excused, tests = {*report.failed_nodes, *self._withdrawn}, []
        for position, category in enumerate(report.categories):
            own, groups = criteria_of(category), category.passed_groups or ()
            source = TestRun(
                run=report.name,
                started=report.start_time,
                time=category.completion_time or report.completion_time or report.start_time,
                verdict=report.verdict,
                findings=category.findings or (),
                passes=Passes(category.name, own, groups, self.topology, excused, nodes),
                plain=plain_pass(category.name, own, groups, category.failed_groups or ()),
            )
            if key_of(category) not in self.tests and self._is_retest(source.plain, nodes):
                self.retests.add(key_of(category))
            self.tests.setdefault(key_of(category), category)
            self.origin[source] = Origin(report, position, nodes)
            tests.append(source)
        for name, node in nodes.items():
            self._runs_of[name].append((report, node))
            self._see(node, report.name, report.start_time)
            self._follow_gpus(node)
            self.nodes[name].add(tests)
            self._note_corrupt(self.nodes[name], name)

    def _is_retest(self, test: Requirement, names: Iterable[str]) -> bool:
        """Returns whether a test differs from a failed one only as the nodes' findings demand."""
        entries = (each for name in names if name in self.nodes for each in self.nodes[name].open)
        demands = [
            each.requirement
            for each in entries
            if each.test[0] == test.category
            and (not each.is_gap or each.requirement != each.source.plain)
        ]
        demanded = {key for each in demands for key in each.longer or ()}

        def is_form_of(old: criteria.Criteria) -> bool:
            changed = {key for key, _ in old.items() ^ test.criteria.items()}
            # A search compares its groups with their median, unless the test did so already.
            search = {"testScale", *({"maxBelowMedianPercent"} - old.keys())}
            allowed = demanded | search if "testScale" in changed else demanded
            return changed <= allowed and not criteria.laxer(test.criteria, old)

        return any(is_form_of(each.criteria) for each in demands)

    def _follow_gpus(self, node: Node) -> None:
        """Gives a node the finding of each GPU that gave wrong values in another machine."""
        own = (node.parts or {}).values() if self._corrupt else ()
        for reading in (each for readings in own for each in readings if each.kind == "gpu"):
            key = reading.id or reading.serial
            home, entry = self._corrupt.get(key, (node.name, None))
            if entry and entry.finding and home != node.name:
                part = reading.part(node.name)
                requirement = entry.requirement.model_copy(update={"gpu": part})
                change = {"nodes": [node.name], "part": part, "retest": [requirement]}
                finding = entry.finding.model_copy(update=change)
                entry = replace(entry, requirement=requirement, finding=finding)
                self.nodes[node.name].open.append(entry)
                self._corrupt[key] = node.name, entry

    def _note_corrupt(self, history: NodeHistory, home: str | None) -> None:
        for entry in history.open:
            if gpu := entry.requirement.gpu:
                self._corrupt[gpu.id or gpu.serial] = home, entry


def _readings(node: Node | None) -> list[Reading]:
    return [each for own in ((node and node.parts) or {}).values() for each in own]


def criteria_of(category: CategoryReport) -> dict[str, str]:
    return criteria.with_steering(category.criteria, category.settings)


def key_of(category: CategoryReport) -> Test:
    return category.name, frozenset(criteria_of(category).items())
