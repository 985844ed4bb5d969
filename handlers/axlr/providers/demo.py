"""An offline stand-in for a model: a few kinds of prompt become real tool calls, by rule."""

import re
from collections.abc import AsyncGenerator

import msgspec

from axlr.core.content import text_of
from axlr.core.usage import UNMETERED
from axlr.core.values import Json
from axlr.providers.samples import sample
from axlr.providers.types import Item, ModelCall, ModelReply, ModelRequest, Piece
from axlr.system.programs import SHELL, SYSTEM_SHELL

_LABEL = "[demo: an offline, rule-based stand-in, not a language model]"
_HELP = (
    "I understand `read FILE`, `write FILE TEXT`, `run COMMAND`, `delegate AGENT PROMPT` and `call TOOL JSON`. "
    "For more, configure a provider."
)
_FILE = r"""(?P<file>"[^"]+"|'[^']+'|\S+)"""
_PROMPT = re.compile(r"(?P<verb>read|write|run|call|delegate)\s+(?P<rest>.+)", re.IGNORECASE | re.DOTALL)
_FILE_AND_TEXT = re.compile(rf"{_FILE}\s+(?P<text>.+)", re.DOTALL)
_ATTACHMENT = re.compile(r'<attachment name=(".*") type="(.*)">')
_SHOWN_CHARACTERS = 4000


async def stream(request: ModelRequest) -> AsyncGenerator[Piece, None]:
    answer = _answer(request)
    if isinstance(answer, ModelCall):
        yield Piece((), ModelReply("", "", [answer], UNMETERED))
    else:
        text = f"{_LABEL}\n{answer}"
        if request.output_schema is not None:
            text = msgspec.json.encode(sample(request.output_schema, _LABEL)).decode()
        yield Piece([("text", text)], ModelReply(text, "", (), UNMETERED))


def _answer(request: ModelRequest) -> str | ModelCall:
    items = [item for item in request.items if not (item.role == "user" and item.text.startswith("<system-reminder"))]
    if not items:
        return _HELP
    if request.forced_tool:
        return _forced_call(request, request.forced_tool, items[0].text)
    if items[-1].role == "tool":
        return _report(items[-1])
    call = _call(text_of(items[-1].content[-1:]).strip())
    if call is None:
        return _attachments(items[-1]) or _HELP
    if all(tool.name != call.name for tool in request.tools.specs):
        return f"That needs the tool {call.name}, which this server does not offer now."
    return call


def _call(prompt: str) -> ModelCall | None:
    if not (found := _PROMPT.fullmatch(prompt)):
        return None
    verb, rest = found["verb"].lower(), found["rest"]
    if verb == "read":
        return ModelCall("", "local_read", {"path": rest.strip("\"'")})
    if verb == "call":
        name, *arguments = rest.split(maxsplit=1)
        try:
            return ModelCall("", name, msgspec.json.decode(arguments[0], type=Json) if arguments else {})
        except (msgspec.DecodeError, RecursionError):
            return None
    if verb == "delegate":
        agent, *task = rest.split(maxsplit=1)
        return ModelCall("", "delegate", {"agent": agent, "prompt": task[0]}) if task else None
    if verb == "run":
        return ModelCall("", "local_exec", {"program": SYSTEM_SHELL, "args": [*SHELL[1:], rest]})
    if not (written := _FILE_AND_TEXT.fullmatch(rest)):
        return None
    arguments = {"path": written["file"].strip("\"'"), "content": written["text"] + "\n", "mode": "create"}
    return ModelCall("", "local_write", arguments)


def _attachments(prompt: Item) -> str:
    found = (_ATTACHMENT.match(text_of([part])) for part in prompt.content[:-1])
    return "\n".join(f"I was given {each[1]} ({each[2]})." for each in found if each)


def _report(result: Item) -> str:
    return f"The call {'did not succeed' if result.is_error else 'succeeded'}:\n{result.text[:_SHOWN_CHARACTERS]}"


def _forced_call(request: ModelRequest, name: str, text: str) -> ModelCall:
    """A title is asked for this way: each required argument gets the conversation's first words."""
    schema: Json = next((tool.schema for tool in request.tools.specs if tool.name == name), {})
    words = " ".join(text.split(maxsplit=6)[:6])[:60]
    return ModelCall("", name, dict.fromkeys(schema.get("required", ()), words))
