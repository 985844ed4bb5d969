"""What was under way when a dump was taken went on in the store that it came from. None of it may go on here too."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from sqlalchemy import ClauseElement, Connection, bindparam, select, union

from axlr.core import approvals
from axlr.core.errors import ApiError
from axlr.core.lifecycle import WAITS
from axlr.core.work import Ref
from axlr.store.damage import naming_faults
from axlr.store.database import Database, Row, StorageError, Write
from axlr.store.journal import load_unfinished
from axlr.store.tables import calls, sessions
from axlr.store.transaction import Store, Transaction

WARNING = "The store was {}, so this call may already have run. Check before you approve it."

_OPEN = union(
    select(sessions.c.id, sessions.c.id.label("session_id")).where(sessions.c.holder.is_not(None)),
    select(calls.c.session_id, calls.c.session_id.label("again")).where(
        calls.c.status.in_(WAITS), calls.c.session_id.is_not(None)
    ),
    select(calls.c.id, calls.c.session_id).where(
        calls.c.status.in_(("pending_approval", "running")), calls.c.session_id.is_(None)
    ),
)
_SESSIONS = (
    select(sessions.c.id, sessions.c.doc).where(sessions.c.id > bindparam("after")).order_by(sessions.c.id).limit(500)
)


@dataclass(slots=True)
class Reopened:
    waiting_calls: int = 0
    uncertain_calls: int = 0
    stopped_turns: int = 0


def reopen_after_restore(connection: Connection, how: str) -> Reopened:
    """Within the connection's transaction. It leaves no work queued, but for what is damaged and so cannot run."""
    return asyncio.run(_reopen_all(Store(_Uncommitted(connection)), WARNING.format(how)))


async def _reopen_all(store: Store, warning: str) -> Reopened:
    # No record is revised once a millisecond for long, so this also passes an earlier restore of the same backup.
    revision = time.time_ns() // 10**6
    counts = Reopened()

    async def change(ref: Ref, transaction: Transaction) -> None:
        work = await transaction.edit(ref)
        await load_unfinished(store.database, work)
        if ref.session_id and work.busy:
            counts.stopped_turns += 1
        work.reopen_after_restore(warning, revision)
        statuses = [call.status for call in work.change.calls.values()]
        counts.waiting_calls += statuses.count("pending_approval")
        counts.uncertain_calls += statuses.count("uncertain")

    for row in await store.database.fetch(_OPEN):
        with suppress(ApiError), naming_faults(ref := Ref(*row)):
            await store.transact(partial(change, ref))
    await _forget_grants(store)
    return counts


async def _forget_grants(store: Store) -> None:
    """Any of them may have been withdrawn since, and what they cover may have run."""

    async def forget(session_id: str, transaction: Transaction) -> None:
        approvals.forget_grants(await transaction.session(session_id))

    after = ""
    while rows := await store.database.fetch(_SESSIONS, after=after):
        for session_id, doc in rows:
            if b'"grants":' in doc:
                with suppress(ApiError):
                    await store.transact(partial(forget, session_id))
        after = rows[-1][0]


class _Uncommitted(Database):
    """A transaction that is already open, so that the store's own code can work in it."""

    shared = False

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection.dialect)
        self._execute = connection.execute

    async def open(self) -> None:
        pass

    async def close(self) -> None:
        pass

    async def fetch(self, statement: ClauseElement, /, **parameters: object) -> list[Row]:
        return [tuple(row) for row in self._execute(statement, parameters)]  # type: ignore[call-overload]

    async def _transact(self, submissions: Sequence[Sequence[Write]]) -> None:
        for writes in submissions:
            for write in writes:
                if not self._execute(write.statement, write.parameters).rowcount and write.guarded:  # type: ignore[call-overload]
                    raise StorageError("a record's version disagrees with its row")
