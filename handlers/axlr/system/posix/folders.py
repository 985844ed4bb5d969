"""The `*at` system calls. A folder is a descriptor, and a name is one component."""

import errno
import fcntl
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

assert sys.platform != "win32"

NO_WAITING = os.O_NONBLOCK
"""For `os.open`, in case it is a FIFO."""

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_FILE = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY

scan = os.scandir


def open_folder(folder: int | None, name: str | bytes) -> int:
    """With no `folder`, the name is a real path."""
    return os.open(name, _FOLDER, dir_fd=folder)


def open_file(folder: int, name: str | bytes, access: int = os.O_RDONLY) -> int:
    return os.open(name, access | _FILE, dir_fd=folder)


def status(folder: int, name: str | bytes) -> os.stat_result:
    return os.lstat(name, dir_fd=folder)


def is_readable(folder: int, name: str) -> bool:
    return os.access(name, os.R_OK, dir_fd=folder)


def make_folder(folder: int, name: str) -> None:
    os.mkdir(name, dir_fd=folder)


def sync(folder: int) -> None:
    os.fsync(folder)


def create(folder: int, name: str, like: str | None) -> int:
    """A new file, open for writing, and to whoever may use the entry `like`."""
    return os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, _mode(like), dir_fd=folder)


def create_whole(folder: int, name: str, like: str | None, fill: Callable[[int], None]) -> bool:
    """As `create`, but the file gets its name only after `fill`, so a crash leaves nothing. False if that cannot be."""
    if sys.platform != "linux" or not os.access("/proc/self/fd", os.X_OK):
        return False
    try:
        file = os.open(".", os.O_WRONLY | os.O_TMPFILE, _mode(like), dir_fd=folder)
    except OSError as error:
        if error.errno == errno.EOPNOTSUPP:  # as on NFS
            return False
        raise
    try:
        fill(file)
        os.link(f"/proc/self/fd/{file}", name, dst_dir_fd=folder, follow_symlinks=True)
    finally:
        os.close(file)
    return True


def _mode(like: str | None) -> int:
    return 0o600 if like else 0o666


def inherit(file: int, old: os.stat_result) -> None:
    """Completes `create`, once the content is written: a write would clear the set-id bits."""
    with suppress(OSError):  # Only a privileged server can keep another user as the owner.
        os.fchown(file, old.st_uid, old.st_gid)
    os.fchmod(file, stat.S_IMODE(old.st_mode))


def publish(folder: int, staged: str, name: str) -> None:
    """Gives a file a name that must be free. It may keep the old one too."""
    os.link(staged, name, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)


def replace(folder: int, staged: str, name: str, old: BinaryIO) -> None:
    """`old` is the file that has the name. It is of no use afterwards."""
    os.rename(staged, name, src_dir_fd=folder, dst_dir_fd=folder)


def remove(folder: int, name: str) -> None:
    os.unlink(name, dir_fd=folder)


@contextmanager
def opened_alone(folder: int, name: str) -> Iterator[int]:
    """A descriptor for reading and writing, which the caller closes. BlockingIOError if another has opened it so."""
    file = open_file(folder, name, os.O_RDWR)
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(file)
        raise
    yield file
