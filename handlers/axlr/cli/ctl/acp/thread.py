"""One session as the editor sees it: its transcript, its turns as they happen, and cancelling them."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, TypeVar

from acp import RequestError, schema

from axlr.cli.ctl import views
from axlr.cli.ctl.acp import content
from axlr.cli.ctl.acp.permissions import Permissions
from axlr.cli.ctl.acp.updates import Updates
from axlr.cli.ctl.lookup import short
from axlr.client import AsyncClient, ClientError, RefusedError, Turn, UnreachableError
from axlr.client.link import ENDINGS, new_key
from axlr_contract import models

T = TypeVar("T")
Show = Callable[[models.Event], Awaitable[None]]

_STOP_REASONS: dict[str | None, Any] = {
    None: "end_turn",
    "cancelled": "cancelled",
    "max_steps": "max_turn_requests",
    "budget_exceeded": "max_tokens",
}
_DELTAS = ("text.delta", "reasoning.delta")
_WITHIN_A_MESSAGE = (*_DELTAS, "input.queued", "input.withdrawn")


class Thread:
    def __init__(self, client: AsyncClient, updates: Updates, caveats: list[str]) -> None:
        self._client, self._updates, self._id = client, updates, updates.session_id
        self._caveats = caveats
        """They wait for the first prompt, since an editor drops updates of a session whose id it has not got yet."""
        self._shown_through = self._last_delta = 0
        self._accepted: asyncio.Event | None = None
        """While a prompt is open. It is set once the server has the prompt, or never will."""
        self._unanswered: tuple[content.Question, str] | None = None
        """A prompt that was cut off from the server, with its idempotency key."""
        self._follower: asyncio.Task[None] | None = None
        self._cancelling: asyncio.Task[bool] | None = None

    async def load(self, session: models.Session) -> None:
        async with aclosing(self._client.iter_messages(self._id)) as messages:
            async for message in messages:
                if message.seq > session.message_count:
                    break
                await self._replay(message)
        self._attach(session)

    async def prompt(self, question: content.Question) -> Any:
        """The stop reason. After a cancel the protocol wants `cancelled`, however the turn has ended."""
        self.require_no_prompt()
        accepted = self._accepted = asyncio.Event()
        earlier, self._cancelling = self._cancelling, None
        try:
            ending = await asyncio.shield(earlier) if earlier is not None else False
            if ending and self._follower:
                await asyncio.wait([self._follower])
            turn = await self._run(question)
        except ClientError:
            if not self._cancelling:
                raise
        finally:
            accepted.set()
            self._accepted = None
        if self._cancelling:
            await asyncio.shield(self._cancelling)  # or it might hit the next prompt's turn
            return "cancelled"
        if turn.error:
            raise RequestError(content.INTERNAL_ERROR, _failed(turn.error), {"code": turn.error.code})
        if turn.reason not in _STOP_REASONS:
            raise RequestError(content.INTERNAL_ERROR, views.INTERRUPTIONS["uncertain"], {"code": turn.reason})
        return _STOP_REASONS[turn.reason]

    def require_no_prompt(self) -> None:
        if self._accepted:
            raise RequestError(content.INTERNAL_ERROR, "the session is answering a prompt", {"code": "invalid_state"})

    def cancel(self) -> None:
        if (self._accepted or self._following) and (not self._cancelling or self._cancelling.done()):
            self._cancelling = asyncio.create_task(self._cancel(self._accepted))

    async def detach(self) -> None:
        """Stops following. The turn goes on, unless its cancel was asked for."""
        if self._follower:
            self._follower.cancel()
        await asyncio.gather(*filter(None, (self._follower, self._cancelling)), return_exceptions=True)

    @property
    def _following(self) -> bool:
        return bool(self._follower and not self._follower.done())

    async def _run(self, question: content.Question) -> Turn:
        if self._follower and self._following:
            await self._require_ending(self._follower)
        while self._caveats:
            await self._updates.warn(self._caveats.pop(0))
        cut_off, self._unanswered = self._unanswered, None
        key = cut_off[1] if cut_off and cut_off[0] == question else new_key()
        run = partial(self._client.run, question.text, attachments=question.attachments, session_id=self._id)
        try:
            turn = await self._asking(lambda show: run(on_event=show, wait=True, idempotency_key=key))
        except UnreachableError:
            self._unanswered = question, key
            raise
        except RefusedError as refusal:
            if refusal.code in ("invalid_state", "operation_in_progress"):
                self._attach(await self._head())
            raise
        if turn.pending:
            self._attach(await self._head())
        return turn

    async def _require_ending(self, follower: asyncio.Task[None]) -> None:
        """Of the turn that is followed, whose last events may still be on their way."""
        session = await self._head()
        if not _under_way(session):
            await asyncio.wait([follower])
            return
        if session.pending:
            self._attach(session)  # asks again, since the editor may have closed the question
        busy = f"an earlier turn has not ended; wait for it, or end it with `axlrctl cancel {short(self._id)}`"
        raise RequestError(content.INTERNAL_ERROR, busy, {"code": "invalid_state"})

    async def _cancel(self, accepted: asyncio.Event | None) -> bool:
        """Whether the turn is ending."""
        if accepted:
            await accepted.wait()
        while True:
            try:
                await self._client.cancel_session_turn(self._id, expected_revision=(await self._head()).revision)
                return True
            except ClientError as error:
                code = error.code if isinstance(error, RefusedError) else None
                if code == "stale_revision":
                    continue
                if code != "invalid_state":  # it has ended by itself
                    await self._updates.warn(f"The turn could not be cancelled: {error}")
                return code == "invalid_state"

    async def _head(self) -> models.Session:
        return await self._client.get_session(self._id, max_messages=0)

    def _attach(self, session: models.Session) -> None:
        """Follows a turn that no prompt of the editor waits for."""
        if self._follower:
            self._follower.cancel()
        if _under_way(session):
            self._follower = asyncio.create_task(self._follow(session))

    async def _follow(self, session: models.Session) -> None:
        async def to_its_end(show: Show) -> None:
            for event in await self._unfinished(session):
                await show(event)
            async with aclosing(self._client.events(self._id, after=session.last_sequence)) as events:
                async for event in events:
                    await show(event)
                    if event.type == "operation.failed":
                        await self._updates.remark(_failed(event.payload))
                    elif event.type == "turn.interrupted":
                        await self._updates.remark(views.INTERRUPTIONS[event.payload.reason])
                    if event.type in ENDINGS:
                        return

        with suppress(ConnectionError):  # the editor is gone
            try:
                await self._asking(to_its_end, session.pending)
            except ClientError as error:
                await self._updates.remark(f"The turn is no longer shown: {error}")

    async def _unfinished(self, session: models.Session) -> list[models.Event]:
        """The deltas of the step that is being written, which the transcript does not have yet."""
        deltas: list[models.Event] = []
        if session.status == "streaming" and self._shown_through < session.last_sequence:
            async with aclosing(self._client.events(self._id, after=self._shown_through)) as events:
                async for event in events:
                    if event.type in _WITHIN_A_MESSAGE:
                        deltas.append(event)
                    else:
                        deltas.clear()
                    if event.sequence >= session.last_sequence:
                        break
        return deltas

    async def _asking(self, follow: Callable[[Show], Awaitable[T]], pending: list[models.Call] | None = None) -> T:
        """Runs `follow`, and beside it the questions that its events lead to."""
        permissions = Permissions(self._client, self._updates)
        if pending:
            permissions.ask_about(pending[0].call_id)
        following = asyncio.ensure_future(follow(partial(self._show, permissions)))
        tasks: list[asyncio.Future[Any]] = [following, asyncio.create_task(permissions.serve())]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if not following.done():
                tasks[1].result()
            return following.result()
        finally:
            for task in tasks:
                task.cancel()

    async def _show(self, permissions: Permissions, event: models.Event) -> None:
        updates = self._updates
        if self._accepted:
            self._accepted.set()
        if event.type == "approval.required":
            permissions.ask_about(event.payload.pending[0].call_id)
        if event.sequence <= self._shown_through:  # a prompt that is sent again gets its events again
            return
        self._shown_through = event.sequence
        if event.type in _DELTAS:
            self._last_delta = event.sequence
        match event.type:
            case "text.delta":
                await updates.chunk(schema.AgentMessageChunk, content.text(event.payload.text))
            case "reasoning.delta":
                await updates.chunk(schema.AgentThoughtChunk, content.text(event.payload.text))
            case "turn.restarted" if self._last_delta > event.payload.discard_after:
                await updates.remark("The server restarted. The unfinished reply above is void, and begins again.")
            case "tool.requested":
                await updates.call(event.payload)
            case "approval.decision" if event.payload.arguments is not None:
                await updates.edited(event.payload.call_id, event.payload.arguments)
            case "approval.decision" if event.payload.decision == "approve":
                await updates.status(event.payload.call_id, "in_progress")
            case "child.updated":
                await updates.status(event.payload.call_id, "in_progress")
            case "tool.output":
                skipped = f"\n… {event.payload.skipped:,} characters are not shown\n" if event.payload.skipped else ""
                await updates.printed(event.payload.call_id, event.payload.text + skipped)
            case "tool.progress":
                await updates.printed(event.payload.call_id, f"{views.progress(event.payload)}\n")
            case "tool.completed":
                await updates.result(event.payload.call_id, event.payload.result)
            case "result.required":
                tool = event.payload.calls[0].tool
                await updates.remark(f"The turn waits for the program that runs {tool}, which an editor cannot do.")
            case "input.delivered":
                page = await self._client.get_session(self._id, after_message=event.payload.seq - 1, max_messages=1)
                await self._replay(page.messages[0])
        if event.type in (*ENDINGS, "child.updated") or (
            event.type == "tool.completed" and event.payload.tool == "delegate"
        ):
            await self._close_calls()
        if event.type not in _WITHIN_A_MESSAGE:
            updates.end_message()
        if event.type not in (*_DELTAS, "tool.output", "tool.progress"):
            permissions.look_again()

    async def _close_calls(self) -> None:
        """The results of children's calls are not among the parent's events."""
        for call_id in self._updates.open_calls:
            with suppress(RefusedError):  # a fork has no records of the calls in its transcript
                if result := (await self._client.get_tool_call(call_id)).result:
                    await self._updates.result(call_id, result)

    async def _replay(self, message: models.Message) -> None:
        updates = self._updates
        updates.end_message()
        if message.role == "tool":
            await updates.result(str(message.call_id), models.Result.model_validate_json(message.content))
            return
        speaker = schema.UserMessageChunk if message.role == "user" else schema.AgentMessageChunk
        if message.reasoning:
            await updates.chunk(schema.AgentThoughtChunk, content.text(message.reasoning))
        if message.content:
            await updates.chunk(speaker, content.text(message.content))
        for file in message.attachments or ():
            if content.is_image(file):
                image = await self._client.get_attachment(self._id, file.sha256)
                await updates.chunk(speaker, schema.ImageContentBlock(data=image.data, mime_type=image.media_type))
            elif file.name not in message.content:
                await updates.chunk(speaker, content.text(f" [{file.name}]"))
        if message.cut_short:
            await updates.remark("The reply above was cut short.")
        for call in message.tool_calls or ():
            await updates.call(call)
        updates.end_message()


def _under_way(session: models.Session) -> bool:
    return session.status == "streaming" or bool(session.pending or session.awaiting)


def _failed(failure: models.Failure | models.FailedPayload) -> str:
    return f"The turn failed: {failure.message} ({failure.code})"
