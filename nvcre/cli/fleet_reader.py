"""Reads a policy's nodes for `nvcre fleet`, and judges them with the controller's own code."""

from contextlib import suppress
from datetime import UTC, datetime

from nvcre.api import kinds
from nvcre.api.errors import Forbidden, NotFound
from nvcre.api.fleet import Fleet
from nvcre.api.policy import READY, Wait
from nvcre.api.text import nearest
from nvcre.cli.common import ClusterError, InputError, note
from nvcre.controller.admission.cluster_reader import ClusterReader, with_devices
from nvcre.controller.admission.usage import usage_by_node
from nvcre.controller.kube.cache import Key, key_of
from nvcre.controller.kube.client import Client
from nvcre.controller.model.nodes import Node
from nvcre.controller.node_marks.store import MarkStore
from nvcre.controller.policy import state, summary
from nvcre.controller.policy.decide import decide
from nvcre.controller.policy.reconciler import CachedPolicy, RecordStore, older_than


async def read_fleets(client: Client, name: str | None) -> list[Fleet]:
    try:
        listed = await _everywhere(client, kinds.POLICY)
    except NotFound:
        message = f"the cluster has no CRD {kinds.POLICY.resource}. Upgrade nvcre's chart."
        raise ClusterError(message) from None
    every = {key_of(each): entry for each in listed if (entry := CachedPolicy.of(each))}
    here = {key[1]: entry for key, entry in every.items() if key[0] == client.namespace}
    if not here or (name and name not in here):
        advice = f"Did you mean {nearest(name, here)}?" if here and name else "Give another -n."
        which = f"CertificationPolicy {name!r}" if name else "CertificationPolicy"
        raise InputError(f"the namespace {client.namespace} has no {which}. {advice}")
    return [await _fleet(client, here[each], every) for each in ([name] if name else sorted(here))]


async def _everywhere(client: Client, kind: kinds.Kind) -> list[dict[str, object]]:
    """Lists the objects in all namespaces, or only in the client's if that is forbidden."""
    with suppress(Forbidden):
        return [each async for each in client.items(kind)]
    return [each async for each in client.items(kind, client.namespace)]


async def _fleet(client: Client, entry: CachedPolicy, every: dict[Key, CachedPolicy]) -> Fleet:
    status, policy, now = entry.status, entry.policy, datetime.now(UTC)
    if not (isinstance(policy, state.Policy) and (home := status.record_namespace)):
        where = {key: entry.object["metadata"][key] for key in ("name", "namespace")}
        return Fleet(time=now.replace(microsecond=0), conditions=status.conditions, **where)

    found = [(Node.of(each), state.NodeFacts.of(each)) async for each in client.items(kinds.NODE)]
    signs = {node.name: each for node, each in found}
    whole = await with_devices(client, (node for node, _ in found))
    nodes, overlaps = state.divide(policy, older_than(entry, every), whole)
    marks, records = await MarkStore(client, home).read(), await RecordStore(client, home).read()
    holders: dict[str, str] = {}
    try:
        usage = await usage_by_node(ClusterReader(client, nodes))
        holders = {n: min(pods) for n, used in usage.items() if (pods := used.gpu_holders)}
    except Forbidden as error:
        note(f"Warning: busy nodes are shown as idle, as pods cannot be listed: {error}")

    ready = status.condition(READY)
    stopped = any(each.reason == Wait.STOPPED for each in status.waiting or ())
    stopped = stopped and not policy.spec.suspend
    problem = state.Explanation(ready.reason, ready.message) if ready and stopped else None
    sizes = [(status.min_nodes or 1, False)] * len(policy.spec.template.categories)
    seen = state.PolicyState(
        policy,
        state.CheckedSpec(problem, sizes),
        state.members_of(policy, nodes, signs.__getitem__, marks, records),
        list(
            filter(None, map(state.RunSummary.of, await _everywhere(client, kinds.CERTIFICATION)))
        ),
        marks,
        now,
        holder=holders.get,
        # Only the controller knows how long a node has been free, so assume that it is long enough.
        free_since=dict.fromkeys(signs, datetime.min.replace(tzinfo=UTC)),
        overlaps=overlaps,
    )
    return summary.fleet(decide(seen), status)
