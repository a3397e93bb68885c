"""Seeded worlds with planted faults, taken from a first run to a sign-off.

The planner, the run loop, the search, the rerun and the merge are the real ones. A world only
says what each group measures, so it knows what a run has found and what is still broken.
"""

import asyncio
import random
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import count
from types import SimpleNamespace

from nvcre.api import names
from nvcre.api.certification import CertificationSpec
from nvcre.api.documents import DocumentError
from nvcre.api.parts import Reading
from nvcre.api.reasons import SLOW
from nvcre.api.recipe import Installation
from nvcre.api.records import Exclusion, Ledger, Owner
from nvcre.api.result import Fault, Outcome, Result
from nvcre.cli import rerun_plan
from nvcre.cli.sign_off import cluster_of
from nvcre.controller.admission import planner
from nvcre.controller.admission.category import Request
from nvcre.controller.admission.targets import TargetNodes
from nvcre.controller.ledger import LedgerStore
from nvcre.controller.model.nodes import Node
from nvcre.engine.criteria import lower_bound
from nvcre.report.build import of_certification
from nvcre.report.merge import Terms, merge
from tests.cli.support import BLOCK, CATALOG, DCGM, START, all_reduce, floor, spec_of
from tests.simulation import Simulation, certification

MOST_RERUNS = 6
MAX_AGE = timedelta(days=90)
BURN_IN = {"domain": "compute", "variant": "burn-in", "options": {"burnInDuration": "2m"}}
INVENTORY = {"domain": "hardware", "variant": "inventory"}
TOOLS = {"gpu": "dcgm", "values": "burn-in"}
"""The only test that shows a fault of each place. All others show in NCCL."""
BUS = "busBandwidthGBps"
BUSY = Exclusion(reason="GPUsInUse", message="has no GPU free")


@dataclass(eq=False)
class Flaw:
    place: str
    """`gpu`, `values`, `node`, `switch` or `scale`."""
    nodes: frozenset
    slow: bool = False
    hides_below: int = 0
    """Wrong values are rare: once seen, they show again only in a test of this many seconds."""

    def hits(self, group, tool):
        inside = self.nodes.intersection(group)
        if tool != TOOLS.get(self.place, "nccl"):
            return False
        if self.place == "switch":
            return 0 < len(inside) < len(group)
        return inside == self.nodes


@dataclass
class Story:
    """What became of one world."""

    seed: int
    runs: int = 0
    found: set = field(default_factory=set)
    """The places of the faults that a run found."""
    moves: set = field(default_factory=set)
    withheld: int = 0
    """Times that every node's last result was a pass, while a found fault remained."""
    false_sign_off: bool = False
    reruns: int | None = None
    """After the last repair, until the sign-off. None if it never came."""


class _InMemory(Simulation):
    """Spares the packing of records, which is most of a small run's time."""

    async def _ignore(self, *_):
        return "ignored"

    def _store(self):
        methods = (name for name in dir(LedgerStore) if name[0] != "_")
        return SimpleNamespace(**dict.fromkeys(methods, self._ignore))

    def whole(self, judge):
        _at_once(self._run(judge, lambda: False))
        return of_certification(self.certification, self.ledger, {}, self.now)


def _at_once(work):
    with closing(asyncio.new_event_loop()) as loop:
        return loop.run_until_complete(work)


class World:
    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.story, self._serials, self.now = Story(seed), count(), START
        switches = [s for s in range(chance.randint(2, 4)) for _ in range(chance.randint(2, 3))]
        self.switch = {f"gpu-{at:02}": f"switch-{s}" for at, s in enumerate(switches)}
        self.gpus = {}
        self.nodes = {name: self._machine(name) for name in self.switch}
        self.flaws = [self._flaw() for _ in range(chance.choice([0, 1, 1, 1, 2, 3]))]
        self.found, self.busy, self.down = set(), set(), {}
        self.reports, self.left_off, self.tools = [], [], set()
        self.tested, self.tested_aside = {}, {}
        """When each machine last ran each tool, in a run that is named and in one that is not."""
        self.options = {
            "nodesPerJob": chance.choice([None, None, 2, 3, 4]),
            "thresholds": chance.choice([None, floor(300), floor(300)]),
            "maxBelowMedianPercent": chance.choice([None, 20]),
        } | chance.choice([{}, {"diagnoseOnFailure": True}, {"testScale": "diagnose"}])
        places = {flaw.place for flaw in self.flaws} or {chance.choice(list(TOOLS))}
        self.first = [DCGM] * ("gpu" in places) + [BURN_IN] * ("values" in places)

    def play(self):
        self.run(self._spec(self.options, self.nodes) | {"target": {}})
        steps = [self.repair, self.swap, self.by_hand, self.by_hand, self.partly, self.advised]
        steps += [self.join, self.light_run, self.go_down, self.wait, self.leave_off]
        steps += [self.new_gpu, self.move_gpu, self.by_hand] * (BURN_IN in self.first)
        for step in self.chance.choices(steps, k=self.chance.randint(1, 4)):
            self.busy = self._some(self.chance.choice([0, 0, 0.3, 0.7]))
            self.story.moves.add(step.__name__)
            step()
        self.flaws, self.busy, self.down = [], set(), {}
        self.reports, self.left_off = self.reports + self.left_off, []
        self.tested = dict(sorted([*self.tested.items(), *self.tested_aside.items()]))
        self._judge_sign_off()
        for reruns in range(MOST_RERUNS + 1):
            if self.merged.verdict == "Passed":
                self.story.reruns = reruns
                break
            self.advised()
        return self.story

    def join(self):
        """A node joins the target after the first run, and may get only a light test."""
        name = f"gpu-{len(self.switch):02}"
        self.switch[name] = self.chance.choice(sorted(self.switch.values()))
        self.nodes[name] = self._machine(name)
        self._judge_sign_off()
        if self.chance.random() < 0.7:
            self.light_run(self.nodes)

    def light_run(self, nodes=None):
        self.run(spec_of(INVENTORY) | {"target": {"nodeNames": sorted(nodes or self._some(0.5))}})

    def go_down(self):
        """A node can no longer work, whatever it passed."""
        changes = [{"not_ready": "NotReady"}, {"allocatable": {names.GPU: "7"}}]
        self.down[self.chance.choice(sorted(self.nodes))] = self.chance.choice(changes)
        self._judge_sign_off()

    def wait(self):
        self.now += timedelta(days=self.chance.choice([50, 91, 1800]))
        self._judge_sign_off()

    def leave_off(self):
        """A new fault appears, and the run that finds it is not named in the sign-off."""
        flaw = self._flaw()
        self.flaws += [flaw] * (flaw.place != "values" or BURN_IN in self.first)
        self.run(self._spec(self.options, self.nodes), is_named=False)

    def new_gpu(self):
        """A node's GPU is replaced, which may or may not be the one that gave wrong values."""
        name = self._troubled()
        self.gpus[name] = self._gpu()
        self.flaws = [f for f in self.flaws if (f.place, f.nodes) != ("values", {name})]
        self.by_hand()

    def move_gpu(self):
        """A technician exchanges two nodes' GPUs, to see whether the fault follows."""
        one, other = self._troubled(), self.chance.choice(sorted(self.nodes))
        self.gpus[one], self.gpus[other] = self.gpus[other], self.gpus[one]
        for flaw in (flaw for flaw in self.flaws if flaw.place == "values"):
            flaw.nodes = frozenset({one: other, other: one}.get(n, n) for n in flaw.nodes)
        self.busy = set()
        self.run(self._spec(self.options, self.nodes))

    def repair(self):
        self.flaws = [flaw for flaw in self.flaws if self.chance.random() < 0.5]
        self.advised()

    def swap(self):
        """A new machine takes a name. It mends neither a switch nor a fault of scale."""
        name = self._troubled()
        self.nodes[name] = self._machine(name)
        self.flaws = [flaw for flaw in self.flaws if flaw.nodes != {name}]
        self._judge_sign_off()

    def advised(self, chosen=()):
        try:
            planned = rerun_plan.plan(self.merged, self._cluster(), self.busy, "next", chosen)
        except DocumentError as error:
            assert "no idle node can be a partner" in str(error)
            return
        if planned:
            self.run(planned.manifest["spec"])

    def partly(self):
        self.advised(self._some(0.4))

    def by_hand(self):
        """What an operator in a hurry tries: an easier test, or the fleet in two parts."""
        easier = self.chance.choice(
            ["thresholds", "testScale", "maxBelowMedianPercent", None, None]
        )
        options = self.options | ({easier: None} if easier else {})
        switch = self.chance.choice(sorted(self.switch.values()))
        for flaw in self.flaws[:1]:
            switch = self.switch[min(flaw.nodes)] if flaw.place == "switch" else switch
        part = self.chance.choice([self._some(0.5), *[self._behind(switch)] * 2, set(self.nodes)])
        for nodes in (part, self.nodes.keys() - part):
            self.run(self._spec(options, nodes))

    def run(self, spec, is_named=True):
        name, self.now = f"run-{self.story.runs}", self.now + timedelta(days=1)
        owner, parsed = Owner(name, "gpus", f"uid-{name}"), CertificationSpec.model_validate(spec)
        nodes = [self.nodes[each] for each in spec["target"].get("nodeNames", self.nodes)]
        request = Request(owner, parsed, CATALOG, Installation())
        busy = {node.name: BUSY for node in nodes if node.name in {*self.busy, *self.down}}
        if len(nodes) == len(busy):
            return
        fleet = TargetNodes("oci", "h100", "NVIDIA-H100", nodes, busy)
        if not (plan := _at_once(planner.admit_offline(request, fleet, self.now)).plan):
            return
        run = _InMemory(certification(owner, spec, self.now), Ledger(plan), marks=None)
        report = run.whole(lambda batch, group: self._measure(plan, batch, group, is_named))
        self.story.runs += 1
        (self.reports if is_named else self.left_off).append(report)
        self.tools.update(each.recipe.expectation.tool for each in plan.categories if is_named)
        self._note_found(report)
        self._judge_sign_off()

    def _cluster(self):
        return {name: replace(n, **self.down.get(name, {})) for name, n in self.nodes.items()}

    def _judge_sign_off(self):
        cluster = replace(cluster_of(self._cluster().values(), self.reports), others=self.left_off)
        self.merged = merge(self.reports, Terms(self.now + timedelta(hours=12), cluster))
        remains = not self.found.isdisjoint(self.flaws)
        owed = ((node.system_uuid, tool) for node in self.nodes.values() for tool in self.tools)
        is_tested = all(
            each in self.tested and self.now - self.tested[each] < MAX_AGE for each in owed
        )
        if self.merged.verdict == "Passed" and (remains or self.down or not is_tested):
            self.story.false_sign_off = True
        last = {node.name: node.result for report in self.reports for node in report.nodes}
        self.story.withheld += remains and set(last.values()) == {"Passed"}

    def _note_found(self, report):
        """A fault is found once a group has failed that would have passed without it."""
        for category in report.categories:
            tool = CATALOG.categories[category.name].tool
            for group in category.failed_groups or ():
                causes = [flaw for flaw in self.flaws if flaw.hits(group.nodes, tool)]
                causes = [flaw for flaw in causes if flaw.slow == (group.reason in SLOW)]
                if len(causes) == 1:
                    self.found.update(causes)
                    self.story.found.add(causes[0].place)

    def _measure(self, plan, batch, group, is_named):
        expectation = plan.categories[batch.category].recipe.expectation
        tested = self.tested if is_named else self.tested_aside
        # The burn-in reads all that the inventory does.
        tools = [expectation.tool, *["inventory"] * (expectation.tool == "burn-in")]
        tested.update({(self.nodes[n].system_uuid, t): self.now for n in group for t in tools})
        causes = [flaw for flaw in self.flaws if flaw.hits(group, expectation.tool)]
        failed = {"verdict": Outcome.FAILED, "fault": Fault.FABRIC if group[1:] else Fault.NODE}
        if expectation.tool in ("inventory", "burn-in"):
            return self._read_gpu(self.gpus[group[0]], causes, expectation.time_limit_seconds)
        if expectation.tool == "dcgm":
            return Result(**failed, reason="DiagnosticFailed") if causes else _passed()
        if not all(flaw.slow for flaw in causes):
            return Result(**failed, reason="Crashed")
        speed = round(380 * self.chance.uniform(0.98, 1.02) * (0.55 if causes else 1), 1)
        measured = {"metrics": {BUS: speed}, "transport": "IB"}
        if not batch.probe and speed < (lower_bound(expectation.thresholds.get(BUS, "")) or 0):
            return Result(**failed, reason="ThresholdViolated", **measured)
        return _passed(**measured)

    def _read_gpu(self, gpu, causes, seconds):
        if not (shown := [flaw for flaw in causes if seconds >= flaw.hides_below]):
            return _passed(parts=[gpu])
        for flaw in shown:
            flaw.hides_below = flaw.hides_below or self.chance.choice([2, 5, 10]) * seconds
        wrong = {
            "reason": "WrongValues",
            "corrupt": True,
            "parts": [gpu.failing("WrongValues", "")],
        }
        return Result(verdict=Outcome.FAILED, fault=Fault.NODE, **wrong)

    def _troubled(self):
        troubled = sorted({name for flaw in self.flaws for name in flaw.nodes})
        return self.chance.choice(self.chance.choice([troubled, []]) or sorted(self.nodes))

    def _gpu(self):
        number = next(self._serials)
        return Reading(kind="gpu", index=0, id=f"GPU-{number}", serial=f"serial-{number}")

    def _spec(self, options, nodes):
        test = all_reduce(**{key: value for key, value in options.items() if value})
        spec = spec_of(*self.first, test, onNodeFailure="Exclude")
        return spec | {"target": {"nodeNames": sorted(nodes)}}

    def _machine(self, name):
        labels = {BLOCK: self.switch[name], names.GPU_PRESENT: "true"}
        labels[names.GPU_PRODUCT], self.gpus[name] = "NVIDIA-H100", self._gpu()
        node = Node(name, f"uid-{name}", labels, {names.GPU: "8"})
        return replace(node, system_uuid=f"machine-{next(self._serials)}")

    def _flaw(self):
        chance, every = self.chance, sorted(self.switch)
        place = chance.choice(["gpu", "values", "node", "switch", "switch", "scale", "scale"])
        nodes = [chance.choice(every)]
        if place == "switch":
            nodes = self._behind(self.switch[nodes[0]])
        elif place == "scale":
            size = chance.randint(3, len(every))
            nodes = every[(start := chance.randint(0, len(every) - size)) : start + size]
        return Flaw(place, frozenset(nodes), slow=place not in TOOLS and chance.random() < 0.6)

    def _behind(self, switch):
        return {name for name in self.switch if self.switch[name] == switch}

    def _some(self, share):
        return {name for name in self.switch if self.chance.random() < share}


def _passed(**more):
    return Result(verdict=Outcome.PASSED, reason="Passed", **more)


def play(seed):
    return World(seed).play()
