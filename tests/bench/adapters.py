"""The server's CPU time for a turn through each adapter, beside the native route: `python -m tests.bench.adapters`."""

import argparse
import random
import statistics
import tempfile
import uuid

import uvloop

from tests.bench.client import Client
from tests.bench.measure import precise_cpu_seconds
from tests.bench.model import DELTAS, answer, model_process
from tests.bench.report import markdown_table
from tests.support.deployment import Deployment

ANSWER = answer(DELTAS)
SHAPES = {
    "A new conversation, short prompt": (1, 0),
    "Ten short turns": (10, 0),
    "A new conversation, 200 kB prompt": (1, 200_000),
    "Fifty turns of 2 kB": (50, 2000),
}
"""The turns of one conversation, and the bytes of each prompt."""


async def streamed(http, path, body, headers=None):
    events = []
    await http("POST", path, body, headers=headers, on_event=lambda _name, _id, data: events.append(data))
    return events


async def native(http, prompts):
    """Each way holds one conversation, and yields its streamed answers."""
    session = {}
    for prompt in prompts:
        headers = {"accept": "text/event-stream", "idempotency-key": uuid.uuid4().hex}
        events = await streamed(http, "/v1/prompt", {"prompt": prompt, **session}, headers)
        session = {"session_id": events[0]["session_id"]}
        yield "".join(event["payload"]["text"] for event in events if event["type"] == "text.delta")


async def responses(http, prompts):
    previous = None
    for prompt in prompts:
        body = {"model": "default", "input": prompt, "previous_response_id": previous, "stream": True}
        events = await streamed(http, "/openai/v1/responses", body, {"x-stainless-retry-count": "0"})
        previous = events[-1]["response"]["id"]
        yield "".join(event["delta"] for event in events if event["type"] == "response.output_text.delta")


async def ag_ui(http, prompts):
    """The whole history goes with each run, as the protocol has it."""
    thread, messages = uuid.uuid4().hex, []
    for prompt in prompts:
        messages.append({"id": uuid.uuid4().hex, "role": "user", "content": prompt})
        body = {"threadId": thread, "runId": uuid.uuid4().hex, "messages": messages}
        events = await streamed(http, "/v1/ag-ui/default", body)
        text = "".join(event["delta"] for event in events if event["type"] == "TEXT_MESSAGE_CONTENT")
        messages.append({"id": events[1]["messageId"], "role": "assistant", "content": text})
        yield text


WAYS = {"Native": native, "OpenAI Responses": responses, "AG-UI": ag_ui}


async def cost(server, http, way, shape, turns):
    """Microseconds for a turn."""
    length, size = shape
    conversations, start = max(turns // length, 1), precise_cpu_seconds(server.process)
    for _ in range(conversations):
        prompts = [f"{'word ' * (size // 5)}DO:text:{uuid.uuid4().hex}" for _ in range(length)]
        assert [text async for text in way(http, prompts)] == [ANSWER] * length
    return (precise_cpu_seconds(server.process) - start) / (conversations * length) * 1e6


async def measure(server, rounds, turns):
    """The ways are shuffled, since the indexing that one leaves is charged to the next. The first round warms up."""
    http, rows = Client(int(server.address.rpartition(":")[2]), server.ssl_context("client")), []
    order = random.Random(1)
    for name, shape in SHAPES.items():
        costs = {way: [] for way in WAYS.values()}
        for _ in range(1 + rounds):
            for way in order.sample(list(costs), len(costs)):
                costs[way].append(await cost(server, http, way, shape, turns))
        base, *others = (statistics.median(each[1:]) for each in costs.values())
        rows.append([name, f"{base:.0f}", *(f"{each:.0f} ({each / base:.2f})" for each in others)])
    http.close()
    return rows


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.bench.adapters", description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--turns", type=int, default=20, help="of each way in a round")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="axlr-adapters-") as folder, model_process() as (port, _):
        settings = {"defaults": {"model": "fake"}, "database_url": None}
        with Deployment(folder, f"http://127.0.0.1:{port}/v1", **settings) as server:
            rows = uvloop.run(measure(server.start(), options.rounds, options.turns))
    print(markdown_table([["Server CPU for a turn (µs, median; times native)", *WAYS], *rows]))


if __name__ == "__main__":
    main()
