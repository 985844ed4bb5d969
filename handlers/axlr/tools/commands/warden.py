"""The process that the server starts. It forks the spawner, and sees to it that no command is left behind."""

import os
import select
import signal
from contextlib import suppress

from axlr.tools.commands import kernel, wire
from axlr.tools.commands.spawner import SERVER, Spawner, child_alarm, send

# A child that the server's process forked can keep the socket open after the server has died.
_PARENT_CHECK_MS = 1000


def main() -> None:
    server = os.getppid()
    # A service manager signals every process at once, but running calls are the server's to end.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, lambda *_: None)
    environment, scratch, readable, writable = _read_setup()
    kernel.adopt_orphans()
    alarm = child_alarm()
    if not (spawner := os.fork()):
        _be_spawner(environment, readable, writable)
        os._exit(0)
    try:
        _watch(server, spawner, alarm)
    finally:
        _kill_descendants()
        _remove(scratch)


def _read_setup() -> wire.Message:
    unpacker = wire.Unpacker()
    while data := os.read(SERVER, 64 * 1024):
        if messages := unpacker.feed(data):
            return messages[0]
    raise SystemExit


def _be_spawner(environment: dict[bytes, bytes], readable: list[str] | None, writable: list[str]) -> None:
    try:
        kernel.adopt_orphans()
        if readable is not None:
            kernel.confine(readable, writable)
        spawner = Spawner(environment)
    except OSError as error:
        send(wire.SETUP, f"commands could not be confined: {error.strerror}")
        return
    with suppress(ConnectionError):
        send(wire.SETUP, None)
        spawner.serve()
    _kill_descendants()


def _watch(server: int, spawner: int, alarm: int) -> None:
    """Returns when the server is gone, or the spawner is dead or stopped."""
    poll = select.poll()
    poll.register(SERVER, select.POLLHUP)
    poll.register(alarm, select.POLLIN)
    while os.getppid() == server:
        for descriptor, _ in poll.poll(_PARENT_CHECK_MS):
            if descriptor == SERVER:
                return
            os.read(alarm, 4096)
            while child := os.waitpid(-1, os.WNOHANG | os.WUNTRACED)[0]:
                if child == spawner:
                    return


def _kill_descendants() -> None:
    """Each round makes the next generation our children. A child's id cannot be reused before we have waited for it."""
    while children := _children():
        for child, group in children:
            with suppress(OSError):
                os.kill(child, signal.SIGKILL)
                if group != os.getpgrp():
                    os.killpg(group, signal.SIGKILL)
        for child, _ in children:
            os.waitpid(child, 0)


def _children() -> list[tuple[int, int]]:
    """The id and process group of each. Without /proc, only the spawner's own killing of groups is left."""
    children = []
    with suppress(OSError):
        for entry in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208 (pathlib would slow every start)
            with suppress(OSError, ValueError), open(f"/proc/{entry}/stat", "rb") as file:  # noqa: PTH123
                parent, group = map(int, file.read().rpartition(b")")[2].split()[1:3])
                if parent == os.getpid():
                    children.append((int(entry), group))
    return children


def _remove(scratch: str) -> None:
    import shutil
    from pathlib import Path

    for parent, folders, _ in os.walk(scratch):  # Some toolchains make their caches read-only.
        for folder in (Path(parent, name) for name in folders):
            if not folder.is_symlink():
                with suppress(OSError):
                    folder.chmod(0o700)
    shutil.rmtree(scratch, ignore_errors=True)
