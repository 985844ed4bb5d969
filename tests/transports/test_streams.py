"""Events on each transport, and what a hang-up frees."""

import json

import pytest

from tests.support.api import SSE
from tests.support.waiting import eventually
from tests.transports.clients import ENVELOPED, JSON, MCP_HEADERS, Clients, connect


def test_every_transport_carries_the_same_events(clients):
    session = clients.api.post("/v1/prompt", {"prompt": "read \u2028😀"})["session_id"]
    journal = clients.api.events(session)
    page = {"events": journal, "next_sequence": len(journal), "end_reason": "snapshot"}
    assert [clients.send(each, "StreamEvents", {"session_id": session})["body"] for each in ENVELOPED] == [page] * 3
    *frames, _ = clients.frames("StreamEvents", {"session_id": session})
    assert frames == [{"kind": "event", "event": event} for event in journal]


@pytest.fixture(scope="module")
def one_stream(deploy_for_module):
    return deploy_for_module(grpc_listen="127.0.0.1:0", limits={"streams": 1, "streams_per_principal": 1})


@pytest.mark.parametrize("kind", ["sse", "operation", "mcp", "mcp progress", "grpc"])
def test_a_hang_up_frees_the_streams_place_and_logs_no_error(one_stream, kind):
    api = one_stream.api()
    session = api.new_session("demo")
    waiting = {"session_id": session, "wait_ms": 30000}
    params = {"name": "axlr_stream_events", "arguments": waiting}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    line, headers, body = {
        "sse": (f"GET /v1/sessions/{session}/events", SSE, {}),
        "operation": ("POST /v1/operations/StreamEvents", JSON, waiting),
        "mcp": ("POST /mcp", MCP_HEADERS, call),
        "mcp progress": ("POST /mcp", MCP_HEADERS, call | {"params": params | {"_meta": {"progressToken": 1}}}),
        "grpc": (None, {}, {}),
    }[kind]

    def open_streams():
        metrics = api.http.get(f"http://{one_stream.probe_address}/metrics").text
        return next(float(line.split()[1]) for line in metrics.splitlines() if line.startswith("axlr_open_streams "))

    with Clients(one_stream) as clients, connect(one_stream.address, one_stream.ssl_context()) as connection:
        if line:
            content = json.dumps(body)
            head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
            connection.sendall(f"{line} HTTP/1.1\r\n{head}Content-Length: {len(content)}\r\n\r\n{content}".encode())
        else:
            connection = clients.frames("StreamEvents", waiting)
        eventually(lambda: open_streams() == 1)
        turned_away = api.request("GET", f"/v1/sessions/{session}/events", headers=SSE)
        assert (turned_away.status_code, turned_away.headers["retry-after"]) == (429, "1")
    eventually(lambda: open_streams() == 0, timeout=20)
    assert [record for record in one_stream.log() if record["level"] != "info"] == []
