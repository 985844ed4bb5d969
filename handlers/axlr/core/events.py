"""An event of a session's journal, encoded once."""

from typing import NamedTuple

from axlr.core.lifecycle import WAITS

# Every operation ends with exactly one of these.
ENDINGS = frozenset({"turn.completed", "turn.interrupted", "operation.failed", "context.cleared", "context.packed"}) | {
    wait.event for wait in WAITS.values() if wait.event
}
DELTAS = ("text.delta", "reasoning.delta")


class Event(NamedTuple):
    sequence: int
    type: str
    data: bytes
    """The whole event as JSON, on one line. The live stream and every replay send these same bytes."""
