"""Before Python 3.13, `time.time_ns` stands still for up to 16 ms at a time."""

import sys

assert sys.platform == "win32"

import ctypes

_NS_PER_TICK = 100
_TICKS_FROM_1601_TO_1970 = 116_444_736_000_000_000

_read = ctypes.PyDLL("kernel32").GetSystemTimePreciseAsFileTime  # PyDLL keeps the GIL.


def time_ns() -> int:
    ticks = ctypes.c_uint64()
    _read(ctypes.byref(ticks))
    return (ticks.value - _TICKS_FROM_1601_TO_1970) * _NS_PER_TICK
