#!/usr/bin/python3
"""Stands in for DCGM's host engine: `nv-hostengine NODE GPUS`.

It tells each caller its GPUs' serial numbers, which name the node that answered.
"""

import socket
import sys
from contextlib import suppress


def main(node: str, gpus: str) -> None:
    serials = " ".join(f"{node}/{gpu}" for gpu in range(int(gpus)))
    with socket.create_server(("", 5555)) as server:
        while True:
            with suppress(OSError), server.accept()[0] as caller:
                caller.sendall(serials.encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
