"""A path to the test cluster's API server that a test can cut."""

import select
import socket
import threading
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


@contextmanager
def relay(port):
    """Yields its own port, and an Event: while that is set, every connection is dropped."""
    cut = threading.Event()

    class Handler(BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
                other = {self.request: server, server: self.request}
                while not cut.is_set():
                    for end in select.select(list(other), [], [], 0.1)[0]:
                        if not (data := end.recv(65536)):
                            return
                        other[end].sendall(data)

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server.server_address[1], cut
        finally:
            cut.set()
            server.shutdown()
