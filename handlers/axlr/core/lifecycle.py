"""The two lifecycles, as tables from a status and a trigger to the next status.

A session's turn alternates between model steps and the calls that a step asked for. Calls run in the model's order,
and the turn pauses at the first one that nobody has decided. A call is `running` from the moment that it is both
approved and first in line; it may touch the world only after its fence, a flag of its own, is durable.

A trigger that a table lacks is a bug in the caller: commands check the state first, and refuse with an API error.
"""

from collections.abc import Mapping
from typing import Literal, TypeVar

SessionStatus = Literal["idle", "streaming", "approval", "interrupted", "complete"]
CallStatus = Literal[
    "pending_approval", "approved", "running", "completed", "failed", "timed_out", "cancelled", "uncertain", "rejected"
]

SESSION: Mapping[SessionStatus, Mapping[str, SessionStatus]] = {
    "idle": {"prompt": "streaming"},
    "streaming": {"pause": "approval", "answer": "complete", "interrupt": "interrupted"},
    "approval": {"resume": "streaming", "pause": "approval", "interrupt": "interrupted"},
    "interrupted": {"prompt": "streaming", "resume": "streaming", "pause": "approval", "interrupt": "interrupted"},
    "complete": {"prompt": "streaming"},
}

CALL: Mapping[CallStatus, Mapping[str, CallStatus]] = {
    "pending_approval": {"approve": "approved", "rejected": "rejected", "failed": "failed", "cancelled": "cancelled"},
    "approved": {"begin": "running", "reopen": "pending_approval", "cancelled": "cancelled"},
    "running": {
        "completed": "completed",
        "failed": "failed",
        "timed_out": "timed_out",
        "cancelled": "cancelled",
        "uncertain": "uncertain",
        "reopen": "pending_approval",
    },
}

Status = TypeVar("Status", bound=str)


class IllegalTransitionError(Exception):
    pass


def after(table: Mapping[Status, Mapping[str, Status]], status: Status, trigger: str) -> Status:
    try:
        return table[status][trigger]
    except KeyError:
        raise IllegalTransitionError(f"{trigger} is not possible in {status}") from None
