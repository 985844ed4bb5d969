"""Win32's files, as Python's descriptors and errors."""

import sys

assert sys.platform == "win32"

import msvcrt
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pywintypes
import win32file
import win32security
import winerror

SHARE_DATA = win32file.FILE_SHARE_READ | win32file.FILE_SHARE_WRITE
"""While a file or folder is open so, nobody can rename or remove it."""
SHARE_ALL = SHARE_DATA | win32file.FILE_SHARE_DELETE

_AS_IT_IS = win32file.FILE_FLAG_BACKUP_SEMANTICS | win32file.FILE_FLAG_OPEN_REPARSE_POINT
_IN_USE = (winerror.ERROR_ACCESS_DENIED, winerror.ERROR_SHARING_VIOLATION)
_RENAME_SECONDS, _RENAME_POLL_SECONDS = 2, 0.01


@contextmanager
def os_errors(path: str | None = None) -> Iterator[None]:
    """pywin32's error is no OSError."""
    try:
        yield
    except pywintypes.error as error:
        raise OSError(0, error.strerror.rstrip("."), path, error.winerror) from None


def open_entry(
    path: str, access: int, share: int = SHARE_ALL, creation: int = win32file.OPEN_EXISTING, security: Any = None
) -> int:
    """A file, a folder or a link itself. Unlike that of `os.open`, the descriptor is binary."""
    with os_errors(path):
        handle: Any = win32file.CreateFile(path, access, share, security, creation, _AS_IT_IS, None)
    return msvcrt.open_osfhandle(handle.Detach(), os.O_NOINHERIT)


def path_of(descriptor: int) -> str:
    """With no link and no short name, and with the prefix that lifts the limit of 260 characters."""
    with os_errors():
        return str(win32file.GetFinalPathNameByHandle(msvcrt.get_osfhandle(descriptor), 0))


def security_attributes(descriptor: Any) -> Any:
    attributes = pywintypes.SECURITY_ATTRIBUTES()
    attributes.SECURITY_DESCRIPTOR, attributes.bInheritHandle = descriptor, False
    return attributes


def security_like(path: str) -> Any:
    with os_errors(path):
        return security_attributes(win32security.GetFileSecurity(path, win32security.DACL_SECURITY_INFORMATION))


def move(source: str, target: str, *, overwrite: bool) -> None:
    """It returns once the move is on the disk. An open file cannot be replaced, and virus scanners open every one."""
    flags = win32file.MOVEFILE_WRITE_THROUGH | (win32file.MOVEFILE_REPLACE_EXISTING if overwrite else 0)
    deadline = time.monotonic() + _RENAME_SECONDS
    while True:
        try:
            with os_errors(target):
                win32file.MoveFileEx(source, target, flags)
                return
        except PermissionError as error:
            if error.winerror not in _IN_USE:
                raise
            if time.monotonic() > deadline:
                raise PermissionError(error.errno, "it is read-only, or another program has it open", target) from None
        time.sleep(_RENAME_POLL_SECONDS)
