"""A job object for memory. For time, faulthandler's watchdog, which is the one timer that does not need the GIL."""

import sys

assert sys.platform == "win32"

import faulthandler
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import win32api
import win32job
import win32process

from axlr.system.windows.jobs import new_job

_SECONDS_PER_CPU_SECOND = 4


def limit_memory(size: int) -> None:
    job = new_job(size)
    win32job.AssignProcessToJobObject(job, win32api.GetCurrentProcess())
    job.Detach()  # Closing it would end this process.


def lower_priority() -> None:
    win32process.SetPriorityClass(win32api.GetCurrentProcess(), win32process.BELOW_NORMAL_PRIORITY_CLASS)


def end_after(seconds: float) -> None:
    faulthandler.dump_traceback_later(seconds, exit=True)


def end_after_cpu(seconds: float) -> None:
    if seconds:
        end_after(seconds * _SECONDS_PER_CPU_SECOND)
    else:
        faulthandler.cancel_dump_traceback_later()


@contextmanager
def interrupted_after_cpu(seconds: float, interrupt: Callable[[], object]) -> Iterator[None]:
    """No timer can interrupt a match, so one that is too slow is left to `end_after_cpu`."""
    yield
