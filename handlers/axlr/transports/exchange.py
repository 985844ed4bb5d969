"""One HTTP request and its reply, over ASGI."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence

from starlette.types import ASGIApp, Receive, Scope, Send

from axlr.auth.authenticator import repeated_header
from axlr.core.errors import ApiError
from axlr.core.events import Event
from axlr.core.values import new_id
from axlr.transports.envelope import error_envelope
from axlr.transports.http_server import HttpConnection
from axlr.transports.refusals import in_protocol
from axlr.transports.schema_errors import quoted
from axlr.transports.sockets import JOIN_BYTES
from axlr.transports.validation import MAX_BODY_BYTES, too_large, usable_request_id

JSON = b"application/json"
EVENT_STREAM = b"text/event-stream"

_is_json = re.compile(rb'application/json(\s*;\s*charset="?utf-8"?)?\s*;?', re.IGNORECASE).fullmatch
_STREAM_HEADERS = [(b"content-type", EVENT_STREAM), (b"cache-control", b"no-store"), (b"x-accel-buffering", b"no")]


class HttpExchange:
    challenge: Callable[["HttpExchange"], bytes] | None = None
    """Makes the `WWW-Authenticate` of a 401."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope = scope
        self.receive = receive
        self.send = send
        self.connection: HttpConnection = scope["state"]["connection"]
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.request_id = usable_request_id(self.header("x-request-id")) or new_id()
        self.reply_headers: list[tuple[bytes, bytes]] = []
        self.started = False
        self._retry_after = 1
        self._between_frames = False

    def header(self, name: str) -> str | None:
        value = self.headers.get(name.encode())
        return None if value is None else value.decode("latin-1")

    def sole_header(self, name: str) -> str | None:
        if (value := self.headers.get(key := name.encode())) is None:
            return None
        sent = self.scope["headers"]
        if len(sent) != len(self.headers) and sum(each == key for each, _ in sent) > 1:
            raise repeated_header(name)
        return value.decode("latin-1")

    @property
    def accepts_events(self) -> bool:
        return EVENT_STREAM in self.headers.get(b"accept", b"").lower()

    async def read(self) -> bytes:
        """The body, which is JSON unless it is empty."""
        if int(self.headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
            raise too_large()
        body = bytearray()
        while True:
            message = await self.receive()
            if message["type"] == "http.disconnect":
                raise asyncio.CancelledError
            body += message["body"]
            if len(body) > MAX_BODY_BYTES:
                raise too_large()
            if not message["more_body"]:
                break
        if body and not _is_json(self.headers.get(b"content-type", b"")):
            raise ApiError("unsupported_media_type", "Content-Type must be application/json, in UTF-8")
        return bytes(body)

    def cancel_on_hangup(self) -> None:
        if self.connection.transport.is_closing():
            raise asyncio.CancelledError
        self.connection.stream = asyncio.current_task()

    async def start(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        self.started = True
        headers = [*headers, *self.reply_headers, (b"x-request-id", self.request_id.encode())]
        if status == 429:
            headers.append((b"retry-after", b"%d" % self._retry_after))
        elif status == 401 and self.challenge:
            headers.append((b"www-authenticate", self.challenge(self)))
        if status >= 400 and b"expect" in self.headers:
            # The client may or may not send the body that it announced, so the connection cannot be reused.
            headers.append((b"connection", b"close"))
        await self.send({"type": "http.response.start", "status": status, "headers": headers})

    async def reply(self, status: int, body: bytes | None, content_type: bytes = JSON) -> None:
        headers = [] if body is None else [(b"content-type", content_type), (b"content-length", b"%d" % len(body))]
        await self.start(status, headers)
        await self._write(body or b"", last=True)

    async def send_events(self, events: Sequence[Event]) -> None:
        self._between_frames = False
        if not self.started:
            await self.start(200, _STREAM_HEADERS)
        elif not events:
            await self._write(b": keep-alive\n\n")
        frames = bytearray()
        for sequence, kind, data in events:
            frames += b"id: %d\nevent: %b\ndata: " % (sequence, kind.encode())
            if len(frames) + len(data) > JOIN_BYTES:
                await self._write(frames)
                await self._write(data)
                frames = bytearray()
            else:
                frames += data
            frames += b"\n\n"
        if frames:
            await self._write(frames)
        self._between_frames = True

    async def send_frames(self, frames: bytes, *, last: bool) -> None:
        """Server-sent events that an adapter has framed."""
        if not self.started:
            await self.start(200, _STREAM_HEADERS)
        await self._write(frames, last=last)

    async def _write(self, data: bytes | bytearray, *, last: bool = False) -> None:
        """In slices, so that a client that stops reading holds one of them in the buffers, not copies of the whole."""
        rest = memoryview(data)
        while len(rest) > JOIN_BYTES:
            await self.send({"type": "http.response.body", "body": rest[:JOIN_BYTES], "more_body": True})
            rest = rest[JOIN_BYTES:]
        await self.send({"type": "http.response.body", "body": rest, "more_body": not last})

    async def end_events(self, comment: bytes = b"") -> None:
        if not self.started:
            await self.start(200, _STREAM_HEADERS)
        await self._write(comment and b": %b\n\n" % comment, last=True)

    def note_refusal(self, error: ApiError | None) -> None:
        self._retry_after = (error and error.retry_after_seconds) or 1

    async def fail(self, cause: Exception) -> None:
        status, _, body, error = error_envelope(cause, self.request_id, f"{self.scope['method']} {self.scope['path']}")
        if not self.started:
            self.note_refusal(error)
            await self.reply(*((error and in_protocol(self.scope["path"], error)) or (status, body)))
        elif error and status != 500 and self._between_frames:
            await self.end_events(error.code.encode())
        else:
            self.connection.abort()


def not_found(exchange: HttpExchange) -> ApiError:
    return ApiError("not_found", f"there is no route {quoted(exchange.scope['path'])}")


def method_not_allowed(exchange: HttpExchange, methods: list[str]) -> ApiError:
    exchange.reply_headers.append((b"allow", ", ".join(methods).encode()))
    return ApiError("method_not_allowed", f"this route takes {' or '.join(methods)}, not {exchange.scope['method']}")


def application(handle: Callable[[HttpExchange], Awaitable[None]]) -> ASGIApp:
    """Whatever `handle` raises becomes the contract's error body."""

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        exchange = HttpExchange(scope, receive, send)
        try:
            try:
                await handle(exchange)
            except Exception as error:
                await exchange.fail(error)
        except asyncio.CancelledError:
            # The client hung up or the server is closing. The task ends here, and uvicorn would log it as a crash.
            exchange.connection.abort()
        finally:
            # The connection's next request may have begun while this one cleaned up.
            if exchange.connection.stream is asyncio.current_task():
                exchange.connection.stream = None

    return app
