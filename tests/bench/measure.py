"""What a process and its descendants use, and summaries of timings."""

import resource
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import psutil

from tests.support.stores import run_sql


def allow_many_connections():
    """For this process and those that it starts."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _total(processes, measure):
    total = 0
    for process in processes:
        root = psutil.Process(process.pid)
        for member in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                total += measure(member)
    return total


def cpu_seconds(*processes):
    return _total(processes, lambda member: sum(member.cpu_times()[:4]))


def precise_cpu_seconds(process):
    """Of its own threads, to the nanosecond and not in clock ticks."""
    files = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9


def memory_mb(process):
    return round(_total([process], lambda member: member.memory_info().rss) / 2**20)


def stored_bytes(deployment):
    """The pages that its store uses, without SQLite's search index."""
    if deployment.config.get("database_url"):
        return run_sql(deployment, "SELECT pg_database_size(current_database())")[0][0]
    used = "(page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    with closing(sqlite3.connect(deployment.state_dir / "axlr.db")) as database:
        return database.execute(f"SELECT {used}").fetchone()[0]


def percentile_ms(seconds, fraction):
    if not seconds:
        return None
    return round(sorted(seconds)[min(len(seconds) - 1, int(len(seconds) * fraction))] * 1000, 2)
