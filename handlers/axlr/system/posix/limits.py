"""Resource limits and interval timers."""

import os
import resource
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

assert sys.platform != "win32"


def limit_memory(size: int) -> None:
    for kind, limit in ((resource.RLIMIT_AS, size), (resource.RLIMIT_CORE, 0)):
        with suppress(ValueError, OSError):  # A lower limit may be in force already.
            resource.setrlimit(kind, (limit, limit))


def lower_priority() -> None:
    os.nice(10)


def end_after(seconds: int) -> None:
    """Whatever the process is doing then."""
    signal.alarm(seconds)


def end_after_cpu(seconds: float) -> None:
    """The same by CPU time, from now. 0 lifts the limit."""
    signal.setitimer(signal.ITIMER_PROF, seconds)


@contextmanager
def interrupted_after_cpu(seconds: float, interrupt: Callable[[], object]) -> Iterator[None]:
    """`interrupt` may raise, also from within a regular expression's match."""
    signal.signal(signal.SIGVTALRM, lambda *_: interrupt())
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
