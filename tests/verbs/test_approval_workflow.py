"""The inbox, previews, reasons, expiry and the second person."""

import hashlib
import json

import pytest

from tests.support.api import refused, types_of
from tests.support.chat import Chat
from tests.support.effects import Charge
from tests.support.model import Call


@pytest.fixture(scope="module")
def reviewed(deploy_for_module):
    return deploy_for_module(approvals={"distinct_approver": True})


def pages(api, path, name, **filters):
    page = api.get(path, **filters)
    yield page[name]
    while page["next_cursor"]:
        page = api.get(path, cursor=page["next_cursor"], **filters)
        yield page[name]


def test_the_inbox_pages_and_filters_and_an_operator_sees_only_its_own(reviewed, model):
    approver, operator = reviewed.api("approver"), reviewed.api("operator")
    chat = Chat(reviewed.api("client"), model, [Call("local_read", {"path": name}) for name in "abcde"])
    asked = chat.pause()
    own = operator.create_call("local_exec", {"program": "true"})["call_id"]
    approver.decide_call(asked[4], "deny")

    def listed(api=approver, **filters):
        return [[call["call_id"] for call in page] for page in pages(api, "/v1/tool-calls", "calls", **filters)]

    assert listed(session_id=chat.id, limit=2) == [asked[:2], asked[2:4], asked[4:]]
    assert listed(session_id=chat.id, status="pending_approval", order="newest") == [asked[3::-1]]
    assert listed(status="rejected", tool="local_read") == [asked[4:]]
    assert listed(operator) == [[own]]
    with refused(400, "invalid_cursor"):
        approver.get("/v1/tool-calls", cursor="nonsense")


def test_only_approvers_see_the_diff_and_two_edits_of_one_file_both_work(reviewed, model):
    file = reviewed.workspace / "notes"
    file.write_text("one\nunread\ntwo\n")
    edits = [Call("local_edit", {"path": "notes", "old_text": old, "new_text": old.upper()}) for old in ("one", "two")]
    chat, approver = Chat(reviewed.api("client"), model, edits), reviewed.api("approver")
    first, second = chat.pause()
    assert "-one\n+ONE\n unread" in approver.call(first)["preview"]
    assert "unread" not in json.dumps([chat.session(), chat.events(), chat.api.call(first)])
    for call_id in (second, first):
        approver.decide_call(call_id)
    assert chat.events()[-1]["type"] == "turn.completed"
    assert file.read_text() == "ONE\nunread\nTWO\n"


def test_the_model_sees_why_a_call_was_denied(new_chat):
    chat = new_chat(Call("local_read", {"path": "a"}))
    chat.deny(*chat.pause(), reason="use the other file")
    assert "use the other file" in chat.script.requests[-1].results[0]


def test_nobody_decides_a_call_that_they_own_or_prompted_for(reviewed, model):
    admin, charge = reviewed.api(), Charge(reviewed)
    chat = Chat(reviewed.api("client"), model, charge.call)
    admin.prompt(chat.id, "an admin drives")
    for call_id in (*chat.pending(), admin.create_call("local_exec", charge.arguments)["call_id"]):
        with refused(403, "forbidden"):
            admin.decide_call(call_id)
        reviewed.api("approver").decide_call(call_id)
        assert admin.wait_for_call(call_id)["approver"] == "approver"
    assert charge.runs == 2


def test_a_call_that_waits_too_long_expires_across_a_restart_and_the_turn_goes_on(deploy, model):
    server = deploy()
    api, charge = server.api(), Charge(server)
    chat = Chat(api, model, [charge.call, charge.call], "went on")
    waiting = [*chat.pause(), api.create_call("local_exec", charge.arguments)["call_id"]]
    paused_at = chat.session()["last_sequence"]
    server.configure(approvals={"expire_after_seconds": 1})
    server.restart()
    for call_id in waiting:
        call = api.wait_for_call(call_id)
        assert (call["status"], call["result"]["error"]["code"]) == ("rejected", "approval_expired")
    assert types_of(chat.events(paused_at))[-2:] == ["text.delta", "turn.completed"]
    assert charge.runs == 0
    chat.assert_usable()


def test_the_audit_log_tells_who_allowed_what(reviewed):
    operator, admin = reviewed.api("operator"), reviewed.api()
    call_id = operator.create_call("local_exec", {"program": "true", "args": ["private"]})["call_id"]
    reviewed.api("approver").decide_call(call_id)
    operator.wait_for_call(call_id)
    records = admin.get("/v1/audit", call_id=call_id)["records"]
    assert [(record["action"], record["principal"], record.get("detail")) for record in records] == [
        ("intent", "operator", None),
        ("decision", "approver", "approve"),
        ("start", "operator", None),
        ("result", "operator", "completed"),
    ]
    digest = hashlib.sha256(b'{"args":["private"],"program":"true"}').hexdigest()
    assert {record["arguments_sha256"] for record in records} == {digest}
    assert "private" not in json.dumps(records)
    positions = [record["position"] for page in pages(admin, "/v1/audit", "records", limit=3) for record in page]
    assert positions == list(range(1, len(positions) + 1))
