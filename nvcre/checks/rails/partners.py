"""The connections of a pod of the rails to its partners, over the pod's ordinary network.

Each program tells its partners every second that it is alive. So a partner that is busy with an
earlier pairing is waited for, and one that hangs or has died is not. There are no threads, as the
program forks.
"""

import json
import socket
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any

_BEAT_SECONDS = 1


class Lost(Exception):
    """Says how a partner was lost: it is `absent`, `gone` or `silent`."""


class _Line:
    """A connection that carries a JSON value on each line. An empty line is a sign of life."""

    def __init__(self, handle: socket.socket) -> None:
        handle.setblocking(False)
        handle.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.handle, self.heard, self.is_open = handle, time.monotonic(), True
        self.host: str = handle.getpeername()[0].removeprefix("::ffff:")
        self.messages: deque[Any] = deque()
        self._incoming = self._outgoing = b""

    def send(self, text: str) -> None:
        self._outgoing += f"{text}\n".encode()
        with suppress(OSError):  # The next beat sends the rest, and `receive` notices an end.
            self._outgoing = self._outgoing[self.handle.send(self._outgoing) :]

    def receive(self) -> None:
        try:
            while chunk := self.handle.recv(1 << 16):
                *lines, self._incoming = (self._incoming + chunk).split(b"\n")
                self.messages += map(json.loads, filter(None, lines))
                self.heard = time.monotonic()
        except BlockingIOError:
            return
        except (OSError, ValueError):
            pass
        self.close()

    def close(self) -> None:
        self.is_open = False
        with suppress(OSError):  # Forked processes hold the socket too, so closing is not enough.
            self.handle.shutdown(socket.SHUT_RDWR)
        self.handle.close()


class Partners:
    """Of two partners, the one of the higher rank connects to the other."""

    def __init__(
        self, rank: int, others: Iterable[int], address: str, wait: float, silence: float
    ) -> None:
        """In `address`, which is a host and a port, `%` stands for a rank."""
        self._rank, self._address, self._silence = rank, address, silence
        self._deadline, self._next_beat = time.monotonic() + wait, 0.0
        self._unmet = deque(dict.fromkeys(others))
        self._lines: dict[int, _Line] = {}
        self._strangers: list[_Line] = []
        self._lost: dict[int, str] = {}
        both = socket.has_dualstack_ipv6()
        self._listener = socket.create_server(
            ("", self._place(rank)[1]),
            family=socket.AF_INET6 if both else socket.AF_INET,
            dualstack_ipv6=both,
        )
        self._listener.setblocking(False)

    def host(self, partner: int) -> str:
        """Returns the IP address of a partner that has answered."""
        return self._lines[partner].host

    def exchange(self, partner: int, own: object) -> Any:
        """Sends a value to a partner, and returns the partner's value. Raises Lost."""
        while partner in self._unmet and time.monotonic() < self._deadline:
            self._tend([], _BEAT_SECONDS)
        if partner in self._unmet:
            self._unmet.remove(partner)
            self._lost[partner] = "absent"
        if partner not in self._lost:
            line = self._lines[partner]
            line.send(json.dumps(own))
            while not line.messages and line.is_open:
                self._tend([], _BEAT_SECONDS)
            if line.messages:
                return line.messages.popleft()
        raise Lost(self._lost.setdefault(partner, "gone"))

    def await_answer(self, pipe: Connection, deadline: float) -> bool:
        """Returns whether one of the pod's own processes has answered by the deadline."""
        while not pipe.poll() and (left := deadline - time.monotonic()) > 0:
            self._tend([pipe], min(left, _BEAT_SECONDS))
        return pipe.poll()

    def leave(self) -> None:
        """Hangs up on every partner. One that is yet to start is awaited, or it would wait too."""
        while True:
            for line in self._lines.values():
                line.close()
            if not self._unmet or time.monotonic() > self._deadline:
                return
            self._tend([], _BEAT_SECONDS)

    def _tend(self, pipes: list[Connection], seconds: float) -> None:
        """Waits for anything to arrive, and then looks after every connection."""
        lines = [line for line in (*self._lines.values(), *self._strangers) if line.is_open]
        seconds = max(0, min(seconds, self._next_beat - time.monotonic()))
        wait([*pipes, self._listener, *(line.handle for line in lines)], seconds)
        for line in lines:
            line.receive()
        self._admit()
        for partner, line in self._lines.items():
            if line.is_open and time.monotonic() > line.heard + self._silence:
                self._lost[partner] = "silent"
                line.close()
        if time.monotonic() >= self._next_beat:
            for line in (line for line in self._lines.values() if line.is_open):
                line.send("")
            self._call()
            self._next_beat = time.monotonic() + _BEAT_SECONDS

    def _admit(self) -> None:
        """Takes the calls of partners, which first say their rank."""
        with suppress(OSError):
            self._strangers.append(_Line(self._listener.accept()[0]))
        for line in [line for line in self._strangers if line.messages or not line.is_open]:
            self._strangers.remove(line)
            if line.messages and (partner := line.messages.popleft()) in self._unmet:
                self._unmet.remove(partner)
                self._lines[partner] = line
            else:
                line.close()

    def _call(self) -> None:
        """Calls partners in turn for about one beat, as a call that nobody takes can be slow."""
        end = time.monotonic() + _BEAT_SECONDS
        for partner in [each for each in self._unmet if each < self._rank]:
            self._unmet.remove(partner)
            try:
                line = _Line(socket.create_connection(self._place(partner), 2 * _BEAT_SECONDS))
            except OSError:
                self._unmet.append(partner)
            else:
                line.send(json.dumps(self._rank))
                self._lines[partner] = line
            if time.monotonic() > end:
                return

    def _place(self, rank: int) -> tuple[str, int]:
        host, _, port = self._address.replace("%", str(rank)).rpartition(":")
        return host, int(port)
