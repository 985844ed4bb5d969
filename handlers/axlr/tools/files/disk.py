"""Opening and storing one entry of an open folder. Everything here blocks, and follows no link."""

import hashlib
import os
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from io import BufferedReader

from axlr.core.values import new_id
from axlr.system import folders, paths
from axlr.tools.workspace import ToolError

_LOCK_WAIT_SECONDS = 10
_LOCK_POLL_SECONDS = 0.002


class NotDurableError(Exception):
    """The new file is in place, but the disk has not confirmed that it will stay."""


def is_folder(folder: int, name: str) -> bool:
    return stat.S_ISDIR(folders.status(folder, name).st_mode)


def list_folder(folder: int, name: str) -> list[str]:
    """Sorted names, with a slash after each folder."""
    inner = folders.open_folder(folder, name)
    try:
        with folders.scan(inner) as entries:
            return sorted(entry.name + "/" * paths.is_folder(entry) for entry in entries)
    finally:
        os.close(inner)


def open_file(folder: int, name: str) -> BufferedReader:
    """Opening a FIFO or a device can have effects of its own, so the kind is checked before as well as after."""
    _require_file(folders.status(folder, name))
    return _as_file(folders.open_file(folder, name))


def _as_file(descriptor: int) -> BufferedReader:
    try:
        _require_file(os.fstat(descriptor))
    except BaseException:
        os.close(descriptor)
        raise
    return os.fdopen(descriptor, "rb")


@contextmanager
def locked(folder: int, name: str) -> Iterator[tuple[BufferedReader, os.stat_result]]:
    """The file and its state, held against every other call that would replace it, in this process or another."""
    deadline = time.monotonic() + _LOCK_WAIT_SECONDS
    while time.monotonic() < deadline:
        _require_file(folders.status(folder, name))
        with ExitStack() as held:
            try:
                file = held.enter_context(_as_file(held.enter_context(folders.opened_alone(folder, name))))
            except BlockingIOError:
                time.sleep(_LOCK_POLL_SECONDS)
                continue
            seen = os.fstat(file.fileno())
            # The call that held the lock before may have put a new file under the name.
            if _is_current(folder, name, seen):
                yield file, seen
                return
    raise ToolError("conflict", "another program keeps it locked")


def create(folder: int, name: str, data: bytes) -> None:
    """It fails if the name is taken."""
    if not folders.create_whole(folder, name, None, partial(_fill, data, None)):
        with _staged(folder, new_id(), data) as staged:
            folders.publish(folder, staged, name)
    _sync(folder)


def replace(folder: int, name: str, data: bytes, old: BufferedReader, seen: os.stat_result) -> None:
    """`old` and `seen` are what `locked` gave."""
    # Only the holder of this file's lock stages under this key, so it can clear away what a crash has left there.
    key = hashlib.sha256(b"%d %b" % (seen.st_ino, os.fsencode(name))).hexdigest()[:32]
    with _staged(folder, key, data, name, seen) as staged:
        if not _is_current(folder, name, seen):
            raise ToolError("conflict", "another program changed it meanwhile")
        folders.replace(folder, staged, name, old)
    _sync(folder)


@contextmanager
def _staged(
    folder: int, key: str, data: bytes, like: str | None = None, seen: os.stat_result | None = None
) -> Iterator[str]:
    name, fill = f".axlr-{key}.tmp", partial(_fill, data, seen)
    with suppress(FileNotFoundError):
        folders.remove(folder, name)
    try:
        if not folders.create_whole(folder, name, like, fill):
            with os.fdopen(folders.create(folder, name, like), "wb") as file:
                fill(file.fileno())
        yield name
    finally:
        with suppress(OSError):
            folders.remove(folder, name)


def _fill(data: bytes, seen: os.stat_result | None, descriptor: int) -> None:
    with os.fdopen(descriptor, "wb", closefd=False) as file:
        file.write(data)
    if seen:
        folders.inherit(descriptor, seen)
    os.fsync(descriptor)


def _sync(folder: int) -> None:
    try:
        folders.sync(folder)
    except OSError as error:
        raise NotDurableError(f"it was written, but could not be synced: {error.strerror}") from error


def _is_current(folder: int, name: str, seen: os.stat_result) -> bool:
    now = folders.status(folder, name)
    return os.path.samestat(now, seen) and (now.st_size, now.st_mtime_ns) == (seen.st_size, seen.st_mtime_ns)


def _require_file(state: os.stat_result) -> None:
    if stat.S_ISLNK(state.st_mode):
        raise ToolError("permission_denied", "it is a link that loops, or that changed just now")
    if not stat.S_ISREG(state.st_mode):
        raise ToolError("not_a_file", "it is a folder" if stat.S_ISDIR(state.st_mode) else "it is not a regular file")
