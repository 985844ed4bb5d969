"""Which files of the workspace are indexed, and their text. Everything here blocks."""

import hashlib
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from axlr.core.globs import MAX_IGNORE_BYTES, IgnoreFile, is_ignored
from axlr.recall.passages import text_of
from axlr.recall.types import MAX_FILE_BYTES, Readable
from axlr.system import paths
from axlr.system.private import changed_ns
from axlr_contract.config import WorkspaceSearchConfig

MAX_PATH_BYTES = 1024
_CLOCK_TICK_NS = 2 * 10**9
"""The coarsest file times in use. A file that changed within it may change again and keep its time."""


class Listed(NamedTuple):
    path: str
    stamp: str
    """While it stays the same, so does the content. Empty when it cannot promise that."""


class Content(NamedTuple):
    text: str
    digest: str


def chooser(config: WorkspaceSearchConfig) -> Callable[[str], bool]:
    """Whether `include` and `exclude` take a path."""
    include, exclude = (IgnoreFile(b"", "\n".join(lines).encode()) for lines in (config.include, config.exclude))
    return lambda path: (not config.include or include.covers(path.encode())) and not exclude.covers(path.encode())


class Files:
    def __init__(self, root: str, config: WorkspaceSearchConfig, readable: Readable) -> None:
        self._root, self._readable = Path(root), readable
        self._chosen = chooser(config)

    def admits(self, path: str) -> bool:
        return self._chosen(path) and self._readable.admits(path)

    def walk(self) -> Iterator[Listed]:
        """Raises OSError if the workspace itself cannot be listed: that is not the same as its being empty."""
        folders: list[tuple[str, list[IgnoreFile]]] = [("", self._ignores("", ".git/info/exclude"))]
        while folders:
            folder, ignores = folders.pop()
            ignores = [*self._ignores(folder, ".gitignore"), *ignores]
            try:
                with os.scandir(self._root / folder) as listing:
                    entries = sorted(listing, key=lambda entry: entry.name)
            except OSError:
                if not folder:
                    raise
                continue
            for entry in entries:
                path = folder + entry.name
                if entry.name.startswith(".") or not _storable(path):
                    continue
                with suppress(OSError):
                    is_folder = paths.is_folder(entry)
                    if is_ignored(ignores, folder.encode(), entry.name.encode() + (b"/" if is_folder else b"")):
                        continue
                    if is_folder:
                        folders.append((f"{path}/", ignores))
                    elif entry.is_file(follow_symlinks=False) and self.admits(path):
                        yield Listed(path, _stamp(entry.stat(follow_symlinks=False)))

    def content(self, path: str) -> Content | None:
        """None for a file that is too large, is not UTF-8 text or cannot be read."""
        data = self._readable.read(path, MAX_FILE_BYTES + 1)
        if data is None or (text := text_of(data)) is None:
            return None
        return Content(text, hashlib.sha256(data).hexdigest())

    def _ignores(self, folder: str, name: str) -> list[IgnoreFile]:
        data = self._readable.read(folder + name, MAX_IGNORE_BYTES)
        return [IgnoreFile(folder.encode(), data)] if data else []


def _storable(path: str) -> bool:
    """A name that is not UTF-8 reaches Python with surrogates in it."""
    try:
        return len(path.encode()) <= MAX_PATH_BYTES
    except UnicodeEncodeError:
        return False


def _stamp(status: os.stat_result) -> str:
    settled = time.time_ns() - changed_ns(status) > _CLOCK_TICK_NS
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{changed_ns(status)}" if settled else ""
