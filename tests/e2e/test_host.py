"""A host that cannot run kind is told what it lacks. These tests start no cluster."""

import pytest

from sandbox import real
from sandbox.errors import SandboxError


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("", r"(?s)cannot run kind.*Start Docker.*apt-get install podman .*mmdebstrap"),
        ("docker", "`docker info` fails"),
        ("lxc", "NVCRE_KIND is 'lxc'. Set it to docker, podman or local"),
    ],
)
def test_a_host_without_an_engine_is_told_so(tmp_path, monkeypatch, setting, message):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("NVCRE_KIND", setting)

    with pytest.raises(SandboxError, match=message):
        real.up(tmp_path, "oci-gb300")

    assert list(tmp_path.iterdir()) == []
