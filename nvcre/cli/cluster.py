"""`nvcre cluster info` and `nvcre cluster snapshot`."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nvcre.api import kinds, names
from nvcre.api.base import Object
from nvcre.api.catalog import Catalog, Layer
from nvcre.api.documents import dump_yaml
from nvcre.api.errors import Forbidden, NotFound
from nvcre.api.records import describe_exclusions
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
from nvcre.controller.admission import gpus, offers, sets
from nvcre.controller.admission.cluster_reader import ClusterReader, read_nodes
from nvcre.controller.model.nodes import Node
from nvcre.controller.model.slices import TOPOLOGY
from nvcre.controller.snapshot import take as snapshots
from nvcre.judge.path import on_board
from nvcre.report.terminal import one_line, section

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

    Each set of like machines has its own section. Exits with 1 if there are no such nodes.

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
    products = {n.name: gpu for n in every if (gpu := n.product or platform.product_of(n.labels))}
    # A cordoned node still shows what its set should have, as it does at admission.
    split = [
        each for each in sets.split(every, products) if not all(n.cordoned for n in each.nodes)
    ]
    networks = nads and list(map(_network, nads))
    declared = {network["resource"] for network in networks or []}
    described = []
    for each, title in zip(split, sets.titles(split), strict=True):
        architecture = architecture_of(each.product)
        defaults = platform.defaults.get(architecture) or catalog.architectures.get(architecture)
        if defaults is None:
            note(f"Warning: the catalog does not know the GPU {architecture}.")
        typical = defaults.gpus_per_node if defaults else None
        whole = [node for node in each.nodes if not gpus.shares_gpus(node)]
        expected = gpus.as_built(whole, each.product, platform, every)
        described.append({"name": title} | _of_set(each, expected, typical, declared))
    racks = _racks(nodes, [key] if key else [*platform.topology_keys, *TOPOLOGY, Layer().rack_key])
    if key and not racks:
        note(f"Warning: no GPU node has the label {key}.")
    rows = [_row(node, racks.get("key", "")) for node in nodes]
    largest = described[0]
    nics = {nic["resource"]: nic for each in reversed(described) for nic in each["nics"]}
    return {
        "platform": platform.name,
        "gpuArchitecture": largest["gpuArchitecture"],
        "gpuProduct": largest["gpuProduct"],
        "gpusPerNode": largest["gpusPerNode"],
        "catalogGpusPerNode": largest["catalogGpusPerNode"],
        "totalNodes": len(nodes),
        "totalGPUs": sum(row["gpus"] for row in rows),
        "cordonedNodes": [node.name for node in every if node.cordoned],
        "nodes": rows,
        **({"topology": racks} if racks else {}),
        "nics": [nics[resource] for resource in sorted(nics)],
        "networks": networks,
        "sets": described,
    }


def _of_set(
    like: sets.MachineSet, expected: int, typical: int | None, declared: set[str | None]
) -> Object:
    """Describes one set, with the counts that a run would require of its nodes."""
    nodes = [node for node in like.nodes if not node.cordoned]
    peers = [node for node in like.nodes if not gpus.shares_gpus(node)]
    nics = list(_nics(nodes, peers, declared, expected if on_board(like.product) else 0))
    advice = [*_about_gpus(nodes, expected, typical), *filter(None, [like.doubt])]
    for nic in nics:
        short = _fewer(nic["otherCounts"], nic["perNode"])
        advice += (f"{line} {nic['resource']}, not {nic['perNode']}" for line in short)
    return {
        "gpuArchitecture": architecture_of(like.product),
        "gpuProduct": like.product,
        "gpusPerNode": min(node.gpus.usable for node in nodes),
        "expectedGpusPerNode": expected,
        "catalogGpusPerNode": typical,
        "totalGPUs": sum(node.gpus.usable for node in nodes),
        "nodes": [node.name for node in nodes],
        "nics": nics,
        "advice": advice,
    }


def _about_gpus(nodes: Sequence[Node], expected: int, typical: int | None) -> Iterator[str]:
    apart = gpus.with_more_gpus(nodes, expected)
    apart |= {node.name: why for node in nodes if (why := gpus.shares_gpus(node))}
    whole = [node for node in nodes if node.name not in apart]
    for line in _fewer({node.name: node.gpus.usable for node in whole}, expected):
        yield f"{line} GPUs, not {expected}. Check the device plugin or DRA driver there."
    if faults := [f"{node.name}: {fault}" for node in whole for fault in node.gpus.faults]:
        yield f"{listing(faults, _LISTED, '; ')}."
    if apart:
        yield f"{describe_exclusions(apart)}."
    if whole and not expected:
        yield "No GPU is on offer. Check the device plugin or DRA driver."
    elif whole and typical not in (None, expected):
        yield f"Such machines usually have {typical} GPUs, but a run will test {expected}."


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


def _nics(
    nodes: Sequence[Node], peers: Sequence[Node], declared: set[str | None], board: int
) -> Iterator[Object]:
    """Yields each NIC resource, and in the same form the RDMA devices of each DRA driver.

    `board` is the number of GPUs if they are modules on a board, and otherwise 0.
    """

    def entry(resource: str, usual: int, counts: Mapping[str, int]) -> Object:
        others = {name: number for name, number in counts.items() if number != usual}
        return {"resource": resource, "perNode": usual, "otherCounts": others}

    def published(node: Node, driver: str) -> int:
        return len(node.devices_like(driver, {"rdma": "true"}, None))

    offered = offers.usual_counts(nodes, peers or nodes)
    offered = offers.as_built(offers.Offer(offered, board), nodes) if board else offered
    for name in sorted({resource for node in nodes for resource in node.allocatable}):
        if (name in declared or NIC_RESOURCE.search(name)) and not name.endswith(".IP"):
            yield entry(name, offered.get(name, 0), {n.name: n.count(name) for n in nodes})
    for driver in sorted({d.driver for n in nodes for d in n.devices if d.get("rdma") == "true"}):
        usual = offers.usual(published(node, driver) for node in peers or nodes)
        usual = offers.nics_as_built(usual, board) if board else usual
        yield entry(driver, usual, {node.name: published(node, driver) for node in nodes})


def _lines(found: Object) -> list[str]:
    nodes, racks = found["nodes"], found.get("topology", {}).get("racks", [])
    states = {
        "": [node["name"] for node in nodes if node["ready"]],
        "not ready: ": [node["name"] for node in nodes if not node["ready"]],
        "cordoned, and not counted: ": found["cordonedNodes"],
    }
    listed = [f"{rack['name']}  {hostlist(rack['nodes'], 60)}" for rack in racks[:_LISTED]]
    if len(racks) > _LISTED:
        listed.append(f"and {len(racks) - _LISTED} more; -o json has all")
    networks = [
        f"{n['name']}  {n['resource'] or 'declares no resource'}" for n in found["networks"] or []
    ]
    lines = [
        *section("PLATFORM", [found["platform"]]),
        *section("NODES", [title + hostlist(each, 80) for title, each in states.items() if each]),
        *section("RACKS", [f"by {found['topology']['key']}", *listed] if racks else ["unknown"]),
        *section("NADS", networks or ["not checked" if found["networks"] is None else "none"]),
    ]
    for own in found["sets"]:
        if found["sets"][1:]:
            lines += ["", one_line(f"=== {own['name']}  {hostlist(own['nodes'], 80)}")]
        total = f"{own['totalGPUs']} x {own['gpuProduct'] or 'unknown'}"
        total += f" on {count(len(own['nodes']), 'node')}, {own['expectedGpusPerNode']} a node"
        nics = [f"{nic['resource']}  {nic['perNode']} a node" for nic in own["nics"]]
        lines += [*section("GPUS", [total]), *section("NICS", nics or ["none"])]
        lines += section("ADVICE", own["advice"], "yellow")
    return lines


def _fewer(counts: Mapping[str, int], expected: int) -> list[str]:
    """Returns a line for each count that is too low, with the nodes that have that count."""
    return [
        f"{hostlist((name for name in counts if counts[name] == number), 60)}: {number}"
        for number in sorted(set(counts.values()))
        if number < expected
    ]
