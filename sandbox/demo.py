"""Two runs of one Certification: refused without an RDMA network, and passed with one."""

import shlex
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import click

from nvcre.api.names import GPU_PRODUCT
from nvcre.api.status import CertificationStatus, Verdict
from sandbox import fleets, tools
from sandbox.cluster import Cluster
from sandbox.errors import SandboxError
from sandbox.processes import REPOSITORY

_NODES = 4
_NAME = "acceptance"


def run() -> None:
    tools.setup()
    _heading("nvcre on a simulated GPU cluster")
    _say(
        "Kubernetes, Argo Workflows, nvcre and its judge are real, and run on this machine."
        " THE GPUS ARE SIMULATED: no container runs, and the output of NCCL and DCGM is made up."
    )
    _say(f"Starting a cluster with {_NODES} OCI GB300 nodes ...")
    with tempfile.TemporaryDirectory(prefix="nvcre-") as folder, Cluster(Path(folder)) as cluster:
        cluster.enable_namespace("default")
        cluster.add_nodes("oci-gb300", _NODES)
        cluster.start_controller()
        _kubectl(cluster, f"get nodes --label-columns {GPU_PRODUCT}")
        _refusal(cluster)
        _pass(cluster)
    _heading("Done")
    _say(
        "The cluster is gone. The bandwidth above came from the simulator, not from GPUs. To keep a"
        " cluster and break its nodes, see docs/sandbox.md and run:"
    )
    click.echo("    .venv/bin/python -m sandbox up")


def _refusal(cluster: Cluster) -> None:
    _heading("Run 1: the cluster has no RDMA network")
    _say(
        "The Certification asks for an NCCL all-reduce and DCGM diagnostics. On OCI, NCCL needs a"
        " NetworkAttachmentDefinition (NAD), and nobody has made one."
    )
    status, seconds = _certify(cluster, Verdict.REFUSED)
    _say(f"Refused after {seconds:.1f} s. Its status gives the cause and the remedy:")
    assert status.phase is not None
    _say(status.phase.message, indent="    ")
    _say("It started nothing, so no GPU time was spent:")
    _kubectl(cluster, "get workflows,pods")


def _pass(cluster: Cluster) -> None:
    _heading("Run 2: the same Certification, with the NAD")
    network = cluster.add_network("oci-gb300")
    assert network is not None
    _say(f"The demo has made the NAD {network['metadata']['name']}. nvcre finds it by itself.")
    _kubectl(cluster, f"delete certification {_NAME}")
    _, seconds = _certify(cluster, Verdict.PASSED)
    _say(f"Passed after {seconds:.0f} s. This is what nvcre found:")
    click.secho(f"$ nvcre report {_NAME}", fg="cyan")
    command = [sys.executable, "-m", "nvcre", "report", _NAME, f"--kubeconfig={cluster.kubeconfig}"]
    if code := subprocess.run(command, cwd=REPOSITORY).returncode:
        raise SandboxError(f"nvcre report ended with code {code}, although the run passed.")
    click.echo()


def _certify(cluster: Cluster, expected: Verdict) -> tuple[CertificationStatus, float]:
    _kubectl(cluster, f"apply -f {fleets.EXAMPLE.relative_to(REPOSITORY)}")
    started = time.monotonic()
    shown: set[str] = set()

    def ended() -> CertificationStatus | None:
        stored = cluster.api.get("Certification", _NAME, "default") or {}
        phases = _workflow_phases(cluster)
        for line in (f"Argo Workflow {name}: {phase}" for name, phase in phases.items()):
            if line not in shown:
                shown.add(line)
                click.echo(f"  {time.monotonic() - started:4.0f} s  {line}")
        status = CertificationStatus.model_validate(stored.get("status", {}))
        # nvcre reads results from pods, and so may know the verdict before Argo does.
        argo_is_behind = status.verdict is Verdict.PASSED and "Running" in phases.values()
        return status if status.verdict and not argo_is_behind else None

    status = cluster.wait_for("a verdict", ended)
    seconds = time.monotonic() - started
    click.echo("\n" * bool(shown), nl=False)
    _kubectl(cluster, "get certifications")
    if status.verdict is not expected:
        why = status.phase.message if status.phase else ""
        raise SandboxError(f"The demo expected {expected}, and got {status.verdict}. {why}")
    return status, seconds


def _workflow_phases(cluster: Cluster) -> dict[str, str]:
    workflows = cluster.api.items("Workflow", "default")
    phases = {item["metadata"]["name"]: item.get("status", {}).get("phase") for item in workflows}
    return {name: phase for name, phase in phases.items() if phase}


def _kubectl(cluster: Cluster, arguments: str) -> None:
    click.secho(f"$ kubectl {arguments}", fg="cyan")
    done = cluster.kubectl(*shlex.split(arguments))
    if done.returncode:
        raise SandboxError(f"kubectl {arguments} failed: {done.stderr.strip()}")
    click.echo(done.stdout + done.stderr)


def _heading(text: str) -> None:
    click.secho(f"== {text} ==\n", bold=True)


def _say(text: str, indent: str = "") -> None:
    lines = textwrap.wrap(text, 96 - len(indent), break_long_words=False, break_on_hyphens=False)
    click.echo("".join(f"{indent}{line}\n" for line in lines))
