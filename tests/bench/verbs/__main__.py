"""Time every verb on every transport and client, on both databases, with small and large bodies."""

import argparse
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import psutil
import uvloop

from axlr_contract.verbs import VERBS
from tests.bench.filling import post_all
from tests.bench.measure import memory_mb, percentile_ms, precise_cpu_seconds
from tests.bench.report import markdown_table
from tests.bench.verbs.callers import CALLERS, connected
from tests.bench.verbs.cases import LARGE, SMALL, WITH_LARGE_BODY, Cases
from tests.support.deployment import Deployment
from tests.support.model import FakeModel
from tests.support.postgres import LocalPostgres
from tests.support.waiting import eventually
from tests.tools.mcp.tool_server import ToolServer

STARTS = 3
DATABASES = ("sqlite", "postgres")
FULL = {"sessions": (0, 100_000), "repeats": 15, "large_repeats": 3, "axlrctl_repeats": 3}
QUICK = {"sessions": (10_000,), "repeats": 7, "large_repeats": 3, "axlrctl_repeats": 1}
SUMMARISED = ("CreateSession", "GetSession", "DecideToolCall", "Prompt", "ListSessions", "SearchSessions")


class Timing(NamedTuple):
    """Medians in milliseconds: the client's time, and the CPU time of the server and of its PostgreSQL."""

    time: float
    cpu: float


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.bench.verbs", description=__doc__)
    parser.add_argument("verbs", nargs="*", metavar="VERB", help="default: all")
    parser.add_argument("--callers", default=",".join(CALLERS), help="default: %(default)s")
    parser.add_argument("--database", choices=DATABASES, help="default: both")
    parser.add_argument("--quick", action="store_true", help="one store of 10,000 sessions, and fewer requests")
    parser.add_argument("--sessions", type=int, nargs="+", help="in each store (default: 0 100000)")
    parser.add_argument("--repeats", type=int, help="requests for each small figure (default: 15)")
    options = parser.parse_args()
    for name, value in (QUICK if options.quick else FULL).items():
        setattr(options, name, getattr(options, name, None) or value)
    options.verbs, options.callers = options.verbs or list(VERBS), options.callers.split(",")
    if unknown := ({*options.verbs} - {*VERBS}) | ({*options.callers} - {*CALLERS}):
        parser.error(f"unknown verb or caller: {', '.join(sorted(unknown))}")
    return options


def deploy(folder, model, database_url):
    """With everything configured that some verb needs."""
    server = Deployment(folder, database_url=database_url, grpc_listen="127.0.0.1:0", search={"workspace": {}})
    (server.root / "own").mkdir()
    server.configure(
        workspaces={"own": {"root": str(server.root / "own"), "per": "session"}},
        agents={"own": {"workspace": "own"}},
        providers=[model.provider("fake", local_engine="ollama"), *server.config["providers"]],
        mcp_servers={"echo": ToolServer(server.root / "echo", tools=["echo"]).stdio()},
    )
    (server.workspace / "notes.txt").write_text("Some notes.\n")
    return server


def fill(server, sessions):
    """Each session has one finished turn, and all belong to the principal that is timed."""
    prompts = (
        {"prompt": f"question {number} about topic {number % 97}", "model": "demo"} for number in range(sessions)
    )
    uvloop.run(post_all(server, "/v1/prompt", prompts))


def time_start(server):
    """From the start of the process to its first reply."""
    seconds = []
    for _ in range(STARTS):
        server.stop()
        start = time.perf_counter()
        server.start().api().http.get(f"{server.url}/v1/sessions?limit=1").raise_for_status()
        seconds.append(time.perf_counter() - start)
    return f"Start to first reply: {percentile_ms(seconds, 0.5):.0f} ms, with {memory_mb(server.process)} MB of memory."


def time_verb(cases, call, verb, repeats, cpu_seconds):
    """A `Timing`, or the refusal."""
    seconds, cpu = [], []
    for _ in range(repeats):
        with cases.arguments(verb) as arguments:
            used, start = cpu_seconds(), time.perf_counter()
            refusal = call(verb, arguments)
            seconds.append(time.perf_counter() - start)
            cpu.append(cpu_seconds() - used)
        if refusal:
            return refusal
    return Timing(percentile_ms(seconds, 0.5), percentile_ms(cpu, 0.5))


def time_verbs(server, model, postgres, options):
    """By the title of its row, each caller's timing."""

    def cpu_seconds():
        return sum(map(precise_cpu_seconds, [server.process, *backends]))

    rows, wanted = {}, [(verb, SMALL) for verb in options.verbs]
    wanted += [(verb, LARGE) for verb in options.verbs if verb in WITH_LARGE_BODY]
    with connected(server) as (clients, callers):
        eventually(lambda: clients.operations("ListPlugins", {})["body"]["tools"])
        for call in callers.values():  # Connects, and makes the server load that transport.
            call("GetInfo", {})
        for verb, text in wanted:
            backends = psutil.Process(postgres.process.pid).children() if postgres else []
            row = rows[title := verb if text is SMALL else f"{verb}, {WITH_LARGE_BODY[verb]}"] = {}
            for name in options.callers:
                if name == "rest" and VERBS[verb].shorthand_for:  # It has no route of its own.
                    continue
                repeats = options.repeats if text is SMALL else options.large_repeats
                repeats = options.axlrctl_repeats if name == "axlrctl" else repeats
                row[name] = time_verb(Cases(clients, text), callers[name], verb, repeats, cpu_seconds)
                model.default.requests.clear()
            print(title, *map(cell, row.values()), sep="  ", file=sys.stderr)
    return rows


def cell(timing):
    return f"{timing.time:.1f} ({timing.cpu:.1f})" if isinstance(timing, Timing) else timing or ""


def table(rows, callers):
    lines = [[title, *(cell(row.get(name)) for name in callers)] for title, row in rows.items()]
    return markdown_table([["Verb: ms (CPU ms)", *callers], *lines])


def summary(rows):
    """The usual verbs, and of the others those that are slowest for the Python client, small and large."""
    timed = {title: row["python"] for title, row in rows.items() if isinstance(row.get("python"), Timing)}
    others = sorted(timed.keys() - {*SUMMARISED}, key=timed.get, reverse=True)
    small, large = [title for title in others if title in VERBS], [title for title in others if title not in VERBS]
    return {title: rows[title] for title in (*SUMMARISED, *small[:3], *large[:3]) if title in rows}


def time_store(database, sessions, options):
    """Prints its tables, and returns the requests that were refused."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="axlr-verbs-", dir="/var/tmp")))
        folder.chmod(0o711)  # Under root, PostgreSQL runs as another user.
        postgres = stack.enter_context(LocalPostgres(folder / "postgres")) if database == "postgres" else None
        model = stack.enter_context(FakeModel())
        server = stack.enter_context(deploy(folder / "node", model, postgres and postgres.url))
        fill(server.start(), sessions)
        eventually(lambda: server.api().get("/v1/search", q="question")["complete"], timeout=3600, longest_pause=2)
        start, rows = time_start(server), time_verbs(server, model, postgres, options)
    tables = table(rows, options.callers), "In short:", table(summary(rows), options.callers)
    print(f"## {sessions:,} sessions on {database}", start, *tables, "", sep="\n\n", flush=True)
    return [title for title, row in rows.items() if not all(isinstance(one, Timing) for one in row.values())]


def main():
    options, refused = parse_arguments(), set()
    for database in [options.database] if options.database else DATABASES:
        for sessions in options.sessions:
            refused.update(time_store(database, sessions, options))
    return f"Refused, and so not timed: {'; '.join(sorted(refused))}" if refused else 0


if __name__ == "__main__":
    sys.exit(main())
