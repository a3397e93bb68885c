"""Finds the idle nodes that `nvcre run` and `nvcre rerun` may borrow, and lends them to a run."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from nvcre.api import kinds
from nvcre.api.base import Object
from nvcre.api.catalog import Catalog
from nvcre.api.certification import Certification, CertificationSpec
from nvcre.api.errors import Forbidden, NotFound
from nvcre.api.findings import Requirement
from nvcre.api.policy import IDLE_PRIORITY
from nvcre.api.recipe import CatalogError, Site
from nvcre.api.records import Rules
from nvcre.api.status import NodeState
from nvcre.api.target import Target
from nvcre.api.text import count, hostlist
from nvcre.catalog.load import architecture_of
from nvcre.cli.common import note
from nvcre.controller.admission import fitness, gpus, mixed, sets, targets
from nvcre.controller.admission.cluster_reader import ClusterReader, read_nodes
from nvcre.controller.admission.offers import Offer, usual, usual_counts
from nvcre.controller.admission.taints import Tolerance
from nvcre.controller.admission.usage import usage_by_node
from nvcre.controller.ledger import read_node_results
from nvcre.controller.model.nodes import Node
from nvcre.controller.node_marks.rules import RESULT, is_tainted
from nvcre.controller.policy.checks import retest_of
from nvcre.controller.policy.state import RunSummary
from nvcre.engine import retest
from nvcre.engine.partners import FIND_PARTNERS
from nvcre.engine.retest import CLIQUE, Candidates, Retest

if TYPE_CHECKING:
    from nvcre.controller.kube.client import Client

_FEW = Rules().partners
"""So few nodes cannot show which of them is at fault."""


@dataclass(frozen=True)
class Lenders:
    """What decides whether a node may be borrowed, besides the Node itself."""

    busy: Collection[str] = ()
    """Other pods hold these nodes' GPUs."""
    blamed: Collection[str] = ()
    """A Certification on the cluster found these nodes failed or suspect."""
    wanted: Collection[str] = ()
    """A Certification that has not ended selects these nodes, so a run would wait for them."""
    can_yield: bool = True
    """Whether the PriorityClass exists by which any job preempts a test."""

    def idle(
        self, spec: CertificationSpec, own: Sequence[Node], every: Sequence[Node]
    ) -> list[str]:
        """Returns the sound, idle nodes that are like the run's own, the preferred first."""
        named = spec.target.model_copy(update={"node_names": [node.name for node in own]})
        pool = targets.peers(named, own, every)
        if len(pool) <= len(own):  # The labels only picked out these nodes, and name no pool.
            pool = targets.peers(Target(node_names=named.node_names), own, every)
        tolerance = Tolerance(spec.model_copy(update={"tolerations": None}), pool)
        asked = Tolerance.of(spec, every)
        free = [
            node
            for node in pool
            if not (node in own or node.name in self.busy or fitness.unavailable(node, Target()))
            and not (tolerance.obstacle(node) or asked.obstacle(node) or self._is_unsound(node))
            and all(_has_the_devices(node, like) for like in own)
        ]
        whole = _whole(pool)
        free = [node for node in free if node.name in whole]
        free.sort(key=lambda node: node.labels.get(RESULT) != "passed")
        unwanted = [node.name for node in free if node.name not in self.wanted]
        return unwanted if len(unwanted) >= _FEW else [node.name for node in free]

    def lend(self, spec: Object, tests: Iterable[Retest], partners: Collection[str]) -> None:
        """Adds partners to a spec, and lets any job preempt the tests that they take part in."""
        spec["target"]["partners"] = sorted(partners)
        for test in (test for test in tests if test.min_nodes > 1):
            if self.can_yield:
                test.default(priorityClassName=IDLE_PRIORITY)
            if test.entry["domain"] == "communication" and not test.is_search:
                test.default(diagnoseOnFailure=True)  # Otherwise the partners share the blame.

    def announce(self, partners: Collection[str]) -> None:
        note(
            f"Borrowing {count(len(partners), 'idle node')} for the tests across nodes: "
            f"{hostlist(partners, 200)}"
        )
        if not self.can_yield:
            note(
                f"Warning: there is no PriorityClass {IDLE_PRIORITY}, so a job has to wait for a "
                "partner's test. Upgrade nvcre's chart."
            )

    def _is_unsound(self, node: Node) -> bool:
        result = node.labels.get(RESULT)
        is_blamed = result is None and node.name in self.blamed  # The node marks know better.
        is_marked = result in ("failed", "suspect") or is_tainted(node)
        return is_blamed or is_marked or bool(node.capacity)


async def read_lenders(client: "Client", nodes: Sequence[Node]) -> Lenders:
    """Reads what the user may. The controller leaves out a partner that turns out to be busy."""
    busy: set[str] = set()
    blamed: set[str] = set()
    wanted: set[str] = set()
    can_yield = True
    with suppress(Forbidden):
        usage = await usage_by_node(ClusterReader(client, list(nodes)))
        busy = {name for name, used in usage.items() if used.gpu_holders}
    with suppress(Forbidden):
        can_yield = bool(await client.get(kinds.PRIORITY_CLASS, IDLE_PRIORITY))
    with suppress(Forbidden, NotFound):
        async for each in client.items(kinds.CERTIFICATION, client.namespace):
            if (run := RunSummary.of(each)) and not run.status:
                wanted.update(node.name for node in targets.select(run.target, nodes))
            blamed.update(await _blamed_by(client, each.get("status") or {}))
    return Lenders(busy, blamed, wanted, can_yield)


async def with_partners(
    client: "Client", certification: Certification, catalog: Catalog
) -> Certification:
    """Returns the Certification with partners for each set that has too few nodes to blame one."""
    spec, target = certification.spec, certification.spec.target
    is_known = all(each.name in catalog.categories for each in spec.categories)
    if target.partners is not None or target.max_nodes or not is_known:
        return certification
    every: list[Node] = []
    with suppress(Forbidden):
        every = await read_nodes(client)
    own = targets.select(target, every)
    by_set = sets.split(own, {node.name: node.product for node in own})
    small = [each.nodes for each in by_set if len(each.nodes) <= _FEW]
    if not small or len(own) < (target.expected_nodes or 1):
        return certification

    few = [node for like in small for node in like]
    tests = [retest_of(spec, index, few, catalog) for index in range(len(spec.categories))]
    shared = [test for test in tests if test.min_nodes > 1]
    topology, partners, lenders = {node.name: node.labels for node in every}, [], None
    for like in small:
        mine = [node.name for node in like]
        # Two nodes can run a test by themselves, and only a search has any use for more.
        if not any(
            (test.is_search or test.options.get("diagnoseOnFailure") or not like[1:])
            and _can_run(like, spec, index, catalog)
            for index, test in enumerate(tests)
            if test.min_nodes > 1
        ):
            continue
        if not targets.others_like(like, every):
            if not like[1:]:
                note(f"Warning: {mine[0]} is the only such machine, so its network is not tested.")
            continue
        lenders = lenders or await read_lenders(client, every)
        if all(node.name in lenders.busy or fitness.unavailable(node, target) for node in like):
            continue
        for test in shared:
            test.open[:] = [(mine, Requirement(category=test.entry["variant"]))]
        free = Candidates(lenders.idle(spec, like, every), topology, CLIQUE)
        partners += (found := retest.partners(shared, mine, free))
        if not (found or like[1:]):
            note(
                f"Warning: no idle node can be a partner of {mine[0]}, so its network will not be "
                f"tested. {FIND_PARTNERS}"
            )
    if not (partners and lenders):
        return certification
    lenders.announce(partners)
    manifest = certification.wire()
    manifest["spec"]["categories"] = [test.entry for test in tests]
    lenders.lend(manifest["spec"], shared, partners)
    return Certification.stored(manifest)


def _can_run(like: Sequence[Node], spec: CertificationSpec, index: int, catalog: Catalog) -> bool:
    """Returns whether a set runs a test across nodes, so that a partner would be of use."""
    first, named = like[0], spec.categories[index].for_sets_of
    if named and not any(node.name in named for node in like):
        return False
    site = Site(
        platform=catalog.platform_of(first.provider_id, first.labels),
        architecture=architecture_of(first.product),
        product=first.product,
    )
    with suppress(CatalogError):
        return not mixed.lacks_rdma(like, site, spec, index, catalog)
    return False


async def _blamed_by(client: "Client", status: Object) -> list[str]:
    counts, results = status.get("nodes") or {}, status.get("nodeResultsRef")
    if results and (counts.get("failed") or counts.get("suspect")):
        with suppress(Forbidden, NotFound, ValueError):
            found = await read_node_results(client, client.namespace, results["name"])
            return [n.name for n in found if n.result in (NodeState.FAILED, NodeState.SUSPECT)]
    return []


def _whole(pool: Sequence[Node]) -> set[str]:
    """Returns the like machines that have all the GPUs and NICs that the best of them have."""
    most = gpus.per_node(pool) or 0
    nics = Offer(usual_counts(pool, pool), most or 1).compute()
    published = {n.name: sum(each.get("rdma") == "true" for each in n.devices) for n in pool}
    wanted = usual(published.values())
    return {
        node.name
        for node in pool
        if node.gpus.usable >= most
        and published[node.name] >= wanted
        and all(node.count(name) >= number for name, number in nics.items())
    }


def _has_the_devices(node: Node, like: Node) -> bool:
    """Returns whether a node offers as many GPUs and NICs as another."""
    resources = all(
        node.count(name) >= like.count(name) for name in like.allocatable if "/" in name
    )
    return resources and node.gpus.usable >= like.gpus.usable
