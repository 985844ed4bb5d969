"""`goose serve`, on its synced SQLite store. One WebSocket carries the Agent Client Protocol for every session."""

import asyncio
import itertools
import json
import socket

import aiohttp
import msgspec

from tests.bench.install import GOOSE_VERSION, node_package
from tests.bench.servers.base import MODEL_PORT, PORT, Server

PACKAGE, SECRET = "@aaif/goose-binary-linux-x64", "bench"
TURNED_OFF = (
    *("analyze", "apps", "chatrecall", "code_execution", "extensionmanager", "orchestrator"),
    *("scheduler", "skills", "summarize", "summon", "todo", "tom"),
)


class Goose(Server):
    """Only its developer extension is on. The tool is that extension's shell, which is not confined."""

    health_path = "/health"

    def __init__(self, home, work, database_url):
        super().__init__(home, work, database_url)
        extensions = {one: {"name": one, "type": "platform", "description": "", "enabled": False} for one in TURNED_OFF}
        (work / ".config/goose").mkdir(parents=True)
        (work / ".config/goose/config.yaml").write_text(json.dumps({"extensions": extensions}))
        self._ids = itertools.count(1)
        self._replies = {}  # a request's id: the future of its reply
        self._turns = {}  # session: its turn, and the future of its next pause

    @classmethod
    def install(cls, home):
        node_package(home / "goose", PACKAGE, GOOSE_VERSION, "--ignore-scripts")

    def command(self):
        return [self.home / "goose/node_modules" / PACKAGE / "bin/goose", "serve", "--port", str(PORT)]

    def environment(self):
        settings = {
            "PROVIDER": "openai",
            "MODEL": "mock",
            "MODE": "approve",
            "SHELL": "/bin/sh",
            "SERVER__SECRET_KEY": SECRET,
            "DISABLE_KEYRING": "1",
            "DISABLE_SESSION_NAMING": "true",
            "TELEMETRY_ENABLED": "false",
            "TELEMETRY_OFF": "1",
        }
        others = {"OPENAI_HOST": f"http://127.0.0.1:{MODEL_PORT}", "OPENAI_API_KEY": "mock", "RUST_LOG": "error"}
        return {f"GOOSE_{name}": value for name, value in settings.items()} | others

    async def connect(self):
        opened = asyncio.get_running_loop().create_future()
        self._feed = asyncio.create_task(self._read(opened))
        self._socket = await self._first_of(opened)
        await self._call("initialize", protocolVersion=1, clientCapabilities={})

    async def new_session(self):
        return (await self._call("session/new", cwd=str(self.work), mcpServers=[]))["sessionId"]

    async def prompt(self, turn, prompt, key=None):
        paused = self._expect_pause(turn)
        turn.run = await self._request(
            "session/prompt", sessionId=turn.session, prompt=[{"type": "text", "text": prompt}]
        )
        await self._until_rest(turn, paused)

    async def approve(self, turn, approval):
        paused = self._expect_pause(turn)
        await self._send(id=approval, result={"outcome": {"outcome": "selected", "optionId": "allow_once"}})
        await self._until_rest(turn, paused)

    def _expect_pause(self, turn):
        self._turns[turn.session] = turn, (paused := asyncio.get_running_loop().create_future())
        return paused

    async def _until_rest(self, turn, paused):
        """The reply to `session/prompt` ends the turn."""
        if (reply := await self._first_of(turn.run, paused)) and "error" in reply:
            turn.errors.append(str(reply["error"])[:200])

    async def _call(self, method, **params):
        reply = await self._first_of(await self._request(method, **params))
        assert "result" in reply, reply
        return reply["result"]

    async def _request(self, method, **params):
        reply = self._replies[number := next(self._ids)] = asyncio.get_running_loop().create_future()
        await self._send(id=number, method=method, params=params)
        return reply

    async def _send(self, **message):
        await self._socket.send_str(msgspec.json.encode({"jsonrpc": "2.0", **message}).decode())

    async def _first_of(self, *futures):
        done, _ = await asyncio.wait([*futures, self._feed], return_when=asyncio.FIRST_COMPLETED)
        if self._feed in done:
            raise ConnectionError("the WebSocket closed") from self._feed.exception()
        return done.pop().result()

    async def _read(self, opened):
        url, headers = f"http://127.0.0.1:{PORT}/acp", {"X-Secret-Key": SECRET}
        async with aiohttp.ClientSession() as http, http.ws_connect(url, headers=headers) as websocket:
            opened.set_result(websocket)
            tcp = websocket.get_extra_info("socket")
            async for frame in websocket:
                if frame.type != aiohttp.WSMsgType.TEXT or tcp.fileno() < 0:
                    return
                # goose leaves Nagle's algorithm on, so a delayed acknowledgement would cost it 40 ms.
                tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
                self._on_message(msgspec.json.decode(frame.data))

    def _on_message(self, message):
        params = message.get("params", {})
        if "method" not in message:
            self._replies.pop(message["id"]).set_result(message)
        elif params.get("sessionId") in self._turns:
            turn, paused = self._turns[params["sessionId"]]
            if message["method"] == "session/request_permission":
                turn.approval = message["id"]
                paused.set_result(None)
            elif params.get("update", {}).get("sessionUpdate") == "agent_message_chunk":
                turn.add_delta(params["update"]["content"]["text"])
