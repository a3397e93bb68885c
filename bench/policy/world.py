"""A fleet under a policy. The reconciler and the marks are real; the tests' results are made up."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any, cast

from bench.played import play
from bench.policy.memory_api import MemoryApi
from nvcre.api import kinds, names
from nvcre.api.base import Object
from nvcre.api.certification import CertificationSpec
from nvcre.api.conditions import is_finished
from nvcre.api.options import Options
from nvcre.api.policy import IDLE_PRIORITY, NODE_CONDITION, PolicyStatus
from nvcre.api.recipe import Installation
from nvcre.api.records import Ledger, Owner, PlannedCategory, Round
from nvcre.api.result import Fault, Outcome, Result
from nvcre.api.status import CertificationStatus
from nvcre.catalog.load import architecture_of, load_catalog
from nvcre.controller.admission.category import Request
from nvcre.controller.admission.planner import admit_offline
from nvcre.controller.admission.targets import TargetNodes
from nvcre.controller.kube.cache import Key, key_of
from nvcre.controller.ledger import LedgerStore
from nvcre.controller.manager import Controller
from nvcre.controller.settings import Settings
from nvcre.controller.supervision.actions import no_result
from nvcre.engine import verdict
from nvcre.engine.node_results import tally
from sandbox import fleets
from sandbox.kubelet import slices
from sandbox.kubelet.node import simulated
from sandbox.rest import gpu_pod, manifest

GATE = "startup-taint.cluster-autoscaler.kubernetes.io/nvcre"
NAMESPACE, NAME = "gpus", "fleet"
TEMPLATE: Object = {
    "target": {},
    "onNodeFailure": "Exclude",
    "categories": [
        {"domain": "diagnostics", "variant": "dcgm-level2"},
        {"domain": "communication", "variant": "nccl-all-reduce", "options": {"nodesPerJob": 2}},
    ],
}
CATALOG = load_catalog()


class Killed(Exception):
    """The controller dies after a write."""


@dataclass
class Machine:
    broken: bool = False
    speed: float = 380
    busy: bool = False
    shows: bool = False
    """Whether its fault shows without a load, so that a look finds it."""


class World:
    def __init__(
        self, nodes: int, marks_limit: int = 10, fleet: str = "onprem-h100", **spec: object
    ) -> None:
        self.now = datetime(2026, 3, 1, tzinfo=UTC)
        self.api = MemoryApi(lambda: f"{self.now:%Y-%m-%dT%H:%M:%SZ}")
        self.machines: dict[str, Machine] = {}
        self.spoil: Callable[[list[str]], Result | None] = lambda group: None
        """A result for a group, in place of what its machines would give."""
        self._marks_limit, self._fleet, self._joined = marks_limit, fleets.named(fleet), 0
        self._woken: dict[tuple[Any, ...], None] = {}
        self.api.put(manifest(kinds.PRIORITY_CLASS.api_version, "PriorityClass", IDLE_PRIORITY))
        for _ in range(nodes):
            self.join()
        self.add_policy(NAME, **spec)
        self.restart()

    def add_policy(self, name: str, **spec: object) -> None:
        whole = {"template": TEMPLATE, "gateTaint": GATE} | spec
        self.api.put(manifest(names.API_VERSION, kinds.POLICY.name, name, NAMESPACE, spec=whole))

    def join(self, gated: bool = False, broken: bool = False) -> str:
        node = fleets.node(self._fleet, "gpu", self._joined, 0)
        node["spec"]["taints"] = [{"key": GATE, "effect": "NoSchedule"}] if gated else []
        name: str = self.api.put(node)["metadata"]["name"]
        self.machines[name], self._joined = Machine(broken), self._joined + 1
        self.publish(name)
        return name

    def publish(self, name: str) -> None:
        """Writes the node's ResourceSlices, as its labels and annotations now call for."""
        for each in slices.of(simulated(self.node(name))).values():
            self.api.put(each)

    def leave(self, name: str) -> None:
        self.occupy(name, False)
        self.api.remove(kinds.NODE, ("", name))
        del self.machines[name]

    def change(self, name: str, change: Object) -> None:
        self.api.change(kinds.NODE, ("", name), change)

    def reboot(self, name: str) -> None:
        self.occupy(name, False)
        boot = f"boot-{self.node(name)['metadata']['resourceVersion']}"
        self.change(name, {"status": {"nodeInfo": {"bootID": boot}}})

    def occupy(self, name: str, busy: bool = True) -> None:
        self.machines[name].busy = busy
        if busy:
            pod = gpu_pod(f"job-{name}", "users", name, 8)
            resources = pod["spec"]["containers"][0]["resources"]
            resources["requests"], pod["spec"]["nodeName"] = resources["limits"], name
            self.api.put(pod)
        else:
            self.api.remove(kinds.POD, ("users", f"job-{name}"))

    def node(self, name: str) -> Object:
        return self.api.objects[kinds.NODE]["", name]

    def taints(self, name: str) -> list[str]:
        return [taint["key"] for taint in self.node(name)["spec"].get("taints", ())]

    def condition(self, name: str) -> Object:
        return own_condition(self.node(name))

    def status(self, name: str = NAME) -> PolicyStatus:
        return PolicyStatus.model_validate(
            self.api.objects[kinds.POLICY][NAMESPACE, name]["status"]
        )

    @property
    def runs(self) -> list[Object]:
        return list(self.api.objects[kinds.CERTIFICATION].values())

    @property
    def running(self) -> list[Object]:
        return [run for run in self.runs if not is_finished(run)]

    def restart(self) -> None:
        settings = Settings(CATALOG, Installation(), self._marks_limit, 1, lambda: self.now, True)
        self.controller = controller = Controller(cast(Any, self.api), settings)
        self._woken = dict.fromkeys(controller.queue._wanted)
        controller.queue.add = lambda key: self._woken.setdefault(key)  # type: ignore[method-assign]
        assert controller.policies and controller.marks
        world = controller.cache
        caches: dict[kinds.Kind, Any] = {kinds.CERTIFICATION: world.certifications}
        caches |= {kinds.RESOURCE_SLICE: world.nodes.slices, kinds.NODE: world.nodes}
        caches |= {kinds.RESOURCE_CLAIM: world.neighbours._claims}
        caches |= {kinds.POD: world.neighbours._cache}
        caches |= {kinds.DAEMON_SET: controller.marks.daemon_sets}
        self.api.feed(caches | {kinds.POLICY: controller.policies.policies})

    async def settle(self) -> None:
        """Reconciles until nothing asks for more."""
        assert self.controller.policies
        self.controller.policies._wake_all()
        while self._woken:
            assert self.controller.policies and self.controller.marks
            kind, *key = queued = next(iter(self._woken))
            del self._woken[queued]
            try:
                if self.controller.marks._wake.is_set():
                    await self.controller.marks._follow()
                if kind == kinds.POLICY.name:
                    await self.controller.policies.reconcile(cast(Key, tuple(key)), 0)
            except* Killed:
                self.restart()

    async def step(self, length: timedelta = timedelta(minutes=10)) -> None:
        """What is running ends within it."""
        self.now += length
        for run in self.running:
            await self.finish(run)
        await self.settle()

    async def finish(self, run: Object) -> None:
        """With the real choice of rounds, and the real blame."""
        owner, spec = Owner.of(run), CertificationSpec.stored(run["spec"])
        present = (
            name for name in spec.target.node_names or self.machines if name in self.machines
        )
        nodes = list(filter(None, map(self.controller.cache.node, present)))
        fleet = TargetNodes("onprem", architecture_of(nodes[0].product), "", nodes)
        admission = await admit_offline(
            Request(owner, spec, CATALOG, Installation()), fleet, self.now
        )
        assert admission.plan, admission.preflight.refusals
        planned = admission.plan.categories
        ledger = Ledger(admission.plan)
        play(
            ledger,
            lambda index, round_: self._run(planned[index], round_, spec.options_for(index)),
            owner,
            self.now,
        )
        every, results = list(ledger.assessments.values()), ledger.results
        categories = verdict.ended_categories(owner, ledger, every)

        requests, hook = self.api.requests.copy(), self.api.after_write
        self.api.after_write = lambda old, new: None
        store = LedgerStore(cast(Any, self.api), owner)
        if await store.load() is None:
            await store.write_plan(ledger.plan)
            for batch in ledger.batches.values():
                await store.write_batch(batch)
            for index, assessment in ledger.assessments.items():
                await store.write_assessment(index, assessment)
            await store.write_node_results(results)
        self.api.requests, self.api.after_write = requests, hook

        done = False
        while not done:
            assert self.controller.marks
            try:
                await self.controller.marks.record(owner, ledger)
                done = True
            except* Killed:
                self.restart()
        status = CertificationStatus(category_statuses=categories, nodes=tally(results))
        final = verdict.with_phase(status, verdict.conclusion(every, None), [], 1, self.now)
        self.api.change(kinds.CERTIFICATION, key_of(run), {"status": final.wire()})
        self._collect_garbage()

    def _run(self, category: PlannedCategory, round_: Round, options: Options) -> Round:
        launch, beside_jobs = category.recipe.launch, bool(options.beside_jobs)
        results = ((g, self._result(launch, g.nodes, beside_jobs)) for g in round_.groups)
        return replace(round_, groups=[g.model_copy(update={"result": r}) for g, r in results])

    def _result(self, launch: str, group: list[str], beside_jobs: bool) -> Result:
        machines = [self.machines[name] for name in group]
        if not beside_jobs and any(machine.busy for machine in machines):
            return no_result("Evicted", "A job preempted it")
        if spoilt := self.spoil(group):
            return spoilt
        if launch == "pod" and machines[0].broken and (machines[0].shows or not beside_jobs):
            return Result(
                verdict=Outcome.FAILED, reason="GPUError", fault=Fault.NODE, message="Xid"
            )
        metrics = {} if launch == "pod" else {"busBandwidthGBps": min(m.speed for m in machines)}
        return Result(verdict=Outcome.PASSED, reason="Passed", metrics=metrics, transport="IB")

    def _collect_garbage(self) -> None:
        living = {run["metadata"]["uid"] for run in self.runs}
        for key, obj in list(self.api.objects[kinds.CONFIG_MAP].items()):
            if obj["metadata"]["labels"].get(names.CERTIFICATION_UID, "") not in {"", *living}:
                self.api.remove(kinds.CONFIG_MAP, key)


def own_condition(node: Object) -> Object:
    return next((c for c in node["status"]["conditions"] if c["type"] == NODE_CONDITION), {})
