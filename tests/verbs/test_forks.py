"""ForkSession and DeleteSession."""

from tests.support.api import new_key, refused
from tests.support.chat import Chat
from tests.support.effects import Charge


def contents(session):
    return [message["content"] for message in session["messages"]]


def test_a_fork_goes_its_own_way_from_the_chosen_message(new_chat, api):
    chat = new_chat("one", "two", "forked")
    chat.prompt("a"), chat.prompt("b")
    fork = api.post(f"{chat.path}/forks", {"through_message": 2})
    assert (fork["status"], fork["revision"]) == ("idle", 1)
    api.prompt(fork["id"], "c")
    assert contents(api.session(fork["id"])) == ["a", "one", "c", "forked"]
    assert api.session(fork["id"])["forked_from"] == chat.id
    assert contents(chat.session()) == ["a", "one", "b", "two"]
    with refused(422, "invalid_arguments"):
        api.post(f"{chat.path}/forks", {"through_message": 5})


def test_a_fork_from_before_a_clear_has_the_context_of_that_time(new_chat, api):
    chat = new_chat()
    chat.prompt("walnut")
    api.post(f"{chat.path}/clear", {"expected_revision": chat.session()["revision"]})
    chat.prompt("pecan")
    for arguments, expected in (({"through_message": 2}, [True, False]), ({}, [False, True])):
        api.prompt(api.post(f"{chat.path}/forks", arguments)["id"], "next")
        assert [word in chat.script.requests[-1].raw for word in (b"walnut", b"pecan")] == expected


def test_no_call_in_a_fork_can_run_again(new_chat, api, server):
    charge = Charge(server)
    chat = new_chat(charge.call)
    [call_id] = chat.pause()
    fork = api.post(f"{chat.path}/forks", {})["id"]
    with refused(404, "not_found"):
        api.decide(fork, call_id)
    assert api.prompt(fork, "go on")[-1]["type"] == "turn.completed"
    assert "no result" in chat.script.requests[-1].results[0]
    assert charge.runs == 0


def test_an_admins_fork_stays_with_the_owner(server, model, api):
    chat = Chat(server.api("client"), model)
    assert api.session(api.post(f"{chat.path}/forks", {})["id"])["owner"] == "client"
    with refused(403, "forbidden"):
        server.api("other_client").post(f"{chat.path}/forks", {})


def test_after_an_uncertain_call_no_rule_allows_that_tool_in_the_session_or_its_fork(deploy, model):
    server = deploy(tools={"permissions": {"local_exec": {"allow": True}}})
    api, charge = server.api(), Charge(server, held=True)
    chat = Chat(api, model, then=charge.call)
    chat.start()
    charge.wait_until_started()
    server.restart()
    api.wait_for(chat.id, "interrupted")
    for session_id in (api.post(f"{chat.path}/forks", {})["id"], chat.id):
        assert api.prompt(session_id, "again")[-1]["type"] == "approval.required"
    assert charge.runs == 1


def test_a_delete_removes_everything_but_the_audit_records_and_the_keys(new_chat, api, server):
    charge, key = Charge(server), new_key()
    chat = new_chat(charge.call)
    api.follow(chat.start(revision=1, key=key))
    [call_id] = chat.pending()
    with refused(409, "invalid_state"):
        api.delete(chat.path)
    chat.approve(call_id)
    fork = api.post(f"{chat.path}/forks", {})["id"]
    with api.stream(chat.id, after=chat.session()["last_sequence"]) as events:
        api.delete(chat.path)
        assert list(events) == []
    for attempt in (chat.session, chat.events, lambda: api.call(call_id), lambda: chat.start(revision=1, key=key)):
        with refused(404, "not_found"):
            attempt()
    assert len(api.get("/v1/audit", call_id=call_id)["records"]) == 4
    assert len(api.session(fork)["messages"]) == 4
    assert charge.runs == 1
