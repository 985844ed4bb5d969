"""What a session and a direct call have in common: calls that are decided, fenced and ended, under a claim.

Methods change the object in memory and note what they did in `change`. The store then commits all of that at once,
if the record's version still holds, or throws the object away.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from axlr.core import outcome
from axlr.core.audit import AuditRecord
from axlr.core.call import POLICY, Basis, Call, Decision, Intent
from axlr.core.caller import Caller
from axlr.core.claim import Claim
from axlr.core.events import Event
from axlr.core.lifecycle import IllegalTransitionError
from axlr.core.outcome import Outcome
from axlr.core.record import SessionRecord
from axlr.core.transcript import Entry
from axlr.core.usage import Usage
from axlr.core.values import Json, timestamp

RECENT_ENTRIES = 8
LOST = "The server stopped while this call was running. It may or may not have taken effect, and it is not retried."


class Ref(NamedTuple):
    """Names a session, or with no `session_id`, a direct call."""

    id: str
    session_id: str | None


class Change(Struct):
    calls: dict[str, Call] = {}
    audit: list[AuditRecord] = []
    entries: list[Entry] = []
    blobs: dict[str, bytes] = {}
    enqueued: list[Entry] = []
    dequeued: list[int] = []
    """The positions of the messages that leave the queue."""
    payloads: list[tuple[str | None, str, Json]] = []
    """Each with its operation and its type."""
    events: list[Event] = []
    """The payloads as events, once the change is sealed."""
    streamed: range | None = None
    """The sequences that a model step's deltas lie within, once that step is over."""
    children: list["Work"] = []
    """New sessions, which are stored with this change."""
    abandoned: list[str] = []
    """The children that it waits for no longer."""
    suspended: list[str] = []
    """The tools whose allow rules it suspends."""
    used: bool = False
    """The session's usage has risen."""
    charges: list[tuple[str, Usage]] = []
    """The session's own model requests, each with its model, for the ledger."""
    created: bool = False
    revised: bool = False
    queued: bool = False
    cancelled: bool = False
    begun: bool = False
    """A command has begun calls beside those that its worker is running."""
    deleted: bool = False


class Work(ABC):
    record: SessionRecord | None = None
    """None for a direct call."""

    def __init__(self, work_id: str, owner: str, claim: Claim, calls: list[Call]) -> None:
        self.id = work_id
        self.ref = Ref(work_id, work_id if self.record else None)
        self.owner = owner
        self.claim = claim
        self.calls = calls
        """The calls that are still in line, in order."""
        self.change = Change()
        self.recent_entries: deque[Entry] = deque(maxlen=RECENT_ENTRIES)
        """The last that this object has stored, which a model's next request need not read back."""
        self.unfinished: Entry | None = None
        """The text of a model step that was cut short. It is kept if the turn now ends early."""

    @property
    def busy(self) -> bool:
        return self.claim.busy

    @property
    def running(self) -> list[Call]:
        return [call for call in self.calls if call.status == "running"]

    @property
    def executor(self) -> str | None:
        """Among several nodes, where its running calls must run. Those of one step that name a place name the same."""
        return next((call.executor for call in self.running if call.executor), None)

    @property
    def waiting_since(self) -> str | None:
        """Since when its pending calls have waited for an approver."""
        return next((call.waiting_since for call in self.calls if call.waiting_since), None)

    @property
    def cancelling(self) -> bool:
        return False

    def take(self, worker: str) -> None:
        self.claim.take(worker)

    def take_over(self, worker: str) -> None:
        """Take queued work, or recover work whose holder is gone."""
        orphaned = self.claim.state == "held"
        self.take(worker)
        if orphaned:
            self.recover()

    def clock(self, seconds: float) -> None:
        """How long the turn has run."""
        if self.record:
            self.record.turn.seconds = seconds

    def fence(self, call: Call) -> None:
        if call.status != "running" or call.fenced:
            raise IllegalTransitionError("only a running call is fenced, and only once")
        call.fenced = True
        self.change.calls[call.call_id] = call
        self.note(call, "start")

    def restore_fence(self, call: Call) -> None:
        """The audit log shows that this running call began, though its own row does not."""
        call.fenced = True

    def show_again(self, call: Call, warning: str, basis: Basis | None, diff: str | None) -> None:
        """A running call, which is not fenced yet, would do something other than was approved."""
        self.reopen(call, warning)
        call.basis, call.diff = basis, diff

    def note_all(self, call: Call, notes: Iterable[tuple[str, str]]) -> None:
        """What a running call's tool has said for the audit log."""
        for action, detail in notes:
            self.note(call, action, detail)

    def edit(self, call: Call, caller: Caller, intent: Intent) -> None:
        """Put an approver's version in place of a pending call. Its decision follows in the same change."""
        replaced = call.arguments_sha256
        call.rewrite(intent, caller.principal_id)
        self.note_by(caller, call, "edited", replaced)

    def note_by(self, caller: Caller, call: Call, action: str, detail: str | None = None) -> None:
        call.request_id = caller.request_id
        self.note(call, action, detail, caller.principal_id)

    def note(self, call: Call, action: str, detail: str | None = None, principal: str | None = None) -> None:
        self.change.audit.append(
            AuditRecord(
                time=timestamp(),
                principal=principal or call.requested_by,
                request_id=call.request_id,
                action=action,
                tool=call.tool,
                call_id=call.call_id,
                arguments_sha256=call.arguments_sha256,
                session_id=call.session_id,
                detail=detail,
            )
        )

    @abstractmethod
    def decide(self, call: Call, caller: Caller, decision: Decision, reason: str | None) -> None: ...

    @abstractmethod
    def expire(self, calls: list[Call]) -> None: ...

    @abstractmethod
    def finish(self, call: Call, ending: Outcome) -> None:
        """Record how a running call ended."""

    @abstractmethod
    def abort(self, code: str, message: str, usage: Usage | None = None) -> None:
        """The worker cannot go on."""

    @abstractmethod
    def recover(self) -> None:
        """Take up work whose holder is gone."""

    @abstractmethod
    def reopen_after_restore(self, warning: str, revision: int) -> None:
        """Forget every approval that has no result: the store was restored, and the calls may have run since.

        Nothing is left queued. `revision` is above any that a client can have seen of this work in another store, and
        revisions go on from there, so that no decision that was sent to that store fits this one.
        """

    def report(self, kind: str, payload: Json) -> None:  # noqa: B027 - only a session has events
        """An event that changes nothing."""

    def apply_grant(self, call: Call) -> None:  # noqa: B027 - only a session has grants
        """Approve a pending call that a grant covers."""

    def seal(self) -> None:  # noqa: B027 - only a session has events to seal
        """Finish `change` for the store."""

    def queue(self) -> None:
        self.claim.queue()
        self.change.queued = True

    def _move(self, call: Call, trigger: str) -> None:
        call.move(trigger)
        if call.version and call.call_id not in self.change.calls:
            call.revision += 1
        self.change.calls[call.call_id] = call

    def _admit(self, call: Call, intent: Intent, *, rules_apply: bool = True) -> None:
        self.change.calls[call.call_id] = call
        self.note(call, "intent")
        if isinstance(intent.verdict, Outcome):
            if intent.verdict.status == "rejected":
                self._record_decision(call, POLICY, "deny")
            self.settle(call, intent.verdict)
        elif intent.verdict == "allow" and rules_apply:
            call.by_policy = True
            self._record_decision(call, POLICY, "approve")
            self._move(call, "approve")

    def _decide(self, call: Call, caller: Caller, decision: Decision, reason: str | None) -> None:
        call.request_id, call.reason = caller.request_id, reason
        self._record_decision(call, caller.principal_id, decision)
        if decision == "approve":
            self._move(call, "approve")
        else:
            message = f"An approver denied this call: {reason}" if reason else "An approver denied this call."
            self.settle(call, outcome.rejected("denied", message))

    def _record_decision(self, call: Call, approver: str, decision: Decision) -> None:
        call.decision, call.approver = decision, approver
        self.note(call, "decision", decision, approver)

    def _expire(self, calls: list[Call]) -> None:
        for call in calls:
            self.settle(call, outcome.rejected("approval_expired", "Nobody decided this call in time."))

    def reopen(self, call: Call, warning: str | None = None) -> None:
        """Make a call without a result wait for a fresh decision."""
        if not call.pending:
            self._move(call, "reopen")
            self.note(call, "reopened")
        call.decision = call.approver = call.reason = call.grant_id = None
        call.by_policy, call.warning = False, warning
        self.change.calls[call.call_id] = call

    def _reopen_restored(self, call: Call, warning: str, revision: int) -> None:
        self.reopen(call, warning)
        call.revision = max(call.revision + 1, revision)
        call.waiting_since = timestamp()  # or it could expire before anyone has seen the warning

    def settle(self, call: Call, ending: Outcome) -> None:
        self._move(call, ending.status)
        call.result = ending.result
        if ending.status != "completed" or call.unasked or call.diff is None:
            call.diff = call.basis = None
        self.note(call, "result", ending.status)
