"""The one directory that local tools work in.

A path is first resolved to a name without links or `..`. Rules judge that name, and it is then opened one component at
a time, following no link. A link that appears in between makes the open fail, so what was judged is what is opened.
"""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from axlr.core.outcome import Outcome, failed
from axlr.system import folders, paths
from axlr.tools.rules import UNKNOWN, Fields, Rules

MAX_PATH_CHARACTERS = 4096

_CODES = {
    errno.ENOENT: "not_found",
    errno.ENOTDIR: "not_found",
    errno.EEXIST: "conflict",
    errno.EISDIR: "not_a_file",
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.EROFS: "permission_denied",
    errno.ELOOP: "permission_denied",
    errno.EFBIG: "too_large",
    errno.EINVAL: "invalid_arguments",
    errno.ENAMETOOLONG: "invalid_arguments",
}


class ToolError(Exception):
    """A local tool fails with this code, having changed nothing."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def failure(error: ToolError | OSError, path: str) -> Outcome:
    if isinstance(error, ToolError):
        return failed(error.code, f"{path}: {error}")
    return failed(_CODES.get(error.errno or 0, "tool_error"), f"{path}: {error.strerror}")


def confirm(rules: Rules, tool_name: str, fields: Fields, *, by_policy: bool) -> None:
    """Links can change between the gate and the run, so the rules are asked again about where the path leads now."""
    if not rules.admits(tool_name, fields, by_policy=by_policy):
        raise ToolError("permission_denied", "it now leads to a place that the rules do not permit")


class Workspace:
    def __init__(self, root: str) -> None:
        self.root = os.path.realpath(root)

    def resolve(self, path: str) -> str:
        """The name of `path` relative to the root, which is itself "."."""
        name = self._follow(path)
        if name.partition("/")[0] == "..":
            raise ToolError("permission_denied", "it is outside the workspace; give a path relative to the workspace")
        return name

    def judged(self, path: str) -> object:
        """`path` as rules see it. One that leads outside starts with "..", and fails when it is run."""
        try:
            return self._follow(path)
        except (ToolError, OSError):
            return UNKNOWN

    @contextmanager
    def parent(self, name: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
        """The open folder that holds a resolved `name`, and the name's last component."""
        *above, last = name.split("/")
        folder = folders.open_folder(None, self.root)
        try:
            for component in above:
                if create:
                    with suppress(FileExistsError):
                        folders.make_folder(folder, component)
                        folders.sync(folder)
                outer, folder = folder, folders.open_folder(folder, component)
                os.close(outer)
            yield folder, last
        finally:
            os.close(folder)

    def _follow(self, path: str) -> str:
        try:
            return paths.follow(self.root, path)
        except ValueError:
            raise ToolError("invalid_arguments", "a path cannot hold NUL or broken Unicode") from None
        except RecursionError:
            raise ToolError("permission_denied", "it leads through too many links") from None
