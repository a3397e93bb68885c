"""Every form of the report, from saved files and with no cluster."""

import csv
import io
import json
import tarfile
from datetime import UTC, datetime
from html.parser import HTMLParser
from xml.etree import ElementTree

import jsonschema
import pytest

from nvcre.api.conditions import ConditionType, Reason
from nvcre.api.manifest import read_certification
from nvcre.api.report import Report
from nvcre.api.status import CertificationStatus
from nvcre.controller.admission.preflight import Preflight
from nvcre.engine import verdict
from nvcre.report import saved, text
from nvcre.report.build import of_certification
from tests.cli.support import (
    DCGM,
    ECC,
    REPOSITORY,
    START,
    all_reduce,
    certification,
    floor,
    gpu,
    nvcre,
    play,
    save,
    spec_of,
)

REPORTS = REPOSITORY / "testdata" / "reports"
PAIRS = spec_of(DCGM, all_reduce(nodesPerJob=2, thresholds=floor(340)))
HOSTILE = '<script>alert(1)</script> & "]]>" \x1b[2J\x00\u202e =cmd $(id)'


def stopped(stop, checks=()):
    status = verdict.with_phase(CertificationStatus(), verdict.stopped(stop), checks, 1, START)
    return of_certification(certification("early", PAIRS, status), None, {}, START)


def refused():
    preflight = Preflight()
    preflight.refuse(ConditionType.GPUS_READY, Reason.TOO_FEW_NODES, "Uncordon gpu-1.")
    preflight.refuse(ConditionType.DCGM_READY, Reason.DCGM_UNAVAILABLE, "Enable the host engine.")
    return stopped(preflight.refusal(START), preflight.conditions(START))


def unpacked(path):
    with tarfile.open(path) as archive:
        return {member.name: archive.extractfile(member).read().decode() for member in archive}


@pytest.mark.parametrize("form", ["json", "txt", "xml"])
def test_the_forms_are_as_recorded(small, form, tmp_path, file_regression, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = {"json": ["-o", "json"], "txt": [], "xml": ["--junit-file", "-"]}[form]
    shown = nvcre("report", save(tmp_path, small).name, *flags).stdout
    file_regression.check(shown, fullpath=REPORTS / f"failed.{form}", encoding="utf-8")


def test_the_json_has_the_keys_that_scripts_read(small):
    report = json.loads(saved.render([small]))
    assert (report["verdict"], report["result"], report["totalNodes"]) == ("Failed", "FAILED", 7)
    assert (report["failedNodes"], report["excludedNodes"]) == (gpu(1, 4), gpu(7))
    assert report["failedNodeDetails"][0] == {
        "name": "gpu-0001",
        "reason": "WorkloadFailed",
        "message": ECC,
    }
    results = [node["result"] for node in report["nodes"]]
    assert results == ["Passed", "Failed", *["Passed"] * 2, "Failed", *["Passed"] * 2, "Untested"]
    dcgm, nccl = report["categories"]
    assert ECC in dcgm["failedGroups"][0]["failureLog"]["tail"]
    assert nccl["diagnose"]["confirmedFaulty"] == gpu(4)
    assert nccl["bandwidth"][0]["size"] == "16 GB"
    assert nccl["rounds"] > 1
    assert nccl["metrics"]["busBandwidthGBps"] == pytest.approx(380, rel=0.03)


def test_the_published_schema_is_the_models(file_regression):
    one, reference = Report.model_json_schema(), {"$ref": "#/$defs/Report"}
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "nvcre report",
        "oneOf": [reference, {"type": "array", "items": reference}],
        "$defs": one["$defs"],
    }
    page = json.dumps(schema, indent=2) + "\n"
    file_regression.check(page, fullpath=REPOSITORY / "docs" / "report.schema.json")


def test_reports_fit_the_published_schema(small):
    schema = json.loads((REPOSITORY / "docs" / "report.schema.json").read_text())
    for reports in ([small], [refused(), play(PAIRS, stop=1)]):
        jsonschema.validate(json.loads(saved.render(reports)), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(small.wire() | {"verdict": "Fine"}, schema)


def test_a_report_fits_a_screen_and_leads_with_the_answer(large, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setenv("NO_COLOR", "1")
    lines = text.render(large, "accept").splitlines()
    assert lines[0].startswith("accept  FAILED  2048 GB300 nodes, RoCE")
    assert lines[1] == "2014 passed | 16 failed | 16 suspect | 2 untested"
    assert len(lines) - len(large.categories) <= 22
    assert all(words in large.message for words in (ECC, "too slow", "block-18", "NotReady"))
    assert max(map(len, lines)) <= 100
    assert any("FABRIC" in line and "block-18 (gpu-[0288-0303])" in line for line in lines)
    everything = text.render(large, everything=True)
    assert all(name[4:] in everything for name in large.failed_nodes)


@pytest.mark.parametrize(
    ("make", "status", "message"),
    [
        (lambda: play(PAIRS), 0, "8 passed"),
        (lambda: play(PAIRS, 8, {"gpu-0002": "ecc"}), 1, ECC),
        (lambda: play(PAIRS, 8, {"gpu-0002": "slow"}), 1, "SUSPECT   gpu-[0002-0003]"),
        (lambda: play(PAIRS, 8, {"gpu-0002": "not-ready"}), 3, "gpu-0002  NotReady since"),
        (lambda: play(PAIRS, 1), 3, "ran alone"),
        (lambda: play(PAIRS, stop=1), 3, "RUNNING"),
        (lambda: stopped(verdict.CANCELLED), 3, "The run was cancelled"),
        (refused, 4, "GPUsReady: Uncordon gpu-1.\n          DCGMReady: Enable the host engine."),
    ],
)
def test_the_exit_status_and_junit_follow_the_verdict(make, status, message, tmp_path):
    done = nvcre("report", save(tmp_path, make()), "--junit-file", tmp_path / "junit.xml")
    assert (done.exit_code, message in done.stdout) == (status, True), done.stdout
    root = ElementTree.parse(tmp_path / "junit.xml").getroot()
    red = root.findall(".//failure") + root.findall(".//error")
    assert bool(red) == bool(status)
    assert int(root.get("failures")) + int(root.get("errors")) == len(red)
    assert all(element.get("message") for element in red)


def test_several_reports_exit_by_the_strongest_verdict(small, tmp_path):
    good, early = save(tmp_path, play(PAIRS, name="good")), save(tmp_path, refused())
    done = nvcre("report", good, early, save(tmp_path, small), "-o", "json")
    assert [each["name"] for each in json.loads(done.stdout)] == ["good", "early", "accept"]
    assert (done.exit_code, nvcre("report", good, early).exit_code) == (1, 4)
    assert nvcre("report", "-", "-o", "json", input=done.stdout).stdout == done.stdout


def test_lost_records_are_reported_and_not_shown_as_untested_nodes():
    status = {"verdict": "Passed", "categoryStatuses": [DCGM], "nodes": {"total": 2, "passed": 2}}
    stored = certification("old", PAIRS, CertificationStatus.model_validate(status))
    report = of_certification(stored, None, {}, datetime.now(UTC))
    assert (report.nodes, report.counts.passed) == ([], 2)
    assert "ConfigMaps are missing" in text.uncoloured(report)


def test_colour_is_for_terminals_that_want_it(small, tmp_path):
    path = save(tmp_path, small)
    assert "\x1b[31m" in nvcre("report", path, color=True).stdout
    assert "\x1b" not in nvcre("report", path, color=True, env={"NO_COLOR": "1"}).stdout
    assert "\x1b" not in nvcre("report", path).stdout


def test_log_text_and_names_stay_text(tmp_path):
    report = play(PAIRS, 8, {"gpu-0002": "ecc"}, ecc=HOSTILE)
    path = save(tmp_path, report)
    path.write_text(path.read_text().replace("gpu-0002", "../<b>\\u001b"))
    html, xml, tgz = (tmp_path / name for name in ("r.html", "r.xml", "r.tgz"))
    flags = ["--html", html, "--junit-file", xml, "--bundle", tgz]
    shown = nvcre("report", path, *flags, color=True, env={"NO_COLOR": "1"}).stdout

    spelt = '<script>alert(1)</script> & "]]>" \\x1b[2J\\x00\\u202e =cmd $(id)'
    assert spelt in shown
    assert all(character.isprintable() or character == "\n" for character in shown)
    assert spelt in ElementTree.parse(xml).find(".//failure").get("message")
    tags, words, parser = set(), [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.add(tag)
    parser.handle_data = words.append
    parser.feed(html.read_text())
    assert "script" not in tags
    assert {spelt, "../<b>\\x1b"} <= set(words)
    assert not [name for name in unpacked(tgz) if ".." in name or not name.startswith("accept/")]


def test_the_bundle_has_what_a_vendor_needs(small, tmp_path):
    nvcre("report", save(tmp_path, small), "--bundle", tmp_path / "evidence.tgz")
    files = {k.removeprefix("accept/"): v for k, v in unpacked(tmp_path / "evidence.tgz").items()}
    assert saved.read(files["report.json"].encode(), "")[0] == small
    assert {"report.txt", "report.html", "junit.xml"} < files.keys()
    assert read_certification(files["manifest.yaml"].encode(), "").metadata.name == "accept"
    assert "@sha256:abab" in files["versions.txt"]
    assert "2.29.2" in files["versions.txt"]
    rows = list(csv.DictReader(io.StringIO(files["nodes.csv"])))
    assert (len(rows), rows[1]["result"], rows[1]["driver"]) == (8, "Failed", "580.95.05")

    log = files["failures/gpu-0001.dcgm-level4.log"]
    for fact in (ECC, "ocid1.instance.gpu-0001", "2026-03-02T08:00:00Z", "dcgmi diag --host"):
        assert fact in log
    slow = "failures/gpu-0004.nccl-all-reduce"
    assert f"nvcre run {slow}.yaml --wait" in files[f"{slow}.log"]
    spec = read_certification(files[f"{slow}.yaml"].encode(), "").spec
    assert play(spec.wire(), faults={"gpu-0004": "slow"}).failed_nodes == gpu(4)
    assert play(spec.wire()).verdict == "Passed"


def test_a_baseline_shows_what_got_slower_and_what_differs(tmp_path):
    spec = spec_of(all_reduce(nodesPerJob=2))
    old = save(tmp_path, play(spec, 16, name="old"))

    def against(report):
        path = save(tmp_path, report)
        found = json.loads(nvcre("report", path, "--baseline", old, "-o", "json").stdout)
        slower = [(c["nodes"], round(c["percent"])) for c in found["baseline"]["slower"]]
        return slower, nvcre("report", path, "--baseline", old).stdout

    slower, shown = against(play(spec, 16))
    assert (slower, "nothing is 5% slower" in shown, "WARNING" in shown) == ([], True, False)
    assert against(play(spec, 16, {"gpu-0004": "slow"}))[0] == [(gpu(4, 5), 45)]
    slower, shown = against(play(spec | {"maxBytes": "1K"}, 16, pace=0.9))
    assert slower == [([], 10)]
    assert "WARNING   maxBytes was 17179869184 and is 1024" in shown


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_that_windows_saved_is_read(small, encoding, tmp_path):
    path = tmp_path / "saved.JSON"
    path.write_bytes(saved.render([small]).replace("\n", "\r\n").encode(encoding))
    assert nvcre("report", path, "-o", "json").stdout == saved.render([small])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda whole: whole[:500], "is not JSON"),
        (lambda whole: "[" * 100_000, "is not JSON"),
        (lambda whole: "[]", "has no schemaVersion"),
        (lambda whole: '{"name": "from-go", "result": "PASSED"}', "has no schemaVersion"),
        (lambda whole: whole.replace('"schemaVersion": 1', '"schemaVersion": 2'), "Upgrade nvcre"),
        (lambda whole: whole.replace('"floor": 340.0', '"floor": NaN'), "it holds NaN"),
        (lambda whole: whole.replace('"Untested"', '"Fine"'), "result: should be"),
        (lambda whole: whole.replace('"spec"', '"spek"'), "its manifest does not match"),
    ],
)
def test_a_file_that_is_no_report_is_refused(small, change, message):
    done = nvcre("report", "-", input=change(saved.render([small])))
    assert (done.exit_code, message in done.stderr, done.stdout) == (2, True, ""), done.stderr


def test_files_that_cannot_be_written_are_named(small, tmp_path):
    path, xml = save(tmp_path, small), tmp_path / "junit.xml"
    same = nvcre("report", path, "--html", xml, "--junit-file", tmp_path / "." / "junit.xml")
    assert (same.exit_code, "Give each its own file" in same.stderr) == (2, True)
    assert "not a folder" in nvcre("report", path, "--html", tmp_path / "no" / "r.html").stderr
    full = nvcre("report", path, "--results-file", "/dev/full", "--junit-file", xml)
    assert (full.exit_code, "No space left" in full.stderr, xml.exists()) == (2, True, True)
