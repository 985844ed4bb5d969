"""Deciding calls in a browser."""

import pytest
from playwright.sync_api import expect

from tests.console.harness import card, new_file, press, running_console, send, visit
from tests.support.model import Call, Gate, Reply
from tests.support.waiting import eventually

pytestmark = pytest.mark.browser


def waiting_write(site, api, page):
    """The file, the call's id and its card, once the card's Approve button is armed."""
    file, call = new_file(site)
    call_id = api.create_call(call.name, call.arguments)["call_id"]
    expect(card(page, file.name).locator(".approve")).to_be_enabled()
    return file, call_id, card(page, file.name)


def test_approving_an_edit_changes_the_file_and_the_answer_streams(site, script, page):
    file, gate = site.workspace / "greeting.txt", Gate()
    file.write_text("one\nhelo\nthree\n")
    edit = Call("local_edit", {"path": file.name, "old_text": "helo", "new_text": "hello"})
    script(Reply(reasoning="A typo.", calls=[edit]), Reply(["I fixed ", gate, "the typo."]))

    page.get_by_role("link", name="New session").click()
    send(page, "fix it")
    expect(page.locator(".diff .removed")).to_have_text("-helo")
    expect(page.locator(".diff .added")).to_have_text("+hello")
    expect(page.locator(".log .reasoning")).to_contain_text("A typo.")
    expect(page).to_have_title("(1) axlr")
    assert "helo" in file.read_text()

    press(page, "Approve")
    expect(page.locator(".live")).to_contain_text("I fixed")
    assert file.read_text() == "one\nhello\nthree\n"
    expect(page.locator("main")).not_to_contain_text("the typo.")
    gate.open()
    expect(page.locator(".log .assistant").last.locator(".prose")).to_have_text("I fixed the typo.")
    expect(page.locator(".live")).to_be_hidden()
    expect(page.locator(".call .status")).to_have_text("Completed")
    expect(page.locator(".top")).to_contain_text("20 tokens in, 10 out")
    expect(page.locator(".top")).to_contain_text("$0.0400")


def test_an_approver_gets_only_the_inbox_and_denies_with_a_reason_by_keyboard(site, new_chat, open_page):
    file, write = new_file(site)
    chat = new_chat(write)
    chat.pause()
    with running_console(site, "approver") as console:
        page = open_page(console.next_link())
        expect(card(page, file.name)).to_contain_text("+made")
        expect(page.locator("nav").get_by_role("link")).to_have_count(1)
        page.keyboard.type("jdnot that file\n")
        expect(card(page, file.name)).to_contain_text("Denied by approver: not that file")
    eventually(lambda: len(chat.script.requests) == 2)
    assert "not that file" in str(chat.script.requests[1].results)
    assert not file.exists()


def test_a_client_that_cannot_approve_gets_no_inbox_and_no_buttons(site, api, script, open_page):
    script(new_file(site)[1])
    with running_console(site, "client") as console:
        page = open_page(console.next_link())
        send(page, "write it")
        expect(page.locator(".call")).to_contain_text("waits for an approver")
        expect(page.locator(".approve, .inbox")).to_have_count(0)
        press(page, "Cancel turn")
        expect(page.locator(".call .status")).to_have_text("Cancelled")


def test_arguments_are_shown_exactly_and_markup_stays_text(api, page, new_chat):
    markup = "<img src=x onerror=alert(1)><b>bold</b>"
    arguments = {"program": "echo", "args": ["a\u202eb\u200b", "\x1b[2J\xa0\U000e0041", markup]}
    chat = new_chat(Reply(f"{markup} x\u202ey", reasoning=markup, calls=[Call("local_exec", arguments)]))
    chat.pause(markup)
    spelled = ["‹U+202E›", "‹U+200B›", "‹U+00A0›‹U+E0041›"]  # noqa: RUF001
    expect(page.locator(".fields .unseen")).to_have_text(spelled)
    expect(page.locator(".fields")).to_contain_text("\\u001b[2J")
    expect(page.locator(".fields")).to_contain_text(markup)

    visit(page, f"sessions/{chat.id}")
    for place in ("h1", ".user", ".log .reasoning", ".log .assistant > .prose", "nav [aria-current]"):
        expect(page.locator(place)).to_contain_text(markup)
    expect(page.locator("main img, b")).to_have_count(0)
    assert not {"\u202e", "\u200b", "\x1b"} & set(page.locator("body").text_content())

    huge = new_chat(Call("no_such_tool", {"account": 2**64 - 1}))
    huge.prompt()
    visit(page, f"sessions/{huge.id}")
    card(page, "no_such_tool").locator("summary").click()
    expect(page.locator(".request dd")).to_have_text(str(2**64 - 1))


def test_a_held_key_approves_one_call_and_no_more(site, api, page):
    (first, _, first_card), (_, second_id, second_card) = (waiting_write(site, api, page) for _ in range(2))
    page.keyboard.press("j")
    page.keyboard.down("Control")
    page.keyboard.down("Enter")
    expect(first_card.locator(".status")).to_have_text("Completed")
    assert first.exists()

    second_card.locator("summary").focus()
    page.keyboard.down("Enter")
    page.keyboard.up("Control")
    second_card.locator(".approve").focus()
    page.keyboard.down("Enter")
    waiting_write(site, api, page)
    assert api.call(second_id)["status"] == "pending_approval"

    page.keyboard.up("Enter")
    page.keyboard.press("Enter")
    assert api.wait_for_call(second_id)["status"] == "completed"


def test_a_call_that_is_decided_elsewhere_keeps_its_place(site, api, page):
    (_, first_id, first_card), (_, _, second_card) = (waiting_write(site, api, page) for _ in range(2))
    first_card.locator(".approve").hover()
    before = second_card.bounding_box()
    site.api("approver").decide_call(first_id, "deny")
    expect(first_card).to_contain_text("Denied by approver")
    assert second_card.bounding_box() == before


def test_a_call_that_slides_under_the_pointer_is_not_approved_by_the_next_click(site, api, page):
    (_, _, first_card), (_, second_id, second_card) = (waiting_write(site, api, page) for _ in range(2))
    first_card.locator(".approve").hover()
    first_card.evaluate("card => card.remove()")
    expect(page.locator(".approve:hover")).to_be_enabled()

    page.mouse.down()
    page.mouse.up()
    expect(second_card).to_contain_text("has just moved here")
    expect(second_card.locator(".approve")).to_be_enabled()
    assert api.call(second_id)["status"] == "pending_approval"

    page.mouse.down()
    page.mouse.up()
    assert api.wait_for_call(second_id)["status"] == "completed"


def test_a_used_link_opens_nothing_in_another_browser(console, open_page):
    link = console.next_link()
    page = open_page(link)
    page.reload()
    expect(page.get_by_role("heading", name="Inbox")).to_be_visible()
    assert "token" not in page.url
    assert page.context.cookies() == []
    expect(open_page(link).locator("main")).to_contain_text("A link works only once")
