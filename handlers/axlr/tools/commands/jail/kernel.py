"""Landlock, capabilities and the other system calls that Python has no wrappers for."""

import ctypes
import os
import stat
import struct
import sys
from collections.abc import Iterable
from contextlib import suppress

# These numbers are the same on every architecture.
_OPENAT2, _CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 437, 444, 445, 446
_NO_SYMLINKS = 4
_ASK_VERSION = 1
_PATH_BENEATH = 1

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 1 << 1, 1 << 2, 1 << 3
_REFER, _TRUNCATE, _IOCTL_DEV, _RESOLVE_UNIX = 1 << 13, 1 << 14, 1 << 15, 1 << 16
_RIGHTS_SINCE = {1: _REFER - 1, 2: _REFER, 3: _TRUNCATE, 5: _IOCTL_DEV, 9: _RESOLVE_UNIX}
_READ_RIGHTS = _EXECUTE | _READ_FILE | _READ_DIR
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV | _RESOLVE_UNIX
RENAMES_SINCE, TRUNCATION_SINCE, SCOPES_SINCE, UNIX_SOCKETS_SINCE = 2, 3, 6, 9
_ABSTRACT_SOCKETS_AND_SIGNALS = 0b11

_SET_DUMPABLE, _DROP_BOUNDING_CAPABILITY, _SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVS = 4, 24, 36, 38
_CAPABILITY_VERSION_3 = 0x20080522

_libc = ctypes.CDLL(None, use_errno=True)


def landlock_version() -> int:
    """Raises OSError if this kernel cannot confine."""
    if sys.platform != "linux":
        raise OSError(0, "only Linux has it")
    return call("syscall", _CREATE_RULESET, 0, 0, _ASK_VERSION)


def adopt_orphans() -> None:
    """A descendant whose parent ends becomes a child of this process, even from a session of its own."""
    if sys.platform == "linux":
        prctl(_SET_CHILD_SUBREAPER, 1)


def run_as_batch() -> None:
    """This process and its descendants keep their share of the CPU, but waking one takes no core from the server."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def open_place(path: str, folder: int = -1) -> int:
    """An O_PATH descriptor, of the link itself if `path` is one. A link on the way there is an error."""
    how = struct.pack("QQQ", os.O_PATH | os.O_NOFOLLOW | os.O_CLOEXEC, 0, _NO_SYMLINKS)
    return call("syscall", _OPENAT2, folder, os.fsencode(path), how, len(how))


def drop_privileges() -> None:
    """With root's capabilities, a confined process can still read the server's environment in /proc."""
    prctl(_SET_NO_NEW_PRIVS, 1)
    with suppress(OSError):  # Past the last capability, or without any to begin with.
        for capability in range(64):
            prctl(_DROP_BOUNDING_CAPABILITY, capability)
    call("capset", struct.pack("Ii", _CAPABILITY_VERSION_3, 0), bytes(24))
    # Landlock does not stand between processes that share a ruleset. This keeps commands from tracing their parent.
    prctl(_SET_DUMPABLE, 0)


def restrict_files(version: int, readable: Iterable[str], writable: Iterable[str]) -> None:
    """For good, for this process and all that it starts. It must have a single thread, and no privileges."""
    rights = sum(right for since, right in _RIGHTS_SINCE.items() if version >= since)
    attributes = struct.pack("QQQ", rights, 0, _ABSTRACT_SOCKETS_AND_SIGNALS if version >= SCOPES_SINCE else 0)
    ruleset = call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    for paths, granted in ((readable, _READ_RIGHTS), (writable, rights)):
        for path in paths:
            _grant(ruleset, path, granted)
    call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _grant(ruleset: int, path: str, rights: int) -> None:
    try:
        target = open_place(path)
    except OSError:
        return
    try:
        if not stat.S_ISDIR(os.fstat(target).st_mode):
            rights &= _FILE_RIGHTS
        call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, target), 0)
    finally:
        os.close(target)


def prctl(option: int, value: int, data: int | bytes = 0) -> None:
    call("prctl", option, value, data, 0, 0)


def call(function: str, *arguments: int | bytes) -> int:
    result: int = getattr(_libc, function)(
        *(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    )
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
