"""The process that the server starts. It forks spawners, watches their limits, and leaves no command behind."""

import fcntl
import gc
import os
import select
import signal
import socket
import sys
import time
from contextlib import suppress
from typing import NamedTuple

from axlr.tools.commands.jail import kernel, processes, wire
from axlr.tools.commands.jail.confinement import become_spawner
from axlr.tools.commands.jail.spawner import LIMIT_SIGNALS, signal_alarm
from axlr.tools.commands.jail.wire import End

_WATCH_SECONDS = 0.1
_PAUSE_PER_SECOND_WATCHED = 10
# A child that the server's process forked can keep the socket open after the server has died.
_PARENT_CHECK_SECONDS = 1


class _Bounds(NamedTuple):
    memory_bytes: int
    total_memory_bytes: int
    processes: int


def main(scratch: str) -> None:
    """The socket to the server is stdin. `scratch` is removed at the end."""
    # A service manager signals every process at once, but running calls are the server's to end.
    warden = Warden(signal_alarm(signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT))
    held = os.open(scratch, os.O_RDONLY)
    with suppress(OSError):
        fcntl.flock(held, fcntl.LOCK_SH)  # systemd-tmpfiles does not age a locked folder.
    kernel.adopt_orphans()
    kernel.run_as_batch()
    gc.freeze()  # Else a collection would copy every page that the forks share.
    try:
        warden.serve()
    finally:
        warden.kill_all()
        remove_tree(scratch)


class Warden:
    def __init__(self, alarm: int) -> None:
        self._server = socket.socket(fileno=0)
        self._alarm = alarm
        self._spawners: dict[int, _Bounds] = {}

    def serve(self) -> None:
        """Until the server is gone."""
        parent, next_watch = os.getppid(), 0.0
        while os.getppid() == parent:
            pause = _WATCH_SECONDS if self._spawners else _PARENT_CHECK_SECONDS
            ready = select.select([0, self._alarm], [], [], pause)[0]
            if self._alarm in ready:
                os.read(self._alarm, 4096)
                self._kill_strays()
            if 0 in ready:
                data, descriptors, _, _ = socket.recv_fds(self._server, 1, 1 + len(wire.SHARED_NAMESPACES))
                if not data:
                    return
                with suppress(OSError):  # The server sees the spawner's socket close.
                    self._fork(descriptors)
                for descriptor in descriptors:
                    os.close(descriptor)
            if (began := time.monotonic()) >= next_watch:
                self._kill_strays()
                self._watch_limits()
                next_watch = began + max(_WATCH_SECONDS / 2, _PAUSE_PER_SECOND_WATCHED * (time.monotonic() - began))

    def kill_all(self) -> None:
        self._spawners.clear()
        deadline = time.monotonic() + wire.KILL_SECONDS
        while self._kill_strays() and time.monotonic() < deadline:
            time.sleep(0.001)

    def _fork(self, descriptors: list[int]) -> None:
        reading, writing = os.pipe()
        try:
            try:
                if not os.fork():
                    self._be_child(descriptors, writing)
            finally:
                os.close(writing)
            pid, *bounds = wire.receive(reading)
            if sys.platform == "linux":  # Elsewhere it does not become our child.
                self._spawners[pid] = _Bounds(*bounds)
        finally:
            os.close(reading)

    def _be_child(self, descriptors: list[int], warden: int) -> None:
        """A spawner keeps no descriptor of the warden's."""
        try:
            signal.set_wakeup_fd(-1)
            os.dup2(descriptors[0], 0)
            kept = {*descriptors[1:], warden}
            for descriptor in set(range(3, max(*descriptors, warden) + 1)) - kept:
                with suppress(OSError):
                    os.close(descriptor)
            become_spawner(self._server, descriptors[1:], warden)
        finally:
            os._exit(0)

    def _kill_strays(self) -> bool:
        """They are what a dead spawner left, or a stopped one. A child's id is not reused before we have reaped it."""
        with suppress(ChildProcessError):
            while ended := os.waitpid(-1, os.WNOHANG | os.WUNTRACED)[0]:
                self._spawners.pop(ended, None)
        strays = [child for child in processes.children(os.getpid()) if child not in self._spawners]
        for stray in strays:
            with suppress(OSError):
                group = os.getpgid(stray)
                os.kill(stray if group == os.getpgrp() else -group, signal.SIGKILL)
        return bool(strays)

    def _watch_limits(self) -> None:
        trees, used = {}, {}
        for spawner, bounds in self._spawners.items():
            if not bounds.processes:
                continue
            tree, threads = processes.descendants(spawner, bounds.processes)
            if threads > bounds.processes:
                os.kill(spawner, LIMIT_SIGNALS[End.TOO_MANY_PROCESSES])
            elif tree:
                trees[spawner], used[spawner] = tree, processes.resident_bytes(tree)
        if self._past_memory(used):
            used = {spawner: processes.proportional_bytes(tree) for spawner, tree in trees.items()}
            for spawner in self._past_memory(used):
                os.kill(spawner, LIMIT_SIGNALS[End.OUT_OF_MEMORY])

    def _past_memory(self, used: dict[int, int]) -> list[int]:
        """Those past their own limit, or else the largest if all together are past theirs."""
        past = [spawner for spawner, size in used.items() if size > self._spawners[spawner].memory_bytes]
        if past or not used:
            return past
        largest = max(used, key=used.__getitem__)
        return [largest] if sum(used.values()) > self._spawners[largest].total_memory_bytes else []


def remove_tree(top: str) -> None:
    import shutil

    for parent, folders, _ in os.walk(top):  # Some toolchains make their caches read-only.
        for folder in (os.path.join(parent, name) for name in folders):
            if not os.path.islink(folder):
                with suppress(OSError):
                    os.chmod(folder, 0o700)
    shutil.rmtree(top, ignore_errors=True)
