"""Creating a process inside a job object.

A process that is assigned afterwards is outside its job for a moment, even if it is suspended, and stays behind if the
server dies then. PROC_THREAD_ATTRIBUTE_JOB_LIST has no such moment, but neither Python nor pywin32 passes it.
"""

import sys

assert sys.platform == "win32"

import ctypes
import os
import subprocess
from collections.abc import Mapping, Sequence
from ctypes import wintypes
from typing import Any

import pywintypes
import win32job
import win32process

from axlr.system.windows.handles import os_errors

_HANDLE_LIST, _JOB_LIST = 0x20002, 0x2000D
_EXTENDED_STARTUPINFO_PRESENT = 0x80000
# With a console of its own, which has no window, it gets no Ctrl-C that is meant for the server.
_FLAGS = subprocess.CREATE_NO_WINDOW | win32process.CREATE_UNICODE_ENVIRONMENT | _EXTENDED_STARTUPINFO_PRESENT

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)


class _StartupInfo(ctypes.Structure):
    """STARTUPINFOEXW."""

    _fields_ = (
        ("size", wintypes.DWORD),
        ("texts", wintypes.LPWSTR * 3),
        ("window", wintypes.DWORD * 7),
        ("flags", wintypes.DWORD),
        ("show", wintypes.WORD * 2),
        ("reserved", wintypes.LPVOID),
        ("streams", wintypes.HANDLE * 3),
        ("attributes", wintypes.LPVOID),
    )


class _ProcessInformation(ctypes.Structure):
    _fields_ = (
        ("process", wintypes.HANDLE),
        ("thread", wintypes.HANDLE),
        ("pid", wintypes.DWORD),
        ("thread_id", wintypes.DWORD),
    )


def new_job(memory_bytes: int = 0) -> Any:
    """Its processes cannot leave it, and end when the handle closes. A crash shows no dialog that would keep one."""
    kind = win32job.JobObjectExtendedLimitInformation
    flags = win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | win32job.JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION
    with os_errors():
        job: Any = win32job.CreateJobObject(None, "")  # type: ignore[func-returns-value]
        limits = win32job.QueryInformationJobObject(job, kind)
        limits["ProcessMemoryLimit"] = memory_bytes
        limits["BasicLimitInformation"]["LimitFlags"] = (
            flags | bool(memory_bytes) * win32job.JOB_OBJECT_LIMIT_PROCESS_MEMORY
        )
        win32job.SetInformationJobObject(job, kind, limits)
    return job


def is_empty(job: Any) -> bool:
    return not win32job.QueryInformationJobObject(job, win32job.JobObjectBasicAccountingInformation)["ActiveProcesses"]


def create_process(
    job: Any, program: str, line: str, env: Mapping[str, str], cwd: str, streams: Sequence[int]
) -> tuple[Any, int]:
    """Its handle and id. It inherits the handles of its three `streams`, and no other."""
    inherited, jobs = (wintypes.HANDLE * 3)(*streams), (wintypes.HANDLE * 1)(int(job))
    for stream in streams:
        os.set_handle_inheritable(stream, True)
    size = ctypes.c_size_t()
    _kernel32.InitializeProcThreadAttributeList(None, 2, 0, ctypes.byref(size))  # It fails, and gives the size.
    attributes = ctypes.create_string_buffer(size.value)
    _call("InitializeProcThreadAttributeList", attributes, 2, 0, ctypes.byref(size))
    try:
        for kind, value in ((_HANDLE_LIST, inherited), (_JOB_LIST, jobs)):
            length = ctypes.c_size_t(ctypes.sizeof(value))
            _call("UpdateProcThreadAttribute", attributes, 0, ctypes.c_size_t(kind), value, length, None, None)
        startup, made = _StartupInfo(ctypes.sizeof(_StartupInfo)), _ProcessInformation()
        startup.flags, startup.streams = subprocess.STARTF_USESTDHANDLES, inherited
        startup.attributes = ctypes.addressof(attributes)
        _call(
            *("CreateProcessW", program, ctypes.create_unicode_buffer(line), None, None, True, _FLAGS),
            *(_block(env), cwd, ctypes.byref(startup), ctypes.byref(made)),
        )
    finally:
        _kernel32.DeleteProcThreadAttributeList(attributes)
    _call("CloseHandle", wintypes.HANDLE(made.thread))
    return pywintypes.HANDLE(made.process), made.pid  # type: ignore[call-arg]


def _block(env: Mapping[str, str]) -> bytes:
    """Sorted, and with one entry for each name, whatever its letter case."""
    entries = {name.upper(): f"{name}={value}\0" for name, value in env.items()}
    return ("".join(entries[name] for name in sorted(entries)) + "\0\0").encode("utf-16-le", "surrogatepass")


def _call(function: str, *arguments: object) -> None:
    if not getattr(_kernel32, function)(*arguments):
        raise ctypes.WinError(ctypes.get_last_error())
