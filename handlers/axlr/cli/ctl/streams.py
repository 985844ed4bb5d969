"""Text that comes in pieces: the answer on stdout, and reasoning and commands' output on stderr.

A pipe gets each piece at once. A terminal gets whole rows behind a margin, and below them a draft of the rest.
"""

import re
import sys
from typing import TYPE_CHECKING, NamedTuple

import click

from axlr.cli.ctl import layout
from axlr.cli.ctl.escaping import prose
from axlr.system.terminal import is_terminal

if TYPE_CHECKING:
    from collections.abc import Callable

    from rich.live import Live

_INDENT = "  "
_ROWS_BESIDE_A_DRAFT = 6


class Source(NamedTuple):
    name: str
    on_stderr: bool = True
    margin: str = ""


ANSWER = Source("answer", on_stderr=False)
THOUGHT = Source("thought")


class Streams:
    def __init__(self) -> None:
        self.show_draft: Callable[[list[str]], None] = self._draw_draft
        self._source, self._last_text = ANSWER, "\n"
        self._unfinished = ""
        self._live: Live | None = None

    def write(self, text: str, source: Source) -> None:
        if source != self._source:
            self.end()
        shown, at_line_start = prose(text, self._last_text), self._last_text.endswith("\n")
        self._source, self._last_text = source, text or self._last_text
        if size := self._size():
            self._unfinished += shown
            if "\n" in shown:
                self._print_finished()
            room = max(size[1] - _ROWS_BESIDE_A_DRAFT, 1)
            self.show_draft(self._rows(self._unfinished[-room * size[0] :])[-room:] if self._unfinished else [])
        elif shown:
            shown = source.margin * at_line_start + re.sub(r"\n(?!\Z)", f"\n{source.margin}", shown)
            click.echo(shown, nl=False, err=source.on_stderr)

    def end(self) -> None:
        """What is printed next starts on a line of its own."""
        if self._size():
            unfinished, self._unfinished = self._unfinished, ""
            self.show_draft([])
            if unfinished.strip():
                self._print(unfinished)
        elif not self._last_text.endswith("\n"):
            click.echo(err=self._source.on_stderr)
        self._last_text = "\n"

    def _size(self) -> tuple[int, int] | None:
        return layout.terminal_size() if is_terminal(sys.stderr if self._source.on_stderr else sys.stdout) else None

    def _print_finished(self) -> None:
        if self._source == ANSWER:
            from axlr.cli.ctl.markdown import split_finished

            finished, self._unfinished = split_finished(self._unfinished)
            if not finished.strip():
                return
        else:
            finished, _, self._unfinished = self._unfinished.rpartition("\n")
        self.show_draft([])
        self._print(finished)

    def _print(self, text: str) -> None:
        if self._source != ANSWER:
            click.secho("\n".join(self._rows(text)), dim=True, err=True)
            return
        from axlr.cli.ctl.markdown import rendered

        size = self._size()
        rows = rendered(text, size[0] - len(_INDENT)) if size else None
        click.echo("\n".join([_INDENT + row for row in rows] if rows else self._rows(text)) + "\n")

    def _rows(self, text: str) -> list[str]:
        if margin := self._source.margin:
            return [row for line in text.split("\n") for row in layout.rows(line, margin)]
        return [row for line in text.split("\n") for row in layout.sentence(line, _INDENT, _INDENT)]

    def _draw_draft(self, rows: list[str]) -> None:
        if rows and is_terminal(sys.stderr):
            from rich.console import Console
            from rich.live import Live
            from rich.text import Text

            if self._live is None:
                self._live = Live(
                    console=Console(stderr=True),
                    auto_refresh=False,
                    transient=True,
                    redirect_stdout=False,
                    redirect_stderr=False,
                )
                self._live.start()
            self._live.update(Text("\n".join(rows)), refresh=True)
        elif self._live:
            self._live.stop()
            self._live = None
