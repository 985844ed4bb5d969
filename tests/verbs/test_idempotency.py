"""A repeated key returns the first reply and does nothing more."""

import json

import pytest

from tests.support.api import Refused, new_key, refused
from tests.support.chat import Chat
from tests.support.effects import Charge
from tests.support.waiting import race

TURN = {"prompt": "once", "expected_revision": 1}


def reply(response):
    return response.status_code, response.json()


def test_a_repeated_prompt_returns_the_first_reply_after_the_revision_has_moved(api, new_chat):
    chat, key = new_chat(), new_key()
    first = reply(api.request("POST", f"{chat.path}/turns", TURN, key=key))
    chat.events()
    chat.prompt("another")

    assert first[0] == 202
    assert reply(api.request("POST", f"{chat.path}/turns", TURN, key=key)) == first
    assert [request.prompt for request in chat.script.requests] == ["once", "another"]
    chat.assert_usable()


def test_racing_repeats_all_get_the_one_reply(api, new_chat):
    chat, key = new_chat(), new_key()
    replies = race(*[lambda: api.post(f"{chat.path}/turns", TURN, key=key)] * 8)
    assert replies == [replies[0]] * 8
    api.follow(replies[0])
    assert len(chat.script.requests) == 1


def test_racing_repeats_of_a_creation_make_one_resource(api):
    key = new_key()
    sessions = race(*[lambda: api.post("/v1/sessions", {"model": "fake"}, key=key)] * 8)
    assert sessions == [api.post("/v1/sessions", {"model": "fake"}, key=key)] * 8


def test_of_different_requests_that_race_for_one_key_only_one_happens(api, new_chat):
    chats, key = [new_chat() for _ in range(4)], new_key()
    results = race(*[lambda chat=chat: chat.start(revision=1, key=key) for chat in chats])
    assert [result.code for result in results if isinstance(result, Refused)] == ["idempotency_conflict"] * 3
    assert sum(bool(chat.events()) for chat in chats) == 1


def test_key_order_white_space_and_escapes_do_not_make_a_different_request(api):
    key = new_key()
    first = api.create_call("local_read", {"path": "a", "max_bytes": 5}, key=key)
    respelt = '{ "arguments" : {"max_bytes": 5,\n"path": "\\u0061"},\t"tool": "local_read" }'
    headers = {"Content-Type": "application/json"}
    assert reply(api.request("POST", "/v1/tool-calls", content=respelt, key=key, headers=headers)) == (202, first)


def test_a_key_is_shared_by_the_transports(api, new_chat):
    chat, key = new_chat(), new_key()
    first = api.post(f"{chat.path}/turns", TURN, key=key)
    assert api.verb("StartTurn", session_id=chat.id, idempotency_key=key, request_id="other", **TURN) == first


def test_a_shorthand_verb_repeats_the_direct_call_that_it_stands_for(api):
    key = new_key()
    first = api.create_call("local_read", {"path": "a"}, key=key)
    assert api.verb("Read", arguments={"path": "a"}, idempotency_key=key) == first


def test_any_other_use_of_a_key_conflicts_and_changes_nothing(api, new_chat):
    chat, other, key = new_chat(), new_chat(), new_key()
    revision = api.follow(api.post(f"{chat.path}/turns", TURN, key=key))[-1]["revision"]
    for path, body in (
        (f"{chat.path}/turns", TURN | {"prompt": "twice"}),
        (f"{chat.path}/turns", TURN | {"expected_revision": revision}),
        (f"{other.path}/turns", TURN),
        (f"{chat.path}/cancel", {"expected_revision": 1}),
        ("/v1/tool-calls", {"tool": "local_read", "arguments": {"path": "a"}}),
        ("/v1/sessions", {"model": "fake"}),
    ):
        with refused(409, "idempotency_conflict"):
            api.post(path, body, key=key)
    assert (chat.session()["revision"], other.session()["revision"]) == (revision, 1)


def test_clearing_a_field_is_not_the_same_request_as_leaving_it_alone(api, new_chat):
    chat, key = new_chat(), new_key()
    api.patch(chat.path, {"expected_revision": 1, "pinned": True}, key=key)
    with refused(409, "idempotency_conflict"):
        api.patch(chat.path, {"expected_revision": 1, "pinned": True, "title": None}, key=key)


def test_each_principal_has_keys_of_its_own(server, model):
    key = new_key()
    mine, theirs = (Chat(server.api(principal), model) for principal in ("client", "other_client"))
    first = mine.api.post(f"{mine.path}/turns", TURN, key=key)
    with refused(403, "forbidden"):
        theirs.api.post(f"{mine.path}/turns", TURN, key=key)
    assert theirs.api.post(f"{theirs.path}/turns", TURN, key=key)["operation_id"] != first["operation_id"]


def test_a_refused_request_does_not_use_up_its_key(api, new_chat):
    chat, key = new_chat(), new_key()
    with refused(409, "stale_revision"):
        chat.start(revision=7, key=key)
    with refused(422, "invalid_prompt"):
        chat.start(" ", key=key)
    with refused(404, "unknown_tool"):
        api.create_call("no_such_tool", {}, key=key)
    assert api.follow(chat.start(key=key))[-1]["type"] == "turn.completed"


def test_turns_decisions_and_direct_calls_need_a_key(api, server, new_chat):
    charge = Charge(server)
    chat = new_chat(charge.call)
    [call_id] = chat.pause()
    decision = {"decision": "approve", "expected_revision": chat.session()["revision"]}
    for path, body in (
        (f"{new_chat().path}/turns", TURN),
        (f"{chat.path}/approvals/{call_id}", decision),
        (f"/v1/tool-calls/{call_id}/decisions", decision | {"expected_revision": 1}),
        ("/v1/tool-calls", {"tool": "local_exec", "arguments": charge.arguments}),
    ):
        with refused(400, "invalid_idempotency_key"):
            api.post(path, body)
    assert (chat.pending(), charge.runs) == ([call_id], 0)


def test_a_repeated_approval_returns_its_reply_and_runs_nothing(api, server, new_chat):
    charge, key = Charge(server), new_key()
    chat = new_chat(charge.call)
    [call_id] = chat.pause()
    revision = chat.session()["revision"]
    first = api.decide(chat.id, call_id, revision=revision, key=key)
    api.follow(first)

    assert api.decide(chat.id, call_id, revision=revision, key=key) == first
    with refused(409, "idempotency_conflict"):
        api.decide(chat.id, call_id, "deny", revision=revision, key=key)
    chat.assert_usable()
    assert charge.runs == 1


def test_a_direct_call_and_its_decision_repeat_their_first_replies_after_it_has_run(api, server):
    charge, create, decide = Charge(server), new_key(), new_key()
    created = api.create_call("local_exec", charge.arguments, key=create)
    decided = api.decide_call(created["call_id"], revision=1, key=decide)
    api.wait_for_call(created["call_id"])

    assert api.create_call("local_exec", charge.arguments, key=create) == created
    assert api.decide_call(created["call_id"], revision=1, key=decide) == decided
    assert (created["status"], decided["status"], charge.runs) == ("pending_approval", "running", 1)


def test_a_repeated_cancel_does_not_cancel_a_later_turn(api, server, new_chat):
    chat, key = new_chat(Charge(server).call, Charge(server).call), new_key()
    chat.pause()
    revision = chat.session()["revision"]
    first = api.cancel(chat.id, revision=revision, key=key)
    chat.events()
    pending = chat.pause()

    assert api.cancel(chat.id, revision=revision, key=key) == first
    assert chat.pending() == pending


def test_a_repeated_update_does_not_undo_a_later_one(api, new_chat):
    chat, key, body = new_chat(), new_key(), {"expected_revision": 1, "title": "first"}
    first = api.patch(chat.path, body, key=key)
    api.patch(chat.path, {"expected_revision": first["revision"], "title": "second"})
    assert api.patch(chat.path, body, key=key) == first
    assert chat.session()["title"] == "second"


def test_a_repeated_one_shot_prompt_runs_one_turn_in_one_session(api, model):
    script, key = model.script("the answer"), new_key()
    body = {"prompt": "hi", "model": script.name}
    first, racing = race(*[lambda: api.post("/v1/prompt", body, key=key)] * 2)
    api.prompt(first["session_id"], "later")

    assert first["answer"] == "the answer"
    assert api.post("/v1/prompt", body, key=key) == racing == first
    assert len(script.requests) == 2


@pytest.mark.parametrize("repeated", ["creation", "turn", "approval"])
def test_a_key_outlives_its_session(api, server, model, repeated):
    charge, keys = Charge(server), {name: new_key() for name in ("creation", "turn", "approval")}
    script = model.script(charge.call)
    session_id = api.post("/v1/sessions", {"model": script.name}, key=keys["creation"])["id"]
    paused = api.follow(api.start_turn(session_id, "go", revision=1, key=keys["turn"]))[-1]
    call_id = paused["payload"]["pending"][0]["call_id"]
    api.follow(api.decide(session_id, call_id, revision=paused["revision"], key=keys["approval"]))
    api.delete(f"/v1/sessions/{session_id}")

    repeats = {
        "creation": lambda key: api.post("/v1/sessions", {"model": script.name}, key=key),
        "turn": lambda key: api.start_turn(session_id, "go", revision=1, key=key),
        "approval": lambda key: api.decide(session_id, call_id, revision=paused["revision"], key=key),
    }
    with refused(404, "not_found"):
        repeats[repeated](keys[repeated])
    assert (len(script.requests), charge.runs) == (2, 1)


def test_integers_that_differ_only_past_2_to_the_53_are_different_requests(api):
    def create(offset):
        body = json.dumps({"tool": "local_read", "arguments": {"path": "a", "offset_bytes": offset}})
        return api.request(
            "POST", "/v1/tool-calls", content=body, key=key, headers={"Content-Type": "application/json"}
        )

    key = new_key()
    assert create(2**53).status_code == 202
    assert create(2**53 + 1).json()["error"]["code"] == "idempotency_conflict"
