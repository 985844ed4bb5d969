"""OpenAI's Responses API: a model is an agent, and a response is a turn up to its end or its next pause."""

from datetime import datetime
from itertools import takewhile

from msgspec import json

from axlr.adapters.bookmarks import Bookmark
from axlr.adapters.conversation import Conversation
from axlr.adapters.inputs import digest, message_of
from axlr.adapters.openai_reply import SERVER_LABEL, ResponseWriter
from axlr.adapters.openai_request import InputItem, ResponseRequest, invalid, read
from axlr.adapters.openai_retries import start_once
from axlr.core.caller import Caller
from axlr.core.errors import ApiError
from axlr.core.values import Json
from axlr.transports.exchange import HttpExchange
from axlr.transports.invoker import Invoker
from axlr.transports.refusals import AdapterError
from axlr.transports.schema_errors import quoted
from axlr.transports.validation import parse


async def list_models(invoker: Invoker, exchange: HttpExchange, caller: Caller) -> None:
    agents = (await Conversation(invoker, exchange, caller).call("ListAgents"))["agents"]
    models = [{"id": agent["id"], "object": "model", "created": 0, "owned_by": SERVER_LABEL} for agent in agents]
    await exchange.reply(200, json.encode({"object": "list", "data": models}))


async def create_response(invoker: Invoker, exchange: HttpExchange, caller: Caller) -> None:
    conversation = Conversation(invoker, exchange, caller)
    body = parse(await exchange.read())
    request = read(body)
    key = digest("openai", body | {"stream": None}, exchange.header("idempotency-key"))
    predecessor = await _predecessor(conversation, request)
    relabels = predecessor and not request.metadata.items() <= conversation.session["metadata"].items()
    conversation.ignore(request.ignored + ["metadata"] * bool(relabels))
    writer = ResponseWriter(conversation, request, body)
    async with conversation.replying(writer):
        if predecessor:
            await _continue(conversation, request, writer, key, predecessor)
        elif message := _message(request.items):
            terms = request.terms | {"agent": request.agent, "metadata": request.metadata}
            await start_once(conversation, writer, key, message | terms)
        else:
            raise invalid("input", "there is no message")


async def _predecessor(conversation: Conversation, request: ResponseRequest) -> Bookmark | None:
    """Opens its session. The AI SDK names no previous response, but its history has the ids of that one's items."""
    if (given := request.previous_response_id) is None:
        last = next((place for item in reversed(request.items) if (place := Bookmark.of(item.source_id))), None)
        if last and await _open(conversation, last) and conversation.session["agent"] == request.agent:
            own = (place for item in request.items if (place := Bookmark.within(last.session_id, item.source_id)))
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


async def _continue(
    conversation: Conversation, request: ResponseRequest, writer: ResponseWriter, key: str, predecessor: Bookmark
) -> None:
    session = conversation.session
    places = [Bookmark.within(session["id"], item.source_id) for item in request.items]
    message = _message(await _new_items(conversation, request.items, places))
    own = [(item, place) for item, place in zip(request.items, places, strict=True) if place]
    answers = [(item.answer(place), place) for item, place in own if item.answers]
    writer.approval_ids = {place.call_id: item.approval_request_id for item, place in own if item.answers}

    # An answer that is not due is an old one of a resent history, unless nothing newer follows it.
    newest = max((place.sequence for _, place in own), default=0)
    latest = [answer for answer, place in answers if place.sequence == newest]
    due = conversation.due([answer for answer, _ in answers])
    await conversation.require_given([answer for answer in latest if answer not in due])
    if not (message or due or latest):
        raise invalid("input", "there is no new message, output or approval")

    after = newest if latest and not message else session["last_sequence"]
    if message:
        could_repeat = session["queued"] or not predecessor.is_latest(session)
        if could_repeat and (sent := await conversation.earlier(key)):
            after = sent.after
            await conversation.open(sent.session_id)
        elif due or (session["pending"] and session["status"] == "interrupted"):  # No response has listed these.
            await conversation.queue(key, message)
        else:
            await _prompt(conversation, writer, key, predecessor, message | request.terms)
            return
    await conversation.answer(due)
    given = (*due, *latest)
    await conversation.follow(writer, after, lambda end: not any(a.fits(call) for call in end.waiting for a in given))


async def _new_items(
    conversation: Conversation, items: list[InputItem], places: list[Bookmark | None]
) -> list[InputItem]:
    """Those after the last one that the session wrote, other than answers to its calls."""
    own = [index for index, place in enumerate(places) if place]
    start = max((index + 1 for index in own if not items[index].answers), default=0)
    # The AI SDK may leave an approval's request out. Then only its text tells that the prompt before it is not new.
    if unsure := [index for index in range(start, max(own, default=0)) if items[index].role == "user"]:
        prompts = {prompt["content"] for prompt in await conversation.prompts()}
        if (_message(items[start : unsure[-1] + 1]) or {}).get("prompt") in prompts:
            start = unsure[-1] + 1
    # Without stored items it also sends no ids, and what the model said to the last answer is the session's own.
    if own and items[own[-1]].answers:
        ours = takewhile(lambda item: item.role == "assistant", items[own[-1] + 1 :])
        if count := len(list(ours)):
            start = own[-1] + 1 + count
    new = [item for item, place in zip(items[start:], places[start:], strict=True) if not place]
    if any(item.answers for item in new):
        raise invalid("input", "an output or an approval is for no call of the previous response")
    return new


async def _prompt(
    conversation: Conversation, writer: ResponseWriter, key: str, after: Bookmark, arguments: Json
) -> None:
    """If other turns have followed the predecessor's, the conversation branches, as a fork that lacks them."""
    if (through := await _branch_point(conversation, after)) is None:
        await conversation.let_finish()
        try:
            await conversation.prompt(writer, key, arguments | {"session_id": after.session_id})
            return
        except ApiError as error:
            # Another request with the same predecessor may have begun its turn meanwhile.
            if conversation.accepted or error.status != 409 or not await conversation.open(after.session_id):
                raise
            if (through := await _branch_point(conversation, after)) is None:
                raise
    fork = await conversation.call("ForkSession", digest(key), session_id=after.session_id, through_message=through)
    await conversation.prompt(writer, key, arguments | {"session_id": fork["id"]})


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
    started, prompts = datetime.fromisoformat(event.time), await conversation.prompts()
    return int(min(prompts, key=lambda prompt: abs(datetime.fromisoformat(prompt["time"]) - started))["seq"]) - 1


def _message(items: list[InputItem]) -> Json | None:
    said = [each for item in items if (each := item.said())]
    return message_of(said) if said else None
