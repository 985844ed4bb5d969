"""What goes to a model and what comes back, the same for every wire."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import Struct
from msgspec.json import encode

from axlr.core.content import Text, text_of
from axlr.core.usage import Usage
from axlr.core.values import Json

Role = Literal["user", "assistant", "tool"]


class ModelCall(Struct, frozen=True):
    """From a model, `id` is the provider's own and may be empty or reused. To a model, it is unique in the request."""

    id: str
    name: str
    arguments: Json
    fault: str | None = None
    """Why the model's arguments were not a JSON object; `arguments` is then empty."""


@dataclass(frozen=True, slots=True)
class InlineMedia:
    """An image or a document, with its bytes."""

    media_type: str
    data: bytes
    name: str = ""


@dataclass(slots=True)
class Item:
    """One entry of the history. A `tool` item answers the call `call_id` of the assistant item before it."""

    role: Role
    content: Sequence[Text | InlineMedia]
    calls: Sequence[ModelCall] = ()
    call_id: str = ""
    is_error: bool = False
    replay: Any = None
    """The `ModelReply.replay` of this step, if the model that is asked now is the one that gave it."""
    encoded: tuple[object, bytes] | None = None
    """The wire's cache, with the profile that it is for. An item is made for one model, so it is encoded once."""

    @classmethod
    def of(cls, role: Role, text: str, calls: Sequence[ModelCall] = (), **fields: Any) -> "Item":
        return cls(role, [Text(text)], calls, **fields)

    @property
    def text(self) -> str:
        return text_of(self.content)


@dataclass(frozen=True, slots=True)
class ToolSpec:
    name: str
    description: str
    schema: Json


@dataclass(slots=True)
class ToolSet:
    """The tools of a request. The same object is passed for as long as they are the same."""

    specs: Sequence[ToolSpec] = ()
    encoded: dict[object, bytes] = field(default_factory=dict)
    """The wires' cache."""


class ModelRequest(Struct, frozen=True):
    session_id: str
    system: str
    items: Sequence[Item]
    tools: ToolSet
    effort: str | None = None
    forced_tool: str | None = None
    """Some models cannot be made to call a tool, and are only offered it."""
    max_output_tokens: int | None = None
    output_schema: Json | None = None
    """What the answer must fit. The history says so too, since not every provider can be told."""
    last_repair: bool = False
    """The tools may be left out, where only that lets the provider hold the answer to its schema."""
    needs_media: bool = False
    """The latest images and documents are what is being asked about, so the request is never made without them."""

    @property
    def text_bytes(self) -> int:
        size = len(self.system) + sum(len(tool.description) + len(encode(tool.schema)) for tool in self.tools.specs)
        for item in self.items:
            size += len(item.text.encode()) + sum(len(encode(call.arguments)) for call in item.calls)
        return size


class ModelReply(Struct, frozen=True):
    """A whole model step. All of its text is valid Unicode."""

    text: str
    reasoning: str
    calls: Sequence[ModelCall]
    usage: Usage
    replay: Any = None
    """JSON that only the wire understands: reasoning as it was received, signatures included."""
    cut_off: bool = False
    """The step ended at the limit on output tokens, so its text or its last call is not whole."""


Delta = tuple[Literal["text", "reasoning"], str]


@dataclass(frozen=True, slots=True)
class Retry:
    """The request failed before any output, and is made again after `delay_seconds`."""

    attempt: int
    delay_seconds: float
    message: str


class Piece(Struct, frozen=True):
    """All that arrived since the last piece was taken, adjacent deltas joined. The last piece has the `reply`."""

    deltas: Sequence[Delta]
    reply: ModelReply | None = None
    retry: Retry | None = None
    reasoning_refused: bool = False
    """The provider will not take the reasoning in this request's history, so no later request should carry it."""


class ProviderError(Exception):
    """A model request failed for good. The message is the provider's own, without secrets."""

    def __init__(self, message: str, code: str = "provider_error", usage: Usage | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.code = code
        self.usage = usage
        """What the failed request used, if it got as far as an answer."""


class RequestTooLongError(ProviderError):
    """The provider says that the request does not fit the model's window."""
