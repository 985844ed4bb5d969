"""REST and operations as HTTP: routes, headers, media types and the limits of a connection."""

import asyncio
import subprocess
import sys

import pytest

from axlr.transports import http_server
from axlr.transports.exchange import HttpExchange, application
from axlr.transports.sockets import Acceptor
from tests.support.api import SSE, new_key, refused
from tests.support.conformance import document
from tests.transports.clients import JSON, connect, read_reply

SESSION = b'{"model":"demo"}'


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


def test_the_document_is_served_to_any_principal(server):
    assert server.api("approver").get("/v1/openapi.json") == document()


@pytest.mark.parametrize("path", ["/", "/v1/sessions/", "/v1//sessions", "/livez", "/readyz", "/metrics", "/v2/info"])
def test_an_unknown_path_is_404_and_never_a_redirect(api, path):
    assert refusal(api.http.get(api.deployment.url + path)) == (404, "not_found")


@pytest.mark.parametrize(
    ("method", "path", "allow"),
    [("PUT", "/v1/sessions", "GET, POST"), ("GET", "/mcp", "POST"), ("DELETE", "/mcp", "POST")],
)
def test_a_wrong_method_is_405_with_the_right_ones(api, method, path, allow):
    response = api.request(method, path)
    assert (*refusal(response), response.headers["allow"]) == (405, "method_not_allowed", allow)


@pytest.mark.parametrize("media_type", ["application/JSON", "Application/Json; Charset=UTF-8", "application/json;"])
def test_json_in_any_letter_case_is_taken_and_validated(api, media_type):
    def post(body):
        return api.http.post(f"{api.deployment.url}/v1/sessions", content=body, headers={"Content-Type": media_type})

    assert post(SESSION).status_code == 201
    assert refusal(post(b'{"model":"demo","x":1}')) == (400, "invalid_json")


@pytest.mark.parametrize("media_type", [None, "text/plain", "application/json; charset=utf-16", "application/jsonl"])
def test_any_other_media_type_is_415(api, media_type):
    headers = {"Content-Type": media_type} if media_type else {}
    assert refusal(api.request("POST", "/v1/sessions", content=SESSION, headers=headers)) == (
        415,
        "unsupported_media_type",
    )


@pytest.mark.parametrize("parts", [[SESSION[:5], SESSION[5:]], [b"\xef\xbb\xbf", SESSION, b"\r\n"]])
def test_a_chunked_body_and_a_byte_order_mark_are_taken(api, parts):
    assert api.request("POST", "/v1/sessions", content=iter(parts), headers=JSON).status_code == 201


@pytest.mark.parametrize("body", [b"[]", b"null", b'"demo"', b" "])
def test_a_body_must_be_an_object(api, body):
    assert refusal(api.request("POST", "/v1/sessions", content=body, headers=JSON)) == (400, "invalid_json")


def test_a_body_cannot_hold_what_belongs_in_the_path_or_a_header(api):
    session = api.new_session()
    for extra in ({"session_id": session}, {"idempotency_key": new_key()}, {"request_id": "r"}):
        with refused(400, "invalid_json"):
            api.post(f"/v1/sessions/{session}/forks", extra)
    assert refusal(api.request("DELETE", f"/v1/sessions/{session}", {"expected_revision": 9})) == (400, "invalid_json")


@pytest.mark.parametrize("query", ["limit=0", "limit=x", "limit=", "limit=1&limit=2", "limit=1_0", "x=1", "limit=%ff"])
def test_a_bad_or_unknown_query_parameter_is_invalid_filter(api, query):
    assert refusal(api.request("GET", f"/v1/sessions?{query}")) == (400, "invalid_filter")


def test_the_event_route_has_its_own_rules(api):
    path = f"/v1/sessions/{api.new_session()}/events"
    assert refusal(api.request("GET", path)) == (400, "invalid_accept")
    assert refusal(api.request("GET", f"{path}?follow=no", headers=SSE)) == (400, "invalid_filter")
    assert refusal(api.request("GET", f"{path}?wait_ms=1", headers=SSE)) == (400, "invalid_filter")
    assert refusal(api.request("GET", path, headers=SSE | {"Last-Event-ID": "x"})) == (400, "invalid_cursor")
    assert api.request("GET", f"{path}?after=0&follow=false", headers=SSE | {"Last-Event-ID": "9"}).status_code == 200


def test_a_callers_request_id_is_echoed_if_it_is_usable(api):
    response = api.request("GET", "/v1/nothing", headers={"X-Request-Id": 'my"id'})
    assert response.headers["x-request-id"] == response.json()["error"]["request_id"] == 'my"id'
    for unusable in ("x" * 129, "a b", ""):
        assert len(api.request("GET", "/v1/info", headers={"X-Request-Id": unusable}).headers["x-request-id"]) == 32


@pytest.mark.parametrize("path", ["/v1/sessions", "/v1/operations/CreateSession", "/mcp"])
@pytest.mark.parametrize("origin", ["https://example.com", "null", "http://{}", "https://{}0"])
def test_a_foreign_origin_is_forbidden(server, api, path, origin):
    response = api.request("POST", path, {"model": "demo"}, headers={"Origin": origin.format(server.address)})
    assert refusal(response) == (403, "forbidden")


def test_the_servers_own_origin_is_taken(server, api):
    assert api.request("POST", "/v1/sessions", {"model": "demo"}, headers={"Origin": server.url}).status_code == 201


def test_an_operation_needs_no_body_and_honours_the_key_header(api):
    assert api.request("POST", "/v1/operations/Liveness").json()["status_code"] == 204
    key = new_key()
    made = api.post("/v1/operations/CreateSession", {"model": "demo"}, key=key)["body"]
    assert api.post("/v1/sessions", {"model": "demo"}, key=key) == made
    with refused(404, "unknown_operation"):
        api.verb("getInfo")


def test_the_probe_listener_has_only_probes_and_metrics(server, api):
    def probe(path, method="GET"):
        return api.http.request(method, f"http://{server.probe_address}{path}")

    assert [probe(path).status_code for path in ("/livez", "/readyz", "/v1/info")] == [204, 204, 404]
    assert probe("/livez", "POST").status_code == 405
    assert "# TYPE" in probe("/metrics").text


@pytest.mark.parametrize(
    ("sent", "status", "code"),
    [
        (b"GET /v1/info HTTP/1.1\r\nX: " + b"x" * 70_000 + b"\r\n\r\n", 431, "headers_too_large"),
        (b"GET /v1/info HTTP/1.1\r\nX: " + b"x" * 66_000, 431, "headers_too_large"),
        (b"GET /" + b"x" * 66_000, 431, "headers_too_large"),
        (b"not HTTP\r\n\r\n", 400, "invalid_json"),
        (
            b"POST /v1/sessions HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 9999999\r\n\r\n",
            413,
            "body_too_large",
        ),
    ],
    ids=["whole header", "endless header", "endless path", "garbage", "announced size"],
)
def test_a_request_that_cannot_be_read_gets_an_error_body_and_a_closed_connection(server, sent, status, code):
    with connect(server.address, server.ssl_context()) as connection:
        connection.sendall(sent)
        got, body = read_reply(connection)
        assert (got, body["error"]["code"]) == (status, code)
        assert connection.recv(1) == b""


def test_large_headers_are_refused_when_they_arrive_with_the_end_of_an_earlier_request(server):
    with connect(server.address, server.ssl_context()) as connection:
        connection.sendall(b"POST /nowhere HTTP/1.1\r\nContent-Length: 2\r\n\r\n")
        assert read_reply(connection)[0] == 404
        connection.sendall(b"{}GET /v1/info HTTP/1.1\r\nX: " + b"x" * 66_000 + b"\r\n\r\n")
        assert read_reply(connection)[0] == 431


def test_60_kib_of_headers_before_a_large_body_are_taken(api):
    headers = JSON | {"X-Padding": "x" * 60_000}
    assert api.request("POST", "/v1/sessions", content=SESSION.ljust(300_000), headers=headers).status_code == 201


def test_a_reply_is_one_tls_record(server):
    with connect(server.address, server.ssl_context()) as connection:
        connection.sendall(b"GET /v1/info HTTP/1.1\r\n\r\n")
        assert connection.recv(16384).endswith(b"}")


@pytest.mark.parametrize(
    ("limit", "sent", "reply"),
    [
        ("IDLE_SECONDS", b"", b""),
        ("HEADER_SECONDS", b"GET /livez HTTP/1.1\r\nHost", b"HTTP/1.1 408"),
        ("BODY_SECONDS", b"POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\n{", b"HTTP/1.1 408"),
    ],
)
async def test_a_silent_or_half_sent_request_meets_a_deadline(monkeypatch, limit, sent, reply):
    monkeypatch.setattr(http_server, limit, 0)
    acceptor, served = Acceptor("127.0.0.1:0"), http_server.HttpServer(application(HttpExchange.read))
    acceptor.serve(served.connection)
    reader, writer = await asyncio.open_connection(*acceptor.address.split(":"))
    writer.write(sent)
    clock = asyncio.create_task(served.enforce_deadlines())
    assert (await reader.read())[:12] == reply
    clock.cancel()
    writer.close()
    acceptor.close()
    await served.close()


def test_a_start_loads_neither_mcp_nor_grpc():
    code = "import sys, axlr.server; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"mcp", "grpclib"} & set(loaded)
