"""Other people's text behind a margin. A terminal never gets to wrap it, since the rest would start without one."""

import os
import sys
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import click

from axlr.cli.ctl.escaping import escaped_json, exact
from axlr.system.terminal import is_terminal

MARGIN = "  │ "
WRAPPED = "  ┆ "
"""Before the rest of a line that was too long."""

_NARROWEST = 8
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def terminal_size() -> os.terminal_size | None:
    sizes = (os.get_terminal_size(stream.fileno()) for stream in (sys.stdout, sys.stderr) if is_terminal(stream))
    return next((size for size in sizes if size.columns), None)


def rows(line: str, first: str = "", rest: str = WRAPPED, **style: Any) -> list[str]:
    """`line` is escaped already. Without a terminal it stays one row."""
    parts = [line]
    if size := terminal_size():
        from rich.cells import chop_cells

        parts = chop_cells(line.expandtabs(4), _room(size, first, rest)) or [""]
    return [
        (rest if index else first) + (click.style(part, **style) if style else part) for index, part in enumerate(parts)
    ]


def sentence(line: str, first: str = "", rest: str = WRAPPED, **style: Any) -> list[str]:
    """As `rows`, but broken between words, for text whose spaces do not matter."""
    size = terminal_size()
    parts = textwrap.wrap(line, _room(size, first, rest), break_on_hyphens=False) if size else []
    return [
        row for index, part in enumerate(parts or [line]) for row in rows(part, rest if index else first, rest, **style)
    ]


def diff(text: str) -> Iterator[str]:
    for line in text.removesuffix("\n").split("\n"):
        yield from rows(exact(line), MARGIN, fg=_DIFF_COLOURS.get(line[:1]))


def numbered(text: str, indent: str = "  ") -> Iterator[str]:
    lines = text.removesuffix("\n").split("\n")
    digits = len(str(len(lines)))
    for number, line in enumerate(lines, 1):
        yield from rows(exact(line), f"{indent}{number:{digits}} │ ", f"{indent}{'':{digits}} ┆ ")


def fields(values: Mapping[str, Any], within: str = "") -> Iterator[str]:
    """Values are JSON, in which `1` and `"1"` differ. Text of several lines is unfolded, however deep it lies."""
    for name, value in values.items():
        label = name if name.isascii() and name.isidentifier() else escaped_json(name)
        yield from _field(within + label, value)


def _room(size: os.terminal_size, *margins: str) -> int:
    return max(size.columns - max(map(len, margins)), _NARROWEST)


def _field(label: str, value: Any) -> Iterator[str]:
    if not _has_lines(value):
        yield from rows(f"{label}: {escaped_json(value)}", "  ")
    elif isinstance(value, str):
        yield from rows(f"{label}:", "  ")
        yield from numbered(value)
    elif isinstance(value, dict):
        yield from fields(value, f"{label}.")
    else:
        for index, item in enumerate(value):
            yield from _field(f"{label}[{index}]", item)


def _has_lines(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_lines, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and "\n" in value
