"""Requests and event streams that outlast a lost connection, for both clients."""

from __future__ import annotations

import secrets
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, Protocol
from urllib.parse import quote

import httpx2
from jiter import from_json

from axlr.client.diagnosis import NETWORK_ERRORS
from axlr.client.errors import ClientError, RefusedError
from axlr.client.retries import Retries, RetryPolicy
from axlr.client.wires import AsyncWire, BlockingWire, end_user_header, is_stream
from axlr_contract.deferred import models
from axlr_contract.verbs import VERBS

CONNECT_SECONDS = 10
SILENT_STREAM_SECONDS = 45
"""Three of the server's heartbeats."""
PAUSES = ("approval.required", "result.required")
ENDINGS = ("turn.completed", "turn.interrupted", "operation.failed", "context.cleared", "context.packed")


@dataclass(slots=True)
class Cursor:
    """The last event that was seen of a session."""

    session_id: str
    after: int


class Codec(Protocol):
    """How arguments become JSON, and JSON becomes objects with the fields of the contract's models."""

    def encode(self, arguments: Mapping[str, Any]) -> bytes:
        """Raises ValueError."""

    def read(self, model: str, fields: Any) -> Any: ...

    def read_event(self, fields: Any) -> models.Event | None:
        """It may leave out an event of a type that is newer than this client."""


class Link:
    def __init__(
        self,
        wire: BlockingWire | AsyncWire,
        codec: Codec,
        policy: RetryPolicy,
        timeout: float,
        end_user: str | None = None,
    ) -> None:
        self.wire, self.codec, self._policy, self._timeout = wire, codec, policy, timeout
        self._headers = end_user_header(end_user)

    def on_behalf_of(self, name: str) -> Link:
        return Link(self.wire, self.codec, self._policy, self._timeout, name)

    async def call(self, name: str, arguments: Mapping[str, Any]) -> Any:
        """The body of the verb's reply, as plain JSON."""
        verb, arguments = VERBS.get(name), dict(arguments)
        key = arguments.setdefault("idempotency_key", new_key()) if verb and verb.idempotency else None
        patience = None if verb and verb.streams else self._timeout
        request = self._request("POST", f"/v1/operations/{quote(name, safe='')}", patience, body=arguments)
        return self._body(await self._send(request, Retries(self._policy, key)))

    async def invoke(self, name: str, arguments: Mapping[str, Any]) -> Any:
        """The verb's result."""
        body, result = await self.call(name, arguments), VERBS[name].result
        return self.codec.read(result, body) if result else body

    async def items(self, name: str, field: str, item: str, arguments: Mapping[str, Any]) -> AsyncGenerator[Any, None]:
        position: dict[str, str] = {}
        while True:
            page = await self.call(name, {**arguments, **position})
            for each in page[field]:
                yield self.codec.read(item, each)
            if page["next_cursor"] is None:
                return
            position = {"cursor": page["next_cursor"]}

    async def head(self, session_id: str) -> models.Session:
        session: models.Session = await self.invoke("GetSession", {"session_id": session_id, "max_messages": 0})
        return session

    async def tool_call(self, call_id: str) -> models.Call:
        call: models.Call = await self.invoke("GetToolCall", {"call_id": call_id})
        return call

    async def messages(self, session_id: str, after: int | None) -> AsyncGenerator[models.Message, None]:
        while after is not None:
            page = await self.invoke("GetSession", {"session_id": session_id, "after_message": after})
            for message in page.messages:
                yield message
            after = page.next_after_message

    def events(self, session_id: str, after: int, *, follow: bool = True) -> AsyncGenerator[models.Event, None]:
        return self._resume(Cursor(session_id, after), None, follow=follow)

    def prompt(self, arguments: Mapping[str, Any], key: str | None) -> AsyncGenerator[models.Event, None]:
        """Starts a turn, and follows its session from the turn's first event on."""
        request = self._request("POST", VERBS["Prompt"].path, SILENT_STREAM_SECONDS, body=arguments)
        request.headers.update({"Accept": "text/event-stream", "Idempotency-Key": key or new_key()})
        return self._resume(Cursor("", 0), request, follow=True)

    async def _resume(
        self, cursor: Cursor, opening: httpx2.Request | None, *, follow: bool
    ) -> AsyncGenerator[models.Event, None]:
        """`opening` is repeated until its first event tells the session. From then on the cursor is enough."""
        retries = Retries(self._policy, opening.headers["Idempotency-Key"] if opening else None)
        while True:
            request = opening if opening and not cursor.session_id else self._events_request(cursor, follow)
            response, before = await self._send(request, retries), cursor.after
            if not is_stream(response):
                raise self._foreign(response)
            loss: Exception | None = None
            last: list[models.Event] = []
            try:
                async with aclosing(self.wire.frames(response)) as frames:
                    async for frame in frames:
                        fields = from_json(frame.data.encode())
                        cursor.session_id, cursor.after = fields["session_id"], fields["sequence"]
                        event = self.codec.read_event(fields)
                        if event and request is opening and (last or event.type in (*ENDINGS, *PAUSES)):
                            last.append(event)  # the reply ends here, and one that is read whole frees its connection
                        elif event:
                            yield event
            except NETWORK_ERRORS as error:
                loss = error
            for event in last:
                yield event
            # A stream also ends in good order when the server stops, so only the session can tell that it is over.
            if not (follow or loss) and await self._settled(cursor):
                return
            if cursor.session_id:
                retries = Retries(self._policy)
            if loss or cursor.after == before:
                await self.wire.sleep(retries.pause_after(loss or httpx2.ReadError("the stream ended")))

    async def _settled(self, cursor: Cursor) -> bool:
        session = await self.head(cursor.session_id)
        return session.last_sequence == cursor.after and session.status != "streaming"

    def _events_request(self, cursor: Cursor, follow: bool) -> httpx2.Request:
        path = VERBS["StreamEvents"].path.format(session_id=quote(cursor.session_id, safe=""))
        query = f"?after={cursor.after:d}" + ("" if follow else "&follow=false")
        request = self._request("GET", path + query, SILENT_STREAM_SECONDS)
        request.headers["Accept"] = "text/event-stream"
        return request

    def _request(
        self, method: str, path: str, patience: float | None, body: Mapping[str, Any] | None = None
    ) -> httpx2.Request:
        try:
            content = None if body is None else self.codec.encode(body)
        except ValueError as error:
            raise ClientError(f"the arguments cannot be sent as JSON: {error}") from None
        return self.wire.http.build_request(
            method,
            path,
            content=content,
            headers=self._headers | ({} if body is None else {b"Content-Type": b"application/json"}),
            timeout=httpx2.Timeout(self._timeout, connect=min(CONNECT_SECONDS, self._timeout), read=patience),
        )

    async def _send(self, request: httpx2.Request, retries: Retries) -> httpx2.Response:
        while True:
            try:
                response = await self.wire.send(request)
            except NETWORK_ERRORS as error:
                pause = retries.pause_after(error)
            else:
                self._policy.answered = True
                if response.is_success:
                    return response
                asked = response.headers.get("retry-after", "")
                pause = retries.pause_after(self._refusal(response), int(asked) if asked.isdecimal() else 0)
            await self.wire.sleep(pause)

    def _body(self, response: httpx2.Response) -> Any:
        """A refusal from before the verb is reached has no envelope."""
        try:
            document = from_json(response.content)
            return document["body"] if response.is_success or "body" in document else document
        except (ValueError, TypeError, KeyError):
            raise self._foreign(response) from None

    def _refusal(self, response: httpx2.Response) -> RefusedError:
        match self._body(response):
            case {"error": {"code": str(code), "message": str(message), "request_id": str(request_id)}}:
                if code == "forbidden" and "principals file" in message:
                    message += "; ask the operator to list it, or for a new one from `axlrctl identity add`"
                if code == "unauthenticated" and self._policy.connection.cert_file:
                    message += "; a certificate works only on the server's api_listen"
                elif code == "unauthenticated" and "expired" in message:
                    message += "; get a new one, as with `axlrctl login`"
                return RefusedError(code, message, response.status_code, request_id)
        raise self._foreign(response)

    def _foreign(self, response: httpx2.Response) -> ClientError:
        url = self._policy.connection.url
        return ClientError(f"{url} answered HTTP {response.status_code}, but not as axlr-serve does; check the address")


def new_key() -> str:
    return secrets.token_hex(16)
