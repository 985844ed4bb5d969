"""Owners, modes and flock."""

import fcntl
import os
import stat
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

assert sys.platform != "win32"


def make_folder(path: Path) -> None:
    """With its parents. One that exists is left as it is."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)


def create(path: Path, like: Path | None = None) -> int:
    """A new file, open for writing. It is private, or open to whoever may use `like`."""
    old = like.stat() if like else None
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        if old:
            os.fchown(descriptor, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
            os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def rename(source: Path, target: Path) -> None:
    """In one step, over a file that has the name."""
    source.replace(target)


def sync_folder(path: Path) -> None:
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


@contextmanager
def locked_folder(path: Path) -> Iterator[None]:
    """Waits for whoever else has locked it."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def claimed(lock_file: Path) -> Iterator[None]:
    """Raises BlockingIOError if another has it. The kernel drops the lock when the process ends, however it ends."""
    descriptor = os.open(lock_file, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def tighten(entry: Path, status: os.stat_result) -> None:
    if status.st_mode & 0o077:
        entry.chmod(status.st_mode & 0o700)


def link_kind(status: os.stat_result) -> str | None:
    """The word for it, if the entry may stand for something that is elsewhere."""
    return "symlink" if stat.S_ISLNK(status.st_mode) else None


def other_owner(entry: Path, status: os.stat_result) -> str | None:
    return None if status.st_uid == os.geteuid() else f"uid {status.st_uid}"


def is_shared(folder: Path, status: os.stat_result) -> bool:
    """A service account's home is often its state directory. A person's home has a shell profile."""
    if status.st_mode & stat.S_ISVTX or folder.resolve() == Path("/"):
        return True
    return any((folder / name).exists() for name in (".profile", ".bashrc", ".zshrc"))


def changed_ns(status: os.stat_result) -> int:
    return status.st_ctime_ns


def birth_time(file: Path) -> float:
    """What no copy of the file can have too, or 0. Python's `stat` has none on Linux; see statx(2) for the numbers."""
    import ctypes

    if born := getattr(file.stat(), "st_birthtime", 0):
        return born
    at_fdcwd, statx_btime, offset = -100, 0x800, 80
    statx, buffer = getattr(ctypes.CDLL(None), "statx", None), ctypes.create_string_buffer(256)
    if statx is None or statx(at_fdcwd, os.fsencode(file), 0, statx_btime, buffer):
        return 0
    seconds, nanoseconds = struct.unpack_from("qI", buffer, offset)
    return int(seconds * 10**9 + nanoseconds) if struct.unpack_from("I", buffer)[0] & statx_btime else 0
