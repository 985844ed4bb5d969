"""A real server on Windows, from its start to its stop."""

import json
import os
import subprocess

import httpx2
import pytest

import axlr
from tests.support.chat import Chat
from tests.support.clients import settings, variables
from tests.support.model import Call
from tests.support.waiting import PATIENCE, eventually
from tests.tools.mcp.tool_server import ToolServer
from tests.transports.clients import TRANSPORTS, Clients
from tests.windows.support import (
    AXLR_SERVE,
    AXLRCTL,
    WindowsDeployment,
    in_its_own_console,
    is_alive,
    press_ctrl_c,
    python,
)

HELD = """
import os, subprocess, sys, time
child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(600)"])
with open(sys.argv[1], "a") as runs:
    runs.write(f"{os.getpid()} {child.pid}\\n")
while not os.path.exists(sys.argv[1] + ".released"):
    time.sleep(0.05)
"""


@pytest.fixture(scope="module")
def child(tmp_path_factory):
    return ToolServer(tmp_path_factory.mktemp("child"))


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, model, child):
    with ToolServer(tmp_path_factory.mktemp("remote")).serve_http() as remote:
        configured = {
            "grpc_listen": "127.0.0.1:0",
            "defaults": {"model": "demo"},
            "tools": {"sandbox": "off"},
            "mcp_servers": {"child": child.stdio(), "remote": remote.config},
        }
        with WindowsDeployment(tmp_path_factory.mktemp("server"), model.base_url, **configured) as deployment:
            yield deployment


@pytest.fixture
def server(deployment):
    """Shared, and started again after a test that has ended it."""
    return deployment if deployment.running else deployment.start()


def axlrctl(server, *words, stdin=b""):
    environment = os.environ | variables(server)
    done = subprocess.run([*AXLRCTL, *words], env=environment, input=stdin, capture_output=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def wait_for_tool(api, name):
    eventually(lambda: name in [tool["name"] for tool in api.verb("ListPlugins")["tools"]])


def pids_in(file):
    eventually(lambda: file.exists() and file.read_text().endswith("\n"))
    return [int(pid) for pid in file.read_text().split()]


def test_a_turn_waits_for_approval_and_then_writes(server, api, model):
    text = "one\ntwo\r\n\x1a€"
    chat = Chat(api, model, Call("local_write", {"path": "notes\\a.txt", "content": text}), "written")
    [call_id] = chat.pause()
    assert not (server.workspace / "notes").exists()
    assert chat.approve(call_id)[-1]["payload"]["answer"] == "written"
    assert (server.workspace / "notes/a.txt").read_bytes() == text.encode()
    chat.assert_usable()


def test_every_transport_answers(server, api):
    session_id = api.new_session("demo")
    with Clients(server) as clients:
        replies = [clients.send(transport, "GetSession", {"session_id": session_id}) for transport in TRANSPORTS]
    assert [(reply["status_code"], reply["body"]) for reply in replies] == [(200, api.session(session_id))] * 4


@pytest.mark.parametrize("name", ["child", "remote"])
def test_mcp_servers_over_stdio_and_http(api, name):
    wait_for_tool(api, f"mcp__{name}__echo")
    call = api.run_tool(f"mcp__{name}__echo", {"word": "sesame"})
    assert call["status"] == "completed"
    assert "sesame" in json.dumps(call["result"])


def test_a_second_server_on_the_directory_is_refused(server):
    second = subprocess.run([*AXLR_SERVE, f"--config={server.config_file}"], capture_output=True, timeout=PATIENCE)
    assert second.returncode == 1
    assert b"is in use by another server" in second.stderr
    assert server.api().verb("GetInfo")


def test_axlrctl_runs_a_turn_in_utf_8(server):
    (server.workspace / "greeting.txt").write_bytes("καλημέρα".encode())
    assert "καλημέρα" in axlrctl(server, "chat", stdin="read greeting.txt\r\ny\r\n".encode("utf-8-sig"))


def test_axlrctl_asks_with_its_output_thrown_away(server):
    nowhere = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "env": os.environ | variables(server)}
    subprocess.run([*AXLRCTL, "run", "write unseen.txt 日本"], input=b"y\n", check=True, timeout=PATIENCE, **nowhere)
    assert (server.workspace / "unseen.txt").exists()


def test_axlrctl_expands_nothing_in_an_argument(server, api):
    session_id, title = api.new_session("demo"), "%PATH% costs $OS"
    axlrctl(server, "rename", session_id, title)
    assert api.session(session_id)["title"] == title


def test_what_is_found_by_search_is_in_no_file_after_an_erasure(server):
    client = server.api("client")
    client.prompt(client.new_session("demo"), "xylophonist")
    eventually(lambda: client.verb("SearchSessions", q="xylophonist")["hits"])
    axlrctl(server, "erase", "client", "--yes")
    assert [file.name for file in server.state_dir.glob("*.db*") if b"xylophonist" in readable(file)] == []


def readable(file):
    """SQLite's locks keep others from reading its shared memory, which holds no content."""
    return b"" if file.name.endswith("-shm") else file.read_bytes()


def test_the_console_serves_until_ctrl_c(server):
    environment = os.environ | variables(server)
    command = [*AXLRCTL, "console", "--no-browser"]
    with in_its_own_console(command, env=environment, stderr=subprocess.DEVNULL) as console:
        try:
            assert "<html" in httpx2.get(console.stdout.readline().decode().strip(), trust_env=False).text
            press_ctrl_c(console)
            assert console.wait(PATIENCE) == 0
        finally:
            console.kill()


@pytest.mark.parametrize(
    ("command", "parameters"),
    [
        ("acp", {"protocolVersion": 1}),
        ("mcp", {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "host", "version": "1"}}),
    ],
)
def test_the_bridges_speak_on_stdio(server, command, parameters):
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with in_its_own_console([*AXLRCTL, command], env=os.environ | variables(server), **pipes) as bridge:
        try:
            request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": parameters}
            bridge.stdin.write(json.dumps(request).encode() + b"\n")
            bridge.stdin.flush()
            assert json.loads(bridge.stdout.readline())["result"]["protocolVersion"] == parameters["protocolVersion"]
            bridge.stdin.close()
            assert bridge.wait(PATIENCE) == 0
        finally:
            bridge.kill()


def test_a_kill_during_a_call_ends_its_processes_and_never_repeats_it(server, api, model, child):
    wait_for_tool(api, "mcp__child__echo")
    runs = server.workspace / "killed"
    chat = Chat(api, model, Call("local_exec", python(HELD, runs.name)))
    [call_id] = chat.pause()
    api.decide(chat.id, call_id)
    pids = [*pids_in(runs), child.pids()[-1]]
    assert all(map(is_alive, pids))
    server.kill()
    eventually(lambda: not any(map(is_alive, pids)))
    server.start()
    assert api.wait_for_call(call_id)["status"] == "uncertain"
    assert len(runs.read_text().splitlines()) == 1
    assert "the store is a copy" not in server.log_text()


def test_ctrl_c_lets_a_call_finish_and_a_backup_restores_it(server, api, tmp_path):
    runs, backup = server.workspace / "drained", tmp_path / "state.backup"
    receipt = api.create_call("local_exec", python(HELD, runs.name))
    api.decide_call(receipt["call_id"], revision=receipt["revision"])
    pids = pids_in(runs)
    press_ctrl_c(server.process)
    eventually(lambda: '"stopping"' in server.log_text())
    runs.with_suffix(".released").touch()
    assert server.process.wait(PATIENCE) == 0
    assert not any(map(is_alive, pids))
    assert [record for record in server.log() if record["level"] == "error"] == []

    axlrctl(server, "state", "backup", str(backup), f"--config={server.config_file}")
    axlrctl(server, "state", "restore", str(backup), "--replace", f"--config={server.config_file}")
    assert server.start().api().call(receipt["call_id"])["status"] == "completed"


@pytest.mark.anyio
async def test_an_embedded_server_runs_a_function(tmp_path):
    def add(a: int, b: int) -> int:
        """Adds."""
        return a + b

    allowed = {"permissions": {"add": {"allow": True}}}
    deployment = WindowsDeployment(tmp_path, defaults={"model": "demo"}, tools=allowed)
    async with axlr.Server(axlr.load_config(deployment.config_file), tools=[add]) as server:
        deployment.address = server.address
        async with axlr.AsyncClient(**settings(deployment)) as client:
            assert "42" in (await client.run('call add {"a": 40, "b": 2}')).answer


def test_dev_makes_its_files_and_stops_on_ctrl_c(tmp_path):
    folders = {"WIN_PD_OVERRIDE_LOCAL_APPDATA": str(tmp_path), "AXLR_PROFILE": "dev"}
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")} | folders

    def run(*command):
        done = subprocess.run(command, env=environment, input=b"y\n", capture_output=True, timeout=PATIENCE)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout

    run(*AXLR_SERVE, "--dev", "--check")
    file = tmp_path / "axlr/dev/config.yaml"
    file.write_bytes(file.read_bytes().replace(b":8443", b":0").replace(b":8081", b":0"))
    with in_its_own_console([*AXLR_SERVE, "--dev"], env=environment) as process:
        try:
            said = b""
            while b"is listening on" not in said:
                line = process.stdout.readline()
                assert line, said.decode()
                said += line
            assert b"Buy milk." in run(*AXLRCTL, "run", "read notes.txt")
            press_ctrl_c(process)
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
