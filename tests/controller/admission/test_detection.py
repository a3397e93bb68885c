"""Node selection, and what is read from nodes and their DRA devices."""

import json

import pytest

from nvcre.api import kinds, names
from nvcre.api.catalog import Layer
from nvcre.api.errors import error_for
from nvcre.api.options import Options
from nvcre.api.recipe import Site
from nvcre.api.target import Target
from nvcre.controller.admission import targets
from nvcre.controller.admission.cluster_reader import ClusterReader, with_devices
from nvcre.controller.admission.discovery import Discovery, accept_fabric, detect_fabric
from nvcre.controller.admission.offers import Offer, usual_counts
from nvcre.controller.admission.preflight import Preflight
from nvcre.controller.admission.usage import usage_by_node
from nvcre.controller.model.slices import Slice
from tests.controller.admission import shapes
from tests.controller.builders import CATALOG, node, recipe

EFA = "vpc.amazonaws.com/efa"
SITE = Site(platform="any", architecture="any")


class Listed:
    """Answers lists with the objects given, or with an error."""

    def __init__(self, by_kind):
        self.by_kind = by_kind

    async def items(self, kind, namespace=None, *, labels="", fields=""):
        found = self.by_kind.get(kind, [])
        if isinstance(found, Exception):
            raise found
        for item in found:
            yield item

    async def get(self, kind, name, namespace=None):
        return next((o for o in self.by_kind.get(kind, []) if o["metadata"]["name"] == name), None)


def reader(nodes=(), **by_kind):
    return ClusterReader(
        Listed({getattr(kinds, kind): items for kind, items in by_kind.items()}), nodes
    )


def devices(name, *attributes, generation=1, driver="dra.networking.k8s.aws"):
    listed = [{"attributes": {k: {"string": v} for k, v in each.items()}} for each in attributes]
    return {
        "metadata": {"name": f"{name}-{generation}"},
        "spec": {
            "driver": driver,
            "nodeName": name,
            "pool": {"name": name, "generation": generation},
            "devices": listed,
        },
    }


TAINT = {"key": "held", "value": "yes", "effect": "NoSchedule"}
NODES = [
    node("c", {"zone": "1", "rack": "9"}),
    node("b", {"zone": "2", "rack": "10"}, taints=(TAINT,)),
    node("a"),
    node("cpu", {names.GPU_PRESENT: "false", "zone": "1"}),
]


def expression(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ({}, "abc"),
        ({"nodeSelector": {"zone": "1"}}, "c"),
        ({"nodeNames": ["a", "c"], "nodeSelector": {"zone": "1"}}, "c"),
        (expression("zone", "In", "1", "2"), "bc"),
        (expression("zone", "NotIn", "1"), "ab"),
        (expression("zone", "Exists"), "bc"),
        (expression("zone", "DoesNotExist"), "a"),
        (expression("rack", "Gt", "9"), "b"),
        (expression("rack", "Lt", "10"), "c"),
        ({"taintSelectors": [{"key": "held", "value": "", "effect": ""}]}, "b"),
        ({"taintSelectors": [{"key": "held", "value": "no"}]}, ""),
        ({"taintSelectors": [{"key": "held"}, {"key": "other"}]}, ""),
    ],
)
def test_a_target_selects_the_gpu_nodes_that_pass_every_filter(target, expected):
    assert "".join(n.name for n in targets.select(Target.model_validate(target), NODES)) == expected


def identify(nodes):
    preflight, overrides = Preflight(), targets.Overrides()
    return targets.identify(Target(), nodes, CATALOG, nodes, overrides, preflight), preflight


def test_a_missing_product_label_is_taken_from_the_dra_driver():
    published = devices(
        "a",
        {"productName": "x", "type": "vfio"},
        {"productName": "NVIDIA  GB300®"},
        driver="gpu.nvidia.com",
    )
    (fleet,), _ = identify([node("a").with_slices([Slice.of(published)])])
    assert (fleet.product, fleet.architecture) == ("NVIDIA-GB300", "gb300")

    fleets, preflight = identify([node("a")])
    assert not fleets and names.GPU_PRODUCT in preflight.refusals[0].message


def test_a_fleet_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(targets, "MAX_NODES", 2)
    _, preflight = identify(NODES[:3])
    assert preflight.refusals[0].reason == "TooManyNodes"


async def test_requests_are_counted_as_the_scheduler_counts_them():
    def asks(cpu, **more):
        return {"resources": {"requests": {"cpu": cpu}}, **more}

    init = [asks("1", restartPolicy="Always"), asks("8")]
    spec = {"nodeName": "a", "initContainers": init, "containers": [asks("2"), asks("500m")]}
    pod = {"metadata": {"namespace": "n", "name": "p"}, "spec": spec | {"overhead": {"cpu": "1"}}}

    usage = await usage_by_node(reader([node("a")], POD=[pod]))

    assert usage["a"].amount("cpu") == 10


@pytest.mark.parametrize(
    ("offered", "found", "mention"),
    [
        ([{"rdma/ib": "8", "example.com/x": "8"}] * 2, "rdma/ib", None),
        ([{"rdma/ib": "8"}, {"rdma/ib": "8"}, {"rdma/ib": "0"}], "rdma/ib", None),
        ([{"rdma/ib": "2"}] * 2, "rdma/ib", None),
        ([{"rdma/ib": "0"}] * 2, None, "rdma/ib: 0"),
        ([{}] * 2, None, "mlnxPerNode: 0"),
    ],
)
def test_on_prem_nic_detection(offered, found, mention):
    nodes = shapes.nodes(count=len(offered), devices={})
    for each, resources in zip(nodes, offered, strict=True):
        shapes.offering(each, resources)

    if found:
        assert list(shapes.admitted(nodes)[0].recipe.nic_resources) == [found]
    else:
        assert mention in shapes.refused(nodes)[1]


ROCE = {"dra.vpc.amazonaws.com/deviceType": "roce"}


@pytest.mark.parametrize(
    ("asked", "efa", "roce", "expected", "refused", "noted"),
    [
        (None, "ab", "", "efa", False, False),
        (None, "", "ab", "roce", False, False),
        (None, "", "", "roce", False, False),
        (None, "a", "", "roce", False, True),
        (None, "ab", "ab", "roce", False, True),
        (None, "ab", None, "roce", False, True),
        ("efa", "ab", "ab", "efa", False, False),
        ("efa", "a", "", "efa", True, False),
        ("roce", "", "a", "roce", True, False),
        ("roce", "", None, "roce", True, False),
    ],
)
async def test_the_fabric_where_there_are_two(asked, efa, roce, expected, refused, noted):
    nodes, preflight = (
        [node(name, None, {EFA: str(int(name in efa))}) for name in "ab"],
        Preflight(),
    )
    slices = error_for(403, "no") if roce is None else [devices(name, ROCE) for name in roce]
    if roce == "":
        slices = [devices("a", ROCE, generation=1), devices("a", generation=2)]

    view = reader(RESOURCE_SLICE=slices)
    nodes = await with_devices(Listed({kinds.RESOURCE_SLICE: slices}), nodes)
    found = await detect_fabric(asked, ["roce", "efa"], nodes, view, preflight)

    assert (found, bool(preflight.refusals), bool(preflight.notes)) == (expected, refused, noted)


def test_a_fabric_that_the_platform_lacks_is_refused():
    preflight = Preflight()
    assert not accept_fabric("ib", ["roce"], SITE, preflight)
    assert preflight.refusals[0].reason == "FabricValidationFailed"


def gke_node(name, networks):
    interfaces = [{"network": n, "ipAddress": f"10.0.0.{i}"} for i, n in enumerate(networks)]
    nics_ = [{"birthIP": f"10.0.0.{i}", "birthName": f"eth{i + 5}"} for i in range(len(networks))]
    resources = [*networks, "default", f"{networks[0]}.IP"]
    annotations = {"north-interfaces": interfaces, "nic-info": nics_}
    return node(
        name,
        allocatable={f"networking.gke.io.networks/{resource}": "1" for resource in resources},
        annotations=tuple(
            (f"networking.gke.io/{k}", json.dumps(v)) for k, v in annotations.items()
        ),
    )


def installer(name, tag):
    image = f"example.com/nccl-plugin-gpudirecttcpx-dev:{tag}"
    spec = {"nodeName": name, "initContainers": [{"image": image}]}
    return {"metadata": {"name": f"nccl-tcpxo-installer-{name}"}, "spec": spec}


@pytest.mark.parametrize(
    ("second", "tag", "networks", "plugin", "events"),
    [
        ("hgfedcba", "v1.0.16-2@sha256:0", "hgfedcba", "v1.0.16", []),
        ("abcdefgh", "v1.0.17", "abcdefgh", None, ["TCPXOPluginDetection"]),
        ("abcdefg", "v1.0.16", "hgfedcba", "v1.0.16", []),
    ],
)
async def test_tcpxo_networks_and_plugin(second, tag, networks, plugin, events):
    nodes, preflight = [gke_node("a", "hgfedcba"), gke_node("b", second)], Preflight()
    view = reader(POD=[installer("a", "v1.0.16"), installer("b", tag)])

    interfaces = {f"eth{n + 1}": f"gpu-nic{n}" for n in range(8)}
    tcpxo = Layer(detect_gke_networks=True, gke_interfaces=interfaces)
    built, offer = recipe(platform="gcp"), Offer(usual_counts(nodes, nodes), 8)
    site = await Discovery(built, tcpxo, Options(), offer, nodes, "", view, preflight).complete(
        SITE
    )

    assert ("".join(site.gke_networks or []), site.tcpxo_plugin) == (networks, plugin)
    assert [note.reason for note in preflight.notes] == events
