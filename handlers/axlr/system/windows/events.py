"""asyncio's proactor loop, which has pipes and any number of sockets, but no readers and no signal handlers."""

import sys

assert sys.platform == "win32"

import asyncio
import signal
import socket
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

import winerror

_FAIL_AT_A_RESET = ("._call_connection_lost(", ".accept_coro(")


def run_server(main: Coroutine[None, None, None]) -> None:
    with asyncio.Runner(loop_factory=asyncio.ProactorEventLoop) as runner:
        runner.get_loop().set_exception_handler(_report)
        runner.run(main)


def on_stop_signal(callback: Callable[[], object]) -> None:
    """Ctrl-C and Ctrl-Break."""
    loop = asyncio.get_running_loop()

    def handle(*_: object) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(callback)

    for number in (signal.SIGINT, signal.SIGBREAK, signal.SIGTERM):
        signal.signal(number, handle)


def ignore_reload_signal() -> None:
    """There is none."""


def on_reload_signal(callback: Callable[[], object]) -> None:
    """There is none."""


def accept_all(
    listener: socket.socket, on_client: Callable[[socket.socket, str], None], on_error: Callable[[OSError], None]
) -> Callable[[], object]:
    loop = asyncio.get_running_loop()

    async def accept() -> None:
        while True:
            try:
                client, peer = await loop.sock_accept(listener)
            except OSError as error:
                if _peer_has_gone(error):
                    continue
                on_error(error)
                return
            on_client(client, peer[0])

    return loop.create_task(accept()).cancel


def _report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """When a peer resets a connection, the loop's own code fails to accept it or to shut it down. That is no fault."""
    error, running = context.get("exception"), repr(context.get("handle") or context.get("future"))
    if isinstance(error, OSError) and _peer_has_gone(error) and any(name in running for name in _FAIL_AT_A_RESET):
        return
    loop.default_exception_handler(context)


def _peer_has_gone(error: OSError) -> bool:
    return isinstance(error, ConnectionError) or error.winerror == winerror.ERROR_NETNAME_DELETED
