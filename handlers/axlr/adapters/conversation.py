"""One adapter request's use of the verbs, with the same roles, checks and events as any client's."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

from msgspec import json

from axlr.adapters.inputs import CallAnswer, digest
from axlr.adapters.relay import Enough, EventRelay, TurnEvent, Writer, decode_event
from axlr.core.caller import Caller
from axlr.core.errors import ApiError
from axlr.core.events import Event
from axlr.core.values import Json
from axlr.transports.exchange import HttpExchange
from axlr.transports.invoker import Invoker
from axlr.transports.validation import validate
from axlr.verbs.types import DerivedKey, Listener
from axlr_contract.verbs import VERBS

MAX_REPEATED_ANSWERS = 256


class Sent(NamedTuple):
    session_id: str
    after: int
    """Where the session's events stood."""
    fingerprint: str


class Conversation:
    def __init__(self, invoker: Invoker, exchange: HttpExchange, caller: Caller) -> None:
        caller.require(["session_client"])
        self._invoker, self.exchange, self.caller = invoker, exchange, caller
        self.session: Json = {}
        """As `open` found it."""
        self.accepted = False
        """Whether the request has taken effect."""
        self._counted = False

    async def call(
        self, name: str, key: str | None = None, listener: Listener | None = None, /, **arguments: Any
    ) -> Json:
        """However many verbs a request takes, it counts once against the caller's rate."""
        verb = VERBS[name]
        self.caller.require(verb.roles)
        arguments, _ = validate(verb, arguments | ({"idempotency_key": str(key)} if key else {}))
        counts, self._counted = not self._counted, True
        derived = DerivedKey.of(key) if key and not isinstance(key, DerivedKey) else key
        reply = await self._invoker.run(verb, self.caller, arguments, derived, listener, counts=counts)
        return json.decode(reply.body or b"{}", type=Json)

    async def earlier(self, key: str) -> Sent | None:
        """The message that was sent under this key, if one was."""
        if not (used := await self._invoker.earlier_use(self.caller, key)):
            return None
        reply = json.decode(used.body or b"{}")
        after = reply["events_url"].rpartition("=")[2] if "events_url" in reply else reply["after"]
        return Sent(reply["session_id"], int(after), used.fingerprint.hex())

    async def open(self, session_id: str) -> bool:
        """False unless the session is the caller's own. Not even an admin can tell another's from none."""
        session = await self._look_up("GetSession", session_id=session_id, max_messages=0)
        self.session = session if session.get("owner") == self.caller.principal_id else {}
        return bool(self.session)

    def client_tools(self) -> set[str]:
        """Those that the session has. A turn keeps the ones that it began with."""
        return {tool["name"] for tool in self.session.get("client_tools") or ()}

    def ignore(self, names: Sequence[str]) -> None:
        """Tell the client which parts of its request have no effect."""
        if names:
            self.exchange.reply_headers.append((b"x-axlr-ignored", ", ".join(sorted(set(names))).encode()))

    @asynccontextmanager
    async def replying(self, writer: Writer) -> AsyncIterator[None]:
        """Once work is accepted, an error is no refusal, and the writer reports it."""
        try:
            yield
        except ApiError as error:
            if not self.accepted:
                raise
            await writer.fail(error.code, error.message)

    # Moving the turn on

    def due(self, answers: Sequence[CallAnswer]) -> list[CallAnswer]:
        """Those that the session waits for. A client that resends its history also sends all the old ones."""
        calls = {call["call_id"]: call for name in ("pending", "awaiting") for call in self.session.get(name, ())}
        due = [each for each in answers if each.call_id in calls and each.fits(calls[each.call_id])]
        first: dict[str, CallAnswer] = {}
        for each in due:
            self.caller.require(VERBS[each.verb].roles)
            if first.setdefault(each.call_id, each) != each:
                raise ApiError("invalid_arguments", f"call {each.call_id} is given two different answers")
        return list(first.values())

    async def require_given(self, answers: Sequence[CallAnswer]) -> None:
        """These are not due. That is in order only if they repeat what has happened."""
        if len(answers) > MAX_REPEATED_ANSWERS:
            raise ApiError("invalid_arguments", f"a request may repeat {MAX_REPEATED_ANSWERS} answers of one step")
        for each in answers:
            call = await self._look_up("GetToolCall", call_id=each.call_id)
            if call.get("owner") != self.caller.principal_id or not each.agrees_with(call):
                raise ApiError("invalid_state", f"call {each.call_id} does not wait for this answer, or has another")

    async def answer(self, answers: Sequence[CallAnswer]) -> None:
        for each in answers:
            await self.call(each.verb, digest(each), call_id=each.call_id, **each.fields)
            self.accepted = True

    async def queue(self, key: str, message: Json) -> None:
        """For a turn that is paused: the model gets the message with the results."""
        await self.call("SendMessage", key, session_id=self.session["id"], **message)
        self.accepted = True

    async def let_finish(self) -> None:
        """A client that hung up on a turn may send its next message while that turn still runs."""

        async def skip(_: Sequence[Event]) -> None:
            pass

        if self.session.get("status") == "streaming":
            session_id, after = self.session["id"], self.session["last_sequence"]
            self.exchange.cancel_on_hangup()
            await self.call("StreamEvents", None, Listener(skip, "settled"), session_id=session_id, after=after)
            await self.open(session_id)

    # Replying

    async def prompt(self, writer: Writer, key: str, arguments: Json) -> None:
        relay = EventRelay(writer, lambda _: True)
        await self._relay("Prompt", key, relay, arguments)
        assert relay.ending
        await writer.finish(relay.ending)

    async def follow(self, writer: Writer, after: int, ends_reply: Callable[[TurnEvent], bool]) -> None:
        """Up to an ending that `ends_reply`, or else to the pause that the session is in."""
        session_id = self.session["id"]
        relay = EventRelay(writer, ends_reply, self.session["last_sequence"])
        await self._relay("StreamEvents", None, relay, {"session_id": session_id, "after": after})
        await writer.finish(relay.ending or await self._pause(session_id))

    async def events(self, after: int) -> AsyncIterator[TurnEvent]:
        """Those that are stored."""
        while after < self.session["last_sequence"]:
            page = await self.call("StreamEvents", session_id=self.session["id"], after=after, max_events=256)
            for event in page["events"]:
                yield decode_event(json.encode(event))
            if not page["events"]:
                return
            after = page["next_sequence"]

    async def prompts(self) -> list[Json]:
        """The user's messages in the transcript."""
        found: list[Json] = []
        after: int | None = 0
        while after is not None:
            page = await self.call("GetSession", session_id=self.session["id"], after_message=after)
            found += [message for message in page["messages"] if message["role"] == "user"]
            after = page.get("next_after_message")
        return found

    async def _relay(self, verb: str, key: str | None, relay: EventRelay, arguments: Json) -> None:
        async def send(batch: Sequence[Event]) -> None:
            self.accepted = True
            await relay.send(batch)

        self.exchange.cancel_on_hangup()
        with suppress(Enough):
            await self.call(verb, key, Listener(send, "settled", takes_reply=False), **arguments)
        await relay.release()

    async def _pause(self, session_id: str) -> TurnEvent:
        """The ending that a paused session would have, for a reply that began after its real one."""
        session = await self.call("GetSession", session_id=session_id, max_messages=0)
        if calls := session["awaiting"]:
            kind, payload = "result.required", {"calls": calls}
        elif calls := session["pending"]:
            kind, payload = "approval.required", {"pending": calls}
        else:
            raise ApiError("invalid_state", "the request has no new message, and no call waits for an answer")
        at = session["operation_id"], session["last_sequence"], session["updated_at"]
        return TurnEvent(session_id, *at, kind, payload)

    async def _look_up(self, verb: str, **arguments: Any) -> Json:
        try:
            return await self.call(verb, **arguments)
        except ApiError as error:
            if error.code not in ("not_found", "forbidden", "invalid_id"):
                raise
            return {}
