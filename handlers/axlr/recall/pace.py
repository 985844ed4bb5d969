"""Background work that gives way to turns."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

from axlr.store.database import ConflictError, StorageError

log = logging.getLogger(__name__)

POLL_SECONDS = 0.25
BUSY_SHARE = 0.25
"""The event loop is under load when it computes for more than this share of the time."""
REST_FACTOR = 30
"""Under load, a step is followed by a rest this many times as long."""
LONGEST_REST_SECONDS = 20


@contextmanager
def renewing(lease: float, renew: Callable[[], Awaitable[object]]) -> Iterator[None]:
    """Keeps a claim that lasts `lease` seconds alive during the block. With one server there is none, and it is 0."""

    async def keep() -> None:
        while lease:
            await asyncio.sleep(lease / 3)
            with suppress(StorageError, ConflictError):
                await renew()

    task = asyncio.create_task(keep())
    try:
        yield
    finally:
        task.cancel()


def background_cpu() -> float:
    """A clock for work that may wait for a provider, which costs this server nothing."""
    return time.process_time() - time.thread_time()


class Pace:
    """Must be used on the event loop's thread, whose CPU time it watches. `clock` tells how much a step cost."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.clock = clock
        self._wake = asyncio.Event()
        self._sampled = time.monotonic(), time.thread_time()
        self._busy = False

    def wake(self) -> None:
        self._wake.set()

    async def repeat(self, step: Callable[[], Awaitable[bool]]) -> None:
        """Run `step` for ever: without a pause while it says that there is more and the server is not under load."""
        fault = None
        while True:
            more, started = False, self.clock()
            self._wake.clear()
            try:
                more, fault = await step(), None
            except Exception as error:
                if repr(error) != fault:
                    expected = isinstance(error, StorageError)
                    log.error("indexing failed, and is tried again", extra={"cause": str(error)}, exc_info=not expected)
                fault = repr(error)
            await self.give_way(started)
            if not more:
                with suppress(TimeoutError):
                    async with asyncio.timeout(POLL_SECONDS * (4 if fault else 1)):
                        await self._wake.wait()

    async def give_way(self, started: float) -> None:
        """Rest after work that began at `started` by the clock, for as long as the load lasts."""
        until = time.monotonic() + min((self.clock() - started) * REST_FACTOR, LONGEST_REST_SECONDS)
        while self.under_load() and (left := until - time.monotonic()) > 0:
            await asyncio.sleep(min(left, POLL_SECONDS))

    def under_load(self) -> bool:
        (then, spent), now = self._sampled, (time.monotonic(), time.thread_time())
        if now[0] - then >= POLL_SECONDS / 2:
            self._sampled, self._busy = now, (now[1] - spent) / (now[0] - then) > BUSY_SHARE
        return self._busy
