"""A worker's lease on a session or direct call. Every write checks that it still holds."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Generic, TypeVar, cast

from axlr.core.errors import ApiError
from axlr.core.work import Work
from axlr.store.retries import outlast_failures
from axlr.store.transaction import Store, Transaction

W = TypeVar("W", bound=Work)


class LeaseLostError(Exception):
    """The work has another holder, or none. This one may write nothing more."""


class Lease(Generic[W]):
    def __init__(self, store: Store, work: W) -> None:
        """This process has just committed its claim on `work`."""
        self.work = work
        """As of the last read or write."""
        self.ref = work.ref
        self.epoch = work.claim.epoch
        self.held = True
        """Until a write of its own ends the operation or queues it for another worker."""
        self._store = store
        self._writes = work.claim.writes
        self._writing = asyncio.Lock()
        self._quiet_until = 0.0

    async def refresh(self, *, trust_memory: bool = True) -> W:
        """Commands may edit a session while its turn runs."""
        self.work = self._checked(await self._store.current(self.ref, trust_memory=trust_memory))
        return self.work

    async def commit(self, change: Callable[[W], Awaitable[None]]) -> None:
        """Exactly once, waiting out any storage failure. `change` may be called more than once."""

        async def attempt(transaction: Transaction) -> tuple[W, bool]:
            work = self._checked(await transaction.edit(self.ref, trust_memory=True))
            if work.claim.writes == self._writes:  # an earlier attempt took effect, and its reply was lost
                transaction.leave_unchanged()
                return work, work.busy
            if not work.busy:
                raise LeaseLostError
            work.claim.count_write(self._writes)
            await change(work)
            return work, work.busy and work.claim.epoch == self.epoch

        async with self._writing:  # Calls that overlap share the lease, and its writes are numbered in order.
            if not self.held:
                raise LeaseLostError
            self._writes += 1
            try:
                self.work, self.held = await outlast_failures(partial(self._store.transact, attempt), self.ref.id)
            except ApiError as error:
                raise LeaseLostError from error  # it was deleted, so it had ended

    def give_way(self, seconds: float) -> None:
        """Write nothing for a while, so that a command on another node can."""
        self._quiet_until = asyncio.get_running_loop().time() + seconds

    async def wait_for_others(self) -> None:
        if self._quiet_until:
            pause, self._quiet_until = self._quiet_until - asyncio.get_running_loop().time(), 0
            await asyncio.sleep(pause)

    def _checked(self, work: Work) -> W:
        if work.claim.epoch != self.epoch:
            raise LeaseLostError
        return cast("W", work)
