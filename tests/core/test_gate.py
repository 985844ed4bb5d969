"""A call's way through the gate, the fence and its tool, with real tools and store and no server around them."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import ANY

import pytest

from axlr.config import parse_config
from axlr.core import outcome
from axlr.core.call import Basis, Intent
from axlr.core.calling import Output
from axlr.core.outcome import Identity
from axlr.core.record import Lineage
from axlr.core.session import Session
from axlr.core.transcript import Entry
from axlr.providers.types import ModelCall
from axlr.runner import family
from axlr.runner.calls import execute
from axlr.runner.run import CutShortError, Run
from axlr.runner.telemetry import Telemetry
from axlr.store import audit, journal, records
from axlr.store.transaction import Store
from axlr.tools.previews import Preview, bound_to
from axlr.tools.types import Invocation, ToolUnavailableError
from tests.core.paying import ALLOW, ARGUMENTS, PAID, PAY, REJECT, admit, nested
from tests.support.lifecycles import APPROVER, OWNER, STEP

pytestmark = pytest.mark.sqlite


@pytest.fixture
def approved(rig, store, agents):
    """`await approved(agents)` is a run whose call's turn has come. `by` is the verdict that it had at the gate."""

    async def make(offered, by="ask", *, prepare=lambda session: None, **shown):
        own, config = Store(store.database), parse_config(rig.deployment.config)
        session = Session.create("owner", "a-model")
        session.prompt(OWNER, "go")
        session.step(Entry.of("assistant", ""), [Intent("pay", PAY.identity, ARGUMENTS, by, **shown)], STEP)
        if by == "ask":
            session.decide(session.calls[0], APPROVER, "approve", None)
        session.take("worker")
        prepare(session)
        await own.transact(lambda transaction: transaction.add(session))
        return Run(SimpleNamespace(config=config, store=own, agents=offered, telemetry=Telemetry(config, own)), session)

    return make


async def stored_call(run):
    [_, message, *_] = await records.log_entries(run.components.store.database, run.lease.ref.id, 0, 2)
    return await records.call(run.components.store.database, message.tool_calls[0].call_id)


async def executed(run):
    await execute(run, *run.work.running)
    return await stored_call(run)


async def trail(store, call):
    """The audit records after the intent and the decision."""
    await audit.catch_up(store)
    links = await audit.page(store.database, 0, 100, call.call_id)
    return [(record["action"], record.get("detail")) for record in (json.loads(link.record) for link in links[2:])]


@pytest.mark.parametrize(("permission", "verdict"), [(None, "ask"), (ALLOW, "allow")])
async def test_a_valid_call_gets_the_verdict_of_the_rules_and_its_preview(agents, permission, verdict):
    async def preview(scope, arguments, step):
        return Preview(Basis("ann"), f"+{arguments['to']}")

    intent = await admit(agents(permission, preview=preview), ModelCall("id", "pay", ARGUMENTS))
    assert intent == Intent("pay", PAY.identity, ARGUMENTS, verdict, "+ann", "id", basis=Basis("ann"))


async def test_a_tool_need_not_have_a_preview(agents):
    assert (await admit(agents(), ModelCall("id", "pay", ARGUMENTS))).diff is None


async def test_a_rejected_call_reads_nothing_for_a_preview(agents):
    intent = await admit(agents(ALLOW | REJECT, preview=lambda _: 1 / 0), ModelCall("id", "pay", ARGUMENTS))
    refusal = outcome.rejected("permission_denied", "A permission rule rejects this call.")
    assert intent == Intent("pay", PAY.identity, ARGUMENTS, refusal, None, "id")


async def test_an_unknown_or_unavailable_tool_is_a_result_for_the_model(agents):
    offered = agents({"allow": True}, unavailable_reason="it is off")
    unknown = outcome.failed("unknown_tool", f"tool: there is no allowed tool named '{'x' * 200}'")
    assert await admit(offered, ModelCall("id", "x" * 999, {})) == Intent("x" * 999, None, {}, unknown, None, "id")
    off = outcome.failed("tool_unavailable", "it is off")
    assert await admit(offered, ModelCall("id", "pay", ARGUMENTS)) == Intent(
        "pay", PAY.identity, ARGUMENTS, off, None, "id"
    )


@pytest.mark.parametrize(
    ("arguments", "fault", "kept", "cause"),
    [({"to": 5}, None, {"to": 5}, "to"), ({}, "not JSON", {}, "not JSON"), (nested(65), None, {}, "deeper than 64")],
)
async def test_bad_arguments_are_a_result_for_the_model_whatever_the_rules_say(agents, arguments, fault, kept, cause):
    intent = await admit(agents({"allow": True}), ModelCall("id", "pay", arguments, fault))
    assert (intent.arguments, intent.verdict.result.error.code) == (kept, "invalid_arguments")
    assert cause in intent.verdict.result.error.message


@pytest.mark.parametrize("by", ["ask", "allow"])
async def test_the_fence_is_stored_before_the_tool_starts_and_its_notes_with_the_result(agents, approved, store, by):
    seen = []

    async def watch(invocation):
        seen.append(((await stored_call(run)).fenced, replace(invocation, scope=None, audit=None)))
        invocation.audit("url", "admitted")
        return PAID

    run = await approved(agents(ALLOW if by == "allow" else None, run=watch), by)
    call = await executed(run)
    given = Invocation(None, ARGUMENTS, "owner", run.lease.ref.id, by == "allow", None, ANY, emit=ANY, turn_is_over=ANY)
    assert seen == [(True, replace(given, call_id=call.call_id))]
    assert (call.status, call.result) == ("completed", PAID.result)
    assert await trail(store, call) == [("start", None), ("url", "admitted"), ("result", "completed")]


async def test_a_built_in_read_is_not_fenced(agents, approved, store):
    call = await executed(await approved(agents(read_only=True)))
    assert (call.fenced, await trail(store, call)) == (False, [("start", "not fenced"), ("result", "completed")])


@pytest.mark.parametrize(("permission", "by"), [(REJECT, "ask"), (REJECT, "allow"), (None, "allow")])
async def test_the_rules_are_asked_again_at_the_last_moment(agents, approved, permission, by):
    call = await executed(await approved(agents(permission), by))
    assert (
        call.result == outcome.failed("permission_denied", "The permission rules no longer let this call run.").result
    )


@asynccontextmanager
async def closed_slot():
    raise ToolUnavailableError("it is full")
    yield


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"identity": Identity("local", "another")}, "it is no longer offered"),
        ({"unavailable_reason": "it is off"}, "it is off"),
        ({"slot": closed_slot}, "it is full"),
    ],
)
async def test_only_the_tool_that_was_approved_runs_and_without_it_nothing_is_fenced(agents, approved, changes, reason):
    call = await executed(await approved(agents(**changes)))
    assert (call.fenced, call.result) == (
        False,
        outcome.failed("tool_unavailable", f"pay did not run: {reason}").result,
    )


@pytest.mark.parametrize(
    ("read_only", "ending"),
    [
        (True, outcome.failed("tool_error", "The tool broke; the server's log has the cause.")),
        (False, outcome.uncertain("The tool broke after it started; the server's log has the cause.")),
    ],
)
async def test_a_tool_that_breaks_is_uncertain_unless_it_only_reads(agents, approved, caplog, read_only, ending):
    async def broken(invocation):
        raise RuntimeError("a secret")

    call = await executed(await approved(agents(run=broken, read_only=read_only)))
    assert call.result == ending.result
    assert [(record.message, record.tool) for record in caplog.records] == [("a tool broke", "pay")]


async def test_output_that_nests_too_deep_is_not_stored(agents, approved):
    async def deep(invocation):
        return outcome.completed(nested(65))

    error = (await executed(await approved(agents(run=deep)))).result.error
    assert (error.code, error.message) == ("too_large", "The tool ran, but its output nests deeper than 64 levels.")


async def test_a_stop_lets_a_started_call_finish(agents, approved):
    async def slow(invocation):
        run.stop()
        await asyncio.sleep(0.01)
        return PAID

    run = await approved(agents(run=slow))
    assert (await executed(run)).status == "completed"


async def test_a_stop_fences_no_call_that_was_waiting_for_its_tool(agents, approved):
    @asynccontextmanager
    async def slot():
        run.stop()
        yield

    run = await approved(agents(slot=slot))
    with pytest.raises(CutShortError):
        await executed(run)
    call = await stored_call(run)
    assert (call.status, call.fenced) == ("running", False)


async def test_a_result_that_arrives_with_a_cancel_is_kept(agents, approved):
    async def last(invocation):
        run.cancel()
        return PAID

    run = await approved(agents(run=last))
    assert (await executed(run)).status == "completed"


SHOWN = Basis("ann", text_sha256="old", destination=bound_to(None, "bank").basis.destination)


def granted(session):
    session.calls[0].grant_id = "a grant"


@pytest.mark.parametrize(
    ("now", "destination", "grant", "warning"),
    [
        (Basis("ann", text_sha256="old"), "bank", False, None),
        (Basis("ann", text_sha256="new"), "bank", False, "The file has changed"),
        (Basis("ann", text_sha256="new"), "bank", True, None),
        (Basis("bob", text_sha256="old"), "bank", True, "Its path leads to another place"),
        (Basis("ann", text_sha256="old"), "another bank", True, "Its tool or workspace leads elsewhere"),
    ],
)
async def test_an_approval_holds_only_for_what_was_shown(agents, approved, now, destination, grant, warning):
    given, fresh = [], bound_to(Preview(now), destination).basis

    async def preview(scope, arguments, step):
        return Preview(now, f"+{arguments['to']}")

    async def watch(invocation):
        given.append((invocation.basis, invocation.scope.workspace))
        return PAID

    offered = agents(run=watch, preview=preview, destination=destination)
    call = await executed(await approved(offered, basis=SHOWN, diff="+old", **({"prepare": granted} if grant else {})))
    if warning:
        assert (given, call.pending, call.fenced, call.basis, call.diff) == ([], True, False, fresh, "+ann")
        assert call.warning.startswith(warning)
    else:
        assert (given, call.status) == ([(fresh, offered.gate().scope.workspace)], "completed")


async def test_a_tool_is_told_whose_call_it_runs(agents, approved):
    async def tell(invocation):
        return outcome.completed({"agent": invocation.context.agent})

    run = await approved(agents(run=tell), prepare=lambda session: setattr(session.calls[0], "agent", "clerk"))
    assert (await executed(run)).result.output == {"agent": "clerk"}


async def test_a_tool_that_its_session_has_lost_does_not_run(agents, approved):
    run = await approved(agents(), prepare=lambda session: setattr(session.record, "tools", []))
    assert (await executed(run)).result.error.code == "tool_unavailable"


@pytest.mark.parametrize(("by", "suspended"), [("allow", ["pay"]), ("allow", ["other"]), ("ask", ["pay"])])
async def test_an_uncertain_call_in_the_family_suspends_its_rules_at_the_last_moment(agents, approved, by, suspended):
    def prepare(session):
        session.record.has_children, session.record.allow_rules_suspended = True, suspended

    call = await executed(await approved(agents(ALLOW), by, prepare=prepare, basis=SHOWN, diff="+old"))
    if (by, suspended) == ("allow", ["pay"]):
        assert (call.pending, call.warning, call.basis, call.diff) == (True, family.SUSPENDED, SHOWN, "+old")
    else:
        assert call.status == "completed"


async def test_a_child_whose_parent_is_gone_runs_nothing(agents, approved):
    def prepare(session):
        session.record.parent_id, session.record.lineage = "gone", Lineage("call", ("gone",), ("default",))

    call = await executed(await approved(agents(), prepare=prepare))
    assert (call.result, call.fenced) == (family.UNWANTED.result, False)


async def last_events(run):
    events = await journal.read(run.components.store.database, run.work.id, 0, run.work.record.last_sequence)
    return [(event.type, json.loads(event.data)["payload"]) for event in events[-3:]]


@pytest.mark.parametrize(
    ("ending", "late"), [(outcome.timed_out("killed"), True), (outcome.timed_out("killed"), False), (PAID, True)]
)
async def test_a_call_that_is_killed_at_the_turns_deadline_ends_the_turn(agents, approved, ending, late):
    async def slow(invocation):
        invocation.emit(Output("begun"))
        run.work.clock(10**6 if late else 0)
        run.start_clock()
        assert invocation.turn_is_over() is late
        return ending

    run = await approved(agents(run=slow))
    call = await executed(run)
    events = await last_events(run)
    assert call.result == ending.result
    assert ("tool.output", {"call_id": call.call_id, "stream": "stdout", "text": "begun"}) in events
    failure = "operation.failed", {"status": "interrupted", "code": "timeout", "message": run.timeout_message}
    assert (events[-1] == failure) is (late and ending is not PAID)


async def test_what_a_tool_noted_before_a_cancel_is_kept(agents, approved, store):
    async def cut_off(invocation):
        invocation.audit("url", "admitted")
        run.cancel()
        await asyncio.Event().wait()

    run = await approved(agents(run=cut_off))
    with pytest.raises(CutShortError):
        await executed(run)
    assert await trail(store, await stored_call(run)) == [("start", None), ("url", "admitted")]


@pytest.mark.parametrize("breaks", [False, True])
async def test_a_call_that_its_arguments_make_a_read_is_not_fenced_and_never_uncertain(agents, approved, breaks):
    async def read(invocation):
        return 1 / 0 if breaks else PAID

    call = await executed(await approved(agents(run=read, reads_if=lambda arguments: arguments == ARGUMENTS)))
    assert (call.fenced, call.status) == (False, "failed" if breaks else "completed")
