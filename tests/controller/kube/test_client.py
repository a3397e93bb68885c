"""Replies that a real API server, or a proxy before it, gives only when it is unwell."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from nvcre.api import errors, kinds
from nvcre.controller.kube.cache import Cache
from nvcre.controller.kube.client import connect


@pytest.fixture
def served(tmp_path):
    @asynccontextmanager
    async def serve(handler, user=None, address=None):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", handler)
        async with TestServer(app, host="127.0.0.1") as server:
            own = str(server.make_url("")).rstrip("/")
            cluster = {"name": "c", "cluster": {"server": address(own) if address else own}}
            context = {"name": "c", "context": {"cluster": "c", "user": "u"}}
            users = [{"name": "u", "user": user or {}}]
            config = {"clusters": [cluster], "contexts": [context], "current-context": "c"}
            (tmp_path / "config").write_text(json.dumps(config | {"users": users}))
            async with connect(tmp_path / "config") as client:
                yield client

    return serve


def item(name, **more):
    return {"metadata": {"name": name, "resourceVersion": "5"}, **more}


def page(*items, **metadata):
    return web.json_response(
        {"metadata": {"resourceVersion": "1", **metadata}, "items": items or None}
    )


@pytest.mark.parametrize(
    ("status", "body", "error"),
    [
        (502, "Bad Gateway", errors.Unavailable),
        (429, '{"message": "slow down"}', errors.Unavailable),
        (200, "", errors.Unavailable),
        (200, "<html>", errors.Unavailable),
        (401, "[]", errors.Unauthorized),
        (422, '{"message": "bad"}', errors.Invalid),
    ],
)
async def test_each_reply_has_its_error_and_a_write_is_sent_once(served, status, body, error):
    requests = []

    async def reply(request):
        requests.append(request.method)
        return web.Response(status=status, text=body)

    async with served(reply) as client:
        with pytest.raises(error):
            await client.create({"apiVersion": "v1", "kind": "Node", **item("a")})
    assert requests == ["POST"]


async def test_a_list_follows_its_pages_past_an_empty_one_and_a_passing_error(served):
    replies = [page(item("a"), **{"continue": "1"}), web.Response(status=500)]
    replies += [page(**{"continue": "2"}), page(item("b"))]
    tokens = []

    async def reply(request):
        tokens.append(request.query.get("continue"))
        return replies.pop(0)

    async with served(reply) as client:
        assert [i["metadata"]["name"] async for i in client.items(kinds.NODE)] == ["a", "b"]
    assert tokens == [None, "1", "1", "2"]


async def test_a_cache_takes_huge_events_and_lists_again_when_its_version_expires(served):
    lists = [page(item("a"), item("b")), page(item("b"), item("d"))]
    expired = {"type": "ERROR", "object": {"code": 410, "message": "too old"}}
    huge = {"type": "ADDED", "object": item("c", data="x" * 5 * 2**20)}
    changes = asyncio.Queue()

    async def reply(request):
        if "watch" not in request.query:
            return lists.pop(0)
        return web.Response(text="".join(f"{json.dumps(e)}\n" for e in [huge, expired] if lists))

    async with served(reply) as client:
        cache = Cache(
            client,
            kinds.NODE,
            lambda obj: obj["metadata"]["name"],
            lambda *c: changes.put_nowait(c),
        )
        task = asyncio.create_task(cache.run())
        seen = [await changes.get() for _ in range(6)]
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    assert seen[:3] == [(None, "a"), (None, "b"), (None, "c")]
    assert set(seen[3:]) == {("a", None), ("c", None), (None, "d")}
    assert sorted(cache.items.values()) == ["b", "d"]


async def test_a_watch_that_falls_silent_ends(served):
    hung_up = asyncio.Event()

    async def reply(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await hung_up.wait()
        return response

    async with served(reply) as client:
        client.watch_seconds = 1
        with pytest.raises(errors.Unavailable):
            await anext(client.watch(kinds.NODE, "1"))
        hung_up.set()


@pytest.mark.parametrize(
    ("header", "seconds"), [("2", 2), ("86400", 10), ("Fri, 25 Dec 2026 00:00:00 GMT", 0), ("", 0)]
)
async def test_an_error_carries_the_pause_that_the_server_asks_for(served, header, seconds):
    async def reply(request):
        return web.Response(status=429, headers={"Retry-After": header})

    async with served(reply) as client:
        with pytest.raises(errors.Unavailable) as raised:
            await client.delete(kinds.NODE, "a")
    assert raised.value.retry_after == seconds


async def test_a_throttled_read_does_not_come_back_before_it_was_told_to(served):
    replies, asked = [web.Response(status=429, headers={"Retry-After": "1"}), page(item("a"))], []

    async def reply(request):
        asked.append(asyncio.get_running_loop().time())
        return replies.pop(0)

    async with served(reply) as client:
        assert len([node async for node in client.items(kinds.NODE)]) == 1
    assert asked[1] - asked[0] >= 1


@pytest.mark.parametrize(("user", "sent"), [({}, None), ({"token": "t"}, "Bearer t")])
async def test_a_netrc_has_no_say(served, tmp_path, monkeypatch, user, sent):
    (tmp_path / "netrc").write_text("default login me password secret\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))

    async def reply(request):
        return web.json_response({"sent": request.headers.get("Authorization")})

    async with served(reply, user) as client:
        assert await client.get(kinds.NODE, "a") == {"sent": sent}


@pytest.mark.parametrize(("no_proxy", "proxied"), [("", True), ("127.0.0.1", False)])
async def test_the_environments_proxy_is_used_unless_it_is_bypassed(
    served, monkeypatch, no_proxy, proxied
):
    def also_as_proxy(address):
        monkeypatch.setenv("http_proxy", address)
        monkeypatch.setenv("no_proxy", no_proxy)
        return address

    async def reply(request):
        return web.json_response({"proxied": request.raw_path.startswith("http://")})

    async with served(reply, address=also_as_proxy) as client:
        assert await client.get(kinds.NODE, "a") == {"proxied": proxied}
