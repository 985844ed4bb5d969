"""An owner's own reading and writing in their folder. It blocks, follows no link out, and keeps to the read rejects."""

import base64
import os
import stat
from contextlib import suppress

from axlr.core.values import Json
from axlr.system import folders
from axlr.tools.commands.git import is_git_setting
from axlr.tools.files import disk
from axlr.tools.files.diff import shown_name
from axlr.tools.types import Scope
from axlr.tools.workspace import ToolError
from axlr.workspaces import trees

PAGE_BYTES = 2 * 2**20
PAGE_ENTRIES = 1000
MAX_PUT_BYTES = 2**30

_TYPES = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}


def admit(scope: Scope, path: str) -> str:
    """The resolved name. A reject for hidden files may match ".", whose entries are judged one by one anyway."""
    name = scope.workspace.resolve(path)
    if name != "." and not scope.may_show(name):
        raise ToolError("permission_denied", "a permission rule rejects reading it")
    return name


def get(scope: Scope, path: str, offset: int) -> Json:
    name = admit(scope, path)
    with scope.workspace.parent(name) as (folder, last):
        if disk.is_folder(folder, last):
            with trees.opened(last, folder) as inner:
                return _listing(scope, inner, "" if name == "." else f"{name}/", offset)
        with disk.open_file(folder, last) as file:
            size = os.fstat(file.fileno()).st_size
            file.seek(min(offset, size))
            data = file.read(PAGE_BYTES)
    end = offset + len(data)
    return {"data": base64.b64encode(data).decode(), "size": size, "next_offset": end if data and end < size else None}


def put(scope: Scope, path: str, data: bytes, offset: int) -> Json:
    """The file ends with `data`, so sending the same again changes nothing."""
    name = admit(scope, path)
    if name == "." or path.endswith(("/", os.sep)):
        raise ToolError("not_a_file", "it names a folder")
    if is_git_setting(scope.workspace.root, name):
        raise ToolError("permission_denied", "it decides what git runs")
    if offset + len(data) > MAX_PUT_BYTES:
        raise ToolError("too_large", f"a file may have {MAX_PUT_BYTES >> 30} GiB at most")
    with scope.workspace.parent(name, create=not offset) as (folder, last):
        if offset:
            _continue(folder, last, data, offset)
        else:
            _store(folder, last, data)
    return {"path": shown_name(name), "size": offset + len(data)}


def _store(folder: int, name: str, data: bytes) -> None:
    with suppress(FileExistsError):
        return disk.create(folder, name, data)
    with disk.locked(folder, name) as (file, seen):
        return disk.replace(folder, name, data, file, seen)


def _continue(folder: int, name: str, data: bytes, offset: int) -> None:
    with disk.locked(folder, name) as (file, seen), open(file.fileno(), "r+b", closefd=False) as writer:
        if offset > seen.st_size:
            raise ToolError("conflict", f"it has only {seen.st_size} bytes, so offset would leave a gap")
        writer.seek(offset)
        writer.write(data)
        writer.truncate()
        os.fsync(writer.fileno())


def _listing(scope: Scope, folder: int, prefix: str, offset: int) -> Json:
    with folders.scan(folder) as listing:
        names = [entry.name for entry in listing]
    if len(names) > trees.MAX_ENTRIES:
        raise ToolError("too_large", f"it has more than {trees.MAX_ENTRIES} entries")
    entries, end = [], offset + PAGE_ENTRIES
    for name in sorted(names)[offset:end]:
        with suppress(FileNotFoundError):
            if scope.may_show(prefix + name):
                status = folders.status(folder, name)
                kind = _TYPES.get(stat.S_IFMT(status.st_mode), "other")
                text = os.fsencode(name).decode(errors="replace")
                entries.append({"name": text, "type": kind, "size": status.st_size if kind == "file" else None})
    return {"entries": entries, "next_offset": end if end < len(names) else None}
