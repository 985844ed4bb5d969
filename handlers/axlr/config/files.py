"""Reading and writing the small text files that an operator keeps."""

import os
import stat
import tempfile
from pathlib import Path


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
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            if path.exists():
                old = path.stat()
                os.fchown(descriptor, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
                os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
            file.write(text)
            file.flush()
            os.fsync(descriptor)
        Path(temporary).replace(path)
    finally:
        Path(temporary).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
