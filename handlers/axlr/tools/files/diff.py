"""The unified diff that an approver sees."""

import io
import json
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

from axlr.tools.files.text import shared_length

MAX_DIFF_CHARACTERS = 256 * 1024

# Past this many pairs of lines, the changed stretch is shown as replaced whole.
_MAX_LINE_PAIRS = 4_000_000


def shown_name(name: str) -> str:
    """A file name on one line: quoted, if it has a control character or bytes that are not UTF-8."""
    return name if name.isprintable() else json.dumps(name)


def unified_diff(name: str, before: str | None, after: str) -> str:
    """`before` is None for a new file."""
    header = f"--- {'/dev/null' if before is None else shown_name('a/' + name)}\n+++ {shown_name('b/' + name)}\n"
    old, new = (io.StringIO(text, newline="\n").readlines() for text in (before or "", after))
    diff = header + "".join(_hunks(old, new))
    if len(diff) > MAX_DIFF_CHARACTERS:
        return f"{diff[:MAX_DIFF_CHARACTERS]}\n\\ {len(diff) - MAX_DIFF_CHARACTERS} more characters are not shown\n"
    return diff


class _Matcher(SequenceMatcher[str]):
    """Matches only the stretch between what both sides start and end with, since matching takes quadratic time."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        self._head = head = shared_length(old, new)
        self._tail = tail = shared_length(reversed(old[head:]), reversed(new[head:]))
        old, new = old[head : len(old) - tail], new[head : len(new) - tail]
        self._ends = head + len(old), head + len(new)
        too_long = len(old) * len(new) > _MAX_LINE_PAIRS
        super().__init__(None, old, [""] * len(new) if too_long else new)  # No line is empty, so none will match.

    def get_opcodes(self) -> list[Any]:
        head, tail, (old_end, new_end) = self._head, self._tail, self._ends
        middle = [(kind, *(head + index for index in indexes)) for kind, *indexes in super().get_opcodes()]
        return [("equal", 0, head, 0, head), *middle, ("equal", old_end, old_end + tail, new_end, new_end + tail)]


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    for changes in _Matcher(old, new).get_grouped_opcodes() if old != new else ():
        first, last = changes[0], changes[-1]
        yield f"@@ -{_span(first[1], last[2])} +{_span(first[3], last[4])} @@\n"
        for kind, old_start, old_end, new_start, new_end in changes:
            yield from _marked(" " if kind == "equal" else "-", old[old_start:old_end])
            if kind != "equal":
                yield from _marked("+", new[new_start:new_end])


def _span(start: int, end: int) -> str:
    first = start + (end > start)
    return str(first) if end - start == 1 else f"{first},{end - start}"


def _marked(mark: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        yield mark + line if line.endswith("\n") else f"{mark}{line}\n\\ No newline at end of file\n"
