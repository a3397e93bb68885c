"""The simulator outwaits an API server that is away."""

from collections.abc import Awaitable, Callable

import structlog
from tenacity import AsyncRetrying, retry_if_exception_type, wait_fixed

from nvcre.api.errors import ApiError, Unavailable

log = structlog.get_logger()


async def persist(write: Callable[[], Awaitable[object]]) -> None:
    """Repeat a write until it is answered. A refusal, as of an object that has gone, is logged."""

    async def attempt() -> None:
        await write()

    try:
        await AsyncRetrying(retry=retry_if_exception_type(Unavailable), wait=wait_fixed(0.5))(
            attempt
        )
    except ApiError as error:
        log.info("write refused", error=str(error))
