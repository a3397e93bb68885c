"""One entry and one ticket for each cause, and what is known of one node."""

import csv
import io
import json
import tarfile

import click
import pytest

from nvcre.api import site_labels
from nvcre.api.findings import Finding
from nvcre.api.parts import Part, Reading
from nvcre.api.result import Fault, Outcome, Result
from nvcre.controller.model.nodes import Node
from nvcre.engine import entries, verdict
from nvcre.judge.reasons import REASONS
from nvcre.report import bundle, one_node, page, text, tickets
from nvcre.report.merge import Terms, merge
from tests.cli.support import (
    DCGM,
    REPOSITORY,
    all_reduce,
    gpu,
    nvcre,
    play,
    save,
    simulate,
    spec_of,
)
from tests.report.fleet import certify, machines

LABELS = {"example.com/rack": "r7", "example.com/customer": "acme"}
LEAF = dict.fromkeys(range(16, 24), "slow-nic:2")
PASSED = Result(verdict=Outcome.PASSED, reason="Passed")


@pytest.fixture(scope="module")
def quick():
    fleet = machines(24, {1: "slow-gpu:3", 4: "slow-nic:6"} | LEAF, LABELS)
    return certify(fleet, profile="quick")


def unpacked(report):
    with tarfile.open(fileobj=io.BytesIO(bundle.render([report]))) as archive:
        return {m.name.partition("/")[2]: archive.extractfile(m).read().decode() for m in archive}


def judged(results, size=2, **naming):
    """Returns a run of one test, in which each node gives its result or else passes."""
    run = simulate(spec_of(DCGM), size, **naming)
    return run.run(lambda _, nodes: results.get(nodes[0], PASSED))


def failing(*parts, reason="GPUError", **more):
    return Result(
        verdict=Outcome.FAILED, reason=reason, fault=Fault.NODE, parts=list(parts), **more
    )


def test_the_condition_and_the_report_begin_with_the_part_and_its_remedy(quick):
    report, status = quick
    lines = click.unstyle(text.render(report, "quick")).splitlines()

    assert status.summary.startswith("n-0001: GPU 3, serial ")
    assert status.summary.endswith("(and 2 more findings)")
    assert status.phase.message.startswith(status.summary.partition(" (and")[0])
    assert status.phase.message.count("Check that") == status.phase.message.count("Found by") == 3
    assert [line.split()[0] for line in lines if line[:1].isupper()][:3] == [
        "FAILED",
        "FABRIC",
        "CATEGORY",
    ]
    assert "\n".join(lines).count("To do: ") == 3


def test_housekeeping_follows_the_fault():
    run = judged({"gpu-0001": failing(message="GPU 2 is broken")})
    limit = "The limit on taints was reached."
    phase = verdict.conclusion(list(run.ledger.assessments.values()), None).noting(limit)
    report = run.report().model_copy(update={"notice": phase.notice, "message": phase.message})

    assert phase.message.startswith("gpu-0001: GPU 2 is broken.")
    for shown in phase.message, text.render(report), page.render([report]):
        assert shown.index("GPU 2 is broken") < shown.index(limit)


@pytest.mark.parametrize(
    ("variant", "fault"), [("nccl-loopback-nvswitch", "slow"), ("burn-in", "slow-gpu:0")]
)
def test_a_floors_arithmetic_is_only_under_all(variant, fault):
    every_gpu = ",".join(f"slow-gpu:{index}" for index in range(8))
    faults = {0: fault if fault == "slow" else every_gpu}
    report, status = certify(machines(3, faults), variant)

    assert "floor of" in status.phase.message
    for brief in status.phase.message, text.render(report), tickets.render(report):
        assert "ceiling" not in brief.lower()
    assert {"CEILING", "ceiling"} <= set(text.uncoloured(report).replace("(", " ").split())


def test_devices_with_one_fault_are_one_entry_and_each_machine_has_one_ticket():
    def without_ecc(name):
        gpus = (Reading(kind="gpu", index=n, serial=f"{name}-{n}") for n in range(4))
        return failing(
            *(each.failing("ECCDisabled", "ECC is off") for each in gpus), reason="ECCDisabled"
        )

    report = judged({name: without_ecc(name) for name in gpu(1, 2, 3)}, 8).report()

    assert "gpu-[0001-0003]  GPUs 0, 1, 2, 3: ECC is off" in text.render(report)
    assert text.render(report).count("ECC is off") == report.message.count("ECC is off") == 1
    assert text.uncoloured(report).count("ECC is off") == 12
    assert [each.text.count("Part: ") for each in tickets.of_report(report)] == [4, 4, 4]


def test_no_remedy_for_one_node_says_to_search_a_group():
    for name, reason in REASONS.items():
        part = Part(kind="node", node="a")
        found = Finding(nodes=["a"], result="Failed", reason=name, symptom=name, part=part)
        remedy = entries.remedy(found.model_copy(update={"remedy": reason.remedy}))
        assert remedy.endswith(".") and "diagnose" not in remedy


def test_each_cause_has_a_ticket_in_the_bundle_and_on_the_command_line(quick, tmp_path):
    report, _ = quick
    files = {name: own for name, own in unpacked(report).items() if name.startswith("tickets/")}
    of_gpu, of_nic, of_leaf = files.values()
    slow = next(each for each in report.parts if each.kind == "gpu")
    path = save(tmp_path, report)
    done = nvcre("report", path, "-o", "tickets")

    assert list(files) == [
        f"tickets/{n}.txt" for n in ("01-n-0001-gpu3", "02-n-0004-nic6", "03-n-0016-leaf2")
    ]
    for fact in (
        slow.serial,
        slow.id,
        "PCI address 0000",
        "rack=r7",
        "other GPUs 7",
        "or replace it",
    ):
        assert fact in of_gpu
    assert of_gpu.endswith("nvcre rerun quick -n default --node-names n-0001 --wait\n")
    assert "port mlx5_6:1" in of_nic and "400 Gb/s" in of_nic
    assert of_leaf.count("port mlx5_2:1") == 8
    assert (done.exit_code, done.stdout.count("Fault: ")) == (1, 3)
    assert f"nvcre rerun {path} --node-names 'n-[0016-0023]' --wait" in done.stdout
    assert "acme" not in done.stdout + path.read_text()


def test_a_ticket_has_what_the_hardware_gave():
    hot = {"slot": "7", "busId": "0:4E", "temperatureC": "91", "clockMHz": "900", "powerW": "420"}
    port = {"guid": "0x1070", "slot": "3", "busId": "0:4F", "farEnd": "leaf-9 port 14"}
    result = failing(
        Reading(kind="gpu", index=0, facts={"temperatureC": "61"}),
        Reading(kind="gpu", index=1, serial="S1", facts=hot).failing("GPUError", "is hot"),
        Reading(kind="nic", index=0, serial="MT1", facts=port).failing("LinkDown", "is down"),
        machine={"serial": "CH-42", "vendor": "Acme", "model": "X8"},
    )

    of_gpu, of_nic = tickets.of_report(judged({"gpu-0001": result}).report())

    assert "gpu-0001, serial CH-42, vendor Acme, model X8" in of_gpu.text
    assert "GPU 1, serial S1, PCI address 0:4E, slot 7\n" in of_gpu.text
    assert "temperature 91 C; the node's other GPUs 61\n" in of_gpu.text
    assert "clock 900 MHz" in of_gpu.text and "power 420 W" in of_gpu.text
    assert "NIC 0, serial MT1, GUID 0x1070, PCI address 0:4F, slot 3\n" in of_nic.text
    assert "Far end:  leaf-9 port 14" in of_nic.text


@pytest.mark.parametrize(("kind", "table"), [("disk", "disks.csv"), ("memory", "memory.csv")])
def test_a_disk_and_a_memory_module_show_in_every_form(kind, table):
    part = Reading(kind=kind, index=0, id="unit-a").failing("GPUError", "gave wrong bytes")
    report = judged({"gpu-0001": failing(part)}).report()
    files = unpacked(report)
    known = one_node.render(one_node.build("gpu-0001", [report]))

    assert [each.kind for each in report.parts] == [kind]
    for name in "report.txt", "report.html", "junit.xml", f"tickets/01-gpu-0001-{kind}0.txt":
        assert "unit-a: gave wrong bytes" in files[name]
    assert "gpu-0001,0,unit-a,,Failed" in files[table]
    assert f"{entries.noun(kind)} unit-a" in known


def test_a_machine_without_a_cluster_is_checked_again():
    report = judged({"gpu-0001": failing(message="is broken")}).report()

    local = tickets.render(report.model_copy(update={"local": True}))
    assert local.endswith("Retest:   nvcre check, on gpu-0001")


def test_only_what_needs_repair_has_a_ticket():
    assert tickets.render(play(spec_of(DCGM), 2)).startswith("No tickets")
    (lost,) = tickets.of_report(play(spec_of(DCGM), 2, {"gpu-0001": "not-ready"}))
    assert lost.text.startswith("Fault:    gpu-0001: NotReady")

    first = play(spec_of(DCGM), 4, dict.fromkeys(gpu(1, 2), "ecc"))
    second = play(spec_of(DCGM, target={"nodeNames": gpu(1)}), name="again", day=1)
    (still,) = tickets.of_report(merge([first, second], Terms()))
    assert "in the run accept\n" in still.text
    assert "nvcre rerun accept again -n gpus --node-names gpu-0002" in still.text


def test_a_results_file_of_an_earlier_release_has_tickets():
    path = REPOSITORY / "testdata/stored/format-2/parts.results.json"
    shown = nvcre("report", path, "-o", "tickets").stdout

    assert "Part:     GPU 2, serial 1657552187214" in shown
    assert "Part:     the leaf of rail 1" in shown


@pytest.mark.parametrize("stores_ports", [True, False])
def test_the_table_of_nics_has_one_row_for_each(quick, stores_ports):
    report, _ = quick
    if not stores_ports:
        nodes = [each.model_copy(update={"rail_ports": None}) for each in report.nodes]
        report = report.model_copy(update={"nodes": nodes})

    rows = list(csv.DictReader(io.StringIO(unpacked(report)["nics.csv"])))

    assert len(rows) == len({(row["node"], row["id"]) for row in rows}) == 24 * 8
    assert all(row["id"] and (row["railGbps"] or row["node"] == "n-0001") for row in rows)
    slow = {(r["id"], r["result"]) for r in rows if float(r["railGbps"] or 400) < 300}
    assert slow == {("mlx5_6:1", "Failed"), ("mlx5_2:1", "Suspect")}


def test_only_labels_of_a_place_or_an_asset_are_copied():
    copied = ["rack", "acme.io/rackPosition", "acme.io/bmc-ip", "location.acme.io/grid"]
    copied += ["topology.kubernetes.io/zone", "acme.io/asset-tag", "ticket.acme.io/contract"]
    private = ["acme.io/bmc-password", "acme.io/rack-tenant", "rackspace.com/plan", "pool"]
    private += ["acme.io/tracking", "feature.node.kubernetes.io/pci-slot", "acme.io/growth"]

    assert site_labels.of(dict.fromkeys(copied + private, "x")).keys() == set(copied)


def test_a_serial_is_followed_through_passes_and_moves(tmp_path):
    def run(day, first, second, bad=None):
        def result(serial):
            part = Reading(kind="gpu", index=0, id=f"GPU-{serial}", serial=serial)
            if serial == bad:
                return failing(part.failing("GPUError", "has ECC errors"))
            return PASSED.model_copy(update={"parts": [part]})

        results = {"gpu-0000": result(first), "gpu-0001": result(second)}
        return save(tmp_path, judged(results, name=f"day{day}", day=day).report())

    files = [run(0, "A", "B", "A"), run(1, "A", "B"), run(2, "C", "A", "A")]
    old_home, new_home = (nvcre("node", name, *files, "-o", "json") for name in gpu(0, 1))
    known, shown = json.loads(old_home.stdout), nvcre("node", "gpu-0001", *files).stdout

    assert (old_home.exit_code, new_home.exit_code, known["findings"]) == (0, 1, [])
    assert [each["serial"] for each in known["parts"]] == ["C"]
    assert [each["run"] for each in known["passes"]] == ["day2"]
    story = next(each for each in known["serials"] if each["serial"] == "A")
    assert (story["fitted"], story["failures"]) == (False, 2)
    assert [(each["node"], each["result"]) for each in story["sightings"]] == [
        ("gpu-0000", "Failed"),
        ("gpu-0000", "Passed"),
        ("gpu-0001", "Failed"),
    ]
    assert "OPEN      GPU 0, serial A: has ECC errors" in shown
    assert "GPU A is in this node, and has failed 2 of 3 runs" in shown
    assert f"nvcre rerun {files[2]} --node-names gpu-0001 --wait" in shown
    unknown = nvcre("node", "gpu-1", *files)
    assert (unknown.exit_code, "Did you mean gpu-0001?" in unknown.stderr) == (2, True)


def test_a_node_behind_a_switch_is_told_of_the_switch(quick):
    known = one_node.build("n-0017", [quick[0]])

    assert known.result == "Suspect"
    assert [(each.parts[0].kind, each.parts[0].index) for each in known.findings] == [("leaf", 2)]
    assert {each.category for each in known.passes} >= {"compute/burn-in"}


def test_a_run_that_could_not_test_a_node_leaves_its_pass_but_a_new_machine_has_none():
    passed = judged({}).report()
    evicted = Result(verdict=Outcome.NO_RESULT, reason="Evicted", message="was evicted")
    run = simulate(spec_of(all_reduce()), 2, name="later", day=1)
    later = run.run(lambda *_: evicted).report()
    other = Node("gpu-0001", "uid", {}, {}, provider_id="another")

    assert one_node.build("gpu-0001", [later]).result == "Untested"
    assert one_node.build("gpu-0001", [passed, later]).result == "Passed"
    replaced = one_node.build("gpu-0001", [passed], other)
    assert (replaced.result, replaced.passes) == ("Untested", [])
    assert [each.reason for each in replaced.findings] == ["NodeReplaced"]
