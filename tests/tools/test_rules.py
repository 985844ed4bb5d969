import os
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from axlr.config import ConfigError
from axlr.core.outcome import Identity
from axlr.tools.gate import Gate
from axlr.tools.rules import UNKNOWN, Rules, names_of
from axlr.tools.types import Scope, Tool
from axlr_contract.config import Permission
from tests.support.tools import Rig


class GatedRules(Rules):
    def judge_call(self, tool, arguments):
        return Gate(None, Scope(None, self)).judge(tool, arguments)


def rules(permissions):
    return GatedRules({name: Permission.model_validate(permission) for name, permission in permissions.items()})


def verdict(fields, **permission):
    return rules({"t": permission}).judge("t", fields)


def on(field, **test):
    return [{"field": field, **test}]


def anywhere(**test):
    return [{"all_fields": True, **test}]


def plugin(server="s", tool="t", name="mcp__s__t"):
    return Tool(name, Identity("plugin", plugin_id=server, tool_name=tool), "", {}, run=None)


def test_without_a_rule_of_its_own_a_call_waits():
    assert rules({}).judge("t", {}) == "ask"
    assert rules({"other": {"allow": True}}).judge("t", {}) == "ask"
    assert rules({"other": {"reject": True}}).judge_call(plugin(), {}) == "ask"
    assert verdict({"a": "x"}) == verdict({"a": "x"}, allow=[], reject=[]) == "ask"


def test_true_matches_every_call():
    assert verdict({}, allow=True) == "allow"
    assert verdict({}, reject=True) == verdict({}, allow=True, reject=True) == "reject"


@pytest.mark.parametrize("test", [{"literal": "git"}, {"regex": "g.t"}, {"regex": "hg|git"}])
def test_an_allow_matches_the_whole_value_and_a_reject_any_part(test):
    assert verdict({"a": "git"}, allow=on("a", **test)) == "allow"
    assert verdict({"a": "git"}, reject=on("a", **test)) == "reject"
    for longer in ("legit", "gitk", "git\n", "\ngit", "git\0"):
        assert verdict({"a": longer}, allow=on("a", **test)) == "ask"
        assert verdict({"a": longer}, reject=on("a", **test)) == "reject"
    for other in ("gi", "GIT", ""):
        assert verdict({"a": other}, allow=on("a", **test)) == "ask"
        assert verdict({"a": other}, allow=True, reject=on("a", **test)) == "allow"


def test_a_literal_is_no_pattern_and_may_be_empty():
    assert verdict({"a": "abc"}, allow=on("a", literal="a.c")) == "ask"
    assert verdict({"a": "abc"}, reject=on("a", literal="a.c")) == "ask"
    assert verdict({"a": ""}, allow=on("a", literal="")) == verdict({"a": ""}, allow=on("a", regex="")) == "allow"


def test_a_dot_is_one_character_and_crosses_lines_only_in_a_reject():
    assert verdict({"a": "é"}, allow=on("a", regex=".")) == "allow"
    assert verdict({"a": "echo a\nrm b"}, allow=on("a", regex="echo .*")) == "ask"
    assert verdict({"a": "rm \\\n-rf"}, reject=on("a", regex="rm.*-rf")) == "reject"


def test_one_matching_clause_is_enough():
    clauses = on("a", literal="x") + on("b", literal="y")
    for fields in ({"a": "x", "b": "no"}, {"a": "no", "b": "y"}):
        assert verdict(fields, allow=clauses) == "allow"
        assert verdict(fields, reject=clauses) == "reject"


def test_a_clause_sees_only_its_field_and_an_absent_field_matches_nothing():
    assert verdict({"b": "x"}, allow=on("a", regex=".*")) == "ask"
    assert verdict({"b": "x"}, allow=True, reject=on("a", regex=".*")) == "allow"


def test_a_list_is_allowed_when_all_its_items_are_and_rejected_when_one_is():
    allow, reject = on("a", regex="-[a-z]"), on("a", literal="-f")
    assert verdict({"a": ["-l", "-a"]}, allow=allow, reject=reject) == "allow"
    assert verdict({"a": ("-l", "-f", "-a")}, allow=allow, reject=reject) == "reject"
    for items in (["-l", "/"], [], [["-l"]]):
        assert verdict({"a": items}, allow=allow, reject=reject) == "ask"


def test_an_object_is_never_allowed_by_a_clause():
    assert verdict({"a": {"x": "x"}}, allow=on("a", regex=".*")) == "ask"


@pytest.mark.parametrize(
    ("value", "text"), [(5, "5"), (5.0, "5"), (2.5, "2.5"), (True, "true"), (None, "null"), (2**64 - 1, str(2**64 - 1))]
)
def test_other_values_are_matched_as_json(value, text):
    assert verdict({"a": value}, allow=on("a", literal=text)) == "allow"
    assert verdict({"a": value}, reject=on("a", regex=f"^{text}$")) == "reject"
    assert verdict({"a": value}, allow=True, reject=on("a", literal="7777")) == "allow"


def test_all_fields_looks_at_values_and_inner_keys_but_not_at_the_names_of_fields():
    for fields in ({"a": 1, "b": "a key"}, {"a": [{"x": ["key"]}]}, {"a": {"key": 1}}):
        assert verdict(fields, allow=True, reject=anywhere(literal="key")) == "reject"
    assert verdict({"key": "x"}, allow=True, reject=anywhere(literal="key")) == "allow"


@pytest.mark.parametrize("value", [UNKNOWN, "\ud800", ["fine", UNKNOWN]])
def test_a_value_that_cannot_be_read_never_lets_a_call_through(value):
    fields = {"a": value, "b": "x"}
    assert verdict(fields, allow=on("a", regex=".*")) == "ask"
    assert verdict(fields, allow=True, reject=on("a", literal="z")) == "ask"
    assert verdict(fields, allow=on("b", literal="x"), reject=anywhere(literal="z")) == "ask"
    assert verdict(fields, allow=True, reject=anywhere(literal="x")) == "reject"
    assert verdict(fields, allow=True, reject=on("b", literal="z")) == "allow"


@pytest.mark.parametrize(
    ("permission", "expected"),
    [
        ({"allow": on("a", regex=".*")}, "ask"),
        ({"allow": True, "reject": on("a", literal="z")}, "ask"),
        ({"allow": on("a", regex=".*"), "reject": True}, "reject"),
        ({"allow": True}, "allow"),
    ],
)
def test_no_clause_allows_a_call_whose_fields_cannot_be_worked_out(permission, expected):
    tool = replace(plugin(), rule_fields=lambda *_: 1 / 0)
    assert rules({tool.name: permission}).judge_call(tool, {"a": "x"}) == expected


def test_fields_are_worked_out_only_for_a_clause():
    asked = []
    tool = replace(plugin(), rule_fields=lambda _, arguments: asked.append(arguments) or {"a": "seen"})
    assert (rules({tool.name: {"allow": True}}).judge_call(tool, {"a": "raw"}), asked) == ("allow", [])
    assert rules({tool.name: {"allow": on("a", literal="seen")}}).judge_call(tool, {"a": "raw"}) == "allow"
    assert rules({tool.name: {"reject": on("a", literal="seen")}}).judge_call(tool, {"a": "raw"}) == "reject"
    mixed = rules({"mcp__s__*": {"allow": True}, tool.name: {"reject": on("a", literal="seen")}})
    assert mixed.judge_call(tool, {"a": "raw"}) == "reject"
    assert asked == [{"a": "raw"}] * 3


@pytest.mark.parametrize(("one", "other"), [("mcp__s__*", "mcp__s__t"), ("mcp__s__t", "mcp__s__*")])
def test_rules_for_the_exact_name_and_the_wildcard_both_apply(one, other):
    both = rules({one: {"allow": True}, other: {"reject": on("a", literal="x")}})
    assert both.judge_call(plugin(), {"a": "x"}) == "reject"
    assert both.judge_call(plugin(), {"a": "y"}) == "allow"
    assert rules({one: {"allow": True}, other: {"reject": True}}).judge_call(plugin(), {}) == "reject"


def test_a_tool_with_an_alias_answers_to_its_real_name_and_to_its_own_server_only():
    assert names_of("alias", plugin("s", "a.b").identity) == {"alias", "mcp__s__a.b", "mcp__s__*"}
    assert names_of("alias", plugin("s__x", "t").identity) == {"alias", "mcp__s__x__*"}
    assert names_of("alias", plugin("s_", "t").identity) == {"alias", "mcp__s___*"}
    assert names_of("local_read", Identity("local", "read")) == {"local_read"}
    assert names_of("local_read", Identity("client", "local_read")) == {"client__local_read", "client__*"}


def test_another_folder_is_allowed_only_by_a_clause_that_names_it():
    assert rules({"local_exec": {"allow": on("cwd", literal="sub")}}).judge("local_exec", {"cwd": "sub"}) == "allow"
    by_program = rules({"local_exec": {"allow": on("program", literal="ls")}})
    assert by_program.judge("local_exec", {"program": "ls", "cwd": "sub"}) == "ask"


@pytest.mark.parametrize(
    ("value", "by_policy", "by_person"), [("ok", True, True), ("?", False, True), ("no", False, False)]
)
def test_a_running_call_stays_within_what_let_it_run(value, by_policy, by_person):
    gate = rules({"t": {"allow": on("a", literal="ok"), "reject": on("a", literal="no")}})
    assert gate.admits("t", {"a": value}, by_policy=True) is by_policy
    assert gate.admits("t", {"a": value}, by_policy=False) is by_person


def test_every_bad_pattern_is_named(capfd):
    with pytest.raises(ConfigError) as caught:
        rules({"t": {"allow": on("a", literal="(") + on("a", regex="("), "reject": on("a", regex="(?<!a)b")}})
    first, second = caught.value.faults
    assert first == "tools.permissions.t.allow[1].regex: not an RE2 pattern: missing ): ("
    assert second.startswith("tools.permissions.t.reject[0].regex: not an RE2 pattern: ")
    assert capfd.readouterr().err == ""


def test_a_pattern_that_would_backtrack_for_ever_is_judged():
    assert verdict({"a": "a" * 100_000 + "!"}, allow=on("a", regex="(a+)+")) == "ask"


words = st.text("ab.\né", max_size=3)
values = st.recursive(
    words | st.integers(0, 9) | st.none() | st.just(UNKNOWN),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=2),
    max_leaves=4,
)
names = st.sampled_from(["x", "y"])
calls = st.dictionaries(names, values)
tests = st.fixed_dictionaries({"literal": words}) | st.fixed_dictionaries(
    {"regex": st.sampled_from([".*", "a+", "^b"])}
)
clauses = st.lists(st.builds(lambda field, test: {"field": field, **test}, names, tests), max_size=3)
allows = st.just(True) | clauses


@given(calls, names, words, words, allows, allows, clauses, st.booleans(), st.data())
def test_a_reject_always_wins(fields, field, before, after, allow, wider, others, everywhere, data):
    text = f"{before}forbidden{after}"
    fields[field] = data.draw(st.sampled_from([text, [UNKNOWN, text], {"k": [text]}, {text: 1}]))
    reject = anywhere(regex="forb.dden") if everywhere else on(field, literal="forbidden")
    one, other = data.draw(st.permutations(["mcp__s__t", "mcp__s__*"]))
    permissions = {
        one: {"allow": allow, "reject": data.draw(st.permutations(others + reject))},
        other: {"allow": wider},
    }
    assert rules(permissions).judge_call(plugin(), fields) == "reject"


@given(calls, allows, clauses, clauses)
def test_a_further_reject_never_makes_the_verdict_kinder(fields, allow, reject, further):
    severity = ["allow", "ask", "reject"].index
    assert severity(verdict(fields, allow=allow, reject=reject + further)) >= severity(
        verdict(fields, allow=allow, reject=reject)
    )
    assert verdict(fields, reject=reject) != "allow"


@pytest.fixture(scope="module")
def maze(tmp_path_factory):
    """Everything may be read by rule, except what is in `private`. Links lead there in every way."""
    permission = {"allow": on("path", regex=".*"), "reject": on("path", regex="^private(/|$)")}
    rig = Rig(tmp_path_factory.mktemp("maze"), permissions={"local_read": permission})
    for folder in ("private/inner", "public/inner"):
        (rig.workspace / folder).mkdir(parents=True)
    (rig.workspace / "private/file").write_text("private")
    (rig.workspace / "public/file").write_text("public")
    links = {
        "door": "private",
        "public/door": "../private/inner",
        "public/note": "../door/file",
        "public/whole": rig.workspace / "private",
        "private/door": "../public",
        "here": ".",
        "up": "..",
        "loop": "loop",
    }
    for name, target in links.items():
        (rig.workspace / name).symlink_to(target)
    (rig.root / "back").symlink_to("workspace")
    return rig


DETOURS = ["", ".", "here", "up/workspace", "../back", "public/..", "public/door/../..", "missing/..", "door/.."]
ROUTES = ["private/file", "door/file", "public/note", "public/whole/file", "public/door/../file", "door/door/note"]


@given(st.lists(st.sampled_from(DETOURS), max_size=4), st.sampled_from(ROUTES), st.booleans())
async def test_no_other_spelling_of_a_path_gets_around_a_reject(maze, detours, route, absolute):
    path = "/".join([str(maze.workspace) if absolute else ".", *detours, route])
    assert maze.judge("local_read", path=path) == "reject"
    assert await maze.error("local_read", path=path) == "permission_denied"


@given(st.lists(st.sampled_from(["private", "public", "door", "inner", "file", "note", "here", "..", "."]), max_size=5))
async def test_the_verdict_is_that_of_the_file_which_the_kernel_would_open(maze, components):
    path = "/".join([".", *components])
    if (maze.workspace / path).is_file():
        private = os.path.samefile(maze.workspace / path, maze.workspace / "private/file")  # noqa: PTH121
        assert maze.judge("local_read", path=path) == ("reject" if private else "allow")
    outcome = await maze.run("local_read", path=path, by_policy=True)
    assert (outcome.result.output or {}).get("content") != "private"


@pytest.mark.parametrize("path", ["public/\0", "loop", "loop/../door/file", "missing/../loop/../door/file"])
async def test_a_path_that_cannot_be_resolved_waits_and_then_fails(maze, path):
    # From Python 3.13, realpath goes on past a link that loops, and so arrives at the private file.
    resolved = sys.version_info >= (3, 13) and path.endswith("door/file")
    assert maze.judge("local_read", path=path) == ("reject" if resolved else "ask")
    assert await maze.error("local_read", path=path) in {"permission_denied", "invalid_arguments"}


async def test_a_link_that_is_turned_after_the_verdict_is_judged_again(tmp_path):
    permission = {"allow": on("path", literal="open"), "reject": on("path", literal="secret")}
    rig = Rig(tmp_path, permissions={"local_read": permission, "local_edit": permission})
    for name in ("open", "other", "secret"):
        (rig.workspace / name).write_text(name)

    def turn(target):
        (rig.workspace / "link").unlink(missing_ok=True)
        (rig.workspace / "link").symlink_to(target)

    turn("open")
    assert rig.judge("local_read", path="link") == "allow"
    turn("other")
    assert await rig.error("local_read", path="link", by_policy=True) == "permission_denied"
    assert (await rig.output("local_read", path="link"))["content"] == "other"
    turn("secret")
    assert await rig.error("local_read", path="link") == "permission_denied"
    assert (await rig.gate.admit("local_edit", {"path": "link", "old_text": "s", "new_text": "x"})).diff is None


async def test_a_command_is_judged_as_its_quoted_argv_and_its_resolved_folder(tmp_path):
    allow = on("command", literal="git commit -m 'a b'") + on("program", regex="scripts/.*")
    rig = Rig(tmp_path, permissions={"local_exec": {"allow": allow, "reject": on("cwd", regex="^vendor")}})
    (rig.workspace / "vendor").mkdir()
    (rig.workspace / "link").symlink_to("vendor")
    assert rig.judge("local_exec", program="git", args=["commit", "-m", "a b"]) == "allow"
    assert rig.judge("local_exec", program="git", args=["commit", "-m", "a", "b"]) == "ask"
    assert rig.judge("local_exec", program="git commit -m 'a b'") == "ask"
    assert rig.judge("local_exec", program="scripts/test") == "allow"
    assert rig.judge("local_exec", program="scripts/../../../bin/rm") == "ask"
    assert rig.judge("local_exec", program="scripts/test", cwd="./link") == "reject"
    assert await rig.error("local_exec", program="true", cwd="link") == "permission_denied"
