"""How fast search is, and what indexing costs a busy server. Each part runs a real server and prints its figures."""

import argparse
import asyncio
import json
import random
import statistics
import sys
import sysconfig
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import uvloop

from tests.bench.filling import add_sessions
from tests.bench.measure import cpu_seconds, memory_mb, percentile_ms, precise_cpu_seconds
from tests.bench.rig import running
from tests.bench.servers.axlr import Axlr
from tests.bench.workloads import load
from tests.support.deployment import Deployment
from tests.support.model import FakeModel, embedding
from tests.support.search import run_index
from tests.support.waiting import eventually

SESSION_MESSAGES, QUERIES, FILES, DIMENSIONS = 20, 300, 5000, 384
WITHOUT_INDEXING = """
from axlr.cli import serve
from axlr.recall import backlog, service
start = service.Recall.start
backlog.note, service.Recall.start = lambda transaction, work: None, lambda self, indexing: start(self, indexing=False)
serve.main()
"""


def library_text():
    """Some 10 MB of real code and English."""
    library = Path(sysconfig.get_path("stdlib"))
    paths = [path for pattern in ("*.py", "[a-r]*/*.py") for path in library.glob(pattern)]
    return "".join(path.read_text(errors="replace") for path in sorted(paths))


def stretch(text, chance, length):
    start = chance.randrange(len(text) - length)
    return text[start : start + length]


def half_remembered(text, chance):
    """One to eight words in a row. In one query of three a word is wrong, and in one of three misspelled."""
    words = (stretch(text, chance, 300).split()[1:] or ["nothing"])[: chance.randint(1, 8)]
    place = chance.randrange(len(words))
    words[place] = chance.choice([words[place], "something", words[place][:2] + "e" + words[place][2:]])
    return " ".join(words)


def with_vectors(stack, wanted):
    """A simulated provider, its URL and the settings that use it."""
    if not wanted:
        return None, None, {}
    model = stack.enter_context(FakeModel())
    model.embed = lambda request: [embedding(text[:200], DIMENSIONS) for text in request["input"]]
    entry = {"id": "e", "provider": "fake", "provider_model_id": "e", "dimensions": DIMENSIONS, "batch_size": 256}
    return model, model.base_url, {"embedding_models": [entry], "search": {"embedding_model": "e", "workspace": {}}}


def write_sessions(server, text, messages):
    """Straight into the store, where a new index will find them: prompts of 150 characters and answers of 1,000."""
    chance, lengths = random.Random(0), [150, 1000] * (SESSION_MESSAGES // 2)
    transcripts = ((stretch(text, chance, length) for length in lengths) for _ in range(messages // SESSION_MESSAGES))
    uvloop.run(add_sessions(server, transcripts, "client", lambda: " ".join(stretch(text, chance, 200).split()[1:6])))


def latency(scratch, options):
    """Searches over one owner's messages, one after another."""
    text, chance = library_text(), random.Random(1)
    with ExitStack() as stack:
        _, url, settings = with_vectors(stack, options.vectors)
        server = stack.enter_context(Deployment(scratch, url, **settings))
        write_sessions(server, text, options.messages)
        http, start = server.start().api("client").http, time.monotonic()

        def search(query):
            return http.get(f"{server.url}/v1/search", params={"q": query, "limit": 20}).raise_for_status().json()

        while not search("first")["complete"]:
            time.sleep(2)
        figures = {"index_s": round(time.monotonic() - start), "index_cpu_s": round(cpu_seconds(server.process))}
        seconds, cpu = [], []
        for query in [half_remembered(text, chance) for _ in range(QUERIES)]:
            start, spent = time.monotonic(), precise_cpu_seconds(server.process)
            search(query)
            seconds.append(time.monotonic() - start)
            cpu.append(precise_cpu_seconds(server.process) - spent)
        for name, values in (("wall", seconds), ("server_cpu", cpu)):
            figures |= {f"{name}_p{share}_ms": percentile_ms(values, share / 100) for share in (50, 95)}
        index_bytes = sum(path.stat().st_size for path in server.state_dir.glob("search.db*"))
        return figures | {"memory_mb": memory_mb(server.process), "index_mb": index_bytes >> 20}


def update(scratch, options):
    """An update of the workspace index after one file of 5,000 has changed."""
    text, chance = library_text(), random.Random(2)
    with ExitStack() as stack:
        model, url, settings = with_vectors(stack, True)
        server = stack.enter_context(Deployment(scratch, url, **settings))
        for number in range(FILES):
            path = server.workspace / f"package{number // 50}" / f"module{number}.py"
            path.parent.mkdir(exist_ok=True)
            path.write_text(stretch(text, chance, 1100))
        (server.workspace / ".gitignore").write_text("*.pyc\nbuild/\n/dist\n")
        api = server.start().api("admin")
        api.post("/v1/rag/index")
        eventually(lambda: api.get("/v1/rag")["status"] == "idle", timeout=900)
        runs = []
        for _ in range(3):
            path.write_text(stretch(text, chance, 1100))
            model.embedding_requests.clear()
            start, spent = time.monotonic(), cpu_seconds(server.process)
            embedded = run_index(api, "/v1/rag/update")["last_run"]["embedded_files"]
            runs.append(
                {
                    "wall_s": round(time.monotonic() - start, 2),
                    "cpu_s": round(cpu_seconds(server.process) - spent, 2),
                    "embedded_files": embedded,
                    "texts_sent": sum(len(request["input"]) for request in model.embedding_requests),
                }
            )
        return runs


class Unindexed(Axlr):
    def command(self):
        return [sys.executable, "-c", WITHOUT_INDEXING, *super().command()[1:]]


async def burst(kind, work):
    async with running(kind, work, work, {}) as rig:
        await rig.text_turn()
        await asyncio.sleep(2)
        ran = await load(rig, rig.text_turn, 32, 10)
        figures = {"turns": ran["turns"], "turns_per_s": ran["turns_per_s"], "cpu_ms": ran["cpu_ms"]["server"]}
        if kind is Axlr:
            start, spent = time.monotonic(), cpu_seconds(rig.process)
            while not (await rig.server.http("GET", "/v1/search?q=nothing"))["complete"]:
                await asyncio.sleep(0.25)
            figures["caught_up_s"] = round(time.monotonic() - start, 1)
            figures["catching_up_cpu_s"] = round(cpu_seconds(rig.process) - spent, 1)
        return figures


def overhead(scratch, options):
    """Bursts of `w1` at 32 clients, with and without indexing by turns. The benchmark's fixed ports must be free."""
    scratch.mkdir()
    runs = {"with": [], "without": []}
    for number in range(options.rounds):
        for name, kind in (("with", Axlr), ("without", Unindexed)):
            runs[name].append(uvloop.run(burst(kind, scratch / f"{name}{number}")))
    return {
        name: {key: statistics.median(run[key] for run in figures) for key in figures[0]}
        for name, figures in runs.items()
    }


def main():
    parts = {part.__name__: part for part in (latency, update, overhead)}
    parser = argparse.ArgumentParser(prog="python -m tests.bench.search.speed", description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--messages", type=int, default=100_000)
    parser.add_argument("--vectors", action="store_true", help="search the messages by vectors too")
    parser.add_argument("--rounds", type=int, default=3, help="how many bursts of each kind")
    options = parser.parse_args()
    for name in [options.only] if options.only else parts:
        with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
            print(name, json.dumps(parts[name](Path(scratch, name), options)), flush=True)


if __name__ == "__main__":
    main()
