"""A command is one transaction: everything that it changes is committed together, or not at all.

Within a process, a lock for each session or direct call puts its writers in line. Between processes the record's
version does that: the loser gets `ConflictError`, and starts again from what is stored.
"""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self, TypeVar, cast

from msgspec.structs import replace

from axlr.core.claim import Claim
from axlr.core.session import Session
from axlr.core.work import Change, Ref, Work
from axlr.store import records, salvage
from axlr.store.call_cache import CallCache
from axlr.store.damage import DamagedError
from axlr.store.database import ConflictError, Database, StorageError, Write
from axlr.store.journal import Journal
from axlr.store.parked import Parked

T = TypeVar("T")
MAX_ATTEMPTS = 100
_NO_CLAIM = Claim()


@dataclass(slots=True)
class _Slot:
    work_id: str
    work: Work | None
    """As committed, except while the lock is held."""
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    users: int = 0


CommitStep = Callable[["Transaction", Work], None]
"""Sees a change before it is committed, and may add to its transaction."""


def seal(transaction: "Transaction", work: Work) -> None:
    """Number the events. No later step changes the work."""
    work.seal()


def write_rows(transaction: "Transaction", work: Work) -> None:
    """The work's own rows go first, since its version guards the whole transaction."""
    transaction.writes[:0] = records.writes(work, claim_moved=transaction.claim_moved)


class Store:
    """Keeps a record in memory while a transaction or a run holds it, and then only if it is parked."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.journal = Journal(database)
        self.open_calls = CallCache(database, records.call)
        self.slice_turn = asyncio.Lock()
        """Held for each slice of a fork or a delete, so that no commit holds more than one."""
        self.commit_steps: Sequence[CommitStep] = (seal, write_rows)
        """A server has more of them, which `server.py` lists."""
        self.on_contention: Callable[[str, float], None] = lambda work_id, seconds_lost: None
        """A transaction has lost to another writer, and will try again."""
        self.announce_append: Callable[[str], Sequence[Write]] = lambda work_id: ()
        """What tells other nodes of deltas that `appends.py` stores."""
        self._slots: dict[str, _Slot] = {}
        self._parked = Parked()

    def hold(self, work_id: str) -> _Slot:
        slot = self._slots.get(work_id) or self._slots.setdefault(work_id, _Slot(work_id, self._parked.take(work_id)))
        slot.users += 1
        return slot

    def release(self, work_id: str) -> None:
        slot = self._slots[work_id]
        slot.users -= 1
        if not slot.users:
            del self._slots[work_id]
            if slot.work and not self.database.shared:
                self._parked.offer(slot.work)

    async def lock(self, work_id: str) -> _Slot:
        slot = self.hold(work_id)
        try:
            await slot.lock.acquire()
        except BaseException:
            self.release(work_id)
            raise
        return slot

    def unlock(self, slot: _Slot) -> None:
        slot.lock.release()
        self.release(slot.work_id)

    async def current(self, ref: Ref, *, trust_memory: bool = True) -> Work:
        """With no command's uncommitted change in it, until the caller next awaits."""
        slot = self._slots.get(ref.id)
        if trust_memory and slot and slot.work and slot.work.ref == ref and not slot.lock.locked():
            return slot.work
        with self.transaction() as transaction:
            work = await transaction.edit(ref, trust_memory=trust_memory)
            transaction.leave_unchanged()
            return work

    def transaction(self) -> "Transaction":
        return Transaction(self)

    async def transact(self, change: Callable[["Transaction"], Awaitable[T]]) -> T:
        """Run `change` and commit it, again from the start whenever someone else wrote first."""
        for attempt in range(MAX_ATTEMPTS):
            began = time.monotonic()
            with suppress(ConflictError), self.transaction() as transaction:
                result = await change(transaction)
                await transaction.commit()
                return result
            if transaction.work:
                self.on_contention(transaction.work.id, time.monotonic() - began)
            await asyncio.sleep(random.uniform(0, attempt / 1000))
        raise StorageError("other writers kept changing the same record")


class Transaction:
    """Changes at most one session or direct call, and may add its children.

    Leaving the `with` block without a commit forgets every change.
    """

    __slots__ = ("_after", "_slot", "_store", "_undo", "claim_before", "work", "writes")

    def __init__(self, store: Store) -> None:
        self._store = store
        self._slot: _Slot | None = None
        self._after: list[Callable[[], object]] = []
        self.work: Work | None = None
        self.writes: list[Write] = []
        self.claim_before = _NO_CLAIM
        self._undo: list[Callable[[], object]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        if self._slot:
            self._slot.work = None
            self._store.unlock(self._slot)
            self._fail()

    @property
    def claim_moved(self) -> bool:
        before, now = self.claim_before, self.work.claim if self.work else self.claim_before
        return (before.state, before.worker) != (now.state, now.worker)

    async def edit(self, ref: Ref, *, trust_memory: bool = False) -> Work:
        """`trust_memory` suits a writer that refuses nothing: if its copy is out of date, its commit conflicts."""
        database = self._store.database
        slot = await self._lock(ref.id)
        if slot.work is None or slot.work.ref != ref or (database.shared and not trust_memory):
            slot.work = await records.work(database, ref, self._store.open_calls)
        self.work, self.claim_before = slot.work, replace(slot.work.claim)
        return slot.work

    async def session(self, session_id: str) -> Session:
        return cast(Session, await self.edit(Ref(session_id, session_id)))

    async def session_to_delete(self, session_id: str) -> Session:
        """Also one that is damaged."""
        try:
            return await self.session(session_id)
        except DamagedError:
            self.work, self.claim_before = await salvage.stand_in(self._store.database, session_id)
            return self.work

    async def add(self, work: Work) -> None:
        (await self._lock(work.id)).work = self.work = work

    def leave_unchanged(self) -> None:
        """Unlock what was loaded and not changed, so that there is nothing to commit or to forget."""
        assert self._slot is not None
        self._store.unlock(self._slot)
        self._slot = self.work = None

    def after_commit(self, step: Callable[[], object]) -> None:
        """`step` runs even if the task that commits is cancelled meanwhile."""
        self._after.append(step)

    def on_failure(self, step: Callable[[], object]) -> None:
        """`step` undoes what was set aside for the commit, when that is not known to have happened."""
        self._undo.append(step)

    async def commit(self) -> None:
        store, work, slot = self._store, self.work, self._slot
        if work:
            for step in store.commit_steps:
                step(self, work)
            for child in work.change.children:
                self._include(child)
        elif not self.writes:
            return

        def settle(error: Exception | None) -> None:
            try:
                if error is None:
                    self._publish()
                else:
                    self._fail()
                if work and isinstance(error, StorageError):
                    store.journal.outdate(work.id)  # it may have been stored all the same
            finally:
                if slot and work:
                    slot.work = None if error or work.change.deleted else work
                    work.recent_entries += () if error else work.change.entries
                    work.change = Change()
                    self._store.unlock(slot)

        self._slot = None  # from here on, only the commit's end may unlock
        await store.database.commit(self.writes, settle)

    def _include(self, new: Work) -> None:
        """Nobody else knows of it yet, so it needs no lock."""
        inner = Transaction(self._store)
        inner.work, inner._after, inner._undo = new, self._after, self._undo
        for step in self._store.commit_steps:
            step(inner, new)
        self.writes += inner.writes

    def _fail(self) -> None:
        for step in self._undo:
            step()

    def _publish(self) -> None:
        if self.work and self.work.record:
            self._store.journal.publish(self.work.record, self.work.change.events, deleted=self.work.change.deleted)
        for step in self._after:
            step()

    async def _lock(self, work_id: str) -> _Slot:
        assert self._slot is None
        self._slot = await self._store.lock(work_id)
        return self._slot
