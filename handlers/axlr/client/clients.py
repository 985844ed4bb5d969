"""`Client` and `AsyncClient`: two faces of the same logic. The methods for the verbs are generated."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Generic, Self, TypeVar, Unpack

from axlr.client.connection import Connection, File, Token, end_user_name, find_connection
from axlr.client.functions import AnyFunction
from axlr.client.inputs import Attachable
from axlr.client.link import Codec, Link
from axlr.client.retries import RetryPolicy
from axlr.client.turns import Driver, Terms, Turn, Verdict, call_result, operation_end
from axlr.client.wires import AsyncWire, BlockingWire, drain, finish
from axlr_contract.deferred import models
from axlr_contract.methods import AsyncMethods, Methods

Wire = TypeVar("Wire", BlockingWire, AsyncWire)


class _Connected(Generic[Wire]):
    _wire_type: type[Wire]

    def __init__(
        self,
        url: str | Connection | None = None,
        *,
        ca_file: File | None = None,
        cert_file: File | None = None,
        key_file: File | None = None,
        token: Token | None = None,
        token_file: File | None = None,
        profile: str | None = None,
        timeout: float = 30,
        retry_seconds: float = 180,
        on_retry: Callable[[str], object] | None = None,
    ) -> None:
        """What is not given comes from `profile`, or else from `AXLR_*`, the default profile or the `--dev` set-up.

        `token` is a bearer token, or a function that gives the current one. It is called before each request.

        `timeout` bounds each wait for an ordinary reply. A request or a stream that fails in a way that may pass is
        tried again for `retry_seconds`, and `on_retry` is told why, once for each outage.
        """
        self.connection = (
            url
            if isinstance(url, Connection)
            else find_connection(
                url,
                ca_file=ca_file,
                cert_file=cert_file,
                key_file=key_file,
                token=token,
                token_file=token_file,
                profile=profile,
            )
        )
        self._wire: Wire = self._wire_type(self.connection)
        self._link = Link(self._wire, self._codec(), RetryPolicy(self.connection, retry_seconds, on_retry), timeout)
        self._owns_wire = True

    def on_behalf_of(self, name: str) -> Self:
        """For a gateway: a client that is this end user. It shares this one's connections, and needs no closing."""
        user = copy(self)
        user.connection = replace(self.connection, on_behalf_of=end_user_name(name))
        user._link, user._owns_wire = self._link.on_behalf_of(name), False
        return user

    def _codec(self) -> Codec:
        from axlr.client.typed import TypedCodec

        return TypedCodec()


class Client(_Connected[BlockingWire], Methods):
    """A blocking client, which threads may share. It makes idempotency keys, retries, and resumes its streams."""

    _wire_type = BlockingWire

    def run(
        self,
        prompt: str,
        *,
        session_id: str | None = None,
        attachments: Iterable[Attachable] = (),
        output_type: Any = None,
        approve: Callable[[models.Call], Verdict] | None = None,
        on_event: Callable[[models.Event], object] | None = None,
        wait: bool = False,
        idempotency_key: str | None = None,
        **terms: Unpack[Terms],
    ) -> Turn:
        """Run one turn, in a new session unless one is named. `terms` are `agent`, `model` and the like.

        `approve` gets each call that waits. True approves it, False denies it, and a string denies it with that
        reason. With None, or no `approve`, the turn is returned paused; with `wait`, it is followed until somebody
        else has decided.

        Each function in `tools` is a tool that this program runs, once for each call, however many copies of it run.

        Each of `attachments` is a path, or a name and bytes. With `output_type`, a Pydantic model or a JSON Schema,
        the turn's `output` is the answer as such a value.
        """
        driver = Driver(self._link, approve, on_event, wait, output_type)
        return finish(driver.run(prompt, session_id, terms, idempotency_key, attachments))

    def resume(
        self,
        session_id: str,
        *,
        tools: Sequence[AnyFunction] = (),
        output_type: Any = None,
        approve: Callable[[models.Call], Verdict] | None = None,
        on_event: Callable[[models.Event], object] | None = None,
        wait: bool = False,
    ) -> Turn:
        """As `run`, for the rest of a turn that is running or paused."""
        return finish(Driver(self._link, approve, on_event, wait, output_type).resume(session_id, tools))

    def events(self, session_id: str, *, after: int = 0, follow: bool = True) -> Generator[models.Event, None, None]:
        """Each event after `after`, once and in order. Without `follow` it ends when the session is at rest."""
        return drain(self._link.events(session_id, after, follow=follow))

    def iter_messages(self, session_id: str, *, after: int = 0) -> Generator[models.Message, None, None]:
        """The transcript, however many pages it takes."""
        return drain(self._link.messages(session_id, after))

    def wait_for_call(self, call_id: str) -> models.Call:
        """The call, once it has its result."""
        return finish(call_result(self._link, call_id))

    def wait_for_operation(self, operation: models.Operation) -> models.Event:
        """The event that ends the operation."""
        return finish(operation_end(self._link, operation))

    def call(self, verb: str, arguments: Mapping[str, Any] | None = None) -> Any:
        """Any verb by its name, from plain JSON to plain JSON."""
        return finish(self._link.call(verb, arguments or {}))

    def close(self) -> None:
        if self._owns_wire:
            self._wire.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()

    def _invoke(self, verb: str, arguments: dict[str, Any]) -> Any:
        return finish(self._link.invoke(verb, arguments))

    def _items(self, verb: str, field: str, item: str, arguments: dict[str, Any]) -> Generator[Any, None, None]:
        return drain(self._link.items(verb, field, item, arguments))


class AsyncClient(_Connected[AsyncWire], AsyncMethods):
    """As `Client`, for asyncio. Its callbacks may be plain functions or coroutine functions."""

    _wire_type = AsyncWire

    async def run(
        self,
        prompt: str,
        *,
        session_id: str | None = None,
        attachments: Iterable[Attachable] = (),
        output_type: Any = None,
        approve: Callable[[models.Call], Verdict | Awaitable[Verdict]] | None = None,
        on_event: Callable[[models.Event], object] | None = None,
        wait: bool = False,
        idempotency_key: str | None = None,
        **terms: Unpack[Terms],
    ) -> Turn:
        """See `Client.run`."""
        driver = Driver(self._link, approve, on_event, wait, output_type)
        return await driver.run(prompt, session_id, terms, idempotency_key, attachments)

    async def resume(
        self,
        session_id: str,
        *,
        tools: Sequence[AnyFunction] = (),
        output_type: Any = None,
        approve: Callable[[models.Call], Verdict | Awaitable[Verdict]] | None = None,
        on_event: Callable[[models.Event], object] | None = None,
        wait: bool = False,
    ) -> Turn:
        return await Driver(self._link, approve, on_event, wait, output_type).resume(session_id, tools)

    def events(self, session_id: str, *, after: int = 0, follow: bool = True) -> AsyncGenerator[models.Event, None]:
        return self._link.events(session_id, after, follow=follow)

    def iter_messages(self, session_id: str, *, after: int = 0) -> AsyncGenerator[models.Message, None]:
        return self._link.messages(session_id, after)

    async def wait_for_call(self, call_id: str) -> models.Call:
        return await call_result(self._link, call_id)

    async def wait_for_operation(self, operation: models.Operation) -> models.Event:
        return await operation_end(self._link, operation)

    async def call(self, verb: str, arguments: Mapping[str, Any] | None = None) -> Any:
        return await self._link.call(verb, arguments or {})

    async def close(self) -> None:
        if self._owns_wire:
            await self._wire.http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *raised: object) -> None:
        await self.close()

    async def _invoke(self, verb: str, arguments: dict[str, Any]) -> Any:
        return await self._link.invoke(verb, arguments)

    def _items(self, verb: str, field: str, item: str, arguments: dict[str, Any]) -> AsyncGenerator[Any, None]:
        return self._link.items(verb, field, item, arguments)
