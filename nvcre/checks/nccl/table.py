"""Reads the rows of an nccl-tests table, whatever its columns and even if other output cuts in."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import takewhile

from nvcre.judge.lines import MPI_TAG
from nvcre.judge.proof import low

_CELL = r"(?:N/A|-?nan|-?inf|-?\d++(?:\.\d++)?(?:[eE][+-]?\d++)?)"
_TYPE = r"(?:u?int\d*+|char|half|float|double|bfloat16|fp?8_?e\dm\d)"
_ROW = re.compile(
    rf"(?<![\w.])(\d{{1,20}})\s++\d++\s++{_TYPE}(?:\s++(?!nan|inf)[a-z]++)?((?>\s++{_CELL})*+)",
    re.A,
)
_REST = re.compile(rf"(?>(?:^\s*+|(?<!\s)\s++){_CELL}){{4,}}+", re.A)
_HEADER = re.compile(r"#\s++(size)\s++count\s.*busbw")
_DEBUG = re.compile(r":\d++:\d++ \[\d++\] ")
_TIMESTAMP = re.compile(r"\s\d{4}-\d\d-\d\d[ T]\d\d:")
_WORD = re.compile(r"\S+")
_USUAL = ("time", "algbw", "busbw", "#wrong") * 2
_MAX_SIZES, _MAX_SPEEDS = 4096, 10_000


@dataclass
class _Row:
    size: int
    cells: list[str]
    edges: list[int]
    """Where each cell of the row's first line ends, counted from the end of the size column."""


@dataclass
class Table:
    columns: tuple[str, ...] = _USUAL
    """The names of the measured columns: first those out of place, then those in place."""
    edges: tuple[int, ...] = ()
    rows: int = 0
    wrong: int | None = None
    first_wrong_size: int | None = None
    checked: bool = False
    sums: dict[int, tuple[float, float, int]] = field(default_factory=dict)
    """For each size, algbw and busbw summed over the cycles, and the number of cycles."""
    largest: int = 0
    at_largest: list[float] = field(default_factory=list)
    """Each bus bandwidth at the largest size: of every cycle, out of place and in place."""
    _open: _Row | None = None
    damaged: bool = False
    """Whether the header or a row was wrapped or cut, so that its columns are unknown."""
    has_root: bool = False

    def read_header(self, line: str) -> None:
        header = _HEADER.search(line)
        words = list(_WORD.finditer(line, header.end(1))) if header else []
        # rccl-tests can add the algorithm, the protocol and the channels after the last column.
        words = list(takewhile(lambda word: word[0] != "algo", words))
        names = [word[0] for word in words]
        if header and "algbw" in names:
            start = max(0, names.index("algbw") - 1)
            words = [word for word in words[start:] if word[0] != "timestamp"]
            self.columns = tuple(word[0] for word in words)
            self.edges = tuple(word.end() - header.end(1) for word in words)
            self.has_root = "root" in names
            half = len(self.columns) // 2
            self.damaged |= self.columns[:half] != self.columns[half:]

    def feed(self, line: str, hosts: Collection[str]) -> bool:
        """Reads the line if it is a row or the rest of one, and returns whether it is."""
        line = _without_debug(MPI_TAG.sub("", line) if "<std" in line else line, hosts)
        if row := _ROW.search(line):
            self.close()
            cells = list(_WORD.finditer(line, *row.span(2)))
            if cells and (cells[0][0] == "-1" or self.has_root):
                del cells[0]
            edges = [cell.end() - row.end(1) for cell in cells]
            self._open = _Row(int(row[1]), [cell[0] for cell in cells], edges)
        elif self._open and (rest := _REST.search(line)):
            # The tool prints half a row at a time, so a break anywhere else is a wrapped line.
            before = self._open.cells
            root_cells = 1 if not self.edges and before and before[0].isdecimal() else 0
            self.damaged |= len(before) % (len(self.columns) // 2) > root_cells
            self._open.cells += rest[0].split()
        else:
            return False
        if len(self._open.cells) >= len(self.columns):
            self.close()
        return True

    def close(self) -> None:
        """Counts the open row, with the cells that it has so far."""
        row, self._open = self._open, None
        if row is None:
            return
        if len(row.cells) >= len(self.columns):
            # Without a header, one extra cell may be the root column.
            self.damaged |= len(row.cells) > len(self.columns) + (0 if self.edges else 1)
            cells = row.cells[-len(self.columns) :]
            self._add(row.size, list(zip(self.columns, cells, strict=True)))
            return
        # If some cells are empty, only a cell's place under the header shows its column.
        placed = [
            (column, cell)
            for column, edge in zip(self.columns, self.edges, strict=False)
            for cell, end in zip(row.cells, row.edges, strict=False)
            if abs(edge - end) <= 2
        ]
        self.damaged |= len(placed) < len(self.columns) // 2
        self._add(row.size, placed)

    def _add(self, size: int, cells: list[tuple[str, str]]) -> None:
        for column, cell in cells:
            if column in ("#wrong", "error") and cell != "N/A":
                self.checked = True
                # The old `error` column holds a rounding error, which the footer judges.
                if column == "#wrong":
                    self._count_wrong(size, float(cell))
        values = dict(reversed(cells))
        if "algbw" not in values or "busbw" not in values:
            return
        self.rows += 1
        if size not in self.sums and len(self.sums) >= _MAX_SIZES:
            del self.sums[next(iter(self.sums))]
        algbw, busbw, cycles = self.sums.get(size, (0, 0, 0))
        algbw, busbw = algbw + _speed(values["algbw"]), busbw + _speed(values["busbw"])
        self.sums[size] = algbw, busbw, cycles + 1
        if size > self.largest:
            self.largest, self.at_largest = size, []
        if size == self.largest and len(self.at_largest) < _MAX_SPEEDS:
            self.at_largest += (_speed(c) for name, c in cells if name == "busbw" and c != "N/A")

    def _count_wrong(self, size: int, cell: float) -> None:
        wrong = abs(int(cell)) if math.isfinite(cell) else 1
        self.wrong = (self.wrong or 0) + wrong
        if wrong and self.first_wrong_size is None:
            self.first_wrong_size = size

    def curve(self) -> list[tuple[int, float]]:
        """Returns the mean bus bandwidth at each size."""
        return [(size, round(bus / n, 6)) for size, (_, bus, n) in sorted(self.sums.items())]

    def low_at_largest(self) -> float:
        """Returns the low bus bandwidth at the largest size. One late cycle of several is noise."""
        speeds = sorted(self.at_largest or [0])
        return low(speeds[1:]) if len(speeds) >= 8 else low(speeds)

    def peak_algbw(self) -> float:
        return max(round(algbw / n, 6) for algbw, _, n in self.sums.values())


def _speed(cell: str) -> float:
    value = 0 if cell == "N/A" else float(cell)
    return value if 0 <= value < 1e12 else 0


def _without_debug(line: str, hosts: Collection[str]) -> str:
    """Returns the line without a timestamp column or a debug line that another thread added."""
    if stamp := _TIMESTAMP.search(line, 60):
        line = line[: stamp.start()]
    debug = _DEBUG.search(line)
    if not debug:
        return line
    line = line[: debug.start()]
    # The host name is glued to the last cell, and may itself begin with a digit.
    glued = line.rpartition(" ")[2][-100:]
    host = next((glued[i:] for i in range(len(glued)) if glued[i:] in hosts), "")
    return line.removesuffix(host)
