"""The verbs as RPCs. grpclib serves them, because grpcio cannot refuse TLS 1.2."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, cast

from google.protobuf.message import DecodeError
from google.protobuf.wrappers_pb2 import BytesValue
from google.rpc.error_details_pb2 import ErrorInfo
from grpclib.const import Cardinality, Handler, Status
from grpclib.exceptions import GRPCError
from grpclib.protocol import H2Protocol
from grpclib.server import Server, Stream

from axlr.auth.authenticator import repeated_header
from axlr.auth.tls import Peer
from axlr.core.errors import ApiError
from axlr.core.events import Event
from axlr.core.values import new_id
from axlr.transports.envelope import Envelope, error_envelope
from axlr.transports.http_server import BODY_SECONDS, IDLE_SECONDS
from axlr.transports.invoker import Invoker
from axlr.transports.sockets import BufferedTransport
from axlr.transports.validation import MAX_BODY_BYTES, too_large, usable_request_id
from axlr.verbs.types import Listener
from axlr_contract.verbs import GRPC_SERVICE, VERBS, Verb

Rpc = Stream[BytesValue, BytesValue]

STATUSES = {
    400: Status.INVALID_ARGUMENT,
    401: Status.UNAUTHENTICATED,
    403: Status.PERMISSION_DENIED,
    404: Status.NOT_FOUND,
    408: Status.DEADLINE_EXCEEDED,
    409: Status.FAILED_PRECONDITION,
    413: Status.RESOURCE_EXHAUSTED,
    415: Status.INVALID_ARGUMENT,
    422: Status.INVALID_ARGUMENT,
    429: Status.RESOURCE_EXHAUSTED,
    501: Status.UNIMPLEMENTED,
    503: Status.UNAVAILABLE,
}
_WRAPPER_BYTES = 5
"""The tag and length that BytesValue puts before a value of the largest size."""


class _GrpcConnection(H2Protocol):
    """One client's connection, which is also the service that answers its calls, so that each call knows its peer."""

    def __init__(
        self,
        call: Callable[["_GrpcConnection", Verb, Rpc], Awaitable[None]],
        open_now: set[BufferedTransport],
        peer: Peer | None,
    ) -> None:
        self._call, self._open_now, self._given_peer = call, open_now, peer
        self._unproven: asyncio.TimerHandle | None = None
        # `Server.start` keeps the transport to itself, and grpclib shows a certificate only parsed. Principals are
        # listed by the digest of its bytes.
        made = Server([self])._protocol_factory()
        super().__init__(made.handler, made.config, made.h2_config)

    def __mapping__(self) -> dict[str, Handler]:
        return {
            f"/{GRPC_SERVICE}/{verb.name}": Handler(
                partial(self._call, self, verb),
                Cardinality.UNARY_STREAM if verb.streams else Cardinality.UNARY_UNARY,
                BytesValue,
                BytesValue,
            )
            for verb in VERBS.values()
        }

    def keep_open(self) -> None:
        if self._unproven:
            self._unproven.cancel()
            self._unproven = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.peer = self._given_peer or Peer.of(transport)
        self._writes = BufferedTransport(cast(asyncio.Transport, transport), asyncio.get_running_loop())
        self._open_now.add(self._writes)
        if self.peer.sends_tokens:  # Anyone can connect, so only a valid token keeps the connection.
            self._unproven = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._writes.abort)
        super().connection_made(cast(asyncio.Transport, self._writes))

    def connection_lost(self, exc: BaseException | None) -> None:
        self.keep_open()
        self._open_now.discard(self._writes)
        super().connection_lost(exc)


class GrpcServer:
    def __init__(self, invoker: Invoker) -> None:
        self._invoker = invoker
        self._connections: set[BufferedTransport] = set()
        self._calls: set[asyncio.Task[Any]] = set()
        self._sending_events: set[asyncio.Task[Any]] = set()

    def connection(self, peer: Peer | None = None) -> asyncio.Protocol:
        """Without `peer`, the connection's certificate says who it is."""
        return _GrpcConnection(self._call, self._connections, peer)

    def stop_intake(self) -> None:
        """A new call on an open connection gets `server_stopping` from its verb."""

    async def drain(self) -> None:
        while self._calls:
            await asyncio.wait(self._calls, timeout=0.25)
            # A stream whose reader has stalled would never get to see its end.
            for call in self._sending_events:
                call.cancel()

    async def close(self) -> None:
        for connection in list(self._connections):
            connection.abort()
        for call in self._calls:
            call.cancel()
        await asyncio.gather(*self._calls, asyncio.sleep(0), return_exceptions=True)

    async def _call(self, connection: _GrpcConnection, verb: Verb, rpc: Rpc) -> None:
        task = cast(asyncio.Task[Any], asyncio.current_task())
        self._calls.add(task)
        task.add_done_callback(self._calls.discard)
        envelope = await self._answer(connection, verb, rpc, task)
        encoded = envelope.encode()
        if error := envelope.error:
            metadata = {"http_status": str(envelope.status), "result_json": encoded.decode()}
            details = ErrorInfo(reason=error.code, domain=GRPC_SERVICE, metadata=metadata)
            raise GRPCError(STATUSES.get(envelope.status, Status.INTERNAL), error.message, [details])
        await rpc.send_message(BytesValue(value=encoded))

    async def _answer(self, connection: _GrpcConnection, verb: Verb, rpc: Rpc, task: asyncio.Task[Any]) -> Envelope:
        metadata: Any = rpc.metadata
        request_id = usable_request_id(metadata.get("x-request-id")) or new_id()
        try:
            header = partial(_sole_value, metadata)
            caller = await self._invoker.authenticator.authenticate(connection.peer, header, request_id)
            connection.keep_open()
            request = await _read(rpc)
        except ApiError as error:
            return error_envelope(error, request_id, verb.name)
        listener = Listener(partial(self._send_events, rpc, task)) if verb.streams else None
        key = metadata.get("idempotency-key")
        return await self._invoker.answer(verb, caller, request, key=key, listener=listener)

    async def _send_events(self, rpc: Rpc, task: asyncio.Task[Any], events: Sequence[Event]) -> None:
        self._sending_events.add(task)
        try:
            for event in events:
                await rpc.send_message(BytesValue(value=b'{"kind":"event","event":%b}' % event.data))
        finally:
            self._sending_events.discard(task)


def _sole_value(metadata: Any, name: str) -> str | None:
    values: list[str] = metadata.getall(name, [])
    if len(values) > 1:
        raise repeated_header(name)
    return values[0] if values else None


async def _read(rpc: Rpc) -> bytes:
    """`recv_message` holds a message of any declared length in memory, up to 4 GiB, before its size can be checked."""
    try:
        async with asyncio.timeout(BODY_SECONDS):
            prefix = await rpc._stream.recv_data(5)
            if any(prefix[:1]):
                raise ApiError("not_implemented", "compressed messages are not supported")
            size = int.from_bytes(prefix[1:])
            if size > MAX_BODY_BYTES + _WRAPPER_BYTES:
                raise too_large()
            return bytes(BytesValue.FromString(await rpc._stream.recv_data(size)).value)
    except TimeoutError:
        raise ApiError("request_timeout", f"the message did not arrive within {BODY_SECONDS} s") from None
    except (DecodeError, AssertionError):  # grpclib asserts that a message is as long as it was declared.
        raise ApiError("invalid_json", "the message must be a google.protobuf.BytesValue that holds JSON") from None
