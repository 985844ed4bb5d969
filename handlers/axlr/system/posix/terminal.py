"""A tty."""

import signal
import sys
import threading

assert sys.platform != "win32"


def has_keyboard() -> bool:
    """Whether the standard input is one."""
    return sys.stdin.isatty()


def discard_typed() -> None:
    import termios

    termios.tcflush(sys.stdin, termios.TCIFLUSH)


def interrupt() -> None:
    """What Ctrl-C does, from any thread."""
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
