"""Runs the CLI, and plays whole runs through the planner with made-up results and no cluster."""

import asyncio
import zlib
from datetime import UTC, datetime, timedelta
from pathlib import Path

from click.testing import CliRunner

from nvcre.api import names
from nvcre.api.certification import CertificationSpec
from nvcre.api.result import Fault, Outcome, Result
from nvcre.api.status import CertificationStatus
from nvcre.catalog.load import load_catalog
from nvcre.catalog.recipe import Installation
from nvcre.cli.main import main
from nvcre.cli.report import saved
from nvcre.cli.report.build import build
from nvcre.controller.plan import blame, planner, rounds, verdict
from nvcre.controller.plan.category import Request
from nvcre.controller.plan.nodes import Node
from nvcre.controller.plan.objects import Builder
from nvcre.controller.plan.records import Absence, Ledger, Owner
from nvcre.controller.plan.targets import Fleet

REPOSITORY = Path(__file__).parents[2]
CATALOG = load_catalog()
BLOCK = "oci.oraclecloud.com/rdma.local_block_id"
START = datetime(2026, 3, 2, 8, tzinfo=UTC)
DCGM = {"domain": "diagnostics", "variant": "dcgm-level4"}
ECC = "GPU 2: uncorrectable ECC errors"


def nvcre(*arguments, **how):
    """An exception other than an exit fails the test."""
    how["env"] = {"COLUMNS": "100", "NO_COLOR": None, "TERM": "xterm"} | how.get("env", {})
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **how)


def all_reduce(**options):
    return {"domain": "communication", "variant": "nccl-all-reduce", "options": options}


def floor(value):
    return {"busBandwidthGBps": f"value >= {value}"}


def spec_of(*categories, **more):
    return {"target": {}, "categories": list(categories), **more}


def acceptance():
    spec = CATALOG.profiles["acceptance"].wire()["spec"] | {"target": {}}
    spec["categories"][3]["options"]["thresholds"] = floor(340)
    return spec


def gpu(*numbers):
    return [f"gpu-{number:04}" for number in numbers]


def uplink(block):
    return dict.fromkeys(gpu(*range(16 * block, 16 * block + 16)), "uplink")


def play(spec, size=8, faults=None, *, name="accept", day=0, pace=1.0, ecc=ECC, stop=None):
    """The report of a run on OCI nodes, 16 to a switch.

    `faults` maps a node to ecc, slow, uplink, crash, not-ready or replaced, or to
    crash-once or slow-once.
    `stop` is the number of categories after which the report is taken, with no verdict.
    """
    faults, now = dict(faults or {}), START + timedelta(days=day)
    parsed, owner = CertificationSpec.model_validate(spec), Owner(name, "gpus", f"uid-{name}")
    nodes = [_node(n, faults.get(n)) for n in parsed.target.node_names or gpu(*range(size))]
    request = Request(owner, parsed, CATALOG, Installation(judge_image="nvcre:test"))
    fleet = Fleet("oci", "gb300", "NVIDIA-GB300", nodes)
    admission = asyncio.run(planner.admit_offline(request, fleet, now))
    assert not admission.findings.refusals
    ledger, logs = Ledger(admission.plan.model_copy(update={"nvcre_version": "test"})), {}
    plan, blamed = ledger.plan, set()

    for index, category in enumerate(plan.categories[:stop]):
        earlier = Absence(reason="FailedEarlier", message="failed an earlier test")
        left = dict.fromkeys(blamed if parsed.on_node_failure == "Exclude" else (), earlier)
        while round_ := rounds.next_round(
            plan, index, ledger.rounds(index), ledger.absent(index) | left
        ):
            number, end = len(ledger.rounds(index)), now + timedelta(minutes=12)
            for batch in Builder(owner, index, category).batches(round_, number, None, left, now):
                groups = []
                for group in batch.groups:
                    result = _result(category.recipe, group.nodes, batch.probe, faults, pace, ecc)
                    change = {"result": result, "started_at": now, "ended_at": end}
                    if result.verdict == Outcome.FAILED:
                        change["log"] = f"{batch.workflow}-log-{len(groups)}"
                        logs[change["log"]] = f"starting on {group.nodes[0]}\n{result.message}\n"
                    groups.append(group.model_copy(update=change))
                images = {category.recipe.image: f"{category.recipe.image}@sha256:{'ab' * 32}"}
                change = {"groups": groups, "closed_at": end, "images": images}
                ledger.put(batch.model_copy(update=change))
            now = end
        blamed |= set(blame.assess(ledger, index).named("Failed"))

    every = [blame.assess(ledger, index) for index in range(len(plan.categories))]
    statuses = verdict.ended_categories(owner, ledger, every[:stop])
    statuses += [verdict.open_category(owner, ledger, i) for i in range(len(statuses), len(every))]
    phase = verdict.running(statuses, stop, [], True) if stop else verdict.conclusion(every, None)
    status = CertificationStatus(
        start_time=plan.admitted_at, platform="oci", gpu="gb300", category_statuses=statuses
    )
    status = verdict.with_phase(status, phase, plan.checks, 1, now)
    return build(certification(name, spec, status), ledger, logs, now)


def certification(name, spec, status):
    metadata = {"name": name, "namespace": "gpus", "creationTimestamp": START.isoformat()}
    kind = {"apiVersion": names.API_VERSION, "kind": "Certification"}
    return kind | {"metadata": metadata, "spec": spec, "status": status.wire()}


def save(folder, report):
    path = folder / f"{report.name}.json"
    path.write_text(saved.render([report]))
    return path


def _block(name):
    return int(name.rpartition("-")[2]) // 16


def _node(name, fault):
    labels = {BLOCK: f"block-{_block(name)}", "nvidia.com/gpu.clique": f"rack-{_block(name)}"}
    return Node(
        name,
        f"uid-{name}",
        labels | {"nvidia.com/cuda.driver-version.full": "580.95.05"},
        {},
        provider_id=f"ocid1.instance.{name}" + ("-new" if fault == "replaced" else ""),
        not_ready="NotReady since 2026-03-02T07:02:00Z" if fault == "not-ready" else None,
    )


def _result(recipe, nodes, probe, faults, pace, ecc):
    seen, expectation = {faults.get(name) for name in nodes}, recipe.expectation
    passed = {"verdict": Outcome.PASSED, "reason": "Passed"}
    failed = {"verdict": Outcome.FAILED, "fault": Fault.FABRIC if nodes[1:] else Fault.NODE}
    if expectation.tool == "dcgm":
        outcome = failed | {"reason": "DiagnosticFailed", "message": ecc}
        return Result(**(outcome if "ecc" in seen else passed), versions={"dcgm": "4.5.2"})
    faults.update({name: None for name in nodes if "once" in str(faults.get(name))})
    if seen & {"crash", "crash-once"}:
        return Result(**failed, reason="Crashed", message="Segmentation fault")

    crosses = len(set(map(_block, nodes))) > 1
    slow = seen & {"slow", "slow-once"} or ("uplink" in seen and crosses)
    noise = 0.98 + zlib.crc32(" ".join(nodes).encode()) % 400 / 10_000
    speed = round(380 * pace * noise * (0.55 if slow else 1), 2)
    if expectation.tool == "training":
        metrics = {"avgTFLOPsPerGPU": speed * 3, "goodputRatio": 0.9, "avgStepTimeSec": 2.85}
        return Result(**passed, metrics=metrics)
    limit = expectation.thresholds.get("busBandwidthGBps", "value >= 0").split()[-1]
    low = failed | {"reason": "ThresholdViolated", "message": f"{speed:.0f} GB/s is under {limit}"}
    return Result(
        **(low if speed < float(limit) and not probe else passed),
        metrics={"busBandwidthGBps": speed, "algBandwidthGBps": speed / 2},
        transport="IB",
        curve=[(1 << n, round(speed / (1 + 2 ** (24 - n)), 2)) for n in range(10, 35, 3)],
        versions={"nccl": "2.29.2"},
    )
