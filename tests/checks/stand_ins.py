"""Runs a planned test as the sandbox would, with the real pods' arguments but no cluster."""

import io
import json
import random
from dataclasses import dataclass, replace

from bench.played import play
from nvcre.api import names
from nvcre.api.recipe import Recipe
from nvcre.api.records import Ledger
from nvcre.api.result import EXIT_MARK, Expectation
from nvcre.checks import group_result
from nvcre.checks.follow import follow
from nvcre.engine import verdict
from nvcre.judge import message
from sandbox import fleets
from sandbox.kubelet import slices, spec
from sandbox.kubelet.judging import expectation_of
from sandbox.kubelet.node import simulated
from sandbox.workloads import dispatch
from sandbox.workloads.job import Job
from tests.catalog.support import container, pods
from tests.controller.admission import shapes


@dataclass(frozen=True)
class GroupRun:
    """One group's test, whose pods' output can be made, changed and judged."""

    recipe: Recipe
    job: Job
    expected: Expectation

    @classmethod
    def of(cls, recipe, nodes, probe=False, **host):
        """`nodes` are Node objects, and `host` changes what each of them has."""
        made = pods(recipe, groups=[[node["metadata"]["name"] for node in nodes]], probe=probe)
        judged = made.get("launcher") or made["test"]
        holder, workload = made.get("worker", judged), container(judged, names.WORKLOAD)
        hosts = [
            replace(spec.host(holder, node), name=node.name, **{"machine": node.name} | host)
            for node in (simulated(each | _with_uid(each)) for each in nodes)
        ]
        job = Job(spec.command_line(judged, workload), spec.environment(judged, workload), hosts)
        return cls(recipe, job, expectation_of(judged))

    def output(self, seed=0, pace=1):
        """Returns the lines of each pod that has a judge."""
        ranks = range(1 if self.recipe.launch == "mpi" else len(self.job.hosts))
        jobs = (replace(self.job, rank=r, chance=random.Random(seed), pace=pace) for r in ranks)
        return [dispatch.run(job).lines for job in jobs]

    def judged(self, output):
        """Returns the group's result, by way of each pod's termination message."""
        results = []
        for rank, lines in enumerate(output):
            text = "\n".join([*lines, f"{EXIT_MARK} 0", ""])
            own = {"node_rank": rank} if self.recipe.launch == "torchrun" else {}
            expected = self.expected.model_copy(update=own)
            result = follow(io.BytesIO(text.encode()), expected, io.StringIO())
            results.append(message.decode(message.encode(result)))
        planned = self.recipe.expectation.model_copy(update={"nodes": len(self.job.hosts)})
        return group_result(results, planned)


def _with_uid(node):
    return {"metadata": node["metadata"] | {"uid": node["metadata"]["name"]}}


def cluster(fleet, count, product=None, **changes):
    """Returns a sandbox fleet's nodes, and the networks and devices that they need."""
    kind = fleets.named(fleet)
    labels = {names.GPU_PRODUCT: product.replace(" ", "-")} if product else {}
    networks = [shapes.nad("rdma", kind.network_resource)] if kind.network_resource else []
    for each in kind.networks:
        network = fleets.network(each.resource or "", "net", each.name)
        annotations = {names.NETWORK_RESOURCE: each.resource} if each.resource else {}
        network["metadata"]["annotations"] = annotations
        networks.append(network | {"spec": {"config": json.dumps(each.config)}})
    nodes = shapes.nodes(fleet, count, labels=labels | changes.pop("labels", {}), **changes)
    if kind.dra_gpus:
        published = (slices.of(simulated(node | _with_uid(node))) for node in nodes)
        networks += [slices.gpu_class(), *(each for own in published for each in own.values())]
    return nodes, networks


def planned(nodes, networks, *variants, **options):
    preview = shapes.plan([*nodes, *networks], *variants, **options)
    assert not preview.preflight.refusals
    return preview.plan


def certify(nodes, networks, *variants, edit=lambda output, group: output, host=(), **options):
    """Plays a whole run through the engine. Returns its conclusion and its ledger."""
    plan = planned(nodes, networks, *variants, **options)
    by_name, seeds = {node["metadata"]["name"]: node for node in nodes}, random.Random(0)

    def run(index, round_):
        groups = []
        for group in round_.groups:
            members = [by_name[name] for name in group.nodes]
            test = GroupRun.of(plan.categories[index].recipe, members, round_.probe, **dict(host))
            result = test.judged(edit(test.output(seeds.random()), group.nodes))
            groups.append(group.model_copy(update={"result": result}))
        return replace(round_, groups=groups)

    ledger = play(Ledger(plan), run)
    return verdict.conclusion(list(ledger.assessments.values()), None), ledger


def with_ends(output, rails=range(32), ranks=(0, 1), warning=None, **change):
    """Returns the output of a test of rails, with these fields changed in some of its ends."""

    def edited(line):
        if not line.startswith("NVCRE_RAIL"):
            return line
        record = json.loads(line.partition(" ")[2])
        for rank in ranks if record.get("rail") in rails else ():
            record["ends"][rank] |= change
            record["ends"][rank]["nccl"] += [warning] if warning else []
        return f"NVCRE_RAIL {json.dumps(record)}"

    return [list(map(edited, lines)) for lines in output]
