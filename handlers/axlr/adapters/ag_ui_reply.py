"""Writing a turn as the events of an AG-UI run."""

from collections.abc import Sequence

from ag_ui import core as ui
from msgspec import json

from axlr.adapters.conversation import Conversation
from axlr.adapters.relay import TurnEvent, Writer, failure_of, text_of_result
from axlr.core.values import Json

DECISION_SCHEMA: Json = {
    "type": "object",
    "required": ["approved"],
    "additionalProperties": False,
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}, "editedArgs": {"type": "object"}},
}


class RunWriter(Writer):
    """A client appends whatever is streamed under an id that it has, so nothing that it has is sent again."""

    def __init__(self, conversation: Conversation, run: ui.RunAgentInput) -> None:
        super().__init__(conversation.exchange, streams=True)
        self._conversation, self._run = conversation, run
        self._front_end_tools = conversation.client_tools() | {tool.name for tool in run.tools or ()}
        self._messages: set[str] = set()
        self._calls: set[str] = set()
        self._results: set[str] = set()
        self._open: tuple[str, str] | None = None
        """The type of the deltas that are being written, and their message's id."""
        self._parent: str | None = None
        """The message of the model's current step."""
        self._behind_front_end = False
        self._emit(ui.RunStartedEvent(thread_id=run.thread_id, run_id=run.run_id, protocol_version=ui.PROTOCOL_VERSION))

    def continue_from(self, messages: Sequence[ui.Message], *, restate: bool = False) -> None:
        """What the client has; or with `restate`, what it is to have from now on."""
        if restate:
            self._emit(ui.MessagesSnapshotEvent(messages=list(messages)))
        self._messages = {message.id for message in messages}
        self._calls = calls_in(messages)
        self._results = {each.tool_call_id for each in messages if each.role == "tool"}

    async def write(self, event: TurnEvent) -> None:
        payload = event.payload
        match event.type:
            case "text.delta" | "reasoning.delta":
                self._add_text(event)
            case "tool.requested":
                self._close()
                # A front end runs what it is shown, so its calls wait until they have passed the rules and are due.
                self._behind_front_end |= payload["tool"] in self._front_end_tools
                if not self._behind_front_end:
                    self._announce(event, payload)
            case "tool.completed":
                await self._add_result(event)
            case "turn.restarted" | "input.delivered":
                self._close()

    async def finish(self, ending: TurnEvent) -> None:
        self._close()
        own = [call for call in ending.waiting if call["session_id"] == ending.session_id]
        for call in own:
            if ending.type == "result.required" or call["tool"] not in self._front_end_tools:
                self._announce(ending, call)
        outcome: ui.RunFinishedOutcome
        if ending.type == "approval.required":
            interrupts = [self._interrupt(ending, call) for call in ending.waiting]
            outcome = ui.RunFinishedInterruptOutcome(interrupts=interrupts)
        elif ending.type in ("result.required", "turn.completed"):
            outcome = ui.RunFinishedSuccessOutcome(pending_tool_call_ids=[call["call_id"] for call in own] or None)
        elif ending.payload.get("reason") == "cancelled":
            outcome = ui.RunFinishedCancelledOutcome()
        else:
            await self.fail(*failure_of(ending))
            return
        run, usage = self._run, _usage(ending.payload.get("usage"))
        self._emit(ui.RunFinishedEvent(thread_id=run.thread_id, run_id=run.run_id, outcome=outcome, usage=usage))
        await self.flush(last=True)

    async def fail(self, code: str, message: str) -> None:
        self._emit(ui.RunErrorEvent(code=code, message=message))
        await self.flush(last=True)

    def _emit(self, event: ui.BaseEvent) -> None:
        self.frames += (b"data: ", event.__pydantic_serializer__.to_json(event, by_alias=True), b"\n\n")

    def _add_text(self, event: TurnEvent) -> None:
        is_text = event.type == "text.delta"
        if not self._open or self._open[0] != event.type:
            self._close()
            message_id = event.place.id("msg" if is_text else "reasoning")
            self._open, self._parent = (event.type, message_id), message_id if is_text else None
            if message_id in self._messages:
                return
            if is_text:
                self._emit(ui.TextMessageStartEvent(message_id=message_id, role="assistant"))
            else:
                self._emit(ui.ReasoningStartEvent(message_id=message_id))
                self._emit(ui.ReasoningMessageStartEvent(message_id=message_id))
        if (message_id := self._open[1]) not in self._messages and event.payload["text"]:
            content = ui.TextMessageContentEvent if is_text else ui.ReasoningMessageContentEvent
            self._emit(content(message_id=message_id, delta=event.payload["text"]))

    def _close(self) -> None:
        opened, self._open = self._open, None
        if not opened or (message_id := opened[1]) in self._messages:
            return
        if opened[0] == "text.delta":
            self._emit(ui.TextMessageEndEvent(message_id=message_id))
        else:
            self._emit(ui.ReasoningMessageEndEvent(message_id=message_id))
            self._emit(ui.ReasoningEndEvent(message_id=message_id))

    def _announce(self, event: TurnEvent, call: Json) -> None:
        if (call_id := call["call_id"]) in self._calls:
            return
        self._calls.add(call_id)
        parent = self._parent = self._parent or event.place.id("msg")
        self._emit(ui.ToolCallStartEvent(tool_call_id=call_id, tool_call_name=call["tool"], parent_message_id=parent))
        self._emit(ui.ToolCallArgsEvent(tool_call_id=call_id, delta=json.encode(call["arguments"]).decode()))
        self._emit(ui.ToolCallEndEvent(tool_call_id=call_id))

    async def _add_result(self, event: TurnEvent) -> None:
        call_id = event.payload["call_id"]
        self._close()
        if event.payload["tool"] in self._front_end_tools:
            self._behind_front_end = False
        elif call_id not in self._calls:
            self._announce(event, await self._conversation.call("GetToolCall", call_id=call_id))
        if call_id in self._calls and call_id not in self._results:
            message_id, content = event.place.id("result"), text_of_result(event.payload["result"])
            self._emit(ui.ToolCallResultEvent(message_id=message_id, tool_call_id=call_id, content=content))
        self._parent = None

    def _interrupt(self, ending: TurnEvent, call: Json) -> ui.Interrupt:
        """A delegate's call is in no message of the thread, so the interrupt itself says what it is."""
        shown = ("call_id", "tool", "arguments", "agent", "warning", "preview")
        return ui.Interrupt(
            id=ending.place.id("interrupt", call),
            reason="tool_call",
            message=f"Allow {call['tool']}? {call.get('warning') or ''}".strip(),
            tool_call_id=call["call_id"] if call["call_id"] in self._calls else None,
            response_schema=DECISION_SCHEMA,
            metadata={name: call[name] for name in shown if call.get(name) is not None},
        )


def calls_in(messages: Sequence[ui.Message]) -> set[str]:
    return {call.id for each in messages if each.role == "assistant" for call in each.tool_calls or ()}


def _usage(usage: Json | None) -> list[ui.TokenUsage] | None:
    """In AG-UI a zero means that the provider reported zero."""
    if not usage or usage["unmetered_requests"]:
        return None
    parts = {name: usage[name] or None for name in ("cached_input_tokens", "reasoning_tokens")}
    read, written = usage["input_tokens"], usage["output_tokens"]
    return [ui.TokenUsage(input_tokens=read, output_tokens=written, total_tokens=read + written, **parts)]
