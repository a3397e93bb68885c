"""What a release stored must open in every later one. Never edit testdata/stored; add to it."""

import asyncio
import base64
import gzip
import json
from datetime import datetime
from pathlib import Path

import click
import pytest

from nvcre.api.certification import CertificationSpec
from nvcre.api.status import CertificationStatus
from nvcre.cli import runs
from nvcre.cli.report import saved
from nvcre.controller.isolation import evidence, outliers, trials
from nvcre.controller.ledger import LedgerStore, read_node_results
from nvcre.controller.model.records import Owner
from nvcre.controller.report import retest
from nvcre.controller.report.build import build
from nvcre.controller.report.merge import merge
from nvcre.controller.results import blame
from nvcre.controller.rounds.batches import Builder
from tests.cli.support import DCGM, all_reduce, gpu, hardware, nvcre, simulate, spec_of, uplink
from tests.simulation import Objects, Simulation

STORED = Path(__file__).parents[2] / "testdata" / "stored"
FORMAT_1 = STORED / "format-1"
RESULTS = sorted(FORMAT_1.glob("*.results.json"))
RUNS = sorted(path.name.partition(".")[0] for path in RESULTS if path.name != "merged.results.json")


def opened(path):
    certification, *config_maps = json.loads(path.read_text())["items"]
    objects = Objects(config_maps)
    return certification, asyncio.run(LedgerStore(objects, Owner.of(certification)).load()), objects


def results(name):
    (report,) = saved.read((FORMAT_1 / f"{name}.results.json").read_bytes(), name)
    return report


def states(report):
    return "".join(node.result[0] for node in report.nodes)


def change_the_rules(monkeypatch):
    for module, name in (evidence, "WITNESSES"), (trials, "BLANKS"), (outliers, "PEERS"):
        monkeypatch.setattr(module, name, getattr(module, name) + 5)
    monkeypatch.setattr(outliers, "FAR", 90)


@pytest.mark.parametrize(
    "path", [STORED / "format-1.json", *(FORMAT_1 / f"{n}.objects.json" for n in RUNS)], ids=str
)
def test_a_stored_run_opens_whole(path):
    certification, ledger, objects = opened(path)
    owner = Owner.of(certification)

    spec = CertificationSpec.model_validate(certification["spec"])
    status = CertificationStatus.model_validate(certification["status"])
    nodes = asyncio.run(read_node_results(objects, owner.namespace, status.node_results_ref.name))

    assert (spec.wire(), status.wire()) == (certification["spec"], certification["status"])
    assert (blame.tally(nodes), nodes) == (status.nodes, ledger.results)
    for batch in ledger.batches.values():
        builder = Builder(owner, batch.category, ledger.plan.categories[batch.category])
        assert builder.objects(batch)[-1]["metadata"]["name"] == batch.workflow


@pytest.mark.parametrize("changed", [False, True])
@pytest.mark.parametrize("name", RUNS)
def test_a_ledger_gives_the_report_that_it_gave(name, changed, monkeypatch):
    certification, ledger, objects = opened(FORMAT_1 / f"{name}.objects.json")
    then = json.loads((FORMAT_1 / f"{name}.results.json").read_text())
    if changed:
        change_the_rules(monkeypatch)

    now = build(certification, ledger, objects.logs(), datetime.fromisoformat(then["reportTime"]))

    assert now.wire() == then


@pytest.mark.parametrize("path", RESULTS, ids=lambda path: path.name)
def test_a_results_file_gives_the_report_that_it_gave(path):
    text = path.with_name(path.name.replace("results.json", "txt")).read_text()

    assert nvcre("report", "-", "--all", input=path.read_text()).stdout == text
    assert json.loads(nvcre("report", path, "-o", "json").stdout) == json.loads(path.read_text())


def test_stored_runs_merge_as_they_did():
    now, then = merge([results("isolation"), results("repaired")]), results("merged")

    assert (now.verdict, now.counts, states(now)) == (then.verdict, then.counts, states(then))


@pytest.mark.parametrize(
    ("name", "verdict", "expected"),
    [
        ("between-repeats", "Incomplete", "UU"),
        ("intermittent", "Failed", "PPSSPPPP"),
        ("alone", "Incomplete", "U"),
        ("node-lost", "Incomplete", "PPUS"),
    ],
)
def test_a_stored_false_pass_is_neither_signed_off_nor_left_out_of_a_rerun(name, verdict, expected):
    merged = merge([results(name)])

    assert (merged.verdict, states(merged)) == (verdict, expected)
    assert retest.uncleared(results(name)) == [n.name for n in merged.nodes if n.result != "Passed"]


def test_a_run_that_is_under_way_ends_by_the_rules_that_it_began_with(monkeypatch):
    certification, ledger, objects = opened(FORMAT_1 / "under-way.objects.json")
    certification["metadata"].pop("finalizers")
    change_the_rules(monkeypatch)
    judge = hardware(ledger, {"gpu-0017": "slow"} | uplink(2))

    report = Simulation(certification, ledger, objects).run(judge).report()

    then = results("isolation")
    assert (report.verdict, states(report)) == (then.verdict, states(then))
    assert [fault.nodes for fault in report.fabric_faults] == [gpu(32, 33, 34, 35)]


def test_a_finished_run_is_never_judged_again(monkeypatch):
    run = simulate(spec_of(all_reduce(testScale="diagnose"), DCGM), 8)
    before = run.run(hardware(run.ledger, {"gpu-0003": "slow"})).report()
    monkeypatch.delattr(blame, "judge")

    assert (run.report(), before.failed_nodes) == (before, gpu(3))


def test_a_new_run_follows_changed_rules(monkeypatch):
    monkeypatch.setattr(evidence, "WITNESSES", 3)
    run = simulate(spec_of(all_reduce(testScale="diagnose")), 8)

    report = run.run(hardware(run.ledger, {"gpu-0003": "slow"})).report()

    assert report.failed_node_details[0].message.endswith("with 3 good partners")


def rewrite_plan(objects, change):
    (data,) = (c["binaryData"] for name, c in objects.by_name.items() if name.endswith("-plan"))
    plan = json.loads(gzip.decompress(base64.b64decode(data["plan.json.gz"])))
    change(plan)
    data["plan.json.gz"] = base64.b64encode(gzip.compress(json.dumps(plan).encode())).decode()


def test_a_later_releases_run_can_be_read():
    run = simulate(spec_of(DCGM), 2)
    before = run.run(hardware(run.ledger, {"gpu-0001": "ecc"})).report()

    def later(plan):
        category, mounts = plan["categories"][0], {"/a": {"hostPath": "/a", "kind": "Socket"}}
        sidecars = {"a": {"image": category["recipe"]["image"], "command": [], "ports": [1]}}
        category["recipe"] |= {"mounts": mounts, "sidecars": sidecars, "launch": "ring"}
        category["recipe"]["expectation"]["tool"] = "inventory"
        category["scale"] = "rails"

    rewrite_plan(run.objects, later)
    run.certification["spec"] |= {"later": 1, "target": {"later": 2}}

    (report,) = saved.read(saved.render([run.report()]).encode(), "later.json")
    assert report.nodes == before.nodes


def test_records_that_cannot_be_read_say_to_upgrade():
    certification, _, objects = opened(FORMAT_1 / "alone.objects.json")
    rewrite_plan(objects, lambda plan: plan.update(format=99))

    with pytest.raises(click.ClickException, match=r"at Plan\.format; .* upgrade nvcre"):
        asyncio.run(runs.read_report(objects, certification))
