"""uvloop, and a loop that tells when a descriptor is ready."""

import asyncio
import resource
import signal
import socket
import sys
from collections.abc import Callable, Coroutine
from contextlib import suppress

assert sys.platform != "win32"

MAX_OPEN_FILES = 1 << 20
ACCEPTS_PER_TURN = 128


def run_server(main: Coroutine[None, None, None]) -> None:
    """Every stream is a socket, and the usual soft limit on descriptors is 1,024."""
    import uvloop

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_OPEN_FILES)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    uvloop.run(main)


def on_stop_signal(callback: Callable[[], object]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, callback)


def ignore_reload_signal() -> None:
    """Until there is a loop. Children would inherit SIG_IGN."""
    signal.signal(signal.SIGHUP, lambda *_: None)


def on_reload_signal(callback: Callable[[], object]) -> None:
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, callback)


def accept_all(
    listener: socket.socket, on_client: Callable[[socket.socket, str], None], on_error: Callable[[OSError], None]
) -> Callable[[], object]:
    """Until an error, or until the function that this returns is called. It takes all that wait in one turn."""
    loop = asyncio.get_running_loop()

    def stop() -> None:
        loop.remove_reader(listener.fileno())

    def accept() -> None:
        for _ in range(ACCEPTS_PER_TURN):
            try:
                client, peer = listener.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError as error:
                stop()
                on_error(error)
                return
            on_client(client, peer[0])

    loop.add_reader(listener.fileno(), accept)
    return stop
