"""Two runs of the profile `quick`: refused without an RDMA network, then naming a GPU and a NIC."""

import os
import shlex
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import click

from nvcre.api.report import EXIT_CODES
from nvcre.api.status import Verdict
from sandbox import tools
from sandbox.cluster import Cluster
from sandbox.errors import SandboxError
from sandbox.names import FAULT, GPU_PRODUCT
from sandbox.processes import REPOSITORY

_NODES, _NAME = 6, "quick"
_FAULTS = {"gpu-0001": "slow-gpu:2", "gpu-0004": "slow-nic:3"}


def run() -> None:
    tools.setup()
    _heading("nvcre on a simulated GPU cluster")
    _say(
        "Kubernetes, Argo Workflows, nvcre and its judge are real, and run on this machine."
        " THE GPUS ARE SIMULATED: no container runs, and the output of every test is made up."
    )
    _say(f"Starting a cluster with {_NODES} OCI GB300 nodes ...")
    with tempfile.TemporaryDirectory(prefix="nvcre-") as folder, Cluster(Path(folder)) as cluster:
        cluster.enable_namespace("default")
        cluster.add_nodes("oci-gb300", _NODES)
        cluster.start_controller()
        _kubectl(cluster, f"get nodes --label-columns {GPU_PRODUCT}")
        _refusal(cluster)
        _verdict(cluster)
    _heading("Done")
    _say(
        "The cluster is gone. The speeds above came from the simulator, not from GPUs. To keep a"
        " cluster and break its nodes, see docs/sandbox.md and run:"
    )
    click.echo("    .venv/bin/python -m sandbox up")


def _refusal(cluster: Cluster) -> None:
    _heading("Run 1: the cluster has no RDMA network")
    _say(
        "The profile quick tests every GPU, NVLink and rail. On OCI, NCCL needs a"
        " NetworkAttachmentDefinition (NAD), and nobody has made one."
    )
    _nvcre(cluster, f"run --profile quick --name {_NAME} --wait", Verdict.REFUSED)
    _say("It started nothing, so no GPU time was spent:")
    _kubectl(cluster, "get workflows,pods")


def _verdict(cluster: Cluster) -> None:
    _heading("Run 2: with the NAD, one slow GPU and one slow NIC")
    network = cluster.add_network("oci-gb300")
    assert network is not None
    _say(f"The demo has made the NAD {network['metadata']['name']}. nvcre finds it by itself.")
    _kubectl(cluster, f"delete certification {_NAME}")
    for node, fault in _FAULTS.items():
        _kubectl(cluster, f"annotate node {node} {FAULT}={fault}")
    _nvcre(cluster, f"run --profile quick --name {_NAME} --wait", Verdict.FAILED)


def _nvcre(cluster: Cluster, arguments: str, expected: Verdict) -> None:
    click.secho(f"$ nvcre {arguments}", fg="cyan")
    command = [sys.executable, "-m", "nvcre", *shlex.split(arguments)]
    variables = os.environ | {"KUBECONFIG": str(cluster.kubeconfig)}
    code = subprocess.run(command, cwd=REPOSITORY, env=variables).returncode
    if code != EXIT_CODES[expected]:
        raise SandboxError(f"The demo expected {expected}, and nvcre ended with code {code}.")
    click.echo()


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
