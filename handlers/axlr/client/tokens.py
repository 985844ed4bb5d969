"""Putting a bearer token on each request, and getting a new one when the server refuses it."""

import inspect
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator

import httpx2

from axlr.client.connection import Connection
from axlr.client.errors import ClientError

_is_token = re.compile(r"[A-Za-z0-9._~+/-]+=*").fullmatch

Source = Callable[[str | None], str | Awaitable[str]]
"""Gives the current token. Its argument is one that the server has just refused."""


class BearerAuth(httpx2.Auth):
    """A request that gets 401 is sent once more if there is another token. Its idempotency key makes that safe."""

    def __init__(self, source: Source, *, blocks: bool) -> None:
        self._source, self._blocks = source, blocks

    def sync_auth_flow(self, request: httpx2.Request) -> Generator[httpx2.Request, httpx2.Response, None]:
        response = yield _signed(request, token := _checked(self._source(None)))
        if response.status_code == 401:
            response.read()
            if (fresh := _checked(self._source(token))) != token:
                yield _signed(request, fresh)

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        response = yield _signed(request, token := await self._get(None))
        if response.status_code == 401:
            await response.aread()
            if (fresh := await self._get(token)) != token:
                yield _signed(request, fresh)

    async def _get(self, refused: str | None) -> str:
        import asyncio

        value = await asyncio.to_thread(self._source, refused) if self._blocks else self._source(refused)
        return _checked(await value if inspect.isawaitable(value) else value)


def auth_for(connection: Connection) -> BearerAuth | None:
    token, file = connection.given_token(), connection.token_file
    if isinstance(token, str):
        return BearerAuth(lambda _: token, blocks=False)
    if token:
        return BearerAuth(lambda _: token(), blocks=not inspect.iscoroutinefunction(token))
    if not file:
        return None
    from axlr.client.login import token_in_file

    return BearerAuth(lambda refused: token_in_file(file, refused), blocks=True)


def _signed(request: httpx2.Request, token: str) -> httpx2.Request:
    request.headers["Authorization"] = f"Bearer {token}"
    return request


def _checked(token: object) -> str:
    """The HTTP library's own complaint would quote the token."""
    if inspect.iscoroutine(token):
        token.close()
        raise TypeError("token is a coroutine function; use AsyncClient for it")
    if not isinstance(token, str) or not _is_token(token.strip()):
        raise ClientError("the token is empty or has characters that no bearer token has; give it without `Bearer`")
    return token.strip()
