"""Clients of the adapters. The model's script is picked by its name in the first prompt."""

import json
import uuid
from contextlib import contextmanager

import openai
from ag_ui.core import Event
from pydantic import TypeAdapter

from tests.support.deployment import ROLES
from tests.support.issuer import bearer

SETTINGS = {
    "roles": ROLES | {"ann": ["session_client", "own_approver"], "bob": ["session_client", "own_approver"]},
    "defaults": {"model": "fake"},
    "agents": {
        "trusted": {"tools": {"permissions": {"local_exec": {"allow": True}}}},
        "lead": {"delegates": ["default"], "tools": {"permissions": {"delegate": {"allow": True}}}},
    },
}
ORDER = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
_EVENT = TypeAdapter(Event)


def sdk(server, principal="ann", token="unused", **options):
    api = server.api(principal)
    return openai.OpenAI(base_url=f"{api.url}/openai/v1", api_key=token, http_client=api.http, **options)


def heard(request):
    """What the user said, as the model got it."""
    return [each.text for each in request.messages if each.role == "user" and "<system-reminder" not in each.text]


def new_id():
    return str(uuid.uuid4())


class Thread:
    """Keeps its messages as an AG-UI front end does, and sends them all with each run."""

    def __init__(self, server, principal="ann", *, agent="default", token=None, thread_id=None, **fields):
        self.server, self.principal, self.path = server, principal, f"/v1/ag-ui/{agent}"
        self.id, self.messages, self.fields = thread_id or new_id(), [], fields
        self.headers = bearer(token) if token else {}

    def add(self, content, role="user", **fields):
        self.messages.append({"id": new_id(), "role": role, "content": content, **fields})
        return self

    def body(self, **fields):
        return {"threadId": self.id, "runId": new_id(), "messages": self.messages, **self.fields, **fields}

    def post(self, **fields):
        return self.server.api(self.principal).request("POST", self.path, self.body(**fields), headers=self.headers)

    @contextmanager
    def stream(self, **fields):
        api = self.server.api(self.principal)
        with api.http.stream("POST", api.url + self.path, json=self.body(**fields), headers=self.headers) as response:
            assert response.status_code == 200, response.read()
            yield (self._apply(json.loads(line[6:])) for line in response.iter_lines() if line.startswith("data: "))

    def run(self, **fields):
        """The run's last event."""
        with self.stream(**fields) as events:
            self.events = list(events)
        return self.events[-1]

    def said(self, role="assistant"):
        return [each["content"] for each in self.messages if each["role"] == role and each.get("content")]

    def session(self):
        [found] = self.server.api().get("/v1/sessions", metadata=f"ag_ui_thread:{self.id}")["sessions"]
        return self.server.api().session(found["id"])

    def _message(self, message_id, role="assistant"):
        if not any(each["id"] == message_id for each in self.messages):
            self.messages.append({"id": message_id, "role": role, "content": ""})
        return next(each for each in self.messages if each["id"] == message_id)

    def _apply(self, event):
        _EVENT.validate_python(event)
        match event["type"]:
            case "TEXT_MESSAGE_CONTENT":
                self._message(event["messageId"])["content"] += event["delta"]
            case "REASONING_MESSAGE_CONTENT":
                self._message(event["messageId"], "reasoning")["content"] += event["delta"]
            case "TOOL_CALL_START":
                call = {"id": event["toolCallId"], "function": {"name": event["toolCallName"], "arguments": "{}"}}
                self._message(event["parentMessageId"]).setdefault("toolCalls", []).append(call)
            case "TOOL_CALL_RESULT":
                self._message(event["messageId"], "tool").update(
                    toolCallId=event["toolCallId"], content=event["content"]
                )
            case "MESSAGES_SNAPSHOT":
                self.messages = event["messages"]
        return event


def resume(finished, payload=None, status="resolved"):
    payload = {"approved": True} if payload is None else payload
    return [
        {"interruptId": each["id"], "status": status, "payload": payload} for each in finished["outcome"]["interrupts"]
    ]


def until(events, kind):
    return next(event for event in events if (event["type"] if isinstance(event, dict) else event.type) == kind)
