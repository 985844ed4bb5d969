"""A session's lifecycle: the commands of its clients, and the progress that its runner reports."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import takewhile

from axlr.core import delegation, grants, messages, outcome, overlap
from axlr.core.call import Basis, Call, Decision, Intent
from axlr.core.caller import Caller
from axlr.core.content import NO_ATTACHMENTS, Attached, Text, split_result
from axlr.core.errors import ApiError
from axlr.core.lifecycle import WAITS, CallStatus
from axlr.core.outcome import COMMAND, Outcome
from axlr.core.record import SessionRecord, TurnState
from axlr.core.repeats import ASK_AT
from axlr.core.session_log import SessionLog
from axlr.core.transcript import Entry, ToolUse
from axlr.core.usage import UNMETERED, Usage
from axlr.core.values import new_id, timestamp
from axlr.core.work import LOST
from axlr_contract import models as api

MAX_RESTARTS = 3
MAX_REPAIRS = 2

_REPEATED = f"The model has made this same call {ASK_AT - 1} times in this turn, with the same result each time."
_NOT_AT_REST = {
    "running": ("invalid_state", "a turn is running in the session; wait for it or cancel it"),
    "waiting": ("invalid_state", "the session has calls that wait for a decision or a result; settle or cancel them"),
    "packing": ("operation_in_progress", "the session's context is being packed"),
}
_NOT_AT_REST |= dict.fromkeys(("halting", "delegating", "cancelling"), _NOT_AT_REST["running"])
_NOT_AT_REST["cancelling_pack"] = _NOT_AT_REST["packing"]


class Session(SessionLog):
    @classmethod
    def create(cls, owner: str, model: str, provider: str = "") -> "Session":
        now = timestamp()
        session = cls(SessionRecord(new_id(), owner, model, created_at=now, updated_at=now, provider=provider), [])
        session.change.created = session.change.revised = True
        return session

    @property
    def pending(self) -> list[Call]:
        return [call for call in self.calls if call.pending]

    @property
    def asking(self) -> list[Call]:
        """The calls whose decisions the turn needs: those that its children wait for, and then its own."""
        return [*delegation.relayed(self.calls), *self.pending]

    # Commands

    def expect(self, revision: int) -> None:
        if revision != (actual := self.record.revision):
            raise ApiError("stale_revision", f"expected_revision is {revision}, but the session is at {actual}")

    def require_rest(self) -> None:
        if self.record.activity != "resting":
            raise ApiError(*_NOT_AT_REST[self.record.activity])

    def prompt(
        self, caller: Caller, text: str, left: Mapping[int, Entry] | None = None, attached: Attached = NO_ATTACHMENTS
    ) -> None:
        """`left` are the messages that an earlier turn left in the queue. They go first."""
        delegation.refuse_input(self.record)
        self.require_rest()
        self._begin_turn(TurnState(caller.principal_id, caller.request_id, caller.is_token_admin))
        messages.deliver(self, left or {})
        self.change.blobs |= attached.blobs
        self.hear(Entry("user", [*attached.media, Text(text)]))

    def decide(self, call: Call, caller: Caller, decision: Decision, reason: str | None) -> None:
        call.require_pending()
        if self.cancelling:
            raise ApiError("invalid_state", "the turn is being cancelled, and its pending calls with it")
        decided = {"call_id": call.call_id, "decision": decision, "approver": caller.principal_id}
        with self.moving_on():
            self._emit("approval.decision", decided | ({"arguments": call.arguments} if call.edited_by else {}))
            self._decide(call, caller, decision, reason)

    def expire(self, calls: list[Call]) -> None:
        with self.moving_on():
            self._expire(calls)

    @contextmanager
    def moving_on(self, *, revising: bool = True) -> Iterator[None]:
        """Around a change to calls that wait. To a paused turn it is an operation; a running one just carries on."""
        if self.record.activity == "waiting":
            self._open_operation()
        if revising:
            self.revise()
        yield
        if not self.busy:
            self._advance()
        elif self.record.activity == "running" and self.running:
            self.change.begun = self._begin_calls()

    def lose(self, claimed: Iterable[Call], ending: Outcome) -> None:
        """Nobody will see these calls of the caller's end."""
        self._open_operation()
        for call in claimed:
            self.settle(call, ending)
        self._await_fresh_decisions()

    def cancel(self) -> None:
        if self.record.activity == "resting":
            raise ApiError("invalid_state", f"the session is {self.record.status}, with nothing to cancel")
        self.record.turn.followed = False
        self.revise()
        if self.claim.state == "held":  # its worker has something to stop first
            self._turn_to("cancel")
            self.change.cancelled = True
            return
        if self.record.activity == "waiting":
            self._open_operation()
        self.interrupt("cancelled")

    def clear(self, message: str) -> None:
        self.rebase(Entry("rail", [], producer="clear", keeps_from=self.record.entry_count))
        self.conclude("context.cleared", message)

    def pack(self) -> None:
        self.require_rest()
        self.record.turn = TurnState()
        self._open_operation()
        self._turn_to("pack")
        self.queue()

    def conclude(self, kind: str, message: str) -> None:
        """An operation on the context that is over as soon as it is accepted."""
        self.require_rest()
        self._open_operation()
        self._end(kind, message=message)

    def delete(self) -> None:
        self.require_rest()
        self.change.deleted = True

    # Progress

    def step(self, message: Entry, intents: Sequence[Intent], usage: Usage, output: object = None) -> None:
        """A whole model step has arrived: calls, or an answer, with its `output` if the turn has a schema."""
        record, turn = self.record, self.record.turn
        self._close_step(usage)
        turn.unusable_steps = 0
        uses = []
        for intent in intents:
            call = Call.of(intent, self.owner, turn.prompted_by, turn.request_id, self.id)
            call.steered_by = turn.steered_by
            call.agent = record.agent
            self.calls.append(call)
            uses.append(ToolUse(call.call_id, call.tool, call.arguments, intent.provider_id))
            self._emit("tool.requested", {"call_id": call.call_id, "tool": call.tool, "arguments": call.arguments})
            self._admit(call, intent, rules_apply=call.tool not in record.allow_rules_suspended)
            self.apply_grant(call)
            if call.pending:
                self.revise()
        message.tool_calls = uses or None
        self.append(message)
        if uses:
            self._advance()
        elif record.queued and (due := record.due_messages):
            turn.awaited = tuple(message.message_id for message in due)
        else:
            self._go("answer")
            typed = {} if output is None else {"output": output}
            self._end("turn.completed", answer=message.text, **typed, usage=api.Usage.model_validate(turn.usage))

    def apply_grant(self, call: Call) -> None:
        record = self.record
        if call.tool not in record.allow_rules_suspended and (grant := grants.covering(record.grants, call)):
            call.grant_id = grant.grant_id
            self.note(call, "remembered", grant.grant_id, grant.approver)
            self._record_decision(call, grant.approver, "approve")
            self._move(call, "approve")

    def reopen_if_repeated(self, call: Call) -> bool:
        if repeated := self._goes_in_circles(call):
            self.reopen(call, _REPEATED)
        return repeated

    def delegate(self, call: Call, child: "Session") -> None:
        """The child's record is the call's fence."""
        self._move(call, "delegate")
        call.fenced = True
        self.note(call, "start", child.id)
        self.change.children.append(child)

    def carry_on(self) -> None:
        """The worker has seen to the calls of `delegate` that were ready."""
        self._advance()

    def ask_again(self, message: Entry, reminder: Entry, usage: Usage, failure: str) -> None:
        """A step has brought neither an answer nor whole calls. The model is told, and has one more try."""
        self._close_step(usage)
        self.record.turn.unusable_steps += 1
        if message.content or message.reasoning:
            self.append(message)
        self.append(reminder)
        if self.record.turn.unusable_steps > 1:
            self.fail("provider_error", failure)

    def repair(self, message: Entry, reminder: Entry, usage: Usage, faults: str) -> None:
        """An answer does not fit the output schema. The model is told why, while it has a repair left."""
        self._close_step(usage)
        self.record.turn.unusable_steps = 0
        self.record.turn.repairs += 1
        self.append(message)
        if self.record.turn.repairs > MAX_REPAIRS:
            self.fail("invalid_output", f"After {MAX_REPAIRS} repairs, the answer does not fit the schema: {faults}")
        else:
            self.append(reminder)

    def finish(self, call: Call, ending: Outcome) -> None:
        self.settle(call, ending)
        if self.cancelling:
            if not self.running:  # otherwise its worker has more to stop
                self.interrupt("cancelled")
        elif ending.status == "uncertain" or self.record.activity == "halting":
            self._await_fresh_decisions()
        else:
            self._advance()

    def show_again(self, call: Call, warning: str, basis: Basis | None, diff: str | None) -> None:
        super().show_again(call, warning, basis, diff)
        self._advance()

    def packed(self, message: str) -> None:
        if self.packing:
            self._end("context.packed", message=message)
        else:
            self._emit("context.compacted", {"status": self.record.status, "message": message})

    def interrupt(self, reason: str, usage: Usage | None = None) -> None:
        if self.packing:
            self.fail(reason, "Packing was stopped, and the context is unchanged.", usage)
        else:
            self._abandon_step(usage)
            self._go("interrupt")
            self._end("turn.interrupted", reason=reason)

    def fail(self, code: str, message: str, usage: Usage | None = None) -> None:
        if not self.packing:
            self._abandon_step(usage)
            self._go("interrupt")
        elif usage:
            self.spend(usage)
        self._end("operation.failed", code=code, message=message)

    def abort(self, code: str, message: str, usage: Usage | None = None) -> None:
        if self.cancelling:
            self.interrupt("cancelled", usage)
        else:
            self.fail(code, message, usage)

    def recover(self) -> None:
        turn = self.record.turn
        lost = [call for call in self.running if call.fenced]
        for call in lost:
            self.settle(call, outcome.uncertain(LOST))
        if self.cancelling:
            self.interrupt("cancelled")
        elif lost:
            self._await_fresh_decisions()
        elif turn.restarts >= MAX_RESTARTS:
            self.fail("too_many_restarts", f"The operation was restarted {MAX_RESTARTS} times without ending.")
        else:
            turn.restarts += 1
            if not self.packing:
                kept = self._last_sequence if turn.streaming_after is None else turn.streaming_after
                self._close_stream()
                self._emit("turn.restarted", {"discard_after": kept})

    def reopen_after_restore(self, warning: str, revision: int) -> None:
        self.record.revision = max(self.record.revision, revision)
        self.record.turn.waiting_since, self.record.turn.followed = None, False
        for call in self.calls:
            if call.result is None and not call.fenced and not self.cancelling:
                self._reopen_restored(call, warning, revision)
                self.suspend_allow_rules(call.tool)
            elif call.status == "awaiting_child":
                self.suspend_allow_rules(call.tool)
        if self.running or self.cancelling:
            self.recover()
        elif claimed := [call for call in self.calls if call.claim_expires_at]:
            self.lose(claimed, outcome.uncertain("The store was restored or copied while the caller ran this call."))
        elif self.calls and (self.asking or not self.calls[0].delegates):
            if self.record.activity == "waiting":
                self._open_operation()
            self._advance()
        else:  # the model would ask again for calls that a rule lets run unseen
            self.fail("restored", "The store was restored or copied during this operation, and has none of the rest.")

    def suspend_allow_rules(self, tool: str) -> None:
        if tool not in self.record.allow_rules_suspended:
            self.record.allow_rules_suspended.append(tool)
            self.change.suspended.append(tool)

    # The steps that those share

    def _begin_turn(self, turn: TurnState) -> None:
        self.record.turn, turn.unprompted = turn, True
        self._open_operation()
        self._go("prompt")
        self._turn_to("prompt")
        self._emit("turn.started", {"status": self.record.status})
        self.queue()

    def _close_step(self, usage: Usage) -> None:
        self.record.turn.steps += 1
        self._close_stream()
        self.spend(usage)

    def _end(self, kind: str, **payload: object) -> None:
        """End the operation and let its worker go. With calls still in line, the turn waits."""
        self.claim.release()
        self._turn_to("wait" if self.calls else "end")
        if (lineage := self.record.lineage) and not self.calls and not lineage.failure and kind != "turn.completed":
            lineage.failure = str(payload.get("reason") or payload.get("message"))
        self._emit(kind, {"status": self.record.status, **payload})
        if self.record.queued and not self.calls and (turn := messages.next_turn(self.record, kind)):
            self._begin_turn(turn)

    def _advance(self) -> None:
        """Go on to the first call without a result, or with none left, to the model."""
        self._file_results()
        first = self.calls[0] if self.calls else None
        for call in (call for call in self.calls if call.result is None and call.status != "awaiting_result"):
            if (call is first or call.for_caller) and call.status == "approved":
                self.reopen_if_repeated(call)
            if not (call.for_caller and call.status == "approved"):
                break
            self._move(call, "hand_over")
        status = first and (delegation.held_up_by(self.calls) if first.delegates else first.status)
        if status and status in WAITS and not self.running:
            self._wait(status)
            return
        self._begin_calls()
        if not self.busy:
            self._stream_again()
            self._turn_to("resume")
            self.queue()

    def _wait(self, status: CallStatus) -> None:
        wait = WAITS[status]
        if wait.event is None:
            self._stream_again()
            self._turn_to(wait.trigger)
            self.claim.release()
            return
        relayed = delegation.relayed(self.calls)
        self._go(wait.trigger)
        self._end(wait.event, **{wait.field: [call for call in (*relayed, *self.calls) if call.status == status]})
        self.record.turn.next_operation_id = new_id() if relayed else None

    def _stream_again(self) -> None:
        if self.record.activity == "waiting":
            self._go("resume")

    def _begin_calls(self) -> bool:
        """Whether any did begin. One that may be a repeat too many waits for the results of those ahead of it."""

        def may_begin(call: Call) -> bool:
            return not self._goes_in_circles(call, takewhile(lambda other: other is not call, self.calls))

        ready = list(takewhile(may_begin, overlap.ready(self.calls)))
        for call in ready:
            self._move(call, "begin")
        return bool(ready)

    def _goes_in_circles(self, call: Call, ahead: Iterable[Call] = ()) -> bool:
        return call.unasked and self.record.turn.repeats.need_an_approver(call, ahead)

    def _file_results(self) -> None:
        """Results enter the transcript in the model's order, whatever order they came in."""
        turn = self.record.turn
        while self.calls and (result := self.calls[0].result):
            call = self.calls.pop(0)
            turn.repeats = turn.repeats.after(call)
            parts, blobs = split_result(result)
            self.change.blobs |= blobs
            edited = call.arguments if call.edited_by else None
            self.append(Entry("tool", parts, call_id=call.call_id, is_error=result.is_error, edited=edited))

    def _await_fresh_decisions(self) -> None:
        for call in self.calls:
            if call.result is None and not call.fenced and not (call.pending and call.warning):
                self.reopen(call, call.warning or "An earlier call of this step has an uncertain result.")
        self._file_results()
        if self.running:
            self._turn_to("halt")
            return
        self._go("interrupt")
        self._end("turn.interrupted", reason="uncertain")

    def _abandon_step(self, usage: Usage | None) -> None:
        if usage or self.unfinished:
            self.spend(usage or UNMETERED)
        if self.unfinished:
            self.append(self.unfinished)
        self._close_stream()
        for call in self.calls:
            if call.claim_expires_at:  # the caller's function cannot be stopped from here
                self.settle(call, outcome.uncertain("The turn ended while the caller ran this call."))
            elif call.result is None:
                how = "was cut short, and may have had all or part of its effect" if call.fenced else "did not run"
                if call.child:  # it suspends the rules of its own calls
                    self.change.abandoned.append(call.child.id)
                elif call.fenced and call.identity != COMMAND:  # only a command is sure to have stopped
                    self.suspend_allow_rules(call.tool)
                self.settle(call, outcome.cancelled(f"The turn ended early: this call {how}.", started=call.fenced))
        self._file_results()

    def settle(self, call: Call, ending: Outcome) -> None:
        if call.pending and call.version:
            self.revise()
        super().settle(call, ending)
        if ending.status == "uncertain":
            self.suspend_allow_rules(call.tool)
        result = api.Result.model_validate(call.result)
        self._emit(
            "tool.completed", {"call_id": call.call_id, "tool": call.tool, "status": call.status, "result": result}
        )
