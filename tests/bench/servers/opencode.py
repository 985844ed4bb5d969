"""`opencode serve`, over plain HTTP. One shared `/event` stream carries every session."""

import asyncio
from contextlib import suppress

from tests.bench.install import OPENCODE_PLUGIN_VERSION, OPENCODE_VERSION, node_package
from tests.bench.servers.base import PORT, Server

TURNED_OFF = (
    *("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "SHARE", "CLAUDE_CODE"),
    *("EXTERNAL_SKILLS", "AUTOCOMPACT", "PROJECT_CONFIG", "EMBEDDED_WEB_UI", "FFF"),
)


class Opencode(Server):
    health_path = "/global/health"

    @classmethod
    def install(cls, home):
        node_package(home / "opencode", "opencode-ai", OPENCODE_VERSION)
        node_package(home / "opencode/config/opencode", "@opencode-ai/plugin", OPENCODE_PLUGIN_VERSION)

    def command(self):
        # The native program: the package's launcher would add a Node process to the figures.
        program = min((self.home / "opencode/node_modules").glob("opencode-linux-*")) / "bin/opencode"
        return [program, "serve", "--hostname", "127.0.0.1", "--port", str(PORT), "--log-level", "WARN"]

    def environment(self):
        return {
            "XDG_CONFIG_HOME": str(self.home / "opencode/config"),
            "OPENCODE_EXPERIMENTAL_DISABLE_FILEWATCHER": "true",
            **{f"OPENCODE_DISABLE_{name}": "true" for name in TURNED_OFF},
        }

    async def connect(self):
        self._waiting, self._connected = {}, asyncio.Event()
        self._feed = asyncio.create_task(self.http("GET", "/event", on_event=self._on_event))
        self._feed.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.wait_for(self._connected.wait(), 30)

    async def new_session(self):
        return (await self.http("POST", "/session", {"title": "bench"}))["id"]  # A title spares it a model request.

    async def prompt(self, turn, prompt, key=None):
        body = {"agent": "bench", "parts": [{"type": "text", "text": prompt}]}
        if key:
            body["messageID"] = f"msg_0{key}"
        await self._drive(turn, f"/session/{turn.session}/prompt_async", body)

    async def approve(self, turn, approval):
        await self._drive(turn, f"/permission/{approval}/reply", {"reply": "once"})

    async def resume(self, turn):
        def on_event(_name, _id, data):
            if data["type"] == "message.part.delta" and data["properties"]["sessionID"] == turn.session:
                turn.add_delta(data["properties"]["delta"])

        with suppress(TimeoutError):  # The feed never ends.
            async with asyncio.timeout(5):
                await self.http("GET", "/event", headers={"Last-Event-ID": turn.cursor}, on_event=on_event)

    async def status(self, turn):
        messages = await self.http("GET", f"/session/{turn.session}/message")
        parts = (part for message in messages for part in message["parts"])
        return [f"tool {part['state']['status']}" for part in parts if part["type"] == "tool"]

    def _on_event(self, _name, event_id, data):
        self._connected.set()
        kind, properties = data["type"], data.get("properties", {})
        for ended, turn in self._waiting.get(properties.get("sessionID"), {}).items():
            turn.cursor = event_id or data.get("id")
            if kind == "message.part.delta":
                turn.add_delta(properties["delta"])
            elif kind == "session.error":
                turn.errors.append(str(properties.get("error"))[:200])
            elif kind == "permission.asked":
                turn.approval = properties["id"]
            if kind in ("permission.asked", "session.idle") and not ended.done():
                ended.set_result(None)

    async def _drive(self, turn, path, body):
        ended, waiting = asyncio.get_running_loop().create_future(), self._waiting.setdefault(turn.session, {})
        waiting[ended] = turn
        try:
            await self.http("POST", path, body)
            await asyncio.wait([ended, self._feed], return_when=asyncio.FIRST_COMPLETED)
            if not ended.done():
                raise ConnectionError(f"the event feed ended after {len(turn.deltas)} deltas of this turn")
        finally:
            del waiting[ended]
