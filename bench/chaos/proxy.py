"""A loopback proxy between the controllers and the API server, which spoils chosen requests."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web

from bench.chaos.faults import Card, Fault, Tally
from nvcre.api import names
from sandbox.cluster import Cluster

_REFUSALS = {
    Fault.CONFLICT: "Conflict",
    Fault.THROTTLE: "TooManyRequests",
    Fault.ERROR: "InternalError",
}
_AFTER_WRITE = (Fault.KILL_AFTER_WRITE, Fault.LOST_REPLY)
FAULTS = (*_REFUSALS, *_AFTER_WRITE, Fault.HALF_OPEN)
_BEFORE_RESOURCE = re.compile(r"^.*?/(api|apis/[^/]+)/[^/]+/(namespaces/[^/]+/)?")
_NODE_NAME = re.compile(rb'"([a-z]+\d+-\d+)"')
_LEASE_ONE_IN = 10
"""The Lease is asked for so often that it would draw most faults."""


@dataclass
class _Armed:
    card: Card
    skip: int
    spent: asyncio.Event = field(default_factory=asyncio.Event)


class Proxy:
    """Replica N asks under the path /N. Only the holder of the cluster's certificate gets in."""

    def __init__(
        self,
        cluster: Cluster,
        kill: Callable[[int, float], bool],
        tally: Tally,
        delivered: Callable[[Fault, str], None],
    ) -> None:
        self._cluster, self._kill, self._tally, self._delivered = cluster, kill, tally, delivered
        self._armed: list[_Armed] = []
        self._lease_requests = 0
        self.owed_on = "/"
        """Besides the cards, each kind of write with this in its path gets one kill and one lost
        reply."""
        self.stormy = True
        self.leader = 0
        self.nodes_told: set[bytes] = set()
        """Nodes that a controller has been sent."""
        self.watching = asyncio.Lock()
        """While it is held, no new watch goes through."""
        self.expiries = 0
        """Watches that the API server has ended because their version was compacted."""

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[str]:
        credentials = self._cluster.credentials
        connector = aiohttp.TCPConnector(ssl=credentials.client_context(), limit=0)
        runner = web.ServerRunner(
            web.Server(self._handle, access_log=None, handler_cancellation=True),
            shutdown_timeout=0.1,
        )
        async with aiohttp.ClientSession(connector=connector) as self._session:
            await runner.setup()
            try:
                await web.TCPSite(
                    runner, "127.0.0.1", 0, ssl_context=credentials.server_context()
                ).start()
                yield f"https://127.0.0.1:{runner.addresses[0][1]}"
            finally:
                await runner.cleanup()

    async def play(self, card: Card) -> None:
        """Returns once a request has been hit."""
        self._armed.append(armed := _Armed(card, card.skip))
        try:
            await armed.spent.wait()
        finally:
            if armed in self._armed:
                self._armed.remove(armed)

    def _due(self, *faults: Fault) -> Card | None:
        for armed in self._armed:
            if armed.card.fault in faults:
                armed.skip -= 1
                if armed.skip < 0:
                    self._armed.remove(armed)
                    armed.spent.set()
                    return armed.card
        return None

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        _, slot, rest = request.raw_path.split("/", 2)
        body, what = await request.read(), f"{request.method} /{rest.partition('?')[0]}"
        if is_lease := "/leases" in request.path:
            self._lease_requests += 1
        else:
            self.leader = int(slot)
        exposed = not is_lease or self._lease_requests % _LEASE_ONE_IN == 0

        refusals = [f for f in _REFUSALS if f != Fault.CONFLICT or request.method != "GET"]
        if exposed and (card := self._due(*refusals)):
            self._delivered(card.fault, what)
            return _status(int(card.fault), _REFUSALS[card.fault])

        if "watch" in request.query:
            async with self.watching:
                pass
        headers = {key: request.headers[key] for key in ("Accept", "Content-Type")}
        url = f"{self._cluster.server}/{rest}"
        with suppress(aiohttp.ClientError, OSError):
            async with self._session.request(
                request.method, url, data=body or None, headers=headers
            ) as reply:
                if "watch" in request.query and reply.ok:
                    return await self._stream(request, reply, what)
                self._note_nodes(what, data := await reply.read())
            wrote = reply.ok and request.method != "GET" and "dryRun" not in request.query
            if wrote and exposed and (card := self._spoil(int(slot), request, body, what)):
                timed_out = card.fault == Fault.LOST_REPLY and card.chance < 0.5
                return _status(504, "Timeout") if timed_out else _hang_up(request)
            return web.Response(status=reply.status, body=data, content_type=reply.content_type)
        return _hang_up(request)

    def _spoil(self, slot: int, request: web.BaseRequest, body: bytes, what: str) -> Card | None:
        """The fault, if any, that follows a write which went through."""
        if not self.stormy:
            return None
        write = kind_of_write(request.method, request.path, body)
        self._tally.writes.add(write)
        owed = (Card(fault) for fault in _AFTER_WRITE if not self._tally.by_write[fault, write])
        card = next(owed, None) if self.owed_on in request.path else None
        card = card or self._due(*_AFTER_WRITE)
        if card and (card.fault == Fault.LOST_REPLY or self._kill(slot, card.pause)):
            self._tally.by_write[card.fault, write] += 1
            self._delivered(card.fault, f"{what} ({write})")
        return card

    async def _stream(
        self, request: web.BaseRequest, reply: aiohttp.ClientResponse, what: str
    ) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        await response.prepare(request)
        async for chunk in reply.content.iter_any():
            if self._due(Fault.HALF_OPEN):
                self._delivered(Fault.HALF_OPEN, what)
                await asyncio.Future()  # Cancelled when the controller gives up on it.
            self.expiries += chunk.startswith(b'{"type":"ERROR"') and b'"code":410' in chunk
            await response.write(chunk)
            self._note_nodes(what, chunk)
        return response

    def _note_nodes(self, what: str, data: bytes) -> None:
        if what == "GET /api/v1/nodes":
            self.nodes_told.update(_NODE_NAME.findall(data))


def kind_of_write(method: str, path: str, body: bytes) -> str:
    """Such as "PUT configmaps batch": writes after which the controller resumes differently."""
    parts = _BEFORE_RESOURCE.sub("", path).split("/")
    sent = json.loads(body or b"{}")
    if isinstance(sent, list):
        return f"{method} {parts[0]} {sent[-1]['op']} {sent[-1]['path']}"
    metadata = sent.get("metadata") or {}
    detail = (metadata.get("labels") or {}).get(names.RECORD, "")
    if parts[0] == "certifications" and method == "PATCH":
        detail = "hold" if metadata.get("finalizers") else "release"
    elif (sent.get("status") or {}).get("verdict"):
        detail = "verdict"
    return f"{method} {'/'.join(parts[::2])} {detail}".strip()


def _status(code: int, reason: str) -> web.Response:
    status = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code}
    status |= {"reason": reason, "message": f"{reason}, from the chaos proxy"}
    headers = {"Retry-After": "1"} if code == 429 else {}
    return web.json_response(status, status=code, headers=headers)


def _hang_up(request: web.BaseRequest) -> web.Response:
    if request.transport:
        request.transport.abort()
    return web.Response(status=502)
