"""A console."""

import sys

assert sys.platform == "win32"

import ctypes
import msvcrt
import signal
from ctypes import wintypes


def has_keyboard() -> bool:
    """`isatty` is also true of NUL, which is the input of a program that was given none."""
    if not sys.stdin.isatty():
        return False
    handle = wintypes.HANDLE(msvcrt.get_osfhandle(sys.stdin.fileno()))
    return bool(ctypes.WinDLL("kernel32").GetConsoleMode(handle, ctypes.byref(wintypes.DWORD())))


def discard_typed() -> None:
    while msvcrt.kbhit():
        msvcrt.getwch()


def interrupt() -> None:
    signal.raise_signal(signal.SIGINT)
