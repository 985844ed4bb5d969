"""What an approver can do beyond yes and no: grants, edited arguments and reviews."""

import pytest
from msgspec.structs import replace

from axlr.core import approvals, outcome
from axlr.core.call import Basis, Intent, Review
from axlr.core.caller import Caller
from axlr.core.direct import DirectCall
from axlr.core.grants import MAX_GRANTS, Grant
from axlr.core.outcome import COMMAND, Identity
from axlr.core.record import Finding
from tests.support.lifecycles import APPROVER, LOCAL, OWNER, commit, decide, fence, intent, refusal, step, streaming

WRITE = Identity("local", "write")
HAPPENED = Review("happened", "reviewer", "now", "seen in the bank")


def use(identity, arguments=None, **fields):
    return Intent("tool", identity, arguments or {}, "ask", **fields)


def remembering(*intents):
    """The first call is approved for the session."""
    session = streaming()
    calls = step(session, *intents).calls
    approvals.remember(session, calls[0], APPROVER)
    return session, calls, decide(session, calls[0])


def test_a_grant_approves_the_later_calls_of_its_step_in_its_approvers_name():
    session, (first, second, other), stored = remembering(intent(), intent(), intent(tool="other"))
    [grant] = session.record.grants
    assert grant == Grant(first.call_id, "pay", "reviewer", grant.created_at)
    assert grant.created_at >= first.created_at
    assert (first.grant_id, second.grant_id, second.status, other.pending) == (None, first.call_id, "approved", True)
    assert stored.audit[:3] == [
        ("granted", "session", "reviewer"),
        ("remembered", first.call_id, "reviewer"),
        ("decision", "approve", "reviewer"),
    ]
    assert stored.change.audit[0].request_id == "approver-request"


@pytest.mark.parametrize(
    ("granted", "later", "covered"),
    [
        (use(LOCAL, {"path": "a"}), use(LOCAL, {"path": "b"}), True),
        (use(Identity("client", "write"), {"path": "a"}), use(Identity("client", "write"), {"path": "b"}), True),
        (use(LOCAL), use(LOCAL, always_asks=True), False),
        (use(LOCAL, basis=Basis("", destination="one")), use(LOCAL, basis=Basis("", destination="two")), False),
        (use(COMMAND, {"program": "ls"}), use(COMMAND, {"program": "ls"}), True),
        (use(COMMAND, {"program": "ls"}), use(COMMAND, {"program": "rm"}), False),
        (use(COMMAND, basis=Basis("here")), use(COMMAND, basis=Basis("there")), False),
        (use(WRITE, {"path": "a", "content": "1"}), use(WRITE, {"path": "a", "content": "2"}), True),
        (use(WRITE, {"path": "a"}), use(WRITE, {"path": "b"}), False),
        (use(WRITE), use(WRITE, {"path": "."}), True),
        (use(WRITE, {"path": "link"}, basis=Basis("a")), use(WRITE, {"path": "link"}, basis=Basis("b")), False),
    ],
)
def test_a_grant_reaches_one_command_one_path_or_else_the_whole_tool(granted, later, covered):
    _, (_, call), _ = remembering(granted, later)
    assert call.pending is not covered


def test_a_grant_leaves_alone_a_call_that_is_decided_or_has_a_warning():
    session = streaming()
    first, by_rule, warned = step(session, intent(), intent("allow"), intent()).calls
    warned.warning = "look"
    approvals.remember(session, first, APPROVER)
    assert (by_rule.grant_id, warned.pending) == (None, True)
    approvals.remember(session, warned, APPROVER)
    assert len(session.record.grants) == 1


def test_only_a_session_has_grants_and_only_so_many():
    direct = DirectCall.create(OWNER, intent())
    with refusal("invalid_decision", "remember: a direct call has no session$"):
        approvals.remember(direct, direct.call, APPROVER)
    session = streaming()
    last, extra = step(session, intent(), intent(tool="extra")).calls
    session.record.grants = [Grant(str(number), str(number), "reviewer", "") for number in range(MAX_GRANTS - 1)]
    approvals.remember(session, last, APPROVER)
    with refusal("invalid_state", "remember: the session already has 100 grants"):
        approvals.remember(session, extra, APPROVER)


def test_a_withdrawn_grant_gives_back_only_its_calls_that_have_not_begun():
    session, (first, running, waiting, by_rule), _ = remembering(intent(), intent(), intent(), intent("allow"))
    session.finish(first, outcome.completed({}))
    commit(session)
    session.record.grants.append(kept := Grant("another", "other", "reviewer", ""))
    approvals.withdraw_grant(session, first, OWNER)
    assert commit(session).audit == [("grant_withdrawn", None, "owner"), ("reopened", None, "owner")]
    assert [call.status for call in (running, waiting, by_rule)] == ["running", "pending_approval", "approved"]
    assert (session.record.grants, waiting.waiting_since) == ([kept], None)


def test_an_edit_replaces_the_call_and_its_event_audit_and_transcript_say_so():
    session = streaming()
    [call] = step(session, intent()).calls
    digest, edited = call.arguments_sha256, {"to": "ann"}
    session.edit(call, APPROVER, replace(intent(diff="+ann", basis=Basis("ann"), always_asks=True), arguments=edited))
    stored = decide(session, call)
    assert (call.arguments, call.diff, call.basis, call.always_asks) == (edited, "+ann", Basis("ann"), True)
    assert call.arguments_sha256 == DirectCall.create(OWNER, use(LOCAL, edited)).call.arguments_sha256
    assert (stored.audit[0], stored.payloads[0]["arguments"]) == (("edited", digest, "reviewer"), edited)
    session.finish(call, outcome.completed({}))
    assert commit(session).change.entries[0].edited == edited


def test_the_diff_of_a_call_is_kept_only_if_a_person_approved_it_and_it_ran():
    own_approver = frozenset({"own_approver"})
    readers = (APPROVER, Caller("owner", own_approver, ""), Caller("other", own_approver, ""), OWNER)
    for verdict, ending, kept in (
        ("ask", outcome.completed({}), "+line"),
        ("allow", outcome.completed({}), None),
        ("ask", outcome.failed("tool_error", ""), None),
    ):
        session = streaming()
        [call] = step(session, intent(verdict, diff="+line")).calls
        if call.pending:
            assert [call.view(reader).preview for reader in readers] == ["+line", "+line", None, None]
            decide(session, call)
        assert call.view(APPROVER).approved_diff is None
        session.finish(call, ending)
        assert (call.diff, commit(session).change.entries[0].edited) == (kept, None)
        assert [call.view(reader).approved_diff for reader in readers] == [kept, kept, None, None]
        assert call.view(APPROVER, preview=False).approved_diff is None


def uncertain():
    session, (call,), _ = remembering(replace(intent(), arguments={"memo": "x" * 999}))
    with refusal("invalid_state", f"call {call.call_id} is running, and only an uncertain one"):
        approvals.review(session, call, APPROVER, HAPPENED)
    fence(session)
    session.recover()
    assert commit(session).change.suspended == ["pay"]
    return session, call


def test_an_uncertain_call_is_reviewed_once_and_stays_uncertain():
    session, call = uncertain()
    revision = call.revision
    approvals.review(session, call, APPROVER, HAPPENED)
    stored = commit(session)
    assert (stored.calls, stored.audit) == ([call], [("review", "happened", "reviewer")])
    assert (call.status, call.review, call.revision) == ("uncertain", HAPPENED, revision + 1)
    with refusal("invalid_state", f"call {call.call_id} has been reviewed by reviewer"):
        approvals.review(session, call, APPROVER, HAPPENED)


@pytest.mark.parametrize(
    ("last", "inherited", "holds"), [(True, {}, True), (False, {}, False), (True, {"another": "pay"}, False)]
)
def test_a_grant_holds_again_once_nothing_of_its_tool_is_left_to_review(last, inherited, holds):
    session, call = uncertain()
    session.record.inherited_calls = inherited | ({call.call_id: "pay"} if last else {})
    approvals.learn_from_review(session, call, HAPPENED, last_of_its_tool=last)
    assert session.record.untold_findings == [Finding("pay", '{"memo":"' + "x" * 291, True, "seen in the bank")]
    assert step(streaming(session), intent()).calls[0].pending is not holds
