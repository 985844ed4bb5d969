"""What passes between a transport and the verbs."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from axlr.core.events import Event


class DerivedKey(str):
    """An idempotency key that an adapter has made from its client's request.

    The adapter's `fingerprint` stands for that request, so a repeat gets the first reply even if the verb's arguments
    now differ.
    """

    fingerprint: bytes

    @classmethod
    def of(cls, key: str, digest: str | None = None) -> "DerivedKey":
        """From SHA-256 digests in hex. With no second one, the key says all."""
        made = cls(key)
        made.fingerprint = bytes.fromhex(digest or key)
        return made


class VerbReply(NamedTuple):
    status: int
    body: bytes | None
    """JSON, or None with 204."""


@dataclass(frozen=True, slots=True)
class Listener:
    """Takes a streaming verb's events as they become durable.

    `send` is first called, perhaps with no events, once the request can no longer be refused, and with no events
    after every 15 s of silence. While it waits nothing is buffered for it. To hang up, cancel the verb's task.
    """

    send: Callable[[Sequence[Event]], Awaitable[None]]
    until: Literal["reply", "settled", "closed"] = "reply"
    """When StreamEvents ends: as its arguments say; once no operation is open (`follow=false`); or never."""
    takes_reply: bool = True
    """False if the events are all that the client gets."""
