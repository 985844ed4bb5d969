import sys

import pytest

from axlr.cli.ctl.table import COMMANDS, SEARCH_COMMANDS
from axlr.client.plain import Fields
from axlr_contract import models
from axlr_contract.base import Shape
from tests.support.clients import private_home, run_program, variables
from tests.support.effects import Charge
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def private(deploy_for_module):
    return deploy_for_module(search={"workspace": {}}, approvals={"distinct_approver": True})


def names(table):
    return [name for section in table.values() for name in section]


def test_help_imports_no_command_and_no_heavy_library():
    program = "import sys; from axlr.cli.ctl import main; main(['--help']); print(*sys.modules, file=sys.stderr)"
    ran = run_program([sys.executable, "-c", program], None, check=True)
    assert all(f"  {name} " in ran.stdout for name in names(COMMANDS))
    assert not {"axlr.cli.ctl.turns", "pydantic", "httpx2", "rich", "ssl", "asyncio"} & set(ran.stderr.split())


@pytest.mark.parametrize("command", ["sessions", "show SESSION", "call GetInfo", "run --json --model demo hello"])
def test_a_plain_call_imports_no_heavy_library(server, new_chat, tmp_path, command):
    program = "import sys; from axlr.cli.ctl import main; assert main() == 0; print(*sys.modules, file=sys.stderr)"
    words = command.replace("SESSION", new_chat().id).split()
    ran = run_program([sys.executable, "-c", program, *words], private_home(tmp_path) | variables(server), check=True)
    heavy = {"pydantic", "pydantic_core", "axlr_contract.models", "httpcore2", "anyio", "asyncio", "aiohttp", "acp"}
    heavy |= {"cryptography", "ruamel.yaml", "rich.console", "prompt_toolkit", "axlr.config.loader"}
    assert not heavy & set(ran.stderr.split())


def test_no_field_of_a_reply_is_hidden_by_a_method_of_dict():
    shapes = [each for each in vars(models).values() if isinstance(each, type) and issubclass(each, Shape)]
    assert not {name for shape in shapes for name in shape.model_fields} & set(dir(Fields))


@pytest.mark.parametrize("command", [*names(COMMANDS), *(f"search {name}" for name in names(SEARCH_COMMANDS))])
def test_every_command_has_help(bare_ctl, command):
    ran = bare_ctl(*command.split(), "--help")
    assert (ran.status, ran.out.startswith(f"Usage: axlrctl {command} ")) == (0, True)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["show", "nonsense"], "is not a session's id"),
        (["show", "0" * 12], "no session has an id that ends with"),
        (["approve", ""], "is not a call's id"),
        (["call", "GetInfp"], "did you mean GetInfo?"),
        (["call", "GetInfo", "{"], "not JSON"),
        (["call", "GetInfo", "[]"], "one JSON object"),
        (["call", "GetSession", '{"session_id": "a", "session_id": "b"}'], "duplicate key"),
        (["run", " "], "invalid_prompt"),
        (["calls", "--status", "odd"], "status"),
        (["unload"], "not_implemented"),
        (["index", "rebuild"], "not_implemented"),
        (["info", "--profile", "absent"], "no connection profile 'absent'"),
    ],
)
def test_a_mistake_gives_one_line(ctl, words, cause):
    ran = ctl(*words)
    assert (ran.status, ran.out, ran.err.count("\n")) == (1, "", 1)
    assert cause in ran.err


def test_a_session_is_renamed_pinned_forked_packed_cleared_and_deleted(ctl, model):
    session = ctl("run", "--json", "-m", model.script().name, "hello").json["session_id"]
    for words in (["rename", session, "two", "words"], ["pin", session], ["pack", session], ["clear", session]):
        assert ctl(*words).status == 0, words
    (row,) = [line for line in ctl("sessions", "--pinned").out.splitlines() if line.startswith(session)]
    assert row.endswith("* two words")
    fork = ctl("fork", session, "--through", 1).out.strip()
    assert [message["content"] for message in ctl("show", fork, "--json").json["messages"]] == ["hello"]
    assert ctl("delete", session, fork[-8:], "--json").json == {"deleted": [session, fork]}
    assert "not_found" in ctl("show", fork).err


def test_a_paused_turn_is_cancelled(ctl, new_chat, server):
    chat = new_chat(Charge(server).call)
    chat.pause()
    assert ctl("cancel", chat.id).status == 0
    assert chat.call_statuses() == ["cancelled"]


def test_an_approver_decides_calls_by_the_end_of_their_ids(ctl, new_chat, server):
    approved, denied = Charge(server), Charge(server)
    first, second = new_chat([denied.call, approved.call]).pause()
    assert first in ctl("calls", "--pending", who="approver").out
    assert ctl("deny", first[-8:], "--reason", "no need", who="approver").status == 0
    ran = ctl("approve", second[-8:], "--wait", who="approver")
    assert (ran.status, approved.runs, denied.runs) == (0, 1, 0)
    assert approved.file.name in ran.err
    assert "deny by approver: no need" in ctl("calls", first).out
    assert (ctl("approve", second).status, approved.runs) == (1, 1)


def test_a_call_that_needs_another_approver_waits_for_their_inbox(ctl, private, model):
    charge = Charge(private)
    ran = ctl("run", "--yes", "-m", model.script(charge.call).name, "go", on=private)
    assert (ran.status, "another principal must decide" in ran.err) == (3, True)
    assert charge.file.name in ctl("approve", who="approver", stdin="y\n", on=private).err
    charge.wait_until_started()
    assert "No call waits" in ctl("approve", who="approver", on=private).err


def test_any_verb_is_called_with_json(ctl):
    made = ctl("call", "create_session", "-", stdin='{"model": "demo"}').json
    assert made["status"] == "idle"
    refused = ctl("call", "StartTurn", f'{{"session_id": "{made["id"]}", "prompt": "x", "expected_revision": 7}}')
    assert (refused.status, refused.json["error"]["code"]) == (1, "stale_revision")


def test_tools_and_the_server_are_described(ctl):
    assert "local_edit " in ctl("tools").out
    assert '"old_text"' in ctl("tools", "local_edit").out
    assert "operator (tool_operator)" in ctl("info", who="operator").out
    assert ctl("models", "--json").json == {"models": ctl("call", "ListModels").json["models"]}


def test_the_profile_is_changed_field_by_field(ctl):
    assert ctl("profile", "--name", "N", "--about", "A", who="other_client").status == 0
    assert ctl("profile", "--about", "", "--json", who="other_client").json == {
        "preferred_name": "N",
        "share_recent_sessions": False,
    }
    assert ctl("profile", "--name", "", "--json", who="other_client").json == {"share_recent_sessions": False}


def test_sessions_are_searched_and_the_workspace_is_indexed(ctl, private):
    server = private
    (server.workspace / "notes.txt").write_text("Water the plants.\n")
    session = ctl("run", "--json", "-m", "demo", "the marmalade recipe", on=server).json["session_id"]
    eventually(lambda: session in ctl("search", "-n", 3, "marmalade", "recipe", on=server).out)
    assert ctl("index", "rebuild", "--json", on=server).json["status"] == "idle"
    (server.workspace / "more.txt").write_text("Buy milk.\n")
    assert "1 embedded" in ctl("index", "update", on=server).out
    assert ctl("index", on=server).out.startswith(f"idle: {len(list(server.workspace.iterdir()))} files")


def test_an_identity_is_issued_saved_as_a_profile_and_revoked(bare_ctl, private):
    server = private
    config = ["--config", server.config_file]
    issued = bare_ctl("identity", "add", "ci", "--roles", "approver,tool_operator", *config, "--json").json
    files = ["--ca", issued["ca_file"], "--cert", issued["cert_file"], "--key", issued["key_file"]]
    assert bare_ctl("connection", "add", "work", "--url", server.address, *files).status == 0
    eventually(lambda: "ci (approver, tool_operator)" in bare_ctl("info").out)
    assert issued["certificate_sha256"] in bare_ctl("identity", "list", *config).out
    assert bare_ctl("identity", "revoke", "ci", *config).status == 0
    eventually(lambda: "not in the principals file" in bare_ctl("--profile", "work", "info").err)
    assert bare_ctl("connection", "remove", "work").status == 0
    assert "no server is set up" in bare_ctl("info").err


def test_an_authority_is_made_from_nothing(bare_ctl, tmp_path):
    assert "give --config" in bare_ctl("identity", "list").err
    made = bare_ctl("identity", "init", tmp_path / "tls", "--host", "agents.example.com", "--json").json
    place = ["--principals", made["principals_file"]]
    assert "is not one of" in bare_ctl("identity", "add", "me", "--roles", "boss", *place).err
    assert bare_ctl("identity", "add", "me", "--roles", "admin", *place).status == 0
    assert [entry["roles"] for entry in bare_ctl("identity", "list", "--json", *place).json["entries"]] == [["admin"]]
