"""A delta that carries on an open step is an append: one row of `events`, with the session's own row left as it is.

So while a session is busy, its last sequence is that of its events, and `records.py` reads it from there. The append
holds only if the record's version does, and two writers who took the same sequence conflict on it.
"""

from collections.abc import Iterable

from sqlalchemy import BigInteger, LargeBinary, Text, bindparam, cast, insert, select

from axlr.core.events import Event
from axlr.core.session import Session
from axlr.store.database import ConflictError, StorageError, Write
from axlr.store.tables import events, sessions
from axlr.store.transaction import Store

_values = cast(bindparam("number"), BigInteger), cast(bindparam("kind"), Text), cast(bindparam("data"), LargeBinary)
_APPEND = insert(events).from_select(
    ["session_id", "sequence", "type", "doc"],
    select(sessions.c.id, *_values).where(
        sessions.c.id == bindparam("key"), sessions.c.version == bindparam("version")
    ),
)


class NotAppendedError(Exception):
    """The deltas need a whole transaction. If there is a `doubt`, they are stored already if that event is."""

    def __init__(self, doubt: Event | None = None) -> None:
        self.doubt = doubt


async def append(store: Store, session: Session, epoch: int, deltas: Iterable[tuple[str, str]]) -> None:
    """For the holder of the claim at `epoch`, whose `session` is as of its last commit."""
    slot = await store.lock(session.id)
    if slot.work is not session or not session.takes_appends(epoch):
        store.unlock(slot)
        raise NotAppendedError
    try:
        new, record = session.append_deltas(deltas), session.record
    except BaseException:
        slot.work = None
        store.unlock(slot)
        raise
    writes = [
        Write(
            _APPEND, {"key": record.id, "version": record.version, "number": number, "kind": kind, "data": data}, True
        )
        for number, kind, data in new
    ]
    writes += store.announce_append(record.id)

    def settle(error: Exception | None) -> None:
        if error is None:
            store.journal.publish(record, new)
        else:
            slot.work = None
            store.journal.outdate(record.id)
        store.unlock(slot)

    try:
        await store.database.commit(writes, settle)
    except (ConflictError, StorageError) as error:
        raise NotAppendedError(new[0] if isinstance(error, StorageError) else None) from error
