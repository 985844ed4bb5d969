"""The sessions that the index has yet to look at.

A note is one small row in the transaction of the change itself, so no crash loses it, and it is dropped only after
the index has stored that change. It says where to look and not what happened, so acting on it twice does no harm.
"""

from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from sqlalchemy import bindparam, delete, insert, select

from axlr.core.record import SessionRecord
from axlr.core.work import Change, Work
from axlr.store.database import Database, Write
from axlr.store.lists import LIMIT
from axlr.store.tables import unindexed
from axlr.store.transaction import Transaction

SEARCHED_ROLES = ("user", "assistant")

_ADD = insert(unindexed).values(session_id=bindparam("session_id"), owner=bindparam("owner")).inline()
_OLDEST = select(unindexed).order_by(unindexed.c.id).limit(LIMIT)
_OF_OWNER = select(unindexed.c.id).where(unindexed.c.owner == bindparam("owner")).limit(LIMIT)
_DROP = delete(unindexed).where(unindexed.c.id.between(bindparam("first"), bindparam("last")))


class BacklogNote(NamedTuple):
    id: int
    session_id: str
    owner: str


def note(transaction: Transaction, work: Work) -> None:
    if work.record and _may_matter(work.record, work.change):
        transaction.writes.append(Write(_ADD, {"session_id": work.id, "owner": work.owner}))


def _may_matter(record: SessionRecord, change: Change) -> bool:
    """New text, a fork, a deletion or a new title. One that is generated during a turn is noted when it stops."""
    if change.entries and any(entry.content and entry.role in SEARCHED_ROLES for entry in change.entries):
        return True
    if change.deleted or not record.version or (change.revised and not change.events):
        return bool(record.version or record.title or record.message_count)
    return bool(record.title) and not record.claim.busy


async def oldest(database: Database, limit: int) -> list[BacklogNote]:
    return list(map(BacklogNote._make, await database.fetch(_OLDEST, limit=limit)))


async def count(database: Database, owner: str, limit: int) -> int:
    return len(await database.fetch(_OF_OWNER, owner=owner, limit=limit))


async def drop(database: Database, notes: Iterable[BacklogNote]) -> None:
    """By unbroken runs of ids: on PostgreSQL, a gap may be a note that is not committed yet."""
    runs = [[note.id for _, note in run] for _, run in groupby(enumerate(notes), lambda pair: pair[1].id - pair[0])]
    if runs:
        await database.commit([Write(_DROP, {"first": ids[0], "last": ids[-1]}) for ids in runs])
