import httpx2
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.chat import Chat
from tests.support.model import Call
from tests.support.receiver import receiving


def test_metrics_and_spans_tell_what_happened_without_any_text(deploy, model):
    with receiving() as collector:
        server = deploy(tracing={"otlp_endpoint": collector.url})
        chat = Chat(server.api(), model, Call("local_read", {"path": "walnut"}), "walnut")
        chat.approve(*chat.pause("walnut"))
        chat.api.create_call("local_read", {"path": "walnut"})
        text = httpx2.get(f"http://{server.probe_address}/metrics", trust_env=False).text
        assert server.stop() == 0

    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    metrics = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    expected = {
        ("axlr_turns_total",): 1,
        ("axlr_operations_total", "turn.completed"): 1,
        ("axlr_tokens_total", "input"): 20,
        ("axlr_tokens_total", "output"): 10,
        ("axlr_first_delta_seconds_count",): 2,
        ("axlr_waiting_calls",): 1,
        ("axlr_uncertain_calls",): 0,
        ("axlr_queue_depth",): 0,
    }
    assert {name: metrics[name] for name in expected} == expected
    assert metrics["axlr_commit_seconds_count",] > 0

    exports = [ExportTraceServiceRequest.FromString(body) for _, body in collector.posts]
    spans = [span for export in exports for span in export.resource_spans[0].scope_spans[0].spans]
    names = {span.span_id: span.name for span in spans}
    step = (f"chat {chat.script.name}", "invoke_agent default")
    assert sorted((span.name, names.get(span.parent_span_id, "")) for span in spans) == [
        step,
        step,
        ("execute_tool local_read", "invoke_agent default"),
        *[("invoke_agent default", "")] * 2,
    ]
    assert "walnut" not in text + str(exports)


def test_spans_go_through_the_proxy_that_is_configured_and_no_other(deploy, model):
    with receiving() as proxy, receiving() as other:
        server = deploy(tracing={"otlp_endpoint": "http://collector.invalid/v1/traces"}, proxy=proxy.url)
        server.environment["http_proxy"] = other.url
        server.restart()
        Chat(server.api(), model).prompt()
        assert server.stop() == 0
    assert {headers["Host"] for headers, _ in proxy.posts} == {"collector.invalid"}
    assert not other.posts
