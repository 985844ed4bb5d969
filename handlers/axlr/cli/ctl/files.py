"""The files of a session's own workspace. SESSION is an id, its last characters, or `last`."""

import base64
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO

import click

from axlr.cli.ctl import lookup
from axlr.cli.ctl.context import Ctl, pass_ctl
from axlr.cli.ctl.escaping import escaped
from axlr.system.terminal import is_terminal

if TYPE_CHECKING:
    from axlr_contract.models import SessionFile

PART_BYTES = 2 * 2**20


@click.group()
def files() -> None:
    """List, fetch and upload the files of a session's own workspace."""


@files.command("list")
@click.argument("session")
@click.argument("path", default=".")
@pass_ctl
def list_(ctl: Ctl, session: str, path: str) -> None:
    """List a folder."""
    entries = []
    for page in _pages(ctl, session, path):
        if page.entries is None:
            raise click.ClickException(f"{path} is a file; fetch it with `axlrctl files get`")
        entries += page.entries
    rows = ((entry.type, entry.size, entry.name) for entry in entries)
    ctl.table(entries, ("type", "size", "name"), rows, "The folder is empty.")


@files.command()
@click.argument("session")
@click.argument("path")
@click.argument("target", type=click.File("wb", lazy=True), default="-")
@pass_ctl
def get(ctl: Ctl, session: str, path: str, target: BinaryIO) -> None:
    """Save a file as TARGET, or print it.

    \b
    Example:
      axlrctl files get last out/report.pdf report.pdf
    """
    for page in _pages(ctl, session, path):
        if page.data is None:
            raise click.ClickException(f"{path} is a folder; see it with `axlrctl files list`")
        _write(target, base64.b64decode(page.data))


@files.command()
@click.argument("session")
@click.argument("source", type=click.File("rb"))
@click.argument("path")
@pass_ctl
def put(ctl: Ctl, session: str, source: BinaryIO, path: str) -> None:
    """Upload SOURCE, or - for the input, as PATH.

    \b
    Example:
      axlrctl files put last orders.csv data/orders.csv
    """
    session_id, offset, part = lookup.session_id(ctl.client, session), 0, source.read(PART_BYTES)
    while True:
        stored = ctl.client.put_session_file(session_id, path=path, data=base64.b64encode(part).decode(), offset=offset)
        if not (part := source.read(PART_BYTES)):
            break
        offset = stored.size
    ctl.result(stored, f"{stored.path}: {stored.size} bytes")


@click.command()
@click.argument("session")
@click.argument("path", default=".")
@pass_ctl
def changes(ctl: Ctl, session: str, path: str) -> None:
    """Print what has changed in a session's own workspace, or below PATH in it, as a patch.

    \b
    Example:
      axlrctl changes last | git apply
    """
    found = ctl.client.get_session_changes(lookup.session_id(ctl.client, session), path=path)
    if ctl.json:
        ctl.print_json(found)
    else:
        _write(sys.stdout.buffer, found.diff.encode())


def _pages(ctl: Ctl, session: str, path: str) -> Iterator["SessionFile"]:
    session_id = lookup.session_id(ctl.client, session)
    offset: int | None = 0
    while offset is not None:
        yield (page := ctl.client.get_session_file(session_id, path=path, offset=offset))
        offset = page.next_offset


def _write(target: BinaryIO, data: bytes) -> None:
    """Only a terminal gets anything but the very bytes."""
    target.write(escaped(data.decode(errors="replace")).encode() if is_terminal(target) else data)
