"""Following a session's events: from memory while a reader keeps up, and from the database when it does not."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

from msgspec import DecodeError, Raw, Struct, json
from sqlalchemy import Integer, bindparam, func, select

from axlr.core import listings
from axlr.core.errors import ApiError
from axlr.core.events import DELTAS, Event
from axlr.core.record import SessionRecord
from axlr.core.transcript import Entry
from axlr.core.work import Work
from axlr.store import bundles, records
from axlr.store.damage import MISPLACED, WRONG_SHAPE, DamagedError, decoded
from axlr.store.database import Database
from axlr.store.slices import fitting
from axlr.store.tables import events

BATCH_EVENTS = 256
BATCH_BYTES = 256 * 1024
STAND_INS = 256
STAND_IN_BYTES = 8 * 1024

_ROWS = (
    select(events.c.sequence, events.c.type, events.c.doc)
    .where(events.c.session_id == bindparam("id"), events.c.sequence > bindparam("after"))
    .order_by(events.c.sequence)
    .limit(bindparam("limit", type_=Integer))
)
_SIZES = _ROWS.with_only_columns(func.length(events.c.doc), events.c.sequence)


class _Envelope(Struct):
    session_id: str
    sequence: int
    type: str
    payload: dict[str, Raw]


_decode_envelope = json.Decoder(_Envelope).decode


def decode_event(session_id: str, sequence: int, kind: str | None, doc: bytes) -> Event:
    """The bytes go to clients as they are, so all of them must be UTF-8 and on one line."""
    subject = f"event {sequence} of session {session_id}"
    found = decoded(_decode_envelope, decoded(bytes.decode, doc, subject), subject)
    in_place = (found.session_id, found.sequence) == (session_id, sequence) and kind in (None, found.type)
    if not in_place or b"\n" in doc or b"\r" in doc:
        raise DamagedError(subject, MISPLACED)
    return Event(sequence, found.type, doc)


async def read(database: Database, session_id: str, after: int, through: int) -> list[Event]:
    """One batch of the events after `after`, as they are stored. It ends before one that is damaged."""
    last, rows = min(through, after + BATCH_EVENTS), 1
    if last > after + 1:
        sizes = await database.fetch(_SIZES, id=session_id, after=after, limit=last - after)
        rows = min(fitting(sizes, BATCH_BYTES), 1 + sum(sequence < last for _, sequence in sizes))
    batch: list[Event] = []
    room = BATCH_BYTES
    try:
        stored = await database.fetch(_ROWS, id=session_id, after=after, limit=rows)
        for sequence, kind, doc in (event for row in stored for event in bundles.unbundle(session_id, *row)):
            if sequence <= after:
                continue
            if sequence != after + len(batch) + 1 or sequence > last or room < 0:
                break
            batch.append(decode_event(session_id, sequence, kind, doc))
            room -= len(doc)
        if not batch:
            raise await records.missing(database, session_id, f"event {after + 1}")
    except DamagedError:
        if not batch:
            raise
    except ApiError:  # the session was deleted
        pass
    return batch


async def holds(database: Database, session_id: str, event: Event) -> bool:
    """Whether this very event of an open step is stored."""
    rows = await database.fetch(_ROWS, id=session_id, after=event.sequence - 1, limit=1)
    return [tuple(row) for row in rows] == [event]


async def _as_sent(database: Database, session_id: str, batch: list[Event]) -> list[Event]:
    """The batch ends at the first event that is stored short, since that one may grow to megabytes."""
    for index, event in enumerate(batch):
        if event.type not in listings.FIELDS:
            continue
        try:
            if sources := listings.sources(event):
                earlier: dict[int, Event] = {}
                for sequence in sources:
                    earlier |= {one.sequence: one for one in await read(database, session_id, sequence - 1, sequence)}
                return [*batch[:index], listings.expand(event, earlier)] if len(earlier) == len(sources) else []
        except (DecodeError, LookupError, DamagedError):
            if index:
                return batch[:index]
            raise DamagedError(f"event {event.sequence} of session {session_id}", WRONG_SHAPE) from None
    return batch


class _Text(Struct):
    text: str


class _DeltaEvent(Struct):
    type: str
    time: datetime
    payload: _Text


_decode_delta = json.Decoder(_DeltaEvent).decode


async def load_unfinished(database: Database, work: Work) -> None:
    """Give a session what was streamed of the model step under way, and the time that this took."""
    record = work.record
    if record is None or (after := record.turn.streaming_after) is None:
        return
    parts: dict[str, list[str]] = {kind: [] for kind in DELTAS}
    times: list[datetime] = []
    while after < record.last_sequence:
        try:
            batch = await read(database, record.id, after, record.last_sequence)
        except DamagedError:
            after += 1
            continue
        if not batch:
            raise ApiError("not_found", f"session {record.id} was deleted")
        with suppress(DecodeError):
            deltas = [_decode_delta(one.data) for one in batch if one.type in DELTAS]
            times += [one.time for one in deltas[:1] + deltas[-1:]]
            for kind, texts in parts.items():
                texts.append("".join([one.payload.text for one in deltas if one.type == kind]))
        if (after := batch[-1].sequence) < record.last_sequence:
            await asyncio.sleep(0)
    if times:
        streamed_for = (times[-1] - times[0]).total_seconds()
        work.clock(max(record.turn.seconds, record.turn.seconds_at_first_delta + streamed_for))
    text, reasoning = map("".join, parts.values())
    unfinished = Entry.of("assistant", text, reasoning=reasoning or None, cut_short=True)
    work.unfinished = unfinished if text or reasoning else None


class Follower:
    """One reader's place in a journal. It holds at most one batch, however slowly it reads."""

    def __init__(self, database: Database, session_id: str) -> None:
        self.after = 0
        self.head = 0
        self.owner: str | None = None
        """None until it knows the session."""
        self.version = 0
        self.busy = False
        self.gone = False
        self._database, self.session_id = database, session_id
        self._stale = False
        self._inbox: list[Event] = []
        self.inbox_bytes = 0
        self._loop = asyncio.get_running_loop()
        self._wakeup: asyncio.Future[None] | None = None

    @property
    def caught_up(self) -> bool:
        return self.after >= self.head

    @property
    def has_news(self) -> bool:
        return self._stale or self.after < self.head

    async def refresh(self) -> SessionRecord:
        self._stale = False
        record = await records.session_record(self._database, self.session_id)
        self._learn(record)
        return record

    async def take(self, limit: int = BATCH_EVENTS) -> list[Event]:
        """The next events, without waiting for any."""
        if self._stale:
            try:
                await self.refresh()
            except DamagedError:
                raise
            except ApiError:
                self.gone = True
        if self.caught_up or self.gone:
            return []
        if self._inbox and self._inbox[0].sequence <= self.after + 1 <= self._inbox[-1].sequence:
            first = self.after + 1 - self._inbox[0].sequence
            batch = self._inbox[first : first + limit]
        else:
            batch = await read(self._database, self.session_id, self.after, min(self.head, self.after + limit))
        batch = await _as_sent(self._database, self.session_id, batch)
        self.gone |= not batch
        self.after += len(batch)
        if self.caught_up:
            self._inbox, self.inbox_bytes = [], 0
        return batch

    def wait(self) -> asyncio.Future[None]:
        """Until there may be more to take, or `wake` is called."""
        self._wakeup = wakeup = self._loop.create_future()
        if self.has_news or self.gone:
            self.wake()
        return wakeup

    def wake(self) -> None:
        if self._wakeup and not self._wakeup.done():
            self._wakeup.set_result(None)

    def outdate(self) -> None:
        self._stale = True
        self.wake()

    def deliver(self, record: SessionRecord, new: list[Event], deleted: bool) -> None:
        if self.inbox_bytes > BATCH_BYTES or (new and self._inbox and self._inbox[-1].sequence + 1 != new[0].sequence):
            self._inbox, self.inbox_bytes = [], 0
        self._inbox += new
        for event in new:
            self.inbox_bytes += len(event.data)
        self.gone = deleted
        self._learn(record)
        self.wake()

    def _learn(self, record: SessionRecord) -> None:
        self.head, self.owner = max(self.head, record.last_sequence), record.owner
        if record.version > self.version:
            self.version, self.busy = record.version, record.claim.busy or record.activity == "delegating"


class Journal:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.followers: dict[str, list[Follower]] = {}
        self._stand_ins: dict[str, Follower] = {}
        """A client opens its stream just after its command. Until then one of these follows for it, oldest first."""

    @contextmanager
    def follow(self, session_id: str, after: int) -> Iterator[Follower]:
        """From here on no commit is missed. The follower knows the session once one is delivered, or by `refresh`."""
        follower = self._stand_ins.pop(session_id, None) or Follower(self._database, session_id)
        follower.after = after
        followers = self.followers.setdefault(session_id, [])
        followers.append(follower)
        try:
            yield follower
        finally:
            followers.remove(follower)
            if not followers:
                del self.followers[session_id]

    def publish(self, record: SessionRecord, new: list[Event], *, deleted: bool = False) -> None:
        """This process has committed a change to the session."""
        if record.id not in self.followers:
            self._stand_in(record, new, deleted)
        elif new or deleted:
            for follower in self.followers[record.id]:
                follower.deliver(record, new, deleted)

    def outdate(self, session_id: str) -> None:
        """The session may have changed without this process seeing how."""
        self._stand_ins.pop(session_id, None)
        for follower in self.followers.get(session_id, ()):
            follower.outdate()

    def wake_all(self) -> None:
        for followers in self.followers.values():
            for follower in followers:
                follower.wake()

    def _stand_in(self, record: SessionRecord, new: list[Event], deleted: bool) -> None:
        session_id = record.id
        follower = self._stand_ins.pop(session_id, None)
        if deleted or self._database.shared or not (follower or new):
            return
        follower = follower or Follower(self._database, session_id)
        follower.deliver(record, new, deleted)
        if follower.inbox_bytes <= STAND_IN_BYTES:
            self._stand_ins[session_id] = follower
        if len(self._stand_ins) > STAND_INS:
            del self._stand_ins[next(iter(self._stand_ins))]
