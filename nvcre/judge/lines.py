"""Cuts output into clean lines and JSON documents, in constant memory.

NCCL's INFO lines can be nearly all of a log. This module calls them the flood, and skips all but
the few that say which path the data took.
"""

import codecs
import re
from collections.abc import Iterator
from typing import BinaryIO

CHUNK = 1 << 18
"""The bytes to read at a time. A line is also cut at about this length, unless it is JSON."""

INFO = " NCCL INFO "

# A line is flood when only single-spaced words (prefixes, host, device) precede the marker. A table
# row that an INFO line broke into has wider gaps, and so is kept.
_MARK = (
    rb"NCCL INFO (?!Using network|[NR]CCL version|cudaDriverVersion|NET/OFI Selected"
    rb"|NET/\w++ : Using|MNNVL 1|NVLS comm )"
)
_WORDS = rb" *+[^ \n]++ ++(?:[^ \n]++ ){1,6}?"
_FLOOD = re.compile(rb"\n++(%b)%b" % (_WORDS, _MARK))
_SPREAD = 24
"""How far the marker's column may vary. Every piece of an nccl-tests row is wider than this."""
_LINE = re.compile(rb"\n++(.*+)")
_CHANNEL = re.compile(
    rb" via (?:(?:COLL)?NET/([^/\n]*+)[^G\n]*+(GDRDMA)?|P2P/(MNNVL)?|SHM/|direct shared)"
)
_HOST = re.compile(rb"(?<![\w.-])[\w.-]++(?=:\d++:\d++ \[)")
_MAX_REPEATS = 50_000
"""After this many channel lines in a row that show no new route, the rest are only sampled."""
_SAMPLES = (b" via ", b" via NET/Socket")

_UNPRINTABLE = re.compile(
    r"\x1b\[[0-?]*+[ -/]*+[@-~]|\x1b\][^\x07\x1b]*+\x07"
    r"|[\x00-\x08\x0a-\x1f\x7f-\x9f\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff]"
)
MPI_TAG = re.compile(r"\[[\w@.-]{1,80},\d++\](?:\[[^\]]{1,80}\])?<std(?:out|err)>:")
KUBELET_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d++)?(?:Z|[+-]\d\d:\d\d)")
_PREFIX = re.compile(
    rf"(?:\s*+(?:{KUBELET_TIME.pattern}(?: std(?:out|err) [FP])?|{MPI_TAG.pattern}"
    r"|(?:[A-Z][a-z]{2} [ \d]\d [\d:.]{8,15} )?[\w.-]++ [\w.@-]++\[\d++\]:|>(?=\s)"
    r"|\[?(?:\d{4}-\d\d-\d\d[ T])?\d\d:\d\d:\d\d(?:[.,]\d++)?Z?\]?(?=\s)"
    r"|[a-z][\w.-]*+ ++\|(?=\s++[][{}\"|+])"
    r"|\[(?:pod/[^\] ]++|\w++)\]:?|[\w.-]*?\d[\w.-]*+:(?=\s)"
    r"|[a-z][\w.-]*+:(?=\s++[][{}\"|+]))){0,6}"
)
_TIME = re.compile(
    rf"{KUBELET_TIME.pattern}(?: std(?:out|err) [FP])?"
    r"|\[?(?:\d{2,4}[-/]\d\d[-/]\d{2,4}[ T]|[A-Z][a-z]{2} ++\d\d? )?"
    r"\d\d:\d\d:\d\d(?:[.,]\d++)?Z?\]?|\[ *+\d++\.\d++\]|(?<!\S)\d++\.\d++(?!\S)"
)


def printable(text: str) -> str:
    """Returns the text without colour codes and control characters, so it is safe to print."""
    return text if text.isprintable() else _UNPRINTABLE.sub("", text).replace("\xa0", " ")


def split_prefix(line: str) -> tuple[str, str]:
    """Returns the prefix that a launcher, kubectl or a system log added, and the rest."""
    prefix = _PREFIX.match(line, 0, 400)
    end = prefix.end() if prefix else 0
    return line[:end], line[end:]


def as_said_by_host(line: str) -> str:
    """Returns the line. What pdsh or clush says about a host becomes a line of that host."""
    return line.partition(": ")[2] if line.startswith(("pdsh@", "clush: ")) else line


def host_of(prefix: str) -> str:
    """Returns the label of the host or pod that wrote a line: its prefix, without any time."""
    return " ".join(_TIME.sub("", prefix).split()).strip(":[]> ")[:100] if prefix else ""


def chunks(stream: BinaryIO) -> Iterator[bytes]:
    """Yields a saved log as UTF-8. PowerShell saves UTF-16, which a byte order mark shows."""
    chunk = stream.read(CHUNK)
    wide = chunk.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    decoder = codecs.getincrementaldecoder("utf-16")("replace")
    while chunk:
        yield decoder.decode(chunk).encode() if wide else chunk
        chunk = stream.read(CHUNK)


class Lines:
    """Cuts chunks into lines. A carriage return also ends a line, as progress bars use it."""

    def __init__(self, skip_flood: bool) -> None:
        self._flood = _Flood() if skip_flood else None
        self._rest = b"\n"
        self._channels = _Channels()

    def feed(self, chunk: bytes) -> Iterator[str]:
        chunk = chunk.replace(b"\r", b"\n") if b"\r" in chunk else chunk
        end = chunk.rfind(b"\n")
        if end < 0:
            if len(self._rest) < (JSON_BYTES if b"{" in self._rest[:8] else CHUNK):
                self._rest += chunk
            return
        first = chunk.find(b"\n")
        head, self._rest = self._rest + chunk[:first], chunk[end:]
        yield from self._kept(head, 0, len(head))
        yield from self._kept(chunk, first, end)

    def rest(self) -> str:
        """Returns the text after the last line end."""
        return _text(self._rest[1:])

    def _kept(self, block: bytes, start: int, end: int) -> Iterator[str]:
        """Yields the lines that are not skipped. Each line of the block begins with its newline."""
        while start < end:
            kept = self._flood.end(block, start, end) if self._flood else start
            if kept > start:
                yield from self._channels.of(block, start, kept)
            found = _LINE.match(block, kept, end)
            start = found.end() if found else end
            if found and found[1]:
                line = _text(found[1])
                if "Using network" in line:
                    self._channels.repeats_left = _MAX_REPEATS
                yield line


class _Flood:
    """Finds runs of flood quickly, by learning in which columns this log has the INFO marker.

    No table row fits before those columns, so the words before the marker need not be read.
    """

    def __init__(self) -> None:
        self._columns: set[int] = set()
        self._stretch = re.compile(b"")

    def end(self, block: bytes, start: int, end: int) -> int:
        """Returns where the flood that begins at `start` ends."""
        while True:
            stretch = self._stretch.match(block, start, end)
            start = stretch.end() if stretch else start
            if not (line := _FLOOD.match(block, start, end)):
                return start
            self._columns.add(len(line[1]))
            least, most = min(self._columns), max(self._columns)
            head = rb".{%d,%d}" % (least, most) if most - least <= _SPREAD else _WORDS
            self._stretch = re.compile(rb"(?>\n++%b%b.*+)*+" % (head, _MARK))
            start = _line_end(block, line.end(), end)


class _Channels:
    """Picks from a stretch of flood one channel line for each host and route."""

    def __init__(self) -> None:
        self.repeats_left = _MAX_REPEATS
        self._known: set[int] = set()

    def of(self, block: bytes, start: int, end: int) -> Iterator[str]:
        picked: dict[int, str] = {}
        if self.repeats_left <= 0:
            for found in (block.rfind(needle, start, end) for needle in _SAMPLES):
                if found < 0:
                    break
                if channel := _CHANNEL.match(block, found, end):
                    self._pick(block, channel, end, picked)
        if self.repeats_left > 0:
            for channel in _CHANNEL.finditer(block, start, end):
                self._pick(block, channel, end, picked)
        yield from picked.values()

    def _pick(
        self, block: bytes, channel: re.Match[bytes], end: int, picked: dict[int, str]
    ) -> None:
        near = max(0, channel.start() - 1024)
        start = max(near, block.rfind(b"\n", near, channel.start()) + 1)
        host = _HOST.search(block, start, channel.start())
        route = hash((host and host[0], channel[0][:8], channel.groups()))
        self.repeats_left = self.repeats_left - 1 if route in self._known else _MAX_REPEATS
        if len(self._known) < 1 << 16:
            self._known.add(route)
        if route not in picked:
            picked[route] = _text(block[start : _line_end(block, channel.end(), end)])


def _line_end(block: bytes, start: int, end: int) -> int:
    newline = block.find(b"\n", start, end)
    return end if newline < 0 else newline


def _text(line: bytes) -> str:
    return printable(line.decode(errors="replace"))


JSON_BYTES = 1 << 24
"""The most bytes of unfinished JSON documents that are held in memory."""

_STRING = re.compile(r'"(?>[^"\\]++|\\.)*+"?')
_JSON_LINE = re.compile(r'\s*+(?:[]{}"]|\[\s*+(?:$|[]{"])|null)')


class JsonText:
    """Collects one JSON document from lines, among which there may be lines of stderr."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._depth = 0
        self.size = 0

    def wants(self, line: str) -> bool:
        """Returns whether the line begins or continues the document."""
        return bool(_JSON_LINE.match(line)) if self._lines else line.startswith("{")

    def add(self, line: str) -> bool:
        """Adds the line, and returns whether it ends the document."""
        self._lines.append(line)
        self.size += len(line) + 64
        bare = _STRING.sub("", line)
        self._depth += bare.count("{") - bare.count("}")
        return self._depth <= 0

    def take(self) -> str:
        text = "\n".join(self._lines).removesuffix(",")
        self._lines, self._depth, self.size = [], 0, 0
        return text
