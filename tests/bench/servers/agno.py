"""Agno's AgentOS, over plain HTTP with telemetry off."""

import json
import uuid

from tests.bench.install import AGNO_VERSION, python_environment
from tests.bench.servers.base import MODEL_URL, PORT, Server


class Agno(Server):
    """SQLite, in Agno's default mode, which is its fastest: the run is tied to the request."""

    health_path = "/health"
    venv, background = "agno/venv", "false"
    requirements = (f"agno[os,sqlite,openai]=={AGNO_VERSION}",)

    @classmethod
    def install(cls, home):
        python_environment(home / cls.venv, *cls.requirements)

    def command(self):
        return [
            *(self.home / self.venv / "bin/uvicorn", "app:app", "--app-dir", self.home / "agno"),
            *("--host", "127.0.0.1", "--port", str(PORT), "--loop", "uvloop", "--http", "httptools"),
            *("--log-level", "warning", "--no-access-log", "--timeout-keep-alive", "120"),
        ]

    def environment(self):
        store = self.database_url.replace("postgresql:", "postgresql+psycopg:") if self.on_postgres else "sqlite"
        return {"AGNO_TELEMETRY": "false", "STORE": store, "MOCK_URL": MODEL_URL}

    async def new_session(self):
        return str(uuid.uuid4())  # Its first run creates it.

    async def prompt(self, turn, prompt, key=None):
        headers = key and {"Idempotency-Key": key}
        await self._stream(turn, "", headers, message=prompt, stream="true", background=self.background)

    async def approve(self, turn, approval):
        tools = json.dumps([{**tool, "confirmed": True} for tool in approval])
        await self._stream(turn, f"/{turn.run}/continue", tools=tools, stream="true", background=self.background)

    async def resume(self, turn):
        await self._stream(turn, f"/{turn.run}/resume", last_event_index=turn.cursor or 0)

    async def status(self, turn):
        return (await self.http("GET", f"/agents/bench/runs/{turn.run}?session_id={turn.session}"))["status"]

    async def _stream(self, turn, route, headers=None, **form):
        def on_event(name, _, data):
            turn.run, turn.cursor = data.get("run_id", turn.run), data.get("event_index", turn.cursor)
            if name == "RunContent" and data.get("content"):
                turn.add_delta(data["content"])
            elif name == "RunPaused":
                turn.approval = data["tools"]
            elif name in ("RunError", "error"):
                turn.errors.append(str(data.get("content") or data)[:200])

        form["session_id"] = turn.session
        await self.http("POST", f"/agents/bench/runs{route}", form=form, headers=headers, on_event=on_event)


class AgnoOnPostgres(Agno):
    """PostgreSQL with the durable queue, which its SQLite store lacks, and streams that can be resumed."""

    on_postgres = True
    recovery_seconds = 80
    venv, background = "agno/venv-pg", "true"
    requirements = (f"agno[os,postgres,openai]=={AGNO_VERSION}", "psycopg[binary]")
