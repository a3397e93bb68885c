"""`up` and `down` as a user runs them, beside the tests' own cluster."""

import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from sandbox import background, fleets, tools
from sandbox.processes import REPOSITORY, wait_for
from tests.sandbox.test_processes import alive


def sandbox(*arguments):
    command = [sys.executable, "-m", "sandbox", *map(str, arguments)]
    return subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)


def children(pid):
    found = []
    for status in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            found += [int(status.parent.name)] * (f"PPid:\t{pid}\n" in status.read_text())
    return found


def listening(pid):
    """The hexadecimal addresses and the ports on which a process listens."""
    sockets = {descriptor.resolve().name for descriptor in Path(f"/proc/{pid}/fd").iterdir()}
    tables = Path("/proc/net").glob("tcp*")
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    local = [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]
    return {(address[:-5], int(address[-4:], 16)) for address in local}


def test_a_second_cluster_passes_the_example_on_loopback_and_leaves_nothing(cluster, tmp_path):
    state = tmp_path / "a state folder"
    kubectl = [tools.kubectl(), "--kubeconfig", state / "kubeconfig", "--cache-dir", tmp_path]

    def verdict():
        listed = subprocess.check_output([*kubectl, "get", "certification/acceptance", "-ojson"])
        return json.loads(listed).get("status", {}).get("verdict")

    try:
        up = sandbox("up", "--fleet", "onprem-h100", "--nodes", 2, "--state", state)
        assert up.returncode == 0, up.stderr
        assert f"export KUBECONFIG='{state}/kubeconfig'" in up.stdout
        assert "already up" in sandbox("up", "--state", state).stderr
        subprocess.run([*kubectl, "apply", "-f", fleets.EXAMPLE], check=True)
        assert wait_for("a verdict", verdict) == "Passed"
        assert cluster.api.get("Certification", "acceptance", "default") is None

        started = children(background.holder(state))
        ports = {port for pid in started for port in listening(pid)}
        assert len(ports) >= 4
        assert {port for address, port in ports if address != "0100007F"} <= {6060}
    finally:
        down = sandbox("down", "--state", state)

    assert down.returncode == 0, down.stderr
    assert not any(map(alive, started))
    assert "No cluster is up" in sandbox("down", "--state", state).stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--fleet", "oci"], "oci-gb300"),
        (["--nodes", 2049], "2048"),
        (["--real", "--nodes", 3], "fixed size"),
    ],
)
def test_up_refuses_what_it_cannot_do(arguments, complaint, tmp_path):
    refused = sandbox("up", *arguments, "--state", tmp_path / "state")

    assert refused.returncode == 2
    assert complaint in refused.stderr
    assert not (tmp_path / "state").exists()
