"""Commands on Windows. Nothing confines them, but each has a job object, which ends with it and with the server."""

import sys

assert sys.platform == "win32"

import asyncio
import errno
import math
import os
from collections.abc import Callable
from contextlib import suppress

from axlr.core.values import Json
from axlr.system.paths import is_absolute
from axlr.system.windows.processes import KILLED, ProcessTree
from axlr.tools.commands.execution import Execution, NotStartedError, Running, stop_all
from axlr.tools.commands.jail import pieces, wire
from axlr.tools.commands.jail.capture import Capture, share_out
from axlr.tools.commands.jail.wire import End, OutputPiece, Report
from axlr.tools.commands.policy import Policy

_POLL_SECONDS = 0.01
_INHERITED = (
    *("SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATHEXT", "OS", "TEMP", "TMP"),
    *("USERNAME", "USERPROFILE", "HOMEDRIVE", "HOMEPATH", "APPDATA", "LOCALAPPDATA"),
    *("PROGRAMDATA", "PROGRAMFILES", "PROGRAMFILES(X86)", "PROCESSOR_ARCHITECTURE", "NUMBER_OF_PROCESSORS"),
)
"""What programs take for granted. None of them holds a secret."""


def why_unconfinable() -> str | None:
    return 'commands cannot be confined on Windows; set tools.sandbox to "off" to run them unconfined'


def landlock_version() -> int:
    return 0


def enforcement(policy: Policy, landlock: int, why_no_namespaces: str | None) -> Json:
    gap = {"what": "Commands can do all that the server's account can", "remedy": "run the server on Linux, or in WSL"}
    enforced = ["All that a command started ends with it"]
    return {"mode": "off", "network": "open", "enforced": enforced, "open": [gap], "unavailable": []}


class JobLauncher:
    """It stands in for `Launcher`."""

    has_namespaces = False

    def __init__(self, landlock: int) -> None:
        self._running: Running = {}

    async def why_no_namespaces(self) -> str | None:
        return "the sandbox is off"

    def launch(self, workspace: str, policy: Policy, execution: Execution) -> asyncio.Task[Report | None]:
        task: asyncio.Task[Report | None] = asyncio.create_task(_Command(execution).run(policy))
        self._running[task] = workspace, execution
        task.add_done_callback(self._running.pop)
        return task

    async def discard(self, workspace: str) -> None:
        await stop_all(self._running, workspace)

    async def close(self) -> None:
        await stop_all(self._running)


class _Command(asyncio.SubprocessProtocol):
    def __init__(self, execution: Execution) -> None:
        self._execution, self._job = execution, execution.job
        self._output = Capture(self._job.max_output_bytes), Capture(self._job.max_output_bytes)
        self._fresh = Capture(pieces.PIECE_BYTES), Capture(pieces.PIECE_BYTES)
        self._open_streams = {1, 2}
        self._begun = False
        self._over = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._output[fd - 1].add(data)
        self._fresh[fd - 1].add(data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self._open_streams.discard(fd)

    def process_exited(self) -> None:
        self._over.set()

    async def run(self, policy: Policy) -> Report:
        execution, job, cwd = self._execution, self._job, os.fsdecode(self._job.cwd)
        if fault := await asyncio.to_thread(_folder_fault, cwd):
            return Report(End.BAD_CWD, fault)
        if execution.stopping:
            return Report(End.STOPPED, 0)
        try:
            tree = await ProcessTree.start(self, [os.fsdecode(word) for word in job.argv], self._variables(policy), cwd)
        except FileNotFoundError:
            return Report(End.NOT_STARTED, errno.ENOENT)
        except (OSError, ValueError) as error:
            raise NotStartedError(f"{os.fsdecode(job.argv[0])}: {getattr(error, 'strerror', error)}") from None
        execution.on_stop = self._over.set
        telling = asyncio.create_task(self._tell_of_output())
        try:
            return await self._follow(tree)
        finally:
            execution.on_stop = None
            telling.cancel()
            if self._begun or not job.quiet_seconds:
                self._send_piece()
            await tree.close()

    async def _follow(self, tree: ProcessTree) -> Report:
        stdin = tree.transport.get_pipe_transport(0)
        assert isinstance(stdin, asyncio.WriteTransport)
        if not stdin.is_closing():
            stdin.write(self._job.stdin)
            stdin.close()
        if not self._execution.stopping:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._over.wait(), self._job.timeout_seconds)
        end = End.STOPPED if self._execution.stopping else End.TIMED_OUT
        if (exit_code := tree.transport.get_returncode()) is not None:
            end = End.EXITED
            await _until(lambda: not self._open_streams, wire.LINGER_SECONDS)
        tree.kill()
        stopped = await _until(lambda: tree.has_ended, wire.KILL_SECONDS)
        await _until(lambda: not self._open_streams, wire.LINGER_SECONDS)
        kept = share_out(*self._output, self._job.max_output_bytes)
        return Report(end, KILLED if exit_code is None else exit_code, *kept, stopped)

    def _variables(self, policy: Policy) -> dict[str, str]:
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        path = os.pathsep.join(filter(is_absolute, (folder.strip('"') for folder in os.get_exec_path())))
        own = {name.decode(): value.decode() for name, value in self._job.environment.items()}
        return {**inherited, "PATH": path, "PYTHONIOENCODING": "utf-8", **policy.variables, **own}

    async def _tell_of_output(self) -> None:
        if math.isinf(quiet := self._job.quiet_seconds):
            return
        await asyncio.sleep(quiet)
        while True:
            size = sum(stream.size for stream in self._fresh)
            if size or not (quiet or self._begun):
                self._send_piece()
            await asyncio.sleep(pieces.FLOOD_PAUSE_SECONDS if size > pieces.PIECE_BYTES else pieces.GATHER_SECONDS)

    def _send_piece(self) -> None:
        piece = OutputPiece(*share_out(*self._fresh, pieces.PIECE_BYTES))
        self._fresh, self._begun = (Capture(pieces.PIECE_BYTES), Capture(pieces.PIECE_BYTES)), True
        if self._execution.on_piece:
            self._execution.on_piece(piece)


def _folder_fault(folder: str) -> int:
    """The server resolved every link, so if there is one, it has been put in since."""
    if not os.path.isdir(folder):
        return errno.ENOTDIR if os.path.exists(folder) else errno.ENOENT
    return 0 if os.path.normcase(os.path.realpath(folder)) == os.path.normcase(folder) else errno.ELOOP


async def _until(condition: Callable[[], bool], seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not condition():
                await asyncio.sleep(_POLL_SECONDS)
    return condition()
