"""The moments of a conversation that a running server passes through too quickly to be caught in."""

import pytest
from msgspec.structs import replace

from axlr.core import client_calls, messages
from axlr.core.caller import Caller
from axlr.core.content import Text
from axlr.core.outcome import Identity, completed, uncertain
from axlr.core.record import Queued
from axlr.core.values import timestamp
from tests.support.lifecycles import ADMIN, APPROVER, OWNER, commit, decide, intent, refusal, step, streaming


def queue(session, when="next_step", caller=OWNER):
    message_id = messages.enqueue(session, caller, [Text("more")], when)
    [entry] = commit(session).change.enqueued
    return message_id, {entry.position: entry}


def own(verdict="allow"):
    return replace(intent(verdict), identity=Identity("client", "pay"))


def test_the_next_turn_begins_in_the_change_that_ends_the_last_and_belongs_to_its_sender():
    session = streaming()
    (first, entries), (second, _) = queue(session, "after_turn", ADMIN), queue(session, "after_turn")
    ended, started = (stored := step(session)).events
    assert stored.types == ["turn.completed", "turn.started"]
    assert ended["operation_id"] != started["operation_id"] == session.record.operation_id
    assert (session.record.turn.prompted_by, stored.change.queued) == ("root", True)
    assert [message.message_id for message in session.record.due_messages] == [first]
    with refusal("invalid_state", f"message {first} is being delivered"):
        messages.withdraw(session, first)
    messages.withdraw(session, second)
    for _ in range(2):
        messages.deliver(session, entries)
    assert [(entry.text, entry.joins) for entry in commit(session).change.entries] == [("more", False)]


def test_a_turn_that_goes_on_for_a_message_cannot_lose_it():
    session = streaming()
    message_id, entries = queue(session, caller=ADMIN)
    assert (step(session).types, session.record.status) == ([], "streaming")
    with refusal("invalid_state", "message"):
        messages.withdraw(session, message_id)
    messages.deliver(session, entries)
    assert [entry.joins for entry in commit(session).change.entries] == [True]
    assert step(session, intent()).calls[0].steered_by == ("root",)


def test_a_message_sent_during_a_cancel_begins_a_turn_unless_another_cancel_or_a_restore_follows():
    for then, types in (
        (lambda session: session.recover(), ["turn.interrupted", "turn.started"]),
        (lambda session: (session.cancel(), session.recover()), ["turn.interrupted"]),
        (lambda session: session.reopen_after_restore("restored", 99), ["turn.interrupted"]),
    ):
        session = streaming()
        session.cancel()
        queue(session)
        then(session)
        assert (commit(session).types, len(session.record.queued)) == (types, 1)


def test_a_result_after_the_claims_time_is_refused_even_before_the_claim_is_swept():
    session = streaming()
    late, other = step(session, own(), own()).calls
    assert (session.record.status, session.busy) == ("awaiting_result", False)
    assert not client_calls.expire_claims(session)
    client_calls.claim(session, late, OWNER, -1)
    with refusal("invalid_state", "the claim on call"):
        client_calls.submit(session, late, OWNER, completed({}))
    assert client_calls.expire_claims(session)
    assert commit(session).ending == ("turn.interrupted", {"status": "interrupted", "reason": "uncertain"})
    assert (late.status, late.claim_expires_at, other.status) == ("uncertain", None, "pending_approval")


def test_a_queued_message_is_announced_then_delivered_or_withdrawn_once():
    session, sender = streaming(), Caller("sso:root", frozenset({"admin"}), "its-request", expires_at=2**32)
    first, second = (messages.enqueue(session, sender, [Text("é")], "after_turn") for _ in range(2))
    stored = commit(session)
    assert session.record.queued[1] == Queued(second, -2, "after_turn", 2, "sso:root", "its-request", True)
    assert stored.ending == ("input.queued", {"message_id": second, "when": "after_turn"})
    messages.withdraw(session, first)
    withdrawn = commit(session)
    assert (withdrawn.ending, withdrawn.change.dequeued) == (("input.withdrawn", {"message_id": first}), [-1])
    with refusal("not_found", f"message_id: {first} is not queued"):
        messages.withdraw(session, first)
    step(session)
    assert (session.record.turn.request_id, session.record.turn.by_token_admin) == ("its-request", True)
    messages.deliver(session, {entry.position: replace(entry, time="2000") for entry in stored.change.enqueued})
    delivered = commit(session)
    assert (delivered.ending, delivered.entries) == (
        ("input.delivered", {"message_id": second, "seq": 3}),
        [("user", "é")],
    )
    assert "2001" < delivered.change.entries[0].time <= timestamp()


def test_the_queue_holds_only_so_many_messages_and_bytes():
    def send(size):
        messages.enqueue(session, OWNER, [Text("x" * size)], "next_step")

    for sizes in ([1] * messages.MAX_MESSAGES, [messages.MAX_BYTES]):
        session = streaming()
        for size in sizes:
            send(size)
        with refusal("too_many_requests", "a session's queue holds at most 32 messages or 1048576 bytes"):
            send(1)
    with refusal("invalid_prompt", "prompt: a message that has to wait holds at most"):
        send(messages.MAX_BYTES + 1)


def claimed():
    session = streaming()
    [call] = step(session, own()).calls
    client_calls.claim(session, call, ADMIN, 60)
    return session, call, commit(session)


@pytest.mark.parametrize("ending", [completed({}), uncertain("lost")])
def test_a_callers_claim_is_the_calls_fence_and_its_result_is_taken_once(ending):
    session, call, stored = claimed()
    assert (call.fenced, call.revision, stored.calls, stored.audit) == (True, 2, [call], [("start", "claimed", "root")])
    with refusal("invalid_state", f"call {call.call_id} has been claimed, so do not run it"):
        client_calls.claim(session, call, OWNER, 60)
    client_calls.submit(session, call, ADMIN, ending)
    assert (commit(session).audit[0], call.result) == (("submitted", None, "root"), ending.result)
    assert session.record.status == ("interrupted" if ending.status == "uncertain" else "streaming")
    with refusal("invalid_state", f"call {call.call_id} is {ending.status}, and not waiting"):
        client_calls.submit(session, call, OWNER, ending)


def test_a_claimed_call_is_uncertain_after_a_cancel_or_a_restore():
    for end, message in {
        lambda session: session.cancel(): "The turn ended while the caller ran this call.",
        lambda session: session.reopen_after_restore("", 9): (
            "The store was restored or copied while the caller ran this call."
        ),
    }.items():
        session, call, _ = claimed()
        end(session)
        assert call.result == uncertain(message).result


def test_the_callers_calls_are_handed_over_up_to_the_first_that_needs_the_server():
    session = streaming()
    calls = step(session, own(), own("ask"), own(), intent("allow"), own()).calls
    decide(session, calls[1])
    assert [call.status for call in calls] == [*["awaiting_result"] * 3, "approved", "approved"]


def test_messages_that_a_cancel_left_go_before_the_next_prompt_and_every_sender_counts():
    session = streaming()
    left = queue(session, caller=ADMIN)[1] | queue(session, caller=APPROVER)[1]
    session.cancel()
    session.recover()
    commit(session)
    epoch = session.claim.epoch
    session.prompt(OWNER, "again", left)
    assert session.claim.epoch == epoch + 1
    assert [text for _, text in commit(session).entries] == ["more", "more", "again"]
    assert session.record.turn.steered_by == ("root", "reviewer")
