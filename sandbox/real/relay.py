"""Passes connections from the host's loopback to the same port inside the enclosure.

It runs inside, and inherits a socket that was opened outside: `relay.py DESCRIPTOR`.
"""

import asyncio
import socket
import sys
from contextlib import closing, suppress


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with closing(sink), suppress(OSError):
        while data := await source.read(1 << 16):
            sink.write(data)
            await sink.drain()


async def _relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        answers, requests = await asyncio.open_connection(*writer.get_extra_info("sockname"))
        await asyncio.gather(_copy(reader, requests), _copy(answers, writer))


async def _serve(descriptor: int) -> None:
    server = await asyncio.start_server(_relay, sock=socket.socket(fileno=descriptor))
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(int(sys.argv[1])))
