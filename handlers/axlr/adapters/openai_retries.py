"""Telling a retry of a conversation's first request from a new conversation that begins with the same words.

Neither SDK sends an idempotency key. OpenAI's number their attempts. The AI SDK sends the same bytes again, so there
only the time can tell.
"""

from datetime import UTC, datetime
from typing import NamedTuple

from axlr.adapters.conversation import Conversation
from axlr.adapters.inputs import digest
from axlr.adapters.relay import Writer
from axlr.core.errors import ApiError
from axlr.core.values import Json, new_id
from axlr.transports.exchange import HttpExchange
from axlr.verbs.types import DerivedKey

REQUEST_LABEL, RETRY_LABEL = "openai_request", "openai_retry"
RETRY_SECONDS = 660
"""OpenAI's SDKs give an attempt ten minutes."""
TWIN_SECONDS = 1
"""The AI SDK waits 2 s before a retry. Requests that come closer together were sent side by side."""
DOUBT_SECONDS = 15
"""The AI SDK's last retry comes after 6 s."""


class _Attempt(NamedTuple):
    number: str | None
    arrived: datetime

    @classmethod
    def of(cls, exchange: HttpExchange) -> "_Attempt | None":
        """None for a client that is not known to retry by itself."""
        number = exchange.header("x-stainless-retry-count")
        retries = number is not None or "ai-sdk/" in (exchange.header("user-agent") or "")
        return cls(number, datetime.now(UTC)) if retries else None

    @property
    def is_retry(self) -> bool:
        return self.number not in (None, "0")

    def belongs_to(self, session: Json) -> bool:
        """Of a session that an equal request began. In doubt it does only if an effect could otherwise be repeated."""
        age, idle = (self._seconds_since(session[name]) for name in ("created_at", "updated_at"))
        running, has_results = session["status"] == "streaming", session["message_count"] > 2
        if self.is_retry:
            return running or idle < RETRY_SECONDS
        # A first attempt may arrive after its own retry.
        in_doubt = abs(age) >= TWIN_SECONDS if self.number is None else RETRY_LABEL in session["metadata"]
        return in_doubt and (running or (has_results and idle < DOUBT_SECONDS))

    def _seconds_since(self, time: str) -> float:
        return (self.arrived - datetime.fromisoformat(time)).total_seconds()


async def start_once(conversation: Conversation, writer: Writer, key: str, arguments: Json) -> None:
    """Starts a session with these arguments of Prompt, unless another attempt of the request has."""
    if conversation.exchange.header("idempotency-key"):
        earlier = await conversation.earlier(key)
        if not (earlier and await _replay(conversation, writer, earlier.session_id)):
            await conversation.prompt(writer, key, arguments)
        return
    if not (attempt := _Attempt.of(conversation.exchange)):
        await conversation.prompt(writer, new_id(), arguments)
        return
    labels = {REQUEST_LABEL: key} | ({RETRY_LABEL: "true"} if attempt.is_retry else {})
    arguments = arguments | {"metadata": arguments["metadata"] | labels}
    # Attempts that race see the same last session, and so take the same key. The loser then sees the winner's.
    for has_lost in False, True:
        last = await _last_begun_by(conversation, key)
        if last and attempt.belongs_to(last) and await _replay(conversation, writer, last["id"]):
            return
        shared = DerivedKey.of(digest(key, last and last["id"]), digest(new_id()))
        try:
            await conversation.prompt(writer, new_id() if has_lost else shared, arguments)
            return
        except ApiError as error:
            if has_lost or conversation.accepted or error.code not in ("idempotency_conflict", "not_found"):
                raise


async def _last_begun_by(conversation: Conversation, key: str) -> Json | None:
    owner = conversation.caller.principal_id
    equal = await conversation.call("ListSessions", owner=owner, metadata=f"{REQUEST_LABEL}:{key}", limit=10)
    sessions = [session for session in equal["sessions"] if not session.get("forked_from")]
    return max(sessions, key=lambda session: session["created_at"], default=None)


async def _replay(conversation: Conversation, writer: Writer, session_id: str) -> bool:
    """False if the session has been deleted."""
    if found := await conversation.open(session_id):
        await conversation.follow(writer, 0, lambda _: True)
    return found
