"""The lines of files that match a pattern. It blocks, and follows no link."""

import codecs
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

import re2

from axlr.system.folders import open_file
from axlr.tools.search.walk import Listing, open_folder

MAX_SHOWN_BYTES = 300
"""Of one line."""
MAX_LINE_BYTES = 8 * 1024 * 1024
"""A longer line is searched in pieces."""

_SMALL_BYTES = 64 * 1024
_BLOCK_BYTES = 1024 * 1024
_UTF16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)

Hit = tuple[str, list[tuple[int, str]]]
"""A file's path, with the number and the text of its lines."""


class Searcher:
    def __init__(self, root: int, pattern: str, most_lines: int) -> None:
        """Raises `re2.error`."""
        options = re2.Options()
        options.log_errors, options.never_nl, options.never_capture = False, True, True
        re2.compile(pattern, options)  # type: ignore[no-untyped-call]  # So that an error quotes it as it was given.
        # Many lines are searched as one text, so the start and the end of the text must be those of a line.
        by_line = re.sub(r"\\.", lambda escape: {r"\A": "^", r"\z": "$"}.get(escape[0], escape[0]), pattern)
        self._search = re2.compile(f"(?m){by_line}".encode(), options).search  # type: ignore[no-untyped-call]
        self._root, self._most_lines = root, most_lines

    def search(self, listings: Sequence[Listing]) -> list[Hit]:
        """A call of RE2 costs as much as reading a small file, so the small files of a batch are tried together."""
        small: list[tuple[bytes, bytes]] = []
        found: dict[bytes, list[tuple[int, str]]] = {}
        for folder, names in listings:
            with suppress(OSError):
                descriptor = open_folder(self._root, folder)
                for name in names:
                    try:
                        file = open_file(descriptor, name)
                    except OSError:
                        continue
                    try:
                        data = os.read(file, _SMALL_BYTES)
                        if len(data) == _SMALL_BYTES:
                            found[folder + name] = self._lines(_blocks(file, data))
                        elif 0 not in data or data.startswith(_UTF16):
                            small.append((folder + name, _as_text(data)))
                    except OSError:
                        continue
                    finally:
                        os.close(file)
                os.close(descriptor)
        found |= self._among(small)
        paths = (folder + name for folder, names in listings for name in names) if found else ()
        return [(path.decode(), lines) for path in paths if (lines := found.get(path))]

    def _among(self, files: Sequence[tuple[bytes, bytes]]) -> Iterator[tuple[bytes, list[tuple[int, str]]]]:
        joined = b"\n".join([data for _, data in files])
        match, end = self._search(joined), -1
        for path, data in files:
            if match is None:
                return
            end += len(data) + 1
            if match.start() <= end:
                yield path, self._lines(iter([data]))
                match = self._search(joined, end + 1)

    def _lines(self, blocks: Iterator[bytes]) -> list[tuple[int, str]]:
        return list(islice(self._matching(blocks), self._most_lines))

    def _matching(self, blocks: Iterator[bytes]) -> Iterator[tuple[int, str]]:
        number = 1
        for block in blocks:
            position = 0
            while position < len(block) and (match := self._search(block, position)):
                start = max(block.rfind(b"\n", position, match.start()) + 1, position)
                if start == len(block):  # What follows the last line break is no line.
                    break
                if (end := block.find(b"\n", match.start())) < 0:
                    end = len(block)
                number += block.count(b"\n", position, start)
                yield number, _shown(block, start, end, match.start())
                position, number = end + 1, number + (end < len(block))
            number += block.count(b"\n", position)


def _as_text(data: bytes) -> bytes:
    """UTF-8 with no mark and plain line ends, however the file was saved."""
    if data and data[0] >= 0xEF:
        data = data.decode("utf-16", "replace").encode() if data.startswith(_UTF16) else data
        data = data.removeprefix(codecs.BOM_UTF8)
    return data.replace(b"\r\n", b"\n") if ord("\r") in data else data


def _blocks(descriptor: int, head: bytes) -> Iterator[bytes]:
    """Whole lines of a large file, up to the first block that shows it to be binary."""
    if 0 in head and not head.startswith(_UTF16):
        return
    os.lseek(descriptor, 0, os.SEEK_SET)
    if head.startswith(_UTF16):
        with open(descriptor, encoding="utf-16", errors="replace", newline="\n", closefd=False) as text:
            while characters := text.read(_BLOCK_BYTES):
                yield _as_text((characters + text.readline(MAX_LINE_BYTES)).encode())
        return
    with open(descriptor, "rb", closefd=False) as file:
        while (block := file.read(_BLOCK_BYTES)) and 0 not in block:
            yield _as_text(block + file.readline(MAX_LINE_BYTES))


def _shown(block: bytes, start: int, end: int, match: int) -> str:
    if end - start <= MAX_SHOWN_BYTES:
        return block[start:end].decode(errors="replace")
    first = max(start, min(match - MAX_SHOWN_BYTES // 3, end - MAX_SHOWN_BYTES))
    last = first + MAX_SHOWN_BYTES
    return "…" * (first > start) + block[first:last].decode(errors="ignore") + "…" * (last < end)
