"""OpenAI's Responses API: a model is an agent, and a response is a turn up to its end or its next pause."""

from datetime import UTC, datetime

from msgspec import json

from axlr.adapters.bookmarks import Bookmark
from axlr.adapters.conversation import Conversation
from axlr.adapters.inputs import digest, message_of
from axlr.adapters.openai_reply import SERVER_LABEL, ResponseWriter
from axlr.adapters.openai_request import InputItem, ResponseRequest, invalid, read
from axlr.adapters.relay import TurnEvent
from axlr.core.caller import Caller
from axlr.core.values import Json, new_id
from axlr.transports.exchange import HttpExchange
from axlr.transports.invoker import Invoker
from axlr.transports.refusals import AdapterError
from axlr.transports.schema_errors import quoted
from axlr.transports.validation import parse

REQUEST_LABEL = "openai_request"
RETRY_SECONDS = 660
"""OpenAI's SDKs give an attempt ten minutes."""
AI_SDK_RETRY_SECONDS = (2, 15)
"""It waits 2 s before its first retry, and 4 s before its second and last."""


async def list_models(invoker: Invoker, exchange: HttpExchange, caller: Caller) -> None:
    agents = (await Conversation(invoker, exchange, caller).call("ListAgents"))["agents"]
    models = [{"id": agent["id"], "object": "model", "created": 0, "owned_by": SERVER_LABEL} for agent in agents]
    await exchange.reply(200, json.encode({"object": "list", "data": models}))


async def create_response(invoker: Invoker, exchange: HttpExchange, caller: Caller) -> None:
    conversation = Conversation(invoker, exchange, caller)
    body = parse(await exchange.read())
    request = read(body)
    conversation.ignore(request.ignored)
    writer = ResponseWriter(conversation, request, body)
    key = digest("openai", body | {"stream": None}, exchange.header("idempotency-key"))
    async with conversation.replying(writer):
        if predecessor := await _predecessor(conversation, request):
            await _continue(conversation, request, writer, key, predecessor)
        else:
            await _start(conversation, request, writer, key)


async def _predecessor(conversation: Conversation, request: ResponseRequest) -> Bookmark | None:
    """Opens its session. The AI SDK names no previous response, but its history has the ids of that one's items."""
    if (given := request.previous_response_id) is None:
        last = next((place for item in reversed(request.items) if (place := item.place)), None)
        if last and await _open(conversation, last) and conversation.session["agent"] == request.agent:
            own = (place for item in request.items if (place := item.place) and place.session_id == last.session_id)
            return max(own, key=lambda place: place.sequence)
        conversation.session = {}
        return None
    place = Bookmark.of(given)
    if not (place and await _open(conversation, place)):
        message = f"there is no previous response {quoted(given)}"
        raise AdapterError(404, "previous_response_not_found", message, "previous_response_id")
    if (agent := conversation.session["agent"]) != request.agent:
        raise invalid("model", f"the previous response is of the agent {agent}, and a conversation keeps its agent")
    return place


async def _open(conversation: Conversation, place: Bookmark) -> bool:
    return await conversation.open(place.session_id) and 0 < place.sequence <= conversation.session["last_sequence"]


async def _start(conversation: Conversation, request: ResponseRequest, writer: ResponseWriter, key: str) -> None:
    """Two equal requests with no predecessor are two conversations, unless the second is a retry."""
    if not (message := _message(request.items)):
        raise invalid("input", "there is no message")
    if conversation.exchange.header("idempotency-key"):
        earlier = await conversation.earlier(attempt := key)
        session_id = earlier and earlier[0]
    else:
        attempt, session_id = new_id(), await _retried_session(conversation, key)
    if session_id and await conversation.open(session_id):
        await conversation.follow(writer, 0, lambda _: True)
        return
    terms = request.terms | {"agent": request.agent, "metadata": request.metadata | {REQUEST_LABEL: key}}
    await conversation.prompt(writer, attempt, message | terms)


async def _retried_session(conversation: Conversation, key: str) -> str | None:
    """OpenAI's SDKs number their attempts. The AI SDK does not, so there its timing has to tell."""
    header = conversation.exchange.header
    numbered = header("x-stainless-retry-count") not in (None, "0")
    if not (numbered or "ai-sdk/" in (header("user-agent") or "")):
        return None
    owner = conversation.caller.principal_id
    equal = await conversation.call("ListSessions", owner=owner, metadata=f"{REQUEST_LABEL}:{key}", limit=10)
    sessions = [session for session in equal["sessions"] if not session.get("forked_from")]
    if not (first := max(sessions, key=lambda session: session["created_at"], default=None)):
        return None
    running, idle = first["status"] == "streaming", _seconds_since(first["updated_at"])
    if numbered:
        retried = running or idle < RETRY_SECONDS
    else:
        soonest, latest = AI_SDK_RETRY_SECONDS
        has_results = first["message_count"] > 2
        retried = _seconds_since(first["created_at"]) >= soonest and (running or (has_results and idle < latest))
    return first["id"] if retried else None


async def _continue(
    conversation: Conversation, request: ResponseRequest, writer: ResponseWriter, key: str, predecessor: Bookmark
) -> None:
    session_id, items = predecessor.session_id, request.items
    places = [place if (place := item.place) and place.session_id == session_id else None for item in items]
    answered = [(item, place) for item, place in zip(items, places, strict=True) if place and item.answers]
    known = max((at + 1 for at, place in enumerate(places) if place and not items[at].answers), default=0)
    new = [item for item, place in zip(items[known:], places[known:], strict=True) if not place]
    if any(item.answers for item in new):
        raise invalid("input", "an output or an approval is for no call of the previous response")
    message = _message(new)

    answers = [item.answer(place) for item, place in answered]
    due = conversation.due(answers)
    pause = max((place.sequence for _, place in answered), default=0)
    if any(place and not item.answers and place.sequence > pause for item, place in zip(items, places, strict=True)):
        pause = 0  # The history goes on after its last answer.
    latest = [each for each, (_, place) in zip(answers, answered, strict=True) if place.sequence == pause]
    await conversation.require_given([each for each in latest if each not in due])
    writer.approval_ids = {place.call_id: item.approval_request_id for item, place in answered}

    def ends_reply(ending: TurnEvent) -> bool:
        return not any(each.fits(call) for call in ending.waiting for each in (*due, *latest))

    session = conversation.session
    moved_on = not predecessor.is_latest(session)
    earlier = await conversation.earlier(key) if message and (moved_on or session["queued"]) else None
    if message and not earlier and not due:
        await _prompt(conversation, writer, key, predecessor, message | request.terms)
        return
    if not (message or due or latest):
        raise invalid("input", "there is no new message, output or approval")
    if message and not earlier:
        await conversation.queue(key, message)
    await conversation.answer(due)
    if earlier and earlier[0] != session_id:
        await conversation.open(earlier[0])
    after = earlier[1] if earlier else session["last_sequence"] if message or not pause else pause
    await conversation.follow(writer, after, ends_reply)


async def _prompt(
    conversation: Conversation, writer: ResponseWriter, key: str, after: Bookmark, arguments: Json
) -> None:
    """If other turns have followed the predecessor's, the conversation branches, as a fork that lacks them."""
    session_id = after.session_id
    if (through := await _branch_point(conversation, after)) is not None:
        fork = await conversation.call("ForkSession", digest(key), session_id=session_id, through_message=through)
        session_id = fork["id"]
    else:
        await conversation.let_finish()
    await conversation.prompt(writer, key, arguments | {"session_id": session_id})


async def _branch_point(conversation: Conversation, place: Bookmark) -> int | None:
    """How many messages came before the next turn after this place. None if there is no such turn."""
    if place.is_latest(conversation.session):
        return None
    async for event in conversation.events(place.sequence):
        if event.type == "turn.started":
            break
    else:
        return None
    # The event does not name its prompt, but one commit has stamped both.
    started, prompts = datetime.fromisoformat(event.time), []
    after: int | None = 0
    while after is not None:
        page = await conversation.call("GetSession", session_id=place.session_id, after_message=after)
        prompts += [(each["seq"], each["time"]) for each in page["messages"] if each["role"] == "user"]
        after = page.get("next_after_message")
    seq, _ = min(prompts, key=lambda prompt: abs(datetime.fromisoformat(prompt[1]) - started))
    return int(seq) - 1


def _message(items: list[InputItem]) -> Json | None:
    said = [each for item in items if (each := item.said())]
    return message_of(said) if said else None


def _seconds_since(time: str) -> float:
    return (datetime.now(UTC) - datetime.fromisoformat(time)).total_seconds()
