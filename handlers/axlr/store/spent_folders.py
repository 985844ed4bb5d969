"""Folders of workspaces that are to be removed. A note outlives a crash, and reaches the nodes that have the root.

A delete commits its note with it. A fork commits one before it copies, and takes it back with its record.
"""

from sqlalchemy import bindparam, delete, insert, or_, select, update

from axlr.core.values import new_id, timestamp
from axlr.store.database import Database, Write
from axlr.store.tables import spent_folders as notes

_BATCH = 100

_named = notes.c.id == bindparam("key")
_copying = notes.c.copying_since.is_not(None)
_ADD = insert(notes).values(
    id=bindparam("key"), workspace=bindparam("name"), place=bindparam("path"), copying_since=bindparam("time")
)
_ADOPT = delete(notes).where(_named, _copying)
_ABANDON = update(notes).where(_named).values(copying_since=None)
_FORGET = delete(notes).where(_named)
_DUE = (
    select(notes.c.id, notes.c.place, notes.c.copying_since)
    .where(notes.c.workspace == bindparam("name"), or_(~_copying, notes.c.copying_since < bindparam("cutoff")))
    .where(notes.c.place.like(bindparam("pattern")))
    .order_by(notes.c.id)
    .limit(_BATCH)
)
_ANY = (
    select(notes.c.id).where(notes.c.workspace == bindparam("name"), notes.c.place.like(bindparam("pattern"))).limit(1)
)


def add(workspace: str, place: str, *, copying: bool = False) -> tuple[str, Write]:
    """The note's id, and what stores it."""
    key = new_id()
    return key, Write(_ADD, {"key": key, "name": workspace, "path": place, "time": timestamp() if copying else None})


def adopt(key: str) -> Write:
    """Goes with a fork's record. It conflicts once the copy has been given up."""
    return Write(_ADOPT, {"key": key}, guarded=True)


def abandon(key: str) -> Write:
    """Does nothing to a fork that has its record."""
    return Write(_ABANDON, {"key": key})


def forget(key: str) -> Write:
    return Write(_FORGET, {"key": key})


async def due(database: Database, workspace: str, part_of_place: str, cutoff: str) -> list[tuple[str, str]]:
    """Ids and places. It also gives up the copies that began before `cutoff`, which are then due the next time."""
    rows = await database.fetch(_DUE, name=workspace, pattern=f"%{part_of_place}%", cutoff=cutoff)
    if stalled := [abandon(key) for key, _, since in rows if since]:
        await database.commit(stalled)
    return [(key, place) for key, place, since in rows if not since]


async def any_left(database: Database, workspace: str, part_of_place: str) -> bool:
    return bool(await database.fetch(_ANY, name=workspace, pattern=f"%{part_of_place}%"))
