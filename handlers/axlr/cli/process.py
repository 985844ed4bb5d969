"""Gives a whole process to one server: its event loop, signals and interpreter settings."""

import asyncio
import gc
import logging
import sys
from collections.abc import Callable
from contextlib import suppress

from axlr.config import ConfigError
from axlr.server import Server
from axlr.system import events

log = logging.getLogger(__name__)

# A busy loop gives up the GIL only this often, and each commit waits for it in a thread.
SWITCH_SECONDS = 0.0005
# Turns in flight hold thousands of short-lived objects, which the default of 700 would scan again and again.
YOUNG_OBJECTS = 20_000


def run(server: Server, on_started: Callable[[Server], None] | None) -> None:
    """Returns after SIGTERM or SIGINT, and sooner after a second one. Raises ConfigError if the server cannot start."""
    sys.setswitchinterval(SWITCH_SECONDS)
    events.run_server(_run(server, on_started))


async def _run(server: Server, on_started: Callable[[Server], None] | None) -> None:
    starting = asyncio.create_task(_start(server))
    stop, hurried = asyncio.Event(), asyncio.Event()

    def on_signal() -> None:
        starting.cancel()  # A start may be waiting for a database.
        if stop.is_set():
            hurried.set()
            server.hurry()
        stop.set()

    events.on_stop_signal(on_signal)
    hung_up = asyncio.Event()
    events.on_reload_signal(hung_up.set)
    try:
        await starting
    except asyncio.CancelledError:
        return
    reloading = asyncio.create_task(_reload_at_each(hung_up, server))
    try:
        gc.freeze()
        gc.set_threshold(YOUNG_OBJECTS)
        gc.enable()
        if on_started:
            on_started(server)
        await stop.wait()
    finally:
        reloading.cancel()
        try:
            await server.stop(0 if hurried.is_set() else None)
        except TimeoutError:
            log.warning("stopped by force; a call that was cut off becomes uncertain")


async def _reload_at_each(hung_up: asyncio.Event, server: Server) -> None:
    """A signal during the start, or during a reload, is answered afterwards."""
    while await hung_up.wait():
        hung_up.clear()
        with suppress(ConfigError):  # It is in the log.
            await server.reload()


async def _start(server: Server) -> None:
    try:
        await server.start()
    except ConfigError:
        raise
    except Exception as error:
        log.debug("start failed", exc_info=True)
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0] or type(error).__name__
        raise ConfigError([f"cannot start: {cause}"]) from None
