import json

import pytest
from mcp import Client, MCPError, StdioServerParameters

from tests.support.clients import AXLRCTL, private_home, variables
from tests.support.effects import Charge


def bridge(deployment, home, **options):
    environment = private_home(home) | variables(deployment, "client")
    return Client(StdioServerParameters(command=AXLRCTL, args=["mcp"], env=environment), **options)


async def test_a_host_runs_a_turn_with_progress_and_cannot_approve(server, model, tmp_path):
    charge, events = Charge(server), []

    async def note(progress, total, message):
        events.append(json.loads(message)["type"])

    async with bridge(server, tmp_path) as host:
        offered = {tool.name for tool in (await host.list_tools()).tools}
        prompt = {"prompt": "go", "model": model.script(charge.call).name}
        paused = (await host.call_tool("axlr_prompt", prompt, progress_callback=note)).structured_content["body"]
        decision = {"call_id": paused["pending"][0]["call_id"], "decision": "approve", "expected_revision": 1}
        refused = await host.call_tool("axlr_decide_tool_call", decision | {"idempotency_key": "k" * 16})
    assert "axlr_prompt" in offered
    assert not [name for name in offered if "decide" in name]
    assert events == ["turn.started", "tool.requested", "approval.required"]
    assert (refused.is_error, refused.structured_content["status_code"], charge.runs) == (True, 403, 0)


async def test_the_bridge_outlasts_a_restart_of_the_server(deploy, tmp_path):
    server = deploy()
    server.configure(api_listen=server.address)
    async with bridge(server, tmp_path, mode="legacy") as host:
        server.kill()
        with pytest.raises(MCPError, match=r"cannot reach .*start axlr-serve"):
            await host.call_tool("axlr_get_info")
        server.start()
        assert (await host.call_tool("axlr_get_info")).structured_content["body"]["principal_id"] == "client"
