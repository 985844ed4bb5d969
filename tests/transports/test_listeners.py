"""The listeners' lifetime, in a host's own event loop."""

import asyncio
import socket

import psutil
import pytest

import axlr
from tests.support.api import SSE
from tests.support.model import Reply
from tests.transports.clients import MCP_HEADERS, Clients, connect


def listening():
    return {each.laddr.port for each in psutil.Process().net_connections() if each.status == psutil.CONN_LISTEN}


async def test_a_taken_port_is_named_and_leaves_no_other_open(deploy):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        server = axlr.Server(axlr.load_config(deploy(start=False, grpc_listen=address).config_file))
        before = listening()
        with pytest.raises(OSError, match=f"cannot listen on {address}"):
            await server.start()
        assert listening() == before
    async with server:
        assert server.grpc_address == address


async def test_a_stop_waits_for_no_stalled_reader_and_leaves_no_task_of_its_own(deploy, model):
    deployment = deploy(start=False, grpc_listen="127.0.0.1:0")
    script = model.script(*[Reply("x" * 2**20)] * 6)
    tasks = asyncio.all_tasks()

    def stall(clients, reader):
        session = clients.grpc("CreateSession", {"model": script.name})["body"]["id"]
        reader.sendall(f"GET /v1/sessions/{session}/events HTTP/1.1\r\nAccept: {SSE['Accept']}\r\n\r\n".encode())
        for _ in range(6):
            clients.api.post("/v1/prompt", {"session_id": session, "prompt": "more"})
        params = {"name": "axlr_stream_events", "arguments": {"session_id": session, "max_events": 1}}
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params | {"_meta": {"progressToken": 1}}}
        assert "notifications/progress" in clients.api.request("POST", "/mcp", call, headers=MCP_HEADERS).text

    async with axlr.Server(axlr.load_config(deployment.config_file)) as server:
        deployment.address, deployment.grpc_address = server.address, server.grpc_address
        reader = await asyncio.to_thread(connect, server.address, deployment.ssl_context())
        with Clients(deployment) as clients:
            await asyncio.to_thread(stall, clients, reader)
    reader.close()
    # The mcp package's SSE library keeps one task for each event loop, which a host may share.
    assert {task.get_coro().__name__ for task in asyncio.all_tasks() - tasks} <= {"_poll_for_shutdown"}
