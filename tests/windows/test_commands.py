"""Commands in job objects, their arguments, and the worker processes."""

import json
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
from anyio import to_thread

from axlr.config import ConfigError, parse_config
from axlr.inspection.inspector import Inspector, UnfitError
from axlr.tools.commands.arguments import normalise
from axlr.tools.commands.results import plain_text
from axlr.tools.web.parser import Parser
from tests.support.tools import Rig, invocation
from tests.support.waiting import eventually
from tests.windows.support import is_alive, python

pytestmark = pytest.mark.anyio

ECHO = "import json, sys; print(json.dumps(sys.argv[1:]))"
DETACH = """
import subprocess, sys, time
flags = subprocess.DETACHED_PROCESS | subprocess.CREATE_NEW_PROCESS_GROUP
child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(600)"], creationflags=flags)
print(child.pid, flush=True)
time.sleep(float(sys.argv[1]))
"""


def line(rig, text):
    return normalise(rig.gate.scope.workspace, {"command": text})


async def test_commands_are_unavailable_until_the_sandbox_is_off(tmp_path):
    async with Rig(tmp_path) as rig:
        assert 'on Windows; set tools.sandbox to "off"' in rig.tools.unavailable("local_exec").message


async def test_what_needs_another_system_is_refused_at_start(rig, tmp_path_factory):
    own = {"own": {"root": str(tmp_path_factory.mktemp("own")), "per": "session"}}
    with pytest.raises(ConfigError) as refusal:
        parse_config(rig.deployment.config | {"workspaces": own, "database_url": "postgresql://localhost/axlr"})
    assert sorted(fault.partition(":")[0] for fault in refusal.value.faults if "Windows" in fault) == [
        "database_url",
        "workspaces.own.per",
    ]


async def test_arguments_arrive_exactly(rig):
    words = ["", " ", "a b", '"', 'a"b c', "\\", "a b\\", '\\"', "%PATH%", "^&|<>", "a\nb", "*\\", "é€😀", "\t", "'"]
    assert json.loads((await rig.output("local_exec", **python(ECHO, *words)))["stdout"]) == words


async def test_input_output_status_and_variables(rig, monkeypatch):
    monkeypatch.setenv("A_SECRET", "hidden")
    (rig.workspace / "inner").mkdir()
    script = "import os, sys; sys.stdout.buffer.write(sys.stdin.buffer.read()); sys.exit(f'{os.getcwd()} {os.environ}')"
    text = "a\r\nb\n\x1a€" * 20_000
    outcome = await rig.run("local_exec", **python(script), stdin=text, cwd="INNER")
    output = outcome.result.output
    assert (outcome.result.error.code, output["exit_code"], output["stdout"] == text) == ("exit_status", 1, True)
    assert output["stderr"].startswith(str(rig.workspace / "inner"))
    assert "SYSTEMROOT" in output["stderr"]
    assert "A_SECRET" not in output["stderr"]
    assert await rig.error("local_exec", **python(""), cwd="missing") == "not_found"
    assert await rig.error("local_exec", **python("", "x" * 40_000)) == "spawn_failed"


async def test_a_batch_file_gets_its_arguments_or_is_refused(rig):
    (rig.workspace / "my tool.cmd").write_text(f'@"{sys.executable}" -S -c "{ECHO}" %*\n')
    words = ["plain", "a b", "", "a=b,c;d", "C:\\Program Files (x86)\\x", "ends\\"]
    assert json.loads((await rig.output("local_exec", program="./my tool", args=words))["stdout"]) == words
    for word in ['a"b', "%PATH%", "a&echo made>made", "a|b", "a\nb", "!x!", "a^b", "a b\\"]:
        outcome = await rig.run("local_exec", program=".\\my tool.cmd", args=[word])
        assert (outcome.result.error.code, "batch file" in outcome.result.error.message) == ("spawn_failed", True)
    for hidden in (".\\my tool.cmd.", ".\\my tool.cmd ", ".\\my tool.cmd::$DATA"):
        assert await rig.error("local_exec", program=hidden, args=["a&echo made>made"]) == "spawn_failed"
    assert not (rig.workspace / "made").exists()


async def test_a_bare_name_is_never_found_in_the_workspace(rig, monkeypatch):
    (rig.workspace / "planted.cmd").write_text("@echo ran\n")
    monkeypatch.chdir(rig.workspace)
    assert await rig.error("local_exec", program="planted") == "spawn_failed"


async def test_a_line_goes_to_cmd_as_it_is(rig):
    result = (await rig.run("local_exec", **line(rig, 'echo "a  b"&& echo c'))).result
    assert result.output["stdout"] == '"a  b"\r\nc\r\n'
    assert plain_text(result) == '"a  b"\nc\n[exited with status 0]'
    assert await rig.error("local_exec", **line(rig, "echo a\necho b")) == "spawn_failed"


async def test_rules_read_only_plain_lines(tmp_path):
    rule = {"allow": [{"field": "command", "regex": "git .*"}], "reject": [{"field": "program", "regex": "^del$"}]}
    rig = Rig(tmp_path, sandbox="off", permissions={"local_exec": rule})
    verdicts = {"git status": "allow", "git status & rd x": "ask", "git %X%": "ask", "DEL x": "reject"}
    assert {text: rig.judge("local_exec", **line(rig, text)) for text in verdicts} == verdicts
    rig.configure(sandbox="off", permissions={"local_exec": rule | {"allow": True}})
    assert rig.judge("local_exec", **line(rig, "d^el x")) == "ask"


async def test_all_that_a_command_started_ends_with_it(rig):
    assert not is_alive(int((await rig.output("local_exec", **python(DETACH, "0")))["stdout"]))
    outcome = await rig.run("local_exec", **python("import time; time.sleep(600)"), timeout_ms=200)
    assert outcome.result.error.message == "killed after 200 ms"


async def test_a_background_process_is_read_and_stopped(rig):
    async def call(tool, **arguments):
        return await rig.tools.find(tool).run(replace(invocation(arguments, rig.gate.scope), session_id="s"))

    process_id = (await call("local_exec", **python(DETACH, "600"), background=True)).result.output["process_id"]
    pid = int(
        (await call("local_process", process_id=process_id, action="read", wait_ms=60_000)).result.output["stdout"]
    )
    assert is_alive(pid)
    assert (await call("local_process", process_id=process_id, action="stop")).result.output["running"] is False
    await to_thread.run_sync(eventually, lambda: not is_alive(pid))


async def test_the_inspector_checks_and_is_bounded():
    inspector = Inspector()
    try:
        await inspector.check_schema({"type": "string", "pattern": "^a+$"})
        with pytest.raises(UnfitError, match="too much time"):
            await inspector.check_schema({"type": "string", "pattern": "^(a+)+$"})
    finally:
        await inspector.close()


async def test_a_page_is_parsed_in_a_worker():
    page = SimpleNamespace(url="https://example.test/", text='<link rel="alternate" type="text/markdown" href="é.md">')
    assert await Parser(60).alternates(page) == ["é.md"]
