"""No machine of a target vanishes without a word."""

import pytest

from nvcre.api import names
from nvcre.api.target import Target
from nvcre.controller.admission import targets
from nvcre.controller.admission.preflight import Preflight
from nvcre.controller.model.nodes import Node
from tests.controller.builders import CATALOG, node

TYPE = "node.kubernetes.io/instance-type"
SXM = {names.GPU_PRODUCT: "NVIDIA-H100-80GB-HBM3", "pool": "a", TYPE: "gpu-8x"}
POOL = [node(f"n{number}", SXM) for number in range(4)]


def identify(nodes, **target):
    target, preflight = Target(node_selector={"pool": "a"}, **target), Preflight()
    chosen, overrides = targets.select(target, nodes), targets.Overrides()
    return targets.identify(target, chosen, CATALOG, nodes, overrides, preflight), preflight


@pytest.mark.parametrize(
    ("labels", "allocatable", "named"),
    [
        ({}, {names.GPU: "8"}, True),
        ({}, {names.GPU: "0"}, True),
        ({names.GPU_PRESENT: "false"}, {}, True),
        ({TYPE: "gpu-8x"}, {}, True),
        ({TYPE: "cpu-4x"}, {}, False),
        ({"pool": "b"}, {names.GPU: "8"}, False),
    ],
)
def test_a_gpu_machine_that_lost_its_label_or_its_gpus_is_named(labels, allocatable, named):
    (fleet,), _ = identify([*POOL, Node("odd", "uid", {"pool": "a"} | labels, allocatable)])

    assert list(fleet.excluded) == ["odd"] * named


@pytest.mark.parametrize(("expected", "refused"), [(3, False), (4, False), (5, True)])
def test_a_short_delivery_is_refused(expected, refused):
    _, preflight = identify(POOL, expected_nodes=expected)

    assert [each.reason for each in preflight.refusals] == ["TooFewNodes"] * refused


def test_a_sample_is_stated():
    _, preflight = identify(POOL, max_nodes=2)

    assert preflight.statements == ["maxNodes: only 2 of 4 nodes were tested."]
