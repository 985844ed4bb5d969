"""What an approver meets, on the page that `token_listen` serves: signing in, the inbox and its calls."""

import base64
import hashlib
import json
import re
import secrets
import socket
from types import SimpleNamespace

import httpx2
import pytest
from playwright.sync_api import expect

from tests.console.harness import card, held, new_file, press, send, visit
from tests.support import callers, families
from tests.support.certified_issuer import certified_issuer
from tests.support.chat import Chat
from tests.support.issuer import AUDIENCE, Issuer, bearer
from tests.support.model import Call
from tests.support.receiver import receiving
from tests.support.waiting import eventually

pytestmark = pytest.mark.browser

PUBLIC_URL = "https://axlr.example.com"
SECRET = "whsec_" + base64.b64encode(b"a secret of twenty-four b").decode()
SCRIPT = "# tidy up\nrm -rf data\n\tmake  all"


class SigningIssuer(Issuer):
    """Signs `user` in at once, and holds the page to PKCE."""

    def __init__(self):
        super().__init__()
        self.user, self.answer, self.asked, self.issued = None, {}, {}, []
        self.authorize, self.grants = self._authorize, self._grant

    def _authorize(self, query):
        code = secrets.token_hex()
        self.asked[code] = query
        return {"code": code, "state": query["state"], "iss": self.url} | self.answer

    def _grant(self, form):
        if form["grant_type"] == "authorization_code":
            asked = self.asked.pop(form["code"])
            proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=")
            assert (asked["code_challenge"], asked["code_challenge_method"]) == (proof.decode(), "S256")
            assert (asked["redirect_uri"], asked["client_id"]) == (form["redirect_uri"], form["client_id"])
        elif self.user is None or form["refresh_token"] != f"refresh-{len(self.issued)}":
            return {"error": "invalid_grant"}
        self.issued.append(self.token(*self.user))
        return {"access_token": self.issued[-1], "refresh_token": f"refresh-{len(self.issued)}"}


@pytest.fixture(scope="module")
def team(deploy_for_module):
    with SigningIssuer() as issuer, receiving() as receiver:
        settings = families.SETTINGS | {
            "token_listen": "127.0.0.1:0",
            "auth": {"public_url": PUBLIC_URL, "issuers": [issuer.entry(client_id="console")]},
            "webhooks": [{"url": receiver.url, "secret": SECRET, "events": ["approval.required"]}],
        }
        server = deploy_for_module(**settings)
        yield SimpleNamespace(server=server, issuer=issuer, receiver=receiver, settings=settings)


@pytest.fixture
def api(team):
    """As the admin. It leaves the inbox empty."""
    api = team.server.api()
    yield api
    while calls := api.get("/v1/tool-calls", status="pending_approval")["calls"]:
        for call in calls:
            api.request(
                "POST",
                f"/v1/tool-calls/{call['call_id']}/decisions",
                {"decision": "deny", "expected_revision": call["revision"]},
                key=secrets.token_hex(),
            )


@pytest.fixture
def sign_in(team, open_page, api):
    def sign_in(*roles, place="", server=team.server):
        team.issuer.user = ("ann", roles)
        return open_page(f"https://{server.token_address}/console/#/{place}")

    return sign_in


def shell(line, **more):
    return Call("local_exec", {"command": line, **more})


def waiting_write(team, api):
    file, call = new_file(team.server)
    return file, api.create_call(call.name, call.arguments)["call_id"]


def test_a_webhooks_link_leads_through_sign_in_to_its_call_and_no_token_leaks(team, api, model, tab, sign_in):
    (first, write), (second, other) = new_file(team.server), new_file(team.server)
    call_ids = Chat(api, model, [write, other]).pause()
    notices = lambda: [json.loads(body)["data"] for _, body in team.receiver.posts]  # noqa: E731
    [link] = eventually(lambda: [each["link"] for each in notices() if each["call_ids"] == call_ids])
    assert link == f"{PUBLIC_URL}/console/#/calls/{call_ids[0]}"

    urls = []
    tab.on("request", note := lambda request: urls.append(request.url))
    page = sign_in("approver", place=link.partition("#/")[2])
    expect(page.get_by_role("heading")).to_have_text([f"Call {call_ids[0][-8:]}", "Others in its session"])
    press(card(page, first.name), "Approve")
    expect(card(page, first.name)).to_contain_text("Approved by sso:ann")
    expect(card(page, second.name).locator(".approve")).to_be_visible()
    eventually(first.exists)

    page.evaluate("sessionStorage.setItem('access', 'expired')")
    press(card(page, second.name), "Deny")
    expect(card(page, second.name)).to_contain_text("Denied by sso:ann")
    tab.remove_listener("request", note)
    assert page.url == f"https://{team.server.token_address}/console/#/calls/{call_ids[0]}"
    assert page.context.cookies() == []
    seen = " ".join(urls) + team.server.log_text()
    assert not any(secret in seen for secret in (*team.issuer.issued, "refresh-"))
    assert "code=" not in team.server.log_text()

    team.issuer.user = None
    page.evaluate("sessionStorage.setItem('access', 'expired')")
    expect(page.locator("#outage")).to_contain_text("Your sign-in has ended")


def test_an_approver_signs_in_at_a_certified_provider_and_comes_back_to_the_call(deploy, tab):
    with socket.create_server(("127.0.0.1", 0)) as free:  # each of the two must know the other's address
        address = f"127.0.0.1:{free.getsockname()[1]}"
    console = f"https://{address}/console/"
    with certified_issuer(console) as url:
        issuer = {"id": "sso", "issuer": url, "audience": AUDIENCE, "client_id": "console"}
        issuer |= {"roles_claim": "groups", "roles": {"staff": ["approver"]}}
        server = deploy(token_listen=address, auth={"issuers": [issuer]})
        file, write = new_file(server)
        tab.goto(f"{console}#/calls/{server.api().create_call(write.name, write.arguments)['call_id']}")
        tab.locator("[name=login]").fill("ann")
        tab.locator("[name=password]").fill("any")
        press(tab, "Sign-in")
        press(tab, "Continue")
        press(card(tab, file.name), "Approve")
        expect(card(tab, file.name)).to_contain_text("Approved by sso:ann")
        eventually(file.exists)


@pytest.mark.parametrize(
    ("answer", "roles", "told"),
    [
        ({"state": "another"}, ["approver"], "not begun in this tab"),
        ({"iss": "https://other.example.com"}, ["approver"], "not begun in this tab"),
        ({"error": "access_denied"}, ["approver"], "The issuer answered access_denied"),
        ({}, [], "no role"),
    ],
)
def test_a_sign_in_that_fails_says_why(team, sign_in, monkeypatch, answer, roles, told):
    monkeypatch.setattr(team.issuer, "answer", answer)
    expect(sign_in(*roles).locator("main")).to_contain_text(told)


def test_only_the_pages_files_need_no_token_and_they_carry_the_policy(team):
    origin = f"https://{team.server.token_address}"
    with httpx2.Client(base_url=origin, verify=team.server.ssl_context(None), trust_env=False) as http:
        page = http.get("/", follow_redirects=True)
        assert (page.status_code, page.url.path) == (200, "/console/")
        assert f"connect-src 'self' {team.issuer.url};" in page.headers["content-security-policy"]
        others = [http.get("/console/app.py"), http.post("/console/"), http.get("/v1/tool-calls")]
        assert [reply.status_code for reply in others] == [404, 405, 401]
        assert http.get(
            "/v1/tool-calls", headers=bearer(team.issuer.token("ann", ["approver"])) | {"Origin": PUBLIC_URL}
        ).is_success


def test_a_script_is_shown_in_its_lines_with_what_it_asks_for_and_a_write_once(team, api, model, sign_in):
    file, write = new_file(team.server)
    Chat(api, model, [shell(SCRIPT, network=["packages.example.com"], background=True), write]).pause()
    page = sign_in("approver")
    command = card(page, "local_exec")
    expect(command.locator(".unfolded > div")).to_have_count(3)
    assert command.locator(".unfolded > div").all_text_contents() == SCRIPT.split("\n")
    expect(command.locator(".tab")).to_have_count(1)
    expect(command.locator(".warning")).to_contain_text(["packages.example.com", "keeps running"])
    expect(command.get_by_role("checkbox")).to_have_count(0)
    assert card(page, file.name).text_content().count("made") == 1


def test_an_edited_call_runs_as_edited_and_a_remembered_one_is_not_asked_again(team, api, model, sign_in):
    again = shell("echo again >> again.txt")
    chat = Chat(api, model, [shell("echo theirs > edited.txt"), again], again)
    chat.pause()
    page = sign_in("approver")
    edited, remembered = page.locator(".call").nth(0), page.locator(".call").nth(1)
    remembered.get_by_label("Remember for this session: this exact command").check()
    press(remembered, "Approve")
    press(edited, "Edit arguments")
    edited.get_by_label("script").fill("true\necho mine > edited.txt")
    press(edited, "Approve my version")
    expect(edited).to_contain_text("Approved by sso:ann, with edited arguments")
    expect(edited.locator(".unfolded > div")).to_have_text(["true", "echo mine > edited.txt"])
    api.wait_for(chat.id, "complete")
    assert (team.server.workspace / "edited.txt").read_text() == "mine\n"
    assert (team.server.workspace / "again.txt").read_text() == "again\n" * 2


def test_typing_on_after_someone_else_has_decided_acts_on_nothing(team, api, sign_in):
    (first, first_id), (second, second_id) = waiting_write(team, api), waiting_write(team, api)
    page = sign_in("admin")
    expect(page.locator(".call")).to_have_count(2)
    page.keyboard.type("jdnot ")
    api.decide_call(first_id, "deny")
    expect(card(page, first.name)).to_contain_text("Denied by admin")
    page.keyboard.type("just dandy\n")
    expect(card(page, first.name).locator("summary")).to_be_focused()
    assert page.url.endswith("#/inbox")
    assert api.call(second_id)["status"] == "pending_approval"

    page.keyboard.press("Escape")
    page.keyboard.type("jdno\n")
    expect(card(page, second.name)).to_contain_text("Denied by sso:ann: no")


def test_a_slow_decision_shows_progress_and_one_that_comes_second_says_who_came_first(team, api, sign_in):
    file, call_id = waiting_write(team, api)
    page = sign_in("approver")
    with held(page, "DecideToolCall"):
        press(page, "Approve")
        expect(page.locator(".hint")).to_have_text("Approving…")
        expect(page.locator(".deny")).to_be_disabled()
        api.decide_call(call_id, "deny", reason="too risky")
    expect(page.locator(".verdict")).to_have_text("Denied by admin: too risky. Your approval was not applied.")
    assert not file.exists()


def test_keys_work_down_a_list_and_decide_no_call_that_is_out_of_view(team, api, sign_in):
    calls = [waiting_write(team, api) for _ in range(6)]
    page = sign_in("approver")
    expect(page.locator(".approve").last).to_be_enabled()
    page.keyboard.press("j")
    page.locator(".scroller").evaluate("list => list.scrollTo(0, list.scrollHeight)")
    page.keyboard.press("Control+Enter")
    expect(card(page, calls[0][0].name)).to_be_in_viewport(ratio=0.99)
    expect(card(page, calls[0][0].name)).to_contain_text("was out of view")
    assert api.call(calls[0][1])["status"] == "pending_approval"

    for file, _ in calls[:4]:
        page.keyboard.press("Control+Enter")
        expect(card(page, file.name)).to_contain_text("Approved by sso:ann")
        page.keyboard.press("j")
    expect(page.locator(".call .status")).to_have_text(["Completed"] * 4 + ["Needs approval"] * 2)
    expect(page.get_by_role("button", name="Clear decided")).to_be_visible()
    with held(page, "ListToolCalls"):
        with held(page, "GetToolCall"):
            page.keyboard.press("Control+Enter")
            api.wait_for_call(calls[4][1])
        expect(card(page, calls[4][0].name)).to_contain_text("Completed")
        press(page, "Clear decided")
    expect(page.locator(".call")).to_have_count(1)


def test_deny_is_guarded_as_approve_is(team, api, sign_in):
    _, (second, second_id) = waiting_write(team, api), waiting_write(team, api)
    page = sign_in("approver")
    expect(page.locator(".deny").last).to_be_enabled()
    page.locator(".deny").first.hover()
    page.locator(".call").first.evaluate("card => card.remove()")
    page.mouse.down()
    page.mouse.up()
    expect(card(page, second.name)).to_contain_text("has just moved here")
    assert api.call(second_id)["status"] == "pending_approval"


def test_filters_and_paging_find_a_call_behind_fifty_and_history_keeps_outcomes(team, api, model, sign_in):
    for step in range(2):
        Chat(api, model, [Call("local_read", {"path": f"{step}-{n}"}) for n in range(26)]).pause()
    team.server.api("operator").create_call("local_exec", {"command": "sleep 30", "timeout_ms": 50})
    page = sign_in("approver")
    expect(page.locator(".call")).to_have_count(50)
    press(page, "Show more")
    expect(page.locator(".call")).to_have_count(53)

    def narrow(name, value):
        page.get_by_label(name, exact=True).select_text()
        page.keyboard.press("Backspace")
        page.keyboard.type(f"{value}\n")

    narrow("Agent", "not an id")
    expect(page.locator(".note.bad")).to_contain_text("agent")
    narrow("Agent", "lead")
    expect(page.get_by_role("heading", name="No waiting call matches")).to_be_visible()
    narrow("Agent", "")
    narrow("Tool", "local_exec")
    expect(page.locator(".call")).to_have_count(1)
    narrow("Tool", "")
    expect(page.locator(".call")).to_have_count(50)
    narrow("Owner", "operator")
    expect(page.locator(".call")).to_have_count(1)
    press(page, "Approve")
    expect(page.locator(".verdict")).to_have_text("Approved by sso:ann. Killed after 50 ms. Its effect may be partial.")

    page.get_by_role("link", name="History").click()
    page.reload()
    expect(page.locator(".call .status")).to_have_text("Timed out")
    expect(page.locator(".byline > :visible")).to_have_text(["operator", "Approved by sso:ann", re.compile(r"\d")])


def test_a_childs_call_says_where_it_comes_from(team, api, model, sign_in):
    file, write = new_file(team.server)
    chat = Chat(api, model, families.Task(model, "asker", write).call, agent="lead")
    chat.start()
    page = sign_in("admin")
    expect(card(page, file.name)).to_contain_text(f"Delegated: lead (session {chat.id[-8:]}) → asker")
    card(page, file.name).get_by_role("link", name=chat.id[-8:]).click()
    press(card(page, file.name), "Approve")
    eventually(file.exists)


def test_a_fork_decides_nothing_and_says_where_its_call_belongs(api, model, sign_in):
    original = Chat(api, model, shell("echo forked"))
    original.pause()
    page = sign_in("admin", place=f"sessions/{api.post(f'{original.path}/forks', {})['id']}")
    card(page, "echo forked").locator("summary").click()
    expect(card(page, "echo forked")).to_contain_text(f"The call belongs to session {original.id[-8:]}")
    expect(page.locator(".decision")).to_have_count(0)


def test_typing_on_after_cancelling_a_turn_opens_nothing_and_signing_out_forgets_the_token(api, model, sign_in):
    chat = Chat(api, model, shell("true"))
    chat.pause()
    page = sign_in("admin", place=f"sessions/{chat.id}")
    press(page, "Cancel turn")
    expect(page.locator(".call .status")).to_have_text("Cancelled")
    page.keyboard.type("no, in the other folder")
    assert page.url.endswith(chat.id)

    press(page, "Sign out")
    expect(page.get_by_role("button", name="Sign in with sso")).to_be_visible()
    assert page.evaluate("Object.keys(sessionStorage)") == ["signed-out"]
    press(page, "Sign in with sso")
    expect(page.locator(".who")).to_contain_text("sso:ann")


def test_a_renewal_that_ends_after_signing_out_does_not_sign_in_again(team, sign_in):
    page = sign_in("approver")
    late = "token => addEventListener('beforeunload', () => sessionStorage.setItem('access', token))"
    page.evaluate(late, team.issuer.token("ann", ["approver"]))
    press(page, "Sign out")
    expect(page.get_by_role("button", name="Sign in with sso")).to_be_visible()
    assert page.evaluate("Object.keys(sessionStorage)") == ["signed-out"]


def test_signing_out_clears_the_page_even_if_the_next_one_never_loads(team, api, sign_in):
    waiting_write(team, api)
    page = sign_in("approver")
    expect(page.locator(".call").first).to_be_visible()
    interrupted = "button => { button.click(); window.stop(); return document.body.innerText; }"
    shown = page.get_by_role("button", name="Sign out").evaluate(interrupted)
    assert "Signed out" in shown
    assert "sso:ann" not in shown
    assert "Approve" not in shown


def test_an_uncertain_call_is_reviewed_on_the_server(api, model, sign_in):
    chat = Chat(api, model, callers.look_up(), client_tools=callers.TOOLS)
    [call_id] = callers.awaited(chat.prompt())
    callers.claim(api, call_id, timeout_seconds=0.01)
    page = sign_in("approver")
    page.get_by_label("What you found").fill("not in the ledger")
    press(page, "It did not happen")
    expect(page.locator(".doubts")).to_contain_text("Reviewed by sso:ann: it did not happen. not in the ledger")
    assert api.call(call_id)["review"]["finding"] == "did_not_happen"


def test_an_own_approver_gets_only_live_controls_and_sees_what_was_used(team, api, model, sign_in):
    waiting_write(team, api)
    file, write = new_file(team.server)
    script = model.script([write, shell("true", network=["packages.example.com"])], then="all done")
    page = sign_in("session_client", "own_approver", place="new")
    send(page, f"Do {script.name}")
    expect(card(page, "local_exec").get_by_role("button")).to_have_text(["Deny"])
    expect(card(page, file.name).get_by_role("button")).to_have_text(["Deny", "Approve"])
    press(card(page, "local_exec"), "Deny")
    press(card(page, file.name), "Approve")
    expect(page.locator(".log")).to_contain_text("all done")

    visit(page, "inbox")
    expect(page.get_by_role("heading", name="Nothing is waiting")).to_be_visible()
    visit(page, "usage")
    expect(page.locator(".usage h2")).to_have_text("30 tokens")
    expect(page.locator(".bars > div")).to_have_count(30)
    expect(page.locator("tbody td")).to_have_text(["2", "20", "10", "no price"])


def test_under_distinct_approver_ones_own_call_has_no_buttons_and_no_key_is_dead(team, deploy, sign_in):
    server = deploy(token_listen="127.0.0.1:0", auth=team.settings["auth"], approvals={"distinct_approver": True})
    server.api().create_call("local_read", {"path": "theirs"})
    own = {"tool": "local_read", "arguments": {"path": "mine"}}
    headers = bearer(team.issuer.token("ann", ["tool_operator"])) | {"Idempotency-Key": secrets.token_hex()}
    url = f"https://{server.token_address}/v1/tool-calls"
    httpx2.post(url, json=own, headers=headers, verify=server.ssl_context(None), trust_env=False).raise_for_status()
    page = sign_in("approver", server=server)
    expect(card(page, "mine")).to_contain_text("another approver must decide it")
    expect(page.locator(".call").get_by_role("button")).to_have_text(["Deny", "Approve"])
    page.keyboard.press("?")
    expect(page.locator("dialog kbd")).to_have_text(["i", "j", "k", "d", "?", "Ctrl+Enter", "Esc"])
