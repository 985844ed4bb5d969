"""The files that decide what git runs. Git outside the sandbox obeys them, so tools must not change the operator's."""

import os
import re
import stat
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

from axlr.config.routes import route, within
from axlr.system.folders import NO_WAITING

OWN_COMMON_DIR = b"./\n"
"""As a `commondir`, this changes nothing. libgit2 takes only ./ and ../ for relative."""
MARK = "axlr.sandbox"
"""The sandbox's template sets it in each repository that a command makes."""

Settings = dict[str, bytes | None]
"""Paths, each with the content that means the same as its absence, or None for a folder."""

_MAX_DEPTH, _MAX_ENTRIES, _MAX_REPOSITORIES, _MAX_FILES = 3, 2000, 64, 16
_MAX_FILE_BYTES = 1024 * 1024
_SETTING_NAMES = {"config", "config.worktree", "commondir", "gitdir", "hooks"}
_GIT_FOLDER_NAMES = {"HEAD", "objects", "refs"}
_LINE = re.compile(r'\s*(?:\[\s*([\w.-]+)(?:\s+"(?:[^"\\]|\\.)*")?\s*\])?\s*(?:([\w-]+)\s*(?:=(.*))?)?')
_VALUE = re.compile(r'(?:"(?:[^"\\]|\\.)*"|\\.|[^"\\#;])*')


def is_git_setting(root: str, name: str) -> bool:
    """Whether writing `name`, a resolved path in the workspace at `root`, could change what git runs."""
    parts = name.lower().split("/")
    if parts[-1] == ".git" or (".git" in parts and _SETTING_NAMES.intersection(parts[parts.index(".git") :])):
        return True
    path = os.path.join(root, name)
    above = [folder for folder in route(os.path.dirname(path)) if within(folder, [root])]
    found = Repositories(anchor for folder in above for anchor in _anchors_in(folder))
    return within(path, (route(setting)[-1] for setting in found.settings)) is not None


def find_anchors(root: str) -> list[str]:
    """The `.git` entries and bare repositories near the top of a workspace, outer ones first."""
    found, folders, room = _anchors_in(root), deque([(root, 0)]), _MAX_ENTRIES
    while folders and room:
        folder, depth = folders.popleft()
        with suppress(OSError), os.scandir(folder) as listing:
            entries = list(islice(listing, room))
            room = max(0, room - len(entries) - 1)
            for entry in entries:
                if entry.name not in (".git", "node_modules") and entry.is_dir(follow_symlinks=False):
                    found += _anchors_in(entry.path)
                    if depth + 1 < _MAX_DEPTH:
                        folders.append((entry.path, depth + 1))
    return found


def linked_folders(root: str) -> tuple[str, str] | None:
    """The git folder and the common one of a linked worktree. Its `.git` is believed only if they name it back."""
    if not (own := _named_by(f"{root}/.git", "gitdir:")):
        return None
    common = os.path.dirname(os.path.dirname(own))
    named_back = _named_by(f"{own}/gitdir") == f"{root}/.git" and _named_by(f"{own}/commondir") == common
    return (own, common) if named_back and os.path.dirname(own) == f"{common}/worktrees" else None


def identity() -> dict[str, str]:
    """`user.name` and `user.email` of the server's user."""
    files = [f"{os.environ.get('XDG_CONFIG_HOME') or '~/.config'}/git/config", "~/.gitconfig"]
    if chosen := os.environ.get("GIT_CONFIG_GLOBAL"):
        files = [chosen]
    values = {"user.name": "axlr", "user.email": "axlr@localhost"}
    for file in files:
        values.update(_configuration(os.path.expanduser(file), [], conditional=False))
    return {key: os.environ.get(f"GIT_AUTHOR_{key.upper()}") or values[f"user.{key}"] for key in ("name", "email")}


class Repositories:
    """The operator's repositories among `anchors`, with their submodules and linked worktrees."""

    def __init__(self, anchors: Iterable[str], scratch: Sequence[str] = ()) -> None:
        """A worktree in `scratch` is a command's."""
        self._scratch = scratch
        self.anchors: list[str] = []
        self.settings: Settings = {}
        for anchor in anchors:
            self._visit(anchor)

    def _visit(self, anchor: str) -> None:
        if anchor in self.anchors or len(self.anchors) >= _MAX_REPOSITORIES or not os.path.lexists(anchor):
            return
        folder = anchor if os.path.isdir(anchor) else _named_by(anchor, "gitdir:")
        if not folder or not os.path.isdir(folder):
            return
        common = _named_by(f"{folder}/commondir") or folder
        files: list[str] = []
        values = list(_configuration(f"{common}/config", files))
        if MARK in dict(values):
            return
        self.anchors.append(anchor)
        if "extensions.worktreeconfig" in dict(values):
            values += _configuration(f"{folder}/config.worktree", files)
        self.settings |= dict.fromkeys(files, b"") | {f"{folder}/commondir": OWN_COMMON_DIR}
        if folder != anchor:
            self.settings[anchor] = b""
        self._add_hooks(f"{common}/hooks")
        tree = os.path.dirname(anchor) if os.path.basename(anchor) == ".git" else None
        for key, value in values:
            if key == "core.hookspath" and tree and os.path.normpath(value) not in (".", os.devnull):
                self._add_hooks(os.path.join(tree, os.path.expanduser(value)))
            elif key == "core.worktree":
                self._visit(os.path.realpath(os.path.join(folder, value)) + "/.git")
        self._visit_relatives(folder, common)

    def _visit_relatives(self, folder: str, common: str) -> None:
        for linked in _entries(f"{common}/worktrees"):
            if (
                (anchor := _named_by(f"{linked}/gitdir"))
                and os.path.isfile(anchor)
                and not within(anchor, self._scratch)
            ):
                self.settings[f"{linked}/gitdir"] = b""
                self._visit(anchor)
        modules = _entries(f"{folder}/modules")
        for module in islice(modules, _MAX_ENTRIES):  # A submodule's name may have slashes.
            if os.path.isfile(f"{module}/config"):
                self._visit(module)
            else:
                modules += _entries(module)

    def _add_hooks(self, folder: str) -> None:
        self.settings[folder] = None
        self.settings |= {hook: b"" for hook in _entries(folder) if os.path.islink(hook) and os.path.isfile(hook)}


def _anchors_in(folder: str) -> list[str]:
    if os.access(f"{folder}/.git", os.F_OK):
        return [f"{folder}/.git"]
    return [folder] if all(os.access(f"{folder}/{name}", os.F_OK) for name in _GIT_FOLDER_NAMES) else []


def _configuration(file: str, files: list[str], *, conditional: bool = True) -> Iterator[tuple[str, str]]:
    """Keys in lower case and without their subsection. It adds to `files` each one that it includes."""
    if len(files) >= _MAX_FILES or file in files:
        return
    files.append(file)
    section = ""
    for line in _text(file).replace("\\\n", "").split("\n"):
        header, name, raw = parts.groups() if (parts := _LINE.match(line)) else ("", "", "")
        section = header or section
        if name and (quoted := _VALUE.match(raw or "")):
            key, value = f"{section}.{name}".lower(), re.sub(r'\\(.)|"', r"\1", quoted[0].strip())
            if value and (key == "include.path" or (conditional and key == "includeif.path")):
                included = os.path.join(os.path.dirname(file), os.path.expanduser(value))
                yield from _configuration(included, files, conditional=conditional)
            yield key, value


def _named_by(file: str, prefix: str = "") -> str | None:
    """The real path that a one-line file names."""
    text = _text(file)
    if not text.startswith(prefix) or not (path := text.removeprefix(prefix).strip()):
        return None
    return os.path.realpath(os.path.join(os.path.dirname(file), path))


def _text(file: str) -> str:
    """A command may have put anything there, a FIFO included."""
    with suppress(OSError):
        if stat.S_ISREG(os.stat(file).st_mode):
            with open(file, "rb", opener=lambda path, flags: os.open(path, flags | NO_WAITING)) as stream:
                data = stream.read(_MAX_FILE_BYTES).removeprefix(b"\xef\xbb\xbf")
            return os.fsdecode(data.replace(b"\r\n", b"\n").replace(b"\0", b""))
    return ""


def _entries(folder: str) -> list[str]:
    with suppress(OSError), os.scandir(folder) as listing:
        return [entry.path for entry in islice(listing, _MAX_ENTRIES)]
    return []
