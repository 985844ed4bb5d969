"""What is watched while a case runs: the server's event loop from inside, and a bystander's requests from outside."""

import asyncio
import http.client
import multiprocessing
import re
import ssl
import time
from contextlib import contextmanager
from pathlib import Path

from axlr.server import Server
from tests.bench.measure import precise_cpu_seconds, stored_bytes

TICK_SECONDS = 0.002
BYSTANDER_PAUSE_SECONDS = 0.01
_FORKS = multiprocessing.get_context("forkserver")


def new_maximum():
    """A number that another process raises."""
    return _FORKS.RawValue("d")


def watch_loop(longest):
    """Call it in the server's process. `longest` is the most CPU time that its loop spends between two timer ticks."""
    start = Server.start

    def tick(before):
        now = time.thread_time()
        longest.value = max(longest.value, now - before)
        asyncio.get_running_loop().call_later(TICK_SECONDS, tick, now)

    async def start_watched(server):
        await start(server)
        tick(time.thread_time())

    Server.start = start_watched


def _stand_by(address, identity, slowest, ready):
    context = ssl.create_default_context(cafile=identity[0])
    context.load_cert_chain(*identity[1:])
    connection = http.client.HTTPSConnection(address, context=context)
    while True:
        start = time.perf_counter()
        connection.request("GET", "/v1/info")
        connection.getresponse().read()
        if ready.is_set():
            slowest.value = max(slowest.value, time.perf_counter() - start)
        ready.set()
        time.sleep(BYSTANDER_PAUSE_SECONDS)


def _peak_bytes(server):
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1])


@contextmanager
def measuring(server, longest):
    """A dictionary, which has the figures once the block is left."""
    figures, slowest, ready = {}, new_maximum(), _FORKS.Event()
    bystander = _FORKS.Process(target=_stand_by, args=(server.address, server.identity("other_client"), slowest, ready))
    bystander.start()
    try:
        assert ready.wait(30)
        Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # the peak starts again from what is in use
        memory, stored, longest.value = _peak_bytes(server), stored_bytes(server), 0
        cpu, start = precise_cpu_seconds(server.process), time.perf_counter()
        yield figures
        figures["Time, ms"] = (time.perf_counter() - start) * 1000
        figures["CPU, ms"] = (precise_cpu_seconds(server.process) - cpu) * 1000
        time.sleep(5 * BYSTANDER_PAUSE_SECONDS)  # both meters learn of a stall only after it
        figures["Memory, MB"] = (_peak_bytes(server) - memory) / 1e6
        figures["Disk, MB"] = (stored_bytes(server) - stored) / 1e6
        figures["Stretch, ms"], figures["Bystander, ms"] = longest.value * 1000, slowest.value * 1000
    finally:
        bystander.kill()
        bystander.join()
