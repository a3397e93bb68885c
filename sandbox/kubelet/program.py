"""What a started pod's containers do: hold a node for their group, run a tool, or just run."""

import asyncio
import io
import random
from collections import Counter
from collections.abc import Mapping

from nvcre.api.base import Object
from nvcre.api.names import MAIN, RANK, ROLE, WORKLOAD, Role
from nvcre.api.result import Expectation
from nvcre.judge import schedule
from sandbox.kubelet import spec
from sandbox.kubelet.group import Group, Groups, Member
from sandbox.kubelet.judging import Judgement, expectation_of, judge
from sandbox.kubelet.node import Node
from sandbox.workloads import dispatch, rails
from sandbox.workloads.job import Job, Output


class Program:
    def __init__(
        self,
        pod: Object,
        node: Node,
        groups: Groups,
        secrets: Mapping[tuple[str, str], str],
        allocated: Mapping[str, Counter[str]],
    ) -> None:
        self._pod, self._node, self._groups, self._secrets = pod, node, groups, secrets
        self._host = spec.host(pod, node, allocated)
        self._group = groups.of(pod)
        self._labels: dict[str, str] = pod["metadata"].get("labels", {})
        rank = self._labels.get(RANK, "")
        self._rank = int(rank) if rank.isdigit() else 0
        self._member: Member | None = None
        self.log = io.StringIO()
        """Of the container `main`. The workload writes to the judge's pipe, and has none."""
        if self._labels.get(ROLE) == Role.WORKER:
            # At once, since the launcher may start as soon as the pod shows as ready.
            self._group.members[self._rank] = self._hold_node()
            self.log.write("Server listening on 0.0.0.0 port 22.\n")

    def lose(self) -> None:
        if self._member:
            self._member.lost = True

    async def run(self) -> Judgement:
        """Returns when `main` ends by itself, which only a judge does."""
        try:
            expectation = expectation_of(self._pod)
        except ValueError as error:
            self.log.write(f"the judge refuses its arguments: {error}\n")
            return Judgement(2, "")
        if spec.command_line(self._pod, spec.container(self._pod, MAIN) or {}) == ["true"]:
            return Judgement(0, "")
        if expectation is None:
            return await asyncio.Future()
        output = await self._workload(expectation)
        return await judge(output, expectation, self.log)

    def _hold_node(self) -> Member:
        self._member = self._groups.member(self._host, self._node)
        return self._member

    async def _rails(self, pairs: str) -> Output:
        ranks = {rank for turn in schedule.read(pairs, self._rank) for rank in turn.ranks}
        member, container = self._hold_node(), spec.container(self._pod, WORKLOAD) or {}
        met = await self._group.meet(self._rank, member, ranks - {self._rank})
        variables = spec.environment(self._pod, container, self._secrets)
        job = Job(spec.command_line(self._pod, container), variables, [member.host])
        lost = [rank for rank, each in met.items() if each.lost]
        hosts = {rank: each.host for rank, each in met.items()}
        return rails.of_pod(job, hosts, lost, self._group.seed)

    async def _workload(self, expectation: Expectation) -> Output:
        if expectation.pairs:
            return await self._rails(expectation.pairs)
        size = expectation.nodes or 1
        if self._labels.get(ROLE) == Role.LAUNCHER:
            group = self._group.reachable()
        else:
            group = self._group if size > 1 else Group()
            await group.rendezvous(self._rank, self._hold_node(), size)
        if len(group.members) < size:
            return Output(["ssh: Could not resolve hostname: Name or service not known"], 255)
        workspace = self._pod["metadata"]["namespace"], spec.workspace(self._pod)
        if group.checkpoint is None:
            group.checkpoint = self._groups.checkpoints.get(workspace, 0)
        await group.work()

        container = spec.container(self._pod, WORKLOAD) or spec.container(self._pod, MAIN) or {}
        job = Job(
            argv=spec.command_line(self._pod, container),
            env=spec.environment(self._pod, container, self._secrets),
            hosts=group.hosts,
            rank=sum(rank < self._rank for rank in group.members),
            checkpoint=group.checkpoint,
            chance=random.Random(group.seed),
        )
        output = dispatch.run(job)
        if output.checkpoint and workspace[1]:
            self._groups.checkpoints[workspace] = output.checkpoint
        return output
