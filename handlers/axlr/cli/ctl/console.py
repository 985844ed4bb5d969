"""`console`: the approval inbox and the sessions, in a browser."""

import asyncio
import errno
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from axlr.cli.ctl.context import Ctl, pass_ctl
from axlr.system.events import on_stop_signal


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="The port on 127.0.0.1. By default, a free one.")
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@pass_ctl
def console(ctl: Ctl, port: int, no_browser: bool) -> None:
    """Open the approval inbox and the sessions in a browser, until Ctrl-C.

    The page acts with your certificate. Each link works once, and the next is printed when it has been used.

    \b
    Examples:
      axlrctl console
      axlrctl console --profile reviewer
      axlrctl console --no-browser --port 8765      behind ssh -L 8765:127.0.0.1:8765
    """
    me = ctl.client.get_info()
    try:
        asyncio.run(_serve(ctl, me.principal_id, port, browse=not no_browser))
    except OSError as error:
        if error.errno not in (errno.EADDRINUSE, errno.EACCES):
            raise
        raise click.ClickException(
            f"port {port} is taken or not allowed; choose another, or leave out --port"
        ) from None


async def _serve(ctl: Ctl, principal: str, port: int, *, browse: bool) -> None:
    from axlr.console.app import serving

    def entered(link: str) -> None:
        with suppress(BrokenPipeError):  # a script may read only the first link
            ctl.note("A browser has opened the console. For another browser, use this link:")
            _show(ctl, link)

    ended = asyncio.Event()
    on_stop_signal(ended.set)
    async with serving(ctl.connection, port, entered) as link:
        ctl.note(f"The console acts as {principal} on {ctl.connection.url}. Ctrl-C ends it.")
        _show(ctl, link)
        with TemporaryDirectory(prefix="axlr-console-") as private:
            if browse:
                _browse(link, Path(private))
            await ended.wait()


def _show(ctl: Ctl, link: str) -> None:
    if ctl.json:
        ctl.print_json({"url": link}, indent=None)
    else:
        ctl.say(link)


def _browse(link: str, private: Path) -> None:
    """Other users can read a process's arguments, so the browser gets a private file that leads to the link."""
    doorway = private / "console.html"
    doorway.write_text(f'<!doctype html><meta http-equiv="refresh" content="0;url={link}">', encoding="utf-8")
    # For some browsers, `open` returns only when they exit.
    threading.Thread(target=webbrowser.open, args=(doorway.as_uri(),), daemon=True).start()
