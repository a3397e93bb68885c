"""The kubelet's port, through which the API server reads logs and Argo ends containers."""

import asyncio
import ssl
from collections.abc import Mapping

from aiohttp import web

from nvcre.controller.kube.cache import Key
from sandbox.kubelet.pod import Pod


async def serve(pods: Mapping[Key, Pod], context: ssl.SSLContext, port: int) -> None:
    def find(request: web.Request) -> Pod:
        key = request.match_info["namespace"], request.match_info["pod"]
        if key not in pods:
            raise web.HTTPNotFound(text=f"pod {key[1]!r} does not exist")
        return pods[key]

    async def logs(request: web.Request) -> web.Response:
        lines = find(request).log(request.match_info["container"]).encode().splitlines(True)
        tail = int(request.query.get("tailLines", len(lines)))
        log = b"".join(lines[max(0, len(lines) - tail) :])
        return web.Response(body=log[: int(request.query.get("limitBytes", len(log)))])

    async def execute(request: web.Request) -> web.Response:
        if "kill" in request.query.getall("command", []):
            find(request).kill()
        # Argo ignores the answer, so there is no need to speak the streaming protocol.
        raise web.HTTPNotFound(text="no program runs on a simulated node")

    application = web.Application()
    application.router.add_get("/containerLogs/{namespace}/{pod}/{container}", logs)
    application.router.add_route("*", "/exec/{namespace}/{pod}/{container}", execute)
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port, ssl_context=context).start()
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()
