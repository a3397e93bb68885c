"""Runs coroutines side by side, and raises their errors as they are."""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any, TypeVar

T = TypeVar("T")
_AT_ONCE = 16


async def together(*work: Coroutine[Any, Any, T]) -> list[T]:
    """Run at once. The first error is raised after all have ended."""
    if len(work) < 2:
        return [await one for one in work]
    results = await asyncio.gather(*work, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results  # type: ignore[return-value]


async def in_bulk(work: Iterable[Coroutine[Any, Any, object]]) -> None:
    """As `together`, for more requests than the API server should get at once."""
    limit = asyncio.Semaphore(_AT_ONCE)

    async def limited(one: Coroutine[Any, Any, object]) -> None:
        try:
            async with limit:
                await one
        finally:
            one.close()

    await together(*map(limited, work))
