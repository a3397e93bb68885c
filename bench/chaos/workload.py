"""Plays the operator: creates nodes and Certifications, waits for the verdicts, and deletes."""

import asyncio
import itertools
import random
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from time import monotonic
from typing import TypeVar

from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_delay, wait_fixed

from bench.chaos import bystanders
from bench.chaos.invariants import is_recovered, verdict_of
from bench.chaos.scenarios import NAMESPACE, SCENARIOS, Scenario, Trial
from bench.chaos.witness import Witness
from nvcre.api import kinds, names
from nvcre.api.base import Object
from nvcre.api.errors import Unavailable
from nvcre.controller.kube.client import Client
from sandbox import names as sandbox
from sandbox.cluster import Cluster
from sandbox.rest import manifest

T = TypeVar("T")
PATIENCE = 300
"""A run in which nothing changes for so many seconds is stuck."""
_MOST_SPELLS = 5
"""So is one that has gone on changing for so many times as long."""


async def until(holds: Callable[[], object], seconds: float = PATIENCE) -> bool:
    deadline = monotonic() + seconds
    while not holds():
        if monotonic() > deadline:
            return False
        await asyncio.sleep(0.2)
    return True


class Operator:
    def __init__(self, cluster: Cluster, admin: Client, seen: Witness, seed: int) -> None:
        self._cluster, self._admin, self._seen = cluster, admin, seen
        self._scenarios = enumerate(_shuffled(random.Random(seed)))
        self._api = asyncio.Lock()
        self.trials: list[Trial] = []
        self.busy = True
        """While set, it begins further scenarios."""

    async def undisturbed(self, work: Callable[[], Awaitable[T]]) -> T:
        """No restart of the API server overlaps `work`, so it is known whether it happened."""
        retrying = AsyncRetrying(  # A pooled connection may date from before a restart.
            retry=retry_if_exception_type(Unavailable),
            stop=stop_after_delay(60),
            wait=wait_fixed(0.5),
            reraise=True,
        )

        async def attempt() -> T:
            return await work()

        async with self._api:
            return await retrying(attempt)

    async def work(self, exposed: bool, nodes_told: set[bytes]) -> None:
        """One scenario after another, each on nodes of its own."""
        while self.busy:
            number, scenario = next(self._scenarios)
            prefix = f"{scenario.name}{number}"
            nodes = await self._in_thread(partial(self._add_nodes, scenario, prefix))
            # Admission goes by the Nodes that the controller's watch has brought so far.
            await until(partial(nodes_told.issuperset, [name.encode() for name in nodes]))
            trials = await self._in_thread(partial(self._submit, scenario, prefix, nodes, exposed))
            self.trials += trials
            if all(await asyncio.gather(*map(self._attend, trials))):
                await self._in_thread(partial(self._cluster.remove_nodes, prefix))

    async def _in_thread(self, work: Callable[[], T]) -> T:
        return await self.undisturbed(partial(asyncio.to_thread, work))

    def _add_nodes(self, scenario: Scenario, prefix: str) -> list[str]:
        slow = {sandbox.WORKLOAD_SECONDS: "2", sandbox.TERMINATION_SECONDS: "0.5"}
        nodes = self._cluster.add_nodes(
            scenario.fleet, scenario.nodes, prefix=prefix, annotations=slow
        )
        for index, fault in scenario.planted.items():
            self._cluster.annotate(nodes[index], sandbox.FAULT, fault)
        return nodes

    def _submit(
        self, scenario: Scenario, prefix: str, nodes: list[str], exposed: bool
    ) -> list[Trial]:
        categories = (name.split("/") for name in scenario.categories)
        spec = {
            "target": {"nodeSelector": {sandbox.FLEET: prefix}},
            "categories": [{"domain": domain, "variant": name} for domain, name in categories],
            "startTimeout": "3m",
            **scenario.options,
        }
        trials = []
        for copy in "abc"[: scenario.copies]:
            name = f"{prefix}{copy}"
            wanted = manifest(names.API_VERSION, "Certification", name, NAMESPACE, spec=spec)
            uid = self._cluster.api.create(wanted)["metadata"]["uid"]
            trials.append(Trial(scenario, name, uid, nodes, exposed))
        return trials

    async def _attend(self, trial: Trial) -> bool:
        """False if it is stuck."""
        where = kinds.CERTIFICATION, trial.name, NAMESPACE
        ended, wait = partial(verdict_of, trial, self._seen), partial(self._wait, trial)
        scenario = trial.scenario
        meddles = scenario.interrupt or scenario.neighbour
        if meddles and not await wait(lambda: self._runs(trial) or ended()):
            return False
        if scenario.neighbour:
            await self.undisturbed(partial(bystanders.move_in, self._admin, trial, trial.nodes[0]))
        if trial.scenario.interrupt == "cancel":
            change = {"metadata": {"annotations": {names.CANCEL: "true"}}}
            await self.undisturbed(partial(self._admin.patch, *where, change))
        if scenario.verdict and not await wait(lambda: ended() or self._is_cut_short(trial)):
            return False
        trial.over = True
        backup = None
        if trial.restore:
            backup = await self.undisturbed(partial(bystanders.back_up, self._admin, trial))
            trial.backup = backup[0]
        if "ttlAfterFinished" not in scenario.options:
            await self.undisturbed(partial(self._admin.delete, *where))
        if not await wait(lambda: all(c.gone for c in self._seen.of(trial.uid, where[0]))):
            return False
        trial.evacuated = self._seen.latest
        await self.undisturbed(partial(bystanders.move_out, self._admin, trial))
        return await self._restore(trial, backup) if backup else True

    def _is_cut_short(self, trial: Trial) -> bool:
        """A third of the backups are made while the run is under way."""
        return bool(trial.restore and trial.restore.skip % 3 == 0)

    async def _restore(self, trial: Trial, backup: list[Object]) -> bool:
        assert trial.restore is not None
        if not await until(lambda: all(life.gone for life in self._seen.of(trial.uid))):
            return False
        self._seen.restored.add(trial.uid)
        work = partial(bystanders.restore, self._admin, backup, trial.restore)
        trial.restored_as = await self.undisturbed(work)
        recovered = await until(partial(is_recovered, trial, self._seen), PATIENCE / 3)
        where = kinds.CERTIFICATION, trial.name, NAMESPACE
        await self.undisturbed(partial(self._admin.delete, *where))
        return recovered

    async def _wait(self, trial: Trial, holds: Callable[[], object]) -> bool:
        def changes() -> int:
            rivals = (other for other in self.trials if other.nodes == trial.nodes)
            return sum(len(life.versions) for t in rivals for life in self._seen.of(t.uid))

        deadline = monotonic() + _MOST_SPELLS * PATIENCE
        while not holds() and monotonic() < deadline:
            if not await until(partial(lambda before: holds() or changes() > before, changes())):
                break
        return bool(holds())

    def _runs(self, trial: Trial) -> bool:
        return any(
            pod.label(names.ROLE) != names.Role.WORKER and pod.last["status"]["phase"] != "Pending"
            for pod in self._seen.of(trial.uid, kinds.POD)
        )


def _shuffled(draw: random.Random) -> Iterator[Scenario]:
    """Every scenario comes once before any comes again."""
    for _ in itertools.count():
        yield from draw.sample(SCENARIOS, len(SCENARIOS))
