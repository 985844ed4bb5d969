"""Writing a turn as one of OpenAI's responses, whole or as its stream of events."""

from datetime import datetime

from msgspec import json

from axlr.adapters.conversation import Conversation
from axlr.adapters.openai_request import ResponseRequest
from axlr.adapters.relay import TurnEvent, Writer, failure_of, text_of_result
from axlr.core.values import Json
from axlr.transports.refusals import openai_error

SERVER_LABEL = "axlr"
FAILED_AFTER_WORK = 424
"""The AI SDK retries any 5xx, and a stream's early `server_error`, whatever `x-should-retry` says."""


class ResponseWriter(Writer):
    def __init__(self, conversation: Conversation, request: ResponseRequest, body: Json) -> None:
        super().__init__(conversation.exchange, streams=request.stream)
        self.approval_ids: dict[str, str | None] = {}
        """By call, the id under which the client has decided it."""
        self._conversation, self._request, self._body = conversation, request, body
        self._functions = conversation.client_tools() | {tool["name"] for tool in request.terms["client_tools"]}
        self._response: Json = {}
        self._output: list[Json] = []
        self._open: Json | None = None
        self._texts: list[str] = []
        self._arguments: dict[str, Json] = {}
        self._count = 0

    async def write(self, event: TurnEvent) -> None:
        self._begin(event)
        payload = event.payload
        match event.type:
            case "text.delta" if "output_schema" in self._request.terms:
                pass  # It may yet fail the schema and be repaired, and clients parse all the text that they get.
            case "text.delta":
                self._add_text("message", event, payload["text"])
            case "reasoning.delta":
                self._add_text("reasoning", event, payload["text"])
            case "tool.requested":
                self._close()
                self._arguments[payload["call_id"]] = payload["arguments"]
            case "tool.completed" if payload["tool"] not in self._functions:
                await self._add_call(event)
            case "turn.restarted" | "input.delivered":
                self._close()

    async def finish(self, ending: TurnEvent) -> None:
        self._begin(ending)
        if not ending.waiting and ending.type != "turn.completed":
            await self.fail(*failure_of(ending))
            return
        if "output_schema" in self._request.terms and not ending.waiting:
            typed = "output" in ending.payload
            self._add_text("message", ending, _text(ending.payload["output"]) if typed else ending.payload["answer"])
        self._close()
        for call in ending.waiting:
            self._ask(ending, call)
        self._response["status"] = "completed"
        if usage := ending.payload.get("usage"):
            self._response["usage"] = _usage(usage)
        if self.streams:
            self._emit("response.completed", response=self._response)
            await self.flush(last=True)
        else:
            await self.exchange.reply(200, json.encode(self._response))

    async def fail(self, code: str, message: str) -> None:
        error = openai_error(FAILED_AFTER_WORK, code, message)
        if not (self.streams and self._response):
            self.exchange.reply_headers.append((b"x-should-retry", b"false"))
            await self.exchange.reply(FAILED_AFTER_WORK, json.encode(error))
            return
        # The reference has the error's fields at the top, and the Python SDK raises only if they are under `error`.
        self._emit("error", code=code, message=message, param=None, **error)
        if self._open:
            self._open["status"] = "incomplete"
        self._response |= {"status": "failed", "error": {"code": "server_error", "message": message}}
        self._emit("response.failed", response=self._response)
        await self.flush(last=True)

    def _begin(self, first: TurnEvent) -> None:
        if self._response:
            return
        body = self._body
        self._response = {
            "id": first.place.id("resp"),
            "object": "response",
            "created_at": int(datetime.fromisoformat(first.time).timestamp()),
            "status": "in_progress",
            "model": self._request.agent,
            "output": self._output,
            **dict.fromkeys(("error", "incomplete_details", "temperature", "top_p", "max_output_tokens")),
            **{name: body.get(name) for name in ("instructions", "previous_response_id", "text")},
            "metadata": self._request.metadata,
            "tools": body.get("tools") or [],
            "tool_choice": "auto",
            "parallel_tool_calls": True,
            "store": True,
        }
        self._emit("response.created", response=self._response)
        self._emit("response.in_progress", response=self._response)

    def _emit(self, kind: str, /, **fields: object) -> None:
        if self.streams:
            data = json.encode({"type": kind, "sequence_number": self._count, **fields})
            self.frames += (b"event: %b\ndata: " % kind.encode(), data, b"\n\n")
            self._count += 1

    def _emit_within(self, kind: str, **fields: object) -> None:
        self._emit(f"response.{kind}", item_id=self._output[-1]["id"], output_index=len(self._output) - 1, **fields)

    def _add(self, item: Json) -> None:
        self._close()
        self._emit("response.output_item.added", output_index=len(self._output), item=item)
        self._output.append(item)

    def _done(self, **fields: object) -> None:
        self._output[-1].update(fields)
        self._emit("response.output_item.done", output_index=len(self._output) - 1, item=self._output[-1])

    def _add_text(self, kind: str, event: TurnEvent, text: str) -> None:
        if not self._open or self._open["type"] != kind:
            item: Json = {"type": kind, "status": "in_progress"}
            if kind == "message":
                self._add(item := item | {"id": event.place.id("msg"), "role": "assistant", "content": []})
                self._emit_within("content_part.added", content_index=0, part=_output_text(""))
            else:
                self._add(item := item | {"id": event.place.id("rs"), "summary": []})
                self._emit_within("reasoning_summary_part.added", summary_index=0, part=_summary(""))
            self._open = item
        self._texts.append(text)
        if kind == "message":
            self._emit_within("output_text.delta", content_index=0, delta=text, logprobs=())
        else:
            self._emit_within("reasoning_summary_text.delta", summary_index=0, delta=text)

    def _close(self) -> None:
        if not (item := self._open):
            return
        text, self._texts, self._open = "".join(self._texts), [], None
        if item["type"] == "message":
            self._emit_within("output_text.done", content_index=0, text=text, logprobs=())
            self._emit_within("content_part.done", content_index=0, part=_output_text(text))
            self._done(status="completed", content=[_output_text(text)])
        else:
            self._emit_within("reasoning_summary_text.done", summary_index=0, text=text)
            self._emit_within("reasoning_summary_part.done", summary_index=0, part=_summary(text))
            self._done(status="completed", summary=[_summary(text)])

    async def _add_call(self, event: TurnEvent) -> None:
        call_id, result = event.payload["call_id"], event.payload["result"]
        if (arguments := self._arguments.pop(call_id, None)) is None:
            arguments = (await self._conversation.call("GetToolCall", call_id=call_id))["arguments"]
        item = {"type": "mcp_call", "id": event.place.id("mcp"), "server_label": SERVER_LABEL, "status": "in_progress"}
        named = {"name": event.payload["tool"], "arguments": _text(arguments)}
        self._add(item | named | {"approval_request_id": self.approval_ids.get(call_id)})
        if result["is_error"]:
            self._done(status="failed", error={"type": "mcp_tool_execution_error", "content": text_of_result(result)})
        else:
            self._done(status="completed", output=text_of_result(result))

    def _ask(self, ending: TurnEvent, call: Json) -> None:
        """A function's call is shown only now, when it has passed its schema and the rules, and is next in line."""
        name, arguments = call["tool"], _text(call["arguments"])
        if ending.type == "approval.required":
            item = {"type": "mcp_approval_request", "id": ending.place.id("mcpr", call), "server_label": SERVER_LABEL}
            notes = {field: call[field] for field in ("warning", "preview") if call.get(field)}
            self._add(item | {"name": name, "arguments": arguments} | notes)
            self._done()
            return
        ids = {"id": ending.place.id("fc", call), "call_id": ending.place.id("call", call)}
        self._add({"type": "function_call", **ids, "name": name, "arguments": "", "status": "in_progress"})
        self._emit_within("function_call_arguments.delta", delta=arguments)
        self._emit_within("function_call_arguments.done", name=name, arguments=arguments)
        self._done(status="completed", arguments=arguments)


def _text(value: object) -> str:
    return json.encode(value).decode()


def _output_text(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def _summary(text: str) -> Json:
    return {"type": "summary_text", "text": text}


def _usage(usage: Json) -> Json:
    return {
        "input_tokens": usage["input_tokens"],
        "input_tokens_details": {"cached_tokens": usage["cached_input_tokens"], "cache_write_tokens": 0},
        "output_tokens": usage["output_tokens"],
        "output_tokens_details": {"reasoning_tokens": usage["reasoning_tokens"]},
        "total_tokens": usage["input_tokens"] + usage["output_tokens"],
    }
