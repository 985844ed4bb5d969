"""What every command works with: the connection, and output for people or for scripts.

Results go to stdout and everything else to stderr. Whatever is printed through here is harmless to a terminal.
"""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import click

from axlr.cli.ctl.escaping import escaped, escaped_json, one_line
from axlr.system.terminal import discard_typed, is_terminal

if TYPE_CHECKING:
    from axlr.client import Client, Connection


class Exit(IntEnum):
    OK = 0
    ERROR = 1
    USAGE = 2
    WAITING = 3
    INTERRUPTED = 4
    FAILED = 5
    UNCERTAIN = 6
    CANCELLED = 130


class Advance(Protocol):
    def __call__(self, done: int, total: int | None) -> None: ...


class Ctl:
    def __init__(self) -> None:
        self.json = False
        self.settings: dict[str, str] = {}
        """The arguments of `find_connection` that the command line gave."""

    @cached_property
    def connection(self) -> "Connection":
        from axlr.client import find_connection

        return find_connection(**self.settings)

    @cached_property
    def client(self) -> "Client":
        from axlr.client.plain import PlainClient

        return PlainClient(self.connection, on_retry=lambda cause: self.note(f"{cause}; trying again", fg="yellow"))

    @property
    def interactive(self) -> bool:
        return is_terminal(sys.stdin)

    def confirm(self, question: str) -> None:
        """Ends the command unless the answer is yes. With no terminal, nobody is asked."""
        if self.interactive:
            self.discard_typed_ahead()
            click.confirm(question, abort=True, err=True)

    def discard_typed_ahead(self) -> None:
        """Before a question: what was typed on a terminal until now does not answer it. Piped input is kept."""
        if self.interactive:
            discard_typed()

    def close(self) -> None:
        if "client" in vars(self):
            self.client.close()

    def say(self, text: str = "", **style: Any) -> None:
        click.secho(escaped(text), **style)

    def note(self, text: str, **style: Any) -> None:
        """One line on stderr."""
        click.secho(one_line(text), err=True, **style)

    def print_json(self, value: object, *, indent: int | None = 2) -> None:
        """`value` may hold replies, dataclasses and paths."""
        import msgspec

        click.echo(escaped_json(msgspec.to_builtins(value, enc_hook=os.fspath), indent))

    def result(self, value: object, text: str) -> None:
        """`value` for `--json`, and otherwise `text`."""
        if self.json:
            self.print_json(value)
        else:
            self.say(text)

    def table(self, value: object, columns: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> None:
        """`value` for `--json`, and otherwise a line for each row. On a terminal the last column is cut to fit."""
        if self.json:
            self.print_json(value)
            return
        lines = [[one_line("" if cell is None else str(cell)) for cell in row] for row in rows]
        if not lines:
            self.note(empty)
            return
        import shutil

        from rich.cells import cell_len, set_cell_size

        lines.insert(0, [column.upper() for column in columns])
        widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)][:-1]
        room = max(shutil.get_terminal_size().columns - sum(widths) - 2 * len(widths), 20)
        for number, (*cells, last) in enumerate(lines):
            if is_terminal(sys.stdout) and cell_len(last) > room:
                last = set_cell_size(last, room - 1) + "…"
            click.secho("  ".join([*map(set_cell_size, cells, widths), last]).rstrip(), bold=number == 0)

    @contextmanager
    def progress(self, description: str) -> Iterator[Advance]:
        """A bar on stderr, if that is a terminal. Without a total it only shows that time passes."""
        from rich import progress as bars
        from rich.console import Console

        columns = (
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TaskProgressColumn("{task.completed:.0f}/{task.total:.0f}"),
            bars.TimeElapsedColumn(),
        )
        with bars.Progress(
            *columns, console=Console(stderr=True), transient=True, disable=not is_terminal(sys.stderr)
        ) as bar:
            task = bar.add_task(one_line(description), total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total or None)


pass_ctl = click.make_pass_decorator(Ctl, ensure=True)
