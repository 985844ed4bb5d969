"""Writes the folders beside it: what a release stored, and what it answered about that.

It runs against that release's own code and test support, from the root of its checkout, once for each database:

    PYTHONPATH=. TEST_DATABASE=sqlite .venv/bin/python PATH/TO/record.py
    PYTHONPATH=. TEST_DATABASE=postgres .venv/bin/python PATH/TO/record.py
"""

import asyncio
import base64
import json
import lzma
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.support.chat import Chat
from tests.support.clients import AXLRCTL
from tests.support.database import on_postgres
from tests.support.deployment import Deployment
from tests.support.effects import Charge
from tests.support.model import Call, FakeModel, Gate, Reply
from tests.support.postgres import postgres_programs
from tests.support.search import found, run_index
from tests.support.waiting import eventually

HERE = Path(__file__).parent
RECEIVER_PORT = 18731
"""A delivery is stored under its receiver's URL, so this cannot be any free port."""
SECRET = "whsec_" + base64.b64encode(b"a secret of twenty-four b").decode()
AT_ONCE = 3
WIRES = {"messages": "anthropic-messages", "responses": "openai-responses"}
AT_REST = ("complete", "paced", "cancelled", "failed", "idle", "waiting", "uncertain", "restarted", *WIRES)
AT_WORK = ("streaming", "packing", "running", "queued")
MODELS = {name: f"released-{name}" for name in (*AT_REST, *AT_WORK, "deleted")}
"""Each session but a fork has a model of its own."""
MCP_SERVER = """
import json, sys
for request in map(json.loads, sys.stdin):
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "till", "version": "1"}},
        "tools/list": {"tools": [{"name": "pay", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "paid"}]},
        "ping": {},
    }
    known = request["method"] in results
    reply = {"result": results[request["method"]]} if known else {"error": {"code": -32601, "message": "unknown"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


def settings(model):
    """The configuration, which must not change across the upgrade."""
    allowed = ["local_read", "local_write", "local_edit", "local_exec", "workspace_search", "mcp__till__*"]
    return {
        "providers": [model.provider(), *(model.provider(wire, wire) for wire in WIRES.values())],
        "models": [
            {"id": one, "provider": WIRES.get(name, "fake"), "provider_model_id": one, "context_window_tokens": 100_000}
            for name, one in MODELS.items()
        ],
        "embedding_models": [{"id": "small", "provider": "fake", "provider_model_id": "words", "dimensions": 8}],
        "search": {"embedding_model": "small", "workspace": {}},
        "tools": {"allowed": allowed, "permissions": {"local_read": {"allow": True}}},
        "mcp_servers": {"till": {"type": "stdio", "command": sys.executable, "args": ["-c", MCP_SERVER]}},
        "webhooks": [{"url": f"http://127.0.0.1:{RECEIVER_PORT}/", "secret": SECRET, "events": ["approval.required"]}],
        "runs": {"max_concurrent": AT_ONCE, "heartbeat_seconds": 1},
    }


class Pause(Gate):
    """Long enough that most deltas are stored one by one."""

    async def hold(self, write):
        await asyncio.sleep(0.01)


def paced(count):
    words = ["plain ", 'caf\u00e9 "quoted" ', "\\n\r\n", "\U0001f600", " ", "</x>\u2028"]
    return [part for number in range(count) for part in (f"{words[number % len(words)]}{number}", Pause())]


def pay(name):
    return Call("local_exec", {"program": "/bin/sh", "args": ["-c", f"echo paid >> {name}"]})


class Recorder:
    def __init__(self, server, model):
        self.server, self.model, self.api = server, model, server.api()
        self.sessions, self.calls, self.keyed = {}, {}, []

    def script(self, *steps, then):
        """For `Chat`, which cannot name its script."""
        return self.model.script(*steps, then=then, name=MODELS[self._name])

    def chat(self, name, *steps, owner="admin"):
        self._name = name
        chat = Chat(self.server.api(owner), self, *steps)
        self.sessions[name] = chat.id
        return chat

    def post(self, path, body):
        """With an idempotency key."""
        key = f"a-key-of-the-release-{len(self.keyed)}"
        reply = self.api.post(path, body, key=key)
        self.keyed.append({"path": path, "body": body, "key": key, "reply": reply})
        return reply

    def operate(self, chat, route, **body):
        return self.post(f"{chat.path}/{route}", {"expected_revision": chat.session()["revision"], **body})

    def direct(self, name, call, decision=None):
        receipt = self.post("/v1/tool-calls", {"tool": call.name, "arguments": call.arguments})
        self.calls[name] = receipt["call_id"]
        if decision:
            body = {"decision": decision, "expected_revision": receipt["revision"]}
            self.post(f"/v1/tool-calls/{receipt['call_id']}/decisions", body)

    def stream(self, chat):
        """Start a turn, and wait until its text so far is stored."""
        chat.start()
        with self.api.stream(chat.id) as events:
            next(event for event in events if event["payload"].get("text", "").endswith("so far"))

    def run_held(self, name):
        charge = Charge(self.server, held=True)
        chat = self.chat(name, charge.call)
        chat.run_held(*chat.pause(), charge)
        return chat

    def finished_work(self):
        api = self.api
        calls = [Call("local_read", {"path": "note"}), Call("nope"), pay("complete"), pay("denied")]
        chat = self.chat("complete", Reply("looking", reasoning="hm", calls=calls), "done", "", "SUMMARY")
        approved, denied = chat.pause("the lighthouse \0 keeper")
        api.follow(self.operate(chat, f"approvals/{approved}", decision="approve"))
        api.follow(self.operate(chat, f"approvals/{denied}", decision="deny", reason="too dear"))
        api.follow(self.operate(chat, "turns", prompt="again"))
        api.follow(self.operate(chat, "pack"))
        self.sessions["packed_fork"] = self.post(f"{chat.path}/forks", {})["id"]
        api.follow(self.operate(chat, "clear"))
        chat.prompt("after the clear")
        self.sessions["fork"] = self.post(f"{chat.path}/forks", {"through_message": 1})["id"]

        first = Reply(paced(40), reasoning="let me see", calls=[Call("local_read", {"path": "note"})])
        chat = self.chat("paced", first, Reply(paced(200)), Reply(paced(20)), owner="client")
        chat.prompt(), chat.prompt()
        change = {"title": "Paced", "pinned": True, "budget": {"max_total_tokens": 100_000}}
        api.patch(chat.path, {"expected_revision": chat.session()["revision"], **change})

        chat = self.chat("cancelled", Reply([*paced(10), "so far", Gate()]))
        self.stream(chat)
        api.cancel(chat.id)
        self.chat("failed", Reply(paced(10), end="error")).prompt()
        self.sessions["idle"] = self.post("/v1/sessions", {"model": MODELS["idle"], "title": "Idle"})["id"]
        chat = self.chat("deleted")
        chat.prompt("the lighthouse that fell")
        api.delete(f"/v1/sessions/{self.sessions.pop('deleted')}")
        self.direct("completed", pay("direct-completed"), "approve")
        self.direct("rejected", pay("direct-rejected"), "deny")
        api.wait_for_call(self.calls["completed"])
        api.patch("/v1/me", {"about": "a keeper"})

    def waiting_work(self):
        eventually(lambda: "mcp__till__pay" in str(self.api.get("/v1/tools")))
        write = Call("local_write", {"path": "written", "content": "paid\n", "mode": "create"})
        edit = Call("local_edit", {"path": "edited", "old_text": "due", "new_text": "paid"})
        self.chat("waiting", [pay("waiting"), write, edit, Call("mcp__till__pay")]).pause()
        for name in WIRES:
            self.chat(name, Reply("paying", reasoning="it is due", calls=[pay(name)])).pause()
        self.direct("waiting", pay("direct-waiting"))

    def work_through_a_crash(self):
        uncertain = self.run_held("uncertain")
        restarted = self.chat("restarted", Reply([*paced(10), "so far", Gate()]), Reply(paced(10)))
        self.stream(restarted)
        self.server.restart()
        uncertain.events(), restarted.events()

    def open_work(self):
        """Every place for a turn and for a direct call is taken, and one of each waits for a place."""
        self.stream(self.chat("streaming", Reply([*paced(10), "so far", Gate()])))
        gate = Gate()
        chat = self.chat("packing", "first", Reply("SUMMARY", gate=gate))
        chat.prompt()
        self.operate(chat, "pack")
        gate.wait()
        self.run_held("running")
        self.chat("queued").start()
        for number in range(AT_ONCE):
            charge = Charge(self.server, held=True)
            self.direct(f"running-{number}", charge.call, "approve")
            charge.wait_until_started()
        self.direct("queued", pay("direct-queued"), "approve")

    def answers(self):
        api = self.api
        return {
            "sessions": {name: api.session(one) for name, one in self.sessions.items()},
            "events": {name: self.journal(one) for name, one in self.sessions.items()},
            "direct": self.calls,
            "calls": api.get("/v1/tool-calls", limit=100)["calls"],
            "audit": api.get("/v1/audit", limit=1000)["records"],
            "keyed": self.keyed,
            "workspace_index": api.get("/v1/rag"),
        }

    def journal(self, session_id):
        events = []
        while page := self.api.verb("StreamEvents", session_id=session_id, after=len(events), wait_ms=0)["events"]:
            events += page
        return events


def save(server, folder):
    config = ["--config", server.config_file]
    subprocess.run([AXLRCTL, "state", "backup", folder / "backup.gz", *config], check=True)
    export = subprocess.check_output([AXLRCTL, "audit", "export", "-", *config])
    (folder / "audit.jsonl.xz").write_bytes(lzma.compress(export))
    with tarfile.open(folder / "files.tar.xz", "w:xz") as archive:
        archive.add(server.state_dir, "state")
        archive.add(server.workspace, "workspace")
    if on_postgres():
        command = [postgres_programs() / "pg_dump", "--inserts", "--no-owner", server.config["database_url"]]
        lines = subprocess.check_output(command).splitlines(keepends=True)
        # Only psql knows the first two, and only a recent server the third.
        plain = (line for line in lines if not line.startswith((b"\\restrict", b"\\unrestrict", b"SET transaction_")))
        (folder / "database.sql.xz").write_bytes(lzma.compress(b"".join(plain)))


def main():
    folder = HERE / ("postgres" if on_postgres() else "sqlite")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    with FakeModel() as model, tempfile.TemporaryDirectory() as root, socket.socket() as deaf_receiver:
        deaf_receiver.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        deaf_receiver.bind(("127.0.0.1", RECEIVER_PORT))
        with Deployment(root, **settings(model)) as server:
            (server.workspace / "note").write_text('caf\u00e9 "quoted" harbour\r\n\U0001f600')
            (server.workspace / "edited").write_text("due\n")
            recorder = Recorder(server.start(), model)
            run_index(recorder.api)
            recorder.finished_work()
            recorder.waiting_work()
            recorder.work_through_a_crash()
            assert found(recorder.api, "lighthouse")
            recorder.open_work()
            answers = recorder.answers()
            server.kill()
            save(server, folder)
    (folder / "answers.json.xz").write_bytes(lzma.compress(json.dumps(answers).encode()))


if __name__ == "__main__":
    main()
