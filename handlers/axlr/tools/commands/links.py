"""The server's ends of its sockets to the warden and to the spawners."""

import asyncio
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from weakref import WeakSet

from axlr.system.programs import bare_environment
from axlr.tools.commands.execution import NotConfinedError, NotStartedError
from axlr.tools.commands.jail import wire
from axlr.tools.commands.jail.wire import Job, OutputPiece, Report, Setup

_BOOT = "import sys; sys.path.append(sys.argv[1]); from axlr.tools.commands.jail.warden import main; main(sys.argv[2])"
WARDEN = (sys.executable, "-I", "-S", "-c", _BOOT, str(Path(__file__).parents[3]))

_START_SECONDS = 30
_MAX_DESCRIPTORS = 253  # The kernel's limit for one message.


class SpawnerLink(asyncio.Protocol):
    transport: asyncio.WriteTransport

    def __init__(self) -> None:
        self._unpacker = wire.Unpacker()
        self._report: asyncio.Future[Report | None] | None = None
        self._on_piece: Callable[[OutputPiece], None] | None = None

    @property
    def alive(self) -> bool:
        return not self.transport.is_closing()

    def run(self, job: Job, on_piece: Callable[[OutputPiece], None] | None = None) -> asyncio.Future[Report | None]:
        """The report is None if the spawner dies first."""
        self._report, self._on_piece = asyncio.get_running_loop().create_future(), on_piece
        self.transport.write(wire.pack(*job))
        return self._report

    def stop(self) -> None:
        if self._report and self.alive:
            self.transport.write(wire.pack())

    def data_received(self, data: bytes) -> None:
        for message in self._unpacker.feed(data):
            if len(message) != len(OutputPiece._fields):
                self._settle(Report(*message))
            elif self._on_piece:
                self._on_piece(OutputPiece(*message))

    def connection_lost(self, exc: Exception | None) -> None:
        self._settle(None)

    def _settle(self, report: Report | None) -> None:
        waiting, self._report, self._on_piece = self._report, None, None
        if waiting and not waiting.done():
            waiting.set_result(report)


class WardenLink:
    def __init__(self, scratch: str) -> None:
        """Blocks while the process is created."""
        self._socket, theirs = socket.socketpair()
        with theirs:
            # A session of its own: it must survive a kill of the server's process group, to clear up after it.
            self._process = subprocess.Popen(
                [*WARDEN, scratch],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env=bare_environment(),
                start_new_session=True,
            )
        self._socket.setblocking(False)
        self._spawners: WeakSet[SpawnerLink] = WeakSet()
        self._starts = asyncio.Semaphore(8)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    async def spawn(self, setup: Setup, shared: Sequence[int]) -> tuple[SpawnerLink, list[int]]:
        """A new spawner, and the descriptors that it handed over."""
        loop = asyncio.get_running_loop()
        loop.add_reader(self._socket.fileno(), self._lose_spawners)  # The warden never writes, so this is its end.
        ours, theirs = socket.socketpair()
        descriptors: list[int] = []
        try:
            ours.setblocking(False)
            async with self._starts, asyncio.timeout(_START_SECONDS):
                with theirs:
                    socket.send_fds(self._socket, [b"."], [theirs.fileno(), *shared])
                await loop.sock_sendall(ours, wire.pack(*setup))
                await _readable(ours)
            data, descriptors, _, _ = socket.recv_fds(ours, 4096, _MAX_DESCRIPTORS)
            for descriptor in descriptors:
                os.set_inheritable(descriptor, False)
            if not data:
                raise NotStartedError("the process that starts commands has ended")
            [(fault,)] = wire.Unpacker().feed(data)
            if fault:
                raise NotConfinedError(fault)
            link = SpawnerLink()
            link.transport, _ = await loop.create_unix_connection(lambda: link, sock=ours)
        except BaseException:
            for descriptor in descriptors:
                os.close(descriptor)
            ours.close()
            theirs.close()
            raise
        self._spawners.add(link)
        return link, descriptors

    async def close(self) -> None:
        """The warden kills whatever is left, and then ends."""
        self._lose_spawners()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
        with suppress(subprocess.TimeoutExpired):
            await asyncio.to_thread(self._process.wait, 2 * wire.KILL_SECONDS)

    def _lose_spawners(self) -> None:
        """Nobody watches their limits any more. Each kills its command when its socket closes."""
        asyncio.get_running_loop().remove_reader(self._socket.fileno())
        for link in list(self._spawners):
            link.transport.abort()


async def _readable(stream: socket.socket) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(stream.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(stream.fileno())
