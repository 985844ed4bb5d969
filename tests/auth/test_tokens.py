"""The token listener: who gets in, what browsers and MCP hosts see, and how long a token lasts."""

import json

import grpc
import httpx2
import pytest

from tests.support.api import SSE, refused
from tests.support.issuer import AUDIENCE, BAD_TOKENS, Issuer, bearer, new_signing_key
from tests.support.waiting import PATIENCE
from tests.transports.clients import MCP_HEADERS, TRANSPORTS, code_of, connect, envelope_in


def info(server, token):
    return server.api(None).request("GET", "/v1/info", headers=bearer(token))


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_token_is_its_subject_with_the_mapped_roles_and_without_one_it_is_401(enter, issuer, transport):
    token = issuer.token("a:b/c%", ["approver", "unmapped", 7], aud=["other", AUDIENCE])
    found = enter(token=token).send(transport, "GetInfo", {})["body"]
    assert (found["principal_id"], found["roles"]) == ("sso:a%3Ab%2Fc%25", ["approver"])
    for token in (None, "opaque", issuer.token(life=-1)):
        assert code_of(enter(token=token).send(transport, "GetInfo", {})) == (401, "unauthenticated")


@pytest.mark.parametrize("cause", BAD_TOKENS)
def test_a_bad_token_is_401_with_its_cause_in_the_log_and_none_of_its_text(server, issuer, cause):
    for fault in BAD_TOKENS[cause]:
        response = info(server, token := issuer.token(**fault))
        assert response.status_code == 401, fault
        assert 'error="invalid_token"' in response.headers["www-authenticate"]
        [record] = [each for each in server.log() if each.get("request_id") == response.headers["x-request-id"]]
        assert cause in record["cause"], fault
        assert not any(part in server.log_text() + response.text for part in token.split(".") if part)


def test_a_token_cannot_bring_its_own_key_or_say_where_one_is(server, issuer):
    with Issuer() as stranger:
        header = {"jku": f"{stranger.url}/keys", "x5u": f"{stranger.url}/keys", "jwk": stranger.key_set()["keys"][0]}
        for named in (issuer.url, stranger.url):
            assert info(server, stranger.token(iss=named, header=header)).status_code == 401
        assert stranger.requests == []


def test_each_listener_takes_only_its_own_proof(server, issuer):
    headers = bearer(issuer.token(roles=["admin"]))
    assert server.api("client").request("GET", "/v1/info", headers=headers).json()["principal_id"] == "client"
    assert server.api("unlisted").request("GET", "/v1/info", headers=headers).status_code == 403
    with pytest.raises((httpx2.TransportError, OSError)):
        server.api(None).http.get(f"{server.url}/v1/info", headers=headers)
    assert server.api("admin").http.get(f"https://{server.token_address}/v1/info").status_code == 401
    twice = server.api(None).http.get(f"https://{server.token_address}/v1/info", headers=[*headers.items()] * 2)
    assert twice.status_code == 401


def test_a_client_that_offers_both_protocols_gets_http_1(server):
    context = server.ssl_context(None)
    context.set_alpn_protocols(["h2", "http/1.1"])
    with connect(server.token_address, context) as connection:
        assert connection.selected_alpn_protocol() == "http/1.1"


def test_streams_end_when_their_token_expires_and_others_go_on(enter, issuer):
    lasting = enter(token=issuer.token()).api
    session = lasting.post("/v1/prompt", {"prompt": "hello"})["session_id"]
    waiting = {"session_id": session, "wait_ms": 30000}
    params = {"name": "axlr_stream_events", "arguments": waiting, "_meta": {"progressToken": 1}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    lasting.request("POST", "/mcp", {"jsonrpc": "2.0", "id": 1, "method": "ping"}, headers=MCP_HEADERS)  # loads it
    brief = enter(token=issuer.token(life=3))
    frames, http, url = brief.frames("StreamEvents", waiting), brief.api.http, brief.api.url
    with (
        http.stream("GET", f"{url}/v1/sessions/{session}/events", headers=SSE) as events,
        http.stream("POST", f"{url}/mcp", json=message, headers=MCP_HEADERS) as progress,
        lasting.stream(session) as kept,
    ):
        assert next(frames)["kind"] == "event"
        assert events.read().endswith(b": unauthenticated\n\n")
        last = json.loads([line for line in progress.iter_lines() if line.startswith("data:")][-1][5:])
        assert code_of(last["result"]["structuredContent"]) == (401, "unauthenticated")
        with pytest.raises(grpc.RpcError) as caught:
            list(frames)
        assert code_of(envelope_in(caught.value)) == (401, "unauthenticated")
        with refused(401, "unauthenticated"):
            brief.api.get("/v1/info")
        later = lasting.start_turn(session, "again")["operation_id"]
        assert any(event["operation_id"] == later for event in kept)


def test_only_listed_origins_get_cors_and_only_on_the_token_listener(server, issuer):
    http, url = server.api(None).http, f"https://{server.token_address}/v1/sessions"
    listed, asking = {"Origin": "https://app.example.com"}, {"Access-Control-Request-Headers": "authorization"}
    preflight = http.options(url, headers=listed | asking)
    assert (preflight.status_code, preflight.headers["access-control-allow-headers"]) == (204, "authorization")
    for headers, status in ((bearer(issuer.token()), 200), ({}, 401)):
        response = http.get(url, headers=listed | headers)
        assert (response.status_code, response.headers["access-control-allow-origin"]) == (status, listed["Origin"])
        assert "access-control-allow-credentials" not in response.headers
    strangers = ("https://app.example.com.example.org", "http://app.example.com", "null")
    for response in (
        *(http.options(url, headers={"Origin": origin} | asking) for origin in strangers),
        *(http.get(url, headers={"Origin": origin} | bearer(issuer.token())) for origin in strangers),
        server.api("client").http.get(f"{server.url}/v1/sessions", headers=listed),
    ):
        assert (response.status_code, response.headers.get("access-control-allow-origin")) == (403, None)


def test_an_mcp_host_finds_the_issuer_from_a_401(server, issuer):
    from mcp.client.auth.utils import extract_resource_metadata_from_www_auth
    from mcp.shared.auth import ProtectedResourceMetadata

    http, url = server.api(None).http, f"https://{server.token_address}/mcp"
    document = http.get(extract_resource_metadata_from_www_auth(http.post(url, json={}))).json()
    assert ProtectedResourceMetadata.model_validate(document).scopes_supported == ["agents"]
    assert (document["resource"], document["authorization_servers"]) == (url, [issuer.url])


def test_behind_a_proxy_with_a_key_file_that_changes(deploy, tmp_path):
    with Issuer() as issuer:
        (file := tmp_path / "keys.json").write_text("\ufeff" + json.dumps(issuer.key_set()))
        entry = issuer.entry(jwks_file=str(file), roles_claim="realm.roles")
        auth = {"behind_proxy": True, "public_url": "https://example.com/axlr/", "issuers": [entry]}
        server = deploy(token_listen="127.0.0.1:0", auth=auth, defaults={"model": "demo"})
        old = bearer(issuer.token(realm={"roles": "session_client"}))
        with (
            httpx2.Client(base_url=f"http://{server.token_address}", trust_env=False, timeout=PATIENCE) as http,
            grpc.insecure_channel(server.token_address, options=[("grpc.enable_http_proxy", 0)]) as channel,
        ):
            get_info = channel.unary_unary("/underpass.axlr.v1.AxlrService/GetInfo")
            assert b"sso:ann" in get_info(b"\n\x02{}", metadata=[("authorization", old["Authorization"])])
            assert '"https://example.com/axlr/.well-known/' in http.get("/v1/info").headers["www-authenticate"]
            session = http.post("/v1/prompt", json={"prompt": "hello"}, headers=old).json()["session_id"]
            with http.stream("GET", f"/v1/sessions/{session}/events", headers=old | SSE) as events:
                issuer.keys = {"second": new_signing_key()}
                file.write_text(json.dumps(issuer.key_set()))
                assert events.read().endswith(b": unauthenticated\n\n")
            assert http.get("/v1/info", headers=old).status_code == 401
            assert http.get("/v1/info", headers=bearer(issuer.token())).status_code == 200
            assert (server.stop(), issuer.requests) == (0, [])
    assert not [record for record in server.log() if record["level"] == "error"]
