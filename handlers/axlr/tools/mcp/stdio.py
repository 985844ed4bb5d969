"""A tool server in a child process, as the pair of streams that the SDK's dispatcher reads and writes.

The SDK's own stdio transport buffers a line of any length, logs the lines that it cannot parse, hides the exit status,
and leaves the rest of the process group running when the child exits by itself.
"""

import asyncio
import json
import logging
import time
from asyncio.subprocess import SubprocessStreamProtocol
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from axlr.config.children import exposures, inherited_directory, inherited_path
from axlr.config.faults import spell
from axlr.system.processes import ProcessTree
from axlr.tools.mcp.types import MAX_MESSAGE_BYTES, ServerError, StdioTarget

log = logging.getLogger(__name__)

_GRACE_SECONDS = 0.5
_MAX_STRAY_LINES = 1000
_MAX_UNREAD_BYTES = 4 * MAX_MESSAGE_BYTES
_MAX_LINE_BYTES = 2000
_LOGGED_LINES_A_MINUTE = 100
_STDERR_CHUNK_BYTES = 64 * 1024
_STDERR_BYTES_A_SECOND = 8 * 1024 * 1024


class Stderr:
    """Logs a bounded number of whole lines. A line is never cut before it is redacted: half a secret would pass."""

    def __init__(self, plugin_id: str, redact: Callable[[str], str]) -> None:
        self.last_line = ""
        self._plugin_id = plugin_id
        self._redact = redact
        self._partial = b""
        self._minute_began = time.monotonic()
        self._logged = 0

    def feed(self, data: bytes) -> None:
        *lines, partial = (self._partial + data).split(b"\n", _LOGGED_LINES_A_MINUTE)
        if b"\n" in partial:
            *last, partial = partial.rsplit(b"\n", 2)
            lines.append(last[-1])
        self._partial = partial[: _MAX_LINE_BYTES + 1]
        for line in lines:
            if line.strip():
                self._note(line)

    def _note(self, line: bytes) -> None:
        text = "[a line too long to show]" if len(line) > _MAX_LINE_BYTES else line.decode(errors="replace")
        self.last_line = "".join(char if char.isprintable() else " " for char in self._redact(text)).strip()
        if time.monotonic() - self._minute_began > 60:
            self._minute_began, self._logged = time.monotonic(), 0
        if self._logged < _LOGGED_LINES_A_MINUTE:
            self._logged += 1
            log.info("tool server stderr", extra={"plugin_id": self._plugin_id, "line": self.last_line})


class _Pipes(SubprocessStreamProtocol):
    """It has `exited` because `Process.wait` also waits for the pipes to close, and a grandchild may hold them open."""

    def __init__(self) -> None:
        super().__init__(limit=MAX_MESSAGE_BYTES, loop=asyncio.get_running_loop())
        self.exited = asyncio.Event()

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        # Only stdout needs room for a whole message.
        self.stderr = asyncio.StreamReader(limit=_STDERR_CHUNK_BYTES)
        self.stderr.set_transport(transport.get_pipe_transport(2))

    def process_exited(self) -> None:
        super().process_exited()
        self.exited.set()


def _surroundings(command: StdioTarget) -> tuple[dict[str, str], str]:
    """Its variables and folder. What start-up checked is checked again, since tools have had their turn meanwhile."""
    for setting, cause in exposures(command.argv, command.env, command.cwd, command.reach):
        raise ValueError(f"{spell(setting)} {cause}")
    env = get_default_environment() | {"PATH": inherited_path(command.reach)} | dict(command.env)
    return env, command.cwd or inherited_directory(command.reach)


class ChildProcess:
    """Both streams at once. The dispatcher enters and leaves them, which does nothing: `running` owns the process."""

    def __init__(self, plugin_id: str, command: StdioTarget, redact: Callable[[str], str]) -> None:
        self._command = command
        self._stderr = Stderr(plugin_id, redact)
        self._pipes = _Pipes()
        self._cause: str | None = None

    def why_ended(self) -> str | None:
        if self._cause and self._stderr.last_line:
            return f"{self._cause}; its last line on stderr was: {self._stderr.last_line}"
        return self._cause

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            env, cwd = await asyncio.to_thread(_surroundings, self._command)
            self._tree = await ProcessTree.start(self._pipes, self._command.argv, env, cwd)
        except (OSError, ValueError) as error:
            raise ServerError(f"could not be started: {error}") from None
        self._draining = asyncio.create_task(self._drain_stderr())
        reaping = asyncio.create_task(self._end_group_with_its_leader())
        try:
            yield
        finally:
            await self._stop()
            await asyncio.wait([reaping], timeout=_GRACE_SECONDS)
            reaping.cancel()
            self._draining.cancel()
            await self._tree.close()

    async def _stop(self) -> None:
        """The protocol's order: close its input, then SIGTERM, then SIGKILL."""
        assert self._pipes.stdin is not None
        self._pipes.stdin.close()
        for insist in (self._tree.terminate, self._tree.kill):
            if await self._exits_soon():
                return
            insist()
        await self._exits_soon()

    async def _exits_soon(self) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._pipes.exited.wait(), _GRACE_SECONDS)
        return self._pipes.exited.is_set()

    async def _end_group_with_its_leader(self) -> None:
        await self._pipes.exited.wait()
        self._tree.kill()

    async def _drain_stderr(self) -> None:
        assert self._pipes.stderr is not None
        while data := await self._pipes.stderr.read(_STDERR_CHUNK_BYTES):
            self._stderr.feed(data)
            # A flood slows the child that writes it, and not this process.
            await asyncio.sleep(len(data) / _STDERR_BYTES_A_SECOND)
        self._stderr.feed(b"\n")

    async def __aiter__(self) -> AsyncIterator[SessionMessage]:
        assert self._pipes.stdout is not None
        stray_lines = 0
        while stray_lines < _MAX_STRAY_LINES:
            try:
                line = await self._pipes.stdout.readline()
            except ValueError:
                self._stop_listening(f"sent a message of more than {MAX_MESSAGE_BYTES} bytes")
                return
            if not line:
                self._cause = await self._how_it_ended()
                return
            try:
                # The standard parser takes lone surrogates, which the others refuse.
                message = jsonrpc_message_adapter.validate_python(json.loads(line.decode("utf-8-sig", "replace")))
            except (ValueError, RecursionError):
                stray_lines += 1
            else:
                stray_lines = 0
                yield SessionMessage(message)
            await asyncio.sleep(0)
        self._stop_listening("keeps writing lines that are not JSON-RPC to stdout")

    def _stop_listening(self, cause: str) -> None:
        self._cause = cause
        self._pipes.stdout = None
        if pipe := self._tree.transport.get_pipe_transport(1):
            pipe.close()

    async def _how_it_ended(self) -> str:
        if not await self._exits_soon():
            return "closed its stdout"
        await asyncio.wait([self._draining], timeout=_GRACE_SECONDS)
        status = self._tree.transport.get_returncode() or 0
        return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"

    async def send(self, item: SessionMessage) -> None:
        """Never waits: a child that does not read is found out by the time limit on its answer."""
        stdin = self._pipes.stdin
        assert stdin is not None
        if stdin.is_closing() or stdin.transport.get_write_buffer_size() > _MAX_UNREAD_BYTES:
            self._cause = await self._how_it_ended() if await self._exits_soon() else "does not read its stdin"
            raise anyio.BrokenResourceError
        stdin.write(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, *exception: object) -> None:
        pass
