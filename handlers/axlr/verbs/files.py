"""The files of a session's own workspace."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from axlr.core.attachments import from_base64
from axlr.core.errors import ApiError
from axlr.tools.files.diff import shown_name
from axlr.tools.files.disk import NotDurableError
from axlr.tools.types import Scope
from axlr.tools.workspace import ToolError, failure
from axlr.verbs.command import Command
from axlr.workspaces import files
from axlr.workspaces.changes import changes
from axlr.workspaces.directory import Copy
from axlr_contract import models as api

_CODES = {
    "not_found": "not_found",
    "permission_denied": "forbidden",
    "conflict": "invalid_state",
    "tool_error": "storage_error",
}


async def get_session_file(command: Command, request: api.GetSessionFile) -> api.SessionFile:
    copy, scope = await _folder(command, request.session_id)
    await command.service.folders.prepare(copy)
    with _refusing(request.path):
        return api.SessionFile.model_validate(await asyncio.to_thread(files.get, scope, request.path, request.offset))


async def put_session_file(command: Command, request: api.PutSessionFile) -> api.StoredFile:
    copy, scope = await _folder(command, request.session_id)
    try:
        data = from_base64(request.data)
    except ValueError:
        raise ApiError("invalid_arguments", "data: must be base64") from None
    await command.service.folders.prepare(copy)
    with _refusing(request.path):
        stored = await asyncio.to_thread(files.put, scope, request.path, data, request.offset)
    return api.StoredFile.model_validate(stored)


async def get_session_changes(command: Command, request: api.GetSessionChanges) -> api.SessionDiff:
    copy, scope = await _folder(command, request.session_id)
    command.service.folders.require_here(copy)

    def compare() -> str:
        below = files.admit(scope, request.path)
        return changes(copy.volume.beginning(copy.path), Path(copy.root), below, scope.may_show) if copy.exists else ""

    with _refusing(request.path):
        return api.SessionDiff(diff=await command.service.folders.in_thread(compare))


async def _folder(command: Command, session_id: str) -> tuple[Copy, Scope]:
    service = command.service
    record = await command.record(session_id)
    service.agents.require(record.agent, command.caller)
    scope = service.agents.gate(record).scope
    if not isinstance(scope.workspace, Copy):
        cause = f"the agent {record.agent} has no workspace with per: session or per: owner"
        raise ApiError("forbidden", f"session {record.id} has no folder of its own, since {cause}")
    return scope.workspace, scope


@contextmanager
def _refusing(path: str) -> Iterator[None]:
    try:
        yield
    except NotDurableError as error:
        raise ApiError("storage_error", f"path {shown_name(path)}: {error}") from None
    except (ToolError, OSError) as error:
        problem = failure(error, f"path {shown_name(path)}").result.error
        assert problem
        raise ApiError(_CODES.get(problem.code, "invalid_arguments"), problem.message) from None
