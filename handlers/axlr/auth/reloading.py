"""Loading files again when they change."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

from axlr.config import ConfigError
from axlr.core.periodic import repeating
from axlr.system.private import changed_ns

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.5

T = TypeVar("T")


@asynccontextmanager
async def reloading(
    what: str, files: Sequence[str], load: Callable[[], T], apply: Callable[[T], None]
) -> AsyncIterator[Callable[[], Awaitable[None]]]:
    """Applies what `load` gives, at once and after each change of `files`. Only the first failure is raised.

    It yields a function that looks for a change without waiting for the next poll.
    """
    # In the loop's shared pool, a revocation would wait behind whatever else was queued there.
    thread = ThreadPoolExecutor(1, "reload")
    loaded, loading = versions_of(files), asyncio.Lock()

    async def look() -> None:
        nonlocal loaded
        async with loading:
            if (current := versions_of(files)) == loaded:
                return
            try:
                apply(await asyncio.wrap_future(thread.submit(load)))
            except (ConfigError, OSError) as error:
                logger.error("reload failed, keeping the old %s", what, extra={"files": files, "cause": str(error)})
            else:
                logger.info("reloaded the %s", what)
            loaded = current  # only now, so that a cancelled caller leaves the change to the next one

    apply(load())
    try:
        async with repeating(f"reloading the {what}", look, POLL_SECONDS):
            yield look
    finally:
        thread.shutdown(wait=False)


class FileVersion(NamedTuple):
    inode: int
    size: int
    changed_ns: int


def versions_of(files: Sequence[str | Path]) -> list[FileVersion | None]:
    """Follows links, so that Kubernetes' swap of a secret's folder counts as a change."""
    versions: list[FileVersion | None] = []
    for file in files:
        try:
            status = Path(file).stat()
        except OSError:
            versions.append(None)
        else:
            versions.append(FileVersion(status.st_ino, status.st_size, changed_ns(status)))
    return versions
