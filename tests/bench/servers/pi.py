"""pi's SDK behind the two routes of `peers/pi/app.mjs`, over plain HTTP. It syncs nothing."""

import uuid

from tests.bench.install import PI_VERSION, node_package, node_program
from tests.bench.servers.base import MODEL_URL, PORT, Server


class Pi(Server):
    """Its tool is a function in its own process."""

    health_path = "/health"
    tool = "function"

    @classmethod
    def install(cls, home):
        node_program(home)
        node_package(home / "pi", "@earendil-works/pi-coding-agent", PI_VERSION, "--ignore-scripts")

    def command(self):
        return [node_program(self.home), self.home / "pi/app.mjs"]

    def environment(self):
        return {"MOCK_URL": MODEL_URL, "PORT": str(PORT), "TOOL": self.tool}

    async def new_session(self):
        return uuid.uuid4().hex  # Its first prompt creates it.

    async def prompt(self, turn, prompt, key=None):
        await self._stream(turn, "/prompt", prompt=prompt)

    async def approve(self, turn, approval):
        await self._stream(turn, "/approve")

    async def _stream(self, turn, path, **body):
        def on_event(name, _, data):
            if name == "delta":
                turn.add_delta(data)
            elif name == "approval":
                turn.approval = data
            else:
                turn.errors.append(data[:200])

        await self.http("POST", path, {"session": turn.session, **body}, on_event=on_event)


class PiWithShell(Pi):
    """Its tool is a shell command, which is not confined."""

    tool = "shell"
