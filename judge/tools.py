"""The reader of each tool, and the judging of a saved log."""

from typing import BinaryIO

from nvcre.api.base import Object
from nvcre.api.result import Expectation, Result
from nvcre.judge.burn_in import BurnInReader
from nvcre.judge.command import CommandReader
from nvcre.judge.dcgm import DcgmReader
from nvcre.judge.inventory import InventoryReader
from nvcre.judge.lines import Lines, chunks
from nvcre.judge.nccl import NcclReader
from nvcre.judge.rails import RailsReader
from nvcre.judge.reader import Reader
from nvcre.judge.training import TrainingReader

READERS: dict[str, type[Reader]] = {
    "nccl": NcclReader,
    "dcgm": DcgmReader,
    "training": TrainingReader,
    "command": CommandReader,
    "inventory": InventoryReader,
    "burn-in": BurnInReader,
    "rails": RailsReader,
}


def judge_log(stream: BinaryIO, expectation: Expectation) -> tuple[Result, list[Object]]:
    """The result of a saved log, and the detail of each run in it."""
    reader = READERS[expectation.tool](expectation)
    lines = Lines(reader.skip_flood)
    for chunk in chunks(stream):
        for line in lines.feed(chunk):
            reader.feed(line)
    if rest := lines.rest():
        reader.feed(rest, whole=False)
    return reader.finish(), reader.details()
