"""One tree, in which a name may hold anything but a slash and NUL."""

import errno
import os
from contextlib import suppress
from pathlib import PurePosixPath

is_link = os.path.islink
is_absolute = os.path.isabs
"""It means the same from every working directory."""


def is_folder(entry: os.DirEntry[str]) -> bool:
    """And no link to one."""
    return entry.is_dir(follow_symlinks=False)


def with_slashes(text: str) -> str:
    """With a slash for whatever else separates names."""
    return text


def long_name(path: str) -> str:
    """With no alias that the file system has made up. Links are not followed."""
    return path


def split(path: str) -> tuple[str, list[str]]:
    """Where it starts, which is empty if it is relative, and its names."""
    return "/" * path.startswith("/"), path.split("/")


def child(folder: str, name: str) -> str:
    """The real name of an entry of a real folder. If that is a link, it is not followed."""
    return os.path.normpath(os.path.join(folder, name))


def relative(root: str, path: str) -> str:
    """With slashes, and by its spelling alone. It starts with ".." if it lies outside."""
    return os.path.relpath(os.path.join(root, path), root)


def follow(root: str, path: str) -> str:
    """The same for where it leads, by the one name that has no link in it."""
    real = os.path.realpath(PurePosixPath(root, path))
    # Before Python 3.13, realpath gives up at a link that loops, and leaves the rest unresolved.
    with suppress(FileNotFoundError, NotADirectoryError):
        if os.path.realpath(real, strict=True) != real:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
    return os.path.relpath(real, root)
