"""Background work that gives way to turns."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress

from axlr.core.periodic import repeating
from axlr.store.database import ConflictError, StorageError
from axlr.store.retries import repeat_on_store

POLL_SECONDS = 0.25
BUSY_SHARE = 0.25
"""The event loop is under load when it computes for more than this share of the time."""
REST_FACTOR = 30
"""Under load, a step is followed by a rest this many times as long."""
LONGEST_REST_SECONDS = 20


def renewing(lease: float, renew: Callable[[], Awaitable[object]]) -> AbstractAsyncContextManager[None]:
    """Keeps a claim that lasts `lease` seconds alive during the block. With one server there is none, and it is 0."""

    async def keep() -> None:
        with suppress(StorageError, ConflictError):
            await renew()

    return repeating("renewing a claim", keep, lease / 3) if lease else nullcontext()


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

        async def paced() -> bool:
            started = self.clock()
            more = await step()
            await self.give_way(started)
            return more

        self.wake()
        await repeat_on_store("indexing", paced, POLL_SECONDS, self._wake)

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
