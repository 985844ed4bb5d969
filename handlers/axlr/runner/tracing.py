"""Spans for an operation, its model requests and its calls, sent to an OTLP collector. Needs the `otel` extra."""

import asyncio
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from opentelemetry.trace import Span, SpanKind, StatusCode

from axlr.config import ConfigError
from axlr.config.proxies import proxy_for
from axlr.core.call import Call
from axlr.providers.catalogue import Model
from axlr.version import __version__
from axlr_contract.config import TracingConfig


class Tracing:
    def __init__(self, config: TracingConfig, proxy: str | None) -> None:
        try:
            import requests
            from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
            from opentelemetry.sdk.resources import Resource
            from opentelemetry.sdk.trace import TracerProvider
            from opentelemetry.sdk.trace.export import BatchSpanProcessor
        except ImportError:
            raise ConfigError(["tracing: needs the `otel` extra of axlr-serve, which is not installed"]) from None
        resource = Resource.create({"service.name": "axlr-serve", "service.version": __version__})
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        http = requests.Session()
        http.trust_env = False  # or proxy variables would win over the setting, and .netrc would add a password
        if through := proxy_for(config.otlp_endpoint, proxy):
            http.proxies = {"all": through}
        exporter = OTLPSpanExporter(config.otlp_endpoint, headers=config.headers, timeout=3, session=http)
        self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("axlr", __version__)

    async def close(self) -> None:
        await asyncio.to_thread(self._provider.shutdown)

    def operation(self, session_id: str, agent: str) -> AbstractContextManager[Span]:
        attributes = {"gen_ai.agent.name": agent, "gen_ai.conversation.id": session_id}
        return self._span("invoke_agent", agent, SpanKind.INTERNAL, attributes)

    def model_request(self, model: Model, session_id: str) -> AbstractContextManager[Span]:
        attributes = {
            "gen_ai.provider.name": model.provider_id,
            "gen_ai.request.model": model.name,
            "gen_ai.conversation.id": session_id,
        }
        return self._span("chat", model.name, SpanKind.CLIENT, attributes)

    def tool_call(self, call: Call) -> AbstractContextManager[Span]:
        attributes = {
            "gen_ai.tool.name": call.tool,
            "gen_ai.tool.call.id": call.call_id,
            "gen_ai.agent.name": call.agent,
        }
        return self._span("execute_tool", call.tool, SpanKind.INTERNAL, attributes)

    @contextmanager
    def _span(self, operation: str, subject: str, kind: SpanKind, attributes: dict[str, str]) -> Iterator[Span]:
        """An error's message may quote a prompt, so only its type is recorded."""
        with self._tracer.start_as_current_span(
            f"{operation} {subject}",
            kind=kind,
            attributes={"gen_ai.operation.name": operation, **attributes},
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield span
            except Exception as error:
                span.set_attribute("error.type", type(error).__name__)
                span.set_status(StatusCode.ERROR)
                raise
