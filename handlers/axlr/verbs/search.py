"""Searching one's own sessions, and the verbs of the workspace index."""

from axlr.core.errors import ApiError
from axlr.recall.types import API_SECONDS, Mode
from axlr.verbs import cursors
from axlr.verbs.command import Command
from axlr_contract import models as api


async def search_sessions(command: Command, request: api.SearchSessions) -> api.SearchResult:
    """An admin, too, finds only their own sessions."""
    start = cursors.number(request.cursor)
    end = start + request.limit
    engine = await command.service.recall.engine()
    hits, complete = await engine.find_messages(
        command.caller.principal_id, request.q, slice(start, end + 1), API_SECONDS
    )
    page = [hit._asdict() for hit in hits[: request.limit]]
    next_cursor = str(end) if len(hits) > len(page) else None
    return api.SearchResult.model_validate({"hits": page, "complete": complete, "next_cursor": next_cursor})


async def index_workspace(command: Command, request: api.IndexWorkspace) -> api.ActionResult:
    return await _start_run(command, "index", "rebuild")


async def update_workspace_index(command: Command, request: api.UpdateWorkspaceIndex) -> api.ActionResult:
    return await _start_run(command, "update_index", "update")


async def get_workspace_index(command: Command, request: api.GetWorkspaceIndex) -> api.WorkspaceIndex:
    engine = await command.service.recall.engine()
    if engine.workspace is None:
        return api.WorkspaceIndex(status="idle", files=0, chunks=0, last_run=None)
    return api.WorkspaceIndex.model_validate(await engine.index.read(engine.workspace.status))


async def _start_run(command: Command, action: str, mode: Mode) -> api.ActionResult:
    message = await command.service.actions.by_host(action)
    if message is None:
        workspace = (await command.service.recall.engine()).workspace
        if workspace is None:
            raise ApiError("not_implemented", "this server has no workspace index: set search.workspace")
        when = "starts after the run that is under way" if await workspace.request(mode) else "has started"
        message = f"The {mode} of the workspace index {when}."
    return api.ActionResult(message=message)
