"""The deltas of a step that is over, compressed together. As rows of their own they take fifty times their text.

A bundle is the very bytes of its events, one on each line, and takes the row of the last of them. So a replay is
unchanged, and the first row at or after a sequence is still the one that holds it. The commit that ends a step leaves
a note, and a background job does the work.
"""

import asyncio
import zlib
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from sqlalchemy import Integer, bindparam, delete, insert, select, update

from axlr.core.events import DELTAS, Event
from axlr.store.damage import DamagedError
from axlr.store.database import Database, Write
from axlr.store.tables import events, unbundled

BUNDLE = "deltas"
"""The type of such a row."""
FEWEST_EVENTS = 4

_NOTE = insert(unbundled)
_NOTES = select(unbundled).order_by(*unbundled.primary_key).limit(bindparam("limit", type_=Integer))
_this_note = (
    unbundled.c.session_id == bindparam("key"),
    unbundled.c.last_sequence == bindparam("last"),
    unbundled.c.after_sequence == bindparam("after"),
)
_ADVANCE = update(unbundled).where(*_this_note).values(after_sequence=bindparam("done"))
_DROP_NOTE = delete(unbundled).where(*_this_note)
_own = events.c.session_id == bindparam("key")
# An update, so that it stores nothing for a session that has been removed meanwhile.
_STORE = (
    update(events)
    .where(_own, events.c.sequence == bindparam("last"))
    .values(type=BUNDLE, span=bindparam("count"), doc=bindparam("bundle"))
)
_DROP_ROWS = delete(events).where(_own, events.c.sequence >= bindparam("first"), events.c.sequence < bindparam("last"))


class BundleNote(NamedTuple):
    """The events after `after`, through `last`, have yet to be bundled."""

    session_id: str
    last: int
    after: int


def note(session_id: str, streamed: range) -> list[Write]:
    if len(streamed) < FEWEST_EVENTS:
        return []
    return [Write(_NOTE, {"session_id": session_id, "last_sequence": streamed[-1], "after_sequence": streamed[0] - 1})]


async def notes(database: Database, limit: int) -> list[BundleNote]:
    return list(map(BundleNote._make, await database.fetch(_NOTES, limit=limit)))


def advance(found: BundleNote, done: int) -> Write:
    """Of two nodes that work on one note, the second conflicts here."""
    place = {"key": found.session_id, "last": found.last, "after": found.after, "done": done}
    return Write(_ADVANCE if done < found.last else _DROP_NOTE, place, guarded=True)


async def writes(session_id: str, batch: Sequence[Event]) -> list[Write]:
    """Any other event keeps its row, where queries find it by its type."""
    found = []
    for are_deltas, group in groupby(batch, lambda event: event.type in DELTAS):
        if are_deltas and len(run := list(group)) > 1:
            bundle = await asyncio.to_thread(zlib.compress, b"\n".join(event.data for event in run))
            place = {"key": session_id, "first": run[0].sequence, "last": run[-1].sequence}
            found += [  # in the order in which a removal locks these rows
                Write(_DROP_ROWS, place),
                Write(_STORE, place | {"count": len(run), "bundle": bundle}, guarded=True),
            ]
    return found


def unbundle(session_id: str, sequence: int, kind: str, doc: bytes) -> list[tuple[int, str | None, bytes]]:
    """The sequence, the type if the row tells it, and the bytes of each event in a row."""
    if kind != BUNDLE:
        return [(sequence, kind, doc)]
    try:
        lines = zlib.decompress(doc).split(b"\n")
    except zlib.error:
        raise DamagedError(f"event {sequence} of session {session_id}", "its bundle cannot be unpacked") from None
    return [(number, None, line) for number, line in enumerate(lines, sequence - len(lines) + 1)]
