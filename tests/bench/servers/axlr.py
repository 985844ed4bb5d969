"""Our server under its defaults: mutual TLS, every event on disk before it is sent, and a confined shell command."""

import sys
import uuid
from pathlib import Path

from tests.bench import host
from tests.bench.client import HttpError
from tests.bench.servers.base import MODEL_URL, PORT, Server
from tests.support.deployment import Deployment

SSE = {"accept": "text/event-stream"}


class Axlr(Server):
    """The long route: three requests for a turn, and two for a decision."""

    health_path = "/v1/tools?origin=local"
    recovery_seconds = 2
    programs = Path(sys.executable).parent

    def __init__(self, home, work, database_url):
        super().__init__(home, work, database_url)
        self.deployment = Deployment(
            work / "axlr",
            MODEL_URL,
            roles={"bench": ["session_client", "approver", "tool_operator"]},
            api_listen=f"127.0.0.1:{PORT}",
            database_url=database_url,
            runs={"max_concurrent": 1100},  # w3big is 1,000 turns of one principal, who gets 95% of the places
        )
        self.http.tls = self.deployment.ssl_context("bench")
        self.effects_file = self.deployment.workspace / "effects"
        self._seen = {}  # session: its latest revision and sequence
        self._first_sent = {}  # key: the same, when that key was first sent

    def command(self):
        return [self.programs / "axlr-serve", f"--config={self.deployment.config_file}"]

    def axlrctl(self):
        ca, certificate, key = self.deployment.identity("bench")
        address = ["--url", f"https://127.0.0.1:{PORT}"]
        return [self.programs / "axlrctl", *address, "--ca", ca, "--cert", certificate, "--key", key]

    async def new_session(self):
        session = await self.http("POST", "/v1/sessions", {"model": "fake"})
        self._seen[session["id"]] = session["revision"], 0
        return session["id"]

    async def prompt(self, turn, prompt, key=None):
        seen = self._first_sent.setdefault(key, self._seen[turn.session]) if key else self._seen[turn.session]
        await self._drive(turn, "turns", {"prompt": prompt}, *seen, key)

    async def approve(self, turn, approval):
        call_id, revision, sequence = approval
        await self._drive(turn, f"approvals/{call_id}", {"decision": "approve"}, revision, sequence)

    async def resume(self, turn):
        await self._follow(turn, turn.cursor or 0)

    async def status(self, turn):
        return (await self.http("GET", f"/v1/sessions/{turn.session}"))["status"]

    async def _drive(self, turn, route, body, revision, sequence, key=None):
        path, headers = f"/v1/sessions/{turn.session}", {"idempotency-key": key or uuid.uuid4().hex}
        try:
            await self.http("POST", f"{path}/{route}", {**body, "expected_revision": revision}, headers=headers)
        except HttpError as error:
            if "stale_revision" not in str(error):
                raise
            session = await self.http("GET", path)
            revision, sequence = session["revision"], session["last_sequence"]
            await self.http("POST", f"{path}/{route}", {**body, "expected_revision": revision}, headers=headers)
        await self._follow(turn, sequence)

    async def _follow(self, turn, after):
        path = f"/v1/sessions/{turn.session}/events?after={after}&follow=false"
        await self.http("GET", path, headers=SSE, on_event=self._listener(turn))

    def _listener(self, turn):
        def on_event(name, _, event):
            turn.session, turn.cursor, payload = event["session_id"], event["sequence"], event["payload"]
            self._seen[turn.session] = seen = event["revision"], event["sequence"]
            if turn.events is not None:
                turn.events.append(event)
            if name == "text.delta":
                turn.add_delta(payload["text"])
            elif name == "approval.required":
                turn.approval = payload["pending"][0]["call_id"], *seen
            elif name in ("operation.failed", "turn.interrupted"):
                turn.errors.append(str(payload)[:200])

        return on_event


class AxlrBaseline(Axlr):
    """The long route on another installation, whose `programs` the option `--baseline` names."""


class AxlrOnPostgres(Axlr):
    on_postgres = True
    recovery_seconds = 80


class AxlrStreamed(Axlr):
    """One request for a prompt and one for a decision, each answered by its events, as the peers get."""

    async def new_session(self):
        return None  # Its first prompt creates it.

    async def prompt(self, turn, prompt, key=None):
        target = {"session_id": turn.session} if turn.session else {"model": "fake"}
        await self._stream(turn, "/v1/prompt", {"prompt": prompt, **target}, key)

    async def approve(self, turn, approval):
        call_id, revision, _ = approval
        path = f"/v1/sessions/{turn.session}/approvals/{call_id}"
        await self._stream(turn, path, {"decision": "approve", "expected_revision": revision})

    async def _stream(self, turn, path, body, key=None):
        headers = SSE | {"idempotency-key": key or uuid.uuid4().hex}
        await self.http("POST", path, body, headers=headers, on_event=self._listener(turn))


class AxlrEmbedded(AxlrStreamed):
    """The same inside a host program, whose tool is a Python function."""

    def command(self):
        self.deployment.configure(tools={"allowed": ["record"]})
        return [sys.executable, "-P", host.__file__, self.deployment.config_file]
