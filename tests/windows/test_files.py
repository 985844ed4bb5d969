"""The file tools stay in the workspace, and rules see one name for each file."""

from pathlib import Path
from types import SimpleNamespace

import anyio
import pytest
import win32api

from axlr.agents.skills import skill_tool
from axlr.config import ConfigError, parse_config
from axlr.system import folders
from axlr.tools.commands.git import is_git_setting
from tests.support.tools import Rig
from tests.windows.support import UNDER_WINE, make_junction, not_under_wine

pytestmark = pytest.mark.anyio


def create(path, content="x"):
    return {"path": path, "content": content, "mode": "create"}


async def test_files_are_written_edited_listed_and_searched_byte_for_byte(rig):
    text = "one\r\ntwo\r\n\x1a€\r\n"
    await rig.output("local_write", **create("a\\b/c.txt", text))
    assert await rig.error("local_write", **create("A/B/C.TXT")) == "conflict"
    await rig.output("local_edit", path=str(rig.workspace / "A/b/C.txt"), old_text="two", new_text="three")
    assert [(file.name, file.read_bytes()) for file in (rig.workspace / "a/b").iterdir()] == [
        ("c.txt", text.replace("two", "three").encode())
    ]
    assert (await rig.output("local_read", path="a"))["content"] == "b/\n"
    assert (await rig.output("local_search", pattern="€"))["matches"][0]["path"] == "a/b/c.txt"
    assert (await rig.output("local_find", glob="*.txt", path="a\\b"))["paths"] == ["a/b/c.txt"]


@pytest.mark.skipif(UNDER_WINE, reason="Wine cannot name an open folder whose path is so long")
async def test_a_path_may_be_longer_than_260_characters(rig):
    path = "/".join(["folder" * 10] * 5)
    await rig.output("local_write", **create(path))
    assert (await rig.output("local_read", path=path))["content"] == "x"


async def test_edits_at_once_lose_nothing(rig):
    (rig.workspace / "a").write_text("0 1 2 3 4 5")
    async with anyio.create_task_group() as edits:
        for digit in "012345":
            edits.start_soon(lambda old=digit: rig.output("local_edit", path="a", old_text=old, new_text="x"))
    assert (rig.workspace / "a").read_text() == "x x x x x x"


async def test_a_file_that_another_program_has_open_stays_whole(rig):
    (file := rig.workspace / "a").write_text("old")
    with file.open():
        outcome = await rig.run("local_edit", path="a", old_text="old", new_text="new")
    assert "another program has it open" in outcome.result.error.message
    assert [(each.name, each.read_text()) for each in rig.workspace.iterdir()] == [("a", "old")]


async def test_no_spelling_leads_outside(rig):
    (secret := rig.root / "secret.txt").write_text("secret")
    outside = ["..\\secret.txt", "a\\..\\..\\secret.txt", str(secret), str(secret)[2:], secret.as_posix(), "Q:\\x"]
    for path in (*outside, "\\\\localhost\\no-share\\x", "//localhost/no-share/x", f"{rig.workspace}-other\\x"):
        assert await rig.error("local_read", path=path) == "permission_denied", path
        assert await rig.error("local_write", **create(path)) == "permission_denied", path
        assert await rig.error("local_search", path=path, pattern="secret") == "permission_denied", path


async def test_names_that_windows_reads_otherwise_are_refused(rig):
    (rig.workspace / "a.txt").write_text("a")
    devices = ["NUL", "con.txt", "x/Com1", "aux .tar.gz", "LPT¹", "CONOUT$", "nul/x", "\\\\.\\NUL", "//./NUL"]
    streams = ["a.txt:hidden", "a.txt::$DATA", "x::$INDEX_ALLOCATION/a", f"{rig.workspace.drive}a.txt"]
    trimmed = ["a.txt.", "a.txt ", "x./a", ".. /secret.txt", "...", "a.tx?", "a<", "a\x01"]
    for path in (*devices, *streams, *trimmed, f"\\\\?\\{rig.workspace}\\a.txt", f"\\??\\{rig.workspace}\\a.txt"):
        assert await rig.error("local_read", path=path) == "invalid_arguments", path
        assert await rig.error("local_write", **create(path)) == "invalid_arguments", path
    await rig.output("local_write", **create("console.txt"))
    assert sorted(file.name for file in rig.workspace.iterdir()) == ["a.txt", "console.txt"]


async def test_rules_match_in_any_letter_case(tmp_path):
    rule = {
        "allow": [{"field": "path", "regex": "src/.*"}, {"field": "content", "literal": "harmless"}],
        "reject": [{"field": "path", "literal": ".env"}, {"field": "path", "regex": "^privé/"}],
    }
    rig = Rig(tmp_path, permissions={"local_write": rule, "local_read": {"reject": rule["reject"]}})
    verdicts = {".ENV": "reject", "new\\.Env": "reject", "PRIVÉ\\a": "reject", "SRC\\a": "allow", "other": "ask"}
    assert {path: rig.judge("local_write", **create(path)) for path in verdicts} == verdicts
    assert rig.judge("local_write", **create("other", "HARMLESS")) == "ask"
    for name in (".ENV", "open.txt"):
        (rig.workspace / name).write_text("word")
    assert [hit["path"] for hit in (await rig.output("local_search", pattern="word"))["matches"]] == ["open.txt"]


async def test_a_short_name_is_judged_as_the_long_one(tmp_path):
    rig = Rig(tmp_path, permissions={"local_read": {"reject": [{"field": "path", "literal": "credentials"}]}})
    (file := rig.workspace / "credentials.json").write_text("secret")
    (rig.workspace / ".git").mkdir()
    short, git = (Path(win32api.GetShortPathName(str(each))).name for each in (file, rig.workspace / ".git"))
    if short == file.name:
        pytest.skip("this volume makes no short names")
    assert rig.judge("local_read", path=short) == "reject"
    workspace = rig.gate.scope.workspace
    assert is_git_setting(workspace.root, workspace.resolve(f"{git}\\CONFIG"))
    with workspace.parent(short) as (folder, last), pytest.raises(OSError, match="changed just now"):
        folders.open_file(folder, last)  # as if the file had been made after the rules were asked


async def test_the_server_loads_nothing_from_the_workspace_in_any_spelling(rig):
    (rig.workspace / "server.py").touch()
    shouted, short = str(rig.workspace).upper(), win32api.GetShortPathName(str(rig.workspace))
    for change in (
        {"state_dir": f"{shouted}\\state"},
        {"state_dir": f"{short}/state"},
        {
            "mcp_servers": {
                "own": {"type": "stdio", "command": "python.exe", "args": [f"--script={shouted}\\server.py"]}
            }
        },
    ):
        with pytest.raises(ConfigError, match="inside the workspace"):
            parse_config(rig.deployment.config | change)


async def test_a_folder_cannot_be_swapped_while_a_call_works_in_it(rig):
    (rig.workspace / "a").mkdir()
    with rig.gate.scope.workspace.parent("a/file"), pytest.raises(PermissionError):
        (rig.workspace / "a").rename(rig.root / "moved")


@not_under_wine
async def test_a_junction_leads_no_tool_outside(rig):
    (outside := rig.root / "outside").mkdir()
    (outside / "secret.txt").write_text("secret")
    make_junction(rig.workspace / "door", outside)
    assert await rig.error("local_read", path="door/secret.txt") == "permission_denied"
    assert await rig.error("local_write", **create("door/new.txt")) == "permission_denied"
    assert (await rig.output("local_search", pattern="secret"))["matches"] == []
    with pytest.raises(OSError, match="link"), rig.gate.scope.workspace.parent("door/secret.txt"):
        pass  # as if the junction had been made after the rules were asked
    with pytest.raises(ConfigError, match="inside the workspace"):
        parse_config(rig.deployment.config | {"state_dir": str(rig.workspace / "door/state")})
    assert [file.name for file in outside.iterdir()] == ["secret.txt"]


@not_under_wine
async def test_a_junction_inside_is_judged_by_where_it_leads(tmp_path):
    rig = Rig(tmp_path, permissions={"local_read": {"reject": [{"field": "path", "regex": "^private/"}]}})
    (rig.workspace / "private").mkdir()
    make_junction(rig.workspace / "public", rig.workspace / "private")
    assert rig.judge("local_read", path="public/key") == "reject"


async def test_a_glob_may_have_backslashes(rig):
    await rig.output("local_write", **create("a/b/c.txt"))
    assert (await rig.output("local_find", glob="a\\**\\*.txt"))["paths"] == ["a/b/c.txt"]


def test_a_rule_that_separates_names_by_backslashes_is_refused(tmp_path):
    def rig(name, **clause):
        (tmp_path / name).mkdir()
        return Rig(tmp_path / name, permissions={"local_read": {"reject": [{"field": "path", **clause}]}})

    for kind, text in {"literal": "private\\key", "regex": r"^private\\"}.items():
        with pytest.raises(ConfigError, match=r"reject\[0\]: would never match"):
            rig(kind, **{kind: text})
    assert rig("either", regex=r"^private[\\/]").judge("local_read", path="private\\key") == "reject"
    assert rig("escape", regex=r"\.env").judge("local_read", path="a\\.env") == "reject"


async def test_a_short_name_shows_no_hidden_file_of_a_skill(tmp_path):
    (tmp_path / ".secrets").mkdir()
    for name in (".secrets/key", "open.txt"):
        (tmp_path / name).write_text("text")
    tool = skill_tool({"agent": {"skill": SimpleNamespace(folder=str(tmp_path))}})

    async def read(path):
        return (await tool.run(SimpleNamespace(agent="agent", arguments={"name": "skill", "path": path}))).result

    assert (await read("open.txt")).output == {"result": "text"}
    short = Path(win32api.GetShortPathName(str(tmp_path / ".secrets"))).name
    assert "hidden" in (await read(f"{short}\\key")).error.message
