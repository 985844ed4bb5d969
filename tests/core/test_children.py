"""A call of `delegate` and its child, each of which changes alone."""

import pytest
from msgspec.structs import replace

from axlr.core import delegation, messages, outcome
from axlr.core.call import Intent
from axlr.core.caller import Caller
from axlr.core.content import Text
from axlr.core.outcome import DELEGATE, Failure, Result
from axlr.core.record import Lineage
from axlr.core.session import Session
from axlr.core.usage import Budget
from tests.support.lifecycles import STEP, commit, decide, idle, intent, refusal, step, streaming

TOKEN_ADMIN = Caller("sso:root", frozenset({"admin"}), "admin-request", expires_at=2**32)


def task(verdict="allow"):
    return Intent("delegate", DELEGATE, {"agent": "helper", "prompt": "do it"}, verdict)


def hand_over(parent, call):
    child = Session.create(parent.owner, "a-model")
    delegation.equip_child(child.record, parent.record, "helper", None, shares_folder=False)
    delegation.begin_child(child, parent.record, call)
    delegation.hand_over(parent, call, child)
    commit(child)
    return child


def delegating(parent=None, *more):
    parent = parent or streaming()
    call = step(parent, task(), *more).calls[0]
    child = hand_over(parent, call)
    parent.carry_on()
    return parent, call, child, commit(parent)


def hear(parent, call, child, answer=""):
    assert delegation.hear(parent, call, child, answer) is True
    return commit(parent)


def update(call, status):
    return {"call_id": call.call_id, "child_id": call.child.id, "agent": "helper", "status": status}


def test_a_child_is_stored_with_its_calls_fence_and_acts_for_whoever_prompted_the_parent():
    parent = streaming(caller=TOKEN_ADMIN)
    parent.record.turn.steered_by = ("ann",)
    parent, call, child, stored = delegating(parent)
    assert (stored.change.children, stored.audit) == ([child], [("start", child.id, "sso:root")])
    assert (stored.types, stored.payloads) == (["child.updated"], [update(call, "streaming")])
    assert (call.status, call.fenced, parent.busy, parent.record.activity) == (
        "awaiting_child",
        True,
        False,
        "delegating",
    )
    record, turn = child.record, child.record.turn
    assert (record.parent_id, record.lineage) == (parent.id, Lineage(call.call_id, (parent.id,), ("default",)))
    assert (record.opening, record.title_tried, parent.record.has_children) == ("do it", True, True)
    assert (turn.prompted_by, turn.request_id) == ("sso:root", "admin-request")
    assert (turn.by_token_admin, turn.steered_by) == (True, ("ann",))
    assert delegation.hear(parent, call, child, "") is False
    with refusal("invalid_state", f"session {child.id} does a task for session {parent.id}, and takes no other"):
        messages.enqueue(child, TOKEN_ADMIN, [Text("more")], "next_step")


def test_a_child_has_its_parents_tools_and_may_share_its_folder():
    parent, child, grandchild, budget = idle().record, idle().record, idle().record, Budget(5)
    parent.tools = ["pay"]
    delegation.equip_child(child, parent, "helper", budget, shares_folder=True)
    delegation.equip_child(grandchild, child, "helper", None, shares_folder=True)
    assert (child.agent, child.budget, child.tools) == ("helper", budget, ["pay"])
    assert child.folder_of == grandchild.folder_of == parent.id


def test_children_begin_together_but_pass_no_other_call():
    parent = streaming()
    first, second, asked, _ = step(parent, task(), task(), task("ask"), task()).calls
    assert delegation.ready(parent.calls) == [first, second]
    hand_over(parent, first)
    assert (delegation.ready(parent.calls), delegation.held_up_by(parent.calls)) == ([second], "approved")
    hand_over(parent, second)
    parent.carry_on()
    assert [call["call_id"] for call in commit(parent).ending[1]["pending"]] == [asked.call_id]
    assert parent.record.turn.next_operation_id is None
    assert delegation.ready(delegating(None, intent("allow"), task())[0].calls) == []


def test_a_turn_has_only_so_many_children_and_generations():
    family = [streaming()]
    for _ in delegation.MAX_CHILDREN:
        family.append(delegating(family[-1])[2])
    assert family[-1].record.lineage.session_ids == tuple(each.id for each in family[:-1])
    _, call, _, stored = delegating(family[-1])
    assert call.result == outcome.failed("limit_exceeded", "A task is handed on at most 3 times.").result
    assert stored.change.children == []

    parent = streaming()
    calls = step(parent, *[task()] * 33).calls
    for call in calls:
        hand_over(parent, call)
    assert [call.status for call in calls] == ["awaiting_child"] * 32 + ["failed"]
    assert calls[-1].result.error == Failure("limit_exceeded", "This turn may delegate at most 32 times.")


def test_the_parent_relays_its_childs_pause_and_then_takes_its_answer_and_usage():
    parent, call, child, _ = delegating()
    revision = parent.record.revision
    [asked] = step(child, intent(diff="+secret")).calls
    stored = hear(parent, call, child)
    assert (stored.types, stored.payloads[0]) == (["child.updated", "approval.required"], update(call, "approval"))
    assert [(shown.call_id, shown.diff) for shown in parent.asking] == [(asked.call_id, None)]
    assert (asked.diff, stored.calls, stored.change.used, stored.change.charges) == ("+secret", [call], True, [])
    assert parent.record.revision == revision + 1
    promised = parent.record.turn.next_operation_id

    child.revise()
    commit(child)
    stored = hear(parent, call, child)
    assert (stored.types, stored.change.used, stored.calls) == ([], False, [call])
    decide(child, asked)
    stored = hear(parent, call, child)
    assert (stored.payloads, stored.events[0]["operation_id"]) == ([update(call, "streaming")], promised)

    child.finish(asked, outcome.completed({}))
    step(child)
    revision = parent.record.revision
    assert hear(parent, call, child, "done").change.queued
    assert (call.result, child.record.lineage.failure) == (outcome.returned("done").result, None)
    assert parent.record.usage == parent.record.turn.usage == STEP + STEP + STEP
    assert parent.record.revision == revision


@pytest.mark.parametrize("steps", [0, 1])
def test_a_child_without_an_answer_fails_its_call_with_the_cause(steps):
    parent, call, child, _ = delegating()
    if steps:
        step(child, intent())
        child.cancel()
    else:
        child.fail("provider_error", "the model is down")
    commit(child)
    hear(parent, call, child)
    message = f"The agent helper stopped without an answer: {'cancelled' if steps else 'the model is down'}"
    assert (call.status, call.result) == ("failed", Result(True, bool(steps), None, Failure("child_failed", message)))


def test_a_lost_child_may_have_done_part_of_its_task():
    parent, call, _, _ = delegating()
    revision = parent.record.revision
    delegation.lose(parent, call, "deleted")
    assert call.result == Result(True, True, None, Failure("child_failed", "The agent's answer is lost: deleted"))
    assert parent.record.revision == revision


def test_an_abandoned_childs_usage_counts_for_the_session_but_not_for_its_next_turn():
    parent, call, child, _ = delegating()
    parent.cancel()
    assert commit(parent).change.abandoned == [child.id]
    step(child, intent())
    assert hear(streaming(parent), call, child).types == []
    assert (parent.record.usage, parent.record.turn.usage.requests, call.child.waits_for) == (STEP + STEP, 0, None)


@pytest.mark.parametrize("paused", [False, True])
def test_after_a_restore_only_a_parent_with_something_to_decide_goes_on(paused):
    parent, call, child, _ = delegating()
    if paused:
        step(child, replace(intent(), tool="other"))
        hear(parent, call, child)
    parent.reopen_after_restore("restored", 99)
    assert commit(parent).ending[0] == ("approval.required" if paused else "operation.failed")
    assert parent.record.allow_rules_suspended == ["delegate"]
