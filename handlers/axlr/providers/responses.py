"""OpenAI's Responses wire. Nothing is stored at the provider, so reasoning goes back in each request."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.json import encode

from axlr.core.attachments import PDF
from axlr.core.usage import Usage
from axlr.core.values import Json
from axlr.providers.failures import reported
from axlr.providers.history import call_id, content_of, data_url
from axlr.providers.outputs import named_format
from axlr.providers.prices import Bill
from axlr.providers.profiles import ModelProfile
from axlr.providers.reader import Charged, Reader, TokenDetails, Tokens
from axlr.providers.types import InlineMedia, Item, ModelCall, ModelRequest, ToolSpec
from axlr.providers.wire import (
    NO_REASONING,
    Settings,
    Wire,
    call_name,
    encoded,
    forced_tool,
    function_of,
    in_place,
    with_options,
)

_FEWEST_OUTPUT_TOKENS = 16


def _fields(request: ModelRequest, settings: Settings) -> Json:
    profile, limit = settings.profile, settings.output_limit
    fields: Json = {
        "model": settings.model,
        "stream": True,
        "store": False,
        "instructions": None if profile.instructions_as_input else request.system,
        "prompt_cache_key": request.session_id,
        "max_output_tokens": limit and max(limit, _FEWEST_OUTPUT_TOKENS),
    }
    if settings.effort or profile.thinking == "by_default":
        # Models that do not reason refuse both fields.
        fields["reasoning"] = {"summary": "auto"} | ({"effort": settings.effort} if settings.effort else {})
        fields["include"] = ["reasoning.encrypted_content"]
    fields = with_options(fields, settings)
    if request.output_schema:
        answer = {"type": "json_schema", **named_format(request.output_schema)}
        fields["text"] = fields.get("text", {}) | {"format": answer}
    if name := forced_tool(request, profile):
        fields["tool_choice"] = {"type": "function", "name": name}
    return fields


def _tool(tool: ToolSpec, profile: ModelProfile) -> Json:
    return {"type": "function", **function_of(tool, profile)}


def _history(system: str, items: Sequence[Item], settings: Settings) -> list[bytes]:
    profile = settings.profile
    first = [encode({"role": "developer", "content": system})] if system and profile.instructions_as_input else []
    return first + [data for item in items if (data := encoded(item, profile, _entries))]


def _part(part: str | InlineMedia) -> Json:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    if part.media_type == PDF:
        return {"type": "input_file", "filename": part.name or "document.pdf", "file_data": data_url(part)}
    return {"type": "input_image", "image_url": data_url(part), "detail": "auto"}


def _entries(item: Item, profile: ModelProfile) -> list[Json]:
    if item.role == "assistant":
        return _step(item, profile)
    parts = content_of(item, profile)
    content = parts if isinstance(parts, str) else list(map(_part, parts))
    if item.role == "user":
        return [{"role": "user", "content": content}]
    return [{"type": "function_call_output", "call_id": call_id(item.call_id, profile), "output": content}]


def _step(item: Item, profile: ModelProfile) -> list[Json]:
    entries: list[Json] = []
    for part, fields in in_place(item, profile):
        if part is None:
            entries.append(fields)
        elif isinstance(part, ModelCall):
            call = {"name": call_name(part), "arguments": encode(part.arguments).decode()}
            entries.append({"type": "function_call", "call_id": call_id(part.id, profile), **call, **fields})
        elif part:
            # A message in the form of an output needs its id.
            content = [{"type": "output_text", "text": part, "annotations": []}] if "id" in fields else part
            entries.append({"type": "message", "role": "assistant", "content": content, **fields})
    # OpenAI refuses a reasoning item that nothing follows.
    while entries and entries[-1]["type"] == "reasoning":
        entries.pop()
    if profile.calls_need_reasoning and entries and entries[0]["type"] != "reasoning":
        thought = {"type": "reasoning_text", "text": NO_REASONING}
        entries.insert(0, {"type": "reasoning", "summary": [], "content": [thought]})
    return entries


class _ResponseUsage(Charged, gc=False):
    input_tokens: Tokens = 0
    output_tokens: Tokens = 0
    input_tokens_details: TokenDetails | None = None
    output_tokens_details: TokenDetails | None = None


class _Content(Struct, gc=False):
    text: str | None = None
    refusal: str | None = None


class _Output(Struct, gc=False):
    type: str = ""
    id: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None
    status: str | None = None
    phase: str | None = None
    content: list[_Content] | None = None


class _Response(Struct, gc=False):
    status: str | None = None
    output: list[Json] | None = None
    usage: _ResponseUsage | None = None
    error: Any = None
    incomplete_details: Json | None = None


class _ResponseEvent(Struct, gc=False):
    type: str = ""
    delta: Any = None
    item: Json | None = None
    response: _Response | None = None
    summary_index: int | None = None
    error: Any = None
    code: Any = None
    message: Any = None


_TEXT = frozenset({"response.output_text.delta", "response.refusal.delta"})
_REASONING = frozenset({"response.reasoning_summary_text.delta", "response.reasoning_text.delta"})
_ENDS = frozenset({"response.completed", "response.done", "response.incomplete", "response.failed"})


class _ResponsesReader(Reader[_ResponseEvent]):
    """Calls and reasoning are taken from finished items: servers may send no argument deltas at all."""

    decoder = msgspec.json.Decoder(_ResponseEvent, strict=False)

    def __init__(self) -> None:
        super().__init__()
        self._items: list[Json] = []
        self._calls_announced: list[Json] = []
        self._text_streamed = False
        self._layout: list[list[Any]] = []
        self._worth_replaying = False

    @property
    def started(self) -> bool:
        return super().started or bool(self._calls_announced)

    def on_event(self, event: _ResponseEvent) -> None:
        kind = event.type
        if kind in _TEXT and isinstance(event.delta, str):
            self.text.append(event.delta)
            self._text_streamed = True
        elif kind in _REASONING and isinstance(event.delta, str):
            self.reason(event.delta)
        elif kind == "response.reasoning_summary_part.added" and event.summary_index:
            self.reason("\n\n")
        elif kind == "response.output_item.added" and event.item:
            if event.item.get("type") == "function_call":
                self._calls_announced.append(event.item)
        elif kind == "response.output_item.done" and event.item:
            self._items.append(event.item)
        elif kind in _ENDS:
            self._on_end(kind, event.response or _Response())
        elif kind == "error" or event.error:
            raise reported(event.error or {"code": event.code, "message": event.message})

    def _on_end(self, kind: str, response: _Response) -> None:
        if usage := response.usage:
            cache = usage.input_tokens_details or TokenDetails()
            reasoning = (usage.output_tokens_details or TokenDetails()).reasoning_tokens
            counts = Usage(1, usage.input_tokens, cache.cached_tokens or 0, usage.output_tokens, reasoning or 0)
            self.bill = Bill(counts, cache.cache_write_tokens or 0, 0, usage.cost_usd)
        if kind == "response.failed" or response.error or response.status in ("failed", "cancelled"):
            raise reported(response.error)
        if kind == "response.incomplete" or response.status == "incomplete":
            reason = (response.incomplete_details or {}).get("reason")
            self.cut_off, self.filtered = reason == "max_output_tokens", reason == "content_filter"
            if not (self.cut_off or self.filtered):
                raise reported(reason, "the provider left the answer incomplete: ")
        # The Codex backend leaves `output` empty, and some other servers send items nowhere else.
        for item in max(self._items, response.output or [], key=len):
            self._on_item(item)
        if self.cut_off and len(self.calls) < len(self._calls_announced):
            self._on_item(self._calls_announced[-1])
        self.closed = True
        self.finished = len(self.calls) >= len(self._calls_announced)

    def _on_item(self, raw: Json) -> None:
        item = self.convert(raw, _Output)
        if item.type == "reasoning" and (raw.get("encrypted_content") or item.content):
            self._layout.append(["own", raw])
            self._worth_replaying = True
        elif item.type == "function_call":
            self.open_call(item.call_id, item.name).add(item.arguments)
            self.cut_off |= item.status == "incomplete"
            self._layout.append(["call", self._identity(item)])
        elif item.type == "message":
            text = "".join(part.text or part.refusal or "" for part in item.content or ())
            if not self._text_streamed:
                self.text.append(text)
            self._layout.append(
                ["text", self._identity(item) | ({"phase": item.phase} if item.phase else {}), len(text)]
            )
            self._worth_replaying |= bool(item.phase)

    def _identity(self, item: _Output) -> Json:
        """OpenAI pairs an item with the reasoning before it by id, and refuses either without the other."""
        reasoned = any(entry[0] == "own" for entry in self._layout)
        return {"id": item.id, "status": "completed"} if reasoned and item.id else {}

    def replay(self) -> list[list[Any]] | None:
        return self._layout if self._worth_replaying else None


WIRE = Wire("responses", "responses", _fields, _tool, b"input", _history, _ResponsesReader)
