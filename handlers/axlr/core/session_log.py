"""The bookkeeping of a session: its revision, entries, events and usage. `session.py` says when each changes."""

from collections.abc import Iterable

from msgspec.structs import replace

from axlr.core import sealing
from axlr.core.call import Call
from axlr.core.events import Event
from axlr.core.lifecycle import ACTIVITY, SESSION, after
from axlr.core.record import Briefing, SessionRecord
from axlr.core.transcript import Entry
from axlr.core.usage import Usage
from axlr.core.values import Json, new_id, timestamp
from axlr.core.work import Work

OPENING_CHARACTERS = 200


class SessionLog(Work):
    record: SessionRecord

    def __init__(self, record: SessionRecord, calls: list[Call]) -> None:
        self.record = record
        super().__init__(record.id, record.owner, record.claim, calls)

    @property
    def cancelling(self) -> bool:
        return self.record.activity in ("cancelling", "cancelling_pack")

    @property
    def packing(self) -> bool:
        return self.record.activity in ("packing", "cancelling_pack")

    @property
    def streaming(self) -> bool:
        """Whether deltas have been sent that are in no message yet."""
        return self.record.turn.streaming_after is not None

    def revise(self) -> None:
        """The revision rises once in a change, however much that change does."""
        if not self.change.revised:
            self.change.revised = True
            self.record.revision += 1
            self.record.updated_at = timestamp()

    def stream(self, deltas: Iterable[tuple[str, str]]) -> None:
        """The first delta opens a step. It stays open, whatever else happens, until it is stored or made void."""
        turn = self.record.turn
        for kind, text in deltas:
            if not self.streaming:
                turn.streaming_after, turn.seconds_at_first_delta = self._last_sequence, turn.seconds
            self._emit(f"{kind}.delta", {"text": text})

    def takes_appends(self, epoch: int) -> bool:
        """Whether more deltas of the worker at `epoch` would change nothing but the last sequence."""
        return self.streaming and self.claim.epoch == epoch and self.record.activity == "running"

    def append_deltas(self, deltas: Iterable[tuple[str, str]]) -> list[Event]:
        """As `stream` and `seal`, apart from any change."""
        record, now = self.record, timestamp()
        return [
            sealing.next_event(record, record.operation_id, now, f"{kind}.delta", {"text": text})
            for kind, text in deltas
        ]

    def report(self, kind: str, payload: Json) -> None:
        self._emit(kind, payload)

    def brief(self, briefing: Briefing) -> None:
        self.record.context = briefing.context
        self.record.turn.repeats = self.record.turn.repeats.told()
        del self.record.untold_findings[: briefing.findings]
        for item in briefing.items:
            self.append(item)

    def calibrate(self, undercount: int) -> None:
        self.record.context = replace(self.record.context, undercount=max(undercount, 0))

    def drop_reasoning(self) -> None:
        self.record.context = replace(self.record.context, reasoning_from=self.record.entry_count)

    def spend(self, usage: Usage) -> None:
        self.change.used = True
        self.change.charges.append((self.record.model, usage))
        self.record.usage += usage
        self.record.turn.usage += usage

    def rebase(self, marker: Entry) -> None:
        """The model's context starts again from `marker`, followed by the entries that it keeps."""
        assert marker.keeps_from is not None
        self.record.context = self.record.context.restarted(marker.keeps_from)
        self.append(marker)

    def hear(self, message: Entry) -> None:
        """Append a user's message."""
        record = self.record
        message.joins, record.turn.unprompted = not record.turn.unprompted, False
        record.opening = record.opening or message.text[:OPENING_CHARACTERS]
        record.turn.has_attachments |= bool(message.attachments)
        self.append(message)

    def append(self, entry: Entry) -> None:
        record = self.record
        entry.position, entry.time = record.entry_count, entry.time or timestamp()
        record.entry_count += 1
        if entry.role != "rail":
            record.message_count += 1
            entry.seq = record.message_count
        if entry.output_schema is not None:
            record.turn.output_at = entry.position
        self.change.entries.append(entry)

    def seal(self) -> None:
        self.unfinished = None
        self.record.has_terms |= bool(self.record.instructions or self.record.client_tools)
        sealing.seal(self.record, self.calls, self.change)

    @property
    def _last_sequence(self) -> int:
        return self.record.last_sequence + len(self.change.payloads)

    def _close_stream(self) -> None:
        turn = self.record.turn
        if turn.streaming_after is not None:
            self.change.streamed = range(turn.streaming_after + 1, self._last_sequence + 1)
        turn.streaming_after, turn.seconds_at_first_delta = None, 0

    def _emit(self, kind: str, payload: Json) -> None:
        self.change.payloads.append((self.record.operation_id, kind, payload))

    def _go(self, trigger: str) -> None:
        self.record.status = after(SESSION, self.record.status, trigger)
        self.revise()

    def _turn_to(self, trigger: str) -> None:
        self.record.activity = after(ACTIVITY, self.record.activity, trigger)

    def _open_operation(self) -> None:
        turn = self.record.turn
        self.record.operation_id = turn.next_operation_id or new_id()
        turn.restarts, turn.next_operation_id = 0, None
        self.revise()
