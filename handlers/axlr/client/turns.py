"""Following a turn to its end, and deciding and answering its calls on the way."""

from __future__ import annotations

import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict, TypeVar, cast

from axlr.client import inputs
from axlr.client.errors import ClientError, RefusedError
from axlr.client.functions import AnyFunction, Toolbox
from axlr.client.link import ENDINGS, PAUSES, Link
from axlr_contract.deferred import models

T = TypeVar("T")


@dataclass(frozen=True, slots=True, kw_only=True)
class Approval:
    """An approval with more to it than True."""

    remember: bool = False
    """The session's later calls of this kind run unasked."""
    arguments: dict[str, Any] | None = None
    """Run these in place of the call's own."""


Verdict = bool | str | Approval | None
"""True approves. False denies, and a string denies with that reason. None leaves the call undecided."""

LOOK_AGAIN: Any = object()
"""In place of a verdict: `approve` has sent a decision itself, and gets the call again if it still waits."""

FIRST_POLL, LONGEST_POLL = 0.01, 0.5


class Terms(TypedDict, total=False):
    """What a caller may choose, add or narrow for a session. None leaves it as it is."""

    model: str | None
    agent: str | None
    instructions: str | None
    """Added to the agent's."""
    tools: Sequence[str | AnyFunction] | None
    """Names narrow the agent's tools. Functions are the session's own tools, which this program runs."""
    metadata: dict[str, str] | None
    budget: models.Budget | dict[str, float] | None


@dataclass(slots=True)
class Turn:
    """How a turn ended or paused."""

    session_id: str = ""
    status: Literal["idle", "streaming", "approval", "awaiting_result", "interrupted", "complete"] = "streaming"
    revision: int = 0
    answer: str = ""
    """The last step's text, if the turn completed."""
    output: Any = None
    """The answer as a value of the `output_type`, if there is one and the turn completed."""
    text: str = ""
    """All the text that was streamed, without what a restart of the server made void."""
    calls: list[models.ToolCompletedPayload] = field(default_factory=list)
    """The calls that got their results."""
    pending: list[models.Call] = field(default_factory=list)
    awaiting: list[models.Call] = field(default_factory=list)
    """The calls that wait for the result of a function that was not given."""
    usage: models.Usage | None = None
    """Of the whole turn, if it completed."""
    reason: str | None = None
    """Why it was interrupted."""
    error: models.Failure | None = None


@dataclass(slots=True)
class Driver:
    link: Link
    approve: Callable[[models.Call], Verdict | Awaitable[Verdict]] | None
    on_event: Callable[[models.Event], object] | None
    wait: bool
    output_type: Any = None
    turn: Turn = field(default_factory=Turn)
    _deltas: list[tuple[int, str]] = field(default_factory=list)
    _toolbox: Toolbox = field(init=False)

    async def run(
        self,
        prompt: str,
        session_id: str | None,
        terms: Terms,
        key: str | None,
        attachments: Iterable[inputs.Attachable] = (),
    ) -> Turn:
        given: dict[str, Any] = {"prompt": prompt, "session_id": session_id, **terms}
        given["attachments"] = inputs.attachments_field(attachments) or None
        given["output_schema"] = None if self.output_type is None else inputs.schema_field(self.output_type)
        tools = terms.get("tools") or ()
        self._toolbox = Toolbox(self.link, [each for each in tools if not isinstance(each, str)])
        if definitions := self._toolbox.definitions():
            given |= {"client_tools": definitions, "tools": [each for each in tools if isinstance(each, str)] or None}
        arguments = {name: value for name, value in given.items() if value is not None}
        return await self._follow(self.link.prompt(arguments, key))

    async def resume(self, session_id: str, tools: Sequence[AnyFunction]) -> Turn:
        self._toolbox, session = Toolbox(self.link, tools), await self.link.head(session_id)
        self.turn = Turn(session.id, session.status, session.revision)
        self.turn.pending, self.turn.awaiting = session.pending, session.awaiting
        if session.status == "streaming" or await self._goes_on():
            return await self._follow(self.link.events(session.id, session.last_sequence))
        paused = session.pending or session.awaiting
        if not paused and (ending := await _last_ending(self.link, session.id, session.last_sequence)):
            self._note(ending)
            self.turn.revision = session.revision
        return self.turn

    async def _follow(self, events: AsyncGenerator[models.Event, None]) -> Turn:
        turn = self.turn
        async with aclosing(events):
            async for event in events:
                self._note(event)
                if self.on_event:
                    await _settled(self.on_event(event))
                if event.type in ENDINGS or (event.type in PAUSES and not await self._goes_on()):
                    break
        if turn.reason == "uncertain":
            session = await self.link.head(turn.session_id)
            turn.pending, turn.awaiting = session.pending, session.awaiting
        turn.text = "".join(text for _, text in self._deltas)
        return turn

    def _note(self, event: models.Event) -> None:
        turn = self.turn
        turn.session_id, turn.revision, turn.pending, turn.awaiting = event.session_id, event.revision, [], []
        match event.type:
            case "text.delta":
                self._deltas.append((event.sequence, event.payload.text))
            case "turn.restarted":
                self._deltas = [delta for delta in self._deltas if delta[0] <= event.payload.discard_after]
            case "tool.completed":
                turn.calls.append(event.payload)
            case "approval.required":
                turn.status, turn.pending = event.payload.status, event.payload.pending
            case "result.required":
                turn.status, turn.awaiting = event.payload.status, event.payload.calls
            case "turn.completed":
                turn.status, turn.answer, turn.usage = event.payload.status, event.payload.answer, event.payload.usage
                self._note_output(event.payload.output)
            case "turn.interrupted":
                turn.status, turn.reason = event.payload.status, event.payload.reason
            case "operation.failed":
                turn.status, turn.error = event.payload.status, self._failure(event.payload.code, event.payload.message)

    def _note_output(self, output: Any) -> None:
        try:
            self.turn.output = inputs.typed(self.output_type, output)
        except ValueError as error:  # a validator may know more than the schema says
            self.turn.error = self._failure("invalid_output", str(error))

    def _failure(self, code: str, message: str) -> models.Failure:
        failure: models.Failure = self.link.codec.read("Failure", {"code": code, "message": message})
        return failure

    async def _goes_on(self) -> bool:
        """Sees to the call that the turn waits for. False if the turn stays paused, and nobody is to wait for it."""
        turn = self.turn
        if turn.awaiting and (turn.status == "awaiting_result" or not turn.pending):
            return await self._answer(turn.awaiting[0])
        return bool(turn.pending) and await self._decide()

    async def _answer(self, call: models.Call) -> bool:
        """Only the first, so that effects keep the model's order also among several copies of the program."""
        if call.tool in self._toolbox:
            await self._toolbox.answer(call)
            return True
        current = await self.link.tool_call(call.call_id)
        return current.status != "awaiting_result"

    async def _decide(self) -> bool:
        while self.approve:
            # The event's copy has no preview, and may be out of date.
            call = await self.link.tool_call(self.turn.pending[0].call_id)
            if call.status != "pending_approval":
                return True
            verdict = await _settled(self.approve(call))
            if verdict is LOOK_AGAIN:
                continue
            if verdict is None:
                break
            try:
                await self.link.call("DecideToolCall", decision(call, verdict))
            except RefusedError as refusal:
                if refusal.code == "stale_revision":
                    continue
                if refusal.code != "invalid_state":
                    raise
            return True
        return self.wait


async def call_result(link: Link, call_id: str) -> models.Call:
    pause = FIRST_POLL
    while (call := await link.tool_call(call_id)).result is None:
        await link.wire.sleep(pause)
        pause = min(pause * 1.5, LONGEST_POLL)
    return call


async def operation_end(link: Link, operation: models.Operation) -> models.Event:
    after = int(operation.events_url.partition("?after=")[2] or 0)
    if getattr(operation, "queued", False):
        return await _message_end(link, cast("models.SentMessage", operation), after)
    async with aclosing(link.events(operation.session_id, after, follow=False)) as events:
        async for event in events:
            if event.operation_id == operation.operation_id and event.type in (*ENDINGS, *PAUSES):
                return event
    raise ClientError(f"session {operation.session_id} has no operation {operation.operation_id}")


async def _message_end(link: Link, sent: models.SentMessage, after: int) -> models.Event:
    """The first ending after its delivery. If the session stops before that, the ending that left it so."""
    delivered = False
    ending: models.Event | None = None
    async with aclosing(link.events(sent.session_id, after, follow=False)) as events:
        async for event in events:
            if event.type == "input.delivered":
                delivered |= event.payload.message_id == sent.message_id
            elif event.type in (*ENDINGS, *PAUSES):
                ending = event
                if delivered:
                    break
    if ending := ending or await _last_ending(link, sent.session_id, after):
        return ending
    raise ClientError(f"session {sent.session_id} has no message {sent.message_id}")


async def _last_ending(link: Link, session_id: str, through: int) -> models.Event | None:
    """Of a session that was not running at the event `through`. Only news of its queue can lie between the two."""
    for after in reversed(range(through)):
        async with aclosing(link.events(session_id, after, follow=False)) as events:
            event = await anext(events, None)
        if event and event.type in (*ENDINGS, *PAUSES):
            return event
    return None


def decision(call: models.Call, verdict: object) -> dict[str, Any]:
    """The arguments of DecideToolCall."""
    if not isinstance(verdict, bool | str | Approval):
        raise TypeError(f"approve must return True, an Approval, False, a reason to deny, or None, and not {verdict!r}")
    fields: dict[str, Any] = {"decision": "approve" if verdict is True else "deny"}
    if isinstance(verdict, Approval):
        fields = {"decision": "approve", "remember": verdict.remember and "session", "arguments": verdict.arguments}
    elif isinstance(verdict, str):
        fields["reason"] = verdict or None
    given = {name: value for name, value in fields.items() if value not in (None, False)}
    return {"call_id": call.call_id, "expected_revision": call.revision, **given}


async def _settled(value: T | Awaitable[T]) -> T:
    return await value if inspect.isawaitable(value) else value
