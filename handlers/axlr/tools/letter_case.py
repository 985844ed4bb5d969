"""Whether a file system takes `.ENV` for `.env`. That can differ from folder to folder, so each one is asked."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def ignored_along(root: str, name: str) -> Iterator[bool | None]:
    """For each folder on the way to the resolved `name`, made or not. None where it cannot be told."""
    for folder in reversed(Path(name).parents or [Path()]):
        if ".." not in folder.parts:
            yield _is_ignored(Path(root, folder))


def _is_ignored(folder: Path) -> bool | None:
    """A folder that has no name to try, or is yet to be made, is like the one that holds it."""
    with suppress(OSError, ValueError), os.scandir(folder) as entries:
        for entry in entries:
            other = os.fsdecode(os.fsencode(entry.name).swapcase())  # ASCII letters only
            if other != entry.name:
                return os.path.lexists(folder / other) and other not in (each.name for each in folder.iterdir())
    return None if folder == folder.parent or os.path.ismount(folder) else _is_ignored(folder.parent)
