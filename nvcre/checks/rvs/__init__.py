"""AMD's ROCm Validation Suite (RVS), which takes the place of DCGM's diagnostic."""

import re
from collections.abc import Iterator

from nvcre.api.catalog import Category
from nvcre.checks.check import GPUS, Check, Flag, Invocation, SavedLog, Setup
from nvcre.checks.rvs.reader import LEVELS, RvsReader

_LEVEL = re.compile(r"diagnostics/(?:rvs|dcgm)-level([1-4])")


def _invoke(setup: Setup) -> Invocation:
    return Invocation(expects={"dcgm_level": int(setup.category.flags["-r"])})


def _mistakes(category: Category) -> Iterator[str]:
    if category.flags.get("-r", "") not in map(str, LEVELS):
        yield "flags: must give -r a level from 2 to 5 for the tool rvs"


def _includes(category: str, other: str) -> bool:
    """A level counts for those below it, and for the level of DCGM that it runs in place of."""
    level, lower = _LEVEL.fullmatch(category), _LEVEL.fullmatch(other)
    return bool(level and lower and "rvs" in category and level[1] >= lower[1])


CHECK = Check(
    name="rvs",
    reader=RvsReader,
    invoke=_invoke,
    launch="pod",
    uses_network=False,
    examines=frozenset({"gpu"}),
    mistakes=_mistakes,
    includes=_includes,
    saved_log=SavedLog(
        summary="Judge the output of AMD's ROCm Validation Suite.",
        examples=("rvs -r 3 2>&1 | nvcre judge rvs - --level 3 --gpus 8",),
        flags=(Flag("--level", "dcgm_level", "The level asked for.", range(2, 6)), GPUS),
    ),
)
