"""The MCP server, as the mcp package's own client and as raw JSON-RPC see it."""

import json
from contextlib import asynccontextmanager

import httpx2
import jsonschema
import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from axlr_contract.verbs import VERBS
from tests.support.api import new_key
from tests.support.model import Call, Gate, Reply
from tests.support.waiting import PATIENCE
from tests.transports.clients import MCP_HEADERS, code_of

both_eras = pytest.mark.parametrize("mode", ["legacy", "auto"])


@asynccontextmanager
async def mcp_client(server, principal="admin", mode="auto"):
    async with (
        httpx2.AsyncClient(verify=server.ssl_context(principal), trust_env=False, timeout=PATIENCE) as http,
        Client(streamable_http_client(f"{server.url}/mcp", http_client=http), mode=mode) as client,
    ):
        yield client


@both_eras
async def test_the_official_client_drives_prompt_approval_and_answer(server, model, mode):
    (server.workspace / "mcp.txt").write_text("seen")
    script = model.script(Call("local_read", {"path": "mcp.txt"}), "done")
    async with mcp_client(server, mode=mode) as client:

        async def body(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            assert not result.is_error, result
            return result.structured_content["body"]

        paused = await body("axlr_prompt", prompt="go", model=script.name)
        session = {"session_id": paused["session_id"]}
        decision = {"decision": "approve", "expected_revision": paused["revision"], "idempotency_key": new_key()}
        await body("axlr_decide_session_tool", **session, call_id=paused["pending"][0]["call_id"], **decision)
        page = {"events": [{"type": None}], "next_sequence": 0}
        while page["events"][-1]["type"] != "turn.completed":
            page = await body("axlr_stream_events", **session, after=page["next_sequence"], max_events=1, wait_ms=30000)
        assert page["events"][-1]["payload"]["answer"] == "done"


@both_eras
async def test_events_come_as_progress_while_the_turn_still_runs(server, api, model, mode):
    gate, seen = Gate(), []
    script = model.script(Reply(["first", gate, "second"]))

    async def on_progress(progress, total, message):
        seen.append((progress, json.loads(message)))
        if seen[-1][1]["type"] == "text.delta":
            gate.open()

    async with mcp_client(server, mode=mode) as client:
        arguments = {"prompt": "go", "model": script.name}
        result = await client.call_tool("axlr_prompt", arguments, progress_callback=on_progress)
    turn = result.structured_content["body"]
    assert turn["answer"] == "firstsecond"
    assert seen == [(event["sequence"], event) for event in api.events(turn["session_id"])]


@pytest.mark.parametrize(("principal", "role"), [("approver", "approver"), ("admin", None)])
async def test_the_list_shows_what_the_callers_roles_allow(server, principal, role):
    async with mcp_client(server, principal) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
    assert tools.keys() == {
        verb.mcp_name for verb in VERBS.values() if not role or not verb.roles or role in verb.roles
    }
    for tool in tools.values():
        jsonschema.Draft202012Validator.check_schema(tool.input_schema)
        assert "$ref" not in json.dumps(tool.input_schema)
    assert tools["axlr_get_tool_call"].annotations.read_only_hint
    assert tools["axlr_decide_tool_call"].annotations.destructive_hint
    assert "idempotency_key" in tools["axlr_decide_tool_call"].input_schema["required"]


@both_eras
async def test_an_unknown_tool_is_a_protocol_error_that_holds_the_envelope(server, mode):
    async with mcp_client(server, mode=mode) as client:
        with pytest.raises(MCPError) as caught:
            await client.call_tool("axlr_nothing", {})
    assert (caught.value.code, code_of(caught.value.data)) == (-32602, (404, "unknown_operation"))


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"", -32700),
        (b"{", -32700),
        (b'[{"jsonrpc":"2.0","id":1,"method":"ping"}]', -32600),
        (b'{"jsonrpc":"1.0","id":1,"method":"ping"}', -32600),
        (b'{"jsonrpc":"2.0","id":1,"method":"nothing"}', -32601),
        (b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":["x"]}}', -32602),
        (b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"axlr_get_info","arguments":[]}}', -32602),
    ],
)
def test_a_malformed_message_gets_a_json_rpc_error(api, body, code):
    response = api.request("POST", "/mcp", content=body, headers=MCP_HEADERS)
    assert response.json()["error"]["code"] == code
