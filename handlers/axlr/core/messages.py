"""Messages that arrive while a session is not at rest.

A queued message is an entry at a negative position, outside the log, and the record holds only its place. It leaves
the queue in the same change that appends it to the log, so it is delivered once.
"""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from axlr.core.caller import Caller
from axlr.core.content import NO_ATTACHMENTS, Attached, Part, text_of
from axlr.core.delegation import refuse_input
from axlr.core.errors import ApiError
from axlr.core.record import Queued, SessionRecord, TurnState, When
from axlr.core.session_log import SessionLog
from axlr.core.transcript import Entry
from axlr.core.values import new_id, timestamp

MAX_MESSAGES = 32
MAX_BYTES = 2**20


def enqueue(
    session: SessionLog, caller: Caller, content: Sequence[Part], when: When, attached: Attached = NO_ATTACHMENTS
) -> str:
    """Returns the message's id. The revision does not move, so no cancel or decision goes stale."""
    record, size = session.record, len(text_of(content).encode())
    refuse_input(record)
    if size > MAX_BYTES:
        raise ApiError("invalid_prompt", f"prompt: a message that has to wait holds at most {MAX_BYTES} bytes of text")
    if len(record.queued) >= MAX_MESSAGES or size + sum(each.size for each in record.queued) > MAX_BYTES:
        limits = f"{MAX_MESSAGES} messages or {MAX_BYTES} bytes"
        raise ApiError("too_many_requests", f"a session's queue holds at most {limits}; wait, or withdraw one")
    record.queued_count += 1
    message = Queued(
        new_id(), -record.queued_count, when, size, caller.principal_id, caller.request_id, caller.is_token_admin
    )
    record.queued.append(message)
    record.turn.followed |= session.cancelling or session.packing
    session.change.enqueued.append(Entry("user", [*attached.media, *content], timestamp(), message.position))
    session.change.blobs |= attached.blobs
    session.report("input.queued", {"message_id": message.message_id, "when": when})
    return message.message_id


def withdraw(session: SessionLog, message_id: str) -> None:
    record = session.record
    message = next((each for each in record.queued if each.message_id == message_id), None)
    if message is None:
        raise ApiError("not_found", f"message_id: {message_id} is not queued; it may be delivered or withdrawn")
    if record.activity == "running" and message_id in record.turn.awaited:
        raise ApiError("invalid_state", f"message {message_id} is being delivered; cancel the turn instead")
    _dequeue(session, message)
    session.report("input.withdrawn", {"message_id": message_id})


def next_turn(record: SessionRecord, ending: str) -> TurnState | None:
    """The turn that begins as an operation ends so. After a cancel or a failure, only a newer message begins one."""
    awaited = record.queued[:1] if ending == "turn.completed" else record.queued if record.turn.followed else []
    if not awaited:
        return None
    last, ids = awaited[-1], tuple(each.message_id for each in awaited)
    return TurnState(last.sender, last.request_id, last.by_token_admin, awaited=ids)


def deliver(session: SessionLog, entries: Mapping[int, Entry]) -> None:
    """Append, in the order that they were sent, those of these messages that are still queued."""
    turn = session.record.turn
    for message in [each for each in session.record.queued if each.position in entries]:
        _dequeue(session, message)
        if message.sender not in (session.owner, turn.prompted_by, *turn.steered_by):
            turn.steered_by += (message.sender,)
        session.hear(replace(entries[message.position], time=""))
        report_delivery(session, message.message_id)


def report_delivery(session: SessionLog, message_id: str) -> None:
    """Of the message that was appended last."""
    session.report("input.delivered", {"message_id": message_id, "seq": session.record.message_count})


def _dequeue(session: SessionLog, message: Queued) -> None:
    session.record.queued.remove(message)
    session.change.dequeued.append(message.position)
