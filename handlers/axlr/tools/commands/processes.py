"""Background processes, and `local_process`.

They are known only in this server's memory, since none outlives it. Each belongs to the session that started it.
"""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec.structs import replace

from axlr.config import Config
from axlr.core.calling import Output
from axlr.core.outcome import Identity, Outcome, completed, failed, uncertain
from axlr.core.values import Json
from axlr.tools.commands.execution import Execution
from axlr.tools.commands.jail.capture import Capture, share_out
from axlr.tools.commands.jail.wire import OutputPiece
from axlr.tools.commands.live import LiveOutput
from axlr.tools.commands.results import STREAMS, command_output
from axlr.tools.schemas import object_schema
from axlr.tools.types import Invocation, Tool

NAME = "local_process"
MAX_FOR_SESSION, MAX_FOR_OWNER, MAX_FOR_SERVER = 8, 32, 128
MAX_ENDED_FOR_SESSION, MAX_ENDED = 16, 256
"""Past these, the process that ended first is forgotten."""
UNREAD_BYTES = 64 * 1024
DEFAULT_WAIT_MS, MAX_WAIT_MS = 1000, 60_000

_SCHEMA = object_schema(
    {"process_id": {"type": "string", "maxLength": 64}, "action": {"type": "string", "enum": ["read", "stop"]}},
    {"wait_ms": {"type": "integer", "minimum": 0, "maximum": MAX_WAIT_MS}},
)
_MODEL_SCHEMA = object_schema(
    {"process_id": {"type": "string"}, "action": _SCHEMA["properties"]["action"]}, {"wait_ms": {"type": "integer"}}
)
_UNKNOWN = (
    "this session has no such process running. If it had one, that has ended, with a restart of the server or long "
    "ago, and its exit status and output are not known"
)
_UNKNOWN_HERE = (
    "this session has no such process on this node. If it had one, that ended long ago or with its node, or its node "
    "is out of reach and it ends at its timeout; its exit status and output are not known"
)

Execute = Callable[[Execution], Awaitable[Outcome]]


class Process:
    def __init__(self, config: Config, invocation: Invocation, execution: Execution) -> None:
        self.id = secrets.token_hex(4)
        self.owner, self.agent = invocation.owner, invocation.agent
        self.execution = execution
        self.started = False
        self.ending: Outcome | None = None
        """As a command in the foreground would have ended."""
        self._redactor = config.redactor
        self._limit = min(execution.job.max_output_bytes, UNREAD_BYTES)
        self._unread = {name: Capture(self._limit) for name in STREAMS}
        self._left_out = 0
        self._live = LiveOutput(self._redactor, self._keep)
        self._changed = asyncio.Event()
        self._began = time.monotonic()
        execution.job, execution.on_piece = execution.job._replace(quiet_seconds=0), self._feed

    @property
    def has_news(self) -> bool:
        return bool(self.ending or any(stream.size for stream in self._unread.values()))

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    async def stop(self) -> None:
        """Returns once it has ended, which takes seconds at most, even if cancelled meanwhile."""
        self.execution.stop()
        while not self.ending:
            with suppress(asyncio.CancelledError):
                await self.until(lambda: self.ending)

    def end(self, ending: Outcome) -> None:
        self._live.end()
        if output := ending.result.output:  # Only its exit code is kept.
            ending = replace(ending, result=replace(ending.result, output={"exit_code": output["exit_code"]}))
        self.ending = ending
        self._changed.set()

    def state(self) -> Json:
        if not self.ending:
            left = max(1, round(self._began + self.execution.job.timeout_seconds - time.monotonic()))
            message = f"running, for at most {left} s more"
            if self.execution.hosts:
                message += "; since it has network, other commands cannot reach its ports"
        else:
            error = self.ending.result.error
            message = error.message if error else "exited with status 0"
        running = None if self.ending and self.ending.status == "uncertain" else not self.ending
        return {"process_id": self.id, "running": running, "message": message}

    def take_output(self) -> Json:
        """What has come since the last time, with its state."""
        stdout, stderr = share_out(self._unread["stdout"], self._unread["stderr"], self._limit)
        output = command_output(None, stdout, stderr, self.execution.take_refusals(), self._redactor)
        if self._left_out:
            output |= {"discarded_bytes": output["discarded_bytes"] + self._left_out, "truncated": True}
        if self.ending and self.ending.result.output:
            output["exit_code"] = self.ending.result.output["exit_code"]
        self._unread, self._left_out = {name: Capture(self._limit) for name in STREAMS}, 0
        return self.state() | output

    def _feed(self, piece: OutputPiece) -> None:
        self.started = True
        self._left_out += piece.stdout[1] + piece.stderr[1]
        self._live.feed(piece)
        self._changed.set()

    def _keep(self, output: Output) -> None:
        self._unread[output.stream].add(output.text.encode())


class Processes:
    def __init__(self, config: Config, unavailable_reason: str | None) -> None:
        self._config = config
        self.by_session: dict[str, dict[str, Process]] = {}
        self.running: dict[Process, asyncio.Task[None]] = {}
        self._ended: dict[Process, str] = {}
        """With their sessions, in the order of their ends."""
        self.tool = Tool(
            name=NAME,
            identity=Identity("local", "process"),
            description="",
            schema=_SCHEMA,
            model_schema=_MODEL_SCHEMA,
            run=self._run,
            unavailable_reason=unavailable_reason,
            unasked=True,
            reads_if=lambda arguments: arguments["action"] == "read",
        )

    async def start(self, invocation: Invocation, execution: Execution, run: Execute) -> Outcome:
        """Returns once the command, which `run` runs to its end, has started. A cancel before that stops it."""
        if not (session_id := invocation.session_id):
            return failed("invalid_arguments", "background: a process belongs to a session, and a direct call has none")
        if refusal := self._why_no_room(session_id, invocation.owner):
            return failed("limit_exceeded", refusal)
        process = Process(self._config, invocation, execution)
        self.by_session.setdefault(session_id, {})[process.id] = process
        self.running[process] = asyncio.create_task(self._follow(session_id, process, run))
        try:
            await process.until(lambda: process.started or process.ending)
        except asyncio.CancelledError:
            await process.stop()
            self._forget(session_id, process)
            if process.ending and process.ending.status == "uncertain":
                return process.ending
            raise
        if process.ending and not process.started:
            self._forget(session_id, process)
            return process.ending
        return completed(process.state())

    def end_session(self, session_id: str) -> None:
        """Stops its processes, and forgets them with their output."""
        for process in list(self.by_session.get(session_id, {}).values()):
            process.execution.stop()
            self._forget(session_id, process)

    async def close(self) -> None:
        for process in self.running:
            process.execution.stop()
        await asyncio.gather(*self.running.values(), return_exceptions=True)

    async def _follow(self, session_id: str, process: Process, run: Execute) -> None:
        ending = uncertain("the server lost track of it; its log has the cause")
        try:
            ending = await run(process.execution)
        finally:
            del self.running[process]
            process.end(ending)
            if process.id in self.by_session.get(session_id, ()):
                self._ended[process] = session_id
                own = [each for each, session in self._ended.items() if session == session_id]
                for old in {*own[:-MAX_ENDED_FOR_SESSION], *list(self._ended)[:-MAX_ENDED]}:
                    self._forget(self._ended[old], old)

    def _forget(self, session_id: str, process: Process) -> None:
        self._ended.pop(process, None)
        own = self.by_session.get(session_id, {})
        if own.pop(process.id, None) and not own:
            del self.by_session[session_id]

    def _why_no_room(self, session_id: str, owner: str) -> str | None:
        own = [process.id for process in self.by_session.get(session_id, {}).values() if not process.ending]
        if len(own) >= MAX_FOR_SESSION:
            return f"this session has {MAX_FOR_SESSION} background processes; first stop one of {', '.join(own)}"
        if sum(process.owner == owner for process in self.running) >= MAX_FOR_OWNER:
            return f"the sessions of {owner} have {MAX_FOR_OWNER} background processes, which is the most"
        if len(self.running) >= MAX_FOR_SERVER:
            return f"the server has {MAX_FOR_SERVER} background processes, which is the most"
        return None

    async def _run(self, invocation: Invocation) -> Outcome:
        arguments = invocation.arguments
        if not (process := self.by_session.get(invocation.session_id or "", {}).get(arguments["process_id"])):
            return failed("not_found", _UNKNOWN_HERE if self._config.database_url else _UNKNOWN)
        if arguments["action"] == "stop":
            await process.stop()
            if process.ending and process.ending.status == "uncertain":
                return process.ending
        else:
            with suppress(TimeoutError):
                async with asyncio.timeout(arguments.get("wait_ms", DEFAULT_WAIT_MS) / 1000):
                    await process.until(lambda: process.has_news)
        return completed(process.take_output())
