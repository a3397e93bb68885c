"""`nvcre cluster info` holds each node to what admission requires of its set."""

import asyncio

from nvcre.api import names
from nvcre.catalog.load import load_catalog
from nvcre.cli import cluster
from nvcre.controller.snapshot.saved import SavedCluster
from tests.controller.admission import shapes
from tests.controller.admission import test_dra as dra
from tests.controller.admission.test_sets import fleet


def described(objects):
    source = SavedCluster(shapes.saved(*objects).encode(), "cluster.json")
    return cluster._describe(*asyncio.run(cluster._read(source)), load_catalog(), None)


def test_each_set_has_its_own_counts_and_only_the_short_node_is_named():
    nodes = fleet()
    nodes["l40s-2"]["status"]["allocatable"][names.GPU] = "3"
    found = described(list(nodes.values()))

    by_name = {each["name"]: each for each in found["sets"]}
    expected = {name: each["expectedGpusPerNode"] for name, each in by_name.items()}
    assert expected == {"H100": 8, "B200": 8, "L40S": 4}
    advice = [line for each in found["sets"] for line in each["advice"] if ", not " in line]
    assert advice == ["l40s-2: 3 GPUs, not 4. Check the device plugin or DRA driver there."]
    largest = found["sets"][0]
    assert all(found[key] == largest[key] for key in ("gpuProduct", "gpusPerNode"))
    assert "\n".join(cluster._lines(found)).count("\n=== ") == 3


def test_a_majority_that_lost_a_gpu_does_not_outvote_the_sound_node():
    objects = dra.cluster(dra.H100)
    for name in "h100-1", "h100-2":
        dra.devices(objects, name).pop()
    (only,) = described(objects)["sets"]

    assert only["expectedGpusPerNode"] == 8
    assert [line.partition(".")[0] for line in only["advice"]] == ["h100-[1-3]: 7 GPUs, not 8"]


def test_a_board_of_gpus_is_expected_whole_though_every_node_has_lost_one():
    objects = dra.cluster(dra.H100)
    for name in "h100-1", "h100-2", "h100-4", "h100-5":
        dra.devices(objects, name).pop()
    (only,) = described(objects)["sets"]

    assert [line.partition(".")[0] for line in only["advice"]] == ["h100-[1-5]: 7 GPUs, not 8"]
