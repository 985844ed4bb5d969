"""httpx's requests on the standard library's connections, which spares a command the import of httpcore."""

import select
import ssl
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection

import httpx2

READ_BYTES = 256 * 1024


class StandardTransport(httpx2.BaseTransport):
    """To one server. Threads may share it."""

    def __init__(self, context: ssl.SSLContext) -> None:
        self._context = context
        self._idle: deque[HTTPConnection] = deque()

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        timeouts = request.extensions["timeout"]
        connection = self._reused() or self._connected(request.url, timeouts["connect"])
        with _failing_as(httpx2.ReadTimeout, httpx2.ReadError, connection):
            connection.sock.settimeout(timeouts["write"])
            connection.putrequest(request.method, request.url.raw_path.decode(), True, True)
            for name, value in request.headers.raw:
                connection.putheader(name.decode(), value)
            with suppress(ConnectionError, ssl.SSLEOFError):  # a server may refuse a body before it has read it
                connection.endheaders(request.content or None)
            connection.sock.settimeout(timeouts["read"])
            reply = connection.getresponse()
        headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in reply.getheaders()]
        return httpx2.Response(reply.status, headers=headers, stream=_ReplyStream(connection, reply, self._idle))

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _reused(self) -> HTTPConnection | None:
        """An idle connection has something to read only if the server has closed it."""
        with suppress(IndexError):
            while connection := self._idle.pop():
                if not select.select([connection.sock], [], [], 0)[0]:
                    return connection
                connection.close()
        return None

    def _connected(self, url: httpx2.URL, timeout: float | None) -> HTTPConnection:
        host = url.raw_host.decode()
        connection = (
            HTTPSConnection(host, url.port or 443, timeout=timeout, context=self._context)
            if url.scheme == "https"
            else HTTPConnection(host, url.port or 80, timeout=timeout)
        )
        with _failing_as(httpx2.ConnectTimeout, httpx2.ConnectError, connection):
            connection.connect()
        return connection


class _ReplyStream(httpx2.SyncByteStream):
    def __init__(self, connection: HTTPConnection, reply: HTTPResponse, idle: deque[HTTPConnection]) -> None:
        self._connection, self._reply, self._idle = connection, reply, idle
        self._whole = False

    def __iter__(self) -> Iterator[bytes]:
        """Of a body with a length, only `read` notices that it was cut short."""
        reply = self._reply
        with _failing_as(httpx2.ReadTimeout, httpx2.ReadError, self._connection):
            while data := reply.read1(READ_BYTES) if reply.length is None else reply.read():
                yield data
        self._whole = True

    def close(self) -> None:
        self._reply.close()
        if self._whole and self._connection.sock:
            self._idle.append(self._connection)
        else:
            self._connection.close()


@contextmanager
def _failing_as(
    timeout: type[httpx2.TransportError], other: type[httpx2.TransportError], connection: HTTPConnection
) -> Iterator[None]:
    try:
        yield
    except (OSError, HTTPException) as error:
        connection.close()
        raise (timeout if isinstance(error, TimeoutError) else other)(str(error)) from error
