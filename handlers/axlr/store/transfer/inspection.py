"""Reading every record of a store to find the damaged ones, and discarding those that no verb deletes."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from sqlalchemy import Connection, Executable, Table, delete, exists, func, insert, select, update

from axlr.store import audit, blobs, bundles, deliveries, idempotency, journal, profiles, records, tables, terms
from axlr.store.damage import MISSING, DamagedError
from axlr.store.tables import calls, entries, events, orphans, sessions
from axlr.store.transfer.connections import stream


class StoreFault(NamedTuple):
    message: str
    discard: Executable | None = None
    """None for a part of a session, which goes with that session, and for an audit record, which stays."""


def findings(connection: Connection) -> Iterator[StoreFault]:
    """The connection must be in a transaction that sees one snapshot."""
    keys, log = tables.idempotency_keys, tables.audit
    checks: list[tuple[Table, list[str], Callable[..., object]]] = [
        (sessions, ["id", "owner", "version", "doc"], records.decode_session),
        (calls, ["id", "status", "version", "doc"], records.decode_call),
        (entries, ["session_id", "position", "seq", "doc"], records.decode_entry),
        (events, ["session_id", "sequence", "type", "doc"], _check_events),
        (tables.blobs, ["sha256", "data"], blobs.checked),
        (tables.profiles, ["principal", "doc"], profiles.decode),
        (tables.deliveries, ["id", "doc"], deliveries.check),
        (keys, ["principal", "key", "fingerprint", "body"], idempotency.check),
        (log, ["id", "position", "doc"], lambda _, position, doc: audit.decode(position, doc)),
    ]
    for table, columns, check in checks:
        for row in stream(connection, select(*table.c[tuple(columns)])):
            try:
                check(*row)
            except DamagedError as error:
                yield StoreFault(error.message, _discard(table, dict(zip(columns, row, strict=True))))
    yield from _missing_parts(connection)
    yield from _missing_sessions(connection)


def _check_events(session_id: str, sequence: int, kind: str, doc: bytes) -> None:
    for event in bundles.unbundle(session_id, sequence, kind, doc):
        journal.decode_event(session_id, *event)


def _discard(table: Table, row: dict[str, object]) -> Executable | None:
    named = [column == row[column.name] for column in table.primary_key]
    if table is tables.idempotency_keys:  # it stays used, so that a repeat of its request runs nothing
        return update(table).where(*named).values(fingerprint=bytes(idempotency.FINGERPRINT_BYTES), body=None)
    return delete(table).where(*named) if table in (calls, tables.profiles, tables.deliveries) else None


def _missing_parts(connection: Connection) -> Iterator[StoreFault]:
    totals = {entries: func.count(), events: func.coalesce(func.sum(func.coalesce(events.c.span, 1)), 0)}
    counts = [select(total).where(t.c.session_id == sessions.c.id).scalar_subquery() for t, total in totals.items()]
    rows = stream(connection, select(*counts, terms.COLUMN, *records.SESSION_ROW))
    for entry_count, event_count, terms_doc, *row in map(list, rows):
        try:
            record = records.decode_session(*row)
        except DamagedError:
            continue
        try:
            terms.put_back(record, terms_doc)
        except DamagedError as error:
            yield StoreFault(error.message)
        lost = [f"call {one}" for one in record.open_calls if not connection.scalar(select(1).where(calls.c.id == one))]
        lost += ["an entry"] * (entry_count < record.entry_count) + ["an event"] * (event_count < record.last_sequence)
        yield from (StoreFault(DamagedError(f"{part} of session {record.id}", MISSING).message) for part in lost)


def _missing_sessions(connection: Connection) -> Iterator[StoreFault]:
    known = exists().where(sessions.c.id == entries.c.session_id)
    noted = exists().where(orphans.c.session_id == entries.c.session_id)
    for (session_id,) in stream(connection, select(entries.c.session_id).where(~known, ~noted).distinct()):
        message = DamagedError(f"session {session_id}", MISSING).message
        yield StoreFault(message, insert(orphans).values(session_id=session_id))
