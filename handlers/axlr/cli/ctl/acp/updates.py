"""What one session tells the editor."""

from pathlib import Path
from typing import Any
from uuid import uuid4

from acp import Client as EditorConnection
from acp import schema

from axlr.cli.ctl import views
from axlr.cli.ctl.acp import content
from axlr.cli.ctl.escaping import one_line
from axlr_contract import models

LIVE_OUTPUT_CHARACTERS = 16_384
"""Each update replaces a call's content, so only so much of the end is sent again."""

_KINDS: dict[str, Any] = {
    **dict.fromkeys(("local_read", "conversation_read"), "read"),
    **dict.fromkeys(("local_write", "local_edit"), "edit"),
    **dict.fromkeys(("local_search", "local_find", "workspace_search", "search_conversations"), "search"),
    **dict.fromkeys(("local_exec", "local_process"), "execute"),
    "web_read": "fetch",
}

Chunk = type[schema.UserMessageChunk | schema.AgentMessageChunk | schema.AgentThoughtChunk]


class Updates:
    def __init__(
        self, editor: EditorConnection, session_id: str, folder: Path, *, local: bool, takes_notices: bool
    ) -> None:
        """`local` says that the editor's `folder` is the agent's workspace."""
        self.editor, self.session_id, self.folder = editor, session_id, folder
        self._local, self._takes_notices = local, takes_notices
        self._message: tuple[Chunk, str] | None = None
        self._printed: dict[str, str] = {}
        """The calls that are shown without a result, each with its output so far."""
        self._diffs: dict[str, list[Any]] = {}

    @property
    def open_calls(self) -> list[str]:
        return list(self._printed)

    def end_message(self) -> None:
        self._message = None

    async def chunk(self, kind: Chunk, block: content.Block) -> None:
        if not self._message or self._message[0] is not kind:
            self._message = kind, str(uuid4())
        await self._send(kind(content=block, message_id=self._message[1]))

    async def remark(self, text: str) -> None:
        """A message of ours in the thread. The blank lines set it apart in editors that ignore message ids."""
        self.end_message()
        await self.chunk(schema.AgentMessageChunk, content.text(f"\n\n**axlr:** {one_line(text)}\n\n"))
        self.end_message()

    async def warn(self, text: str) -> None:
        """For what needs no place in the thread."""
        if self._takes_notices:
            await self._send(schema.SessionUpdateNotice(severity="warning", title=one_line(text)))
        else:
            await self.remark(text)

    async def call(self, call: models.RequestedCall | models.Call) -> None:
        """Once for each call."""
        if call.call_id not in self._printed:
            self.end_message()
            self._printed[call.call_id] = ""
            await self._send(schema.ToolCallStart(**self._described(call)))

    def to_decide(self, call: models.Call) -> schema.ToolCallUpdate:
        shown = content.request(call, self.folder)
        self._diffs[call.call_id] = [each for each in shown if each.type == "diff"]
        return schema.ToolCallUpdate(**self._described(call), content=shown)

    async def status(self, call_id: str, status: Any, **more: Any) -> None:
        if call_id in self._printed:
            await self._send(schema.ToolCallProgress(tool_call_id=call_id, status=status, **more))

    async def edited(self, call_id: str, arguments: dict[str, Any]) -> None:
        self._diffs.pop(call_id, None)
        note = content.verbatim(f"The approver's version runs: {views.gist(arguments, whole=True)}")
        await self.status(call_id, "in_progress", raw_input=arguments, content=[note])

    async def printed(self, call_id: str, text: str) -> None:
        if call_id in self._printed:
            tail = self._printed[call_id] = (self._printed[call_id] + text)[-LIVE_OUTPUT_CHARACTERS:]
            await self.status(call_id, "in_progress", content=[content.verbatim(tail.replace("\r\n", "\n"))])

    async def result(self, call_id: str, result: models.Result) -> None:
        diffs = self._diffs.pop(call_id, None)
        shown = diffs if diffs and not result.is_error else content.output(result)
        await self.status(
            call_id, "failed" if result.is_error else "completed", content=shown, raw_output=result.output
        )
        self._printed.pop(call_id, None)

    def _described(self, call: models.RequestedCall | models.Call) -> dict[str, Any]:
        kind, path = _KINDS.get(call.tool, "other"), call.arguments.get("path")
        located = self._local and kind in ("read", "edit") and isinstance(path, str)
        return {
            "tool_call_id": call.call_id,
            "title": f"{one_line(call.tool)} {views.gist({'path': path} if kind == 'edit' else call.arguments)}",
            "kind": kind,
            "status": "pending",
            "raw_input": call.arguments,
            "locations": [schema.ToolCallLocation(path=str(self.folder / str(path)))] if located else None,
        }

    async def _send(self, update: Any) -> None:
        await self.editor.session_update(session_id=self.session_id, update=update)
