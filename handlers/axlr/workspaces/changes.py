"""What has changed in a folder since it was copied. It blocks, and runs no git: the folder could configure that."""

import os
import re
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from axlr.core.globs import IgnoreFile, is_ignored
from axlr.tools.files import disk
from axlr.tools.files.diff import shown_name
from axlr.tools.search.walk import ignore_file
from axlr.tools.workspace import ToolError
from axlr.workspaces import trees
from axlr.workspaces.patches import Version, git_mode, patch
from axlr.workspaces.trees import Node

MAX_DIFF_BYTES = 3 * 2**20
MAX_FILE_BYTES = 16 * 2**20

_CHUNK_BYTES = 2**20
# git refuses a whole patch for one path that some file system would take for `.git`.
_GITS_OWN = re.compile(r"(?:^|\\)(?:\.git|git~1)[. ]*(?:$|[\\:])", re.IGNORECASE)


def changes(beginning: Path | None, folder: Path, below: str, may_show: Callable[[str], bool]) -> str:
    """`below` is a resolved name, or "." for everything. Raises ToolError past a limit."""
    patches, size, largest = [], 0, (0, "")
    for path, old, new in _Comparison(beginning, folder, below, may_show).changed():
        patches.append(text := patch(path, old, new))
        size, largest = size + len(text.encode()), max(largest, (len(text), path))
        if size > MAX_DIFF_BYTES:
            limit, most = MAX_DIFF_BYTES >> 20, shown_name(largest[1])
            raise ToolError("too_large", f"the diff is over {limit} MiB, with {most} as its largest part so far")
    return "".join(patches)


class _Comparison:
    def __init__(self, beginning: Path | None, folder: Path, below: str, may_show: Callable[[str], bool]) -> None:
        self._beginning, self._folder, self._may_show = beginning or Path(), folder, may_show
        self._below = "" if below == "." else f"{below}/"
        self._old = {node.path: node.status for node in trees.walk(beginning, self._counts)} if beginning else {}
        self._ignores: dict[str, list[IgnoreFile] | None] = {}
        """By folder, what applies in it. None if it is ignored as a whole."""

    def changed(self) -> Iterator[tuple[str, Version | None, Version | None]]:
        with trees.opened(self._folder) as top:
            excludes = ignore_file(top, b".git/info/", b"exclude", b"")
            self._ignores[""] = ignore_file(top, b"", b".gitignore", b"") + excludes
        left = {path: status for path, status in self._old.items() if not stat.S_ISDIR(status.st_mode)}
        for node in trees.walk(self._folder, self._takes):
            with trees.naming(node.path):
                if not node.is_folder:
                    old = left.get(node.path)
                    if not (old and self._is_same(node, old)):
                        new = _version(node.path, node.status, node.folder, node.name)
                        yield node.path, self._old_version(node.path, old) if old else None, new
                    left.pop(node.path, None)
        for path, status in left.items():
            yield path, self._old_version(path, status), None

    def _counts(self, node: Node) -> bool:
        path = f"{node.path}/"
        if _GITS_OWN.search(node.name) or (node.is_link and node.name.lower() == ".gitmodules"):
            return False
        if node.is_folder:
            return path.startswith(self._below) or self._below.startswith(path)
        return path.startswith(self._below) and self._may_show(node.path)

    def _takes(self, node: Node) -> bool:
        """As with git, an ignore hides only what is new."""
        if not self._counts(node):
            return False
        above = node.path.removesuffix(node.name)
        name, ignores = os.fsencode(node.name) + b"/" * node.is_folder, self._ignores[above]
        if ignores and is_ignored(ignores, os.fsencode(above), name):
            ignores = None
        if node.is_folder:
            if ignores is not None:
                ignores = ignore_file(node.folder, name, b".gitignore", os.fsencode(f"{node.path}/")) + ignores
            self._ignores[f"{node.path}/"] = ignores
        return ignores is not None or node.path in self._old

    def _is_same(self, node: Node, old: os.stat_result) -> bool:
        """A command can set a file's times, so only its bytes tell."""
        if node.is_link or (git_mode(old.st_mode), old.st_size) != (git_mode(node.status.st_mode), node.status.st_size):
            return False
        with disk.open_file(node.folder, node.name) as file, (self._beginning / node.path).open("rb") as before:
            while chunk := before.read(_CHUNK_BYTES):
                if chunk != file.read(_CHUNK_BYTES):
                    return False
        return True

    def _old_version(self, path: str, status: os.stat_result) -> Version:
        place = self._beginning / path
        with trees.opened(place.parent) as folder:
            return _version(path, status, folder, place.name)


def _version(path: str, status: os.stat_result, folder: int, name: str) -> Version:
    if stat.S_ISLNK(status.st_mode):
        return Version(git_mode(status.st_mode), os.fsencode(os.readlink(name, dir_fd=folder)))
    with disk.open_file(folder, name) as file:
        if len(data := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
            raise ToolError("too_large", f"{shown_name(path)} has changed, and is over {MAX_FILE_BYTES >> 20} MiB")
    return Version(git_mode(status.st_mode), data)
