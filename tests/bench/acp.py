"""A turn of 200 deltas through `axlrctl acp`, beside the same turn by Prompt. The two take turns."""

import asyncio
import json
import statistics
import tempfile
import time
from pathlib import Path

from axlr import AsyncClient
from tests.bench.costs import ANSWER
from tests.bench.measure import precise_cpu_seconds
from tests.support.clients import settings
from tests.support.deployment import Deployment
from tests.support.editor import open_editor
from tests.support.model import FakeModel

SESSIONS, TURNS = 30, 10


async def measure(server, home):
    async with open_editor(server, home) as editor, AsyncClient(**settings(server)) as client:

        async def native(session):
            assert (await client.run("go on", session_id=session.id)).text == "".join(ANSWER.text)

        async def through_acp(thread):
            assert await thread.prompt("go on") == "end_turn"
            assert thread.messages() == ["".join(ANSWER.text)]
            thread.updates.clear()

        def clocks():
            """This thread is the client or the editor. The model has another."""
            cpu = precise_cpu_seconds(server.process)
            return time.perf_counter(), cpu, cpu + precise_cpu_seconds(editor.process) + time.thread_time()

        samples = {"native": [], "acp": []}
        for _ in range(SESSIONS):
            routes = [("native", native, await client.create_session()), ("acp", through_acp, await editor.new())]
            for name, turn, session in routes * TURNS:
                before = clocks()
                await turn(session)
                samples[name].append([end - start for start, end in zip(before, clocks(), strict=True)])
    figures = {}
    for column, figure in enumerate(("wall_ms", "server_cpu_ms", "all_cpu_ms")):
        ms = {name: statistics.median(row[column] for row in rows) * 1000 for name, rows in samples.items()}
        figures[figure] = {name: round(value, 2) for name, value in (ms | {"ratio": ms["acp"] / ms["native"]}).items()}
    return figures


def main():
    with tempfile.TemporaryDirectory() as folder, FakeModel() as model:
        model.default.then = ANSWER
        with Deployment(Path(folder), model.base_url, forked=False, defaults={"model": "fake"}) as server:
            print(json.dumps(asyncio.run(measure(server.start(), folder)), indent=2))


if __name__ == "__main__":
    main()
