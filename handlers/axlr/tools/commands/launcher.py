"""The server's side of the spawner: starts it on first use, and again after it has died."""

import asyncio
import itertools
import logging
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from os import environ
from pathlib import Path

from axlr.tools.commands import wire
from axlr.tools.commands.sandbox import Sandbox, environment

log = logging.getLogger(__name__)

_BOOT = "import sys; sys.path.append(sys.argv[1]); from axlr.tools.commands.warden import main; main()"
_SOURCE_ROOT = str(Path(__file__).parents[3])
_START_SECONDS = 30
_KILL_SECONDS = 5


class NotStartedError(Exception):
    """There is no spawner, so the command did not run. The message says why."""


class _Link(asyncio.Protocol):
    """One life of the spawner."""

    transport: asyncio.WriteTransport

    def __init__(self, warden: "subprocess.Popen[bytes]") -> None:
        self._warden = warden
        self._unpacker = wire.Unpacker()
        self._waiting: dict[int, asyncio.Future[wire.Message | None]] = {}
        self.ended: asyncio.Future[int] = asyncio.get_running_loop().create_future()

    def ask(self, call: int, message: bytes) -> asyncio.Future[wire.Message | None]:
        """The answer is None if the spawner dies first."""
        answer = self._waiting[call] = asyncio.get_running_loop().create_future()
        self.transport.write(message)
        return answer

    def data_received(self, data: bytes) -> None:
        for message in self._unpacker.feed(data):
            self._waiting.pop(message[0]).set_result(message[1:])

    def connection_lost(self, exc: Exception | None) -> None:
        for answer in self._waiting.values():
            answer.set_result(None)
        self._waiting.clear()
        waiting = asyncio.get_running_loop().run_in_executor(None, self._warden.wait)
        waiting.add_done_callback(lambda _: self.ended.set_result(self._warden.returncode))

    async def close(self) -> None:
        self.transport.abort()
        await asyncio.wait([self.ended], timeout=_KILL_SECONDS)


class Launcher:
    def __init__(self, sandbox: Sandbox | None, extra_environment: Mapping[str, str]) -> None:
        self._sandbox = sandbox
        self._extra_environment = extra_environment
        self._calls = itertools.count(wire.SETUP + 1)
        self._link: _Link | None = None
        self._starting: asyncio.Task[_Link] | None = None

    async def run(
        self, argv: list[bytes], cwd: bytes, stdin: bytes, timeout_seconds: float, max_output_bytes: int
    ) -> wire.Message | None:
        """The spawner's report, or None if it died with the command in its care."""
        link = self._link
        if link is None or link.transport.is_closing():
            self._starting = self._starting or asyncio.create_task(self._start())
            link = await asyncio.shield(self._starting)
            if link.transport.is_closing():
                raise NotStartedError("the process that starts commands has ended")
        call = next(self._calls)
        answer = link.ask(call, wire.pack(call, argv, cwd, stdin, timeout_seconds, max_output_bytes))
        try:
            return await asyncio.shield(answer)
        except asyncio.CancelledError:
            if not link.transport.is_closing():
                link.transport.write(wire.pack(call))
                await asyncio.wait([answer], timeout=_KILL_SECONDS)
            raise

    async def close(self) -> None:
        """Kills every command, and whatever earlier ones left running."""
        if self._starting:
            await asyncio.gather(self._starting, return_exceptions=True)
        if link := self._link:
            self._link = None
            await link.close()

    async def _start(self) -> _Link:
        try:
            if self._link:
                log.warning("the process that starts commands ended; starting another")
            self._link = await self._connect()
            return self._link
        except OSError as error:
            raise NotStartedError(f"the process that starts commands could not start: {error.strerror}") from error
        finally:
            self._starting = None

    async def _connect(self) -> _Link:
        warden, ours, setup = await asyncio.to_thread(self._launch)
        link = _Link(warden)
        link.transport, _ = await asyncio.get_running_loop().create_unix_connection(lambda: link, sock=ours)
        answer = link.ask(wire.SETUP, setup)
        await asyncio.wait([answer], timeout=_START_SECONDS)
        (fault,) = (answer.done() and answer.result()) or ("the process that starts commands did not answer",)
        if fault:
            await link.close()
            raise NotStartedError(fault)
        return link

    def _launch(self) -> tuple["subprocess.Popen[bytes]", socket.socket, bytes]:
        scratch = Path(tempfile.mkdtemp(prefix="axlr-commands-")).resolve()
        ours, theirs = socket.socketpair()
        try:
            setup = self._prepare(scratch)
            # A session of its own: it must survive a kill of the server's process group, to clear up after it.
            warden = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _BOOT, _SOURCE_ROOT],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={name: environ[name] for name in ("LD_LIBRARY_PATH",) if name in environ},
                start_new_session=True,
            )
        except OSError:
            ours.close()
            shutil.rmtree(scratch, ignore_errors=True)
            raise
        finally:
            theirs.close()
        return warden, ours, setup

    def _prepare(self, scratch: Path) -> bytes:
        own = [scratch / "home", scratch / "tmp"]
        for folder in own:
            folder.mkdir()
        readable = writable = granted = None
        if self._sandbox:
            readable, writable = self._sandbox.readable(), [*self._sandbox.writable(), *map(str, own)]
            granted = readable + writable
        return wire.pack(environment(scratch, self._extra_environment, granted), str(scratch), readable, writable)
