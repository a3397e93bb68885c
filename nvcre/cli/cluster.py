"""`nvcre cluster info` and `nvcre cluster snapshot`."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nvcre.api import kinds, names
from nvcre.api.base import Object
from nvcre.api.catalog import Catalog, Layer
from nvcre.api.documents import dump_yaml
from nvcre.api.errors import Forbidden, NotFound
from nvcre.api.text import count, hostlist, listing
from nvcre.catalog.load import architecture_of, load_catalog
from nvcre.cli.common import (
    NIC_RESOURCE,
    Connection,
    catalog_option,
    checked,
    connection_options,
    note,
    print_data,
)
from nvcre.controller.admission.cluster_reader import ClusterReader, read_nodes
from nvcre.controller.model.nodes import Node
from nvcre.controller.model.slices import TOPOLOGY
from nvcre.controller.snapshot import take as snapshots
from nvcre.report.terminal import section

if TYPE_CHECKING:
    from nvcre.controller.kube.client import Client

_LISTED = 16


@click.group("cluster")
def command() -> None:
    """Describe the cluster.

    \b
    Examples:
      nvcre cluster info
      nvcre cluster snapshot > cluster.json
    """


@command.command("info")
@click.option("-o", "--output", type=click.Choice(["table", "json", "yaml"]), default="table")
@click.option("--topology-key", help="The node label that names a rack. Default: by platform.")
@catalog_option
@connection_options
def info(output: str, topology_key: str | None, catalog_dir: Path | None, **flags: Any) -> None:
    """Describe the uncordoned GPU nodes: their GPUs, racks, NICs and networks (NADs).

    Exits with 1 if there are none.

    \b
    Examples:
      nvcre cluster info
      nvcre cluster info --topology-key example.com/rack -o json
    """
    catalog = checked(load_catalog, catalog_dir)
    found = _describe(*Connection(**flags).use(_read), catalog, topology_key)
    if output == "table":
        click.echo("\n".join(_lines(found)))
    else:
        print_data(output, found)


@command.command("snapshot")
@click.option("-o", "--output", type=click.Choice(["json", "yaml"]), default="json")
@connection_options
def snapshot(output: str, **flags: Any) -> None:
    """Print what the planner reads of the cluster, as a Kubernetes List with no secret in it.

    `nvcre render --dry-run --from FILE` can then plan a run without the cluster.

    \b
    Example:
      nvcre cluster snapshot > cluster.json
    """

    def warn(message: str) -> None:
        note(f"Warning: {message}")

    saved = Connection(**flags).use(lambda api: snapshots.take(api, api.namespace, warn))
    click.echo(json.dumps(saved, indent=1) if output == "json" else dump_yaml([saved]).rstrip())


async def _read(client: "Client") -> tuple[list[Node], list[Object] | None]:
    """Returns the GPU nodes, and the NADs or None if that is forbidden."""
    nodes = [node for node in await read_nodes(client) if node.has_gpus]
    reader = ClusterReader(client, nodes)
    try:
        if not all(node.gpus.usable for node in nodes):
            await reader.may_list(kinds.RESOURCE_SLICE)
    except Forbidden as error:
        note(f"Warning: GPUs that a DRA driver offers are not counted: {error}")
    try:
        return nodes, await reader.all(kinds.NAD)
    except NotFound:
        return nodes, []
    except Forbidden as error:
        note(f"Warning: the networks are not checked: {error}")
        return nodes, None


def _describe(
    every: Sequence[Node], nads: list[Object] | None, catalog: Catalog, key: str | None
) -> Object:
    if not (nodes := [node for node in every if not node.cordoned]):
        raise click.ClickException(
            f"no uncordoned node offers {listing(v.resource for v in catalog.vendors.values())}, "
            f"has GPUs in a ResourceSlice, or has the label {names.GPU_PRESENT}=true "
            f"({len(every)} cordoned). Install the GPU Operator, or uncordon some nodes."
        )
    platforms = (catalog.platform_of(node.provider_id, node.labels) for node in nodes)
    platform = catalog.platforms[_commonest("platforms", platforms)]
    products = (node.product or platform.product_of(node.labels) for node in nodes)
    product = _commonest("GPU products", products)
    architecture = architecture_of(product)
    defaults = platform.defaults.get(architecture) or catalog.architectures.get(architecture)
    if defaults is None:
        note(f"Warning: the catalog does not know the GPU {architecture}.")
    racks = _racks(nodes, [key] if key else [*platform.topology_keys, *TOPOLOGY, Layer().rack_key])
    if key and not racks:
        note(f"Warning: no GPU node has the label {key}.")
    rows = [_row(node, racks.get("key", "")) for node in nodes]
    networks = nads and list(map(_network, nads))
    return {
        "platform": platform.name,
        "gpuArchitecture": architecture,
        "gpuProduct": product,
        "gpusPerNode": min(row["gpus"] for row in rows),
        "catalogGpusPerNode": defaults.gpus_per_node if defaults else None,
        "totalNodes": len(nodes),
        "totalGPUs": sum(row["gpus"] for row in rows),
        "cordonedNodes": [node.name for node in every if node.cordoned],
        "nodes": rows,
        **({"topology": racks} if racks else {}),
        "nics": _nics(nodes, {network["resource"] for network in networks or []})
        + _dra_nics(nodes),
        "networks": networks,
    }


def _commonest(what: str, values: Iterable[str]) -> str:
    if len(counts := Counter(values)) > 1:
        note(f"Warning: the nodes have several {what}: {listing(counts)}.")
    return counts.most_common(1)[0][0]


def _row(node: Node, rack_key: str) -> Object:
    rack = {"rack": node.labels[rack_key]} if rack_key in node.labels else {}
    return {"name": node.name, "gpus": node.gpus.usable, "ready": not node.not_ready} | rack


def _racks(nodes: Sequence[Node], keys: Sequence[str]) -> Object:
    for key in keys:
        racks = defaultdict(list)
        for node in nodes:
            if key in node.labels:
                racks[node.labels[key]].append(node.name)
        found = [{"name": r, "nodes": racks[r], "nodeCount": len(racks[r])} for r in sorted(racks)]
        if found:
            return {"key": key, "racks": found}
    return {}


def _network(nad: Object) -> Object:
    metadata = nad["metadata"]
    resource = (metadata.get("annotations") or {}).get(names.NETWORK_RESOURCE)
    return {"name": f"{metadata['namespace']}/{metadata['name']}", "resource": resource}


def _nics(nodes: Sequence[Node], declared: set[str | None]) -> list[Object]:
    nics = []
    for resource in sorted({resource for node in nodes for resource in node.allocatable}):
        if (resource in declared or NIC_RESOURCE.search(resource)) and not resource.endswith(".IP"):
            usual = Counter(node.count(resource) for node in nodes).most_common(1)[0][0]
            others = {n.name: n.count(resource) for n in nodes if n.count(resource) != usual}
            nics.append({"resource": resource, "perNode": usual, "otherCounts": others})
    return nics


def _dra_nics(nodes: Sequence[Node]) -> list[Object]:
    """Returns the RDMA devices that each DRA driver publishes, in the form that resources have."""
    found = {n.name: Counter(d.driver for d in n.devices if d.get("rdma") == "true") for n in nodes}
    nics = []
    for driver in sorted({driver for each in found.values() for driver in each}):
        usual = Counter(each[driver] for each in found.values()).most_common(1)[0][0]
        others = {name: each[driver] for name, each in found.items() if each[driver] != usual}
        nics.append({"resource": driver, "perNode": usual, "otherCounts": others})
    return nics


def _lines(found: Object) -> list[str]:
    nodes, racks = found["nodes"], found.get("topology", {}).get("racks", [])
    usual = Counter(node["gpus"] for node in nodes).most_common(1)[0][0]
    odd = {node["name"]: node["gpus"] for node in nodes if node["gpus"] != usual}
    advice = [
        f"{line} GPUs, not {usual}. Check the device plugin or DRA driver there."
        for line in _unusual(odd)
    ]
    if not usual:
        advice.append("No GPU is on offer. Check the device plugin or DRA driver.")
    elif found["catalogGpusPerNode"] not in (None, usual):
        expected = found["catalogGpusPerNode"]
        advice.append(f"Such machines usually have {expected} GPUs, but a run will test {usual}.")
    for nic in found["nics"]:
        for line in _unusual(nic["otherCounts"]):
            advice.append(f"{line} {nic['resource']}, not {nic['perNode']}")
    states = {
        "": [node["name"] for node in nodes if node["ready"]],
        "not ready: ": [node["name"] for node in nodes if not node["ready"]],
        "cordoned, and not counted: ": found["cordonedNodes"],
    }
    listed = [f"{rack['name']}  {hostlist(rack['nodes'], 60)}" for rack in racks[:_LISTED]]
    if len(racks) > _LISTED:
        listed.append(f"and {len(racks) - _LISTED} more; -o json has all")
    nics = [f"{nic['resource']}  {nic['perNode']} a node" for nic in found["nics"]]
    networks = [
        f"{n['name']}  {n['resource'] or 'declares no resource'}" for n in found["networks"] or []
    ]
    total = f"{found['totalGPUs']} x {found['gpuProduct'] or 'unknown'}"
    return [
        *section("PLATFORM", [found["platform"]]),
        *section("GPUS", [f"{total} on {count(len(nodes), 'node')}, {usual} a node"]),
        *section("NODES", [title + hostlist(each, 80) for title, each in states.items() if each]),
        *section("RACKS", [f"by {found['topology']['key']}", *listed] if racks else ["unknown"]),
        *section("NICS", nics or ["none"]),
        *section("NADS", networks or ["not checked" if found["networks"] is None else "none"]),
        *section("ADVICE", advice, "yellow"),
    ]


def _unusual(counts: dict[str, int]) -> list[str]:
    return [
        f"{hostlist((name for name in counts if counts[name] == number), 60)}: {number}"
        for number in sorted(set(counts.values()))
    ]
