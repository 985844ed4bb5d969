"""What HTTP and gRPC share below their protocols: accepting connections and writing to them."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Callable

from axlr.config.addresses import split_address
from axlr.system.events import accept_all

logger = logging.getLogger(__name__)

BACKLOG = 4096
HANDSHAKE_SECONDS = 10
JOIN_BYTES = 64 * 1024


class Acceptor:
    """A listening socket and its accept loop.

    The event loop's own server takes one connection for each turn of the loop, which starves new clients under load,
    and keeps one TLS context for life. This takes all that wait, each with the context of that moment.
    """

    def __init__(self, address: str) -> None:
        host, port = split_address(address)
        try:
            family, _, _, _, target = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            self._socket = socket.create_server(target, family=family, backlog=BACKLOG, dualstack_ipv6=host == "::")
        except OSError as error:
            raise OSError(error.errno, f"cannot listen on {address}: {error.strerror}") from None
        self._socket.setblocking(False)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._loop = asyncio.get_running_loop()
        self._stop_accepting: Callable[[], object] | None = None
        self._handshakes: set[asyncio.Task[None]] = set()
        self.address = f"{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}"

    def serve(self, protocol: Callable[[], asyncio.Protocol], tls: Callable[[], ssl.SSLContext] | None = None) -> None:
        def on_client(client: socket.socket, peer: str) -> None:
            handshake = self._loop.create_task(self._connect(client, peer, protocol, tls() if tls else None))
            self._handshakes.add(handshake)
            handshake.add_done_callback(self._handshakes.discard)

        def on_error(error: OSError) -> None:
            """Out of descriptors or memory. The socket stays readable, so trying again at once would spin."""
            logger.error("cannot accept connections", extra={"address": self.address, "cause": str(error)})
            self._loop.call_later(1, self.serve, protocol, tls)

        if self._socket.fileno() != -1:
            self._stop_accepting = accept_all(self._socket, on_client, on_error)

    def close(self) -> None:
        if self._socket.fileno() != -1:
            if self._stop_accepting:
                self._stop_accepting()
            self._socket.close()
        for handshake in self._handshakes:
            handshake.cancel()

    async def _connect(
        self, client: socket.socket, peer: str, protocol: Callable[[], asyncio.Protocol], tls: ssl.SSLContext | None
    ) -> None:
        try:
            timeout = HANDSHAKE_SECONDS if tls else None
            await self._loop.connect_accepted_socket(protocol, client, ssl=tls, ssl_handshake_timeout=timeout)
        except OSError as error:
            # A peer that only opens and closes the port, as a load balancer does, is not worth a line.
            level = logging.INFO if isinstance(error, ssl.SSLError) else logging.DEBUG
            logger.log(level, "TLS handshake failed", extra={"peer": peer, "cause": str(error)})


class BufferedTransport:
    """Stands in for a transport, so that a reply's parts, which uvicorn and grpclib write apart, are one TLS record.

    It sends at the next turn of the loop. So the replies to one commit go out together, which is cheaper for each.
    """

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport = transport
        self._loop = loop
        self._held = b""
        self.is_closing = transport.is_closing
        self.get_extra_info = transport.get_extra_info

    def write(self, data: bytes) -> None:
        if not self._held:
            self._loop.call_soon(self.flush)
        self._held += data
        # Flow control sees only what the real transport holds.
        if len(self._held) > JOIN_BYTES:
            self.flush()

    def flush(self) -> None:
        held, self._held = self._held, b""
        if held and not self.is_closing():
            self._transport.write(held)

    def close(self) -> None:
        self.flush()
        self._transport.close()

    def abort(self) -> None:
        self.flush()
        self._transport.abort()
