"""A group's result, from those of its pods and of its earlier attempts."""

from collections.abc import Sequence

from nvcre.api.result import Expectation, Result
from nvcre.judge.reasons import Finding, conclude, severity


def combine(
    results: Sequence[Result], expectation: Expectation, earlier: Sequence[Result] = ()
) -> Result:
    if not results:
        return conclude(Finding("NoOutput", "No pod left a result."), expectation.nodes)
    return min(results, key=severity)


def can_resume(result: Result) -> bool:
    return result.progress is not None and result.progress.checkpoint is not None
