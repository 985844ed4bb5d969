"""The last step of a change to a session: numbering and encoding its events, and setting its approvals' clock."""

from collections.abc import Sequence

from pydantic_core import to_json

from axlr.core import listings
from axlr.core.call import Call
from axlr.core.events import Event
from axlr.core.record import SessionRecord
from axlr.core.values import Json, timestamp
from axlr.core.work import Change


def seal(record: SessionRecord, calls: Sequence[Call], change: Change) -> None:
    record.open_calls = [call.call_id for call in calls]
    now = timestamp()
    for call in change.calls.values():
        call.listed_at = None
    _set_clock(record, [call for call in calls if call.pending], change, now)
    for operation_id, kind, payload in change.payloads:
        if name := listings.FIELDS.get(kind):
            listed = listings.shorten(payload[name], record.id, record.last_sequence + 1, change.calls)
            payload = payload | {name: listed}
        change.events.append(next_event(record, operation_id, now, kind, payload))


def next_event(record: SessionRecord, operation_id: str | None, now: str, kind: str, payload: Json) -> Event:
    record.last_sequence += 1
    event = {
        "session_id": record.id,
        "operation_id": operation_id,
        "sequence": record.last_sequence,
        "revision": record.revision,
        "time": now,
        "type": kind,
        "payload": payload,
    }
    return Event(record.last_sequence, kind, to_json(event))


def _set_clock(record: SessionRecord, pending: Sequence[Call], change: Change, now: str) -> None:
    """Approvals expire only while the turn is paused."""
    turn = record.turn
    turn.waiting_since = (turn.waiting_since or now) if pending and record.activity == "waiting" else None
    for call in pending:
        since = turn.waiting_since if call is pending[0] else None
        if call.waiting_since != since:
            call.waiting_since, change.calls[call.call_id] = since, call
