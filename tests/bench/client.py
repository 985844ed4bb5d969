"""A keep-alive HTTP/1.1 and SSE client for 127.0.0.1, cheap enough to share two cores with the server it loads."""

import asyncio
import time
from urllib.parse import urlencode

import httptools
import msgspec

IDLE_SECONDS = 2
"""Shorter than any server's keep-alive, so that no request is sent on a connection that is being closed."""


class HttpError(Exception):
    def __init__(self, status, body):
        super().__init__(f"HTTP {status} {body[:300].decode(errors='replace')}")
        self.status = status


class _Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.parser = transport, httptools.HttpResponseParser(self)
        self.done = None

    def send(self, request, on_event):
        self.done = asyncio.get_running_loop().create_future()
        self.chunks, self.partial, self.streaming, self.on_event = [], b"", False, on_event
        self.transport.write(request)
        return self.done

    def data_received(self, data):
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError as error:
            self._finish(error.__context__ or error)
            self.transport.close()

    def on_header(self, name, value):
        if self.on_event and name.lower() == b"content-type":
            self.streaming = b"event-stream" in value

    def on_body(self, data):
        if not self.streaming:
            self.chunks.append(data)
            return
        *frames, self.partial = (self.partial + data).replace(b"\r\n", b"\n").split(b"\n\n")
        for frame in frames:
            fields = {}
            for line in frame.split(b"\n"):
                name, _, value = line.partition(b":")
                fields[name] = fields.get(name, b"") + value.strip()
            if data := fields.get(b"data"):
                name, event_id = fields.get(b"event", b"").decode(), fields.get(b"id", b"").decode()
                self.on_event(name, event_id, msgspec.json.decode(data))

    def on_message_complete(self):
        self._finish(None)

    def connection_lost(self, _):
        self._finish(ConnectionError("connection lost"))

    def _finish(self, error):
        if self.done is None or self.done.done():
            return
        if error:
            self.done.set_exception(error)
        else:
            self.done.set_result(None)


class Client:
    """`await client("GET", path)` gives the JSON body. With `on_event(name, id, data)`, it reads a whole stream."""

    def __init__(self, port, tls=None):
        self.port, self.tls, self._idle = port, tls, []

    async def __call__(self, method, path, json=None, *, form=None, headers=None, on_event=None):
        body = urlencode(form).encode() if form else b"" if json is None else msgspec.json.encode(json)
        fields = {
            "host": f"127.0.0.1:{self.port}",
            "content-length": len(body),
            "content-type": "application/x-www-form-urlencoded" if form else "application/json",
            **(headers or {}),
        }
        head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        connection = await self._connection()
        try:
            await connection.send(f"{method} {path} HTTP/1.1\r\n{head}\r\n".encode() + body, on_event)
        except BaseException:
            connection.transport.close()
            raise
        self._idle.append((connection, time.monotonic()))
        status, reply = connection.parser.get_status_code(), b"".join(connection.chunks)
        if status >= 400:
            raise HttpError(status, reply)
        return msgspec.json.decode(reply) if reply[:1] in (b"{", b"[") else reply

    async def _connection(self):
        while self._idle:
            connection, since = self._idle.pop()
            if not connection.transport.is_closing() and time.monotonic() - since < IDLE_SECONDS:
                return connection
            connection.transport.close()
        loop = asyncio.get_running_loop()
        return (await loop.create_connection(_Connection, "127.0.0.1", self.port, ssl=self.tls))[1]

    def close(self):
        while self._idle:
            self._idle.pop()[0].transport.close()
