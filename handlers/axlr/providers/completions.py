"""OpenAI's Chat Completions wire, with the additions of the servers that copy it."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.json import encode

from axlr.core.attachments import PDF
from axlr.core.usage import Usage
from axlr.core.values import Json
from axlr.providers.failures import reported
from axlr.providers.history import NO_ANSWER, call_id, content_of, data_url, has_media, parts_of
from axlr.providers.outputs import named_format
from axlr.providers.prices import Bill
from axlr.providers.profiles import ModelProfile
from axlr.providers.reader import CallDraft, Charged, Reader, TokenDetails, Tokens
from axlr.providers.types import InlineMedia, Item, ModelRequest, ToolSpec
from axlr.providers.wire import NO_REASONING, Settings, Wire, call_name, encoded, forced_tool, function_of, with_options

_LIMIT_FIELDS = ("max_completion_tokens", "max_tokens")
_NO_ANSWER = encode({"role": "assistant", "content": NO_ANSWER})
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def _fields(request: ModelRequest, settings: Settings) -> Json:
    profile = settings.profile
    fields: Json = {
        "model": settings.model,
        "stream": True,
        "stream_options": {"include_usage": True},
        "reasoning_effort": settings.effort or (profile.effort_with_tools if request.tools.specs else None),
        "cache_control": _cache_marker(settings),
    }
    fields = with_options(fields, settings)
    if request.output_schema:
        fields["response_format"] = {"type": "json_schema", "json_schema": named_format(request.output_schema)}
    if limit := settings.output_limit:
        fields[next((name for name in _LIMIT_FIELDS if name in fields), profile.limit_field)] = limit
    if name := forced_tool(request, profile):
        fields["tool_choice"] = {"type": "function", "function": {"name": name}}
    return fields


def _cache_marker(settings: Settings) -> object:
    if settings.profile.cache_markers and "cache_control" not in settings.profile.without:
        return settings.options.get("cache_control", {"type": "ephemeral"})
    return None


def _tool(tool: ToolSpec, profile: ModelProfile) -> Json:
    return {"type": "function", "function": function_of(tool, profile)}


def _history(system: str, items: Sequence[Item], settings: Settings) -> list[bytes]:
    """A result can hold only text, so the media of a step's results follow the last of them, in a user message."""
    profile, marker = settings.profile, _cache_marker(settings)
    content = [{"type": "text", "text": system, "cache_control": marker}] if marker else system
    entries = [encode({"role": "system", "content": content})] if system else []
    shown: list[InlineMedia] = []
    for item in items:
        if shown and item.role != "tool":
            entries += _media_messages(shown, profile)
            shown = []
        if data := encoded(item, profile, _entries):
            entries.append(data)
        if item.role == "tool" and has_media(item):
            shown += [part for part in parts_of(item, profile) if isinstance(part, InlineMedia)]
    return entries + _media_messages(shown, profile) if shown else entries


def _entries(item: Item, profile: ModelProfile) -> list[Json]:
    if item.role == "assistant":
        return [_assistant(item, profile)] if item.text or item.calls else []
    content = content_of(item, profile)
    if item.role == "user":
        return [{"role": "user", "content": content if isinstance(content, str) else list(map(_part, content))}]
    if not isinstance(content, str):
        content = "".join(part if isinstance(part, str) else "\n[The file follows in a message.]\n" for part in content)
    return [{"role": "tool", "tool_call_id": call_id(item.call_id, profile), "content": content}]


def _media_messages(media: list[InlineMedia], profile: ModelProfile) -> list[bytes]:
    content = [_part("These files are from the tool results above, and not from the user."), *map(_part, media)]
    return [_NO_ANSWER] * profile.answers_results + [encode({"role": "user", "content": content})]


def _part(part: str | InlineMedia) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if part.media_type == PDF:
        return {"type": "file", "file": {"filename": part.name or "document.pdf", "file_data": data_url(part)}}
    return {"type": "image_url", "image_url": {"url": data_url(part)}}


def _assistant(item: Item, profile: ModelProfile) -> Json:
    message: Json = {"role": "assistant", "content": item.text or None}
    calls: list[Json] = [
        {
            "id": call_id(call.id, profile),
            "type": "function",
            "function": {"name": call_name(call), "arguments": encode(call.arguments).decode()},
        }
        for call in item.calls
    ]
    if calls:
        message["tool_calls"] = calls
    if not profile.takes_reasoning:
        return message
    if item.replay:
        _restore_reasoning(message, calls, item)
    if profile.calls_need_reasoning and not message.get("reasoning_content"):
        message["reasoning_content"] = NO_REASONING
    if profile.calls_need_signature and calls:
        calls[0].setdefault("extra_content", _NO_SIGNATURE)
    return message


def _restore_reasoning(message: Json, calls: list[Json], item: Item) -> None:
    message |= item.replay["fields"]
    if thinking := message.pop("thinking", None):
        message["content"] = [{"type": "thinking", "thinking": [{"type": "text", "text": thinking}]}]
        message["content"] += [{"type": "text", "text": item.text}] if item.text else []
    renamed = {}
    for call, (given_id, extra) in zip(calls, item.replay["calls"], strict=False):
        renamed[given_id] = call["id"]
        if extra is not None:
            call["extra_content"] = extra
    if details := message.get("reasoning_details"):
        # OpenRouter ties a Gemini thought signature to its call by the call's id.
        message["reasoning_details"] = [
            detail | {"id": renamed[id]} if (id := str(detail.get("id"))) in renamed else detail for detail in details
        ]


class _FunctionDelta(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _CallDelta(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _FunctionDelta | None = None
    extra_content: Any = None


class _ContentPart(Struct, gc=False):
    """Mistral's reasoning models send content as a list of these."""

    text: str = ""
    thinking: "list[_ContentPart] | str" = ""


class _Delta(Struct, gc=False):
    content: str | list[_ContentPart] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[Json] | None = None
    extra_content: Any = None
    tool_calls: list[_CallDelta] | None = None


class _Choice(Struct, gc=False):
    index: int | None = 0
    delta: _Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class _ChunkUsage(Charged, gc=False):
    prompt_tokens: Tokens | None = None
    completion_tokens: Tokens | None = None
    total_tokens: Tokens | None = None
    prompt_tokens_details: TokenDetails | None = None
    completion_tokens_details: TokenDetails | None = None
    cache_creation_input_tokens: Tokens | None = None
    """LiteLLM's name for the cache writes."""


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _ChunkUsage | None = None
    error: Any = None
    message: Any = None


class _CompletionsReader(Reader[_Chunk]):
    decoder = msgspec.json.Decoder(_Chunk, strict=False)

    def __init__(self) -> None:
        super().__init__()
        self._reasoning: dict[str, list[str]] = {}
        self._details: list[tuple[Json, list[str]]] = []
        self._extra: Any = None
        self._call_extras: dict[int, Any] = {}
        self._by_index: dict[int | None, CallDraft] = {}

    def on_event(self, event: _Chunk) -> None:
        if event.usage is not None:
            self._count(event.usage)
        if event.error or not event.choices:
            if event.error or event.message:
                raise reported(event.error or event.message)
            return
        choice = event.choices[0]
        if choice.index:
            return
        if (delta := choice.delta) is not None:
            if delta.reasoning_content is not None or delta.reasoning or delta.reasoning_details or delta.extra_content:
                self._on_reasoning(delta)
            if content := delta.content or delta.refusal:
                if isinstance(content, str):
                    self.text.append(content)
                else:
                    self._on_parts(content)
            if delta.tool_calls:
                for call in delta.tool_calls:
                    self._on_call(call)
        if choice.finish_reason or choice.error:
            self._on_finish(choice)

    def _count(self, usage: _ChunkUsage) -> None:
        """Some servers repeat a running total in every chunk, so the last one stands."""
        if usage.prompt_tokens is None and usage.completion_tokens is None:
            return
        given = usage.prompt_tokens or 0
        # Gemini and xAI count reasoning in the total alone.
        made = max(usage.completion_tokens or 0, (usage.total_tokens or 0) - given)
        cache = usage.prompt_tokens_details or TokenDetails()
        reasoning = (usage.completion_tokens_details or TokenDetails()).reasoning_tokens
        written = cache.cache_write_tokens or usage.cache_creation_input_tokens or 0
        self.bill = Bill(Usage(1, given, cache.cached_tokens or 0, made, reasoning or 0), written, 0, usage.cost_usd)

    def _on_finish(self, choice: _Choice) -> None:
        if choice.error or choice.finish_reason in ("error", "insufficient_system_resource", "abort"):
            raise reported(choice.error or f"the provider ended the answer with reason {choice.finish_reason!r}")
        self.finished = True
        self.filtered |= choice.finish_reason == "content_filter"
        self.cut_off |= choice.finish_reason in ("length", "model_length")

    def _on_reasoning(self, delta: _Delta) -> None:
        """Servers that use several of these fields put the same text in each."""
        if delta.reasoning_content is not None:
            self._reasoning.setdefault("reasoning_content", []).append(delta.reasoning_content)
        if delta.reasoning:
            self._reasoning.setdefault("reasoning", []).append(delta.reasoning)
        detailed = "".join(map(self._on_detail, delta.reasoning_details or ()))
        self._extra = delta.extra_content or self._extra
        if text := delta.reasoning_content or delta.reasoning or detailed:
            self.reason(text)

    def _on_detail(self, detail: Json) -> str:
        """OpenRouter streams one block as many fragments, the last of which has the signature."""
        text = str(detail.get(_text_field(detail)) or "")
        last = self._details[-1][0] if self._details else {}
        same = all(last.get(name) == detail.get(name) for name in ("type", "index"))
        if _text_field(detail) and same and not last.get("signature"):
            last |= {name: value for name, value in detail.items() if value}
            self._details[-1][1].append(text)
        else:
            self._details.append((detail, [text]))
        return text

    def _on_parts(self, parts: list[_ContentPart]) -> None:
        for part in parts:
            if part.thinking:
                text = part.thinking if isinstance(part.thinking, str) else "".join(p.text for p in part.thinking)
                self._reasoning.setdefault("thinking", []).append(text)
                self.reason(text)
            if part.text:
                self.text.append(part.text)

    def _on_call(self, delta: _CallDelta) -> None:
        function = delta.function or _FunctionDelta()
        call = self._continued(delta, function) or self.open_call(delta.id, None)
        self._by_index[delta.index] = call
        call.id = call.id or delta.id or ""
        if function.name and function.name != call.name:
            call.name += function.name
        call.add(function.arguments)
        if delta.extra_content is not None:
            self._call_extras[id(call)] = delta.extra_content

    def _continued(self, delta: _CallDelta, function: _FunctionDelta) -> CallDraft | None:
        """Neither `index` nor `id` can be trusted alone: servers leave out, repeat and empty both."""
        call = self._by_index.get(delta.index)
        if delta.id and (call is None or call.id not in ("", delta.id)):
            if function.name:
                return None
            return next((known for known in reversed(self.calls) if known.id == delta.id), call)
        if call is None:
            return self.calls[-1] if self.calls and not function.name else None
        # A name and fresh arguments after whole ones open another call.
        again = function.name and function.arguments and call.fragments and call.fragments[-1].rstrip().endswith("}")
        return None if again and call.finish().fault is None else call

    def check_complete(self) -> None:
        # Some servers never give a finish reason. [DONE] stands in for it, unless it follows half a call.
        if self.closed and self.started and not self.finished:
            self.finished = all(call.fragments and call.finish().fault is None for call in self.calls)
        super().check_complete()

    def replay(self) -> Json | None:
        fields: Json = {name: "".join(parts) for name, parts in self._reasoning.items()}
        if self._details:
            fields["reasoning_details"] = [
                detail | {_text_field(detail): "".join(parts)} if any(parts) else detail
                for detail, parts in self._details
            ]
        if self._extra:
            fields["extra_content"] = self._extra
        if not fields and not self._call_extras:
            return None
        return {"fields": fields, "calls": [[call.id, self._call_extras.get(id(call))] for call in self.calls]}


def _text_field(detail: Json) -> str:
    return {"reasoning.text": "text", "reasoning.summary": "summary"}.get(str(detail.get("type")), "")


WIRE = Wire("completions", "chat/completions", _fields, _tool, b"messages", _history, _CompletionsReader)
