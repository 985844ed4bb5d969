"""Steps that bring no usable answer, work that its worker gives up, and calls that have to be shown again."""

import pytest

from axlr.core import outcome
from axlr.core.call import Basis
from axlr.core.content import Attached, Media
from axlr.core.direct import DirectCall
from axlr.core.record import Briefing, Context
from axlr.core.repeats import ASK_AT
from axlr.core.transcript import Entry
from tests.support.lifecycles import OWNER, STEP, commit, idle, intent, step, streaming


def retry(method, text="said"):
    method(Entry.of("assistant", text), Entry.of("rail", "again"), STEP, "it is broken")
    return commit(method.__self__)


def test_a_model_has_one_more_try_after_an_unusable_step():
    session = streaming()
    assert retry(session.ask_again, "").entries == [("rail", "again")]
    for usable in (lambda: retry(session.repair), lambda: step(session, intent(outcome.failed("unknown_tool", "")))):
        usable()
        stored = retry(session.ask_again)
        assert (stored.entries, stored.types) == ([("assistant", "said"), ("rail", "again")], [])
    failure = {"status": "interrupted", "code": "provider_error", "message": "it is broken"}
    assert retry(session.ask_again).ending == ("operation.failed", failure)
    assert session.record.usage.requests == 6


def test_an_answer_has_two_repairs_and_one_that_fits_ends_the_turn_with_its_output():
    session = streaming()
    for _ in range(2):
        assert retry(session.repair).entries == [("assistant", "said"), ("rail", "again")]
    message = "After 2 repairs, the answer does not fit the schema: it is broken"
    assert retry(session.repair).ending[1] == {"status": "interrupted", "code": "invalid_output", "message": message}
    streaming(session).step(Entry.of("assistant", "0"), [], STEP, 0)
    assert commit(session).ending[1]["output"] == 0
    assert "output" not in step(streaming(session)).ending[1]


@pytest.mark.parametrize("packing", [False, True])
@pytest.mark.parametrize("cancelled", [False, True])
def test_what_an_aborted_operation_used_is_charged_and_a_cancel_wins(packing, cancelled):
    session = idle() if packing else streaming()
    if packing:
        session.pack()
        commit(session)
    if cancelled:
        session.cancel()
    session.abort("timeout", "too slow", STEP)
    stored = commit(session)
    payload = stored.ending[1]
    assert payload.get("code", payload.get("reason")) == ("cancelled" if cancelled else "timeout")
    assert cancelled or payload["message"] == "too slow"
    assert (stored.change.used, stored.change.charges) == (True, [("a-model", STEP)])


@pytest.mark.parametrize(
    ("code", "fenced", "ending"),
    [
        ("forbidden", False, outcome.failed("permission_denied", "why")),
        ("timeout", False, outcome.failed("tool_error", "why")),
        ("forbidden", True, outcome.uncertain("why")),
    ],
)
def test_an_aborted_direct_call_is_uncertain_only_past_its_fence(code, fenced, ending):
    direct = DirectCall.create(OWNER, intent("allow"))
    assert direct.change.created is True
    direct.take_over("second")
    assert direct.claim.worker == "second"
    if fenced:
        direct.restore_fence(direct.call)
    direct.abort(code, "why")
    assert (direct.call.result, direct.busy) == (ending.result, False)


@pytest.mark.parametrize("direct", [False, True])
def test_a_call_that_is_shown_again_waits_with_what_it_would_do_now(direct):
    asked = intent("allow", basis=Basis("link", linked=True), executor="here")
    if direct:
        commit(work := DirectCall.create(OWNER, asked))
    else:
        step(work := streaming(), asked)
    [call] = work.calls
    assert (call.basis, work.executor, call.view().warning) == (asked.basis, "here", None)
    work.show_again(call, "It moved.", Basis("b", linked=True), "+new")
    assert (call.pending, call.diff, work.busy, call.waiting_since is None) == (True, "+new", False, False)
    assert call.view().warning == "It moved. Its path leads through a link to b"
    call.warning = None
    assert call.view().warning == "Its path leads through a link to b"


@pytest.mark.parametrize("overlap", [None, "read"])
def test_the_same_call_with_the_same_result_at_last_needs_an_approver(overlap):
    session = streaming()
    calls = step(session, *[intent("allow", overlap=overlap)] * ASK_AT).calls
    assert len(session.running) == (ASK_AT - 1 if overlap else 1)
    while session.running:
        session.finish(session.running[0], outcome.completed({}))
    assert [call.status for call in calls] == ["completed"] * (ASK_AT - 1) + ["pending_approval"]
    assert "this same call 9 times" in calls[-1].warning
    session.brief(Briefing([], Context(model="told")))
    assert (session.record.context.model, session.record.turn.repeats.untold) == ("told", None)


def test_a_turn_keeps_what_its_worker_has_learnt():
    session = idle()
    session.prompt(OWNER, "look", attached=Attached([Media("image/png", "digest", 1)], {"digest": b"x"}))
    session.hear(Entry.of("user", "more"))
    session.clock(1.5)
    session.drop_reasoning()
    session.calibrate(7)
    record = session.record
    assert (record.turn.has_attachments, record.turn.seconds) == (True, 1.5)
    assert record.context == Context(undercount=7, reasoning_from=2)
    session.calibrate(-7)
    assert record.context == Context(reasoning_from=2)
