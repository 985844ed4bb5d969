"""One server under test, with the model and its database, and the checked turns that workloads are made of."""

import asyncio
import os
import re
import signal
import subprocess
import time
import uuid
from contextlib import ExitStack, asynccontextmanager

from tests.bench.client import Client, HttpError
from tests.bench.measure import cpu_seconds
from tests.bench.model import DELTAS, DELTAS_AFTER_TOOL, answer, model_process
from tests.bench.servers.base import MODEL_PORT, Turn
from tests.support.postgres import local_postgres

START_LIMIT = 50


def new_tag():
    return uuid.uuid4().hex


class Rig:
    def __init__(self, server, model, databases, environment):
        self.server, self.process = server, None
        self._model, self._databases, self._environment = model, databases, environment
        self._model_http = Client(MODEL_PORT)
        server.effects_file.touch()

    def environment(self):
        server = self.server
        environment = {"PATH": "/usr/bin:/bin", "HOME": str(server.work), "LANG": "C.UTF-8", "DO_NOT_TRACK": "1"}
        return environment | {"EFFECTS": str(server.effects_file)} | server.environment() | self._environment

    async def start(self):
        server = self.server
        with (server.work / "server.log").open("ab") as log:
            self.process = subprocess.Popen(
                server.command(),
                cwd=server.work,
                env=self.environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        deadline = time.monotonic() + START_LIMIT
        while time.monotonic() < deadline and self.process.poll() is None:
            try:
                await asyncio.wait_for(server.http("GET", server.health_path), 1)
            except (OSError, HttpError):
                await asyncio.sleep(0.02)
            else:
                await server.connect()
                return
        raise RuntimeError(f"the server did not start: see {server.work / 'server.log'}")

    def kill(self):
        if self.process and self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)  # The group that `start` made.
            self.process.wait()
        self.server.http.close()

    def cpu_seconds(self):
        harness = cpu_seconds(self._model) + time.process_time()
        return {"server": cpu_seconds(self.process), "database": cpu_seconds(*self._databases), "harness": harness}

    def tool_runs(self, tag):
        return self.server.effects_file.read_bytes().count(tag.encode())

    async def model_saw(self, tag):
        return await self._model_http("GET", f"/stats/{tag}")

    async def new_turn(self):
        return Turn(await self.server.new_session())

    async def text_turn(self, turn=None, tag=None):
        """Check that the whole answer arrives, and return the seconds to its first delta."""
        turn = turn or await self.new_turn()
        start = time.monotonic()
        await self.server.prompt(turn, f"DO:text:{tag or new_tag()}")
        assert turn.text.strip() == ANSWER, (turn.text[:50], turn.errors)
        return turn.deltas[0][0] - start

    async def paused_turn(self, tool_seconds=0):
        turn, tag = await self.new_turn(), new_tag()
        await self.server.prompt(turn, f"DO:tool:{tag}:{tool_seconds}")
        assert turn.approval, ("no approval was asked for", turn.errors)
        turn.deltas.clear()
        return turn, tag

    async def approval_turn(self):
        """Check that the tool runs once and the whole answer arrives."""
        turn, tag = await self.paused_turn()
        await self.server.approve(turn, turn.approval)
        assert len(re.findall(r"w\d{3}", turn.text)) == DELTAS_AFTER_TOOL, (turn.text[:50], turn.errors)
        assert self.tool_runs(tag) == 1, f"the tool ran {self.tool_runs(tag)} times"


ANSWER = answer(DELTAS).strip()


@asynccontextmanager
async def running(kind, home, work, environment):
    """A started server of this kind, on a fresh store. `environment` is added to its own and to its database's."""
    work.mkdir()
    with ExitStack() as stack:
        _, model = stack.enter_context(model_process(MODEL_PORT))
        url, *databases = stack.enter_context(local_postgres(work / "pg", environment)) if kind.on_postgres else [None]
        rig = Rig(kind(home, work, url), model, databases, environment)
        stack.callback(rig.kill)
        await rig.start()
        yield rig
