"""The only part that differs between the two clients: how they wait.

Everything above is written once, as coroutines. Those of `BlockingWire` block and never suspend, so `finish` runs any
coroutine that is built on them to its end, without an event loop.
"""

import inspect
import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextlib import aclosing, closing
from typing import Any, TypeVar

import httpx2

from axlr.client.connection import Connection
from axlr.client.tokens import auth_for
from axlr.version import __version__

T = TypeVar("T")


def http_options(connection: Connection) -> dict[str, Any]:
    """No proxy is taken from the environment, and no stream can make a request wait for a free connection."""
    headers = {b"User-Agent": f"axlr/{__version__}".encode(), b"Accept-Encoding": b"identity"}
    return {
        "base_url": connection.url,
        "verify": connection.ssl_context(),
        "auth": auth_for(connection),
        "headers": headers | end_user_header(connection.on_behalf_of),
        "limits": httpx2.Limits(max_connections=None, max_keepalive_connections=20),
        "trust_env": False,
    }


def end_user_header(name: str | None) -> dict[bytes, bytes]:
    return {} if name is None else {b"X-On-Behalf-Of": name.encode()}


def is_stream(response: httpx2.Response) -> bool:
    return bool(response.headers.get("content-type", "").startswith("text/event-stream"))


class BlockingWire:
    def __init__(self, connection: Connection) -> None:
        self.http = self._client(http_options(connection))

    def _client(self, options: dict[str, Any]) -> httpx2.Client:
        return httpx2.Client(**options)

    async def send(self, request: httpx2.Request) -> httpx2.Response:
        """The body is read, unless it is a stream of events."""
        response = self.http.send(request, stream=True)
        if not is_stream(response):
            with closing(response):
                response.read()
        return response

    async def frames(self, response: httpx2.Response) -> AsyncGenerator[httpx2.ServerSentEvent, None]:
        with closing(response):
            for frame in httpx2.EventSource(response, max_event_size=None):
                yield frame

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def require_callable(self, function: Callable[..., Any]) -> None:
        if inspect.iscoroutinefunction(function):
            raise TypeError(f"{function.__name__} is a coroutine function; use AsyncClient for it")

    async def call(self, function: Callable[..., Any], keywords: dict[str, Any]) -> Any:
        return function(**keywords)


class AsyncWire:
    def __init__(self, connection: Connection) -> None:
        self.http = httpx2.AsyncClient(**http_options(connection))

    async def send(self, request: httpx2.Request) -> httpx2.Response:
        response = await self.http.send(request, stream=True)
        if not is_stream(response):
            async with aclosing(response):
                await response.aread()
        return response

    async def frames(self, response: httpx2.Response) -> AsyncGenerator[httpx2.ServerSentEvent, None]:
        async with aclosing(response):
            async for frame in httpx2.EventSource(response, max_event_size=None):
                yield frame

    async def sleep(self, seconds: float) -> None:
        import asyncio  # here, since a blocking client would wait for the import and never use it

        await asyncio.sleep(seconds)

    def require_callable(self, function: Callable[..., Any]) -> None:
        pass

    async def call(self, function: Callable[..., Any], keywords: dict[str, Any]) -> Any:
        """A plain function gets a thread, since it may block."""
        import asyncio

        blocks = not inspect.iscoroutinefunction(function)
        value = await asyncio.to_thread(function, **keywords) if blocks else function(**keywords)
        return await value if inspect.isawaitable(value) else value


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    with closing(coroutine):
        try:
            coroutine.send(None)
        except StopIteration as done:
            result: T = done.value
            return result
    raise TypeError("a callback of Client awaited something; use AsyncClient for asynchronous callbacks")


def drain(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    try:
        while True:
            yield finish(items.__anext__())
    except StopAsyncIteration:
        return
    finally:
        finish(items.aclose())
