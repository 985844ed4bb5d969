"""What a client of any adapter sends, in the terms of the verbs."""

import hashlib
from base64 import b64encode
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import json

from axlr.core.values import Json

HISTORY_FILE = "earlier-conversation.jsonl"
_CONTINUE = f"Continue the conversation in {HISTORY_FILE}."
_ONLY_FILES = "(The message has only its attachments.)"


class Said(NamedTuple):
    """A message that the session does not have yet."""

    role: str
    text: str
    attachments: Sequence[Json] = ()


class CallAnswer(NamedTuple):
    """To a call that a turn waits for: the arguments of DecideToolCall, or of SubmitToolResult."""

    call_id: str
    fields: Json

    @classmethod
    def decision(cls, call_id: str, revision: int, approved: bool, reason: str | None, **more: object) -> "CallAnswer":
        fields = {"decision": "approve" if approved else "deny", "expected_revision": revision, **more}
        return cls(call_id, fields | ({"reason": reason} if reason else {}))

    @property
    def verb(self) -> str:
        return "DecideToolCall" if "decision" in self.fields else "SubmitToolResult"

    def fits(self, call: Json) -> bool:
        """Whether the call, as it is listed here, waits for this very answer."""
        if call["call_id"] != self.call_id:
            return False
        if "decision" in self.fields:
            return (call["status"], call["revision"]) == ("pending_approval", self.fields["expected_revision"])
        return bool(call["status"] == "awaiting_result")

    def agrees_with(self, call: Json) -> bool:
        """Whether a call that no longer waits for this answer went on as the answer says."""
        if "decision" in self.fields:
            return call.get("decision") in (None, self.fields["decision"])
        result = call.get("result") or {}
        if "error" in self.fields:
            return bool((result.get("error") or {}).get("message") == self.fields["error"])
        return bool(result.get("output") == {"result": self.fields["output"]})


def digest(*parts: object) -> str:
    return hashlib.sha256(json.encode(parts, order="sorted")).hexdigest()


def message_of(said: Sequence[Said]) -> Json:
    """The arguments of Prompt or SendMessage.

    The user's last words are the prompt. Whatever came before them is only the client's account of a conversation, so
    it goes to the model as an attached text: no call, result or approval in it is one to the server.
    """
    start = len(said)
    while start and said[start - 1].role == "user":
        start -= 1
    attachments = [attachment for each in said for attachment in each.attachments]
    if start:
        lines = json.Encoder().encode_lines([{"role": each.role, "text": each.text} for each in said[:start]])
        attachments.insert(0, attachment(HISTORY_FILE, "text/plain", b64encode(lines).decode()))
    prompt = joined(each.text for each in said[start:])
    if not attachments:
        return {"prompt": prompt}
    return {"prompt": prompt or (_CONTINUE if start == len(said) else _ONLY_FILES), "attachments": attachments}


def joined(texts: Iterable[str | None]) -> str:
    return "\n\n".join(text for text in texts if text and not text.isspace())


def attachment(name: str, media_type: str, data: str) -> Json:
    return {"name": name, "media_type": media_type, "data": data}


def client_tool(name: str, description: str | None, schema: object) -> Json:
    return {"name": name, "description": description or "", "schema": schema or {"type": "object"}}
