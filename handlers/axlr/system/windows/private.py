"""Access control lists, and LockFileEx."""

import sys

assert sys.platform == "win32"

import errno
import msvcrt
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import ntsecuritycon
import pywintypes
import win32api
import win32con
import win32file
import win32security
import winerror

from axlr.system.windows import handles
from axlr.system.windows.handles import os_errors

_FOLDER_LOCK = ".axlr.lock"
_READ_AND_WRITE = win32file.GENERIC_READ | win32file.GENERIC_WRITE
_FILE_PERSISTENT_ACLS = 8
_NOT_OFFERED = (winerror.ERROR_INVALID_FUNCTION, winerror.ERROR_NOT_SUPPORTED, winerror.ERROR_INVALID_PARAMETER)
_SHARED_FOLDERS = ("USERPROFILE", "APPDATA", "LOCALAPPDATA", "TEMP", "PUBLIC", "PROGRAMDATA", "PROGRAMFILES", "WINDIR")


def make_folder(path: Path) -> None:
    if path.is_dir():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with os_errors(str(path)):
            win32file.CreateDirectoryW(str(path), _private(folder=True))
    except FileExistsError:
        if not path.is_dir():
            raise


def create(path: Path, like: Path | None = None) -> int:
    """It has its ACL from the start, since a later one does not bind whoever has opened the file meanwhile."""
    security = handles.security_like(str(like)) if like else _private(folder=False)
    return handles.open_entry(str(path), _READ_AND_WRITE, creation=win32file.CREATE_NEW, security=security)


def rename(source: Path, target: Path) -> None:
    handles.move(str(source), str(target), overwrite=True)


def sync_folder(path: Path) -> None:
    """Only a handle that may write can be flushed, and some file systems flush no folder."""
    try:
        folder = handles.open_entry(str(path), ntsecuritycon.FILE_ADD_FILE)
        try:
            with os_errors(str(path)):
                win32file.FlushFileBuffers(msvcrt.get_osfhandle(folder))
        finally:
            os.close(folder)
    except OSError as error:
        if not isinstance(error, PermissionError) and error.winerror not in _NOT_OFFERED:
            raise


@contextmanager
def locked_folder(path: Path) -> Iterator[None]:
    """A folder cannot be locked, so a file in it is."""
    with _locked(path / _FOLDER_LOCK, 0):
        yield


@contextmanager
def claimed(lock_file: Path) -> Iterator[None]:
    with os_errors(str(lock_file)):
        volume = win32file.GetVolumePathName(str(lock_file))
        if not win32api.GetVolumeInformation(volume)[3] & _FILE_PERSISTENT_ACLS:
            raise OSError(errno.ENOTSUP, "its file system has no access control lists", str(lock_file.parent))
    with _locked(lock_file, win32con.LOCKFILE_FAIL_IMMEDIATELY):
        yield


def tighten(entry: Path, status: os.stat_result) -> None:
    """A protected list inherits nothing. Each entry gets its own, since inheritance would leave explicit grants."""
    what = win32security.DACL_SECURITY_INFORMATION | win32security.PROTECTED_DACL_SECURITY_INFORMATION
    acl = _acl(folder=stat.S_ISDIR(status.st_mode))
    with suppress(FileNotFoundError), os_errors(str(entry)):
        win32security.SetNamedSecurityInfo(str(entry), win32security.SE_FILE_OBJECT, what, None, None, acl, None)


def link_kind(status: os.stat_result) -> str | None:
    return "reparse point" if status.st_file_attributes & stat.FILE_ATTRIBUTE_REPARSE_POINT else None


def other_owner(entry: Path, status: os.stat_result) -> str | None:
    """An owner can always change the ACL back. What an elevated process makes belongs to Administrators."""
    with suppress(FileNotFoundError), os_errors(str(entry)):
        descriptor = win32security.GetFileSecurity(str(entry), win32security.OWNER_SECURITY_INFORMATION)
        if (owner := descriptor.GetSecurityDescriptorOwner()) not in _trusted():
            return str(win32security.ConvertSidToStringSid(owner)) if owner else "nobody"
    return None


def is_shared(folder: Path, status: os.stat_result) -> bool:
    real = folder.resolve()
    shared = (Path(place).resolve() for name in _SHARED_FOLDERS if (place := os.environ.get(name)))
    return real == real.parent or (real / "NTUSER.DAT").exists() or any(each.is_relative_to(real) for each in shared)


def changed_ns(status: os.stat_result) -> int:
    """`st_ctime` is the time of creation here."""
    return status.st_mtime_ns


def birth_time(file: Path) -> float:
    """Backup programs restore the time of creation. A file's id tells a copy, since NTFS counts each reuse in it."""
    return 0


@contextmanager
def _locked(file: Path, flags: int) -> Iterator[None]:
    descriptor = handles.open_entry(str(file), _READ_AND_WRITE, handles.SHARE_DATA, win32file.OPEN_ALWAYS)
    try:
        handle, place = msvcrt.get_osfhandle(descriptor), pywintypes.OVERLAPPED()
        place.Offset = 1  # Past the end, since a lock also keeps others from reading.
        try:
            with os_errors(str(file)):
                win32file.LockFileEx(handle, win32con.LOCKFILE_EXCLUSIVE_LOCK | flags, 1, 0, place)
        except OSError as error:
            raise BlockingIOError if error.winerror == winerror.ERROR_LOCK_VIOLATION else error from None
        try:
            yield
        finally:
            win32file.UnlockFileEx(handle, 1, 0, place)  # Closing frees it too, but not at once.
    finally:
        os.close(descriptor)


@cache
def _trusted() -> list[Any]:
    """The current account, SYSTEM and Administrators."""
    token = win32security.OpenProcessToken(win32api.GetCurrentProcess(), win32security.TOKEN_QUERY)
    account = win32security.GetTokenInformation(token, win32security.TokenUser)[0]
    kinds = (win32security.WinLocalSystemSid, win32security.WinBuiltinAdministratorsSid)
    others = [win32security.CreateWellKnownSid(kind) for kind in kinds]
    return others if account in others else [account, *others]


def _acl(*, folder: bool) -> Any:
    inherited = win32security.OBJECT_INHERIT_ACE | win32security.CONTAINER_INHERIT_ACE if folder else 0
    acl = win32security.ACL()
    for account in _trusted():
        acl.AddAccessAllowedAceEx(win32security.ACL_REVISION, inherited, ntsecuritycon.FILE_ALL_ACCESS, account)
    return acl


def _private(*, folder: bool) -> Any:
    descriptor = win32security.SECURITY_DESCRIPTOR()
    descriptor.SetSecurityDescriptorDacl(True, _acl(folder=folder), False)
    descriptor.SetSecurityDescriptorControl(win32security.SE_DACL_PROTECTED, win32security.SE_DACL_PROTECTED)
    return handles.security_attributes(descriptor)
