"""One search, in a process of its own: a thread could be neither killed nor kept from taking the interpreter lock.

The request comes on stdin. Each line of stdout is a JSON list of hits, or an object with an `error`. The server stops
it when it has enough. It imports next to nothing outside this folder, so that it starts in milliseconds.
"""

import json
import os
import sys
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import re2

from axlr.core.globs import Glob
from axlr.system import limits
from axlr.system.folders import open_folder
from axlr.tools.search.lines import Hit, Searcher
from axlr.tools.search.walk import Listing, walk

BATCH_FILES = 256
MAX_HELPERS = 8

_BATCHES_ALONE = 8
"""A small tree is done before helpers would have started."""
_INHERITING: str = "fork"
"""Helpers need the open root and the compiled pattern."""

_searcher: Searcher


def main() -> None:
    request = json.load(sys.stdin.buffer)
    limits.end_after(request["seconds"])  # The server may be gone by then.
    try:
        for hits in _hits(request):
            if hits:
                print(json.dumps(hits), flush=True)
    except re2.error as error:
        print(json.dumps({"error": os.fsdecode(error.args[0])}))
    sys.stdout.flush()
    os._exit(0)


def _hits(request: dict[str, Any]) -> Iterator[list[Hit]]:
    global _searcher
    root = open_folder(None, request["root"])
    if "query" in request:
        from axlr.tools.search.ranking import best_passages

        yield best_passages(root, request["paths"], request["query"], request["limit"])
        return
    folder, file = request["folder"].encode(), request["file"].encode()
    try:
        glob = Glob(request["glob"].encode(), folder) if request["glob"] else None
    except re2.error:
        raise re2.error("glob has braces or brackets that do not pair, or a range that is not one") from None
    batches = _batches(iter([(folder, [file])]) if file else walk(root, folder, glob))
    if request["pattern"] is None:
        for batch in batches:
            yield [((folder + name).decode(), []) for folder, names in batch for name in names]
        return
    try:
        _searcher = Searcher(root, request["pattern"], request["most_lines"])
    except re2.error as error:
        raise re2.error(f"pattern is not an RE2 expression: {os.fsdecode(error.args[0])}") from None
    yield from map(_search, islice(batches, _BATCHES_ALONE if hasattr(os, "fork") else None))
    if first := next(batches, None):
        import multiprocessing

        with multiprocessing.get_context(_INHERITING).Pool(min(os.cpu_count() or 1, MAX_HELPERS)) as helpers:
            yield from helpers.imap(_search, chain([first], batches))


def _search(batch: list[Listing]) -> list[Hit]:
    return _searcher.search(batch)


def _batches(listings: Iterator[Listing]) -> Iterator[list[Listing]]:
    batch: list[Listing] = []
    room = BATCH_FILES
    for folder, names in listings:
        start = 0
        while part := names[start : start + room]:
            batch.append((folder, part))
            start, room = start + len(part), room - len(part)
            if not room:
                yield batch
                batch, room = [], BATCH_FILES
    if batch:
        yield batch
