"""What the three wires share in writing a request."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import Struct
from msgspec.json import encode

from axlr.config.provider_types import WireName
from axlr.core.values import Json
from axlr.providers.history import shaped
from axlr.providers.outputs import constrainable
from axlr.providers.profiles import ModelProfile
from axlr.providers.reader import Reader
from axlr.providers.schemas import adapted
from axlr.providers.types import Item, ModelCall, ModelRequest, ToolSpec

# The conversation and the way that it travels are never an operator's option.
_RESERVED = frozenset({"model", "stream", "store", "tools", "system", "instructions", "messages", "input"})
NO_REASONING = " "
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


class Settings(Struct, frozen=True):
    """What the model's configuration and the request together ask for."""

    model: str
    effort: str | None
    max_output_tokens: int | None
    options: Mapping[str, object]
    profile: ModelProfile

    @property
    def output_limit(self) -> int | None:
        """What is asked for, as far as the model allows it."""
        asked, most = self.max_output_tokens, self.profile.output_tokens
        return min(asked, most) if asked and most else asked


@dataclass(frozen=True, slots=True)
class Wire:
    name: WireName
    path: str
    fields: Callable[[ModelRequest, Settings], Json]
    """Every field of the body but the tools and the history."""
    tool: Callable[[ToolSpec, ModelProfile], Json]
    history_field: bytes
    history: Callable[[str, Sequence[Item], Settings], list[bytes]]
    """From the system prompt and the items to the history's entries."""
    reader: Callable[[], Reader[Any]]

    def body(self, request: ModelRequest, settings: Settings) -> bytes:
        """The history comes last, so one step's body less its closing `]}` is the start of the next step's."""
        profile = settings.profile
        if request.output_schema is not None:
            request = constrainable(request, profile)
        head = encode(self.fields(request, settings))[:-1]
        tools = request.tools.encoded.get((self.name, profile))
        if tools is None:
            specs = [self.tool(tool, profile) for tool in request.tools.specs]
            tools = request.tools.encoded[self.name, profile] = b',"tools":' + encode(specs) if specs else b""
        parts = self.history(request.system, shaped(request.items, profile), settings) or [b""]
        parts[0] = b'%s%s,"%s":[%s' % (head, tools, self.history_field, parts[0])
        parts[-1] += b"]}"
        return b",".join(parts)


def encoded(item: Item, profile: ModelProfile, entries: Callable[[Item, ModelProfile], list[Json]]) -> bytes:
    """The item's entries, from its cache. It is empty if there are none."""
    if item.encoded is None or item.encoded[0] is not profile:
        item.encoded = profile, encode(entries(item, profile))[1:-1]
    return item.encoded[1]


def with_options(fields: Json, settings: Settings) -> Json:
    """The operator's options go over ours as a JSON merge patch: objects merge, and null removes a field."""
    for path in settings.profile.without:
        outer, _, inner = path.partition(".")
        if fields.get(outer):
            fields = _merged(fields, {outer: {inner: None} if inner else None})
    return _merged(fields, {name: value for name, value in settings.options.items() if name not in _RESERVED})


def forced_tool(request: ModelRequest, profile: ModelProfile) -> str | None:
    return None if "tool_choice" in profile.without else request.forced_tool


def function_of(tool: ToolSpec, profile: ModelProfile) -> Json:
    """A tool on OpenAI's two wires. Responses takes one for strict unless it is told otherwise."""
    schema = adapted(tool.schema, plain=profile.plain_schemas)
    strictness = {} if "strict" in profile.without else {"strict": False}
    return {"name": tool.name, "description": tool.description, "parameters": schema, **strictness}


def _merged(fields: Json, patch: Mapping[str, object]) -> Json:
    merged = dict(fields)
    for name, value in patch.items():
        ours = merged.get(name)
        merged[name] = _merged(ours, value) if isinstance(ours, dict) and isinstance(value, dict) else value
    return {name: value for name, value in merged.items() if value is not None}


def call_name(call: ModelCall) -> str:
    """A model may invent a name that its own provider refuses to take back."""
    return _NOT_IN_A_NAME.sub("_", call.name)[:64] or "_"


def in_place(item: Item, profile: ModelProfile) -> Iterator[tuple[str | ModelCall | None, Json]]:
    """An assistant item's parts in the order that the model made them, each with the fields to send it back with.

    The replay is a list of `["own", block]` for reasoning, `["text", fields, length]` and `["call", fields]`.
    """
    text, calls = item.text, list(item.calls)
    for kind, fields, *length in (profile.takes_reasoning and item.replay) or ():
        if kind == "own":
            yield None, fields
        elif kind == "text":
            yield text[: length[0]], fields
            text = text[length[0] :]
        elif calls:
            yield calls.pop(0), fields
    yield text, {}
    for call in calls:
        yield call, {}
