"""A console."""

import sys

assert sys.platform == "win32"

import ctypes
import msvcrt
import signal
from ctypes import wintypes
from typing import IO, Any

_kernel32 = ctypes.WinDLL("kernel32")


def is_terminal(stream: IO[Any]) -> bool:
    """`isatty` is also true of NUL."""
    if not stream.isatty():
        return False
    handle = wintypes.HANDLE(msvcrt.get_osfhandle(stream.fileno()))
    return bool(_kernel32.GetConsoleMode(handle, ctypes.byref(wintypes.DWORD())))


def discard_typed() -> None:
    while msvcrt.kbhit():
        msvcrt.getwch()


def interrupt() -> None:
    signal.raise_signal(signal.SIGINT)
