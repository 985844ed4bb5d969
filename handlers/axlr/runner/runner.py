"""The tasks that drive sessions and direct calls. Work runs here, never in a request's task."""

import asyncio
import logging
import sys
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any

from axlr.core import settings
from axlr.core.errors import ApiError
from axlr.core.tasks import Tasks
from axlr.core.usage import Usage
from axlr.core.work import Ref, Work
from axlr.providers.types import ProviderError
from axlr.runner import children, listing, overlap, standing, summaries, titles
from axlr.runner.background import Background
from axlr.runner.components import Components
from axlr.runner.lease import LeaseLostError
from axlr.runner.run import CutShortError, Run
from axlr.runner.shares import WaitingRoom
from axlr.runner.turn import TurnLoop
from axlr.store import audit
from axlr.store.damage import naming_faults
from axlr.store.database import StorageError
from axlr.store.journal import load_unfinished
from axlr.store.retries import RETRY_SECONDS
from axlr.store.transaction import Transaction

log = logging.getLogger(__name__)

HAND_OVER_SECONDS = 2


class Runner:
    def __init__(self, components: Components) -> None:
        self.components = components
        self.stopping = False
        self.queued = 0
        """Runs that wait for one of `runs.max_concurrent` places."""
        self.runs: dict[str, Run[Any]] = {}
        self.background = Background(components)
        self._unlisted: set[Run[Any]] = set()
        """Runs that wait for this node's principals file to catch up. They do not count as revoked yet."""
        self._tasks, self._chores = Tasks(), Tasks()
        # Among several nodes, work waits in the database until the queue has a place for it here.
        places = sys.maxsize if components.store.database.shared else components.config.runs.max_concurrent
        self._turn_places, self._call_places = WaitingRoom(places), WaitingRoom(places)
        components.principals.on_reload(self.end_all_revoked)

    def start(self, work: Work) -> asyncio.Task[None]:
        """Drive work whose claim this process has just committed."""
        if outdated := self.runs.get(work.id):
            outdated.cancel()
        run = self.runs[work.id] = Run(self.components, work)
        run.stopping = self.stopping
        if listing.may_lag(run):
            self._unlisted.add(run)
        self._end_revoked([run])
        self.components.store.hold(work.id)
        return self._tasks.spawn(self._drive(run))

    async def take_over(
        self, ref: Ref, worker: str, free: Callable[[Work], Awaitable[bool]] | None = None
    ) -> asyncio.Task[None] | None:
        """Claim queued or orphaned work unless it is not `free`, recover it, and drive what is left of it."""
        started: list[asyncio.Task[None]] = []

        async def claim(transaction: Transaction) -> None:
            work = await transaction.edit(ref)
            if not work.busy or (free and not await free(work)):
                raise LeaseLostError
            await load_unfinished(self.components.store.database, work)
            for call in work.running if work.claim.state == "held" else ():
                if not call.fenced and await audit.shows_fence(self.components.store.database, call.call_id):
                    work.restore_fence(call)
            work.take_over(worker)
            if work.busy and not work.change.queued:  # the queue starts a turn that recovery has begun
                transaction.after_commit(lambda: started.append(self.start(work)))

        with suppress(LeaseLostError, ApiError), naming_faults(ref):
            await self.components.store.transact(claim)
        return started[0] if started else None

    def cancel(self, session_id: str, epoch: int) -> None:
        if (run := self.runs.get(session_id)) and run.lease.epoch == epoch:
            run.cancel()

    async def stop(self) -> None:
        """Drop model requests, which start again after a restart, and wait for running calls to end."""
        self.stopping = True
        for run in self.runs.values():
            run.stop()
        await self._tasks.wait()

    async def close(self) -> None:
        """Kill what still runs. A call that was fenced stays so, and recovery finds it uncertain."""
        self.stopping = True
        await asyncio.gather(self._tasks.cancel(), self._chores.cancel())

    def tell_worker(self, transaction: Transaction, work: Work) -> None:
        self.background.pass_on_delete(transaction, work)
        if work.change.cancelled:
            transaction.after_commit(lambda: self.cancel(work.id, work.claim.epoch))
        elif work.change.begun and (run := self.runs.get(work.id)):
            transaction.after_commit(run.calls_changed.set)

    def end_all_revoked(self) -> None:
        """After the principals or the agents have changed."""
        self._end_revoked(self.runs.values())
        self.background.end_revoked()

    def _end_revoked(self, runs: Iterable[Run[Any]]) -> None:
        for run in runs:
            if run in self._unlisted:
                continue
            if reason := standing.revocation(self.components.principals, self.components.agents, run.work):
                run.revoke(reason)

    async def _drive(self, run: Run[Any]) -> None:
        try:
            with suppress(LeaseLostError), self.components.telemetry.operation(run.work.record):
                await self._drive_to_an_end(run)
        finally:
            self.components.store.release(run.lease.ref.id)
            if self.runs.get(run.lease.ref.id) is run:
                del self.runs[run.lease.ref.id]
            if self.stopping:  # its streams were kept open until now
                self.components.store.journal.outdate(run.lease.ref.id)
        if (record := run.work.record) and not run.lease.held and titles.is_due(self.components, record):
            self._chores.spawn(titles.give_title(self.components, record))

    async def _drive_to_an_end(self, run: Run[Any]) -> None:
        places = self._turn_places if run.lease.ref.session_id else self._call_places
        try:
            if run in self._unlisted:
                await self._wait_until_listed(run)
            await self._wait_for_a_place(run, places)
            try:
                await self.components.starts.wait()
                run.start_clock()
                turn = TurnLoop(run)
                while run.lease.held:
                    await _next_step(run, turn)
            finally:
                places.leave(run.work.owner)
        except CutShortError:
            if run.revocation:
                log.warning("a revoked principal's work was ended", extra={"id": run.work.id, "owner": run.work.owner})
                await _abort(run, run.revocation.code, run.revocation.message)
            elif run.stopping and not run.cancelled and not run.past_deadline:
                await _hand_over(run)
            else:
                await _abort(run, "timeout", run.timeout_message)
        except ProviderError as error:
            log.warning("a model request failed", extra={"session_id": run.lease.ref.id, "cause": error.message})
            await _abort(run, error.code, error.message, error.usage)
        except ApiError as error:
            await _abort(run, error.code, error.message)
        except LeaseLostError:
            raise
        except Exception:
            log.exception("an operation broke", extra={"id": run.lease.ref.id})
            await _abort(run, "internal_error", "The operation broke; the server's log has the cause.")

    async def _wait_until_listed(self, run: Run[Any]) -> None:
        try:
            await listing.wait_until_listed(run)
        finally:
            self._unlisted.remove(run)
        self._end_revoked([run])

    async def _wait_for_a_place(self, run: Run[Any], places: WaitingRoom) -> None:
        if places.enter_at_once(run.work.owner):
            return
        self.queued += 1
        try:
            async with run.interruptible():
                await places.enter(run.work.owner)
        finally:
            self.queued -= 1


async def _next_step(run: Run[Any], turn: TurnLoop) -> None:
    try:
        if overlap.belongs_elsewhere(run):
            await run.commit(Work.queue)
        elif folder := run.components.folders.missing(run.work.record):
            async with run.interruptible():
                await run.components.folders.prepare(folder)
        elif run.work.running:
            await overlap.execute_running(run)
        elif run.work.calls:  # only those of `delegate` are left for a worker without being begun
            await children.begin(run)
        elif run.work.packing:
            await summaries.pack(run)
        else:
            await turn.step()
    except StorageError:  # only a read can raise it, and nothing was asked or run on the strength of that read
        async with run.interruptible():
            await asyncio.sleep(RETRY_SECONDS)


async def _hand_over(run: Run[Any]) -> None:
    """The limit on restarts is for a turn that brings servers down. One deploy may move a turn from node to node."""
    if (record := run.work.record) and record.turn.restarts:
        with suppress(TimeoutError):
            async with asyncio.timeout(HAND_OVER_SECONDS):
                await run.conclude(settings.forget_restarts)


async def _abort(run: Run[Any], code: str, message: str, usage: Usage | None = None) -> None:
    await run.conclude(lambda work: work.abort(code, message, usage or run.unstored_usage))
