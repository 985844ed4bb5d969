"""From a session's events to a protocol's reply: which events the client is shown, and where the reply ends."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import groupby

from msgspec import Struct, json

from axlr.adapters.bookmarks import Bookmark
from axlr.core.events import DELTAS, ENDINGS, Event
from axlr.core.values import Json
from axlr.transports.exchange import HttpExchange
from axlr.transports.refusals import AdapterError


class TurnEvent(Struct):
    session_id: str
    operation_id: str
    sequence: int
    time: str
    type: str
    payload: Json

    @property
    def place(self) -> Bookmark:
        return Bookmark.at(self.session_id, self.operation_id, self.sequence)

    @property
    def waiting(self) -> list[Json]:
        """Of an ending: the calls that the turn has paused for."""
        return self.payload.get("pending") or self.payload.get("calls") or []


decode_event = json.Decoder(TurnEvent).decode


class Writer(ABC):
    """One reply in a protocol's own terms."""

    def __init__(self, exchange: HttpExchange, *, streams: bool) -> None:
        self.exchange, self.streams = exchange, streams
        self.frames: list[bytes] = []

    @abstractmethod
    async def write(self, event: TurnEvent) -> None:
        """Any event of the turn, an ending too."""

    @abstractmethod
    async def finish(self, ending: TurnEvent) -> None: ...

    @abstractmethod
    async def fail(self, code: str, message: str) -> None:
        """After work was accepted."""

    async def flush(self, *, last: bool = False) -> None:
        frames, self.frames = self.frames, []
        await self.exchange.send_frames(b"".join(frames), last=last)


class Enough(BaseException):
    """Hangs up on a verb's stream, as a cancellation would, from inside its listener."""


class EventRelay:
    """The listener of one stream.

    Neither protocol can take text back. So events are held until the stream has caught up with `head`, the last one
    that was stored when it began, and void deltas among them are left out. A reply that is not streamed holds all.
    """

    def __init__(self, writer: Writer, ends_reply: Callable[[TurnEvent], bool], head: int = 0) -> None:
        self.ending: TurnEvent | None = None
        """The last one, unless the turn has gone on since."""
        self._writer, self._ends_reply, self._head = writer, ends_reply, head
        self._held: list[TurnEvent] = []
        self._last_text = 0

    async def send(self, batch: Sequence[Event]) -> None:
        for stored in batch:
            event = decode_event(stored.data)
            if event.type == "turn.restarted":
                self._discard(event)
            self._held.append(event)
            if event.type in ENDINGS:
                self.ending = event
                if self._ends_reply(event):
                    raise Enough
            elif not event.type.startswith("input."):
                self.ending = None
        if self._writer.streams and batch and batch[-1].sequence >= self._head:
            await self.release()
            if self._writer.frames:
                await self._writer.flush()
        elif not batch and self._writer.exchange.started:
            await self._writer.exchange.send_events(())

    async def release(self) -> None:
        held, self._held = self._held, []
        for kind, group in groupby(held, lambda event: event.type):
            events = list(group)
            if kind == "text.delta":
                self._last_text = events[-1].sequence
            if kind in DELTAS and len(events) > 1:
                events[0].payload["text"] = "".join([each.payload["text"] for each in events])
                del events[1:]
            for event in events:
                await self._writer.write(event)

    def _discard(self, restart: TurnEvent) -> None:
        if self._last_text > (after := restart.payload["discard_after"]):
            void = (
                f"The server restarted, so the text so far is void. The turn goes on in session {restart.session_id}."
            )
            raise AdapterError(424, "turn_restarted", void)
        self._held = [event for event in self._held if event.sequence <= after or event.type not in DELTAS]


def failure_of(ending: TurnEvent) -> tuple[str, str]:
    """The code and message of an ending that is neither an answer nor a pause."""
    if (reason := ending.payload.get("reason")) == "uncertain":
        return reason, f"A call of session {ending.session_id} may or may not have taken effect. It is not run again."
    if reason:
        return reason, f"The turn in session {ending.session_id} was interrupted: {reason}."
    return ending.payload.get("code", "invalid_state"), ending.payload["message"]


def text_of_result(result: Json) -> str:
    """A failed call's text names the error, and has whatever output there was."""
    shown = {name: result[name] for name in ("error", "output") if result.get(name)}
    return json.encode(shown if result["is_error"] else shown.get("output", {})).decode()
