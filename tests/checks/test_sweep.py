"""No damage to a check's healthy output may pass, apart from the exceptions listed here.

The sweep takes every listed check through each of its categories. It knows no tool's format: a
record is a line, and a speed is whatever changes when the stand-in is told to run slower.
"""

import json
import random
import re
from collections import defaultdict
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import pytest

from nvcre.api.catalog import Category
from nvcre.checks import CHECKS, reads_host
from nvcre.judge.kernel_log import RULES
from tests.catalog.support import CATALOG, recipe
from tests.checks.stand_ins import GroupRun, cluster, planned

MACHINES = {
    "H100": ("onprem-h100", None),
    "GB300": ("oci-gb300", None),
    "L40S": ("onprem-h100", "NVIDIA L40S"),
}
_VALUES = "".join(f"NVCRE_METRIC readGBps=9 gpu={gpu}\n" for gpu in range(4))
SITE = Category(
    kind="Category",
    name="site/own",
    description="A site's own test, which is the only kind that the check `command` reads",
    launch="pod",
    tool="command",
    image="ours",
    command=["ours"],
    pass_line="done",
    metrics=[{"name": "readGBps", "per": "gpu"}],
    env={"SANDBOX_OUTPUT": f"{_VALUES}done"},
)
CATEGORIES = [
    (check, category.name.partition("/")[2])
    for check in CHECKS
    for category in [*CATALOG.categories.values(), SITE]
    if category.tool == check and category.min_gpus <= 8
]
IN_FULL = "GB300"
"""Every line of this machine is damaged in turn. Of the others, a few of each kind are drawn."""

DEVICES = {"gpu": "0000:18:00", "nic": "0000:19:00.0", "pci": "0000:17:01.0", "disk": "nvme0"}
LINKS = [
    (r"(?<=<current_link_width>)16x", "1x"),
    (r"(?<=<current_link_width>)16x", "4x"),
    (r"(?<=<current_link_gen>)\d", "1"),
    (r"(?<=Link \d: )[\d.]+ GB/s", "<inactive>"),
    (r"(?<=/state:)4: ACTIVE", "1: DOWN"),
    (r"(?<=/rate:)\d+", "10"),
    (r'(?<="state": ")up', "down"),
    (r"(?<=Using )\[0\]\w+:1/RoCE ", ""),
    (r"/GDRDMA", ""),
    (r"via P2P/\w+", "via SHM/direct/direct"),
]
"""The ways in which output shows a link, each with the text of that link when narrow or down."""


class Excuse(NamedTuple):
    """Each field but `why` is a pattern. `where` is searched in `check category machine`."""

    where: str
    damage: str
    text: str
    why: str


EXCEPTIONS = [
    Excuse(
        "^inventory|^burn-in",
        "drop",
        r"^NVCRE_INVENTORY|^<[?!]|<(driver_version|attached_gpus|product_name|serial|uuid|vbios_"
        r"|gsp_|total|module_id|gpu_temp|sm_clock|average_power|max_link_|performance_state|replay_counter|remapped_row_unc)|>N/A<"
        r"|/(board_id|fw_ver|hca_type|ports/1/(phys_state|link_layer)):|Replay Errors|^GPU \d",
        "The line names a device or gives its past, and no verdict rests on it.",
    ),
    Excuse(
        "^dcgm",
        "drop",
        r'"(entity_group\w*|serial_num|version|Driver .*|metadata|category|name)" :'
        r'|^\t{5}"entity_id"|^\t{7}"status"',
        "The line names a device or a test, or sums up the lines of the GPUs.",
    ),
    Excuse(
        "^rvs",
        "drop",
        r"^\+|Action [Nn]ame|version| - \d",
        "The line is a border or a heading, or names a version or a GPU.",
    ),
    Excuse(
        "^nccl|^training",
        "drop",
        r"^#(?! +Rank| +size| Out| Avg)|NCCL INFO|^NVCRE_HOST|^using|^\[after|iteration +10/",
        "The line gives a version, a time or the warm-up, or another line says the same.",
    ),
    Excuse(
        "^nccl",
        "drop|slow|series slow",
        r"^ +(?!4294967296 )\d+ +\d+ |^# Avg",
        "Only the largest size is held to the floor, as latency decides the others.",
    ),
    Excuse("loopback ", "drop", r"^ +4294967296 ", "The other cycle measured the same."),
    Excuse(
        "^burn-in|^training",
        "slow",
        r'"gemm"|"fp8"|"memory"|iteration +[1-4]0/',
        "One late window is no fault.",
    ),
    Excuse(
        "^dcgm",
        "all slow",
        "gigaflops",
        "DCGM's figure has no data sheet. The burn-in holds the same GPUs to theirs.",
    ),
    Excuse(
        "(alltoall|loopback|8b) L40S",
        "slow|series slow|all slow",
        "",
        "These vary over threefold between healthy machines with PCIe cards. A tenth fails.",
    ),
    Excuse("^inventory|^burn-in", "link", "ACTIVE", "It may be a spare port. The rails tell."),
    Excuse(
        "^rails|H100|L40S|nvswitch",
        "link|all links",
        "RoCE",
        "The test needs no list of NICs, or has a shared device, which gives no number.",
    ),
    Excuse("GB300", "link|all links", r"^(16x|\d)$", "A Grace superchip does not need PCIe."),
    Excuse("L40S", "link|all links", "GDRDMA|P2P", "PCIe cards may lack GPUDirect and P2P."),
    Excuse("^nccl|^training", "link", "GDRDMA", "Some GPUs use GPUDirect only to receive."),
    Excuse(
        "(reduce|gather|alltoall|8b) H100|^rails",
        "link|all links",
        "P2P",
        "The speed met its floor all the same. The test of NVLink requires that path.",
    ),
]


@cache
def run_of(variant, machine):
    fleet, product = ("onprem-mi300x", None) if "rvs" in variant else MACHINES[machine]
    nodes, networks = cluster(fleet, 2, product)
    if variant == "own":
        catalog = replace(CATALOG, categories={SITE.name: SITE})
        limit = {"readGBps": "value > 6"}
        return GroupRun.of(recipe(SITE.name, catalog=catalog, thresholds=limit), nodes[:1])
    # A disk has no data sheet, so its real limit is a threshold or its peers' speed.
    limits = (
        {"diskWriteGBps": "value > 2", "diskReadGBps": "value > 4"} if variant == "disk" else {}
    )
    sizes = {"numCycles": 1, "maxBytes": "4G", "thresholds": limits}
    (category,) = planned(nodes, networks, variant, **sizes).categories
    return GroupRun.of(category.recipe, nodes[: 1 if category.recipe.launch == "pod" else 2])


def drawn(places, output, chance):
    """Returns the last place of each kind of line, and one more."""
    kinds = defaultdict(list)
    for pod, at in places:
        kinds[pod, re.sub(r"GPU-[\w-]+|[\s\d.]+", "", output[pod][at])].append((pod, at))
    return [
        place for same in kinds.values() for place in dict.fromkeys([same[-1], chance.choice(same)])
    ]


def damages(test, chance, in_full):
    """Yields each damage: its name, a text that it changes, and the new lines by their place."""
    chosen = (lambda places, *_: places) if in_full else drawn
    healthy, slow = test.output(), test.output(pace=1 / 3)
    places = [(pod, at) for pod, lines in enumerate(healthy) for at in range(len(lines))]
    for pod, at in chosen(places, healthy, chance):
        yield "drop", healthy[pod][at], {(pod, at): None}

    speeds = [(p, at) for p, at in places if undated(healthy[p][at]) != undated(slow[p][at])]
    for pod, at in chosen(speeds, healthy, chance):
        yield "slow", healthy[pod][at], {(pod, at): slow[pod][at]}
    # The lines of a series differ only in their decimals, such as one GPU's windows.
    for name, numbers in ("series slow", r"\d+\.\d+"), ("all slow", r"[\s\d.]+"):
        series = defaultdict(dict)
        for pod, at in speeds:
            series[re.sub(numbers, "", undated(healthy[pod][at]))][pod, at] = slow[pod][at]
        several = [each for each in series.values() if len(each) > 1]
        for changes in several if in_full else chance.sample(several, min(len(several), 6)):
            pod, at = max(changes)
            yield name, healthy[pod][at], changes

    for pattern, narrow in LINKS:
        shown = [(pod, at) for pod, at in places if re.search(pattern, healthy[pod][at])]
        changed = {(pod, at): re.sub(pattern, narrow, healthy[pod][at]) for pod, at in shown}
        if not shown:
            continue
        link = re.search(pattern, healthy[shown[0][0]][shown[0][1]])[0]
        for place in chosen(shown, healthy, chance):
            yield "link", link, {place: changed[place]}
        yield "all links", link, changed


def undated(line):
    return re.sub(r"\d{4}-\d\d-\d\d [\d:.]+", "", line)


@cache
def swept(variant, machine):
    """Returns the kinds of damage that were tried, and each that passed with nothing to say."""
    test = run_of(variant, machine)
    healthy, tried, passed = test.output(), [], []
    known = test.judged(healthy)
    assert known.verdict == "Passed"
    for damage, line, changes in damages(
        test, random.Random(variant + machine), machine == IN_FULL
    ):
        output = [
            [text for at, old in enumerate(lines) if (text := changes.get((pod, at), old))]
            for pod, lines in enumerate(healthy)
        ]
        result = test.judged(output)
        tried.append(damage)
        is_listed = damage == "drop" and {*(result.not_checked or ())} - {
            *(known.not_checked or ())
        }
        if result.verdict == "Passed" and not is_listed:
            passed.append((damage, line))
    return tried, passed


def excuses(where, damage, text):
    return [
        each
        for each in EXCEPTIONS
        if re.search(each.where, " ".join(where))
        and re.fullmatch(each.damage, damage)
        and re.search(each.text, text)
    ]


def test_every_check_has_a_category_to_sweep():
    assert {check for check, _ in CATEGORIES} == set(CHECKS) - {"kernel"}


@pytest.mark.parametrize(("check", "variant"), [c for c in CATEGORIES if reads_host(CHECKS[c[0]])])
def test_no_fault_that_a_host_shows_during_the_test_passes(check, variant):
    test = run_of(variant, "H100")
    event = {"kind": "event", "text": "it broke", "during": True}
    shown = [
        event | {"rule": name, "device": DEVICES.get(rule.part, "")}
        for name, rule in RULES.items()
        if rule.reason
    ]
    shown += (
        {"kind": "nic", "id": "mlx5_1:1", "rises": {name: 9}}
        for name in ("link_downed", "carrier_down_count", "symbol_error")
    )
    shown.append({"kind": "pci", "id": DEVICES["pci"], "rises": {"aer_dev_fatal": 1}})
    shown.append({"kind": "memory", "id": "DIMM_A1", "rises": {"ue_count": 1}})
    devices = [
        {"kind": "nic", "id": "mlx5_0:1", "path": [DEVICES["pci"], DEVICES["nic"]]},
        {"kind": "disk", "id": DEVICES["disk"]},
    ]
    *others, last = test.output()
    host = {"kind": "host", "id": test.job.hosts[-1].name, "load": True, "lines": 3}

    for record in shown:
        lines = [f"NVCRE_KERNEL {json.dumps(each)}" for each in (host, *devices, record)]
        result = test.judged([*others, [*last, *lines]])
        assert (result.verdict, result.fault) == ("Failed", "node"), record


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize(("check", "variant"), CATEGORIES)
def test_damaged_output_does_not_pass(check, variant, machine):
    tried, passed = swept(variant, machine)

    assert [each for each in passed if not excuses((check, variant, machine), *each)] == []
    assert "drop" in tried and ("slow" in tried or not CHECKS[check].metrics)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize(("check", "variant"), [c for c in CATEGORIES if CHECKS[c[0]].metrics])
def test_output_with_noise_passes_and_a_tenth_of_its_speed_does_not(check, variant, machine):
    test, chance = run_of(variant, machine), random.Random(variant + machine)
    for seed in range(4):
        # Each line comes from a run of its own, up to 4% slower than the machine's usual.
        runs = [test.output(seed, pace) for pace in (1, 0.98, 0.96)]
        output = [
            list(map(chance.choice, zip(*pod, strict=True))) for pod in zip(*runs, strict=True)
        ]
        result = test.judged(output if check != "rails" else runs[seed % 3])
        assert (result.verdict, result.speed_judged) == ("Passed", True), result.message

    assert test.judged(test.output(pace=0.1)).verdict == "Failed"


def test_every_exception_is_needed():
    used = {
        excuse
        for check, variant in CATEGORIES
        for machine in MACHINES
        for each in swept(variant, machine)[1]
        for excuse in excuses((check, variant, machine), *each)
    }

    assert used == set(EXCEPTIONS)
