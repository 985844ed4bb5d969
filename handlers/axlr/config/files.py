"""Reading and writing the files that an operator keeps."""

import codecs
import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from axlr.system import private


def read_text(path: Path, limit: int) -> str:
    """Raises ValueError with a cause that quotes nothing from the file."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise ValueError("is not a regular file")
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}") from None
    if len(data) > limit:
        raise ValueError(f"is larger than {limit // 1024} KiB")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ValueError("is not UTF-8 but UTF-16, as Windows PowerShell's > writes; save it as UTF-8")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"is not UTF-8 (at byte {error.start}); save it as UTF-8") from None
    if "\0" in text:
        raise ValueError("is not UTF-8 text (it holds a NUL byte); save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def write_atomically(path: Path, text: str) -> None:
    """A reader sees the old file or the new one. A new file is owner-only; an old one keeps its owner and mode."""
    path = path.resolve()
    with staged(path, overwrite=True, like=path if path.exists() else None) as file:
        file.write(text.encode())


@contextmanager
def staged(path: Path, *, overwrite: bool, like: Path | None = None) -> Iterator[BinaryIO]:
    """A file that gets the name `path`, durably, only if the block ends well. It is owner-only, or like another."""
    temporary = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    descriptor = private.create(temporary, like)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        if not overwrite and path.exists():
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(path))
        private.rename(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
    private.sync_folder(path.parent)
