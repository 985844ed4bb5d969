"""Win32 opens by path only. So a folder is held open, which keeps its path from changing, and an entry that has been
opened must prove to be no link, to lie in that folder, and to have been called by its long name.
"""

import sys

assert sys.platform == "win32"

import errno
import hashlib
import msvcrt
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import ntsecuritycon
import win32event
import win32file

from axlr.system.windows import handles, private
from axlr.system.windows.handles import os_errors, path_of
from axlr.system.windows.paths import is_link_tag, leads_elsewhere

if TYPE_CHECKING:
    from os import _ScandirIterator

NO_WAITING = 0

_ACCESS = {os.O_RDONLY: win32file.GENERIC_READ, os.O_RDWR: win32file.GENERIC_READ | win32file.GENERIC_WRITE}
_LISTING = ntsecuritycon.FILE_LIST_DIRECTORY | ntsecuritycon.FILE_READ_ATTRIBUTES


def scan(folder: int) -> "_ScandirIterator[str]":
    return os.scandir(path_of(folder))


def open_folder(folder: int | None, name: str | bytes) -> int:
    path = os.fsdecode(name) if folder is None else _path(folder, name)
    descriptor = _proved(handles.open_entry(path, _LISTING, handles.SHARE_DATA), None if folder is None else path)
    if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
    return descriptor


def open_file(folder: int, name: str | bytes, access: int = os.O_RDONLY) -> int:
    path = _path(folder, name)
    itself = _proved(handles.open_entry(path, _ACCESS[access], handles.SHARE_ALL), path)
    if not os.fstat(itself).st_file_attributes & stat.FILE_ATTRIBUTE_REPARSE_POINT:
        return itself
    try:  # A file that is deduplicated, or kept in the cloud, has its content only through its reparse point.
        return _proved(os.open(path, access | os.O_BINARY), path)
    finally:
        os.close(itself)


def status(folder: int, name: str | bytes) -> os.stat_result:
    found = os.lstat(_path(folder, name))
    return os.stat_result((stat.S_IFLNK, *found[1:])) if leads_elsewhere(found) else found


def is_readable(folder: int, name: str) -> bool:
    """`os.access` looks at no ACL."""
    with suppress(PermissionError):
        os.close(handles.open_entry(_path(folder, name), win32file.GENERIC_READ))
        return True
    return False


def make_folder(folder: int, name: str) -> None:
    os.mkdir(_path(folder, name))


def sync(folder: int) -> None:
    private.sync_folder(Path(path_of(folder)))


def create(folder: int, name: str, like: str | None) -> int:
    path, security = _path(folder, name), handles.security_like(_path(folder, like)) if like else None
    access = _ACCESS[os.O_RDWR]
    return _proved(handles.open_entry(path, access, creation=win32file.CREATE_NEW, security=security), path)


def create_whole(folder: int, name: str, like: str | None, fill: Callable[[int], None]) -> bool:
    """Windows has no file without a name."""
    return False


def inherit(file: int, old: os.stat_result) -> None:
    """It has had the ACL since its creation."""


def publish(folder: int, staged: str, name: str) -> None:
    handles.move(_path(folder, staged), _path(folder, name), overwrite=False)


def replace(folder: int, staged: str, name: str, old: BinaryIO) -> None:
    old.close()
    handles.move(_path(folder, staged), _path(folder, name), overwrite=True)


def remove(folder: int, name: str) -> None:
    os.unlink(_path(folder, name))


@contextmanager
def opened_alone(folder: int, name: str) -> Iterator[int]:
    """The lock is a mutex named after the path, since the file must be closed before it can be replaced."""
    digest = hashlib.sha256(os.fsencode(os.path.normcase(_path(folder, name)))).hexdigest()
    with os_errors():
        mutex: Any = win32event.CreateMutex(None, False, f"Global\\axlr-{digest}")  # type: ignore[arg-type]
    if win32event.WaitForSingleObject(mutex, 0) == win32event.WAIT_TIMEOUT:
        raise BlockingIOError
    try:
        yield open_file(folder, name, os.O_RDWR)
    finally:
        win32event.ReleaseMutex(mutex)


def _path(folder: int, name: str | bytes) -> str:
    """The path's prefix keeps Win32 from reading anything into a name, but NTFS still takes a colon for a stream."""
    text, above = os.fsdecode(name), path_of(folder)
    if text == ".." or any(character in text for character in "\\/:"):
        raise OSError(errno.EINVAL, "it is not the name of a file")
    return above if text == "." else os.path.join(above, text)


def _proved(descriptor: int, path: str | None) -> int:
    try:
        moved = path is not None and os.path.normcase(path_of(descriptor)) != os.path.normcase(path)
        if moved or _is_link(descriptor):
            raise OSError(errno.ELOOP, "it is a link, or has changed just now")
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def _is_link(descriptor: int) -> bool:
    """`os.fstat` gives no tag, and FAT cannot be asked for one."""
    if not os.fstat(descriptor).st_file_attributes & stat.FILE_ATTRIBUTE_REPARSE_POINT:
        return False
    with os_errors():
        found = win32file.GetFileInformationByHandleEx(msvcrt.get_osfhandle(descriptor), win32file.FileAttributeTagInfo)
    return is_link_tag(found["FileAttributes"], found["ReparseTag"])
