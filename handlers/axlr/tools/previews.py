"""What an approver is shown of a call, and so what an approval is bound to."""

import hashlib
import os

from msgspec import Struct
from msgspec.structs import replace

from axlr.core.call import Basis
from axlr.system.paths import relative
from axlr.tools.files.diff import shown_name
from axlr.tools.workspace import ToolError, Workspace

NOWHERE = Basis("")
"""Of a path that cannot be resolved, or that leads outside the workspace."""

_TEXT_CHANGED = "The file has changed since this call was shown. It has not run, and needs a fresh decision."
_MOVED = "Its tool or workspace leads elsewhere than when it was shown. It has not run, and needs a fresh decision."


class Preview(Struct, frozen=True):
    basis: Basis
    diff: str | None = None
    needs_approver: bool = False
    """No rule can allow the call."""


def locate(workspace: Workspace, path: str) -> Basis:
    try:
        name = workspace.resolve(path)
    except (ToolError, OSError):
        return NOWHERE
    as_written = relative(workspace.root, path)
    return Basis(shown_name(name), linked=os.path.normcase(name) != os.path.normcase(as_written))


def bound_to(preview: Preview | None, where: str) -> Preview:
    """`where` may hold a secret, such as one in a URL, so only its digest is stored."""
    preview, digest = preview or Preview(NOWHERE), hashlib.sha256(where.encode(errors="surrogatepass")).hexdigest()
    return Preview(replace(preview.basis, destination=digest[:32]), preview.diff, preview.needs_approver)


def has_moved(basis: Basis | None, now: Basis) -> bool:
    """Whether the same names now stand for another MCP server or workspace."""
    return basis is not None and basis.destination not in (None, now.destination)


def change_since(basis: Basis | None, diff: str | None, fresh: Preview) -> str | None:
    """A warning, if the call would now do something other than was shown. One that can only fail is left to do so."""
    now = fresh.basis
    if has_moved(basis, now):
        return _MOVED
    if not now.path:
        return None
    if basis is None:  # stored before approvals were bound
        return _TEXT_CHANGED if fresh.diff not in (None, diff) else None
    if now.path != basis.path:
        return "Its path leads to another place than when it was shown. It has not run, and needs a fresh decision."
    same_hunks = basis.in_series and basis.hunks_sha256 == now.hunks_sha256
    return None if now.text_sha256 in (None, basis.text_sha256) or same_hunks else _TEXT_CHANGED


def require_place(basis: Basis | None, name: str) -> None:
    """For the last moment, when the call is fenced and cannot wait again."""
    if basis and basis.path != shown_name(name):
        raise ToolError("conflict", "it no longer leads to the place that was approved")
