"""The configuration's `runs` and `limits`."""

from contextlib import ExitStack

import pytest

from tests.support.api import SSE, new_key, refused
from tests.support.chat import Chat
from tests.support.effects import Charge
from tests.support.model import Call, Gate, Reply
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def narrow(deploy_for_module):
    return deploy_for_module(runs={"max_steps": 3, "max_concurrent": 1}, limits={"queued_turns_per_principal": 2})


@pytest.fixture
def occupant(narrow, model):
    """The gate of a turn that holds the server's only slot."""
    gate = Gate()
    chat = Chat(narrow.api("other_client"), model, Reply("busy", gate=gate))
    chat.start()
    gate.wait()
    yield gate
    gate.open()
    chat.events()


def test_a_model_that_never_stops_calling_is_stopped_at_max_steps(narrow, model):
    chat = Chat(narrow.api(), model, then=Call("no_such_tool"))
    for turn in (1, 2):
        assert chat.prompt()[-1]["payload"] == {"status": "interrupted", "reason": "max_steps"}
        assert len(chat.script.requests) == 3 * turn
    chat.assert_usable()


def test_an_answer_on_the_last_step_completes_the_turn(narrow, model):
    chat = Chat(narrow.api(), model, Call("no_such_tool"), Call("no_such_tool"), "just in time")
    assert chat.prompt()[-1]["payload"]["answer"] == "just in time"


def test_steps_are_counted_across_approvals(narrow, model):
    chat = Chat(narrow.api(), model, then=Call("local_read", {"path": "."}))
    events = chat.prompt()
    while events[-1]["type"] == "approval.required" and len(chat.script.requests) <= 3:
        events = chat.approve(*chat.pending())
    assert (events[-1]["payload"].get("reason"), len(chat.script.requests)) == ("max_steps", 3)
    chat.assert_usable()


def test_turns_over_the_limit_wait_and_then_run_in_order(narrow, model, occupant):
    api, order = narrow.api("client"), []
    chats = [Chat(api, model, lambda request: order.append(request.prompt) or "ok") for _ in range(2)]
    for number, chat in enumerate(chats):
        chat.start(f"turn {number}")

    with api.stream(chats[1].id, follow="false") as events:
        assert (chats[0].session()["status"], order) == ("streaming", [])
        occupant.open()
        assert list(events)[-1]["type"] == "turn.completed"
    assert order == ["turn 0", "turn 1"]


def test_a_principal_with_too_many_waiting_turns_is_told_to_retry(narrow, model, occupant):
    *queued, extra = (Chat(narrow.api("client"), model) for _ in range(3))
    for chat in queued:
        chat.start()
    key = new_key()
    response = extra.api.request("POST", f"{extra.path}/turns", {"prompt": "go", "expected_revision": 1}, key=key)
    assert (response.status_code, response.json()["error"]["code"]) == (429, "too_many_requests")
    assert int(response.headers["Retry-After"]) > 0
    assert extra.session()["status"] == "idle"

    anothers = Chat(narrow.api("admin"), model)
    anothers.start()
    occupant.open()
    assert [chat.events()[-1]["type"] for chat in (*queued, anothers)] == ["turn.completed"] * 3
    assert extra.api.follow(extra.start(key=key))[-1]["type"] == "turn.completed"


def test_a_waiting_turn_can_be_cancelled_without_a_slot_and_gives_up_its_place(narrow, model, occupant):
    chat = Chat(narrow.api("client"), model)
    for _ in range(3):
        operation = chat.start()
        chat.api.cancel(chat.id)
        assert chat.api.follow(operation)[-1]["payload"]["reason"] == "cancelled"
    occupant.open()
    chat.assert_usable()
    assert len(chat.script.requests) == 1


def test_a_paused_turn_holds_no_slot(narrow, model):
    paused = Chat(narrow.api(), model, Charge(narrow).call)
    [call_id] = paused.pause()
    Chat(narrow.api(), model).assert_usable()
    assert paused.approve(call_id)[-1]["type"] == "turn.completed"


def test_a_turn_times_out_while_it_runs_but_not_while_it_waits_for_approval(deploy, model):
    server = deploy(runs={"timeout_seconds": 3})
    api, gate, stuck = server.api(), Gate(comments=True), Charge(server, held=True)
    patient = Chat(api, model, Charge(server).call)
    [waiting] = patient.pause()
    in_model, in_tool = Chat(api, model, Reply(["so far", gate])), Chat(api, model, [stuck.call, Charge(server).call])
    operations = in_model.start(), in_tool.run_held(in_tool.pause()[0], stuck)

    for operation in operations:
        ending = api.follow(operation)[-1]
        assert (ending["type"], ending["payload"]["code"]) == ("operation.failed", "timeout")
    eventually(lambda: gate.abandoned.is_set() and not stuck.alive)
    assert patient.approve(waiting)[-1]["type"] == "turn.completed"
    for chat in (in_model, in_tool, patient):
        chat.assert_usable()
    assert stuck.runs == 1


def test_streams_are_limited_for_each_principal_and_in_all_until_one_closes(deploy):
    server = deploy(limits={"streams": 3, "streams_per_principal": 2})
    first, second = server.api("client"), server.api("other_client")
    mine, theirs = first.new_session(), second.new_session()

    def try_stream(api, session_id):
        return api.request("GET", f"/v1/sessions/{session_id}/events", headers=SSE, params={"follow": "false"})

    with ExitStack() as streams:
        streams.enter_context(first.stream(mine))
        streams.enter_context(first.stream(mine))
        response = try_stream(first, mine)
        assert (response.status_code, response.json()["error"]["code"]) == (429, "too_many_streams")
        assert int(response.headers["Retry-After"]) > 0
        with refused(429, "too_many_streams"):
            first.verb("StreamEvents", session_id=mine, wait_ms=10)
        with refused(429, "too_many_streams"), first.sse("POST", "/v1/prompt", {"prompt": "hi", "session_id": mine}):
            pass
        assert first.session(mine)["status"] == "idle", "a refused prompt must not start its turn"

        streams.enter_context(second.stream(theirs))
        assert try_stream(second, theirs).status_code == 429
    eventually(lambda: try_stream(first, mine).status_code == try_stream(second, theirs).status_code == 200)
