"""uvicorn's HTTP/1.1 protocol, with what it lacks: the client's certificate, a header cap, deadlines, joined writes."""

import asyncio
import time
from email.utils import formatdate
from itertools import chain
from typing import Any, TypeVar, cast

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol
from uvicorn.server import ServerState

from axlr.auth.tls import Peer
from axlr.core.errors import ApiError
from axlr.core.periodic import repeat
from axlr.core.values import new_id
from axlr.transports.envelope import error_envelope
from axlr.transports.refusals import in_protocol
from axlr.transports.sockets import BufferedTransport

MAX_HEADER_BYTES = 64 * 1024
HEADER_SECONDS = 10
BODY_SECONDS = 60
IDLE_SECONDS = 120


class HttpConnection(HttpToolsProtocol):
    """A request finds it in `scope["state"]["connection"]`."""

    stream: asyncio.Task[Any] | None = None
    """The task of a request that may wait for ever. It is cancelled when the client hangs up."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.peer = Peer.of(transport)
        self.app_state = {"connection": self}
        self.transport = cast(asyncio.Transport, BufferedTransport(transport, self.loop))
        self.url = b""
        self._unparsed = 0
        self._receiving = False
        self._expires = time.monotonic() + IDLE_SECONDS

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self.timeout_keep_alive_task:  # uvicorn cancels it only after a clean close
            self.timeout_keep_alive_task.cancel()
        # Without these cycles the TLS buffers are freed now, and not at some later collection.
        self.app_state = {}
        self.scope = self.cycle = None  # type: ignore[assignment]
        if self.stream:
            self.stream.cancel()

    def data_received(self, data: bytes) -> None:
        self._unparsed += len(data)
        super().data_received(data)
        if self._unparsed > MAX_HEADER_BYTES:
            self._refuse_headers()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._receiving = True
        self._expires = time.monotonic() + HEADER_SECONDS

    def on_headers_complete(self) -> None:
        # `_unparsed` only bounds a head that does not end. A read can also hold the bodies before and after it.
        if len(self.url) + 4 * len(self.headers) + sum(map(len, chain(*self.headers))) > MAX_HEADER_BYTES:
            self._refuse_headers()
            raise OverflowError  # Stops the parser.
        self._unparsed = 0
        self._expires = time.monotonic() + BODY_SECONDS
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._unparsed = 0
        self._receiving = False
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if not self._receiving:
            self._expires = time.monotonic() + IDLE_SECONDS
        super().on_response_complete()

    def send_400_response(self, msg: str) -> None:
        self._refuse("invalid_json", "the request is not valid HTTP/1.1")

    def check_deadline(self, now: float) -> None:
        if now < self._expires:
            return
        if self._receiving:
            limits = f"{HEADER_SECONDS} s for the headers and {BODY_SECONDS} s for the body"
            self._refuse("request_timeout", f"the request came too slowly: the limits are {limits}")
        elif self.cycle is None or self.cycle.response_complete:
            self.transport.close()

    def abort(self) -> None:
        """Drops the connection, so that the client cannot take a cut reply for a whole one."""
        if self.cycle:
            self.cycle.disconnected = True
        self.transport.abort()

    def _refuse_headers(self) -> None:
        self._refuse("headers_too_large", f"the request's headers are larger than {MAX_HEADER_BYTES // 1024} KiB")

    def _refuse(self, code: str, message: str) -> None:
        if self.transport.is_closing():
            return
        cycle = self.cycle
        answered = cycle and cycle.response_started and (cycle.scope is self.scope or not cycle.response_complete)
        if not answered:
            error = ApiError(code, message)
            status, request_id, body, _ = error_envelope(error, new_id(), "HTTP")
            status, body = in_protocol(self.url.decode("latin-1"), error) or (status, body or b"")
            head = b"content-type: application/json\r\nconnection: close\r\nx-request-id: %b\r\ncontent-length: %d"
            self.transport.write(STATUS_LINE[status] + head % (request_id.encode(), len(body)) + b"\r\n\r\n" + body)
        if cycle:
            cycle.disconnected = True
        self.transport.close()


C = TypeVar("C", bound=HttpConnection)


class HttpServer:
    """The connections and requests of one application. `uvicorn.Server` would add signal handlers and `sys.exit`."""

    def __init__(self, app: ASGIApp) -> None:
        self._state = ServerState()
        self._connections = cast(set[HttpConnection], self._state.connections)
        self._config = uvicorn.Config(
            app,
            http=HttpConnection,
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            proxy_headers=False,
            timeout_keep_alive=IDLE_SECONDS,
        )

    def connection(self) -> HttpConnection:
        return self.connection_of(HttpConnection)

    def connection_of(self, kind: type[C]) -> C:
        connection = kind(self._config, self._state, {})
        connection.access_log = False
        return connection

    async def enforce_deadlines(self) -> None:
        """One sweep a second costs less than timers on every request."""

        async def sweep() -> None:
            self._state.default_headers = [(b"date", formatdate(usegmt=True).encode())]
            now = time.monotonic()
            for connection in list(self._connections):
                connection.check_deadline(now)

        await sweep()
        await repeat("deadlines", sweep, 1)

    def stop_intake(self) -> None:
        for connection in list(self._connections):
            connection.shutdown()

    async def drain(self) -> None:
        while self._state.tasks or any(each.flow.write_paused for each in self._connections):
            await asyncio.sleep(0.02)
            for connection in list(self._connections):
                # A stream whose reader has stalled would never get to see its end.
                if connection.stream and connection.flow.write_paused:
                    connection.abort()

    async def close(self) -> None:
        for connection in list(self._connections):
            connection.abort()
        for task in self._state.tasks:
            task.cancel()
        await asyncio.gather(*self._state.tasks, asyncio.sleep(0), return_exceptions=True)
