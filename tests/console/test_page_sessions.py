"""Sessions, search and the profile in a browser."""

import pytest
from playwright.sync_api import expect

from tests.console.harness import card, held, new_file, press, running_console, send, visit
from tests.support import callers
from tests.support.chat import Chat
from tests.support.effects import Charge
from tests.support.model import Call, Gate, HttpError, Reply
from tests.support.waiting import eventually

pytestmark = pytest.mark.browser


def test_a_session_is_renamed_pinned_packed_cleared_forked_and_deleted(api, page, new_chat):
    chat = new_chat("the first answer")
    chat.prompt()
    visit(page, f"sessions/{chat.id}")
    expect(page.locator(".log")).to_contain_text("the first answer")

    press(page, "Rename")
    page.keyboard.type("Plans\n")
    expect(page.locator("h1")).to_have_text("Plans")
    with held(page, "UpdateSession", delivered=True):
        press(page, "Pin")
        expect(page.locator("nav h2:text('Pinned') + a")).to_contain_text("Plans")
        press(page, "Pack")
    marks = [api.wait_for_event(chat.id, "context.packed")["payload"]["message"]]
    expect(page.locator(".note")).to_have_text(marks)
    press(page, "Clear")
    press(page.locator("dialog"), "Clear")
    marks.append(api.wait_for_event(chat.id, "context.cleared")["payload"]["message"])
    expect(page.locator(".note")).to_have_text(marks)

    press(page, "Fork")
    page.wait_for_url(lambda url: chat.id not in url)
    fork = page.url[-32:]
    assert api.session(fork)["forked_from"] == chat.id
    expect(page.locator(".log")).to_contain_text("the first answer")
    press(page, "Delete")
    expect(page.locator("dialog h2")).to_have_text("Delete “Plans”?")
    page.go_back()
    expect(page.locator("dialog")).to_have_count(0)
    page.go_forward()
    page.get_by_role("link", name="Forked from").wait_for()
    press(page, "Delete")
    press(page.locator("dialog"), "Delete")
    page.wait_for_url("**/#/new")
    assert api.request("GET", f"/v1/sessions/{fork}").status_code == 404


def test_a_turn_is_joined_midway_and_cancelled_and_the_next_takes_another_model(api, model, page, new_chat):
    chat = new_chat(Reply(["so far", Gate(), " never"]))
    chat.start()
    api.wait_for_event(chat.id, "text.delta")
    visit(page, f"sessions/{chat.id}")
    expect(page.locator(".live")).to_contain_text("so far")
    press(page, "Cancel turn")
    expect(page.locator(".note")).to_have_text("The turn was cancelled.")
    expect(page.locator(".log")).to_contain_text("so far")

    page.get_by_label("Model", exact=True).select_option(label="Another model…")
    page.keyboard.type("console-other\n")
    page.get_by_label("Reasoning effort").select_option("high")
    model.script(HttpError(400, "no such luck"), name="console-other")
    send(page, "try")
    expect(page.locator(".note").last).to_contain_text("no such luck")
    assert (chat.session()["model"], chat.session()["reasoning_effort"]) == ("console-other", "high")

    send(page, "word " * 5000)
    expect(page.locator("#toast")).to_contain_text("4000")
    assert len(page.locator("textarea").input_value()) == 25_000


def test_after_a_crash_void_text_goes_and_an_uncertain_call_stands_out(deploy, model, open_page):
    server, gate = deploy(), Gate()
    server.configure(api_listen=server.address)
    api, charge, (file, write) = server.api(), Charge(server, held=True), new_file(server)
    paying = Chat(api, model, [charge.call, write])
    paying.run_held(paying.pause()[0], charge)
    talking = Chat(api, model, Reply(["void words", Gate()]), Reply(["true ", gate, "words"]))
    with running_console(server) as console:
        page = open_page(console.next_link())
        visit(page, f"sessions/{talking.id}")
        send(page, "talk")
        expect(page.locator(".live")).to_contain_text("void words")

        server.kill()
        charge.release()
        expect(page.locator("#outage")).to_contain_text("Cannot reach")
        server.start()
        expect(page.locator(".live > .markdown")).to_have_text("true")
        expect(page.locator(".note")).to_contain_text("restarted")
        gate.open()
        expect(page.locator(".log .assistant > .markdown")).to_have_text("true words")
        expect(page.locator("#outage")).to_be_empty()

        page.get_by_role("link", name="1 uncertain").click()
        expect(page.locator(".doubts")).to_contain_text(charge.file.name)
        expect(page.locator(".doubts .approve")).to_have_count(0)
        expect(card(page, file.name).locator(".warning")).to_contain_text("uncertain result")
        press(page, "It happened")
        expect(page.locator(".badge.bad")).to_have_count(0)


def test_a_session_of_2000_messages_costs_the_page_no_more_than_a_short_one(api, page, new_chat):
    steps = [Reply(f"step {step}", calls=[Call("no_such_tool", {"n": n}) for n in range(49)]) for step in range(20)]
    chat = new_chat(*steps[:10], "a zebra crossing", *steps[10:], "half", *steps[:10], "more", *steps[10:], "the end")
    for _ in range(4):
        chat.start()
        eventually(lambda: api.session(chat.id, max_messages=0)["status"] == "complete")
    assert api.session(chat.id, max_messages=0)["message_count"] > 2000

    received = []
    page.on("response", lambda reply: reply.url.endswith("/GetSession") and received.append(reply))
    visit(page, f"sessions/{chat.id}")
    expect(page.get_by_text("the end", exact=True)).to_be_in_viewport()
    send(page, "once more")
    expect(page.locator(".log").get_by_text("ok", exact=True)).to_be_in_viewport()
    assert page.locator("main *").count() < 1000
    assert sum(len(reply.json()["body"]["messages"]) for reply in list(received)) < 120

    press(page, "Show earlier messages")
    expect(page.locator(".log")).to_contain_text("step 18")

    eventually(lambda: api.get("/v1/search", q="zebra")["hits"])
    page.get_by_role("link", name="Search").click()
    page.get_by_role("searchbox").fill("zebra")
    page.locator(".hit").filter(has_text="zebra").click()
    expect(page.locator(".found")).to_be_in_viewport()
    assert page.locator("main *").count() < 1000
    press(page, "Go to the end")
    expect(page.locator(".log").get_by_text("ok", exact=True)).to_be_in_viewport()


def test_the_profile_is_saved_and_says_what_sharing_means(api, page):
    page.get_by_role("link", name="Profile").click()
    share = page.get_by_label("Share my recent sessions")
    expect(share).not_to_be_checked()
    expect(page.locator("#consent")).to_contain_text("Turning it off does not remove")
    for shared in (True, False):
        page.get_by_label("How it should answer").fill(f"Briefly, {shared}.")
        share.set_checked(shared)
        press(page, "Save")
        expect(page.locator(".profile")).to_contain_text("Saved.")
        profile = api.get("/v1/me")
        assert (profile["response_preferences"], profile["share_recent_sessions"]) == (f"Briefly, {shared}.", shared)


def test_a_queued_message_and_a_callers_tool_leave_the_page_in_order(api, page, new_chat):
    chat = new_chat(Reply(["so far", gate := Gate()], calls=[callers.look_up()]), client_tools=callers.TOOLS)
    chat.start()
    api.wait_for_event(chat.id, "text.delta")
    callers.send(api, chat.id, "by the way")
    visit(page, f"sessions/{chat.id}")
    expect(page.locator(".live")).to_contain_text("so far")
    gate.open()
    expect(page.locator(".log")).to_contain_text("With the caller")
    expect(page.get_by_role("button", name="Cancel turn")).to_be_visible()
    callers.submit(api, *callers.awaited(chat.events()))
    expect(page.locator(".log")).to_contain_text("by the way")
    expect(page.locator(".log")).to_contain_text("Completed")


def test_a_prompt_names_its_attachments_as_text(api, page, new_chat):
    chat, file = new_chat(), {"name": "<b>a</b>.txt", "media_type": "text/plain", "data": "YQ=="}
    api.verb("Prompt", prompt="look", session_id=chat.id, attachments=[file])
    visit(page, f"sessions/{chat.id}")
    expect(page.locator(".message.user")).to_contain_text("<b>a</b>.txt · 1 B")
