"""`attachment`."""

from base64 import b64decode
from typing import BinaryIO

import click

from axlr.cli.ctl import lookup
from axlr.cli.ctl.context import Ctl, pass_ctl
from axlr.system.terminal import is_terminal


@click.command()
@click.argument("session")
@click.argument("name")
@click.argument("file", type=click.File("wb", lazy=True))
@pass_ctl
def attachment(ctl: Ctl, session: str, name: str, file: BinaryIO) -> None:
    """Save a session's attachment as FILE, or with - write it to a pipe.

    NAME is its name, which means the latest of that name, or the start of the hash that `show` gives.

    \b
    Examples:
      axlrctl attachment last chart.png copy.png
    """
    session_id = lookup.session_id(ctl.client, session)
    known = [each for message in ctl.client.iter_messages(session_id) for each in message.attachments or ()]
    found = [each for each in known if each.name == name] or [each for each in known if each.sha256.startswith(name)]
    if not found:
        raise click.ClickException(f"the session has no attachment {name!r}; `axlrctl show {session}` lists them")
    if is_terminal(file):
        raise click.ClickException("a file's bytes could control the terminal; name a FILE, or use a pipe")
    file.write(b64decode(ctl.client.get_attachment(session_id, found[-1].sha256).data))
