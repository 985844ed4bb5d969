"""`local_search` and `local_find`. A worker finds the hits, and the rules decide here which of them are shown."""

import asyncio
import stat
from collections.abc import AsyncGenerator
from contextlib import aclosing

from axlr.core.outcome import Identity, Outcome, completed, failed
from axlr.core.values import Json
from axlr.system import folders, paths
from axlr.tools.previews import Preview, locate, require_place
from axlr.tools.rules import Fields
from axlr.tools.schemas import object_schema
from axlr.tools.search.workers import MAX_SECONDS, WORKERS_AT_ONCE, Found, found_by_worker
from axlr.tools.types import Invocation, Scope, Step, Tool
from axlr.tools.workspace import MAX_PATH_CHARACTERS, ToolError, Workspace, failure

MAX_RESULTS = 200
MAX_RESULT_CHARACTERS = 24_000

_TEXT = {"type": "string"}
_PATH = _TEXT | {"maxLength": MAX_PATH_CHARACTERS}
_GLOB = _TEXT | {"maxLength": 1024}
_SCHEMAS = {
    "search": object_schema({"pattern": _TEXT | {"minLength": 1, "maxLength": 4096}}, {"path": _PATH, "glob": _GLOB}),
    "find": object_schema({"glob": _GLOB | {"minLength": 1}}, {"path": _PATH}),
}
_FOR_MODELS = {
    "path": _TEXT | {"description": "Where to look, if not everywhere"},
    "glob": _TEXT | {"description": "Such as *.py or src/**/*.{ts,tsx}"},
}
_MODEL_SCHEMAS = {
    "search": object_schema({"pattern": _TEXT}, _FOR_MODELS),
    "find": object_schema({"glob": _FOR_MODELS["glob"]}, {"path": _FOR_MODELS["path"]}),
}


def search_tools() -> list[Tool]:
    workers = asyncio.Semaphore(WORKERS_AT_ONCE)
    return [_SearchTool(operation, workers).tool() for operation in _SCHEMAS]


class _SearchTool:
    def __init__(self, operation: str, workers: asyncio.Semaphore) -> None:
        self._operation = operation
        self._name = f"local_{operation}"
        self._workers = workers

    def tool(self) -> Tool:
        return Tool(
            name=self._name,
            identity=Identity("local", self._operation),
            description="",
            schema=_SCHEMAS[self._operation],
            model_schema=_MODEL_SCHEMAS[self._operation],
            run=self._run,
            read_only=True,
            rule_fields=self._rule_fields,
            preview=self._preview,
            allowed_with="local_read",
        )

    def _rule_fields(self, workspace: Workspace, arguments: Json) -> Fields:
        return arguments | {"path": workspace.judged(arguments.get("path", "."))}

    async def _preview(self, scope: Scope, arguments: Json, step: Step | None) -> Preview:
        return Preview(locate(scope.workspace, arguments.get("path", ".")))

    async def _run(self, invocation: Invocation) -> Outcome:
        arguments, scope = invocation.arguments, invocation.scope
        try:
            name, is_file = await asyncio.to_thread(_start, scope.workspace, arguments.get("path", "."))
            require_place(invocation.basis, name)
            # If only the allowance for reads let it run, it may show no more than such reads could.
            as_reads = invocation.by_policy and scope.rules.judge(self._name, arguments | {"path": name}) != "allow"
            if name != "." and not self._shows(invocation, name, as_reads=as_reads and is_file):
                raise ToolError("permission_denied", "the rules do not let this call show it; try local_read")
        except (ToolError, OSError) as error:
            return failure(error, arguments.get("path", "."))
        folder, _, file = (name if is_file else f"{name}/".removeprefix("./")).rpartition("/")
        request = {
            "root": scope.workspace.root,
            "folder": folder and f"{folder}/",
            "file": file,
            "glob": (glob := arguments.get("glob")) and paths.with_slashes(glob),
            "pattern": arguments.get("pattern"),
            "most_lines": MAX_RESULTS + 1,
        }
        try:
            async with self._workers, asyncio.timeout(MAX_SECONDS), aclosing(found_by_worker(request)) as hits:
                results, truncated = await self._gather(invocation, hits, as_reads=as_reads)
        except TimeoutError:
            return failed("timeout", f"it did not end within {MAX_SECONDS} s; narrow it with path or glob")
        except ToolError as error:
            return failed(error.code, str(error))
        output = {"matches" if "pattern" in arguments else "paths": results, "truncated": truncated}
        if as_reads and not scope.rules.allows_all("local_read"):
            output["allowed_files_only"] = True
        return completed(output)

    async def _gather(
        self, invocation: Invocation, hits: AsyncGenerator[Found, None], *, as_reads: bool
    ) -> tuple[list[object], bool]:
        """A file that is not shown counts towards nothing, or a count would tell what it holds."""
        results: list[object] = []
        characters = 0
        async for path, lines in hits:
            if self._shows(invocation, path, as_reads=as_reads):
                for number, text in lines or [(0, "")]:
                    characters += len(path) + len(text)
                    if len(results) == MAX_RESULTS or characters > MAX_RESULT_CHARACTERS:
                        return results, True
                    results.append({"path": path, "line": number, "text": text} if lines else path)
        return results, False

    def _shows(self, invocation: Invocation, path: str, *, as_reads: bool) -> bool:
        rules = invocation.scope.rules
        return rules.admits("local_read", {"path": path}, by_policy=as_reads) and rules.admits(
            self._name, invocation.arguments | {"path": path}, by_policy=False
        )


def _start(workspace: Workspace, path: str) -> tuple[str, bool]:
    """The resolved name, and whether it is a file's."""
    name = workspace.resolve(path)
    with workspace.parent(name) as (folder, last):
        mode = folders.status(folder, last).st_mode
        if not stat.S_ISDIR(mode) and not stat.S_ISREG(mode):
            raise ToolError("not_a_file", "it is neither a folder nor a regular file")
        if not folders.is_readable(folder, last):
            raise ToolError("permission_denied", "the server may not read it")
    return name, stat.S_ISREG(mode)
