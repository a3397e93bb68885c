"""Tokens that change under a running client, against the real API server."""

import asyncio
import json
import sys
from datetime import UTC, datetime, timedelta

import pytest
from kubernetes_asyncio.config import incluster_config

from nvcre.api.errors import NoCluster, Unauthorized
from nvcre.controller.kube import config
from nvcre.controller.kube.client import connect
from sandbox.rest import manifest

REVIEW = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}


async def who(client):
    path = f"/apis/{REVIEW['apiVersion']}/selfsubjectreviews"
    answer = json.loads(await client.request("POST", path, {}, REVIEW))
    return answer["status"]["userInfo"]["username"].rpartition(":")[2]


@pytest.fixture(scope="module")
def tokens(cluster):
    def token(name):
        cluster.api.apply(manifest("v1", "ServiceAccount", name, "default"))
        kubeconfig = json.loads(cluster.kubeconfig_for("default", name).read_text())
        return kubeconfig["users"][0]["user"]["token"]

    return {name: token(name) for name in ("old", "new")}


@pytest.fixture
def later(monkeypatch):
    """Moves the clock by which tokens age."""
    now = [0]
    monkeypatch.setattr(config, "monotonic", lambda: now[0])
    return lambda seconds: now.insert(0, now[0] + seconds)


@pytest.fixture
def kubeconfig(cluster, tmp_path):
    def write(current="first", **users):
        whole = json.loads(cluster.kubeconfig.read_text())
        server = whole["clusters"][0]["name"]
        whole["users"] = [{"name": name, "user": user} for name, user in users.items()]
        whole["contexts"] = [{"name": n, "context": {"cluster": server, "user": n}} for n in users]
        (tmp_path / "config").write_text(json.dumps(whole | {"current-context": current}))
        return tmp_path / "config"

    return write


class Plugin:
    def __init__(self, folder):
        self._answer, self._runs = folder / "answer", folder / "runs"
        script = 'echo >> "$2"; cat "$1"'
        arguments = ["-c", script, "plugin", str(self._answer), str(self._runs)]
        self.version = {"apiVersion": "client.authentication.k8s.io/v1"}
        self.user = {"exec": self.version | {"command": "/bin/sh", "args": arguments}}

    def gives(self, token):
        expiry = (datetime.now(UTC) + timedelta(minutes=15)).strftime("%Y-%m-%dT%H:%M:%SZ")
        status = {"token": token, "expirationTimestamp": expiry}
        self._answer.write_text(
            json.dumps(self.version | {"kind": "ExecCredential", "status": status})
        )

    def breaks(self):
        self._answer.unlink()

    @property
    def runs(self):
        return len(self._runs.read_text())


@pytest.fixture
def plugin(tmp_path):
    return Plugin(tmp_path)


async def test_a_token_file_is_read_again(kubeconfig, tokens, later, tmp_path):
    file = tmp_path / "token"
    file.write_text(tokens["old"] + "\n")
    async with connect(kubeconfig(first={"tokenFile": "token"})) as client:
        assert await who(client) == "old"
        file.write_text(tokens["new"] + "\r\n")
        later(61)
        assert await who(client) == "new"


async def test_a_plugin_runs_again_before_its_token_expires_and_once_for_all_requests(
    kubeconfig, tokens, later, plugin
):
    plugin.gives(tokens["old"])
    async with connect(kubeconfig(first=plugin.user)) as client:
        plugin.gives(tokens["new"])
        later(10 * 60)
        assert (await who(client), plugin.runs) == ("old", 1)
        later(3 * 60)
        assert await asyncio.gather(*(who(client) for _ in range(5))) == ["new"] * 5
        assert plugin.runs == 2


async def test_a_refused_token_is_replaced_at_once(kubeconfig, tokens, plugin):
    plugin.gives("revoked")
    async with connect(kubeconfig(first=plugin.user)) as client:
        plugin.gives(tokens["new"])
        with pytest.raises(Unauthorized):
            await who(client)
        assert await who(client) == "new"


async def test_a_plugin_that_breaks_matters_only_once_the_token_is_refused(
    kubeconfig, tokens, later, plugin
):
    path = kubeconfig(first=plugin.user)
    plugin.gives(tokens["old"])
    async with connect(path) as valid:
        plugin.gives("revoked")
        async with connect(path) as revoked:
            plugin.breaks()
            later(13 * 60)
            assert await who(valid) == "old"
            with pytest.raises(Unauthorized):
                await who(revoked)
            with pytest.raises(NoCluster, match="process returned 1"):
                await who(revoked)


async def test_a_plugin_that_hangs_is_given_up(kubeconfig, plugin, monkeypatch):
    monkeypatch.setattr(config, "_PLUGIN_SECONDS", 0.2)
    slow = plugin.version | {
        "command": sys.executable,
        "args": ["-c", "import time; time.sleep(1)"],
    }

    with pytest.raises(NoCluster, match="did not answer"):
        await config.load(str(kubeconfig(first={"exec": slow})), None)
    await asyncio.sleep(2)  # The library keeps no hold of the plugin, so it has to end by itself.


async def test_switching_context_elsewhere_does_not_change_who_a_client_is(
    kubeconfig, tokens, later
):
    users = {"first": {"token": tokens["old"]}, "second": {"token": tokens["new"]}}
    async with connect(kubeconfig(**users)) as client:
        kubeconfig("second", **users)
        later(61)
        assert await who(client) == "old"


async def test_in_a_pod_the_rotated_token_is_used(cluster, tokens, tmp_path, monkeypatch):
    token, namespace = tmp_path / "token", tmp_path / "namespace"
    token.write_text(tokens["old"])
    namespace.write_text("home")
    monkeypatch.setattr(config, "_POD_NAMESPACE", namespace)
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(token))
    monkeypatch.setattr(
        incluster_config, "SERVICE_CERT_FILENAME", str(cluster.credentials.authority)
    )
    monkeypatch.setattr(incluster_config, "TOKEN_REFRESH_PERIOD", timedelta(0))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", cluster.server.rpartition(":")[2])

    async with connect() as client:
        assert (await who(client), client.namespace) == ("old", "home")
        token.write_text(tokens["new"])
        assert await who(client) == "new"
