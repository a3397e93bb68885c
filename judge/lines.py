"""Bytes to clean lines, in constant memory and without the flood of NCCL INFO lines."""

import re
from collections.abc import Iterator

CHUNK = 1 << 18
"""Bytes to read at a time. A line is cut at about this length too."""

INFO = " NCCL INFO "

# A line is flood when only single-spaced words (prefixes, host, device) precede the marker. A table
# row that an INFO line broke into has wider gaps, and so is kept.
_MARK = rb"NCCL INFO (?!Using network|NCCL version|cudaDriverVersion|NET/OFI Selected)"
_FLOOD = rb" *+[^ \n]++ ++(?:[^ \n]++ ){1,6}?" + _MARK
_USUAL_FLOOD = rb"[!-~]++ \[.\] " + _MARK  # Its most common form, which this finds twice as fast.
_BEFORE_KEPT = re.compile(rb"\n(?!%b)(?!\n|%b)" % (_USUAL_FLOOD, _FLOOD))
_BEFORE_ANY = re.compile(rb"\n(?!\n)")
_SAMPLES = (b" via NET/", b"/GDRDMA", b" via NET/Socket")
"""Of a stretch of flood, the first line with each of these is kept, to tell the transport."""

_UNPRINTABLE = re.compile(
    r"\x1b\[[0-?]*+[ -/]*+[@-~]|\x1b\][^\x07\x1b]*+\x07"
    r"|[\x00-\x08\x0a-\x1f\x7f-\x9f\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff]"
)
MPI_TAG = re.compile(r"\[[\w@.-]{1,80},\d++\](?:\[[^\]]{1,80}\])?<std(?:out|err)>:")
KUBELET_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d++)?(?:Z|[+-]\d\d:\d\d)")
_PREFIX = re.compile(
    rf"(?:\s*+(?:{KUBELET_TIME.pattern}(?: std(?:out|err) [FP])?|{MPI_TAG.pattern}"
    r"|\[(?:pod/[^\] ]++|\w++)\]:?|[\w.-]*?\d[\w.-]*+:(?=\s)"
    r"|[a-z][\w.-]*+:(?=\s++[][{}\"|+]))){0,6}"
)


def printable(text: str) -> str:
    """Without colour codes and control characters, so that it is safe on a terminal."""
    return text if text.isprintable() else _UNPRINTABLE.sub("", text).replace("\xa0", " ")


def split_prefix(line: str) -> tuple[str, str]:
    """What kubectl, mpirun, srun, pdsh or torchrun put before a line, and the line itself."""
    prefix = _PREFIX.match(line, 0, 400)
    end = prefix.end() if prefix else 0
    return line[:end], line[end:]


class Lines:
    """Cuts chunks into lines. A carriage return ends one too, as progress bars use it."""

    def __init__(self, skip_flood: bool) -> None:
        self._before_line = _BEFORE_KEPT if skip_flood else _BEFORE_ANY
        self._rest = b"\n"

    def feed(self, chunk: bytes) -> Iterator[str]:
        chunk = chunk.replace(b"\r", b"\n") if b"\r" in chunk else chunk
        end = chunk.rfind(b"\n")
        if end < 0:
            if len(self._rest) < CHUNK:
                self._rest += chunk
            return
        first = chunk.find(b"\n")
        head, self._rest = self._rest + chunk[:first], chunk[end:]
        yield from self._kept(head, 0, len(head))
        yield from self._kept(chunk, first, end)

    def rest(self) -> str:
        """What follows the last line end."""
        return _text(self._rest[1:])

    def _kept(self, block: bytes, start: int, end: int) -> Iterator[str]:
        """Each line of the block begins with its newline."""
        for newline in self._before_line.finditer(block, start, end):
            if newline.start() > start + 1:
                yield from _samples(block, start, newline.start())
            start = _line_end(block, newline.end(), end)
            if start > newline.end():
                yield _text(block[newline.end() : start])
        yield from _samples(block, start, end)


def _samples(block: bytes, start: int, end: int) -> Iterator[str]:
    for needle in _SAMPLES:
        found = block.find(needle, start, end)
        if found >= 0:
            yield _text(block[block.rfind(b"\n", 0, found) + 1 : _line_end(block, found, end)])
        elif needle is _SAMPLES[0]:
            return


def _line_end(block: bytes, start: int, end: int) -> int:
    newline = block.find(b"\n", start, end)
    return end if newline < 0 else newline


def _text(line: bytes) -> str:
    return printable(line.decode(errors="replace"))
