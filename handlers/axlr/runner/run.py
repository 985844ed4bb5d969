"""One operation on one worker, and what cuts it short: a cancel, a revocation, the turn's deadline or a stop."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Generic

from axlr.core.errors import ApiError
from axlr.core.events import Event
from axlr.core.session import Session
from axlr.core.usage import Usage
from axlr.providers.types import Delta
from axlr.runner.components import Components
from axlr.runner.lease import Lease, W
from axlr.store import appends, journal, records

CLOCK_GRAIN = 0.002 + time.get_clock_info("monotonic").resolution
"""Timers may be early: uvloop keeps time in whole milliseconds, and Windows in ticks of 16."""


class CutShortError(Exception):
    """A cancel, a revocation, the turn's deadline or a stop has ended the step under way."""


class _Scope:
    """A step under way, which is in `under_way` for as long. Cutting it raises CutShortError there."""

    def __init__(self, under_way: set["_Scope"], deadline: float | None, stoppable: bool) -> None:
        self.stoppable = stoppable
        self._under_way, self._timeout = under_way, asyncio.timeout_at(deadline)

    def cut(self) -> None:
        if not self._timeout.expired():
            self._timeout.reschedule(0)

    async def __aenter__(self) -> None:
        await self._timeout.__aenter__()
        self._under_way.add(self)

    async def __aexit__(self, kind: type[BaseException] | None, error: BaseException | None, trace: Any) -> None:
        self._under_way.remove(self)
        try:
            await self._timeout.__aexit__(kind, error, trace)
        except TimeoutError:
            raise CutShortError from None
        if isinstance(error, TimeoutError) and self._timeout.expired():
            raise CutShortError from None


class Run(Generic[W]):
    def __init__(self, components: Components, work: W) -> None:
        self.components = components
        self.lease = Lease(components.store, work)
        self.cancelled = work.cancelling
        self.stopping = False
        self.revocation: ApiError | None = None
        self.calls_changed = asyncio.Event()
        """Wakes it while calls overlap: one has ended, or a decision may have begun another."""
        self.unstored_usage: Usage | None = None
        """Of a reply that has come and is not stored yet. It is paid for, however the run ends."""
        self._loop = asyncio.get_running_loop()
        self._began: float | None = None
        """When the turn would have begun, had it never waited."""
        self._scopes: set[_Scope] = set()

    @property
    def work(self) -> W:
        return self.lease.work

    async def commit(self, change: Callable[[W], object], *, unless_stored: Event | None = None) -> None:
        """Store progress. Once the run is cancelled there is no more of that, and this raises CutShortError."""

        async def progress(work: W) -> None:
            self.cancelled |= work.cancelling
            if self.cancelled:
                raise CutShortError
            self._clock(work)
            if not (unless_stored and await journal.holds(self.components.store.database, work.id, unless_stored)):
                change(work)

        await self.lease.wait_for_others()
        await self.lease.commit(progress)

    async def stream(self: "Run[Session]", deltas: Sequence[Delta]) -> None:
        """As a commit of `Session.stream`. Most deltas carry on an open step, and take a cheaper way."""
        lease = self.lease
        self.components.starts.note_delta()
        await lease.wait_for_others()
        try:
            await appends.append(self.components.store, lease.work, lease.epoch, deltas)
        except appends.NotAppendedError as refusal:
            await self.commit(lambda session: session.stream(deltas), unless_stored=refusal.doubt)

    async def conclude(self, change: Callable[[W], object]) -> None:
        """Store how something ended, cancelled or not. If that ends the turn early, what was streamed is kept."""

        async def ending(work: W) -> None:
            self.cancelled |= work.cancelling
            self._clock(work)
            await journal.load_unfinished(self.components.store.database, work)
            change(work)

        await self.lease.commit(ending)

    def start_clock(self) -> None:
        """A direct call has no deadline but its tool's own."""
        if record := self.work.record:
            self._began = self._loop.time() - record.turn.seconds

    @property
    def deadline(self) -> float | None:
        return None if self._began is None else self._began + self.components.config.runs.timeout_seconds

    @property
    def past_deadline(self) -> bool:
        return (deadline := self.deadline) is not None and deadline <= self._loop.time() + CLOCK_GRAIN

    @property
    def timeout_message(self) -> str:
        return f"The turn ran for longer than its limit of {self.components.config.runs.timeout_seconds:g} s."

    def cancel(self) -> None:
        self.cancelled = True
        for scope in self._scopes:
            scope.cut()

    def revoke(self, reason: ApiError) -> None:
        self.revocation = reason
        self.cancel()

    def stop(self) -> None:
        self.stopping = True
        for scope in self._scopes:
            if scope.stoppable:
                scope.cut()

    async def recheck(self) -> None:
        """Learn of a cancel that another node took, or of a new holder. Either way, the step under way must end."""
        with suppress(ApiError):
            stored = await records.head(self.components.store.database, self.lease.ref)
            if stored.claim.epoch == self.lease.epoch and not stored.cancelling:
                self.calls_changed.set()
                return
        self.cancel()

    def interruptible(self, *, stoppable: bool = True) -> "_Scope":
        """Only inside this can a run be cut short, so it never loses a result between having it and storing it."""
        if self.cancelled or self.stopping or self.past_deadline:
            raise CutShortError
        return _Scope(self._scopes, self.deadline, stoppable)

    def _clock(self, work: W) -> None:
        if self._began is not None:
            work.clock(self._loop.time() - self._began)
