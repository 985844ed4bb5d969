"""Anthropic's Messages wire."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from axlr.core.attachments import PDF
from axlr.core.usage import Usage
from axlr.core.values import Json
from axlr.providers.failures import reported
from axlr.providers.history import call_id, content_of, in_base64
from axlr.providers.prices import Bill
from axlr.providers.profiles import ModelProfile
from axlr.providers.reader import CallDraft, Charged, Reader, Tokens
from axlr.providers.schemas import adapted
from axlr.providers.types import InlineMedia, Item, ModelCall, ModelRequest, ToolSpec
from axlr.providers.wire import NO_REASONING, Settings, Wire, call_name, encoded, forced_tool, in_place, with_options

# The wire has no default for max_tokens.
DEFAULT_OUTPUT_TOKENS = 16384
_FEWEST_THINKING_TOKENS = 1024
_THINKING_TOKENS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384}
_MOST_THINKING_TOKENS = 32768


def _fields(request: ModelRequest, settings: Settings) -> Json:
    limit = settings.output_limit or settings.profile.output_tokens or DEFAULT_OUTPUT_TOKENS
    # At the top, cache_control follows the end of the history by itself, so no marker moves between steps.
    fields: Json = {
        "model": settings.model,
        "stream": True,
        "max_tokens": limit,
        "cache_control": {"type": "ephemeral"},
    }
    fields = with_options(fields | _thinking(settings, limit), settings)
    if request.output_schema:
        answer = {"type": "json_schema", "schema": request.output_schema}
        fields["output_config"] = fields.get("output_config", {}) | {"format": answer}
    if request.system.strip():
        # A second marker lets sessions share the tools and the system prompt.
        marker = {"cache_control": fields["cache_control"]} if "cache_control" in fields else {}
        fields["system"] = [{"type": "text", "text": request.system, **marker}]
    if name := forced_tool(request, settings.profile):
        fields["tool_choice"] = {"type": "tool", "name": name}
    if name or request.max_output_tokens:
        # Thinking is refused beside a forced tool, and with a budget above max_tokens.
        fields.pop("thinking", None)
    return fields


def _thinking(settings: Settings, limit: int) -> Json:
    effort, style = settings.effort, settings.profile.thinking
    option = settings.options.get("thinking")
    # An option may name a type that takes neither `display` nor a budget.
    own_type = isinstance(option, dict) and option.get("type", "adaptive") != "adaptive"
    if style == "budget":
        budget = min(_THINKING_TOKENS.get(effort, _MOST_THINKING_TOKENS), limit // 2) if effort and not own_type else 0
        return {"thinking": {"type": "enabled", "budget_tokens": budget}} if budget >= _FEWEST_THINKING_TOKENS else {}
    fields: Json = {"output_config": {"effort": effort}} if effort else {}
    if (effort or style == "by_default") and not own_type:
        fields["thinking"] = {"type": "adaptive", "display": "summarized"}
    return fields


def _tool(tool: ToolSpec, profile: ModelProfile) -> Json:
    schema = adapted(tool.schema, plain=profile.plain_schemas)
    return {"name": tool.name, "description": tool.description, "input_schema": schema}


def _history(system: str, items: Sequence[Item], settings: Settings) -> list[bytes]:
    """The results of one step must share a user message. They are always sent together, so it never changes."""
    parts: list[bytes] = []
    results: list[bytes] = []
    for item in items:
        data = encoded(item, settings.profile, _entries)
        if item.role == "tool":
            results.append(data)
            continue
        if results:
            parts.append(_results_message(results))
            results = []
        if data:
            parts.append(data)
    return [*parts, _results_message(results)] if results else parts


def _results_message(results: list[bytes]) -> bytes:
    return b'{"role":"user","content":[%s]}' % b",".join(results)


def _block(part: str | InlineMedia) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    source = {"type": "base64", "media_type": part.media_type, "data": in_base64(part)}
    return {"type": "document" if part.media_type == PDF else "image", "source": source}


def _entries(item: Item, profile: ModelProfile) -> list[Json]:
    """Anthropic refuses text that is only white space, an empty error and an empty message."""
    if item.role == "assistant":
        return [{"role": "assistant", "content": _step(item, profile)}] if item.calls or item.text.strip() else []
    parts = content_of(item, profile)
    content = (parts if parts.strip() else "(empty)") if isinstance(parts, str) else list(map(_block, parts))
    if item.role == "user":
        return [{"role": "user", "content": content}]
    answered = call_id(item.call_id, profile)
    return [{"type": "tool_result", "tool_use_id": answered, "content": content, "is_error": item.is_error}]


def _step(item: Item, profile: ModelProfile) -> list[Json]:
    blocks: list[Json] = []
    for part, fields in in_place(item, profile):
        if part is None:
            blocks.append(fields)
        elif isinstance(part, ModelCall):
            call = {"id": call_id(part.id, profile), "name": call_name(part), "input": part.arguments}
            blocks.append({"type": "tool_use", **call})
        elif part.strip():
            blocks.append({"type": "text", "text": part})
    if profile.calls_need_reasoning and blocks[0]["type"] != "thinking":
        blocks.insert(0, {"type": "thinking", "thinking": NO_REASONING, "signature": ""})
    return blocks


class _CacheWrites(Struct, gc=False):
    ephemeral_1h_input_tokens: Tokens | None = None


class _OutputDetails(Struct, gc=False):
    thinking_tokens: Tokens = 0


class _MessageUsage(Charged, gc=False):
    cache_creation: _CacheWrites | None = None
    input_tokens: Tokens | None = None
    cache_creation_input_tokens: Tokens | None = None
    cache_read_input_tokens: Tokens | None = None
    output_tokens: Tokens | None = None
    output_tokens_details: _OutputDetails | None = None


class _Message(Struct, gc=False):
    usage: _MessageUsage | None = None


class _Block(Struct, gc=False):
    """The start of a content block, a delta to one, or the delta to the whole message."""

    type: str = ""
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    data: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    partial_json: str | None = None
    stop_reason: str | None = None


class _MessageEvent(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: _Block | None = None
    content_block: _Block | None = None
    message: _Message | str | None = None
    usage: _MessageUsage | None = None
    error: Any = None


class _Draft(Struct):
    start: _Block
    parts: list[str]
    signature: str = ""
    call: CallDraft | None = None


class _MessagesReader(Reader[_MessageEvent]):
    decoder = msgspec.json.Decoder(_MessageEvent, strict=False)

    def __init__(self) -> None:
        super().__init__()
        self._blocks: list[_Draft] = []
        self._by_index: dict[int, _Draft] = {}
        self._counts = _MessageUsage()

    def on_event(self, event: _MessageEvent) -> None:
        kind, delta = event.type, event.delta
        if kind == "content_block_delta" and delta is not None:
            block = self._by_index.get(event.index) or self._open(
                event.index, _Block(delta.type.removesuffix("_delta"))
            )
            if delta.text:
                self.text.append(delta.text)
                block.parts.append(delta.text)
            else:
                self._extend(block, delta)
        elif kind == "content_block_start" and event.content_block:
            self._open(event.index, event.content_block)
        elif kind == "message_start" and isinstance(event.message, _Message):
            self._count(event.message.usage)
        elif kind == "message_delta":
            self._count(event.usage)
            if delta and delta.stop_reason:
                self._on_stop(delta.stop_reason)
        elif kind == "message_stop":
            self.closed = True
        elif kind == "error" or event.error:
            raise reported(event.error or event.message)

    def _open(self, index: int, start: _Block) -> _Draft:
        block = self._by_index[index] = _Draft(start, [])
        self._blocks.append(block)
        if start.type == "tool_use":
            block.call = self.open_call(start.id, start.name)
        if start.text:
            self.text.append(start.text)
            block.parts.append(start.text)
        self._extend(block, start)
        return block

    def _extend(self, block: _Draft, delta: _Block) -> None:
        if delta.thinking:
            self.reason(delta.thinking)
            block.parts.append(delta.thinking)
        if delta.signature:
            block.signature += delta.signature
        if block.call:
            block.call.add(delta.partial_json)

    def _count(self, usage: _MessageUsage | None) -> None:
        """Counts are running totals, and a later report may leave some out. `input_tokens` excludes the cache."""
        if usage is None:
            return
        given = {name: value for name, value in msgspec.structs.asdict(usage).items() if value}
        counts = self._counts = msgspec.structs.replace(self._counts, **given)
        cached = counts.cache_read_input_tokens or 0
        written = counts.cache_creation_input_tokens or 0
        for_an_hour = (counts.cache_creation or _CacheWrites()).ephemeral_1h_input_tokens or 0
        total = (counts.input_tokens or 0) + written + cached
        thinking = (counts.output_tokens_details or _OutputDetails()).thinking_tokens
        if total or counts.output_tokens:
            tokens = Usage(1, total, cached, counts.output_tokens or 0, thinking)
            self.bill = Bill(tokens, written, for_an_hour, counts.cost_usd)

    def _on_stop(self, reason: str) -> None:
        if reason in ("model_context_window_exceeded", "schema_enforcement_failed"):
            raise reported(reason, "the provider ended the answer early: ")
        self.finished = True
        self.cut_off, self.filtered = reason == "max_tokens", reason == "refusal"
        for block in self._blocks:
            # Some gateways put the whole input in the block's start.
            if block.call and not block.call.fragments:
                block.call.add(block.start.input)

    def replay(self) -> list[list[Any]] | None:
        layout: list[list[Any]] = []
        for block in self._blocks:
            kind = block.start.type
            if kind == "thinking":
                layout.append(["own", {"type": kind, "thinking": "".join(block.parts), "signature": block.signature}])
            elif kind == "redacted_thinking":
                layout.append(["own", {"type": kind, "data": block.start.data}])
            elif kind == "tool_use":
                layout.append(["call", {}])
            elif kind == "text":
                layout.append(["text", {}, sum(map(len, block.parts))])
        return layout if any(entry[0] == "own" for entry in layout) else None


WIRE = Wire("messages", "messages", _fields, _tool, b"messages", _history, _MessagesReader)
