"""Requests to the API server, as plain JSON, each with a time limit."""

import json
import random
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from time import monotonic
from typing import Any

import aiohttp
from kubernetes_asyncio.client import ApiClient
from tenacity import (
    AsyncRetrying,
    retry_if_exception_type,
    stop_after_attempt,
    wait_exception,
    wait_random_exponential,
)

from nvcre.api import kinds
from nvcre.api.base import Object
from nvcre.api.errors import ApiError, NoCluster, NotFound, Unavailable, error_for
from nvcre.api.kinds import Kind
from nvcre.controller.kube import config

PAGE = 200
_REQUEST = aiohttp.ClientTimeout(total=30, sock_connect=10)
_READ_ATTEMPTS = 3
_LONGEST_PAUSE = 10

WAIT_RETRY_AFTER = wait_exception(lambda error: getattr(error, "retry_after", 0))
"""Under load, the API server says in Retry-After when to come back."""

Query = dict[str, str | int]


class Client:
    """Reads are retried after a transient error. Writes are not, as they may have succeeded."""

    def __init__(self, api: ApiClient, namespace: str) -> None:
        self._api = api
        self.namespace = namespace
        """The namespace of the kubeconfig's context, or the pod's own."""
        self.host = str(api.configuration.host)
        self.watch_seconds = 240
        """How long a watch lasts, which bounds how long a half-open one goes unnoticed."""
        self.on_request: Callable[[str, int, float], None] | None = None
        """Called with each request's method, HTTP status (0 for no answer) and seconds."""

    async def get(self, kind: Kind, name: str, namespace: str | None = None) -> Object | None:
        try:
            return _parse(await self._read(kind.path(name, namespace), {}))
        except NotFound:
            return None

    async def serves(self, kind: Kind) -> bool:
        try:
            group = _parse(await self._read(kind.path().rpartition("/")[0], {}))
        except NotFound:
            return False
        return any(resource["name"] == kind.plural for resource in group["resources"])

    async def pages(
        self, kind: Kind, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> AsyncIterator[Object]:
        query: Query = {"limit": PAGE, "labelSelector": labels, "fieldSelector": fields}
        while True:
            page = _parse(await self._read(kind.path("", namespace), query))
            yield page
            query["continue"] = page["metadata"].get("continue", "")
            if not query["continue"]:
                return

    async def items(
        self, kind: Kind, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> AsyncIterator[Object]:
        """Lists objects, uncached, with one page in memory at a time."""
        async for page in self.pages(kind, namespace, labels=labels, fields=fields):
            for item in page.pop("items") or []:
                yield item

    async def log(self, namespace: str, pod: str, container: str, lines: int) -> str:
        query: Query = {"container": container, "tailLines": lines, "limitBytes": 2**20}
        data = await self.request("GET", kinds.POD.path(pod, namespace, "log"), query)
        return data.decode(errors="replace")

    async def create(self, obj: Object, *, dry_run: bool = False) -> Object:
        path = Kind.of(obj).path("", obj["metadata"].get("namespace"))
        query: Query = {"dryRun": "All", "fieldValidation": "Strict"} if dry_run else {}
        return _parse(await self.request("POST", path, query, obj))

    async def replace(self, obj: Object, subresource: str = "") -> Object:
        """Raises Conflict if `obj` has a resource version and it is stale."""
        name, namespace = obj["metadata"]["name"], obj["metadata"].get("namespace")
        path = Kind.of(obj).path(name, namespace, subresource)
        return _parse(await self.request("PUT", path, {}, obj))

    async def patch(
        self, kind: Kind, name: str, namespace: str | None, change: Object, subresource: str = ""
    ) -> Object:
        """Sends a merge patch. A stale `metadata.resourceVersion` in it raises Conflict."""
        path = kind.path(name, namespace, subresource)
        return _parse(await self.request("PATCH", path, {}, change, "application/merge-patch+json"))

    async def patch_condition(
        self, kind: Kind, name: str, uid: str, condition: Object, namespace: str | None = None
    ) -> None:
        """Patches one condition of an object, and leaves the others alone."""
        change = {"metadata": {"uid": uid}, "status": {"conditions": [condition]}}
        path, how = kind.path(name, namespace, "status"), "application/strategic-merge-patch+json"
        await self.request("PATCH", path, {}, change, how)

    async def edit(self, kind: Kind, name: str, namespace: str | None, steps: list[Object]) -> None:
        """Sends a JSON patch. Raises Invalid if one of its tests fails."""
        path = kind.path(name, namespace)
        await self.request("PATCH", path, {}, steps, "application/json-patch+json")

    async def apply(self, obj: Object, manager: str = "nvcre") -> Object:
        path = Kind.of(obj).path(obj["metadata"]["name"], obj["metadata"].get("namespace"))
        query: Query = {"fieldManager": manager, "force": "true"}
        # JSON's surrogate escapes are not YAML, so the body goes as UTF-8.
        body = json.dumps(obj, ensure_ascii=False).encode()
        content_type = "application/apply-patch+yaml; charset=utf-8"
        return _parse(await self.request("PATCH", path, query, body, content_type))

    async def delete(
        self,
        kind: Kind,
        name: str,
        namespace: str | None = None,
        *,
        uid: str | None = None,
        grace_seconds: int | None = None,
    ) -> None:
        """An object that is already gone counts as deleted."""
        options = {"preconditions": {"uid": uid}, "gracePeriodSeconds": grace_seconds}
        with suppress(NotFound):
            await self.request("DELETE", kind.path(name, namespace), {}, options)

    async def watch(
        self,
        kind: Kind,
        version: str,
        namespace: str | None = None,
        *,
        labels: str = "",
        fields: str = "",
    ) -> AsyncIterator[tuple[str, Object]]:
        """Yields event types and objects, bookmarks included, until the server ends the watch."""
        seconds = max(1, round(self.watch_seconds * random.uniform(0.75, 1)))
        query: Query = {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": seconds,
            "labelSelector": labels,
            "fieldSelector": fields,
        }
        limit = aiohttp.ClientTimeout(total=seconds * 1.1 + 5, sock_connect=10)
        async with self._open("GET", kind.path("", namespace), query, None, limit) as response:
            partial: list[bytes] = []
            # aiohttp's own line reader refuses events of a few MiB.
            async for chunk in response.content.iter_any():
                *ends, rest = chunk.split(b"\n")
                for end in ends:
                    event = _parse(b"".join([*partial, end]))
                    partial.clear()
                    if event["type"] == "ERROR":
                        raise error_for(event["object"]["code"], event["object"]["message"])
                    yield event["type"], event["object"]
                partial.append(rest)

    async def request(
        self,
        method: str,
        path: str,
        query: Query,
        body: Object | list[Object] | bytes | None = None,
        content_type: str = "application/json",
    ) -> bytes:
        async with self._open(method, path, query, body, _REQUEST, content_type) as response:
            return await response.read()

    async def _read(self, path: str, query: Query) -> bytes:
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(Unavailable),
            stop=stop_after_attempt(_READ_ATTEMPTS),
            wait=WAIT_RETRY_AFTER + wait_random_exponential(multiplier=0.1),
            reraise=True,
        )
        return await retrying(self.request, "GET", path, query)

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        query: Query,
        body: Object | list[Object] | bytes | None,
        limit: aiohttp.ClientTimeout,
        content_type: str = "application/json",
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        configuration = self._api.configuration
        headers = {"Accept": "application/json, */*", "Content-Type": content_type}
        # Compressing a page costs the server more time than a cluster's network saves.
        headers |= {"User-Agent": "nvcre", "Accept-Encoding": "identity"}
        headers |= {a["key"]: a["value"] for a in (await configuration.auth_settings()).values()}
        started, status = monotonic(), 0
        try:
            try:
                response: Any = await self._api.rest_client.request(
                    method,
                    self.host + path,
                    query_params={key: value for key, value in query.items() if value != ""},
                    headers=headers,
                    body=body,
                    _preload_content=False,
                    _request_timeout=limit,
                )
                status = response.status
            finally:
                if self.on_request:
                    self.on_request(method, status, monotonic() - started)
            async with response:
                if status == 401 and "BearerToken" in configuration.api_key:
                    configuration.api_key["BearerToken"] = ""  # Makes the next request reload it.
                if status >= 300:
                    error = _refusal(await response.read(), status)
                    if (asked := response.headers.get("Retry-After", "")).isdecimal():
                        error.retry_after = min(float(asked), _LONGEST_PAUSE)
                    raise error
                try:
                    yield response
                finally:
                    # Only an unfinished response still has its connection. It is aborted, since a
                    # clean TLS shutdown could outlast the client.
                    if response.connection and response.connection.transport:
                        response.connection.transport.abort()
        except (aiohttp.ClientError, OSError) as error:
            cause = str(error) or "it did not answer in time"
            raise Unavailable(f"cannot reach the API server at {self.host}: {cause}") from None


def _parse(data: bytes) -> Object:
    try:
        parsed: Object = json.loads(data)
    except ValueError:
        raise Unavailable(f"the API server's answer is not JSON: {data[:80]!r}") from None
    return parsed


def _refusal(data: bytes, status: int) -> ApiError:
    """Returns the error for a Status object, or for the plain text that a proxy sends."""
    try:
        body = json.loads(data)
        return error_for(status, str(body["message"]), body.get("reason", ""))
    except (ValueError, KeyError, TypeError):
        text = " ".join(data[:200].decode(errors="replace").split())
        return error_for(status, f"HTTP {status}: {text}")


@asynccontextmanager
async def connect(
    kubeconfig: str | Path | None = None, context: str | None = None
) -> AsyncIterator[Client]:
    """Connects by `kubeconfig`, or else $KUBECONFIG, the default file or the pod's token."""
    configuration, namespace = await config.load(str(kubeconfig) if kubeconfig else None, context)
    try:
        api = ApiClient(configuration)
    except OSError as error:
        raise NoCluster(f"the kubeconfig's certificates cannot be used: {error}") from None
    async with api:
        yield Client(api, namespace)
