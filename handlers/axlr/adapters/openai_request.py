"""Reading a request of OpenAI's Responses API.

The types are ours because the `openai` package takes 0.4 s to import, and its request types check nothing. The tests
hold the replies to its models.
"""

import mimetypes
import re
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from axlr.adapters.bookmarks import Bookmark
from axlr.adapters.inputs import CallAnswer, Said, attachment, client_tool, joined
from axlr.core.values import Json
from axlr.transports.refusals import AdapterError
from axlr.transports.schema_errors import quoted

T = TypeVar("T")

MAX_METADATA_KEYS = 14
"""A session has room for 16, and two help to recognise a retry."""
_NEUTRAL: Json = {
    "background": False,
    "include": [],
    "parallel_tool_calls": True,
    "store": True,
    "tool_choice": "auto",
    "top_logprobs": 0,
}
"""With these values, a parameter asks for what happens anyway."""
_HINTS = {
    *("temperature", "top_p", "max_output_tokens", "reasoning", "parallel_tool_calls", "truncation"),
    *("store", "include", "stream_options", "service_tier", "user", "safety_identifier"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
}
"""Front ends send these unasked. The agent's configuration decides them, and the reply says so."""
_TEXT_FIELDS = {"input_text": "text", "output_text": "text", "refusal": "refusal"}
_INSTRUCTING = ("system", "developer")
_data_url = re.compile(r"data:([^,]{0,200});base64,").match


class _Part(Struct):
    type: str
    text: str = ""
    refusal: str = ""
    image_url: str | None = None
    file_data: str | None = None
    filename: str | None = None


class InputItem(Struct):
    """The fields of every kind of input item that is supported."""

    type: str | None = None
    id: str | None = None
    role: Literal["user", "assistant", "system", "developer"] | None = None
    content: str | list[_Part] | None = None
    call_id: str | None = None
    name: str = ""
    arguments: str = ""
    output: str | list[_Part] | None = None
    approval_request_id: str | None = None
    approve: bool | None = None
    reason: str | None = None

    @property
    def answers(self) -> bool:
        return self.type in ("function_call_output", "mcp_approval_response")

    @property
    def source_id(self) -> str | None:
        """Of the output item that this one repeats or answers."""
        return self.approval_request_id if self.type == "mcp_approval_response" else self.call_id or self.id

    def answer(self, place: Bookmark) -> CallAnswer:
        if self.type == "mcp_approval_response":
            if self.approve is None:
                raise invalid("input", "an mcp_approval_response needs approve, true or false")
            return CallAnswer.decision(place.call_id, place.revision, self.approve, self.reason)
        said = _said("tool", self.output)
        if said.attachments:
            raise unsupported("input", "a function's output can only be text")
        return CallAnswer(place.call_id, {"output": said.text})

    def said(self) -> Said | None:
        """None for what is no part of the conversation's text."""
        match self.type or ("message" if self.role else "item_reference"):
            case "message" if self.role:
                return None if self.role in _INSTRUCTING else _said(self.role, self.content)
            case "reasoning":
                return None
            case "function_call" | "mcp_approval_request" | "mcp_call":
                return _said("assistant", joined([f"{self.name}({self.arguments})", _said("", self.output).text]))
            case "function_call_output":
                return _said("tool", self.output)
            case "mcp_approval_response":
                return Said("approver", "approved" if self.approve else "denied")
            case "item_reference":
                raise AdapterError(404, "not_found", f"there is no item {quoted(self.id or '')}", "input")
            case kind:
                raise unsupported("input", f"an item of type {quoted(kind)} is not supported, or lacks its role")


class _Tool(Struct):
    type: str
    name: str = ""
    description: str | None = None
    parameters: Json | None = None


class _Format(Struct):
    type: Literal["text", "json_object", "json_schema"]
    schema: Json | None = None
    description: str | None = None


class _TextOptions(Struct, forbid_unknown_fields=True):
    format: _Format | None = None
    verbosity: str | None = None


@dataclass(slots=True)
class ResponseRequest:
    agent: str
    items: list[InputItem]
    previous_response_id: str | None
    stream: bool
    metadata: dict[str, str]
    terms: Json
    """Prompt's arguments for the instructions, the functions and the format."""
    ignored: list[str]


def read(body: Json) -> ResponseRequest:
    rest = {name: value for name, value in body.items() if value is not None and value != _NEUTRAL.get(name)}

    def take(name: str, kind: type[T] | Any, default: T) -> T:
        try:
            value: T = msgspec.convert(rest.pop(name), kind) if name in rest else default
        except msgspec.ValidationError as error:
            raise invalid(name, str(error)) from None
        return value

    if isinstance(rest.get("input"), str):
        rest["input"] = [{"role": "user", "content": rest["input"]}]
    items: list[InputItem] = take("input", list[InputItem], [])
    tools: list[_Tool] = take("tools", list[_Tool], [])
    text = take("text", _TextOptions, _TextOptions())
    terms: Json = {"client_tools": [_function(tool) for tool in tools]}
    system = [_said("", item.content) for item in items if item.role in _INSTRUCTING]
    if any(each.attachments for each in system):
        raise unsupported("input", "a system or developer message can only be text")
    if instructions := joined([take("instructions", str, ""), *(each.text for each in system)]):
        terms["instructions"] = instructions
    if text.format and text.format.type != "text":
        terms["output_schema"] = _output_schema(text.format)
    request = ResponseRequest(
        agent=take("model", str, ""),
        items=items,
        previous_response_id=take("previous_response_id", str, "") or None,
        stream=take("stream", bool, False),
        metadata=take("metadata", dict[str, str], {}),
        terms=terms,
        ignored=[*rest, *["text.verbosity"] * bool(text.verbosity)],
    )
    if (name := min(rest.keys() - _HINTS, default=None)) is not None:
        only = f" other than {msgspec.json.encode(_NEUTRAL[name]).decode()}" if name in _NEUTRAL else ""
        raise unsupported(name[:100], f"this parameter is not supported{only}")
    if len(request.metadata) > MAX_METADATA_KEYS:
        raise invalid("metadata", f"it may have {MAX_METADATA_KEYS} keys")
    if not request.agent:
        raise invalid("model", "name an agent; GET /openai/v1/models lists them")
    return request


def invalid(param: str, cause: str) -> AdapterError:
    return AdapterError(400, "invalid_value", f"{param}: {cause}", param)


def unsupported(param: str, cause: str) -> AdapterError:
    return AdapterError(400, "unsupported_parameter", f"{param}: {cause}", param)


def _function(tool: _Tool) -> Json:
    if tool.type != "function":
        raise unsupported("tools", f"only functions can be given, not {quoted(tool.type)}; an agent has its own tools")
    return client_tool(tool.name, tool.description, tool.parameters)


def _output_schema(form: _Format) -> Json:
    if form.type == "json_object":
        return {"type": "object"}
    if form.schema is None:
        raise invalid("text", "the format json_schema needs a schema")
    return ({"description": form.description} if form.description else {}) | form.schema


def _said(role: str, content: str | list[_Part] | None) -> Said:
    if not isinstance(content, list):
        return Said(role, content or "")
    texts = [getattr(part, _TEXT_FIELDS[part.type]) for part in content if part.type in _TEXT_FIELDS]
    return Said(role, joined(texts), [_attachment(part) for part in content if part.type not in _TEXT_FIELDS])


def _attachment(part: _Part) -> Json:
    if part.type not in ("input_image", "input_file"):
        raise unsupported("input", f"content of type {quoted(part.type)} is not supported")
    name, data = part.filename or part.type.removeprefix("input_"), part.image_url or part.file_data or ""
    if found := _data_url(data):
        return attachment(name, found[1], data[found.end() :])
    if part.file_data:
        return attachment(name, mimetypes.types_map.get("." + name.rpartition(".")[2].lower(), "text/plain"), data)
    raise unsupported("input", f"an {part.type} must be a base64 data: URL; the server fetches no URL or file id")
