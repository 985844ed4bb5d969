"""The files under a folder, in order of name, but for those that git ignores. It blocks, and follows no link."""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress

from axlr.core.globs import MAX_IGNORE_BYTES, Glob, IgnoreFile, is_ignored
from axlr.system import folders as system

MAX_DEPTH = 100

Listing = tuple[bytes, list[bytes]]
"""A folder, which is empty or ends with a slash, and names of files in it."""


def open_folder(root: int, folder: bytes) -> int:
    descriptor = os.dup(root)
    for name in folder.split(b"/")[:-1]:
        try:
            inner = system.open_folder(descriptor, name)
        finally:
            os.close(descriptor)
        descriptor = inner
    return descriptor


def walk(root: int, start: bytes, glob: Glob | None) -> Iterator[Listing]:
    """`start` itself is taken even if it is ignored, since it was asked for by name."""
    ignores = ignore_file(root, b".git/info/", b"exclude", b"")
    for end in (index for index in range(len(start)) if index == 0 or start[index - 1 : index] == b"/"):
        ignores = ignore_file(root, start[:end], b".gitignore", start[:end]) + ignores
    yield from _walk(open_folder(root, start), start, ignores, glob)


def _walk(descriptor: int, folder: bytes, ignores: Sequence[IgnoreFile], glob: Glob | None) -> Iterator[Listing]:
    try:
        files, folders = _entries(descriptor)
        if b".gitignore" in files:
            ignores = [*ignore_file(descriptor, b"", b".gitignore", folder), *ignores]
        if glob:
            files = [name for name in files if glob.takes(folder + name)]
        if ignores:
            files = [name for name in files if not is_ignored(ignores, folder, name)]
        if files:
            yield folder, files
        for name in folders if folder.count(b"/") < MAX_DEPTH else ():
            if not is_ignored(ignores, folder, name + b"/"):
                with suppress(OSError):
                    yield from _walk(system.open_folder(descriptor, name), folder + name + b"/", ignores, glob)
    finally:
        os.close(descriptor)


def _entries(descriptor: int) -> tuple[list[bytes], list[bytes]]:
    """Regular files and folders. A name that is not UTF-8 is left out: no call could name it, and no rule judge it."""
    files, folders = [], []
    with system.scan(descriptor) as entries:
        for entry in entries:
            try:
                name = entry.name.encode()
            except UnicodeEncodeError:
                continue
            if name == b".git":
                continue
            if entry.is_file(follow_symlinks=False):
                files.append(name)
            elif entry.is_dir(follow_symlinks=False):
                folders.append(name)
    return sorted(files), sorted(folders)


def read_file(root: int, folder: bytes, name: bytes, limit: int) -> bytes | None:
    """The start of a regular file, or None."""
    with suppress(OSError):
        parent = open_folder(root, folder)
        try:
            if stat.S_ISREG(system.status(parent, name).st_mode):
                with os.fdopen(system.open_file(parent, name), "rb") as file:
                    return file.read(limit)
        finally:
            os.close(parent)
    return None


def ignore_file(root: int, folder: bytes, name: bytes, applies_to: bytes) -> list[IgnoreFile]:
    text = read_file(root, folder, name, MAX_IGNORE_BYTES)
    return [IgnoreFile(applies_to, text)] if text else []
