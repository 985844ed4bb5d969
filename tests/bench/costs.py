"""What single requests cost the server: by transport, by provider wire, and in a long session or a long inbox."""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import uvloop

from tests.bench.filling import add_sessions, post_all
from tests.bench.measure import percentile_ms, precise_cpu_seconds
from tests.bench.verbs.callers import connected
from tests.support.api import new_key
from tests.support.deployment import Deployment
from tests.support.model import WIRES, FakeModel, Reply
from tests.transports.clients import TRANSPORTS

ANSWER = Reply([f" w{number:03}" for number in range(200)])


def cpu_ms(server, request, repeats):
    """The median of the server's CPU time for one request."""
    seconds = []
    for _ in range(repeats):
        before = precise_cpu_seconds(server.process)
        request()
        seconds.append(precise_cpu_seconds(server.process) - before)
    return round(statistics.median(seconds) * 1000, 2)


def wall_ms(request, repeats=200):
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        request()
        seconds.append(time.perf_counter() - start)
    return percentile_ms(seconds, 0.5)


def prompter(clients, session_id=None, model="fake"):
    def prompt():
        arguments = {"prompt": "go on", "model": model} | ({"session_id": session_id} if session_id else {})
        assert clients.rest("Prompt", arguments)["body"]["status"] == "complete"

    return prompt


def transports(server, model):
    """CPU for GetSession on a session of one turn, one request at a time."""
    with connected(server.start()) as (clients, callers):
        arguments = {"session_id": clients.api.post("/v1/prompt", {"prompt": "hi", "model": "demo"})["session_id"]}
        return {
            name: cpu_ms(server, lambda call=callers[name]: call("GetSession", arguments), 2000) for name in TRANSPORTS
        }


def wires(server, model):
    """CPU for a turn of 200 deltas, in a new session and in one that has 400 messages."""
    server.configure(providers=[model.provider(wire, wire) for wire in WIRES])
    model.default.then = ANSWER
    sessions = {wire: uvloop.run(add_sessions(server, [["word " * 20, "word " * 200] * 200]))[0] for wire in WIRES}
    with connected(server.start()) as (clients, _):
        return {
            wire: {
                "new_ms": cpu_ms(server, prompter(clients, model=f"{wire}:m"), 200),
                "long_ms": cpu_ms(server, prompter(clients, sessions[wire], f"{wire}:m"), 15),
            }
            for wire in WIRES
        }


def long_session(server, model):
    """CPU around turns 10 and 1,000: with one-word answers, and with long ones, whose history grows to 1.1 MB."""
    figures = {}
    with connected(server.start()) as (clients, _):
        cpu_ms(server, prompter(clients), 50)
        for answers, model.default.then in (("short", "ok"), ("long", ANSWER)):
            turn = prompter(clients, clients.api.new_session())
            for number, before in ((10, 4), (1000, 979)):
                for _ in range(before):
                    turn()
                    model.default.requests.clear()
                figures[f"{answers}_turn_{number}_ms"] = cpu_ms(server, turn, 11)
    return figures


def transcript(server, model):
    """The time for 100 of a session's 10,000 messages."""
    [session_id] = uvloop.run(add_sessions(server, [["word " * 20, "word " * 200] * 5000]))
    with connected(server.start()) as (clients, _):
        page = {"session_id": session_id, "after_message": 5000, "max_messages": 100}
        return {"page_ms": wall_ms(lambda: clients.rest("GetSession", page))}


def inbox(server, model):
    """The time for the first page of 100,000 waiting calls."""
    call = {"tool": "local_read", "arguments": {"path": "notes.txt"}}
    calls = (call | {"idempotency_key": new_key()} for _ in range(100_000))
    uvloop.run(post_all(server.start(), "/v1/operations/CreateToolCall", calls))
    with connected(server) as (clients, _):
        return {"page_ms": wall_ms(lambda: clients.api.get("/v1/tool-calls", status="pending_approval"))}


def main():
    parts = {part.__name__: part for part in (transports, wires, long_session, transcript, inbox)}
    parser = argparse.ArgumentParser(prog="python -m tests.bench.costs", description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    for name in [only] if only else parts:
        with (
            tempfile.TemporaryDirectory(dir="/var/tmp") as scratch,
            FakeModel() as model,
            Deployment(Path(scratch), model.base_url, grpc_listen="127.0.0.1:0") as server,
        ):
            print(name, json.dumps(parts[name](server, model)), flush=True)


if __name__ == "__main__":
    main()
