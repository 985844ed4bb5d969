"""`local_read`, `local_write` and `local_edit`."""

import asyncio
import hashlib
import os
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from io import BufferedReader

from msgspec.structs import replace

from axlr.core.call import Basis
from axlr.core.outcome import Identity, Outcome, completed, uncertain
from axlr.core.values import Json
from axlr.inspection.inspector import Inspector
from axlr.tools.commands.git import is_git_setting
from axlr.tools.files import disk
from axlr.tools.files.arguments import MODEL_SCHEMAS, SCHEMAS, for_edit, for_read, for_write, without_idle_form
from axlr.tools.files.diff import shortened, unified_diff, without_line_numbers
from axlr.tools.files.images import require_whole
from axlr.tools.files.reading import read
from axlr.tools.files.seen import change_of
from axlr.tools.files.text import edited, sha256, whole_text
from axlr.tools.previews import NOWHERE, Preview, locate, require_place
from axlr.tools.rules import Fields
from axlr.tools.types import Invocation, Scope, Step, Tool
from axlr.tools.workspace import ToolError, Workspace, confirm, failure

_CALL_THREADS = 16
_PREVIEW_THREADS = 2


def file_tools(inspector: Inspector) -> list[Tool]:
    """They have threads of their own: a diff or a locked file must not use up those that the server needs."""
    calls, previews = ThreadPoolExecutor(_CALL_THREADS, "files"), ThreadPoolExecutor(_PREVIEW_THREADS, "previews")
    return [_FileTool(operation, calls, previews, inspector).tool() for operation in SCHEMAS]


class _FileTool:
    def __init__(self, operation: str, calls: Executor, previews: Executor, inspector: Inspector) -> None:
        self._operation = operation
        self._name = f"local_{operation}"
        self._calls = calls
        self._previews = previews
        self._inspector = inspector

    def tool(self) -> Tool:
        return Tool(
            name=self._name,
            identity=Identity("local", self._operation),
            description="",
            schema=SCHEMAS[self._operation],
            model_schema=MODEL_SCHEMAS[self._operation],
            normalise=self._normalise,
            run=self._run,
            read_only=self._operation == "read",
            rule_fields=self._rule_fields,
            preview=self._preview,
        )

    async def _normalise(self, scope: Scope, arguments: Json, step: Step | None) -> Json:
        if step is None:
            return arguments
        if self._operation == "write":
            return await asyncio.get_running_loop().run_in_executor(self._previews, for_write, scope, arguments, step)
        return for_read(arguments) if self._operation == "read" else for_edit(without_idle_form(arguments))

    def _rule_fields(self, workspace: Workspace, arguments: Json) -> Fields:
        return arguments | {"path": workspace.judged(arguments["path"])}

    def _admit(self, scope: Scope, arguments: Json, *, by_policy: bool) -> str:
        name = scope.workspace.resolve(arguments["path"])
        confirm(scope.rules, self._name, arguments | {"path": name}, by_policy=by_policy)
        return name

    async def _run(self, invocation: Invocation) -> Outcome:
        work = asyncio.get_running_loop().run_in_executor(self._calls, self._perform, invocation)
        try:
            ending = await asyncio.shield(work)
        except asyncio.CancelledError:
            # A thread cannot be stopped, and no file may change after its call has ended.
            await asyncio.wait([work])
            raise
        try:
            await require_whole(self._inspector, ending.result.output or {})
        except ToolError as error:
            return failure(error, invocation.arguments["path"])
        return ending

    def _perform(self, invocation: Invocation) -> Outcome:
        arguments = invocation.arguments
        try:
            name = self._admit(invocation.scope, arguments, by_policy=invocation.by_policy)
            require_place(invocation.basis, name)
            if self._operation == "read":
                return completed(read(invocation.scope.workspace, name, arguments))
            if invocation.by_policy and is_git_setting(invocation.scope.workspace.root, name):
                raise ToolError("permission_denied", "it decides what git runs, so only a person can approve this")
            return completed(_change(invocation.scope.workspace, name, arguments, invocation.basis))
        except (ToolError, OSError) as error:
            return failure(error, arguments["path"])
        except disk.NotDurableError as error:
            return uncertain(f"{arguments['path']}: {error}")

    async def _preview(self, scope: Scope, arguments: Json, step: Step | None) -> Preview:
        if self._operation == "read":
            return Preview(locate(scope.workspace, arguments["path"]))
        return await asyncio.get_running_loop().run_in_executor(self._previews, self._compare, scope, arguments, step)

    def _compare(self, scope: Scope, arguments: Json, step: Step | None) -> Preview:
        try:
            name = self._admit(scope, arguments, by_policy=False)
        except (ToolError, OSError):
            return Preview(NOWHERE)
        basis = locate(scope.workspace, arguments["path"])
        protected = is_git_setting(scope.workspace.root, name)
        draft = step.drafts.get(name) if step else None
        try:
            before, after = _texts(scope.workspace, name, arguments, draft)
        except (ToolError, OSError):
            return Preview(basis, None, protected)
        if step:
            step.drafts[name] = after
            step.seen.append(change_of(arguments))
        diff = unified_diff(name, before, after)
        if before is not None:
            hunks = sha256(without_line_numbers(diff))
            basis = replace(basis, text_sha256=sha256(before), hunks_sha256=hunks, in_series=draft is not None)
        return Preview(basis, shortened(diff) if before is None or scope.may_show(name) else None, protected)


def _texts(workspace: Workspace, name: str, arguments: Json, before: str | None) -> tuple[str | None, str]:
    """The file before and after the call, if the call's own guards hold. `before` stands in for what is on disk."""
    if arguments.get("mode") == "create":
        return None, arguments["content"]
    if before is None:
        with workspace.parent(name) as (folder, last), disk.open_file(folder, last) as file:
            before = whole_text(file)
    _require_hash(arguments, lambda: sha256(before))
    return before, _changed_text(arguments, lambda: before)


def _change(workspace: Workspace, name: str, arguments: Json, basis: Basis | None) -> Json:
    if name == "." or arguments["path"].endswith(("/", os.sep)):
        raise ToolError("not_a_file", "it names a folder")
    creating = arguments.get("mode") == "create"
    with workspace.parent(name, create=creating) as (folder, last):
        if creating:
            data = arguments["content"].encode()
            disk.create(folder, last, data)
        else:
            with disk.locked(folder, last) as (file, seen):
                data = _changed_text(arguments, lambda: whole_text(file)).encode()
                _require_hash(arguments, lambda: _file_hash(file))
                if basis and "content" not in arguments and _file_hash(file) != basis.text_sha256:
                    raise ToolError("conflict", "it changed just as the approved edit began; read it again")
                disk.replace(folder, last, data, file, seen)
    return {"written_bytes": len(data), "content_sha256": hashlib.sha256(data).hexdigest()}


def _changed_text(arguments: Json, before: Callable[[], str]) -> str:
    if "content" in arguments:
        return str(arguments["content"])
    return edited(before(), arguments)


def _require_hash(arguments: Json, actual: Callable[[], str]) -> None:
    if (expected := arguments.get("expected_sha256")) and actual() != expected.lower():
        raise ToolError("conflict", "it is not as it was when last read (expected_sha256 differs); read it again")


def _file_hash(file: BufferedReader) -> str:
    file.seek(0)
    return hashlib.file_digest(file, "sha256").hexdigest()
