"""What each state becomes after `kill -9`.

One server is killed with a session in every state. Each scenario is a generator: it sets
its state up, yields for the crash, and checks what the restarted server made of it.
"""

import pytest

from tests.support.api import new_key, refused, text_of, types_of
from tests.support.chat import Chat
from tests.support.effects import Charge
from tests.support.invariants import payloads, surviving
from tests.support.model import Call, Gate, Reply
from tests.support.waiting import eventually

UNCERTAIN = {"status": "interrupted", "reason": "uncertain"}
ALLOW_MARKED = {"permissions": {"local_exec": {"allow": [{"field": "stdin", "literal": "allowed"}]}}}


def allowed(charge):
    """A rule of this server lets it run without asking."""
    charge.arguments["stdin"] = "allowed"
    return charge


def a_finished_turn_and_its_keys_are_kept(server, api, model):
    chat, key = Chat(api, model, "remembered"), new_key()
    operation = chat.start(revision=1, key=key)
    journal, session = chat.events(), chat.session()
    yield
    assert (chat.events(), chat.session()) == (journal, session)
    assert chat.start(revision=1, key=key) == operation
    with refused(409, "idempotency_conflict"):
        chat.start("different", revision=1, key=key)
    chat.assert_usable()
    assert "remembered" in [message.text for message in chat.script.requests[1].messages]


def a_pending_call_is_unchanged_and_can_be_approved(server, api, model):
    charge = Charge(server)
    chat = Chat(api, model, charge.call)
    [call_id] = chat.pause()
    session = chat.session()
    yield
    assert (chat.session(), charge.runs) == (session, 0)
    with refused(404, "not_found"):
        chat.approve("0" * 32)
    assert chat.approve(call_id)[-1]["type"] == "turn.completed"
    assert charge.runs == 1
    chat.assert_usable()


def an_approval_that_waits_behind_a_pending_call_is_kept(server, api, model):
    first, second = Charge(server), Charge(server)
    chat = Chat(api, model, [first.call, second.call])
    a, b = chat.pause()
    chat.approve(b)
    yield
    assert (chat.call_statuses(), second.runs) == (["pending_approval", "approved"], 0)
    chat.approve(a)
    assert (first.runs, second.runs) == (1, 1)
    chat.assert_usable()


def a_call_in_flight_becomes_uncertain_and_never_runs_again(server, api, model):
    charge, key = Charge(server, held=True), new_key()
    chat = Chat(api, model, charge.call)
    [call_id] = chat.pause()
    revision = chat.session()["revision"]
    operation = api.decide(chat.id, call_id, revision=revision, key=key)
    charge.wait_until_started()
    yield
    events = api.follow(operation)
    assert types_of(events) == ["approval.decision", "tool.completed", "turn.interrupted"]
    assert events[-1]["payload"] == UNCERTAIN
    call = api.call(call_id)
    assert (call["status"], call["result"]["uncertain"], call["result"]["error"]["code"]) == (
        "uncertain",
        True,
        "uncertain",
    )
    eventually(lambda: not charge.alive)
    assert call_id in [listed["call_id"] for listed in api.get("/v1/tool-calls", status="uncertain")["calls"]]

    assert api.decide(chat.id, call_id, revision=revision, key=key) == operation
    for attempt in (
        lambda: api.decide(chat.id, call_id),
        lambda: api.decide_call(call_id),
        lambda: api.cancel(chat.id),
    ):
        with refused(409, "invalid_state"):
            attempt()
    assert len(chat.script.requests) == 1
    chat.assert_usable()
    assert (api.call(call_id), charge.runs) == (call, 1)


def calls_after_an_uncertain_one_need_a_fresh_decision_which_resumes_the_turn(server, api, model):
    charges = lost, _, _ = Charge(server, held=True), Charge(server), allowed(Charge(server))
    chat = Chat(api, model, [charge.call for charge in charges], "resumed")
    first, approved = chat.pause()
    chat.approve(approved)
    operation = chat.run_held(first, lost)
    yield
    assert api.follow(operation)[-1]["payload"] == UNCERTAIN
    assert chat.call_statuses() == ["uncertain", "pending_approval", "pending_approval"]
    assert [charge.runs for charge in charges] == [1, 0, 0]
    with refused(409, "invalid_state"):
        chat.start()
    with refused(409, "stale_revision"):
        api.decide_call(approved, revision=1)

    second, third = chat.pending()
    assert chat.approve(second)[-1]["type"] == "approval.required"
    assert chat.deny(third)[-1]["payload"]["answer"] == "resumed"
    assert [charge.runs for charge in charges] == [1, 1, 0]
    chat.assert_usable()


def calls_after_an_uncertain_one_can_be_cancelled(server, api, model):
    lost, later = Charge(server, held=True), Charge(server)
    chat = Chat(api, model, [lost.call, later.call])
    chat.run_held(chat.pause()[0], lost)
    yield
    chat.events()
    api.cancel(chat.id)
    assert chat.events()[-1]["payload"]["reason"] == "cancelled"
    assert (chat.call_statuses(), later.runs) == (["uncertain", "cancelled"], 0)
    chat.assert_usable()


def no_rule_allows_a_tool_in_a_session_where_it_was_uncertain(server, api, model):
    lost = allowed(Charge(server, held=True))
    chat = Chat(api, model, lost.call, lost.call)
    operation = chat.start()
    lost.wait_until_started()
    yield
    assert api.follow(operation)[-1]["payload"] == UNCERTAIN
    chat.deny(*chat.pause("try that again"))
    assert lost.runs == 1
    chat.assert_usable()

    elsewhere = allowed(Charge(server))
    assert Chat(api, model, elsewhere.call).prompt()[-1]["type"] == "turn.completed"
    assert elsewhere.runs == 1


def a_turn_cut_off_in_mid_stream_goes_on_by_itself(server, api, model):
    answered = []
    chat = Chat(api, model, then=lambda _: "the whole answer" if answered else Reply(["void", Gate()]))
    operation = chat.start()
    delta = api.wait_for_event(chat.id, "text.delta")
    answered.append(True)
    yield
    events = api.follow(operation)
    assert types_of(events)[:3] == ["turn.started", "text.delta", "turn.restarted"]
    assert events[1] == delta, "what a client saw stays in the journal"
    assert text_of(surviving(events)) == events[-1]["payload"]["answer"] == "the whole answer"
    assert chat.script.requests[0].raw == chat.script.requests[-1].raw
    chat.assert_usable()


def a_restarted_turn_keeps_its_finished_calls_and_earlier_text(server, api, model):
    charge, gate = Charge(server), Gate()
    chat = Chat(api, model, Reply("kept ", calls=[charge.call]), Reply(["void", gate]), then="the end")
    [call_id] = chat.pause()
    operation = api.decide(chat.id, call_id)
    gate.wait()
    call = api.call(call_id)
    yield
    assert api.follow(operation)[-1]["type"] == "turn.completed"
    assert text_of(surviving(chat.events())) == "kept the end"
    assert (api.call(call_id), call["status"], charge.runs) == (call, "completed", 1)
    chat.assert_usable()


def direct_calls_are_uncertain_if_in_flight_and_unchanged_if_waiting(server, api, model):
    lost, waiting = Charge(server, held=True), Charge(server)
    lost_id, waiting_id = (api.create_call("local_exec", charge.arguments)["call_id"] for charge in (lost, waiting))
    api.decide_call(lost_id)
    lost.wait_until_started()
    yield
    assert api.wait_for_call(lost_id)["status"] == "uncertain"
    with refused(409, "invalid_state"):
        api.decide_call(lost_id)
    api.decide_call(waiting_id, revision=1)
    assert api.wait_for_call(waiting_id)["status"] == "completed"
    assert (lost.runs, waiting.runs) == (1, 1)


SCENARIOS = (
    a_finished_turn_and_its_keys_are_kept,
    a_pending_call_is_unchanged_and_can_be_approved,
    an_approval_that_waits_behind_a_pending_call_is_kept,
    a_call_in_flight_becomes_uncertain_and_never_runs_again,
    calls_after_an_uncertain_one_need_a_fresh_decision_which_resumes_the_turn,
    calls_after_an_uncertain_one_can_be_cancelled,
    no_rule_allows_a_tool_in_a_session_where_it_was_uncertain,
    a_turn_cut_off_in_mid_stream_goes_on_by_itself,
    a_restarted_turn_keeps_its_finished_calls_and_earlier_text,
    direct_calls_are_uncertain_if_in_flight_and_unchanged_if_waiting,
)


@pytest.fixture(scope="module")
def crashed(deploy_for_module, model):
    """Each scenario, paused at its crash. The second restart may land in the first one's recovery."""
    server = deploy_for_module(tools=ALLOW_MARKED)
    paused = {scenario: scenario(server, server.api(), model) for scenario in SCENARIOS}
    for steps in paused.values():
        next(steps)
    server.restart()
    server.restart()
    return paused


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_after_a_crash(crashed, scenario):
    next(crashed[scenario], None)


def test_accepted_work_that_had_not_started_runs_after_a_crash(deploy, model):
    server = deploy(runs={"max_concurrent": 1})
    api, charge, gate = server.api(), Charge(server), Gate()
    approved, queued, occupant = Chat(api, model, charge.call), Chat(api, model), Chat(api, model, Reply(gate=gate))
    [call_id] = approved.pause()
    occupant.start()
    gate.wait()
    operations = api.decide(approved.id, call_id), queued.start()
    assert charge.runs == 0
    server.restart()

    assert [api.follow(operation)[-1]["type"] for operation in operations] == ["turn.completed"] * 2
    assert (approved.call_statuses(), charge.runs) == (["completed"], 1)
    for chat in (approved, queued, occupant):
        chat.assert_usable()


def test_an_operation_fails_after_three_restarts(deploy, model):
    server = deploy()
    chat = Chat(server.api(), model, then=lambda _: Reply(["again", Gate()]))
    operation = chat.start()
    for attempt in (1, 2, 3, 4):
        eventually(lambda attempt=attempt: len(chat.script.requests) == attempt)
        server.restart()

    events = server.api().follow(operation)
    assert len(payloads(events, "turn.restarted")) == 3
    assert (events[-1]["type"], events[-1]["payload"]["code"]) == ("operation.failed", "too_many_restarts")
    chat.assert_usable()


def test_a_restart_under_a_changed_configuration_replays_keys_and_runs_no_withdrawn_tool(deploy, model):
    server = deploy()
    api, charge, key = server.api(), Charge(server), new_key()
    receipt = api.create_call("local_exec", charge.arguments, key=key)
    chat = Chat(api, model, [charge.call, Call("local_read", {"path": "."})])
    withdrawn, read = chat.pause()
    chat.approve(read)
    server.configure(tools={"allowed": ["local_read"]})
    server.restart()

    assert api.create_call("local_exec", charge.arguments, key=key) == receipt
    with refused(404, "unknown_tool"):
        api.create_call("local_exec", charge.arguments)
    assert chat.approve(withdrawn)[-1]["type"] == "turn.completed"
    assert (chat.call_statuses(), charge.runs) == (["failed", "completed"], 0)
    chat.assert_usable()
