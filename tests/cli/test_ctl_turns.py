import os
import pty
import signal
import subprocess

import pytest

from tests.support.clients import AXLRCTL, private_home, variables
from tests.support.effects import Charge
from tests.support.model import Call, Gate, HttpError, Reply
from tests.support.waiting import PATIENCE, race

TRICKS = "\x1b[2J\x1b]0;title\x07\r\x08\x9b\u202e\u2066\u200b\U000e0041\u3164\u2028"


def test_the_answer_alone_goes_to_stdout(ctl, model, server):
    charge = Charge(server)
    ran = ctl("run", "--model", model.script(charge.call, "all done").name, "go", stdin="what?\nY\n")
    assert (ran.status, ran.out, charge.runs) == (0, "all done\n", 1)
    assert charge.file.name in ran.err
    assert ran.err.count("Approve?") == 2


def test_a_denial_carries_its_reason_to_the_model(ctl, model, server):
    script = model.script((charge := Charge(server)).call)
    assert ctl("run", "-m", script.name, "go", stdin="n not today\n").status == 0
    assert charge.runs == 0
    assert "not today" in str(script.requests[-1].results)


def test_with_nobody_to_ask_the_call_waits_and_can_be_resumed(ctl, model, server):
    ran = ctl("--json", "run", "-m", model.script((charge := Charge(server)).call).name, "go")
    assert (ran.status, ran.json["status"], charge.runs) == (3, "approval", 0)
    resumed = ctl("resume", ran.json["session_id"][-8:], "--yes")
    assert (resumed.status, resumed.out, charge.runs) == (0, "ok\n", 1)


def test_one_who_cannot_approve_is_not_asked(ctl, model, server):
    name = model.script(Charge(server).call).name
    ran = ctl("run", "-m", name, "go", who="client", stdin="y\n")
    assert (ran.status, "Approve?" in ran.err) == (3, False)
    assert "needs the role approver" in ctl("run", "-m", name, "--yes", "go", who="client").err


def test_a_session_is_continued_with_a_prompt_from_stdin(ctl, model):
    script = model.script("one", "two")
    first = ctl("run", "-m", script.name, "--json", "go", who="client").json
    second = ctl("run", "--session", "last", "--json", "-", who="client", stdin="\ufeffpiped").json
    assert (second["session_id"], second["answer"]) == (first["session_id"], "two")
    assert ctl("show", "--tail", 2, "--json", who="client").json["messages"][0]["content"] == "piped"


def test_the_exit_status_tells_a_failure_from_an_interruption(ctl, model):
    failed = ctl("run", "-m", model.script(HttpError(400, "no such luck")).name, "go")
    assert (failed.status, "no such luck" in failed.err) == (5, True)
    session = ctl("run", "-m", model.script().name, "go", "--json").json["session_id"]
    assert ctl("set", session, "--max-tokens", 1).status == 0
    spent = ctl("run", "-s", session, "go")
    assert (spent.status, "budget is spent" in spent.err) == (4, True)


def test_escapes_and_invisible_characters_are_spelled_out_everywhere(ctl, model):
    write = Call("local_write", {"path": "tricky", "content": f"a\n{TRICKS}", "mode": "create"})
    script = model.script(Reply(f"say{TRICKS}", calls=[write, Call("local_read", {TRICKS: TRICKS})]))
    ran = ctl("run", "-m", script.name, "go")
    session = ctl("show", "last", "--json").json
    call = session["pending"][0]
    assert call["arguments"]["content"] == f"a\n{TRICKS}"
    others = [ctl(*words) for words in (["show", "--full"], ["show", "--json"], ["calls"], ["calls", call["call_id"]])]
    for each in (ran, *others):
        assert (each.out + each.err).replace("\n", "").isprintable()
        assert "\u3164" not in each.out + each.err
    assert r"say\x1b[2J" in ran.out
    assert "+\u2039U+001B\u203a[2J\u2039U+001B\u203a]0;title" in ran.err


def test_a_running_commands_output_is_shown_escaped_behind_a_margin(ctl, server, api, new_chat):
    line = r"printf 'a\tb\r\nApprove? \033[2J'; until [ -e shown ]; do sleep .02; done; printf 'same line'"
    chat = new_chat(Call("local_exec", {"command": line}), "done")
    ran, _ = race(
        lambda: ctl("run", "--yes", "--session", chat.id, "go"),
        lambda: api.wait_for_event(chat.id, "tool.output") and (server.workspace / "shown").touch(),
    )
    assert "\n  │ a\tb\n  │ Approve? \\x1b[2Jsame line\n← local_exec completed" in ran.err
    assert ran.out == "done\n"


KEYCAP_AND_FLAG = "1\ufe0f\u20e3 🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"


@pytest.mark.parametrize("text", ["⚠\ufe0f 10\u202fkm", "👩\u200d💻 ❤\ufe0f\u200d🔥", "می\u200cشوم", KEYCAP_AND_FLAG])
def test_ordinary_typography_in_an_answer_is_left_alone(ctl, model, text):
    assert ctl("run", "-m", model.script(text).name, "go").out == f"{text}\n"


@pytest.mark.parametrize("form", [lambda s: {"command": s}, lambda s: {"program": "/bin/sh", "args": ["-c", s]}])
def test_the_progress_line_shows_a_script_as_it_reads(ctl, model, form):
    call = Call("local_exec", form('# "tidy"\n\trm -rf data\x1b'))
    ran = ctl("run", "-m", model.script(call).name, "go", stdin="n\n")
    assert ran.err.partition("\n")[0].endswith('sh -c # "tidy" ↵ ⇥   rm -rf data\u2039U+001B\u203a')


def test_a_chat_keeps_its_session_until_told_otherwise(ctl, model, server):
    script = model.script("one", (charge := Charge(server)).call, "two", "three")
    ran = ctl("chat", "-m", script.name, stdin="/pack\nhi\nrun \\\nit\ny\n/clear\n/nonsense\n/new\n//etc\n")
    assert (ran.status, charge.runs) == (0, 1)
    assert [line for line in ran.out.split() if line in ("one", "two", "three")] == ["one", "two", "three"]
    assert "no session yet" in ran.err
    assert [message["content"] for message in ctl("show", "--json").json["messages"]] == ["/etc", "three"]


@pytest.mark.parametrize("name", ["chat", "run", "resume"])
def test_on_a_terminal_only_what_is_typed_after_the_question_answers_it(name, server, model, ctl, tmp_path):
    script = model.script((charge := Charge(server)).call, "understood")
    words, typed_ahead = ["-m", script.name], b"yes\ny\nyes "
    if name == "chat":
        typed_ahead = b"go\n" + typed_ahead
    elif name == "run":
        words.append("go")
    else:
        words = [ctl("--json", "run", *words, "go").json["session_id"]]
    keyboard, terminal = pty.openpty()
    os.write(keyboard, typed_ahead)
    pipes = {"stdin": terminal, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([AXLRCTL, name, *words], env=private_home(tmp_path) | variables(server), **pipes) as process:
        shown = b""
        while b"Approve?" not in shown:
            shown += process.stderr.read1() or pytest.fail(shown.decode())
        os.write(keyboard, b"n not this one\n/exit\n")
        assert b"understood" in process.communicate(timeout=PATIENCE)[0]
    os.close(keyboard)
    os.close(terminal)
    assert charge.runs == 0
    assert "not this one" in str(script.requests[-1].results)


def test_ctrl_c_cancels_the_turn(server, model, tmp_path):
    gate = Gate()
    command = [AXLRCTL, "run", "-m", model.script(Reply(["so far\n", gate])).name, "go"]
    environment = private_home(tmp_path) | variables(server)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # A test runner in the background has SIGINT ignored, and its children would inherit that.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, env=environment, text=True, **pipes) as process:
        signal.signal(signal.SIGINT, previous)
        assert process.stdout.readline() == "so far\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=PATIENCE)[1].strip() == "The turn was cancelled."
    assert process.returncode == 130
    assert gate.abandoned.wait(PATIENCE)


def test_a_call_with_a_warning_is_never_approved_unasked(ctl, deploy, model):
    server = deploy()
    lost, later = Charge(server, held=True), Charge(server)
    paused = ctl("run", "--json", "-m", model.script([lost.call, later.call]).name, "go", on=server).json
    assert ctl("approve", paused["pending"][0]["call_id"], on=server).status == 0
    lost.wait_until_started()
    server.restart()
    assert server.api().events(paused["session_id"])[-1]["payload"]["reason"] == "uncertain"
    call = paused["pending"][1]["call_id"]
    for words in (["resume", "--yes"], ["approve", call]):
        ran = ctl(*words, on=server)
        assert (ran.status, later.runs) == (3, 0)
        assert "Warning: An earlier call of this step has an uncertain result." in ran.err
    assert (ctl("approve", call, "--yes", "--wait", on=server).status, later.runs) == (0, 1)
    assert len(ctl("calls", "--uncertain", "--json", on=server).json["calls"]) == 1
