"""The checks. Their requests are built and sent as a session's are, but nothing is stored and no tool runs."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from axlr.context import compaction, rail
from axlr.context.projection import window_of
from axlr.core.transcript import Entry
from axlr.core.usage import Usage
from axlr.modelcheck.remedies import OUTPUT_LIMIT, TEMPLATE, remedy_for
from axlr.providers.catalogue import Model
from axlr.providers.types import Item, ModelReply, ModelRequest, ProviderError, ToolSet, ToolSpec

RETRY_SECONDS = 2
CACHEABLE_TOKENS = 4500
"""Some Claude models cache no prefix under 4,096 tokens, and other providers want less."""

SYSTEM = "You are a helpful assistant. Answer briefly."
GREETING = "Say hello."
QUESTION = "In which city is parcel 4821 now?"
CITY = "Trondheim"
TOOL = ToolSpec(
    "track_parcel",
    "Tell in which city a parcel is now.",
    {
        "type": "object",
        "properties": {"number": {"type": "string", "description": "The parcel's number."}},
        "required": ["number"],
        "additionalProperties": False,
    },
)


@dataclass(frozen=True, slots=True)
class CheckResult:
    status: Literal["ok", "note", "failed", "skipped"]
    detail: str
    remedy: str | None = None


_NO_TIME = CheckResult(
    "failed",
    "The model had not answered when the time was up.",
    "If it is slow or still loading, check again with a longer timeout.",
)


class ModelChecks:
    def __init__(self, model: Model, seconds: float) -> None:
        self.usage = Usage()
        self._model = model
        self._deadline = asyncio.get_running_loop().time() + seconds
        self._session_id = secrets.token_hex(16)
        self._called: ModelReply | None = None
        self._repeated = Usage()
        """Of the last request that began as the one before it did."""

    async def run(self) -> dict[str, CheckResult]:
        """One after another: a local server has one cache, which another request would overwrite."""
        found = {"text": await self._try(self._text)}
        for name, check in {
            "call": self._call,
            "result": self._result,
            "summary": self._summary,
            "cache": self._cache,
        }.items():
            if found["text"].status == "failed":
                found[name] = CheckResult("skipped", "It needs a model that answers.")
            elif _NO_TIME in found.values():
                found[name] = CheckResult("skipped", "No time was left.")
            else:
                found[name] = await self._try(check)
        if found["cache"] is _NO_TIME:
            found["cache"] = CheckResult("note", "No cache hit was reported in time.", _NO_TIME.remedy)
        return found | {"window": self._window(), "price": self._price()}

    async def _try(self, check: Callable[[], Awaitable[CheckResult]]) -> CheckResult:
        try:
            async with asyncio.timeout_at(self._deadline):
                return await check()
        except TimeoutError:
            return _NO_TIME
        except ProviderError as error:
            self.usage += error.usage or Usage()
            return CheckResult("failed", error.message, remedy_for(error, self._model))

    async def _text(self) -> CheckResult:
        if self._model.provider_type == "demo":
            return CheckResult(
                "failed", "This is a rule-based stand-in, and no model.", "Add a real one to `providers`."
            )
        reply = await self._step(GREETING)
        if reply.cut_off:
            return CheckResult("failed", "The model reached its output limit before it had said hello.", OUTPUT_LIMIT)
        if not reply.text.strip():
            return CheckResult(
                "failed", "The answer has no text.", "Check that `provider_model_id` names a chat model."
            )
        return CheckResult("ok", "The model answers.")

    async def _call(self) -> CheckResult:
        reply = await self._step(QUESTION, tools=[TOOL])
        if reply.cut_off:
            return CheckResult("failed", "The model reached its output limit before it had made a call.", OUTPUT_LIMIT)
        if not reply.calls:
            as_text = TOOL.name in reply.text and "{" in reply.text
            what = "wrote a call that the provider did not parse" if as_text else "made no call"
            return CheckResult("failed", f"The model {what}: {_quoted(reply)}", TEMPLATE)
        if any(call.name != TOOL.name or "4821" not in str(call.arguments.get("number")) for call in reply.calls):
            return CheckResult("failed", "The model made a call with the wrong name or arguments.", TEMPLATE)
        self._called = reply
        return CheckResult("ok", "It calls a tool, with the right arguments.")

    async def _result(self) -> CheckResult:
        if (called := self._called) is None:
            return CheckResult("skipped", "It needs a call.")
        calls = [replace(call, id=call.id or f"call_{index}") for index, call in enumerate(called.calls)]
        step = Item.of("assistant", called.text, calls, replay=called.replay)
        results = [Item.of("tool", f"The parcel is in {CITY}.", call_id=call.id) for call in calls]
        reply = await self._step(QUESTION, step, *results, tools=[TOOL])
        self._repeated = reply.usage
        if CITY.lower() not in reply.text.lower():
            what = "called the tool again" if reply.calls else f"said {_quoted(reply)}"
            return CheckResult("failed", f"Given the call's result, the model {what}.", TEMPLATE)
        return CheckResult("ok", "It answers from the call's result.")

    async def _summary(self) -> CheckResult:
        earlier = [Entry.of("user", QUESTION), Entry.of("assistant", f"It is in {CITY}, and arrives on Friday.")]
        planned, goal = compaction.Cut(earlier, len(earlier)), compaction.everything(self._model)
        summary = rail.body_of(await compaction.summarise(self._session_id, planned, goal, self._send))
        if CITY.lower() not in summary.lower():
            return CheckResult("note", "It summarises, but left out the main fact. A long session may lose facts too.")
        return CheckResult("ok", "It summarises a conversation, as a long session needs.")

    async def _cache(self) -> CheckResult:
        """A local server has shown its cache by now. A hosted one needs a long prompt, which costs more."""
        if self._called is None:
            return CheckResult("skipped", "It needs a call.")
        if not self._repeated.cached_input_tokens:
            tokens = min(CACHEABLE_TOKENS, window_of(self._model) // 2)
            system = f"{SYSTEM} Ignore these words:" + " one two three four five" * (tokens // 5)
            first = await self._step(GREETING, system=system)
            again = [Item.of("assistant", first.text.strip() or "Hello."), Item.of("user", GREETING)]
            self._repeated = (await self._step(GREETING, *again, system=system)).usage
        if cached := self._repeated.cached_input_tokens:
            return CheckResult("ok", f"{cached:,} of {self._repeated.input_tokens:,} input tokens came from the cache.")
        return CheckResult("note", "The provider reported no cache hit, so each step may pay for its whole history.")

    def _window(self) -> CheckResult:
        if self._model.context_window_tokens:
            return CheckResult("ok", f"The window is taken to be {self._model.context_window_tokens:,} tokens.")
        return CheckResult(
            "note",
            "The window is not known, so a long session may overflow it. Ollama then drops history without a word.",
            "Set `context_window_tokens` for it under `models`, or `local_engine` on a local provider.",
        )

    def _price(self) -> CheckResult:
        if self.usage.unmetered_requests and not self.usage.input_tokens:
            return CheckResult("note", "The provider reported no tokens, so nothing counts towards a budget.")
        if self._model.priced:
            return CheckResult("ok", "The price is known, so cost budgets work.")
        return CheckResult(
            "note",
            "The price is not known, so a cost budget is refused.",
            "Set `pricing_usd_per_1m` for it under `models`.",
        )

    async def _step(self, prompt: str, *rest: Item, tools: Sequence[ToolSpec] = (), system: str = SYSTEM) -> ModelReply:
        items, effort = [Item.of("user", prompt), *rest], self._model.default_effort
        return await self._send(ModelRequest(self._session_id, system, items, ToolSet(tools), effort))

    async def _send(self, request: ModelRequest) -> ModelReply:
        """A turn would wait out minutes of overload. A check reports it, after one quick retry."""
        retried = False
        async with aclosing(self._model.stream(request)) as pieces:
            async for piece in pieces:
                if piece.reply:
                    self.usage += piece.reply.usage
                    return piece.reply
                if piece.retry:
                    if retried or piece.retry.delay_seconds > RETRY_SECONDS:
                        raise ProviderError(piece.retry.message)
                    retried = True
        raise ProviderError("the provider's stream ended without a reply")


def _quoted(reply: ModelReply) -> str:
    text = " ".join(reply.text.split())
    return f'"{text[:120]}{"…" * (len(text) > 120)}"'
