"""A tty."""

import signal
import sys
import threading
from typing import IO, Any

assert sys.platform != "win32"


def is_terminal(stream: IO[Any]) -> bool:
    return stream.isatty()


def discard_typed() -> None:
    import termios

    termios.tcflush(sys.stdin, termios.TCIFLUSH)


def interrupt() -> None:
    """What Ctrl-C does, from any thread."""
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
