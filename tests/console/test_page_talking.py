"""What a chat user meets: Markdown, drafts, marks, messages during a turn, agents, workspaces and the export."""

import json
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.console.conftest import OTHER
from tests.console.harness import card, held, new_file, press, send, visit
from tests.providers.test_recordings import ABSENT, EXPECTED, FOLDER, wire_of
from tests.support.model import Call, Gate, HttpError, Raw, Reply
from tests.support.waiting import eventually

pytestmark = pytest.mark.browser

EMOJI = "⚠️ 👩‍💻 1️⃣ 🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"
CODE = f"echo `date` {EMOJI}\n\tcat <<'END'\n```\nEND"
INDENTED = "".join(f"   {line}\n" for line in CODE.splitlines())
ANSWER = f"""# Plan {EMOJI}

| Step | Cost |
|---|--:|
| **one** | 2 |

3. Run it:

   ````sh title="run.sh"
{INDENTED}   ````

<img src=x onerror=alert(1)> ![chart](https://example.com/c.png) [bank.test](https://example.org/a) main.py
[run](javascript:alert(1)) [here](/verbs/GetInfo) a\u202eb
"""


@pytest.fixture
def opened(page):
    def opened(session_id):
        visit(page, f"sessions/{session_id}")
        expect(page.locator(".composer textarea")).to_be_focused()

    return opened


@contextmanager
def outage(page, verb, about="", *, delivered=False):
    """The verb gets no reply, at least once. If it is `delivered` all the same, that lasts until a reload.

    This is done in the page, since Playwright cannot read or pass on the body of a request in Firefox.
    """
    state = page.evaluate_handle(
        """([verb, about, delivered]) => {
          const [real, state] = [fetch, {}];
          window.fetch = async (url, options) => {
            if (state.over || !url.endsWith(verb)) return real(url, options);
            if (delivered) await real(url, options);
            state.met ||= options.body.includes(about);
            throw new TypeError("no reply");
          };
          return state;
        }""",
        [verb, about, delivered],
    )
    yield
    eventually(lambda: state.evaluate("state => state.met"))
    if not delivered:
        state.evaluate("state => { state.over = true }")


@pytest.fixture
def downloaded(downloads):
    """`downloaded(control)` presses it, and returns the text that is saved. Playwright misses Firefox's event."""

    def downloaded(control):
        before = set(downloads.iterdir())
        control.click()

        def saved():
            new = set(downloads.iterdir()) - before
            unfinished = any(file.suffix in (".part", ".crdownload") for file in new)
            with suppress(FileNotFoundError):
                return not unfinished and "".join(map(Path.read_text, new))

        return eventually(saved)

    return downloaded


def test_markdown_is_drawn_and_copied_exactly_and_nothing_is_fetched(page, opened, new_chat):
    chat = new_chat(Reply([ANSWER, gate := Gate()]), title=EMOJI)
    opened(chat.id)
    send(page, "go")
    expect(page.locator(".live td[data-align=right]")).to_have_text("2")
    gate.open()
    answer = page.locator(".log .markdown")
    expect(answer.locator("h2")).to_have_text(f"Plan {EMOJI}")
    expect(page.locator("h1")).to_have_text(EMOJI)
    expect(page.locator("nav [aria-current] .label")).to_have_text(EMOJI)
    assert answer.locator("ol[start='3'] pre").text_content() == CODE
    press(answer, "Copy")
    expect(answer).to_contain_text("Copied")
    page.locator(".composer textarea").press("Control+v")
    expect(page.locator(".composer textarea")).to_have_value(CODE)

    expect(answer.locator("img")).to_have_count(0)
    expect(answer.locator("a")).to_have_text(["Image: chart", "bank.test"])
    for text in ("<img src=x onerror=alert(1)>", "bank.test (https://example.org/a)", "a\u2039U+202E\u203ab"):
        expect(answer).to_contain_text(text)


@pytest.mark.parametrize("wire", sorted({wire_of(name) for name in EXPECTED}) or [ABSENT])
def test_real_providers_streams_are_shown_whole(wire, api, model, page, opened):
    opened(session_id := api.new_session(wire))
    for name, expected in EXPECTED.items():
        if wire_of(name) != wire:
            continue
        model.script(Raw((FOLDER / name).read_bytes(), split=997), name=wire)
        api.prompt(session_id, name)
        text = expected.get("text", "").replace("**", "").replace("`", "")
        for line in filter(None, text.splitlines()):
            expect(page.locator(".log")).to_contain_text(line.removeprefix("- "))
    session = api.session(session_id, marks_after=0)
    messages = session["messages"]
    calls = [call["tool"] for message in messages for call in message.get("tool_calls", ())]
    expect(page.locator(".call > summary > strong")).to_have_text(calls)
    expect(page.locator(".log .reasoning")).to_have_count(sum(bool(each.get("reasoning")) for each in messages))
    expect(page.locator(".log > .note")).to_have_count(len(session["marks"]))


def test_marks_and_decisions_stay_and_a_failed_turn_is_retried_and_exported(
    api, site, page, opened, new_chat, downloaded
):
    (first, write), (second, other) = new_file(site), new_file(site)
    cut = Reply(["```\nso far", Gate()], reasoning="let me think")
    chat = new_chat([write, other], cut, HttpError(400, "no such luck"), "at last")
    approved, denied = chat.pause("write both")
    chat.approve(approved)
    api.decide(chat.id, denied, "deny")
    opened(chat.id)
    expect(page.locator(".live")).to_contain_text("so far")
    press(page, "Cancel turn")
    page.keyboard.type("and now")
    expect(page.locator(".note")).to_have_text("The turn was cancelled.")
    with held(page, "SendMessage", delivered=True):
        page.keyboard.press("Enter")
        press(page, "Retry")
    expect(page.locator(".log")).to_contain_text("at last")

    page.reload()
    told = ["write both", first.name, "cut short", "cancelled", "and now", "no such luck", "and now", "at last"]
    expect(page.locator(".log > *")).to_contain_text(told)
    expect(page.get_by_role("button", name="Retry")).to_have_count(0)
    for file, verdict in ((first, "Approved by admin"), (second, "Denied by admin")):
        card(page, file.name).locator("summary").first.click()
        expect(card(page, file.name)).to_contain_text(verdict)
    expect(card(page, first.name).locator(".added")).to_contain_text("made")

    exported = downloaded(page.get_by_role("button", name="Export"))
    assert exported.startswith("# write both\n")
    assert "> let me think\n\n```\nso far\n```\n\n*This answer was cut short.*\n\n> The turn was cancelled." in exported
    assert exported.count("### Result of local_write") == 2


def test_a_pack_shows_that_it_runs(page, opened, new_chat):
    chat = new_chat("word " * 3000, "more", Reply(["a summary", gate := Gate()]))
    chat.prompt()
    chat.prompt()
    opened(chat.id)
    press(page, "Pack")
    expect(page.locator(".after")).to_have_text("Packing the context…")
    gate.open()
    expect(page.locator(".log > .note")).to_have_count(1)
    expect(page.locator(".after")).to_be_empty()


def test_a_draft_and_its_choices_outlast_a_reload_and_a_lost_reply_sends_once(api, model, page, downloaded):
    model.script("heard", name=OTHER["id"])
    visit(page, "new")
    page.get_by_label("Model", exact=True).select_option(OTHER["id"])
    page.get_by_label("Reasoning effort").select_option("high")
    page.get_by_label("Files to attach").set_input_files({"name": "a.ts", "mimeType": "video/mp2t", "buffer": b"let a"})
    expect(page.locator(".chip")).to_contain_text("a.ts")
    page.locator("textarea").fill("only once")
    page.get_by_role("link", name="Profile").click()
    page.get_by_role("link", name="New session").click()
    expect(page.locator(".start textarea")).to_have_value("only once")
    page.reload()
    expect(page.get_by_label("Reasoning effort")).to_have_value("high")

    with outage(page, "SendMessage", delivered=True):
        press(page, "Send")
        expect(page.locator(".trouble")).to_contain_text("No reply yet")
    page.reload()
    expect(page.locator(".log")).to_contain_text("heard")
    session = api.session(page.url[-32:])
    assert (session["model"], session["reasoning_effort"], session["message_count"]) == (OTHER["id"], "high", 2)
    assert downloaded(page.locator(".log .chip")) == "let a"
    expect(page.locator("nav .item").filter(has_text="only once")).to_have_count(1)
    visit(page, "new")
    expect(page.locator(".start textarea")).to_be_empty()


def test_files_are_pasted_or_dropped_anywhere_in_the_view_and_none_is_lost_to_haste(api, page, opened, new_chat):
    chat = new_chat("seen")
    opened(chat.id)
    page.locator(".composer textarea").fill("look")
    left_to_the_browser = page.evaluate(
        """() => {
          const give = (type, field, target, name) => {
            const data = new DataTransfer();
            data.items.add(new File(["text"], name));
            const event = Object.assign(new Event(type, { bubbles: true, cancelable: true }), { [field]: data });
            return document.querySelector(target).dispatchEvent(event);
          };
          const left = [
            give("paste", "clipboardData", ".composer textarea", "pasted.txt"),
            give("dragover", "dataTransfer", ".log", "dropped.txt"),
            give("drop", "dataTransfer", ".log", "dropped.txt"),
          ];
          document.querySelector(".composer").requestSubmit();
          return left;
        }"""
    )
    assert not any(left_to_the_browser)
    expect(page.locator(".log .chip")).to_contain_text(["pasted.txt", "dropped.txt"])


def test_at_phone_width_the_menu_leads_to_each_view_and_none_scrolls_sideways(site, page, new_chat):
    new_chat(Reply(ANSWER, calls=[new_file(site)[1]]), title="On a phone").pause()
    usual = page.viewport_size
    page.set_viewport_size({"width": 360, "height": 700})
    try:
        for name, shown in {
            "Inbox": ".approve",
            "On a phone": ".approve",
            "New session": "[aria-label=Agent]",
            "Usage": ".bars",
            "Profile": ".consent",
        }.items():
            press(page, "Menu")
            expect(page.locator("main")).to_be_hidden()
            page.locator("nav").get_by_role("link", name=name).click()
            expect(page.locator(f"main {shown}")).to_be_visible()
            assert page.locator("html, .scroller").evaluate_all("all => all.every(e => e.scrollWidth <= e.clientWidth)")
    finally:
        page.set_viewport_size(usual)


def test_views_opened_during_an_outage_recover_and_keep_the_effort(api, model, page, opened):
    model.script("fine", name=OTHER["id"])
    session_id = api.verb("CreateSession", model=OTHER["id"], reasoning_effort="high")["id"]
    with outage(page, "ListModels"):
        with outage(page, "GetSession", session_id):
            visit(page, f"sessions/{session_id}")
        opened(session_id)
        send(page, "go")
        expect(page.locator(".log")).to_contain_text("fine")
    assert api.session(session_id)["reasoning_effort"] == "high"
    expect(page.get_by_label("Reasoning effort").locator("option")).to_have_count(3)

    with outage(page, "GetProfile"):
        visit(page, "profile")
    expect(page.get_by_label("How it should answer")).to_be_visible()


def test_a_profile_edit_is_kept_and_overwrites_nothing_unseen(api, page):
    visit(page, "profile")
    page.get_by_label("What it should know").fill("mine")
    api.verb("UpdateProfile", about="theirs", preferred_name="Al")
    page.reload()
    press(page, "Save")
    expect(page.locator(".profile .note")).to_contain_text("theirs")
    assert api.get("/v1/me")["about"] == "theirs"
    press(page, "Save")
    expect(page.locator(".profile")).to_contain_text("Saved.")
    assert (api.get("/v1/me")["about"], api.get("/v1/me")["preferred_name"]) == ("mine", "Al")
    api.verb("UpdateProfile", about=None, preferred_name=None)


def test_a_pin_stays_on_top_and_a_search_hit_is_in_view(api, page, new_chat):
    filler = "\n\n".join(["Nothing of note."] * 100)
    chat = new_chat(f"A quokka sleeps.\n\n{filler}\n\nTwo quokkas juggle.\n\n{filler}\n\n{filler}", title="Old pin")
    chat.prompt()
    api.verb("UpdateSession", session_id=chat.id, expected_revision=chat.session()["revision"], pinned=True)
    for _ in range(41):
        api.new_session(chat.script.name)
    eventually(lambda: api.get("/v1/search", q="juggle")["hits"])
    visit(page, "search")
    page.reload()
    expect(page.locator("nav h2:text('Pinned') + a")).to_contain_text("Old pin")
    page.get_by_role("searchbox").fill("quokka juggle")
    expect(page.locator(".hit .match").first).to_be_visible()
    page.locator(".hit").first.click()
    expect(page.locator(".match").filter(has_text="juggle")).to_be_in_viewport()


def test_messages_are_sent_and_withdrawn_while_a_command_prints(api, site, page, opened, new_chat):
    done, _ = new_file(site)
    line = f"echo $((6 * 7)) apples; until [ -e {done.name} ]; do sleep 0.05; done"
    chat = new_chat(Call("local_exec", {"program": "/bin/sh", "args": ["-c", line]}))
    (call_id,) = chat.pause()
    opened(chat.id)
    api.decide(chat.id, call_id)
    expect(page.locator(".live-output")).to_have_text("42 apples")
    send(page, "never mind")
    press(page.locator(".queue"), "Withdraw")
    expect(page.locator(".queue")).to_be_empty()
    page.get_by_label("When the model gets it").select_option("after_turn")
    send(page, "afterwards")
    expect(page.locator(".queue")).to_contain_text("Waits for the next turn")
    page.reload()
    expect(page.locator(".live-output")).to_have_text("42 apples")
    done.touch()
    expect(page.locator(".log > *")).to_contain_text(["go", "Completed", "ok", "afterwards", "ok"])
    assert "never mind" not in json.dumps(chat.session())


def test_an_agent_is_chosen_and_its_child_grant_changes_and_files_are_shown(api, model, page, script, downloaded):
    write = Call("local_write", {"path": "plan.txt", "content": "step one\n", "mode": "create"})
    script(Call("delegate", {"agent": "helper", "prompt": "look around"}), write, "all done")
    model.script("nothing here", name=OTHER["id"])
    visit(page, "new")
    page.get_by_label("Agent").select_option(label="Agent: coder")
    send(page, "plan it")
    expect(card(page, "plan.txt")).to_contain_text("Needs approval")
    session_id = page.url[-32:]
    press(page, "Details")
    api.decide(session_id, api.session(session_id)["pending"][0]["call_id"], remember="session")
    expect(page.locator(".log")).to_contain_text("all done")

    panel = page.locator(".panel")
    panel.locator(".change summary").click()
    expect(panel.locator(".added")).to_contain_text("step one")
    patch = downloaded(panel.get_by_role("button", name="Download patch"))
    assert patch == api.verb("GetSessionChanges", session_id=session_id)["diff"]
    press(panel, "plan.txt")
    assert downloaded(panel.get_by_role("button", name="Download 9 B")) == "step one\n"
    press(panel, "Withdraw")
    eventually(lambda: not api.session(session_id)["grants"])

    panel.get_by_role("link", name="helper: look around").click()
    expect(page.locator(".log")).to_contain_text("nothing here")
    expect(page.locator(".composer")).to_be_hidden()
    page.get_by_role("link", name="Delegated by").click()
    expect(page.locator(".log")).to_contain_text("all done")
