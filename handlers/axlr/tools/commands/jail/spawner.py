"""The process that starts one command at a time, feeds and drains it, and ends all that it started."""

import errno
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from axlr.tools.commands.jail import wire
from axlr.tools.commands.jail.capture import Capture, share_out
from axlr.tools.commands.jail.pieces import Pieces
from axlr.tools.commands.jail.wire import End, Job, Report

LIMIT_SIGNALS = {End.OUT_OF_MEMORY: signal.SIGUSR1, End.TOO_MANY_PROCESSES: signal.SIGUSR2}
"""How the warden tells a spawner that its command is past a limit."""

_CHUNK_BYTES = 64 * 1024
_SWEEP_SECONDS = 0.01
# Python ignores these, and an ignored signal stays ignored across exec.
_RESTORED_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ)


def signal_alarm(*numbers: int) -> int:
    """A descriptor that gives the number of each signal that arrives, as a byte."""
    alarm, bell = os.pipe()
    os.set_blocking(bell, False)
    signal.set_wakeup_fd(bell, warn_on_full_buffer=False)
    for number in numbers:
        signal.signal(number, lambda *_: None)
    return alarm


class Spawner:
    """It is made before the confinement, which may take /proc away."""

    def __init__(self, server: socket.socket, *, own_pids: bool) -> None:
        self._server = server
        self._own_pids = own_pids
        self._children = None
        if sys.platform == "linux" and not own_pids:
            self._children = os.open("/proc/thread-self/children", os.O_RDONLY)
        self._alarm = signal_alarm(signal.SIGCHLD, *LIMIT_SIGNALS.values())
        self._poll = select.poll()
        self._poll.register(server, select.POLLIN)
        self._poll.register(self._alarm, select.POLLIN)
        self._pipes: dict[int, int | None] = {}
        """Our open ends: which stream of the output each gives, or None for the one that feeds stdin."""
        self._output = Capture(0), Capture(0)
        self._pieces = Pieces(server, 0)
        self._unsent = memoryview(b"")
        self._pid = 0
        self._exit_code: int | None = None
        self._end = End.EXITED
        self._alone = True

    def serve(self) -> None:
        """Until the server closes the socket or dies, or a command cannot be ended."""
        try:
            while self._alone:
                if message := wire.receive(self._server.fileno()):  # Else a stop, which crossed the report.
                    self._server.sendall(wire.pack(*self._run(Job(*message))))
        except ConnectionError:
            pass
        finally:
            if not self._alone:
                self._signal(signal.SIGKILL, set())

    def _run(self, job: Job) -> Report:
        self._output = Capture(job.max_output_bytes), Capture(job.max_output_bytes)
        self._pieces = Pieces(self._server, job.quiet_seconds)
        fault = End.BAD_CWD
        try:
            os.chdir(job.cwd)
            if os.getcwdb() != job.cwd:  # The server resolved every link, so one has been put in since.
                raise OSError(errno.ELOOP, "moved")
            fault = End.NOT_STARTED
            self._start(job)
        except OSError as error:
            self._close_pipes()
            return Report(fault.value, error.errno or 0)
        if not self._wait(lambda: self._exit_code is not None or self._end != End.EXITED, job.timeout_seconds):
            self._end = End.TIMED_OUT
        if (end := self._end) == End.EXITED:
            self._wait(lambda: not self._pipes, wire.LINGER_SECONDS)
        if end not in LIMIT_SIGNALS:
            self._end_all(signal.SIGTERM, wire.GRACE_SECONDS)
        self._end_all(signal.SIGKILL, wire.KILL_SECONDS)
        if sys.platform != "linux":  # Orphans do not come to us there, so only the command's group is within reach.
            self._signal(signal.SIGKILL, set())
        self._wait(lambda: not self._pipes, wire.LINGER_SECONDS)
        self._close_pipes()
        self._pieces.finish()
        exit_code = -signal.SIGKILL.value if self._exit_code is None else self._exit_code
        stopped = self._alone and (sys.platform == "linux" or end == End.EXITED)
        return Report(end.value, exit_code, *share_out(*self._output, job.max_output_bytes), stopped)

    def _start(self, job: Job) -> None:
        theirs = []
        try:
            if job.stdin:
                reading, writing = os.pipe()
                theirs.append(reading)
                os.set_blocking(writing, False)
                self._unsent = memoryview(job.stdin)
                self._watch(writing, None)
            else:
                theirs.append(os.open(os.devnull, os.O_RDONLY))
            for stream in range(len(self._output)):
                reading, writing = os.pipe()
                theirs.append(writing)
                self._watch(reading, stream)
            os.putenv(b"PATH", job.environment[b"PATH"])  # posix_spawnp searches the caller's PATH, not the child's.
            self._pid = os.posix_spawnp(
                job.argv[0],
                job.argv,
                job.environment,
                file_actions=[(os.POSIX_SPAWN_DUP2, descriptor, number) for number, descriptor in enumerate(theirs)],
                setsid=True,
                setsigdef=_RESTORED_SIGNALS,
            )
        finally:
            for descriptor in theirs:
                os.close(descriptor)
        self._exit_code, self._end, self._alone = None, End.EXITED, False

    def _wait(self, done: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not done():
            if (now := time.monotonic()) >= deadline:
                return False
            if now >= self._pieces.due:
                self._pieces.offer()
            for descriptor, _ in self._poll.poll((min(deadline, self._pieces.due) - now) * 1000):
                if descriptor in self._pipes:
                    self._transfer(descriptor)
                elif descriptor == self._alarm:
                    self._take_signals()
                else:
                    wire.receive(descriptor)
                    self._end = End.STOPPED
        return True

    def _end_all(self, number: int, seconds: float) -> None:
        """Each sweep makes the next generation our children."""
        deadline, signalled = time.monotonic() + seconds, set[int]()
        while not self._alone and time.monotonic() < deadline:
            self._signal(number, signalled if number == signal.SIGTERM else set())
            self._wait(lambda: self._alone, _SWEEP_SECONDS)

    def _signal(self, number: int, signalled: set[int]) -> None:
        for target in self._targets() - signalled:
            signalled.add(target)
            with suppress(OSError):
                os.kill(target, number)

    def _targets(self) -> set[int]:
        if self._own_pids:
            return {-1}  # The whole PID namespace, except for us.
        if self._children is None:
            return {-self._pid}
        # A command has a session of its own, so none of these groups is ours or a stranger's.
        listed = os.pread(self._children, _CHUNK_BYTES, 0).split(b" ")[:-1]
        return {-os.getpgid(int(child)) for child in listed}

    def _take_signals(self) -> None:
        arrived = os.read(self._alarm, _CHUNK_BYTES)
        for end, number in LIMIT_SIGNALS.items():
            if number in arrived:
                self._end = end
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._pid and self._exit_code is None:
                    self._exit_code = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            self._alone = True

    def _transfer(self, pipe: int) -> None:
        stream = self._pipes[pipe]
        if stream is None:
            try:
                self._unsent = self._unsent[os.write(pipe, self._unsent) :]
            except BlockingIOError:
                return
            except BrokenPipeError:
                self._unsent = memoryview(b"")
            if self._unsent:
                return
        elif data := os.read(pipe, _CHUNK_BYTES):
            self._output[stream].add(data)
            self._pieces.add(stream, data)
            return
        self._close(pipe)

    def _watch(self, pipe: int, stream: int | None) -> None:
        self._pipes[pipe] = stream
        self._poll.register(pipe, select.POLLOUT if stream is None else select.POLLIN)

    def _close_pipes(self) -> None:
        for pipe in list(self._pipes):
            self._close(pipe)

    def _close(self, pipe: int) -> None:
        del self._pipes[pipe]
        self._poll.unregister(pipe)
        os.close(pipe)
