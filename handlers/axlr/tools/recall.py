"""`search_conversations`, `conversation_read` and `workspace_search`. Each sees only what the call's owner may."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from datetime import UTC, datetime
from functools import partial

from axlr.config import Config
from axlr.core.errors import ApiError
from axlr.core.outcome import Identity, Outcome, completed, failed
from axlr.core.values import Json
from axlr.recall.service import Recall, indexes_workspace
from axlr.recall.types import ALWAYS, TOOL_SECONDS, FileHit, Period, Readable
from axlr.store import records
from axlr.store.database import StorageError
from axlr.tools.files import disk
from axlr.tools.rules import Rules
from axlr.tools.schemas import object_schema, without_limits
from axlr.tools.search.workers import MAX_SECONDS, WORKERS_AT_ONCE, found_by_worker
from axlr.tools.types import Invocation, Scope, Tool
from axlr.tools.workspace import ToolError, Workspace

DEFAULT_HITS = 10
DEFAULT_PASSAGES = 5
DEFAULT_MESSAGES = 20
PAGE_CHARACTERS = 24_000
_PAGE_BYTES = 1 << 20

_QUERY = {"type": "string", "pattern": r"\S", "maxLength": 1000}
_LIMIT = {"type": "integer", "minimum": 1, "maximum": 100}
_TIME = {"type": "string", "maxLength": 64}
_SEARCH = object_schema(
    {},
    {
        "mode": {"type": "string", "enum": ["content", "timeline"]},
        "query": _QUERY,
        "after": _TIME,
        "before": _TIME,
        "limit": _LIMIT,
    },
)
_READ = object_schema(
    {"session_id": {"type": "string", "pattern": "^[0-9a-f]{32}$"}},
    {
        "message_seq": {"type": "integer", "minimum": 0},
        "offset": {"type": "integer", "minimum": 0},
        "limit": _LIMIT,
    },
)
_WORKSPACE = object_schema({"query": _QUERY}, {"limit": _LIMIT})

_Action = Callable[[Recall, Invocation], Awaitable[Json]]


def readable_files(config: Config) -> Readable:
    """What the workspace index may hold. A fault in the rules is reported where the agents are made."""
    workspace, rules = Workspace(config.workspace), Rules(config.tools.permissions, [])
    rules = rules.within(workspace.root)

    def read(path: str, limit: int) -> bytes | None:
        try:
            with workspace.parent(path) as (folder, last), disk.open_file(folder, last) as file:
                return file.read(limit)
        except (ToolError, OSError):
            return None

    return Readable(lambda path: rules.judge("local_read", {"path": path}) != "reject", read)


def recall_tools(recall: Recall) -> list[Tool]:
    tools: list[tuple[str, Json, _Action]] = [
        ("search_conversations", _SEARCH, _search_conversations),
        ("conversation_read", _READ, _conversation_read),
    ]
    if indexes_workspace(recall.config):
        tools.append(("workspace_search", _WORKSPACE, partial(_workspace_search, asyncio.Semaphore(WORKERS_AT_ONCE))))
    return [
        Tool(
            name,
            Identity("local", name),
            "",
            schema,
            partial(_run, action, recall),
            read_only=True,
            needs_workspace=name == "workspace_search",
            model_schema=without_limits(schema),
        )
        for name, schema, action in tools
    ]


async def _run(action: _Action, recall: Recall, invocation: Invocation) -> Outcome:
    try:
        return completed(await action(recall, invocation))
    except ToolError as error:
        return failed(error.code, str(error))
    except StorageError as error:
        return failed("tool_error", recall.config.redact(str(error)))


async def _search_conversations(recall: Recall, invocation: Invocation) -> Json:
    arguments, engine = invocation.arguments, await recall.engine()
    period = Period(_time(arguments, "after") or ALWAYS.after, _time(arguments, "before") or ALWAYS.before)
    if period.after >= period.before:
        raise ToolError("invalid_arguments", "after: must be earlier than before")
    limit = int(arguments.get("limit", DEFAULT_HITS))
    if arguments.get("mode") == "timeline":
        active, complete = await engine.find_active(invocation.owner, period, limit + 1)
        sessions = [session._asdict() for session in active[:limit]]
        return {"sessions": sessions, "truncated": len(active) > limit, "complete": complete}
    if "query" not in arguments:
        raise ToolError("invalid_arguments", "query: is required unless mode is timeline")
    # The session that asks is left out: its own prompt would be the best hit.
    hits, complete = await engine.find_messages(
        invocation.owner, arguments["query"], slice(limit), TOOL_SECONDS, period, without=invocation.session_id
    )
    return {"hits": [hit._asdict() for hit in hits], "complete": complete}


def _time(arguments: Json, name: str) -> str | None:
    if not (text := arguments.get(name)):
        return None
    try:
        moment = datetime.fromisoformat(text.strip().upper())
        moment = moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ToolError("invalid_arguments", f"{name}: is not like 2026-03-01 or 2026-03-01T09:30:00Z") from None
    return moment.isoformat(timespec="microseconds").replace("+00:00", "Z")


async def _conversation_read(recall: Recall, invocation: Invocation) -> Json:
    arguments = invocation.arguments
    try:
        record = await records.session_record(recall.database, arguments["session_id"])
    except ApiError:
        record = None
    if record is None or record.owner != invocation.owner:
        raise ToolError("not_found", "session_id: you have no such session")
    after = max(int(arguments.get("message_seq", 1)), 1) - 1
    through = min(record.message_count, after + int(arguments.get("limit", DEFAULT_MESSAGES)))
    offset, room, messages = int(arguments.get("offset", 0)), PAGE_CHARACTERS, list[Json]()
    for entry in await records.messages(recall.database, record.id, after, through, _PAGE_BYTES):
        if messages and len(entry.text) > room:
            break
        content = entry.text[offset : offset + room]
        message = {"seq": entry.seq, "role": entry.role, "time": entry.time, "content": content}
        messages.append(message | ({"tools": [use.tool for use in entry.tool_calls]} if entry.tool_calls else {}))
        if offset + room < len(entry.text):
            offset += room
            break
        after, offset, room = after + 1, 0, room - len(content)
    more = after < record.message_count
    page = {"session_id": record.id, "title": record.title, "messages": messages}
    return (
        page | {"next_message_seq": after + 1 if more else None} | ({"next_offset": offset} if more and offset else {})
    )


async def _workspace_search(workers: asyncio.Semaphore, recall: Recall, invocation: Invocation) -> Json:
    scope, query = invocation.scope, invocation.arguments["query"]
    limit = int(invocation.arguments.get("limit", DEFAULT_PASSAGES))
    if scope.workspace.root != Workspace(recall.config.workspace).root:
        try:
            async with workers, asyncio.timeout(MAX_SECONDS):
                found = await _scan(recall.config, scope, query, limit)
        except TimeoutError:
            raise ToolError("timeout", f"it did not end within {MAX_SECONDS} s; use local_search") from None
        return {"hits": [hit._asdict() for hit in found], "complete": True}
    hits, complete = await (await recall.engine()).find_passages(query, limit)
    if hits is None and complete:
        raise ToolError("not_found", "the workspace has not been indexed; an admin can do so with `axlrctl index`")
    shown = [hit for hit in hits or () if scope.may_show(hit.path)]  # The index knows only top-level rejects.
    return {"hits": [hit._asdict() for hit in shown], "complete": complete}


async def _scan(config: Config, scope: Scope, query: str, limit: int) -> list[FileHit]:
    """Only the top-level workspace has an index. A file that may not be shown is not read, and so sways no ranking."""
    from axlr.recall.files import chooser

    chosen, root = chooser(config.search.workspace), scope.workspace.root
    async with aclosing(
        found_by_worker({"root": root, "folder": "", "file": "", "glob": None, "pattern": None})
    ) as files:
        paths = [path async for path, _ in files if "/." not in f"/{path}" and chosen(path) and scope.may_show(path)]
    async with aclosing(found_by_worker({"root": root, "paths": paths, "query": query, "limit": limit})) as best:
        return [FileHit(path, line, line + text.count("\n"), text) async for path, [(line, text)] in best]
