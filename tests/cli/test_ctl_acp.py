import asyncio
import subprocess
from base64 import b64encode
from contextlib import asynccontextmanager

import pytest
from acp import RequestError, schema

from axlr import AsyncClient
from axlr.cli.ctl.acp.agent import Adapter
from tests.support.attachments import image, media_in, words_in
from tests.support.clients import AXLRCTL, settings
from tests.support.editor import Editor, open_editor
from tests.support.effects import Charge
from tests.support.families import SETTINGS, Task
from tests.support.model import Call, Gate, HttpError, Reply
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def server(deploy_for_module):
    server = deploy_for_module(**SETTINGS)
    server.configure(api_listen=server.address)
    return server


@pytest.fixture(scope="module")
async def editor(server, tmp_path_factory):
    async with open_editor(server, tmp_path_factory.mktemp("home")) as editor:
        yield editor


@pytest.fixture(scope="module")
async def unprivileged(server, tmp_path_factory):
    """The editor of a user who may not approve. It can show notices."""
    notices = schema.ClientSessionCapabilities(notices=schema.NoticeCapabilities())
    async with open_editor(server, tmp_path_factory.mktemp("home"), "client", session=notices) as editor:
        yield editor


@pytest.fixture
def start(editor, model):
    """`await start(*steps)` is a new thread, and its first prompt under way."""

    async def start(*steps, editor=editor):
        thread = await editor.new()
        thread.script = model.script(*steps)
        return thread, thread.prompt(thread.script.name)

    return start


async def until(condition):
    await asyncio.to_thread(eventually, condition)


def prompts(api, thread):
    return [each["content"] for each in api.session(thread.id)["messages"] if each["role"] == "user"]


async def test_text_and_reasoning_stream_and_a_loaded_session_goes_on(editor, start):
    gate = Gate()
    thread, turn = await start(Reply(["Hel", gate, "lo"], reasoning="Hm."), "again")
    await thread.shows("Hel")
    with pytest.raises(RequestError, match="answering a prompt"):
        await thread.prompt(thread.script.name)
    gate.open()
    assert await turn == "end_turn"
    assert (thread.messages(), thread.messages("agent_thought_chunk")) == (["Hello"], ["Hm."])

    loaded = await editor.load(thread.id)
    assert (loaded.messages("user_message_chunk"), loaded.messages()) == ([thread.script.name], ["Hello"])
    assert await loaded.prompt("more") == "end_turn"
    assert (loaded.messages(), loaded.messages("agent_thought_chunk")) == (["Hello", "again"], ["Hm."])
    assert editor.greeting.agent_capabilities.load_session


async def test_an_edit_is_asked_about_with_its_diff(server, start):
    file, middle = server.workspace / "list.txt", "".join(f"{n}\n" for n in range(20))
    file.write_text(f"milk\n{middle}eggs")
    edits = [{"old_text": "milk", "new_text": "tea"}, {"old_text": "eggs", "new_text": "-- ```"}]
    write = Call("local_write", {"path": "new.txt", "content": "safe\u202e\n"})
    thread, turn = await start(Call("local_edit", {"path": "list.txt", "edits": edits}), write, "done")

    question = await thread.question()
    assert [(diff.path, diff.old_text, diff.new_text) for diff in question.diffs] == [
        (str(file), "milk\n0\n1\n2\n", "tea\n0\n1\n2\n"),
        (str(file), "17\n18\n19\neggs", "17\n18\n19\n-- ```"),
    ]
    assert (question.call.kind, question.call.locations[0].path, "tea" in question.text) == ("edit", str(file), False)
    question.choose("allow_once")

    question = await thread.question()
    assert (question.diffs[0].old_text, "U+202E" in question.text) == (None, True)
    question.choose("reject_once")
    assert (await turn, thread.statuses) == ("end_turn", ["completed", "failed"])
    assert (file.read_text(), (server.workspace / "new.txt").exists()) == (f"tea\n{middle}-- ```", False)


async def test_a_file_that_changes_under_the_question_is_asked_about_again(server, start):
    file = server.workspace / "moving.txt"
    file.write_text("a\nb\n")
    thread, turn = await start(Call("local_edit", {"path": file.name, "old_text": "a", "new_text": "c"}))
    question = await thread.question()
    file.write_text("a\nz\n")
    question.choose("allow_once")
    question = await thread.question()
    assert (question.diffs[0].new_text, "Warning" in question.text, file.read_text()) == ("c\nz\n", True, "a\nz\n")
    question.choose("allow_once")
    assert (await turn, file.read_text(), thread.questions.empty()) == ("end_turn", "c\nz\n", True)


async def test_allow_once_asks_again_and_allow_always_does_not(server, start):
    charge = Charge(server)
    thread, turn = await start(charge.call, charge.call, charge.call)
    (await thread.question()).choose("allow_once")
    (await thread.question()).choose("allow_always")
    assert (await turn, charge.runs, thread.statuses) == ("end_turn", 3, ["completed"] * 3)


async def test_a_command_shows_its_output_as_text_while_it_runs_and_after_a_load(editor, server, start):
    line = "printf '%s\\n' '```' one$((1+1)); until [ -e go ]; do sleep 0.02; done; echo end"
    thread, turn = await start(Call("local_exec", {"command": line}))
    question = await thread.question()
    assert line in question.text
    question.choose("allow_once")
    await thread.shows("one2")
    assert thread.statuses == ["in_progress"]
    (server.workspace / "go").touch()
    await turn
    shown = [{"kind": "execute", "status": "completed", "text": "````\n```\none2\nend\n````"}]
    assert thread.calls == (await editor.load(thread.id)).calls == shown
    assert (await editor.load(server.api().verb("ForkSession", session_id=thread.id)["id"])).calls == shown


async def test_cancel_ends_an_answer_a_question_or_a_prompt_that_was_just_sent(server, api, start):
    charge = Charge(server)
    thread, turn = await start(Reply(["so far", Gate()]), charge.call, "fine")
    await thread.shows("so far")
    await thread.cancel()
    assert await turn == "cancelled"

    turn = thread.prompt("pay")
    question = await thread.question()
    await thread.cancel()
    question.close()
    assert (await turn, thread.statuses, charge.runs) == ("cancelled", ["failed"], 0)
    await thread.cancel()  # of nothing
    assert (await thread.prompt("well?"), thread.messages()) == ("end_turn", ["so far", "fine"])

    thread, turn = await start(Reply([Gate()]))
    await asyncio.sleep(0)
    await thread.cancel()
    assert (await turn, api.session(thread.id)["status"]) == ("cancelled", "interrupted")


async def test_images_and_resources_reach_the_model(editor, model):
    script, picture, thread = model.script("seen"), b64encode(image()).decode(), await editor.new()
    source = schema.TextResourceContents(uri="file:///p/a%20b.py", text="print('embedded')", mime_type="x/unknown")
    empty = schema.TextResourceContents(uri="file:///p/__init__.py", text="")
    await thread.prompt(
        f"{script.name} compare",
        *(schema.EmbeddedResourceContentBlock(resource=each) for each in (source, empty)),
        schema.ResourceContentBlock(name="b.py", uri="file:///p/b.py"),
        schema.ImageContentBlock(data=picture, mime_type="image/png"),
    )
    [request] = script.requests
    assert "compare [file:///p/a b.py] [file:///p/__init__.py] [b.py](file:///p/b.py)" in words_in(request)
    assert ("print('embedded')" in words_in(request), len(media_in(request))) == (True, 1)
    replayed = [each.content for each in (await editor.load(thread.id)).updates]
    assert [block.data for block in replayed if block.type == "image"] == [picture]


async def test_what_cannot_be_done_is_an_error_and_starts_no_turn(editor, api):
    thread = await editor.new()
    archive = schema.BlobResourceContents(uri="file:///a.zip", blob="UEsAAA==", mime_type="application/zip")
    for attempt, code, cause in [
        (lambda: thread.prompt("hear", schema.AudioContentBlock(data="AA==", mime_type="audio/wav")), -32602, "audio"),
        (lambda: thread.prompt(schema.EmbeddedResourceContentBlock(resource=archive)), -32602, "invalid_attachment"),
        (lambda: thread.prompt(schema.ImageContentBlock(data="A" * 5_000_000, mime_type="image/png")), -32602, "4 MiB"),
        (lambda: thread.prompt(" "), -32602, "invalid_prompt"),
        (lambda: editor.new(cwd="relative"), -32602, "absolute"),
        (lambda: editor.load("nonsense"), -32002, "not found"),
        (lambda: editor.agent.set_session_mode(session_id=thread.id, mode_id="plan"), -32601, "not found"),
    ]:
        with pytest.raises(RequestError, match=cause) as raised:
            await attempt()
        assert raised.value.code == code
    assert prompts(api, thread) == []


def test_without_an_editor_it_says_what_it_needs():
    ran = subprocess.run([AXLRCTL, "acp"], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (ran.returncode, "must be pipes" in ran.stderr) == (2, True)


async def test_a_failed_turn_is_an_error(start):
    thread, turn = await start(HttpError(400, "no such thing"))
    with pytest.raises(RequestError, match="no such thing") as raised:
        await turn
    assert (raised.value.data, await thread.prompt("again")) == ({"code": "provider_error"}, "end_turn")


async def test_mcp_servers_and_another_folder_are_told_to_be_unused_once(editor, unprivileged, tmp_path):
    wishes = {"cwd": str(tmp_path), "mcp_servers": [schema.McpServerStdio(name="x", command="x", args=[], env=[])]}
    plain, noticing = await editor.new(**wishes), await unprivileged.new(**wishes)
    for thread in (plain, plain, noticing):
        assert await thread.prompt("go") == "end_turn"
    notices = [each.title for each in noticing.updates if each.session_update == "notice"]
    for servers, folder in (plain.messages()[:-2], notices):
        assert ("MCP servers are not used" in servers, f"does not work in {tmp_path}" in folder) == (True, True)
    assert noticing.messages() == ["ok"]


async def test_a_session_id_means_nothing_to_another_principal(server, api, start, unprivileged):
    thread, turn = await start(Charge(server).call)
    question = await thread.question()
    for attempt in (unprivileged.load, lambda id: unprivileged.thread(id).prompt("mine")):
        with pytest.raises(RequestError) as raised:
            await attempt(thread.id)
        assert raised.value.code == -32002
    await unprivileged.thread(thread.id).cancel()
    question.choose("reject_once")
    assert (await turn, len(prompts(api, thread)), unprivileged.thread(thread.id).updates) == ("end_turn", 1, [])


async def test_a_user_who_may_not_approve_waits_for_one_who_may(server, start, unprivileged):
    charge = Charge(server)
    thread, turn = await start(charge.call, "paid", editor=unprivileged)
    await thread.shows("waits until an approver")
    server.api("approver").decide_call(server.api().session(thread.id)["pending"][0]["call_id"])
    assert (await turn, charge.runs, thread.messages()[1:], thread.questions.empty()) == ("end_turn", 1, ["paid"], True)


async def test_a_question_is_withdrawn_when_somebody_else_decides(server, start):
    charge, gate = Charge(server), Gate()
    thread, turn = await start(charge.call, Reply([gate, "paid"]))
    question = await thread.question()
    server.api("approver").decide_call(question.call.tool_call_id)
    await until(question.outcome.cancelled)
    gate.open()
    assert (await turn, charge.runs, thread.statuses) == ("end_turn", 1, ["completed"])


async def test_an_answer_that_was_not_offered_approves_nothing(server, start):
    charge = Charge(server)
    thread, turn = await start(charge.call)
    (await thread.question()).choose("yes")
    await thread.shows("was not offered")
    await thread.cancel()
    assert (await turn, charge.runs) == ("cancelled", 0)


async def test_the_calls_of_children_are_asked_about_in_the_parent(server, model, editor, new_chat):
    charges = [Charge(server), Charge(server)]
    thread = await editor.load(new_chat([Task(model, "asker", each.call).call for each in charges], "both done").id)
    turn, asked = thread.prompt("go"), []
    for _ in range(4):
        asked.append(await thread.question())
        asked[-1].choose("allow_once")
    assert (await turn, [charge.runs for charge in charges]) == ("end_turn", [1, 1])
    assert (thread.statuses, thread.messages()) == (["completed"] * 4, ["both done"])
    assert sum("agent asker" in question.text for question in asked) == 2


async def test_a_closed_editor_cancels_nothing_and_another_takes_over(server, api, editor, start, tmp_path):
    charge, gate = Charge(server), Gate()
    async with open_editor(server, tmp_path, "admin", "--agent", "asker") as first:
        paused, paying = await start(charge.call, "paid", editor=first)
        writing, answering = await start(Reply(["one ", gate, "two"]), editor=first)
        await paused.question()
        await writing.shows("one ")
    await asyncio.gather(paying, answering, return_exceptions=True)
    assert (first.process.returncode, api.session(paused.id)["agent"]) == (0, "asker")

    writing = await editor.load(writing.id)
    await writing.shows("one ")
    gate.open()
    await writing.shows("two")
    await asyncio.to_thread(api.wait_for, writing.id, "complete")
    assert (await writing.prompt("and?"), writing.messages()) == ("end_turn", ["one two", "ok"])

    [sent], paused = prompts(api, paused), await editor.load(paused.id)
    (await paused.question()).close()
    with pytest.raises(RequestError, match="earlier turn has not ended"):
        await paused.prompt(sent)
    (await paused.question()).choose("allow_once")
    await paused.shows("paid")
    assert (charge.runs, paused.statuses, prompts(api, paused)) == (1, ["completed"], [sent])


async def test_a_loaded_turn_can_be_cancelled_for_a_new_prompt(server, editor, new_chat):
    chat = new_chat(Charge(server).call, "next")
    chat.pause()
    thread = await editor.load(chat.id)
    await thread.question()
    await thread.cancel()
    assert (await thread.prompt("instead"), thread.statuses, thread.messages()[-1]) == ("end_turn", ["failed"], "next")


async def test_a_crash_sets_void_text_apart_and_repeats_no_effect(server, editor, start):
    charge, later = Charge(server, held=True), Charge(server)
    writing, answering = await start(Reply(["void", Gate()]), "whole")
    paying, running = await start([charge.call, later.call], "after")
    (await paying.question()).choose("allow_once")
    await writing.shows("void")
    await asyncio.to_thread(charge.wait_until_started)
    server.kill()
    await asyncio.to_thread(server.start)

    assert await answering == "end_turn"
    void, remark, answer = writing.messages()
    assert (void, "above is void" in remark, answer) == ("void", True, "whole")
    assert (await editor.load(writing.id)).messages() == ["whole"]

    with pytest.raises(RequestError, match="may or may not have had its effect"):
        await running
    (await paying.question()).choose("reject_once")
    await paying.shows("after")
    assert (charge.runs, later.runs, paying.statuses) == (1, 0, ["failed", "failed"])


@asynccontextmanager
async def in_process(server, agent=None, **options):
    """An editor with no pipe between it and the adapter, whose client has these options."""
    editor = Editor(server.workspace)
    async with AsyncClient(**settings(server), **options) as client:
        editor.agent = Adapter(client, agent, None)
        editor.agent.on_connect(editor)
        yield editor


async def test_a_prompt_that_is_retried_after_an_outage_is_not_doubled(server, start):
    async with in_process(server, retry_seconds=0.2) as editor:
        thread, turn = await start(Reply(["void", Gate()]), "whole", editor=editor)
        await thread.shows("void")
        server.kill()
        with pytest.raises(RequestError, match="cannot reach"):
            await turn
        await asyncio.to_thread(server.start)
        assert await thread.prompt(thread.script.name) == "end_turn"
    void, _, answer = thread.messages()
    assert (void, answer, prompts(server.api(), thread)) == ("void", "whole", [thread.script.name])


async def test_a_second_person_must_approve_and_the_steps_run_out(deploy, start):
    server = deploy(
        approvals={"distinct_approver": True}, defaults={"model": "fake"}, agents={"brief": {"max_steps": 1}}
    )
    charge = Charge(server)
    async with in_process(server, "brief") as editor:
        thread, turn = await start(charge.call, editor=editor)
        await thread.shows("You may not decide")
        server.api("approver").decide_call(server.api().session(thread.id)["pending"][0]["call_id"])
        assert (await turn, charge.runs, thread.questions.empty()) == ("max_turn_requests", 1, True)
