"""A session's log of entries: its messages, and the rail items that only the model sees. It only ever grows."""

from typing import Any, Literal

from msgspec import Struct

from axlr.core.values import Json


class ToolUse(Struct, frozen=True, omit_defaults=True):
    call_id: str
    tool: str
    arguments: Json
    provider_id: str = ""


class Entry(Struct, omit_defaults=True):
    role: Literal["user", "assistant", "tool", "rail"]
    content: str
    """For a rail item, the whole envelope."""
    time: str = ""
    position: int = 0
    """Counts all entries, from 0."""
    seq: int | None = None
    """Counts messages alone, from 1."""
    reasoning: str | None = None
    tool_calls: list[ToolUse] | None = None
    call_id: str | None = None
    is_error: bool = False
    model: str | None = None
    """Which model gave `replay` and the provider's call ids. No other model is sent them."""
    replay: Any = None
    producer: str | None = None
    keeps_from: int | None = None
    """Set on a rail item that stands in for every entry before this position: a summary, or nothing after a clear."""
