"""For work that has nobody to report a storage failure to, and must not be dropped."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from itertools import count
from typing import TypeVar

from axlr.core.periodic import Job, repeat
from axlr.store.database import ConflictError, StorageError

log = logging.getLogger(__name__)

T = TypeVar("T")
RETRY_SECONDS = 0.5
INTERVAL_SECONDS = 0.25


async def outlast_failures(job: Callable[[], Awaitable[T]], subject: str) -> T:
    """Run `job` again until the store works. `subject` names it in the log."""
    failures = count()
    while True:
        try:
            return await job()
        except StorageError as error:
            if not next(failures):
                log.error("storage failed; the work waits for it", extra={"id": subject, "cause": str(error)})
            await asyncio.sleep(RETRY_SECONDS)


async def repeat_on_store(
    name: str, job: Job, seconds: float = INTERVAL_SECONDS, sooner: asyncio.Event | None = None
) -> None:
    """`repeat`, for a job that uses the store: a round that the store fails is made up for without the full wait."""

    async def patiently() -> bool | None:
        try:
            return await outlast_failures(job, name)
        except ConflictError:  # another node was at the same rows
            await asyncio.sleep(INTERVAL_SECONDS)
            return True

    await repeat(name, patiently, seconds, sooner)
