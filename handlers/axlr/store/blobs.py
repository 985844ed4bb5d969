"""The bytes of images and documents. Each is stored once, and goes with the last entry that uses it.

On PostgreSQL the row locks order a new use against the removal of the last one. SQLite has one writer.
"""

import hashlib
from collections.abc import Iterable, Iterator

from sqlalchemy import (
    BigInteger,
    ClauseElement,
    ColumnElement,
    Text,
    bindparam,
    cast,
    delete,
    exists,
    func,
    insert,
    select,
    text,
)

from axlr.core.content import Blobs, Media
from axlr.core.errors import ApiError
from axlr.core.transcript import Entry
from axlr.store.damage import MISPLACED, MISSING, DamagedError
from axlr.store.database import Database, Write
from axlr.store.slices import SLICE_ROWS
from axlr.store.tables import blob_uses, blobs

_named = blobs.c.sha256 == bindparam("sha256")
_DATA = select(blobs.c.data).where(_named)
_IN_USE = select(blob_uses.c.position).where(blob_uses.c.sha256 == bindparam("sha256")).limit(1)
_ADD = text("INSERT INTO blobs (sha256, data) VALUES (:sha256, :data) ON CONFLICT DO NOTHING")
_USE = insert(blob_uses).from_select(
    ["session_id", "position", "sha256"],
    select(cast(bindparam("session"), Text), cast(bindparam("entry"), BigInteger), blobs.c.sha256)
    .where(_named)
    .with_for_update(read=True),
)
COPY_USES = insert(blob_uses).from_select(
    ["session_id", "position", "sha256"],
    select(cast(bindparam("key"), Text), blob_uses.c.position, blob_uses.c.sha256).where(
        blob_uses.c.session_id == bindparam("parent"),
        blob_uses.c.position.between(bindparam("first"), bindparam("last")),
    ),
)

_own = blob_uses.c.session_id == bindparam("key")
_size = select(func.length(blobs.c.data)).where(blobs.c.sha256 == blob_uses.c.sha256).scalar_subquery()
LAST_USES = (
    select(func.coalesce(_size, 0), blob_uses.c.position)
    .where(_own)
    .order_by(blob_uses.c.position.desc())
    .limit(SLICE_ROWS)
)


def _release(which: ColumnElement[bool]) -> tuple[ClauseElement, ...]:
    going = _own & which
    used_here = blobs.c.sha256.in_(select(blob_uses.c.sha256).where(going))
    used_elsewhere = exists().where(blob_uses.c.sha256 == blobs.c.sha256, ~going)
    return (
        select(blobs.c.sha256).where(used_here).order_by(blobs.c.sha256).with_for_update(),
        delete(blobs).where(used_here, ~used_elsewhere),
        delete(blob_uses).where(going),
    )


RELEASE = _release(blob_uses.c.position >= bindparam("edge"))
"""Ends a session's uses from the position `edge` on."""
RELEASE_ONE = _release(blob_uses.c.position == bindparam("edge"))


def checked(sha256: str, data: bytes) -> bytes:
    if hashlib.sha256(data).hexdigest() != sha256:
        raise DamagedError(f"the image or document {sha256}", MISPLACED)
    return data


async def load(database: Database, media: Iterable[Media]) -> Blobs:
    found = {}
    for sha256 in {part.sha256 for part in media}:
        rows = await database.fetch(_DATA, sha256=sha256)
        if not rows:
            if await database.fetch(_IN_USE, sha256=sha256):
                raise DamagedError(f"the image or document {sha256}", MISSING)
            raise ApiError("not_found", "the session was deleted")
        found[sha256] = checked(sha256, bytes(rows[0][0]))
    return found


def writes(session_id: str, entries: Iterable[Entry], new: Blobs) -> Iterator[Write]:
    """An entry may also name bytes that are stored already. If they have just gone, it conflicts."""
    for sha256, data in new.items():
        yield Write(_ADD, {"sha256": sha256, "data": data})
    for entry in entries:
        for sha256 in {part.sha256 for part in entry.content if type(part) is Media}:
            yield Write(_USE, {"session": session_id, "entry": entry.position, "sha256": sha256}, guarded=True)
