"""Puts a session's system prompt, history and tools together as a request, and says how large it is."""

from collections.abc import Iterable, Sequence

from msgspec import Struct, json

from axlr.agents.directory import Agent
from axlr.config import Config
from axlr.context import outputs
from axlr.context.projection import Histories
from axlr.context.rail import Rail
from axlr.context.text import BYTES_PER_TOKEN, size
from axlr.core.errors import ApiError
from axlr.core.record import SessionRecord
from axlr.core.session import MAX_REPAIRS
from axlr.core.transcript import Entry
from axlr.providers.types import ModelRequest, ToolSet
from axlr.store.database import Database
from axlr.tools.files.seen import Sight


class Composed(Struct, frozen=True):
    request: ModelRequest
    estimate: int
    """Its tokens, judged from its bytes."""
    tokens: int
    """The estimate, corrected by what the provider counted last time."""
    history_tokens: int
    seen: Sequence[Sight] = ()
    """What the request shows of files."""


class Composer:
    def __init__(self, config: Config, database: Database) -> None:
        self.rail = Rail(database, config.time_zone)
        self._database = database
        self._histories = Histories(database)

    async def compose(self, record: SessionRecord, agent: Agent, recent: Iterable[Entry] = ()) -> Composed:
        model, system, tools = agent.model, agent.instructions, agent.gate.tools.tool_set()
        history = await self._histories.of(record, model, recent)
        effort = record.reasoning_effort if record.reasoning_effort in model.effort_levels else model.default_effort
        request = ModelRequest(
            record.id,
            system,
            history.items,
            tools,
            effort,
            output_schema=await outputs.schema_of(self._database, record),
            last_repair=record.turn.repairs == MAX_REPAIRS,
            needs_media=record.turn.has_attachments and not record.turn.steps,
        )
        estimate = _frame_tokens(system, tools) + history.tokens
        return Composed(request, estimate, estimate + record.context.undercount, history.tokens, history.seen)

    def require_room(self, agent: Agent, prompt: str, more_tokens: int = 0) -> None:
        """No compaction can help a prompt that does not fit even with no history. `more_tokens` come with it."""
        if window := agent.model.context_window_tokens:
            own = size(prompt) // BYTES_PER_TOKEN + more_tokens
            frame = _frame_tokens(agent.instructions, agent.gate.tools.tool_set())
            if own + frame > window:
                raise ApiError(
                    "invalid_prompt",
                    f"prompt: about {own} tokens, with {frame} for the system prompt and tools, "
                    f"do not fit the model's window of {window} tokens",
                )


def _frame_tokens(system: str, tools: ToolSet) -> int:
    if _frame_tokens not in tools.encoded:
        tools.encoded[_frame_tokens] = json.encode(list(tools.specs))
    return (size(system) + len(tools.encoded[_frame_tokens])) // BYTES_PER_TOKEN
