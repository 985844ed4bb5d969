"""Copying a session's entries to a fork, in slices and inside the database."""

import asyncio

from sqlalchemy import Text, bindparam, cast, insert, select

from axlr.store import blobs, orphans, records
from axlr.store.database import Database, Write
from axlr.store.tables import entries
from axlr.store.transaction import Store, Transaction

_span = entries.c.session_id == bindparam("parent"), entries.c.position.between(bindparam("first"), bindparam("last"))
_COPY = insert(entries).from_select(
    ["session_id", "position", "seq", "doc"],
    select(cast(bindparam("key"), Text), entries.c.position, entries.c.seq, entries.c.doc).where(*_span),
)
_RAIL = select(*records.ENTRY_ROW).where(*_span, entries.c.seq.is_(None)).order_by(entries.c.position)


async def copy_entries(store: Store, transaction: Transaction, parent_id: str, end: int) -> None:
    """Give the fork that `transaction` adds the entries before `end`. They are removed again unless it commits."""
    database, fork = store.database, transaction.work
    assert fork is not None
    transaction.on_failure(lambda: database.submit([orphans.abandon(fork.id)]))
    first = 0
    while first < end:
        async with store.slice_turn:
            last = await records.slice_end(database, parent_id, first, end) - 1
            span = {"key": fork.id, "parent": parent_id, "first": first, "last": last}
            note = orphans.copying(fork.id, first=not first)
            await database.commit([note, Write(_COPY, span), Write(blobs.COPY_USES, span)])
        first = last + 1
    if end:
        # A session's rows go only after its record. If that is still there, every slice was whole.
        await records.session_record(database, parent_id)
        transaction.writes.append(orphans.adopt(fork.id))


async def context_start(database: Database, session_id: str, end: int) -> int:
    """Where the model's context began when the session had `end` entries."""
    first = start = 0
    while first < end:
        last = await records.slice_end(database, session_id, first, end) - 1
        for row in await database.fetch(_RAIL, parent=session_id, first=first, last=last):
            if (keeps_from := records.decode_entry(session_id, *row).keeps_from) is not None:
                start = keeps_from
        first = last + 1
        await asyncio.sleep(0)
    return start
