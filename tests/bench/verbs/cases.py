"""Arguments for each verb, on state that is made anew for each request and is not timed."""

from base64 import b64encode
from contextlib import contextmanager
from hashlib import sha256

from axlr.transports.validation import request_schemas
from axlr_contract.verbs import VERBS
from tests.support.api import new_key
from tests.support.waiting import eventually

SMALL = "hello"
LARGE = ("lorem ipsum " * 2**19)[: 4 * 2**20 - 4096]
"""With the rest of its request, just within the 4 MiB limit."""
WITH_LARGE_BODY = {
    **dict.fromkeys(("StartTurn", "Prompt", "GetSession", "ForkSession", "DeleteSession"), "4 MiB"),
    **dict.fromkeys(("CreateToolCall", "GetToolCall", "DecideToolCall", "CallPlugin", "Write"), "4 MiB"),
    **dict.fromkeys(("GetAttachment", "PutSessionFile", "GetSessionFile", "GetSessionChanges"), "2 MiB"),
    **dict.fromkeys(("SendMessage", "WithdrawMessage", "SubmitToolResult"), "1 MiB"),
}
"""These send, return or work on the text, or on as much of it as their limits and base64 leave room for."""


class Cases:
    """A method for each verb that needs special state. Any other is sent its required arguments, by `_usual`."""

    def __init__(self, clients, text):
        self.clients, self.text = clients, text
        self.message, self.file = text[: 2**20 - 4096], text[: 2 * 2**20].encode()

    @contextmanager
    def arguments(self, name):
        """Afterwards, waits for whatever the verb set going, so that it does not slow the next one."""
        verb = VERBS[name]
        arguments = getattr(self, verb.function, lambda: self._usual(name))()
        yield arguments | ({"idempotency_key": new_key()} if verb.idempotency == "required" else {})
        if "session_id" in arguments and name != "DeleteSession":
            self.clients.rest("StreamEvents", {"session_id": arguments["session_id"]})
        if name in ("IndexWorkspace", "UpdateWorkspaceIndex"):
            eventually(lambda: self._do("GetWorkspaceIndex")["status"] != "running")

    def _usual(self, name):
        """A finished session and its revision, and for any other required argument its schema's first example."""
        schema = request_schemas()[name]
        required = set(schema.get("required", ())) - {"idempotency_key"}
        session = self._finished() if "session_id" in required else {}
        return {field: session.get(field) or schema["properties"][field]["examples"][0] for field in required}

    def _do(self, name, **arguments):
        envelope = self.clients.operations(name, arguments)
        assert envelope["status_code"] < 400, (name, envelope)
        return envelope["body"]

    def _after_turn(self, prompt=None):
        result = self._do("Prompt", prompt=prompt or self.text, model="fake" if prompt is None else "demo")
        return {"session_id": result["session_id"], "expected_revision": result["revision"]}, result["pending"]

    def _finished(self):
        return self._after_turn()[0]

    def _paused(self):
        return self._after_turn("read notes.txt")

    def create_session(self):
        return {"model": "fake"}

    def start_turn(self):
        return {
            "session_id": self._do("CreateSession", model="fake")["id"],
            "expected_revision": 1,
            "prompt": self.text,
        }

    def prompt(self):
        return {"prompt": self.text, "model": "fake"}

    def get_attachment(self):
        file = {"name": "a.txt", "media_type": "text/plain", "data": b64encode(self.file).decode()}
        session_id = self._do("Prompt", prompt=SMALL, model="fake", attachments=[file])["session_id"]
        return {"session_id": session_id, "sha256": sha256(self.file).hexdigest()}

    def decide_session_tool(self):
        session, [call] = self._paused()
        return session | {"call_id": call["call_id"], "decision": "approve"}

    def cancel_session_turn(self):
        return self._paused()[0]

    def update_session(self):
        return self._finished() | {"title": "A title"}

    def create_tool_call(self):
        return {"tool": "mcp__echo__echo", "arguments": {"text": self.text}}

    def get_tool_call(self):
        return {"call_id": self._do("CreateToolCall", idempotency_key=new_key(), **self.create_tool_call())["call_id"]}

    def decide_tool_call(self):
        return self.get_tool_call() | {"decision": "deny", "expected_revision": 1}

    def _awaiting(self):
        tool = {"name": "look_up", "description": "Find an order.", "schema": {"type": "object"}}
        return {
            "call_id": self._do("Prompt", prompt="call look_up", model="demo", client_tools=[tool])["calls"][0][
                "call_id"
            ]
        }

    def claim_tool_call(self):
        return self._awaiting() | {"timeout_seconds": 86400}

    def submit_tool_result(self):
        return self._awaiting() | {"output": self.message}

    def review_tool_call(self):
        call = self._awaiting()
        self._do("SubmitToolResult", idempotency_key=new_key(), error="lost", uncertain=True, **call)
        return call | {"finding": "happened"}

    def send_message(self):
        return {"session_id": self._paused()[0]["session_id"], "prompt": self.message}

    def withdraw_message(self):
        sent = self._do("SendMessage", idempotency_key=new_key(), **self.send_message())
        return {"session_id": sent["session_id"], "message_id": sent["message_id"]}

    def withdraw_grant(self):
        decision = self.decide_session_tool()
        self._do("DecideSessionTool", idempotency_key=new_key(), remember="session", **decision)
        self.clients.rest("StreamEvents", {"session_id": decision["session_id"]})
        return {"session_id": decision["session_id"], "grant_id": decision["call_id"]}

    def _with_a_folder(self):
        session = {"session_id": self._do("CreateSession", model="fake", agent="own")["id"]}
        self._do("PutSessionFile", path="notes.txt", data=b64encode(self.file).decode(), **session)
        return session

    def get_session_file(self):
        return self._with_a_folder() | {"path": "notes.txt"}

    def put_session_file(self):
        return self._with_a_folder() | {"path": "new.txt", "data": b64encode(self.file).decode()}

    def get_session_changes(self):
        return self._with_a_folder()

    def erase_principal(self):
        """One who has a finished session."""
        self.clients.server.api("client").post("/v1/prompt", {"prompt": SMALL, "model": "demo"})
        return {"principal_id": "client", "wait_seconds": 10}

    def read(self):
        return {"arguments": {"path": "notes.txt"}}

    def write(self):
        return {"arguments": {"path": "new.txt", "content": self.text, "mode": "create"}}

    def edit(self):
        return {"arguments": {"path": "notes.txt", "old_text": "notes", "new_text": self.text}}

    def exec(self):
        return {"arguments": {"program": "true"}}

    def call_plugin(self):
        return {"plugin_id": "echo", "tool_name": "echo", "arguments": {"text": self.text}}

    def update_profile(self):
        return {"preferred_name": new_key()}

    def check_model(self):
        return {"model": "demo"}

    def get_usage(self):
        return {"group_by": "model"}

    def search_sessions(self):
        return {"q": "question 4242"}
