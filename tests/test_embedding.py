"""`axlr.Server` inside a host program's own event loop."""

import asyncio
import signal
import socket
import threading

import psutil
import pytest

import axlr
from axlr.client import UnreachableError
from tests.support.clients import settings
from tests.support.model import Call, Gate, Reply


@pytest.fixture
def files(deploy):
    return deploy(start=False)


def embed(files, **options):
    return axlr.Server(axlr.load_config(files.config_file), **options)


def client_of(server, files, **options):
    return axlr.AsyncClient(**settings(files) | {"url": server.address}, **options)


def listening():
    return {each.laddr for each in psutil.Process().net_connections() if each.status == psutil.CONN_LISTEN}


async def test_nothing_is_bound_before_start_or_left_after_stop(files):
    before, tasks = listening(), asyncio.all_tasks()
    server = embed(files)
    assert (server.address, listening()) == (None, before)
    async with server, client_of(server, files) as client:
        assert {f"{host}:{port}" for host, port in listening() - before} == {server.address, server.probe_address}
        assert (await client.run("hello", model="demo")).status == "complete"
        with pytest.raises(RuntimeError, match="already running"):
            await server.start()
    await server.stop()
    assert (server.address, listening()) == (None, before)
    assert asyncio.all_tasks() - tasks == set()


@pytest.mark.parametrize("key", ["api_listen", "probe_listen", "grpc_listen"])
async def test_a_taken_port_leaves_nothing_open_and_start_can_be_tried_again(files, key):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        files.configure(**{key: address})
        server, before = embed(files), listening()
        with pytest.raises(OSError, match="in use"):
            await server.start()
        assert (server.address, listening()) == (None, before)
    async with server, client_of(server, files) as client:
        assert address in (server.address, server.probe_address, server.grpc_address)
        assert (await client.run("hello", model="demo")).status == "complete"


async def test_two_servers_share_a_process_and_nothing_else(deploy):
    def only_here() -> str:
        return "here"

    one, two = deploy(start=False), deploy(start=False)
    async with embed(two) as second, client_of(second, two) as other:
        async with embed(one, tools=[only_here]) as first, client_of(first, one) as client:
            turn = await client.run("hello", model="demo")
            assert "only_here" in [tool.name for tool in (await client.list_tools()).tools]
        assert "only_here" not in [tool.name for tool in (await other.list_tools()).tools]
        with pytest.raises(axlr.ApiError, match="not_found"):
            await other.get_session(turn.session_id)
        assert (await other.run("hello", model="demo")).status == "complete"


async def test_a_second_server_on_one_state_directory_is_refused(files):
    async with embed(files):
        before = listening()
        with pytest.raises(axlr.ConfigError, match="state_dir"):
            await embed(files).start()
        assert listening() == before


async def test_no_signal_handler_is_installed(files):
    def handlers():
        return {number: signal.getsignal(number) for number in signal.Signals}

    before = handlers()
    async with embed(files) as server, client_of(server, files) as client:
        await client.run("run true", model="demo", approve=lambda call: True)
        assert handlers() == before


async def test_a_server_runs_in_a_thread_that_is_not_the_main_one(files):
    async def serve():
        async with embed(files) as server, client_of(server, files) as client:
            return await client.run("run true", model="demo", approve=lambda call: True)

    assert (await asyncio.to_thread(asyncio.run, serve())).calls[0].status == "completed"


async def test_a_host_tool_waits_at_the_gate_and_gets_typed_arguments(files, model):
    refunds = []

    def refund(order: int, note: str = "") -> dict[str, int]:
        """Give an order's money back."""
        refunds.append(order)
        return {"refunded": order}

    script = model.script(*(Call("refund", {"order": order}) for order in ("x", 1, 2)))
    async with embed(files, tools=[refund]) as server, client_of(server, files) as client:
        paused = await client.run("go", model=script.name)
        assert (paused.calls[0].result.error.code, paused.status, refunds) == ("invalid_arguments", "approval", [])
        turn = await client.resume(paused.session_id, approve=lambda call: call.arguments["order"] == 2)
    assert [(call.status, call.result.output) for call in turn.calls] == [
        ("rejected", None),
        ("completed", {"refunded": 2}),
    ]
    assert refunds == [2]


async def test_stop_lets_a_running_call_finish(files):
    started, release = asyncio.Event(), asyncio.Event()

    async def slow() -> str:
        started.set()
        await release.wait()
        return "finished"

    files.configure(tools={"permissions": {"slow": {"allow": True}}})
    server = embed(files, tools=[slow])
    async with server, client_of(server, files) as client:
        call_id = (await client.create_tool_call(tool="slow", arguments={})).call_id
        await started.wait()
        stopping = asyncio.create_task(server.stop(timeout=60))
        with pytest.raises(UnreachableError):
            async with axlr.AsyncClient(client.connection) as late:
                await asyncio.sleep(0)
                await late.get_info()
        assert not stopping.done()
        release.set()
        await stopping
    async with server, client_of(server, files) as client:
        assert (await client.get_tool_call(call_id)).result.output == {"result": "finished"}


async def test_past_the_deadline_stop_raises_and_the_fenced_call_never_runs_again(files):
    started, release, runs = threading.Event(), threading.Event(), []

    def stuck() -> None:
        runs.append(1)
        started.set()
        release.wait()

    files.configure(tools={"permissions": {"stuck": {"allow": True}}})
    server, before = embed(files, tools=[stuck]), listening()
    async with server, client_of(server, files) as client:
        call_id = (await client.create_tool_call(tool="stuck", arguments={})).call_id
        await asyncio.to_thread(started.wait)
        with pytest.raises(TimeoutError):
            await server.stop(timeout=0.05)
    assert (server.address, listening()) == (None, before)
    release.set()
    async with server, client_of(server, files) as client:
        assert ((await client.wait_for_call(call_id)).status, runs) == ("uncertain", [1])


async def test_a_turn_that_a_stop_cut_short_goes_on_after_the_next_start(files, model):
    gate, server = Gate(), embed(files)
    async with server, client_of(server, files) as client:
        session = await client.create_session(model.script(Reply(["void", gate]), "whole").name)
        operation = await client.start_turn(session.id, expected_revision=session.revision, prompt="go")
        await gate.arrival()
    async with server, client_of(server, files) as client:
        assert (await client.wait_for_operation(operation)).payload.answer == "whole"


async def perform(client, action, session):
    if action in ("clear", "pack"):
        verb = client.clear_session if action == "clear" else client.pack_context
        revision = (await client.get_session(session.id)).revision
        return (await client.wait_for_operation(await verb(session.id, expected_revision=revision))).payload.message
    verbs = {"unload": client.unload_engine, "index": client.index_workspace}
    return (await verbs.get(action, client.update_workspace_index)()).message


ACTIONS = ("clear", "pack", "unload", "index", "update_index")


async def test_a_hosts_actions_replace_the_built_in_ones(files):
    async def pack(session_id):
        return f"pack {session_id}"

    actions = {action: lambda *given, action=action: " ".join([action, *given]) for action in ACTIONS} | {"pack": pack}
    async with embed(files, **actions) as server, client_of(server, files) as client:
        session = await client.create_session("demo")
        messages = [await perform(client, action, session) for action in ACTIONS]
    assert messages == [f"clear {session.id}", f"pack {session.id}", "unload", "index", "update_index"]


async def test_an_action_that_is_none_answers_501(files):
    files.configure(search={"workspace": {}})
    async with embed(files, **dict.fromkeys(ACTIONS)) as server, client_of(server, files) as client:
        session = await client.create_session("demo")
        for action in ACTIONS:
            with pytest.raises(axlr.ApiError) as raised:
                await perform(client, action, session)
            assert (raised.value.status, raised.value.code) == (501, "not_implemented")


async def test_an_action_that_raises_changes_nothing_and_tells_no_details(files):
    def clear(session_id):
        raise ValueError("private detail")

    async with embed(files, clear=clear) as server, client_of(server, files) as client:
        session = await client.create_session("demo")
        with pytest.raises(axlr.ApiError) as raised:
            await perform(client, "clear", session)
        assert (raised.value.status, "private" in raised.value.message) == (500, False)
        assert (await client.get_session(session.id)).revision == session.revision
