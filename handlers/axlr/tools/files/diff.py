"""The unified diff that an approver sees."""

import io
import json
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from axlr.tools.files.text import shared_length

MAX_DIFF_CHARACTERS = 256 * 1024

_CONTEXT_LINES = 3
# Matching takes quadratic time. Past this many pairs of lines, the changed stretch is shown as replaced whole.
_MAX_LINE_PAIRS = 4_000_000

_Change = tuple[str, int, int, int, int]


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


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    skipped = max(shared_length(old, new) - _CONTEXT_LINES, 0)
    old, new = old[skipped:], new[skipped:]
    head = shared_length(old, new)
    surplus = max(shared_length(reversed(old[head:]), reversed(new[head:])) - _CONTEXT_LINES, 0)
    old, new = old[: len(old) - surplus], new[: len(new) - surplus]
    for changes in _groups(old, new):
        first, last = changes[0], changes[-1]
        yield f"@@ -{_span(skipped, first[1], last[2])} +{_span(skipped, first[3], last[4])} @@\n"
        for kind, old_start, old_end, new_start, new_end in changes:
            yield from _marked(" " if kind == "equal" else "-", old[old_start:old_end])
            if kind != "equal":
                yield from _marked("+", new[new_start:new_end])


def _groups(old: list[str], new: list[str]) -> Sequence[Sequence[_Change]]:
    if len(old) * len(new) > _MAX_LINE_PAIRS:
        return [[("replace", 0, len(old), 0, len(new))]]
    return list(SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT_LINES))


def _span(skipped: int, start: int, end: int) -> str:
    first = skipped + start + (end > start)
    return str(first) if end - start == 1 else f"{first},{end - start}"


def _marked(mark: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        yield mark + line if line.endswith("\n") else f"{mark}{line}\n\\ No newline at end of file\n"
