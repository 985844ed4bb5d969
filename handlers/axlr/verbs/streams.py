"""The verbs that follow a session's events. Each returns its reply already encoded, from the events' own bytes."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from typing import Self

from msgspec import Raw, json
from pydantic import BaseModel

from axlr.core.errors import ApiError
from axlr.core.events import ENDINGS, Event
from axlr.store.damage import DamagedError
from axlr.store.journal import BATCH_EVENTS, Follower
from axlr.verbs.agents import apply_terms, new_session
from axlr.verbs.command import PAGE_BYTES, Command, VerbRequest, require_owner
from axlr.verbs.sessions import change_model, require_fit, set_client_tools
from axlr.verbs.turns import send_prompt
from axlr_contract import models as api

HEARTBEAT_SECONDS = 15

_EVENTS_URL = re.compile(r"/v1/sessions/(?P<session_id>\w+)/events\?after=(?P<after>\d+)")


class _Alarm:
    """Wakes a follower after a time."""

    def __init__(self, follower: Follower, seconds: float) -> None:
        self._follower, self._seconds = follower, seconds
        self.set()

    def set(self) -> None:
        self.rang = False
        self._timer = asyncio.get_running_loop().call_later(self._seconds, self._ring)

    def close(self) -> None:
        self._timer.cancel()

    def _ring(self) -> None:
        self.rang = True
        self._follower.wake()


class _Feed:
    """A follower's batches, until it has caught up and has `enough`, the session is deleted, or the server stops."""

    def __init__(self, incoming: VerbRequest, follower: Follower, enough: Callable[[], bool] | None = None) -> None:
        self._incoming, self._follower, self._enough = incoming, follower, enough
        self._heartbeat: _Alarm | None = None
        self._begun = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        if self._heartbeat:
            self._heartbeat.close()

    async def next(self, room: int = BATCH_EVENTS) -> list[Event]:
        """Empty at the end."""
        follower, listener = self._follower, self._incoming.listener
        if not self._begun:
            self._begun = True
            if listener and follower.caught_up:
                await listener.send(())
        elif not follower.caught_up:
            await asyncio.sleep(0)  # a long replay takes turns with everyone else
        while not (follower.has_news and (batch := await follower.take(room))):
            if follower.gone or (self._enough and self._enough()):
                return []
            if self._incoming.service.has_stopped_for(follower.session_id):
                return []
            if listener:
                self._heartbeat = self._heartbeat or _Alarm(follower, HEARTBEAT_SECONDS)
                if self._heartbeat.rang:
                    self._heartbeat.set()
                    await listener.send(())
                    continue
            await follower.wait()
        return batch


async def _require_reader(incoming: VerbRequest, follower: Follower) -> None:
    """Afterwards the follower knows its session."""
    if follower.owner is None or not incoming.caller.owns(follower.owner):
        require_owner(incoming.caller, await follower.refresh())


async def stream_events(incoming: VerbRequest, request: api.StreamEvents) -> bytes | None:
    service, listener = incoming.service, incoming.listener
    until = listener.until if listener else "reply"
    waits = until != "reply" or request.wait_ms
    with service.store.journal.follow(request.session_id, request.after) as follower:
        await _require_reader(incoming, follower)
        if request.after > follower.head:
            raise ApiError("invalid_cursor", f"after: {request.after} is ahead of the last event, {follower.head}")
        with service.stream_place(incoming.caller.principal_id) if waits else nullcontext():
            if listener is None or until == "reply":
                return await _page(incoming, follower, request)
            with _Feed(incoming, follower, lambda: until == "settled" and not follower.busy) as feed:
                while batch := await feed.next():
                    await listener.send(batch)
    return None


@contextmanager
def _until_damage(page: list[Raw]) -> Iterator[None]:
    """A page ends before a damaged event, and the request for the next one is told its name."""
    try:
        yield
    except DamagedError:
        if not page:
            raise


async def _page(incoming: VerbRequest, follower: Follower, request: api.StreamEvents) -> bytes:
    page: list[Raw] = []
    size, reason = 0, "event_limit"
    with (
        closing(_Alarm(follower, request.wait_ms / 1000)) as wait,
        _Feed(incoming, follower, lambda: wait.rang or not request.wait_ms) as feed,
        _until_damage(page),
    ):
        while batch := await feed.next(request.max_events - len(page)):
            kept: list[Event] = []
            for event in batch:
                size += len(event.data)
                if size <= PAGE_BYTES or not (page or kept):
                    kept.append(event)
            page += [Raw(event.data) for event in kept]
            if incoming.listener:
                await incoming.listener.send(kept)
            if len(page) == request.max_events or size > PAGE_BYTES:
                break
        else:
            reason = "wait_elapsed" if request.wait_ms else "snapshot"
            reason = "server_stopping" if incoming.service.stopping else "cancelled" if follower.gone else reason
    return json.encode({"events": page, "next_sequence": request.after + len(page), "end_reason": reason})


class _Started(BaseModel):
    """What a repeat of the prompt needs in order to follow the same turn."""

    session_id: str
    after: int
    operation_id: str | None = None
    usage: api.Usage | None = None


class _FollowedCommand(ExitStack):
    """A command whose session is followed from before its commit, so that its events need not be read back."""

    def __init__(self, incoming: VerbRequest) -> None:
        super().__init__()
        self._incoming = incoming
        self._followers: dict[str, Follower] = {}

    async def once(self, handle: Callable[[Command], Awaitable[BaseModel]]) -> bytes:
        async def handle_and_follow(command: Command) -> BaseModel:
            reply = await handle(command)
            if work := command.transaction.work:
                self._follow(work.id)
            return reply

        return await self._incoming.once(handle_and_follow) or b""

    async def follower(self, started: _Started) -> Follower:
        follower = self._follow(started.session_id)
        follower.after = started.after
        # A repeated key has skipped the handler's check, and the events may be an ancestor's.
        await _require_reader(self._incoming, follower)
        return follower

    def _follow(self, session_id: str) -> Follower:
        if session_id not in self._followers:
            self._followers[session_id] = self.enter_context(self._incoming.service.store.journal.follow(session_id, 0))
        return self._followers[session_id]


async def prompt(incoming: VerbRequest, request: api.Prompt) -> bytes | None:
    with incoming.service.stream_place(incoming.caller.principal_id), _FollowedCommand(incoming) as followed:
        started = _Started.model_validate_json(await followed.once(lambda command: _start(command, request)))
        follower = await followed.follower(started)
        last = await _relay_operation(incoming, follower, started)
        if incoming.listener and not incoming.listener.takes_reply:
            return None
        ending = json.decode(last.data)
        payload = ending.pop("payload")
        usage = payload.get("usage") or started.usage or await _usage_so_far(incoming, follower, started)
    error = payload if ending["type"] == "operation.failed" else None
    result = {"answer": "", "pending": [], **ending, **payload, "usage": usage, "error": error}
    return api.PromptResult.model_validate(result).model_dump_json().encode()


async def _start(command: Command, request: api.Prompt) -> _Started:
    service = command.service
    if request.session_id:
        session = await command.session(request.session_id)
        await apply_terms(command, session, request)
        await change_model(service, session, request.model or session.record.model)
    else:
        session = await new_session(command, request)
        await command.transaction.add(session)
    await require_fit(service, session.record)
    set_client_tools(service, session, request.client_tools)
    await send_prompt(command, session, request.prompt, request.attachments, request.output_schema)
    return _Started(session_id=session.id, after=session.record.last_sequence, operation_id=session.record.operation_id)


async def decide_and_follow(incoming: VerbRequest, decide: Callable[[Command], Awaitable[BaseModel]]) -> None:
    """A decision whose reply is the rest of the turn. Unless the caller may read that, nothing is decided."""

    async def decide_own(command: Command) -> BaseModel:
        reply, work = await decide(command), command.transaction.work
        if work is None or work.record is None:
            raise no_turn
        require_owner(command.caller, work.record)
        return reply

    no_turn = ApiError("invalid_accept", "a direct call has no events, so Accept must not name text/event-stream")
    incoming.caller.require(["session_client"])
    with incoming.service.stream_place(incoming.caller.principal_id), _FollowedCommand(incoming) as followed:
        reply = json.decode(await followed.once(decide_own))
        if not (place := _EVENTS_URL.fullmatch(reply.get("events_url", ""))):
            raise no_turn
        started = _Started(session_id=place["session_id"], after=int(place["after"]))
        await _relay_operation(incoming, await followed.follower(started), started)


async def _usage_so_far(incoming: VerbRequest, follower: Follower, started: _Started) -> api.Usage:
    """No event holds it and the turn may go on, so it is kept with the key for a repeat to give the same reply."""
    started.usage = api.Usage.model_validate((await follower.refresh()).turn.usage)
    if incoming.key:
        await incoming.service.database.commit([incoming.key.amend(started.model_dump_json().encode())])
    return started.usage


def _ending_in(batch: list[Event], operation_id: str | None) -> int | None:
    for index, event in enumerate(batch):
        if event.type in ENDINGS and operation_id in (None, json.decode(event.data)["operation_id"]):
            return index
    return None


async def _relay_operation(incoming: VerbRequest, follower: Follower, started: _Started) -> Event:
    """Up to the ending of the prompt's own operation."""
    session_id = started.session_id

    with _Feed(incoming, follower) as feed:
        while batch := await feed.next():
            end = _ending_in(batch, started.operation_id)
            if incoming.listener:
                await incoming.listener.send(batch if end is None else batch[: end + 1])
            if end is not None:
                return batch[end]
    if follower.gone:
        raise ApiError("not_found", f"session {session_id} was deleted")
    raise ApiError("server_stopping", f"the server is stopping; the turn in session {session_id} goes on afterwards")
