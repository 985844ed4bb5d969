"""Job objects. Nothing can ask a process without a window or a shared console to end, so it is only ever killed."""

import sys

assert sys.platform == "win32"

import asyncio
import subprocess
import threading
from asyncio.subprocess import DEVNULL, PIPE, Process
from asyncio.windows_utils import PipeHandle, pipe
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Self

import win32api
import win32event
import win32job
import win32process

from axlr.system.windows import jobs
from axlr.system.windows.programs import command_line

ISOLATED = ("-E", "-P")
"""pywin32 is found through a `.pth` file, so `site` must run."""
KILLED = 137
"""The exit status of a killed process: what a shell gives for SIGKILL."""


async def start_worker(*arguments: str, env: Mapping[str, str], **options: Any) -> Process:
    options |= {"stdin": PIPE, "stdout": PIPE, "stderr": DEVNULL, "creationflags": subprocess.CREATE_NO_WINDOW}
    return await asyncio.create_subprocess_exec(sys.executable, *arguments, env=env, **options)


def kill_worker(worker: Process) -> None:
    """It has no helpers here. A virtual environment's `python.exe` takes the real one with it."""
    with suppress(ProcessLookupError):
        worker.kill()


class JobObject:
    def __init__(self, transport: asyncio.SubprocessTransport, job: Any) -> None:
        self.transport = transport
        self._job = job

    @classmethod
    async def start(
        cls, protocol: asyncio.SubprocessProtocol, argv: Sequence[str], env: Mapping[str, str], cwd: str
    ) -> Self:
        """If this is cancelled or fails, the job's handle is dropped, which ends whatever has started."""
        job = jobs.new_job()
        process, pid, pipes = await asyncio.to_thread(_create, job, argv, env, cwd)
        transport = _JobTransport(protocol, pid)
        try:
            await transport.connect(process, pipes)
        except BaseException:
            job.Close()
            transport.close()
            raise
        return cls(transport, job)

    @property
    def has_ended(self) -> bool:
        return jobs.is_empty(self._job)

    def terminate(self) -> None:
        self.kill()

    def kill(self) -> None:
        if self._job:
            win32job.TerminateJobObject(self._job, KILLED)

    async def close(self) -> None:
        self._job.Close()
        self.transport.close()


ProcessTree = JobObject


def machine_memory() -> int:
    return int(win32api.GlobalMemoryStatusEx()["TotalPhys"])


def _create(job: Any, argv: Sequence[str], env: Mapping[str, str], cwd: str) -> tuple[Any, int, list[PipeHandle]]:
    path = {name.upper(): value for name, value in env.items()}.get("PATH", "")
    program, line = command_line(argv, cwd, path)
    with ExitStack() as theirs, ExitStack() as ours:
        # Only our ends are overlapped. asyncio learns that a pipe which it writes has closed by reading from it.
        ends = [pipe(duplex=True, overlapped=(False, True)), *(pipe(overlapped=(True, False))[::-1] for _ in range(2))]
        streams = [theirs.enter_context(PipeHandle(end)).handle for end, _ in ends]
        pipes = [ours.enter_context(PipeHandle(end)) for _, end in ends]
        # Without this, cmd.exe looks for a program in the working directory first.
        variables = {"NoDefaultCurrentDirectoryInExePath": "1", **env}
        process, pid = jobs.create_process(job, program, line, variables, cwd, streams)
        ours.pop_all()
    return process, pid, pipes


class _JobTransport(asyncio.SubprocessTransport):
    """asyncio's own can neither create a process in a job nor pass on a command line as it is."""

    def __init__(self, protocol: asyncio.SubprocessProtocol, pid: int) -> None:
        super().__init__()
        self.protocol = protocol
        self._pid = pid
        self._returncode: int | None = None
        self._pipes: list[asyncio.BaseTransport] = []
        self._early: list[Callable[[], None]] | None = []

    async def connect(self, process: Any, pipes: Sequence[PipeHandle]) -> None:
        loop = asyncio.get_running_loop()
        for number, end in enumerate(pipes):
            connect = loop.connect_read_pipe if number else loop.connect_write_pipe
            self._pipes.append((await connect(partial(_PipeRelay, self, number), end))[0])
        self.protocol.connection_made(self)
        early, self._early = self._early or [], None
        for event in early:
            event()
        threading.Thread(target=self._wait, args=(loop, process), name="child", daemon=True).start()

    def tell(self, event: Callable[[], None]) -> None:
        """The protocol hears of nothing before `connection_made`."""
        if self._early is None:
            event()
        else:
            self._early.append(event)

    def get_pid(self) -> int:
        return self._pid

    def get_returncode(self) -> int | None:
        return self._returncode

    def get_pipe_transport(self, fd: int) -> asyncio.BaseTransport:
        return self._pipes[fd]

    def close(self) -> None:
        for transport in self._pipes:
            transport.close()

    def _wait(self, loop: asyncio.AbstractEventLoop, process: Any) -> None:
        win32event.WaitForSingleObject(process, win32event.INFINITE)
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(self._exited, win32process.GetExitCodeProcess(process) & 0xFFFFFFFF)

    def _exited(self, returncode: int) -> None:
        self._returncode = returncode
        self.protocol.process_exited()


class _PipeRelay(asyncio.Protocol):
    def __init__(self, transport: _JobTransport, number: int) -> None:
        self._tell, self._protocol, self._number = transport.tell, transport.protocol, number

    def data_received(self, data: bytes) -> None:
        self._tell(partial(self._protocol.pipe_data_received, self._number, bytes(data)))

    def connection_lost(self, exc: Exception | None) -> None:
        self._tell(partial(self._protocol.pipe_connection_lost, self._number, exc))
