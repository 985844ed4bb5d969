"""Reads and writes of sessions, calls and entries: the only place where they turn into rows and back."""

import asyncio
from collections.abc import Iterable, Iterator

from msgspec import json
from msgspec.structs import replace
from sqlalchemy import ClauseElement, Table, bindparam, case, delete, func, insert, select, union_all, update

from axlr.core.call import Call
from axlr.core.claim import Claim
from axlr.core.direct import DirectCall
from axlr.core.errors import ApiError
from axlr.core.record import SessionRecord
from axlr.core.session import Session
from axlr.core.transcript import Entry
from axlr.core.work import Change, Ref, Work
from axlr.store import blobs, bundles, families, labels, ledger, orphans, terms
from axlr.store.call_cache import CallCache
from axlr.store.damage import MISPLACED, MISSING, DamagedError, decoded
from axlr.store.database import Database, Row, Write
from axlr.store.slices import SLICE_ROWS, fitting
from axlr.store.tables import audit, calls, entries, events, sessions

_decode_session = json.Decoder(SessionRecord).decode
_decode_call = json.Decoder(Call).decode
_decode_entry = json.Decoder(Entry).decode

REVIEWED = {None: None, False: "no", True: "yes"}
FEW_ENTRIES = 8
"""So many are read without first asking for their sizes."""


def guarded_update(table: Table, *columns: str) -> ClauseElement:
    key = table.primary_key.columns[0]
    return (
        update(table)
        .where(key == bindparam("key"), table.c.version == bindparam("old_version"))
        .values({name: bindparam(name) for name in ("version", "doc", *columns)})
    )


_last_event = select(func.max(events.c.sequence)).where(events.c.session_id == sessions.c.id).scalar_subquery()
_last_appended = case((sessions.c.holder.is_not(None), _last_event))
SESSION_ROW = sessions.c.id, sessions.c.owner, sessions.c.version, sessions.c.doc, _last_appended
CALL_ROW = calls.c.id, calls.c.status, calls.c.version, calls.c.doc
ENTRY_ROW = entries.c.position, entries.c.seq, entries.c.doc

_SESSION = select(*SESSION_ROW, terms.COLUMN).where(sessions.c.id == bindparam("id"))
_CALL = select(*CALL_ROW).where(calls.c.id == bindparam("id"))
_ENTRIES = (
    select(*ENTRY_ROW)
    .where(entries.c.session_id == bindparam("id"), entries.c.position.between(bindparam("first"), bindparam("last")))
    .order_by(entries.c.position)
)
_ENTRY_SIZES = _ENTRIES.with_only_columns(func.length(entries.c.doc))
_in_range = (entries.c.session_id == bindparam("id")) & entries.c.seq.between(bindparam("first"), bindparam("last"))
_MESSAGE_SIZES = select(func.length(entries.c.doc)).where(_in_range).order_by(entries.c.seq)
_MESSAGES = select(*ENTRY_ROW).where(_in_range).order_by(entries.c.seq)
_BUSY = union_all(
    select(sessions.c.id, sessions.c.id, sessions.c.owner, sessions.c.holder).where(sessions.c.holder.is_not(None)),
    select(calls.c.id, calls.c.session_id, calls.c.owner, calls.c.holder).where(calls.c.holder.is_not(None)),
)

_ADD_SESSION, _ADD_CALL, _ADD_ENTRY = map(insert, (sessions, calls, entries))
_ADD_EVENT = insert(events).values({name: bindparam(name) for name in ("session_id", "sequence", "type", "doc")})
_ADD_AUDIT = insert(audit).values(call_id=bindparam("call_id"), doc=bindparam("doc")).inline()
_SAVE_SESSION = guarded_update(sessions, "holder", "pinned", "updated_at", "status")
_SAVE_PROGRESS = guarded_update(sessions)  # it touches no index
_SAVE_CALL = guarded_update(calls, "status", "holder", "waiting_since", "claim_expires_at", "reviewed")
_DROP_ENTRY = delete(entries).where(entries.c.session_id == bindparam("key"), entries.c.position == bindparam("edge"))
_DROP_SESSION = delete(sessions).where(sessions.c.id == bindparam("key"), sessions.c.version == bindparam("version"))


def decode_session(session_id: str, owner: str, version: int, doc: bytes, appended: int | None = None) -> SessionRecord:
    record = decoded(_decode_session, doc, subject := f"session {session_id}")
    if (record.id, record.owner, record.version) != (session_id, owner, version):
        raise DamagedError(subject, MISPLACED)
    return replace(record, last_sequence=appended) if appended and appended > record.last_sequence else record


def decode_call(call_id: str, status: str, version: int, doc: bytes) -> Call:
    found = decoded(_decode_call, doc, subject := f"call {call_id}")
    if (found.call_id, found.status, found.version) != (call_id, status, version):
        raise DamagedError(subject, MISPLACED)
    return found


def decode_entry(session_id: str, position: int, seq: int | None, doc: bytes) -> Entry:
    subject = f"message {seq} of session {session_id}" if seq else f"entry {position} of session {session_id}"
    entry = decoded(_decode_entry, doc, subject)
    if (entry.position, entry.seq) != (position, seq):
        raise DamagedError(subject, MISPLACED)
    return entry


async def missing(database: Database, session_id: str, part: str) -> DamagedError:
    """Raises `not_found` if the part went with its session: a session's record is the first thing to go."""
    await session_record(database, session_id)
    return DamagedError(f"{part} of session {session_id}", MISSING)


async def session_record(database: Database, session_id: str) -> SessionRecord:
    for *row, terms_doc in await database.fetch(_SESSION, id=session_id):
        return terms.put_back(decode_session(*row), terms_doc)
    raise ApiError("not_found", f"session_id: there is no session {session_id}")


async def has_session(database: Database, session_id: str) -> bool:
    return bool(await database.fetch(_SESSION, id=session_id))


async def call(database: Database, call_id: str) -> Call:
    for row in await database.fetch(_CALL, id=call_id):
        return decode_call(*row)
    raise ApiError("not_found", f"call_id: there is no call {call_id}")


async def session(database: Database, session_id: str, cache: CallCache, *, sole_writer: bool = False) -> Session:
    """The record and its open calls, as they were at one moment. For their `sole_writer`, any moment is the same."""
    record = await session_record(database, session_id)
    while record.open_calls:
        try:
            open_calls = await cache.load(record.open_calls)
        except DamagedError:
            raise
        except ApiError:
            lost = [one for one in record.open_calls if not await database.fetch(_CALL, id=one)]
            raise await missing(database, session_id, f"call {', '.join(lost)}") from None
        before, record = record, record if sole_writer else await session_record(database, session_id)
        if record.version == before.version:
            return Session(record, open_calls)
    return Session(record, [])


async def work(database: Database, ref: Ref, cache: CallCache) -> Work:
    """For the holder of its lock."""
    if ref.session_id:
        return await session(database, ref.id, cache, sole_writer=not database.shared)
    return DirectCall(await call(database, ref.id))


async def head(database: Database, ref: Ref) -> Work:
    """As `work`, without a session's calls. It is for looking at, and not for changing."""
    if ref.session_id:
        return Session(await session_record(database, ref.id), [])
    return DirectCall(await call(database, ref.id))


async def log_entries(database: Database, session_id: str, start: int, end: int) -> list[Entry]:
    """Messages and rail items, from position `start` up to but not including `end`."""
    found: list[Entry] = []
    while start < end:
        stop = end if end - start <= FEW_ENTRIES else await slice_end(database, session_id, start, end)
        rows = await database.fetch(_ENTRIES, id=session_id, first=start, last=stop - 1)
        if len(rows) < stop - start:
            raise await missing(database, session_id, f"entry {_first_gap(start, (row[0] for row in rows))}")
        found += [decode_entry(session_id, *row) for row in rows]
        if (start := stop) < end:
            await asyncio.sleep(0)
    return found


async def slice_end(database: Database, session_id: str, start: int, end: int) -> int:
    """The position after one slice of the entries from `start`, at most `end`."""
    sizes = await database.fetch(_ENTRY_SIZES, id=session_id, first=start, last=min(end, start + SLICE_ROWS) - 1)
    if not sizes:
        raise await missing(database, session_id, f"entry {start}")
    return start + fitting(sizes)


async def messages(database: Database, session_id: str, after: int, through: int, max_bytes: int) -> list[Entry]:
    """As many of these messages as fit in `max_bytes`, and at least one."""
    if through <= after:
        return []
    sizes = await database.fetch(_MESSAGE_SIZES, id=session_id, first=after + 1, last=through)
    count = fitting(sizes, max_bytes)
    rows = await database.fetch(_MESSAGES, id=session_id, first=after + 1, last=after + count)
    if len(rows) < count:
        raise await missing(database, session_id, f"message {_first_gap(after + 1, (row[1] for row in rows))}")
    return [decode_entry(session_id, *row) for row in rows]


def _first_gap(first: int, numbers: Iterable[int]) -> int:
    return first + sum(1 for expected, number in enumerate(numbers, first) if number == expected)


async def busy(database: Database) -> list[Row]:
    """The id, session id (None for a direct call), owner and holder of all work that has not ended."""
    return await database.fetch(_BUSY)


def writes(work: Work, *, claim_moved: bool) -> Iterator[Write]:
    """The rows of a sealed change. Versions rise in memory here, so `work` is good only if these are committed."""
    change = work.change
    if work.record:
        yield from _session_writes(work.record, change, change.revised or claim_moved)
        if work.record.in_family:
            yield from families.writes(work.record, change)
        for model, usage in change.charges:
            if usage.requests:
                yield ledger.charge(work.owner, work.record.agent, model, usage)
    for changed in change.calls.values():
        yield _call_write(changed)
    for entry in (added := change.entries + change.enqueued):
        row = {"session_id": work.id, "position": entry.position, "seq": entry.seq, "doc": json.encode(entry)}
        yield Write(_ADD_ENTRY, row)
    if added:
        yield from blobs.writes(work.id, added, change.blobs)
    for position in change.dequeued:
        yield from (Write(each, {"key": work.id, "edge": position}) for each in (_DROP_ENTRY, *blobs.RELEASE_ONE))
    for sequence, kind, data in change.events:
        yield Write(_ADD_EVENT, {"session_id": work.id, "sequence": sequence, "type": kind, "doc": data})
    if change.streamed:
        yield from bundles.note(work.id, change.streamed)
    for record in change.audit:
        yield Write(_ADD_AUDIT, {"call_id": record.call_id, "doc": json.encode(record)})


def _session_writes(record: SessionRecord, change: Change, columns_changed: bool) -> Iterator[Write]:
    if change.deleted:
        yield Write(_DROP_SESSION, {"key": record.id, "version": record.version}, guarded=True)
        yield orphans.deleted(record.id)
        yield terms.dropped(record.id)
        if record.metadata:
            yield labels.dropped(record.id)
        return
    record.version += 1
    row = {
        "version": record.version,
        "holder": _holder(record.claim),
        "pinned": 1 if record.pinned else None,
        "updated_at": record.updated_at,
        "status": record.status,
        "doc": json.encode(terms.left_out(record)),
    }
    if record.version == 1:
        keys = {"id": record.id, "owner": record.owner, "agent": record.agent, "parent_id": record.parent_id}
        yield Write(_ADD_SESSION, row | keys)
        if record.metadata:
            yield from labels.added(record)
    else:
        statement = _SAVE_SESSION if columns_changed else _SAVE_PROGRESS
        yield Write(statement, row | {"key": record.id, "old_version": record.version - 1}, guarded=True)
        if record.metadata and change.revised:
            yield labels.moved(record)
    if record.has_terms and (change.revised or record.version == 1):
        yield terms.saved(record)


def _holder(claim: Claim | None) -> str | None:
    """The column by which work that has not ended is found."""
    return (claim.worker or claim.state) if claim and claim.busy else None


def _call_write(changed: Call) -> Write:
    changed.version += 1
    row = {
        "version": changed.version,
        "status": changed.status,
        "holder": _holder(changed.claim),
        "waiting_since": changed.waiting_since,
        "claim_expires_at": changed.claim_expires_at,
        "reviewed": REVIEWED[changed.reviewed],
        "doc": json.encode(changed),
    }
    if changed.version > 1:
        return Write(_SAVE_CALL, row | {"key": changed.call_id, "old_version": changed.version - 1}, guarded=True)
    # A model may make up any name, and only a known tool's is fit for a text column.
    tool = changed.tool if changed.identity else ""
    keys = {"id": changed.call_id, "session_id": changed.session_id, "owner": changed.owner, "tool": tool}
    return Write(_ADD_CALL, row | keys | {"agent": changed.agent})
