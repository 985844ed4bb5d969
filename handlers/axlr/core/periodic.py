"""The one way to run something in the background, again and again."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from axlr.core.tasks import Tasks

log = logging.getLogger(__name__)

Job = Callable[[], Awaitable[bool | None]]
"""Returns True if there is more to do."""


async def repeat(name: str, job: Job, seconds: float, sooner: asyncio.Event | None = None) -> None:
    """For ever: every `seconds`, whenever `sooner` is set, and at once while the job says that there is more."""
    sooner, fault = sooner or asyncio.Event(), None
    while True:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await sooner.wait()
        sooner.clear()
        try:
            while await job():
                await asyncio.sleep(0)
            fault = None
        except Exception as error:
            if repr(error) != fault:  # one that comes back at every round is logged once
                log.exception("a background job broke", extra={"job": name})
            fault = repr(error)


@asynccontextmanager
async def repeating(name: str, job: Job, seconds: float) -> AsyncIterator[None]:
    """The same, during the block."""
    tasks = Tasks()
    tasks.spawn(repeat(name, job, seconds))
    try:
        yield
    finally:
        await tasks.cancel()
