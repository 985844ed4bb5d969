"""Mixed load through crashes, through a full disk, and for a long time."""

import asyncio
import errno
import random
import statistics
import time
from contextlib import contextmanager, nullcontext

import psutil

from axlr.context.projection import CACHE_BYTES, CACHED_FROM_ITEMS
from tests.faults.survival.load import Load
from tests.support.disk import writes_failing
from tests.support.waiting import PATIENCE

HEARTBEAT_SECONDS = 1


async def kills(site, options):
    """`kill -9` of either node at random moments. One in five is followed by another during start-up and recovery.

    Of two nodes, one now and then stays away until the other has taken over its work.
    """
    chance, load, left = random.Random(options.seed), Load(site, options.seed), options.kills
    await site.start()
    async with load.running(options.clients):
        while left:
            await asyncio.sleep(chance.uniform(0.02, 1))
            node = chance.choice(site.nodes)
            node.kill()
            left -= 1
            if site.postgres and left % 25 == 1:
                await asyncio.sleep(5 * HEARTBEAT_SECONDS)
            if left and chance.random() < 0.2:
                node.deployment.spawn()
                await asyncio.sleep(chance.uniform(0.3, 1.2) * node.start_seconds)
                assert node.deployment.running, "the server did not survive its own start"
                node.kill()
                left -= 1
            await node.start()
    return {"kills": options.kills, **await load.audit.finish()}


async def disk(site, options):
    """The store's disk fills and empties under load. Only root can mount a file system that fills.

    For others, SQLite gets a file size limit, and PostgreSQL stops, as it does when it cannot write its log.
    """
    chance, load = random.Random(options.seed), Load(site, options.seed)
    await site.start()
    site.nodes[0].deployment.api().run_tool("local_exec", {"program": "true"})  # Commands must not inherit a limit.
    async with load.running(options.clients):
        for _ in range(options.fills):
            await asyncio.sleep(chance.uniform(0.5, 2))
            with _unwritable(site):
                await _until_refused(site)
                await asyncio.sleep(chance.uniform(0, 2))
            if site.postgres:
                await asyncio.to_thread(site.postgres.revive)
    assert all(node.deployment.running for node in site.nodes), "the full disk ended a server"
    site.kill()
    await site.start()
    return {"fills": options.fills, "on_tmpfs": bool(site.volume), **await load.audit.finish()}


def _unwritable(site):
    if site.volume:
        return _filled(site.volume)
    if site.postgres:
        site.postgres.crash()
        return nullcontext()
    return writes_failing(site.nodes[0].deployment.process)


async def _until_refused(site):
    """A database can write for a while within the space that its files already have."""
    before = site.retries["storage_error"]
    async with asyncio.timeout(PATIENCE):
        while site.retries["storage_error"] == before:
            await asyncio.sleep(0.05)


@contextmanager
def _filled(volume):
    ballast = volume / "ballast"
    with ballast.open("wb", buffering=0) as file:
        try:
            while True:
                file.write(bytes(2**20))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
    try:
        yield
    finally:
        ballast.unlink()


async def soak(site, options):
    """Memory in the last quarter may pass that of the second by a tenth. The first is for caches to fill.

    The processes of sessions' folders are left out: each lasts a minute, so their number follows the load's speed.
    """
    load, samples = Load(site, options.seed, remember=False), []
    await site.start()
    await asyncio.gather(*map(_fill_history_cache, site.nodes))
    servers = [psutil.Process(node.deployment.process.pid) for node in site.nodes]
    async with load.running(options.clients):
        end = time.monotonic() + options.soak_seconds
        while time.monotonic() < end:
            await asyncio.sleep(options.soak_seconds / 100)
            samples.append(round(sum(server.memory_info().rss for server in servers) / 2**20))
    size = len(samples) // 4
    quarters = [statistics.median(samples[number * size : (number + 1) * size]) for number in range(4)]
    figures = {"memory_mb_by_quarter": quarters, "with_folders_processes_mb": site.memory_mb()}
    figures |= await load.audit.finish()
    assert quarters[3] <= 1.1 * quarters[1], f"memory grew: {figures}"
    return figures


async def _fill_history_cache(node):
    """The load's short sessions would take the whole soak to fill it, which would look like a leak."""
    prompt, turns = "DO:text:long " + "words " * 5000, CACHED_FROM_ITEMS // 2 + 1
    for _ in range(CACHE_BYTES // (2 * turns * len(prompt)) + 1):
        session = await node.http("POST", "/v1/sessions", {"model": "fake"})
        for _ in range(turns):
            await node.http("POST", "/v1/prompt", {"prompt": prompt, "session_id": session["id"]})
