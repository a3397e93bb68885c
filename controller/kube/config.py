"""Finds the cluster and the credentials, as kubectl does."""

import asyncio
import os
from pathlib import Path

from kubernetes_asyncio import config
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config.kube_config import KubeConfigLoader

from nvcre.api.errors import NoCluster

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_PLUGIN_SECONDS = 60
_REREAD_SECONDS = 60


async def load(kubeconfig: str | None, context: str | None) -> tuple[Configuration, str]:
    """The client's configuration and the default namespace."""
    configuration = Configuration()
    paths = str(kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
    try:
        if _has_file(paths):
            loader = await _load_file(paths, context, configuration)
            _keep_fresh(paths, context, configuration)
            return configuration, (loader.current_context or {})["context"].get(
                "namespace", "default"
            )
        if not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(configuration)
            return configuration, _pod_namespace()
    except config.ConfigException as error:
        raise NoCluster(f"the pod's service account cannot be used: {error}") from None
    raise NoCluster(f"no kubeconfig at {paths}; give --kubeconfig or set KUBECONFIG")


def _has_file(paths: str) -> bool:
    return any(Path(path).expanduser().is_file() for path in paths.split(os.pathsep))


def _pod_namespace() -> str:
    return _POD_NAMESPACE.read_text().strip()


async def _load_file(paths: str, context: str | None, into: Configuration) -> KubeConfigLoader:
    try:
        async with asyncio.timeout(_PLUGIN_SECONDS):
            return await config.load_kube_config(paths, context, into, persist_config=False)
    except Exception as error:  # The loader has no error type of its own for a malformed file.
        cause = " ".join(str(error).split()) or "its credential plugin did not answer"
        raise NoCluster(f"the kubeconfig {paths} cannot be used: {cause}") from None


def _keep_fresh(paths: str, context: str | None, configuration: Configuration) -> None:
    """Load the token again as it ages. The library would run an exec plugin only once."""
    lock = asyncio.Lock()
    clock = asyncio.get_running_loop().time
    loaded = clock()

    async def refresh(_: Configuration) -> None:
        nonlocal loaded
        async with lock:
            rejected = not configuration.api_key.get("BearerToken")
            if rejected or clock() - loaded > _REREAD_SECONDS:
                await _load_file(paths, context, configuration)
                loaded = clock()

    configuration.refresh_api_key_hook = refresh
