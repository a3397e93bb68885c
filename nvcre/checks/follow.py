"""Judges a workload while it runs, and prints its output and the result in the pod's log."""

import os
import re
import select
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import BinaryIO, TextIO

from nvcre.api.result import Expectation, Outcome, Result
from nvcre.api.text import clip
from nvcre.checks import CHECKS
from nvcre.checks.rails.pairs import PairsReader
from nvcre.judge import message
from nvcre.judge.host import MARK
from nvcre.judge.lines import CHUNK, INFO, Lines, printable
from nvcre.judge.reader import Clock
from nvcre.judge.reasons import Judgement

_TICK_SECONDS = 0.25
INTERRUPTED = Judgement("Interrupted", "The judge was told to stop before the workload ended.")
_BEFORE, _AFTER, _TAIL, _WIDTH = 15, 25, 40, 300
"""These keep the excerpt and the verdict within the 32 KiB of the log that outlive the pod."""
_FACT = re.compile(
    r"Using network .*|via (?:NET/[^/]*|P2P/\w*|SHM)|NCCL version .*|Selected [Pp]rovider is \w*"
)


def follow(
    stream: BinaryIO,
    expected: Expectation,
    echo: TextIO,
    should_stop: Callable[[], bool] = lambda: False,
    clock: Clock = time.time,
    keep: Callable[[bytes], object] = lambda chunk: None,
) -> Result:
    """Reads the output until it ends or has failed. Stalls are detected only on a pipe.

    `keep` is given all of the output, as it comes.
    """
    live = not stream.seekable()
    kind = PairsReader if expected.pairs else CHECKS[expected.tool].reader
    reader = kind(expected, in_pod=True, clock=clock if live else None)
    lines, out = Lines(reader.skip_flood), _PodLog(echo)
    for chunk in _ticking(stream) if live else iter(lambda: stream.read(CHUNK), b""):
        keep(chunk)
        for line in lines.feed(chunk):
            reader.feed(line)
            out.line(line, reader.troubled)
        echo.flush()
        if reader.exit_code is None:
            reader.stopped = reader.early_failure()
        if not reader.stopped and reader.exit_code != 0 and should_stop():
            # The workload got the same signal, so its exit code is no evidence against it.
            reader.stopped, reader.exit_code = INTERRUPTED, None
        # A process that the workload left behind can hold the pipe open for ever.
        if reader.stopped or (live and reader.exit_code is not None):
            break
    if rest := lines.rest():
        reader.feed(rest, whole=False)
        out.line(rest, reader.troubled)
    result = reader.result()
    if not isinstance(reader, PairsReader):
        out.result(result)
        return result
    for pairing, own in reader.results.items():
        out.say(f"In pairing {pairing}: {own.verdict} ({own.reason}): {own.message}")
    out.result(result)
    line, digest = message.for_log(reader.results)
    print(line, file=echo, flush=True)
    return result.model_copy(update={"in_log": digest})


def _ticking(pipe: BinaryIO) -> Iterator[bytes]:
    """Yields the pipe's chunks, and an empty chunk after each tick without output."""
    watch = select.poll()
    watch.register(pipe, select.POLLIN)
    while True:
        if not watch.poll(_TICK_SECONDS * 1000):
            yield b""
        elif chunk := os.read(pipe.fileno(), CHUNK):
            yield chunk
        else:
            return


class _PodLog:
    """Prints the output without the flood, then the lines around a failure, then the result."""

    def __init__(self, out: TextIO) -> None:
        self._out = out
        self._count = 0
        self._tail: deque[tuple[int, str]] = deque(maxlen=_TAIL)
        self._trouble: list[tuple[int, str]] = []
        self._trouble_ends = 0
        self._facts: set[tuple[str, bool]] = set()

    def line(self, line: str, troubled: bool) -> None:
        if INFO in line and not self._is_worth_printing(line):
            return
        # A launcher has such a line for each host, which would push the test's end out of the log.
        if line.startswith(MARK) and line.endswith('"lines": 0}') and '"load": true' in line:
            return
        self._out.write(line[:4096] + "\n")
        self._count += 1
        entry = self._count, line[:_WIDTH]
        if troubled:
            self._trouble, self._trouble_ends = list(self._tail)[-_BEFORE:], self._count + _AFTER
        if self._count < self._trouble_ends:
            self._trouble.append(entry)
        self._tail.append(entry)

    def _is_worth_printing(self, line: str) -> bool:
        """Returns whether an INFO line is part of a table row or a record, or states a new fact."""
        before, _, text = line.partition(INFO)
        if before.count("  ") > 3 or before.startswith("NVCRE_"):
            return True
        fact = _FACT.search(text)
        if not fact or len(self._facts) > 20:
            return False
        known = len(self._facts)
        self._facts.add((fact[0][:80], "/GDRDMA" in text))
        return len(self._facts) > known

    def result(self, result: Result) -> None:
        if result.verdict in (Outcome.FAILED, Outcome.NO_RESULT):
            self._excerpt()
        fault = f", {result.fault}" if result.fault else ""
        self.say(f"{result.verdict} ({result.reason}{fault}): {result.message}")
        if result.remedy:
            self.say(result.remedy)
        self._out.flush()

    def _excerpt(self) -> None:
        # A failure within the last lines needs no excerpt, as it has only just been printed.
        if not self._trouble or self._trouble[0][0] > self._count - _TAIL:
            return
        self.say("The lines around the first sign of the failure, and the last lines:")
        previous = self._trouble[0][0] - 1
        for number, line in sorted({*self._trouble, *self._tail}):
            if number > previous + 1:
                self._out.write("> ...\n")
            self._out.write(f"> {clip(line, _WIDTH)}\n")
            previous = number

    def say(self, text: str) -> None:
        self._out.write(f"nvcre: {printable(text)}\n")
