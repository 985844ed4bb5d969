"""AG-UI 1.0: a thread is a session, and a run is a turn up to its end or its next pause."""

from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote

import msgspec
from ag_ui import core as ui
from pydantic import ValidationError

from axlr.adapters.ag_ui_reply import RunWriter
from axlr.adapters.bookmarks import Bookmark
from axlr.adapters.conversation import Conversation
from axlr.adapters.inputs import CallAnswer, Said, attachment, client_tool, digest, joined, message_of
from axlr.core.caller import Caller
from axlr.core.errors import ApiError
from axlr.core.values import Json
from axlr.transports.exchange import HttpExchange
from axlr.transports.invoker import Invoker
from axlr.transports.schema_errors import quoted
from axlr.transports.validation import parse

THREAD_LABEL = "ag_ui_thread"
MAX_NEW_MESSAGES = 64
"""Of the user's, in a thread that has begun. Each is looked up, as is each answer that is not due."""


class _Decision(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    approved: bool
    reason: str | None = None
    edited_args: Json | None = None


class _News(NamedTuple):
    messages: Sequence[ui.Message]
    """Those that the session does not have."""
    after: int | None
    """Where its events stood when it got the user's last message, if that is not new."""


async def run_agent(invoker: Invoker, exchange: HttpExchange, caller: Caller) -> None:
    conversation = Conversation(invoker, exchange, caller)
    run = _read(await exchange.read())
    agent = unquote(exchange.scope["path_params"]["agent"])
    thread_key = digest("ag-ui", agent, run.thread_id)
    await _open_thread(conversation, thread_key, run.thread_id)
    session_id = conversation.session.get("id")
    resumed = [(entry, place) for entry in run.resume or () if (place := _own(entry.interrupt_id, session_id))]
    unused = {"state": run.state, "forwardedProps": run.forwarded_props, "resume": len(run.resume or ()) > len(resumed)}
    conversation.ignore([name for name, value in unused.items() if value] + ["unknown fields"] * bool(run.model_extra))

    news = await _news(conversation, run.messages, thread_key)
    decisions = [_decision(entry, place) for entry, place in resumed]
    awaited = {call["call_id"] for call in conversation.session.get("awaiting", ())}
    results = [each for each in run.messages if each.role == "tool" and each.tool_call_id in awaited]
    said = [words for each in news.messages if each not in results and (words := _said(each))]
    users = [each for each in news.messages if each.role == "user"]
    writer = RunWriter(conversation, run)
    async with conversation.replying(writer):
        if users:
            key, message = _key(thread_key, users[-1]), message_of(said)
            await conversation.let_finish()
            if not (results or conversation.session.get("pending")):
                session_id = session_id or await _create_thread(conversation, thread_key, agent, run.thread_id)
                await conversation.prompt(writer, key, message | _terms(run) | {"session_id": session_id})
                return
        elif not conversation.session.get("message_count"):
            raise ApiError("invalid_prompt", "messages: a thread begins with a message of the user's")
        abandons = bool(resumed) and all(entry.status == "cancelled" for entry, _ in resumed)
        if abandons and not caller.has("approver", "own_approver"):
            await _abandon(conversation, decisions)
            decisions = []
            if users:
                await conversation.prompt(writer, key, message | _terms(run) | {"session_id": session_id})
                return
        due = conversation.due([*decisions, *map(_result, results)])
        if users:
            await conversation.queue(key, message)
        else:
            given = [*decisions, *_last_results(run.messages, session_id, decisions)]
            await conversation.require_given([each for each in given if each not in due][-MAX_NEW_MESSAGES:])
        await conversation.answer(due)
        if due or users:
            news = _News((), conversation.session["last_sequence"])
        elif resumed:
            news = _News((), max(place.sequence for _, place in resumed))
        await _catch_up(conversation, writer, run.messages, news.after or 0)


def _read(body: bytes) -> ui.RunAgentInput:
    try:
        return ui.RunAgentInput.model_validate(parse(body))
    except ValidationError as error:
        fault = error.errors(include_input=False, include_url=False)[0]
        raise ApiError("invalid_json", f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None


async def _open_thread(conversation: Conversation, key: str, thread_id: str) -> None:
    """A key belongs to one principal, and so does the thread that it stands for."""
    try:
        made = await conversation.earlier(key)
    except ApiError as error:
        if error.code != "not_found":
            raise
        raise ApiError("not_found", f"the session of thread {quoted(thread_id)} was deleted; start another") from None
    if made:
        await conversation.open(made[0])


async def _create_thread(conversation: Conversation, key: str, agent: str, thread_id: str) -> str:
    return str((await conversation.call("CreateSession", key, agent=agent, metadata={THREAD_LABEL: thread_id}))["id"])


def _own(given: str, session_id: str | None) -> Bookmark | None:
    return place if (place := Bookmark.of(given)) and place.session_id == session_id else None


def _key(thread_key: str, message: ui.UserMessage) -> str:
    """A message that was edited in place is a new one."""
    content = message.content
    return digest(thread_key, message.id, content if isinstance(content, str) else [p.model_dump() for p in content])


async def _news(conversation: Conversation, messages: Sequence[ui.Message], thread_key: str) -> _News:
    """They begin with the user's first message after the last one that the session wrote or was sent."""
    if not conversation.session.get("message_count"):
        return _News(messages, None)
    first, count = len(messages), 0
    for index in reversed(range(len(messages))):
        message = messages[index]
        if _own(message.id, conversation.session["id"]):
            break
        if message.role == "user":
            if sent := await conversation.earlier(_key(thread_key, message)):
                return _News(messages[first:], sent[1])
            first, count = index, count + 1
            if count > MAX_NEW_MESSAGES:
                raise ApiError("invalid_prompt", f"messages: a run may bring {MAX_NEW_MESSAGES} new ones of the user's")
    return _News(messages[first:], None)


async def _catch_up(conversation: Conversation, writer: RunWriter, messages: Sequence[ui.Message], after: int) -> None:
    """Streams the rest of the turn, from the client's newest message of it, or else from `after`."""
    turn = max((index + 1 for index, each in enumerate(messages) if each.role == "user"), default=0)
    own = [(place.sequence, each) for each in messages[turn:] if (place := _own(each.id, conversation.session["id"]))]
    kept = messages
    if own:
        sequence, newest = max(own, key=lambda pair: pair[0])
        after = max(sequence - 1, 0)
        if newest.role == "assistant" and not newest.tool_calls:  # It may be cut short, or void.
            kept = [each for each in messages if each is not newest]
    writer.continue_from(kept, restate=kept is not messages)
    await conversation.follow(
        writer, after, lambda ending: not ending.waiting and ending.payload.get("reason") != "uncertain"
    )


async def _abandon(conversation: Conversation, denials: Sequence[CallAnswer]) -> None:
    """An owner who may not decide calls can still give up the turn."""
    session = conversation.session
    if any(each.fits(call) for call in session["pending"] for each in denials):
        await conversation.call("CancelSessionTurn", session_id=session["id"], expected_revision=session["revision"])


def _terms(run: ui.RunAgentInput) -> Json:
    system = [each.content for each in run.messages if each.role == "system" or each.role == "developer"]
    return {
        "instructions": joined([*system, *(f"{each.description}:\n{each.value}" for each in run.context or ())]),
        "client_tools": [client_tool(tool.name, tool.description, tool.parameters) for tool in run.tools or ()],
    }


def _decision(entry: ui.ResumeEntry, place: Bookmark) -> CallAnswer:
    payload = False if entry.status == "cancelled" else entry.payload
    try:
        given = _Decision(payload) if isinstance(payload, bool) else msgspec.convert(payload, _Decision)
    except msgspec.ValidationError as error:
        raise ApiError("invalid_decision", f'resume: a payload is {{"approved": true}} or false: {error}') from None
    edited = {} if given.edited_args is None else {"arguments": given.edited_args}
    return CallAnswer.decision(place.call_id, place.revision, given.approved, given.reason, **edited)


def _result(message: ui.ToolMessage) -> CallAnswer:
    said = _content("tool", message.content)
    if said.attachments:
        raise ApiError("invalid_arguments", f"message {quoted(message.id)}: a tool's result can only be text")
    fields = {"error": joined([message.error, said.text])} if message.error else {"output": said.text}
    return CallAnswer(message.tool_call_id, fields)


def _last_results(
    messages: Sequence[ui.Message], session_id: str | None, decisions: Sequence[CallAnswer]
) -> list[CallAnswer]:
    """The client's own since the model last spoke. Some front ends put a stand-in there for a call that they decide."""
    start = max((index + 1 for index, each in enumerate(messages) if each.role in ("assistant", "user")), default=0)
    decided = {each.call_id for each in decisions}
    results = [each for each in messages[start:] if each.role == "tool" and not _own(each.id, session_id)]
    return [_result(each) for each in results if each.tool_call_id not in decided]


def _said(message: ui.Message) -> Said | None:
    if message.role == "user" or message.role == "tool":
        return _content(message.role, message.content)
    if message.role == "assistant":
        calls = [f"{call.function.name}({call.function.arguments})" for call in message.tool_calls or ()]
        return Said("assistant", joined([message.content, *calls]))
    return None


def _content(role: str, content: str | Sequence[ui.ContentPart]) -> Said:
    if isinstance(content, str):
        return Said(role, content)
    attachments = []
    for part in content:
        if part.type == "text":
            continue
        if part.source.type != "data":
            raise ApiError("invalid_attachment", f"messages: the source of each {part.type} part must be inline data")
        name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
        attachments.append(attachment(name or part.type, part.source.mime_type, part.source.value))
    return Said(role, joined(part.text for part in content if part.type == "text"), attachments)
