"""AG-UI 1.0: a thread is a session, and a run is a turn up to its end or its next pause."""

from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote

import msgspec
from ag_ui import core as ui
from pydantic import ValidationError

from axlr.adapters.ag_ui_reply import RunWriter, calls_in
from axlr.adapters.bookmarks import Bookmark
from axlr.adapters.conversation import Conversation, Sent
from axlr.adapters.inputs import CallAnswer, Said, attachment, client_tool, digest, joined, message_of
from axlr.core.caller import Caller
from axlr.core.errors import ApiError
from axlr.core.values import Json
from axlr.transports.exchange import HttpExchange
from axlr.transports.invoker import Invoker
from axlr.transports.schema_errors import quoted
from axlr.transports.validation import parse
from axlr.verbs.types import DerivedKey
from axlr_contract.verbs import VERBS

THREAD_LABEL = "ag_ui_thread"
MAX_NEW_MESSAGES = 64
"""Of the user's, in a thread that has begun. Each is looked up."""
_DECIDERS = VERBS["DecideToolCall"].roles


class _Decision(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    approved: bool
    reason: str | None = None
    edited_args: Json | None = None


class _News(NamedTuple):
    messages: Sequence[ui.Message]
    """Those that the session does not have."""
    key: str | None
    """Of the user's last one among them."""
    after: int
    """Where its events stood when it got the user's last message that is not new."""


async def run_agent(invoker: Invoker, exchange: HttpExchange, caller: Caller) -> None:
    conversation = Conversation(invoker, exchange, caller)
    run = _read(await exchange.read())
    agent = unquote(exchange.scope["path_params"]["agent"])
    thread_key = digest("ag-ui", agent, run.thread_id)
    opening = await _open_thread(conversation, thread_key, run.thread_id)
    session_id = conversation.session.get("id")
    resumed = [
        (entry, place) for entry in run.resume or () if (place := Bookmark.within(session_id, entry.interrupt_id))
    ]
    unused = {
        "state": run.state,
        "forwardedProps": run.forwarded_props,
        "parentRunId": run.parent_run_id,
        "resume": len(run.resume or ()) > len(resumed),
        "unknown fields": run.model_extra,
    }
    conversation.ignore([name for name, value in unused.items() if value])
    writer = RunWriter(conversation, run)
    async with conversation.replying(writer):
        if opening:
            await _continue(conversation, writer, run, resumed, await _news(conversation, run, thread_key, opening))
            return
        if not (key := _last_key(thread_key, run.messages)):
            raise ApiError("invalid_prompt", "messages: a thread begins with a message of the user's")
        terms = _terms(run) | {"agent": agent, "metadata": {THREAD_LABEL: run.thread_id}}
        await conversation.prompt(writer, DerivedKey.of(thread_key, key), _message(run.messages) | terms)


async def _continue(
    conversation: Conversation,
    writer: RunWriter,
    run: ui.RunAgentInput,
    resumed: Sequence[tuple[ui.ResumeEntry, Bookmark]],
    news: _News,
) -> None:
    if news.key:
        await conversation.let_finish()
    session, after = conversation.session, news.after
    waiting = {call["call_id"] for call in (*session["pending"], *session["awaiting"])}
    awaited = {call["call_id"] for call in session["awaiting"]}
    results = [each for each in run.messages if each.role == "tool" and each.tool_call_id in awaited]
    decisions = [_decision(entry, place) for entry, place in resumed]
    message = _message([each for each in news.messages if each.role != "tool" or each.tool_call_id not in waiting])

    # An owner who may not decide calls can still give up the turn.
    if all(entry.status == "cancelled" for entry, _ in resumed) and not conversation.caller.has(*_DECIDERS):
        if any(each.fits(call) for call in session["pending"] for each in decisions):
            await conversation.call(
                "CancelSessionTurn", session_id=session["id"], expected_revision=session["revision"]
            )
            waiting = set()
        decisions = []
    due = conversation.due([*decisions, *map(_result, results)])
    if not news.key:
        given = [*decisions, *_last_results(run.messages, session["id"], resumed)]
        await conversation.require_given([each for each in given if each not in due])
    elif not waiting:
        await conversation.prompt(writer, news.key, message | _terms(run) | {"session_id": session["id"]})
        return
    elif not due and (unanswered := awaited & calls_in(run.messages)):
        raise ApiError("invalid_state", f"messages: the call {min(unanswered)} needs its tool message first")
    else:
        await conversation.queue(news.key, message)
    await conversation.answer(due)
    if due or news.key:
        after = session["last_sequence"]
    elif resumed:
        after = max(place.sequence for _, place in resumed)
    await _catch_up(conversation, writer, run.messages, after)


def _read(body: bytes) -> ui.RunAgentInput:
    try:
        return ui.RunAgentInput.model_validate(parse(body))
    except ValidationError as error:
        fault = error.errors(include_input=False, include_url=False)[0]
        raise ApiError("invalid_json", f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None


async def _open_thread(conversation: Conversation, key: str, thread_id: str) -> Sent | None:
    """Its first message was sent under the thread's key, which belongs to one principal as any key does."""
    try:
        opening = await conversation.earlier(key)
        if opening is None or await conversation.open(opening.session_id):
            return opening
    except ApiError as error:
        if error.code != "not_found":
            raise
    raise ApiError("not_found", f"the session of thread {quoted(thread_id)} was deleted; start another thread")


def _key(thread_key: str, message: ui.UserMessage) -> str:
    """A message that was edited in place is a new one."""
    content = message.content
    return digest(thread_key, message.id, content if isinstance(content, str) else [p.model_dump() for p in content])


def _last_key(thread_key: str, messages: Sequence[ui.Message]) -> str | None:
    return next((_key(thread_key, each) for each in reversed(messages) if each.role == "user"), None)


async def _news(conversation: Conversation, run: ui.RunAgentInput, thread_key: str, opening: Sent) -> _News:
    """They begin with the user's first message after the last one that the session wrote or was sent."""
    first, keys, sent = len(run.messages), list[str](), None
    for index in reversed(range(first)):
        message = run.messages[index]
        if Bookmark.within(opening.session_id, message.id):
            break
        if message.role == "user":
            key = _key(thread_key, message)
            if sent := opening if key == opening.fingerprint else await conversation.earlier(key):
                break
            if len(keys) == MAX_NEW_MESSAGES:
                raise ApiError("invalid_prompt", f"messages: a run may bring {MAX_NEW_MESSAGES} new ones of the user's")
            first = index
            keys.append(key)
    return _News(run.messages[first:], keys[0] if keys else None, sent.after if sent else 0)


async def _catch_up(conversation: Conversation, writer: RunWriter, messages: Sequence[ui.Message], after: int) -> None:
    """Streams the rest of the turn, from the client's newest message of it, or else from `after`."""
    session_id = conversation.session["id"]
    turn = max((index + 1 for index, each in enumerate(messages) if each.role == "user"), default=0)
    own = [(place.sequence, each) for each in messages[turn:] if (place := Bookmark.within(session_id, each.id))]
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
    messages: Sequence[ui.Message], session_id: str, resumed: Sequence[tuple[ui.ResumeEntry, Bookmark]]
) -> list[CallAnswer]:
    """The client's own since the model last spoke. Some front ends put a stand-in there for a call that they decide."""
    start = max((index + 1 for index, each in enumerate(messages) if each.role in ("assistant", "user")), default=0)
    decided = {place.call_id for _, place in resumed}
    results = [each for each in messages[start:] if each.role == "tool" and not Bookmark.within(session_id, each.id)]
    return [_result(each) for each in results if each.tool_call_id not in decided]


def _message(messages: Sequence[ui.Message]) -> Json:
    return message_of([said for each in messages if (said := _said(each))])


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
