"""Prometheus metrics, and OpenTelemetry spans by the GenAI conventions. Neither holds any prompt, reply or argument."""

import time
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from axlr.config import Config
from axlr.core.call import Call
from axlr.core.events import ENDINGS
from axlr.core.record import SessionRecord
from axlr.core.usage import Usage
from axlr.core.work import Work
from axlr.providers.catalogue import Model
from axlr.providers.types import Piece
from axlr.store import lists
from axlr.store.transaction import Store, Transaction

if TYPE_CHECKING:
    from opentelemetry.trace import Span

    from axlr.runner.tracing import Tracing

_NO_SPAN = nullcontext()


class Telemetry:
    def __init__(self, config: Config, store: Store) -> None:
        self._database = store.database
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        turns = Counter("axlr_turns", "Turns that started.", registry=registry)
        endings = Counter("axlr_operations", "Operations, by the event that ended them.", ["ending"], registry=registry)
        self._event_counters = {"turn.started": turns} | {kind: endings.labels(kind) for kind in sorted(ENDINGS)}
        tokens = Counter("axlr_tokens", "Tokens that providers reported.", ["kind"], registry=registry)
        self.tokens = {kind: tokens.labels(kind) for kind in ("input", "cached_input", "output", "reasoning")}
        self._cost = Counter("axlr_cost_usd", "What model requests have cost, in US dollars.", registry=registry)
        self._unpriced = Counter("axlr_unpriced_requests", "Model requests of unknown cost.", registry=registry)
        self.first_delta = Histogram(
            "axlr_first_delta_seconds",
            "From a model request to the first output.",
            buckets=(0.01, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60),
            registry=registry,
        )
        store.database.on_commit = Histogram(
            "axlr_commit_seconds",
            "The time of one group commit.",
            buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.5, 2.5),
            registry=registry,
        ).observe
        self._queue_depth = Gauge("axlr_queue_depth", "Turns and calls that wait for a runner.", registry=registry)
        self._streams = Gauge("axlr_open_streams", "Event streams open on this node.", registry=registry)
        self._call_gauges = {
            "pending_approval": Gauge("axlr_waiting_calls", "Calls that wait for an approver.", registry=registry),
            "uncertain": Gauge(
                "axlr_uncertain_calls", "Calls whose end nobody saw, until they are reviewed.", registry=registry
            ),
        }
        self._tracing: Tracing | None = None
        if config.tracing:
            from axlr.runner import tracing

            self._tracing = tracing.Tracing(config.tracing, config.proxy)

    async def metrics(self, queue_depth: int, streams: int) -> bytes:
        self._queue_depth.set(queue_depth)
        self._streams.set(streams)
        for status, gauge in self._call_gauges.items():
            count = lists.count_unreviewed if status == "uncertain" else partial(lists.count_calls, status=status)
            gauge.set(await count(self._database))
        return generate_latest(self._registry)

    async def close(self) -> None:
        if self._tracing:
            await self._tracing.close()

    def operation(self, record: SessionRecord | None) -> AbstractContextManager[object]:
        return self._tracing.operation(record.id, record.agent) if self._tracing and record else _NO_SPAN

    def tool_call(self, call: Call) -> AbstractContextManager[object]:
        return self._tracing.tool_call(call) if self._tracing else _NO_SPAN

    def model_request(self, model: Model, session_id: str) -> "AbstractContextManager[Span | None]":
        return self._tracing.model_request(model, session_id) if self._tracing else _NO_SPAN

    def count_events(self, transaction: Transaction, work: Work) -> None:
        for event in work.change.events:
            if counter := self._event_counters.get(event.type):
                transaction.after_commit(counter.inc)
        for _, usage in work.change.charges:
            transaction.after_commit(partial(self.count_cost, usage))

    def count_cost(self, usage: Usage) -> None:
        if usage.cost_usd is None:
            self._unpriced.inc(usage.requests)
        else:
            self._cost.inc(max(usage.cost_usd, 0))


class Meter:
    """Watches one model request."""

    def __init__(self, telemetry: Telemetry, span: "Span | None") -> None:
        self._telemetry, self._span = telemetry, span
        self._asked_at: float | None = time.perf_counter()

    def saw(self, piece: Piece) -> None:
        if self._asked_at is not None and (piece.deltas or piece.reply):
            self._telemetry.first_delta.observe(time.perf_counter() - self._asked_at)
            self._asked_at = None
        if piece.reply is None:
            return
        usage = piece.reply.usage
        for kind, counter in self._telemetry.tokens.items():
            if count := getattr(usage, f"{kind}_tokens"):
                counter.inc(count)
        if self._span and not usage.unmetered_requests:
            self._span.set_attribute("gen_ai.usage.input_tokens", usage.input_tokens)
            self._span.set_attribute("gen_ai.usage.output_tokens", usage.output_tokens)
