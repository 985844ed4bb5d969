"""What a process and its descendants use, and summaries of timings."""

import resource
from contextlib import suppress
from pathlib import Path

import psutil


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


def percentile_ms(seconds, fraction):
    if not seconds:
        return None
    return round(sorted(seconds)[min(len(seconds) - 1, int(len(seconds) * fraction))] * 1000, 2)
